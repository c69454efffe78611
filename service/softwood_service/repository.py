"""The models being served, kept in step with the models folder.

One thread does all the loading. It publishes each model's state as a new, unchanging `Entry`, so
requests take no lock, and a request that holds a swapped-out version simply finishes with it.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from softwood.errors import SoftwoodError, choices, quoted
from softwood.versions import staged_versions
from softwood_service.errors import NotFound, ServiceError, Unavailable
from softwood_service.served import Fingerprint, Served, fingerprint, list_models
from softwood_service.settings import Settings
from softwood_service.telemetry import logs, metrics
from softwood_service.worker_sync import WorkerSync

_IDLE_SECONDS = 60.0  # An older version leaves memory when nobody has asked for it for this long.
_RETRY_SECONDS = 30.0  # For a damaged version whose files have not changed.
_ORDER_SECONDS = 300.0


@dataclass(frozen=True)
class Failure:
    reason: str
    fingerprint: Fingerprint
    # The store is at fault, not the files, so an older version would fare no better.
    passing: bool
    at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Entry:
    """One model. `current` is its newest version that loaded and is not staged.

    The other versions load when a request names them.
    """

    paths: Mapping[int, Path] = field(default_factory=dict)
    loaded: Mapping[int, Served] = field(default_factory=dict)
    failures: Mapping[int, Failure] = field(default_factory=dict)
    current: Served | None = None
    wanted: bool = True
    staged: frozenset[int] = frozenset()

    @property
    def promoted(self) -> list[int]:
        """The versions that may answer by default, newest first."""
        return sorted(self.paths.keys() - self.staged, reverse=True)

    @property
    def expected(self) -> bool:
        """Whether it is a fault if no version answers by default."""
        return self.wanted and bool(self.promoted)

    def problem(self, version: int) -> str | None:
        """Why this version cannot answer, where that is known."""
        if not self.wanted:
            return "unloaded"
        if version in self.loaded:
            return None
        if version in self.failures:
            return self.failures[version].reason
        if not self.current:
            return "staged, and no version is promoted" if not self.promoted else "not loaded yet"
        on_demand = version in self.staged or version < self.current.version
        return None if on_demand else "not loaded yet"


class Repository:
    def __init__(
        self, settings: Settings, workers: WorkerSync, load: Callable[[str, int, Path], Served]
    ) -> None:
        self.entries: Mapping[str, Entry] = {}
        self.started = asyncio.Event()  # Set once every model has been tried.
        self._settings = settings
        self._workers = workers
        self._load = load
        self._unwanted: set[str] = set()
        self._listing_error = ""
        self._strays: set[Path] = set()
        self._loader = ThreadPoolExecutor(1, thread_name_prefix="loader")

    async def find(self, name: str, version: str | None = None) -> Served:
        entry = self.entries.get(name)
        if entry and entry.current and version is None:
            return entry.current
        entry = await self.entry(name)
        if not entry.wanted:
            raise NotFound(
                f"model {name!r} was unloaded; POST /v2/repository/models/{name}/load restores it"
            )
        if version is None:
            if not (entry.current or entry.promoted):
                raise NotFound(
                    f"model {name!r} has only staged versions: ask for "
                    f"/versions/{max(entry.staged)}, or run softwood promote"
                )
            number = entry.current.version if entry.current else entry.promoted[0]
        else:
            number = int(version) if version.isdecimal() and len(version) < 20 else -1
        if number not in entry.paths and number not in entry.loaded:
            known = ", ".join(map(str, sorted(entry.paths)))
            raise NotFound(f"model {name!r} has no version {quoted(version)}; it has {known}")
        if number not in entry.loaded and version is not None:
            async with self._loading_timeout():
                await asyncio.wrap_future(self._loader.submit(self._load_on_demand, name, number))
            entry = await self.entry(name)
        if served := entry.loaded.get(number):
            served.asked_at = time.monotonic()
            return served
        raise Unavailable(f"version {number} of {name!r} is unavailable: {entry.problem(number)}")

    async def entry(self, name: str) -> Entry:
        if name not in self.entries:
            await self.wait_for_start()
        if name not in self.entries:
            hint = choices(name, self.entries) if self.entries else "the models folder has none"
            raise NotFound(f"there is no model {quoted(name)}; {hint}")
        return self.entries[name]

    async def wait_for_start(self) -> None:
        async with self._loading_timeout():
            await self.started.wait()

    @contextlib.asynccontextmanager
    async def _loading_timeout(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._settings.max_queue_seconds):
                yield
        except TimeoutError:
            raise Unavailable("models are still loading; try again shortly") from None

    async def order(self, name: str, wanted: bool) -> Entry:
        """Load or unload a model, and return when every worker has done so."""
        if name not in self.entries:
            await self.refresh()
        await self.entry(name)
        mark = self._workers.order(name, wanted)
        await self.refresh()
        deadline = time.monotonic() + _ORDER_SECONDS
        while not self._workers.all_reached(mark):
            if time.monotonic() > deadline:
                raise Unavailable("some workers have not carried this out yet; they still will")
            await asyncio.sleep(0.02)
        return await self.entry(name)

    async def refresh(self) -> None:
        await asyncio.wrap_future(self._loader.submit(self._refresh))

    async def watch(self) -> None:
        while True:
            try:
                await self.refresh()
            except Exception as error:
                logs.log("error", "looking for new versions failed", **logs.trace(error))
            self.started.set()
            await asyncio.sleep(self._settings.poll_seconds)

    def close(self) -> None:
        self._loader.shutdown(cancel_futures=True)
        for entry in self.entries.values():
            for served in entry.loaded.values():
                served.close()

    # What follows runs in the loader's thread.

    def _refresh(self) -> None:
        orders = dict(self._workers.new_orders())
        self._unwanted = (self._unwanted - set(orders)) | {n for n in orders if not orders[n]}
        listed = self._list()
        for name in self.entries.keys() - listed.keys():
            self._publish(name, None)
        for name, paths in listed.items():
            entry = self.entries.get(name, Entry())
            # An order to load is also an order to try again.
            failures = {
                v: f for v, f in entry.failures.items() if v in paths and name not in orders
            }
            staged = _staged(paths, entry.staged)
            if name in self._unwanted:
                self._publish(name, Entry(paths, wanted=False, staged=staged))
            else:
                entry = replace(entry, paths=paths, failures=failures, wanted=True, staged=staged)
                self._publish(name, self._choose_current(name, entry))
        self._workers.report()

    def _list(self) -> Mapping[str, Mapping[int, Path]]:
        try:
            listed, self._listing_error = list_models(self._settings.models), ""
            self._warn_of_strays(listed)
            return listed
        except OSError as error:
            # A network mount that blinks must not take every model down.
            if str(error) != self._listing_error:
                logs.log("error", "cannot list the models folder", reason=str(error))
            self._listing_error = str(error)
            return {name: entry.paths for name, entry in self.entries.items()}

    def _warn_of_strays(self, listed: Mapping[str, Mapping[int, Path]]) -> None:
        paths = (path for each in listed.values() for path in each.values())
        strays = {path for path in paths if path.parent == self._settings.models}
        for path in strays - self._strays if len(listed) > 1 else ():
            message = "a version lies among the models; train with --out DIR/NAME, not --out DIR"
            logs.log("warning", message, path=str(path), served_as=path.parent.name)
            self._strays.add(path)

    def _choose_current(self, name: str, entry: Entry) -> Entry:
        """The newest promoted version that loads is current. Failing that, keep what answers."""
        for version in entry.promoted:
            entry = self._try_loading(name, entry, version)
            if version in entry.loaded:
                entry = replace(entry, current=entry.loaded[version])
                break
            if entry.failures[version].passing:
                break
        recent = time.monotonic() - _IDLE_SECONDS
        kept = {
            version: served
            for version, served in entry.loaded.items()
            if served is entry.current or (version in entry.paths and served.asked_at > recent)
        }
        return replace(entry, loaded=kept)

    def _load_on_demand(self, name: str, version: int) -> None:
        entry = self.entries.get(name)
        if entry and entry.wanted and version in entry.paths and version not in entry.loaded:
            entry = self._try_loading(name, entry, version)
            if version in entry.loaded:
                entry.loaded[version].asked_at = time.monotonic()
            self._publish(name, entry)

    def _try_loading(self, name: str, entry: Entry, version: int) -> Entry:
        """The entry with this version loaded, or with the reason why it is not."""
        path = entry.paths[version]
        files = fingerprint(path)
        served, failure = entry.loaded.get(version), entry.failures.get(version)
        others = {v: f for v, f in entry.failures.items() if v != version}
        # Files that cannot be seen just now are no reason to doubt what came from them.
        if served and (served.fingerprint == files or not files):
            return replace(entry, failures=others)
        if failure and failure.fingerprint == files:
            pause = self._settings.poll_seconds if failure.passing else _RETRY_SECONDS
            if time.monotonic() - failure.at < pause:
                return entry
        if failure is None:
            logs.log("info", "loading", model=name, version=version)
        try:
            served = self._load(name, version, path)
        except Exception as error:  # Whatever is wrong with one model, the others must go on.
            known = isinstance(error, SoftwoodError | ServiceError)
            reason = str(error) if known else f"{type(error).__name__}: {error}"
            if failure is None or failure.reason != reason:
                logs.log("error", "cannot load", model=name, version=version, reason=reason)
                metrics.LOAD_FAILURES.labels(name).inc()
            failure = Failure(reason, files, passing=isinstance(error, Unavailable))
            return replace(entry, failures={**others, version: failure})
        served.fingerprint = files
        return replace(entry, loaded={**entry.loaded, version: served}, failures=others)

    def _publish(self, name: str, entry: Entry | None) -> None:
        before, after = self.entries.get(name, Entry()), entry or Entry()
        entries = {**self.entries, name: after}
        if entry is None:
            del entries[name]
        self.entries = entries
        if after.current is not before.current:
            number = after.current.version if after.current else None
            logs.log("info", "serving" if after.current else "unloaded", model=name, version=number)
        for version, served in before.loaded.items():
            if after.loaded.get(version) is not served:
                served.close()


def _staged(paths: Mapping[int, Path], before: frozenset[int]) -> frozenset[int]:
    """A marker that cannot be seen, as on a mount that blinks, must not promote its version."""
    try:
        return staged_versions(next(iter(paths.values())).parent, before)
    except OSError:
        return before
