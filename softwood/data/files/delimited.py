"""Delimited text: read as a stream, and written so that no spreadsheet runs it."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, zip_longest
from types import SimpleNamespace
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from softwood.arrays import Array
from softwood.data.cells import text_of
from softwood.data.files.header import HEAD, header_scores, tables_from
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.table import Table, check_width
from softwood.data.numbers import is_number
from softwood.errors import DataError, SettingError

CHUNK = 4_000_000
"""Characters parsed at a time."""
_LONGEST_CELL = 4_000_000  # characters, if it has line breaks
_HEAD_CHARACTERS = 1 << 18
_BLOCK_ROWS = 200_000  # at most, as Python lists
_WIDE = 2000  # columns; Arrow takes 10 KB for each, however short the file is
_QUOTE_ADVICE = "If quote marks are part of the text, give --no-quotes"
_ALIGNMENT = re.compile(r'("[^"\r\n]*")|(?<![^\r\n])[ \t]+|[ \t]++(?![^\r\n])|([ \t])[ \t]*')

# Spreadsheets take a leading apostrophe to mean text. Text that already begins like an escaped
# formula gets one too, so that reading can always take exactly one off.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-+=@])")

csv.field_size_limit(2**31 - 1)  # by default it refuses a long text, or a picture in base64


def write_csv(
    header: Sequence[str] | None, rows: Iterable[Sequence[object]], separator: str = ","
) -> bytes:
    """UTF-8 CSV that reads back unchanged. None is an empty field."""
    lines: list[str] = []
    # The writer quotes the characters of its line ending, and a bare \r would start a new row.
    writer = csv.writer(
        SimpleNamespace(write=lines.append), delimiter=separator, lineterminator="\r\n"
    )
    if header is not None:
        writer.writerow(map(escaped, header))
    writer.writerows(map(escaped, row) for row in rows)
    return "".join([f"{line[:-2]}\n" for line in lines]).encode()


def escaped(cell: object) -> object:
    """So that no spreadsheet takes it for a formula."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not is_number(cell):
        return f"'{cell}"
    return cell


def csv_cells(column: Array) -> list[Any]:
    """As `write_csv` should write them. A workbook holds the id 7 as 7.0, and a gap may be NaN."""
    # As a Python float, a float32 would be written with nine digits that mean nothing.
    if column.dtype == "float32":
        return [None if math.isnan(each) else each for each in column]
    if column.dtype.kind in "mM":
        return list(map(text_of, column.astype(f"{column.dtype.kind}8[us]").tolist()))
    return [text_of(each) or None if type(each) is float else each for each in column.tolist()]


def delimited_tables(
    stream: TextIO,
    options: FileOptions,
    expected: Sequence[str],
    note: Note,
    numeric: Mapping[str, str],
) -> Iterator[Table]:
    """See `read_tables`. `stream` must keep line endings."""
    blocks = _Blocks(stream, options, expected)
    for table in tables_from(blocks, expected, options, note):
        yield replace(table, separator=blocks.separator)
        blocks.numeric = {at: numeric[n] for at, n in enumerate(table.names) if n in numeric}


class _Blocks:
    """Iterates over blocks of columns, with every row that a spreadsheet would show.

    Cells are text, and None where a row ends early. Python's csv module can read any of it. Arrow
    is several times faster, but reads only a stretch whose rows all have the usual width.
    """

    def __init__(self, stream: TextIO, options: FileOptions, expected: Sequence[str]) -> None:
        self.numeric: Mapping[int, str] = {}
        """Arrow types for the columns that later blocks may give as numbers, which is faster."""
        self._stream, self._options = stream, options
        self._row = 1

        lines = stream.readlines(min(CHUNK, _HEAD_CHARACTERS)) or [""]
        lines[0] = lines[0].removeprefix("\ufeff")
        if "\0" in lines[0][:100]:
            raise UnicodeError  # UTF-16 without a byte order mark is often valid UTF-8
        self._head = "".join(lines)
        lines = [self._unaligned(line[: 8 * _HEAD_CHARACTERS]) for line in lines]
        self.separator = _given_separator(options) or _separator(lines[:HEAD], expected)

        self._quoted = options.quotes is not False
        widths = _widths(lines, self.separator, self._quoted)
        if self.separator == "\t" and options.quotes is None:
            # Tab-separated files of messages and reviews seldom quote, and hold bare quote marks.
            bare = _widths(lines, self.separator, False)
            if _uneven(bare) <= _uneven(widths):
                self._quoted, widths = False, bare
        self._usual_width = max(widths, key=lambda width: (widths[width], width))
        self._width = check_width(max(widths))

    def __iter__(self) -> Iterator[list[Array]]:
        text = self._head + self._stream.read(max(0, CHUNK - len(self._head)))
        while text := self._unaligned(text + self._stream.readline()):
            _check_padding(max(text.count("\n"), text.count("\r")), self._width, text)
            spaced = self._has_spaced_quotes(text)
            even = None if spaced else self._by_arrow(text)
            for block in [even] if even else self._by_csv(text, spaced):
                yield list(map(self._restored, block)) if '"' in text or "'" in text else block
                self._row += len(block[0])
            text = self._stream.read(CHUNK)

    def _unaligned(self, text: str) -> str:
        if self._options.separator not in ("space", "spaces"):
            return text
        return _ALIGNMENT.sub(lambda found: found[1] or (" " if found[2] else ""), text)

    def _has_spaced_quotes(self, text: str) -> bool:
        """As in `1, "a"`. With --quotes, as for an export, spaces are part of their cells."""
        hopeful = self._options.quotes is None and self.separator != " " and ' "' in text
        return hopeful and bool(re.search(f'[{re.escape(self.separator)}\r\n] +"', f"\n{text}"))

    def _by_arrow(self, text: str) -> list[Array] | None:
        """None if a row has another width, or the text ends inside a quoted cell."""
        if self._usual_width > _WIDE:
            return None
        names = list(map(str, range(self._usual_width)))
        ended = text if text.endswith(("\r", "\n")) else f"{text}\n"
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(f"{ended}\r\n".encode()),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=1 << 30, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char='"' if self._quoted else False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if table.columns[-1][-1].as_py():  # an open quote took in the empty line that was added
            return None
        columns = table[:-1].columns
        numbers = _numbers(columns, self.numeric)
        block = [
            numbers[at] if at in numbers else each.to_numpy() for at, each in enumerate(columns)
        ]
        return block + [np.full(len(block[0]), None)] * (self._width - len(block))

    def _by_csv(self, text: str, spaced: bool) -> Iterator[list[Array]]:
        lines = io.StringIO(text, newline="")
        reader = _split(chain(lines, self._rest_of_cell()), self.separator, self._quoted, spaced)
        while lines.tell() < len(text):
            rows: list[list[str]] = []
            try:
                while lines.tell() < len(text) and len(rows) < _BLOCK_ROWS:
                    rows.append(next(reader) or [""] * self._usual_width)
            except _OpenQuoteError:
                row = self._row + len(rows)
                raise DataError(f"row {row}: a quote is not closed. {_QUOTE_ADVICE}") from None
            _check_padding(len(rows), check_width(max(map(len, rows))), text)
            block = [np.array(cells, object) for cells in zip_longest(*rows)]
            yield block + [np.full(len(rows), None)] * (self._width - len(block))

    def _rest_of_cell(self) -> Iterator[str]:
        """The lines after a chunk, which are asked for only if it ends inside a quoted cell."""
        size = 0
        while size < _LONGEST_CELL and (line := self._stream.readline()):
            size += len(line)
            yield self._unaligned(line)
        raise _OpenQuoteError

    def _restored(self, cells: Array) -> Array:
        """A column without the quotes that were left on it, or the apostrophes of `write_csv`."""
        texts = "\0".join(["\0", *filter(None, cells.tolist())]) if cells.dtype == object else ""
        if not any(sign in texts for sign in ('\0"', "\0'", "\r", "\n")):
            return cells
        restored = (cell and self._cell(row, cell) for row, cell in enumerate(cells, self._row))
        return np.fromiter(restored, object, len(cells))

    def _cell(self, row: int, cell: str) -> str:
        if self._options.quotes is None:
            if not self._quoted and (whole := re.fullmatch(r'"((?:[^"]++|"")*+)"', cell)):
                cell = whole[1].replace('""', '"')
            elif ("\n" in cell or "\r" in cell) and self._holds_rows(cell):
                raise DataError(
                    f"row {row}: a quoted cell runs over lines that look like rows. "
                    f"{_QUOTE_ADVICE}, or else --quotes"
                )
        return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell

    def _holds_rows(self, cell: str) -> bool:
        """Whether two stray quote marks would explain the cell. Prose has a few commas anyway."""
        counts = [line.count(self.separator) for line in re.split(r"[\r\n]+", cell)]
        # The first and last lines are the two parts of one row's width.
        whole_rows = {counts[0] + counts[-1], *counts[1:-1]} == {self._usual_width - 1}
        return whole_rows and sum(counts) > (3 if self.separator == "," else 0)


class _OpenQuoteError(Exception):
    pass


def _check_padding(rows: int, width: int, text: str) -> None:
    """Each short row is padded, so a few bytes could otherwise ask for gigabytes."""
    if rows * width > 4 * len(text) + 2_000_000:
        raise DataError(f"one line has {width:,} fields, and most have far fewer")


def _numbers(columns: Sequence[Any], types: Mapping[int, str]) -> dict[int, Array]:
    """Those of these columns that hold only plain numbers and gaps, as floats."""
    numbers, gaps = {}, pa.array(["", "NA", "?"])
    for at, column in enumerate(columns):
        if at in types:
            with suppress(pa.ArrowInvalid):
                cast = pc.if_else(pc.is_in(column, gaps), None, column).cast(types[at])
                numbers[at] = cast.to_numpy().astype(np.float64)
    # As numbers, a row of NA could not be told from an empty row.
    return {} if np.logical_and.reduce(list(map(np.isnan, numbers.values()))).any() else numbers


def _given_separator(options: FileOptions) -> str | None:
    words = {"tab": "\t", "\\t": "\t", "space": " ", "spaces": " "}
    separator = words.get(options.separator or "", options.separator)
    if separator is not None and not re.fullmatch(r'(?![\r\n"])[\x01-\x7f]', separator):
        raise SettingError("--separator must be one ASCII character, or the word tab or spaces")
    return separator


def _separator(lines: Sequence[str], expected: Sequence[str]) -> str:
    """The one with which the header names the expected columns, or else that splits most lines."""
    scores = {}
    for separator in ",;\t|":
        rows = list(_split(lines, separator, True))
        names, _ = max(header_scores(rows, expected))
        scores[separator] = names, sum(len(row) > 1 for row in rows)
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] == scores[second] and scores[best][1]:
        raise DataError(
            f"both {best!r} and {second!r} could separate its fields; settle it with --separator"
        )
    return best


def _split(
    lines: Iterable[str], separator: str, quoted: bool, spaced: bool = True
) -> Iterator[list[str]]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=spaced)


def _widths(lines: Sequence[str], separator: str, quoted: bool) -> Counter[int]:
    return Counter(len(row) for row in _split(lines, separator, quoted) if row) or Counter([1])


def _uneven(widths: Counter[int]) -> int:
    return widths.total() - max(widths.values())
