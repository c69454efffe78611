"""Training files as a dataset, with an account of how each column was read."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from softwood.bundle import Bundle
from softwood.columns import Column, Encoding
from softwood.dataset import ID_COLUMN, Dataset
from softwood.errors import DataError, quoted
from softwood.files.formats.opening import Note, naming, read_tables
from softwood.files.formats.pictures import holds_pictures
from softwood.files.inference.guessing import Guess, guess, with_categories
from softwood.files.inference.schemas import Encoders, decide_schema
from softwood.files.inference.survey import Survey
from softwood.files.inference.targets import check_target
from softwood.files.labelled import LabelledReader, SideColumns, joined
from softwood.files.options import FileOptions, Roles, recorded, restored
from softwood.files.table import Table
from softwood.inputs.codecs import codec_for
from softwood.inputs.images import shape_of
from softwood.labels import Outcome
from softwood.schema import Schema

_NOTE_EVERY = 5.0  # seconds of embedding


@dataclass(frozen=True)
class Training:
    data: Dataset
    guesses: list[Guess]
    """How each column but the targets and the weight was read, in the file's order."""
    weight: str | None
    reading: dict[str, Any]
    """For `Bundle.reading`: the file options and the roles that were given."""


def read_training(
    paths: Sequence[Path],
    options: FileOptions,
    roles: Roles,
    note: Note,
    encoders: Encoders | None = None,
) -> Training:
    """The first file names the columns, and the others must hold those that are used.

    Files are read twice, to decide the columns and then to parse them, so only values are kept.
    """
    files = _Files(paths, options, roles, note)
    with naming(files.name):
        found = files.survey.guesses(options, keep_all=files.is_array)
        outcome = files.survey.outcome(roles.task, options)
        guesses = files.account(found)
        schema = decide_schema(files.survey.first, roles, guesses, encoders)
    return files.parse(schema, outcome, guesses, found)


def read_like(bundle: Bundle, paths: Sequence[Path], options: FileOptions, note: Note) -> Training:
    """Read files as this model's were read, and find categories, classes and ranges anew.

    `options` overrule those of that training.
    """
    reading, schema, classes = bundle.reading or {}, bundle.schema, bundle.outcome.classes
    options = FileOptions(**restored(reading.get("options", {}) | recorded(options)))
    roles = replace(Roles(**restored(reading.get("roles", {}))), target=bundle.outcome.targets)
    files = _Files(paths, options, roles, note, like=schema)
    survey, guesses = files.survey, {}
    with naming(files.name):
        for column in schema.columns:
            column = column.model_copy(update={"encoding": Encoding()})
            if column.type == "category":
                kept = (*options.not_missing, *column.categories)
                known = replace(options, missing=column.missing, not_missing=kept)
                column = guess(column.name, survey.profiles[column.name], known, "category").column
                column = with_categories(column, survey.taught_texts(column.name))
            guesses[column.name] = Guess(column)
        schema = schema.with_columns(each.column for each in guesses.values())
        listed = list(guesses.values())
        if survey.time and survey.time not in guesses:
            guesses[survey.time] = guess(survey.time, survey.profiles[survey.time], options)
        kept = (*options.not_missing, *map(str, classes))
        as_text = any(isinstance(label, str) for label in classes)
        outcome = survey.outcome(bundle.outcome.task, replace(options, not_missing=kept), as_text)
    return files.parse(schema, outcome, listed, guesses)


def with_ranges(data: Dataset, from_files: bool = False) -> Dataset:
    """The dataset, with each column's range and typical value, or the pixels', in its schema."""
    if not (image := data.schema.image):
        columns = (codec.summarised(values) for codec, values in data.schema.by_column(data.values))
        return replace(data, schema=data.schema.with_columns(columns))
    # Taught pictures may hold any number, so the others say what black and white are.
    joins = data.ids is not None and 0 < np.count_nonzero(data.ids == "") < len(data)
    originals = data.values[data.ids == ""] if joins else data.values
    found = shape_of(originals.reshape(-1, *image.shape))
    found = image.model_copy(update={"background": found.background}) if from_files else found
    if data.ids is not None:
        span = found.high - found.low
        data = replace(data, values=data.values.clip(found.low - span, found.high + span))
    return replace(data, schema=Schema(image=found))


class _Files:
    """The training files, surveyed and ready to be parsed."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: FileOptions,
        roles: Roles,
        note: Note,
        like: Schema | None = None,
    ) -> None:
        self._paths, self._options, self._roles, self._note = paths, options, roles, note
        self._like = like
        self.name = Path(" and ".join(map(str, paths)))
        self.is_array = paths[0].suffix.lower() == ".npz" and not paths[0].is_dir()
        self._expected = [
            n.strip() for listed in roles.target for n in [listed, *listed.split(",")]
        ]
        with naming(paths[0]):
            opened = read_tables(paths[0], options, self._expected, note)
            self.survey = self._surveyor(next(opened))
        for at, path in enumerate(paths):
            with naming(path):
                tables = read_tables(path, options, self._expected, note)
                for table in tables if at else chain([self.survey.first], opened):
                    self.survey.add(table)
        if not self.survey.profiles[self.survey.targets[0]].rows:
            raise DataError(f"{paths[0]}: it has a header, but no rows")

    def _surveyor(self, first: Table) -> Survey:
        roles, like = self._roles, self._like
        if like is None:
            pictures = holds_pictures(first) or bool(roles.photos)
            survey = Survey.of(first, roles, needs_target=not (self.is_array or pictures))
            return replace(survey, wanted={}) if pictures else survey
        # An export by itself has none of the columns that weigh and split rows.
        side: dict[str, Any] = {
            role: name
            for role in ("weight", "group", "time")
            if (name := getattr(roles, role)) and not (first.exported and first.find(name) is None)
        }
        survey = Survey.of(first, Roles(target=roles.target, **side), needs_target=True)
        wanted: dict[str, str | None] = {
            column.name: column.type for column in like.columns if column.type == "category"
        }
        return replace(survey, wanted=wanted, left_out={}, targets=list(roles.target))

    def account(self, found: Mapping[str, Guess]) -> list[Guess]:
        """A guess for each of the first file's columns that could be a feature."""
        survey = self.survey
        return [
            Guess.left_out(name, survey.left_out[name])
            if name in survey.left_out
            else found.get(name) or Guess(Column(name=name, type="text"))
            for name in survey.wanted
        ]

    def parse(
        self, schema: Schema, outcome: Outcome, guesses: list[Guess], found: Mapping[str, Guess]
    ) -> Training:
        survey, options = self.survey, self._options
        timed = found[survey.time].column if survey.time else None
        side = SideColumns(survey.weight, survey.group, timed)
        if side.time and not codec_for(side.time).ordered:
            raise DataError(f"--time needs dates or numbers, which {quoted(survey.time)} lacks")
        parts: list[Dataset] = []
        for path in self._paths:
            with naming(path):
                reader = LabelledReader(schema, outcome, options, side)
                numeric = reader.inputs.numeric
                again = read_tables(path, options, self._expected, lambda _: None, numeric)
                read = (part for _, part in reader.parts(again, self._note))
                parts += self._noted(read, sum(map(len, parts))) if schema.encoded else read
                if path == self._paths[0]:  # an export may well be empty
                    reader.require_rows()
                outcome = reader.outcome
        with naming(self.name):
            data = _once_each(joined(parts), self._note)
            check_target(data)
            data = with_ranges(data, self._paths[0].is_dir() or bool(self._like))
        named = {"weight": survey.weight, "group": survey.group, "time": survey.time}
        roles = recorded(self._roles) | {role: name for role, name in named.items() if name}
        return Training(
            data, guesses, survey.weight, {"options": recorded(options), "roles": roles}
        )

    def _noted(self, parts: Iterator[Dataset], done: int) -> Iterator[Dataset]:
        self._note(f"Embedding {self.survey.rows - done:,} rows.")
        noted = time.monotonic()
        for part in parts:
            done += len(part)
            if time.monotonic() > noted + _NOTE_EVERY:
                self._note(f"Embedded {done:,} of {self.survey.rows:,} rows.")
                noted = time.monotonic()
            yield part


def _once_each(data: Dataset, note: Note) -> Dataset:
    """Two exports overlap, and an example that is in both must not count twice."""
    if data.ids is None:
        return data
    last = {name: row for row, name in enumerate(data.ids.tolist())}
    kept = np.union1d(np.flatnonzero(data.ids == ""), list(last.values())).astype(int)
    if len(kept) < len(data):
        note(f"Dropped {len(data) - len(kept):,} rows whose {ID_COLUMN} comes again later.")
    return data.take(kept)
