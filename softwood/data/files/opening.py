"""A data file of any format, as a series of tables.

The data files that a folder or a pattern stands for.

Parquet files as tables. Only Arrow's reader restores time zones, durations and the index.
"""

import glob
import gzip
import io
import json
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date, time, timedelta
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from softwood.arrays import Array
from softwood.data.cells import text_of
from softwood.data.files.delimited import MAX_COLUMNS, DelimitedBlocks
from softwood.data.files.header import HEAD, header_row, tables_from
from softwood.data.files.options import FileOptions
from softwood.data.files.pictures import PICTURE_SUFFIXES, array_tables, is_picture, picture_tables
from softwood.data.files.table import Table
from softwood.data.frames import cells_of
from softwood.errors import DataError, LimitError, SettingError, choices, quoted

_PARQUET_ROWS = 100_000


def parquet_tables(path: Path) -> Iterator[Table]:
    with path.open("rb") as stream:
        try:
            yield from _tables(stream)
        except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
            raise DataError(f"it is not a readable Parquet file ({error})") from None


def _tables(stream: Any) -> Iterator[Table]:
    schema = pq.read_schema(stream)
    extensions = ((field.metadata or {}).get(b"ARROW:extension:name", b"") for field in schema)
    if any(name.startswith(b"pandas.") for name in extensions):
        with suppress(ImportError):  # pandas' periods would otherwise be read as counts
            import_module("pandas.core.arrays.arrow.extension_types")
    file = pq.ParquetFile(stream, pre_buffer=False)
    names = list(map(text_of, schema.names))
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    index = [text_of(name) for name in stored if isinstance(name, str)]
    rows, done = file.metadata.num_rows, 0
    for batch in (
        file.iter_batches(_PARQUET_ROWS, use_threads=False) if rows else [schema.empty_table()]
    ):
        span = range(done + 1, (done := done + batch.num_rows) + 1)
        columns = list(map(_arrow_cells, batch.columns))
        yield Table(names, columns, True, index=index, progress=done / (rows or 1), span=span)


def _arrow_cells(column: Any) -> Array:
    kind = column.type
    if pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        # No model takes these, but a file may hold them beside the columns that it does.
        texts = (_arrow_text(cell) for cell in column.to_pylist())
        return np.fromiter(texts, object, len(column))
    return np.asarray(cells_of(column))


def _arrow_text(cell: object) -> str | None:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if cell is None else str(cell)


Note = Callable[[str], None]
Source = Path | bytes
"""A file, a folder of pictures, or CSV text that came in a request."""

_ROWS = 20_000  # in a table, for formats that are read by the row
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
    suffix = "" if isinstance(source, bytes) else suffix_of(source)
    if isinstance(source, Path):
        if not source.exists():
            raise DataError("there is no such file")
        if source.is_dir() or suffix in PICTURE_SUFFIXES:
            yield from _numbered(picture_tables(source))
            return
        if source.is_file() and not source.stat().st_size:
            raise DataError("it is empty")
        if suffix == ".npz":
            yield from _numbered(array_tables(source))
            return
        if suffix in (".parquet", ".pq"):
            yield from parquet_tables(source)
            return
        if suffix in _WORKBOOKS:
            grid, first_row = _workbook(source, options.sheet, expected, note)
            yield from tables_from([grid] if grid else [], expected, options, note, first_row)
            return
    size = len(source) if isinstance(source, bytes) else source.stat().st_size
    with (
        io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file,
        _text(file, source, options.encoding) as stream,
    ):
        blocks = DelimitedBlocks(stream, None if suffix in _JSON else options.separator, expected)
        delimited = tables_from(blocks, expected, options, note)
        for table in _json(stream) if suffix in _JSON else delimited:
            progress = file.tell() / size if size else 0
            yield replace(table, progress=progress, separator=blocks.separator)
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


def _numbered(tables: Iterator[Table]) -> Iterator[Table]:
    row = 1
    for table in tables:
        yield replace(table, span=range(row, row := row + len(table)))


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def _text(file: BinaryIO, source: Source, encoding: str) -> Iterator[TextIO]:
    zipped = isinstance(source, Path) and source.suffix.lower() == ".gz"
    try:
        stream = io.TextIOWrapper(
            gzip.GzipFile(fileobj=file) if zipped else file, encoding, newline=""
        )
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
    records = ((at, _record(at, line)) for at, line in lines if line.strip())
    names: dict[str, None] = {}
    first = 1
    while numbered := dict(islice(records, _ROWS)):
        some, places = numbered.values(), np.array(list(numbered))
        names |= dict.fromkeys(key for record in some for key in record)
        if len(names) > MAX_COLUMNS:
            raise LimitError(f"it has more than {MAX_COLUMNS:,} columns")
        if names:
            columns = [_cells([record.get(name) for record in some]) for name in names]
            span = range(first, first := int(places[-1]) + 1)
            yield Table(list(map(text_of, names)), columns, typed=True, span=span, places=places)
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


def _workbook(
    path: Path, sheet: str | None, expected: Sequence[str], note: Note
) -> tuple[list[Array], int]:
    """The named sheet; or else the first with an expected column, or the first with anything.

    Gives its columns, and the number of their first row.
    """
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if sheet is not None and sheet not in book.sheet_names:
                hint = choices(sheet, book.sheet_names)
                raise DataError(f"there is no sheet {quoted(sheet)}; {hint}")
            names = book.sheet_names if sheet is None else [sheet]
            sheets = {name: book.get_sheet_by_name(name) for name in names}
            grids = {name: each.to_python() for name, each in sheets.items()}
    except CalamineError:
        raise DataError("it is not a readable workbook") from None
    filled = [name for name, rows in grids.items() if rows]
    heads = {name: [list(map(text_of, row)) for row in grids[name][:HEAD]] for name in filled}
    fitting = [name for name in filled if header_row(heads[name], expected) is not None]
    if not filled:
        return [], 1
    chosen = (fitting or filled)[0]
    if len(filled) > 1:
        note(f"Read the sheet {quoted(chosen)}; --sheet picks another.")
    above = (sheets[chosen].start or (0, 0))[0]
    return [_cells(column) for column in zip(*grids[chosen], strict=True)], above + 1


def _cells(cells: Sequence[Any]) -> Array:
    """Numbers, text and None stay as they are, and anything else becomes text."""
    return np.fromiter(map(_cell, cells), object, len(cells))


def _cell(cell: Any) -> Any:
    if cell is None or type(cell) in (str, int, float):
        return cell
    if isinstance(cell, date | time):
        return cell.isoformat()
    return text_of(cell) if isinstance(cell, bool | timedelta) else str(cell)


_TABLES = {".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson"}


def data_files(paths: Sequence[Path]) -> list[Path]:
    """A path that stands for no others stays, so that reading it says what is wrong."""
    return [file for path in paths for file in files_under(path) or [path]]


def files_under(path: Path) -> list[Path]:
    """The tables in a folder that has no pictures, or the files that match a pattern."""
    if path.is_dir():
        under = [each.relative_to(path) for each in path.rglob("*")]
        if any(map(is_picture, under)):
            return []
        found = [path / each for each in under if _shown(each.parts) and suffix_of(each) in _TABLES]
    elif path.exists():
        return []
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        found = [each for each in matches if _shown([each.name])]
    return sorted(each for each in found if each.is_file())


def _shown(names: Iterable[str]) -> bool:
    """Spark and Hadoop keep their own files, such as _SUCCESS, among a table's."""
    return not any(name.startswith((".", "_")) for name in names)
