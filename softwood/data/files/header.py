"""From a sheet's cells to a table: which row names the columns, and which rows are data."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from softwood.arrays import Array
from softwood.data.cells import MISSING_WORDS, text_of
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.table import Table, name_key, numbered_names
from softwood.data.numbers import is_number, readings, spelled
from softwood.display import abridged
from softwood.errors import DataError, quoted

HEAD = 100
"""The header is looked for among this many rows."""
_HEAD_CELLS = 200_000  # so among fewer in a very wide table
_TOTALS_LABEL = re.compile(
    r"(grand |sub ?)?(totals?|totale|totaal|sums?|summe|summa|suma|somme|gesamt\w*|ergebnis"
    r"|average|mean|合計|合计|总计|итого)( général| general| \(.*\))?\s*:?",
    re.IGNORECASE,
)


def tables_from(
    blocks: Iterable[list[Array]],
    expected: Sequence[str],
    options: FileOptions,
    note: Note,
    first_row: int = 1,
) -> Iterator[Table]:
    """`expected` are names that the header should hold, which is the surest way to find it."""
    filled = _without_totals(_without_empty_rows(blocks, note, first_row), options.totals, note)
    if (first := next((each for each in filled if len(each)), None)) is None:
        raise DataError("it is empty")
    rows = min(HEAD, _HEAD_CELLS // len(first.columns))
    top = zip(*(each[:rows] for each in first.columns), strict=True)
    head = [list(map(text_of, row)) for row in top]
    at = None
    if options.header is not False and (at := header_row(head, expected)) is None:
        at = _likely_header(head, sure=bool(options.header))
    if at:
        note(f"Skipped {at} {'row' if at == 1 else 'rows'} above the header.")

    names = numbered_names(len(first.columns))
    width = needed = sum(cells[at or 0] is not None for cells in first.columns)
    index: list[str] = []
    if at is not None:
        named = np.flatnonzero(head[at]).tolist() or [0]
        index = names[: named[0]]  # pandas and R leave the header of their row labels empty
        needed = named[-1] + 1  # a header may end in separators that the rows do not have
        names = [given or number for given, number in zip(head[at], names, strict=True)]
        below = range(first.numbers[at] + 1, first.span.stop)
        first = replace(first.take(slice(at + 1, None)), span=below)
    elif options.short_rows:
        width = len(names)
    tables: Iterable[Table] = chain([first], filled)
    # A row of data may equal a header of one name, or of numbers.
    if at is not None and needed > 1 and not all(map(is_number, filter(None, head[at]))):
        tables = (_without_headers(table, head[at][:needed], note) for table in tables)
    for table in tables:
        _check_widths(table, 0 if options.short_rows else needed, width)
        yield replace(table, names=names[:width], columns=table.columns[:width], index=index)


def header_scores(head: Sequence[Sequence[str]], expected: Sequence[str]) -> list[tuple[int, int]]:
    """For each row, how many of the expected names it holds, and how many cells.

    Any row may hold a number, so names such as 2024 count only if the first row has them all.
    """
    numbers = set(filter(is_number, expected))
    keys = {name_key(name) for name in expected if name not in numbers}
    found = [len(keys.intersection(map(name_key, set(row)))) for row in head]
    if head and numbers.issubset(head[0]):
        found[0] += len(numbers)
    return list(zip(found, map(_fullness, head), strict=True))


def header_row(head: Sequence[Sequence[str]], expected: Sequence[str]) -> int | None:
    """The row that holds the most expected names; of several, the fullest and then the first."""
    scores = header_scores(head, expected)
    return scores.index(max(scores)) if scores and max(scores)[0] else None


def _fullness(row: Sequence[str]) -> int:
    """A header that leaves a frame's index unnamed is as full as the rows below it."""
    filled = sum(map(bool, row))
    return filled + (filled > 1 and not row[0])


def _likely_header(head: list[list[str]], sure: bool) -> int | None:
    """The first full row, if it reads like names and not like the rows below it."""
    counts = list(map(_fullness, head))
    at = next(at for at, count in enumerate(counts) if count >= 0.75 * max(counts))
    names, below = head[at], head[at + 1 :]
    labels = names if names[0] else names[1:]  # of a data frame that was made from an array
    if sure or labels == [str(position) for position in range(len(labels))]:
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


def _check_widths(table: Table, needed: int, width: int) -> None:
    """A row of another width has lost or gained a field, and its cells cannot be trusted."""
    if needed and (last := table.columns[needed - 1]).dtype == object:
        for row in np.flatnonzero(np.equal(last, np.array(None)))[:1]:
            fields = sum(cells[row] is not None for cells in table.columns)
            raise DataError(
                f"row {table.numbers[row]}: it has {fields} of {needed} fields, from "
                f"{quoted(table.columns[0][row])} on. Give --short-rows if rows leave off their "
                "last fields when those are empty, or else --quotes or --no-quotes to say whether "
                "quote marks enclose fields"
            )
    for cells in table.columns[width:]:
        for row in (row for row in np.flatnonzero(cells.astype(bool)) if text_of(cells[row])):
            raise DataError(
                f"row {table.numbers[row]}: it has more than {width} fields. A field that holds "
                "the separator needs quotes, and a tab-separated file that has them needs --quotes"
            )


def _without_headers(table: Table, header: list[str], note: Note) -> Table:
    """Files that were joined end to end each bring their header, and perhaps a byte order mark."""
    if (last := table.columns[len(header) - 1]).dtype != object:
        return table
    repeats = [
        row
        for row in np.flatnonzero((last == header[-1]) | (last == f" {header[-1]}")).tolist()
        if all(
            text_of(cells[row]).strip('\ufeff"') == name
            for cells, name in zip(table.columns, header, strict=False)
        )
    ]
    if not repeats:
        return table
    note(f"Skipped the header again, in row {abridged(table.numbers[repeats].tolist(), 5)}.")
    return table.take(np.delete(np.arange(len(table)), repeats))


def _without_empty_rows(blocks: Iterable[list[Array]], note: Note, row: int) -> Iterator[Table]:
    """The blocks as tables that have no names yet."""
    skipped = 0
    for block in blocks:
        table = Table([], block).starting_at(row)
        row += len(table)
        # A block with an empty row is never given as numbers.
        empty = np.arange(len(table) if all(cells.dtype == object for cells in block) else 0)
        for cells in block:  # after a column or two, hardly a row is left to look at
            empty = empty[~np.fromiter(map(text_of, cells[empty]), bool, len(empty))]
        skipped += len(empty)
        yield table.take(np.delete(np.arange(len(table)), empty)) if len(empty) else table
    if skipped:
        note(f"Skipped {skipped:,} empty {'row' if skipped == 1 else 'rows'}.")


def _without_totals(tables: Iterator[Table], totals: bool | None, note: Note) -> Iterator[Table]:
    """`totals` is what the user said of the last row, if anything."""
    held: list[Table] = []  # from a row that looks like totals, until another row follows it
    for number, table in enumerate(tables):
        if len(table):
            yield from held
            ends = _ends_in_totals(table, whole=not number) if totals is None else totals
            held = [table] if ends else []
            if not held:
                yield table
        elif held:
            held.append(table)
        else:
            yield table
    if held:
        row = held[0].numbers[-1]
        note(f"Skipped row {row} of the sheet, which holds totals; --no-totals reads it as data.")
        yield from [held[0].take(slice(-1)), *held[1:]]


def _ends_in_totals(table: Table, whole: bool) -> bool:
    """Numbers, perhaps after a word such as Total, with gaps or sums to show what they are."""
    last = {at: text for at, cells in enumerate(table.columns) if (text := text_of(cells[-1]))}
    first = next(iter(last), None)
    if first is None or len(table) < 4:
        return False
    if labelled := bool(_TOTALS_LABEL.fullmatch(last[first])):
        label = last.pop(first)
        if any(text_of(cell) == label for cell in table.columns[first][:-1]):
            return False  # a category of that name
    if not last or not all(map(readings, last.values())):
        return False
    gaps = any(text_of(cells[-2]) and not text_of(cells[-1]) for cells in table.columns)
    sums = (_is_sum(table.columns[at], whole) for at in last)
    return (gaps or any(sums)) if labelled else (gaps and all(sums))


def _is_sum(cells: Array, whole: bool) -> bool:
    """Unless these are the `whole` column, their sum is only a part of the total."""
    for mark, total in readings(text_of(cells[-1])).items():
        numbers = [n for cell in cells[:-1] if (n := spelled(text_of(cell), mark))]
        exceeds = not whole and len(numbers) > 20 and abs(total) > sum(map(abs, numbers))
        equal = len(numbers) > 2 and math.isclose(sum(numbers), total, rel_tol=1e-6)
        if total and (equal or exceeds):
            return True
    return False
