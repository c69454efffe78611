"""From a grid of cells to a table: which row names the columns, and which rows are data.

The row of totals that ends many a sheet, and is no data.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from softwood.arrays import Array, Ints
from softwood.data.cells import MISSING_WORDS, text_of
from softwood.data.files.options import FileOptions
from softwood.data.files.table import Table, name_key, numbered_names
from softwood.data.numbers import is_number, spelled
from softwood.errors import CellError, DataError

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
    return {mark: number for mark in ".," if (number := spelled(text, mark)) is not None}


def _is_sum(cells: Array) -> bool:
    for mark, total in _readings(text_of(cells[-1])).items():
        numbers = [n for cell in cells[:-1] if (n := spelled(text_of(cell), mark))]
        if len(numbers) > 2 and total and math.isclose(sum(numbers), total, rel_tol=1e-6):
            return True
    return False


HEAD = 100
"""The header is looked for among this many rows."""


def tables_from(
    blocks: Iterable[list[Array]],
    expected: Sequence[str],
    options: FileOptions,
    note: Callable[[str], None],
    first_row: int = 1,
) -> Iterator[Table]:
    """`expected` are names that the header should hold, which is the surest way to find it."""
    filled = without_totals(_filled(blocks, note, first_row), options.totals, note)
    if (first := next((each for each in filled if len(each)), None)) is None:
        raise DataError("it is empty")
    top = zip(*(each[:HEAD] for each in first.columns), strict=True)
    head = [list(map(text_of, row)) for row in top]
    at = None if options.header is False else header_row(head, expected)
    if at is None and options.header is not False:
        at = _likely_header(head, sure=bool(options.header))
    if at:
        note(f"Skipped {at} {'row' if at == 1 else 'rows'} above the header.")

    names = numbered_names(len(first.columns))
    width = needed = sum(cells[at or 0] is not None for cells in first.columns)
    index: list[str] = []
    if at is not None:
        named = np.flatnonzero(head[at]).tolist() or [0]
        # pandas and R leave the header of their row labels empty.
        index = names[: named[0]]
        needed = named[-1] + 1  # a header may end in separators that the rows do not have
        names = [given or number for given, number in zip(head[at], names, strict=True)]
        below = range(first.row_numbers()[at] + 1, first.span.stop)
        first = replace(first.without(slice(at + 1)), span=below)
    elif options.short_rows:
        width = len(names)
    start = 0
    for table in chain([first], filled):
        _check_widths(table.columns, 0 if options.short_rows else needed, width, start)
        yield replace(table, names=names[:width], columns=table.columns[:width], index=index)
        start += len(table)


def header_row(head: Sequence[Sequence[str]], expected: Sequence[str]) -> int | None:
    """The row that holds the most expected names; of several, the fullest and then the first."""
    keys = {name_key(name) for name in expected if not is_number(name)}
    scores = [(len(keys & set(map(name_key, row))), _fullness(row)) for row in head]
    best = max(range(len(head)), key=scores.__getitem__, default=None)
    return best if best is not None and scores[best][0] else None


def _fullness(row: Sequence[str]) -> int:
    """A header that leaves a frame's index unnamed is as full as the rows below it."""
    filled = sum(map(bool, row))
    return filled + (filled > 1 and not row[0])


def _likely_header(head: list[list[str]], sure: bool) -> int | None:
    """The first full row, if it reads like names and not like the rows below it."""
    counts = list(map(_fullness, head))
    at = next(at for at, count in enumerate(counts) if count >= 0.75 * max(counts))
    names, below = head[at], head[at + 1 :]
    if sure or names == [str(position) for position in range(len(names))]:
        return at
    votes = 0
    for name, *cells in zip(names, *below, strict=True):
        present = [cell for cell in cells if cell.casefold() not in MISSING_WORDS]
        if name.casefold() in MISSING_WORDS:
            continue
        if name in present or is_number(name):
            votes -= 1
        elif 2 * sum(map(is_number, present)) > len(present):
            votes += 2
    return at if votes >= 0 else None


def _filled(
    blocks: Iterable[list[Array]], note: Callable[[str], None], row: int
) -> Iterator[Table]:
    """The blocks as tables that have no names yet, and no empty rows."""
    skipped = 0
    for block in blocks:
        table = Table([], block, span=range(row, row := row + len(block[0])))
        if len(empty := _empty_rows(block)):
            skipped += len(empty)
            table = table.without(empty)
        yield table
    if skipped:
        note(f"Skipped {skipped:,} empty {'row' if skipped == 1 else 'rows'}.")


def _empty_rows(block: list[Array]) -> Ints:
    # A block with an empty row is never given as numbers.
    empty = np.arange(len(block[0]) * all(cells.dtype == object for cells in block))
    for cells in block:  # after a column or two, hardly a row is left to look at
        empty = empty[~np.fromiter(map(text_of, cells[empty]), bool, len(empty))]
    return empty


def _check_widths(block: Sequence[Array], needed: int, width: int, start: int) -> None:
    """A row of another width has lost or gained a field, and its cells cannot be trusted."""
    last = block[needed - 1]
    if needed and last.dtype == object:
        for row in np.flatnonzero(np.equal(last, np.array(None)))[:1]:
            fields = sum(cells[row] is not None for cells in block)
            problem = (
                f"it has {fields} of {needed} fields; one is absent, or a quote is not closed. "
                "If rows leave off their last fields when those are empty, give --short-rows"
            )
            raise CellError(start + int(row), None, problem)
    for cells in block[width:]:
        for row in np.flatnonzero(cells.astype(bool))[:1]:
            problem = f"it has more than {width} fields; a field with a separator needs quotes"
            raise CellError(start + int(row), None, problem)
