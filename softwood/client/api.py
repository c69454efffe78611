"""`Client`: the `/v1` routes as methods that take and give what a loaded model does."""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from http.client import HTTPResponse
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.client.bodies import batches, listed, rows_of, to_json
from softwood.client.transport import ServerError, Transport, download
from softwood.errors import DataError, SettingError, UnsupportedError
from softwood.inputs.strange import warn
from softwood.labels import Label
from softwood.model import TOP, Explanation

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
