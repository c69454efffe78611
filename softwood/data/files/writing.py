"""Answers as the columns of a file."""

import math
from collections.abc import Sequence
from typing import Any

from softwood.answers import Answers
from softwood.arrays import Array
from softwood.data.cells import text_of
from softwood.data.files.delimited import write_csv
from softwood.data.files.requests import Sheet


def scored_csv(sheet: Sheet, targets: Sequence[str], answers: Answers, notes: list[str]) -> bytes:
    """The sheet again, in its own separator and decimal mark, with each row's number and answer.

    Its empty rows stay where they were. `notes` has each row's warnings, or "".
    """
    added = {}
    for name, column in answer_columns(targets, answers, probabilities=True).items():
        added[name] = cells_of(column)
        if column.dtype.kind == "f" and sheet.decimal == ",":
            added[name] = [str(each).replace(".", ",") for each in added[name]]
    if any(notes):
        added["warning"] = notes

    def unused(name: str) -> str:
        return unused(f"{name}_new") if name in sheet.names else name

    header = [unused("row"), *sheet.names, *map(unused, added)]
    lines = zip(sheet.numbers, sheet.cells, *added.values(), strict=True)
    filled = {number: [number, *cells, *answer] for number, cells, *answer in lines}
    numbers = range(min(filled, default=0), max(filled, default=-1) + 1)
    empty = [None] * len(header)
    return write_csv(header, (filled.get(number, empty) for number in numbers), sheet.separator)


def answer_columns(
    targets: Sequence[str], answers: Answers, probabilities: bool, unusual: bool = False
) -> dict[str, Array]:
    """By their names in a file."""
    predictions = answers.predictions()
    if len(targets) == 1:
        columns = {"prediction": predictions}
    else:
        columns = {f"prediction_{name}": predictions[:, at] for at, name in enumerate(targets)}
    if (intervals := answers.intervals) is not None:
        bounds = intervals.reshape(len(intervals), len(targets), 2)
        for at, name in enumerate(targets):
            suffix = f"_{name}" if len(targets) > 1 else ""
            columns[f"low{suffix}"], columns[f"high{suffix}"] = bounds[:, at].T
    if probabilities:
        for at, label in enumerate(answers.classes):
            columns[f"probability_{label}"] = answers.outputs[:, at]
    if answers.confident is not None:
        columns["confident"] = answers.confident
    if unusual and answers.unusual is not None:
        columns["unusual"] = answers.unusual
    return columns


def cells_of(column: Array) -> list[Any]:
    """As `write_csv` should write them."""
    # As a Python float, a float32 would be written with nine digits that mean nothing.
    if column.dtype == "float32":
        return [None if math.isnan(each) else each for each in column]
    if column.dtype.kind in "mM":
        return list(map(text_of, column.astype(f"{column.dtype.kind}8[us]").tolist()))
    listed: list[Any] = column.tolist()
    return list(map(_cell, listed)) if float in map(type, listed) else listed


def _cell(cell: object) -> object:
    """A workbook holds the id 7 as 7.0, and Parquet holds a gap as NaN."""
    if isinstance(cell, float):
        return None if math.isnan(cell) else int(cell) if cell.is_integer() else cell
    return cell
