"""How `Client` reaches a server: its connections, and its rows as JSON or as Arrow."""

import base64
import os
import random
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
import orjson

from softwood.data import frames
from softwood.data.cells import json_cell
from softwood.errors import DataError, SettingError, SoftwoodError, quoted

if TYPE_CHECKING:  # imported on use, since every server imports this module too
    from urllib3 import BaseHTTPResponse, HTTPConnectionPool

JSON, ARROW = "application/json", "application/vnd.apache.arrow.stream"
_BATCH_BYTES = 8 << 20
_FEW_ROWS = 100  # Fewer are quicker as JSON.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0
_KEPT_CONNECTIONS = 64
# How a server says that the store itself, and not just one replica, is below `min_revision`.
_STORE_IS_BEHIND = "the store has no later one"


class ServerError(SoftwoodError):
    """The server's refusal, in its own words. `status` is None if no reply came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Body(NamedTuple):
    content: bytes
    kind: str = JSON


Batches = Iterator[tuple[int, Body]]
"""Parts that are well within a server's limits, each with the number of rows before it."""


class Transport:
    """HTTP requests to one server, on kept connections, tried again where that is safe."""

    def __init__(self, url: str, key: str | None, timeout: float, retries: int) -> None:
        import urllib3

        try:
            parts = urllib3.util.parse_url(url)
        except ValueError:  # whose message would repeat a password
            raise SettingError("the server's URL cannot be read; check its host and port") from None
        if parts.auth is not None:
            raise SettingError("the server's URL may not hold a user or password; give a key")
        if parts.scheme not in ("http", "https") or not parts.host:
            raise SettingError(f"the server's URL must be like http://host:8000, not {quoted(url)}")
        self._url, self._prefix, self._retries = url, (parts.path or "").rstrip("/"), retries
        self._headers: dict[str, str] = {}
        if key := (key or "").strip():
            if not (key.isascii() and key.isprintable()):
                raise SettingError("the key may hold only printable ASCII characters")
            self._headers["Authorization"] = f"Bearer {key}"
        options = {"timeout": timeout, "maxsize": _KEPT_CONNECTIONS}
        self._new_pool = partial(urllib3.connection_from_url, url, retries=False, **options)
        # By process, since a forked one must not talk on its parent's connections.
        self._pools: dict[int, HTTPConnectionPool] = {}

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any],
        body: Body | None = None,
        read: Callable[["BaseHTTPResponse"], Any] | None = None,
        repeatable: bool = True,
        accept: str = JSON,
    ) -> Any:
        """The reply's content, or what `read` makes of the reply.

        A request that is not `repeatable` is sent again only if it cannot have been carried out.
        """
        from urllib3.exceptions import ConnectTimeoutError, HTTPError

        given = {name: as_text(value) for name, value in query.items() if value is not None}
        target = self._prefix + path + (f"?{urlencode(given)}" if given else "")
        content, kind = body or (None, JSON)
        headers = {**self._headers, "Content-Type": kind, "Accept": accept}
        attempt = 0
        while True:
            # The server may be closing a kept connection, which looks just like a lost reply.
            pool = self._pool() if repeatable else self._new_pool()
            try:
                reply = pool.urlopen(
                    method, target, content, headers, redirect=False, preload_content=False
                )
                with closing(reply):
                    if reply.status == 200:
                        return (read or self._content)(reply)
                    failure = ServerError(self._message(reply), reply.status)
                again = repeatable and reply.status in (502, 503, 504)
            except HTTPError as error:
                failure = ServerError(f"no answer from {self._url}: {error.__cause__ or error}")
                again = repeatable or isinstance(error, ConnectTimeoutError)
            if not again or attempt >= self._retries or store_is_behind(failure):
                raise failure
            time.sleep(min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE) * random.uniform(0.5, 1))
            attempt += 1

    def close(self) -> None:
        self._pools = {}  # urllib3 closes a pool's connections once no request is using it

    def _pool(self) -> "HTTPConnectionPool":
        process = os.getpid()
        return self._pools.get(process) or self._pools.setdefault(process, self._new_pool())

    def _content(self, reply: "BaseHTTPResponse") -> Any:
        if reply.headers.get("Content-Type") == ARROW:
            from softwood.data.arrow import read_reply

            return read_reply(reply.read())
        try:
            return orjson.loads(reply.read())
        except orjson.JSONDecodeError:
            message = f"{self._url} answered with no JSON; is it a softwood server?"
            raise ServerError(message, reply.status) from None

    def _message(self, reply: "BaseHTTPResponse") -> str:
        try:
            return str(orjson.loads(reply.read())["error"])
        except (ValueError, TypeError, KeyError):  # a proxy's page
            return f"{self._url} answered {reply.status} {reply.reason}"


def store_is_behind(error: ServerError) -> bool:
    return error.status == 503 and _STORE_IS_BEHIND in str(error)


def file_name(reply: "BaseHTTPResponse") -> str:
    named = re.search(r'filename="(\w+\.\w+)"', reply.headers.get("Content-Disposition", ""))
    return named[1] if named else "examples.csv"


def save(path: str | os.PathLike[str], reply: "BaseHTTPResponse") -> Path:
    """Write the reply whole or not at all: half of a CSV file would look like a whole one."""
    file = Path(path, file_name(reply)) if Path(path).is_dir() else Path(path)
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    try:
        # The download goes to a file with no name, so that a kill meanwhile leaves no rows behind.
        with tempfile.TemporaryFile(dir=file.parent) as download:
            shutil.copyfileobj(reply, download)
            download.seek(0)
            with draft.open("wb") as out:
                shutil.copyfileobj(download, out)
        return draft.replace(file)
    except OSError as error:
        raise DataError(f"cannot write {file}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)


def arrow_table(rows: Any) -> Any:
    """The rows as an Arrow table, or None if they are to go as JSON."""
    numbers = type(rows) is np.ndarray and rows.ndim == 2 and rows.dtype.kind in "fiub"
    if not (numbers or frames.is_frame(rows)) or len(rows) < _FEW_ROWS:
        return None
    from softwood.data import arrow

    return arrow.as_table(rows)


def arrow_batches(table: Any, most: int, references: list[Any] | None = None) -> Batches:
    from softwood.data import arrow

    _check_references(references, len(table))
    start = 0
    while True:
        part = table.slice(start, most)
        while len(part) > 1 and part.nbytes > 2 * _BATCH_BYTES:
            part = part.slice(0, len(part) // 2)
        part = arrow.compact(part)
        if references is not None:
            options = {"references": references[start : start + len(part)]}
            part = part.replace_schema_metadata({arrow.OPTIONS: to_json(options)})
        yield start, Body(arrow.to_stream(part), ARROW)
        if (start := start + len(part)) >= len(table):
            return


def json_batches(
    rows: Any, most: int, options: Mapping[str, Any], references: list[Any] | None = None
) -> Batches:
    def body() -> Body:
        named = {} if references is None else {"references": references[start : start + len(batch)]}
        return Body(to_json({"rows": batch, **named, **options}))

    rows = rows_of(rows)
    _check_references(references, len(rows))
    start = size = 0
    batch: list[orjson.Fragment] = []
    for at, row in enumerate(rows):
        text = to_json(row)
        if batch and (len(batch) == most or size + len(text) > _BATCH_BYTES):
            yield start, body()
            start, size, batch = at, 0, []
        batch.append(orjson.Fragment(text))
        size += len(text)
    yield start, body()


def _check_references(references: list[Any] | None, rows: int) -> None:
    if references is not None and len(references) != rows:
        raise DataError(f"references must have one for each of the {rows} rows")


def rows_of(rows: Any) -> list[Any]:
    """From a list of rows, an array, a data frame, or a mapping of names to columns."""
    if frames.is_frame(rows):
        found = frames.records(rows)
        labels = frames.labels_of(rows)
        unnamed = labels == list(range(len(labels)))  # made from an array
        return [list(row.values()) for row in found] if unnamed else found
    if isinstance(rows, Mapping):
        if any(isinstance(each, str) or not hasattr(each, "__len__") for each in rows.values()):
            raise DataError("expected a list of rows; put a single row in a list: [row]")
        if len({len(each) for each in rows.values()}) > 1:
            raise DataError("the columns have different numbers of rows")
        columns = [listed(each, "columns") for each in rows.values()]
        return [dict(zip(rows, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return listed(rows, "rows")


def listed(items: Any, noun: str) -> list[Any]:
    """A list, an array or a column as a list. A frame, of several targets, gives one of objects."""
    if frames.is_frame(items):
        found = frames.records(items)
        return [next(iter(row.values())) if len(row) == 1 else row for row in found]
    if isinstance(items, str | bytes | Mapping) or not hasattr(items, "__iter__"):
        raise DataError(f"{noun} must be a list or an array, not {type(items).__name__}")
    if hasattr(items, "__array__"):
        items = frames.cells_of(items)
        # As a float32, JSON would have fewer digits than the model reads from the array.
        return list(items.tolist() if items.dtype.kind in "fiub" else items)
    return list(items)


def to_json(content: Any) -> bytes:
    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_PASSTHROUGH_DATETIME
    try:
        return orjson.dumps(content, _plain, options)
    except orjson.JSONEncodeError as error:
        raise DataError(f"a row or label cannot be sent: {error.__cause__ or error}") from None


def _plain(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    if isinstance(cell, np.ndarray):
        return listed(cell, "a row")
    return dict(cell) if hasattr(cell, "keys") else json_cell(cell)
