"""A classifier that starts from nothing."""

import subprocess
import sys

import numpy as np
import pytest

import softwood
from boundaries import blobs, trained
from softwood.errors import UnsupportedError


def vectors(rows, seed):
    x, y = blobs(rows, seed, columns=24, classes=12, apart=3.5)
    return x, np.array([f"class {each}" for each in y])


def test_it_refuses_to_predict_until_it_is_taught_and_saves_what_it_learns(cli, tmp_path):
    assert cli("new", "--out", tmp_path, "--target", "queue", "--vectors", 24).code == 0
    model, (rows, labels) = softwood.load(tmp_path), vectors(50, 0)
    assert (model.nodes, model.describe()["classes"]) == (0, [])
    for verb in (model.predict, model.predict_proba, model.explain):
        with pytest.raises(UnsupportedError, match="not been taught"):
            verb(rows)
    assert model.learn(rows[:1], labels[:1])[0]["predicted"] is None
    assert set(model.predict(rows)) == {labels[0]}
    assert model.explain(rows[1:2])[0]["paths"][0]["steps"][-1]["label"] == labels[0]
    model.learn(rows[1:], labels[1:])
    again = softwood.load(model.save(tmp_path))
    assert again.predict(rows).tolist() == labels.tolist()
    assert [node["parent"] for node in again.list_nodes(0, 3)] == [None, 0, 0]


@pytest.mark.parametrize("start", ["nothing", "two rows"])
def test_probabilities_and_unusualness_mean_something(start, cli, tmp_path):
    (rows, labels), (probes, truth) = vectors(600, 0), vectors(1000, 1)
    cli("new", "--out", tmp_path, "--target", "queue", "--vectors", 24)
    model = softwood.load(tmp_path)
    if start == "two rows":
        model = trained(rows[:2], labels[:2], metric="cosine", trees=20)
    model.learn(rows, labels)
    accuracy = np.mean(model.predict(probes) == truth)
    assert accuracy > 0.85
    assert model.predict_proba(probes).max(axis=1).mean() == pytest.approx(accuracy, abs=0.08)
    assert 35 < np.median(model.unusualness(probes)) < 65
    assert np.median(model.unusualness(-probes)) > 75


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "one of --vectors"),
        (["--vectors", 3, "--photos"], "one of --vectors"),
        (["--vectors", 3, "--encoder", "x"], "ready-made"),
        (["--text", "body,queue"], "name of their own"),
    ],
)
def test_flags_that_make_no_sense_leave_nothing(cli, tmp_path, flags, message):
    ran = cli("new", "--out", tmp_path / "model", "--target", "queue", *flags)
    assert (ran.code, message in ran.err, list(tmp_path.iterdir())) == (1, True, [])


def test_vectors_need_no_training_extra(tmp_path):
    hidden = "import sys; sys.modules.update(torch=None, onnx=None, sklearn=None)"
    script = f"{hidden}; from softwood.cli import main; main()"
    flags = ["new", "--out", tmp_path, "--target", "y", "--vectors", "3"]
    subprocess.run([sys.executable, "-c", script, *flags], check=True)
    assert softwood.load(tmp_path).columns == ["x0", "x1", "x2"]
