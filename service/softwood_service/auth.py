"""The caller of a request, on any transport: its key and rights, its id and its share of memory."""

import hashlib
import ipaddress
import itertools
import os
import re
import secrets
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from softwood.errors import SettingError, quoted
from softwood_service.errors import Forbidden, Unauthorized, Unavailable
from softwood_service.settings import Settings

Headers = Mapping[bytes, bytes]
"""By their names in lower case: those of HTTP, or a gRPC call's metadata."""


class Level(IntEnum):
    """A key's role. Each includes those below it."""

    READ = 1
    TEACH = 2
    ADMIN = 3


VARIABLES = {
    Level.READ: "SOFTWOOD_READ_KEY",
    Level.TEACH: "SOFTWOOD_TEACH_KEY",
    Level.ADMIN: "SOFTWOOD_API_KEY",
}


@dataclass(frozen=True)
class Grant:
    """What one caller may do, and why no more. `{keys}` and `{role}` stand for what would do."""

    level: Level
    refusal: str = "this key is too weak; this route needs the role {role}, or a key from {keys}"
    logged: bool = True
    """Whether its predictions may enter the prediction log, and so the review queue."""
    name: str | None = None
    """Of its key."""
    models: frozenset[str] | None = None
    """The only models that exist, as far as this caller can tell. None allows all."""

    def require(self, level: Level) -> None:
        if self.level < level:
            variables = " or ".join(name for needed, name in VARIABLES.items() if needed >= level)
            raise Forbidden(self.refusal.format(keys=variables, role=level.name.lower()))

    def allows(self, model: str) -> bool:
        return self.models is None or model in self.models


_EVERYTHING = Grant(Level.ADMIN)
_EXPOSED = Grant(
    Level.READ,
    "this server is open to the network and has no key, so it only reads; start it with {keys} "
    "set, and send that key as 'Authorization: Bearer KEY'",
)
_OTHER_NAME = Grant(
    Level.READ,
    "without a key, only requests addressed to localhost may do this; use that address, or start "
    "the server with {keys} set",
)
_PROXIED = Grant(
    Level.READ,
    "without a key, a request that came through a proxy may not do this; start the server with "
    "{keys} set",
)
_OTHER_ORIGIN = Grant(Level.READ, "a page on another origin may not do this")
# Any site that the user visits can make the browser post to a server that has no key.
_OTHER_SITE = replace(_OTHER_ORIGIN, logged=False)
_REBOUND_SITE = replace(_OTHER_NAME, logged=False)

_PROXY_HEADER = re.compile(
    rb"^(via$|(x-)?(original-)?forwarded|x-(envoy|original)-|cf-|tailscale-)"
    rb"|(real|client|connecting)-?ip$"
)


class KeyEntry(BaseModel):
    """One `[[keys]]` table. A misspelt `models` must not be read as "every model"."""

    model_config = ConfigDict(extra="forbid")

    name: Annotated[str, Field(pattern=r"^\w[\w.@+ -]*$", max_length=100)]
    role: Literal["read", "teach", "admin"]
    models: Annotated[list[str], Field(min_length=1)] | None = None
    # Last, so that a file which is read half written cannot hold a key without its `models`.
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")]


class _KeysFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    keys: list[KeyEntry] = []


def key_digest(key: bytes) -> bytes:
    """Keys are looked up by this, so the time that a lookup takes says nothing of any key."""
    return hashlib.sha256(key).digest()


def _keys_in_variables(environment: Mapping[str, str]) -> dict[bytes, Grant]:
    """By digest. Each is named after its variable, and one listed twice gets the stronger role."""
    return {
        key_digest(os.fsencode(key)): Grant(level, name=variable)
        for level, variable in VARIABLES.items()
        for key in map(str.strip, re.split("[,\n]", environment.get(variable, "")))
        if key
    }


def keys_in_file(path: Path) -> dict[bytes, Grant]:
    """By digest. Raises SettingError, whose message quotes no key that was pasted there."""
    try:
        entries = _KeysFile.model_validate(tomllib.loads(path.read_text("utf-8-sig"))).keys
    except ValidationError as error:
        first = error.errors()[0]
        where = " ".join(str(at + 1 if isinstance(at, int) else at) for at in first["loc"])
        raise SettingError(f"--keys {path}: {where}: {first['msg']}") from None
    except (OSError, ValueError) as error:
        raise SettingError(f"--keys {path} cannot be read: {error}") from None
    keys: dict[bytes, Grant] = {}
    for entry in entries:
        if (hashed := bytes.fromhex(entry.sha256)) in keys:
            names = f"{quoted(keys[hashed].name)} and {quoted(entry.name)}"
            raise SettingError(f"--keys {path}: {names} have the same sha256")
        if hashed == key_digest(b""):
            raise SettingError(f"--keys {path}: the key of {quoted(entry.name)} is empty")
        models = frozenset(entry.models) if entry.models else None
        keys[hashed] = Grant(Level[entry.role.upper()], name=entry.name, models=models)
    return keys


class Access:
    """Raises SettingError if the `file` of named keys cannot be read."""

    def __init__(self, host: str, environment: Mapping[str, str], file: Path | None = None) -> None:
        self._environment, self._file = environment, file
        self._grants: dict[bytes, Grant] = {}
        self.read_keys()
        # Taking the last key out of the file must not open the server.
        self._locked = bool(file or self._grants)
        self.read_only = not self._locked and not _is_loopback(host)

    def read_keys(self) -> bool:
        """Whether they have changed. On a SettingError, they stay as they were."""
        named = keys_in_file(self._file) if self._file else {}
        before, self._grants = self._grants, _keys_in_variables(self._environment) | named
        return self._grants != before

    def grant(self, headers: Headers) -> Grant:
        """What the sender of these headers may do. Raises Unauthorized if not even reading."""
        if self._locked:
            grant = self._by_key(headers)
            if _is_cross_origin(headers):
                return replace(_OTHER_ORIGIN, name=grant.name, models=grant.models)
            return grant
        if _is_cross_origin(headers):
            return _OTHER_SITE
        if self.read_only:
            return _EXPOSED
        # A proxy on this machine opens a loopback server to everyone who can reach the proxy.
        if _any_from_proxy(tuple(headers)):
            return _PROXIED
        if not _addresses_loopback(headers.get(b"host", b"")):
            # A site can point its own DNS name at 127.0.0.1 and so count as the same origin.
            return _REBOUND_SITE if b"origin" in headers else _OTHER_NAME
        return _EVERYTHING

    def signed(self, grant: Grant, model: str, source: str | None) -> str | None:
        """A lesson's source. One that names another of the model's teachers says who sent it.

        It is not refused, since a gateway, or a copy from another server, teaches for others.
        """
        if not source or (name := source.strip().casefold()) == (grant.name or "").casefold():
            return source
        teachers = (e for e in self._grants.values() if e.level >= Level.TEACH and e.allows(model))
        borrowed = any(name == (each.name or "").casefold() for each in teachers)
        return f"{source} (via {grant.name})" if borrowed else source

    def _by_key(self, headers: Headers) -> Grant:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized("this server needs a key: send 'Authorization: Bearer KEY'")
        if (grant := self._grants.get(key_digest(key.strip()))) is None:
            raise Unauthorized("the key is not one of this server's")
        return grant


def _is_cross_origin(headers: Headers) -> bool:
    # Sec-Fetch-Site comes first because it stays true behind a proxy that rewrites Host.
    if (site := headers.get(b"sec-fetch-site")) is not None:
        return site not in (b"same-origin", b"none")
    if (origin := headers.get(b"origin")) is None:
        return False
    return origin.partition(b"://")[2].lower() != headers.get(b"host", b"").lower()


@lru_cache(16)
def _any_from_proxy(header_names: tuple[bytes, ...]) -> bool:
    return any(map(_PROXY_HEADER.search, header_names))


@lru_cache(16)
def _addresses_loopback(host: bytes) -> bool:
    try:
        return _is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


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

    def may_see_rows(self) -> bool:
        """Whether replies may hold the content of training rows, lessons or logged predictions.

        That is their cells, text and thumbnails, and any hash of them. Only a caller who may list
        examples gets it. Every route of every transport asks here.
        """
        return self.grant.level >= Level.TEACH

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
