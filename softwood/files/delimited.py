"""Delimited text as blocks of cells, read by DuckDB."""

import re
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TextIO

import duckdb
import numpy as np

from softwood.arrays import Array
from softwood.errors import DataError, LimitError, SettingError
from softwood.files.writing import GUARDED, unguard

BLOCK = 8_000_000
"""Characters read at a time, so that memory does not grow with the file."""
MAX_COLUMNS = 20_000

# Left to itself DuckDB skips what it takes for comments and titles, which can be rows of data.
# So it is told to keep every line and pad the short ones, and nothing else reads as NULL.
_KEEP_EVERYTHING = """header = false, skip = 0, comment = '', quote = '"', null_padding = true,
    nullstr = '\x1f', allow_quoted_nulls = false, parallel = false"""


@cache
def database() -> duckdb.DuckDBPyConnection:
    """Take a `cursor()` of it for each use."""
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def delimited_blocks(stream: TextIO, separator: str | None) -> Iterator[list[Array]]:
    """Every line but the blank ones, as columns of text. A line that ends early leaves None."""
    separator = {"tab": "\t", "\\t": "\t"}.get(separator or "", separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise SettingError("--separator must be one character, or the word tab")
    with tempfile.TemporaryDirectory() as scratch, database().cursor() as cursor:
        file = Path(scratch) / "block.csv"
        dialect, lines = None, 0
        for text in _whole_rows(stream):
            file.write_bytes(text.encode())
            try:
                dialect = dialect or _sniff(cursor, file, text, separator)
                columns = _read(cursor, file, text, *dialect)
            except duckdb.Error as error:
                raise DataError(_problem(str(error), lines)) from None
            lines += text.count("\n")
            yield [unguard(each) for each in columns] if GUARDED.search(text) else columns


def _whole_rows(stream: TextIO) -> Iterator[str]:
    while text := stream.read(BLOCK):
        parts = [text.removeprefix("\ufeff"), stream.readline()]
        # An odd number of quotes means a line break inside a field, or else a stray quote.
        quotes = text.count('"') + parts[1].count('"')
        while quotes % 2 and len(parts) < 1000 and (line := stream.readline()):
            parts.append(line)
            quotes += line.count('"')
        if (text := "".join(parts)).strip():
            yield text


def _sniff(
    cursor: duckdb.DuckDBPyConnection, file: Path, text: str, separator: str | None
) -> tuple[str, str, int]:
    """The separator, the escape character and the number of fields."""
    if "\0" in text[:100]:
        raise DataError("it is not UTF-8 text; if it is UTF-16, give --encoding utf-16")
    for line in text.split("\n"):
        if len(line) > MAX_COLUMNS and max(map(line.count, separator or ",;\t|")) >= MAX_COLUMNS:
            raise LimitError(f"it has more than {MAX_COLUMNS:,} columns")
    given = ", delim = ?" if separator else ""
    query = f"""SELECT Delimiter, Escape, len(Columns)
        FROM sniff_csv(?, all_varchar = true, {_KEEP_EVERYTHING}{given})"""
    found = cursor.execute(query, [str(file), separator][: 1 + bool(separator)]).fetchall()[0]
    return found[0], "\\" if found[1] == "\\" else '"', found[2]


def _read(
    cursor: duckdb.DuckDBPyConnection,
    file: Path,
    text: str,
    separator: str,
    escape: str,
    width: int,
) -> list[Array]:
    if text.count("\n") * width > 4 * len(text) + BLOCK:
        raise DataError(f"one line has {width:,} fields, and most have far fewer")
    columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width))
    query = f"""FROM read_csv(?, delim = ?, escape = ?, columns = {{{columns}}},
        auto_detect = false, {_KEEP_EVERYTHING})"""
    found = cursor.execute(query, [str(file), separator, escape]).fetchnumpy()
    return [with_gaps(np.asanyarray(each)) for each in found.values()]


def with_gaps(column: Array) -> Array:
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
        if "Maximum line size" in message:
            return f"{where} is longer than 2 MB"
        return f"{where} cannot be read; look for a quote that is not closed"
    return "it cannot be read as a table; look for a quote that is not closed, or give --separator"
