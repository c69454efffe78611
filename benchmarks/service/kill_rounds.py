"""Break a server, or its PostgreSQL, while it is taught, and check what survives.

python -m benchmarks.service.kill_rounds [--rounds 250] [--store sqlite|postgresql] [--workers N]
python -m benchmarks.service.kill_rounds --outcomes [--rounds 100] [--store sqlite|postgresql]
python -m benchmarks.service.kill_rounds --outages
"""

import argparse
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from benchmarks import report

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/support"))

from crashes import Customers, Ledger, check_all, kill_round, outcome_round  # noqa: E402
from postgres import Cluster, PgBouncer, find_binaries, url_of  # noqa: E402
from pupils import Pupil  # noqa: E402
from server import Server, eventually  # noqa: E402

OUTAGE_SECONDS = 5
Results = dict[str, object]


@contextmanager
def serving(models: Path, args: argparse.Namespace, **flags: object) -> Iterator[Server]:
    with ExitStack() as stack:
        if args.store == "postgresql":
            flags["state"] = stack.enter_context(Cluster(find_binaries())).new_store()
        yield stack.enter_context(Server(models, workers=args.workers, **flags))


def outcome_kills(models: Path, args: argparse.Namespace) -> Iterator[Results]:
    known = Customers()
    with serving(models, args, log_predictions=1) as server:
        for seed in range(args.rounds):
            outcome_round(server, "moons", seed, known)
    yield {
        "store": args.store,
        "rounds passed": args.rounds,
        "outcomes kept": sum(map(bool, known.outcomes.values())),
        "references erased": len(known.erased),
        "requests cut off": known.cut_off,
    }


def kills(models: Path, args: argparse.Namespace) -> Iterator[Results]:
    ledger = Ledger()
    with serving(models, args) as server:
        # A lost example, half a batch or a failed start ends the run with an AssertionError.
        for seed in range(args.rounds):
            kill_round(server, "moons", seed, ledger)
        check_all(server, "moons", ledger)
    yield {
        "store": args.store,
        "workers": args.workers,
        "rounds passed": args.rounds,
        "batches answered": ledger.batches,
        "deletes answered": ledger.deletes,
        "renames answered": ledger.renames,
        "requests cut off": ledger.cut_off,
        "of those, kept whole": ledger.cut_off_but_kept,
    }


def outages(models: Path) -> Iterator[Results]:
    with Cluster(find_binaries()) as primary, PgBouncer(primary) as pooler:

        @contextmanager
        def cut_off() -> Iterator[None]:
            pooler.stop()
            yield
            pooler.start()

        yield {"fault": "cut off"} | under_load(models, url_of(pooler.port), cut_off)
        yield {"fault": "frozen"} | under_load(models, primary.new_store(), primary.frozen)
        database = primary.new_database()
        with primary.standby() as standby:

            @contextmanager
            def failed_over() -> Iterator[None]:
                standby.stop()
                yield  # The standby misses what is committed meanwhile.
                primary.stop()
                standby.start()
                standby.promote()

            state = url_of(primary.port, standby.port, database=database)
            yield {"fault": "failed over"} | under_load(models, state, failed_over)


def under_load(
    models: Path, state: str, fault: Callable[[], AbstractContextManager[None]]
) -> Results:
    """Two replicas, each with a client that predicts and one that teaches."""
    done, counts, answered = threading.Event(), Counter[str](), set[str]()

    def keep_sending(pupil: Pupil, verb: str, seed: int) -> None:
        generator = random.Random(seed)
        while not done.wait(0.02):
            row, id = [generator.random(), generator.random()], f"{generator.getrandbits(64):x}"
            body = {"rows": [row], "examples": [{"id": id, "row": row, "label": "upper"}]}
            status = pupil.server.client.post(f"{pupil.path}/{verb}", json=body).status_code
            assert status in (200, 503), status
            counts[f"{verb} {status}"] += 1
            if (verb, status) == ("examples", 200):
                answered.add(id)

    def more_lessons() -> None:
        wanted = len(answered) + 20
        eventually(lambda: len(answered) >= wanted, 120)

    with Server(models, state=state) as one, Server(models, state=state) as two:
        pupils = [Pupil(one, "moons"), Pupil(two, "moons")]
        jobs = [(pupil, verb) for pupil in pupils for verb in ("predict", "examples")]
        with ThreadPoolExecutor(len(jobs)) as pool:
            clients = [pool.submit(keep_sending, *job, seed) for seed, job in enumerate(jobs)]
            try:
                more_lessons()
                with fault():
                    time.sleep(OUTAGE_SECONDS)
                more_lessons()
            finally:
                done.set()
        for client in clients:
            client.result()
        eventually(lambda: pupils[0].standing() == pupils[1].standing())
        return {
            "predictions answered": counts["predict 200"],
            "predictions refused": counts["predict 503"],
            "lessons answered": len(answered),
            "lessons refused": counts["examples 503"],
            "answered but lost": len(answered.difference(pupils[0].ids())),
            "replicas that reloaded": sum("read again" in each.log_text() for each in (one, two)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=250)
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--outages", action="store_true", help="of PostgreSQL, in place of kills")
    parser.add_argument("--outcomes", action="store_true", help="in place of lessons and renames")
    args = parser.parse_args()
    rounds = outcome_kills if args.outcomes else kills
    with tempfile.TemporaryDirectory() as models:
        shutil.copytree(ROOT / "models/moons", Path(models, "moons"))
        results = list(outages(Path(models)) if args.outages else rounds(Path(models), args))
    report.table(list(results[0]), [list(each.values()) for each in results])


if __name__ == "__main__":
    main()
