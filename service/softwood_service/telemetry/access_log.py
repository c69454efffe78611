"""The metrics and log lines of finished requests, made in bulk, which costs a third as much."""

import asyncio
import time
from collections import defaultdict
from datetime import UTC, datetime

from softwood_service.http.context import Exchange
from softwood_service.telemetry import logs, metrics

PROBES = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})
_DELAY_SECONDS = 0.02

_Kind = tuple[str, str, str, int]  # Method, route, model and status.
_Note = tuple[float, float, bytes, tuple[str, int] | None]  # Seconds taken, end, id and client.


class Journal:
    """Only the event loop touches it."""

    def __init__(self, access_log: bool) -> None:
        self._access_log = access_log
        self._notes: defaultdict[_Kind, list[_Note]] = defaultdict(list)

    def note(self, exchange: Exchange, seconds: float) -> None:
        if not self._notes:
            asyncio.get_running_loop().call_later(_DELAY_SECONDS, self.flush)
        scope = exchange.scope
        kind = scope["method"], exchange.route, exchange.model, exchange.status
        self._notes[kind].append((seconds, time.time(), exchange.id, scope["client"]))

    def flush(self) -> None:
        while self._notes:
            (method, route, model, status), notes = self._notes.popitem()
            metrics.REQUESTS.labels(route, model, status).inc(len(notes))
            metrics.LATENCY.labels(route, model).observe_all([note[0] for note in notes])
            if self._access_log and (route not in PROBES or status != 200):
                # The route's template, not the path or query: those can hold ids and labels.
                logs.write(
                    {
                        "time": datetime.fromtimestamp(end, UTC),
                        "level": "info",
                        "message": "request",
                        "id": id.decode(),
                        "method": method,
                        "route": route,
                        "model": model,
                        "status": status,
                        "ms": int(seconds * 1e5) / 100,
                        "client": client and client[0],
                    }
                    for seconds, end, id, client in notes
                )
