"""Comparing two versions on labelled rows that neither was trained on or taught."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.data.cells import text_of
from softwood.data.dataset import Dataset
from softwood.data.files.opening import naming, read_tables
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.reading import labelled_parts
from softwood.display import number
from softwood.errors import DataError, quoted
from softwood.labels import Label, decoded
from softwood.lessons.state import Rename, Retire, Teach
from softwood.model import Model
from softwood.monitoring.drift import has_row_hashes, trained_on
from softwood.monitoring.scores import row_losses

_Z = 1.96  # for 95% intervals
_LEAST_CHANGE = 0.1  # A number has changed if it has moved by this share of the first's RMSE.
_STRETCHES = 10
_NAMES = {"brier": "Brier score", "rmse": "RMSE", "auc": "AUC"}
_ARRAYS = ("rows", "labels", "predictions", "weights", "seen")


@dataclass(frozen=True)
class Scored:
    """One model's result for each row."""

    rows: Ints
    """Their numbers in the file, as a spreadsheet shows them."""
    labels: Array
    predictions: Array
    """Like `labels`: (rows,) objects for classes, and otherwise (rows, targets)."""
    losses: dict[str, Floats]
    """(rows,) for each measure, the headline first. That of `rmse` is the squared error."""
    weights: Floats
    seen: Array
    """(rows,): whether the model was trained on the row, or taught it."""
    classes: frozenset[Label] = frozenset()
    """Those of the model and of the labels."""
    scores: Floats | None = None
    """Of two classes, (rows,): the higher, the likelier is `positive`."""
    positive: Label | None = None
    moving: bool = False
    """Whether the rows are in order of time and the world moves, so that neighbours err alike."""

    @classmethod
    def joined(cls, parts: Sequence["Scored"]) -> "Scored":
        names = _ARRAYS if parts[0].scores is None else (*_ARRAYS, "scores")
        arrays: Any = {
            name: np.concatenate([getattr(each, name) for each in parts]) for name in names
        }
        shared = [name for name in parts[0].losses if all(name in part.losses for part in parts)]
        losses = {name: np.concatenate([part.losses[name] for part in parts]) for name in shared}
        return replace(parts[-1], **arrays, losses=losses)

    def take(self, rows: Array) -> "Scored":
        losses = {name: each[rows] for name, each in self.losses.items()}
        arrays = {name: getattr(self, name)[rows] for name in _ARRAYS}
        scores = None if self.scores is None else self.scores[rows]
        return replace(self, **arrays, losses=losses, scores=scores)


class Difference(NamedTuple):
    """Of one measure, for which lower is better unless it is AUC. The interval is about `b - a`."""

    measure: str
    a: float
    b: float
    low: float
    high: float
    standard_error: float

    @property
    def name(self) -> str:
        return _NAMES.get(self.measure, self.measure)

    def shown(self, value: float, sign: bool = False) -> str:
        if self.measure == "error":
            return f"{value:+.2%}" if sign else f"{value:.2%}"
        return number(value, sign=sign)


class Recall(NamedTuple):
    """The share of one class's rows that each version finds."""

    label: Label
    a: float
    b: float
    least_loss: float
    """The lower bound of `a - b`. The bounds of all classes hold together at 95%."""
    alarms_saved: float
    """How much smaller a share of the other rows the second version takes for this class."""


@dataclass(frozen=True)
class Priorities:
    """What a model's recipe asks of it beyond few mistakes."""

    class_weight: Any = None
    positive: Label | None = None
    threshold: float | None = None

    @classmethod
    def of(cls, a: Model, b: Model) -> "Priorities":
        """Those of the second version. Where it has none, it is held to those of the first."""
        weights = [each.bundle.recipe.settings.get("class_weight") for each in (b, a)]
        deciding = b if b.target_schema.threshold is not None else a
        decision = deciding.target_schema
        return cls(weights[0] or weights[1], decision.positive, decision.threshold)

    def applied(self, scored: Scored) -> Scored:
        """With the classes' weights and, first among the losses, the cost at any threshold."""
        if self.class_weight is not None:
            names, codes = np.unique(list(map(text_of, scored.labels)), return_inverse=True)
            if self.class_weight == "balanced":
                factors = 1 / np.bincount(codes, scored.weights)
            else:
                factors = np.array([self.class_weight.get(name, 1.0) for name in names])
            scored = replace(scored, weights=scored.weights * factors[codes])
        if self.threshold is None:
            return scored
        # The costs for which this threshold is the best one. At 0.5, each mistake costs 1.
        costs = 2 * np.where(scored.labels == self.positive, 1 - self.threshold, self.threshold)
        return replace(scored, losses={"cost": costs * scored.losses["error"], **scored.losses})


def differences(a: Scored, b: Scored) -> list[Difference]:
    # As in scikit-learn, the Brier score of two classes is half of the sum over both.
    halved = "brier" if len(a.classes | b.classes) == 2 else None
    scales = {name: 0.5 if name == halved else 1.0 for name in a.losses if name in b.losses}
    return [
        _difference(name, a.losses[name] * scale, b.losses[name] * scale, a.weights, a.moving)
        for name, scale in scales.items()
    ]


def _difference(
    measure: str, a: Floats, b: Floats, weights: Floats, moving: bool = False, z: float = _Z
) -> Difference:
    """The interval is the normal one for a mean of paired differences."""
    weights = weights / weights.sum()
    first, second, rows = float(weights @ a), float(weights @ b), 1 / float(weights @ weights)
    terms = weights * (b - a - second + first)
    variance = float(terms @ terms) * rows / max(rows - 1, 1)
    if moving:  # the method of batch means
        sums = [each.sum() for each in np.array_split(terms, _STRETCHES)]
        variance = max(variance, _STRETCHES * float(np.var(sums, ddof=1)))
    if measure == "rmse":
        # A difference of roots is the difference of the squares over the sum of the roots.
        first, second = math.sqrt(first), math.sqrt(second)
        variance /= (first + second or 1) ** 2
    # Where few answers differ, the variance is too low. So each version is charged one more of the
    # costliest mistakes, as in Bonett and Price's interval for paired proportions (2012).
    dearest = float(max(a.max(), b.max(), 1))
    luck = 2 * (dearest / (rows + 2)) ** 2 if measure in ("error", "cost") else 0
    gap, margin = second - first, z * math.sqrt(variance + luck)
    return Difference(measure, first, second, gap - margin, gap + margin, math.sqrt(variance))


def _auc(a: Scored, b: Scored) -> Difference | None:
    """With DeLong's interval. None unless both have scores, and the rows have both classes."""
    own = a.labels == a.positive
    if a.scores is None or b.scores is None or own.all() or not own.any():
        return None
    scores = a.scores, b.scores if b.positive == a.positive else -b.scores

    def among(rows: Array, sign: int) -> Difference:
        """AUC is the mean share of the other class that these rows are ranked rightly against."""
        first, second = (
            _share_below(sign * each[rows], sign * each[~rows], a.weights[~rows]) for each in scores
        )
        return _difference("auc", first, second, a.weights[rows])

    auc, mirrored = among(own, 1), among(~own, -1)
    gap, error = auc.b - auc.a, math.hypot(auc.standard_error, mirrored.standard_error)
    return auc._replace(low=gap - _Z * error, high=gap + _Z * error, standard_error=error)


def _share_below(scores: Floats, others: Floats, weights: Floats) -> Floats:
    """For each score, the weighted share of `others` that are lower. A tie counts half."""
    order = np.argsort(others)
    below, ranked = np.append(0, weights[order].cumsum()) / weights.sum(), others[order]
    lower, not_higher = ranked.searchsorted(scores), ranked.searchsorted(scores, "right")
    return np.asarray((below[lower] + below[not_higher]) / 2)


def _recalls(a: Scored, b: Scored) -> list[Recall]:
    labels = dict.fromkeys(a.labels.tolist()) if "error" in a.losses else {}
    z, recalls = NormalDist().inv_cdf(1 - 0.025 / max(len(labels), 1)), []
    for label in labels:
        own = a.labels == label
        before, after = (each.losses["error"][own] for each in (a, b))
        missed = _difference("error", before, after, a.weights[own], a.moving, z)
        saved = (a.predictions[~own] == label) * 1.0 - (b.predictions[~own] == label)
        share = float(np.average(saved, weights=a.weights[~own])) if len(saved) else 0.0
        recalls.append(Recall(label, 1 - missed.a, 1 - missed.b, missed.low, share))
    return recalls


def _changed_rows(a: Scored, b: Scored) -> list[dict[str, Any]]:
    """The rows whose answers differ, those where the second model lost most first."""
    if a.predictions.ndim == 1:
        changed = a.predictions.astype(str) != b.predictions.astype(str)
    else:
        least = _LEAST_CHANGE * math.sqrt(np.average(a.losses["rmse"], weights=a.weights))
        changed = np.abs(b.predictions - a.predictions).max(axis=1) > least
    rows = np.flatnonzero(changed)
    gaps = [(b.losses[name] - a.losses[name])[rows] for name in a.losses if name in b.losses]
    order = np.lexsort(-np.array(gaps[::-1]))
    rows, lost = rows[order], gaps[0][order]
    columns = (a.rows, a.labels, a.predictions, b.predictions)
    listed = (
        (each[rows, 0] if each.shape[1:] == (1,) else each[rows]).tolist() for each in columns
    )
    better = ["a" if each > 0 else "b" if each < 0 else None for each in lost.tolist()]
    keys = ("row", "label", "a", "b", "better")
    return [dict(zip(keys, each, strict=True)) for each in zip(*listed, better, strict=True)]


@dataclass(frozen=True)
class Comparison:
    rows: int
    left_out: int
    """Rows that either version had seen."""
    differences: list[Difference]
    """The first is the headline: error rate, cost or RMSE. There are none without rows."""
    changes: list[dict[str, Any]]
    recalls: list[Recall] = field(default_factory=list)
    auc: Difference | None = None
    """Of two classes. It is shown, and decides nothing."""
    lost: list[Label] = field(default_factory=list)
    """The first version's classes that the second cannot answer with."""

    @classmethod
    def of(
        cls, a: Scored, b: Scored, priorities: Priorities, all_rows: bool = False
    ) -> "Comparison":
        seen = (a.seen | b.seen) & (not all_rows)
        fair = ~seen & (a.weights > 0)
        a, b = (priorities.applied(each.take(fair)) for each in (a, b))
        a, b = a.take(a.weights > 0), b.take(a.weights > 0)
        if not len(a.rows):
            return cls(0, int(seen.sum()), [], [])
        found = differences(a, b), _changed_rows(a, b), _recalls(a, b), _auc(a, b)
        return cls(len(a.rows), int(seen.sum()), *found)

    @classmethod
    def between(
        cls, first: Model, second: Model, a: Scored, b: Scored, all_rows: bool = False
    ) -> "Comparison":
        """Of two versions of a model, from their results."""
        lost = [label for label in first.classes if label not in second.classes]
        return replace(cls.of(a, b, Priorities.of(first, second), all_rows), lost=lost)

    @property
    def shown(self) -> list[Difference]:
        return [*self.differences, self.auc] if self.auc else self.differences

    @property
    def judged(self) -> list[Difference]:
        """A threshold accepts some mistakes to avoid others, so its cost stands for the error."""
        costed = any(each.measure == "cost" for each in self.differences)
        return [each for each in self.differences if not (costed and each.measure == "error")]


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
    if (a.task, a.target_schema.targets) != (b.task, b.target_schema.targets):
        first, second = (
            f"{each.task} of {', '.join(each.target_schema.targets)}" for each in (a, b)
        )
        raise DataError(f"the models cannot be compared: one does {first}, and the other {second}")
    for model in (a, b):
        if not (all_rows or has_row_hashes(model.bundle)) and model.bundle.scores:
            note(
                f"{title(model)} keeps no hashes of its training rows, so they cannot be left out. "
                f"If {path} holds any, it scores better than it should."
            )
    usual = b.bundle.recipe.role("weight") or a.bundle.recipe.role("weight")
    weight = weight or weight_in(path, usual, options, note)
    scores = [
        _score_file(model, a, path, options, tell, weight)
        for model, tell in ((a, lambda _: None), (b, note))
    ]
    if not np.array_equal(scores[0].rows, scores[1].rows):
        raise DataError(f"{path}: the models do not agree on which rows have a label")
    return Comparison.between(a, b, scores[0], scores[1], all_rows)


def score(model: Model, data: Dataset, rows: Ints, first: Model) -> Scored:
    """`data` must have been read by this model's schema. `first` says by which deviance."""
    answers = model.answer(data.values)
    # A file may still call a class by the name that it had before it was renamed.
    shown = list(map(model.shown_label, data.target_schema.classes))
    if answers.chosen is None:
        labels, predictions = data.labels, answers.outputs
        losses = regression_losses(labels, predictions, first)
    else:
        places = {label: at for at, label in enumerate(answers.classes)}
        truth = np.array([places.get(label, -1) for label in shown])[data.labels]
        labels = np.array(shown, object)[data.labels]
        predictions = np.array(answers.classes, object)[answers.chosen]
        found = row_losses(truth, answers.outputs, answers.chosen)
        # Where one class is rare, a model that has learned nothing has a good error rate too.
        # Only its probabilities give it away.
        losses = {"error": found["error"], "brier": found["squared_error"]}
    weights = np.ones(len(data)) if data.weights is None else data.weights
    classes = frozenset([*shown, *answers.classes])
    seen = seen_by(model, data.values)
    scored = Scored(rows, labels, predictions, losses, weights, seen, classes)
    if len(answers.classes) != 2:
        return scored
    at = model.target_schema.positive_index
    return replace(scored, scores=answers.outputs[:, at], positive=answers.classes[at])


def regression_losses(labels: Floats, predictions: Floats, first: Model) -> dict[str, Floats]:
    found = row_losses(labels, predictions, None, first.bundle.details.get("deviance_power"))
    losses = {"rmse": found["squared_error"].mean(axis=1)}
    if "deviance" in found and np.isfinite(found["deviance"]).all():
        losses["deviance"] = found["deviance"].mean(axis=1)
    return losses


def seen_by(model: Model, values: Floats) -> Array:
    """(rows,): whether the model was taught each row or, as far as it can tell, trained on it."""
    taught, trained = model.was_taught(values), trained_on(model.bundle, values)
    return taught if trained is None else taught | trained


def taught(model: Model, lessons: Dataset, batches: Ints | None = None) -> Model:
    """The model after lessons that were read by its schema, in one batch unless told otherwise."""
    if not (len(lessons) and model.teachable):
        return model
    ids = lessons.example_ids(np.arange(len(lessons)))
    labels = decoded(lessons.labels.reshape(len(ids), -1), lessons.target_schema)
    batches = np.zeros(len(ids), np.int64) if batches is None else batches
    return model.apply(Teach(ids, batches, model.records(lessons.values), labels))


def with_names(model: Model, described: Mapping[str, Any]) -> Model:
    """With the classes renamed and retired as in a server's description."""
    model = model.apply(Rename(described["renamed"])) if described["renamed"] else model
    return model.apply(Retire(described["retired"])) if described["retired"] else model


def title(model: Model) -> str:
    return f"{model.name}/{model.version}" if model.version else str(model.name)


def weight_in(path: Path, weight: str | None, options: FileOptions, note: Note) -> str | None:
    """The column that training's rows were weighted by, if this file has it too."""
    if weight is None:
        return None
    with naming(path):
        first = next(read_tables(path, options, [weight], lambda _: None))
    if first.find(weight) is not None:
        return weight
    note(f"{path} lacks the weights in {quoted(weight)}, so all its rows count alike.")
    return None


def _score_file(
    model: Model, first: Model, path: Path, options: FileOptions, note: Note, weight: str | None
) -> Scored:
    parts = labelled_parts(path, model.schema, model.target_schema, options, note, weight)
    return Scored.joined(
        [score(model, data, table.numbers, first) for table, data in parts if data]
    )
