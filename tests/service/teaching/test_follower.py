"""Followers in one process: the trees are a function of the bundle and the live examples."""

import asyncio
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from softwood.boundary.model import BoundaryModel
from softwood_service.api.examples.schemas import TeachOptions, TeachRequest
from softwood_service.settings import Settings
from softwood_service.teaching import changes
from softwood_service.teaching import replica as following
from softwood_service.teaching.batch import Batch
from softwood_service.teaching.replica import Follower
from softwood_service.teaching.store.examples import Store, Writer
from softwood_service.teaching.taught import Taught

ROW = {"x": 0.1, "y": 0.4, "colour": "red"}


@pytest.fixture
def follow(state, bundles):
    """Start a follower. Nothing polls for it, so each test says when it catches up."""
    with closing(Store(state)) as store:
        yield lambda kind, name="model": Follower(store, name, BoundaryModel(bundles[kind], 1), 10)


def teach(follower, *examples):
    sent = TeachRequest(examples=examples)
    batch = Batch.prepare(sent, TeachOptions(), follower.taught.model, Settings(Path()))
    return changes.teach(follower, batch, 1000)


def random_example(generator, kind, id):
    # A coarse grid, so that many lessons fall on the same row and contradict each other.
    row = {"x": generator.randrange(8) / 7, "y": generator.randrange(8) / 7, "colour": "red"}
    label = {
        "swapped": generator.choice(["left", "right", "up", "down"]),
        "halves": generator.randrange(3),
        "sums": generator.randrange(8) / 4,
        "pairs": [generator.randrange(3), generator.randrange(3)],
    }[kind]
    return {"id": id, "row": row, "label": label}


@pytest.mark.parametrize("kind", ["swapped", "halves", "sums", "pairs"])
def test_deleting_gives_exactly_the_trees_that_never_saw_the_example(follow, bundles, kind):
    for seed in range(5):
        generator = random.Random(seed)
        replicas = [follow(kind, f"model{seed}") for _ in range(2)]
        bundled = sorted(replicas[0].taught.model.state.ids)
        batches, deleted, digests = [], set(), set()
        for step in range(20):
            replica, choice = generator.choice(replicas), generator.random()
            if choice < 0.5 or not batches:
                size = generator.choice([1, 1, 5, 20, 150])
                batches.append(
                    [random_example(generator, kind, f"{step}-{n}") for n in range(size)]
                )
                teach(replica, *batches[-1])
            else:
                taught = generator.choice(generator.choice(batches))["id"]
                id = taught if choice < 0.9 else generator.choice(bundled)
                changes.delete(replica, id)
                deleted.add(id)

            # The library's own `learn` knows nothing of stores, blocks or replays.
            innocent = BoundaryModel(bundles[kind], 1).without(deleted)
            for batch in batches:
                if live := [each for each in batch if each["id"] not in deleted]:
                    innocent.learn([each["row"] for each in live], [e["label"] for e in live])
            assert replica.taught.model.digest == innocent.digest, (seed, step)
            digests.add(innocent.digest)
        assert len(digests) > 5
        restarted = follow(kind, f"model{seed}").taught
        for replica in replicas:
            taught = replica.catch_up()
            assert (taught.head, taught.model.digest) == (restarted.head, restarted.model.digest)
            for key, value in restarted.report().items():
                assert taught.report()[key] == pytest.approx(value)


def test_the_history_is_embedded_once_for_each_bundle(follow, monkeypatch):
    first = follow("sides")
    teach(first, {"row": ROW, "label": "up"})
    other = follow("swapped")
    monkeypatch.delattr(following, "embed_blocks")
    assert follow("sides").taught.model.digest == first.taught.model.digest
    assert follow("swapped").taught.model.digest == other.taught.model.digest


def test_a_delete_during_a_replay_leaves_no_embedding_and_a_lesson_is_not_missed(
    follow, monkeypatch, holds
):
    old = follow("sides")
    teach(old, {"id": "a", "row": ROW, "label": "a"}, {"row": ROW | {"x": 0.7}, "label": "b"})
    embed_blocks, embeddings = following.embed_blocks, []

    def interrupted(model, blocks):
        embedded = embed_blocks(model, blocks)
        if not embeddings:
            embeddings.extend([embedded[0][4:12], embedded[0][len(embedded[0]) // 2 + 4 :][:8]])
            changes.delete(old, "a")
            teach(old, {"row": ROW | {"y": 0.9}, "label": "c"})
        return embedded

    monkeypatch.setattr(following, "embed_blocks", interrupted)
    new = follow("swapped").taught
    assert (new.revision, new.model.classes) == (3, ("left", "right", "b", "c"))
    assert [holds(embedding) for embedding in embeddings] == [False, True]


def test_a_prediction_neither_waits_for_a_commit_nor_sees_its_batch(follow, monkeypatch):
    ours, theirs = follow("sides"), follow("sides")
    teach(theirs, {"row": ROW, "label": "theirs"})
    written, release = threading.Event(), threading.Event()
    append = Writer.append

    def slowly(writer, blocks):
        append(writer, blocks)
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
        assert teaching.result()[1] == 2
    assert (seen.revision, seen.model.predict([ROW])[0]) == (1, "theirs")
    assert ours.taught.model.predict([ROW])[0] == "ours"


def test_nobody_replays_a_batch_that_its_writer_is_about_to_publish(follow, monkeypatch):
    follower, seen = follow("sides"), []
    advanced = Taught.advanced

    def between_commit_and_publishing(taught, *arguments):
        follower.poll()
        seen.append(asyncio.run(follower.current()).revision)
        return advanced(taught, *arguments)

    monkeypatch.delattr(Taught, "replay")
    monkeypatch.setattr(Taught, "advanced", between_commit_and_publishing)
    teach(follower, {"row": ROW, "label": "up"})
    assert (seen, follower.trouble, follower.taught.revision) == ([0], None, 1)


def test_a_commit_that_fails_is_not_learned(follow, monkeypatch):
    follower = follow("sides")
    write = Store.write

    @contextmanager
    def failing(store, subject):
        with write(store, subject) as writer:
            yield writer
            raise ZeroDivisionError

    with monkeypatch.context() as patch, pytest.raises(Exception, match=r"^$|unavailable"):
        patch.setattr(Store, "write", failing)
        teach(follower, {"id": "a", "row": ROW, "label": "lost"})
    assert teach(follower, {"id": "a", "row": ROW | {"x": 0.3}, "label": "kept"})[1] == 1
    assert follower.taught.model.classes == ("left", "right", "kept")
    assert follower.taught.model.digest == follow("sides").taught.model.digest


def test_a_model_that_lost_every_example_learns_again(follow):
    follower = follow("pairs")
    for id in follower.taught.model.example_ids:
        changes.delete(follower, id)
    [result], _ = teach(follower, {"row": ROW, "label": [1, 2]})
    assert result["predicted"] is None
    teach(follower, {"row": ROW, "label": [2, 4]})
    assert follow("pairs").taught.report()["running_rmse"] == [1, 2]


def test_sqlite_processes_read_each_others_writes_at_once(tmp_path, bundles):
    ours, theirs = (
        Follower(Store(str(tmp_path / "db")), "model", BoundaryModel(bundles["sides"], 1), 10)
        for _ in range(2)
    )
    teach(theirs, {"row": ROW, "label": "up"})
    assert asyncio.run(ours.current()).revision == 1
    ours.store.close()
    theirs.store.close()


def test_a_store_restored_from_a_backup_is_followed_back(tmp_path, bundles):
    with (
        closing(Store(str(tmp_path / "db"))) as store,
        closing(sqlite3.connect(tmp_path / "db")) as live,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        follower = Follower(store, "model", BoundaryModel(bundles["sides"], 1), 10)
        teach(follower, {"row": ROW, "label": "up"})
        live.backup(backup)
        digest = follower.taught.model.digest
        teach(follower, {"id": "a", "row": ROW, "label": "down"})
        backup.backup(live)
        assert follower.catch_up().model.digest == digest
        assert teach(follower, {"id": "a", "row": ROW, "label": "left"})[1] == 2
