"""Taught examples as one file that `softwood train` takes, alone or beside the original data.

The store is read once before the first byte goes out, so that damage is an error and not half a
file. After that only a little is in memory at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import orjson

from softwood.data.cells import text_of
from softwood.data.dataset import ID_COLUMN
from softwood.data.frames import name_of
from softwood.model import Model
from softwood.schema import Schema
from softwood_service.served import Served
from softwood_service.store.examples import Example
from softwood_service.teaching.examples import Filters, matching, with_rows
from softwood_service.teaching.replay import UNFIT
from softwood_service.teaching.teach import retired_labels, shown_labels

_MOST_EXTRA_KEYS = 1000
_PART_BYTES = 1 << 18
_NOTES = ("source", "taught_at")

Groups = Callable[[], Iterator[list[Example]]]
"""Each call reads the examples anew, a few at a time."""


class Export(NamedTuple):
    suffix: str
    media_type: str
    parts: Iterator[bytes]
    """Taking each one blocks."""
    rows: int


def export(served: Served, filters: Filters, keep_retired: bool = False) -> Export:
    """Labels are as renamed, and by default the examples of retired classes are left out."""
    taught = served.catch_up()
    model, status = taught.model, taught.ledger.status
    shown, retired = shown_labels(model), retired_labels(model)

    def groups() -> Iterator[list[Example]]:
        found = with_rows(served.read, matching(served.read, taught, filters))
        for _, some in groupby(found, lambda each: each.block.start):
            yield [
                each
                for each in some
                if (keep_retired or not retired(shown(each.label)))
                # Images of another size have no place in an array.
                and not (model.schema.image and status[each.position] == UNFIT)
            ]

    return _arrays(model, groups) if model.schema.image else _table(model, groups)


def csv_file(header: Sequence[str], groups: Iterable[Iterable[Sequence[Any]]], rows: int) -> Export:
    """Its first part is made now, so that an error comes before the reply's status."""
    # Arrow is large, and often never needed.
    from softwood.data.files.delimited import write_csv

    def parts() -> Iterator[bytes]:
        part = write_csv(header, [])
        for lines in groups:
            if len(part := part + write_csv(None, lines)) >= _PART_BYTES:
                yield part
                part = b""
        yield part

    return Export("csv", "text/csv", chain([next(rest := parts())], rest), rows)


def row_cells(schema: Schema, rows: list[Any]) -> list[list[Any]]:
    """Each row's cells, as training would read them from a file."""
    written = rows if schema.image else schema.rewritten(rows)
    return [[csv_cell(each)] if schema.pictures else list(each.values()) for each in written]


def csv_cell(value: Any) -> Any:
    return orjson.dumps(value).decode() if isinstance(value, list | dict | bool) else value


def _table(model: Model, groups: Groups) -> Export:
    """`example_id`, the model's columns, its targets, `source`, `taught_at`, and the extra keys."""
    schema, shown = model.schema, shown_labels(model)
    own = [ID_COLUMN, *model.columns, *model.target_schema.targets]
    keys, count = dict.fromkeys(own), 0
    for each in chain.from_iterable(groups()):
        row, count = _with_reference(each, schema), count + 1
        room = len(keys) < len(own) + _MOST_EXTRA_KEYS
        if room and isinstance(row, dict) and not row.keys() <= keys.keys():
            # Training strips names, so it would read " x" as a second column "x".
            keys |= {key: None for key in row if name_of(key) not in own}
    extra = list(keys)[len(own) :][:_MOST_EXTRA_KEYS]

    def lines(examples: list[Example]) -> Iterator[list[Any]]:
        rows = [_with_reference(each, schema) for each in examples]
        for each, row, cells in zip(examples, rows, row_cells(schema, rows), strict=True):
            labels = label if isinstance(label := shown(each.label), list) else [label]
            others = map(csv_cell, map((row if isinstance(row, dict) else {}).get, extra))
            yield [each.id, *cells, *labels, each.source, each.block.taught_at, *others]

    taken = {*_NOTES, *(f"example_{name}" for name in _NOTES)}
    header = [*own, *(f"example_{name}" if name in own else name for name in _NOTES)]
    header += [f"row.{key}" if key in taken else key for key in extra]
    return csv_file(header, map(lines, groups()), count)


def _with_reference(example: Example, schema: Schema) -> Any:
    """The row, with any reference as a further key, so that training knows whose it is."""
    row, column = example.row(schema), schema.reference or "reference"
    if not example.reference or schema.pictures or column in schema.names:
        return row
    cells = row if isinstance(row, dict) else schema.rewritten([row])[0]
    return {**cells, column: example.reference}


def _arrays(model: Model, groups: Groups) -> Export:
    """An `.npz` with `x`, `y`, `example_id`, `source` and `taught_at`."""
    schema, shown, image = model.schema, shown_labels(model), model.schema.image
    assert image is not None
    # As far as the model sees. One wild pixel would set the next version's scale.
    bounds = 2 * image.low - image.high, 2 * image.high - image.low
    tags: list[tuple[Any, str, str, str]] = []

    def parts() -> Iterator[bytes]:
        with TemporaryFile() as floats, TemporaryFile() as octets, TemporaryFile() as archive:
            fits_bytes = True
            for some in filter(None, groups()):
                values = schema.parse([each.row(schema) for each in some]).clip(*bounds)
                fits_bytes &= np.array_equal(values, values.clip(0, 255).round())
                floats.write(values.astype("<f4").tobytes())
                octets.write(values.clip(0, 255).astype("u1").tobytes())
                tags.extend((shown(e.label), e.id, e.source or "", e.block.taught_at) for e in some)
            pixels, kind = (octets, "u1") if fits_bytes else (floats, "<f4")
            shape = len(tags), *image.shape
            x = np.memmap(pixels, kind, "r", shape=shape) if tags else np.zeros(shape, kind)
            y, *texts = zip(*tags, strict=True) if tags else [()] * 4
            # NumPy would turn a mix of numbers and text into text its own way: 7 into "7.0".
            y = tuple(map(text_of, y)) if len(set(map(type, y))) > 1 else y
            ids, sources, times = (np.array(each, str) for each in texts)
            np.savez(archive, x=x, y=np.array(y), example_id=ids, source=sources, taught_at=times)
            archive.seek(0)
            yield from iter(lambda: archive.read(_PART_BYTES), b"")

    first = next(rest := parts())
    return Export("npz", "application/octet-stream", chain([first], rest), len(tags))
