"""scikit-learn's inspection tools take a loaded model for a fitted estimator."""

import pandas as pd
import pytest
from sklearn.inspection import partial_dependence, permutation_importance

import softwood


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
