"""`softwood compare`, and the flags and text that `promote` and `retrain` share with it."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from softwood import load
from softwood.cli.layout import aligned
from softwood.cli.options import PATH, echo_json, note, options_from, stacked, taken
from softwood.client import Client
from softwood.data.files.options import FileOptions
from softwood.display import percent, plain
from softwood.errors import DataError
from softwood.model import Model
from softwood.monitoring.comparison import (
    Comparison,
    Difference,
    ServedLessons,
    compare_on_file,
    title,
)
from softwood.monitoring.incumbent import compare_with_column
from softwood.monitoring.judgement import SLACK, judge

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
        type=click.FloatRange(min=0),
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
        names, comparison = (
            list(map(title, models)),
            _compared(compare_on_file, models, data, **flags),
        )
    else:
        names = [column, title(models[0])]
        comparison = _compared(
            partial(compare_with_column, column=column, threshold=threshold), models, data, **flags
        )
    if as_json:
        echo_json(_comparison_json(comparison, names[0], names[1], slack))
    else:
        click.echo(comparison_text(comparison, names[0], names[1], slack))


def compared(a: Model, b: Model, data: Path, **flags: Any) -> Comparison:
    """Compare two models as the flags say. Raises DataError if no row is left to score."""
    return _compared(compare_on_file, [a, b], data, **flags)


def _compared(
    compare: Callable[..., Comparison],
    models: list[Model],
    data: Path,
    url: str | None,
    key: str | None,
    weight: str | None,
    all_rows: bool,
    **flags: Any,
) -> Comparison:
    options = taken(FileOptions, flags)
    if url is not None:
        with Client(url, key) as client:
            lessons = ServedLessons.fetch(client, str(models[0].name))
            models = [lessons.applied(each, lessons.read(each)) for each in models]
    comparison = compare(
        *models, data, options=options, note=note, weight=weight, all_rows=all_rows
    )
    if not comparison.rows:
        raise DataError(
            f"{data}: one model or the other was trained on or taught all {comparison.left_out:,} "
            "of its rows; give rows that were held out, or add --all-rows to score these anyway"
        )
    return comparison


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
