"""From a grid of cells to a table: which row names the columns, and which rows are data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from softwood.arrays import Array
from softwood.errors import CellError, DataError
from softwood.files.table import Table, name_key, numbered_names
from softwood.inputs.cells import MISSING_WORDS, text_of
from softwood.inputs.numerals import is_number

HEAD = 100
"""The header is looked for among this many rows."""


def tables_from(
    blocks: Iterable[list[Array]],
    expected: Sequence[str],
    header: bool | None,
    note: Callable[[str], None],
) -> Iterator[Table]:
    """`expected` are names that the header should hold, which is the surest way to find it."""
    filled = _filled(blocks, note)
    if (first := next(filled, None)) is None:
        raise DataError("it is empty")
    head = [list(map(text_of, row)) for row in zip(*(each[:HEAD] for each in first), strict=True)]
    at = None if header is False else header_row(head, expected)
    if at is None and header is not False:
        at = _likely_header(head, sure=bool(header))
    if at:
        note(f"Skipped {at} {'row' if at == 1 else 'rows'} above the header.")

    names = numbered_names(len(first))
    if at is not None:
        names = [given or number for given, number in zip(head[at], names, strict=True)]
    present = [cells[at or 0] is not None for cells in first]
    width = sum(present)
    # A header may end in separators that the rows do not have.
    needed = width if at is None else max(np.flatnonzero(head[at]), default=0) + 1
    start = 0
    for block in chain([[cells[0 if at is None else at + 1 :] for cells in first]], filled):
        _check_widths(block, int(needed), width, start)
        yield Table(names[:width], block[:width])
        start += len(block[0])


def header_row(head: Sequence[Sequence[str]], expected: Sequence[str]) -> int | None:
    """The row that holds the most expected names; of several, the fullest and then the first."""
    keys = {name_key(name) for name in expected if not is_number(name)}
    scores = [(len(keys & set(map(name_key, row))), sum(map(bool, row))) for row in head]
    best = max(range(len(head)), key=scores.__getitem__, default=None)
    return best if best is not None and scores[best][0] else None


def _likely_header(head: list[list[str]], sure: bool) -> int | None:
    """The first full row, if it reads like names and not like the rows below it."""
    counts = [sum(map(bool, row)) for row in head]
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


def _filled(blocks: Iterable[list[Array]], note: Callable[[str], None]) -> Iterator[list[Array]]:
    skipped = 0
    for block in blocks:
        kept = _without_empty_rows(block)
        skipped += len(block[0]) - len(kept[0])
        if len(kept[0]):
            yield kept
    if skipped:
        note(f"Skipped {skipped:,} empty {'row' if skipped == 1 else 'rows'}.")


def _without_empty_rows(block: list[Array]) -> list[Array]:
    if any(cells.dtype != object for cells in block):
        return block  # a block with an empty row is never given as numbers
    empty = np.arange(len(block[0]))
    for cells in block:  # after a column or two, hardly a row is left to look at
        empty = empty[~np.fromiter(map(text_of, cells[empty]), bool, len(empty))]
    return [np.delete(cells, empty) for cells in block] if len(empty) else block


def _check_widths(block: list[Array], needed: int, width: int, start: int) -> None:
    """A row of another width has lost or gained a field, and its cells cannot be trusted."""
    last = block[needed - 1]
    for row in np.flatnonzero(last.dtype == object and np.equal(last, np.array(None)))[:1]:
        fields = sum(cells[row] is not None for cells in block)
        problem = f"it has {fields} of {needed} fields; one is absent, or a quote is not closed"
        raise CellError(start + int(row), None, problem)
    for cells in block[width:]:
        for row in np.flatnonzero(cells.astype(bool))[:1]:
            problem = f"it has more than {width} fields; a field with a separator needs quotes"
            raise CellError(start + int(row), None, problem)
