"""One OpenTelemetry span for each request, made when the request has ended.

Like a line of the log, a span has the route's template, and never the path, query or body.
"""

import os
import time

from opentelemetry import propagate
from opentelemetry.trace import SpanKind, StatusCode

from softwood.errors import MissingExtraError
from softwood_service.auth import Caller
from softwood_service.telemetry import logs

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Tracing:
    """OpenTelemetry's SDK reads the other `OTEL_` variables, such as the sampler's."""

    def __init__(self) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "softwood"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("softwood")
        self._headers = {name.encode(): name for name in propagate.get_global_textmap().fields}

    def add_span(
        self, method: str, route: str, model: str, status: int, seconds: float, caller: Caller
    ) -> None:
        given = self._headers.keys() & caller.headers.keys()
        carrier = {self._headers[name]: caller.headers[name].decode("latin-1") for name in given}
        attributes: dict[str, str | int] = {
            "http.response.status_code": status,
            "softwood.model": model,
            "softwood.key": caller.grant.name or "",
            "softwood.request_id": caller.id.decode(),
        }
        if method == "GRPC":
            name = route.lstrip("/")
            attributes |= {"rpc.system.name": "grpc", "rpc.method": name}
        else:
            name = f"{method} {route}"
            attributes |= {"http.request.method": method, "http.route": route}
        started = time.time_ns() - int(seconds * 1e9)
        parent = propagate.extract(carrier)
        span = self._tracer.start_span(
            name, parent, SpanKind.SERVER, attributes, start_time=started
        )
        if status >= 500:
            span.set_status(StatusCode.ERROR)
        span.end()

    def close(self) -> None:
        self._provider.shutdown()


def from_environment() -> Tracing | None:
    """Tracing is on when a collector is named."""
    if not any(map(os.environ.get, _ENDPOINTS)) or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return None
    try:
        return Tracing()
    except ImportError:  # A platform may name its collector to every program, so this is no error.
        logs.log("warning", str(MissingExtraError("tracing", "tracing")))
        return None
