"""One loaded version of a model, warm and ready to answer."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import softwood
from softwood.forest.model import ForestModel
from softwood.model import Model
from softwood_service.errors import Unavailable
from softwood_service.models.batching import Batcher
from softwood_service.models.catalog import Fingerprint
from softwood_service.models.executors import Work
from softwood_service.models.parsing import Parser
from softwood_service.models.pipeline import Pipeline
from softwood_service.settings import Settings
from softwood_service.teaching.replicas import Teaching
from softwood_service.teaching.taught import Taught


@dataclass(frozen=True)
class Untaught:
    """The state of a model that cannot learn."""

    model: Model
    revision: int = 0

    def report(self) -> dict[str, Any]:
        return {}


class Served:
    """`model` is as the bundle has it; `current` gives it with all that it has been taught."""

    def __init__(
        self,
        name: str,
        version: int,
        path: Path,
        settings: Settings,
        teaching: Teaching,
        work: Work,
        pipeline: Pipeline,
    ) -> None:
        self.name = name
        self.version = version
        self.model = softwood.load(path, threads=1)
        self.model.name = name
        self.fingerprint: Fingerprint = frozenset()
        self.asked_at = -math.inf  # When a request last named this version.
        # The first call loads compiled code, which no request should have to wait for.
        self.model.answer(typical := self.model.schema.typical()[None])
        self._untaught = untaught = Untaught(self.model)
        self.replica = self.follower = replica = teaching.follow(name, self.model)
        self.parser = Parser(self.model.schema, settings, work)
        lanes = settings.threads_per_worker
        stage = self.model.staged if isinstance(self.model, ForestModel) else None
        # Not through `self`: a cycle would keep a swapped-out model in memory for a long while.
        self.batcher = Batcher(
            name, lambda: replica.taught if replica else untaught, work, pipeline, lanes, stage
        )
        if self.model.kind != "forest":
            # Not for forests: only their explanations need numba, which would double the memory.
            self.model.explain_values(typical, None, 1)

    @property
    def latest(self) -> Taught | Untaught:
        """What this process knows already, without asking the store."""
        return self.replica.taught if self.replica else self._untaught

    async def current(self, min_revision: int = 0) -> Taught | Untaught:
        if self.replica:
            return await self.replica.current(min_revision)
        if min_revision > 0:
            raise Unavailable(f"{self.name!r} cannot be taught, so its revision stays at 0")
        return self._untaught

    def close(self) -> None:
        if self.replica:
            self.replica.close()
