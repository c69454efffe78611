"""Large batches: against MLServer in each of its formats, and `Client` against `model.predict`.

python -m benchmarks.service.batches --data DIR --models MODELS --peer peer

MODELS holds a forest of each of the six tables. It needs wrk and h2load.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
import pyarrow as pa

import softwood
from benchmarks import datasets, report
from benchmarks.service import serving_grpc
from benchmarks.service.load import NAME, PeerSettings, Running, mlserver
from benchmarks.service.load import softwood as serve
from benchmarks.service.serving import INFER, PREDICT, middle, tensors
from softwood.data.arrow import to_stream
from softwood.versions import locate

BATCH, FRAME, CONNECTIONS = 10_000, 50_000, 4
PEERS = [PeerSettings(), PeerSettings(threads=2), PeerSettings(parallel_workers=2)]


def sample(folder: Path, table: str, rows: int) -> pd.DataFrame:
    return datasets.table(folder, table, "test")[0].sample(rows, replace=True, random_state=0)


def against_mlserver(args: argparse.Namespace, ours: Running) -> None:
    frame, bundle = sample(args.data, NAME, BATCH).astype("float32"), locate(args.models / NAME)

    def over_http(server: Running, path: str, body: object) -> float:
        return middle([server.load(path, body, args.seconds, CONNECTIONS)], "rate")

    def over_grpc(server: Running, contents: str) -> float:
        message = serving_grpc.request(frame.to_numpy(), contents)
        return serving_grpc.load(server, message, args.seconds, CONNECTIONS)[0]

    arrow = to_stream(pa.Table.from_pandas(frame, preserve_index=False))
    runs: dict[tuple[str, str], Callable[[], float]] = {
        ("softwood", "Arrow"): partial(over_http, ours, PREDICT, arrow),
        ("softwood", "gRPC, raw"): partial(over_grpc, ours, "raw"),
        ("softwood", "V2 JSON"): partial(over_http, ours, INFER, tensors(frame, BATCH)),
    }
    with ExitStack() as stack:
        start = partial(mlserver, args.peer.absolute(), bundle)
        for_http = [stack.enter_context(start(each)) for each in PEERS]
        for_grpc = [stack.enter_context(start(each, grpc=True)) for each in PEERS]
        candidates = {
            "V2 JSON": [
                partial(over_http, each, INFER, tensors(frame, BATCH)) for each in for_http
            ],
            "gRPC, raw": [partial(over_grpc, each, "raw") for each in for_grpc],
            "gRPC, typed": [partial(over_grpc, each, "typed") for each in for_grpc],
        }
        for form, each in candidates.items():
            runs["MLServer", form] = max(each, key=lambda run: run())
        # In turns, so that a slow spell of the machine falls on both.
        rounds = [{key: run() for key, run in runs.items()} for _ in range(args.rounds)]
    rates = {key: BATCH * median(each[key] for each in rounds) for key in runs}
    best = max(rate for (server, _), rate in rates.items() if server == "MLServer")
    lines = [[*key, f"{rate:,.0f}", f"{rate / best:.1f}"] for key, rate in rates.items()]
    report.table(["server", "format", "rows a second", "ratio to MLServer's best"], lines)


def against_the_model(args: argparse.Namespace, plain: Running, logging: Running) -> None:
    def milliseconds(call: Callable[[], object], server: Running = plain) -> float:
        def spent() -> float:
            if server is logging:  # Reading the log waits for all that is still to be written.
                softwood.Client(server.url).get(NAME, "/predictions", limit=1)
            return time.process_time() + server.cpu_seconds()

        call()
        started = spent()
        for _ in range(10):
            call()
        return 100 * (spent() - started)

    lines = []
    for table in datasets.TABLES:
        frame = sample(args.data, table, FRAME)
        local = milliseconds(partial(softwood.load(args.models / table, threads=1).predict, frame))
        served = [
            milliseconds(partial(softwood.Client(each.url).predict, table, frame), each)
            for each in (plain, logging)
        ]
        lines.append([table, f"{local:.0f}", *(f"{each / local:.1f}" for each in served)])
    report.table(["table", "`model.predict`, ms", "`Client.predict`", "with the log on"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", type=Path, required=True, help="from forest.accuracy --save")
    parser.add_argument("--peer", type=Path, help="MLServer's environment")
    parser.add_argument("--seconds", type=int, default=2, help="of each run")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore", softwood.DataWarning)
    start = partial(serve, args.models.absolute(), grpc=True, ready="/v2/health/ready")
    with start() as server:
        with start(flags=["--log-predictions=1"]) as logging:
            against_the_model(args, server, logging)
        if args.peer:
            against_mlserver(args, server)


if __name__ == "__main__":
    main()
