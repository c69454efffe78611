"""softwood's service against MLServer, on the letter forest. Needs wrk.

python -m venv --upgrade-deps peer
peer/bin/pip install -r benchmarks/service/peer/requirements.txt
python -m benchmarks.service.serving --data DIR --peer peer
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import pandas as pd

from benchmarks import datasets, report
from benchmarks.service.load import NAME, Load, PeerSettings, Running, mlserver, softwood
from softwood import load
from softwood.bundle import Bundle
from softwood.versions import locate

INFER, PREDICT = f"/v2/models/{NAME}/infer", f"/v1/models/{NAME}/predict"
PARTS = ("speed", "start", "overload", "swaps")
SIZES = (1, 100)
EXAMPLES = Path(__file__).parents[2] / "models"
CANDIDATES = [
    PeerSettings(),
    PeerSettings(threads=2),
    PeerSettings(parallel_workers=1),
    PeerSettings(max_batch_size=8, max_batch_time=0.002),
    PeerSettings(max_batch_size=16, max_batch_time=0.005),
    PeerSettings(max_batch_size=16, max_batch_time=0.005, threads=2),
]


def tensors(frame: pd.DataFrame, rows: int) -> dict[str, object]:
    values = frame.to_numpy(np.float32)[np.arange(rows) % len(frame)]
    tensor = {"name": "x", "datatype": "FP32", "shape": values.shape}
    return {"inputs": [tensor | {"data": values.ravel().tolist()}]}


def check_agreement(ours: Running, peer: Running, body: object) -> None:
    mine, theirs = (httpx.post(each.url + INFER, json=body).json() for each in (ours, peer))
    assert mine["outputs"][0]["data"] == theirs["outputs"][0]["data"], "the labels differ"
    np.testing.assert_allclose(mine["outputs"][1]["data"], theirs["outputs"][1]["data"], atol=1e-4)


def middle(loads: list[Load], measure: str) -> float:
    assert not any(each.refused or each.lost for each in loads), f"requests failed: {loads}"
    return median(getattr(each, measure) for each in loads)


def best_settings(
    peer: Path, bundle: Path, frame: pd.DataFrame, seconds: int
) -> dict[int, PeerSettings]:
    """MLServer's fastest candidate on this machine, for each number of rows."""
    rates = {}
    for settings in CANDIDATES:
        with mlserver(peer, bundle, settings) as server:
            loads = {rows: server.load(INFER, tensors(frame, rows), seconds) for rows in SIZES}
        rates[settings] = {rows: middle([load], "rate") for rows, load in loads.items()}
    lines = [[each, *(f"{rate:,.0f}" for rate in rates[each].values())] for each in rates]
    report.table(["MLServer", *(f"requests a second, {rows} a request" for rows in SIZES)], lines)
    return {rows: max(rates, key=lambda each: rates[each][rows]) for rows in SIZES}


def speed(args: argparse.Namespace, bundle: Path, frame: pd.DataFrame) -> None:
    named = {"rows": frame[:1].to_dict("records")}
    best = best_settings(args.peer, bundle, frame, args.seconds)
    with ExitStack() as stack:
        ours = stack.enter_context(softwood(bundle.parents[1]))
        peers = {n: stack.enter_context(mlserver(args.peer, bundle, best[n])) for n in SIZES}
        runs = {("v1", 1): (ours, PREDICT, named)}
        for rows, peer in peers.items():
            check_agreement(ours, peer, body := tensors(frame, rows))
            runs |= {("ours", rows): (ours, INFER, body), ("peer", rows): (peer, INFER, body)}
        loads: dict[tuple[str, int], list[Load]] = {key: [] for key in runs}
        for server, path, body in runs.values():
            server.load(path, body, 1)
        # In turns, so that a slow spell of the machine falls on both.
        for _ in range(args.rounds):
            for key, (server, path, body) in runs.items():
                loads[key].append(server.load(path, body, args.seconds))
        memory = ours.megabytes(), min(peer.megabytes() for peer in peers.values())
    lines = []
    measures = {"rate": "requests a second", "p99_ms": "99th percentile, ms", "cpu_us": "CPU µs"}
    for rows in SIZES:
        for measure, words in measures.items():
            pair = middle(loads["ours", rows], measure), middle(loads["peer", rows], measure)
            lines.append(compared(f"{words}, {rows} row{'s' * (rows > 1)}", *pair))
    lines.append(compared("resident MB after the load", *memory))
    report.table(["measure", "softwood", "MLServer", "ratio"], lines)
    pair = middle(loads["v1", 1], "rate"), middle(loads["ours", 1], "rate")
    report.table(["measure", "/v1", "/v2", "ratio"], [compared("requests a second, 1 row", *pair)])


def start(args: argparse.Namespace, bundle: Path, _: pd.DataFrame) -> None:
    ours, examples, peer = [], [], []
    with softwood(EXAMPLES, ready="/v2/health/ready"):
        pass  # a first start compiles
    for _round in range(args.rounds):
        with softwood(bundle.parents[1]) as running:
            ours.append((running.ready_seconds, running.megabytes()))
        with softwood(EXAMPLES, ready="/v2/health/ready") as running:
            for name in (each.name for each in EXAMPLES.iterdir() if each.is_dir()):
                body = {"rows": load(EXAMPLES / name).sample_rows(2)}
                httpx.post(f"{running.url}/v1/models/{name}/predict", json=body).raise_for_status()
            examples.append((running.ready_seconds, running.megabytes()))
        with mlserver(args.peer, bundle, PeerSettings()) as running:
            peer.append((running.ready_seconds, running.megabytes()))
    lines = [
        compared(f"{name}, {served}", mine, theirs)
        for served, found in {"the letter forest": ours, "the example models": examples}.items()
        for name, mine, theirs in zip(
            ("seconds to ready", "resident MB"),
            np.median(found, 0),
            np.median(peer, 0),
            strict=True,
        )
    ]
    report.table(["measure", "softwood", "MLServer", "ratio"], lines)


def overload(args: argparse.Namespace, bundle: Path, frame: pd.DataFrame) -> None:
    """Sixteen connections saturate the server. The large requests also overrun its limits."""
    lines = []
    for rows, seconds in ((100, args.overload_seconds), (10_000, args.overload_seconds // 3)):
        with softwood(bundle.parents[1]) as server, ThreadPoolExecutor(1) as pool:
            running = pool.submit(server.load, INFER, tensors(frame, rows), seconds, 160, True)
            memory = []
            while not running.done():
                memory.append(server.megabytes())
                time.sleep(0.1)
            load = running.result()
        statuses = ", ".join(f"{n:,} of {status}" for status, n in sorted(load.statuses.items()))
        quarters = ", ".join(f"{part.max():.0f}" for part in np.array_split(memory, 4))
        lines.append([f"{rows:,}", seconds, statuses, load.lost, quarters])
    header = ["rows a request", "seconds", "replies", "lost", "peak MB in each quarter"]
    report.table(header, lines)


def swaps(args: argparse.Namespace, bundle: Path, frame: pd.DataFrame) -> None:
    trained, loads = Bundle.read(bundle), []
    with tempfile.TemporaryDirectory() as models, ThreadPoolExecutor(1) as pool:
        trained.save(Path(models, NAME))
        with softwood(Path(models)) as server:

            def publish() -> None:
                for version in range(2, args.swaps + 2):
                    trained.save(Path(models, NAME))
                    deadline = time.monotonic() + 30
                    while httpx.get(f"{server.url}/v1/models/{NAME}").json()["version"] != version:
                        assert time.monotonic() < deadline, f"version {version} was never served"
                        time.sleep(0.1)

            before, publishing = server.megabytes(), pool.submit(publish)
            while not publishing.done():
                loads.append(server.load(INFER, tensors(frame, 1), 5))
            publishing.result()
            memory = f"{before:.0f}, {server.megabytes():.0f}"
    failed = sum(each.refused + each.lost for each in loads)
    line = [args.swaps, f"{sum(each.requests for each in loads):,}", failed, memory]
    report.table(["version swaps", "requests", "failed", "MB before and after"], [line])


def compared(measure: str, first: float, second: float) -> list[str]:
    shown = (f"{each:,.0f}" if each >= 100 else f"{each:.2f}" for each in (first, second))
    return [measure, *shown, f"{first / second:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer", type=Path, required=True, help="MLServer's environment")
    parser.add_argument("--model", type=Path, help="a letter forest; otherwise one is trained")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seconds", type=int, default=3, help="of each run of wrk")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--overload-seconds", type=int, default=60)
    parser.add_argument("--swaps", type=int, default=20)
    args = parser.parse_args()
    args.peer = args.peer.absolute()
    frame, _ = datasets.table(args.data, NAME, "test")
    with tempfile.TemporaryDirectory() as models:
        bundle = Path(models, NAME, "1")
        if args.model:
            shutil.copytree(locate(args.model), bundle)
        else:
            train = ["train", args.data / NAME / "train.csv", "--target", NAME]
            command = [sys.executable, "-m", "softwood", *train, "--out", bundle.parent]
            subprocess.run(command, check=True, stdout=sys.stderr)
        parts = {part.__name__: part for part in (speed, start, overload, swaps)}
        for name in args.only:
            parts[name](args, bundle, frame)


if __name__ == "__main__":
    main()
