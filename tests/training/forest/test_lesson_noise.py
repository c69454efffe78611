"""The voting rule that training chooses."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from softwood_training import SoftForestClassifier


@pytest.mark.parametrize("trained", [1000, 15_000])
def test_right_lessons_do_not_spoil_a_model_that_knows_better_than_their_neighbours(trained):
    random = np.random.default_rng(0)
    rows = random.normal(size=(trained + 7000, 6))
    chances = 1 / (1 + np.exp(-4 * (rows[:, 0] + rows[:, 1] * rows[:, 2])))
    labels = (random.random(len(rows)) < chances).astype(int)
    forest = SoftForestClassifier(effort="quick", random_state=0)

    def brier():
        return np.mean((forest.predict_proba(rows[-2000:])[:, 1] - labels[-2000:]) ** 2)

    forest.fit(rows[:trained], labels[:trained])
    before = brier()
    forest.partial_fit(rows[trained:-2000], labels[trained:-2000])
    assert brier() < 1.07 * before


def test_an_accurate_model_takes_a_new_policy_though_every_lesson_is_a_mistake_of_its_own():
    rows, labels = make_blobs(4000, n_features=8, centers=5, random_state=0)
    forest = SoftForestClassifier(effort="quick", random_state=0).fit(rows[:1500], labels[:1500])
    moved = rows[1500:][labels[1500:] == 0]
    forest.partial_fit(moved[100:], [4] * len(moved[100:]))
    assert np.mean(forest.predict(moved[:100]) == 4) > 0.5
