import json
import os
import shutil

import numpy as np
import onnx
import pytest
import safetensors.numpy
from huggingface_hub import constants
from numpy.testing import assert_allclose

from encoders import photos, tiny_photo_encoder, tiny_text_encoder
from softwood.data.encoders import GRAPH, shared
from softwood.data.images import open_picture
from softwood.errors import SettingError
from softwood_training.encoders import convert, prepare_encoder


def configured(**changes):
    def change(folder):
        file = folder / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    return change


def without_a_layer(folder):
    weights = safetensors.numpy.load((folder / "model.safetensors").read_bytes())
    kept = {name: each for name, each in weights.items() if "intermediate" not in name}
    safetensors.numpy.save_file(kept, folder / "model.safetensors", {"format": "pt"})


def with_file(name, content):
    return lambda folder: (folder / name).write_text(json.dumps(content))


def with_modules(*types):
    steps = [{"path": "", "type": each} for each in ("sentence_transformers.Transformer", *types)]
    return with_file("modules.json", steps)


def with_a_pickle_beside_a_graph(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    (folder / "model.onnx").touch()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "cannot be used"),
        (lambda f: [each.unlink() for each in f.glob("tokenizer*")], "no tokenizer"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "pickle"),
        (lambda f: os.truncate(f / "model.safetensors", 5000), "cannot be used"),
        (configured(auto_map={"AutoModel": "own.Model"}), "code of its own"),
        (configured(model_type="unheard-of"), "code of its own"),
        (configured(architectures=["BertLMHeadModel"]), "writes text"),
        (configured(is_encoder_decoder=True), "writes text"),
        (without_a_layer, "weights lack encoder.layer.0.intermediate"),
        (with_modules("sentence_transformers.LSTM"), "LSTM module is not supported"),
        (with_modules("own.Pooling"), "own.Pooling module is not supported"),
        (with_a_pickle_beside_a_graph, "model.onnx may be older than its pytorch_model.bin"),
        (with_file("adapter_config.json", {}), "merge the adapter"),
        (with_file("tokenizer_config.json", {"truncation_side": "left"}), "truncation_side"),
        (with_file("sentence_bert_config.json", {"config_args": {"a": 1}}), "setting config_args"),
        (with_file("config_sentence_transformers.json", {"model_type": "Sparse"}), "model_type"),
    ],
)
def test_a_model_that_is_no_encoder_gets_one_line(text_folder, tmp_path, damage, message):
    damage(folder := shutil.copytree(text_folder, tmp_path / "model"))
    with pytest.raises(SettingError, match=message) as raised:
        prepare_encoder(folder, "text")
    assert "\n" not in str(raised.value)


def test_the_kinds_are_not_mixed_up(text_folder, photo_folder, example_models):
    with pytest.raises(SettingError, match="takes no pictures"):
        prepare_encoder(text_folder, "photo")
    with pytest.raises(SettingError, match="a model of pictures"):
        prepare_encoder(photo_folder, "text")
    with pytest.raises(SettingError, match="has no text encoder"):
        prepare_encoder(example_models / "penguins", "text")


def test_a_path_that_is_missing_is_not_looked_up(tmp_path):
    with pytest.raises(SettingError, match="neither a folder nor a name"):
        prepare_encoder(tmp_path / "absent", "text")


def test_a_folders_name_and_licence_are_recorded(text_folder):
    origin = prepare_encoder(text_folder, "text")[0].origin
    assert origin == {"name": "tiny-text", "revision": None, "licence": "mit"}


def publish(graph, file, *names):
    """Save an exported graph, with the names that a published one has."""
    while graph.graph.node[-1].output[0].startswith("softwood/pooling"):
        graph.graph.node.pop()
    names = dict(zip(["input", "output"], names, strict=True))
    for node in graph.graph.node:
        node.input[:] = [names.get(each, each) for each in node.input]
        node.output[:] = [names.get(each, each) for each in node.output]
    graph.graph.input[0].name, graph.graph.output[0].name = names.values()
    graph.graph.output[0].type.tensor_type.ClearField("shape")
    file.parent.mkdir(exist_ok=True)
    onnx.save(graph, file)


@pytest.mark.parametrize("kind", ["text", "photo"])
def test_a_published_graph_is_used_only_where_there_are_no_weights(kind, tmp_path):
    make, given, names = {
        "text": (tiny_text_encoder, ["my parcel is late"], ("input_ids", "last_hidden_state")),
        "photo": (
            tiny_photo_encoder,
            open_picture(photos(1)[0][0]),
            ("pixel_values", "image_embeds"),
        ),
    }[kind]

    def encoder():
        return shared(convert(str(tmp_path), kind, rounding=False))

    make(tmp_path, seed=1)
    old = encoder()
    make(tmp_path, seed=2)
    new = encoder()
    assert np.abs(new.load()(given) - old.load()(given)).max() > 0.1
    publish(onnx.load_model_from_string(old[GRAPH]), tmp_path / "onnx/model.onnx", *names)
    assert_allclose(encoder().load()(given), new.load()(given), atol=1e-6)
    (tmp_path / "model.safetensors").unlink()
    assert_allclose(encoder().load()(given), old.load()(given), atol=1e-6)


def test_an_image_models_truncate_dim_is_followed(photo_folder, tmp_path):
    folder = shutil.copytree(photo_folder, tmp_path / "model")
    with_file("config_sentence_transformers.json", {"truncate_dim": 5})(folder)
    picture = open_picture(photos(1)[0][0])
    whole, cut = (
        prepare_encoder(each, "photo")[0].load()(picture) for each in (photo_folder, folder)
    )
    assert_allclose(cut, whole[:5] / np.linalg.norm(whole[:5]), atol=1e-6)


def test_without_the_hub_a_download_serves_and_a_new_name_leaves_nothing(
    text_folder, tmp_path, cli, monkeypatch
):
    shutil.copytree(text_folder, tmp_path / "hub/models--someone--tiny/snapshots" / ("a" * 40))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    new = ["new", "--target", "y", "--text", "x"]
    cached, absent = (
        cli(*new, "--encoder", f"someone/{name}", "--out", tmp_path / name)
        for name in ("tiny", "other")
    )
    assert cached.code == 0 and "revision aaaaaaaaaaaa" in cached.err
    assert absent.code and "cannot download the encoder 'someone/other'" in absent.err
    assert sorted(each.name for each in tmp_path.iterdir()) == ["hub", "tiny"]
