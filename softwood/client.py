"""`Client`: a server's `/v1` routes, as methods that take and give what a loaded model does."""

import os
import secrets
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import numpy as np

from softwood import sending
from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.data.cells import text_of
from softwood.errors import DataError, SettingError, UnsupportedError, quoted, warn
from softwood.labels import Label
from softwood.model import TOP
from softwood.sending import ARROW, JSON, Body, ServerError, listed, rows_of

__all__ = ["Client", "ServerError"]

Json = dict[str, Any]

_ARROW_ROWS, _JSON_ROWS, _EXPLAINED_ROWS, _PAGE = 25_000, 5000, 500, 1000
_FOR_EACH_ROW = (
    "predictions",
    "probabilities",
    "unusual",
    "confident",
    "intervals",
    "ids",
    "explanations",
)
_AFTER = "after the first"
_OUTCOMES = 50_000


class Client:
    """The models of a softwood server. One client may be shared among threads.

    `name` is a model's name, or `NAME/VERSION`. `rows` is whatever a loaded model takes, data
    frames included. A refusal raises `softwood.client.ServerError`, with the server's message and
    `status`. The client connects straight to `url`, and ignores proxy variables and redirects.

    A lost connection, 502, 503 or 504 is tried again up to `retries` times, for about 6 seconds in
    all by default. Every lesson is given an id, so it is taught once. A bulk delete and a change
    of classes are not sent again once they may have arrived. A prediction may be logged twice.

    Every call sees this client's earlier changes, whichever replica answers. If the store has lost
    them, as when it is restored from a backup, the client gives a `RuntimeWarning` and carries on.
    """

    def __init__(
        self, url: str, key: str | None = None, *, timeout: float = 300, retries: int = 5
    ) -> None:
        self._transport = sending.Transport(url, key, timeout, retries)
        self._revisions: dict[str, int] = {}

    def models(self) -> list[Json]:
        """The description of every model that can answer."""
        return list(self._transport.request("GET", "/v1/models", {})["models"])

    def describe(self, name: str) -> Json:
        """The model's columns, classes, scores, version and revision."""
        return self.get(name, "")

    def predict(self, name: str, rows: Any) -> Array:
        """(rows,) labels or numbers, or (rows, targets) where there are several targets."""
        return self._answers(name, rows, probabilities=False).predictions()

    def predict_proba(self, name: str, rows: Any) -> Floats:
        """(rows, classes) probabilities, in the order of `describe(name)["classes"]`."""
        if not (answers := self._answers(name, rows, probabilities=True)).classes:
            raise UnsupportedError("a regression model has no probabilities")
        return answers.outputs

    def predict_interval(self, name: str, rows: Any) -> Floats:
        """Each row's low and high bound, from a model trained with `--interval`."""
        reply = self.answer(name, rows)
        if "intervals" not in reply:
            raise UnsupportedError("this model gives no intervals; train it with --interval")
        return np.array(reply["intervals"])

    def answer(self, name: str, rows: Any, *, log: bool = True, references: Any = None) -> Json:
        """The whole reply of `predict`, with `ids` if the server logs predictions and `log` is on.

        `references` has your own id for each row. The reply's `logged` then says whether all are on
        the disk, and there is a `RuntimeWarning` if not. A long data frame or array of
        numbers goes as Arrow. Many rows go in several requests, whose replies are joined.
        """
        named = None if references is None else listed(references, "references")
        return self._predict(name, rows, {"log": None if log else False}, JSON, named)

    def explain(
        self, name: str, rows: Any, target: Label | None = None, top: int = TOP, **options: Any
    ) -> list[Json]:
        """One explanation for each row. `options` are the route's others, such as `change=`."""
        options = {"target": target, "top": top, **options}
        batches = sending.json_batches(rows, _EXPLAINED_ROWS, options)
        return list(self._ask(name, "/explain", batches, {})["explanations"])

    def teach(
        self,
        name: str,
        rows: Any,
        labels: Any,
        *,
        ids: Iterable[str] | None = None,
        source: str | None = None,
        new_classes: bool = True,
        references: Any = None,
    ) -> list[Json]:
        """Teach one batch, whole or not at all. Gives each row's `id`, `predicted` and `inserted`.

        `ids` name the examples, and `source` says who gave them. With `new_classes=False`, a label
        that the model does not know refuses the batch. `references` say whom the rows are about.
        """
        columns = {"row": rows_of(rows)}
        if references is not None:
            columns["reference"] = listed(references, "references")
        return self._teach(name, columns, labels, ids, source, new_classes)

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
        columns = {"prediction": listed(predictions, "predictions")}
        return self._teach(name, columns, labels, ids, source, new_classes)

    def examples(self, name: str, **filters: Any) -> Iterator[Json]:
        """All taught examples that pass the filters, such as `source=` or `suspect=True`."""
        return self._pages(name, "examples", filters)

    def export(self, name: str, path: str | os.PathLike[str], **filters: Any) -> Path:
        """Write the examples for `softwood train`, whole or not at all, and give the file's path.

        If `path` is a folder, the file is named `examples`, with the suffix of its format.
        """
        file: Path = self._call(
            "GET", name, "/examples/export", filters, read=partial(sending.save, path)
        )
        return file

    def download_export(self, name: str, **filters: Any) -> tuple[str, bytes]:
        """The file name and content of `export`, in memory, so that no row reaches the disk."""
        file: tuple[str, bytes] = self._call(
            "GET",
            name,
            "/examples/export",
            filters,
            read=lambda got: (sending.file_name(got), got.read()),
        )
        return file

    def delete(self, name: str, id: str, *, requeue: bool = False) -> list[int]:
        """Undo and erase one example, and give the versions that retraining taught it to.

        With `requeue`, its prediction is up for review again.
        """
        reply = self._change("DELETE", name, f"/examples/{_escaped(id)}", requeue=requeue or None)
        return list(reply.get("versions", ()))

    def delete_examples(
        self, name: str, *, dry_run: bool = False, requeue: bool = False, **filters: Any
    ) -> int:
        """Undo and erase the examples that pass the filters, and count them. `dry_run` counts."""
        # Dropping a filter that happens to be None would delete more than was meant.
        if empty := [key for key, value in filters.items() if value is None]:
            raise SettingError(f"the filter {empty[0]} is None; give it a value or leave it out")
        query = {**filters, "dry_run": dry_run or None, "requeue": requeue or None}
        reply = self._change("DELETE", name, "/examples", repeatable=dry_run, **query)
        return int(reply["deleted"])

    def classes(self, name: str) -> Json:
        """The model's `classes`, and which are `renamed` or `retired`."""
        return self.get(name, "/classes")

    def rename(self, name: str, names: Mapping[Label, Label]) -> Json:
        """Rename classes, `{old: new}`. A class is merged into one that has the new name."""
        return self._change_classes(name, {"rename": dict(names)})

    def retire(self, name: str, labels: Iterable[Label]) -> Json:
        """Stop predicting these classes. Gives the classes as they now stand."""
        return self._change_classes(name, {"retire": listed(labels, "labels")})

    def restore(self, name: str, labels: Iterable[Label]) -> Json:
        """Undo the renaming or retiring of these classes."""
        return self._change_classes(name, {"restore": listed(labels, "labels")})

    def review(self, name: str, limit: int = 20) -> list[Json]:
        """The logged predictions that are most worth labelling."""
        return list(self.get(name, "/review", limit=limit)["predictions"])

    def dismiss(self, name: str, prediction: str, *, undo: bool = False) -> None:
        """Take a prediction out of the review queue without labelling it."""
        self._change("PUT" if undo else "DELETE", name, f"/review/{_escaped(prediction)}")

    def outcomes(
        self,
        name: str,
        labels: Any,
        *,
        references: Any = None,
        ids: Any = None,
        predicted_before: Any = None,
        otherwise: Any = None,
    ) -> Json:
        """Record what later happened, by `references` or by the predictions' `ids`.

        A reference with several predictions means its latest before the time `predicted_before`.
        With the label `otherwise`, every prediction before that time that is left gets it. Gives
        the number `recorded`, and the list of `unmatched` rows.
        """
        if (references is None) == (ids is None):
            raise SettingError("give either references or ids")
        if otherwise is not None and predicted_before is None:
            raise SettingError("otherwise needs predicted_before")
        key, noun = ("reference", "references") if ids is None else ("prediction", "ids")
        named, labels = listed(references if ids is None else ids, noun), listed(labels, "labels")
        if len(named) != len(labels):
            raise DataError(f"{noun} must have one for each of the {len(labels)} labels")
        whole: Json = {"recorded": 0, "unmatched": []}
        for start in range(0, max(len(labels), 1), _OUTCOMES):
            stop = start + _OUTCOMES
            pairs = zip(named[start:stop], labels[start:stop], strict=True)
            body: Json = {"outcomes": [{key: each, "label": label} for each, label in pairs]}
            if otherwise is not None and stop >= len(labels):
                time = sending.as_text(predicted_before)
                body["otherwise"] = {"label": otherwise, "predicted_before": time}
            with _counting_from(start):
                part = self._change(
                    "POST", name, "/outcomes", body, predicted_before=predicted_before
                )
            whole["recorded"] += part.pop("recorded")
            whole["unmatched"] += [{**e, "row": e["row"] + start} for e in part.pop("unmatched")]
            whole |= part
        return whole

    def quality(self, name: str, **options: Any) -> Json:
        """How good the answers were: `overall`, and `periods` with `by="month"` and the like.

        `since=` and `until=` choose the predictions. With `replay=True`, `NAME/VERSION` is scored
        on what it would have answered.
        """
        return self.get(name, "/quality", **options)

    def predictions(self, name: str, **filters: Any) -> list[Json]:
        """Logged predictions, oldest first: by `reference=`, `since=`, `until=` or `labelled=`."""
        return list(self._pages(name, "predictions", filters))

    def export_predictions(self, name: str, path: str | os.PathLike[str], **filters: Any) -> Path:
        """Write those predictions, with their outcomes, as a CSV file, and give its path."""
        save = partial(sending.save, path)
        return Path(self._call("GET", name, "/predictions/export", filters, read=save))

    def recorded_outcomes(self, name: str, after: int = 0) -> Iterator[Json]:
        """The outcomes whose `number` is above `after`, with their rows, in that order."""
        return self._pages(name, "outcomes", {"after": after, "limit": _JSON_ROWS})

    def erase_reference(self, name: str, reference: Any) -> Json:
        """Erase a reference's `predictions`, `outcomes` and `examples`, and count each.

        The reply's `versions` are those that were trained on it.
        """
        return self._change("DELETE", name, f"/references/{_escaped(text_of(reference))}")

    def erased(self, name: str) -> Json:
        """The fingerprints of erased `references`, and the ids of deleted `examples`."""
        return self.get(name, "/erased")

    def logged(self, name: str, prediction: str) -> Json:
        """A logged prediction, by its id: its row, answer, version and time."""
        return self.get(name, f"/predictions/{_escaped(prediction)}")

    def explain_logged(self, name: str, prediction: str, **options: Any) -> Json:
        """Why a logged prediction was answered so, at the time. It takes `target=` and `top=`."""
        return self.get(name, f"/predictions/{_escaped(prediction)}/explanation", **options)

    def erase(self, name: str, prediction: str) -> None:
        """Erase a prediction from the log. An example that was taught from it stays."""
        self._change("DELETE", name, f"/predictions/{_escaped(prediction)}")

    def drift(self, name: str, limit: int | None = None) -> Json:
        """How far the latest `limit` logged rows are from the training data, by column."""
        return self.get(name, "/drift", limit=limit)

    def accuracy(self, name: str) -> Json:
        """The accuracy or RMSE of the latest logged predictions that have an outcome."""
        return self.get(name, "/accuracy")

    def get(self, name: str, route: str, **query: Any) -> Json:
        """Any of a model's GET routes, such as `"/importance"`."""
        return dict(self._call("GET", name, route, query))

    def close(self) -> None:
        """Close the kept connections. The client opens others if it is used again."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answers(self, name: str, rows: Any, probabilities: bool) -> Answers:
        reply = self._predict(name, rows, {"probabilities": probabilities}, accept=ARROW)
        classes = tuple(reply.get("classes") or ())
        if "tables" in reply:
            from softwood.data.arrow import answers_in

            return answers_in(reply["tables"], classes)
        if not classes:
            return Answers(np.column_stack([np.array(reply["predictions"])]))
        places = {label: at for at, label in enumerate(classes)}
        chosen = np.array([places[label] for label in reply["predictions"]], np.int64)
        outputs = np.array(reply.get("probabilities", ()), np.float32).reshape(-1, len(classes))
        return Answers(outputs, classes, chosen)

    def _predict(
        self, name: str, rows: Any, query: Json, accept: str, references: list[Any] | None = None
    ) -> Json:
        """Rows that go as Arrow are answered in the format that is accepted, and others in JSON."""
        if (table := sending.arrow_table(rows)) is not None:
            try:
                batches = sending.arrow_batches(table, _ARROW_ROWS, references)
                return self._ask(name, "/predict", batches, query, accept)
            except ServerError as error:
                # The server's limits may allow JSON's smaller batches. None may be logged twice.
                if error.status != 413 or _AFTER in str(error):
                    raise
        batches = sending.json_batches(rows, _JSON_ROWS, {}, references)
        return self._ask(name, "/predict", batches, query)

    def _ask(
        self, name: str, route: str, batches: sending.Batches, query: Json, accept: str = JSON
    ) -> Json:
        """One reply for all the batches."""
        whole: Json = {}
        for start, batch in batches:
            with _counting_from(start):
                part = self._call("POST", name, route, query, batch, accept=accept)
            for each in part.get("warnings", ()):
                each["row"] += start
            if not whole:
                whole = part
            elif part.get("classes") != whole.get("classes"):
                raise ServerError("the model's classes changed between two batches; ask again")
            else:
                for key in part.keys() & {*_FOR_EACH_ROW, "tables", "warnings"}:
                    whole.setdefault(key, []).extend(part[key])
                if "logged" in part:
                    whole["logged"] = part["logged"] and whole.get("logged", True)
        warn(whole.get("warnings", ()))
        if whole.get("logged") is False:
            message = "some predictions were not logged, so their outcomes will find no match"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return whole

    def _pages(self, name: str, noun: str, filters: Json) -> Iterator[Json]:
        query = {"limit": _PAGE, **filters}
        while True:
            page = self.get(name, f"/{noun}", **query)
            yield from page[noun]
            if page["next"] is None:
                return
            query["after"] = page["next"]

    def _teach(
        self,
        name: str,
        columns: dict[str, list[Any]],
        labels: Any,
        ids: Iterable[str] | None,
        source: str | None,
        new_classes: bool,
    ) -> list[Json]:
        # With ids, a batch whose reply was lost can be sent again and is still taught once.
        prefix, rows = f"c{secrets.token_hex(8)}", next(iter(columns.values()))
        names = [f"{prefix}-{at}" for at in range(len(rows))] if ids is None else listed(ids, "ids")
        columns = {**columns, "id": names, "label": listed(labels, "labels")}
        for key in (key for key, cells in columns.items() if len(cells) != len(rows)):
            raise DataError(f"{key}s must have one for each of the {len(rows)} rows")
        examples = [
            dict(zip(columns, cells, strict=True), source=source)
            for cells in zip(*columns.values(), strict=True)
        ]
        body = {"examples": examples, "new_classes": new_classes}
        reply = self._change("POST", name, "/examples", body)
        warn(reply.get("warnings", ()))
        return list(reply["results"])

    def _change_classes(self, name: str, change: Json) -> Json:
        return self._change("POST", name, "/classes", change, repeatable=False)

    def _change(
        self,
        method: str,
        name: str,
        route: str,
        body: Any = None,
        *,
        repeatable: bool = True,
        **query: Any,
    ) -> Json:
        model = name.partition("/")[0]
        before = self._revisions.get(model, 0)
        reply = dict(self._call(method, name, route, query, body, repeatable=repeatable))
        if reply.get("revision", before) < before:
            self._forget_revision(model, before)
        self._revisions[model] = max(self._revisions.get(model, 0), reply.get("revision", 0))
        return reply

    def _call(
        self, method: str, name: str, route: str, query: Json, body: Any = None, **options: Any
    ) -> Any:
        """A request that asks for at least the revision of this client's last change."""
        model = name.partition("/")[0]
        content = body if body is None or isinstance(body, Body) else Body(sending.to_json(body))

        def send(query: Json) -> Any:
            return self._transport.request(method, _path(name, route), query, content, **options)

        revision = self._revisions.get(model)
        if not revision or "min_revision" in query:
            return send(query)
        try:
            return send({"min_revision": revision, **query})
        except ServerError as error:
            if not sending.store_is_behind(error):
                raise
        self._forget_revision(model, revision)
        return send(query)

    def _forget_revision(self, model: str, lost: int) -> None:
        if self._revisions.get(model) == lost:  # unless another thread has moved on already
            self._revisions[model] = 0
            message = (
                f"the store of {quoted(model)} has gone back from revision {lost}, as after a "
                "restore from a backup; changes that this client made may be lost"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)


@contextmanager
def _counting_from(start: int) -> Iterator[None]:
    """The server numbers the rows of each request from 1."""
    try:
        yield
    except ServerError as error:
        if start and error.status in (400, 413):
            raise ServerError(f"{error} ({_AFTER} {start:,} rows)", error.status) from None
        raise


def _path(name: str, route: str) -> str:
    model, _, version = name.partition("/")
    pinned = f"/versions/{_escaped(version)}" if version else ""
    return f"/v1/models/{_escaped(model)}{pinned}{route}"


def _escaped(part: object) -> str:
    if not str(part):
        raise SettingError("a name or an id cannot be empty")
    return quote(str(part), safe="")
