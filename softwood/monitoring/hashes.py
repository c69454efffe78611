"""Hashes that tell whether two rows are the same row. Bundles store them, so they never change."""

import numpy as np

from softwood.arrays import Array, Floats
from softwood.runtime.graph import chunks
from softwood.schema import Schema

_STEP_VALUES = 1 << 18
# CSV readers differ in a number's last bit or two, so this many of its 52 are rounded away.
_NOISY_BITS = 12


def row_hashes(schema: Schema, values: Floats) -> Array:
    """(rows,) uint64. They can be compared only among rows that one schema parsed."""
    hashes = np.empty(len(values), np.uint64)
    for rows in chunks(len(values), max(1, _STEP_VALUES // schema.width)):
        cells = values[rows, schema.identity].astype(np.float64) + 0.0  # -0.0 becomes 0.0
        cells[np.isnan(cells)] = np.inf  # NaN has many bit patterns, and no cell is infinite
        bits = (cells.view(np.uint64) + (1 << _NOISY_BITS - 1)) >> _NOISY_BITS
        places = _mixed(np.arange(1, cells.shape[1] + 1, dtype=np.uint64))
        hashes[rows] = _mixed(bits + places).sum(axis=1)
    return hashes


def _mixed(bits: Array) -> Array:
    """The last step of SplitMix64, after which every bit depends on every other."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    mixed: Array = bits ^ bits >> 31
    return mixed
