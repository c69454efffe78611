"""Lessons that a version was trained on. They keep their own rows' labels, and no longer vote.

`softwood retrain` lists them in the bundle, each array holding sorted uint64 hashes of ids:

    absorbed_lessons    the lessons that it was trained on
    suspect_lessons     those that were left out as suspect, which do not vote either
    absorbed_outcomes   the outcomes that it was trained on

If `details.absorbed_lessons_vote` is true, validation showed that their vote still helps, and they
are lessons like any other.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from softwood.answers import MOST_VOTERS, Answers
from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle

LESSONS, SUSPECTS, OUTCOMES = "absorbed_lessons", "suspect_lessons", "absorbed_outcomes"
STILL_VOTE = "absorbed_lessons_vote"
OBEYED = 0.99
"""The probability of a row's own newest label."""


def id_hashes(ids: Sequence[str] | Array) -> Array:
    """(ids,) uint64."""
    digests = (hashlib.blake2b(id.encode(errors="replace"), digest_size=8).digest() for id in ids)
    return np.frombuffer(b"".join(digests), "<u8")


def among(listed: Array | None, hashes: Array) -> Array:
    """(hashes,): whether each is in a sorted list."""
    if listed is None or not len(listed):
        return np.zeros(len(hashes), bool)
    return np.asarray(listed[listed.searchsorted(hashes).clip(max=len(listed) - 1)] == hashes)


class Absorbed(NamedTuple):
    """The hashes of the ids of the lessons that do not vote in one version."""

    trained: Array | None = None
    suspect: Array | None = None

    @classmethod
    def read(cls, bundle: Bundle) -> "Absorbed":
        if bundle.details.get(STILL_VOTE):
            return cls()
        return cls(bundle.arrays.get(LESSONS), bundle.arrays.get(SUSPECTS))

    def holds(self, ids: Array) -> Array:
        if self.trained is None:
            return np.zeros(len(ids), bool)
        hashes = id_hashes(ids)
        return np.asarray(among(self.trained, hashes) | among(self.suspect, hashes))


@dataclass(frozen=True, eq=False)
class Pins:
    """The live lessons that do not vote, in the order taught, with an item for each."""

    ids: Array
    keys: Array
    """Their rows' keys, which is all that is kept of their records."""
    labels: Array
    """As users wrote them."""
    rows: Array
    codes: Floats
    """(lessons, targets) values or present class codes; NaN for a retired class."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def fields(self) -> list[Array]:
        return [self.ids, self.keys, self.labels, self.rows, self.codes]

    def followed_by(self, more: "Pins") -> "Pins":
        return Pins(*map(np.concatenate, zip(self.fields, more.fields, strict=True)))

    def on(self, keys: Array) -> Ints:
        """(rows,): the position of the newest lesson on each row, or -1."""
        known, positions = self._sorted
        if not len(known):
            return np.full(len(keys), -1)
        at = known.searchsorted(keys, side="right") - 1
        return np.where(known[at] == keys, positions[at], -1)

    def obeyed(self, answers: Answers, pinned: Ints) -> Answers:
        """The answers, with the label of the lesson at each position in `pinned` that is not -1."""
        if not len(rows := np.flatnonzero(pinned >= 0)):
            return answers
        voters = np.full((len(pinned), MOST_VOTERS), None)
        if answers.voters is not None:
            voters[pinned < 0] = answers.voters[pinned < 0]
        voters[rows, 0] = self.ids[pinned[rows]]
        answers = replace(answers, voters=voters)
        own, outputs = self.codes[pinned[rows]], answers.outputs.astype(np.float64)
        if answers.chosen is None:
            outputs[rows], intervals = own, answers.intervals
            if intervals is not None:
                moved = outputs - answers.outputs
                intervals = intervals + moved.reshape(*intervals.shape[:-1], 1)
            return replace(answers, outputs=outputs, intervals=intervals)
        chosen = answers.chosen.copy()
        chosen[rows] = own[:, 0]
        outputs[rows] += OBEYED * ((own == np.arange(outputs.shape[1])) - outputs[rows])
        return replace(answers, outputs=outputs.astype(np.float32), chosen=chosen)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.keys.tobytes() + self.codes.tobytes()).hexdigest()

    @cached_property
    def _sorted(self) -> tuple[Array, Ints]:
        live = np.flatnonzero(~np.isnan(self.codes[:, 0]))
        order = live[np.argsort(self.keys[live], kind="stable")]
        return self.keys[order], order
