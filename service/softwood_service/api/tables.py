"""Rows that come as Arrow or Parquet, and answers that go as one of those or as CSV.

Import this on use, since pyarrow is large.
"""

import os
import pickle
import sys
import threading
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from fastapi import Response

from softwood.data.arrow import FACTS, OPTIONS, label_array, to_stream
from softwood.data.files.delimited import escaped, write_csv
from softwood.data.files.table import Table
from softwood.data.frames import cells_of, is_positional, name_of
from softwood.errors import RowWarning, quoted
from softwood.schema import Schema
from softwood.sending import ARROW
from softwood_service import unpacker
from softwood_service.api.http import CSV, PARQUET, Json, parse_json
from softwood_service.dataplane import Predicted
from softwood_service.errors import BadRequest, TooLarge
from softwood_service.rows import Rows, to_json
from softwood_service.served import Served
from softwood_service.settings import Settings

# An allocator that reserves a gigabyte at a time would get round the cap.
_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}


class Unpacker:
    """The process of `unpacker.py`. It starts on first use, and again if a body has ended it."""

    def __init__(self, settings: Settings) -> None:
        limits = settings.max_rows, settings.max_body_bytes
        self._command = [sys.executable, "-P", unpacker.__file__, *map(str, limits)]
        self._process: Any = None
        self._lock = threading.Lock()

    def __call__(self, body: bytes, parquet: bool) -> tuple[int, Any]:
        """An HTTP status, with what `unpacker.unpack` gives or with what is wrong."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._process = self._start()
            with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
                pickle.dump((body, parquet), self._process.stdin, pickle.HIGHEST_PROTOCOL)
                self._process.stdin.flush()
                reply: tuple[int, Any] = pickle.load(self._process.stdout)
                return reply
            if (code := self._process.wait()) >= 0:  # A body would end it by a signal.
                raise RuntimeError(f"{' '.join(self._command)} ended with {code}")
            return BadRequest.status, "cannot be read: it is damaged, or takes too much memory"

    def _start(self) -> Popen[bytes]:
        environment = {**os.environ, **_ENVIRONMENT}
        # In a session of its own, Ctrl-C leaves it to serve the requests that are still in flight.
        return Popen(
            self._command,
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            env=environment,
            start_new_session=True,
            pipesize=1 << 20,
        )


_unpacker_for = cache(Unpacker)


def read_table(
    body: bytes, kind: str, settings: Settings, needed: Collection[str | None]
) -> pa.Table:
    """A body of the media type `kind`. Columns that no model could read must not be `needed`."""
    status, found = _unpacker_for(settings)(body, kind == PARQUET)
    subject = "the Parquet body" if kind == PARQUET else "the Arrow stream"
    if status == TooLarge.status:
        raise TooLarge(f"{subject} {found}; send the rows in several requests")
    if status == BadRequest.status:
        raise BadRequest(f"{subject} {found}")
    table, left_out = found
    if table is None:
        table = pa.ipc.open_stream(body).read_all()
    for name, problem in left_out.items():
        if name_of(name) in needed or not table.num_columns:
            raise BadRequest(f"the column {quoted(name)} {problem}")
    for name, count in Counter(table.column_names).items():
        if count > 1:
            raise BadRequest(f"two columns are named {quoted(name)}; rename one")
    if not table.num_columns:
        raise BadRequest(f"{subject} has no columns")
    return table


def read_rows(body: bytes, kind: str, schema: Schema, settings: Settings) -> tuple[Any, Json]:
    """A table or, for a model of pictures, an array. And the options in the body's metadata."""
    names = [codec.column.name for codec in schema.codecs]
    table = read_table(body, kind, settings, {*names, schema.reference})
    options = parse_json((table.schema.metadata or {}).get(OPTIONS, b"{}"), settings)
    if not isinstance(options, dict):
        raise BadRequest(f"the metadata {OPTIONS.decode()!r} must be a JSON object of options")
    if not schema.pictures:
        by_place = is_positional(table.column_names, names) and table.num_columns == len(names)
        return table.rename_columns(schema.names) if by_place else table, options
    if names[0] in table.column_names or table.num_columns == 1:
        return cells_of(table[names[0] if names[0] in table.column_names else 0]), options
    return np.column_stack(list(map(cells_of, table.columns))), options


def read_file(body: bytes, kind: str, settings: Settings, needed: Collection[str | None]) -> Table:
    """As the readers of files have it."""
    table = read_table(body, kind, settings, needed)
    names, columns = list(map(name_of, table.column_names)), list(map(cells_of, table.columns))
    return Table(names, columns, typed=True).starting_at(1)


def reply(
    kind: str, predicted: Predicted, rows: Rows, served: Served, probabilities: bool
) -> Response:
    """With the columns that `softwood predict` writes."""
    answers, targets = predicted.answers, served.bundled.target_schema.targets
    unusual = answers.unusual is not None
    columns: dict[str, Any] = answers.columns(targets, probabilities, unusual)
    if predicted.id_prefix:  # With no Python object for each row.
        places = pa.array(np.arange(len(rows.values))).cast(pa.string())
        columns["id"] = pc.binary_replace_slice(places, 0, 0, predicted.id_prefix)
    facts: Json = {"version": served.version, "revision": predicted.revision}
    if predicted.logged is not None:
        facts["logged"] = predicted.logged
    headers = {f"Softwood-{key.title()}": str(fact).lower() for key, fact in facts.items()}
    if answers.chosen is not None:
        labels: Any = list(map(escaped, answers.classes)) if kind == CSV else answers.classes
        columns["prediction"] = label_array(labels).take(answers.chosen)
        facts["classes"] = answers.classes
    if rows.warnings:
        facts["warnings"] = rows.warnings
        if kind == CSV:
            columns["warning"] = _by_row(rows.warnings, len(rows.values))
    table = pa.table(columns, metadata={FACTS: to_json(facts)})
    write = {ARROW: to_stream, PARQUET: _parquet, CSV: _csv}[kind]
    return Response(write(table), 200, headers, kind)


def _csv(table: pa.Table) -> bytes:
    """`write_csv` would take many times as long as the model did. Arrow quotes all text or none."""

    def write(quoting: str) -> bytes:
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
        pyarrow.csv.write_csv(table, sink := pa.BufferOutputStream(), options)
        return write_csv(table.column_names, []) + bytes(sink.getvalue())

    try:
        return write("none")
    except pa.ArrowInvalid:
        return write("needed")


def _parquet(table: pa.Table) -> bytes:
    pq.write_table(table, sink := pa.BufferOutputStream(), use_dictionary=["prediction"])
    return bytes(sink.getvalue().to_pybytes())


def _by_row(warnings: Sequence[RowWarning], rows: int) -> list[object]:
    texts = [""] * rows
    for each in warnings:
        text = f"{each['column']}: {each['message']}" if each["column"] else each["message"]
        texts[each["row"]] = f"{texts[each['row']]}; {text}".removeprefix("; ")
    return [escaped(text) or None for text in texts]
