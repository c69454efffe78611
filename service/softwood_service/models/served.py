"""One loaded version of a model, warm and ready to answer."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from starlette.requests import Request

import softwood
from softwood.arrays import Floats
from softwood.forest.model import ForestModel
from softwood.model import Model
from softwood_service.errors import Unavailable
from softwood_service.http.context import EXCHANGE, Exchange
from softwood_service.http.parameters import min_revision
from softwood_service.http.responses import NUMBER_BYTES
from softwood_service.models.batching import Answered, Batcher
from softwood_service.models.catalog import Fingerprint
from softwood_service.models.executors import Work
from softwood_service.models.relay import Relay
from softwood_service.teaching.replicas import Teaching
from softwood_service.teaching.taught import Taught


@dataclass(frozen=True)
class Untaught:
    """The standing of a model that cannot learn."""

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
        lanes: int,
        teaching: Teaching,
        work: Work,
        relay: Relay,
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
        self.follower = follower = teaching.follow(name, self.model)
        stage = self.model.staged if isinstance(self.model, ForestModel) else None
        # Not through `self`: a cycle would keep a swapped-out model in memory for a long while.
        self._batcher = Batcher(
            name, lambda: follower.taught if follower else untaught, work, relay, lanes, stage
        )
        if follower:
            # Not for forests: only their explanations need numba, which would double the memory.
            self.model.explain_values(typical, None, 1)

    @property
    def latest(self) -> Taught | Untaught:
        """What this process knows already, without asking the store."""
        return self.follower.taught if self.follower else self._untaught

    async def current(self, min_revision: int = 0) -> Taught | Untaught:
        if self.follower:
            return await self.follower.current(min_revision)
        if min_revision > 0:
            raise Unavailable(f"{self.name!r} cannot be taught, so its revision stays at 0")
        return self._untaught

    async def answer(self, request: Request, values: Floats, extra_numbers: int = 0) -> Answered:
        """Predict, if there is room for a reply with this many more numbers in each row."""
        exchange: Exchange = request.scope[EXCHANGE]
        if self.follower or request.scope["query_string"]:
            # Revisions only grow, so the batch will be answered from this one or a later one.
            await self.current(min_revision(request))
        numbers = self.latest.model.outcome.width + 1 + extra_numbers
        exchange.settings.check_reply(size := len(values) * numbers * NUMBER_BYTES)
        exchange.hold(values.nbytes + size)
        return await self._batcher.answer(values)

    def close(self) -> None:
        if self.follower:
            self.follower.close()
