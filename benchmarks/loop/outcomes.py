"""What references, outcomes and erasing cost, through a real server.

    python -m benchmarks.loop.outcomes references|recording|finding [--rows N] [--store postgresql]

references  batches of 100 with references, against logged ones without, in turns
recording   one CSV of outcomes, against predicting and logging its rows
finding     finding and erasing a reference among N logged rows, against among 10,000
"""

import argparse
import json
import statistics
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count, cycle, islice, product
from pathlib import Path

import pandas as pd
import psutil

from benchmarks import report
from softwood.bundle import Bundle

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/support"))

from postgres import Cluster, find_binaries  # noqa: E402
from server import Server  # noqa: E402

MODEL = "/v1/models/penguins"
TABLE = pd.read_csv(ROOT / "models/penguins.csv").dropna().drop(columns="species")
ROWS = TABLE.to_dict("records")
Serve = Callable[[], Server]


def body_of(rows: int, first: int | None, scattered: bool = False) -> bytes:
    """With references that are numbered from `first`, unless that is None."""
    body: dict = {"rows": list(islice(cycle(ROWS), rows))}
    if first is not None:
        body["references"] = [
            uuid.uuid4().hex if scattered else f"CUST{at}" for at in range(first, first + rows)
        ]
    return json.dumps(body).encode()


def predict(server: Server, body: bytes) -> None:
    reply = server.client.post(f"{MODEL}/predict?probabilities=false", content=body)
    assert reply.raise_for_status().json().get("logged", True)


def timed(server: Server, job: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of the server's processor."""
    process = psutil.Process(server.pid)
    started, used = time.perf_counter(), sum(process.cpu_times()[:2])
    job()
    return time.perf_counter() - started, sum(process.cpu_times()[:2]) - used


def references(serve: Serve, rows: int) -> None:
    """A turn ends once all its rows are on the disk, which listing the log waits for."""
    server, firsts, lines = serve(), count(0, 100), []
    for clients, scattered in product((1, 4), (False, True)):
        turns: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
        for named in (False, True) * 5:
            bodies = [
                body_of(100, next(firsts) if named else None, scattered)
                for _ in range(rows // 4000)
            ]

            def turn(bodies: list[bytes] = bodies, clients: int = clients) -> None:
                with ThreadPoolExecutor(clients) as pool:
                    list(pool.map(lambda body: predict(server, body), bodies))
                server.client.get(f"{MODEL}/predictions?limit=1").raise_for_status()

            turns[named].append(timed(server, turn))
        without, named = (statistics.median(each[0] for each in turns[key]) for key in turns)
        used = [sum(each[1] for each in turns[key]) for key in turns]
        rates = (f"{100 * len(bodies) / seconds:,.0f}" for seconds in (without, named))
        kind = "random" if scattered else "consecutive"
        lines.append([clients, kind, *rates, f"{without / named:.2f}", f"{used[0] / used[1]:.2f}"])
    header = [
        "clients",
        "ids",
        "rows a second, without",
        "with references",
        "ratio",
        "by processor time",
    ]
    report.table(header, lines)
    assert (
        'softwood_dropped_predictions_total{model="penguins"} 0'
        in server.client.get("/metrics").text
    )


@contextmanager
def watching(server: Server) -> Iterator[tuple[list[float], list[int]]]:
    """The latencies of one-row predictions with a reference, and the server's resident bytes."""
    done, latencies, sizes = threading.Event(), [], []

    def watch() -> None:
        for first in count(1 << 40):
            started = time.perf_counter()
            predict(server, body_of(1, first))
            latencies.append(time.perf_counter() - started)
            sizes.append(psutil.Process(server.pid).memory_info().rss)
            if done.wait(0.05):
                return

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        yield latencies, sizes
        done.set()
        watcher.result()


def recording(serve: Serve, rows: int) -> None:
    server = serve()
    bodies = [body_of(5000, first) for first in range(0, rows, 5000)]
    text = "reference,label\n" + "".join(f"CUST{at},Gentoo\n" for at in range(rows))

    def record(text: str, expected: int) -> None:
        headers = {"Content-Type": "text/csv"}
        reply = server.client.post(f"{MODEL}/outcomes", content=text, headers=headers)
        assert reply.raise_for_status().json()["recorded"] == expected

    record("reference,label\nnobody,Gentoo", 0)  # Loads the CSV reader.
    jobs = {
        "predicting and logging": lambda: [predict(server, body) for body in bodies],
        "recording outcomes": lambda: record(text, rows),
        "quality by month": lambda: server.client.get(
            f"{MODEL}/quality?by=month"
        ).raise_for_status(),
    }
    lines = []
    for name, job in jobs.items():
        before = psutil.Process(server.pid).memory_info().rss
        with watching(server) as (latencies, sizes):
            seconds = [f"{each:.2f}" for each in timed(server, job)]
        growth = f"{max(max(sizes) - before, 0) / 1e6:.0f}"
        lines.append([name, *seconds, growth, len(latencies), f"{1000 * max(latencies):.0f}"])
    header = ["seconds", "processor seconds", "MB more", "predictions meanwhile", "slowest, ms"]
    report.table([f"{rows:,} rows", *header], lines)


def finding(serve: Serve, rows: int) -> None:
    servers = {size: serve() for size in (10_000, rows)}
    for size, server in servers.items():
        for first in range(0, size, 10_000):
            predict(server, body_of(10_000, first))
    seconds: dict = {(size, verb): [] for size in servers for verb in ("GET", "DELETE")}
    for turn in range(60):
        for size, verb in seconds:
            route = "predictions?reference=" if verb == "GET" else "references/"
            url = f"{MODEL}/{route}CUST{turn * size // 60}"
            started = time.perf_counter()
            found = servers[size].client.request(verb, url).json()["predictions"]
            seconds[size, verb].append(time.perf_counter() - started)
            assert found == 1 or len(found) == 1
    lines = []
    for name, verb in ("finding", "GET"), ("erasing", "DELETE"):
        few, many = (1000 * statistics.median(seconds[size, verb]) for size in servers)
        lines.append([name, f"{few:.1f}", f"{many:.1f}", f"{many / few:.2f}"])
    for route in ("accuracy", "quality?since=2999-01-01", "quality"):
        few, many = (
            1000 * each.client.get(f"{MODEL}/{route}").raise_for_status().elapsed.total_seconds()
            for each in servers.values()
        )
        lines.append([f"{route}, once", f"{few:.1f}", f"{many:.1f}", f"{many / few:.2f}"])
    report.table(["median ms", "among 10,000", f"among {rows:,}", "ratio"], lines)


PARTS = {references: 400_000, recording: 100_000, finding: 1_000_000}


def main() -> None:
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    args = parser.parse_args()
    with ExitStack() as stack:
        models = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bundle = Bundle.read(ROOT / "models/penguins")
        if args.part == "finding":  # With such a column, erasing also looks in rows' cells.
            bundle = replace(bundle, schema=replace(bundle.schema, reference="customer"))
        bundle.save(models / "penguins")
        cluster = args.store == "postgresql" and stack.enter_context(Cluster(find_binaries()))

        def serve() -> Server:
            state = {"state": cluster.new_store()} if cluster else {}
            return stack.enter_context(Server(models, log_predictions=1, **state))

        parts[args.part](serve, args.rows or PARTS[parts[args.part]])


if __name__ == "__main__":
    main()
