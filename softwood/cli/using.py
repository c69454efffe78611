"""The commands that use a model and change nothing: predict, evaluate, explain and inspect."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import click
import orjson
from rich.console import Console
from rich.progress import Progress

from softwood import load
from softwood.cli.options import PATH, echo_json, model_and_data, note, taken
from softwood.data.files.delimited import csv_cells, write_csv
from softwood.data.files.opening import naming
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import labelled_parts, read_values
from softwood.data.files.table import FILES, Table, name_key
from softwood.display import (
    SCORE_NAMES,
    WIDEST_MATRIX,
    abridged,
    aligned,
    as_text,
    number,
    plain,
    score_text,
    share_text,
    validation_line,
)
from softwood.errors import SettingError
from softwood.explain.summary import Rules
from softwood.model import BREADTH, TOP
from softwood.monitoring.scores import Scorer
from softwood.runtime import chunks

Part = TypeVar("Part")


@click.command()
@click.option("--probabilities", is_flag=True, help="Add `probability_CLASS` for each class.")
@click.option("--unusual", is_flag=True, help="Add a percentile of unusualness.")
@click.option("--id", "ids", multiple=True, help="Columns to carry through: COL[,COL].")
@click.option(
    "--keep-empty",
    is_flag=True,
    help="Write an empty row for each empty row of DATA, so that the two line up.",
)
@click.option("--row-numbers", is_flag=True, help="Add each row's number in the sheet or file.")
@model_and_data
def predict(
    path: Path,
    data: Path,
    probabilities: bool,
    unusual: bool,
    ids: tuple[str, ...],
    keep_empty: bool,
    row_numbers: bool,
    **flags: Any,
) -> None:
    """Write a prediction for each row of DATA, as CSV.

    The column is `prediction`, or `prediction_TARGET` for each of several targets. A model with
    intervals adds `low` and `high`, and one with a precision adds `confident`.
    For an image model, DATA may be a picture or a folder of them.
    """
    model = load(path)
    if probabilities and not model.classes:
        raise SettingError("--probabilities needs a classifier, and this is a regression model")
    # A carried column must come out as it was written, even if the model reads it as numbers.
    named = {name_key(name) for listed in ids for name in [listed, *listed.split(",")]}
    verbatim = any(name.isdecimal() or name in map(name_key, model.columns) for name in named)
    tables = read_values(data, model.schema, taken(FileOptions, flags), note, verbatim)
    targets = model.target_schema.targets
    for at, (table, values) in enumerate(_streamed(tables)):
        with naming(data):
            files = [FILES] if table.pictures and FILES in table.names else []
            carried = table.positions(ids or files)
        answers = model.answer(values)
        if unusual and answers.unusual is None:
            answers.unusual = model.unusual_values(values)
        answered = answers.columns(targets, probabilities, unusual)
        header = [*(table.names[each] for each in carried), *answered]
        columns = [*(table.columns[each] for each in carried), *answered.values()]
        rows: Iterable[Sequence[object]] = zip(*map(csv_cells, columns), strict=True)
        numbers = table.numbers.tolist()
        if keep_empty:
            filled, numbers = dict(zip(numbers, rows, strict=True)), list(table.span)
            rows = (filled.get(number, [None] * len(columns)) for number in table.span)
        if row_numbers:
            header = ["row", *header]
            rows = ((number, *row) for number, row in zip(numbers, rows, strict=True))
        sys.stdout.buffer.write(write_csv(None if at else header, rows))


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Write the scores as JSON.")
@click.option("--weight", help="A column of row weights.")
@model_and_data
def evaluate(path: Path, data: Path, as_json: bool, weight: str | None, **flags: Any) -> None:
    """Score MODEL on the labelled rows of DATA.

    A classifier gets `error`, `log_loss`, `roc_auc`, `average_precision`, `per_class` precision and
    recall, and a `confusion_matrix` (actual by predicted). With more than two classes, AUC and
    average precision are means over each class against the rest. A regression gets `rmse`, `mae`
    and `r2`, and a model of counts or amounts its `deviance`. A forest with intervals gets their
    `coverage`, the share of labels inside them, and their mean `interval_width`.
    """
    model, options = load(path), taken(FileOptions, flags)
    scorer = Scorer(model.target_schema, model.bundle.details.get("deviance_power"))
    parts = labelled_parts(data, model.schema, model.target_schema, options, note, weight)
    for _, part in _streamed(parts):
        answers = model.answer(part.values)
        scorer.add(part, answers.outputs, answers.chosen, answers.intervals)
    scores = scorer.scores()
    if as_json:
        echo_json(scores)
    else:
        click.echo("\n\n".join(_score_tables(scores)))


def _score_tables(scores: dict[str, Any]) -> list[str]:
    headline = [("rows", f"{scores['rows']:,}")]
    headline += [
        (title, score_text(name, scores[name]))
        for name, title in SCORE_NAMES.items()
        if scores.get(name) is not None
    ]
    for target, rmse in scores.get("rmse_by_target", {}).items():
        headline.append((f"RMSE of {target}", score_text("rmse", rmse)))
    tables = [aligned(headline)]
    if classes := scores.get("classes"):
        listed = [
            (each["class"], share_text(each["precision"]), share_text(each["recall"]), each["rows"])
            for each in scores["per_class"]
        ]
        tables.append(aligned([("class", "precision", "recall", "rows"), *listed]))
        if len(classes) <= WIDEST_MATRIX:
            matrix = zip(classes, scores["confusion_matrix"], strict=True)
            body = [(label, *counts) for label, counts in matrix]
            tables.append(aligned([("actual \\ predicted", *classes), *body]))
        else:
            tables.append("The confusion matrix is too wide to show; --json has it.")
    return tables


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Write the JSON of the explain route.")
@click.option("--target", help="The class or regression target to explain.")
@click.option("--top", type=click.IntRange(min=0), default=TOP, help="How many paths to show.")
@click.option(
    "--change",
    metavar="COL,COL",
    multiple=True,
    help="Look for the least change to these columns that gives another class, or --target. "
    "COL:+ may only rise, COL:- may only fall, and COL:LOW..HIGH stays within bounds.",
)
@click.option("--goal", type=float, help="Regression: the value that --change is to reach.")
@click.option(
    "--neighbours",
    type=click.IntRange(min=1),
    metavar="K",
    help="Also give the K most comparable training rows.",
)
@model_and_data
def explain(
    path: Path,
    data: Path,
    as_json: bool,
    target: str | None,
    top: int,
    change: tuple[str, ...],
    goal: float | None,
    neighbours: int | None,
    **flags: Any,
) -> None:
    """Explain the prediction for each row of DATA."""
    model = load(path)
    # A name may hold a comma.
    names = [
        name
        for given in change
        for name in ([given] if given in model.columns else map(str.strip, given.split(",")))
    ]
    begun, opening = False, b'{"explanations":['
    # The words that mattered are found in the cells as they were written.
    worded = model.columns if model.schema.encoded and not model.schema.pictures else []
    for table, values in _streamed(
        read_values(data, model.schema, taken(FileOptions, flags), note)
    ):
        columns = dict(zip(worded, table.pick(worded), strict=True))
        for rows in chunks(len(values), 256):
            cells = {name: column[rows] for name, column in columns.items()} or None
            explanations = model.explain_values(values[rows], target, top, names, goal, cells)
            if neighbours:
                found = model.neighbour_values(values[rows], neighbours, BREADTH)
                for explanation, near in zip(explanations, found, strict=True):
                    explanation["neighbours"] = near
            for at, explanation in enumerate(explanations, rows.start):
                if as_json:
                    click.echo((b"," if begun else opening) + orjson.dumps(explanation), nl=False)
                else:
                    words = as_text(model.in_words(values[at], explanation))
                    click.echo(f"Row {table.numbers[at]}. {words}\n")
                begun = True
    if as_json:
        rest = orjson.dumps({"version": model.version, "revision": 0})
        click.echo((b"" if begun else opening) + b"]," + rest[1:])


@click.command()
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Write the description as JSON.")
@click.option("--rules", is_flag=True, help="Print the top of a forest's summary tree instead.")
def inspect(path: Path, as_json: bool, rules: bool) -> None:
    """Describe MODEL: its columns, scores and importance."""
    model = load(path)
    if rules:
        _echo_rules(Rules(model), as_json)
        return
    described = model.describe() | model.importance()
    if as_json:
        echo_json(described)
        return
    click.echo(aligned(_facts(described)))
    click.echo(f"\n{validation_line(described['scores'])}")
    if described["columns"]:
        click.echo(f"\n{aligned(_columns(described))}")


def _echo_rules(rules: Rules, as_json: bool) -> None:
    if not as_json:
        click.echo(rules.text())
        return
    listed = [
        {"depth": at.depth, "condition": at.condition, "share": at.share, "answer": at.answer}
        for at in rules
    ]
    echo_json({"fidelity": rules.fidelity, "rules": listed, "gaps": rules.gaps})


def _facts(described: dict[str, Any]) -> list[tuple[str, object]]:
    image, smoothness = described["image"], described.get("smoothness")
    fidelity = described.get("fidelity")
    facts = {
        **{key: described[key] for key in ("name", "version", "kind", "task")},
        "target": ", ".join(described["targets"]),
        "classes": abridged(described["classes"] or [], 30) or None,
        **{key: described.get(key) for key in ("positive", "threshold", "trees", "nodes")},
        "image": image
        and "{height} x {width} x {channels}, from {low:g} to {high:g}".format(**image),
        "summary tree": None if fidelity is None else f"fidelity {fidelity:.2f}; see --rules",
        "smoothness": smoothness and f"{smoothness:.2f} (error falls as gates kept to this power)",
    }
    return [(key, value) for key, value in facts.items() if value is not None]


def _columns(described: dict[str, Any]) -> list[list[str]]:
    importance = described["importance"] or {}
    rows = [["column", "type", "values", *(["importance", ""] if importance else [])]]
    largest = max(importance.values(), default=0) or 1
    for column in sorted(described["columns"], key=lambda each: -importance.get(each["name"], 0)):
        span = f"{plain(column['low'])} to {plain(column['high'])}" if "low" in column else ""
        rows.append([column["name"], column["type"], abridged(column.get("categories", [span]), 3)])
        if importance:
            amount = importance[column["name"]]
            rows[-1] += [number(amount), "#" * round(20 * amount / largest)]
    return rows


def _streamed(parts: Iterator[tuple[Table, Part]]) -> Iterator[tuple[Table, Part]]:
    """The same parts. A second thread reads the next while the caller works on this one."""
    console, hidden = Console(stderr=True), not sys.stderr.isatty()
    bar = Progress(console=console, transient=True, redirect_stdout=False, disable=hidden)
    task = bar.add_task("Reading", total=1)
    with ThreadPoolExecutor(1) as reader:
        try:
            ahead = reader.submit(next, parts, None)
            while (part := ahead.result()) is not None:
                ahead = reader.submit(next, parts, None)
                yield part
                if part[0].progress < 1:
                    bar.start()
                    bar.update(task, completed=part[0].progress)
        finally:
            if bar.live.is_started:
                bar.stop()
