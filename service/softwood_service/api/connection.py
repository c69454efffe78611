"""uvicorn's HTTP connection, with limits on headers, our kind of error, and word of a hang-up.

It leans on private parts of uvicorn, so pyproject.toml bounds that version. uvicorn's h11 parser
needs less of this and is much slower: see docs/benchmarks/serving.md.
"""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any, cast

import httptools
import orjson
from starlette.types import Receive, Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

# Where a request's scope keeps its Connection, and its RequestContext.
CONNECTION, CONTEXT = "softwood.connection", "softwood.context"
MAX_HEADER_BYTES = 1 << 16
_TOO_LONG = f"the address and headers take more than {MAX_HEADER_BYTES:,} bytes"


class Connection(HttpToolsProtocol):
    def __init__(self, header_seconds: float, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._header_seconds = header_seconds
        self._header_timer: asyncio.TimerHandle | None = None
        # The parser gathers headers for as long as they come, before the application sees any.
        self._gathered = 0
        self._in_headers = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle_since = self.loop.time()
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle_timer.cancel()
        if self._header_timer:
            self._header_timer.cancel()
        cycle = self.cycle
        if cycle and cycle.disconnected and (context := cast("Scope", cycle.scope).get(CONTEXT)):
            context.abandon()

    def _close_if_idle(self) -> None:
        """In place of uvicorn's timer, which is set after each reply and lost at any stray byte."""
        left: float = self.timeout_keep_alive
        if not (self._in_headers or (self.cycle and not self.cycle.response_complete)):
            left -= self.loop.time() - self._idle_since
        if left > 0:
            self._idle_timer = self.loop.call_later(left, self._close_if_idle)
        else:
            self.transport.close()

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        if self.pipeline or self.transport.is_closing():
            super().on_response_complete()
        else:
            self.flow.resume_reading()

    def take_body(self, receive: Receive) -> bytes | None:
        """The body that `receive` would give, if all of it is here and no middleware is between."""
        cycle = self.cycle
        if cycle.more_body or cycle.disconnected or receive != cycle.receive:
            return None
        body, cycle.body = bytes(cycle.body), bytearray()
        return body

    def data_received(self, data: bytes) -> None:
        self._gathered += len(data)
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as offer:
                if self.parser.get_method() == b"CONNECT":
                    self._refuse(400, "this server is not a proxy")
                    return
                data = self._head_without_upgrade() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError:
                self._refuse(400, "the request is not valid HTTP")
                return
        if self._gathered > MAX_HEADER_BYTES:
            self._refuse(431, _TOO_LONG)
        elif self._in_headers and not self._header_timer:
            message = f"the headers did not arrive within {self._header_seconds:g} s"
            self._header_timer = self.loop.call_later(
                self._header_seconds, self._refuse, 408, f"{message} (--max-transfer-seconds)"
            )

    def _should_upgrade(self) -> bool:
        """Makes uvicorn pass over a request that offers another protocol, as Java's offer HTTP/2.

        The parser skips the body of such a request, so it is parsed again without the offer.
        """
        return True

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        return b"%s %s HTTP/%s\r\n%s\r\n" % (
            self.parser.get_method(),
            self.url,
            version,
            b"".join(lines),
        )

    def on_url(self, url: bytes) -> None:
        self._in_headers = True
        self.url += url

    def on_headers_complete(self) -> None:
        self._gathered, self._in_headers = 0, False
        if self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None
        framing = 4 * len(self.headers)
        if len(self.url) + framing + sum(map(len, chain(*self.headers))) > MAX_HEADER_BYTES:
            self._refuse(431, _TOO_LONG)
            raise httptools.HttpParserError  # Stops the parser.
        cast("Scope", self.scope)[CONNECTION] = self
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        # A large body pauses reading, and only a socket that is read shows a hang-up.
        if self.flow.read_paused and not self.pipeline:
            self.flow.resume_reading()

    def reply_at_once(
        self, scope: Scope, headers: Iterable[tuple[bytes, bytes]], body: bytes
    ) -> bool:
        """Send a 200 whose headers are our own in one write, unless the case needs uvicorn.

        ASGI takes two messages and two system calls for it, and checks every header.
        """
        cycle = self.cycle
        usual = cycle.keep_alive and not (cycle.disconnected or self.flow.write_paused)
        if not (usual and cast("Scope", cycle.scope) is scope):
            return False
        lines = b"\r\n".join(map(b": ".join, chain(cycle.default_headers, headers)))
        self.transport.write(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n%s" % (lines, body))
        cycle.response_started = cycle.response_complete = True
        self.on_response_complete()
        return True

    def _refuse(self, status: int, message: str) -> None:
        if self.transport.is_closing():
            return
        body = orjson.dumps({"error": message})
        self.transport.write(
            b"%scontent-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%s"
            % (STATUS_LINE[status], len(body), body)
        )
        self.transport.close()


def connection_class(header_seconds: float) -> type[asyncio.Protocol]:
    """For uvicorn's `http`. Unlike a subclass made here, it can be sent to a worker."""
    make: Callable[..., Connection] = partial(Connection, header_seconds)
    return cast(type[asyncio.Protocol], make)
