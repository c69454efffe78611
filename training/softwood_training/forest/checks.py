"""What a forest refuses to train on, and which rows it leaves out."""

import numpy as np
import torch

from softwood.data.codecs.base import Codec
from softwood.data.dataset import Dataset
from softwood.errors import DataError, SettingError, choices, quoted
from softwood.schema import Schema
from softwood_training.forest.hyperparameters import MEMBERS
from softwood_training.forest.search import DEPTHS
from softwood_training.forest.settings import MAX_GATES, ForestSettings


def check_settings(data: Dataset, settings: ForestSettings) -> None:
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
    if settings.interval and data.target_schema.classes:
        raise SettingError("--interval is for numbers, not classes: add --task regression")
    if settings.tweedie_power and settings.loss != "tweedie":
        raise SettingError("--tweedie-power needs --loss tweedie")
    if settings.exposure is not None:
        _check_exposure(data.schema, settings.exposure)
    if settings.directions:
        _check_monotone(data, settings)


def usable(data: Dataset, settings: ForestSettings) -> Dataset:
    """Without rows of no weight or no exposure, or of a class that training has not seen."""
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
        if not (codec := _codec(data.schema, name, "--monotone")).ordered:
            problem = f"{quoted(name)} is a {codec.column.type} column, which has no order"
            raise SettingError(f"--monotone needs numbers, flags or dates, but {problem}")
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
