"""Prediction intervals: a second forest for two quantiles, widened until it covers held-out rows.

This is the conformalised quantile regression of Romano, Patterson and Candès (2019). The
quantiles have gates of their own, so that asking for them changes no prediction, and pruning
leaves their coverage as it was.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from softwood.arrays import Floats, Ints
from softwood.data.dataset import Dataset
from softwood.errors import DataError
from softwood.forest.graphs import Link
from softwood_training.data.features import Features
from softwood_training.data.splitting import hold_out
from softwood_training.export.forest import ForestGraph
from softwood_training.forest.losses import Objective, Pinball
from softwood_training.forest.optim.descent import Member, TrainingRows, train_members
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.surgery import parts_of, rescale
from softwood_training.networks import export
from softwood_training.running.runner import Runner

_HELD_SHARE = 0.25
_HELD_ROWS = 2500  # the most; with these, the coverage of 0.9 is known to within 0.006


def calibration_split(
    data: Dataset, validation: Dataset | None, settings: ForestSettings
) -> tuple[Ints, Ints]:
    """The rows of `data` that the quantiles train on, and those that set the margin.

    Raises DataError if too few rows would set it, which is best known before training.
    """
    assert settings.interval is not None
    share = 0 if validation else min(_HELD_SHARE, _HELD_ROWS / len(data))
    kept, held = hold_out(data, share, settings.seed)
    needed = math.ceil(round(settings.interval / (1 - settings.interval), 6))
    if (found := len(validation or held)) < needed:
        raise DataError(
            f"--interval {settings.interval:g} needs {needed:,} held-out rows, and there are "
            f"{found:,}: give more rows, or ask for less"
        )
    return kept, held


def interval_graph(
    data: Dataset,
    validation: Dataset | None,
    features: Features,
    members: Sequence[Member],
    link: Link,
    settings: ForestSettings,
    runner: Runner,
) -> bytes:
    """From features to (rows, 2 * targets) bounds, before `link` is applied."""
    assert settings.interval is not None
    kept, held = calibration_split(data, validation, settings)
    trained, calibration = data.take(kept), validation or data.take(held)
    loss = Pinball.fit(trained, settings)
    rows = TrainingRows(features.take(kept), Objective.of(loss, trained))
    # The leaf solver needs a smooth loss.
    joint = replace(settings, schedule="joint")
    members = [Member(each.hyperparameters) for each in members]  # without their factors
    runner.progress.note(
        f"Intervals: two quantiles, calibrated on {len(calibration):,} held-out rows."
    )
    quantiles = train_members(members, rows, joint, runner, drop_unused_bins=False)

    # Categories' final scores have seen these rows' labels. Their training features have not.
    outputs = quantiles(validation.values) if validation else quantiles.of_features(features[held])
    objective = Objective.of(loss, calibration)
    factor = objective.calibration_factor(outputs)
    margins = _margins(outputs * factor, objective, settings.interval)
    shift = loss.shift - link.offset.repeat(2) + margins * loss.scale
    rescale(quantiles.forest, loss.scale * factor, shift)
    forest, backbone, width = quantiles.forest, quantiles.backbone, features.encoder.width
    front = None if backbone is None else export(backbone, width)
    return ForestGraph(parts_of(forest), width, front).answers(forest.trees, "value")


def _margins(outputs: Tensor, objective: Objective, coverage: float) -> Floats:
    """(outputs,): how far each bound must move for `coverage` of new rows to be inside."""
    outward = np.tile([-1, 1], outputs.shape[1] // 2)
    beyond = (objective.labels - outputs).double().numpy() * outward
    errors = np.maximum(beyond[:, 0::2], beyond[:, 1::2])
    # The conformal level is right on average. Half a standard error more makes it right for about
    # seven in ten draws of the held-out rows, since too little coverage is the worse mistake.
    error = math.sqrt(coverage * (1 - coverage) / len(errors))
    level = min(1.0, coverage * (1 + 1 / len(errors)) + error / 2)
    weights = objective.weights.double().numpy()
    margins = np.quantile(errors, level, axis=0, weights=weights, method="inverted_cdf")
    return np.asarray(margins.repeat(2) * outward)
