"""The encoder's commonest work as a kernel, for tables whose every batch is encoded anew."""

from functools import cached_property

import numpy as np

from softwood.arrays import Floats, Ints, kernel
from softwood.inputs.encoding import Encoder


class CompiledEncoder(Encoder):
    """It gives the same bits several times sooner, and without the GIL."""

    @cached_property
    def _slots(self) -> Ints:
        """(features,): the slot that each reads."""
        return np.arange(len(self._copies), dtype=np.uintp).repeat(self._copies)

    def _fill_lines(self, values: Floats, features: Floats) -> None:
        _lines(np.ascontiguousarray(values), self._slots, *self._table, features)


@kernel()
def _lines(values: Floats, slots: Ints, ramps: Floats, lines: Floats, features: Floats) -> None:
    low, high, origin, slope = ramps[0, 0], ramps[1, 0], ramps[2, 0], ramps[3, 0]
    gain, base, gap = lines[0, 0], lines[1, 0], lines[2, 0]
    spread = np.empty(len(slots))
    for row in range(len(values)):
        given, made = values[row], features[row]
        for at in range(len(slots)):
            spread[at] = given[slots[at]]
        for at in range(len(slots)):
            value = spread[at]
            height = np.float32((min(max(value, low[at]), high[at]) - origin[at]) * slope[at])
            feature, otherwise = abs(height) * gain[at] + base[at], gap[at]
            made[at] = otherwise if np.isnan(value) else feature
