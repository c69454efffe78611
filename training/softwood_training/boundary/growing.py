"""Growing a model's trees on a finished embedding, and fitting what validation rows decide."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.boundary.calibration import probabilities
from softwood.boundary.finding import Found, find
from softwood.boundary.growth import breadth_first, grow, join
from softwood.boundary.trees import BoundaryTrees
from softwood.boundary.walk import vote
from softwood.runtime.threads import available_threads
from softwood_training.boundary.sampling import drawn, sample
from softwood_training.boundary.selection import select, spread
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.progress import Progress

_TOLERANCES = (0.5, 0.25, 0.1, 0.05, 0.02)
"""The choices for regression, in standard deviations of each target."""
_TRIAL_ROWS = 20_000


@dataclass(frozen=True)
class Grower:
    settings: BoundarySettings
    rows: Ints
    """The examples that trees may grow from."""
    weights: Floats | None
    regression: bool

    def tree(self, base: BoundaryTrees, number: int) -> BoundaryTrees:
        settings = self.settings
        rng = np.random.default_rng([settings.seed, number])
        order = rng.permutation(self.rows)
        if settings.keep_all or settings.growth == "plain":
            return grow(base, order, keep_all=settings.keep_all)
        # Trees chosen from the same rows would be alike, so all but the first get a quarter.
        count = min(_TRIAL_ROWS, len(order) // 4 + 1 if number else len(order))
        if self.weights is not None:
            order = np.concatenate([drawn(order, self.weights, rng), order])
        order = sample(order, None if self.regression else base.labels[:, 0], count)
        return select(base, order, self.regression, rng)

    def trees(self, base: BoundaryTrees, progress: Progress) -> list[BoundaryTrees]:
        count = self.settings.trees
        return each_tree(lambda number: self.tree(base, number), count, "Growing trees", progress)

    def tolerance(self, base: BoundaryTrees, queries: Floats, labels: Array) -> Floats:
        """The tolerance, (targets,), whose tree does best; nodes and slack each cost up to 2%."""
        scale = spread(base.labels)
        trial = Grower(self.settings, self.rows[:_TRIAL_ROWS], self.weights, self.regression)
        best, least = _TOLERANCES[-1], np.inf
        for share in _TOLERANCES:
            tree = trial.tree(base._replace(tolerance=share * scale), 0)
            found = find(tree, queries)
            misses = (vote(tree, found.nodes, found.distances, 0) - labels) / scale
            price = 0.02 * tree.size / len(trial.rows) + 0.04 * share
            cost = np.sqrt(np.square(misses).mean()) * (1 + price)
            if cost <= least:
                best, least = share, cost
        return best * scale


def each_tree(
    make: Callable[[int], BoundaryTrees], count: int, description: str, progress: Progress
) -> list[BoundaryTrees]:
    """Trees by number, on all threads."""
    pool = ThreadPoolExecutor(available_threads())
    try:
        jobs = [pool.submit(make, number) for number in range(count)]
        return [job.result() for job in progress.track(jobs, description)]
    finally:
        pool.shutdown(cancel_futures=True)


def forest(trees: list[BoundaryTrees]) -> BoundaryTrees:
    return join(trees[0], [breadth_first(tree) for tree in trees])


def fit_temperature(found: Found, chosen: Ints, labels: Ints, weights: Floats | None) -> float:
    """The temperature with the least log loss on validation rows."""
    gaps = found.gaps
    known = np.flatnonzero(labels < gaps.shape[1])
    scale = float(np.median(np.abs(gaps).max(axis=1))) or 1.0
    if not len(known):
        return scale
    # As in Platt scaling: a few rows that were all right do not prove that the model always is.
    doubt = 1 / (len(known) + 2)

    def loss(temperature: float) -> float:
        logs = np.log(probabilities(gaps, chosen, temperature))[known]
        each = (1 - doubt) * logs[np.arange(len(known)), labels[known]] + doubt * logs.mean(axis=1)
        return -float(np.average(each, weights=None if weights is None else weights[known]))

    coarse = min(scale * np.geomspace(1e-3, 1e2, 21), key=loss)
    return float(min(coarse * np.geomspace(0.55, 1.8, 21), key=loss))
