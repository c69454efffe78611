"""Which answers are *confident*: sure enough that a promised share of them is right.

An answer is confident if its probability reaches a cut-off, and its row is not unusual. Lessons
change probabilities, so the cut-off is found again at each revision, on the calibration rows and on
any audited rows. These never vote. A bundle holds the calibration rows in two arrays:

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


class Labelled(NamedTuple):
    records: Array
    labels: Sequence[Any]
    """As users write them."""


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
        cutoffs: WeakKeyDictionary[State, float] = WeakKeyDictionary()
        self._known = audits, cutoffs  # one assignment, since other threads are answering

    def confident(self, model: "Engine", answers: Answers) -> Array:
        """(rows,) for the model's answers. The model must stay at one revision."""
        return _confidence(answers) >= self.cutoff(model)

    def cutoff(self, model: "Engine") -> float:
        """The least probability of a confident answer, or infinity if none is sure enough."""
        audits, cutoffs = self._known
        if model.state not in cutoffs:
            cutoffs[model.state] = self._find_cutoff(model, audits)
        return cutoffs[model.state]

    def _find_cutoff(self, model: "Engine", audited: Labelled | None) -> float:
        calibration = _marked(model, self._calibration)
        if audited is None or not len(audits := _marked(model, audited)):
            return lowest_cutoff(calibration, self.precision)
        # A class that calibration lacks gets the share of all rows that it has of the audits.
        new = ~np.isin(audits["label"], calibration["label"])
        repeats = np.where(new, round(1 + len(calibration) / len(audits)), 1)
        cutoff = lowest_cutoff(np.append(calibration, audits.repeat(repeats)), self.precision)
        # A few audits cannot vouch for a cut-off, but they can show that the world has changed.
        audits = _surest_first(audits[audits["confidence"] >= cutoff])
        if not len(audits) or _chance_of_no_more(audits["right"], self.precision)[-1] > _RISK:
            return cutoff
        enough = audits["right"].cumsum() >= self.precision * np.arange(1, len(audits) + 1)
        return float(audits["confidence"][enough].min(initial=math.inf))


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
    if Promise(precision, calibration).cutoff(model) == math.inf:
        surest = _surest_first(_marked(model, calibration))["right"][:needed]
        raise DataError(
            f"no cut-off can be shown to give a precision of {precision:g}: of the {needed:,} "
            f"surest answers, {np.sum(~surest):,} are wrong. Ask for less, or give more rows"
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


MARKED = np.dtype([("confidence", np.float32), ("right", bool), ("label", np.int64)])


def lowest_cutoff(marked: Array, precision: float) -> float:
    """The lowest confidence above which the Clopper-Pearson bound still meets the precision.

    As in "Learn then Test" (Angelopoulos and others, 2021), the cut-off comes down until a test
    fails. One early mistake would end that at once, so it starts from the first to pass of all the
    rows, the surer half, the surest quarter and so on.
    """
    marked, needed = _surest_first(marked[marked["confidence"] >= 0]), rows_needed(precision)
    passes = _chance_of_no_more(~marked["right"], 1 - precision) <= _RISK
    # A cut-off cannot part rows of equal confidence.
    ends = np.flatnonzero(np.diff(marked["confidence"], append=-1))
    for halvings in range(len(marked).bit_length()):
        tested = ends[ends >= max(len(marked) >> halvings, needed) - 1]
        if len(passed := tested[np.logical_and.accumulate(passes[tested])]):
            return float(marked["confidence"][passed[-1]])
    return math.inf


def _chance_of_no_more(events: Array, rate: float) -> Floats:
    """For each n, the binomial chance of no more events than the first n of these have."""
    counts, earlier = events.cumsum(), np.arange(len(events))
    factorials = np.append(0, np.log(earlier + 1).cumsum())
    # Each trial changes that chance by a share of the chance of this count before the trial.
    rest = earlier - counts
    logs = factorials[earlier] - factorials[counts] - factorials[rest]
    exactly = np.where(rest < 0, 0, np.exp(logs + counts * np.log(rate) + rest * np.log1p(-rate)))
    return np.asarray(1 + np.cumsum(exactly * (events - rate)))


def _marked(model: "Engine", rows: Labelled) -> Array:
    """The model's present answers, as `MARKED`. Those of a retired class are left out."""
    answers = model.answer_records(rows.records, obey=False)
    codes = model.state.coded(rows.labels)[0][:, 0]
    marked = np.empty(len(codes), MARKED)
    marked["confidence"], marked["right"] = _confidence(answers), answers.chosen == codes
    marked["label"] = codes
    return np.asarray(marked[codes != RETIRED])


def _surest_first(marked: Array) -> Array:
    return marked[np.argsort(-marked["confidence"], kind="stable")]


def _confidence(answers: Answers) -> Floats:
    """(rows,): the probability of the class that was chosen, or -1 for an unusual row."""
    chance = answers.outputs[np.arange(len(answers.outputs)), answers.chosen].astype(np.float32)
    return chance if answers.unusual is None else np.where(answers.unusual < UNUSUAL, chance, -1)
