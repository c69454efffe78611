"""Choosing how lessons vote, by letting training rows vote on the validation rows."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.lessons.space import UNIT
from softwood.lessons.voting import NEIGHBOURS, Rule

_WIDTHS = (1.0,)
_NOISES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)


@dataclass(frozen=True)
class Rehearsal:
    """Validation rows, each with its nearest training rows."""

    misses: Floats
    """(rows, outputs): the labels less the model's answers, which were made without them."""
    pulls: Floats
    """(rows, neighbours, outputs): the neighbours' labels less those answers."""
    squared: Floats
    """(rows, neighbours)."""
    apart: Floats
    """(rows, neighbours, neighbours), squared."""

    @classmethod
    def of(
        cls, voters: Ints, labels: Floats, queries: Ints, truth: Floats, answers: Floats
    ) -> "Rehearsal":
        """Labels and truth are one-hot for classes. A row's own copies do not vote on it."""
        units, asked = voters.astype(np.float32) / UNIT, queries.astype(np.float32) / UNIT
        squared = 2 - 2 * asked @ units.T
        squared[squared < 1e-4] = 4
        count = min(NEIGHBOURS, len(voters))
        nearest = np.argpartition(squared, count - 1, axis=1)[:, :count]
        near = units[nearest]
        apart = (2 - 2 * near @ near.transpose(0, 2, 1)).clip(0)
        pulls = labels[nearest] - answers[:, None]
        return cls(truth - answers, pulls, np.take_along_axis(squared, nearest, axis=1), apart)

    def shifts(self, width: float, noise: float) -> Floats:
        scale = width * self.squared.max(axis=1, keepdims=True)
        matrix = np.exp(-self.apart / scale[:, :, None]) + noise * np.eye(self.apart.shape[1])
        weights = np.linalg.solve(matrix, np.exp(-self.squared / scale)[:, :, None])
        return np.asarray((weights * self.pulls).sum(axis=1))


def choose_rule(rehearsal: Rehearsal, spread: Floats) -> tuple[Rule, float]:
    """The best rule, and its mean squared error."""
    misses, tried = rehearsal.misses / spread, []
    for width, noise in product(_WIDTHS, _NOISES):
        shifts = rehearsal.shifts(width, noise) / spread
        best = float(np.sum(shifts * misses) / (np.sum(shifts * shifts) + 1e-12))
        tried.append((float(np.square(misses - shifts).mean()), width, noise, best))
    error, width, noise, _ = min(tried)
    reach = float(np.quantile(rehearsal.squared.max(axis=1), 0.9))
    return Rule(width, noise, 1.0, reach, spread), error
