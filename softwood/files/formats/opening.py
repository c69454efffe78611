"""A data file of any format, as a series of tables."""

import glob
import gzip
import io
import json
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, time
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import duckdb
import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from softwood.arrays import Array
from softwood.errors import DataError, LimitError, SettingError, choices, quoted
from softwood.files.formats.delimited import MAX_COLUMNS, DelimitedBlocks, database, with_gaps
from softwood.files.formats.header import HEAD, header_row, tables_from
from softwood.files.formats.pictures import PICTURE_SUFFIXES, array_tables, picture_tables
from softwood.files.options import FileOptions
from softwood.files.table import Table
from softwood.inputs.cells import text_of

Note = Callable[[str], None]
Source = Path | bytes
"""A file, a folder of pictures, or CSV text that came in a request."""

_ROWS = 20_000  # in a table, for formats that are read by the row
_PARQUET_ROWS = 100_000
_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}
_JSON = {".jsonl", ".ndjson", ".json"}


def read_tables(
    source: Source,
    options: FileOptions,
    expected: Sequence[str],
    note: Note,
    numeric: Collection[str] = (),
) -> Iterator[Table]:
    """At least one table, perhaps of no rows. `expected` names help to find the header.

    `numeric` columns may come as numbers and not as text. The caller may add to it as it reads.
    """
    suffix = "" if isinstance(source, bytes) else _suffix(source)
    if isinstance(source, Path):
        if not source.exists():
            raise DataError("there is no such file")
        if source.is_dir() or suffix in PICTURE_SUFFIXES:
            yield from picture_tables(source)
            return
        if source.is_file() and not source.stat().st_size:
            raise DataError("it is empty")
        if suffix == ".npz":
            yield from array_tables(source)
            return
        if suffix in (".parquet", ".pq"):
            yield from _parquet(source)
            return
        if suffix in _WORKBOOKS:
            grid = _workbook(source, options.sheet, expected, note)
            yield from tables_from([grid] if grid else [], expected, options.header, note)
            return
    size = len(source) if isinstance(source, bytes) else source.stat().st_size
    with (
        io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file,
        _text(file, source, options.encoding) as stream,
    ):
        blocks = DelimitedBlocks(stream, options.separator, expected)
        delimited = tables_from(blocks, expected, options.header, note)
        for table in _json(stream) if suffix in _JSON else delimited:
            yield replace(table, progress=file.tell() / size if size else 0)
            blocks.numeric = {at for at, name in enumerate(table.names) if name in numeric}


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Put the file's name before any error about its content."""
    name = source if isinstance(source, Path) else "the CSV body"
    try:
        yield
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise DataError(f"{name}: {error.strerror or error}") from None
    except DataError as error:
        kind = LimitError if isinstance(error, LimitError) else DataError
        raise kind(f"{name}: {error}") from None


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def _text(file: BinaryIO, source: Source, encoding: str) -> Iterator[TextIO]:
    zipped = isinstance(source, Path) and source.suffix.lower() == ".gz"
    try:
        stream = io.TextIOWrapper(gzip.GzipFile(fileobj=file) if zipped else file, encoding)
    except LookupError:
        raise SettingError(f"--encoding {quoted(encoding)} is not a known encoding") from None
    try:
        with stream:
            yield stream
    except UnicodeError:
        advice = "name its encoding, as in --encoding cp1252 or --encoding utf-16"
        advice = advice if isinstance(source, Path) else "send it as UTF-8"
        raise DataError(f"it is not {encoding.upper()} text; {advice}") from None
    except (EOFError, zlib.error):
        raise DataError("the gzip file is damaged or cut short") from None


def _json(stream: TextIO) -> Iterator[Table]:
    """JSON Lines. Not through DuckDB, which would guess at the dates among the text."""
    lines = ((at, line.lstrip("\ufeff")) for at, line in enumerate(stream, 1))
    records = (_record(at, line) for at, line in lines if line.strip())
    names: dict[str, None] = {}
    while some := list(islice(records, _ROWS)):
        names |= dict.fromkeys(key for record in some for key in record)
        if len(names) > MAX_COLUMNS:
            raise LimitError(f"it has more than {MAX_COLUMNS:,} columns")
        if names:
            columns = [_cells([record.get(name) for record in some]) for name in names]
            yield Table([name.strip() for name in names], columns, typed=True)
    if not names:
        raise DataError("it is empty")


def _record(at: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise DataError(f"line {at} is not one JSON object, as each line of JSON Lines must be")
    return record


def _parquet(path: Path) -> Iterator[Table]:
    name = glob.escape(str(path.absolute()))  # DuckDB would take [ and * for a pattern
    with database().cursor() as cursor:
        try:
            file = cursor.read_parquet(name, hive_partitioning=False)
            picked = ", ".join(
                f"#{at + 1}" if _is_plain(str(kind)) else f"#{at + 1}::VARCHAR"
                for at, kind in enumerate(file.types)
            )
            query = f"""SELECT {picked} FROM read_parquet(?, hive_partitioning = false)
                WHERE file_row_number >= ? AND file_row_number < ?"""
            names, rows = [each.strip() for each in file.columns], len(file)
            for start in range(0, max(rows, 1), _PARQUET_ROWS):
                stop = start + _PARQUET_ROWS
                found = cursor.execute(query, [name, start, stop]).fetchnumpy()
                columns = [with_gaps(np.asanyarray(each)) for each in found.values()]
                yield Table(names, columns, typed=True, progress=stop / max(rows, stop))
        except duckdb.Error:
            raise DataError("it is not a readable Parquet file") from None


def _is_plain(kind: str) -> bool:
    return kind.endswith(("INT", "INTEGER", "FLOAT", "DOUBLE")) or kind.startswith("DECIMAL")


def _workbook(path: Path, sheet: str | None, expected: Sequence[str], note: Note) -> list[Array]:
    """The named sheet; or else the first with an expected column, or the first with anything."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if sheet is not None and sheet not in book.sheet_names:
                hint = choices(sheet, book.sheet_names)
                raise DataError(f"there is no sheet {quoted(sheet)}; {hint}")
            names = book.sheet_names if sheet is None else [sheet]
            grids = {name: book.get_sheet_by_name(name).to_python() for name in names}
    except CalamineError:
        raise DataError("it is not a readable workbook") from None
    filled = [name for name, rows in grids.items() if rows]
    heads = {name: [list(map(text_of, row)) for row in grids[name][:HEAD]] for name in filled}
    fitting = [name for name in filled if header_row(heads[name], expected) is not None]
    if not filled:
        return []
    chosen = (fitting or filled)[0]
    if len(filled) > 1:
        note(f"Read the sheet {quoted(chosen)}; --sheet picks another.")
    return [_cells(column) for column in zip(*grids[chosen], strict=True)]


def _cells(cells: Sequence[Any]) -> Array:
    """Numbers, text and None stay as they are, and anything else becomes text."""
    return np.fromiter(map(_cell, cells), object, len(cells))


def _cell(cell: Any) -> Any:
    if cell is None or type(cell) in (str, int, float):
        return cell
    if isinstance(cell, date | time):
        return cell.isoformat()
    return text_of(cell) if isinstance(cell, bool) else str(cell)
