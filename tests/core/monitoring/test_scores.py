import numpy as np
import pytest
from sklearn import metrics

from softwood.data.dataset import Dataset
from softwood.labels import TargetSchema
from softwood.monitoring.scores import Scorer, validation_scores
from softwood.schema import Schema


def dataset(target_schema, labels, weights=None):
    return Dataset(Schema(), target_schema, np.empty((len(labels), 0)), labels, weights)


def full_scores(data, outputs, chosen, **settings):
    """In parts of 30 rows, as a long file comes."""
    tally = Scorer(data.target_schema, **settings)
    for rows in (slice(start, start + 30) for start in range(0, len(data), 30)):
        tally.add(data.take(rows), outputs[rows], None if chosen is None else chosen[rows])
    return tally.scores()


def test_a_ranking_too_long_to_keep_is_rounded_closely():
    random = np.random.default_rng(0)
    chance = random.random(9000)
    labels = (random.random(9000) < chance).astype(int)
    data = dataset(TargetSchema("classification", ("y",), (0, 1)), labels)
    found = full_scores(data, np.c_[1 - chance, chance], labels, exact_scores=3000)["roc_auc"]
    assert 0 < abs(found - metrics.roc_auc_score(labels, chance)) < 1e-3


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_classification_scores_agree_with_scikit_learn(classes, seed):
    random = np.random.default_rng(seed)
    labels, weights = random.integers(classes, size=200), random.random(200)
    probabilities = random.integers(1, 4, (200, classes)) + np.eye(classes)[labels]  # with ties
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    chosen = probabilities.argmax(axis=1)
    data = dataset(TargetSchema("classification", ("y",), tuple(range(classes))), labels, weights)
    scores = full_scores(data, probabilities, chosen)

    by = {"sample_weight": weights}
    ranked = (labels, probabilities[:, 1]) if classes == 2 else (np.eye(4)[labels], probabilities)
    expected = {
        "error": 1 - metrics.accuracy_score(labels, chosen, **by),
        "log_loss": metrics.log_loss(labels, probabilities, **by),
        "roc_auc": metrics.roc_auc_score(*ranked, **by),
        "average_precision": metrics.average_precision_score(*ranked, **by),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores["confusion_matrix"] == pytest.approx(
        metrics.confusion_matrix(labels, chosen, **by)
    )
    precision, recall, *_ = metrics.precision_recall_fscore_support(labels, chosen, **by)
    assert [each["precision"] for each in scores["per_class"]] == pytest.approx(precision)
    assert [each["recall"] for each in scores["per_class"]] == pytest.approx(recall)


def test_regression_scores_agree_with_scikit_learn():
    labels, outputs = np.random.default_rng(0).normal(size=(2, 50, 2))
    scores = full_scores(dataset(TargetSchema("regression", ("a", "b")), labels), outputs, None)
    assert scores["rmse"] == pytest.approx(metrics.mean_squared_error(labels, outputs) ** 0.5)
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(labels, outputs))
    assert scores["r2"] == pytest.approx(metrics.r2_score(labels, outputs))


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_weighted_scores_of_amounts_agree_with_scikit_learn(power):
    labels, outputs, weights = np.random.default_rng(0).gamma(2, size=(3, 70))
    data = dataset(TargetSchema("regression", ("y",)), labels[:, None], weights)
    both, by = (labels, outputs), {"sample_weight": weights}
    assert full_scores(data, outputs[:, None], None, power=power) == pytest.approx(
        {
            "rows": 70,
            "rmse": metrics.root_mean_squared_error(*both, **by),
            "mae": metrics.mean_absolute_error(*both, **by),
            "r2": metrics.r2_score(*both, **by),
            "deviance": metrics.mean_tweedie_deviance(*both, power=power, **by),
        }
    )


def test_a_class_that_the_model_lacks_is_an_error_and_one_class_has_no_auc():
    tally = Scorer(TargetSchema("classification", ("y",), ("a", "b")))
    data = dataset(TargetSchema("classification", ("y",), ("a", "b", "new")), np.array([0, 2]))
    tally.add(data, np.array([[0.9, 0.1], [0.9, 0.1]]), np.array([0, 0]))
    scores = tally.scores()
    assert (scores["error"], scores["roc_auc"]) == (0.5, None)


def test_the_baseline_guesses_from_the_training_rows():
    target_schema = TargetSchema("classification", ("y",), ("a", "b"))
    trained, held = (
        dataset(target_schema, np.array([0, 0, 1])),
        dataset(target_schema, np.array([0, 1, 1, 1])),
    )
    assert validation_scores(trained, held, np.eye(2)[held.labels])["baseline_error"] == 0.75
