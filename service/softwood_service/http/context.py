"""One request in flight: its id, the memory that it holds, and the sending of its reply."""

import asyncio
import itertools
import re
import secrets
from collections.abc import Awaitable

from starlette.responses import Response
from starlette.types import Message, Scope, Send

from softwood_service.errors import TooSlow, Unavailable
from softwood_service.settings import Settings

EXCHANGE = "softwood.exchange"  # Where a request's scope keeps its Exchange.
_OVERHEAD = 1 << 14  # Roughly what a request costs with no body, so that their number is bounded.
_SLICE = 1 << 18
_CALLERS_ID = re.compile(rb"[\w.:/+=-]{1,128}")
_OUR_ID = secrets.token_hex(6).encode() + b"-%x"
_numbers = itertools.count()


class Budget:
    """The bytes that one worker holds for requests and replies. Only the event loop touches it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.held = 0


class Exchange:
    def __init__(self, scope: Scope, send: Send, budget: Budget) -> None:
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        self.id = given if given and _CALLERS_ID.fullmatch(given) else _OUR_ID % next(_numbers)
        self.settings = budget.settings
        self.route = ""
        self.model = ""  # Set once a model is found, so that callers cannot invent metric labels.
        self.status = 0
        self._send = send
        self._budget = budget
        self._held = 0

    def admit(self, size: int = _OVERHEAD) -> None:
        """Like `hold`, for what is coming in: it leaves room for started requests to finish."""
        self.hold(size, share=0.75)

    def hold(self, size: int, share: float = 1.0) -> None:
        """Count `size` more bytes until the reply is sent. A request that is alone always fits."""
        budget = self._budget
        if (
            budget.held + size > share * self.settings.max_inflight_bytes
            and budget.held > self._held
        ):
            raise Unavailable(
                "the server is overloaded: it holds as many bytes as it may "
                "(--max-inflight-bytes); try again shortly"
            )
        self._held += size
        budget.held += size

    def check_room(self, size: int) -> None:
        """Refuse now if `size` more bytes would not fit, without keeping the room from others."""
        self.admit(size)
        self._add(-size)

    def release(self) -> None:
        self._add(-self._held)

    def _add(self, size: int) -> None:
        self._held += size
        self._budget.held += size

    async def reply(self, response: Response) -> None:
        """Send a reply whose body is at hand."""
        start = {"type": "http.response.start", "status": response.status_code}
        await self.send(start | {"headers": response.raw_headers})
        await self.send({"type": "http.response.body", "body": response.body})

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self.id)]
        elif len(message.get("body", b"")) > _SLICE:
            return self._send_in_slices(message["body"], message.get("more_body", False))
        return self._send(message)

    async def _send_in_slices(self, body: bytes, more: bool) -> None:
        # Sent whole, a reply would wait in the socket's buffer, uncounted, for a slow reader.
        self._add(len(body))
        try:
            async with asyncio.timeout(self.settings.max_transfer_seconds):
                for start in range(0, len(body), _SLICE):
                    end = start + _SLICE
                    part = {"body": body[start:end], "more_body": more or end < len(body)}
                    await self._send({"type": "http.response.body", **part})
        except TimeoutError:
            self.status = TooSlow.status  # For the log: the caller already has the real one.
            raise TooSlow("the reply was not read in time") from None
        self._add(-len(body))
