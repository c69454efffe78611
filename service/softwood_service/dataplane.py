"""What the service does, on plain values. `/v1`, `/v2` and gRPC only translate to and from it.

A transport checks the key, and makes a `Caller` of the request. When the caller goes, it cancels
the task, so long work is done in steps that each take a thread for a moment.
"""

import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from orjson import Fragment

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.errors import choices, quoted
from softwood.labels import Label
from softwood.model import TOP, Model
from softwood.references import read_references, references_in
from softwood.schema import Schema
from softwood_service.auth import Caller, Level
from softwood_service.errors import (
    BadRequest,
    LogIsOff,
    NotFound,
    TooLarge,
    Unavailable,
    UnknownModel,
)
from softwood_service.executors import Work, in_steps
from softwood_service.repository import Repository, Versions
from softwood_service.rows import SMALL, Rows, as_list, to_json
from softwood_service.served import Served
from softwood_service.settings import Settings
from softwood_service.store.history import History
from softwood_service.teaching.replay import Taught
from softwood_service.teaching.teach import Batch, teach

T = TypeVar("T")
Observer = Callable[[Served, Rows, Answers, int], tuple[str, Awaitable[bool] | None]]
"""Sees every prediction with its revision, on the event loop, as `Writer.observe` does."""

_ID_BYTES = 40
_DECODED = 4  # Rows that are kept as Python objects take about this many times their JSON.

_STEADY_ROWS = 16


@dataclass(slots=True)
class Predicted:
    answers: Answers
    revision: int
    id_prefix: str | None = None
    """With the log on, a row's id is this and then its place."""
    logged: bool | None = None
    """For a request that waited for the log: whether its rows are on the disk."""

    @property
    def is_large(self) -> bool:
        """Whether writing the reply takes longer than handing that to a thread."""
        return self.answers.outputs.size > 10_000

    def ids(self) -> list[str]:
        return [f"{self.id_prefix}{at}" for at in range(len(self.answers.outputs))]


class Reported(NamedTuple):
    items: list[Fragment]
    """One for each row, already as JSON."""
    size: int
    revision: int


class Visible(NamedTuple):
    """A version as one caller may see it."""

    taught: Taught
    model: Model
    fill_rows: Callable[[Iterable[Any]], Awaitable[None]] | None
    """Adds lessons' rows from the store. None if there are none that this caller may see."""


class DataPlane:
    def __init__(
        self,
        settings: Settings,
        repository: Repository,
        work: Work,
        history: History,
        observer: Observer | None,
    ) -> None:
        self.settings = settings
        self.repository = repository
        self.work = work
        self.history = history
        self.observer = observer

    async def find(self, caller: Caller, name: str, version: str | None = None) -> Served:
        """That version, or else the model's current one."""
        if not caller.grant.allows(name):
            raise await self._unknown(caller, name)
        known = self.repository.models.get(name) if version is None else None
        try:
            served = (known and known.current) or await self.repository.find(name, version)
        except UnknownModel:
            raise await self._unknown(caller, name) from None
        caller.model = served.name
        return served

    async def models(self, caller: Caller) -> dict[str, Versions]:
        """Those that the caller's key allows. With `find`, this is the only way to a model."""
        await self.repository.wait_for_start()
        found = sorted(self.repository.models.items())
        return {name: versions for name, versions in found if caller.grant.allows(name)}

    async def _unknown(self, caller: Caller, name: str) -> NotFound:
        """The same for a model that is not there and for one that the key does not allow."""
        models = await self.models(caller)
        hint = choices(name, models) if models else "there is none that you may use"
        return NotFound(f"there is no model {quoted(name)}; {hint}")

    async def visible(self, caller: Caller, served: Served, min_revision: int = 0) -> Visible:
        """The one place that opens training rows and lessons to a caller who may see them.

        A served model is otherwise a public view, so a route that does not ask shows none.
        """
        taught, allowed = await served.current(min_revision), caller.may_see_rows()
        fill_rows = served.fill_rows if allowed and taught.revision else None
        return Visible(taught, taught.model.view(public=not allowed), fill_rows)

    async def describe(
        self, caller: Caller, served: Served, min_revision: int = 0
    ) -> dict[str, Any]:
        state, model, _ = await self.visible(caller, served, min_revision)
        versions = await self.repository.versions(served.name)
        return {
            **model.describe(),
            **state.report(),
            "name": served.name,
            "version": served.version,
            "ready": True,
            "revision": state.revision,
            "versions": sorted(versions.paths),
            "staged": sorted(versions.staged),
            "serving": versions.current and versions.current.version,
            "log_days": self.settings.log_predictions,
            "errors": {str(version): each.reason for version, each in versions.failures.items()},
        }

    async def read(
        self,
        caller: Caller,
        served: Served,
        decode: Callable[[], tuple[Any, T]],
        size: int,
        slow: bool = False,
    ) -> tuple[Rows, T]:
        """Parse the rows that `decode` takes out of `size` bytes, along with options.

        They are a list, an array, a table, or a mapping of names to arrays. A decoded message takes
        many times its size. So a large one is decoded, parsed and dropped in one job where it can
        be, and no more of them exist than there are threads.
        """
        schema = served.bundled.schema

        def begin() -> tuple[Any, T]:
            sent, options = decode()
            if isinstance(sent, Rows):  # CSV has a reader of its own.
                return sent, options
            count = len(next(iter(sent.values())) if isinstance(sent, dict) else sent)
            check_rows(self.settings, count, schema.width)
            if count and (schema.encoded or (schema.pictures and _has_files(sent))):
                return (as_list(sent), sent), options
            return self._rows(schema, schema.parse(sent), sent, size), options

        rows, options = await self.work.run(begin) if slow or size > SMALL else begin()
        if not isinstance(rows, Rows):
            listed, sent = rows
            values = await served.parser.parse(caller, listed)
            finish = partial(self._rows, schema, values, sent, size)
            rows = await self.work.finish(finish) if values.nbytes > SMALL else finish()
        caller.hold(rows.values.nbytes + (0 if rows.sent is None else _DECODED * rows.size))
        return rows, options

    def _rows(self, schema: Schema, values: Floats, sent: Any, size: int) -> Rows:
        size = max(size, getattr(sent, "nbytes", 0))  # A table may have come compressed.
        rows = Rows(values, None, size, schema.warnings(values, sent))
        if self.observer or schema.encoded:
            rows.sent = sent
        if self.observer and schema.reference:
            rows.references = references_in(sent, schema.reference)
        return rows

    async def predict(
        self,
        caller: Caller,
        served: Served,
        rows: Rows,
        min_revision: int = 0,
        extra: int = 0,
        observed: bool = True,
    ) -> Predicted:
        """`extra` is how many bytes the reply will have for each row, beyond a plain prediction."""
        # Revisions only grow, so the batch will be answered from this one or a later one.
        model = (await served.current(min_revision)).model
        observer = self.observer if observed and caller.grant.logged else None
        extra += served.reply_bytes(model).row + (_ID_BYTES if observer else 0)
        self.check_reply(size := len(rows.values) * extra)
        caller.hold(size)
        answers, revision = await served.batcher.answer(served.latest, rows.values)
        if observer is None:
            return Predicted(
                answers, revision, None, False if observed and rows.references else None
            )
        id_prefix, logged = observer(served, rows, answers, revision)
        return Predicted(answers, revision, id_prefix, await logged if logged else None)

    def name_rows(self, rows: Rows, references: list[Any]) -> None:
        """Give the rows these references. Where one is null, a row keeps that of its column."""
        if self.observer is None:
            raise LogIsOff
        if len(references) != (count := len(rows.values)):
            raise BadRequest(f"references must have one for each of the {count:,} rows")
        pairs = [*zip(read_references(references), rows.references or [None] * count, strict=True)]
        rows.renamed = any(own and reference not in (None, own) for reference, own in pairs)
        given = [reference or own for reference, own in pairs]
        rows.references = given if any(given) else None

    def check_reply(self, size: int) -> None:
        """Refuse a request whose reply would take about `size` bytes, if that is too many."""
        if size > self.settings.max_reply_bytes:
            raise TooLarge(
                f"the reply would take about {size:,} bytes and the limit is "
                f"{self.settings.max_reply_bytes:,} (--max-reply-bytes); ask for fewer rows"
            )

    async def add_unusual(self, served: Served, rows: Rows, answers: Answers) -> None:
        """A forest gives it unasked only with a precision, since it takes a search."""
        if answers.unusual is None:
            answers.unusual = await self._in_steps(served.latest.model.unusual_values, rows.values)

    async def attribute(self, served: Served, rows: Rows) -> Floats:
        """A forest's attributions, (rows, parts)."""
        model = served.bundled
        found = await self._in_steps(partial(model.attribute_values, target=None), rows.values)
        return found.reshape(len(found), math.prod(model.schema.part_shape))

    async def _in_steps(self, job: Callable[[Floats], Floats], values: Floats) -> Floats:
        steps = in_steps(self.work, self.settings, lambda some: job(values[some]), len(values))
        return np.concatenate([each async for each in steps] or [np.empty(0)], dtype=np.float32)

    async def explain(
        self,
        caller: Caller,
        served: Served,
        rows: Rows,
        target: Label | None = None,
        top: int = TOP,
        change: Sequence[str] = (),
        goal: float | None = None,
        min_revision: int = 0,
    ) -> Reported:
        """`change` names the columns that a counterfactual may change."""
        visible = await self.visible(caller, served, min_revision)
        model, top = visible.model, min(top, visible.model.nodes)
        # The words that mattered are found in the text itself, which values do not hold.
        has_text = model.schema.encoded and not model.schema.pictures
        sent = await self.work.run(rows.listed) if has_text else None

        def explain(some: slice) -> Sequence[Any]:
            texts = None if sent is None else sent[some]
            return model.explain_values(rows.values[some], target, top, change, goal, texts)

        # The last digits depend on a step's size, which for a few cheap rows must not vary.
        cheap = not (change or model.schema.encoded or model.schema.pictures) and top <= TOP
        least = _STEADY_ROWS if cheap else 1
        return await self._report(caller, visible, rows, explain, least=least)

    async def neighbours(
        self, caller: Caller, served: Served, rows: Rows, k: int, breadth: int, min_revision: int
    ) -> Reported:
        """For each row, the `k` nearest examples that the model stores."""
        visible = await self.visible(caller, served, min_revision)
        model = visible.model

        def search(some: slice) -> Sequence[Any]:
            found = model.neighbour_values(rows.values[some], k, breadth)
            return [{"nearest": each} for each in found]

        return await self._report(caller, visible, rows, search, "nearest")

    async def _report(
        self,
        caller: Caller,
        visible: Visible,
        rows: Rows,
        job: Callable[[slice], Sequence[Any]],
        key: str | None = None,
        least: int = 1,
    ) -> Reported:
        """What `job` says of each row, or its `key`."""
        count, size = len(rows.values), 0
        items: list[Fragment] = []
        # These are Python objects, so only one step's are held at a time.
        async for some in in_steps(self.work, self.settings, job, count, least=least):
            if visible.fill_rows:
                await visible.fill_rows(_named_examples(some))
            texts = [to_json(each[key] if key else each) for each in some]
            items += map(Fragment, texts)
            size += (added := sum(map(len, texts)))
            # Judged by the rows so far, so that a hopeless request is refused at its start.
            self.check_reply(size * count // len(items))
            caller.hold(added)
        return Reported(items, size, visible.taught.revision)

    async def teach(self, caller: Caller, served: Served, batch: Batch) -> Fragment:
        """Learn a batch, whole or not at all. Gives the revision and each result, as JSON."""
        caller.require(Level.TEACH)
        sent = [each.row for each in batch.lessons]
        values = (await self.read(caller, served, lambda: (sent, None), 0, slow=True))[0].values
        batch = batch._replace(taught_by=caller.grant.name)
        return await served.writing.finish(
            lambda: Fragment(to_json(teach(served, batch, values, self.settings.max_classes)))
        )

    async def load(self, caller: Caller, name: str) -> None:
        """Load the model's newest version from the models folder, in every worker."""
        versions = await self._order(caller, name, wanted=True)
        if failure := versions.failures.get(newest := max(versions.paths)):
            refusal = Unavailable if failure.of_store else BadRequest
            raise refusal(f"version {newest} cannot be loaded: {failure.reason}")

    async def unload(self, caller: Caller, name: str) -> None:
        await self._order(caller, name, wanted=False)

    async def _order(self, caller: Caller, name: str, wanted: bool) -> Versions:
        caller.require(Level.ADMIN)
        if caller.grant.allows(name) and name not in self.repository.models:
            await self.repository.refresh()
        if name not in await self.models(caller):
            raise await self._unknown(caller, name)
        caller.model = name
        # First, since the order stands even if the caller hangs up.
        await self.history.record(caller, "load" if wanted else "unload")
        return await self.repository.order(name, wanted)


def check_rows(settings: Settings, rows: int, width: int = 1) -> None:
    """Refuse too many rows, of `width` values each, before memory is spent on them."""
    if rows > settings.max_rows:
        raise TooLarge(
            f"the request has {rows:,} rows and the limit is {settings.max_rows:,} (--max-rows); "
            "send them in several requests"
        )
    # Small image files can decode to far more values than any body could spell out.
    if rows * width > settings.max_body_bytes:
        raise TooLarge(
            f"{rows:,} rows of {width:,} values are more than the limit of "
            f"{settings.max_body_bytes:,} (--max-body-bytes); send them in several requests"
        )


def _has_files(sent: Any) -> bool:
    if isinstance(sent, np.ndarray) and sent.dtype != object:
        return False
    return any(isinstance(row, str | bytes) for row in sent)


def _named_examples(explanations: Iterable[Any]) -> Iterator[Any]:
    """Every object in them that names an example by its `id`."""
    for each in explanations:
        steps = [step for path in each.get("paths", ()) for step in path.get("steps", ())]
        steps += [*each.get("nearest", ()), *each.get("rivals", ())]
        yield from (step["example"] for step in steps if "example" in step)
        yield from each.get("lessons", ())
