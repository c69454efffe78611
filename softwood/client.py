"""`Client`: the `/v1` routes as methods that take and give what a loaded model does.

Rows and labels, in any form that a loaded model takes, as the JSON of a request.

HTTP requests to one server, on kept connections, tried again where that is safe.

Using a softwood server from Python.
"""

import base64
import os
import random
import secrets
import shutil
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import numpy as np
import orjson

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.data import frames
from softwood.data.cells import json_cell
from softwood.data.strange import warn
from softwood.errors import DataError, SettingError, SoftwoodError, UnsupportedError, quoted
from softwood.labels import Label
from softwood.model import TOP, Explanation

_BATCH_BYTES = 8 << 20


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


def batches(rows: list[Any], most: int) -> Iterator[tuple[int, list[orjson.Fragment]]]:
    """Parts that are well within a server's limits, each with the number of rows before it."""
    start = size = 0
    batch: list[orjson.Fragment] = []
    for at, row in enumerate(rows):
        text = to_json(row)
        if batch and (len(batch) == most or size + len(text) > _BATCH_BYTES):
            yield start, batch
            start, size, batch = at, 0, []
        batch.append(orjson.Fragment(text))
        size += len(text)
    yield start, batch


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


Json = dict[str, Any]

_PREDICTED_ROWS, _EXPLAINED_ROWS, _PAGE = 5000, 500, 1000
_FOR_EACH_ROW = ("predictions", "probabilities", "unusual", "intervals", "ids", "explanations")


class Client:
    """A server's models. `name` is a model's name, or `NAME/VERSION` for one of its versions.

    Every call sees this client's own earlier changes, whichever replica answers it. A refusal
    raises `ServerError`. An outage is waited out for up to `retries` further attempts.
    """

    def __init__(
        self, url: str, key: str | None = None, *, timeout: float = 300, retries: int = 5
    ) -> None:
        self._transport = Transport(url, key, timeout, retries)
        self._revisions: dict[str, int] = {}

    def models(self) -> list[Json]:
        """The description of every model that can answer."""
        reply = self._transport.request("GET", "/v1/models", {}, None, self._transport.json)
        return list(reply["models"])

    def describe(self, name: str) -> Json:
        return self.get(name, "")

    def predict(self, name: str, rows: Any) -> Array:
        """(rows,) labels or numbers, or (rows, targets) where there are several targets."""
        reply = self.answer(name, rows)
        if classes := tuple(reply.get("classes") or ()):
            places = {label: at for at, label in enumerate(classes)}
            chosen = np.array([places[label] for label in reply["predictions"]], np.int64)
            return Answers(np.empty(0), classes, chosen).predictions()
        return np.array(reply["predictions"])

    def predict_proba(self, name: str, rows: Any) -> Floats:
        """(rows, classes) probabilities, in the order of `describe(name)["classes"]`."""
        reply = self.answer(name, rows)
        if "probabilities" not in reply:
            raise UnsupportedError("a regression model has no probabilities")
        return np.array(reply["probabilities"], np.float32).reshape(-1, len(reply["classes"]))

    def predict_interval(self, name: str, rows: Any) -> Floats:
        """Each row's low and high bound, from a model trained with `--interval`."""
        reply = self.answer(name, rows)
        if "intervals" not in reply:
            raise UnsupportedError("this model gives no intervals; train it with --interval")
        return np.array(reply["intervals"])

    def answer(self, name: str, rows: Any, *, log: bool = True) -> Json:
        """The whole reply of `predict`, with `ids` if the server logs predictions."""
        return self._ask(name, "/predict", rows, _PREDICTED_ROWS, {}, log=None if log else False)

    def explain(
        self, name: str, rows: Any, target: Label | None = None, top: int = TOP, **options: Any
    ) -> list[Explanation]:
        options = {"target": target, "top": top, **options}
        return list(self._ask(name, "/explain", rows, _EXPLAINED_ROWS, options)["explanations"])

    def teach(
        self,
        name: str,
        rows: Any,
        labels: Any,
        *,
        ids: Iterable[str] | None = None,
        source: str | None = None,
        new_classes: bool = True,
    ) -> list[Json]:
        """Teach one batch, whole or not at all. Gives each row's `id`, `predicted`, `inserted`."""
        return self._teach(name, "row", rows_of(rows), labels, ids, source, new_classes)

    def feedback(
        self,
        name: str,
        predictions: Iterable[str],
        labels: Any,
        *,
        ids: Iterable[str] | None = None,
        source: str | None = None,
        new_classes: bool = True,
    ) -> list[Json]:
        """Like `teach`, for the rows of logged predictions, given those predictions' ids."""
        logged = listed(predictions, "predictions")
        return self._teach(name, "prediction", logged, labels, ids, source, new_classes)

    def examples(self, name: str, **filters: Any) -> Iterator[Json]:
        """All taught examples that pass the filters, such as `source=` or `suspect=True`."""
        query = {"limit": _PAGE, **filters}
        while True:
            page = self.get(name, "/examples", **query)
            yield from page["examples"]
            if page["next"] is None:
                return
            query["after"] = page["next"]

    def export(self, name: str, path: str | os.PathLike[str], **filters: Any) -> Path:
        """Write the examples for `softwood train`. In a folder, the server names the file."""

        def save(reply: HTTPResponse) -> Path:
            suffix = Path(reply.headers.get_filename("examples.csv")).suffix
            file = Path(path, f"examples{suffix}") if Path(path).is_dir() else Path(path)
            download(reply, file)
            return file

        query = self._query(name, filters)
        return self._transport.request("GET", _path(name, "/examples/export"), query, None, save)

    def delete(self, name: str, id: str, *, requeue: bool = False) -> None:
        """Undo and erase one example. With `requeue`, its prediction is up for review again."""
        self._change("DELETE", name, f"/examples/{_escaped(id)}", requeue=requeue or None)

    def delete_examples(
        self, name: str, *, dry_run: bool = False, requeue: bool = False, **filters: Any
    ) -> int:
        """Undo and erase the examples that pass the filters, and count them."""
        # Dropping a filter that happens to be None would delete more than was meant.
        if empty := [key for key, value in filters.items() if value is None]:
            raise SettingError(f"the filter {empty[0]} is None; give it a value or leave it out")
        query = {**filters, "dry_run": dry_run or None, "requeue": requeue or None}
        return int(self._change("DELETE", name, "/examples", None, dry_run, **query)["deleted"])

    def classes(self, name: str) -> Json:
        """The model's `classes`, and which are `renamed` or `retired`."""
        return self.get(name, "/classes")

    def rename(self, name: str, names: Mapping[Label, Label]) -> Json:
        """Rename classes, `{old: new}`. A class is merged into one that has the new name."""
        return self._change("POST", name, "/classes", {"rename": dict(names)}, False)

    def retire(self, name: str, labels: Iterable[Label]) -> Json:
        return self._change("POST", name, "/classes", {"retire": listed(labels, "labels")}, False)

    def restore(self, name: str, labels: Iterable[Label]) -> Json:
        """Undo the renaming or retiring of these classes."""
        return self._change("POST", name, "/classes", {"restore": listed(labels, "labels")}, False)

    def review(self, name: str, limit: int = 20) -> list[Json]:
        """The logged predictions that are most worth labelling."""
        return list(self.get(name, "/review", limit=limit)["predictions"])

    def dismiss(self, name: str, prediction: str, *, undo: bool = False) -> None:
        """Take a prediction out of the review queue without labelling it."""
        self._change("PUT" if undo else "DELETE", name, f"/review/{_escaped(prediction)}")

    def logged(self, name: str, prediction: str) -> Json:
        return self.get(name, f"/predictions/{_escaped(prediction)}")

    def erase(self, name: str, prediction: str) -> None:
        """Erase a prediction from the log. An example that was taught from it stays."""
        self._change("DELETE", name, f"/predictions/{_escaped(prediction)}")

    def drift(self, name: str, limit: int | None = None) -> Json:
        return self.get(name, "/drift", limit=limit)

    def accuracy(self, name: str) -> Json:
        """How right the latest predictions that got feedback were."""
        return self.get(name, "/accuracy")

    def get(self, name: str, route: str, **query: Any) -> Json:
        """Any of a model's GET routes, such as `"/importance"`."""
        return self._call("GET", name, route, None, query)

    def close(self) -> None:
        """Close the kept connections. The client opens others if it is used again."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(
        self, name: str, route: str, rows: Any, most: int, options: Json, **query: Any
    ) -> Json:
        """One reply for any number of rows, which go in as many requests as they need."""
        whole: Json = {}
        for start, batch in batches(rows_of(rows), most):
            try:
                part = self._call("POST", name, route, to_json({"rows": batch, **options}), query)
            except ServerError as error:
                if start and error.status == 400:
                    raise ServerError(f"{error} (after the first {start:,} rows)", 400) from None
                raise
            for each in part.get("warnings", ()):
                each["row"] += start
            if not whole:
                whole = part
            elif part.get("classes") != whole.get("classes"):
                raise ServerError("the model's classes changed between two batches; ask again")
            else:
                for key in part.keys() & {*_FOR_EACH_ROW, "warnings"}:
                    whole.setdefault(key, []).extend(part[key])
        warn(whole.get("warnings", ()))
        return whole

    def _teach(
        self,
        name: str,
        key: str,
        rows: list[Any],
        labels: Any,
        ids: Iterable[str] | None,
        source: str | None,
        new_classes: bool,
    ) -> list[Json]:
        # With ids, a batch whose reply was lost can be sent again and is still taught once.
        prefix = f"c{secrets.token_hex(8)}"
        names = [f"{prefix}-{at}" for at in range(len(rows))] if ids is None else listed(ids, "ids")
        labels = listed(labels, "labels")
        if not len(rows) == len(labels) == len(names):
            raise DataError(f"labels and ids must have one for each of the {len(rows)} rows")
        examples = [
            {"id": id, key: row, "label": label, "source": source}
            for id, row, label in zip(names, rows, labels, strict=True)
        ]
        body = {"examples": examples, "new_classes": new_classes}
        reply = self._change("POST", name, "/examples", body)
        warn(reply.get("warnings", ()))
        return list(reply["results"])

    def _change(
        self, method: str, name: str, route: str, body: Any = None, safe: bool = True, **query: Any
    ) -> Json:
        reply = self._call(method, name, route, body and to_json(body), query, safe)
        model = name.partition("/")[0]
        self._revisions[model] = max(self._revisions.get(model, 0), reply.get("revision", 0))
        return reply

    def _call(
        self, method: str, name: str, route: str, body: bytes | None, query: Json, safe: bool = True
    ) -> Json:
        transport, path, query = self._transport, _path(name, route), self._query(name, query)
        return dict(transport.request(method, path, query, body, transport.json, safe))

    def _query(self, name: str, query: Json) -> Json:
        return {"min_revision": self._revisions.get(name.partition("/")[0]) or None, **query}


def _path(name: str, route: str) -> str:
    model, _, version = name.partition("/")
    pinned = f"/versions/{_escaped(version)}" if version else ""
    return f"/v1/models/{_escaped(model)}{pinned}{route}"


def _escaped(part: object) -> str:
    if not str(part):
        raise SettingError("a name or an id cannot be empty")
    return quote(str(part), safe="")


__all__ = ["Client", "ServerError"]
