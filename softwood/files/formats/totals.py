"""The row of totals that ends many a sheet, and is no data."""

import math
import re
from collections.abc import Callable, Iterator

from softwood.arrays import Array
from softwood.files.table import Table
from softwood.inputs.cells import text_of
from softwood.inputs.numerals import read_number

_LABEL = re.compile(
    r"(grand |sub ?)?(totals?|totale|totaal|sums?|summe|summa|suma|somme|gesamt\w*|ergebnis"
    r"|average|mean|合計|合计|总计|итого)( général| general| \(.*\))?\s*:?",
    re.IGNORECASE,
)


def without_totals(
    tables: Iterator[Table], totals: bool | None, note: Callable[[str], None]
) -> Iterator[Table]:
    """`totals` is what the user said of the last row, if anything."""
    held: list[Table] = []  # from a row that looks like totals, until another row follows it
    for table in tables:
        if len(table):
            yield from held
            held = [table] if totals or (totals is None and _ends_in_totals(table)) else []
            if not held:
                yield table
        elif held:
            held.append(table)
        else:
            yield table
    if held:
        row = held[0].row_numbers()[-1]
        note(f"Skipped row {row:,} of the sheet, which holds totals; --no-totals reads it as data.")
        yield from [held[0].without(slice(-1, None)), *held[1:]]


def _ends_in_totals(table: Table) -> bool:
    """Numbers, perhaps after a word such as Total, with gaps or sums to show what they are."""
    last = {at: text for at, cells in enumerate(table.columns) if (text := text_of(cells[-1]))}
    first = next(iter(last), None)
    if first is None or len(table) < 4:
        return False
    if labelled := bool(_LABEL.fullmatch(last[first])):
        label = last.pop(first)
        if any(text_of(cell) == label for cell in table.columns[first][:-1]):
            return False  # a category of that name
    if not last or not all(map(_readings, last.values())):
        return False
    gaps = any(text_of(cells[-2]) and not text_of(cells[-1]) for cells in table.columns)
    sums = (_is_sum(table.columns[at]) for at in last)
    return (gaps or any(sums)) if labelled else (gaps and all(sums))


def _readings(text: str) -> dict[str, float]:
    return {mark: number for mark in ".," if (number := read_number(text, mark)) is not None}


def _is_sum(cells: Array) -> bool:
    for mark, total in _readings(text_of(cells[-1])).items():
        numbers = [n for cell in cells[:-1] if (n := read_number(text_of(cell), mark))]
        if len(numbers) > 2 and total and math.isclose(sum(numbers), total, rel_tol=1e-6):
            return True
    return False
