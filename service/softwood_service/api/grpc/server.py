"""One worker's gRPC server, which gives each call the checks and log line of an HTTP request."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

import grpc
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from softwood_service import errors
from softwood_service.api.grpc.methods import METHODS, Method
from softwood_service.auth import Caller, Headers
from softwood_service.service import Service
from softwood_service.settings import Settings
from softwood_service.telemetry import logs
from softwood_service.telemetry.logs import CALLER_LEFT, GRPC_PROBES

# The log and the metrics count a call by the HTTP status, so that one alert covers both.
_CODES = {
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    408: StatusCode.DEADLINE_EXCEEDED,
    409: StatusCode.FAILED_PRECONDITION,
    413: StatusCode.RESOURCE_EXHAUSTED,
    500: StatusCode.INTERNAL,
    503: StatusCode.UNAVAILABLE,
}
_LONGEST_DETAILS = 2000  # Bytes. They travel percent-encoded, and clients take 8 KiB of metadata.
_SLOW_SECONDS = 1.0


class Calls:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._loop = asyncio.get_running_loop()
        # The calls whose message has yet to arrive, oldest first, and why some are being ended.
        self._reading: dict[asyncio.Task[Any], float] = {}
        self._ended: dict[asyncio.Task[Any], errors.ServiceError] = {}

    async def handle(self, route: str, method: Method, _: Any, context: Any) -> bytes | None:
        """The message is read as from a stream, so that the key is checked before it is taken."""
        started, service, status = time.perf_counter(), self._service, CALLER_LEFT
        peer = _peer_address(context.peer())
        headers = _headers(context.invocation_metadata(), peer)
        caller = Caller(service.budget, headers)
        try:
            context.set_trailing_metadata((("x-request-id", caller.id.decode()),))
            data = b""
            if route not in GRPC_PROBES:
                caller.grant = service.access.grant(headers)
                caller.admit()
                caller.admit(len(data := await self._read(context)))
            reply = await method(service, caller, data)
            status = 200
            return reply if isinstance(reply, bytes) else bytes(reply.SerializeToString())
        except Exception as error:
            status, message = errors.status_and_message(error)
            if status == 500:
                logs.log("error", "request failed", id=caller.id.decode(), **logs.trace(error))
            context.set_code(_CODES[status])
            context.set_details(message.encode()[:_LONGEST_DETAILS].decode(errors="ignore"))
            return None
        finally:
            caller.release()
            kind = "GRPC", route, caller.model, status
            service.access_log.note(kind, started, caller, (peer, 0))

    async def _read(self, context: Any) -> bytes:
        task = asyncio.current_task(self._loop)
        assert task is not None
        self._reading[task] = time.monotonic()
        try:
            data = await context.read()
        except asyncio.CancelledError:
            if task not in self._ended:
                raise
            task.uncancel()
            raise self._ended[task] from None
        finally:
            del self._reading[task]
            self._ended.pop(task, None)
        if not isinstance(data, bytes):
            raise errors.BadRequest("the call has no message")
        return data

    async def end_slow_reads(self) -> None:
        """Until cancelled. gRPC does not tell a message's size until it is whole.

        So one that is slow to arrive counts as the largest allowed, and only as many go on as would
        fit in `--max-inflight-bytes`.
        """
        settings = self._service.settings
        room = max(1, settings.max_inflight_bytes // settings.max_body_bytes)
        while True:
            await asyncio.sleep(0.25)
            now = time.monotonic()
            for place, (task, since) in enumerate(self._reading.items()):
                if now - since > settings.max_transfer_seconds:
                    self._ended[task] = errors.TooSlow(
                        f"the message did not arrive within {settings.max_transfer_seconds:g} s "
                        "(--max-transfer-seconds)"
                    )
                elif now - since > _SLOW_SECONDS and place >= room:
                    self._ended[task] = errors.Unavailable(
                        "the server is overloaded: too many messages are still arriving "
                        "(--max-inflight-bytes); try again shortly"
                    )
                else:
                    continue
                task.cancel()


def _headers(metadata: Iterable[tuple[str, str | bytes]], peer: str) -> Headers:
    """A call's metadata as HTTP headers, which is what a proxy adds to.

    grpcio does not pass on the authority that the caller addressed, so the caller's own address
    stands in for `Host`. Browsers, which the check of that name is for, cannot speak gRPC.
    """
    headers = {b"host": (f"[{peer}]" if ":" in peer else peer).encode()}
    for name, value in metadata:
        if isinstance(value, str):
            headers[name.encode()] = value.encode(errors="replace")
    return headers


@lru_cache(256)
def _peer_address(peer: str) -> str:
    """From `ipv4:127.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
    return unquote(peer.partition(":")[2].rpartition(":")[0]).strip("[]")


_NAME = "inference.GRPCInferenceService"


class Health:
    """gRPC's standard health service, which says what `/readyz` does, and needs no key.

    grpcio's own servicer never ends a `Watch`, so one that is open would hold up a shutdown.
    """

    def __init__(self, service: Service) -> None:
        self._service = service

    def handler(self) -> Any:
        coding = HealthCheckRequest.FromString, HealthCheckResponse.SerializeToString
        methods = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check, *coding),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, *coding),
        }
        return grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)

    async def _check(self, request: Any, context: Any) -> Any:
        if request.service not in ("", _NAME):
            await context.abort(StatusCode.NOT_FOUND, "there is no such service")
        return HealthCheckResponse(status=self._status(request.service))

    async def _watch(self, request: Any, context: Any) -> AsyncIterator[Any]:
        """Each change, up to the one that says that the server is shutting down."""
        sent = None
        while True:
            last = self._service.draining
            if (status := self._status(request.service)) != sent:
                yield HealthCheckResponse(status=(sent := status))
            if last:
                return
            await asyncio.sleep(0.25)

    def _status(self, name: str) -> Any:
        if name not in ("", _NAME):
            return HealthCheckResponse.SERVICE_UNKNOWN
        return (
            HealthCheckResponse.NOT_SERVING
            if self._service.why_not_ready()
            else HealthCheckResponse.SERVING
        )


@asynccontextmanager
async def serving(service: Service) -> AsyncIterator[None]:
    """Leaving waits for the calls in flight."""
    settings, calls = service.settings, Calls(service)
    server = grpc.aio.server(options=_options(settings))
    handlers = {
        name: grpc.stream_unary_rpc_method_handler(partial(calls.handle, f"/{_NAME}/{name}", each))
        for name, each in METHODS.items()
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_NAME, handlers)])
    server.add_generic_rpc_handlers([Health(service).handler()])
    server.add_insecure_port(_address(settings))
    await server.start()

    async def stop_with_http() -> None:
        while not service.draining:
            await asyncio.sleep(0.1)
        await asyncio.sleep(settings.drain_seconds)
        await server.stop(settings.max_transfer_seconds)

    tasks = [asyncio.create_task(calls.end_slow_reads()), asyncio.create_task(stop_with_http())]
    try:
        yield
    finally:
        await server.stop(settings.max_transfer_seconds)
        for task in tasks:
            task.cancel()


def _options(settings: Settings) -> list[tuple[str, int]]:
    return [
        # This also holds for a message as it is inflated.
        ("grpc.max_receive_message_length", min(settings.max_body_bytes, (1 << 31) - 1)),
        ("grpc.so_reuseport", settings.workers > 1),
        # Calls in flight finish. The client connects again, and so may reach a new replica.
        ("grpc.max_connection_age_ms", round(settings.grpc_connection_seconds * 1000)),
        ("grpc.enable_channelz", False),
    ]


def _address(settings: Settings) -> str:
    """The one address that the HTTP server has too, where the host's name has several."""
    family, *_, address = socket.getaddrinfo(settings.host, 0, type=socket.SOCK_STREAM)[0]
    host = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
    return f"{host}:{settings.grpc_port}"
