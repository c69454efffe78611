"""Growing a forest's members, and joining them into one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from softwood_training.forest.features import Features
from softwood_training.forest.hyperparameters import AnyRecipe, Boosted, epochs_of, member_sizes
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.boosting import planned_boosting
from softwood_training.forest.optim.descent import Grown, planned
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.surgery import joined, on_features, used_features
from softwood_training.running.loops import Runner
from softwood_training.running.progress import Progress

_MOST_BOOSTED = 3  # times the trees of its trial, for a recipe that several members have

Member = tuple[AnyRecipe, float]
"""A recipe, and the calibrating factor of its trial."""


def grow_members(
    members: Sequence[Member],
    features: Features,
    objective: Objective,
    settings: ForestSettings,
    progress: Progress,
    runner: Runner,
) -> Grown:
    """The mean of the members, each times its factor."""
    width = int(np.sum(any(recipe.bins for recipe, _ in members) | ~features.binned))
    on_disk, made, weights = runner.ranks.rows_on_disk, [], []
    alike = Counter(
        (recipe, factor, member_sizes(recipe.depth, width, objective.outputs, settings)[at])
        for at, (recipe, factor) in enumerate(members)
    )
    if settings.embedding != "none" and len(alike) > 1:
        # One backbone serves one run, so trees that do not divide evenly form a single member.
        alike = Counter([(*members[0], sum(trees for *_, trees in alike.elements()))])
    for (recipe, factor, trees), count in alike.items():
        if isinstance(recipe, Boosted):
            # More trees in one run do better than a mean of runs.
            runs, trees = 1, recipe.trees * min(count, _MOST_BOOSTED)
            made.append(planned_boosting(features, objective, recipe, trees))
            progress.note(f"{_trees(trees)}: depth {recipe.depth}, boosted")
        else:
            runs = count if runner.threads else 1
            made += [
                planned(features, objective, recipe, trees, count // runs, settings, on_disk)
                for _ in range(runs)
            ]
            epochs = epochs_of(recipe, len(features) + on_disk, settings)
            progress.note(
                f"{_trees(trees * count)}: depth {recipe.depth}, sparsity {recipe.sparsity:g}, "
                f"{epochs} epochs{', bins' * recipe.bins}"
            )
        weights += [factor * count / runs / alike.total()] * runs
    runner.train([job for _, job in made], settings, partial(progress.track, description="Growing"))

    forests = []
    for grown, _ in made:
        if grown.backbone is not None:
            return replace(grown, forest=joined([grown.forest], weights))
        present = grown.features.binned.any() | ~features.binned
        forests.append(on_features(grown.forest, np.where(present, present.cumsum() - 1, -1)))
    return Grown(joined(forests, weights), None, features)


def _trees(count: int) -> str:
    return f"{count} tree{'s' * (count > 1)}"


def without_idle_bins(grown: Grown) -> Grown:
    """The same function, on fewer features."""
    if grown.backbone is not None:
        return grown
    if not (idle := grown.features.binned & ~used_features(grown.forest)).any():
        return grown
    forest = on_features(grown.forest, np.flatnonzero(~idle))
    return Grown(forest, None, grown.features.without(idle))
