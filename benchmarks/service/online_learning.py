"""The cost of teaching a served model, beside the cost of its predictions. Needs wrk.

python -m benchmarks.service.online_learning --data DIR [--name letter|mnist] [--model BUNDLE]
"""

import argparse
import http.client
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import orjson
import psutil

from benchmarks import datasets, report
from benchmarks.service.load import Running
from softwood.bundle import Bundle

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))

from postgres import Cluster, find_binaries
from pupils import Pupil
from server import Server

BATCH = 100
TAUGHT_A_SECOND = 50
Row = list[object]


def stream(folder: Path, name: str, count: int) -> tuple[list[Any], list[Any]]:
    """Rows and labels drawn from the whole data set, each nudged so that few repeat."""
    generator = np.random.default_rng(0)
    if name == "mnist":
        x, y = datasets.images(folder, name, "train")
        picks = generator.integers(len(x), size=count)
        shifts = generator.integers(-1, 2, (count, 2))
        shifted = [np.roll(x[at], by, (0, 1)).ravel() for at, by in zip(picks, shifts, strict=True)]
        return shifted, y[picks].tolist()
    parts = [datasets.table(folder, name, part) for part in ("train", "test")]
    x, y = (np.concatenate(each) for each in zip(*parts, strict=True))
    picks = generator.integers(len(x), size=count)
    x = x[picks]
    nudged = generator.integers(x.shape[1], size=count)
    x[np.arange(count), nudged] += generator.choice([-1, 1], count)
    columns = list(parts[0][0].columns)
    return [dict(zip(columns, row, strict=True)) for row in x.tolist()], y[picks].tolist()


def bodies(rows: list[Any], labels: list[Any], size: int) -> list[tuple[bytes, bytes]]:
    """For each batch, the body that predicts it and the one that teaches it."""
    examples = [{"row": row, "label": label} for row, label in zip(rows, labels, strict=True)]
    return [
        (
            orjson.dumps({"rows": rows[at : at + size]}, option=orjson.OPT_SERIALIZE_NUMPY),
            orjson.dumps({"examples": examples[at : at + size]}, option=orjson.OPT_SERIALIZE_NUMPY),
        )
        for at in range(0, len(rows), size)
    ]


def connect(server: Server) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", server.port))


def post(connection: http.client.HTTPConnection, path: str, body: bytes) -> float:
    """Seconds for one request. The client parses nothing, so nearly all of it is the server's."""
    started = time.perf_counter()
    connection.request("POST", f"/v1/models/{path}", body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    content = reply.read()
    assert reply.status == 200, content
    return time.perf_counter() - started


def rates(
    server: Server, name: str, batches: list[tuple[bytes, bytes]], connections: int
) -> tuple[float, float]:
    """Seconds to predict and to teach. They take turns, so both meet trees of the same size."""
    seconds = [0.0, 0.0]
    with ExitStack() as stack, ThreadPoolExecutor(connections) as pool:
        opened = [stack.enter_context(connect(server)) for _ in range(connections)]

        def send(connection: http.client.HTTPConnection, path: str, share: list[bytes]) -> None:
            for body in share:
                post(connection, path, body)

        for start in range(0, len(batches), 40):
            for which, verb in enumerate(["predict", "examples"]):
                some = [pair[which] for pair in batches[start : start + 40]]
                shares = [some[at::connections] for at in range(connections)]
                started = time.perf_counter()
                list(pool.map(send, opened, [f"{name}/{verb}"] * connections, shares))
                seconds[which] += time.perf_counter() - started
    return seconds[0], seconds[1]


def latencies(
    server: Server, singles: list[tuple[bytes, bytes]], connections: int, seconds: int
) -> tuple[float, float, float]:
    """One-row predictions' 99th percentile in ms, without teaching and with it; and its pace."""
    running = Running(server.url, psutil.Process(server.pid), 0)
    lessons = cycle(singles)

    def p99() -> float:
        body = orjson.loads(singles[0][0])
        load = running.load("/v1/models/busy/predict", body, seconds, connections)
        assert not (load.refused or load.lost), load
        return load.p99_ms

    def teach(done: threading.Event) -> float:
        started, count = time.perf_counter(), 0
        with connect(server) as connection:
            while not done.wait(started + count / TAUGHT_A_SECOND - time.perf_counter()):
                post(connection, "busy/examples", next(lessons)[1])
                count += 1
        return count / (time.perf_counter() - started)

    quiet, taught, paces = [], [], []
    for _ in range(3):
        quiet.append(p99())
        with ThreadPoolExecutor(1) as pool:
            teaching = pool.submit(teach, done := threading.Event())
            try:
                taught.append(p99())
            finally:
                done.set()
        paces.append(teaching.result())
    return median(quiet), median(taught), median(paces)


def restart(server: Server, pupil: Pupil) -> float:
    """Seconds from opening the store to having the taught trees, in a new process."""
    standing = pupil.standing()
    server.kill()
    server.start()
    assert pupil.standing() == standing
    lines = [each for each in server.logs() if each["message"] == "caught up"]
    return float([each for each in lines if each["model"] == pupil.name][-1]["ms"] / 1000)


def agreement(server: Server, pupil: Pupil, singles: list[tuple[bytes, bytes]]) -> float:
    """The longest that a second replica takes to show a lesson or a delete."""
    waits = []
    with Server(server.models, state=server.flags["state"]) as other, connect(server) as connection:
        for turn, (_, lesson) in enumerate(singles[:20]):
            if turn % 5:
                post(connection, f"{pupil.name}/examples", lesson)
            else:
                pupil.delete(pupil.send("GET", "/examples?limit=1").json()["examples"][0]["id"])
            started, standing = time.perf_counter(), pupil.standing()
            while Pupil(other, pupil.name).standing() != standing:
                time.sleep(0.005)
            waits.append(time.perf_counter() - started)
    return max(waits)


def measure(server: Server, args: argparse.Namespace) -> list[Row]:
    rows, labels = stream(args.data, args.name, args.examples)
    batches, singles = bodies(rows, labels, BATCH), bodies(rows[:2000], labels[:2000], 1)
    results: list[Row] = []

    def add(measure: str, ours: str, beside: str, ratio: float, target: str) -> None:
        results.append([measure, ours, beside, f"{ratio:.2f}", target])

    for name, connections in [("crowd", 4), ("history", 1)]:
        predicting, teaching = rates(server, name, batches, connections)
        add(
            f"batches of {BATCH}, {connections} at a time",
            f"teach {len(rows) / teaching:,.0f} rows/s",
            f"predict {len(rows) / predicting:,.0f} rows/s",
            predicting / teaching,
            "at least 0.5",
        )
    for connections in (16, 1):
        quiet, taught, pace = latencies(server, singles, connections, args.seconds)
        add(
            f"prediction's p99, {connections} at a time",
            f"{taught:.2f} ms, taught {pace:.0f}/s",
            f"{quiet:.2f} ms, untaught",
            taught / quiet,
            "at most 2",
        )

    history, took = Pupil(server, "history"), f"teaching took {teaching:.2f} s"
    loading = median(restart(server, history) for _ in range(3))
    add(
        f"loading {len(rows):,} examples", f"{loading:.3f} s", took, loading / teaching, "under 0.1"
    )
    # The oldest examples that made a node: every later one may now fare differently.
    oldest = history.send("GET", "/examples?limit=2000").json()["examples"]
    deletes = []
    for example in [each for each in oldest if each["inserted"]][:3]:
        started = time.perf_counter()
        history.delete(example["id"])
        deletes.append(time.perf_counter() - started)
    add("one delete", f"{median(deletes):.3f} s", took, median(deletes) / teaching, "under 0.1")
    wait = agreement(server, history, singles)
    results.append(["a second replica agrees within", f"{wait:.3f} s", "", "", "under 1 s"])
    print(f"{args.name}, {args.store}: {history.describe()['nodes']:,} nodes at the end\n")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--name", choices=["letter", "mnist"], default="letter")
    parser.add_argument("--model", type=Path, help="trained on --name; otherwise one is trained")
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--examples", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=2, help="of each run of wrk")
    args = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if args.model is None:
            args.model = scratch / "trained"
            [file] = (args.data / args.name).glob("train.*")
            target = ["--target", "letter"] if args.name == "letter" else []
            flags = ["--model", "boundary", "--out", args.model, *target]
            subprocess.run([sys.executable, "-m", "softwood", "train", file, *flags], check=True)
        for name in ("crowd", "history", "busy"):
            Bundle.read(args.model).save(scratch / "models" / name)
        state = scratch / "state.db"
        if args.store == "postgresql":
            state = stack.enter_context(Cluster(find_binaries())).new_store()
        server = stack.enter_context(Server(scratch / "models", state=state, poll_seconds=1))
        report.table(["measure", "figure", "beside", "ratio", "target"], measure(server, args))


if __name__ == "__main__":
    main()
