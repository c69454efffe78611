"""Choosing how lessons vote, by letting training rows vote on the validation rows."""

from dataclasses import dataclass

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.lessons.space import UNIT
from softwood.lessons.voting import NEIGHBOURS, Rule

_NOISES = (0.03, 0.1, 0.3, 1.0, 3.0, 6.0, 12.0, 24.0)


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

    def shifts(self, noise: float) -> Floats:
        scale = self.squared.max(axis=1, keepdims=True)
        matrix = np.exp(-self.apart / scale[:, :, None]) + noise * np.eye(self.apart.shape[1])
        weights = np.linalg.solve(matrix, np.exp(-self.squared / scale)[:, :, None])
        return np.asarray((weights * self.pulls).sum(axis=1))


def choose_rule(rehearsal: Rehearsal, labels: Floats, classified: bool) -> Rule:
    """`labels` are the remembered rows', one-hot for classes."""
    misses, error, spread = rehearsal.misses, 1.0, np.ones(1)
    if classified:
        # The label's probability is 1 less its miss, and any other class's is minus its own.
        error = float(np.mean(1 - misses.max(axis=1) < -misses.min(axis=1)))
    else:
        spread = np.sqrt(np.square(misses).mean(axis=0)).clip(1e-30)
    misses = misses / spread
    untaught = np.square(misses).mean() + 1e-12

    # Labels are no noisier than the model's misses, however poorly neighbours predict them.
    unexplained = untaught / ((labels / spread).var(axis=0).mean() + 1e-12)
    noises = [each for each in _NOISES if each <= max(50 * unexplained**2, _NOISES[0])]
    shifts = {noise: rehearsal.shifts(noise) / spread for noise in noises}
    errors = {noise: np.square(misses - shifts[noise]).mean() / untaught for noise in noises}
    # Of those that do nearly as well, the safest. A forest's space has seen these rows' labels, so
    # the noisier they are, the more the rehearsal flatters a bold vote.
    good_enough = min(errors.values()) + 0.012 + 0.1 * unexplained**2
    noise = max(each for each in noises if errors[each] <= good_enough)

    # Where neighbours' labels are a worse guide than the model, lessons pass on its mistakes
    # instead. A stream soon outnumbers the training rows, so classes get twice the best share.
    best = np.sum(shifts[noise] * misses) / (np.square(shifts[noise]).sum() + 1e-12)
    mixing = float(np.clip(best * (2 if classified else 0.7), 0, 1))
    reach = float(np.quantile(rehearsal.squared.max(axis=1), 0.9))
    return Rule(noise, mixing, reach, error, float(len(labels)), 0.0, spread.astype(np.float64))
