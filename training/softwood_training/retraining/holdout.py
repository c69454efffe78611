"""Which rows a round trains on, which it judges by, and whether those are a fair sample."""

import math
from collections.abc import Collection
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
from softwood.monitoring.drift import row_hashes, trained_on
from softwood.monitoring.judgement import FEWEST_ROWS
from softwood.monitoring.scores import headline_scores
from softwood_training.retraining.rows import FILE, LESSON, OUTCOME, Rows, in_schema

FEWEST_NEW = 100
"""It takes this many new rows to train on some and judge by the others."""
_HALVED_UP_TO, _MOST_HELD = 500, 5000  # held rows: half of the new ones, and then a quarter
_FOLDS, _ENOUGH_FOLDED = 4, 2000  # no further fold is trained once this many rows were held
_RARE = 0.5  # of an even share of the rows
_SAMPLED = 1000  # other rows, to compare the labelled ones with
_LARGE_GAP, _CHANCE = 0.2, 4  # standard deviations, and standard errors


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
    is_traffic: bool = False
    """Whether they are drawn as today's requests are, so that a precision can be shown on them."""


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

    @property
    def earlier(self) -> Array:
        """The known rows, without lessons if there are enough others."""
        known = self.known & self.counted
        fair = known & ~self.rows.lessons
        return np.asarray(fair if fair.sum() >= FEWEST_NEW else known)

    def newest(self, source: int, name: str, fewest: int = 0) -> Holdout:
        """Part of the new rows, or of the latest `fewest` if those are more.

        Training goes without the others among them that share a reference with one.
        """
        if len(rows := np.flatnonzero(self.new(source))) < fewest:
            rows = np.flatnonzero((self.rows.sources == source) & self.counted)[-fewest:]
        count = min(max(min(len(rows) // 2, _HALVED_UP_TO), len(rows) // 4), _MOST_HELD)
        units, window = self._units()[rows], rows[-count:]
        newest_first = _newest_first(units[-count:])
        # Where every customer comes every week, only some can be kept from training.
        owned = np.bincount(units)[newest_first].cumsum()
        chosen = newest_first[: max(1, int(np.sum(owned <= len(rows) // 2)))]
        held, withheld = np.zeros((2, len(self.rows)), bool)
        withheld[rows[np.isin(units, chosen)]] = True
        held[window] = withheld[window]
        withheld[window] = True
        return Holdout(self.rows.take(held), held, withheld, name, is_traffic=source == OUTCOME)

    def folds(self) -> list[Holdout]:
        """Parts of the earlier rows to hold out in turn, the newest first."""
        units, earlier = self._units(), self.earlier
        count, folds = max(_FOLDS, earlier.sum() // _MOST_HELD), []
        for chosen in np.array_split(_newest_first(units[earlier]), count):
            withheld = np.isin(units, chosen)
            if 0 < (held := withheld & earlier).sum() <= earlier.sum() / 2:
                folds.append(
                    Holdout(self.rows.take(held), held, withheld, "earlier rows", seen=True)
                )
            if sum(len(each.data) for each in folds) >= _ENOUGH_FOLDED:
                break
        return folds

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


def _newest_first(units: Ints) -> Ints:
    return np.array(list(dict.fromkeys(units[::-1].tolist())), np.int64)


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
    if (meanwhile := new & (rows.arrived >= first)).sum() < FEWEST_ROWS:
        return None
    a = serving.answer(schema.parse(schema.rewritten([each["row"] for each in others]))).outputs
    b = serving.answer(in_schema(rows.take(meanwhile), schema).values).outputs
    if (_exceeds(a, b) | _exceeds(b, a)).any():
        return "they came for some kinds of prediction far more than for others"
    return None


def why_picked(lessons: Dataset, earlier: Dataset, serving: Model) -> str | None:
    """Why these lessons seem picked for being hard, so that any other version would win on them."""
    if not (usual := serving.bundle.scores):
        return None
    answers = serving.answer(in_schema(lessons, serving.schema).values)
    if not (classes := lessons.target_schema.classes):
        missed = headline_scores(lessons, answers.outputs)["rmse"] > 1.7 * usual["rmse"]
        return "they are mostly mistakes" if missed else None
    error = np.mean(np.array(classes, object)[lessons.labels] != answers.predictions())
    if error > 0.4 * (1 + (usual_error := usual.get("error", 0))):
        return "they are mostly mistakes"
    # Wrong labels and a changed world bring more mistakes too, but on rows of any confidence.
    if error > 1.25 * usual_error and len(earlier) >= FEWEST_ROWS:
        others = in_schema(earlier.take(slice(-_SAMPLED, None)), serving.schema)
        sureness = (each.outputs.max(axis=1) for each in (serving.answer(others.values), answers))
        if _exceeds(*sureness):
            return "they are mostly rows that the model was unsure of"
    return None


def _exceeds(a: Floats, b: Floats) -> Array:
    """Whether the mean of `a` is above that of `b` by more than chance, and by enough to matter."""
    least = max(_LARGE_GAP, _CHANCE * math.sqrt(1 / len(a) + 1 / len(b)))
    return np.asarray(a.mean(0) - b.mean(0) > least * np.sqrt((a.var(0) + b.var(0)) / 2))
