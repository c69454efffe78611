"""Seeded tables of awkward columns, and every way that such a table can reach softwood."""

import io
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import orjson
import pandas as pd
import polars as pl
import pyarrow as pa

from softwood.data.frames import records

START = datetime(2024, 3, 8)  # New York's clocks change two days later


def hours(zone):
    cells = [START.replace(tzinfo=UTC) + timedelta(hours=7 * at) for at in range(12)]
    return pa.array(cells, pa.timestamp("ns", zone))


KINDS = {
    "whole": pa.array([0, 1, -7, 4400, 10**12]),
    "small": pa.array([0, 1, 2, 255], pa.uint8()),
    "real": pa.array([0.1, -2.5e-7, 1.234, 1e15 + 0.5, 3.0]),
    "single": pa.array([0.1, 2.5, 1e-3, 7.7], pa.float32()),
    "decimal": pa.array([Decimal("1.10"), Decimal("-20.00"), Decimal("0.05")]),
    "flag": pa.array([True, False]),
    "word": pa.array(["red", "Red", "a,b", 'say "hi"', "two\nlines", "a\rb", "東京", "cafe\u0301"]),
    "formula": pa.array(["=1+1", "-x", "@home", "plain"]),
    "level": pa.array(["low", "mid", "high"]).dictionary_encode(),
    "code": pa.array(["01", "02", "10", "007"]),
    "long code": pa.array([str(10**17 + at) for at in range(4)]),
    "long level": pa.array([10**17 + at for at in range(4)]).dictionary_encode(),
    "number level": pa.array([1, 2, 30]).dictionary_encode(),
    "region": pa.array(["NA", "EU", "None", "AS", "AF"]),
    "money": pa.array(["$1,200.50", "$3.00", "12%", "(4)"]),
    "day": pa.array([date(2024, 1, 2), date(2024, 2, 1), date(1999, 12, 31)]),
    "written day": pa.array(["13/02/2024", "01/02/2024", "28/12/2023"]),
    "moment": pa.array([START + timedelta(hours=5 * at, seconds=at) for at in range(9)]),
    "nanoseconds": hours(None),
    "Tokyo": hours("Asia/Tokyo"),
    "New York": hours("America/New_York"),
    "UTC": hours("UTC"),
    "time": pa.array([time(0), time(9, 30), time(23, 59, 59)]),
    "duration": pa.array([timedelta(0), timedelta(minutes=90), timedelta(2, 1), -timedelta(0, 60)]),
}
NAMES = ["T", "t", "a b", "x,z", 'q"', "1", "größe", "cafe\u0301 ", "=n", "a.b", "select", "0.5"]


def awkward_table(random, kinds, rows):
    """Each column holds every value of its kind at least twice. The target `y` is never missing."""
    columns = {}
    for name, kind in zip(random.permutation(NAMES).tolist(), kinds, strict=False):
        count = len(KINDS[kind])
        picks = random.permutation([at % count for at in range(rows)])
        gaps = (random.random(rows) < 0.2) & (random.random() < 0.5)
        columns[name] = KINDS[kind].take(pa.array(picks, mask=gaps))
    return pa.table({**columns, "y": pa.array(["ab"[at % 2] for at in range(rows)])})


def backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def plain(table):
    """As pandas holds it by default, but with long integers whole."""
    frame = table.to_pandas(integer_object_nulls=True)
    return frame.set_axis(frame.index[::-1] * 3)  # as a split leaves the index


def undictionaried(table):
    kinds = [getattr(field.type, "value_type", field.type) for field in table.schema]
    return table.cast(pa.schema(zip(table.column_names, kinds, strict=True)))


def as_polars_text(table):
    """polars writes no durations to CSV."""
    frame = pl.from_arrow(undictionaried(table))
    return frame.with_columns(pl.col(pl.Duration).dt.to_string("iso"))


def workbook(table, path):
    book = openpyxl.Workbook()
    for row in [table.column_names, *(each.values() for each in table.to_pylist())]:
        book.active.append(list(map(as_in_a_sheet, row)))
        for cell in book.active[book.active.max_row]:
            cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    book.save(path)


def as_in_a_sheet(cell):
    """A sheet has no time zones, no negative times, and 15 digits."""
    if isinstance(cell, datetime):
        return cell.replace(tzinfo=None)
    if isinstance(cell, timedelta) and cell.days < 0:
        return str(cell)
    return str(cell) if isinstance(cell, int | float) and abs(cell) >= 1e15 else cell


FRAMES = {
    "Arrow": lambda table: table,
    "pandas": plain,
    "nullable pandas": lambda table: plain(table).convert_dtypes(),
    "Arrow-backed pandas": backed,
    "polars": pl.from_arrow,
}
ROWS = {
    "dictionaries": lambda table: table.to_pylist(),
    "JSON": lambda table: orjson.loads(orjson.dumps(records(table))),
    "pandas' CSV read back": lambda table: pd.read_csv(
        io.StringIO(plain(table).to_csv(index=False, lineterminator="\r\n"))
    ),
}
FILES = {
    "pandas.csv": lambda table, path: plain(table).to_csv(path, lineterminator="\r\n"),
    "semicolons.csv": lambda table, path: plain(table).to_csv(
        path, index=False, sep=";", lineterminator="\r\n"
    ),
    "polars.csv": lambda table, path: as_polars_text(table).write_csv(path),
    "pandas.parquet": lambda table, path: plain(table).to_parquet(path),
    "polars.parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "pandas.jsonl": lambda table, path: plain(table).to_json(
        path, orient="records", lines=True, date_format="iso", double_precision=15
    ),
    "polars.jsonl": lambda table, path: as_polars_text(table).write_ndjson(path),
    "sheet.xlsx": workbook,
}
