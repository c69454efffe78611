"""`softwood compare`, and the flags and text that `promote` and `retrain` share with it."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from softwood import load
from softwood.arrays import Array, Floats
from softwood.cli.options import PATH, NumberRange, echo_json, note, options_from, stacked, taken
from softwood.client import Client
from softwood.columns import Column
from softwood.data.cells import MISSING_WORDS, text_of
from softwood.data.files.matching import Matcher
from softwood.data.files.opening import MemoryFile, naming, read_tables
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.reading import labelled_parts, read_labelled
from softwood.data.files.table import Table
from softwood.display import aligned, percent, plain
from softwood.errors import DataError, SettingError, listed, quoted
from softwood.labels import known_label
from softwood.model import Model
from softwood.monitoring.comparison import (
    Comparison,
    Difference,
    Priorities,
    Scored,
    compare_on_file,
    regression_losses,
    score,
    taught,
    title,
    weight_in,
    with_names,
)
from softwood.monitoring.judgement import SLACK, judge
from softwood.schema import Schema

_LISTED = 10


comparing_options = stacked(
    click.option(
        "--key",
        envvar=["SOFTWOOD_TEACH_KEY", "SOFTWOOD_API_KEY"],
        show_envvar=True,
        # As for the server, the variables may list several keys.
        callback=lambda _, __, keys: keys and re.split("[,\n]", keys.strip())[0],
        help="The server's teach key.",
    ),
    click.option(
        "--slack",
        type=NumberRange(min=0),
        default=SLACK,
        show_default=True,
        help="A version is clearly worse if the whole 95% interval of the difference is worse "
        "than this share of the other's score.",
    ),
    options_from(FileOptions),
)
# The flags that `compared` takes.
file_comparing_options = stacked(
    click.option("--all-rows", is_flag=True, help="Also score rows that a version has seen."),
    click.option("--weight", help="A column of row weights; by default, that of training."),
    click.option("--from", "url", metavar="URL", help="First teach both this server's lessons."),
    comparing_options,
)


@click.command()
@click.argument("first", metavar="A", type=PATH)
@click.argument("second", metavar="[B]", type=PATH, nargs=-1)
@click.argument("data", type=PATH)
@click.option(
    "--against-column",
    "column",
    metavar="COL",
    help="In place of B: the column of DATA with another system's predictions, or with its scores "
    "for the positive class.",
)
@click.option(
    "--against-threshold",
    "threshold",
    type=float,
    help="The score from which that system predicts the positive class. [default: 0.5 for "
    "probabilities, and otherwise one that flags as many rows as A does]",
)
@click.option("--json", "as_json", is_flag=True, help="Write JSON, with every changed row.")
@file_comparing_options
def compare(
    first: Path,
    second: tuple[Path, ...],
    data: Path,
    column: str | None,
    threshold: float | None,
    as_json: bool,
    slack: float,
    **flags: Any,
) -> None:
    """Score models A and B on the labelled rows of DATA that neither has seen.

    A row is left out if either was trained on it or taught it. Classifiers are judged by error
    rate, Brier score and each class's recall, with their weights and at their threshold.
    Regressions are judged by RMSE, and models of counts or amounts also by deviance. Two classes
    also get their AUC. With --against-column, the other system comes first and A is judged.
    """
    if len(second) != (column is None) or (column is None and threshold is not None):
        raise click.UsageError("give A B DATA, or A DATA --against-column COL")
    models = list(map(load, [first, *second]))
    if column is None:
        (a, b), comparison = map(title, models), compared(models, data, **flags)
    else:
        flags["compare"] = partial(_compare_with_column, column=column, threshold=threshold)
        a, b, comparison = column, title(models[0]), compared(models, data, **flags)
    if as_json:
        echo_json(_comparison_json(comparison, a, b, slack))
    else:
        click.echo(comparison_text(comparison, a, b, slack))


def compared(
    models: list[Model],
    data: Path,
    url: str | None,
    key: str | None,
    weight: str | None,
    all_rows: bool,
    compare: Callable[..., Comparison] = compare_on_file,
    **flags: Any,
) -> Comparison:
    """Compare two models as the flags say. Raises DataError if no row is left to score."""
    options = taken(FileOptions, flags)
    if url is not None:
        with Client(url, key) as client:
            models = as_served(models, client)
    comparison = compare(
        *models, data, options=options, note=note, weight=weight, all_rows=all_rows
    )
    if not comparison.rows:
        raise DataError(
            f"{data}: one model or the other was trained on or taught all {comparison.left_out:,} "
            "of its rows; give rows that were held out, or add --all-rows to score these anyway"
        )
    return comparison


def as_served(models: list[Model], client: Client) -> list[Model]:
    """Versions of one model, each with all that the server has taught that model."""
    name, options = str(models[0].name), FileOptions()
    described = client.describe(name)
    # On disk, the lessons would outlast a command that is killed.
    export = MemoryFile(*client.download_export(name)) if described["teachable"] else None
    if export and any(map(len, read_tables(export, options, [], lambda _: None))):
        models = [
            taught(e, read_labelled(export, e.schema, e.target_schema, options, lambda _: None))
            for e in models
        ]
    return [with_names(each, described) for each in models]


def _compare_with_column(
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
    numbers = Matcher(options).values(theirs, Schema((Column(name=name, type="number"),)))
    answered = ~np.isnan(numbers[:, 0])
    ours, numbers = ours.take(answered), numbers[answered]
    if two_classes:
        return answered, _from_scores(model, ours, numbers[:, 0], threshold, note)
    losses = regression_losses(ours.labels, numbers, model)
    return answered, replace(ours, predictions=numbers, losses=losses)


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
    chosen = np.where(scores >= threshold, at, 1 - at)
    decided = _decided(ours, np.array(model.classes, object)[chosen])
    brier = {"brier": 2 * (scores - (ours.labels == positive)) ** 2} if probabilities else {}
    return replace(decided, losses=decided.losses | brier, scores=scores)


def _comparison_json(comparison: Comparison, a: str, b: str, slack: float) -> dict[str, Any]:
    measures, judgement = comparison.shown, judge(comparison, slack)
    headline = measures[0]
    return {
        "rows": comparison.rows,
        "left_out": comparison.left_out,
        "a": {"model": a, **{each.measure: each.a for each in measures}},
        "b": {"model": b, **{each.measure: each.b for each in measures}},
        "measure": headline.measure,
        "difference": headline.b - headline.a,
        "interval": [headline.low, headline.high],
        "intervals": {each.measure: [each.low, each.high] for each in measures},
        "recalls": [{"class": e.label, "a": e.a, "b": e.b} for e in comparison.recalls],
        "clearly_worse": judgement.standing == "worse",
        **judgement._asdict(),
        "changed": len(comparison.changes),
        "changed_share": len(comparison.changes) / comparison.rows,
        "changes": comparison.changes,
    }


def comparison_text(comparison: Comparison, a: str, b: str, slack: float) -> str:
    rows = f"Compared on {comparison.rows:,} rows."
    if comparison.left_out:
        rows += f" Left out {comparison.left_out:,} that one of the two was trained on or taught."
    table = differences_text(comparison, a, b)
    verdict = plain(f"Verdict on {b}: {judge(comparison, slack).reason}.")
    return "\n\n".join([rows, table, verdict, _changes_text(comparison, a, b)])


def differences_text(comparison: Comparison, a: str, b: str) -> str:
    return aligned([("", a, b, "difference", "95% interval"), *map(_cells, comparison.shown)])


def _cells(each: Difference) -> tuple[str, ...]:
    gap, low, high = (each.shown(v, sign=True) for v in (each.b - each.a, each.low, each.high))
    return each.name, each.shown(each.a), each.shown(each.b), gap, f"{low} to {high}"


def _changes_text(comparison: Comparison, a: str, b: str) -> str:
    if not (changes := comparison.changes):
        return "No answer changes."
    better = [each["better"] for each in changes]
    listed = [[each[key] for key in ("row", "label", "a", "b")] for each in changes[:_LISTED]]
    share = percent(len(changes) / comparison.rows)
    return (
        f"Answers that change: {len(changes):,} ({share}), of which {better.count('b'):,} for the "
        f"better and {better.count('a'):,} for the worse. The worst come first:\n\n"
        + aligned([("row", "label", a, b), *listed])
    )
