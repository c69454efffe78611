"""Spans, as a collector on loopback receives them."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from open_inference.grpc import protocol as pb
from open_inference.grpc.service import GRPCInferenceServiceStub
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import examples
from server import Server

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SAMPLED, UNSAMPLED = ({"traceparent": f"00-{TRACE}-{PARENT}-{flags}"} for flags in ("01", "00"))
KEY = {"authorization": "Bearer private-key"}
MOONS = "/v1/models/moons"


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.received.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_each_request_is_a_span_of_its_callers_trace_and_holds_no_row(collector, tmp_path):
    examples.publish(tmp_path, "moons")
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
    env |= {"SOFTWOOD_API_KEY": "private-key", "FASTAPI_OTEL_AUTO_CONFIGURE": "true"}
    with Server(tmp_path, env=env, grpc_port=0) as server:
        http = server.client
        http.headers.update(KEY)
        for headers in (SAMPLED, UNSAMPLED):
            http.post(f"{MOONS}/predict", json={"rows": [[0.314159, 1]]}, headers=headers)
        with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel:
            ask = GRPCInferenceServiceStub(channel).ModelReady
            ask(pb.ModelReadyRequest(name="moons"), metadata=[*(KEY | SAMPLED).items()])
        http.post(f"{MOONS}/explain", json={"rows": [["private-cell", 1]]})
        http.get(f"{MOONS}/examples?search=private-text", headers={"traceparent": "broken"})
        http.delete(f"{MOONS}/examples/private-id", headers={"baggage": "a=private-baggage"})
        http.get(f"{MOONS}?min_revision=9")
        assert server.stop() == 0  # It sends what is left.

    sent = b"".join(collector.received)
    assert b"private" not in sent and b"0.314159" not in sent
    batches = ExportTraceServiceRequest.FromString(sent).resource_spans
    assert attributes(batches[0].resource)["service.name"] == "softwood"
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    assert [(each.name, attributes(each)["http.response.status_code"]) for each in spans] == [
        ("POST /v1/models/{name}/predict", 200),
        ("inference.GRPCInferenceService/ModelReady", 200),
        ("POST /v1/models/{name}/explain", 400),
        ("GET /v1/models/{name}/examples", 200),
        ("DELETE /v1/models/{name}/examples/{id:path}", 404),
        ("GET /v1/models/{name}", 503),
    ]
    parents = [(each.trace_id.hex(), each.parent_span_id.hex()) for each in spans]
    assert parents[:2] == [(TRACE, PARENT)] * 2 and not any(parent for _, parent in parents[2:])
    assert [bool(each.status.code) for each in spans] == [False] * 5 + [True]
    for span in spans:
        assert 0 < span.end_time_unix_nano - span.start_time_unix_nano < 60e9
        assert attributes(span)["softwood.model"] == "moons"
        assert attributes(span)["softwood.key"] == "SOFTWOOD_API_KEY"


def attributes(holder):
    return {each.key: each.value.string_value or each.value.int_value for each in holder.attributes}
