"""Growing a forest's members, and joining them into one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from softwood_training.forest.features.fitting import Features
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.descent import Grown, planned
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.surgery import joined, on_features, used_features
from softwood_training.forest.tuning.recipes import Recipe, epochs_of, member_sizes
from softwood_training.progress import Progress
from softwood_training.running.loops import Runner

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
    """The mean of the members, each times its factor."""
    width = int(np.sum(any(recipe.bins for recipe, _ in members) | ~features.binned))
    alike = Counter(
        (recipe, factor, member_sizes(recipe.depth, width, objective.outputs, settings)[at])
        for at, (recipe, factor) in enumerate(members)
    )
    if settings.embedding != "none" and len(alike) > 1:
        # One backbone serves one run, so trees that do not divide evenly form a single member.
        alike = Counter([(*members[0], sum(trees for *_, trees in alike.elements()))])
    # Members of one run share its batches, which pays where each must be encoded or exchanged.
    on_disk, most = runner.ranks.rows_on_disk, len(members)
    if runner.threads and runner.ranks.count == 1:
        most = 1 if features.is_kept and not on_disk else 2
    runs = [
        (recipe, factor, trees, min(most, count - start))
        for (recipe, factor, trees), count in alike.items()
        for start in range(0, count, most)
    ]
    made = [
        planned(features, objective, recipe, trees, count, settings, on_disk)
        for recipe, _, trees, count in runs
    ]
    for (recipe, _, trees), count in alike.items():
        epochs = epochs_of(recipe, len(features) + on_disk, settings)
        progress.note(
            f"{trees * count} trees: depth {recipe.depth}, sparsity {recipe.sparsity:g}, "
            f"{epochs} epochs{', bins' * recipe.bins}"
        )
    runner.train([job for _, job in made], settings, partial(progress.track, description="Growing"))

    forests, weights = [], []
    for (recipe, factor, _, count), (grown, _) in zip(runs, made, strict=True):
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
