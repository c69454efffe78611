"""The Python of docs/model-review.md runs as written."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence, permutation_importance

import softwood

PAGE = Path(__file__).parents[3] / "docs/model-review.md"


@pytest.mark.filterwarnings("ignore:::mlflow")
def test_intervals_inspection_and_mlflow(example_models, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    shutil.copy(example_models / "penguins.csv", "models")
    names = {}
    exec("".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.S | re.M)), names)
    forest, X, y = names["forest"], names["X"], names["y"]
    assert np.array_equal(names["predictions"], forest.predict(X))
    assert np.mean((names["low"] <= y) & (y <= names["high"])) > 0.85
    assert forest.feature_importances_.sum() == pytest.approx(1)
    assert np.corrcoef(forest.feature_importances_, names["importance"])[0, 1] > 0.7


def test_scikit_learn_inspects_a_loaded_classifier(example_models):
    model, rows = (
        softwood.load(example_models / "penguins"),
        pd.read_csv(example_models / "penguins.csv").dropna(),
    )
    labels = rows.pop("species")
    for scoring in (None, "neg_log_loss"):
        found = permutation_importance(model, rows, labels, scoring=scoring, random_state=0)
        assert rows.columns[found.importances_mean.argmax()] == "bill_length_mm"
    curves = partial_dependence(model, rows, ["island"], categorical_features=["island"])["average"]
    assert curves[:, 0] == pytest.approx(model.predict_proba(rows.assign(island="Biscoe")).mean(0))
