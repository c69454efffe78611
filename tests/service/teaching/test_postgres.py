"""Replicas behind a real PgBouncer, and through the failover of a real PostgreSQL."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pupils import teach
from server import eventually
from softwood_service.store import upkeep
from softwood_service.store.database import StoreUnavailable
from softwood_service.store.predictions import log_lock
from softwood_service.store.store import Store
from softwood_service.teaching.erasing import delete_one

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


def test_replicas_log_side_by_side_and_erasing_waits_for_them(cluster):
    def waiting():
        return cluster.query("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")

    def erase():
        with store.transaction("m") as run:
            store.database.lock(run, log_lock("m"))

    with closing(Store(cluster.new_store())) as store, ThreadPoolExecutor(1) as pool:
        with store.transaction(log_lock("m"), shared=True):
            for lock, shared in (log_lock("m"), True), (log_lock("other"), False), ("m", False):
                with store.transaction(lock, shared):
                    pass
            erasing = pool.submit(erase)
            eventually(waiting)
        erasing.result()


def test_the_server_itself_ends_a_read_that_takes_too_long(cluster):
    with closing(Store(cluster.new_store())) as store, store.transaction() as run:
        assert run("SHOW statement_timeout") == [("1min",)]


def test_compacting_waits_for_no_reader_and_says_if_it_skipped_a_table(cluster):
    state = cluster.new_store()
    with closing(Store(state)) as store, store.transaction() as run:
        run("SELECT * FROM softwood_predictions")
        upkeep.compact(store, {})
    schema = state.rpartition("%3D")[2]
    cluster.query(f"CREATE ROLE {schema} LOGIN IN ROLE pg_read_all_data")
    visitor = Store(state.replace("softwood@", f"{schema}@"))
    with closing(visitor), pytest.raises(StoreUnavailable, match="did not vacuum every table"):
        upkeep.compact(visitor, {})
