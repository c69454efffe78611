"""From labelled rows to a forest's bundle: search, train the members, calibrate and export."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, fields, replace
from functools import partial
from itertools import count, repeat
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
from softwood_training.forest.checks import check_positive_class, check_settings, usable
from softwood_training.forest.features import features_for
from softwood_training.forest.hyperparameters import (
    EFFORTS,
    Hyperparameters,
    epochs_of,
    member_count,
)
from softwood_training.forest.intervals import calibration_split, interval_graph
from softwood_training.forest.objective import Objective, calibration_factor
from softwood_training.forest.optim.descent import Member, Predictor, train_members
from softwood_training.forest.optim.monotone import oriented
from softwood_training.forest.search import (
    TRIAL_ROWS,
    Search,
    Validator,
    mean_outputs,
    pick_members,
)
from softwood_training.forest.settings import NO_SHORTCUTS, ForestSettings, Shortcuts
from softwood_training.forest.surgery import folded, rescale
from softwood_training.running.devices import one_thread_each, seeded
from softwood_training.running.progress import Progress
from softwood_training.running.runner import Runner

_CNN_TRIAL_EPOCHS = 0.25  # of the final run's, for the run that validates a convolutional backbone
VALIDATION_ROWS = 10_000
"""A table that is too large for trials to see whole sets aside this many rows."""


def train_forest(
    data: Dataset,
    validation: Dataset | None,
    settings: ForestSettings,
    progress: Progress | None = None,
    runner: Runner | None = None,
    shortcuts: Shortcuts = NO_SHORTCUTS,
) -> Bundle:
    """Train on all of `data`. Choices are made on `validation`, or else on folds of `data`."""
    check_settings(data, settings)
    progress, runner = progress or Progress(), runner or Runner()
    target_schema = data.target_schema.deciding(settings.positive, settings.threshold)
    given = replace(data, target_schema=target_schema)
    data = usable(given.with_class_weights(settings.class_weight, given), settings)
    check_positive_class(data, settings, progress)
    recorded = settings.recorded()
    # From here on, directions are those of the outputs, and not of the positive class.
    settings = replace(settings, monotone=oriented(settings.directions, target_schema))
    if validation is not None:
        validation = usable(replace(validation, target_schema=target_schema), settings)
        validation = usable(validation.with_class_weights(settings.class_weight, given), settings)
    elif not shortcuts.members and (len(data) > 2 * TRIAL_ROWS or runner.ranks.rows_on_disk):
        # Trials on a sample say little of how to calibrate a forest of all the rows.
        kept, held = hold_out(data, min(0.2, VALIDATION_ROWS / len(data)), settings.seed)
        if 0 < len(held) <= 2 * VALIDATION_ROWS:  # a whole year or large group is too much to lose
            data, validation = data.take(kept), data.take(held)
    if settings.interval:
        calibration_split(data, validation, settings)  # so that too few rows are refused now

    # A backbone's products are large enough to share threads, and its dropout uses torch's
    # global random state. So only plain forests train several jobs at once.
    concurrent = settings.embedding == "none" and settings.device == "cpu"
    with one_thread_each() if concurrent else nullcontext(0) as threads:
        runner = replace(runner, threads=threads)
        return _train(data, validation, settings, recorded, progress, runner, shortcuts)


def _train(
    data: Dataset,
    validation: Dataset | None,
    settings: ForestSettings,
    recorded: dict[str, Any],
    progress: Progress,
    runner: Runner,
    shortcuts: Shortcuts,
) -> Bundle:
    with seeded(settings):
        objective = Objective.of(data, settings)
        loss = objective.loss
        features = features_for(data, data, loss, settings)
        search = Search(
            settings,
            len(data),
            can_bin=bool(features.binned.any()),
            can_add_noise=bool(features.continuous.any()),
            encoded=[codec.encoded for codec in data.schema.codecs],
        )
        max_folds = 1 if search.settled else EFFORTS[settings.effort].folds
        max_folds = 0 if shortcuts.members else max_folds
        validator = Validator(data, validation, features, objective, settings, max_folds, runner)
        members, outputs = [Member(search.start)] * member_count(settings), None
        if shortcuts.members:
            members = [_member(each) for each in shortcuts.members]
        elif len(validator.held) and not (search.settled and validation is not None):
            members, outputs = _choose_members(search, validator, settings, progress)
        predictor = train_members(members, features, objective, settings, progress, runner)
        predictor, progress.backbone = predictor.without_unused_bins(), predictor.backbone

        # Calibrate on the forest's own outputs if rows were kept from it, or else on its trials'.
        if validation is not None:
            outputs = predictor(validation.values)
        factor = 1.0 if outputs is None else calibration_factor(outputs, validator.objective)
        correction = _intercept_correction(predictor, factor, objective, data)
        scores, held = {}, validator.held
        answers: Floats = np.empty((0, data.target_schema.width))
        if outputs is not None:
            outputs = outputs * factor
            if validation is None:
                outputs += validator.objective.intercept_correction(outputs)
            else:
                outputs += correction
            answers = loss.answers(outputs, validator.held.values)
            scores = loss.scores(data, validator.held, answers)
        elif shortcuts.held:
            held, answers = shortcuts.held
            scores = loss.scores(data, held, answers)
        rescale(predictor.forest, loss.scale * factor, loss.shift + loss.scale * correction.numpy())

        graphs = {}
        if settings.interval and shortcuts.finish:
            graphs[INTERVAL_GRAPH] = interval_graph(
                data, validation, predictor.features, members, loss.link, settings, progress, runner
            )

    rows = len(data) + runner.ranks.rows_on_disk
    described = [
        asdict(each) | {"epochs": epochs_of(each, rows, settings), "factor": own * factor}
        for each, own in members
    ]
    found = described[0] | {"trees": len(predictor.forest.trees.roots)}
    chosen = [name for name, given in recorded.items() if name in found and given is None]
    recorded |= {name: value for name, value in found.items() if name in recorded}
    details = {"members": described, "chosen": chosen, **loss.details()}
    data = replace(data, schema=predictor.features.schema)
    draft = Bundle("forest", data.schema, data.target_schema, graphs, {}, recorded, scores, details)
    forest, _ = folded(predictor.forest)
    bundle = with_forest(loss.link.recorded_in(draft), forest, predictor.backbone)
    if not shortcuts.finish:  # it cannot be opened without some statistics
        return with_statistics(bundle, data.take(slice(16)))
    return finished(with_statistics(bundle, data), data, held, answers, runner.threads)


def _member(described: Mapping[str, Any]) -> Member:
    chosen = {each.name: described[each.name] for each in fields(Hyperparameters)}
    return Member(Hyperparameters(**chosen), described["factor"])


def _choose_members(
    search: Search, validator: Validator, settings: ForestSettings, progress: Progress
) -> tuple[list[Member], Tensor]:
    """The members to train, and the mean of their trials' outputs on the held rows."""
    if search.settled:
        epoch_factor = _CNN_TRIAL_EPOCHS if settings.embedding == "cnn" else 1
        tracks = repeat(partial(progress.track, description="Validating"))
        (trial,) = validator.trials([replace(search.start, epoch_factor=epoch_factor)], tracks)
        return [Member(search.start, trial.factor)] * member_count(settings), trial.outputs
    rounds = (
        partial(progress.track, description=f"Choosing settings, round {n}") for n in count(1)
    )
    trials = search.run(lambda candidates: validator.trials(candidates, rounds))
    if settings.embedding != "none":  # members share one backbone, and so their hyperparameters
        trials = trials[:1]
    picked = pick_members(trials, member_count(settings), validator.objective)
    return [Member(each.hyperparameters, each.factor) for each in picked], mean_outputs(picked)


def _intercept_correction(
    predictor: Predictor, factor: float, objective: Objective, data: Dataset
) -> Tensor:
    """(outputs,): what to add so that the training rows' predictions sum as their labels do."""
    if not objective.loss.corrects_intercept:
        return torch.zeros(objective.outputs)
    return objective.intercept_correction(predictor(data.values) * factor)
