"""One worker's gRPC server, on the same event loop as its HTTP server."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import grpc

from softwood_service.api.grpc.calls import Calls
from softwood_service.api.grpc.methods import METHODS
from softwood_service.service import Service
from softwood_service.settings import Settings

_NAME = "inference.GRPCInferenceService"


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
        ("grpc.enable_channelz", False),
    ]


def _address(settings: Settings) -> str:
    """The one address that the HTTP server has too, where the host's name has several."""
    family, *_, address = socket.getaddrinfo(settings.host, 0, type=socket.SOCK_STREAM)[0]
    host = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
    return f"{host}:{settings.grpc_port}"
