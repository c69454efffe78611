"""softwood's gRPC against MLServer's, on the letter forest. Needs h2load (nghttp2-client).

python -m benchmarks.service.serving_grpc --data DIR --peer peer --model LETTER_FOREST
"""

import argparse
import re
import shutil
import struct
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import grpc
import numpy as np
from open_inference.grpc.protocol import ModelInferRequest, ModelInferResponse
from open_inference.grpc.service import GRPCInferenceServiceStub

from benchmarks import datasets, report
from benchmarks.service.load import NAME, Running, mlserver, softwood
from benchmarks.service.serving import CANDIDATES, SIZES, compared
from softwood.versions import locate

INFER = "/inference.GRPCInferenceService/ModelInfer"
CONTENTS = ("raw", "typed")


def request(values: np.ndarray, contents: str) -> ModelInferRequest:
    message = ModelInferRequest(model_name=NAME)
    given = message.inputs.add(name="x", datatype="FP32", shape=values.shape)
    if contents == "raw":
        message.raw_input_contents.append(values.tobytes())
    else:
        given.contents.fp32_contents.extend(values.ravel().tolist())
    return message


def answer(server: Running, message: ModelInferRequest) -> ModelInferResponse:
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        return GRPCInferenceServiceStub(channel).ModelInfer(
            message, wait_for_ready=True, timeout=30
        )


def probabilities(reply: ModelInferResponse) -> np.ndarray:
    if reply.raw_output_contents:
        return np.frombuffer(reply.raw_output_contents[1], "<f4")
    return np.array(reply.outputs[1].contents.fp32_contents)


def load(
    server: Running, message: ModelInferRequest, seconds: int, connections: int = 16
) -> tuple[float, float]:
    """Requests a second, and the server's CPU µs for each."""
    data, reply_bytes = message.SerializeToString(), answer(server, message).ByteSize()
    with tempfile.NamedTemporaryFile() as body:
        body.write(struct.pack(">BI", 0, len(data)) + data)
        body.flush()
        flags = [f"-c{connections}", f"-D{seconds}", "-d", body.name]
        flags += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
        before = server.cpu_seconds()
        url = f"http://127.0.0.1:{server.grpc_port}{INFER}"
        printed = subprocess.check_output(["h2load", *flags, url], text=True)
    spent = server.cpu_seconds() - before
    done = int(re.search(r"(\d+) succeeded", printed)[1])
    # h2load knows nothing of gRPC's status, but a call that fails has no message.
    assert int(re.search(r"\((\d+)\) data", printed)[1]) > 0.97 * done * reply_bytes, printed
    return done / seconds, 1e6 * spent / done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer", type=Path, required=True, help="MLServer's environment")
    parser.add_argument("--model", type=Path, required=True, help="a letter forest")
    parser.add_argument("--seconds", type=int, default=2, help="of each run of h2load")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    values = datasets.table(args.data, NAME, "test")[0].to_numpy(np.float32)
    messages = {(rows, kind): request(values[:rows], kind) for rows in SIZES for kind in CONTENTS}
    lines = []
    with ExitStack() as stack:
        models = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bundle = shutil.copytree(locate(args.model), models / NAME / "1")
        ours = stack.enter_context(softwood(models, grpc=True))
        peers = {
            c: stack.enter_context(mlserver(args.peer.absolute(), bundle, c, grpc=True))
            for c in CANDIDATES
        }
        for (rows, kind), message in messages.items():
            best = max(peers, key=lambda each: load(peers[each], message, 1)[0])
            both = ours, peers[best]
            np.testing.assert_allclose(
                *(probabilities(answer(s, message)) for s in both), atol=1e-4
            )
            # In turns, so that a slow spell of the machine falls on both.
            runs = [[load(s, message, args.seconds) for s in both] for _ in range(args.rounds)]
            for at, measure in enumerate(("requests a second", "CPU µs")):
                pair = (median(run[side][at] for run in runs) for side in (0, 1))
                words = f"{measure}, {rows} row{'s' * (rows > 1)}, {kind}"
                lines.append([*compared(words, *pair), best])
    report.table(["measure", "softwood", "MLServer", "ratio", "MLServer's settings"], lines)


if __name__ == "__main__":
    main()
