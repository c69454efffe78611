"""The rows of a round: files, lessons and outcomes as one dataset, oldest first."""

import hashlib
import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import compress, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.client import Client
from softwood.columns import UNSEEN, Column, Encoding
from softwood.data.dataset import ID_COLUMN, Dataset
from softwood.data.encoders import shared
from softwood.data.files.opening import files_under, read_tables
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.reading import LabelledReader, SideColumns, joined
from softwood.data.files.table import Table
from softwood.errors import DataError
from softwood.model import Model
from softwood.references import fingerprints
from softwood.schema import Schema
from softwood.versions import replace_file
from softwood_training.data.guessing import Profile, guess, why_useless, with_categories
from softwood_training.data.reading import read_like

FILE, SAVED, LESSON, OUTCOME = range(4)
"""Where a row is from. A saved lesson is one that `model.learn` put in the bundle."""
_LEAST_VARIED = 50  # cells that differ from a column's commonest, for it to be constant no longer

Item = dict[str, Any]
"""A lesson or an outcome, as the server lists it."""


@dataclass(frozen=True)
class Rows:
    data: Dataset
    """With every row's id, or "" for a file's. Its classes are as they are called now."""
    sources: Ints
    arrived: Floats
    """When a served row was predicted or taught, in seconds since 1970."""
    unordered: int
    """This many rows at the start are from files without a time column, and are shuffled."""

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def ids(self) -> Array:
        assert self.data.ids is not None
        return self.data.ids

    @property
    def lessons(self) -> Array:
        return np.isin(self.sources, (SAVED, LESSON))

    def take(self, among: Array) -> Dataset:
        """`among` is (rows,) bool."""
        return self.data.take(np.flatnonzero(among))

    def ages(self, rows: Ints) -> Floats:
        """How many of these rows are newer than each. Those in no order share their mean age."""
        ages, alike = np.arange(len(rows), dtype=float)[::-1], rows < self.unordered
        return np.where(alike, ages[alike].mean() if alike.any() else 0, ages)


@dataclass
class _Listing:
    """What has been parsed of one of the server's lists, so that no row is embedded twice."""

    key: str
    """Of an item's cursor, which changes if the item does."""
    time: str
    """Of when it happened."""
    parsed: Dataset | None = None
    keys: list[Any] = field(default_factory=list)
    moments: list[float] = field(default_factory=list)

    def update(
        self, listed: Callable[[Any], Iterable[Item]], total: int, parse: Callable[..., Dataset]
    ) -> None:
        """Take in the items after the last. If some are gone, it takes the whole list to tell."""
        items = list(listed(self.keys[-1] if self.keys else None))
        if self.parsed is not None and len(self.keys) + len(items) != total:
            live = {each[self.key]: each for each in listed(None)}
            kept = [live.pop(key, None) is not None for key in self.keys]
            self.parsed, items = self.parsed.take(np.flatnonzero(kept)), list(live.values())
            self.keys = list(compress(self.keys, kept))
            self.moments = list(compress(self.moments, kept))
        if items:
            self.parsed = merged([*filter(None, [self.parsed]), parse(items)])
            self.keys += [each[self.key] for each in items]
            self.moments += [datetime.fromisoformat(each[self.time]).timestamp() for each in items]


class _Embeddings:
    """The vectors of the last round's text or photos, which its successor need not embed again."""

    def __init__(self, schema: Schema, folder: Path) -> None:
        self._encoder = shared(schema.files)
        contents = b"".join(self._encoder[name] for name in sorted(self._encoder))
        self._file = folder / f".embeddings-{hashlib.sha256(contents).hexdigest()[:16]}.npy"
        with suppress(OSError, ValueError, EOFError):  # Whatever is lost is embedded again.
            self._encoder.known = dict(np.load(self._file).tolist())

    def keep(self, data: Dataset) -> None:
        """Only these rows' vectors, so that what was erased goes."""
        columns = data.schema.by_column(data.values)
        values = np.concatenate([some for codec, some in columns if codec.encoded])
        layout = [("hash", np.float64), ("vector", np.float32, values.shape[1] - 1)]
        np.save(content := io.BytesIO(), np.rec.fromarrays([values[:, 0], values[:, 1:]], layout))
        for other in set(self._file.parent.glob(".embeddings-*")) - {self._file}:
            other.unlink()
        replace_file(self._file, content.getvalue())
        self._encoder.known = {}  # From now on, the collector holds the rows themselves.


class Collector:
    """Reads rows by one bundle's columns and recipe, and keeps them for the next round."""

    def __init__(
        self, like: Bundle, paths: Sequence[Path], options: FileOptions, folder: Path, note: Note
    ) -> None:
        # Under --no-examples, nothing of a row may be left in the model's folder.
        keeps = like.schema.encoded and like.settings.get("examples", True)
        self._embeddings = _Embeddings(like.schema, folder) if keeps else None
        bare = (each.model_copy(update={"encoding": Encoding()}) for each in like.schema.columns)
        self._schema, self._target_schema = like.schema.with_columns(bare), like.target_schema
        self._side = SideColumns(like.recipe.role("weight"), like.recipe.role("group"))
        self._files: Dataset | None = None
        self._lessons, self._outcomes = (
            _Listing("id", "taught_at"),
            _Listing("number", "predicted_at"),
        )
        self._constant = {name: Profile() for name in like.recipe.constant}
        self.read: dict[str, Any] = {"files": (), "options": like.recipe.options}
        """The fields of the recipe that say which files were read, and how."""
        if paths:
            training = read_like(like, paths, options, note)
            self._files, self._side = training.data, training.side
            self._schema = training.data.schema
            self.read = {"files": training.recipe.files, "options": training.recipe.options}
        self._options = FileOptions(**self.read["options"])
        for path in paths if self._constant else ():
            for file in files_under(path, lambda _: None) or [path]:
                for table in read_tables(file, self._options, self._schema.names, lambda _: None):
                    for name in filter(lambda name: name in table.names, self._constant):
                        self._constant[name].add(table.pick([name])[0])

    def collect(self, client: Client, serving: Model, counts: Item, erased: Item) -> Rows:
        """`serving` has the server's names for classes. `counts` say how long its lists are."""
        name = str(serving.name)

        def lessons(after: str | None) -> Iterable[Item]:
            return client.examples(name, after=after, unfit=False) if serving.teachable else ()

        def outcomes(after: int | None) -> Iterable[Item]:
            listed = client.recorded_outcomes(name, after or 0)
            return takewhile(lambda each: each["number"] <= counts["last"], listed)

        def parse(items: Sequence[Item]) -> Dataset:
            return self._parsed(items, serving.columns)

        self._lessons.update(lessons, counts["examples"] - (counts["unfit"] or 0), parse)
        self._outcomes.update(outcomes, counts["outcomes"], parse)
        saved, files = saved_lessons(serving), self._files
        shuffled = files and files.take(np.random.default_rng(0).permutation(len(files)))
        listed: list[tuple[int, Dataset | None, Any]] = [
            (FILE, shuffled, -np.inf),
            (SAVED, parse(saved) if saved else None, -np.inf),
            (LESSON, self._lessons.parsed, self._lessons.moments),
            (OUTCOME, self._outcomes.parsed, self._outcomes.moments),
        ]
        parts, sources, moments = [], [], []
        for source, part, when in listed:
            if part:
                usable = _usable(part, serving)
                if source in (FILE, SAVED):  # A file may be an export of the server's lessons.
                    gone = {*erased["examples"], *self._lessons.keys}
                    usable &= ~is_erased(part, gone, erased["references"])
                elif source == LESSON:  # One that came meanwhile may have made up the count.
                    usable &= ~is_erased(part, erased["examples"], [])
                kept = np.flatnonzero(usable)
                parts.append(part.take(kept))
                sources.append(np.full(len(kept), source))
                moments.append(np.broadcast_to(when, len(part))[kept])
        if not any(parts):
            raise DataError("there is nothing to train on: give DATA, or teach the model first")
        data = _with_all_weights(merged(parts, serving))
        if self._embeddings:
            self._embeddings.keep(data)
        return _in_order(data, np.concatenate(sources), np.concatenate(moments))

    def varying(self) -> list[Column]:
        """The columns that training left out as constant, and that have varied since."""
        columns = []
        for name, profile in self._constant.items():
            counts = [count for text, count in profile.texts().items() if text]
            if sum(counts) - max(counts, default=0) + profile.uncounted >= _LEAST_VARIED:
                with suppress(DataError):  # stray words, which are for a person to rule on
                    found = guess(name, profile, self._options)
                    if not (found.ignored or why_useless(found.column, profile, leads=False)):
                        columns.append(found.column)
        return columns

    def _parsed(self, items: Sequence[Item], order: list[str]) -> Dataset:
        """A cell that is absent or unreadable is a gap. `order` is that of an array row's cells."""
        schema, side, rows = self._schema, self._side, [each["row"] for each in items]
        if schema.pictures:
            cells, rows = {schema.codecs[0].column.name: rows}, [{}] * len(rows)
        else:
            rows = [[r] if isinstance(r, str) else r for r in rows]  # a bare text is one cell
            rows = [r if isinstance(r, dict) else dict(zip(order, r, strict=False)) for r in rows]
            cells = _rewritten(rows, schema)
        if side.time:
            cells |= _rewritten(rows, Schema((side.time,)))
        if side.group:
            cells[side.group] = [row.get(side.group) for row in rows]
        for name, profile in self._constant.items():
            with suppress(TypeError):  # a list or an object
                profile.add(_objects([row.get(name) for row in rows]), literal=True)

        labels = [each["label"] for each in items]
        columns = [labels] if self._target_schema.task == "classification" else None
        columns = columns or self._target_schema.numbers(labels).T.tolist()
        cells |= dict(zip(self._target_schema.targets, columns, strict=True))
        cells[ID_COLUMN] = [each["id"] for each in items]
        table = Table(list(cells), list(map(_objects, cells.values())), typed=True).starting_at(1)
        schema = schema.with_columns(
            with_categories(each, dict.fromkeys(cells[each.name]))
            if _takes_new_categories(each)
            else each
            for each in schema.columns
        )
        reader = LabelledReader(
            schema, self._target_schema, FileOptions(), replace(side, weight=None)
        )
        data = joined([part for _, part in reader.parts([table], lambda _: None)])
        if side.weight:
            column = Schema((Column(name=side.weight, type="number"),))
            weights = np.array(_rewritten(rows, column)[side.weight], float)
            data = replace(data, weights=np.where(weights >= 0, weights, np.nan))
        references = [each.get("reference") for each in items]
        return replace(data, references=fingerprints(references, self._target_schema))


def saved_lessons(model: Model) -> list[Item]:
    """Those that `learn` taught a model before it was saved. Their rows may not have been kept."""
    lessons, pins = model.state.lessons, model.state.pins
    listed = [*zip(pins.ids, pins.rows, pins.labels, strict=True)] if pins else []
    listed += zip(lessons.ids.array, lessons.rows.array, lessons.labels.array, strict=True)
    return [{"id": id, "row": row, "label": label} for id, row, label in listed]


def merged(parts: Sequence[Dataset], named: Model | None = None) -> Dataset:
    """One dataset, with just the categories and classes that its rows have.

    The classes get the names that they have in the `named` model, and merged ones become one.
    """
    schema, target_schema = parts[0].schema, parts[0].target_schema
    schema = schema.with_columns(_with_own_categories(parts, each) for each in schema.columns)
    parts = [in_schema(part, schema) for part in parts]
    if target_schema.task == "regression":
        return joined(parts)
    names = [
        {code: part.target_schema.classes[code] for code in np.unique(part.labels).tolist()}
        for part in parts
    ]
    if named:
        names = [{code: named.shown_label(each[code]) for code in each} for each in names]
    present = {label for each in names for label in each.values()}
    classes = tuple(sorted(present, key=lambda label: (isinstance(label, str), label)))
    target_schema = replace(target_schema, classes=classes, positive=None, threshold=None)
    recoded = []
    for part, own in zip(parts, names, strict=True):
        codes = np.zeros(part.target_schema.width, np.int64)
        codes[list(own)] = list(map(classes.index, own.values()))
        recoded.append(replace(part, target_schema=target_schema, labels=codes[part.labels]))
    return joined(recoded)


def in_schema(data: Dataset, schema: Schema) -> Dataset:
    """The rows as a schema would have read them that has other categories, or fewer columns."""
    if schema.image:
        return replace(data, schema=schema)
    places = {column.name: at for at, column in enumerate(data.schema.columns)}
    columns = []
    for codec in schema.codecs:
        at = places[codec.column.name]
        values, categories = (
            data.values[:, data.schema.slots[at]],
            data.schema.columns[at].categories,
        )
        if categories != codec.column.categories:
            codes = np.append(codec.read_column(list(categories), 0), [UNSEEN, np.nan])
            values = codes[np.nan_to_num(np.where(values < 0, -2, values), nan=-1).astype(np.int64)]
        columns.append(values)
    return replace(data, schema=schema, values=np.concatenate(columns, axis=1))


def _takes_new_categories(column: Column) -> bool:
    """A new one would have no place among those that the user ordered."""
    return column.type == "category" and not column.in_order


def _with_own_categories(parts: Sequence[Dataset], column: Column) -> Column:
    if not _takes_new_categories(column):
        return column
    counts: dict[str, int] = {}
    for part in parts:
        at = [each.name for each in part.schema.columns].index(column.name)
        values = part.values[:, part.schema.slots[at].start]
        found = np.bincount(values[values >= 0].astype(np.int64)).tolist()
        for text, count in zip(part.schema.columns[at].categories, found, strict=False):
            counts[text] = counts.get(text, 0) + count
    commonest = sorted(filter(counts.get, counts), key=lambda text: (-counts[text], text))
    return with_categories(column.model_copy(update={"categories": ()}), dict.fromkeys(commonest))


def is_erased(data: Dataset, ids: Iterable[str], references: Sequence[int]) -> Array:
    """(rows,): whether each has one of these ids, or of these references' fingerprints."""
    named, ids = np.zeros(len(data), bool), set(ids)
    if data.ids is not None:
        named |= np.array([id in ids for id in data.ids.tolist()])
    return named if data.references is None else named | np.isin(data.references, references)


def _usable(data: Dataset, named: Model) -> Array:
    """(rows,): all but those of a retired class, or without an exposure."""
    kept = np.ones(len(data), bool)
    if classes := data.target_schema.classes:
        retired = [named.names.is_retired(named.shown_label(each)) for each in classes]
        kept &= ~np.array(retired)[data.labels]
    for codec, values in data.schema.by_column(data.values):
        if codec.column.name == named.bundle.settings.get("exposure"):
            kept &= values > 0
    return kept


def _with_all_weights(data: Dataset) -> Dataset:
    """A row without a weight gets the mean of those with its class, or with a like target.

    Weights often say how much a label matters, and one weight for all such rows would undo that.
    """
    if data.weights is None or not (known := ~np.isnan(data.weights)).any():
        return replace(data, weights=None)
    kinds = data.labels
    if data.target_schema.task == "regression":
        kinds = np.quantile(kinds[known, 0], np.arange(1, 10) / 10).searchsorted(kinds[:, 0])
    totals, counts = np.bincount(kinds, np.nan_to_num(data.weights)), np.bincount(kinds, known)
    means = np.where(counts, totals / counts.clip(1), totals.sum() / counts.sum())
    return replace(data, weights=np.where(known, data.weights, means[kinds]))


def _in_order(data: Dataset, sources: Ints, arrived: Floats) -> Rows:
    """By any time column, and then by arrival. A served row without a time takes the latest yet."""
    order, times = np.argsort(arrived, kind="stable"), data.times
    if times is not None:
        latest = np.where(sources[order] == FILE, -np.inf, np.fmax.accumulate(times[order]))
        times[order] = np.where(np.isnan(times[order]), latest, times[order])
        order = order[np.argsort(times[order], kind="stable")]
    data = replace(data, ids=np.full(len(data), "") if data.ids is None else data.ids)
    unordered = int(np.sum(sources == FILE)) if times is None else 0
    return Rows(data.take(order), sources[order], arrived[order], unordered)


def _rewritten(rows: Sequence[Item], schema: Schema) -> dict[str, list[Any]]:
    written = schema.rewritten(rows)
    return {name: [row[name] for row in written] for name in schema.names}


def _objects(cells: Sequence[Any]) -> Array:
    return np.fromiter(cells, object, len(cells))
