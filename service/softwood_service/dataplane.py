"""What the service does, on plain values. `/v1`, `/v2` and gRPC only translate to and from it.

A transport checks the key, and makes a `Caller` of the request. When the caller goes, it cancels
the task, so long work is done in steps that each take a thread for a moment.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from orjson import Fragment

from softwood.answers import Answers
from softwood.labels import Label
from softwood_service.auth import Level
from softwood_service.caller import Caller
from softwood_service.errors import BadRequest, Conflict, Unavailable
from softwood_service.models.executors import Work
from softwood_service.models.parsing import Rows
from softwood_service.models.repository import Repository
from softwood_service.models.served import Served
from softwood_service.serialization import NUMBER_BYTES, to_json
from softwood_service.settings import Settings
from softwood_service.teaching import changes
from softwood_service.teaching.batch import Batch
from softwood_service.teaching.replica import Follower

T = TypeVar("T")
Observer = Callable[[Served, Rows, Answers, int], list[str] | None]
"""Sees every prediction with its revision, on the event loop, and may give each row an id."""

_STEP_BYTES = 1 << 20  # Explanations are Python objects, so only so many are held at a time.


class Predicted(NamedTuple):
    answers: Answers
    revision: int
    ids: list[str] | None


class Explained(NamedTuple):
    items: list[Fragment]
    """One for each row, already as JSON."""
    size: int
    revision: int


class DataPlane:
    def __init__(self, settings: Settings, repository: Repository, work: Work) -> None:
        self.settings = settings
        self.repository = repository
        self.work = work
        self.observer: Observer | None = None

    async def find(self, caller: Caller, name: str, version: str | None = None) -> Served:
        """That version, or else the model's current one."""
        served = await self.repository.find(name, version)
        caller.model = served.name
        return served

    async def describe(self, served: Served, min_revision: int = 0) -> dict[str, Any]:
        state = await served.current(min_revision)
        entry = await self.repository.entry(served.name)
        return {
            **state.model.describe(),
            **state.report(),
            "name": served.name,
            "version": served.version,
            "revision": state.revision,
            "versions": sorted(entry.paths),
            "errors": {str(version): each.reason for version, each in entry.failures.items()},
        }

    async def describe_all(self) -> tuple[list[dict[str, Any]], dict[str, str | None]]:
        """The current version of every model that can answer, and why each other one cannot."""
        await self.repository.wait_for_start()
        models, unavailable = [], {}
        for name, entry in sorted(self.repository.entries.items()):
            if entry.current:
                models.append(await self.describe(entry.current))
            else:
                unavailable[name] = entry.problem(max(entry.paths))
        return models, unavailable

    async def parse(self, caller: Caller, served: Served, sent: Any) -> Rows:
        """Rows as a caller sent them: a list, an array, or a mapping of names to columns."""
        rows, _ = await self.read(caller, served, lambda: (sent, None), large=True)
        return rows

    async def read(
        self, caller: Caller, served: Served, decode: Callable[[], tuple[Any, T]], large: bool
    ) -> tuple[Rows, T]:
        """Like `parse`, for rows that `decode` takes out of a message, along with its options.

        A decoded message takes many times its size. So where it can be, a `large` one is decoded,
        parsed and dropped in one thread, and no more of them exist than there are threads.
        """
        parser, keep = served.parser, self.observer is not None

        def first_step() -> tuple[Any, T]:
            sent, options = decode()
            return parser.begin(sent, keep), options

        begun, options = await self.work.run(first_step) if large else first_step()
        rows = begun if isinstance(begun, Rows) else await parser.finish(caller, begun)
        caller.hold(rows.values.nbytes)
        return rows, options

    async def predict(
        self, caller: Caller, served: Served, rows: Rows, min_revision: int = 0, extra: int = 0
    ) -> Predicted:
        """`extra` is how many bytes the reply will have for each row, beyond a plain prediction."""
        # Revisions only grow, so the batch will be answered from this one or a later one.
        state = await served.current(min_revision)
        size = len(rows.values) * ((state.model.outcome.width + 1) * NUMBER_BYTES + extra)
        self.settings.check_reply(size)
        caller.hold(size)
        answers, revision = await served.batcher.answer(rows.values)
        ids = self.observer(served, rows, answers, revision) if self.observer else None
        return Predicted(answers, revision, ids)

    async def explain(
        self,
        caller: Caller,
        served: Served,
        rows: Rows,
        target: Label | None,
        top: int,
        min_revision: int = 0,
    ) -> Explained:
        """Taught rows are shown only to a caller who may list them."""
        state = await served.current(min_revision)
        top = min(top, state.model.nodes)
        replica = served.replica if caller.may(Level.TEACH) and state.revision else None
        items: list[Fragment] = []
        size, step = 0, 1
        while len(items) < len(rows.values):
            some = rows.values[len(items) : len(items) + step]
            explanations = await self.work.run(state.model.explain_values, some, target, top)
            if replica:
                await replica.browsing.run(replica.add_rows, _steps(explanations))
            texts = [to_json(each) for each in explanations]
            items += map(Fragment, texts)
            size += (added := sum(map(len, texts)))
            # Judged by the rows so far, so that a hopeless request is refused at its start.
            self.settings.check_reply(size * len(rows.values) // len(items))
            caller.hold(added)
            step = max(1, _STEP_BYTES * len(items) // size)
        return Explained(items, size, state.revision)

    async def replica(self, caller: Caller, served: Served, min_revision: int = 0) -> Follower:
        """The model's taught examples, for a caller who may see and change them."""
        caller.require(Level.TEACH)
        if served.replica is None:
            raise Conflict(
                f"{served.name!r} is a forest, which takes no examples; train it with --model "
                "boundary"
            )
        if min_revision:
            await served.replica.current(min_revision)
        return served.replica

    async def teach(
        self, caller: Caller, served: Served, batch: Batch
    ) -> tuple[list[dict[str, Any]], int]:
        """Learn a batch, whole or not at all. Gives each example's result, and the revision."""
        replica = await self.replica(caller, served)
        return await replica.writing.run(changes.teach, replica, batch, self.settings.max_classes)

    async def index(self, only_ready: bool = False) -> list[tuple[str, int, str | None]]:
        """Every model's versions, with the reason for each that cannot answer."""
        await self.repository.wait_for_start()
        listed = [
            (name, number, entry.problem(number))
            for name, entry in sorted(self.repository.entries.items())
            for number in sorted({*entry.paths, *entry.loaded})
        ]
        return [each for each in listed if not (only_ready and each[2])]

    async def load(self, caller: Caller, name: str) -> None:
        """Load the model's newest version from the models folder, in every worker."""
        caller.require(Level.ADMIN)
        entry = await self.repository.order(name, wanted=True)
        if failure := entry.failures.get(newest := max(entry.paths)):
            refusal = Unavailable if failure.passing else BadRequest
            raise refusal(f"version {newest} cannot be loaded: {failure.reason}")

    async def unload(self, caller: Caller, name: str) -> None:
        caller.require(Level.ADMIN)
        await self.repository.order(name, wanted=False)


def _steps(explanations: Sequence[Any]) -> list[Any]:
    """Every mention of a node in a boundary model's explanations."""
    paths = [path["steps"] for each in explanations for path in each["paths"]]
    nearest = [each["nearest"] + each["rivals"] for each in explanations]
    return [step for steps in paths + nearest for step in steps]
