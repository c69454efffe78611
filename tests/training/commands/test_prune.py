import json

import numpy as np
import pandas as pd
import pytest

import softwood
from softwood_training import prune


def size(folder):
    return (folder / "1/model.onnx").stat().st_size


def error(cli, model, data):
    return json.loads(cli("evaluate", model, data, "--json").out)["log_loss"]


def test_a_pruned_bundle_is_smaller_and_data_makes_it_better(
    cli, example_models, penguins_csv, tmp_path
):
    whole, bare, fitted = example_models / "penguins", tmp_path / "bare", tmp_path / "fitted"
    assert cli("prune", whole, "--keep", 0.05, "--out", bare).code == 0
    ran = cli("prune", whole, "--keep", 0.05, "--data", penguins_csv, "--out", fitted)
    assert [line.split()[0] for line in ran.out.splitlines() if line.endswith("<")] == ["5%"]
    assert 0.03 < softwood.load(fitted).trees.gates / softwood.load(whole).trees.gates < 0.052
    assert size(fitted) < size(whole) / 3
    assert error(cli, fitted, penguins_csv) < error(cli, bare, penguins_csv)


def test_python_prunes_as_the_command_does(cli, example_models, penguins_csv, tmp_path):
    whole, table = softwood.load(example_models / "penguins"), pd.read_csv(penguins_csv)
    rows = table, table["species"]
    flags = "--max-loss", 0.02, "--validation", penguins_csv, "--out", tmp_path
    cli("prune", example_models / "penguins", *flags)
    small = prune(whole, max_loss=0.02, validation=rows)
    assert np.array_equal(small.predict_proba(table), softwood.load(tmp_path).predict_proba(table))
    fitted = prune(whole, 0.05, data=rows)
    assert fitted.nodes < whole.nodes / 4 and np.mean(fitted.predict(table) == rows[1]) > 0.95
    with pytest.raises(softwood.SoftwoodError, match=r"^`max_loss` needs rows .* give `data`"):
        prune(whole, max_loss=0.1)


def test_the_smallest_forest_within_a_loss_is_picked(cli, example_models, penguins_csv, tmp_path):
    whole = example_models / "penguins"
    ran = cli("prune", whole, "--max-loss", 0.02, "--validation", penguins_csv, "--out", tmp_path)
    rows = [line.split() for line in ran.out.splitlines()[1:-2]]
    within = [row for row in rows if float(row[2][:-1]) <= float(rows[0][2][:-1]) + 2]
    assert within[-1][-1] == "<"
    assert softwood.load(tmp_path).bundle.scores["rows"] == 344


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        *[("penguins", ["--keep", keep], "above 0 and at most 1") for keep in (0, 1.5, "nan")],
        ("penguins", [], "give either --keep"),
        ("penguins", ["--max-loss", 0.1], "give --data"),
        ("moons", ["--keep", 0.5], "only a forest can be pruned"),
    ],
)
def test_a_mistake_is_explained(cli, example_models, tmp_path, model, flags, message):
    ran = cli("prune", example_models / model, *flags, "--out", tmp_path)
    assert ran.code == 1
    assert message in ran.err


def test_a_pruned_forest_can_be_taught_but_a_taught_one_is_not_pruned(
    cli, example_models, penguins_csv, tmp_path
):
    small, taught = tmp_path / "small", tmp_path / "taught"
    cli("prune", example_models / "penguins", "--keep", 0.1, "--data", penguins_csv, "--out", small)
    assert cli("prune", small, "--keep", 0.5, "--out", small).code == 0
    for version in ("1", "2"):
        model = softwood.load(small / version)
        model.learn(row := model.sample_rows(1), ["Emperor"])
        assert model.predict(row).tolist() == ["Emperor"]
    model.save(taught)
    assert "holds lessons" in cli("prune", taught, "--keep", 0.5, "--out", small).err


def test_leaves_are_fitted_again_with_the_weights_of_training(cli, tmp_path):
    x, y = np.random.default_rng(0).normal(size=400), np.arange(400) % 2
    pd.DataFrame({"x": x, "w": 1 + 8 * y, "y": y}).to_csv(data := tmp_path / "t.csv", index=False)
    small = ["--trees=4", "--depth=2", "--epochs=5", "--sparsity=0", "--no-bins"]
    cli("train", data, "--target=y", "--weight=w", *small, "--out", tmp_path / "whole")
    cli("prune", tmp_path / "whole", "--keep=0.5", "--data", data, "--out", tmp_path / "small")
    found = softwood.load(tmp_path / "small").predict_proba(x[:, None])[:, 1]
    assert found.mean() == pytest.approx(0.9, abs=0.03)
