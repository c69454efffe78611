"""Seeded bad requests for a server of the example models: good ones, each spoilt in some way.

Routes and their parameters come from the server's OpenAPI document, so new ones are covered too.
"""

import base64
import gzip
import io
import json
import random
import socket
from collections import Counter
from urllib.parse import quote

import grpc
import numpy as np
from open_inference.grpc.protocol import ModelInferRequest
from PIL import Image

import examples

ODD = [None, True, False, 0, -1, 1, 3, 0.5, 2**31, 2**63, -(2**64), 1e308, 1e-320, float("nan")]
ODD += [float("inf"), "", " ", "a", "x", "0", "\0", "\ud800", "é" * 300, "None", "../..", "BYTES"]
ODD += ["INT8", "BOOL", "label", "attributions", "pd", "pd_json", "2026-13-45", "9" * 5000]
ODD += [[], {}, [[]], [{}], [0], [1, 1], [0, 2**30, 2**30], [[1], 2], ["a", None], {"": {}}]
ODD += [{"classification": 2}, {"binary_data_size": 0}, {"content_type": "pd_json"}]
TEXTS = ["", "0", "-1", "1", "1.5", "true", "9" * 19, "9" * 5000, "%00", "%ff", "%ed%a0%80", "a"]
TEXTS += ["%C2%B2", "..%2F..", "2026-01-01", "0001-01-01T00:00%2B23:59", "nan", "1e999", "%27"]
HEADERS = {
    "Content-Encoding": ["gzip", "deflate", "br", "gzip, gzip", "\xff"],
    "Content-Type": ["text/plain; charset=\xff", "multipart/form-data", ""],
    "Inference-Header-Content-Length": ["0", "5", "-1", "\xb2", "9" * 5000],
    "Origin": ["null", "http://["],
    "X-Request-Id": ["\xff", "a" * 200, '"'],
    "Authorization": ["Bearer", "Bearer \xff"],
    "Range": ["bytes=9-1", "bytes=-0"],
    "Connection: Upgrade\r\nUpgrade": ["h2c", "websocket"],
}
GRPC_METHODS = ["ModelInfer"] * 12 + ["ModelReady", "ModelMetadata", "ServerReady", "Unknown"]
GRPC_METHODS += ["ServerLive", "ServerMetadata", "RepositoryIndex"]
GRPC_METHODS += ["RepositoryModelLoad", "RepositoryModelUnload"]
GRPC_FAILURES = {"gRPC UNKNOWN", "gRPC INTERNAL", "gRPC DATA_LOSS", "gRPC DEADLINE_EXCEEDED"}


def jpeg():
    exif, file = Image.Exif(), io.BytesIO()
    exif.update({0x0112: 6, 0x010F: "a maker", 0x011A: 72.0, 0x0128: 2})
    Image.linear_gradient("L").resize((12, 9)).save(file, "JPEG", exif=exif)
    return file.getvalue()


def failures(counts):
    """Those of the outcomes that are the server's fault."""
    bad = {"500", "501", "502", "504", "no reply", *GRPC_FAILURES}
    return {outcome: count for outcome, count in counts.items() if outcome in bad}


class Sender:
    """One connection's worth of bad requests. `faults` keeps the first that the server failed."""

    def __init__(self, server, seed):
        self.counts, self.faults = Counter(), []
        self._chance = random.Random(seed)
        self._port, self._connection = server.port, None
        self._rows = {name: examples.rows(name, 2) for name in examples.NAMES}
        self._columns = {name: examples.load(name).columns for name in examples.NAMES}
        self._files = [base64.b64decode(examples.png(9)), jpeg()]
        self._routes = [
            (method.upper(), path, [p["name"] for p in facts.get("parameters", ())])
            for path, methods in server.client.get("/openapi.json").json()["paths"].items()
            for method, facts in methods.items()
            for _ in range(12 if "requestBody" in facts and "models/" in path else 1)
        ]
        self._routes += [("GET", path, []) for path in ("/", "/static/page/{id}", "/docs")]
        self._channel = grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}")

    def send(self, count):
        for _ in range(count):
            use_grpc = self._chance.random() < 0.2
            sent = self._grpc_request() if use_grpc else self._http_request()
            outcome = self._call(*sent) if use_grpc else self._exchange(*sent)
            self.counts[outcome] += 1
            if failures({outcome: 1}) and len(self.faults) < 10:
                self.faults.append((outcome, repr(sent)[:600]))

    def close(self):
        self._channel.close()
        self._hang_up()

    def _good_body(self, path, name):
        chance, rows = self._chance, self._rows.get(name, [[0, 0]])
        if name == "digits" and chance.random() < 0.5:
            rows = [base64.b64encode(self._damaged(chance.choice(self._files))).decode()]
        if path.endswith("/infer"):
            cells = [list(row.values())[1:] if isinstance(row, dict) else row for row in rows]
            kind = "BYTES" if name == "penguins" or isinstance(rows[0], str) else "FP32"
            given = examples.tensor("in", cells, chance.choice([kind, kind, "INT32"]))
            asked = {"name": "value" if name == "diabetes" else "probabilities", "parameters": {}}
            return {"inputs": [given | {"parameters": {}}], "outputs": [asked], "parameters": {}}
        if path.endswith("/examples"):
            lesson = {"row": rows[0], "label": chance.choice(ODD), "id": "a", "source": "b"}
            return {"examples": [lesson, {"prediction": "1", "label": 1}][: chance.randint(1, 2)]}
        if path.endswith("/classes"):
            return chance.choice([{"rename": {"a": "b"}}, {"retire": ["a"]}, {"restore": ["a"]}])
        if "repository" in path:
            return {"ready": True, "parameters": {"config": 1}}
        option = chance.choice(["target", "top", "change", "k", "breadth"])
        return {"rows": rows, option: chance.choice([*ODD, self._columns.get(name, [])[:1]])}

    def _spoilt(self, value):
        """A copy, with something odd in one place."""
        chance = self._chance
        if not (value and isinstance(value, list | dict)) or chance.random() < 0.15:
            return chance.choice(ODD)
        copy = value.copy()
        key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        if chance.random() < 0.1:
            del copy[key]
        else:
            copy[key] = self._spoilt(copy[key])
        return copy

    def _damaged(self, data):
        chance, data = self._chance, bytearray(data)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(min(len(data), chance.choice([120, 10**6])) + 1)
            length = chance.choice([0, 1, 1, 1, 1, 10**6])
            data[at : at + length] = chance.randbytes(chance.choice([0, 1, 1, 1, 4]))
        return bytes(data)

    def _http_request(self):
        chance = self._chance
        method, route, parameters = chance.choice(self._routes)
        # Only names of no model are unloaded, or the rest would meet nothing but 404s.
        known = chance.random() < 0.95 and not route.endswith("unload")
        name = chance.choice(examples.NAMES if known else TEXTS)
        version = "1" if chance.random() < 0.9 else chance.choice(TEXTS)
        text = chance.choice(TEXTS)
        path = route.format(name=name, version=version, id=text, reference=text)
        queried = [each for each in parameters if "{" + each + "}" not in route] or ["a"]
        if chance.random() < (0.2 if method == "POST" else 0.9):
            path += f"?{quote(chance.choice(queried))}={chance.choice(TEXTS)}"
        headers, body = {"Host": "localhost"}, b""
        if method == "POST":
            good, how = self._good_body(route, name), chance.random()
            if how < 0.75:
                body = json.dumps(self._spoilt(good)).encode()
            elif how < 0.94:
                body = self._damaged(json.dumps(good).encode())
            elif how < 0.99:
                body = self._damaged(gzip.compress(json.dumps(good).encode(), 1, mtime=0))
                headers["Content-Encoding"] = "gzip"
            else:
                columns = [*self._columns.get(name, ()), "label"]
                body = self._damaged(
                    f"{','.join(columns)}\n{'1,' * (len(columns) - 1)}1\n".encode()
                )
                headers["Content-Type"] = "text/csv"
        if chance.random() < 0.1:
            header = chance.choice(list(HEADERS))
            headers[header] = chance.choice(HEADERS[header])
        if chance.random() < 0.02:
            method = chance.choice(["PUT", "PATCH", "OPTIONS", "GET", "POST", "TRACE"])
        headers["Content-Length"] = "0" * chance.choice([0] * 50 + [5000]) + str(len(body))
        lines = [f"{method} {path} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
        head = "\r\n".join(lines).encode("latin-1")
        if chance.random() < 0.01:
            return self._damaged(head) + body, False
        return head + body, True

    def _exchange(self, request, whole):
        """The reply's status. A request that is not `whole` may rightly get none."""
        if self._connection is None:
            self._connection = socket.create_connection(("127.0.0.1", self._port), timeout=120)
            self._reader = self._connection.makefile("rb")
        try:
            self._connection.sendall(request)
            if not whole:
                self._connection.shutdown(socket.SHUT_WR)
            status = self._reader.readline()[9:12].decode()
            lines = iter(lambda: self._reader.readline().strip().lower(), b"")
            headers = dict(line.partition(b": ")[::2] for line in lines)
            self._reader.read(int(headers.get(b"content-length", 0)))
        except OSError:
            status, headers = "", {}
        if not whole or b"content-length" not in headers or b"connection" in headers:
            self._hang_up()
        return status or ("no reply" if whole else "cut short")

    def _hang_up(self):
        if self._connection:
            self._reader.close()
            self._connection.close()
        self._connection = None

    def _grpc_request(self):
        chance = self._chance
        method = chance.choice(GRPC_METHODS)
        name = "absent" if "load" in method.lower() else chance.choice(examples.NAMES)
        width = len(self._columns.get(name) or range(64))
        request = ModelInferRequest(model_name=name)
        given = request.inputs.add(name="in", datatype="FP32", shape=[2, width])
        match chance.randrange(3):
            case 0:
                request.raw_input_contents.append(np.ones(2 * width, "<f4").tobytes())
            case 1:
                given.contents.fp32_contents.extend(
                    [chance.choice([1, np.nan, np.inf])] * 2 * width
                )
            case _:
                given.datatype, given.shape[:] = "BYTES", [1]
                given.contents.bytes_contents.append(self._damaged(chance.choice(self._files)))
        holder = chance.choice([request, given, request.outputs.add(name="probabilities")])
        parameter = chance.choice(["classification", "min_revision", "content_type"])
        match chance.randrange(6):
            case 0:
                given.shape[:] = chance.choices([0, 1, 2, -1, 2**31, 2**62], k=chance.randrange(6))
            case 1:
                given.datatype = chance.choice(["", "BYTES", "BOOL", "FP16", "INT64", "STRING"])
            case 2:
                holder.parameters[parameter].int64_param = chance.choice([-1, 1, 2**62])
            case 3:
                holder.parameters[parameter].string_param = chance.choice(["pd", "pd_json", ""])
            case _:
                return method, self._damaged(request.SerializeToString())
        return method, request.SerializeToString()

    def _call(self, method, message):
        try:
            call = self._channel.unary_unary(f"/inference.GRPCInferenceService/{method}")
            call(message, timeout=120)
        except grpc.RpcError as error:
            return f"gRPC {error.code().name}"
        return "gRPC OK"
