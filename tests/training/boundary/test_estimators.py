import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import softwood
from boundaries import blobs
from softwood.errors import DataError
from softwood_training import BoundaryTreeClassifier, BoundaryTreeRegressor

X, Y = blobs(300, apart=4)
NAMES = np.array(["b", "d", "f"])


@pytest.mark.parametrize("kind", [BoundaryTreeClassifier, BoundaryTreeRegressor])
def test_scikit_learns_own_checks(kind):
    results = check_estimator(kind(embedding="none"), on_skip=None, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    # Repeating a row, where a weight would do, changes the random order of insertion.
    assert list(failed) == ["check_sample_weight_equivalence_on_dense_data"], failed
    assert sum(each["status"] == "passed" for each in results) > 50


def test_a_forest_of_many_classes_ties_at_most_two():
    random = np.random.default_rng(0)
    labels = random.integers(0, 25, 2500)
    rows = 2 * random.normal(size=(25, 6))[labels] + random.normal(size=(2500, 6))
    forest = BoundaryTreeClassifier(embedding="none", trees=10).fit(rows[500:], labels[500:])

    shares = forest.predict_proba(rows[:500])

    best = shares.max(axis=1)
    assert ((shares > 0.999 * best[:, None]).sum(axis=1) > 2).sum() == 0
    assert best.mean() == pytest.approx(
        (forest.predict(rows[:500]) == labels[:500]).mean(), abs=0.05
    )


def test_a_frame_with_categories_and_gaps_trains_transforms_and_saves(tmp_path):
    frame = pd.DataFrame({"size": X[:, 0], "colour": np.array(["red", "red", "blue"])[Y]})
    frame.loc[::30, "colour"] = frame.loc[::45, "size"] = None
    tree = BoundaryTreeClassifier(width=32, dimensions=5, epochs=30).fit(frame, NAMES[Y])
    assert tree.score(frame, NAMES[Y]) > 0.9
    assert tree.set_output(transform="pandas").transform(frame).shape == (300, 5)
    loaded = softwood.load(tree.save(tmp_path))
    np.testing.assert_array_equal(loaded.predict(frame), tree.predict(frame))


def test_it_works_inside_a_pipeline_and_a_search():
    pipeline = make_pipeline(BoundaryTreeClassifier(width=16, epochs=10), LogisticRegression())
    search = GridSearchCV(pipeline, {"boundarytreeclassifier__dimensions": [2, 4]}, cv=2).fit(X, Y)
    assert search.best_score_ > 0.9


def test_partial_fit_takes_a_new_class_in_sorted_order_and_it_survives_pickling(tmp_path):
    tree = BoundaryTreeClassifier(width=16, epochs=5).fit(X, NAMES[Y])
    rows = blobs(3, seed=1)[0]
    tree = pickle.loads(pickle.dumps(tree.partial_fit(rows, ["e", "a", "f"])))
    assert tree.classes_.tolist() == ["a", "b", "d", "e", "f"]
    assert tree.predict(rows).tolist() == ["e", "a", "f"]
    assert tree.predict_proba(rows).argmax(axis=1).tolist() == [3, 0, 4]
    assert softwood.load(tree.save(tmp_path)).predict(rows).tolist() == ["e", "a", "f"]


@pytest.mark.parametrize("embedding", ["none", "mlp"])
def test_a_stream_may_start_with_a_single_row(embedding):
    tree = BoundaryTreeClassifier(embedding=embedding, epochs=1, width=16)
    for row, label in zip(X[:50], Y, strict=False):
        tree.partial_fit([row], [label], classes=[0, 1, 2, 3])
        assert tree.predict([row]).tolist() == [label]
    assert tree.predict_proba(X).shape == (300, 4)
    with pytest.raises(DataError, match="not among"):
        BoundaryTreeClassifier().partial_fit(X, Y, classes=[0, 1])


def test_partial_fit_corrects_a_regressor():
    tree = BoundaryTreeRegressor(embedding="none", tolerance=0.1).partial_fit(X, X[:, :2])
    tree.partial_fit(X[:2], [[50, 60], [70, 80]])
    assert tree.predict(X[:2]).tolist() == [[50, 60], [70, 80]]
