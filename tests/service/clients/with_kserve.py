import asyncio
import os

import grpc
import httpx
import numpy as np
import pytest
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput
from kserve.utils.numpy_codec import from_np_dtype
from reference import GRPC, PENGUIN_ROWS, PENGUINS, POINTS, URL, v1


def call(method, *args, **named):
    async def run():
        async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
            return await getattr(client, method)(URL, *args, **named)

    return asyncio.run(run())


def given(array, name="input", binary=True):
    tensor = InferInput(name, list(array.shape), from_np_dtype(array.dtype))
    tensor.set_data_from_numpy(array, binary_data=binary)
    return tensor


def infer(name, inputs, **options):
    reply = call("infer", InferRequest(name, inputs, request_id="7", **options), model_name=name)
    assert (reply.model_name, reply.id, reply.parameters["revision"]) == (name, "7", 0)
    return {each.name: each.as_numpy() for each in reply.outputs}


def test_health():
    assert call("is_server_live") and call("is_server_ready")
    assert call("is_model_ready", "moons") and not call("is_model_ready", "absent")


@pytest.mark.parametrize("binary_out", [True, False])
@pytest.mark.parametrize("binary_in", [True, False])
def test_named_columns_with_gaps(binary_in, binary_out):
    inputs = [given(array, name, binary_in) for name, array in PENGUINS.items()]

    outputs = infer("penguins", inputs, parameters={"binary_data_output": binary_out})

    expected = v1("penguins", PENGUIN_ROWS)
    assert outputs["label"].astype(str).tolist() == expected["predictions"]
    np.testing.assert_allclose(outputs["probabilities"], expected["probabilities"], atol=1e-6)


def test_nested_data_and_a_named_output():
    nested = InferInput("input", [4, 2], "FP32", data=POINTS.tolist())
    outputs = infer("moons", [nested], request_outputs=[RequestedOutput("label")])
    assert list(outputs) == ["label"]
    assert outputs["label"].astype(str).tolist() == v1("moons", POINTS)["predictions"]


def test_classification():
    top = RequestedOutput("probabilities", {"classification": 1})
    ranked = infer("moons", [given(POINTS)], request_outputs=[top])["probabilities"].astype(str)
    assert [each.split(":")[2] for each in ranked[:, 0]] == v1("moons", POINTS)["predictions"]


def test_no_rows():
    assert infer("diabetes", [given(np.empty((0, 10)))])["value"].shape == (0, 1)


def test_an_error_carries_its_message():
    with pytest.raises(httpx.HTTPStatusError, match="the model takes 2"):
        infer("moons", [given(np.ones((1, 3)))])


@pytest.mark.parametrize(
    "instances",
    [
        [[0.0, 1.0], [1.0, -0.5]],
        [{"y": 1.0, "x": 0.0}, {"x": 1.0, "y": -0.5}],
        [{"x": [0.0, 1.0], "y": [1.0, -0.5]}],
        [{"x": {"7": 0.0}, "y": {"7": 1.0}}, {"x": {"3": 1.0}, "y": {"3": -0.5}}],
    ],
)
def test_the_first_protocol_which_is_the_default(instances):
    async def run():
        async with InferenceRESTClient() as client:
            assert await client.is_model_ready(URL, "moons")
            return await client.infer(URL, {"instances": instances}, model_name="moons")

    assert asyncio.run(run()) == {"predictions": v1("moons", POINTS[:2])["predictions"]}


def test_the_first_protocol_explains_and_says_that_the_server_is_alive():
    async def run():
        async with InferenceRESTClient() as client:
            assert await client.is_server_live(os.environ["STAND_IN"])
            return await client.explain(URL, "moons", {"instances": POINTS.tolist(), "top": 1})

    reply, expected = asyncio.run(run()), v1("moons", POINTS)["predictions"]
    assert (
        reply["predictions"] == [each["prediction"] for each in reply["explanations"]] == expected
    )


def over_grpc(method, *args):
    async def run():
        async with InferenceGRPCClient(GRPC) as client:
            return await getattr(client, method)(*args)

    return asyncio.run(run())


def typed(array, name):
    cells = ["" if cell is None else cell for cell in array.ravel().tolist()]
    return InferInput(name, list(array.shape), from_np_dtype(array.dtype), data=cells)


def test_health_over_grpc():
    assert over_grpc("is_server_live") and over_grpc("is_server_ready")
    assert over_grpc("is_model_ready", "moons") and not over_grpc("is_model_ready", "absent")


@pytest.mark.parametrize("ways", [[given], [typed], [given, typed]])
def test_raw_and_typed_contents_over_grpc(ways):
    inputs = [
        ways[at % len(ways)](array, name) for at, (name, array) in enumerate(PENGUINS.items())
    ]

    reply = over_grpc("infer", InferRequest("penguins", inputs, request_id="7"))

    outputs, expected = {o.name: o.as_numpy() for o in reply.outputs}, v1("penguins", PENGUIN_ROWS)
    assert reply.id == "7" and outputs["label"].astype(str).tolist() == expected["predictions"]
    np.testing.assert_allclose(outputs["probabilities"], expected["probabilities"], atol=1e-6)


def test_an_error_carries_its_message_over_grpc():
    with pytest.raises(grpc.RpcError, match="the model takes 2"):
        over_grpc("infer", InferRequest("moons", [given(np.ones((1, 3)))]))
