"""The processor time of each feature through each interface, for one row and for many.

python -m benchmarks.service.interfaces

The table is made up and seeded, with numbers, categories and gaps. A served call counts the
caller's time, from the data frame to the decoded reply, and that of the server's processes.
"""

import argparse
import io
import itertools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import orjson
import pandas as pd
import urllib3
from open_inference.grpc.protocol import ModelInferRequest
from open_inference.grpc.service import GRPCInferenceServiceStub

import softwood
from benchmarks import report
from benchmarks.service.load import Running
from benchmarks.service.load import softwood as serve
from softwood.client import Client
from softwood.model import Model
from softwood_service.api.v2.tensors import Output
from softwood_training import BoundaryTreeClassifier, SoftForestClassifier

Call = Callable[[pd.DataFrame], object]
Feature = tuple[str, int, Running, dict[str, Call]]
"""Its name, how many rows are many, its server, and a call for each interface that has it."""
INTERFACES = ["Python", "command", "Client", "JSON", "CSV", "Parquet", "V2", "gRPC"]
PARQUET = "application/vnd.apache.parquet"
_seeds = itertools.count()


def table(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(next(_seeds))
    frame = pd.DataFrame(random.normal(size=(rows, 12)).round(3)).add_prefix("x")
    frame["x0"] = frame["x0"].mask(random.random(rows) < 0.1)
    frame["visits"] = random.poisson(3, rows)
    for name, levels in {"plan": 3, "region": 12, "shop": 60}.items():
        frame[name] = [f"{name} {each}" for each in random.integers(levels, size=rows)]
    score = frame["x1"] * frame["x2"] + np.sin(2 * frame["x3"]) + (frame["plan"] == "plan 0")
    return frame.assign(label=np.where(score + random.logistic(0, 0.3, rows) > 0, "yes", "no"))


class Caller:
    """The ways into one model of one server."""

    def __init__(self, server: Running, name: str) -> None:
        self.client, self._name = Client(server.url), name
        self._pool = urllib3.connection_from_url(server.url)
        unlimited = [("grpc.max_receive_message_length", -1)]
        channel = grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", unlimited)
        self._stub = GRPCInferenceServiceStub(channel)

    def _post(self, path: str, body: bytes, headers: dict[str, str]) -> bytes:
        reply = self._pool.urlopen("POST", path.format(self._name), body, headers)
        assert reply.status == 200, reply.data
        return reply.data

    def json(self, route: str, frame: pd.DataFrame) -> object:
        body = f'{{"rows": {frame.to_json(orient="records")}}}'.encode()
        return orjson.loads(self._post("/v1/models/{}/" + route, body, {}))

    def csv(self, route: str, frame: pd.DataFrame) -> object:
        headers = dict.fromkeys(["Content-Type", "Accept"], "text/csv")
        reply = self._post("/v1/models/{}/" + route, frame.to_csv(index=False).encode(), headers)
        return pd.read_csv(io.BytesIO(reply)) if route == "predict" else orjson.loads(reply)

    def parquet(self, route: str, frame: pd.DataFrame) -> object:
        headers = dict.fromkeys(["Content-Type", "Accept"], PARQUET)
        reply = self._post("/v1/models/{}/" + route, frame.to_parquet(), headers)
        return pd.read_parquet(io.BytesIO(reply)) if route == "predict" else orjson.loads(reply)

    def v2(self, output: str, frame: pd.DataFrame) -> object:
        """With binary tensors, as tritonclient sends them."""
        described, raw = zip(*_tensors(frame), strict=True)
        inputs = [
            each | {"parameters": {"binary_data_size": len(data)}}
            for each, data in zip(described, raw, strict=True)
        ]
        outputs = [{"name": output, "parameters": {"binary_data": True}}]
        head = orjson.dumps({"inputs": inputs, "outputs": outputs})
        headers = {"Inference-Header-Content-Length": str(len(head))}
        return self._post("/v2/models/{}/infer", b"".join([head, *raw]), headers)

    def grpc(self, output: str, frame: pd.DataFrame) -> object:
        inputs, raw = zip(*_tensors(frame), strict=True)
        message = ModelInferRequest(
            model_name=self._name, inputs=inputs, raw_input_contents=raw, outputs=[{"name": output}]
        )
        return self._stub.ModelInfer(message, wait_for_ready=True)

    def predictions(self) -> dict[str, Call]:
        return {
            "Client": partial(self.client.predict, self._name),
            **self.formats("predict"),
            **self.outputs("label"),
        }

    def outputs(self, output: str) -> dict[str, Call]:
        return {"V2": partial(self.v2, output), "gRPC": partial(self.grpc, output)}

    def formats(self, route: str) -> dict[str, Call]:
        ways = {"JSON": self.json, "CSV": self.csv, "Parquet": self.parquet}
        return {name: partial(way, route) for name, way in ways.items()}


def _tensors(frame: pd.DataFrame) -> Iterator[tuple[dict[str, object], bytes]]:
    for name, column in frame.items():
        numeric = column.dtype.kind in "if"
        data = column.to_numpy() if numeric else column.tolist()
        tensor = Output(name, "FP64" if numeric else "BYTES", [len(frame)], data)
        yield {"name": name, "datatype": tensor.datatype, "shape": tensor.shape}, tensor.raw()


def command(folder: Path, verb: str, name: str, *flags: str) -> Call:
    """A whole process, on the file that `main` wrote with as many rows as the frame."""

    def run(frame: pd.DataFrame) -> None:
        files = folder / "models" / name, folder / f"{len(frame)}.csv"
        line = [sys.executable, "-m", "softwood", verb, *files, *flags]
        subprocess.run(line, check=True, capture_output=True)

    return run


def teaching(teach: Callable[[pd.DataFrame, np.ndarray], object]) -> Call:
    random = np.random.default_rng(0)

    def run(frame: pd.DataFrame) -> None:
        new = frame.assign(x1=random.normal(size=len(frame)))
        teach(new, np.where(new["x1"] > 0, "yes", "no"))

    return run


def features(folder: Path, plain: Running, logging: Running) -> Iterator[Feature]:
    def model(name: str) -> Model:
        return softwood.load(folder / "models" / name, threads=1)

    def predictions(name: str) -> dict[str, Call]:
        local = {"Python": model(name).predict, "command": command(folder, "predict", name)}
        return local | Caller(plain, name).predictions()

    forest, ways, client = model("forest"), Caller(plain, "forest"), Client(plain.url)
    yield "predict", 50_000, plain, predictions("forest")
    yield "predict, 1,000 lessons", 10_000, plain, predictions("taught")
    yield "predict, boundary", 10_000, plain, predictions("boundary")
    logged = Caller(logging, "forest")
    yield "predict, logged", 10_000, logging, {"Python": forest.predict} | logged.predictions()
    calls = {"Python": forest.predict_proba, "Client": partial(client.predict_proba, "forest")}
    calls["command"] = command(folder, "predict", "forest", "--probabilities")
    yield "probabilities", 50_000, plain, calls | ways.outputs("probabilities")
    yield (
        "attributions",
        1000,
        plain,
        {"Python": forest.attributions} | ways.outputs("attributions"),
    )
    for name in ("forest", "boundary"):
        calls = {"Python": model(name).explain, "Client": partial(client.explain, name)}
        calls["command"] = command(folder, "explain", name)
        yield f"explain, {name}", 1000, plain, calls | Caller(plain, name).formats("explain")
    calls = {"Python": model("boundary").neighbours}
    yield "neighbours", 1000, plain, calls | Caller(plain, "boundary").formats("neighbours")
    calls = {"Python": model("forest").learn, "Client": partial(client.teach, "pupil")}
    yield "teach", 1000, plain, {name: teaching(call) for name, call in calls.items()}

    def outcomes(frame: pd.DataFrame) -> None:
        logged.client.outcomes("forest", ["yes"] * len(frame), ids=ids[: len(frame)])

    ids = logged.client.answer("forest", table(10_000).drop(columns="label"))["ids"]
    yield "outcomes", 10_000, logging, {"Client": outcomes}
    yield "evaluate", 50_000, plain, {"command": command(folder, "evaluate", "forest")}
    against = command(folder, "compare", "forest", "--against-column=old")
    yield "compare", 50_000, plain, {"command": against}


def milliseconds(call: Call, frame: pd.DataFrame, server: Running, seconds: float) -> float:
    def spent() -> float:
        return time.process_time() + sum(os.times()[2:4]) + server.cpu_seconds()

    started, calls = spent(), 0
    while spent() - started < seconds:
        for _ in range(more := max(1, calls // 2)):
            call(frame)
        calls += more
    before = 0.0
    while (now := server.cpu_seconds()) > before + 0.015:  # until the log has been written
        before = now
        time.sleep(0.15)
    return 1000 * (spent() - started) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=0.4, help="the least for each figure")
    parser.add_argument("--only", nargs="+", help="the features whose names begin so")
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    args = parser.parse_args()
    warnings.simplefilter("ignore", softwood.DataWarning)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        train(folder / "models")
        frames = {rows: table(rows) for rows in (1, 1000, 10_000, 50_000)}
        for rows, frame in frames.items():
            frame.assign(old=frame["x1"]).to_csv(folder / f"{rows}.csv", index=False)
            del frame["label"]
        start = partial(serve, folder / "models", grpc=True, ready="/v2/health/ready")
        servers = [stack.enter_context(start(flags=f)) for f in ([], ["--log-predictions=1"])]

        def lines() -> Iterator[list[str]]:
            for name, many, server, calls in features(folder, *servers):
                if args.only and not name.startswith(tuple(args.only)):
                    continue
                for each in calls.keys() - {"command"}:
                    calls[each](frames[1])
                for rows in (1, many):
                    cells = (
                        _shown(milliseconds(calls[each], frames[rows], server, args.seconds))
                        if each in calls
                        else ""
                        for each in args.interfaces
                    )
                    yield [name if rows == 1 else "", f"{rows:,}", *cells]

        report.table(["milliseconds", "rows", *args.interfaces], lines())


def train(models: Path) -> None:
    rows, lessons = table(5000), table(1000)
    X, y = rows.drop(columns="label"), rows["label"]
    forest = SoftForestClassifier(random_state=0).fit(X, y)
    for name in ("forest", "pupil"):
        forest.save(models / name)
    (taught := softwood.load(models / "forest")).learn(lessons, lessons["label"])
    taught.save(models / "taught")
    BoundaryTreeClassifier(embedding="none", random_state=0).fit(X, y).save(models / "boundary")


def _shown(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


if __name__ == "__main__":
    main()
