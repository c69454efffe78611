"""What a forest refuses to train on, and which rows it leaves out."""

from collections.abc import Mapping

import numpy as np
import torch

from softwood.arrays import Array
from softwood.data.codecs import Codec
from softwood.data.dataset import Dataset
from softwood.errors import DataError, SettingError, choices, quoted
from softwood.schema import Schema
from softwood_training.forest.hyperparameters import MEMBERS
from softwood_training.forest.search import DEPTHS
from softwood_training.forest.settings import MAX_GATES, ForestSettings
from softwood_training.networks import check_images
from softwood_training.running.progress import Progress

_CLEAR_TREND = 2.0  # standard errors of a rank correlation
_USUAL_CLASS = 0.75  # of the rows' weight


def check_settings(data: Dataset, settings: ForestSettings) -> None:
    embedding, named = settings.embedding, ("none", "mlp", "cnn")
    if not isinstance(embedding, torch.nn.Module) and embedding not in named:
        known = choices(str(embedding), named)
        raise SettingError(f"--embedding cannot be {quoted(embedding)}; {known}")
    gates = (settings.trees or MEMBERS) * (2 ** (settings.depth or max(DEPTHS)) - 1)
    if gates > MAX_GATES:
        problem = f"a forest of {gates:,} gates is too large, as the limit is {MAX_GATES:,}"
        raise SettingError(f"{problem}: lower --trees or --depth")
    check_images(data.schema.image, embedding, settings.shift)
    if settings.interval and data.target_schema.classes:
        raise SettingError("--interval is for numbers, not classes: add --task regression")
    if settings.tweedie_power and settings.loss != "tweedie":
        raise SettingError("--tweedie-power needs --loss tweedie")
    if settings.exposure is not None:
        _check_exposure(data.schema, settings.exposure)
    if settings.directions:
        _check_monotone(data, settings)


def check_positive_class(data: Dataset, settings: ForestSettings, progress: Progress) -> None:
    """Say which class `monotone` and `threshold` are about, and refuse a default that is wrong.

    Without `positive` they are about the last class in sorted order. That is right for 0 and 1,
    or no and yes, but is a matter of spelling for bad and good, or fraud and ok.
    """
    if len(classes := data.target_schema.classes) != 2:
        return
    at = data.target_schema.positive_index
    positive, other = quoted(classes[at]), quoted(classes[1 - at])
    is_positive = data.labels == at
    guessed = (
        settings.positive is None
        and isinstance(label := classes[at], str)
        and label.casefold() not in ("yes", "true", "1")
    )
    advice = f"name the class that is meant, with --positive {other} or --positive {positive}"
    if settings.directions:
        if guessed and _agreement(data, settings.directions, is_positive) < -_CLEAR_TREND:
            raise SettingError(
                f"--monotone would bind the probability of {positive}, but in these rows it is "
                f"{other} that moves that way, so the model would come out flat: {advice}"
            )
        ways = [
            f"never {'falls' if sign > 0 else 'rises'} as {quoted(name)} rises"
            for name, sign in settings.directions.items()
        ]
        progress.note(f"The probability of {positive} {', and '.join(ways)}.")
    if (threshold := settings.threshold) is not None:
        share = np.average(is_positive, weights=data.weights)
        if guessed and threshold < 0.5 and share > _USUAL_CLASS:
            raise SettingError(
                f"--threshold {threshold:g} would predict {positive} more often, which is already "
                f"the class of {share:.0%} of the rows: {advice}"
            )
        progress.note(f"{positive} is predicted from a probability of {threshold:g} up.")


def _agreement(data: Dataset, directions: Mapping[str, int], is_positive: Array) -> float:
    """A z-score of how far the rows follow the directions. It is negative if they go against."""
    total = 0.0
    for codec, values in data.schema.by_column(data.values):
        if sign := directions.get(codec.column.name):
            known = ~np.isnan(values)
            if len(np.unique(values[known])) > 1 and len(np.unique(is_positive[known])) > 1:
                _, groups, counts = np.unique(values[known], False, True, True)
                ranks = (counts.cumsum() - counts / 2)[groups]
                total += sign * np.corrcoef(ranks, is_positive[known])[0, 1] * known.sum() ** 0.5
    return float(total / len(directions) ** 0.5)


def usable(data: Dataset, settings: ForestSettings) -> Dataset:
    """Leave out rows of no weight or no exposure, or of a class that training has not seen."""
    kept = np.ones(len(data), dtype=bool) if data.weights is None else data.weights > 0
    if data.target_schema.classes:
        kept &= data.labels < len(data.target_schema.classes)
    elif (name := settings.exposure) is not None:
        exposures = next(v for c, v in data.schema.by_column(data.values) if c.column.name == name)
        kept &= (exposures != 0) | data.labels.any(axis=1)
        if len(bad := np.flatnonzero(kept & ~(exposures > 0))):
            found = "missing" if np.isnan(exposures[bad[0]]) else f"{exposures[bad[0]]:g}"
            raise DataError(
                f"the exposure {quoted(name)} must be above 0, unless it and the target are both "
                f"0; in {len(bad):,} of the rows it is not, and in the first of them it is {found}"
            )
    if not kept.any():
        raise DataError("no row has both a weight above zero and a class seen in training")
    return data if kept.all() else data.take(np.flatnonzero(kept))


def _check_exposure(schema: Schema, name: str) -> None:
    if (found := _codec(schema, name, "--exposure").column.type) not in ("number", "flag"):
        raise SettingError(f"--exposure needs a column of numbers, but {quoted(name)} is a {found}")
    if len(schema.columns) == 1:
        raise SettingError(f"there is no column to learn from beside the exposure {quoted(name)}")


def _check_monotone(data: Dataset, settings: ForestSettings) -> None:
    if (classes := len(data.target_schema.classes)) > 2:
        raise SettingError(f"--monotone needs two classes or a number, not {classes} classes")
    for name, needed in [("gates", "linear"), ("leaves", "constant"), ("embedding", "none")]:
        if getattr(settings, name) != needed:
            raise SettingError(f"--monotone can be guaranteed only with --{name} {needed}")
    for name in settings.directions:
        if not (codec := _codec(data.schema, name, "--monotone")).has_order:
            problem = f"{quoted(name)} is a {codec.column.type} column, which has no order"
            raise SettingError(
                f"--monotone needs numbers, flags, dates or --ordered, but {problem}"
            )
        if name == settings.exposure:
            raise SettingError(f"{quoted(name)} is the exposure, which always raises the answer")


def _codec(schema: Schema, name: str, flag: str) -> Codec:
    if schema.image:
        raise SettingError(f"{flag} needs a table, not images")
    codecs = {codec.column.name: codec for codec in schema.codecs}
    if name not in codecs:
        problem = f"{flag} names {quoted(name)}, which is not among the model's columns"
        raise SettingError(f"{problem}; {choices(name, codecs)}")
    return codecs[name]
