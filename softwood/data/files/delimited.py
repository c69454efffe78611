"""Delimited text as blocks of cells, read by DuckDB."""

import glob
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TextIO

import duckdb
import numpy as np

from softwood.arrays import Array
from softwood.data.files.header import HEAD, header_row
from softwood.data.files.writing import GUARDED, unguard
from softwood.errors import DataError, LimitError, SettingError

BLOCK = 8_000_000
"""Characters read at a time, so that memory does not grow with the file."""
MAX_COLUMNS = 20_000
_LINE = 2_000_000  # bytes, unless DuckDB is told of more
_USUAL = ",;\t|"


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Take a `cursor()` of it for each use."""
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


class DelimitedBlocks:
    """Every line as a row, in columns of text. A line that ends early leaves None."""

    def __init__(self, stream: TextIO, separator: str | None, expected: Sequence[str]) -> None:
        """The stream must leave line endings as they are, since a quoted field may hold one."""
        self._aligned = separator in ("space", "spaces")
        separator = {"tab": "\t", "\\t": "\t"}.get(separator or "", separator)
        self.separator = " " if self._aligned else separator
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise SettingError("--separator must be one character, or the word tab or spaces")
        self._stream, self._expected = stream, expected
        self.numeric: Collection[int] = ()
        """Columns that later blocks give as numbers if they plainly are, which is much faster."""

    def __iter__(self) -> Iterator[list[Array]]:
        width = lines = 0
        for text in _whole_rows(self._stream):
            try:
                separator = self.separator = self.separator or _separator(text, self._expected)
                text = _tidied(text, separator, self._aligned)
                width = width or _width(text, separator)
                columns = self.numeric and _read_numbers(text, separator, width, self.numeric)
                columns = columns or _read_text(text, separator, width)
            except duckdb.Error as error:
                raise DataError(_problem(str(error), lines)) from None
            lines += text.count("\n")
            yield (
                [unguard(each) for each in columns]
                if "'" in text and GUARDED.search(text)
                else columns
            )


def _whole_rows(stream: TextIO) -> Iterator[str]:
    while text := stream.read(BLOCK):
        parts = [text.removeprefix("\ufeff"), stream.readline()]
        # An odd number of quotes means a line break inside a field, or else a stray quote.
        quotes, more = sum(part.count('"') for part in parts if '"' in part), 0
        while quotes % 2 and more < BLOCK and (line := stream.readline()):
            parts.append(line)
            quotes, more = quotes + line.count('"'), more + len(line)
        if not (text := "".join(parts)).isspace():
            yield text


def _tidied(text: str, separator: str, aligned: bool) -> str:
    """Outside quotes: one kind of line ending, and a field in each line, or DuckDB skips it."""
    if "\r" in text and "\r" not in "".join(text.split('"')[1::2]):
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not (aligned or "\r" in text or "\n\n" in text or text.startswith("\n")):
        return text
    start = f"(?<![^{re.escape(separator)}\\s])"
    parts = re.split(f'({start}"(?:[^"]++|"")*+")', f"\n{text}")
    for at in range(0, len(parts), 2):
        part = parts[at].replace("\r\n", "\n").replace("\r", "\n")
        if aligned:
            part = re.sub(" ?\n ?", "\n", re.sub("[ \t]+", " ", part))
        parts[at] = re.sub("\n(?=\n)", '\n""', part)
    return "".join(parts)[1:]


def _separator(text: str, expected: Sequence[str]) -> str:
    if "\0" in text[:100]:
        raise DataError("it is not UTF-8 text; if it is UTF-16, give --encoding utf-16")
    head = [line for line in re.split("[\r\n]+", text, maxsplit=HEAD)[:HEAD] if line.strip()]
    for separator in _USUAL:
        _width("\n".join(head), separator)  # DuckDB is slow to give up on a huge line
    # Titles and decimal commas mislead DuckDB, so it is shown just the header if that is known.
    at = header_row([re.split(f'["{_USUAL}]+', line) for line in head], expected)
    query = """SELECT Delimiter FROM sniff_csv($1, all_varchar = true, header = false,
        comment = '', quote = '"', ignore_errors = true, hive_partitioning = false)"""
    sample = "\n".join(head if at is None else head[at : at + 1])
    found = str(_query(f"{sample}\n", query)[0][0]) if re.search("[;\t|]", sample) else ","
    if at is None and found == "," and head and all(";" in line for line in head):
        raise DataError("both , and ; could separate its fields; settle it with --separator")
    return found


def _width(text: str, separator: str) -> int:
    """The most fields that a line has."""
    width = 1 + max(line.count(separator) for line in re.sub('"[^"]*"', "", text).split("\n"))
    if width > MAX_COLUMNS:
        raise LimitError(f"it has more than {MAX_COLUMNS:,} columns")
    return width


def _read_text(text: str, separator: str, width: int) -> list[Array]:
    if text.count("\n") * width > 4 * len(text) + BLOCK:
        raise DataError(f"one line has {width:,} fields, and most have far fewer")
    # Short lines are padded and not skipped, and nothing but that padding reads as NULL.
    padded = "null_padding = true, nullstr = '\x1f', allow_quoted_nulls = false"
    return _query(text, _read_csv(text, ["VARCHAR"] * width, padded), separator)


def _read_numbers(text: str, separator: str, width: int, numeric: Collection[int]) -> list[Array]:
    """The block with these columns as numbers, or nothing if any line needs a closer look."""
    types = ["DOUBLE" if at in numeric else "VARCHAR" for at in range(width)]
    texts = [f"c{at}" for at in range(width) if at not in numeric]
    gaps = "nullstr = ['', 'NA', '?']" + (f", force_not_null = {texts}" if texts else "")
    try:
        columns = _query(text, _read_csv(text, types, gaps), separator)
    except duckdb.Error:
        return []
    blank = np.logical_and.reduce([np.isnan(columns[at]) for at in numeric])
    return [] if blank.any() else columns  # as numbers, an empty row looks like one of gaps


def _read_csv(text: str, types: list[str], options: str) -> str:
    if len(text) > _LINE // 4:  # a character may take four bytes
        longest = len(text.encode()) + 16
        options += f", max_line_size = {longest}, buffer_size = {longest + 16}"
    # Left to itself DuckDB skips what it takes for comments and titles, which can be rows of data.
    columns = ", ".join(f"c{at}: '{kind}'" for at, kind in enumerate(types))
    return f"""FROM read_csv($1, delim = $2, columns = {{{columns}}}, auto_detect = false,
        header = false, comment = '', quote = '"', escape = '"', parallel = false,
        hive_partitioning = false, {options})"""


def _query(text: str, query: str, *parameters: object) -> list[Array]:
    """Run a query whose first parameter is a file that holds `text`."""
    with tempfile.TemporaryDirectory() as scratch, _database().cursor() as cursor:
        file = Path(scratch) / "block.csv"
        try:
            file.write_bytes(text.encode())
        except OSError as error:
            where = Path(scratch).parent
            raise DataError(
                f"reading it needs room in {where} (TMPDIR): {error.strerror}"
            ) from None
        found = cursor.execute(query, [glob.escape(str(file)), *parameters]).fetchnumpy()
    return [_with_gaps(np.asanyarray(column)) for column in found.values()]


def _with_gaps(column: Array) -> Array:
    """A column from DuckDB, with None or NaN where that masks a NULL."""
    if not isinstance(column, np.ma.MaskedArray):
        return column
    return np.where(
        column.mask, np.nan if column.dtype.kind == "f" else np.array(None), column.data
    )


def _problem(message: str, lines_before: int) -> str:
    """DuckDB's error, without its advice on options that our users cannot set."""
    if line := re.search(r"CSV Error on Line: (\d+)", message):
        where = f"line {lines_before + int(line[1])}"
        if "Expected Number of Columns" in message:
            return f"{where} has more fields than the others; a field with a separator needs quotes"
        return f"{where} cannot be read; look for a quote that is not closed"
    return "it cannot be read as a table; look for a quote that is not closed, or give --separator"
