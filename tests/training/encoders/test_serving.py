"""The loop on text and photos, against a server: new, teach, export, train again."""

import base64
import struct

import pandas as pd
import pytest

import softwood
from encoders import photos, tickets, tiny_photo_encoder, tiny_text_encoder
from server import Server, eventually
from softwood_training.cli.new import blank_bundle, encoded_schema
from softwood_training.encoders import prepare_encoder

COLUMNS = {"text": "body", "photo": "image"}


@pytest.fixture(scope="module")
def server(text_folder, photo_folder, tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    for kind, folder in {"text": text_folder, "photo": photo_folder}.items():
        schema = encoded_schema([COLUMNS[kind]], kind, *prepare_encoder(folder, kind))
        blank_bundle(schema, "label").save(models / kind)
    with Server(models) as running:
        yield running


def examples(kind, count, seed):
    if kind == "text":
        return tickets(count, seed)
    files, labels = photos(count, seed)
    return [base64.b64encode(each).decode() for each in files], labels


def infer(server, kind, cell):
    """Over /v2, in binary, as a Triton client sends a string or a file."""
    content = cell.encode() if kind == "text" else base64.b64decode(cell)
    content = struct.pack("<I", len(content)) + content
    header = (
        f'{{"inputs": [{{"name": "{COLUMNS[kind]}", "datatype": "BYTES", "shape": [1], '
        f'"parameters": {{"binary_data_size": {len(content)}}}}}]}}'
    )
    sizes = {"Inference-Header-Content-Length": str(len(header))}
    body = header.encode() + content
    reply = server.client.post(f"/v2/models/{kind}/infer", content=body, headers=sizes)
    return reply.json()["outputs"][0]["data"][0]


@pytest.mark.parametrize("kind", COLUMNS)
def test_lessons_keep_their_content_for_another_encoder(server, kind, tmp_path, cli):
    (rows, labels), (others, expected) = examples(kind, 30, 0), examples(kind, 6, 1)
    with softwood.Client(server.url) as client:
        client.teach(kind, rows, labels, source="desk")
        assert client.predict(kind, others).tolist() == expected
        assert infer(server, kind, others[1]) == expected[1]
        (explanation,) = client.explain(kind, others[:1])
        shown = explanation["lessons"][0]["row"]
        if kind == "text":
            assert shown["body"] in rows
            assert explanation["words"]
        else:
            assert shown.startswith("data:image/jpeg;base64,")

        export = client.export(kind, tmp_path)
        exported = pd.read_csv(export)
        assert exported[COLUMNS[kind]].tolist() == rows
        assert set(exported.source) == {"desk"}
        assert exported.taught_at.notna().all()

        # This lesson is in no file, so only the server can embed it again.
        client.teach(kind, others[:1], ["odd"])
        if kind == "text":
            flags = ["--text", "body", "--encoder", tiny_text_encoder(tmp_path / "next", 1, 32)]
        else:
            flags = ["--photos", "--encoder", tiny_photo_encoder(tmp_path / "next", 1)]
        flags += ["--target", "label", "--model", "boundary", "--epochs", 5]
        flags += ["--out", server.models / kind]
        ran = cli("train", export, *flags)
        assert not ran.code, ran.err

        def answers_throughout():
            described = client.describe(kind)
            assert client.predict(kind, others[:2]).tolist() == ["odd", expected[1]]
            return described["version"] == 2 and described

        (column,) = eventually(answers_throughout, 120)["columns"]
        assert column["encoder"]["name"] == "next"
