"""Several reviewers at one queue."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import examples
from pupils import Pupil
from server import Server
from softwood_service.store.store import Store


def test_reviewers_keep_their_own_rows_on_every_replica_until_the_hold_ends(logging_server, fresh):
    name, rows = fresh("moons").rpartition("/")[2], examples.rows("moons", 24)
    with Server(logging_server.models, **logging_server.flags) as replica:
        here, there = Pupil(logging_server, name), Pupil(replica, name)
        here.predict(*rows)
        assert here.send("GET", "/review").json()["waiting"] == 24

        def given(model, reviewer, limit=5):
            reply = model.send("GET", "/review", params={"reviewer": reviewer, "limit": limit})
            assert reply.json()["waiting"] >= 23
            return {str(each["row"]): each["id"] for each in reply.json()["predictions"]}

        with ThreadPoolExecutor(4) as pool:
            shares = list(pool.map(given, [here, there] * 2, ["ann", "bo", "cy", "d\0"]))
        assert len(set().union(*shares)) == 20

        labelled, id = shares[0].popitem()
        there.teach({"prediction": id, "label": "upper"})
        # The others come again, under newer ids. A new copy of this one might be drawn for audit.
        others = [row for row in rows if str(row) != labelled]
        assert len(others) == 23
        there.predict(*others)
        again = given(there, "ann")
        assert len(again) == 5 and again.keys() > shares[0].keys()
        late = given(here, "eve", 100)
        assert len(late) == 3 and not late.keys() & set().union(again, *shares)

    with (
        closing(Store(str(logging_server.flags["state"]))) as store,
        store.transaction(name) as run,
    ):
        run("UPDATE softwood_holds SET held_until = held_until - 300")
    assert len(given(here, "eve", 100)) == 23
