"""A process's link to the example store: its replicas, and the thread that polls for them."""

import threading
import time
from collections.abc import Container

from softwood.model import Model
from softwood_service.settings import Settings
from softwood_service.teaching import gauges
from softwood_service.teaching.errors import StoreUnavailable
from softwood_service.teaching.feedback import Feedback, NoLog
from softwood_service.teaching.replica import Replica
from softwood_service.teaching.store.log import Head
from softwood_service.teaching.store.store import Store
from softwood_service.telemetry.logs import log

POLL_SECONDS = 0.1


class Teaching:
    def __init__(self, settings: Settings) -> None:
        self.store = Store(settings.state)
        self.feedback: Feedback = NoLog()
        self._patience = settings.max_queue_seconds
        self._replicas: list[Replica] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._poller = threading.Thread(target=self._poll, name="poller", daemon=True)

    def replica(self, name: str, model: Model) -> Replica:
        """One that has caught up, and is kept so until it is closed. Raises StoreUnavailable."""
        started = time.perf_counter()
        replica = Replica(self.store, name, model, self.feedback, self._patience)
        log(
            "info",
            "caught up",
            model=name,
            version=model.version,
            revision=replica.taught.revision,
            examples=replica.taught.examples,
            ms=round(1000 * (time.perf_counter() - started), 1),
        )
        with self._lock:
            self._replicas.append(replica)
            if self._poller.ident is None:
                self._poller.start()
        return replica

    def set_gauges(self, defaults: Container[Replica]) -> None:
        """`defaults` are the replicas of the versions that answer when none is named."""
        for each in [each for each in self._replicas if not each.closed]:
            gauges.show(each.subject.name, each.taught, each.trouble is None, each in defaults)

    def close(self) -> None:
        self._closing.set()
        if self._poller.is_alive():
            self._poller.join(timeout=1)
        self.store.close()

    def _poll(self) -> None:
        while not self._closing.wait(POLL_SECONDS):
            with self._lock:
                self._replicas = [each for each in self._replicas if not each.closed]
                replicas = self._replicas[::-1]
            try:
                heads = self.store.heads()
            except StoreUnavailable as error:
                for replica in replicas:
                    replica.report(str(error))
                continue
            for replica in replicas:
                head = heads.get(replica.subject.name, Head())
                if replica.trouble or head != replica.taught.head:
                    replica.poll()
