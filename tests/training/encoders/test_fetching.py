import json
import os
import shutil
import socket
import subprocess
import sys

import onnx
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

from encoders import photos
from softwood.data.encoders import GRAPH
from softwood.data.images import open_picture
from softwood.errors import SettingError
from softwood_training.encoders.fetching import prepare_encoder


def configured(**changes):
    def change(folder):
        file = folder / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    return change


def without_a_layer(folder):
    weights = safetensors.numpy.load((folder / "model.safetensors").read_bytes())
    kept = {name: each for name, each in weights.items() if "intermediate" not in name}
    safetensors.numpy.save_file(kept, folder / "model.safetensors", {"format": "pt"})


def with_a_module(folder):
    steps = [{"path": "", "type": "a.Transformer"}, {"path": "1", "type": "a.LSTM"}]
    (folder / "modules.json").write_text(json.dumps(steps))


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
        (with_a_module, "LSTM module is not supported"),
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


def test_an_image_models_published_graph_is_used(photo_folder, tmp_path):
    exported = prepare_encoder(photo_folder, "photo")[0]
    graph = onnx.load_model_from_string(exported[GRAPH])
    names = {"input": "pixel_values", "output": "pooler_output"}
    for node in graph.graph.node:
        node.input[:] = [names.get(each, each) for each in node.input]
        node.output[:] = [names.get(each, each) for each in node.output]
    graph.graph.input[0].name, graph.graph.output[0].name = names.values()
    folder = shutil.copytree(photo_folder, tmp_path / "model")
    (folder / "model.safetensors").unlink()
    onnx.save(graph, folder / "model.onnx")

    picture = open_picture(photos(1)[0][0])
    assert_allclose(prepare_encoder(folder, "photo")[0].load()(picture), exported.load()(picture))


def test_without_the_hub_a_download_serves_and_a_new_name_leaves_nothing(text_folder, tmp_path):
    snapshot = tmp_path / "hub/models--someone--tiny/snapshots" / ("a" * 40)
    shutil.copytree(text_folder, snapshot)
    program = """
from softwood.cli import main
import sys
for name in ("tiny", "other"):
    sys.argv = f"softwood new --target y --text x --encoder someone/{name} --out {name}".split()
    try:
        main()
    except SystemExit as stopped:
        print(stopped.code)
"""
    with socket.socket() as closed:  # bound and not listening, so it refuses
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "NO_PROXY": "*"}
        environment = os.environ | hub | {"HF_HUB_CACHE": str(tmp_path / "hub")}
        command = [sys.executable, "-c", program]
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    first, second = ran.stdout.splitlines()[-2:]
    assert first == "0" != second
    assert "revision aaaaaaaaaaaa" in ran.stderr
    assert "cannot download the encoder 'someone/other'" in ran.stderr.splitlines()[-1]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["hub", "tiny"]
