"""Comparing a model with another system, whose predictions or scores are in a column of a file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import Column
from softwood.data.cells import MISSING_WORDS, text_of
from softwood.data.files.matching import Matcher
from softwood.data.files.opening import naming
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.reading import labelled_parts
from softwood.data.files.table import Table
from softwood.errors import DataError, SettingError, listed, quoted
from softwood.labels import known_label
from softwood.model import Model
from softwood.monitoring.comparison import (
    Comparison,
    Priorities,
    Scored,
    regression_losses,
    score,
    weight_in,
)
from softwood.schema import Schema


def compare_with_column(
    model: Model,
    path: Path,
    column: str,
    threshold: float | None,
    options: FileOptions,
    note: Note,
    weight: str | None = None,
    all_rows: bool = False,
) -> Comparison:
    """The other system is the first of the two. `threshold` makes decisions of its scores."""
    if len(model.target_schema.targets) > 1:
        raise SettingError("--against-column needs a model with one target")
    weight = weight or weight_in(path, model.bundle.recipe.role("weight"), options, note)
    parts, cells = [], []
    for table, data in labelled_parts(
        path, model.schema, model.target_schema, options, note, weight
    ):
        with naming(path):
            at = table.position(column)
        if len(data):
            parts.append(score(model, data, table.numbers, model))
            cells.append(table.columns[at])
    ours, name = Scored.joined(parts), table.names[at]
    if name in model.target_schema.targets:
        raise SettingError(f"{quoted(name)} is the target; name the other system's column")
    if name in model.columns:
        note(f"The model takes {quoted(name)} as an input; train with --ignore to do without it.")
    theirs = Table([name], [np.concatenate(cells)], separator=table.separator, numbers=ours.rows)
    with naming(path):
        answered, scored = _scored(model, ours, theirs, threshold, options, note)
    if not answered.all():
        note(f"Left out {(~answered).sum():,} rows that have nothing in {quoted(name)}.")
    return Comparison.of(scored, ours.take(answered), Priorities.of(model, model), all_rows)


def _scored(
    model: Model,
    ours: Scored,
    theirs: Table,
    threshold: float | None,
    options: FileOptions,
    note: Note,
) -> tuple[Array, Scored]:
    """Which rows the other system answered, and its results on those."""
    name, two_classes = theirs.names[0], len(model.classes) == 2
    if threshold is not None and not two_classes:
        raise SettingError("--against-threshold needs a model of two classes")
    if model.classes and threshold is None:
        labels = np.array([_label(model, ours, each) for each in theirs.columns[0]], object)
        answered = np.array([each is not None for each in labels])
        if not (strays := set(labels[answered]) - ours.classes):
            return answered, _decided(ours.take(answered), labels[answered])
        if not two_classes:
            raise DataError(f"{quoted(name)} holds {listed(list(strays), 3)}, which is no class")
    numbers = Matcher(Schema((Column(name=name, type="number"),)), options).values(theirs)
    answered = ~np.isnan(numbers[:, 0])
    ours, numbers = ours.take(answered), numbers[answered]
    if two_classes:
        return answered, _from_scores(model, ours, numbers[:, 0], threshold, note)
    return answered, replace(
        ours, predictions=numbers, losses=regression_losses(ours.labels, numbers, model)
    )


def _label(model: Model, ours: Scored, cell: object) -> object:
    """None for a gap. A class may be spelled like one."""
    if (text := text_of(cell)).casefold() in MISSING_WORDS and text not in ours.classes:
        return None
    return model.shown_label(known_label(cell, model.classes))


def _decided(ours: Scored, predictions: Array) -> Scored:
    losses = {"error": (predictions != ours.labels) * 1.0}
    return replace(ours, predictions=predictions, losses=losses, scores=None)


def _from_scores(
    model: Model, ours: Scored, scores: Floats, threshold: float | None, note: Note
) -> Scored:
    positive = model.classes[at := model.target_schema.positive_index]
    probabilities = bool(((scores >= 0) & (scores <= 1)).all())
    if threshold is None:
        # Scores on another scale are cut so as to flag as many rows as the model does.
        share = np.mean(ours.predictions != positive) if len(scores) else 0
        threshold = 0.5 if probabilities else float(np.quantile(scores, share, method="higher"))
        note(
            f"A score from {threshold:g} up counts as {quoted(positive)}; see --against-threshold."
        )
    decided = _decided(
        ours, np.array(model.classes, object)[np.where(scores >= threshold, at, 1 - at)]
    )
    brier = {"brier": 2 * (scores - (ours.labels == positive)) ** 2} if probabilities else {}
    return replace(decided, losses=decided.losses | brier, scores=scores)
