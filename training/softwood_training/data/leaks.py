"""Columns that all but give the target away, as one that is filled in afterwards does."""

import numpy as np

from softwood.arrays import Array, Floats
from softwood.data.dataset import Dataset
from softwood.errors import quoted
from softwood.monitoring.drift import row_hashes

_SAMPLE = 10_000  # rows
_CELLS = 20_000_000  # at most, in that sample
_LEAST_ROWS = 30
# Of the disagreement between neighbours that chance would leave. Iris's best column leaves 0.1.
_CLASSES_LEFT, _NUMBERS_LEFT = 0.06, 0.02


def leak_warnings(data: Dataset) -> list[str]:
    """Sorts the rows by each column in turn, and sees how often neighbours share a label."""
    if len(data.schema.columns) < 2:
        return []
    random = np.random.default_rng(0)
    size = min(len(data), _SAMPLE, _CELLS // data.schema.width)
    some = data.take(random.choice(len(data), size, replace=False))
    # Copies of a row are neighbours in every column. A table of a few categories is all copies.
    distinct = np.sort(np.unique(row_hashes(data.schema, some.values), return_index=True)[1])
    some = some.take(distinct) if len(distinct) >= _LEAST_ROWS else some
    if len(some) < _LEAST_ROWS:
        return []
    labels = some.labels if data.target_schema.classes else _ranks(some.labels[:, 0])
    target = quoted(data.target_schema.targets[0])
    return [
        f"The column {quoted(codec.column.name)} all but gives away the target {target}. If it "
        "is not known when you predict, leave it out"
        for codec, values in some.schema.by_column(some.values)
        if not codec.encoded and _gives_away(values, codec.ordered, labels)
    ]


def _ranks(numbers: Floats) -> Floats:
    return np.searchsorted(np.sort(numbers), numbers).astype(np.float64)


def _gives_away(values: Floats, ordered: bool, labels: Array) -> bool:
    order = np.argsort(values)  # the rows are shuffled, so the order of ties says nothing
    steps = np.diff(labels[order])
    if not ordered:  # only rows of one category are neighbours
        steps = steps[np.diff(np.nan_to_num(values[order], nan=-2)) == 0]
    if 2 * len(steps) < len(labels):
        return False
    if labels.dtype.kind == "f":
        return bool(np.mean(steps**2) < _NUMBERS_LEFT * 2 * labels.var())
    shares = np.bincount(labels) / len(labels)
    chance = (1 - shares @ shares) * len(steps)
    # In a column that has an order, even classes that never mix meet once.
    meetings = np.count_nonzero(shares) - 1 if ordered else 0
    mixed = np.count_nonzero(steps) - meetings
    return bool(chance > 10 + 2 * meetings and mixed < _CLASSES_LEFT * chance)
