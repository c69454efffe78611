"""What a replica knows of each taught example besides the model: where it is, and how it fared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood_service.teaching.store.blocks import Block
from softwood_service.teaching.store.log import Head

RECENT = 1000
DELETED, UNFIT, LEARNED = range(3)


class Ledger:
    """One thread writes it, and only with what the store has committed. Any may read it.

    Entering the same events again changes nothing, so a replay that failed can start over.
    """

    def __init__(self, targets: int) -> None:
        self.head = Head()
        self.positions: dict[str, int] = {}
        """Of every id that was ever taught or deleted; -1 for one that only a bundle held."""
        self.status: Array = np.zeros(0, np.uint8)
        self._errors: Floats = np.zeros((0, targets), np.float32)

    def reach(self, head: Head) -> None:
        """Make room for the examples up to `head`. Those never entered count as deleted."""
        if head.taught > len(self.status):
            self._errors = np.pad(self._errors, [(0, head.taught), (0, 0)])
            self.status = np.pad(self.status, (0, head.taught))
        self.head = max(self.head, head)

    def enter(self, block: Block, records: Array) -> None:
        positions = [block.start + offset for offset in block.offsets]
        places = np.array(positions, np.int64)
        self._errors[places], self.status[places] = records["errors"], UNFIT + records["fit"]
        self.positions.update(zip(block.ids, positions, strict=True))

    def strike(self, ids: Sequence[str], positions: Sequence[int]) -> None:
        self.status[[each for each in positions if each >= 0]] = DELETED
        self.positions.update(zip(ids, positions, strict=True))

    def status_of(self, id: str) -> int | None:
        if (position := self.positions.get(id)) is None:
            return None
        return DELETED if position < 0 else int(self.status[position])

    def mean_squares(self, taught: int) -> dict[str, Any]:
        """Each target's mean squared error over the first `taught` positions, and their latest."""
        errors = self._errors[:taught]
        errors = errors[(self.status[:taught] == LEARNED) & ~np.isnan(errors[:, 0])]
        squares = np.square(errors, dtype=np.float64)
        spans = {"running": squares, "recent": squares[-RECENT:]}
        return {span: each.mean(axis=0) if len(each) else None for span, each in spans.items()}
