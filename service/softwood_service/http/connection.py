"""uvicorn's HTTP connection, with a limit on headers, our kind of error, and fewer packets."""

import asyncio
from typing import Any, cast

import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

CONTEXT = "softwood.context"  # Where a request's scope keeps its RequestContext.
MAX_HEADER_BYTES = 1 << 16
_OFFER = b"\r\nUpgrade: h2c\r\n"


class _Corked:
    """A transport that sends a reply's head with its body: one system call, and one wake-up."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.is_closing = transport.is_closing
        self.head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self.head and data.startswith(b"HTTP/1.1 200"):
            self.head = data
        else:
            self._transport.write(self.head + data)
            self.head = b""

    def close(self) -> None:
        if self.head:
            self.write(b"")
        self._transport.close()


class Connection(HttpToolsProtocol):
    # The parser gathers headers for as long as they come, before the application sees any.
    _gathered = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._corked = _Corked(transport)
        super().connection_made(cast(asyncio.Transport, self._corked))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if (
            self.cycle
            and self.cycle.disconnected
            and (context := cast(Any, self.cycle.scope).get(CONTEXT))
        ):
            context.abandon()

    def on_response_complete(self) -> None:
        if self._corked.head:  # The reply to a HEAD request has no body to go with.
            self._corked.write(b"")
        super().on_response_complete()

    def data_received(self, data: bytes) -> None:
        # Java's client offers HTTP/2 like this, and the parser would then skip the request's body.
        between_requests = self.cycle is None or not self.cycle.more_body
        if between_requests and 0 < data.find(_OFFER) < data.find(b"\r\n\r\n"):
            data = data.replace(_OFFER, b"\r\n", 1)
        self._gathered += len(data)
        super().data_received(data)
        if self._gathered > MAX_HEADER_BYTES and not self.transport.is_closing():
            self._refuse(
                b"431 Request Header Fields Too Large",
                f"the address and headers take more than {MAX_HEADER_BYTES:,} bytes",
            )

    def on_headers_complete(self) -> None:
        self._gathered = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        self._refuse(b"400 Bad Request", "the request is not valid HTTP")

    def _refuse(self, status: bytes, message: str) -> None:
        body = orjson.dumps({"error": message})
        self.transport.write(
            b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n"
            b"connection: close\r\n\r\n%s" % (status, len(body), body)
        )
        self.transport.close()
