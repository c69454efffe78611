"""From labelled rows to a forest's bundle: search, train the members, calibrate and export."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import torch

from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.forest.graphs import INTERVAL_GRAPH
from softwood.forest.statistics import with_statistics
from softwood_training.data.splitting import hold_out
from softwood_training.finishing import finished
from softwood_training.forest.bundling import with_forest
from softwood_training.forest.checks import check_positive_class, check_settings, usable
from softwood_training.forest.features import features_for
from softwood_training.forest.hyperparameters import Hyperparameters, epochs_of
from softwood_training.forest.intervals import calibration_split, interval_graph
from softwood_training.forest.losses import Objective, fitted_loss
from softwood_training.forest.optim.descent import Member, TrainingRows, train_members
from softwood_training.forest.optim.monotone import oriented
from softwood_training.forest.search import TRIAL_ROWS, choose_members
from softwood_training.forest.settings import NO_SHORTCUTS, ForestSettings, Shortcuts
from softwood_training.forest.surgery import folded, rescale
from softwood_training.running.devices import one_thread_each, seeded
from softwood_training.running.runner import Runner

VALIDATION_ROWS = 10_000
"""A table that is too large for trials to see whole sets aside this many rows."""


def train_forest(
    data: Dataset,
    validation: Dataset | None,
    settings: ForestSettings,
    runner: Runner | None = None,
    shortcuts: Shortcuts = NO_SHORTCUTS,
) -> Bundle:
    """Train on all of `data`. Choices are made on `validation`, or else on folds of `data`."""
    check_settings(data, settings)
    runner = runner or Runner()
    target_schema = data.target_schema.deciding(settings.positive, settings.threshold)
    given = replace(data, target_schema=target_schema)
    data = usable(given.with_class_weights(settings.class_weight, given), settings)
    check_positive_class(data, settings, runner.progress)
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
    with (
        seeded(settings),
        one_thread_each() if settings.parallel_jobs else nullcontext(1) as threads,
    ):
        return _train(data, validation, settings, replace(runner, threads=threads), shortcuts)


def _train(
    data: Dataset,
    validation: Dataset | None,
    settings: ForestSettings,
    runner: Runner,
    shortcuts: Shortcuts,
) -> Bundle:
    recorded, loss = settings.recorded(), fitted_loss(data, settings)
    # From here on, directions are those of the outputs, and not of the positive class.
    settings = replace(settings, monotone=oriented(settings.directions, data.target_schema))
    rows = TrainingRows(features_for(data, data, loss, settings), Objective.of(loss, data))

    if shortcuts.members:
        members, held, outputs = list(map(_member, shortcuts.members)), data.take(slice(0)), None
    else:
        members, held, outputs = choose_members(data, validation, rows, settings, runner)
    predictor = train_members(members, rows, settings, runner)
    runner.progress.backbone = predictor.backbone

    # Calibrate on the forest's own outputs if rows were kept from it, or else on its trials'.
    if validation is not None:
        held, outputs = validation, predictor(validation.values)
    objective = rows.objective if outputs is None else Objective.of(loss, held)
    factor = 1.0 if outputs is None else objective.calibration_factor(outputs)
    correction = torch.zeros(loss.outputs)
    if loss.link.scale == "log":
        correction = rows.objective.intercept_correction(predictor(data.values) * factor)
    rescale(predictor.forest, loss.scale * factor, loss.shift + loss.scale * correction.numpy())
    if outputs is None:
        held, answers = shortcuts.held or (held, np.empty((0, data.target_schema.width)))
    else:
        if validation is None:
            correction = objective.intercept_correction(outputs * factor)
        answers = loss.answers(outputs * factor + correction, held.values)
    scores = loss.scores(data, held, answers) if len(answers) else {}

    graphs = {}
    if settings.interval and shortcuts.finish:
        graphs[INTERVAL_GRAPH] = interval_graph(
            data, validation, predictor.features, members, loss.link, settings, runner
        )
    count = len(data) + runner.ranks.rows_on_disk
    described = [
        asdict(each) | {"epochs": epochs_of(each, count, settings), "factor": own * factor}
        for each, own in members
    ]
    found = described[0] | {"trees": len(predictor.forest.trees.roots)}
    chosen = [name for name, given in recorded.items() if name in found and given is None]
    recorded |= {name: value for name, value in found.items() if name in recorded}
    details = {"members": described, "chosen": chosen, **loss.details}
    data = replace(data, schema=predictor.features.schema)
    draft = Bundle("forest", data.schema, data.target_schema, graphs, {}, recorded, scores, details)
    bundle = with_forest(loss.link.recorded_in(draft), folded(predictor.forest), predictor.backbone)
    if not shortcuts.finish:  # it cannot be opened without some statistics
        return with_statistics(bundle, data.take(slice(16)))
    return finished(with_statistics(bundle, data), data, held, answers, runner.threads)


def _member(described: Mapping[str, Any]) -> Member:
    chosen = {each.name: described[each.name] for each in fields(Hyperparameters)}
    return Member(Hyperparameters(**chosen), described["factor"])
