"""One suite for the example store, in SQLite and in PostgreSQL."""

import os
import random
import shutil
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import orjson
import pytest

from softwood.errors import SettingError
from softwood_service.store import migrations, sqlite, upkeep
from softwood_service.store.database import StoreDamaged, StoreRefused, StoreUnavailable
from softwood_service.store.examples import DELETE, TEACH, Block, Entry, Head, Subject, add_block
from softwood_service.store.store import Store, find_state

BIRDS = Subject("birds", "classification", ("species",))


@pytest.fixture
def store(state):
    with closing(Store(state)) as opened:
        yield opened


def records_of(bundle, ids):
    return np.array([f"{bundle} vector of {id}.".ljust(32) for id in ids], "S32")


def append(store, ids, subject=BIRDS, padding=0):
    with store.write(subject) as writer:
        block = Block(
            start=writer.head.taught,
            revision=writer.head.revision + 1,
            taught_at="2026-01-02T03:04:05.678Z",
            columns=["note", "padding"],
            taught_by=None,
            offsets=list(range(len(ids))),
            ids=ids,
            labels=[f"label of {id}." for id in ids],
            predicted=[f"guess of {id}." for id in ids],
            inserted=[True] * len(ids),
            sources=[f"source of {id}." for id in ids],
            references=[],
            lines=[orjson.dumps([f"row of {id}.", "é\0\n\r?%s" + "x" * padding]) for id in ids],
        )
        add_block(writer.run, subject.name, block)
        for bundle in "AB":
            writer.add_records(block.start, bundle, records_of(bundle, ids))
        writer.append(Entry.after(writer.head, TEACH, {}, len(ids)))
    return block


def erase(writer, position):
    writer.erase({position})
    writer.append(Entry.after(writer.head, DELETE, {"positions": [position]}))


def counts(store, subject=BIRDS):
    """The revision, and the numbers of examples taught and live."""
    with store.read(subject) as reader:
        return *reader.head[:2], reader.live


@contextmanager
def sql(store):
    with store.database.write("test") as run:
        yield run


def test_blocks_come_back_as_written_after_reopening(store, state):
    written = [append(store, ["a", "b"]), append(store, ["c"])]
    store.close()
    with closing(Store(state)) as reopened, reopened.read(BIRDS) as reader:
        assert [entry.head[:2] for entry in reader.entries(Head(), 9)] == [(1, 2), (2, 3)]
        assert reader.with_rows([2, 0]) == written
        assert [each.block for each in reader.holding([2, 1]).values()] == written
        assert list(reader.holding([2, 1])) == ["b", "c"]
        assert reader.records("A", 1, 3) == {2: records_of("A", "c").tobytes()}
        assert reader.records("C", 0, 3) == {}


def test_a_block_ends_at_a_number_of_examples_or_of_bytes():
    def sizes(lines):
        batch = Block(7, 1, "", [], None, [], *[list(range(len(lines)))] * 6, lines)
        return [(block.start, len(block.ids)) for block in batch.split()]

    assert sizes([b"1"] * 300) == [(7, 128), (135, 128), (263, 44)]
    assert sizes([b"1" * 200_000] * 3) == [(7, 2), (9, 1)]


def test_names_are_kept_apart(store):
    fish = Subject("fish'; --", "regression", ("weight",))
    block = append(store, ["a"])
    append(store, ["a"], fish)
    with store.write(fish) as writer:
        erase(writer, 0)
    assert (counts(store), counts(store, fish)) == ((1, 1, 1), (2, 1, 0))
    with store.read(BIRDS) as reader:
        assert reader.with_rows([0]) == [block]


def test_a_failed_write_leaves_nothing(store):
    block = append(store, ["a"])
    with pytest.raises(StoreUnavailable), store.write(BIRDS) as writer:
        add_block(writer.run, "birds", block._replace(start=1))
        add_block(writer.run, "birds", block)
    with pytest.raises(ZeroDivisionError), store.write(BIRDS) as writer:
        erase(writer, 0)
        raise ZeroDivisionError
    with store.read(BIRDS) as reader:
        assert (reader.head.revision, reader.with_rows([0, 1])) == (1, [block])


def test_the_first_records_stored_stand(store):
    append(store, ["a"])
    with store.write(BIRDS) as writer:
        writer.add_records(0, "A", records_of("later", "a"))
        assert writer.records("A", 0, 1)[0] == records_of("A", "a").tobytes()


def test_a_reader_sees_one_moment_and_waits_for_no_writer(store):
    block = append(store, ["a"])
    with store.read(BIRDS) as reader:
        with store.write(BIRDS) as writer:
            erase(writer, 0)
            assert counts(store) == (1, 1, 1)
        assert reader.with_rows([0]) == [block]
    assert counts(store) == (2, 1, 0)


def test_writers_that_start_together_on_an_empty_store_take_turns(state):
    together = threading.Barrier(4)

    def write(writer):
        with closing(Store(state)) as store:
            together.wait()
            return [append(store, [f"{writer}-{n}"]).revision for n in range(10)]

    with ThreadPoolExecutor(4) as pool:
        revisions = [revision for some in pool.map(write, range(4)) for revision in some]
    assert sorted(revisions) == list(range(1, 41))


def test_deleting_erases_the_example_and_nothing_else_also_after_compacting(store, holds):
    generator = random.Random(0)
    positions = {}
    # Tiny blocks share pages, and large ones spill over several.
    for number in range(150):
        ids = [f"{number}-{n}" for n in range(generator.choice([1, 1, 1, 3, 20]))]
        block = append(store, ids, padding=generator.choice([0, 0, 300, 5000]))
        positions |= {each.id: each.position for each in block.examples()}
    for bundles in (["A", "B"], ["B"]):
        doomed = generator.sample(sorted(positions), 150)
        assert holds(f"row of {doomed[0]}.".encode())
        assert holds(f"B vector of {doomed[0]}.".encode())
        for id in doomed:
            with store.write(BIRDS) as writer:
                erase(writer, positions.pop(id))
        store.database.purge()
        assert not holds(*(f"of {id}.".encode() for id in doomed))
        upkeep.compact(store, {"birds": bundles})
        assert holds(b"A vector") == ("A" in bundles)
        with store.read(BIRDS) as reader:
            blocks, records = reader.with_rows(range(9999)), reader.records("B", 0, 9999)
        assert [id for block in blocks for id in block.ids] == list(positions)
        for block in blocks:
            assert [orjson.loads(line)[0] for line in block.lines] == [
                f"row of {id}." for id in block.ids
            ]
            assert records[block.start] == records_of("B", block.ids).tobytes()


@pytest.mark.parametrize(
    "change",
    [
        "examples SET tags = replace(tags, 'label', 'lapel')",
        "examples SET inputs = replace(inputs, 'row', 'raw')",
        "records SET records = substr(records, 1, 40)",
        "events SET kind = 'delete'",
        "events SET revision = 7 WHERE revision = 2",
        "models SET chain = 'other'",
    ],
)
def test_a_changed_value_is_noticed(store, change):
    append(store, ["a"])
    append(store, ["b"])
    with sql(store) as run:
        run(f"UPDATE softwood_{change}")
    with pytest.raises(StoreDamaged, match="'birds'"), store.read(BIRDS) as reader:
        reader.entries(Head(), 9), reader.with_rows([0]), reader.records("A", 0, 1)


@pytest.mark.parametrize(
    "other",
    [Subject("birds", "regression", ("species",)), Subject("birds", "classification", ("sex",))],
)
def test_a_name_taught_for_another_purpose_is_refused(store, other):
    assert counts(store, other) == (0, 0, 0)
    append(store, ["a"])
    with pytest.raises(StoreRefused, match=r"'birds' for classification of .*species"):
        append(store, ["b"], other)
    assert counts(store) == (1, 1, 1)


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


def test_a_newer_schema_that_allows_this_one_is_used_and_left_as_it_is(store, state):
    append(store, ["a"])
    with sql(store) as run:
        run("UPDATE softwood_schema SET version = version + 1, older_allowed = 1")
        for table in ("schema", "models", "events", "examples", "records"):
            run(f"ALTER TABLE softwood_{table} ADD later TEXT")
    with closing(Store(state)) as starting:
        assert [append(each, ["b"]).revision for each in (store, starting)] == [2, 3]
    with sql(store) as run:
        assert run("SELECT version FROM softwood_schema") == [(len(migrations.STEPS) + 1,)]


def add_step(monkeypatch, *statements):
    def step(run, dialect):
        for statement in statements:
            run(statement)

    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, step])


def test_a_migration_runs_once_however_many_start_together(store, state, monkeypatch):
    append(store, ["a"])
    add_step(monkeypatch, "UPDATE softwood_models SET revision = revision + 100")
    together = threading.Barrier(4)

    def start(_):
        with closing(Store(state)) as starting:
            together.wait()
            return counts(starting)[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(4))) == [101] * 4


def test_a_failed_migration_changes_nothing(store, state, monkeypatch):
    block = append(store, ["a"])
    add_step(monkeypatch, "DROP TABLE softwood_examples", "no such statement")
    with closing(Store(state)) as starting, pytest.raises(StoreUnavailable):
        counts(starting)
    monkeypatch.undo()
    with store.read(BIRDS) as reader:
        assert reader.with_rows([0]) == [block]


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("not a database\n" * 100)
    with pytest.raises(StoreUnavailable, match="not a database"):
        counts(Store(str(path)))
    assert path.read_text() == "not a database\n" * 100


@pytest.mark.parametrize(
    "state",
    [
        "mysql://me:hunter2@127.0.0.1/db",
        "postgresql://me:hunter2@[::1",
        "postgresql:/me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 dbname=x password=hunter2",
        "Server=127.0.0.1;Password=hunter2",
        "sqlite:examples.db",
        ":memory:",
    ],
)
def test_what_is_no_path_and_no_url_is_refused_without_its_password(state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreRefused) as refusal:
        append(Store(state), ["a"])
    assert not any(tmp_path.iterdir())
    assert "hunter2" not in str(refusal.value)


def test_the_default_store_is_the_same_from_any_directory(tmp_path, monkeypatch):
    (models := tmp_path / "project/models").joinpath("birds/1").mkdir(parents=True)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    beside = models.parent / "softwood.db"
    monkeypatch.chdir(models.parent)
    assert find_state(None, models) == find_state(None, models / "birds") == str(beside)
    monkeypatch.chdir(elsewhere)
    assert find_state(None, models) == str(beside)

    (here := elsewhere / "softwood.db").touch()
    assert find_state(None, models) == str(here)
    beside.touch()
    with pytest.raises(SettingError, match=f"{here} and {beside}.*--state"):
        find_state(None, models)
    assert find_state("other.db", models) == "other.db"
    here.unlink()
    assert find_state(None, models) == find_state(None, models / "birds") == str(beside)


@pytest.mark.parametrize(("found", "kept"), [(0o644, 0o600), (0o666, 0o600), (0o660, 0o660)])
def test_other_users_cannot_read_a_new_store_or_an_existing_one(tmp_path, found, kept):
    folder = tmp_path / "state"

    def modes_while_open():
        with closing(Store(str(folder / "db"))) as store:
            append(store, ["a"])
            return [path.stat().st_mode & 0o777 for path in folder.iterdir()]

    assert modes_while_open() == [0o600] * 4 and folder.stat().st_mode & 0o777 == 0o700
    for path in folder.iterdir():
        path.chmod(found)
    assert modes_while_open() == [kept] * 4


def test_a_backup_put_in_place_while_no_server_runs_is_noticed(tmp_path):
    def went_back():
        with closing(Store(str(tmp_path / "db"))) as store:
            append(store, ["a"])
            return bool(store.database.went_back_at)

    assert not went_back()
    shutil.copy(tmp_path / "db", tmp_path / "backup")
    assert not went_back()
    shutil.copy(tmp_path / "backup", tmp_path / "db")
    assert [went_back(), went_back()] == [True, False]


def test_a_folder_gets_a_file(tmp_path):
    with closing(Store(str(tmp_path))) as store:
        append(store, ["a"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["softwood.db", "softwood.db-lock"]


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", "-lock"])
@pytest.mark.parametrize("replaced", [False, True])
def test_nothing_is_acknowledged_while_a_file_is_gone(tmp_path, suffix, replaced):
    file, away = tmp_path / f"db{suffix}", tmp_path / "away"
    with closing(Store(str(tmp_path / "db"))) as store:
        append(store, ["a"])
        file.rename(away)
        if replaced:
            file.touch()
        for _ in range(2):  # The second time needs a new connection.
            with pytest.raises(StoreUnavailable, match=f"db{suffix} was removed or replaced"):
                append(store, ["b"])
        assert file.exists() == replaced
        away.rename(file)
        assert append(store, ["b"]).revision == 2


def test_a_file_that_goes_during_a_write_is_noticed_before_the_answer(tmp_path):
    with (
        closing(Store(str(tmp_path / "db"))) as store,
        pytest.raises(StoreUnavailable, match="was removed"),
        store.write(BIRDS) as writer,
    ):
        writer.append(Entry.after(writer.head, DELETE, {}))
        (tmp_path / "db").unlink()


def test_sqlite_never_checkpoints_while_another_connection_writes(tmp_path, monkeypatch):
    """SQLite itself would, once it has waited in vain for the writer."""
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0.05)
    statements, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        (connection := connect(*arguments, **options)).set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    with closing(Store(str(tmp_path))) as one, closing(Store(str(tmp_path))) as other:
        with one.write(BIRDS), pytest.raises(StoreUnavailable, match="locked"):
            other.database.purge()
        assert not any("checkpoint" in each for each in statements)
        other.database.purge()
        assert any("checkpoint" in each for each in statements)


def test_a_frozen_postgresql_is_given_up_on(cluster, monkeypatch):
    monkeypatch.setattr("softwood_service.store.postgres.CONNECT_SECONDS", 0.2)
    with closing(Store(cluster.new_store())) as store:
        append(store, ["a"])
        with sql(store) as run:
            [(backend,)] = run("SELECT pg_backend_pid()")
        os.kill(backend, signal.SIGSTOP)
        try:
            with pytest.raises(StoreUnavailable, match="timeout"):
                counts(store)
        finally:
            os.kill(backend, signal.SIGCONT)
        assert counts(store) == (1, 1, 1)
