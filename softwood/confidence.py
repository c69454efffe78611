"""Which answers are *confident*: sure enough that a promised share of them is right.

An answer's *score* weighs its probability with its row's distances to examples that agree and that
differ. It is confident if the score reaches a cut-off, and the row is not unusual. Lessons change
all of these, so the weights and the cut-off are found again at each revision, on the calibration
rows and on any audited rows. These never vote. A bundle holds the calibration rows in two arrays:

    calibration_records   (rows, record size) uint8, as `lessons/records.py` describes them
    calibration           JSON, as bytes: their `labels`, and the `precision`
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.errors import DataError, SettingError, UnsupportedError, quoted
from softwood.labels import RETIRED, decoded
from softwood.lessons.memory import packed, unpacked
from softwood.lessons.state import State

if TYPE_CHECKING:
    from softwood.engine import Engine
    from softwood.model import Model

UNUSUAL = 99
"""From this percentile up, a row is of a kind that the model has hardly seen."""
MOST_ROWS = 10_000
_RISK = 0.1  # the chance of calibration rows so lucky that the promise does not hold
_FALSE_ALARM = 0.01  # the chance that audits refute a promise which holds
_FEWEST_AUDITS = 50  # fewer are taken for this many, so that none stands for most of the traffic


class Labelled(NamedTuple):
    records: Array
    labels: Sequence[Any]
    """As users write them."""


class Cutoff(NamedTuple):
    weights: Floats
    """Of the `evidence`, in an answer's score."""
    least: float
    """The least score of a confident answer, or infinity if none is sure enough."""
    repeats_hold: bool = True
    """False if calibration shows that equal rows often have different labels."""


class Marked(NamedTuple):
    """The present answers for labelled rows, with an item for each in every field."""

    evidence: Floats
    right: Array
    ordinary: Array
    """Whether the row is not unusual."""
    labels: Floats


class Promise:
    """At least `precision` of the confident answers are right. A model's revisions share it."""

    def __init__(self, precision: float, calibration: Labelled) -> None:
        self.precision, self._calibration = precision, calibration
        self.rest_on(None)

    @classmethod
    def read(cls, bundle: Bundle) -> "Promise | None":
        if "calibration" not in bundle.arrays:
            return None
        facts, records = (
            unpacked(bundle.arrays["calibration"]),
            bundle.arrays["calibration_records"],
        )
        return cls(facts["precision"], Labelled(records, facts["labels"]))

    def rest_on(self, audits: Labelled | None) -> None:
        """From now on also go by these served rows, which were drawn at random and labelled."""
        cutoffs: WeakKeyDictionary[State, Cutoff] = WeakKeyDictionary()
        self._known = audits, cutoffs  # one assignment, since other threads are answering

    def confident(self, model: "Engine", answers: Answers, taught: Array) -> Array:
        """(rows,). `taught` marks the rows with a lesson. The model must stay at one revision."""
        weights, least, repeats_hold = self.cutoff(model)
        sure = ((evidence(answers) * weights).sum(axis=1) >= least) & _ordinary(answers)
        return np.where(taught, repeats_hold, sure)

    def cutoff(self, model: "Engine") -> Cutoff:
        audits, cutoffs = self._known
        if model.state not in cutoffs:
            marked = (_marked(model, rows) for rows in (self._calibration, audits) if rows)
            holds = not _refute(_right_by_lessons(model, self._calibration), self.precision)
            cutoffs[model.state] = find_cutoff(self.precision, *marked)._replace(repeats_hold=holds)
        return cutoffs[model.state]


def with_precision(model: "Model", precision: float, rows: Dataset) -> Bundle:
    """The model's bundle, calibrated on labelled rows that it was not trained on."""
    check_precision(model, precision)
    if len(rows) < (needed := rows_needed(precision)):
        raise DataError(
            f"{len(rows):,} labelled rows are too few to show a precision of {precision:g}: it "
            f"takes {needed:,} answers without a mistake, and about {10 * needed:,} rows work well"
        )
    rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS])
    labels = decoded(rows.labels[:, None], rows.target_schema)
    calibration = Labelled(model.records(rows.values), labels)
    marked = _marked(model, calibration)
    if find_cutoff(precision, marked).least == math.inf:
        surest = marked.right[np.argsort(-marked.evidence[:, 0])[:needed]]
        raise DataError(
            f"no cut-off can be shown to give a precision of {precision:g}: of the {needed:,} "
            f"likeliest answers, {np.sum(~surest):,} are wrong. Ask for less, or give more rows"
        )
    arrays = {
        "calibration_records": calibration.records,
        "calibration": packed({"precision": precision, "labels": labels}),
    }
    bundle = model.snapshot()
    recipe = bundle.recipe.changed(precision=precision)
    return replace(bundle, arrays={**bundle.arrays, **arrays}, recipe=recipe)


def check_precision(model: "Model", precision: float) -> None:
    if model.task != "classification":
        raise UnsupportedError("only a classifier has a precision, and this is a regression model")
    if not (0 < precision < 1 and rows_needed(precision) <= MOST_ROWS):
        raise SettingError(f"a precision must be above 0 and up to 0.9997, not {quoted(precision)}")


def rows_needed(precision: float) -> int:
    """How many answers it takes to show a precision, if all of them are right."""
    return math.ceil(math.log(_RISK) / math.log(precision))


def find_cutoff(precision: float, calibration: Marked, audits: Marked | None = None) -> Cutoff:
    """The lowest score above which the Clopper-Pearson bound still meets the precision."""
    both = zip(calibration, audits, strict=True) if audits else zip(calibration)
    rows, first_audit = Marked._make(map(np.concatenate, both)), len(calibration.right)
    # An audit's mistake on a class that calibration lacks stands for the many that it would have.
    new = ~np.isin(rows.labels, calibration.labels) & ~rows.right
    stands_for = first_audit / max(len(rows.right) - first_audit, _FEWEST_AUDITS)
    weights, scores = _fitted(rows.evidence, rows.right, 1 + new * stands_for)
    order = np.argsort(-scores, kind="stable")
    order = order[rows.ordinary[order]]
    scores, right = scores[order], rows.right[order]
    hits, mistakes = right.cumsum(), (~right).cumsum()

    # To stop at the first test that fails would let a few sure mistakes end all automation. But
    # each mistake gives luck another try, so from the first on the risk is halved.
    passes = _chance_of_no_more(~right, 1 - precision) <= np.where(mistakes, _RISK / 2, _RISK)
    passes &= np.diff(scores, append=-math.inf) < 0  # a cut-off cannot part equal scores
    if new.any():
        # They are too few to show how such rows score, so they are taken to score as mistakes do.
        # Both counts are small, and are rounded up for chance.
        lacking = stands_for * (new.sum() + new.sum() ** 0.5) / np.sum(~rows.right)
        passes &= hits >= precision * (hits + (mistakes + 1) * (1 + lacking))
    least = scores[passes].min(initial=math.inf)

    # A few audits cannot vouch for a cut-off, but they can show that the world has changed.
    audited = (order >= first_audit) & (scores >= least)
    scores, right = scores[audited], right[audited]
    if _refute(right, precision):
        enough = right.cumsum() >= precision * np.arange(1, len(right) + 1)
        least = scores[enough].min(initial=math.inf)
    return Cutoff(weights, float(least))


def _refute(right: Array, precision: float) -> bool:
    """Whether these answers fall short of the precision by more than chance."""
    return bool(len(right) and _chance_of_no_more(right, precision)[-1] <= _FALSE_ALARM)


def _right_by_lessons(model: "Engine", rows: Labelled) -> Array:
    """For each of these rows that has a lesson, whether the lesson gives the row's own label."""
    codes = model.state.coded(rows.labels)[0][:, 0]
    decided = model.has_lessons_on(rows.records) & (codes != RETIRED)
    if not decided.any():
        return np.empty(0, bool)
    return np.asarray(model.answer_records(rows.records[decided]).chosen == codes[decided])


def _fitted(evidence: Floats, right: Array, counts: Floats) -> tuple[Floats, Floats]:
    """Logistic regression's weights, and the score that each row would have had if left out.

    Where mistakes are few, a ridge holds the weights near those of the probability alone.
    """
    centre = evidence.sum(axis=0) / max(len(evidence), 1)
    scale = np.sqrt(np.square(evidence - centre).sum(axis=0) / max(len(evidence), 1)) + 1e-6
    rows = np.column_stack([(evidence - centre) / scale, np.ones(len(evidence))])
    ridge = np.eye(rows.shape[1])
    weights = np.zeros(len(ridge))
    for _ in range(10):  # Newton's method
        chance = (1 + np.tanh(rows @ weights / 2)) / 2
        slopes, curvatures = counts * (right - chance), counts * chance * (1 - chance)
        inverse = np.linalg.inv(np.einsum("r,ri,rj->ij", curvatures, rows, rows) + ridge)
        weights += inverse @ (slopes @ rows + ridge[0] - weights)
    leverages = np.einsum("ri,ij,rj->r", rows, inverse, rows)
    own_pull = leverages * slopes / (1 - leverages * curvatures)
    return weights[:-1] / scale, evidence @ (weights[:-1] / scale) - own_pull


def _chance_of_no_more(events: Array, rate: float) -> Floats:
    """For each n, the binomial chance of no more events than the first n of these have."""
    counts, earlier = events.cumsum(), np.arange(len(events))
    factorials = np.append(0, np.log(earlier + 1).cumsum())
    # Each trial changes that chance by a share of the chance of this count before the trial.
    rest = earlier - counts
    logs = factorials[earlier] - factorials[counts] - factorials[rest]
    exactly = np.where(rest < 0, 0, np.exp(logs + counts * np.log(rate) + rest * np.log1p(-rate)))
    return np.asarray(1 + np.cumsum(exactly * (events - rate)))


def _marked(model: "Engine", rows: Labelled) -> Marked:
    """Rows of a retired class are left out."""
    codes = model.state.coded(rows.labels)[0][:, 0]
    answers = model.answer_records(rows.records[codes != RETIRED], obey=False)
    codes = codes[codes != RETIRED]
    return Marked(evidence(answers), answers.chosen == codes, _ordinary(answers), codes)


def evidence(answers: Answers) -> Floats:
    """(rows, 1 or 3): the log-odds of the class that was chosen, and then the `distances`.

    The probability itself would not do. Lessons round many to 1, and no cut-off could part those.
    """
    is_chosen = np.arange(answers.outputs.shape[1]) == np.asarray(answers.chosen)[:, None]
    sums = (answers.outputs.sum(axis=1, where=each) for each in (is_chosen, ~is_chosen))
    chosen, others = (np.log(each + 1e-12, dtype=np.float64)[:, None] for each in sums)
    odds = chosen - others
    return odds if answers.distances is None else np.hstack([odds, answers.distances])


def _ordinary(answers: Answers) -> Array:
    unusual = np.zeros(len(answers.outputs)) if answers.unusual is None else answers.unusual
    return unusual < UNUSUAL
