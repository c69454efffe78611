"""A model at one revision: a function of its bundle and of the events, in order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from softwood.model import Model
from softwood_service.teaching.ledger import UNFIT, Ledger
from softwood_service.teaching.store.log import Head


@dataclass(frozen=True)
class Taught:
    """Requests hold one of these from start to end, so none of them sees half a batch."""

    model: Model
    head: Head
    ledger: Ledger
    """Later revisions write in the same one."""

    @classmethod
    def untaught(cls, bundled: Model) -> "Taught":
        return cls(bundled, Head(), Ledger(len(bundled.outcome.targets)))

    @property
    def revision(self) -> int:
        return self.head.revision

    def has(self, id: str) -> bool:
        """Whether this is the id of a taught example that has not been deleted."""
        return bool(self.ledger.status_of(id))

    @cached_property
    def examples(self) -> int:
        return int(np.count_nonzero(self.ledger.status[: self.head.taught]))

    @cached_property
    def unfit(self) -> int:
        """The number of live examples that this version cannot read, and so has not learned."""
        return int(np.count_nonzero(self.ledger.status[: self.head.taught] == UNFIT))

    @cached_property
    def suspects(self) -> dict[str, int]:
        """Each doubtful example's rank, from the worst. It takes a search for every example."""
        return {id: rank for rank, id in enumerate(self.model.suspects())}

    @property
    def measure(self) -> str:
        return "accuracy" if self.model.task == "classification" else "rmse"

    @cached_property
    def scores(self) -> dict[str, list[float] | None]:
        """This version's `measure` for each target, on all its lessons and on the latest."""
        score = np.sqrt if self.measure == "rmse" else lambda wrong: 1 - wrong
        means = self.ledger.mean_squares(self.head.taught)
        return {
            span: None if mean is None else score(mean).tolist() for span, mean in means.items()
        }

    def report(self) -> dict[str, Any]:
        """What teaching adds to the model's description."""
        scores = {
            f"{span}_{self.measure}": each[0] if each and len(each) == 1 else each
            for span, each in self.scores.items()
        }
        return {"examples": self.examples, "unfit": self.unfit, **scores}
