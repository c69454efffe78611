"""A store that an earlier release wrote can still be read, taught and erased."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from softwood.boundary.model import BoundaryModel
from softwood_service.teaching import changes, listing
from softwood_service.teaching.embeddings import unpack
from softwood_service.teaching.replica import Follower
from softwood_service.teaching.store.examples import Store


def restore(state, script):
    if state.startswith("postgresql://"):
        with pytest.importorskip("psycopg").connect(state) as connection:
            connection.execute(script.replace("X'", "'\\x"))
    else:
        Path(state).parent.mkdir()
        with closing(sqlite3.connect(state)) as connection:
            connection.executescript(script)


def test_schema_1(state, bundles):
    restore(state, Path(__file__).with_name("schema_1.sql").read_text(encoding="utf-8"))
    with closing(Store(state)) as store:
        follower = Follower(store, "sides", BoundaryModel(bundles["swapped"], 1), 10)
        taught = follower.taught
        assert (taught.revision, taught.model.classes) == (4, ("left", "right", "up"))
        assert taught.model.predict([{"x": 0.1, "y": 0.8, "colour": "red"}]).tolist() == ["up"]
        assert (taught.report()["running_accuracy"], len(taught.deleted)) == (0.5, 2)
        listed = listing.page(follower, listing.Query(None, 10, None, None, None))["examples"]
        assert [(each["id"], each["label"], each["source"]) for each in listed] == [
            ("a", "up", "desk"),
            ("c", "right", None),
        ]

        assert changes.delete(follower, "c") == 5
        with store.read(follower.subject) as reader:
            records = [outline.records for outline in reader.outlines("checksum", 0)]
        assert unpack(records, 3).tolist() == [[1, 0.5, -2], [0, 0, 0], [0, 0, 0]]
