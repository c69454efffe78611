"""A fair comparison of two versions: on rows that neither was trained on or taught."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from softwood.arrays import Ints
from softwood.dataset import Dataset
from softwood.errors import DataError
from softwood.files.formats.opening import Note
from softwood.files.labelled import LabelledReader
from softwood.files.options import FileOptions
from softwood.files.prediction import labelled_parts
from softwood.metrics.comparison import Difference, Scored, changes, differences, row_losses
from softwood.model import Model
from softwood.monitoring.reference import reference_of, trained_on

FEWEST_ROWS = 20
"""On fewer rows even a useless version may not be clearly worse, so they decide nothing."""


@dataclass(frozen=True)
class Comparison:
    rows: int
    left_out: int
    """Rows that either version had seen."""
    differences: list[Difference]
    """The first is the headline: error rate or RMSE. There are none without rows."""
    changes: list[dict[str, Any]]

    @classmethod
    def of(cls, a: Scored, b: Scored, all_rows: bool = False) -> "Comparison":
        seen = (a.seen | b.seen) & (not all_rows)
        fair = ~seen & (a.weights > 0)
        if not fair.any():
            return cls(0, int(seen.sum()), [], [])
        a, b = a.take(fair), b.take(fair)
        return cls(int(fair.sum()), int(seen.sum()), differences(a, b), changes(a, b))

    def clearly_worse(self, slack: float) -> Difference | None:
        """A measure by which the second version is clearly worse than the first."""
        return next((each for each in self.differences if each.clearly_worse(slack)), None)


def compare_on_file(
    a: Model,
    b: Model,
    path: Path,
    options: FileOptions,
    note: Note,
    weight: str | None = None,
    all_rows: bool = False,
) -> Comparison:
    """Each version reads the file by its own columns, so those need not be the same."""
    if (a.task, a.outcome.targets) != (b.task, b.outcome.targets):
        first, second = (f"{each.task} of {', '.join(each.outcome.targets)}" for each in (a, b))
        raise DataError(f"the models cannot be compared: one does {first}, and the other {second}")
    for model in (a, b):
        if not (all_rows or reference_of(model.bundle)) and model.bundle.scores:
            note(
                f"{title(model)} keeps no hashes of its training rows, so they cannot be left out. "
                f"If {path} holds any, it scores better than it should."
            )
    scores = [
        _score_file(model, a, path, options, tell, weight)
        for model, tell in ((a, lambda _: None), (b, note))
    ]
    if not np.array_equal(scores[0].rows, scores[1].rows):
        raise DataError(f"{path}: the models do not agree on which rows have a label")
    return Comparison.of(scores[0], scores[1], all_rows)


def score(model: Model, data: Dataset, rows: Ints, first: Model) -> Scored:
    """`data` must have been read by this model's schema. `first` says by which deviance."""
    answers = model.answer(data.values)
    if answers.chosen is None:
        labels, truth, predictions = data.labels, data.labels, answers.outputs
    else:
        # A file may still call a class by the name that it had before it was renamed.
        shown = list(map(model.shown_label, data.outcome.classes))
        places = {label: at for at, label in enumerate(answers.classes)}
        truth = np.array([places.get(label, -1) for label in shown])[data.labels]
        labels = np.array(shown, object)[data.labels]
        predictions = np.array(answers.classes, object)[answers.chosen]
    seen = model.was_taught(data.values)
    if (trained := trained_on(model.bundle, data.values)) is not None:
        seen = seen | trained
    weights = np.ones(len(data)) if data.weights is None else data.weights
    losses = row_losses(answers, truth, first.bundle.details.get("deviance_power"))
    return Scored(rows, labels, predictions, losses, weights, seen)


def title(model: Model) -> str:
    return f"{model.name}/{model.version}" if model.version else str(model.name)


def _score_file(
    model: Model, first: Model, path: Path, options: FileOptions, note: Note, weight: str | None
) -> Scored:
    parts, before = [], 0
    for table, data in labelled_parts(path, model.schema, model.outcome, options, note, weight):
        rows = np.arange(len(table))
        if len(data) < len(table):
            labels = LabelledReader(model.schema, model.outcome, options).labels(table)
            rows = np.flatnonzero(~np.isnan(labels).any(axis=1))
        if len(data):
            parts.append(score(model, data, before + 1 + rows, first))
        before += len(table)
    return Scored.joined(parts)
