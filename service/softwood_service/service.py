"""Everything that one worker holds, from its start to its end."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from softwood.errors import SettingError
from softwood.versions import checksum
from softwood_service.auth import Access, Budget
from softwood_service.dataplane import DataPlane
from softwood_service.executors import Work
from softwood_service.monitoring.monitor import Monitor
from softwood_service.monitoring.writer import EVICTED
from softwood_service.repository import Repository, Versions
from softwood_service.settings import Settings
from softwood_service.store import upkeep
from softwood_service.store.database import StoreUnavailable
from softwood_service.store.history import History
from softwood_service.store.store import Store, find_state
from softwood_service.telemetry import logs, metrics, tracing
from softwood_service.worker_sync import SharedFile, WorkerSync


class Service:
    def __init__(
        self, settings: Settings, orders: SharedFile, metric_files: Sequence[SharedFile] = ()
    ) -> None:
        self.settings = settings
        self.access = Access(settings.host, os.environ, settings.keys)
        self.budget = Budget(settings)
        self._tracing = tracing.from_environment()
        self.access_log = logs.AccessLog(settings.access_log, self._tracing)
        self.exporter = metrics.Exporter(self._set_gauges, metric_files)
        self.draining = False
        # One to spare, so that a single long job cannot hold up all the others.
        self.work = Work(settings.threads_per_worker + 1, settings.max_queue_seconds)
        self._workers = WorkerSync(orders, settings.workers)
        self._was_ready = False
        self._keys_problem: str | None = None
        self._counted: set[str] = set()
        self._folded: dict[str, int] = {}  # By name: how many lessons had been deleted by then.
        self._store = Store(find_state(settings.state, settings.models))
        self.repository = Repository(settings, self._store, self.work, self._workers)
        self.monitor = Monitor(settings, self._store, self.repository)
        observer = self.monitor.writer.observe if self.monitor.writer else None
        self.history = History(self._store)
        self.plane = DataPlane(settings, self.repository, self.work, self.history, observer)

    def why_not_ready(self) -> str | None:
        if self.draining:
            return "the server is shutting down"
        models = self.repository.models.values()
        if not self._was_ready:
            if not (self.repository.started.is_set() and self._workers.all_reached(0)):
                return "models are still loading"
            # A rollout must wait for this. Once it has been ready, a server can predict without.
            waiting = (model.failures.values() for model in models if not model.current)
            if any(failure.of_store for failure in chain(*waiting)):
                return "some models cannot load until the example store answers; see the log"
        if not any(model.current for model in models):
            return "no model is usable; see the log, or POST /v2/repository/index"
        self._was_ready = True
        return None

    def why_not_all_ready(self) -> str | None:
        """The protocol's readiness is stricter: every model that is expected must answer."""
        reason = self.why_not_ready()
        if any(each.expected and not each.current for each in self.repository.models.values()):
            return reason or "some models cannot answer; see POST /v2/repository/index"
        return reason

    async def run(self) -> None:
        """The work that goes on between requests, until cancelled."""
        await asyncio.gather(
            self.repository.watch(),
            self._watch_keys(),
            self._keep_publishing(),
            self.monitor.run(),
            self.history.run(),
            self._keep_store_bounded(),
        )

    async def _keep_store_bounded(self) -> None:
        while True:
            await asyncio.sleep(upkeep.SECONDS)
            trimming = upkeep.trim_history(self._store, self.settings.max_history)
            for steps in [trimming, *map(self._upkeep, self.repository.models.values())]:
                try:
                    with suppress(StoreUnavailable):  # The poller logs it. It may be one model's.
                        while await asyncio.to_thread(next, steps, True) is None:
                            pass
                except Exception as error:
                    logs.log("error", "the store's upkeep failed", **logs.trace(error))

    def _upkeep(self, model: Versions) -> upkeep.Steps:
        if not (served := model.current):
            return
        store, subject, taught = self._store, served.subject, served.latest
        yield from upkeep.drop_oldest_outcomes(store, served.name, self.settings.max_outcomes)
        if taught.revision:
            loaded = [each.known for each in model.loaded.values()]
            checksums = list(map(checksum, model.paths.values()))
            yield from upkeep.drop_gone_versions(store, subject, loaded, checksums)
        # It reads the whole log, and can find nothing new unless a lesson has been deleted.
        if (deleted := taught.head.taught - taught.examples) != self._folded.get(served.name, 0):
            yield from upkeep.fold_events(store, subject)
            self._folded[served.name] = deleted

    async def _watch_keys(self) -> None:
        while self.settings.keys:
            await asyncio.sleep(self.settings.poll_seconds)
            try:
                if await asyncio.to_thread(self.access.read_keys) or self._keys_problem:
                    logs.log("info", "the keys were read again")
                self._keys_problem = None
            except SettingError as error:
                if self._keys_problem != str(error):
                    logs.log("error", "the keys stay as they were", reason=str(error))
                self._keys_problem = str(error)

    async def _keep_publishing(self) -> None:
        while True:
            if not self._was_ready:
                self.why_not_ready()  # A probe reaches only one of the workers.
            started = time.thread_time()
            try:
                self.exporter.publish()
            except Exception as error:
                logs.log("error", "cannot update the metrics", **logs.trace(error))
            # With many models, less often: it may take a fiftieth of the event loop's time.
            await asyncio.sleep(min(10, max(0.25, 50 * (time.thread_time() - started))))

    def _set_gauges(self, gauge: metrics.SetGauge) -> None:
        gauge("inflight_bytes", self.budget.held)
        gauge("keys_stale", self._keys_problem is not None)
        with suppress(StoreUnavailable):
            gauge("store_went_back_timestamp_seconds", self._store.database.went_back_at)
        for name, model in self.repository.models.items():
            if name not in self._counted:
                self._counted.add(name)
                metrics.start_counting(name)
                EVICTED.labels(name)
            own, current = partial(gauge, model=name), model.current
            if model.wanted:
                own("version", current.version if current else 0)
            own("version_not_loaded", model.expected and model.promoted[0] in model.failures)
            for served in model.loaded.values():
                own("unfit_examples", served.latest.unfit, version=str(served.version))
            if current:  # The version that answers by default speaks for its model.
                own("store_up", not current.trouble and self._store.takes_writes())
                current.latest.set_gauges(own)
                self.monitor.set_gauges(own, current)
            elif any(each.of_store for each in model.failures.values()):
                own("store_up", 0)

    def close(self) -> None:
        self.repository.close()
        self.work.close()
        self.monitor.close()
        self.history.close()
        self._store.close()
        if self._tracing:
            self._tracing.close()
