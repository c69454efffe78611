"""From labelled rows to a bundle: choose recipes, grow their members, calibrate and export."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Floats
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.forest.graphs import INTERVAL_GRAPH
from softwood.forest.statistics import with_statistics
from softwood_training.data.splitting import hold_out
from softwood_training.finishing import finished
from softwood_training.forest.bundling import with_forest
from softwood_training.forest.checks import check_settings, usable
from softwood_training.forest.hyperparameters import (
    BUDGETS,
    AnyRecipe,
    Boosted,
    Recipe,
    epochs_of,
    member_sizes,
)
from softwood_training.forest.intervals import calibration_split, interval_graph
from softwood_training.forest.objective import Objective, calibrating_factor
from softwood_training.forest.optim.boosting import can_boost
from softwood_training.forest.optim.descent import Grown
from softwood_training.forest.optim.members import Member, grow_members, without_idle_bins
from softwood_training.forest.optim.monotone import oriented
from softwood_training.forest.search import (
    SAMPLE,
    RecipeSearch,
    Trials,
    features_for,
    mean_outputs,
    pick_members,
)
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.surgery import folded, rescale
from softwood_training.running.devices import one_thread_each, seeded
from softwood_training.running.loops import Runner
from softwood_training.running.progress import Progress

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
    check_settings(data, settings)
    progress, runner = progress or Progress(), runner or Runner()
    target_schema = data.target_schema.deciding(settings.positive, settings.threshold)
    recorded = settings.recorded()
    # From here on, directions are those of the outputs, and not of the positive class.
    settings = replace(settings, monotone=oriented(settings.directions, target_schema))
    data = usable(replace(data, target_schema=target_schema), settings)
    if validation is not None:
        validation = usable(replace(validation, target_schema=target_schema), settings)
    elif len(data) > 2 * SAMPLE or runner.ranks.rows_on_disk:
        # Trials on a sample say little of how sure a forest of all the rows should be.
        kept, held = hold_out(data, min(0.2, _SET_ASIDE / len(data)), settings.seed)
        if 0 < len(held) <= 2 * _SET_ASIDE:  # a whole year, or a large group, is too much to lose
            data, validation = data.take(kept), data.take(held)
    if settings.interval:
        calibration_split(data, validation, settings)

    # A backbone's products are large enough to share threads, and its dropout draws on torch.
    apart = settings.embedding == "none" and settings.device == "cpu"
    with one_thread_each() if apart else nullcontext(0) as threads:
        return _trained(
            data, validation, settings, recorded, progress, replace(runner, threads=threads)
        )


def _trained(
    data: Dataset,
    validation: Dataset | None,
    settings: ForestSettings,
    recorded: dict[str, Any],
    progress: Progress,
    runner: Runner,
) -> Bundle:
    target_schema = data.target_schema
    with seeded(settings):
        objective = Objective.of(data, settings)
        loss = objective.loss
        features = features_for(data, data, loss, settings)
        can_bin, can_blur = bool(features.binned.any()), bool(features.measured.any())
        encoded = [codec.encoded for codec in data.schema.codecs]
        search = RecipeSearch(
            settings,
            len(data),
            can_bin,
            can_blur,
            encoded,
            can_boost(features, objective) and not runner.ranks.rows_on_disk,
        )
        most_folds = 1 if search.settled else BUDGETS[settings.effort].folds
        trials = Trials(data, validation, features, objective, settings, most_folds, runner)
        count = len(member_sizes(1, 1, 1, settings))
        members: list[Member] = [(search.start, 1.0)] * count
        outputs = None
        if len(trials.held) and not (search.settled and validation is not None):
            members, outputs = _choose(search, trials, count, settings, progress)
        grown = grow_members(members, features, objective, settings, progress, runner)
        grown = without_idle_bins(grown)

        if validation is not None:
            outputs = grown(validation.values)
        factor = 1.0 if outputs is None else calibrating_factor(outputs, trials.objective)
        lacking = _imbalance(grown, factor, objective, data)
        scores = {}
        answers: Floats = np.empty((0, target_schema.width))
        if outputs is not None:
            outputs = outputs * factor
            outputs += trials.objective.imbalance(outputs) if validation is None else lacking
            answers = loss.answers(outputs, trials.held.values)
            scores = loss.scores(data, trials.held, answers)
        rescale(grown.forest, loss.scale * factor, loss.shift + loss.scale * lacking.numpy())
        graphs = {}
        descended = [each for each, _ in members if isinstance(each, Recipe)] or [search.start]
        if settings.interval:
            graphs[INTERVAL_GRAPH] = interval_graph(
                data, validation, grown.features, descended, loss.link, settings, progress, runner
            )

    rows = len(data) + runner.ranks.rows_on_disk

    def described(recipe: AnyRecipe) -> dict[str, Any]:
        if isinstance(recipe, Boosted):
            return asdict(recipe) | {"boosted": True}
        return asdict(recipe) | {"epochs": epochs_of(recipe, rows, settings)}

    forest, schema = grown.forest, grown.features.schema
    found = described(descended[0]) | {"trees": len(forest.trees.roots), "effort": settings.effort}
    chosen = [name for name, given in recorded.items() if name in found and given is None]
    recorded |= {name: value for name, value in found.items() if name in recorded}
    details = {
        "members": [described(each) for each, _ in members],
        "chosen": chosen,
        **loss.details(),
    }
    draft = Bundle("forest", schema, target_schema, graphs, {}, recorded, scores, details)
    draft = loss.link.recorded_in(draft)
    data = replace(data, schema=schema)
    bundle = with_statistics(with_forest(draft, folded(forest)[0], grown.backbone), data)
    return finished(bundle, data, trials.held, answers, runner.threads)


def _choose(
    search: RecipeSearch, trials: Trials, count: int, settings: ForestSettings, progress: Progress
) -> tuple[list[Member], Tensor]:
    """Each member's recipe and calibrating factor, and their trials' mean on the held rows."""
    if search.settled:
        recipes = [replace(search.start, effort=_REHEARSAL if settings.embedding == "cnn" else 1)]
        (trial,) = trials(recipes, repeat(partial(progress.track, description="Validating")))
        return [(search.start, trial.factor)] * count, trial.outputs
    rounds = (
        partial(progress.track, description=f"Choosing settings, round {n}") for n in range(1, 99)
    )
    made = search.run(lambda recipes: trials(recipes, rounds))
    if settings.embedding != "none":  # members share one backbone, and so one recipe
        made = made[:1]
    picked = pick_members(made, count, trials.objective)
    return [(each.recipe, each.factor) for each in picked], mean_outputs(picked)


def _imbalance(grown: Grown, factor: float, objective: Objective, data: Dataset) -> Tensor:
    """(outputs,): what the intercept lacks for the training rows' answers to add up rightly."""
    if not objective.loss.balanced:
        return torch.zeros(objective.outputs)
    return objective.imbalance(grown(data.values) * factor)
