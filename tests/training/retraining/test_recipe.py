"""A bundle's recipe holds all that training was given, or says what it lacks."""

from dataclasses import fields

import numpy as np
import pytest

import softwood
from softwood.errors import DataError
from softwood.recipe import Recipe
from softwood_training import BoundaryTreeClassifier, SoftForestClassifier
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.forest.settings import ForestSettings
from softwood_training.retraining.plan import Plan, Request

SHARED = {"seed": 7, "device": "cuda", "effort": "best", "shift": 1, "positive": "lower"}
SHARED |= {"examples": False, "embedding": "cnn", "trees": 3, "epochs": 5}
UNUSUAL = {
    ForestSettings: SHARED
    | {"depth": 2, "gates": "mlp", "leaves": "linear", "schedule": "alternating", "sparsity": 0.0}
    | {"bins": False, "loss": "tweedie", "tweedie_power": 1.2, "exposure": "x", "interval": 0.8}
    | {"monotone": {"x": -1}, "threshold": 0.0, "class_weight": {"lower": 3.0}},
    BoundarySettings: SHARED
    | {"metric": "cosine", "standardise": False, "dimensions": 3, "width": 9, "loss": "published"}
    | {"growth": "plain", "keep_all": True, "max_children": 4, "tolerance": 0.5, "guard": False},
}
SMALL = {"trees": 2, "depth": 2, "epochs": 10, "sparsity": 0, "bins": False}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_each_setting_in_turn_comes_back(kind, example_models):
    model = softwood.load(example_models / "moons")
    for name in {each.name for each in fields(kind)} - {"public_examples"}:
        settings = kind.checked(**{name: UNUSUAL[kind][name]})
        assert vars(settings) != vars(kind()), name
        recipe = Recipe.model_validate_json(Recipe(settings=settings.recorded()).model_dump_json())
        again, dropped = Plan(recipe, kind, (), None, []).settings(recipe, model, model.classes)
        assert vars(again) == vars(settings) and not dropped, name


def test_the_files_must_be_where_and_as_they_were(trained, points, tmp_path):
    points(1, 50).to_csv(validation := tmp_path / "validation.csv", index=False)
    folder = trained(points(0, 100), "side", "--validation", validation).parent
    model, request, file = softwood.load(folder), Request(folder=folder), tmp_path / "train.csv"
    assert [(each.name, each.rows) for each in model.bundle.recipe.files] == [(str(file), 100)]
    plan = request.plan(model)
    assert (plan.paths, plan.validation) == ((file,), validation)

    file.write_text(file.read_text().replace("red", "blue"))
    validation.unlink()
    with pytest.raises(
        DataError, match=r"train.csv has changed: give DATA.*csv is gone: give --val"
    ):
        request.plan(model)
    assert not Request(folder=folder, without_original_data=True, validation=file).plan(model).paths


def test_what_an_estimator_was_given_in_memory_is_asked_for(cli, points, tmp_path):
    rows = points(0, 100)
    X, ones = rows[["x", "y"]], np.ones(100)
    forest = SoftForestClassifier(**SMALL).fit(X, rows.side, ones, times=rows.x)
    forest.save(folder := tmp_path / "m")
    ran = cli("retrain", folder, "--from", "http://127.0.0.1", "--after", "5")
    assert ran.code == 1 and all(each in ran.err for each in ("--weight", "--time", "give DATA"))

    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    ran = cli("prune", folder, "--keep=0.5", "--data", file, "--out", folder)
    assert ran.code == 1 and "sample_weight" in ran.err


def test_pruning_keeps_the_class_weights(cli, points, tmp_path):
    rows = points(0, 400).assign(
        rare=lambda rows: np.random.default_rng(1).random(400) < rows.x / 4
    )
    forest = SoftForestClassifier(**SMALL, class_weight="balanced").fit(rows[["x"]], rows.rare)
    forest.save(folder := tmp_path / "m")
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    assert cli("prune", folder, "--keep=0.7", "--data", file, "--out", folder).code == 0
    assert softwood.load(folder / "2").predict(rows).mean() > 0.3


def test_lessons_that_were_saved_as_nodes_are_not_lost_in_silence(points, tmp_path):
    rows = points(0, 50)
    tree = BoundaryTreeClassifier(embedding="none", guard=False).fit(rows[["x"]], rows.side)
    tree.partial_fit(rows[["x"]][:1], ["new"]).save(tmp_path)
    [doubt] = Request(folder=tmp_path, data=(tmp_path,)).plan(softwood.load(tmp_path)).doubts
    assert "saved as nodes" in doubt


def test_a_bundle_from_before_recipes_says_what_is_unknown(example_models, tmp_path):
    model = softwood.load(example_models.parent / "tests/released/bf79bfa/models/moons")
    with pytest.raises(DataError, match="does not record where its training rows are"):
        Request(folder=tmp_path).plan(model)
    [doubt] = Request(folder=tmp_path, data=(tmp_path,)).plan(model).doubts
    assert "class weights, sample weights or a validation file" in doubt
