"""gRPC's corners, by hand. test_clients.py has the real clients."""

import json
import queue
import socket
from dataclasses import replace

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2 import HealthCheckResponse as Health
from grpc_health.v1.health_pb2_grpc import HealthStub
from open_inference.grpc import protocol as pb
from open_inference.grpc.service import GRPCInferenceServiceStub

import examples
from server import Server, eventually

Code = grpc.StatusCode
INFER = "/inference.GRPCInferenceService/ModelInfer"
KEY = [("authorization", "Bearer reader")]
ROWS = np.array(examples.rows("diabetes", 3))


def request(rows=ROWS, **changes):
    given = {"name": "in", "datatype": "FP64", "shape": rows.shape}
    fields = {"model_name": "diabetes", "inputs": [given], "raw_input_contents": [rows.tobytes()]}
    return pb.ModelInferRequest(**fields | changes)


def typed(datatype="FP64", shape=(1, 10), **contents):
    given = {"name": "in", "datatype": datatype, "shape": shape, "contents": contents}
    return request(inputs=[given], raw_input_contents=[])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = examples.publish(tmp_path_factory.mktemp("grpc"), "diabetes").parents[1]
    flags = {"max_rows": 100, "max_body_bytes": 100_000, "max_inflight_bytes": 250_000}
    keys = {"SOFTWOOD_READ_KEY": "reader"}
    with Server(models, env=keys, grpc_port=0, max_transfer_seconds=2, **flags) as running:
        yield running


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as opened:
        yield opened


def refused(call, message, metadata=KEY, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(message, metadata=metadata, **options)
    return raised.value.code(), raised.value.details()


def test_a_call_is_answered_logged_and_counted_as_a_request_is(server, channel):
    infer = GRPCInferenceServiceStub(channel).ModelInfer
    reply, call = infer.with_call(request(id="7"), metadata=[*KEY, ("x-request-id", "mine")])

    values = np.frombuffer(reply.raw_output_contents[0], "<f4")
    np.testing.assert_allclose(values, examples.load("diabetes").predict(ROWS), rtol=1e-5)
    assert (reply.id, reply.model_version, reply.outputs[0].shape) == ("7", "1", [3, 1])
    assert dict(call.trailing_metadata())["x-request-id"] == "mine"
    (line,) = eventually(lambda: [each for each in server.logs() if each.get("id") == "mine"])
    assert (line["route"], line["status"], line["client"]) == (INFER, 200, "127.0.0.1")
    metrics = server.client.get("/metrics", headers=dict(KEY)).text
    assert f'requests_total{{model="diabetes",route="{INFER}",status="200"}} 1.0' in metrics


def test_warnings_come_as_a_parameter(channel):
    reply = GRPCInferenceServiceStub(channel).ModelInfer(
        request(ROWS * [[1], [1e6], [1]]), metadata=KEY
    )
    assert {each["row"] for each in json.loads(reply.parameters["warnings"].string_param)} == {1}


def test_rows_are_logged_under_the_references_in_their_column(tmp_path):
    bundle = examples.load("moons").bundle
    replace(bundle, schema=replace(bundle.schema, reference="customer")).save(tmp_path / "keyed")
    points = [
        {"name": name, "datatype": "FP64", "shape": [2], "contents": {"fp64_contents": [0, 1]}}
        for name in "xy"
    ]
    with (
        Server(tmp_path, grpc_port=0, log_predictions=1) as server,
        grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel,
    ):
        for datatype, contents in [
            ("BYTES", {"bytes_contents": ["zoë".encode(), b"None"]}),
            ("INT64", {"int64_contents": [7, 2**60 + 1]}),
        ]:
            named = {"name": "customer", "datatype": datatype, "shape": [2], "contents": contents}
            message = pb.ModelInferRequest(model_name="keyed", inputs=[*points, named])
            reply = GRPCInferenceServiceStub(channel).ModelInfer(message, wait_for_ready=True)
            assert reply.parameters["logged"].bool_param
        found = server.client.get("/v1/models/keyed/predictions").json()["predictions"]
    assert [each["reference"] for each in found] == ["zoë", None, "7", str(2**60 + 1)]


def test_keys(channel):
    stub = GRPCInferenceServiceStub(channel)
    assert stub.ServerLive(pb.ServerLiveRequest()).live
    assert stub.ServerReady(pb.ServerReadyRequest()).ready
    for metadata in ([], [("authorization", "Bearer another")]):
        assert refused(stub.ModelInfer, request(), metadata)[0] == Code.UNAUTHENTICATED
        assert refused(stub.ModelReady, pb.ModelReadyRequest(), metadata)[0] == Code.UNAUTHENTICATED
    unload = channel.unary_unary("/inference.GRPCInferenceService/RepositoryModelUnload")
    assert refused(unload, b"\x12\x08diabetes")[0] == Code.PERMISSION_DENIED


def test_without_a_key_a_call_through_a_proxy_only_reads(example_server):
    with grpc.insecure_channel(f"127.0.0.1:{example_server.grpc_port}") as channel:
        load = channel.unary_unary("/inference.GRPCInferenceService/RepositoryModelLoad")
        proxied = [("x-forwarded-for", "203.0.113.9")]
        code, details = refused(load, b"\x12\x08diabetes", proxied)
        assert code == Code.PERMISSION_DENIED and "through a proxy" in details
        assert load(b"\x12\x08diabetes")
        assert GRPCInferenceServiceStub(channel).ModelInfer(request(), metadata=proxied).outputs


@pytest.mark.parametrize(
    ("message", "code", "words"),
    [
        (request(model_name="diabets"), Code.NOT_FOUND, "did you mean 'diabetes'"),
        (request(model_version="2"), Code.NOT_FOUND, "no version"),
        (request(np.zeros((101, 10))), Code.RESOURCE_EXHAUSTED, "--max-rows"),
        (request(np.zeros((1, 20_000))), Code.RESOURCE_EXHAUSTED, "larger than max"),
        (request(np.zeros((1, 3))), Code.INVALID_ARGUMENT, "the model takes 10"),
        (request(raw_input_contents=[]), Code.INVALID_ARGUMENT, "it has 0 bytes"),
        (request(inputs=[]), Code.INVALID_ARGUMENT, "more entries"),
        (request(inputs=[], raw_input_contents=[]), Code.INVALID_ARGUMENT, "no inputs"),
        (request(outputs=[{"name": "é" * 9000}]), Code.INVALID_ARGUMENT, "no output"),
        (request(parameters={"min_revision": {"int64_param": 9}}), Code.UNAVAILABLE, "revision"),
        (request(parameters={"min_revision": {}}), Code.INVALID_ARGUMENT, "an integer"),
        (typed(fp32_contents=[0] * 10), Code.INVALID_ARGUMENT, "fp64_contents has 0 values"),
        (typed("FP16", fp32_contents=[0]), Code.INVALID_ARGUMENT, "only be sent in raw"),
        (typed("STRING"), Code.INVALID_ARGUMENT, "no datatype"),
        (typed(shape=[-1, 10]), Code.INVALID_ARGUMENT, "0 or more"),
        (b"\xff\xff", Code.INVALID_ARGUMENT, "not a valid ModelInferRequest"),
    ],
    ids=range(16),
)
def test_a_bad_call_is_told_why(channel, message, code, words):
    data = message if isinstance(message, bytes) else message.SerializeToString()
    given, details = refused(channel.unary_unary(INFER), data)
    assert given == code and words in details


def test_the_limit_on_bodies_holds_while_inflating(channel):
    infer, large = GRPCInferenceServiceStub(channel).ModelInfer, request(np.zeros((1, 10**6)))
    code, _ = refused(infer, large, compression=grpc.Compression.Gzip)
    assert code == Code.RESOURCE_EXHAUSTED


def test_only_a_few_messages_may_be_slow_to_arrive_and_not_for_ever(channel):
    never = queue.Queue()
    stream = channel.stream_unary(INFER)
    stalled = [stream.future(iter(never.get, None), metadata=KEY) for _ in range(4)]
    assert GRPCInferenceServiceStub(channel).ModelInfer(request(), metadata=KEY).outputs
    codes = sorted(call.code().name for call in stalled)
    for _ in stalled:
        never.put(None)
    assert codes == ["DEADLINE_EXCEEDED"] * 2 + ["UNAVAILABLE"] * 2


@pytest.mark.parametrize("workers", [1, 2])
def test_after_sigterm_both_ports_close_and_a_call_in_flight_finishes(server, workers):
    def closed(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    late = queue.Queue()
    with (
        Server(server.models, grpc_port=0, workers=workers) as own,
        grpc.insecure_channel(f"127.0.0.1:{own.grpc_port}") as channel,
    ):
        call = channel.stream_unary(INFER).future(iter(late.get, None))
        eventually(lambda: "inflight_bytes 32768.0" in own.client.get("/metrics").text)

        own.process.terminate()

        eventually(lambda: closed(own.port) and closed(own.grpc_port))
        late.put(request().SerializeToString())
        late.put(None)
        assert pb.ModelInferResponse.FromString(call.result()).outputs
        assert own.process.wait(30) == 0
        assert len(own.logs()) == len(own.log_text().splitlines())


def test_health_needs_no_key_old_connections_are_renewed_and_a_watch_ends_at_shutdown(tmp_path):
    examples.publish(tmp_path, "diabetes")
    flags = {"grpc_port": 0, "grpc_connection_seconds": 0.2, "drain_seconds": 1}
    with (
        Server(tmp_path, env={"SOFTWOOD_READ_KEY": "reader"}, **flags) as server,
        grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}") as channel,
    ):
        health, infer = HealthStub(channel), GRPCInferenceServiceStub(channel).ModelInfer
        for name in ("", "inference.GRPCInferenceService"):
            assert health.Check(HealthCheckRequest(service=name)).status == Health.SERVING
        assert refused(health.Check, HealthCheckRequest(service="other"))[0] == Code.NOT_FOUND

        ports = set()

        def has_connected_three_times():
            infer(request(), metadata=KEY)
            own = (each for each in psutil.Process().net_connections() if each.raddr)
            ports.update(each.laddr.port for each in own if each.raddr.port == server.grpc_port)
            return len(ports) >= 3

        eventually(has_connected_three_times)

        watch = health.Watch(HealthCheckRequest())
        assert next(watch).status == Health.SERVING
        assert server.stop() == 0
        assert [each.status for each in watch] == [Health.NOT_SERVING]
