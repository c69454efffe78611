"""From labelled rows to a bundle: choose recipes, grow their members, calibrate and export."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from softwood.bundle import Bundle
from softwood.dataset import Dataset
from softwood.errors import DataError, SettingError, choices, quoted
from softwood.forest.statistics import with_statistics
from softwood_training.devices import seeded
from softwood_training.forest.bundling import with_forest
from softwood_training.forest.calibration import calibrating_factor
from softwood_training.forest.features.fitting import Features
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.descent import Grown, grow
from softwood_training.forest.settings import MAX_GATES, ForestSettings
from softwood_training.forest.surgery import joined, on_features, rescale, used_features
from softwood_training.forest.tuning.recipes import MEMBERS, Recipe, epochs_of, member_sizes
from softwood_training.forest.tuning.search import DEPTHS, RecipeSearch, mean_outputs, pick_members
from softwood_training.forest.tuning.trials import MOST_FOLDS, SAMPLE, Trials, features_for
from softwood_training.loops import Runner
from softwood_training.progress import Progress
from softwood_training.splitting import hold_out

_REHEARSAL = 0.25  # a convolutional backbone is validated after a run of this effort
_SET_ASIDE = 10_000


def train_forest(
    data: Dataset,
    validation: Dataset | None,
    settings: ForestSettings,
    progress: Progress | None = None,
    runner: Runner | None = None,
) -> Bundle:
    """Train on all of `data`. Choices are made on `validation`, or else on folds of `data`."""
    _check(data, settings)
    progress, runner = progress or Progress(), runner or Runner()
    data = _usable(
        replace(data, outcome=data.outcome.deciding(settings.positive, settings.threshold))
    )
    if validation is not None:
        validation = _usable(replace(validation, outcome=data.outcome))
    elif len(data) > 2 * SAMPLE:
        # Trials on a sample say little of how sure a forest of all the rows should be.
        kept, held = hold_out(data, _SET_ASIDE / len(data), settings.seed)
        data, validation = data.take(kept), data.take(held)

    with seeded(settings):
        objective = Objective.of(data, settings)
        loss = objective.loss
        features = features_for(data, data, settings)
        can_bin, can_blur = bool(features.binned.any()), bool(features.measured.any())
        search = RecipeSearch(settings, len(data), can_bin, can_blur)
        most_folds = 1 if search.settled else MOST_FOLDS
        trials = Trials(data, validation, features, objective, settings, most_folds, runner)
        count = len(member_sizes(1, 1, 1, settings))
        members, outputs = [(search.start, 1.0)] * count, None
        if len(trials.held) and not (search.settled and validation is not None):
            members, outputs = _choose(search, trials, count, settings, progress)
        grown = _grow_members(members, features, objective, settings, progress, runner)

        if validation is not None:
            outputs = grown(validation.values)
        factor, scores = 1.0, {}
        if outputs is not None:
            factor = calibrating_factor(outputs, trials.objective)
            scores = loss.scores(
                data, trials.held, loss.answers(outputs * factor, trials.held.values)
            )
        rescale(grown.forest, loss.scale * factor, loss.shift)

    recipes = [
        asdict(recipe) | {"epochs": epochs_of(recipe, len(data), settings)} for recipe, _ in members
    ]
    forest, schema = grown.forest, grown.features.schema
    recorded = settings.recorded()
    recorded |= {name: value for name, value in recipes[0].items() if name in recorded}
    recorded["trees"] = len(forest.trees.roots)
    details = {"members": recipes, **loss.details()}
    draft = Bundle("forest", schema, data.outcome, {}, {}, recorded, scores, details)
    draft = loss.link.recorded_in(draft)
    return with_statistics(with_forest(draft, forest, grown.backbone), replace(data, schema=schema))


def _choose(
    search: RecipeSearch, trials: Trials, count: int, settings: ForestSettings, progress: Progress
) -> tuple[list[tuple[Recipe, float]], Tensor]:
    """Each member's recipe and calibrating factor, and their trials' mean on the held rows."""
    if search.settled:
        recipes = [replace(search.start, effort=_REHEARSAL if settings.embedding == "cnn" else 1)]
        (trial,) = map(trials, progress.track(recipes, "Validating"))
        return [(search.start, trial.factor)] * count, trial.outputs
    made = search.run(trials, partial(progress.track, description="Choosing settings"))
    if settings.embedding != "none":  # members share one backbone, and so one recipe
        made = made[:1]
    picked = pick_members(made, count, trials.objective)
    return [(each.recipe, each.factor) for each in picked], mean_outputs(picked)


def _grow_members(
    members: Sequence[tuple[Recipe, float]],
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
    forest = joined(forests, weights)
    if (idle := features.binned & ~used_features(forest)).any():
        return Grown(on_features(forest, np.flatnonzero(~idle)), None, features.without(idle))
    return Grown(forest, None, features)


def _usable(data: Dataset) -> Dataset:
    """Without rows of no weight, or of a class that training has not seen."""
    usable = np.ones(len(data), dtype=bool) if data.weights is None else data.weights > 0
    if data.outcome.classes:
        usable &= data.labels < len(data.outcome.classes)
    if not usable.any():
        raise DataError("no row has both a weight above zero and a class seen in training")
    return data if usable.all() else data.take(np.flatnonzero(usable))


def _check(data: Dataset, settings: ForestSettings) -> None:
    embedding, named = settings.embedding, ("none", "mlp", "cnn")
    if not isinstance(embedding, torch.nn.Module) and embedding not in named:
        known = choices(str(embedding), named)
        raise SettingError(f"--embedding cannot be {quoted(embedding)}; {known}")
    gates = (settings.trees or MEMBERS) * (2 ** (settings.depth or max(DEPTHS)) - 1)
    if gates > MAX_GATES:
        problem = f"a forest of {gates:,} gates is too large, as the limit is {MAX_GATES:,}"
        raise SettingError(f"{problem}: lower --trees or --depth")
    if not data.schema.image and (embedding == "cnn" or settings.shift):
        flag = "--embedding cnn" if embedding == "cnn" else "--shift"
        raise SettingError(f"{flag} needs images: an .npz file whose x has 3 or 4 axes")
