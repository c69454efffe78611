"""`softwood predict`."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from softwood import load
from softwood.cli.layout import streamed
from softwood.cli.options import model_and_data, note, taken
from softwood.data.files.delimited import write_csv
from softwood.data.files.opening import naming
from softwood.data.files.options import FileOptions
from softwood.data.files.pictures import FILES, holds_pictures
from softwood.data.files.reading import read_values
from softwood.data.files.table import name_key
from softwood.data.files.writing import answer_columns, cells_of
from softwood.errors import SettingError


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
    as_text = any(name.isdecimal() or name in map(name_key, model.columns) for name in named)
    tables = read_values(data, model.schema, taken(FileOptions, flags), note, as_text)
    targets = model.target_schema.targets
    for at, (table, values) in enumerate(streamed(tables)):
        with naming(data):
            files = [FILES] if holds_pictures(table) and FILES in table.names else []
            carried = table.positions(ids or files)
        answers = model.answer(values)
        if unusual and answers.unusual is None:
            answers.unusual = model.unusual_values(values)
        answered = answer_columns(targets, answers, probabilities, unusual)
        header = [*(table.names[each] for each in carried), *answered]
        columns = [*(table.columns[each] for each in carried), *answered.values()]
        rows: Iterable[Sequence[object]] = zip(*map(cells_of, columns), strict=True)
        numbers = table.numbers.tolist()
        if keep_empty:
            filled, numbers = dict(zip(numbers, rows, strict=True)), list(table.span)
            rows = (filled.get(number, [None] * len(columns)) for number in table.span)
        if row_numbers:
            header = ["row", *header]
            rows = ((number, *row) for number, row in zip(numbers, rows, strict=True))
        sys.stdout.buffer.write(write_csv(None if at else header, rows))
