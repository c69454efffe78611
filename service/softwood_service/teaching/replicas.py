"""A process's link to the example store: its followers, and the thread that polls for them."""

import threading
import time

import numpy as np
from softwood.boundary.lessons import Lessons

from softwood.boundary.model import BoundaryModel
from softwood.model import Model
from softwood_service.settings import Settings
from softwood_service.teaching import gauges
from softwood_service.teaching.replica import Follower
from softwood_service.teaching.store.examples import Store
from softwood_service.telemetry.logs import log

POLL_SECONDS = 0.1


class Teaching:
    """Touches neither the store nor a thread until a model that can learn is followed."""

    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings.state)
        self._patience = settings.max_queue_seconds
        self._followers: list[Follower] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._poller = threading.Thread(target=self._poll, name="following", daemon=True)

    def follow(self, name: str, model: Model) -> Follower | None:
        """A follower that has caught up, or None for a forest. Raises StoreUnavailable."""
        if not isinstance(model, BoundaryModel):
            return None
        _warm(model)
        started = time.perf_counter()
        follower = Follower(self._store, name, model, self._patience)
        log(
            "info",
            "caught up",
            model=name,
            version=model.version,
            revision=follower.taught.revision,
            examples=follower.taught.examples,
            ms=round(1000 * (time.perf_counter() - started), 1),
        )
        with self._lock:
            self._followers.append(follower)
            if self._poller.ident is None:
                self._poller.start()
        return follower

    def set_gauges(self) -> None:
        # Of several versions with one name, the one that is furthest on speaks last.
        for follower in sorted(self._followers, key=lambda each: each.taught.revision):
            gauges.show(follower)

    def close(self) -> None:
        self._closing.set()
        if self._poller.is_alive():
            self._poller.join(timeout=1)
        self._store.close()

    def _poll(self) -> None:
        while not self._closing.wait(POLL_SECONDS):
            with self._lock:
                self._followers = [each for each in self._followers if not each.closed]
                followers = self._followers[::-1]
            for follower in followers:
                follower.poll()


def _warm(model: BoundaryModel) -> None:
    """Compile insertion now, and not while the first batch holds the store's lock."""
    label = model.classes[0] if model.classes else [0.0] * len(model.outcome.targets)
    embeddings = model.embed(model.schema.typical()[None])
    model.after(Lessons([""], np.zeros(1, np.int64), embeddings, [label]))
