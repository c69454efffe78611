"""The link: how the sum of a forest's trees becomes its answer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from softwood.arrays import Floats
from softwood.bundle import Bundle
from softwood.schema import Schema

Scale = Literal["log-odds", "log", "value"]

# An answer must stay finite, and so must the logarithm of an exposure of 0.
_LEAST_EXPOSURE, _MOST_EXPOSURE = 1e-30, 1e30


@dataclass(frozen=True)
class Link:
    """The graph leaves the `scale` by a softmax, an exponential or nothing, in float32.
    What float32 would spoil is done here.
    """

    scale: Scale
    """What the trees, and so the explanations, add up on."""
    offset: Floats
    """(outputs,) float64, added to the graph's answer. Zero unless a target is far from zero."""
    exposure: str | None = None
    """The column that multiplies the graph's answer, which is then a rate."""
    slot: int = 0
    """Where that column is in a row's values."""

    @classmethod
    def of(cls, bundle: Bundle) -> "Link":
        scale = bundle.details.get("link", "log-odds" if bundle.target_schema.classes else "value")
        offset = bundle.arrays.get("offset", np.zeros(bundle.target_schema.width))
        return cls(scale, offset).exposed(bundle.schema, bundle.details.get("exposure"))

    def exposed(self, schema: Schema, column: str | None) -> "Link":
        """The link with this column, if any, as its exposure."""
        if column is None:
            return self
        at = [each.name for each in schema.columns].index(column)
        return replace(self, exposure=column, slot=schema.slots[at].start)

    def recorded_in(self, bundle: Bundle) -> Bundle:
        """The bundle, with what `of` reads."""
        details = {**bundle.details, "link": self.scale}
        details |= {"exposure": self.exposure} if self.exposure else {}
        arrays = {**bundle.arrays, "offset": self.offset} if self._shifted else bundle.arrays
        return replace(bundle, details=details, arrays=arrays)

    def answers(self, outputs: Floats, values: Floats) -> Floats:
        """From the graph's (rows, outputs) for these rows. float64, if there is anything to do."""
        if self._shifted:
            outputs = outputs + self.offset
        return outputs * self.exposures(values)[:, None] if self.exposure else outputs

    def exposures(self, values: Floats) -> Floats:
        """(rows,). A gap counts as 1, and so asks for the rate."""
        if not self.exposure:
            return np.ones(len(values))
        return np.nan_to_num(values[:, self.slot], nan=1.0).clip(0, _MOST_EXPOSURE)

    def log_exposure(self, values: Floats) -> Floats:
        """(rows,): what exposure adds to the sum of the trees."""
        return np.log(np.maximum(self.exposures(values), _LEAST_EXPOSURE))

    @cached_property
    def _shifted(self) -> bool:
        return bool(self.offset.any())
