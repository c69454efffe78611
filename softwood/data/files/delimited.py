"""Delimited text: read as a stream by Arrow, and written so that no spreadsheet runs it."""

import atexit
import csv
import re
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from softwood.arrays import Array
from softwood.data.files.header import HEAD, header_scores, too_many_fields
from softwood.data.files.options import FileOptions
from softwood.data.files.table import MAX_COLUMNS, check_width
from softwood.data.numbers import is_number
from softwood.errors import DataError, SettingError

CHUNK = 4_000_000
"""Characters parsed at a time. A cell with line breaks can be at least this long."""
_HEAD_CHARACTERS = 1 << 18
_MAX_RAGGED = 100_000  # rows of another width than the usual one, in a chunk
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
        writer.writerow(map(_escaped, header))
    writer.writerows(map(_escaped, row) for row in rows)
    return "".join([f"{line[:-2]}\n" for line in lines]).encode()


def _escaped(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not is_number(cell):
        return f"'{cell}"
    return cell


class DelimitedText:
    """Iterates over blocks of columns, with every row that a spreadsheet would show.

    Cells are text, and None where a row ends early.
    """

    def __init__(
        self,
        stream: TextIO,
        options: FileOptions,
        expected: Sequence[str],
        position: Callable[[], float],
    ) -> None:
        """`stream` must keep line endings. `position` gives the share of it that has been read."""
        self.numeric: Mapping[int, str] = {}
        """Arrow types for the columns that later blocks may give as numbers, which is faster."""
        self.progress = 0.0
        self._stream, self._options, self._position = stream, options, position
        self._positions: deque[float] = deque()  # of the chunks that Arrow has read ahead
        self._ragged: deque[Any] = deque()
        self._has_quotes = False
        self._aligned = options.separator in ("space", "spaces")

        lines = stream.readlines(min(CHUNK, _HEAD_CHARACTERS)) or [""]
        lines[0] = lines[0].removeprefix("\ufeff")
        if "\0" in lines[0][:100]:
            raise UnicodeError  # UTF-16 without a byte order mark is often valid UTF-8
        self._head = "".join(lines)
        lines = [self._unaligned(line[: 8 * _HEAD_CHARACTERS]) for line in lines]
        self.separator = _given_separator(options) or _separator(lines[:HEAD], expected)

        # Tab-separated files of messages and reviews seldom quote, and hold bare quote marks.
        quoted, bare = (_widths(lines, self.separator, quotes) for quotes in (True, False))
        usual = self.separator != "\t" or _uneven(quoted) < _uneven(bare)
        self._quoted = usual if options.quotes is None else options.quotes
        widths = quoted if self._quoted else bare
        self._usual_width = max(widths, key=lambda width: (widths[width], width))
        self._width = check_width(max(widths))

    def __iter__(self) -> Iterator[list[Array]]:
        row, block = 1, None
        try:
            with self._reader() as batches:
                for batch in batches:
                    if block is not None:
                        self.progress = self._positions.popleft()
                        yield block
                    block = self._block(batch, row)
                    row += len(block[0])
        except pa.ArrowInvalid as error:
            if "straddling" not in str(error):  # so `_set_aside` refused a row
                raise DataError(
                    "too many rows have another number of fields than the first ones. If rows "
                    "leave off their last fields when those are empty, give --short-rows"
                ) from None
            block, row = None, row + 1
        # The empty line that `_chunks` adds is the last row, unless an open quote took it in.
        if block is None or any(cells[-1] for cells in block):
            raise DataError(f"row {row - 1}: a quote is not closed. {_QUOTE_ADVICE}")
        if len(block[0]) > 1:
            yield [cells[:-1] for cells in block]

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        """Arrow's reader, which reads ahead on a thread of its own and has no way to cancel that.

        If that thread calls Python while the interpreter shuts down, the process aborts or hangs.
        So however reading ends, the thread is given the end of the file, and is waited for.
        """
        chunks, stopping, ended = self._chunks(), threading.Event(), threading.Event()

        def read(size: int) -> bytes:
            chunk = b""
            try:
                return (chunk := b"" if stopping.is_set() else next(chunks, b""))
            finally:
                if not chunk:
                    ended.set()

        def stop() -> None:
            if stopping.is_set():
                return
            stopping.set()
            with suppress(Exception):  # what is wrong with the rest no longer matters
                deque(reader, maxlen=0)
            ended.wait(1)  # after an error the thread may be idle, with its queue full

        reader: Any = ()
        atexit.register(stop)
        try:
            yield (reader := self._open(read))
        finally:
            atexit.unregister(stop)
            stop()

    def _open(self, read: Callable[[int], bytes]) -> Any:
        # Told of one column, Arrow only finds the rows of a very wide table, and sets them aside.
        width = self._usual_width if self._usual_width <= _WIDE else 1
        names = list(map(str, range(width)))
        return pyarrow.csv.open_csv(
            pa.PythonFile(SimpleNamespace(read=read, closed=False), "r"),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=1 << 30, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if self._quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=self._set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )

    def _chunks(self) -> Iterator[bytes]:
        """The text in UTF-8, and then an empty line."""
        text = self._head + self._stream.read(max(0, CHUNK - len(self._head)))
        while text := self._unaligned(text + self._stream.readline()):
            # Each short row is padded, so a few bytes could otherwise ask for gigabytes.
            if max(text.count("\n"), text.count("\r")) * self._width > 4 * len(text) + 2_000_000:
                raise DataError(f"one line has {self._width:,} fields, and most have far fewer")
            self._has_quotes |= '"' in text or "'" in text
            self._positions.append(self._position())
            yield (text if text.endswith(("\r", "\n")) else f"{text}\n").encode()
            text = self._stream.read(CHUNK)
        self._positions.append(1.0)
        yield b"\r\n"

    def _unaligned(self, text: str) -> str:
        if not self._aligned:
            return text
        return _ALIGNMENT.sub(lambda found: found[1] or (" " if found[2] else ""), text)

    def _set_aside(self, row: Any) -> str:
        """Arrow takes only rows of one width. Others, such as titles, are put back by `_block`."""
        self._ragged.append(row)
        many = len(self._ragged) > _MAX_RAGGED and not self._options.short_rows
        return "error" if many or row.actual_columns > MAX_COLUMNS else "skip"

    def _block(self, batch: Any, first_row: int) -> list[Array]:
        ragged: dict[int, list[str]] = {}
        while self._ragged and self._ragged[0].number <= first_row + len(batch) + len(ragged):
            row = self._ragged.popleft()
            [cells] = _split([row.text], self.separator, self._quoted)
            if any(map(str.strip, cells[self._width :])):
                raise too_many_fields(row.number, self._width)
            ragged[row.number - first_row] = cells[: self._width]

        numbers = {} if ragged else _numbers(batch, self.numeric)
        block = [
            numbers[at] if at in numbers else column.to_numpy(zero_copy_only=False)
            for at, column in enumerate(batch.columns)
        ]
        if ragged:
            grid = np.full((len(batch) + len(ragged), self._width), None)
            even = np.delete(np.arange(len(grid)), list(ragged))
            grid[even, : len(block)] = np.column_stack(block)
            for at, cells in ragged.items():
                grid[at, : len(cells)] = cells
            block = list(grid.T)
        for at in range(len(block)) if self._has_quotes else ():
            if ragged or (at not in numbers and _any_match(batch[at], "^ *[\"']|[\r\n]")):
                restored = (self._restored(*each) for each in enumerate(block[at], first_row))
                block[at] = np.fromiter(restored, object, len(block[at]))
        return block + [np.full(len(batch), None)] * (self._width - len(block))

    def _restored(self, row: int, cell: str | None) -> str | None:
        """The cell without the quotes that Arrow left on it, or the apostrophe of `write_csv`."""
        if not cell:
            return cell
        if self._options.quotes is None:
            if self._quoted and ("\n" in cell or "\r" in cell) and self._holds_rows(cell):
                raise DataError(
                    f"row {row}: a quoted cell runs over lines that look like rows. "
                    f"{_QUOTE_ADVICE}, or else --quotes"
                )
            if cell[0] == " " or (cell[0] == '"' and not self._quoted):
                whole = re.fullmatch(r' *"((?:[^"]++|"")*+)"', cell)
                cell = whole[1].replace('""', '"') if whole else cell
        return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell

    def _holds_rows(self, cell: str) -> bool:
        """Whether two stray quote marks would explain the cell. Prose has a few commas anyway."""
        counts = [line.count(self.separator) for line in re.split(r"[\r\n]+", cell)]
        # The first and last lines are the two parts of one row's width.
        whole_rows = {counts[0] + counts[-1], *counts[1:-1]} == {self._usual_width - 1}
        return whole_rows and sum(counts) > (3 if self.separator == "," else 0)


def _any_match(column: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _numbers(batch: Any, types: Mapping[int, str]) -> dict[int, Array]:
    """Those of these columns that hold only plain numbers and gaps, as floats."""
    numbers, gaps = {}, pa.array(["", "NA", "?"])
    for at, column in enumerate(batch.columns):
        if at in types:
            with suppress(pa.ArrowInvalid):
                cast = pc.if_else(pc.is_in(column, gaps), None, column).cast(types[at])
                numbers[at] = cast.to_numpy(zero_copy_only=False).astype(np.float64)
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


def _split(lines: Iterable[str], separator: str, quoted: bool) -> Iterator[list[str]]:
    """A few lines as rows, which unlike Arrow's may be of any width."""
    return csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
    )


def _widths(lines: Sequence[str], separator: str, quoted: bool) -> Counter[int]:
    return Counter(len(row) for row in _split(lines, separator, quoted) if row) or Counter([1])


def _uneven(widths: Counter[int]) -> int:
    return widths.total() - max(widths.values())
