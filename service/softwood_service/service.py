"""Everything that one worker holds, from its start to its end."""

import asyncio
import os
from pathlib import Path

from starlette.requests import Request

from softwood_service.http.auth import Access
from softwood_service.http.context import EXCHANGE, Budget
from softwood_service.models.executors import Work
from softwood_service.models.relay import Relay
from softwood_service.models.repository import Repository
from softwood_service.models.served import Served
from softwood_service.models.worker_sync import Crew
from softwood_service.settings import Settings
from softwood_service.teaching.replicas import Teaching
from softwood_service.telemetry import metrics
from softwood_service.telemetry.access_log import Journal

SERVICE = "softwood.service"  # Where a request's scope keeps the Service.


class Service:
    def __init__(self, settings: Settings, shared: Path) -> None:
        """`shared` is a scratch folder that this server's workers have in common."""
        self.settings = settings
        self.access = Access(settings.host, os.environ)
        self.budget = Budget(settings)
        self.journal = Journal(settings.access_log)
        self.teaching = Teaching(settings)
        self.draining = False
        self._threads = settings.threads_per_worker
        # One to spare, so that a single long job cannot hold up all the others.
        self.work = Work(self._threads + 1, settings.max_queue_seconds)
        self._relay = Relay()
        self._crew = Crew(shared, settings.workers)
        self._all_started = False
        self.repository = Repository(settings, self._crew, self._load)

    def _load(self, name: str, version: int, path: Path) -> Served:
        return Served(name, version, path, self._threads, self.teaching, self.work, self._relay)

    async def find_model(self, request: Request) -> Served:
        """The version that the request's path names, or else the model's current one."""
        path = request.scope["path_params"]
        served = await self.repository.find(path["name"], path.get("version"))
        request.scope[EXCHANGE].model = served.name
        return served

    def why_not_ready(self) -> str | None:
        if self.draining:
            return "the server is shutting down"
        self._all_started = self._all_started or self._crew.all_reached(0)
        if not (self._all_started and self.repository.started.is_set()):
            return "models are still loading"
        if not any(entry.current for entry in self.repository.entries.values()):
            return "no model is usable; see the log, or POST /v2/repository/index"
        return None

    async def run(self) -> None:
        """The work that goes on between requests, until cancelled."""
        await asyncio.gather(self.repository.watch(), self._keep_gauges())

    async def _keep_gauges(self) -> None:
        while True:
            self.set_gauges()
            await asyncio.sleep(0.5)

    def set_gauges(self) -> None:
        self.teaching.set_gauges()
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
        self._relay.close()
        self.work.close()
        self.teaching.close()
        self._crew.close()


def service_of(request: Request) -> Service:
    service: Service = request.scope[SERVICE]
    return service
