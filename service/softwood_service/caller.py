"""One request in flight, whatever its transport: its id, rights and share of memory."""

import itertools
import re
import secrets

from softwood_service.auth import Grant, Headers, Level
from softwood_service.errors import Unavailable
from softwood_service.settings import Settings

_OVERHEAD = 1 << 14  # Roughly what a request costs with no body, so that their number is bounded.
_CALLERS_ID = re.compile(rb"[\w.:/+=-]{1,128}")
_OUR_ID = secrets.token_hex(6).encode() + b"-%x"
_READING = Grant(Level.READ)
_numbers = itertools.count()


class Budget:
    """The bytes that one worker holds for requests and replies. Only the event loop touches it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.held = 0


class Caller:
    def __init__(self, budget: Budget, headers: Headers) -> None:
        self.headers = headers
        given = headers.get(b"x-request-id")
        self.id = given if given and _CALLERS_ID.fullmatch(given) else _OUR_ID % next(_numbers)
        self.settings = budget.settings
        self.grant = _READING  # The transport checks the key, and puts what it allows here.
        self.model = ""  # Set once a model is found, so that callers cannot invent metric labels.
        self._budget = budget
        self._held = 0

    def may(self, level: Level) -> bool:
        return self.grant.level >= level

    def require(self, level: Level) -> None:
        self.grant.require(level)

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
        self.count(-size)

    def count(self, size: int) -> None:
        """Count bytes that are there whether they fit or not, or with a minus, that have gone."""
        self._held += size
        self._budget.held += size

    def release(self) -> None:
        self._budget.held -= self._held
        self._held = 0
