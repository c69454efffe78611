"""Replicas behind a real PgBouncer, and through the failover of a real PostgreSQL."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from pupils import teach
from softwood_service.store.database import StoreUnavailable
from softwood_service.teaching.examples import delete_one

postgres = pytest.importorskip("postgres", reason="needs the [postgres] extra")
ROW = {"x": 0.1, "y": 0.4, "colour": "red"}


@pytest.mark.skipif(not postgres.find_pgbouncer(), reason="needs PgBouncer (Debian: pgbouncer)")
def test_every_lesson_gets_through_a_pooler_in_transaction_mode(cluster, replicate):
    with postgres.PgBouncer(cluster) as pooler:
        state = postgres.url_of(pooler.port, database=cluster.new_database())
        replicas = [replicate(state) for _ in range(3)]

        def work(number):
            for step in range(20):
                lesson = {"id": f"{number}-{step}", "row": ROW | {"x": step}, "label": "left"}
                teach(replicas[number], lesson)
            delete_one(replicas[number], f"{number}-0")

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, range(3)))
        [standing] = {
            (t.revision, t.examples, t.model.digest) for t in (r.catch_up() for r in replicas)
        }
        assert standing[:2] == (63, 57)


def test_replicas_come_back_to_the_primary_and_agree_after_a_failover_that_loses_a_commit(
    cluster, replicate
):
    database = cluster.new_database()
    with cluster.standby() as standby:
        state = postgres.url_of(cluster.port, standby.port, database=database)
        one, other = replicate(state), replicate(state)
        teach(one, {"row": ROW, "label": "first"})
        try:
            cluster.stop()
            for _ in range(2):
                one.poll()
                with pytest.raises(StoreUnavailable):
                    teach(one, {"row": ROW, "label": "refused"})
            assert asyncio.run(one.current()).model.predict([ROW]).tolist() == ["first"]
            cluster.start()
            assert teach(one, {"row": ROW, "label": "second"})["revision"] == 2

            standby.wait_for_primary()
            standby.stop()
            assert teach(one, {"id": "a", "row": ROW, "label": "lost"})["revision"] == 3
            cluster.stop()
            standby.start()
            standby.promote()
            other.poll()
            assert teach(other, {"id": "a", "row": ROW, "label": "kept"})["revision"] == 3
            for _ in range(2):  # The first finds that its connection is gone.
                one.poll()
        finally:
            cluster.start()
    assert (one.trouble, one.latest.revision) == (None, 3)
    assert one.latest.model.classes[2:] == ("first", "second", "kept")
    assert one.latest.model.digest == other.latest.model.digest
