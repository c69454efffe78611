"""What lessons cost a served model, beside its untaught predictions. Needs wrk.

python -m benchmarks.service.online_learning teaching --data DIR [--model BUNDLE]
python -m benchmarks.service.online_learning upkeep --data DIR [--model BUNDLE]
"""

import argparse
import http.client
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import orjson
import psutil

from benchmarks import datasets, report
from benchmarks.service.load import Load, Running
from softwood.bundle import Bundle

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))

from postgres import Cluster, find_binaries
from pupils import Pupil
from server import Server

BATCH = 100
SOURCES = 10
TAUGHT_A_SECOND = 50
Row = list[object]
Examples = list[dict[str, Any]]


def stream(folder: Path, count: int, size: int = BATCH, seed: int = 0) -> Iterator[Examples]:
    """Batches of letter's rows, nudged so that few repeat, with a tenth of the labels wrong."""
    generator = np.random.default_rng(seed)
    parts = [datasets.table(folder, "letter", part) for part in ("train", "test")]
    x, y = (np.concatenate(each) for each in zip(*parts, strict=True))
    columns = list(parts[0][0].columns)
    for _ in range(count // size):
        picks, others = generator.integers(len(x), size=(2, size))
        rows = x[picks]
        for nudged in generator.integers(x.shape[1], size=(2, size)):
            rows[np.arange(size), nudged] += generator.choice([-1, 1], size)
        labels = y[np.where(generator.random(size) < 0.1, others, picks)]
        sources = generator.integers(SOURCES, size=size)
        yield [
            {"row": dict(zip(columns, row, strict=True)), "label": label, "source": f"s{source}"}
            for row, label, source in zip(rows.tolist(), labels, sources, strict=True)
        ]


def connect(server: Server) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", server.port))


def post(connection: http.client.HTTPConnection, path: str, content: object) -> float:
    """Seconds for one request. The client parses nothing, so nearly all of it is the server's."""
    body = orjson.dumps(content)
    started = time.perf_counter()
    connection.request("POST", f"/v1/models/{path}", body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    answer = reply.read()
    assert reply.status == 200, answer
    return time.perf_counter() - started


def timed(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def one_row_load(server: Server, name: str, row: object, seconds: int, connections: int) -> Load:
    running = Running(server.url, psutil.Process(server.pid), 0)
    load = running.load(f"/v1/models/{name}/predict", {"rows": [row]}, seconds, connections)
    assert not (load.refused or load.lost), load
    return load


def beside(measure: str, ours: float, other: float, unit: str, what: str) -> Row:
    digits = 0 if min(ours, other) >= 100 else 2
    figures = f"{ours:,.{digits}f} {unit}", f"{other:,.{digits}f} {unit}, {what}"
    return [measure, *figures, f"{ours / other:.2f}"]


def teaching(server: Server, args: argparse.Namespace) -> Iterator[Row]:
    count, pupil = args.examples or 100_000, Pupil(server, "taught")
    batches, singles = stream(args.data, count), stream(args.data, 10_000, 1, seed=1)
    seconds = np.zeros(2)
    for total in (count // 10, count):
        # In turns, so that both meet the same state of the machine.
        with connect(server) as connection:
            for batch in islice(batches, (total - pupil.describe()["examples"]) // BATCH):
                rows = [each["row"] for each in batch]
                seconds[0] += post(connection, "taught/examples", {"examples": batch})
                seconds[1] += post(connection, "untaught/predict", {"rows": rows})
        rates = total / seconds
        yield beside(f"teaching the first {total:,}", *rates, "rows/s", "untaught prediction")
        if total < count:
            rates = [
                [
                    one_row_load(server, name, each["row"], args.seconds, 16).rate
                    for name in ("taught", "untaught")
                ]
                for [each] in islice(singles, 5)
            ]
            yield beside(f"one row, {total:,} lessons", *np.median(rates, 0), "/s", "untaught")
    oldest = pupil.send("GET", "/examples?limit=3").json()["examples"]
    delete = median(timed(lambda each=each: pupil.delete(each["id"])) for each in oldest)
    yield beside(f"one delete among {count:,}", delete, seconds[0], "s", "teaching")
    yield beside("prediction's p99", *latencies(server, singles, args.seconds), "ms", "no teacher")
    yield ["a second replica agrees within", f"{agreement(server, pupil, singles):.2f} s", "", ""]


def latencies(server: Server, singles: Iterator[Examples], seconds: int) -> tuple[float, float]:
    """One-row predictions' 99th percentile in ms, while the model is taught and while it is not."""
    row = next(singles)[0]["row"]

    def teach(done: threading.Event) -> None:
        with connect(server) as connection:
            due = time.perf_counter()
            while not done.wait((due := due + 1 / TAUGHT_A_SECOND) - time.perf_counter()):
                post(connection, "taught/examples", {"examples": next(singles)})

    taught, quiet = [], []
    for _ in range(3):
        quiet.append(one_row_load(server, "taught", row, seconds, 16).p99_ms)
        with ThreadPoolExecutor(1) as pool:
            teacher = pool.submit(teach, done := threading.Event())
            try:
                taught.append(one_row_load(server, "taught", row, seconds, 16).p99_ms)
            finally:
                done.set()
        teacher.result()
    return median(taught), median(quiet)


def agreement(server: Server, pupil: Pupil, singles: Iterator[Examples]) -> float:
    """The longest that a second replica takes to show a lesson or a delete."""
    waits = []
    with Server(server.models, state=server.flags["state"]) as other:
        for turn, [example] in enumerate(islice(singles, 10)):
            id = pupil.teach(example)["results"][0]["id"]
            if turn % 5 == 0:
                pupil.delete(id)
            started, standing = time.perf_counter(), pupil.standing()
            while Pupil(other, pupil.name).standing() != standing:
                time.sleep(0.005)
            waits.append(time.perf_counter() - started)
    return max(waits)


def upkeep(server: Server, args: argparse.Namespace) -> Iterator[Row]:
    count, pupil = args.examples or 1_000_000, Pupil(server, "taught")
    with connect(server) as connection:
        batches = stream(args.data, count)
        took = sum(post(connection, "taught/examples", {"examples": each}) for each in batches)
    loading = restart(server, pupil)
    yield beside(f"restart with {count:,} lessons", loading, took, "s", "teaching")
    before, peak, size, seconds = export(server, pupil)
    measure = f"memory during an export of {size / 1e6:,.0f} MB, in {seconds:.1f} s"
    yield beside(measure, peak, before, "MB", "before it")
    delete = timed(lambda: pupil.delete_matching(source="s0"))
    yield beside("deleting a tenth by source", delete, loading, "s", "the restart")

    [first_kept] = pupil.send("GET", f"/examples?start={count * 8 // 10}&limit=1").json()[
        "examples"
    ]
    pupil.delete_matching(until=first_kept["taught_at"])
    left = pupil.describe()["examples"] / count
    command = [sys.executable, "-m", "softwood", "compact", server.models]
    printed = subprocess.check_output([*command, "--state", server.flags["state"]], text=True)
    sizes = [float(word.replace(",", "")) for word in printed.split() if word[0].isdigit()]
    yield beside(f"size with {left:.0%} left, compacted", sizes[1], sizes[0], "MB", "before")


def restart(server: Server, pupil: Pupil) -> float:
    """Seconds from opening the store to having the taught model, in a new process."""
    standing = pupil.standing()
    server.kill()
    server.start()
    assert pupil.standing() == standing
    lines = [each for each in server.logs() if each["message"] == "caught up"]
    return float([each for each in lines if each["model"] == pupil.name][-1]["ms"] / 1000)


def export(server: Server, pupil: Pupil) -> tuple[float, float, int, float]:
    """The server's megabytes before an export and at most during it; its bytes and seconds."""
    process = psutil.Process(server.pid)
    pupil.send("GET", "/examples/export?until=2000-01-01")  # Loads the CSV writer.
    memory, size, started = [process.memory_info().rss], 0, time.perf_counter()
    with server.client.stream("GET", f"{pupil.path}/examples/export") as reply:
        assert reply.status_code == 200
        for part in reply.iter_raw(1 << 18):
            size += len(part)
            memory.append(process.memory_info().rss)
    return memory[0] / 1e6, max(memory) / 1e6, size, time.perf_counter() - started


def with_server(args: argparse.Namespace, measure: Callable[..., Iterator[Row]]) -> Iterator[Row]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if args.model is None:
            args.model = scratch / "trained"
            flags = ["--target", "letter", "--model", args.kind, "--out", args.model]
            file = args.data / "letter/train.csv"
            subprocess.run([sys.executable, "-m", "softwood", "train", file, *flags], check=True)
        for name in ("taught", "untaught"):
            Bundle.read(args.model).save(scratch / "models" / name)
        state = scratch / "state.db"
        if args.store == "postgresql":
            state = stack.enter_context(Cluster(find_binaries())).new_store()
        server = stack.enter_context(Server(scratch / "models", state=state, poll_seconds=1))
        # The first lesson loads the compiled code.
        pupil = Pupil(server, "taught")
        pupil.delete(pupil.teach(*next(stream(args.data, 1, 1)))["results"][0]["id"])
        yield from measure(server, args)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["teaching", "upkeep"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", type=Path, help="trained on letter; otherwise one is trained")
    parser.add_argument("--kind", choices=["forest", "boundary"], default="forest", help="to train")
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--examples", type=int, help="100,000 for teaching, a million for upkeep")
    parser.add_argument("--seconds", type=int, default=1, help="of each run of wrk")
    args = parser.parse_args()
    rows = with_server(args, {"teaching": teaching, "upkeep": upkeep}[args.part])
    report.table(["measure", "figure", "beside", "ratio"], rows)


if __name__ == "__main__":
    main()
