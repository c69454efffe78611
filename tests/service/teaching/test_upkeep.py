"""A store over the years: compaction, and bytes that go bad."""

import random
import shutil

from click.testing import CliRunner

from pupils import teach
from softwood_service.cli import compact
from softwood_service.store.database import StoreUnavailable
from softwood_service.teaching import examples as listing
from softwood_service.teaching.erasing import delete_matching, delete_one
from softwood_service.teaching.examples import Filters
from softwood_service.teaching.export import export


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
    page = listing.page(replica, Filters(), listing.Paging(10_000))["examples"]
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
    assert (result.exit_code, "and now takes" in result.output) == (0, True), result.output
    # PostgreSQL keeps the space for new rows, since giving it back would lock out readers.
    assert state.startswith("postgresql") or replica.store.database.size() < size / 4
    assert contents(replica) == contents(replicate(state)) == before
    with replica.read() as reader:
        assert reader.records(retired.record_key, 0, 5000) == {}
    assert replicate(state, "forest").latest.examples == 500
    assert delete_one(replica, "e10") == 3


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
