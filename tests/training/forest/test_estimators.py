import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import softwood
from forest_tables import QUICK, curved
from softwood.errors import SettingError
from softwood_training import SoftForestClassifier, SoftForestRegressor

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "a repeated row falls into several batches and folds, and a weighted row into one"
    ),
}
SMALL = QUICK | {"trees": 4, "depth": 2}


@pytest.mark.parametrize("kind", [SoftForestClassifier, SoftForestRegressor])
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(**SMALL), on_skip=None, on_fail=None)
    failed = {
        each["check_name"]: each["exception"] for each in results if each["status"] == "failed"
    }
    assert failed.keys() == EXPECTED_FAILURES.keys(), failed
    assert sum(each["status"] == "passed" for each in results) > 50


def test_a_frame_with_text_and_gaps_is_saved_and_loaded(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"size": random.normal(size=300), "kind": random.choice(["a", "b", None], 300)}
    )
    labels = np.where((frame["size"] > 0) ^ (frame["kind"] == "a"), "yes", "no")
    frame.loc[:5, "size"] = np.nan
    forest = SoftForestClassifier(**QUICK).fit(frame, labels)
    assert forest.score(frame, labels) > 0.9
    model = softwood.load(forest.save(tmp_path))
    assert model.predict(frame[["kind", "size"]]).tolist() == forest.predict(frame).tolist()


def test_a_grid_search_over_a_pipeline():
    data = curved("values")
    pipeline = make_pipeline(StandardScaler(), SoftForestRegressor(**QUICK))
    search = GridSearchCV(pipeline, {"softforestregressor__epochs": [1, 20]}, cv=2)
    assert search.fit(data.values, data.labels).best_params_ == {"softforestregressor__epochs": 20}
    assert search.predict(data.values).shape == data.labels.shape


@pytest.mark.parametrize(
    ("class_weight", "wanted"), [(None, 0.2), ("balanced", 0.5), ({"b": 16}, 0.8)]
)
def test_class_weights(class_weight, wanted):
    rows, labels = np.ones((500, 1)), np.repeat(["a", "b"], [400, 100])
    forest = SoftForestClassifier(**QUICK, class_weight=class_weight).fit(rows, labels)
    assert forest.predict_proba(rows[:1])[0, 1] == pytest.approx(wanted, abs=0.03)


@pytest.mark.parametrize("wrong", [{"depth": 0}, {"leaves": "cubic"}, {"class_weight": {0: -1}}])
def test_parameters_are_checked_at_fit(wrong):
    with pytest.raises(SettingError):
        SoftForestClassifier(**wrong).fit([[0], [1]], [0, 1])


def test_validation_is_by_group_by_time_or_on_given_rows():
    rows = np.random.default_rng(0).normal(size=(100, 2))

    def validated(**how):
        return SoftForestRegressor(**SMALL).fit(rows, rows[:, 0], **how).bundle_.scores["rows"]

    assert validated(groups=np.repeat(["a", "b"], 50)) == 50
    assert validated(times=np.arange(100) >= 93) == 7
    assert validated(validation=(rows[:11], rows[:11, 0])) == 11
