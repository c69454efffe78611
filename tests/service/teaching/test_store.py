"""One suite for the example store, in SQLite and in PostgreSQL."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from softwood_service.teaching.errors import StoreRefused, StoreUnavailable
from softwood_service.teaching.store import migrations
from softwood_service.teaching.store.examples import Block, Head, Store, Subject

BIRDS = Subject("birds", "classification", ("species",))


@pytest.fixture
def store(state):
    with closing(Store(state)) as opened:
        yield opened


def append(store, ids, subject=BIRDS, padding=0):
    with store.write(subject) as writer:
        block = Block(
            number=writer.head.blocks,
            revision=writer.head.revision + 1,
            taught_at="2026-01-02T03:04:05.678Z",
            ids=ids,
            labels=[f"label of {id}." for id in ids],
            predicted=[f"guess of {id}." for id in ids],
            inserted=[True] * len(ids),
            sources=[f"source of {id}." for id in ids],
            columns=["note", "padding"],
            rows=[[f"row of {id}.", "é\0?%s" + "x" * padding] for id in ids],
        )
        writer.append([block])
        for bundle in "AB":
            records = b"".join(f"{bundle} vector of {id}.".encode().ljust(32) for id in ids)
            writer.add_records(bundle, block.number, records)
    return block


def head(store, subject=BIRDS):
    with store.read(subject) as reader:
        return reader.head


@contextmanager
def sql(store):
    with store._open().write("test") as run:
        yield run


def test_blocks_come_back_as_written_after_reopening(store, state):
    written = [append(store, ["a", "b"]), append(store, ["c"])]
    store.close()
    with closing(Store(state)) as reopened, reopened.read(BIRDS) as reader:
        assert reader.head == Head(revision=2, blocks=2, deletions=0)
        assert reader.blocks([1, 0]) == written
        [outline] = reader.outlines("A", start=1)
        assert (outline.ids, outline.records.strip()) == (["c"], b"A vector of c.")
        assert [outline.records for outline in reader.outlines("C", start=0)] == [None, None]


def test_names_are_kept_apart(store):
    fish = Subject("fish'; --", "regression", ("weight",))
    append(store, ["a"])
    append(store, ["a"], fish)
    with store.write(fish) as writer:
        writer.delete("a", 0)
    with store.read(BIRDS) as reader:
        assert reader.head == Head(1, 1, 0)
        assert reader.blocks([0])[0].labels == ["label of a."]
        assert reader.deletions() == {}


def test_a_failed_write_leaves_nothing(store):
    block = append(store, ["a"])
    with pytest.raises(StoreUnavailable), store.write(BIRDS) as writer:
        writer.append([block._replace(number=1), block])
    with pytest.raises(ZeroDivisionError), store.write(BIRDS) as writer:
        writer.delete("a", 0)
        raise ZeroDivisionError
    with store.read(BIRDS) as reader:
        assert (reader.head, reader.blocks([0, 1])) == (Head(1, 1, 0), [block])


def test_the_first_embedding_stored_stands(store):
    append(store, ["a"])
    with store.write(BIRDS) as writer:
        writer.add_records("A", 0, b"later")
        assert writer.outlines("A", 0)[0].records.strip() == b"A vector of a."


def test_a_reader_sees_one_moment_and_waits_for_no_writer(store):
    block = append(store, ["a"])
    with store.read(BIRDS) as reader:
        with store.write(BIRDS) as writer:
            writer.delete("a", 0)
            assert head(store) == Head(1, 1, 0)
        assert (reader.blocks([0]), reader.deletions()) == ([block], {})
    assert head(store) == Head(2, 1, 1)


def test_writers_that_start_together_on_an_empty_store_take_turns(state):
    together = threading.Barrier(4)

    def write(writer):
        with closing(Store(state)) as store:
            together.wait()
            return [append(store, [f"{writer}-{n}"]).revision for n in range(10)]

    with ThreadPoolExecutor(4) as pool:
        revisions = [revision for some in pool.map(write, range(4)) for revision in some]
    assert sorted(revisions) == list(range(1, 41))


def test_deleting_erases_the_example_and_nothing_else(store, holds):
    generator = random.Random(0)
    places = {}
    # Tiny blocks share pages, and large ones spill over several.
    for number in range(150):
        ids = [f"{number}-{n}" for n in range(generator.choice([1, 1, 1, 3, 20]))]
        append(store, ids, padding=generator.choice([0, 0, 300, 5000]))
        places |= dict.fromkeys(ids, number)
    doomed = generator.sample(sorted(places), 300)
    assert holds(f"row of {doomed[0]}.".encode())
    assert holds(f"B vector of {doomed[0]}.".encode())
    for id in doomed:
        with store.write(BIRDS) as writer:
            writer.delete(id, places[id])
    store.purge()

    assert not holds(*(f"of {id}.".encode() for id in doomed))
    with store.read(BIRDS) as reader:
        assert reader.deletions() == {id: places[id] for id in doomed}
        for block, outline in zip(reader.blocks(range(150)), reader.outlines("B", 0), strict=True):
            for place, id in enumerate(block.ids):
                if id not in doomed:
                    assert block.rows[place][0] == f"row of {id}."
                    assert outline.records[32 * place :].startswith(f"B vector of {id}.".encode())


@pytest.mark.parametrize(
    "other",
    [Subject("birds", "regression", ("species",)), Subject("birds", "classification", ("sex",))],
)
def test_a_name_taught_for_another_purpose_is_refused(store, other):
    assert head(store, other) == Head()
    append(store, ["a"])
    with pytest.raises(StoreRefused, match=r"'birds' for classification of .*species"):
        append(store, ["b"], other)
    assert head(store) == Head(1, 1, 0)


def test_a_newer_schema_is_refused_by_running_and_by_starting_processes(store, state):
    append(store, ["a"])
    with sql(store) as run:
        run("UPDATE softwood_schema SET version = 99")
    with closing(Store(state)) as starting:
        for process in (store, starting):
            with pytest.raises(StoreRefused, match=r"schema version 99.*upgrade softwood"):
                append(process, ["b"])
    with sql(store) as run:
        assert run("SELECT version, revision FROM softwood_schema, softwood_models") == [(99, 1)]


def add_step(monkeypatch, *statements):
    step = dict.fromkeys(["sqlite", "postgresql"], statements)
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, step])


def test_a_migration_runs_once_however_many_start_together(store, state, monkeypatch):
    append(store, ["a"])
    add_step(monkeypatch, "UPDATE softwood_models SET revision = revision + 100")
    together = threading.Barrier(4)

    def start(_):
        with closing(Store(state)) as starting:
            together.wait()
            return head(starting).revision

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(4))) == [101] * 4


def test_a_failed_migration_changes_nothing(store, state, monkeypatch):
    block = append(store, ["a"])
    add_step(monkeypatch, "DROP TABLE softwood_blocks", "no such statement")
    with closing(Store(state)) as starting, pytest.raises(StoreUnavailable):
        head(starting)
    with store.read(BIRDS) as reader:
        assert reader.blocks([0]) == [block]


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("not a database\n" * 100)
    with pytest.raises(StoreUnavailable, match="not a database"):
        head(Store(str(path)))
    assert path.read_text() == "not a database\n" * 100


@pytest.mark.parametrize("url", ["mysql://me:hunter2@127.0.0.1/db", "postgresql://me:hunter2@[::1"])
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(StoreRefused) as refusal:
        head(Store(url))
    assert "hunter2" not in str(refusal.value)


def test_a_folder_gets_a_file(tmp_path):
    with closing(Store(str(tmp_path))) as store:
        append(store, ["a"])
    assert [path.name for path in tmp_path.iterdir()] == ["softwood.db"]


def test_a_frozen_postgresql_is_given_up_on(cluster, monkeypatch):
    monkeypatch.setattr("softwood_service.teaching.store.postgres._PROMPTLY", 0.2)
    with closing(Store(cluster.new_store())) as store:
        append(store, ["a"])
        with sql(store) as run:
            [(backend,)] = run("SELECT pg_backend_pid()")
        os.kill(backend, signal.SIGSTOP)
        try:
            with pytest.raises(StoreUnavailable, match="timeout"):
                head(store)
        finally:
            os.kill(backend, signal.SIGCONT)
        assert head(store) == Head(1, 1, 0)
