"""The protocol's corners, by hand. test_clients.py has the real clients."""

import json
import random

import numpy as np
import pytest

import examples
from examples import refusal, tensor

LENGTH = "Inference-Header-Content-Length"
MOONS = "/v2/models/moons/infer"
POINT = tensor("in", [[0.5, 0.25]])


def binary(size, **changes):
    return {**POINT, "data": None, "parameters": {"binary_data_size": size}, **changes}


def test_server_metadata_is_at_both_addresses(http):
    assert http.get("/v2").json() == http.get("/v2/").json()
    assert http.get("/v2/health/ready").json() == {"live": True, "ready": True}


@pytest.mark.parametrize("name", examples.NAMES)
def test_metadata_describes_what_is_taken_and_given(http, name):
    metadata = http.get(f"/v2/models/{name}").json()
    inputs = [
        tensor(each["name"], np.ones([2, *each["shape"][1:]], int).tolist(), each["datatype"])
        for each in metadata["inputs"]
    ]
    outputs = [{"name": each["name"]} for each in metadata["outputs"]]

    reply = http.post(
        f"/v2/models/{name}/infer", json={"inputs": inputs, "outputs": outputs}
    ).json()

    for said, given in zip(metadata["outputs"], reply["outputs"], strict=True):
        assert (said["name"], said["datatype"]) == (given["name"], given["datatype"])
        assert all(a in (-1, b) for a, b in zip(said["shape"], given["shape"], strict=True))
        assert len(given["data"]) == np.prod(given["shape"]) > 0


def test_every_layout_of_the_same_rows_gets_the_same_reply(http):
    layouts = [
        [tensor("any name", [[1, 0], [0, 1]], "INT8")],
        [{**tensor("x", [[1, 0], [0, 1]], "FP16"), "data": [1, 0, 0, 1]}],
        [tensor("y", [0, 1]), tensor("x", [[1], [0]]), tensor("unused", [5, 5])],
        [tensor("x", ["1", "0"], "BYTES"), tensor("y", [False, True], "BOOL")],
    ]
    replies = [http.post(MOONS, json={"inputs": inputs, "id": "a"}).json() for inputs in layouts]

    assert all(reply == replies[0] for reply in replies)
    assert (
        replies[0]["outputs"][0]["data"]
        == examples.load("moons").predict([[1, 0], [0, 1]]).tolist()
    )
    assert replies[0]["id"] == "a"
    assert json.loads(replies[0]["parameters"]["classes"]) == ["lower", "upper"]


def test_an_outputs_own_choice_of_binary_beats_the_requests(http):
    outputs = [{"name": "label", "parameters": {"binary_data": False}}, {"name": "probabilities"}]
    body = {"inputs": [POINT], "outputs": outputs, "parameters": {"binary_data_output": True}}

    reply = http.post(MOONS, json=body)

    length = int(reply.headers[LENGTH])
    label, probabilities = json.loads(reply.content[:length])["outputs"]
    assert len(label["data"]) == 1 and probabilities["parameters"] == {"binary_data_size": 8}
    assert np.frombuffer(reply.content[length:], "<f4").sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("message", "tail", "words"),
    [
        ([], b"", "the body: Input should be a valid dictionary"),
        ({}, b"", "inputs: Field required"),
        ({"inputs": []}, b"", "at least 1 item"),
        ({"inputs": [POINT], "id": 5}, b"", "id: Input should be a valid string"),
        ({"inputs": [POINT, POINT]}, b"", "twice"),
        ({"inputs": [{**POINT, "datatype": "STRING"}]}, b"", "inputs.0.datatype"),
        ({"inputs": [{**POINT, "shape": [-1, 2]}]}, b"", "inputs.0.shape.0"),
        ({"inputs": [{**POINT, "shape": [2, 2]}]}, b"", "do not fill"),
        ({"inputs": [{**POINT, "data": [1, "a"]}]}, b"", "input 'in': could not convert"),
        ({"inputs": [tensor("in", [[1, 2, 3]])]}, b"", "the model takes 2"),
        ({"inputs": [tensor("x", [1])]}, b"", "'y' is missing"),
        ({"inputs": [tensor("x", [1]), tensor("y", [1, 2])]}, b"", "different numbers of rows"),
        ({"inputs": [POINT], "outputs": [{"name": "lable"}]}, b"", "did you mean 'label'"),
        ({"inputs": [POINT], "outputs": [{"name": "attributions"}]}, b"", "no output"),
        ({"inputs": [binary(16)]}, bytes(15), "15 bytes follow"),
        ({"inputs": [binary(16)]}, bytes(17), "belong to no input"),
        ({"inputs": [binary(8)]}, bytes(8), "need 16"),
        ({"inputs": [binary(8, datatype="BYTES")]}, b"\xff" * 8, "length-prefixed"),
        ({"inputs": [binary(9, datatype="BYTES")]}, b"\1\0\0\0\xff\0\0\0\0", "column 'x'"),
        ({"inputs": [binary(16)]}, np.array([1, np.inf]).tobytes(), "infinity"),
    ],
)
def test_a_bad_request_is_told_why(http, message, tail, words):
    head = json.dumps(message).encode()
    reply = http.post(MOONS, content=head + tail, headers={LENGTH: str(len(head))})
    assert words in refusal(reply, 400)


@pytest.mark.parametrize("length", ["-1", "1000", "two", "9" * 5000])
def test_a_bad_framing_header_is_told_why(http, length):
    assert LENGTH in refusal(http.post(MOONS, content="{}", headers={LENGTH: length}), 400)


def test_odd_fields_never_fail_the_server(http):
    odd = [None, True, 0, -1, 2**63, 1e308, "", "BYTES", "BOOL", "UINT8", "label", {}, [], [[]]]
    odd += [[0], [1], [0, 2**30, 2**30, 2**30], [0, 2], [1, 1, 2], [{}], [[1], 2], ["a", None]]
    odd += [{"binary_data_size": 0}, {"classification": 1}, {"classification": 2**62}]
    chance, statuses = random.Random(0), set()
    for name in ("diabetes", "digits", "moons"):
        good = tensor("in", examples.rows(name, 1))
        for _ in range(120):
            given = good.copy()
            asked = {"name": "value" if name == "diabetes" else "probabilities"}
            body = {"inputs": [given], "outputs": [asked]}
            for holder in chance.choices(
                [body, given, given, given, asked], k=chance.choice([1, 2])
            ):
                holder[chance.choice([*holder, "parameters"])] = chance.choice(odd)
            reply = http.post(f"/v2/models/{name}/infer", json=body)
            assert reply.status_code in (200, 400, 413), (name, body, reply.text)
            statuses.add(reply.status_code)
    assert {200, 400} <= statuses


def test_a_data_frame_from_mlservers_codec_gets_one_cell_a_row(http):
    rows = examples.rows("penguins", 3)
    rows[1]["sex"] = None
    inputs = [tensor(name, [[row[name]] for row in rows], "BYTES") for name in rows[0]]
    # This is how the codec writes a column of objects that are not all text.
    inputs[list(rows[0]).index("sex")] |= {
        "data": [json.dumps(row["sex"]) for row in rows],
        "parameters": {"content_type": "pd_json"},
    }
    body = {"inputs": inputs, "parameters": {"content_type": "pd"}}

    reply = http.post("/v2/models/penguins/infer", json=body).json()

    label, probabilities = reply["outputs"]
    assert label["shape"] == probabilities["shape"] == [3] and "warnings" not in reply["parameters"]
    assert probabilities["parameters"] == {"content_type": "pd_json"}
    expected = examples.load("penguins").predict_proba(rows)
    np.testing.assert_allclose(list(map(json.loads, probabilities["data"])), expected, atol=1e-6)
    body["outputs"] = [{"name": "probabilities", "parameters": {"content_type": "np"}}]
    (plain,) = http.post("/v2/models/penguins/infer", json=body).json()["outputs"]
    assert (plain["datatype"], plain["shape"]) == ("FP32", [3, 3])
