import base64
import os

import numpy as np
import pytest
from reference import PENGUIN_ROWS, PENGUINS, POINTS, URL, v1
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


@pytest.fixture
def client():
    with InferenceServerClient(URL.removeprefix("http://"), concurrency=8) as connected:
        yield connected


def given(array, name="input", binary=True):
    tensor = InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array, binary_data=binary)


def labels(result):
    return result.as_numpy("label").astype(str).tolist()


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("moons") and client.is_model_ready("moons", "1")
    assert not client.is_model_ready("moons", "2") and not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert [each["name"] for each in client.get_model_metadata("penguins", "1")["inputs"]] == [
        *PENGUINS
    ]


@pytest.mark.parametrize("binary_out", [True, False])
@pytest.mark.parametrize("binary_in", [[True], [False], [True, False]])
def test_named_columns_with_gaps(client, binary_in, binary_out):
    inputs = [
        given(array, name, binary_in[at % len(binary_in)])
        for at, (name, array) in enumerate(PENGUINS.items())
    ]
    outputs = [
        InferRequestedOutput(n, binary_out) for n in ("probabilities", "attributions", "label")
    ]

    result = client.infer(
        "penguins", inputs, "1", outputs, request_id="7", priority=1, timeout=10**7
    )

    expected = v1("penguins", PENGUIN_ROWS)
    assert result.get_response()["id"] == "7"
    assert labels(result) == expected["predictions"]
    np.testing.assert_allclose(
        result.as_numpy("probabilities"), expected["probabilities"], atol=1e-6
    )
    explanations = v1("penguins", PENGUIN_ROWS, "explain")["explanations"]
    shares = [list(each["attributions"].values()) for each in explanations]
    np.testing.assert_allclose(result.as_numpy("attributions"), shares, atol=1e-4)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
)
def test_every_datatype(client, dtype):
    points = np.array([[0, 1], [1, 0]])
    result = client.infer("moons", [given(points.astype(dtype))])
    np.testing.assert_allclose(
        result.as_numpy("probabilities"), v1("moons", points)["probabilities"]
    )


@pytest.mark.parametrize("packing", ["gzip", "deflate"])
def test_a_compressed_regression_request(client, packing):
    rows = np.random.default_rng(0).uniform(0, 100, (5000, 10))
    result = client.infer(
        "diabetes",
        [given(rows)],
        request_compression_algorithm=packing,
        response_compression_algorithm=packing,
    )
    np.testing.assert_allclose(
        result.as_numpy("value")[:, 0], v1("diabetes", rows)["predictions"], 1e-5
    )


@pytest.mark.parametrize("shape", [(5, 8, 8), (5, 8, 8, 1), (5, 64)])
def test_pixels(client, shape):
    pixels = np.random.default_rng(0).integers(0, 17, (5, 64), dtype=np.uint8)
    result = client.infer("digits", [given(pixels.reshape(shape))])
    assert labels(result) == [str(each) for each in v1("digits", pixels)["predictions"]]


def test_picture_files(client):
    files = np.array([base64.b64decode(os.environ["PICTURE"])], dtype=object)
    result = client.infer("digits", [given(files)])
    expected = v1("digits", [os.environ["PICTURE"]])["probabilities"]
    np.testing.assert_allclose(result.as_numpy("probabilities"), expected)


@pytest.mark.parametrize("binary", [True, False])
def test_no_rows(client, binary):
    outputs = [InferRequestedOutput(name, binary) for name in ("label", "probabilities")]
    result = client.infer("moons", [given(np.empty((0, 2)), binary=binary)], outputs=outputs)
    assert (result.as_numpy("label").shape, result.as_numpy("probabilities").shape) == (
        (0,),
        (0, 2),
    )


def test_classification(client):
    pixels = np.random.default_rng(0).uniform(0, 16, (4, 64))
    top = InferRequestedOutput("probabilities", class_count=3)

    ranked = client.infer("digits", [given(pixels)], outputs=[top]).as_numpy("probabilities")

    expected = v1("digits", pixels)
    assert ranked.shape == (4, 3)
    for row, probabilities in zip(ranked, expected["probabilities"], strict=True):
        values, places, names = zip(*(each.decode().split(":") for each in row), strict=True)
        assert [float(each) for each in values] == pytest.approx(
            sorted(probabilities)[:-4:-1], 1e-5
        )
        assert [probabilities[int(at)] for at in places] == sorted(probabilities)[:-4:-1]
        assert list(names) == [str(expected["classes"][int(at)]) for at in places]


def test_concurrent_requests(client):
    pending = [client.async_infer("moons", [given(point[None])]) for point in POINTS]
    assert [labels(each.get_result())[0] for each in pending] == v1("moons", POINTS)["predictions"]


def test_an_error_carries_its_message(client):
    with pytest.raises(InferenceServerException, match="the model takes 2"):
        client.infer("moons", [given(np.ones((1, 3)))])


def test_the_repository(client):
    def state():
        return {each["name"]: each["state"] for each in client.get_model_repository_index()}[
            "diabetes"
        ]

    client.unload_model("diabetes")
    assert state() == "UNAVAILABLE" and not client.is_model_ready("diabetes")
    client.load_model("diabetes")
    assert state() == "READY" and client.is_model_ready("diabetes")
    with pytest.raises(InferenceServerException, match="not accepted"):
        client.load_model("diabetes", config="{}", files={"file:1/model.onnx": b"graph"})
