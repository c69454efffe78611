"""Opening a data file of any format, or a folder of them, as a series of tables."""

import codecs
import glob
import gzip
import io
import json
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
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
from softwood.data.dataset import ID_COLUMN
from softwood.data.files.delimited import delimited_tables
from softwood.data.files.header import HEAD, header_row, tables_from
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.table import FILES, LABELS, PIXELS, Nested, Table, check_width
from softwood.data.frames import cells_of
from softwood.data.images import is_picture
from softwood.errors import DataError, LimitError, choices, quoted
from softwood.runtime import chunks

_PARQUET = {".parquet", ".pq"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_JSON = {".jsonl", ".ndjson", ".json"}
_UNREAD = {".zip", ".7z", ".bz2", ".xz", ".zst", ".feather", ".arrow", ".pkl", ".npy", ".numbers"}
_PARTS = {".csv", ".tsv", ".jsonl", ".ndjson", *_PARQUET}
"""The formats that are read from a folder."""
_PARQUET_ROWS, _JSON_ROWS = 100_000, 20_000  # in a table
_EXPORT: dict[str, Any] = {"encoding": "utf-8", "separator": ",", "quotes": True, "header": True}
"""How softwood writes taught examples, whatever the flags say of the files beside them."""


@dataclass(frozen=True)
class MemoryFile:
    """A request's body or a download, which never touches the disk."""

    name: str
    """For messages. Its suffix gives the format, as a path's does."""
    content: bytes = field(repr=False)
    max_rows: int | None = None

    def __str__(self) -> str:
        return self.name


Source = Path | MemoryFile


def read_tables(
    source: Source,
    options: FileOptions,
    expected: Sequence[str],
    note: Note,
    numeric: Mapping[str, str] | None = None,
) -> Iterator[Table]:
    """At least one table, perhaps of no rows. `expected` names help to find the header.

    `numeric` has Arrow types for columns that may come as numbers and not as text. The caller may
    add to it as it reads.
    """
    limit = source.max_rows if isinstance(source, MemoryFile) else None
    rows = 0
    for table in _tables(source, options, expected, note, {} if numeric is None else numeric):
        if not len(table.numbers) and len(table):  # its format has no header and no empty rows
            table = table.starting_at(rows + 1)
        rows += len(table)
        if limit is not None and rows > limit:
            raise LimitError(f"it has more than {limit:,} rows")
        yield _with_distinct_names(table)


@contextmanager
def naming(source: Source | str) -> Iterator[None]:
    """Put the file's name before any error about its content."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DataError(f"{source}: {error.strerror or error}") from None
    except DataError as error:
        kind = LimitError if isinstance(error, LimitError) else DataError
        raise kind(f"{source}: {error}") from None


def suffix_of(source: Source) -> str:
    return Path(source.name.lower().removesuffix(".gz")).suffix


def files_under(path: Source, note: Note) -> list[Path]:
    """The tables in a folder that is not one of pictures, or the files that match a pattern."""
    if isinstance(path, MemoryFile) or (path.exists() and not path.is_dir()):
        return []
    if not path.is_dir():
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        return sorted(each for each in matches if each.is_file() and each.name[0] not in "._")
    every = _walk(path)
    # Spark and Hadoop keep their own files, such as _SUCCESS, among a table's.
    files = [each for each in every if "/_" not in f"/{each.relative_to(path).as_posix()}"]
    tables = [each for each in files if suffix_of(each) in _PARTS]
    if sum(is_picture(each) for each in every if suffix_of(each) not in _PARTS) >= len(tables):
        return []
    others = [each for each in files if suffix_of(each) not in _PARTS]
    _note_skipped(others, "not CSV, TSV, Parquet or JSON Lines", note)
    return tables


def _walk(folder: Path, above: Sequence[Path] = ()) -> list[Path]:
    """The files under a folder, through links and without hidden ones."""
    if (real := folder.resolve()) in above:
        return []
    files: list[Path] = []
    for entry in os.scandir(folder):
        if not entry.name.startswith("."):
            path = folder / entry.name
            files += _walk(path, [*above, real]) if entry.is_dir() else [path]
    return sorted(files)


def _note_skipped(files: Sequence[Path], reason: str, note: Note) -> None:
    """Names a few files of each suffix."""
    by_suffix: dict[str, list[Path]] = {}
    for file in files:
        by_suffix.setdefault(suffix_of(file), []).append(file)
    for some in by_suffix.values():
        count = "1 file that is" if len(some) == 1 else f"{len(some):,} files that are"
        names = ", ".join(repr(str(file)) for file in some[:3]) + (", ..." if some[3:] else "")
        note(f"Skipped {count} {reason}: {names}")


def _tables(
    source: Source,
    options: FileOptions,
    expected: Sequence[str],
    note: Note,
    numeric: Mapping[str, str],
) -> Iterator[Table]:
    suffix, size = suffix_of(source), 0
    if isinstance(source, Path):
        if not source.exists():
            raise DataError("there is no such file")
        if source.is_dir() or (suffix not in _PARTS and source.is_file() and is_picture(source)):
            yield from _pictures(source, note)
            return
        size = source.stat().st_size  # a pipe has none
    with _opened(source) as file:
        if not file.peek(1):
            raise DataError("it is empty")
        if suffix in _UNREAD:
            raise DataError(f"a {suffix} file is not read; unpack it, or save it as CSV or Parquet")
        if suffix == ".npz":
            yield from _arrays(file)
        elif suffix in _PARQUET:
            yield from _parquet(file)
        elif suffix in _WORKBOOKS:
            yield from _workbook(file, options, expected, note)
        else:
            with _decoded(source, file, options) as (stream, options):
                if suffix in _JSON:
                    tables = _json(stream, note)
                else:
                    tables = delimited_tables(stream, options, expected, note, numeric)
                yield from (replace(t, progress=size and file.tell() / size) for t in tables)


def _opened(source: Source) -> Any:
    if isinstance(source, Path):
        return source.open("rb")
    return io.BufferedReader(io.BytesIO(source.content))


def _pictures(path: Path, note: Note) -> Iterator[Table]:
    """A picture's label is the subfolder that it is in."""
    folder, files = (path, _walk(path)) if path.is_dir() else (path.parent, [path])
    pictures = list(filter(is_picture, files))
    _note_skipped(sorted(set(files) - set(pictures)), "in no known picture format", note)
    if not pictures:
        raise DataError("the folder holds no picture, and only training reads a folder of tables")
    for rows in chunks(len(pictures), 1000):
        names = [file.relative_to(folder) for file in pictures[rows]]
        labels = [name.parts[0] if name.parts[1:] else "" for name in names]
        columns = pictures[rows], labels, [name.as_posix() for name in names]
        cells = [np.array(each, dtype=object) for each in columns]
        yield Table([PIXELS, LABELS, FILES], cells, progress=min(1, rows.stop / len(pictures)))


def _arrays(file: BinaryIO) -> Iterator[Table]:
    """`x`, and `y` if it is there. A 2-D array's columns are x0, x1, ... or y0, y1, ..."""
    try:
        with np.load(file, allow_pickle=False) as stored:
            arrays = {key: stored[key] for key in (PIXELS, LABELS, ID_COLUMN) if key in stored}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise DataError("it is not a readable .npz file of plain arrays") from None
    x = arrays.get(PIXELS)
    if x is None or not 2 <= x.ndim <= 4 or x.dtype.kind not in "fiub" or 0 in x.shape[1:]:
        raise DataError("it needs an array x of numbers, with 2 to 4 dimensions")
    columns: dict[str, Array] = {}
    for key, array in arrays.items():
        if array.shape[:1] != x.shape[:1] or (key != PIXELS and array.ndim > 2):
            raise DataError(f"x has {len(x)} rows, but {key} has the shape {array.shape}")
        array = array.astype(str).astype(object) if array.dtype.kind in "US" else array
        if array.ndim == 2 and (key == PIXELS or array.shape[1] > 1):
            columns |= {f"{key}{at}": each for at, each in enumerate(array.T)}
        else:
            columns[key] = array[:, 0] if array.ndim == 2 else array
    yield Table(list(columns), list(columns.values()), typed=True)


@contextmanager
def _decoded(
    source: Source, file: Any, options: FileOptions
) -> Iterator[tuple[TextIO, FileOptions]]:
    """The file as text, and the options that hold for it."""
    content = gzip.GzipFile(fileobj=file) if source.name.lower().endswith(".gz") else file
    fixed = isinstance(source, MemoryFile)  # whether no flag can change the encoding
    try:
        if content.peek(len(ID_COLUMN) + 1).startswith(f"{ID_COLUMN},".encode()):
            options, fixed = replace(options, totals=False, **_EXPORT), True
        with io.TextIOWrapper(content, options.encoding, newline="") as stream:
            yield stream, options
    except UnicodeError as error:
        raise DataError(_encoding_problem(error, options.encoding, fixed)) from None
    except (EOFError, zlib.error):
        raise DataError("the gzip file is damaged or cut short") from None


def _encoding_problem(error: UnicodeError, encoding: str, fixed: bool) -> str:
    problem = f"it is not {encoding.upper()} text"
    if isinstance(error, UnicodeDecodeError):
        problem += f", at {error.object[max(0, error.start - 20) : error.end]!r}"
    if fixed:
        return f"{problem}; save it as UTF-8"
    tried = codecs.lookup(encoding).name
    others = [each for each in ("utf-8", "cp1252", "utf-16", "mac-roman") if each != tried]
    return f"{problem}; name its encoding, as in --encoding {others[0]} or --encoding {others[1]}"


def _with_distinct_names(table: Table) -> Table:
    """A repeated name becomes NAME.1, NAME.2 and so on, as it does in pandas."""
    taken, seen = set(table.names), Counter[str]()
    if len(taken) == len(table.names):
        return table
    names = []
    for name in table.names:
        while seen[name] and f"{name}.{seen[name]}" in taken:
            seen[name] += 1
        names.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return replace(table, names=names, repeated={name for name in seen if seen[name] > 1})


def _json(stream: TextIO, note: Note) -> Iterator[Table]:
    """JSON Lines. Arrow's reader would guess at dates, and refuse a column of mixed types."""
    lines = ((at, line.lstrip("\ufeff")) for at, line in enumerate(stream, 1))
    records = ((at, _record(at, line)) for at, line in lines if line.strip())
    names: dict[str, None] = {}
    first = 1
    while numbered := dict(islice(records, _JSON_ROWS)):
        some, numbers = numbered.values(), np.array(list(numbered))
        new = dict.fromkeys(key for record in some for key in record if key not in names)
        if names and new:
            late = ", ".join(map(quoted, islice(new, 5)))
            note(f"Keys that first appear after row {first - 1} are not used: {late}.")
        names |= new
        if check_width(len(names)):
            columns = [_cells([record.get(name) for record in some]) for name in names]
            span = range(first, first := int(numbers[-1]) + 1)
            yield Table(list(map(text_of, names)), columns, typed=True, span=span, numbers=numbers)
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


def _parquet(stream: BinaryIO) -> Iterator[Table]:
    try:
        schema = pq.read_schema(stream)
        extensions = ((each.metadata or {}).get(b"ARROW:extension:name", b"") for each in schema)
        if any(name.startswith(b"pandas.") for name in extensions):
            with suppress(ImportError):  # pandas' periods would otherwise be read as counts
                import_module("pandas.core.arrays.arrow.extension_types")
        file = pq.ParquetFile(stream, pre_buffer=False)
        names = list(map(text_of, schema.names))
        stored = (schema.pandas_metadata or {}).get("index_columns", [])
        index = [text_of(name) for name in stored if isinstance(name, str)]
        rows, done = file.metadata.num_rows, 0
        batches = file.iter_batches(_PARQUET_ROWS, use_threads=False)
        for batch in batches if rows else [schema.empty_table()]:
            done += batch.num_rows
            columns = list(map(_arrow_cells, batch.columns))
            yield Table(names, columns, typed=True, index=index, progress=done / (rows or 1))
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        raise DataError(f"it is not a readable Parquet file ({error})") from None


def _arrow_cells(column: Any) -> Array:
    kind = column.type
    if pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        # No model takes these, but a file may hold them beside the columns that it does.
        return _cells(column.to_pylist())
    return np.asarray(cells_of(column))


def _workbook(
    file: BinaryIO, options: FileOptions, expected: Sequence[str], note: Note
) -> Iterator[Table]:
    """The named sheet; or else the first with an expected column, or the first with anything."""
    sheet = options.sheet
    try:
        with CalamineWorkbook.from_filelike(file) as book:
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
        raise DataError("it is empty")
    chosen = (fitting or filled)[0]
    if len(filled) > 1:
        note(f"Read the sheet {quoted(chosen)}; --sheet picks another.")
    above = (sheets[chosen].start or (0, 0))[0]
    columns = [_cells(column) for column in zip(*grids[chosen], strict=True)]
    return tables_from([columns], expected, options, note, first_row=above + 1)


def _cells(cells: Sequence[Any]) -> Array:
    """Numbers, text and None stay as they are, and anything else becomes text."""
    return np.fromiter(map(_cell, cells), object, len(cells))


def _cell(cell: Any) -> Any:
    if cell is None or type(cell) in (str, int, float):
        return cell
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, list | dict):
        return Nested(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return text_of(cell) if isinstance(cell, bool | timedelta) else str(cell)
