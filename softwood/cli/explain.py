"""`softwood explain`."""

from pathlib import Path
from typing import Any

import click
import orjson

from softwood import load
from softwood.cli.layout import streamed
from softwood.cli.options import model_and_data, note, taken
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import read_values
from softwood.display import as_text
from softwood.model import BREADTH, TOP
from softwood.runtime import chunks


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
    done, opening = 0, b'{"explanations":['
    has_text = model.schema.encoded and not model.schema.pictures
    for table, values in streamed(read_values(data, model.schema, taken(FileOptions, flags), note)):
        columns = (
            dict(zip(model.columns, table.pick(model.columns), strict=True)) if has_text else {}
        )
        for rows in chunks(len(values), 256):
            cells = {name: column[rows] for name, column in columns.items()} or None
            explanations = model.explain_values(values[rows], target, top, names, goal, cells)
            if neighbours:
                found = model.neighbour_values(values[rows], neighbours, BREADTH)
                for explanation, near in zip(explanations, found, strict=True):
                    explanation["neighbours"] = near
            for explanation, row in zip(explanations, values[rows], strict=True):
                if as_json:
                    click.echo((b"," if done else opening) + orjson.dumps(explanation), nl=False)
                else:
                    click.echo(f"Row {done + 1}. {as_text(model.in_words(row, explanation))}\n")
                done += 1
    if as_json:
        rest = orjson.dumps({"version": model.version, "revision": 0})
        click.echo((b"" if done else opening) + b"]," + rest[1:])
