"""All taught examples as one file that `softwood train` takes beside the original data."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from softwood.arrays import Array
from softwood.columns import UNSEEN
from softwood.dataset import ID_COLUMN
from softwood.inputs.cells import Cell, cell_of, cell_reader, text_of
from softwood.model import Model
from softwood_service.teaching.batch import read_labels
from softwood_service.teaching.replica import Follower
from softwood_service.teaching.store.examples import ERASED
from softwood_service.teaching.taught import Taught

Part = tuple[list[str], list[Any], list[Any]]  # ids, rows, labels


def export_table(follower: Follower) -> bytes:
    """CSV with the columns `example_id`, the model's own, and its targets."""
    # DuckDB is large, and often never needed.
    from softwood.files.formats.writing import write_csv

    taught = follower.catch_up()
    model = taught.model
    lines = (
        [id, *cells, *(label if isinstance(label, list) else [label])]
        for ids, rows, labels in _parts(follower, taught, frozenset())
        for id, cells, label in zip(ids, cells_of(model, rows), labels, strict=True)
    )
    return write_csv([ID_COLUMN, *model.columns, *model.outcome.targets], lines)


def export_images(follower: Follower) -> bytes:
    """An `.npz` with `x`, `y` and `example_id`. Images of another size have no place in it."""
    taught = follower.catch_up()
    schema = taught.model.schema
    assert schema.image is not None
    all_ids, all_labels = [], []
    pixels: list[Array] = [np.empty((0, schema.width), np.uint8)]
    for ids, rows, labels in _parts(follower, taught, taught.unfit):
        all_ids += ids
        all_labels += labels
        values = schema.parse(rows)
        compact = values.clip(0, 255).astype(np.uint8)
        pixels.append(compact if np.array_equal(compact, values) else values)
    # NumPy would turn a mix of numbers and text into text its own way, such as 7 into "7.0".
    if len(set(map(type, all_labels))) > 1:
        all_labels = list(map(text_of, all_labels))
    arrays: dict[str, Any] = {
        "x": np.concatenate(pixels).reshape(-1, *schema.image.shape),
        "y": np.array(all_labels),
        ID_COLUMN: np.array(all_ids, dtype=str),
    }
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def cells_of(model: Model, rows: Sequence[Any]) -> list[tuple[Cell, ...]]:
    """Table rows in the model's columns and in training's spelling, so that they train alike.

    An unseen category stays as it was written. A cell that is absent or unreadable is None.
    """
    names = model.columns
    keyed = [
        row if isinstance(row, dict) else dict(zip(names, row, strict=False)) if fits else {}
        for row in rows
        for fits in [isinstance(row, list) and len(row) == len(names)]
    ]
    columns = []
    for column in model.schema.columns:
        read = cell_reader(column)
        cells: list[Cell] = []
        for row in keyed:
            written = row.get(column.name)
            try:
                value = read(written)
            except (ValueError, TypeError, OverflowError):
                value = np.nan
            unseen = column.type == "category" and value == UNSEEN
            cells.append(text_of(written) if unseen else cell_of(value, column))
        columns.append(cells)
    return list(zip(*columns, strict=True))


def _parts(follower: Follower, taught: Taught, without: frozenset[str]) -> Iterator[Part]:
    for block in follower.store.fetch(follower.subject, range(taught.head.blocks)):
        rows = block.rows_for(taught.model.columns)
        live = [at for at, id in enumerate(block.ids) if rows[at] != ERASED and id not in without]
        labels = read_labels(taught.model, [block.labels[at] for at in live])
        yield [block.ids[at] for at in live], [rows[at] for at in live], labels
