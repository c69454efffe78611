"""Requests that are refused, and are made to cost as much as they can on the way."""

import base64
import io
import json
from functools import cache
from pathlib import Path

import grpc
from PIL import Image

MOONS = "/v1/models/moons"


@cache
def blank_png(side):
    file = io.BytesIO()
    Image.new("1", (side, side)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _filled(template, item, size):
    return template.replace("@", ",".join([item] * (size // (len(item) + 1)))).encode()


def costly_requests(size):
    """By name: a path or a gRPC method, and a body of about `size` bytes."""
    tensor = '{"inputs":[{"name":"in","datatype":"%s","shape":%s,"data":%s}]}'
    infer, text = "/v2/models/moons/infer", json.dumps("a" * 4000)
    keys = ",".join(f'"{at:x}":[]' for at in range(size // 11))
    return {
        "empty examples": (f"{MOONS}/examples", _filled('{"examples":[@]}', "{}", size)),
        "empty examples, within --max-rows": (
            f"{MOONS}/examples",
            _filled('{"examples":[@]}', "{}", 299_000),
        ),
        "classes that are objects": (f"{MOONS}/classes", _filled('{"retire":[@]}', "{}", size)),
        "empty rows": (f"{MOONS}/predict", _filled('{"rows":[@]}', "[]", size)),
        "brackets in strings": (f"{MOONS}/predict", _filled("[" * 40 + "@", '"]"]', size)),
        "a long text among integers": (
            infer,
            _filled(tensor % ("INT32", "[1,2]", f"[{text},@]"), "1", size),
        ),
        "a long text among pixels": (
            "/v1/models/digits/predict",
            _filled(f'{{"rows":[[{text},@]]}}', "1", size),
        ),
        "empty inputs": (infer, _filled('{"inputs":[@]}', "{}", size)),
        "empty outputs": (infer, _filled('{"outputs":[@]}', "{}", size)),
        "a shape of texts": (infer, _filled(tensor % ("FP32", "[@]", "[]"), '""', size)),
        "parameters to load with": (
            "/v2/repository/models/absent/load",
            f'{{"parameters":{{{keys}}}}}'.encode(),
        ),
        "blank pictures": (
            "/v1/models/digits/predict",
            _filled('{"rows":[@]}', json.dumps(blank_png(5000)), max(size, 200_000)),
        ),
        "gRPC: empty inputs": ("ModelInfer", b"\x2a\x00" * (size // 2)),
        "gRPC: empty raw contents": ("ModelInfer", b"\x3a\x00" * (size // 2)),
    }


def cost(server, where, body):
    """The status that a request gets, and the bytes that it adds to the server's peak. Linux."""
    folder = Path(f"/proc/{server.pid}")

    def peak():
        return 1024 * int((folder / "status").read_text().partition("VmHWM:")[2].split()[0])

    (folder / "clear_refs").write_text("5")  # Brings the peak down to the present.
    before = peak()
    if where.startswith("/"):
        return server.client.post(where, content=body).status_code, peak() - before
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
        call = channel.unary_unary(f"/inference.GRPCInferenceService/{where}").future(body)
        return call.code().name, peak() - before
