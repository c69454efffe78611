"""The loop on text and photos, against a server: new, teach, export, train again."""

import base64
import shutil
import struct

import numpy as np
import pandas as pd
import pytest

import softwood
from encoders import photos, tickets, tiny_photo_encoder, tiny_text_encoder
from server import Server, eventually
from softwood.data.encoders import PhotoEncoder, TextEncoder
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
def test_retraining_embeds_each_row_once(server, kind, tmp_path, cli, monkeypatch):
    name, embedded = f"retrained-{kind}", []
    shutil.copytree(server.models / kind / "1", tmp_path / name / "1")
    folder = (tmp_path / name).rename(server.models / name)
    embed, look = TextEncoder.embed, PhotoEncoder.__call__
    monkeypatch.setattr(TextEncoder, "embed", lambda e, t: embedded.extend(t) or embed(e, t))
    monkeypatch.setattr(PhotoEncoder, "__call__", lambda e, p: embedded.append(p) or look(e, p))

    def kept_after_a_round():
        embedded.clear()
        ran = cli("retrain", folder, "--from", server.url, "--epochs=1")
        assert not ran.code, ran.err
        [file] = folder.glob(".embeddings-*")
        return np.load(file)

    rows, labels = zip(*dict(zip(*examples(kind, 20, 0), strict=True)).items(), strict=True)
    with softwood.Client(server.url) as client:
        eventually(lambda: name in [each["name"] for each in client.models()])
        client.teach(name, rows[:-1], labels[:-1], ids=list(map(str, range(len(rows) - 1))))
        first = kept_after_a_round()
        assert len(embedded) == len(rows) - 1
        client.teach(name, rows[-1:], labels[-1:])
        client.delete(name, "0")
        second = kept_after_a_round()
    assert len(embedded) == 1 and np.array_equal(first[1:], second[:-1])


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
