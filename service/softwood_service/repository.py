"""The models being served, kept in step with the models folder and the example store.

One thread does all the loading. It publishes each model's state as a new, unchanging `Versions`, so
requests take no lock, and a request that holds a swapped-out version simply finishes with it.
Paths come only from listing the folder, never from a request.
"""

import asyncio
import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Awaitable, Container, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import softwood
from softwood.errors import SoftwoodError, quoted
from softwood.loading import warm_up
from softwood.versions import MANIFEST, STAGED, checksum, staged_versions, versions
from softwood_service.errors import NotFound, ServiceError, Unavailable, UnknownModel
from softwood_service.executors import Work
from softwood_service.served import Served
from softwood_service.settings import Settings
from softwood_service.store.database import StoreUnavailable
from softwood_service.store.examples import Head, WrongModel
from softwood_service.store.store import Store
from softwood_service.telemetry import logs, metrics
from softwood_service.worker_sync import WorkerSync

Listing = Mapping[str, Mapping[int, Path]]
Fingerprint = frozenset[object]

_IDLE_SECONDS = 60.0  # An older version leaves memory when nobody has asked for it for this long.
_RETRY_SECONDS = 30.0  # For a damaged version whose files have not changed.
_MISSING_SECONDS = 5.0  # A model's folder must be gone this long, since it may be being replaced.
_ORDER_SECONDS = 300.0
_STORE_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Failure:
    """Why a version did not load from the files with this `fingerprint`."""

    reason: str
    fingerprint: Fingerprint
    retry_at: float
    of_store: bool
    """The store is at fault, not the version, so an older one would fare no better."""


@dataclass(frozen=True)
class Versions:
    """All versions of one model. `current` is the newest that loaded and is not staged.

    The others load when a request names them.
    """

    paths: Mapping[int, Path] = field(default_factory=dict)
    loaded: Mapping[int, Served] = field(default_factory=dict)
    fingerprints: Mapping[int, Fingerprint] = field(default_factory=dict)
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

    def changed(self, **fields: Any) -> "Versions":
        """Nearly every poll finds nothing new, and copying would be most of its cost."""
        same = all(getattr(self, name) == value for name, value in fields.items())
        return self if same else replace(self, **fields)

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
    def __init__(self, settings: Settings, store: Store, work: Work, workers: WorkerSync) -> None:
        self.models: Mapping[str, Versions] = {}
        self.started = asyncio.Event()  # Set once every model has been tried.
        self._settings = settings
        self._store = store
        self._work = work
        self._workers = workers
        self._folder = ModelsFolder(settings.models)
        self._unwanted: set[str] = set()
        self._has_unloaded = False
        self._loader = ThreadPoolExecutor(1, thread_name_prefix="loader")
        self._closing = threading.Event()
        self._poller = threading.Thread(target=self._poll_store, name="poller", daemon=True)

    async def find(self, name: str, version: str | None = None) -> Served:
        model = await self.versions(name)
        if not model.wanted:
            raise NotFound(
                f"model {name!r} was unloaded; POST /v2/repository/models/{name}/load restores it"
            )
        if version is None:
            if not (model.current or model.promoted):
                raise NotFound(
                    f"model {name!r} has only staged versions: ask for "
                    f"/versions/{max(model.staged)}, or run softwood promote"
                )
            number = model.current.version if model.current else model.promoted[0]
        else:
            number = int(version) if version.isdecimal() and len(version) < 20 else -1
        if number not in model.paths and number not in model.loaded:
            known = ", ".join(map(str, sorted(model.paths)))
            raise NotFound(f"model {name!r} has no version {quoted(version)}; it has {known}")
        if number not in model.loaded and version is not None:
            loading = self._loader.submit(self._load_on_demand, name, number)
            await self._loaded(asyncio.wrap_future(loading))
            model = await self.versions(name)
        if served := model.loaded.get(number):
            served.asked_at = time.monotonic()
            return served
        raise Unavailable(f"version {number} of {name!r} is unavailable: {model.problem(number)}")

    async def versions(self, name: str) -> Versions:
        if name not in self.models:
            await self.wait_for_start()
        if name not in self.models:
            raise UnknownModel(f"there is no model {quoted(name)}")
        return self.models[name]

    async def wait_for_start(self) -> None:
        await self._loaded(self.started.wait())

    async def _loaded(self, loading: Awaitable[object]) -> None:
        try:
            async with asyncio.timeout(self._settings.max_queue_seconds):
                await loading
        except TimeoutError:
            raise Unavailable("models are still loading; try again shortly") from None

    async def order(self, name: str, wanted: bool) -> Versions:
        """Load or unload a model, and return when every worker has done so."""
        mark = self._workers.order(name, wanted)
        await self.refresh()
        deadline = time.monotonic() + _ORDER_SECONDS
        while not self._workers.all_reached(mark):
            if time.monotonic() > deadline:
                raise Unavailable("some workers have not carried this out yet; they still will")
            await asyncio.sleep(0.02)
        return await self.versions(name)

    async def refresh(self) -> None:
        await asyncio.wrap_future(self._loader.submit(self._refresh))

    async def watch(self) -> None:
        self._poller.start()
        while True:
            try:
                await self.refresh()
            except Exception as error:
                logs.log("error", "looking for new versions failed", **logs.trace(error))
            self.started.set()
            await asyncio.sleep(self._pause(self._settings.poll_seconds))

    def _pause(self, seconds: float) -> float:
        """Longer with hundreds of models, since polling is most of what an idle server does."""
        return seconds * max(1, len(self.models) / 100)

    def close(self) -> None:
        self._closing.set()
        self._loader.shutdown(cancel_futures=True)
        if self._poller.is_alive():
            self._poller.join(timeout=1)

    def _poll_store(self) -> None:
        while not self._closing.wait(self._pause(_STORE_POLL_SECONDS)):
            loaded = [served for model in self.models.values() for served in model.loaded.values()]
            try:
                heads = self._store.heads() if loaded else {}
            except StoreUnavailable as error:
                for served in loaded:
                    served.report(str(error))
                continue
            for served in loaded:
                if served.trouble or served.latest.head != heads.get(served.name, Head()):
                    served.poll()

    # What follows runs in the loader's thread.

    def _refresh(self) -> None:
        if self._has_unloaded:  # a poll ago, so that its requests have ended
            self._has_unloaded = False
            _give_back_memory()
        orders = dict(self._workers.new_orders())
        self._unwanted = (self._unwanted - set(orders)) | {n for n in orders if not orders[n]}
        listed = self._folder.listing({n for n, model in self.models.items() if model.current})
        for name in self.models.keys() - listed.keys():
            self._publish(name, None)
        for name, paths in listed.items():
            model = _with_staging((self.models.get(name) or Versions()).changed(paths=paths))
            # An order to load is also an order to try again.
            failures = {
                v: f for v, f in model.failures.items() if v in paths and name not in orders
            }
            if name in self._unwanted:
                self._publish(name, Versions(paths, wanted=False, staged=model.staged))
            else:
                model = model.changed(failures=failures, wanted=True)
                self._publish(name, self._choose_current(name, model))
        self._workers.report()

    def _choose_current(self, name: str, model: Versions) -> Versions:
        """The newest promoted version that loads is current. Failing that, keep what answers."""
        for version in model.promoted:
            model = self._try_loading(name, model, version)
            if version in model.loaded:
                if model.loaded[version] is not model.current:
                    model = _with_staging(model)  # Its manifest may have arrived meanwhile.
                if version not in model.staged:
                    model = model.changed(current=model.loaded[version])
                    break
            elif model.failures[version].of_store:
                break
        recent = time.monotonic() - _IDLE_SECONDS
        kept = {
            version: served
            for version, served in model.loaded.items()
            if served is model.current or (version in model.paths and served.asked_at > recent)
        }
        return model.changed(loaded=kept)

    def _load_on_demand(self, name: str, version: int) -> None:
        model = self.models.get(name)
        if model and model.wanted and version in model.paths and version not in model.loaded:
            model = self._try_loading(name, model, version)
            if version in model.loaded:
                model.loaded[version].asked_at = time.monotonic()
            self._publish(name, model)

    def _try_loading(self, name: str, model: Versions, version: int) -> Versions:
        """The model with this version loaded, or with the reason why it is not."""
        path = model.paths[version]
        files = _fingerprint(path)
        failure = model.failures.get(version)
        others = {v: f for v, f in model.failures.items() if v != version}
        # Files that cannot be seen just now are no reason to doubt what came from them.
        if version in model.loaded and (model.fingerprints[version] == files or not files):
            return model.changed(failures=others)
        if failure and failure.fingerprint == files and time.monotonic() < failure.retry_at:
            return model
        if failure is None:
            logs.log("info", "loading", model=name, version=version)
        try:
            served = self._load(name, path)
        except Exception as error:  # Whatever is wrong with one model, the others must go on.
            known = isinstance(error, SoftwoodError | ServiceError)
            reason = str(error) if known else f"{type(error).__name__}: {error}"
            if failure is None or failure.reason != reason:
                logs.log("error", "cannot load", model=name, version=version, reason=reason)
                metrics.LOAD_FAILURES.labels(name).inc()
            soon = isinstance(error, Unavailable)
            retry_at = time.monotonic() + (self._settings.poll_seconds if soon else _RETRY_SECONDS)
            failure = Failure(reason, files, retry_at, soon and not isinstance(error, WrongModel))
            return model.changed(failures={**others, version: failure})
        return model.changed(
            loaded={**model.loaded, version: served},
            fingerprints={**model.fingerprints, version: files},
            failures=others,
        )

    def _load(self, name: str, path: Path) -> Served:
        started, bundled = time.perf_counter(), softwood.load(path, threads=1)
        warm_up(bundled)  # No request should have to wait for compiled code.
        served = Served(name, bundled, path.parent, self._store, self._settings, self._work)
        _give_back_memory()
        logs.log(
            "info",
            "caught up",
            model=name,
            version=served.version,
            store=self._store.database.location,
            revision=served.latest.revision,
            examples=served.latest.examples,
            ms=round(1000 * (time.perf_counter() - started), 1),
        )
        return served

    def _publish(self, name: str, model: Versions | None) -> None:
        before, after = self.models.get(name) or Versions(), model or Versions()
        models = {**self.models, name: after}
        if model is None:
            del models[name]
        self.models = models
        self._has_unloaded |= not before.loaded.keys() <= after.loaded.keys()
        if after.current is not before.current:
            number = after.current.version if after.current else None
            logs.log("info", "serving" if after.current else "unloaded", model=name, version=number)


def _give_back_memory() -> None:
    """glibc keeps what a replay or an old version has freed (benchmarks/loop/absorbing.py)."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class ModelsFolder:
    """The models folder, through the passing faults of a network mount or a sync."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._identity: tuple[int, int] | None = None
        self._listed: Listing = {}
        self._missing_since: dict[str, float] = {}
        self._error = ""

    def listing(self, serving: Container[str]) -> Listing:
        """A model that is `serving` stays in it for a few seconds after its folder has gone."""
        try:
            found, status = list_models(self._root, self._listed), self._root.stat()
            identity = status.st_dev, status.st_ino
            if self._listed and not found and identity != self._identity:
                raise OSError("an empty folder is in its place, as when a mount has gone")
        except OSError as error:
            if str(error) != self._error:
                logs.log("error", "cannot list the models folder", reason=str(error))
            self._error = str(error)
            return self._listed
        if len(found) > 1 and found.keys() != self._listed.keys():
            self._warn_of_strays(found)
        now, self._identity, self._error = time.monotonic(), identity, ""
        missing = (name for name in self._listed if name in serving and name not in found)
        self._missing_since = {name: self._missing_since.get(name, now) for name in missing}
        kept = (name for name, at in self._missing_since.items() if now < at + _MISSING_SECONDS)
        self._listed = {**found, **{name: self._listed[name] for name in kept}}
        return self._listed

    def _warn_of_strays(self, found: Listing) -> None:
        for path in found.get(self._root.name, {}).values():
            if path.parent == self._root:
                message = "a version is among the models; train with --out DIR/NAME, not --out DIR"
                logs.log("warning", message, path=str(path), served_as=self._root.name)


def list_models(root: Path, before: Listing | None = None) -> Listing:
    """Each model's versions, by name. A folder that is itself one model is served as that model.

    A model whose folder cannot be read keeps the versions that it had `before`.
    """

    def paths_in(folder: Path) -> Mapping[int, Path]:
        try:
            folder.stat()  # A link may lead to a mount that has gone.
            # JSON has no larger whole numbers.
            return {each: folder / str(each) for each in versions(folder) if each < 1 << 63}
        except OSError:
            return (before or {}).get(folder.name, {})

    def is_model(folder: Path) -> bool:
        return any(os.path.lexists(path / MANIFEST) for path in paths_in(folder).values())

    folders = [path for path in sorted(root.iterdir()) if not path.name.startswith(".")]
    if is_model(root):
        # A version that was trained into the folder by mistake must not hide the models there.
        folders = [root, *filter(is_model, folders)]
    listed = {folder.name: paths_in(folder) for folder in folders if folder.name.isprintable()}
    return {name: paths for name, paths in listed.items() if paths}


def _fingerprint(version: Path) -> Fingerprint:
    """Changes whenever a file of this version does, as while it is being copied into place.

    Promoting rewrites the manifest but not its checksum, and so does not load the version again.
    """
    try:
        with os.scandir(version) as entries:  # With many models, pathlib would be most of the cost.
            files = [each for each in entries if not each.name.startswith(".")]
        stats = {each.name: each.stat() for each in files if each.name not in (MANIFEST, STAGED)}
    except OSError:
        return frozenset()
    # The status time also moves on a chmod, and on a copy that preserves modification times.
    marks = [(name, stat.st_size, stat.st_ctime_ns) for name, stat in stats.items()]
    return frozenset([checksum(version), *marks])


def _with_staging(model: Versions) -> Versions:
    """A folder that cannot be read just now must not promote its versions."""
    with contextlib.suppress(OSError):
        folder = model.paths[max(model.paths)].parent
        staged = staged_versions(folder, model.staged)
        unseen = model.staged and model.staged.difference(versions(folder)) & model.paths.keys()
        return model.changed(staged=staged.union(unseen))
    return model
