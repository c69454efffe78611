"""Limits on an HTTP connection that uvicorn does not set, and notice of a caller that hangs up.

uvicorn's fast parser gathers headers for as long as they come, never closes a connection that
stays silent, and loses the body of a request that offers an upgrade, as Java's client does. Its
h11 parser halves the request rate. So a `Guard` stands between the socket and uvicorn's unchanged
protocol, like a small proxy: it parses each request, and passes on only complete, bounded headers.
"""

import asyncio
import re
from http import HTTPStatus
from typing import Any, cast

import httptools
import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

GUARD = "softwood.guard"  # Its key in the `state` of each request's ASGI scope.
MAX_HEADER_BYTES = 1 << 16
_TOO_LONG = f"the address and headers take more than {MAX_HEADER_BYTES:,} bytes"
_PLAIN_POST = re.compile(rb"post /[!-~]*+ http/1\.1\r\n(?:(?!upgrade)[\w-]++:[ -~]*+\r\n)++")


def _is_plain_post(data: bytes) -> bool:
    """Whether this is exactly one whole, ordinary request, which then needs no second parsing.

    benchmarks/service/tricks.py measures what that saves.
    """
    if (end := data.find(b"\r\n\r\n", 0, MAX_HEADER_BYTES)) < 0:
        return False
    head, length = data[: end + 2].lower(), b"\ncontent-length: %d\r" % (len(data) - end - 4)
    return length in head and _PLAIN_POST.fullmatch(head) is not None


class _Output:
    """The socket's transport, which can send a reply's headers and body in one system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.join_next_two = False
        self._transport = transport
        self._held = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self.join_next_two:
            self._held, self.join_next_two = data, False
        else:
            self._transport.write(self._held + data)
            self._held = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Guard(asyncio.Protocol):
    """Give uvicorn `partial(Guard, header_seconds, idle_seconds)` as its `http` setting."""

    def __init__(
        self, header_seconds: float, idle_seconds: float, app_state: dict[str, Any], **others: Any
    ) -> None:
        self.receiving_body = False
        self.lost = False
        self.cancels = True
        """Whether losing the connection cancels the request that is being served."""
        self._header_seconds = header_seconds
        self._idle_seconds = idle_seconds
        self._loop = asyncio.get_running_loop()
        self._uvicorn = HttpToolsProtocol(app_state=app_state | {GUARD: self}, **others)
        self._parser = httptools.HttpRequestParser(self)
        self._serving: asyncio.Task[Any] | None = None
        self._idle_since = self._loop.time()
        self._header_timer: asyncio.TimerHandle | None = None
        self._url = b""  # Empty except while a request's headers are arriving.
        self._headers: list[bytes] = []
        self._chunked = False
        self._pending_bytes = 0  # Received since anything was last passed on.
        self._accepted: list[bytes] = []

    def request_started(self) -> "asyncio.Task[Any] | None":
        """Until `request_ended`, the connection is not idle, and losing it cancels this task."""
        self._serving, self.cancels = asyncio.current_task(self._loop), True
        return self._serving

    def request_ended(self, task: "asyncio.Task[Any] | None") -> None:
        if self._serving is task:  # Or the next has started already.
            self._serving, self._idle_since = None, self._loop.time()

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.output = _Output(self._transport)
        self._uvicorn.connection_made(cast(asyncio.Transport, self.output))
        self._close_if_idle()

    def connection_lost(self, error: Exception | None) -> None:
        self._uvicorn.connection_lost(error)
        self._idle_timer.cancel()
        self._stop_header_timer()
        self.lost = True
        if self._serving and self.cancels:
            self._serving.cancel()

    def pause_writing(self) -> None:
        self._uvicorn.pause_writing()

    def resume_writing(self) -> None:
        self._uvicorn.resume_writing()

    def data_received(self, data: bytes) -> None:
        if not (self.receiving_body or self._url or self._pending_bytes) and _is_plain_post(data):
            self._idle_since = self._loop.time()
            self._uvicorn.data_received(data)
            return
        self._pending_bytes += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self._refuse(400, "the request is not valid HTTP")
        if self._accepted and not self._transport.is_closing():
            accepted, self._accepted, self._pending_bytes = self._accepted, [], 0
            self._uvicorn.data_received(b"".join(accepted))
        if self._pending_bytes > MAX_HEADER_BYTES:
            self._refuse(431, _TOO_LONG)
        elif self._url and not self._header_timer:
            seconds = self._header_seconds
            message = f"the headers did not arrive within {seconds:g} s (--max-transfer-seconds)"
            self._header_timer = self._loop.call_later(seconds, self._refuse, 408, message)

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self._parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as offer:
                if self._parser.get_method() == b"CONNECT":
                    self._refuse(400, "this server is not a proxy")
                    return
                # The parser skips the body after an offer, so parse it again without the offer.
                data = self._take_head() + data[offer.args[0] :]
                self._parser = httptools.HttpRequestParser(self)

    # Called by the parser.

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if self._url and name != b"upgrade":  # With no URL it is a trailer, which no route reads.
            self._chunked |= name == b"transfer-encoding"
            self._headers.append(b"%s: %s\r\n" % (name, value))

    def on_headers_complete(self) -> None:
        self._stop_header_timer()
        if self._parser.should_upgrade():
            return
        httptools.parse_url(self._url).path.decode("ascii")  # uvicorn's own error is not JSON.
        if len(head := self._take_head()) > MAX_HEADER_BYTES:
            self._refuse(431, _TOO_LONG)
        self._accepted.append(head)
        self.receiving_body, self._idle_since = True, self._loop.time()

    def on_body(self, body: bytes) -> None:
        self._accepted.append(b"%x\r\n%s\r\n" % (len(body), body) if self._chunked else body)

    def on_message_complete(self) -> None:
        if self._chunked and self.receiving_body:
            self._accepted.append(b"0\r\n\r\n")
        self.receiving_body = self._chunked = False

    def _take_head(self) -> bytes:
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        head = b"%s %s HTTP/%s\r\n%s\r\n" % (method, self._url, version, b"".join(self._headers))
        self._url, self._headers = b"", []
        return head

    def _stop_header_timer(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None

    def _close_if_idle(self) -> None:
        """uvicorn's own timer starts only after a reply, and stops for good at the next byte."""
        left = self._idle_seconds
        if not (self._url or self._serving):
            left -= self._loop.time() - self._idle_since
        if left > 0:
            self._idle_timer = self._loop.call_later(left, self._close_if_idle)
        else:
            self._transport.abort()

    def _refuse(self, status: int, message: str) -> None:
        if self._transport.is_closing():
            return
        body = orjson.dumps({"error": message})
        head = (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
        )
        self._transport.write(head.encode() + body)
        self._transport.close()
