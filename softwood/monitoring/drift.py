"""How far recent rows and answers have moved from those of training."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from softwood.arrays import Array, Floats
from softwood.errors import UnsupportedError
from softwood.model import Model
from softwood.monitoring.histograms import Difference, difference, histogram
from softwood.monitoring.reference import reference_of, signals

FALSE_ALARMS = 0.01
"""At most this share of samples from the training rows' own source has any drifted column."""
LEAST_DISTANCE = 0.05
"""A smaller move is no drift, however many rows show it. It takes a share from 50% to 56%."""
LEAST_ANSWER_DISTANCE = 0.1
"""Higher, because a model answers its own training rows a little differently from new ones."""


class Moved(TypedDict):
    distance: float | None
    drifted: bool


class Drift(TypedDict):
    rows: int
    columns: dict[str, Moved]
    predictions: Moved


def drift(model: Model, values: Floats, predictions: Sequence[Any]) -> Drift:
    """Hold rows, and the answers that they were given, against the model's training."""
    reference = reference_of(model.bundle)
    if "counts" not in reference:
        raise UnsupportedError(
            "this version keeps no reference of its training rows to find drift against, as it "
            "has none or an earlier softwood wrote it; softwood retrain gives it one"
        )
    found = list(signals(model.schema, values, reference["directions"]))
    columns: dict[str, list[Difference]] = {name: [] for name, _, _ in found}
    chance = FALSE_ALARMS / (len(found) + 1)
    answers: list[Difference] = []
    if len(values):
        bins = zip(found, reference["edges"], reference["counts"], strict=True)
        for (name, numbers, _), edges, counts in bins:
            columns[name].append(difference(counts, histogram(numbers, edges), chance))
    if len(predictions):
        counts, outcome = reference["answer_counts"], model.bundle.outcome
        if outcome.threshold is not None and "answer_chances" in reference:
            chances = reference["answer_chances"]
            chosen = outcome.choose(np.column_stack([1 - chances, chances]))
            counts = np.bincount(chosen, minlength=2)[None] * counts.sum() / len(chosen)
        if model.task == "classification":
            answers = [difference(*_class_counts(model, counts[0], predictions), chance)]
        else:
            targets = np.array(predictions, np.float64).reshape(len(predictions), -1).T
            recent = map(histogram, targets, reference["answer_edges"])
            answers = [difference(*pair, chance) for pair in zip(counts, recent, strict=True)]
    return Drift(
        rows=len(values),
        columns={name: _moved(each, LEAST_DISTANCE) for name, each in columns.items()},
        predictions=_moved(answers, LEAST_ANSWER_DISTANCE),
    )


def _class_counts(model: Model, trained: Array, predictions: Sequence[Any]) -> tuple[Array, Array]:
    before: Counter[Any] = Counter()
    for label, count in zip(model.bundle.outcome.classes, trained.tolist(), strict=False):
        before[model.shown_label(label)] += count
    after: Counter[Any] = Counter()
    for label, count in Counter(predictions).items():
        after[model.shown_label(label)] += count
    labels = list(before.keys() | after.keys())
    return np.array([before[each] for each in labels]), np.array([after[each] for each in labels])


def _moved(differences: Sequence[Difference], least: float) -> Moved:
    """A column of several signals has moved as far as the one that moved most."""
    return Moved(
        distance=max((round(each.distance, 4) for each in differences), default=None),
        drifted=any(each.significant and each.distance >= least for each in differences),
    )
