"""An estimator takes any library's frame, and its model reads that frame's files."""

import json
import logging

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from softwood.errors import DataError
from softwood_training import BoundaryTreeClassifier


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


def test_a_missing_label_is_named(frame):
    frame.loc[4, "y"] = None
    with pytest.raises(DataError, match="y has no label in row 5"):
        BoundaryTreeClassifier().fit(frame.drop(columns="y"), frame["y"])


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
