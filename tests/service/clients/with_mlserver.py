"""The same requests, written by MLServer's codecs, go to a real MLServer and to softwood.

Both serve models of the same easy rows, so that their labels agree.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import grpc
import httpx
import joblib
import numpy as np
import pandas as pd
import pytest
from mlserver.codecs import NumpyCodec, NumpyRequestCodec, PandasCodec
from mlserver.grpc.converters import ModelInferRequestConverter, ModelInferResponseConverter
from mlserver.grpc.dataplane_pb2_grpc import GRPCInferenceServiceStub
from mlserver.types import InferenceResponse, Parameters, RequestOutput
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

TABLE = pd.read_json(os.environ["TABLE"])
X = TABLE[["a", "b"]]
CLASSIFIERS = ["whole", "truth", "text"]
MODELS = [*CLASSIFIERS, "amount"]
CODECS = {"np": NumpyRequestCodec, "pd": PandasCodec}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_ready(url):
    with suppress(httpx.TransportError):
        return all(httpx.get(f"{url}/v2/models/{name}/ready").is_success for name in MODELS)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """The HTTP and gRPC addresses of MLServer, and then of softwood."""
    folder, port, grpc_port = tmp_path_factory.mktemp("mlserver"), free_port(), free_port()
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": grpc_port}
    settings |= {"parallel_workers": 0, "metrics_endpoint": None}
    (folder / "settings.json").write_text(json.dumps(settings))
    for name in MODELS:
        (folder / name).mkdir()
        estimator = KNeighborsClassifier(1) if name in CLASSIFIERS else KNeighborsRegressor(1)
        joblib.dump(estimator.fit(X, TABLE[name]), folder / name / "model.joblib")
        model = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel"}
        (folder / name / "model-settings.json").write_text(json.dumps(model))
    command = [Path(sys.executable).with_name("mlserver"), "start", folder]
    with subprocess.Popen(command, cwd=folder, process_group=0) as process:
        try:
            deadline = time.monotonic() + 120
            while not is_ready(url := f"http://127.0.0.1:{port}"):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            yield (url, f"127.0.0.1:{grpc_port}"), (os.environ["SERVER"], os.environ["GRPC"])
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def written(codec, outputs):
    request = CODECS[codec].encode_request(X[:4] if codec == "pd" else X[:4].to_numpy())
    request.id, request.outputs = "7", [RequestOutput(name=each) for each in outputs] or None
    return request


def over_http(server, name, request):
    reply = httpx.post(f"{server[0]}/v2/models/{name}/infer", json=request.model_dump(mode="json"))
    return InferenceResponse.model_validate_json(reply.raise_for_status().text)


def assert_alike(theirs, ours):
    assert (ours.id, ours.model_name) == (theirs.id, theirs.model_name)
    for expected, given in zip(theirs.outputs, ours.outputs, strict=True):
        assert given.model_dump(exclude="data") == expected.model_dump(exclude="data")
        if expected.datatype == "FP64":
            np.testing.assert_allclose(given.data.root, expected.data.root, atol=0.2)
        else:
            assert (
                NumpyCodec.decode_output(given).tolist()
                == NumpyCodec.decode_output(expected).tolist()
            )


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("name", MODELS)
def test_a_request_that_names_no_output(servers, name, codec):
    theirs, ours = (over_http(each, name, written(codec, [])) for each in servers)
    assert_alike(theirs, ours)
    expected, given = (CODECS[codec].decode_response(each) for each in (theirs, ours))
    assert np.shape(given) == np.shape(expected)
    assert np.asarray(given).dtype == np.asarray(expected).dtype


@pytest.mark.parametrize("outputs", [["predict_proba"], ["predict_proba", "predict"]])
@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_named_outputs(servers, name, codec, outputs):
    assert_alike(*(over_http(each, name, written(codec, outputs)) for each in servers))


def test_text_labels_for_the_string_codec(servers):
    request = written("np", ["predict"])
    request.outputs[0].parameters = Parameters(content_type="str")
    assert_alike(*(over_http(each, "text", request) for each in servers))


def test_both_refuse_the_probabilities_of_a_regression(servers):
    for each in servers:
        with pytest.raises(httpx.HTTPStatusError, match="400"):
            over_http(each, "amount", written("np", ["predict_proba"]))


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    ("name", "outputs"), [("whole", []), ("truth", ["predict", "predict_proba"]), ("amount", [])]
)
def test_grpc(servers, name, outputs, raw):
    message = ModelInferRequestConverter.from_types(written("np", outputs), name, None, raw)
    replies = []
    for _, address in servers:
        with grpc.insecure_channel(address) as channel:
            stub = GRPCInferenceServiceStub(channel)
            replies.append(stub.ModelInfer(message, wait_for_ready=True, timeout=60))
    assert [bool(each.raw_output_contents) for each in replies] == [raw, raw]
    assert_alike(*map(ModelInferResponseConverter.to_types, replies))
