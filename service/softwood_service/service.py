"""Everything that one worker holds, from its start to its end."""

import asyncio
import os
from itertools import chain
from pathlib import Path
from typing import Protocol

from softwood_service.auth import Access, Budget
from softwood_service.batching import Pipeline
from softwood_service.dataplane import DataPlane
from softwood_service.executors import Work
from softwood_service.monitoring.monitor import Monitor
from softwood_service.repository import Repository
from softwood_service.served import Served
from softwood_service.settings import Settings
from softwood_service.teaching.replica import Teaching
from softwood_service.telemetry import logs, metrics
from softwood_service.telemetry.metrics import AccessLog
from softwood_service.telemetry.metrics import shared as shared_metrics
from softwood_service.worker_sync import SharedFile, WorkerSync


class Component(Protocol):
    """A part of the service that has work of its own between requests."""

    async def run(self) -> None:
        """Until cancelled."""

    def set_gauges(self) -> None:
        """On the event loop, twice a second and before each reading of the metrics."""

    def close(self) -> None:
        """In a thread, after the last request."""


class Service:
    def __init__(self, settings: Settings, shared: SharedFile) -> None:
        self.settings = settings
        self.access = Access(settings.host, os.environ)
        self.budget = Budget(settings)
        self.access_log = AccessLog(settings.access_log)
        self.teaching = Teaching(settings)
        self.draining = False
        # One to spare, so that a single long job cannot hold up all the others.
        self.work = Work(settings.threads_per_worker + 1, settings.max_queue_seconds)
        self._pipeline = Pipeline()
        self._workers = WorkerSync(shared, settings.workers)
        self._was_ready = False
        self._counted: set[str] = set()
        self.repository = Repository(settings, self._workers, self._load)
        self.plane = DataPlane(settings, self.repository, self.work)
        self.monitor = Monitor(settings, self.teaching.store, self.repository)
        self.teaching.feedback = self.monitor
        self.plane.observer = self.monitor.writer.observe if self.monitor.writer else None
        self.components: list[Component] = [self.monitor]

    def _load(self, name: str, version: int, path: Path) -> Served:
        return Served(name, version, path, self.settings, self.teaching, self.work, self._pipeline)

    def why_not_ready(self) -> str | None:
        if self.draining:
            return "the server is shutting down"
        entries = self.repository.entries.values()
        if not self._was_ready:
            if not (self.repository.started.is_set() and self._workers.all_reached(0)):
                return "models are still loading"
            # A rollout must wait for this. Once it has been ready, a server can predict without.
            waiting = (entry.failures.values() for entry in entries if not entry.current)
            if any(failure.passing for failure in chain(*waiting)):
                return "some models cannot load until the example store answers; see the log"
        if not any(entry.current for entry in entries):
            return "no model is usable; see the log, or POST /v2/repository/index"
        self._was_ready = True
        return None

    def why_not_all_ready(self) -> str | None:
        """The protocol's readiness is stricter: every model that is expected must answer."""
        reason = self.why_not_ready()
        if any(each.expected and not each.current for each in self.repository.entries.values()):
            return reason or "some models cannot answer; see POST /v2/repository/index"
        return reason

    def loaded_versions(self) -> dict[str, list[str]]:
        entries = self.repository.entries.items()
        return {name: list(map(str, entry.loaded)) for name, entry in entries if entry.wanted}

    async def run(self) -> None:
        """The work that goes on between requests, until cancelled."""
        others = (each.run() for each in self.components)
        await asyncio.gather(self.repository.watch(), self._keep_gauges(), *others)

    async def _keep_gauges(self) -> None:
        while True:
            if not self._was_ready:
                self.why_not_ready()  # A probe reaches only one of the workers.
            try:
                self.set_gauges()
            except Exception as error:  # Such as a full disk, which may pass.
                logs.log("error", "cannot update the metrics", **logs.trace(error))
            await asyncio.sleep(0.5)

    def set_gauges(self) -> None:
        if shared_metrics:
            shared_metrics.repair()
        entries = self.repository.entries
        self.teaching.set_gauges({e.current.replica for e in entries.values() if e.current})
        for component in self.components:
            component.set_gauges()
        metrics.INFLIGHT.set(self.budget.held)
        for name, entry in entries.items():
            if name not in self._counted:
                self._counted.add(name)
                metrics.start_counting(name)
            served = entry.current
            metrics.VERSION.labels(name).set(served.version if served else 0)
            if served:
                metrics.NODES.labels(name).set(served.latest.model.nodes)
                metrics.REVISION.labels(name).set(served.latest.revision)

    def close(self) -> None:
        self.repository.close()
        self._pipeline.close()
        self.work.close()
        for component in self.components:
            component.close()
        self.teaching.close()
