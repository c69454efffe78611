"""An estimator takes any library's frame, and its model reads that frame's files."""

import json
import logging
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from softwood.errors import DataError
from softwood_training import BoundaryTreeClassifier, SoftForestClassifier


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    paid, late = random.random((2, 80)) < 0.5
    columns = {
        "paid": paid,
        "late": pd.to_timedelta(late * 36, "h"),
        "n": random.integers(3, size=80),
    }
    frame = pd.DataFrame({**columns, "y": paid ^ late}).convert_dtypes()
    frame.loc[::9, "n"] = None
    return frame


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_model_of_a_frame_scores_that_frames_csv(library, frame, tmp_path, cli):
    X, y = library(frame.drop(columns="y")), library(frame)["y"]
    fitted = BoundaryTreeClassifier(embedding="none").fit(X, y)
    assert [each.type for each in fitted.model_.schema.columns] == ["flag", "duration", "number"]
    assert list(map(repr, fitted.model_.classes)) == ["False", "True"]
    error = np.mean(fitted.predict(X) != frame["y"].to_numpy(bool))
    frame.rename(columns={"y": fitted.model_.target_schema.targets[0]}).to_csv(
        tmp_path / "rows.csv"
    )
    ran = cli("evaluate", fitted.save(tmp_path / "model"), tmp_path / "rows.csv", "--json")
    assert json.loads(ran.out)["error"] == error < 0.1


@pytest.mark.parametrize("labels", [[0, 1], [2024, 2023], [0.5, 1.5]])
def test_a_frame_whose_labels_are_numbers_is_predicted_from_its_csv(labels, tmp_path, cli):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=labels)
    fitted = BoundaryTreeClassifier(embedding="none").fit(X, np.where(X.sum(axis=1) > 0, "a", "b"))
    model = fitted.save(tmp_path / "model")
    for index in (True, False):
        X.to_csv(tmp_path / "rows.csv", index=index)
        assert cli("predict", model, tmp_path / "rows.csv").out.split()[1:] == [*fitted.predict(X)]


def test_a_missing_label_is_named(frame):
    frame.loc[4, "y"] = None
    with pytest.raises(DataError, match="y has no label in row 5"):
        BoundaryTreeClassifier().fit(frame.drop(columns="y"), frame["y"])


@pytest.mark.parametrize("tags", [["a", "b"], ("a",), {"a"}, np.array(["a", "b"])])
def test_a_list_of_tags_is_no_label(frame, tags):
    labels = pd.Series([*frame["y"][:4], tags, *frame["y"][5:]])
    with pytest.raises(DataError, match="row 5: a row has one label"):
        BoundaryTreeClassifier().fit(frame.drop(columns="y"), labels)


def test_a_leak_is_logged(frame, caplog):
    with caplog.at_level(logging.WARNING, "softwood"):
        BoundaryTreeClassifier(embedding="none").fit(frame, frame["y"].rename("target"))
    assert "'y' all but gives away the target 'target'" in caplog.text


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({"seed": 5, "random_state": 3}, {}, "seed or random_state"),
        ({"seed": 5, "random_state": np.random.RandomState(0)}, {}, "seed or random_state"),
        ({}, {"groups": np.arange(80), "times": np.arange(80)}, "groups or times"),
        ({}, {"sample_weight": -np.ones(80)}, "no negative weight"),
    ],
)
def test_what_would_be_ignored_is_refused(settings, given, message, frame):
    with pytest.raises(ValueError, match=message):
        BoundaryTreeClassifier(**settings).fit(frame[["paid", "late"]], frame["y"], **given)


def test_classes_cannot_be_declared_after_fitting(frame):
    X, y = frame[["paid", "late"]], np.where(frame["y"], "yes", "no")
    fitted = BoundaryTreeClassifier(embedding="none", seed=5, random_state=5).fit(X, y)
    assert fitted.partial_fit(X[:1], y[:1], classes=["no", "yes"]).bundle_.settings["seed"] == 5
    with pytest.raises(ValueError, match="`classes` holds 'maybe'"):
        fitted.partial_fit(X[:1], y[:1], classes=["maybe", "no", "yes"])


def test_without_a_seed_each_fit_draws_one_from_numpy(frame, unseeded):
    def seed(**given):
        tree = BoundaryTreeClassifier(embedding="none", **given)
        return tree.fit(frame[["paid", "late"]], frame["y"]).bundle_.settings["seed"]

    np.random.seed(0)
    first, second = seed(), seed()
    np.random.seed(0)
    assert (seed(seed=0), seed(random_state=7), seed()) == (0, 7, first) and first != second


@pytest.mark.parametrize("columns", ["n", ["n"], [1], np.array([1])])
def test_numbers_can_be_read_as_categories(columns, frame):
    X = frame[["paid", "n"]].astype({"n": float})
    fitted = BoundaryTreeClassifier(embedding="none", categorical=columns).fit(X, frame["y"])
    assert sorted(fitted.model_.schema.columns[1].categories) == ["0", "1", "2"]
    assert np.array_equal(fitted.predict(X), fitted.predict(frame[["paid", "n"]]))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SoftForestClassifier(depth=0), "^`depth` cannot be 0"),
        (SoftForestClassifier(effort="--fast"), "^`effort` cannot be '--fast'"),
        (SoftForestClassifier(interval=0.9), "^`interval` is for .*: use a regressor"),
        (SoftForestClassifier(tweedie_power=1.2), "^`tweedie_power` needs loss='tweedie'$"),
        (BoundaryTreeClassifier(embedding="none", examples=False), "^examples=False .*='none',"),
        (BoundaryTreeClassifier(categorical=[True, False]), "not as a mask"),
        (BoundaryTreeClassifier(categorical="paiid"), "did you mean 'paid'"),
    ],
)
def test_errors_name_parameters(estimator, message, frame):
    with pytest.raises(ValueError, match=message):
        estimator.fit(frame[["paid", "late"]], frame["y"])


def test_a_stray_cell_is_told_of_no_flag():
    X = pd.DataFrame({"size": [*map(str, range(199)), "big"]})
    with pytest.raises(DataError, match=r"row 200\. Correct .* categorical=\['size'\]$"):
        BoundaryTreeClassifier().fit(X, np.arange(200) % 2)


@pytest.mark.parametrize("kind", [BoundaryTreeClassifier, SoftForestClassifier])
def test_the_docstring_has_every_parameter_and_no_flag(kind):
    assert re.findall(r"^(\w+) : default=.*\n    \S", kind.__doc__, re.M) == [*kind().get_params()]
    assert not re.search("--[a-z]", kind.__doc__)


def test_progress_is_shown_on_request_and_then_wiped(frame, capsys):
    for verbose in (None, True):
        SoftForestClassifier(effort="quick", verbose=verbose).fit(frame[["paid"]], frame["y"])
        lines = capsys.readouterr().err.split("\r")
        assert any("%" in line for line in lines) == bool(verbose)
        assert not "".join(lines[-2:]).strip()
