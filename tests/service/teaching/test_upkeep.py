"""A store over the years: its upkeep, compaction, and bytes that go bad."""

import asyncio
import gc
import random
import shutil
import time
import weakref
from contextlib import closing
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from pupils import teach
from server import eventually
from softwood.lessons.state import Rename
from softwood_service.cli import compact
from softwood_service.errors import Conflict
from softwood_service.monitoring.monitor import Monitor
from softwood_service.service import Service
from softwood_service.settings import Settings
from softwood_service.store import upkeep
from softwood_service.store.database import StoreUnavailable
from softwood_service.teaching import examples as listing
from softwood_service.teaching.erasing import delete_matching, delete_one, erased_so_far
from softwood_service.teaching.examples import Filters
from softwood_service.teaching.export import export
from softwood_service.teaching.teach import edit_classes
from softwood_service.worker_sync import SharedFile


def lessons(count, generator):
    return [
        {
            "id": f"e{at}",
            "row": [generator.random(), generator.random(), "red"],
            "label": generator.choice(["left", "right"]),
            "source": "careless" if at % 10 else "careful",
        }
        for at in range(count)
    ]


def contents(replica):
    page = listing.page(replica, Filters(), 10_000)["examples"]
    file = b"".join(export(replica, Filters()).parts)
    return (
        replica.latest.head,
        replica.latest.model.digest,
        [each["support"] for each in page],
        file,
    )


def test_compacting_shrinks_the_store_and_changes_nothing(replicate, state, bundles, tmp_path):
    replica = replicate(state)
    teach(replica, *lessons(5000, random.Random(0)))
    retired = replicate(state, "forest").latest.model
    delete_matching(replica, Filters(source="careless"))
    before, size = contents(replica), replica.store.database.size()

    bundles["sides"].save(tmp_path / "models" / "model")
    result = CliRunner().invoke(compact, [str(tmp_path / "models"), "--state", state])
    assert result.exit_code == 0 and "took 0.0" not in result.output, result.output
    # PostgreSQL keeps the space for new rows, since giving it back would lock out readers.
    assert state.startswith("postgresql") or replica.store.database.size() < size / 4
    assert contents(replica) == contents(replicate(state)) == before
    with replica.read() as reader:
        assert reader.records(retired.record_key, 0, 5000) == {}
    assert replicate(state, "forest").latest.examples == 500
    assert delete_one(replica, "e10")["revision"] == 3


def stored(replica, table):
    with replica.store.transaction() as run:
        return run(f"SELECT count(*) FROM softwood_{table}")[0][0]


def test_records_go_once_no_server_has_had_their_version_for_a_while(replicate, state, monkeypatch):
    def round_at(seconds, replica, *in_folder):
        monkeypatch.setattr(upkeep, "time", SimpleNamespace(time=lambda: time.time() + seconds))
        checksums = [each.known.checksum for each in (replica, *in_folder)]
        list(upkeep.drop_gone_versions(replica.store, replica.subject, [], checksums))
        return stored(replica, "records"), stored(replica, "bundles")

    teach(old := replicate(state), *lessons(3, random.Random(0)))
    kept, new = replicate(state, "swapped"), replicate(state, "forest")
    assert round_at(0, new) == round_at(10_000, new, kept, old) == (3, 3)
    assert round_at(20_000, new, kept) == (2, 2)
    assert replicate(state).latest.model.digest == old.latest.model.digest


@pytest.mark.parametrize("seed", range(2))
def test_folding_bounds_the_log_and_changes_no_model(replicate, state, monkeypatch, seed):
    monkeypatch.setattr(upkeep, "RECENT_EVENTS", 2)
    monkeypatch.setattr(upkeep, "_STEP_EVENTS", 16)
    generator, live, deleted = random.Random(seed), [], []
    replica, behind = replicate(state), replicate(state)
    delete_one(replica, bundled := min(replica.latest.model.example_ids))
    for at, lesson in enumerate(lessons(40, generator)):
        teach(replica, lesson)
        live.append(lesson["id"])
        if len(live) > 3:
            deleted.append(live.pop(generator.randrange(4)))
            delete_one(replica, deleted[-1])
        if at == 5:
            behind.catch_up()
        if at == 20:
            edit_classes(replica, Rename({"left": "port"}))
        if at % 13 == 0:
            list(upkeep.fold_events(replica.store, replica.subject))
    assert stored(replica, "events") < 16 < 70 < replica.latest.revision
    assert stored(replica, "examples") == stored(replica, "records") == 3
    behind.catch_up()
    assert contents(behind) == contents(replicate(state)) == contents(replica)
    assert not behind.store.database.went_back_at
    assert erased_so_far(behind)["examples"] == sorted([bundled, *deleted])
    with pytest.raises(Conflict, match="was deleted"):
        teach(replicate(state), {**lesson, "id": deleted[0]})


def test_a_server_does_the_upkeep_unasked(replicate, tmp_path, monkeypatch):
    replica = replicate(tmp_path / "db", name="sides")
    for lesson in lessons(3, random.Random(0)):
        teach(replica, lesson)
    delete_matching(replica, Filters(source="careless"))
    replicate(tmp_path / "db", "forest", "sides")
    shutil.rmtree(tmp_path / "bundles/forest")
    for name, value in {"SECONDS": 0.01, "UNSEEN_SECONDS": 0, "RECENT_EVENTS": 0}.items():
        monkeypatch.setattr(upkeep, name, value)
    settings = Settings(tmp_path / "bundles", state=str(tmp_path / "db"), max_history=1)

    def is_tidy():
        return [stored(replica, table) for table in ("history", "records", "events")] == [1, 1, 2]

    async def serve():
        with closing(Service(settings, SharedFile())) as service:
            running = asyncio.create_task(service.run())
            await asyncio.to_thread(eventually, is_tidy, 300)
            running.cancel()

    asyncio.run(serve())


def test_an_outdated_model_is_freed_without_the_garbage_collector(replicate, tmp_path):
    """A server seldom runs that, and each model may hold an index of all its lessons."""
    teach(replica := replicate(tmp_path / "db", "forest"), *lessons(3, random.Random(0)))
    settings = Settings(tmp_path, log_predictions=1)
    gc.disable()
    try:
        with closing(Monitor(settings, replica.store, None)) as monitor:
            monitor.accuracy(replica)
        contents(replica)
        outdated = weakref.ref(replica.latest.model)
        delete_one(replica, "e0")
        assert outdated() is None
    finally:
        gc.enable()


def test_a_corrupt_byte_is_an_unavailable_store_or_harmless(replicate, tmp_path):
    generator, replica = random.Random(0), replicate(tmp_path / "db")
    for start in range(0, 60, 20):
        teach(replica, *lessons(60, generator)[start : start + 20])
    delete_one(replica, "e7")
    expected = contents(replica)
    replica.store.close()
    whole = (tmp_path / "db").read_bytes()
    used = [at for at, byte in enumerate(whole) if byte]
    # Pages begin and end with the structure that leads to the values.
    edges = [at for at in used if not 16 < at % 4096 < 4000]
    causes = set()
    for at in generator.sample(used, 100) + generator.sample(edges, 100):
        flipped = whole[at] ^ generator.choice([1, 8, 128, 255])
        (folder := tmp_path / "copy").mkdir()
        (folder / "db").write_bytes(whole[:at] + bytes([flipped]) + whole[at + 1 :])
        try:
            copy = replicate(folder / "db")
            assert contents(copy) == expected, at
            copy.store.close()
        except StoreUnavailable as error:
            causes.add(type(error).__name__)
        shutil.rmtree(folder)
    assert "StoreDamaged" in causes
