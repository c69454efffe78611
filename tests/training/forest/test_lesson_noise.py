"""The voting rule that training chooses."""

import numpy as np

from softwood_training import SoftForestClassifier


def test_right_lessons_on_noisy_labels_hardly_harm_a_model_of_more_rows_than_it_remembers():
    random = np.random.default_rng(0)
    rows = random.normal(size=(68_000, 4))
    chances = 1 / (1 + np.exp(-4 * rows[:, 0]))
    labels = (random.random(len(rows)) < chances).astype(int)
    trained, taught, scored = slice(60_000), slice(60_000, 66_000), slice(66_000, None)
    forest = SoftForestClassifier(effort="quick", trees=4, depth=2, epochs=2, random_state=0)
    forest.fit(rows[trained], labels[trained]).partial_fit(rows[taught], labels[taught])

    missed = forest.predict_proba(rows[scored])[:, 1] - chances[scored]
    assert np.sqrt(np.mean(missed**2)) < 0.07
