"""Growing a forest's members, and joining them into one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from softwood_training.forest.features.fitting import Features
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.descent import Grown, grow
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.surgery import joined, on_features, used_features
from softwood_training.forest.tuning.recipes import Recipe, epochs_of, member_sizes
from softwood_training.loops import Runner
from softwood_training.progress import Progress

Member = tuple[Recipe, float]
"""A recipe, and the calibrating factor of its trial."""


def grow_members(
    members: Sequence[Member],
    features: Features,
    objective: Objective,
    settings: ForestSettings,
    progress: Progress,
    runner: Runner,
) -> Grown:
    """The mean of the members, each times its factor. Those that are alike grow in one run."""
    width = int(np.sum(any(recipe.bins for recipe, _ in members) | ~features.binned))
    alike = Counter(
        (recipe, factor, member_sizes(recipe.depth, width, objective.outputs, settings)[at])
        for at, (recipe, factor) in enumerate(members)
    )
    if settings.embedding != "none" and len(alike) > 1:
        # One backbone serves one run, so trees that do not divide evenly form a single member.
        alike = Counter([(*members[0], sum(trees for *_, trees in alike.elements()))])
    forests, weights = [], []
    for (recipe, factor, trees), count in alike.items():
        description = (
            f"{trees * count} trees: depth {recipe.depth}, sparsity {recipe.sparsity:g}, "
            f"{epochs_of(recipe, len(features), settings)} epochs{', bins' * recipe.bins}"
        )
        track = partial(progress.track, description=description)
        grown = grow(features, objective, recipe, trees, count, settings, runner, track)
        if grown.backbone is not None:
            return replace(grown, forest=joined([grown.forest], [factor]))
        present = recipe.bins | ~features.binned
        forests.append(on_features(grown.forest, np.where(present, present.cumsum() - 1, -1)))
        weights.append(factor * count / alike.total())
    return Grown(joined(forests, weights), None, features)


def without_idle_bins(grown: Grown) -> Grown:
    """The same function, on fewer features."""
    if grown.backbone is not None:
        return grown
    if not (idle := grown.features.binned & ~used_features(grown.forest)).any():
        return grown
    forest = on_features(grown.forest, np.flatnonzero(~idle))
    return Grown(forest, None, grown.features.without(idle))
