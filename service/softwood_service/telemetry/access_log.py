"""The metrics and log lines of finished requests, made in bulk.

docs/benchmarks/serving.md has what that earns.
"""

import asyncio
import time
from collections import defaultdict
from datetime import UTC, datetime

from softwood_service.telemetry import logs, metrics

PROBES = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})
GRPC_PROBES = frozenset(f"/inference.GRPCInferenceService/Server{is_}" for is_ in ("Live", "Ready"))
CALLER_LEFT = 499  # The status of a request that was abandoned, as nginx has it.
_QUIET = PROBES | GRPC_PROBES
_DELAY_SECONDS = 0.02

_Kind = tuple[str, str, str, int]  # Method, route, model and status.
_Client = tuple[str, int] | None
_Note = tuple[float, float, bytes, _Client]  # Seconds taken, end, id and client.


class AccessLog:
    """Only the event loop touches it."""

    def __init__(self, lines: bool) -> None:
        self._lines = lines
        self._notes: defaultdict[_Kind, list[_Note]] = defaultdict(list)

    def note(self, kind: _Kind, started: float, id: bytes, client: _Client) -> None:
        """A request has ended. It `started` at that reading of `time.perf_counter`."""
        if not self._notes:
            asyncio.get_running_loop().call_later(_DELAY_SECONDS, self.flush)
        self._notes[kind].append((time.perf_counter() - started, time.time(), id, client))

    def flush(self) -> None:
        while self._notes:
            (method, route, model, status), notes = self._notes.popitem()
            metrics.REQUESTS.labels(route, model, status).inc(len(notes))
            latency = metrics.LATENCY.labels(route, model)
            for note in notes:
                latency.observe(note[0])
            if self._lines and (route not in _QUIET or status != 200):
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
