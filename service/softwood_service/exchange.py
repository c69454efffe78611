"""One request in flight: its id, the memory that it holds, and the sending of its reply."""

import asyncio
import itertools
import re
import secrets

from starlette.types import Message, Scope, Send

from softwood_service.failures import Unavailable
from softwood_service.settings import Settings

EXCHANGE = "softwood.exchange"  # Where a request's scope keeps its Exchange.
_SLICE = 1 << 18
_CALLERS_ID = re.compile(rb"[\w.:/+=-]{1,128}")
_ids = (f"{prefix}-{n:x}".encode() for prefix in [secrets.token_hex(6)] for n in itertools.count())


class Budget:
    """The bytes that one worker holds for requests and replies. Only the event loop touches it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.held = 0


class Exchange:
    __slots__ = ("_budget", "_held", "_send", "headers", "id", "model", "settings", "status")

    def __init__(self, scope: Scope, send: Send, budget: Budget) -> None:
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        self.id = given if given and _CALLERS_ID.fullmatch(given) else next(_ids)
        self.settings = budget.settings
        self.model = ""  # Set once a model is found, so that callers cannot invent metric labels.
        self.status = 0
        self._send = send
        self._budget = budget
        self._held = 0

    def check_room(self, size: int) -> None:
        """Refuse if `size` more bytes do not fit. A request that is alone always fits."""
        held = self._budget.held
        if held + size > self.settings.max_inflight_bytes and held > self._held:
            raise Unavailable(
                "the server is overloaded: it holds as many bytes as it may "
                "(--max-inflight-bytes); try again shortly"
            )

    def hold(self, size: int) -> None:
        """Count `size` more bytes against the budget until the reply has been sent."""
        self.check_room(size)
        self._add(size)

    def expect_reply(self, size: int) -> None:
        """Make room for a reply of about `size` bytes before the work of making it is done."""
        self.settings.check_reply(size)
        self.hold(size)

    def release(self) -> None:
        self._add(-self._held)

    def _add(self, size: int) -> None:
        self._held += size
        self._budget.held += size

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self.id)]
        elif len(message.get("body", b"")) > _SLICE:
            await self._send_in_slices(message["body"], message.get("more_body", False))
            return
        await self._send(message)

    async def _send_in_slices(self, body: bytes, more: bool) -> None:
        # Sent whole, a reply would wait in the socket's buffer, uncounted, for a slow reader.
        self._add(len(body))
        async with asyncio.timeout(self.settings.max_transfer_seconds):
            for start in range(0, len(body), _SLICE):
                end = start + _SLICE
                part = {"body": body[start:end], "more_body": more or end < len(body)}
                await self._send({"type": "http.response.body", **part})
        self._add(-len(body))
