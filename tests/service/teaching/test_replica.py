"""Replicas in one process: a model is a function of its bundle and the events, in order."""

import asyncio
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pytest

import softwood
from pupils import teach
from softwood.errors import DataError
from softwood.lessons.state import Delete, Rename, Restore, Retire
from softwood_service.errors import BadRequest, NotFound
from softwood_service.store.database import StoreRefused, seal
from softwood_service.store.examples import Writer
from softwood_service.store.store import Store
from softwood_service.teaching import examples as listing
from softwood_service.teaching import replay
from softwood_service.teaching.erasing import delete_matching, delete_one
from softwood_service.teaching.examples import Filters
from softwood_service.teaching.teach import edit_classes

ROW = {"x": 0.1, "y": 0.4, "colour": "red"}
GRID = [{"x": x / 4, "y": y / 4, "colour": "red"} for x in range(5) for y in range(5)]


def random_example(generator, kind, id):
    # A coarse grid, so that many lessons fall on the same row and contradict each other.
    row = {"x": generator.randrange(8) / 7, "y": generator.randrange(8) / 7, "colour": "red"}
    label = {
        "halves": generator.randrange(3),
        "sums": generator.randrange(8) / 4,
        "pairs": [generator.randrange(3), generator.randrange(3)],
    }.get(kind, generator.choice(["left", "right", "up", "down"]))
    return {"id": id, "row": row, "label": label, "source": generator.choice("abcdef")}


@pytest.mark.parametrize("kind", ["swapped", "forest", "halves", "sums", "pairs"])
def test_deleting_gives_exactly_the_model_that_never_saw_the_example(
    replicate, state, kind, tmp_path
):
    for seed in range(1 if state.startswith("postgresql://") else 3):
        generator = random.Random(seed)
        replicas = [replicate(state, kind, f"model{seed}") for _ in range(2)]
        bundled = sorted(replicas[0].latest.model.example_ids)
        untaught = softwood.load(tmp_path / "bundles" / kind, threads=1)
        batches, deleted, digests = [], set(), set()
        for step in range(20):
            replica, choice = generator.choice(replicas), generator.random()
            if choice < 0.5 or not batches:
                size = generator.choice([1, 1, 5, 20, 150])
                batches.append(
                    [random_example(generator, kind, f"{step}-{n}") for n in range(size)]
                )
                teach(replica, *batches[-1])
            elif choice < 0.6:
                source = generator.choice("abcdef")
                ids = {each["id"] for some in batches for each in some if each["source"] == source}
                reply = delete_matching(replica, Filters(source=source))
                assert reply["deleted"] == len(ids - deleted)
                deleted |= ids
            else:
                taught = generator.choice(generator.choice(batches))["id"]
                id = taught if choice < 0.9 or not bundled else generator.choice(bundled)
                delete_one(replica, id)
                deleted.add(id)

            # The library's own `learn` knows nothing of stores, blocks or replays.
            innocent = untaught.apply(Delete(deleted))
            for batch in batches:
                if live := [each for each in batch if each["id"] not in deleted]:
                    innocent.learn([each["row"] for each in live], [e["label"] for e in live])
            assert replica.latest.model.digest == innocent.digest, (seed, step)
            digests.add(innocent.digest)
        assert len(digests) > 5
        restarted = replicate(state, kind, f"model{seed}").latest
        for replica in replicas:
            taught = replica.catch_up()
            assert (taught.head, taught.model.digest) == (restarted.head, restarted.model.digest)
            assert taught.report() == restarted.report()
            assert taught.model.predict(GRID).tolist() == restarted.model.predict(GRID).tolist()


@pytest.mark.parametrize("kind", ["sides", "forest"])
def test_class_events_among_lessons_give_a_restart_the_same_model(replicate, tmp_path, kind):
    replica, generator = replicate(tmp_path / "db", kind), random.Random(0)
    for step, event in enumerate(
        [Rename({"left": "port"}), Retire(["up"]), Rename({"down": "right"}), Restore(["up"])]
    ):
        teach(replica, *(random_example(generator, kind, f"{step}-{n}") for n in range(30)))
        edit_classes(replica, event)
        delete_one(replica, f"{step}-0")
        live, restarted = replica.latest.model, replicate(tmp_path / "db", kind).latest.model
        assert (live.digest, live.classes) == (restarted.digest, restarted.classes)
        assert live.predict_proba(GRID).tolist() == restarted.predict_proba(GRID).tolist()
    assert live.classes == ("port", "right", "up")


def test_a_new_kind_of_event_needs_only_its_registration(replicate, tmp_path, monkeypatch):
    @dataclass
    class Shout:
        marks: int

        def applied_to(self, state):
            return Rename({"left": "left" + "!" * self.marks}).applied_to(state)

    with monkeypatch.context() as patch:
        patch.setitem(replay.KINDS, "shout", Shout)
        with replicate(tmp_path / "db").changing() as change:
            change.append(*replay.encoded(Shout(2)))
        assert replicate(tmp_path / "db").latest.model.classes == ("left!!", "right")
    with pytest.raises(StoreRefused, match="unknown event, 'shout'"):
        replicate(tmp_path / "db")


def test_no_store_is_made_until_a_lesson_is_accepted(replicate, state):
    idle, other = replicate(state, "forest"), replicate(state, "forest")
    with pytest.raises(NotFound):
        delete_one(idle, "a")
    with pytest.raises(BadRequest):
        edit_classes(idle, Retire(["up"]))
    with pytest.raises(DataError):
        teach(idle, {"row": ROW, "label": None})
    assert delete_matching(idle, Filters(source="a")) == {"deleted": 0, "revision": 0}
    assert listing.page(idle, Filters(), 10)["examples"] == []
    assert asyncio.run(idle.current()).revision == 0
    assert not idle.store.exists()

    teach(other, {"row": ROW, "label": "up"})
    if state.startswith("postgresql://"):
        idle.poll()
    assert asyncio.run(idle.current()).model.predict([ROW]).tolist() == ["up"]
    teach(other, {"row": ROW, "label": "down"})
    wanted = 2 if state.startswith("postgresql://") else 0
    assert asyncio.run(idle.current(wanted)).model.predict([ROW]).tolist() == ["down"]


def test_the_history_is_embedded_once_for_each_bundle(replicate, state, monkeypatch):
    first = replicate(state)
    teach(first, {"row": ROW, "label": "up"})
    other = replicate(state, "forest")
    monkeypatch.delattr(replay, "make_records")
    assert replicate(state).latest.model.digest == first.latest.model.digest
    assert replicate(state, "forest").latest.model.digest == other.latest.model.digest


def test_records_of_another_format_are_made_again(replicate, tmp_path, monkeypatch):
    teach(first := replicate(tmp_path / "db"), {"row": ROW, "label": "up"})
    with first.store.transaction("model") as run:
        run("UPDATE softwood_records SET records = ?", seal(b"of another size"))
    monkeypatch.setattr("softwood.engine.RECORD_FORMAT", 1000)
    assert replicate(tmp_path / "db").latest.model.predict([ROW]).tolist() == ["up"]


def test_accuracy_is_that_of_the_version_asked(replicate, bundles, train, files, tmp_path):
    flipped = files["sides"].read_text().replace("left", "?").replace("right", "left")
    (tmp_path / "flipped.csv").write_text(flipped.replace("?", "right"))
    bundles["flipped"] = train([tmp_path / "flipped.csv"], "side")
    good = replicate(tmp_path / "db")
    sides = [{"row": row, "label": "left"} for row in GRID if row["x"] < 0.3]
    teach(good, *sides)
    for _ in range(2):  # Embedded at first, and then read back.
        assert replicate(tmp_path / "db", "flipped").latest.report()["recent_accuracy"] == 0
        assert replicate(tmp_path / "db").latest.report()["recent_accuracy"] == 1


@pytest.mark.parametrize("moment", ["make_records", "_embed"])
def test_a_delete_during_a_replay_leaves_no_record_and_a_lesson_is_not_missed(
    replicate, state, monkeypatch, holds, moment
):
    old = replicate(state)
    rows = [ROW, ROW | {"x": 0.7}]
    teach(old, {"id": "a", "row": rows[0], "label": "a"}, {"row": rows[1], "label": "b"})
    step = getattr(replay, moment)

    def interrupted(*arguments):
        if old.latest.revision == 1:
            delete_one(old, "a")
            teach(old, {"row": ROW | {"y": 0.9}, "label": "c"})
        return step(*arguments)

    monkeypatch.setattr(replay, moment, interrupted)
    replica = replicate(state, "swapped")
    # It may end at the revision that it read, but only with all that this revision has.
    assert ("a" in replica.latest.model.classes) == (replica.latest.revision == 1)
    new = replica.catch_up()
    assert (new.revision, new.model.classes) == (3, ("left", "right", "b", "c"))
    records = new.model.records(new.model.schema.parse(rows))
    assert [holds(record.tobytes()) for record in records] == [False, True]


def test_a_prediction_neither_waits_for_a_commit_nor_sees_its_batch(replicate, state, monkeypatch):
    ours, theirs = replicate(state), replicate(state)
    teach(theirs, {"row": ROW, "label": "theirs"})
    written, release = threading.Event(), threading.Event()
    append = Writer.append

    def slowly(writer, entry):
        append(writer, entry)
        written.set()
        assert release.wait(30)

    monkeypatch.setattr(Writer, "append", slowly)
    with ThreadPoolExecutor(1) as pool:
        teaching = pool.submit(teach, ours, {"row": ROW, "label": "ours"})
        assert written.wait(30)
        try:
            seen = asyncio.run(ours.current(min_revision=1))
        finally:
            release.set()
        assert teaching.result()["revision"] == 2
    assert (seen.revision, seen.model.predict([ROW])[0]) == (1, "theirs")
    assert ours.latest.model.predict([ROW])[0] == "ours"


def test_a_commit_that_fails_is_not_learned(replicate, state, monkeypatch):
    replica, write = replicate(state), Store.write

    @contextmanager
    def failing(store, subject):
        with write(store, subject) as writer:
            yield writer
            raise ZeroDivisionError

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Store, "write", failing)
        teach(replica, {"id": "a", "row": ROW, "label": "lost"})
    assert teach(replica, {"id": "a", "row": ROW | {"x": 0.3}, "label": "kept"})["revision"] == 1
    assert replica.latest.model.classes == ("left", "right", "kept")
    assert replica.latest.model.digest == replicate(state).latest.model.digest


def test_a_model_that_lost_every_example_learns_again(replicate, tmp_path):
    replica = replicate(tmp_path / "db", "pairs")
    for id in replica.latest.model.example_ids:
        delete_one(replica, id)
    [result] = teach(replica, {"row": ROW, "label": [1, 2]})["results"]
    assert result["predicted"] is None
    teach(replica, {"row": ROW, "label": [2, 4]})
    assert replicate(tmp_path / "db", "pairs").latest.report()["running_rmse"] == [1, 2]


@pytest.mark.parametrize("since", [0, 1, 2])
def test_a_store_restored_from_a_backup_is_followed_whatever_it_was_taught_since(
    replicate, tmp_path, since
):
    replica = replicate(tmp_path / "db")
    teach(replica, {"row": ROW, "label": "up"})
    with (
        closing(sqlite3.connect(tmp_path / "db")) as live,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        live.backup(backup)
        teach(replica, {"id": "a", "row": ROW, "label": "lost"})
        backup.backup(live)
    other = replicate(tmp_path / "db")
    for _ in range(since):
        teach(other, {"row": ROW, "label": "down"})
    assert not replica.store.database.went_back_at
    assert replica.catch_up().model.digest == other.latest.model.digest
    assert replica.store.database.went_back_at
    assert teach(replica, {"id": "a", "row": ROW, "label": "left"})["revision"] == 2 + since
