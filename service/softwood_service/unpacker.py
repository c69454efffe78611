"""A program that unpacks Arrow and Parquet bodies for a worker, under a cap on its memory.

A few bytes of either format can ask for gigabytes, in more ways than their headers show, and
pyarrow has no limit of its own. Here a body that is damaged or too large can harm nothing else.
It imports nothing of softwood, so that it starts quickly and stays small.
"""

import os
import pickle
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_SPARE_BYTES = 128 << 20
_COPIES = 4  # The body, what it inflates to, the copies that decoding makes, and the reply.
_SECONDS = 30
_COLUMN_BYTES = 1000  # What a column costs, however short it is.
_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class Limits(NamedTuple):
    rows: int
    bytes: int


class Refusal(Exception):
    """Its arguments are an HTTP status and a message."""


def unpack(body: bytes, parquet: bool, limits: Limits) -> tuple[pa.Table | None, dict[str, str]]:
    """The columns that hold one value in each row, and what is wrong with each other one.

    None stands for a stream that is fit to read as it is, which saves sending it back.
    """
    if parquet:
        file = pq.ParquetFile(pa.BufferReader(body), pre_buffer=False)
        _check_rows(file.metadata.num_rows, limits)
        table = file.read(use_threads=False)
    else:
        source, options = pa.BufferReader(body), pa.ipc.IpcReadOptions(use_threads=False)
        if body.startswith(b"ARROW1"):
            raise ValueError("it is in Arrow's file format; write it with pyarrow.ipc.new_stream")
        table = pa.ipc.open_stream(source, options=options).read_all()
        if source.tell() < len(body):
            raise ValueError("more bytes follow its end")
    _check_rows(table.num_rows, limits)
    table.validate(full=True)  # Arrow otherwise trusts every offset and index.
    names, columns, left_out, size = [], [], {}, 0
    for field, column in zip(table.schema, table.columns, strict=True):
        try:
            columns.append(_plain(field, column))
        except (ValueError, OverflowError) as error:
            left_out[field.name] = f"cannot be read: {str(error)[:200]}"
            continue
        names.append(field.name)
        size += _COLUMN_BYTES + max(len(column), _written_out(columns[-1]))
        if size > limits.bytes:
            raise MemoryError
    plain = pa.Table.from_arrays(columns, names, metadata=table.schema.metadata)
    as_sent = not parquet and plain.schema == table.schema and len(table.to_batches()) == 1
    return None if as_sent else plain, left_out


def _check_rows(rows: int, limits: Limits) -> None:
    if rows > limits.rows:
        raise Refusal(413, f"has {rows:,} rows and the limit is {limits.rows:,} (--max-rows)")


def _plain(field: pa.Field, chunks: pa.ChunkedArray) -> pa.Array:
    """In one piece, and in a type that Python can hold. Only text keeps its dictionary."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    is_single = not (kind.num_fields or isinstance(kind, pa.BaseExtensionType | pa.DictionaryType))
    # A period would be read as a count, and an interval is three numbers.
    if not is_single or extension.startswith("pandas.") or pa.types.is_interval(kind):
        raise ValueError(f"it has the type {extension or kind}; send numbers, text or times")
    # polars writes text as views, which many of Arrow's functions do not take.
    kind = _WITHOUT_VIEWS.get(kind, kind)
    if pa.types.is_dictionary(field.type) and kind in (pa.string(), pa.large_string()):
        return chunks.cast(pa.dictionary(pa.int32(), kind)).combine_chunks()
    column = chunks.cast(kind).combine_chunks()
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        moments = pa.timestamp("us", getattr(kind, "tz", None))
        in_range = getattr(kind, "unit", None) == "ns"
        for end in pc.min_max(column.cast(moments, safe=not in_range)).values():
            end.as_py()  # Raises unless Python knows the zone and the year.
    return column


def _written_out(column: pa.Array) -> int:
    """The column's bytes, with a dictionary's text counted each time that a row has it."""
    if not pa.types.is_dictionary(column.type):
        return int(column.nbytes)
    lengths = pc.binary_length(column.dictionary).take(column.indices)
    return int(column.nbytes + (pc.sum(lengths).as_py() or 0))


def _answer(limits: Limits, body: bytes, parquet: bool) -> bytes:
    signal.alarm(_SECONDS)  # Which ends the process.
    try:
        return pickle.dumps((200, unpack(body, parquet, limits)), pickle.HIGHEST_PROTOCOL)
    except Refusal as refusal:
        return pickle.dumps(refusal.args)
    except MemoryError:
        problem = f"inflates to more than the limit of {limits.bytes:,} bytes (--max-body-bytes)"
        return pickle.dumps((413, problem))
    except Exception as error:
        return pickle.dumps((400, f"cannot be read: {str(error)[:500]}"))
    finally:
        signal.alarm(0)


def main(limits: Limits) -> None:
    if sys.platform == "linux":  # No other system enforces the cap.
        import resource

        held = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        cap = held + _SPARE_BYTES + _COPIES * limits.bytes
        inherited = resource.getrlimit(resource.RLIMIT_AS)[0]
        if inherited == resource.RLIM_INFINITY or cap < inherited:
            resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    with suppress(EOFError):  # The worker has gone.
        while True:
            sys.stdout.buffer.write(_answer(limits, *pickle.load(sys.stdin.buffer)))
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(Limits(*map(int, sys.argv[1:])))
