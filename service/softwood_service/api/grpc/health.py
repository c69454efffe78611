"""gRPC's standard health service, which says what `/readyz` does.

grpcio's own servicer never ends a `Watch`, so one that is open would hold up a shutdown.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest as Request
from grpc_health.v1.health_pb2 import HealthCheckResponse as Response

from softwood_service.service import Service


class Health:
    """Of the whole server, under an empty name or its one service's. It needs no key."""

    def __init__(self, service: Service, name: str) -> None:
        self._service = service
        self._names = "", name

    def handler(self) -> Any:
        coding = Request.FromString, Response.SerializeToString
        methods = {
            "Check": grpc.unary_unary_rpc_method_handler(self._check, *coding),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, *coding),
        }
        return grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)

    async def _check(self, request: Any, context: Any) -> Any:
        if request.service not in self._names:
            await context.abort(grpc.StatusCode.NOT_FOUND, "there is no such service")
        return Response(status=self._status(request.service))

    async def _watch(self, request: Any, context: Any) -> AsyncIterator[Any]:
        """Each change, up to the one that says that the server is shutting down."""
        sent = None
        while True:
            last = self._service.draining
            if (status := self._status(request.service)) != sent:
                yield Response(status=(sent := status))
            if last:
                return
            await asyncio.sleep(0.25)

    def _status(self, name: str) -> Any:
        if name not in self._names:
            return Response.SERVICE_UNKNOWN
        return Response.NOT_SERVING if self._service.why_not_ready() else Response.SERVING
