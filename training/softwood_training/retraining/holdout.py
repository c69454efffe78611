"""Which rows a round trains on, which it judges by, and when their labels would mislead."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.client import Client
from softwood.data.dataset import Dataset
from softwood.errors import listed
from softwood.lessons.absorbed import LESSONS, OUTCOMES, SUSPECTS, among, id_hashes
from softwood.model import Model
from softwood.monitoring.comparison import Comparison
from softwood.monitoring.drift import row_hashes, trained_on
from softwood.monitoring.judgement import FEWEST_ROWS
from softwood.monitoring.scores import headline_scores
from softwood_training.retraining.rows import FILE, LESSON, OUTCOME, Rows, in_schema

FEWEST_NEW = 100
"""It takes this many new rows to train on some and judge by the others."""
_HALVED_UP_TO, _MOST_HELD = 500, 5000  # held rows: half of the new ones, and then a quarter
_TESTED = 5  # held rows of a class
_RARE = 0.5  # of an even share of the rows
_SAMPLED = 500  # predictions without an outcome, to compare with those that have one
_LARGE_GAP = 0.4  # standard deviations


class Holdout(NamedTuple):
    data: Dataset
    """The rows to judge by."""
    held: Array
    """(rows,): where they are among the round's, unless they are from a file of their own."""
    withheld: Array
    """(rows,): those that the version to be judged must not see, which include the `held`."""
    name: str
    """What the held rows are, for messages."""
    seen: bool = False
    """Whether the version that serves was trained on them."""
    one_sided: bool = False
    """Whether they stand in for new outcomes that were no fair sample."""
    calibrates: bool = False
    """Whether they are a fair sample of today's rows, on which a precision can be shown."""


@dataclass(frozen=True)
class Status:
    """What each of a round's rows is to the version that serves. Every field is (rows,)."""

    rows: Rows
    hashes: Array
    """Of the ids."""
    keys: Array
    """Of the cells."""
    known: Array
    """Whether that version was trained on it, or left it out for good."""
    counted: Array
    """False if a newer label stands for the same row."""
    suspect: Array

    @classmethod
    def of(
        cls, rows: Rows, serving: Model, same_files: bool, suspects: Collection[str]
    ) -> "Status":
        data, sources, arrays = rows.data, rows.sources, serving.bundle.arrays
        hashes, keys = id_hashes(rows.ids), row_hashes(data.schema, data.values)
        _, kind, repeats = np.unique(keys, return_inverse=True, return_counts=True)

        def copies(of: Array) -> Array:
            return np.bincount(kind, of)[kind]

        newest_lesson = np.zeros(len(repeats), np.int64)
        newest_lesson[kind[rows.lessons]] = np.flatnonzero(rows.lessons)
        is_newest = newest_lesson[kind] == np.arange(len(rows))
        # Where a table's rows repeat anyway, equal cells do not make two rows one.
        replaced = (copies(sources == FILE) == 1) & (copies(sources != FILE) > 0)
        stands = is_newest & (copies(sources == OUTCOME) == 0)
        counted = np.select([rows.lessons, sources == FILE], [stands, ~replaced], True)
        alike = trained_on(serving.bundle, in_schema(data, serving.schema).values)
        alike = np.zeros(len(rows), bool) if alike is None else alike
        known = np.where(sources == FILE, same_files | alike, alike & (repeats[kind] <= 2))
        for name in (LESSONS, SUSPECTS, OUTCOMES):
            known |= among(arrays.get(name), hashes)

        suspect = among(np.sort(id_hashes(list(suspects))), hashes) & (sources == LESSON)
        if classes := len(data.target_schema.classes):
            # A model doubts a rare class's true rows too, and it has few of them to spare.
            suspect &= np.bincount(data.labels)[data.labels] >= _RARE * len(data) / classes
        return cls(rows, hashes, keys, known, counted, suspect)

    @property
    def trained(self) -> Array:
        return np.asarray(self.counted & ~self.suspect)

    def new(self, source: int) -> Array:
        return np.asarray((self.rows.sources == source) & self.counted & ~self.known)

    def newest(self, among: Array, name: str, seen: bool = False) -> Holdout:
        """The newest of these rows. Training goes without those that share a reference with one."""
        rows = np.flatnonzero(among)
        half = 0 if seen else min(len(rows) // 2, _HALVED_UP_TO)
        count = min(max(half, len(rows) // 4), _MOST_HELD)
        held, withheld = np.zeros((2, len(among)), bool)
        if count:
            units, window = self._units()[rows], rows[-count:]
            newest_first = np.array(list(dict.fromkeys(units[-count:][::-1].tolist())))
            # Where every customer comes every week, only some can be kept from training.
            owned = np.bincount(units)[newest_first].cumsum()
            chosen = newest_first[: max(1, int(np.sum(owned <= max(count, len(rows) // 2))))]
            withheld[rows[np.isin(units, chosen)]] = True
            held[window] = withheld[window]
            withheld[window] = True
        return Holdout(self.rows.data.take(np.flatnonzero(held)), held, withheld, name, seen)

    def has_untested_class(self, holdout: Holdout) -> bool:
        """Whether lessons gave most of some class's rows, and too few held rows have that class.

        Nothing then shows that training has learned it.
        """
        data = self.rows.data
        if not (classes := len(data.target_schema.classes)):
            return False
        taught = np.bincount(data.labels, self.rows.lessons, classes)
        mostly = 2 * taught > np.bincount(data.labels, None, classes)
        return bool((np.bincount(holdout.data.labels, None, classes)[mostly] < _TESTED).any())

    def _units(self) -> Ints:
        """(rows,): one number for the rows of a group or, without groups, of a reference."""
        data = self.rows.data
        if data.groups is not None:
            return data.groups
        own = np.arange(len(data))
        if data.references is None:
            return own
        _, first, reference = np.unique(data.references, return_index=True, return_inverse=True)
        return np.where(data.references == 0, own, first[reference])


def why_one_sided(rows: Rows, new: Array, serving: Model, client: Client) -> str | None:
    """Why these outcomes are no fair sample of what the model is asked, if they are not."""
    data = rows.data
    if classes := data.target_schema.classes:
        before, now = (np.bincount(data.labels[each], None, len(classes)) for each in (~new, new))
        expected = before * now.sum() / max(before.sum(), 1)
        if len(lacking := np.flatnonzero((expected >= 10) & (now <= 0.01 * expected))):
            return f"they lack the class {listed([classes[at] for at in lacking], 5)}"

    # The latest predictions that got none should have been answered like those that did.
    span = rows.arrived[new].min(), rows.arrived[new].max() + 0.001
    since, until = (datetime.fromtimestamp(each, UTC) for each in span)
    query = {"since": since, "until": until, "labelled": False, "order": "newest"}
    others = client.get(str(serving.name), "/predictions", limit=_SAMPLED, **query)["predictions"]
    if len(others) < FEWEST_ROWS:
        return None
    first, schema = datetime.fromisoformat(others[-1]["logged_at"]).timestamp(), serving.schema
    if len(meanwhile := np.flatnonzero(new & (rows.arrived >= first))) < FEWEST_ROWS:
        return None
    a = serving.answer(schema.parse(schema.rewritten([each["row"] for each in others]))).outputs
    b = serving.answer(in_schema(data.take(meanwhile), schema).values).outputs
    gap, spread = np.abs(a.mean(0) - b.mean(0)), np.sqrt((a.var(0) + b.var(0)) / 2)
    if (gap > max(_LARGE_GAP, 4 * math.sqrt(1 / len(a) + 1 / len(b))) * spread).any():
        return "they came for some kinds of prediction far more than for others"
    return None


def are_mistakes(lessons: Dataset, serving: Model) -> bool:
    """Whether lessons are mostly this version's mistakes, on which any other would do better."""
    if not (usual := serving.bundle.scores):
        return False
    answers = serving.answer(in_schema(lessons, serving.schema).values)
    if not (classes := lessons.target_schema.classes):
        return headline_scores(lessons, answers.outputs)["rmse"] > 1.7 * usual["rmse"]
    wrong = np.array(classes, object)[lessons.labels] != answers.predictions()
    return bool(wrong.mean() > 0.4 * (1 + usual.get("error", 0)))


def are_noisy(comparison: Comparison, usual: Mapping[str, float]) -> bool:
    """Whether the new version scores far below the old one's validation.

    Wrong labels shrink the gap between two versions and raise both scores, so that a tie on them
    can hide a large loss.
    """
    found = next(each for each in comparison.differences if each.measure in ("error", "rmse"))
    if (before := usual.get(found.measure)) is None:
        return False
    variance = found.b * (1 - found.b) if found.measure == "error" else found.b**2 / 2
    chance = 2.5 * math.sqrt(variance * (1 / comparison.rows + 1 / usual["rows"]))
    return found.b - before > max(before / 4, chance)


def are_related(answers: Floats, held: Dataset) -> bool:
    """Whether answers follow the labels, by three standard errors. On shuffled ones, models tie.

    The variance is that of their covariance over all the ways to shuffle the rows.
    """
    classified = bool(held.target_schema.classes)
    labels = held.labels[:, None] == np.arange(answers.shape[1]) if classified else held.labels
    a, b = (each - each.mean(axis=0) for each in (answers.astype(float), labels.astype(float)))
    variance = np.sum((a.T @ a) * (b.T @ b)) / (len(held) - 1)
    return bool(np.sum(a * b) > 3 * math.sqrt(max(variance, 0)))
