"""Taught examples as one file that `softwood train` takes, alone or beside the original data.

The store is read once before the first byte goes out, so that damage is an error and not half a
file. After that only a little is in memory at a time.
"""

import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import orjson

from softwood.data.cells import text_of
from softwood.data.dataset import ID_COLUMN
from softwood.data.frames import name_of
from softwood.model import Model
from softwood.schema import Schema
from softwood_service.served import Served
from softwood_service.store.examples import Block
from softwood_service.teaching.examples import Filters, Selection
from softwood_service.teaching.replay import UNFIT
from softwood_service.teaching.teach import retired_labels

_MOST_EXTRA_KEYS = 1000
_PART_BYTES = 1 << 18
_NOTES = ("source", "taught_at")

Blocks = Callable[[], Iterator[Block]]


class Export(NamedTuple):
    suffix: str
    media_type: str
    parts: Iterator[bytes]
    """Taking each one blocks."""
    rows: int


def export(served: Served, filters: Filters, keep_retired: bool = False) -> Export:
    """Labels are as renamed, and by default the examples of retired classes are left out."""
    selection = Selection(served.read, served.catch_up(), filters)
    model, ledger = selection.taught.model, selection.taught.ledger
    retired, pixels = retired_labels(model), model.schema.image is not None
    counts: dict[int, int] = {}  # By block, since they are read more than once.

    def blocks() -> Iterator[Block]:
        for block in selection.blocks(rows=True):
            block = block._replace(labels=list(map(selection.shown, block.labels)))
            kept = [
                at for at, label in enumerate(block.labels) if keep_retired or not retired(label)
            ]
            if pixels:  # Images of another size have no place in an array.
                kept = [at for at in kept if ledger.status_of(block.ids[at]) != UNFIT]
            counts[block.start] = len(kept)
            yield block if len(kept) == len(block.ids) else block.take(kept)

    parts = begun(_arrays(model, blocks) if pixels else _table(model, blocks))
    suffix, media_type = ("npz", "application/octet-stream") if pixels else ("csv", "text/csv")
    return Export(suffix, media_type, parts, sum(counts.values()))


def begun(parts: Iterator[bytes]) -> Iterator[bytes]:
    """Take the first part now, so that an error comes before the reply's status."""
    return chain([next(parts)], parts)


def _table(model: Model, blocks: Blocks) -> Iterator[bytes]:
    """`example_id`, the model's columns, its targets, `source`, `taught_at`, and the extra keys."""
    # Arrow is large, and often never needed.
    from softwood.data.files.delimited import write_csv

    schema = model.schema
    own = [ID_COLUMN, *model.columns, *model.target_schema.targets]
    notes = [f"example_{name}" if name in own else name for name in _NOTES]
    extra = _extra_keys(blocks(), own, schema)
    taken = {*_NOTES, *(f"example_{name}" for name in _NOTES)}
    part = write_csv([*own, *notes, *(f"row.{key}" if key in taken else key for key in extra)], [])
    for block in blocks():
        rows = _with_references(block, schema)
        lines = zip(
            block.ids, rows, schema.rewritten(rows), block.labels, block.sources, strict=True
        )
        part += write_csv(
            None,
            (
                [
                    id,
                    *([cells] if schema.pictures else cells.values()),
                    *(label if isinstance(label, list) else [label]),
                    source,
                    block.taught_at,
                    *_extra_cells(row, extra),
                ]
                for id, row, cells, label, source in lines
            ),
        )
        if len(part) >= _PART_BYTES:
            yield part
            part = b""
    yield part


def _with_references(block: Block, schema: Schema) -> list[Any]:
    """The rows, each with any reference as a further key, so that training knows whose it is."""
    rows, column = block.rows(schema), schema.reference or "reference"
    for at, reference in enumerate(block.references):
        if reference and not schema.pictures:
            cells = rows[at] if isinstance(rows[at], dict) else schema.rewritten([rows[at]])[0]
            rows[at] = {**cells, column: reference} if column not in schema.names else cells
    return rows


def _extra_keys(blocks: Iterator[Block], own: list[str], schema: Schema) -> list[str]:
    """The first of the rows' keys that the model does not read."""
    keys = dict.fromkeys(own)
    for block in blocks:
        for row in (
            _with_references(block, schema) if len(keys) < len(own) + _MOST_EXTRA_KEYS else ()
        ):
            if isinstance(row, dict) and not row.keys() <= keys.keys():
                # Training strips names, so it would read " x" as a second column "x".
                keys |= {key: None for key in row if name_of(key) not in own}
    return list(islice(keys, len(own), len(own) + _MOST_EXTRA_KEYS))


def _extra_cells(row: Any, keys: list[str]) -> list[Any]:
    cells = map(row.get, keys) if isinstance(row, dict) else [None] * len(keys)
    return [orjson.dumps(c).decode() if isinstance(c, list | dict | bool) else c for c in cells]


def _arrays(model: Model, blocks: Blocks) -> Iterator[bytes]:
    """An `.npz` with `x`, `y`, `example_id`, `source` and `taught_at`."""
    schema = model.schema
    assert schema.image is not None
    tags: dict[str, list[Any]] = {"y": [], ID_COLUMN: [], "source": [], "taught_at": []}
    span = schema.image.high - schema.image.low
    low, high = schema.image.low - span, schema.image.high + span
    fits_bytes = True
    with TemporaryFile() as pixels:
        for block in blocks():
            # As far as the model sees. One wild pixel would set the next version's scale.
            values = schema.parse(block.rows(schema)).clip(low, high).astype("<f4")
            fits_bytes &= np.array_equal(values, values.clip(0, 255).round())
            pixels.write(values.tobytes())
            tags["y"] += block.labels
            tags[ID_COLUMN] += block.ids
            tags["source"] += (source or "" for source in block.sources)
            tags["taught_at"] += [block.taught_at] * len(block.ids)
        # NumPy would turn a mix of numbers and text into text its own way, such as 7 into "7.0".
        if len(set(map(type, tags["y"]))) > 1:
            tags["y"] = list(map(text_of, tags["y"]))
        pixels.seek(0)
        shape = len(tags["y"]), *schema.image.shape
        yield from _zipped(pixels, shape, "|u1" if fits_bytes else "<f4", tags)


def _zipped(
    pixels: IO[bytes], shape: Sequence[int], kind: str, tags: dict[str, list[Any]]
) -> Iterator[bytes]:
    outlet = _Outlet()
    with zipfile.ZipFile(outlet, "w") as archive:
        with archive.open("x.npy", "w", force_zip64=True) as member:
            header = {"descr": kind, "fortran_order": False, "shape": tuple(shape)}
            np.lib.format.write_array_header_1_0(member, header)
            while some := pixels.read(_PART_BYTES):
                member.write(np.frombuffer(some, "<f4").astype(kind).tobytes())
                yield outlet.emptied()
        for name, cells in tags.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.array(cells, dtype=None if name == "y" else str))
            yield outlet.emptied()
    yield outlet.emptied()


class _Outlet(io.BytesIO):
    """A file that can only be written on, as a reply can."""

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def emptied(self) -> bytes:
        written = self.getvalue()
        self.seek(0)
        self.truncate()
        return written
