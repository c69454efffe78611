"""Everything that one worker holds, from its start to its end."""

import asyncio
import os
from pathlib import Path
from typing import Any, Protocol

from softwood_service.auth import Access
from softwood_service.caller import Budget
from softwood_service.dataplane import DataPlane
from softwood_service.models.executors import Work
from softwood_service.models.pipeline import Pipeline
from softwood_service.models.repository import Repository
from softwood_service.models.served import Served
from softwood_service.models.worker_sync import WorkerSync
from softwood_service.settings import Settings
from softwood_service.teaching.replicas import Teaching
from softwood_service.telemetry import metrics
from softwood_service.telemetry.access_log import AccessLog


class Component(Protocol):
    """A part of the service that has work of its own between requests."""

    async def run(self) -> None:
        """Until cancelled."""

    def set_gauges(self) -> None:
        """On the event loop, twice a second and before each reading of the metrics."""

    def close(self) -> None:
        """In a thread, after the last request."""


class Service:
    def __init__(self, settings: Settings, shared: Path) -> None:
        """`shared` is a scratch folder that this server's workers have in common."""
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
        self._all_started = False
        self.repository = Repository(settings, self._workers, self._load)
        self.plane = DataPlane(settings, self.repository, self.work)
        self.components: list[Component] = []

    def _load(self, name: str, version: int, path: Path) -> Served:
        return Served(name, version, path, self.settings, self.teaching, self.work, self._pipeline)

    async def find_model(self, request: Any) -> Served:
        path, caller = request.scope["path_params"], request.scope["softwood.context"]
        return await self.plane.find(caller, path["name"], path.get("version"))

    def why_not_ready(self) -> str | None:
        if self.draining:
            return "the server is shutting down"
        self._all_started = self._all_started or self._workers.all_reached(0)
        if not (self._all_started and self.repository.started.is_set()):
            return "models are still loading"
        if not any(entry.current for entry in self.repository.entries.values()):
            return "no model is usable; see the log, or POST /v2/repository/index"
        return None

    async def run(self) -> None:
        """The work that goes on between requests, until cancelled."""
        others = (each.run() for each in self.components)
        await asyncio.gather(self.repository.watch(), self._keep_gauges(), *others)

    async def _keep_gauges(self) -> None:
        while True:
            self.set_gauges()
            await asyncio.sleep(0.5)

    def set_gauges(self) -> None:
        self.teaching.set_gauges()
        for component in self.components:
            component.set_gauges()
        metrics.INFLIGHT.set(self.budget.held)
        entries = self.repository.entries.items()
        metrics.set_models(
            {
                name: (served.version, served.latest.model.nodes, served.latest.revision)
                for name, entry in entries
                if (served := entry.current)
            }
        )

    def close(self) -> None:
        self.repository.close()
        self._pipeline.close()
        self.work.close()
        for component in self.components:
            component.close()
        self.teaching.close()
        self._workers.close()


def service_of(request: Any) -> Service:
    service: Service = request.scope["softwood.service"]
    return service
