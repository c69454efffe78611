"""HTTP requests to one server, on kept connections, tried again where that is safe."""

import os
import random
import secrets
import shutil
import time
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import orjson

from softwood.errors import DataError, SettingError, SoftwoodError, quoted

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0


class ServerError(SoftwoodError):
    """The server's refusal, in its own words. `status` is None if no reply came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Transport:
    """Safe to share among threads."""

    def __init__(self, url: str, key: str | None, timeout: float, retries: int) -> None:
        try:
            parts = urlsplit(url)
            self._address = parts.hostname or "", parts.port
        except ValueError as error:
            raise SettingError(f"the server's URL cannot be read: {error}") from None
        if parts.username is not None:
            raise SettingError("the server's URL may not hold a user or password; give a key")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise SettingError(f"the server's URL must be like http://host:8000, not {quoted(url)}")
        self._kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self.url, self._prefix = url, parts.path.rstrip("/")
        self._headers = {"Content-Type": "application/json"}
        if key := (key or "").strip():
            if not (key.isascii() and key.isprintable()):
                raise SettingError("the key may hold only printable ASCII characters")
            self._headers["Authorization"] = f"Bearer {key}"
        self._timeout, self._retries = timeout, retries
        self._idle: deque[tuple[int, HTTPConnection]] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any],
        body: bytes | None,
        read: Callable[[HTTPResponse], T],
        repeatable: bool = True,
    ) -> T:
        """What `read` makes of the reply.

        A request that is not `repeatable` is sent again only if it cannot have been carried out.
        """
        given = {name: _as_text(value) for name, value in query.items() if value is not None}
        target = self._prefix + path + (f"?{urlencode(given)}" if given else "")
        attempt = 0
        while True:
            # The server may have closed a kept connection, which looks just like a lost reply.
            connection = self._connection(fresh=attempt > 0 or not repeatable)
            sent = False
            try:
                if connection.sock is None:
                    connection.connect()
                sent = True
                reply = _exchange(connection, method, target, body, self._headers)
                if reply.status == 200:
                    result = read(reply)
                    self._idle.append((os.getpid(), connection))
                    return result
                failure = ServerError(self._message(reply), reply.status)
            except (OSError, HTTPException) as error:
                failure = ServerError(f"no answer from {self.url}: {error}")
            except BaseException:
                connection.close()
                raise
            connection.close()
            transient = failure.status in (None, 502, 503, 504) and (repeatable or not sent)
            if not transient or attempt >= self._retries:
                raise failure
            time.sleep(min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * random.uniform(0.5, 1))
            attempt += 1

    def json(self, reply: HTTPResponse) -> Any:
        try:
            return orjson.loads(reply.read())
        except orjson.JSONDecodeError:
            message = f"{self.url} answered with no JSON; is it a softwood server?"
            raise ServerError(message, reply.status) from None

    def close(self) -> None:
        _close_all(self._idle)

    def _connection(self, fresh: bool) -> HTTPConnection:
        while not fresh:
            try:
                process, connection = self._idle.pop()
            except IndexError:
                break
            if process == os.getpid():  # a forked process must not talk on its parent's
                return connection
            connection.close()
        return self._kind(*self._address, timeout=self._timeout)

    def _message(self, reply: HTTPResponse) -> str:
        try:
            return str(orjson.loads(reply.read())["error"])
        except (ValueError, TypeError, KeyError):  # a proxy's page
            return f"{self.url} answered {reply.status} {reply.reason}"


def download(reply: HTTPResponse, file: Path) -> None:
    """Whole or not at all: half of a CSV file would look like a whole one."""
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as out:
            shutil.copyfileobj(reply, out)
        if reply.length:
            raise IncompleteRead(b"", reply.length)
        draft.replace(file)
    except (ConnectionError, TimeoutError):
        raise
    except OSError as error:
        raise DataError(f"cannot write {file}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def _exchange(
    connection: HTTPConnection,
    method: str,
    target: str,
    body: bytes | None,
    headers: dict[str, str],
) -> HTTPResponse:
    # A server may refuse a body before it has all arrived, and its reply says why.
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.request(method, target, body, headers)
    return connection.getresponse()


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)


def _close_all(idle: deque[tuple[int, HTTPConnection]]) -> None:
    while idle:
        idle.pop()[1].close()
