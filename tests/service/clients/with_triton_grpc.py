import base64
import os

import numpy as np
import pytest
from reference import GRPC, PENGUIN_ROWS, PENGUINS, POINTS, v1
from tritonclient.grpc import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


@pytest.fixture
def client():
    with InferenceServerClient(GRPC) as connected:
        yield connected


def given(array, name="input"):
    tensor = InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array)


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("moons") and client.is_model_ready("moons", "1")
    assert not client.is_model_ready("moons", "2") and not client.is_model_ready("absent")
    assert client.get_server_metadata().name == "softwood"
    assert [each.name for each in client.get_model_metadata("penguins").inputs] == [*PENGUINS]


@pytest.mark.parametrize("packing", [None, "gzip", "deflate"])
def test_named_columns_with_gaps(client, packing):
    inputs = [given(array, name) for name, array in PENGUINS.items()]
    outputs = list(map(InferRequestedOutput, ("probabilities", "attributions", "label")))

    result = client.infer(
        "penguins", inputs, "1", outputs, "7", priority=1, compression_algorithm=packing
    )

    expected = v1("penguins", PENGUIN_ROWS)
    assert result.get_response().id == "7" and result.as_numpy("attributions").shape == (3, 7)
    assert result.as_numpy("label").astype(str).tolist() == expected["predictions"]
    np.testing.assert_allclose(
        result.as_numpy("probabilities"), expected["probabilities"], atol=1e-6
    )


@pytest.mark.parametrize("dtype", ["?", "i1", "i4", "i8", "u1", "u8", "f2", "f4", "f8"])
def test_datatypes(client, dtype):
    points = np.array([[0, 1], [1, 0]])
    result = client.infer("moons", [given(points.astype(dtype))])
    expected = v1("moons", points)["probabilities"]
    np.testing.assert_allclose(result.as_numpy("probabilities"), expected)


def test_picture_files(client):
    files = np.array([base64.b64decode(os.environ["PICTURE"])], dtype=object)
    result = client.infer("digits", [given(files)])
    expected = v1("digits", [os.environ["PICTURE"]])["probabilities"]
    np.testing.assert_allclose(result.as_numpy("probabilities"), expected)


def test_a_request_larger_than_grpcs_own_default_limit(client):
    result = client.infer("diabetes", [given(np.ones((60_000, 10)))])
    assert result.as_numpy("value").shape == (60_000, 1)


def test_no_rows(client):
    result = client.infer("moons", [given(np.empty((0, 2)))])
    assert result.as_numpy("probabilities").shape == (0, 2)


def test_classification(client):
    top = InferRequestedOutput("probabilities", class_count=1)
    ranked = client.infer("moons", [given(POINTS)], outputs=[top]).as_numpy("probabilities")
    names = [each.decode().split(":")[2] for each in ranked[:, 0]]
    assert names == v1("moons", POINTS)["predictions"]


def test_an_error_carries_its_message(client):
    with pytest.raises(InferenceServerException, match="the model takes 2"):
        client.infer("moons", [given(np.ones((1, 3)))])


def test_the_repository(client):
    def state():
        listed = client.get_model_repository_index().models
        return {each.name: each.state for each in listed}["diabetes"]

    client.unload_model("diabetes")
    assert state() == "UNAVAILABLE" and not client.is_model_ready("diabetes")
    client.load_model("diabetes")
    assert state() == "READY" and client.is_model_ready("diabetes")
    with pytest.raises(InferenceServerException, match="not accepted"):
        client.load_model("diabetes", config="{}", files={"file:1/model.onnx": b"graph"})
