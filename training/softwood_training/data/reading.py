"""Training files as a dataset: surveyed once to decide the columns, and then parsed."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from softwood.bundle import Bundle
from softwood.columns import Column, Encoding
from softwood.data.codecs import codec_for
from softwood.data.dataset import ID_COLUMN, Dataset
from softwood.data.files.opening import Source, files_under, naming, read_tables, suffix_of
from softwood.data.files.options import FileOptions, Note, Roles
from softwood.data.files.pictures import holds_pictures
from softwood.data.files.reading import LabelledReader, SideColumns, joined
from softwood.data.files.table import Table
from softwood.data.images import shape_of
from softwood.errors import DataError, quoted
from softwood.labels import TargetSchema
from softwood.recipe import Recipe
from softwood.schema import Schema
from softwood_training.data.guessing import Guess, guess, with_categories
from softwood_training.data.survey import Survey, check_target, decide_schema

_NOTE_EVERY = 5.0  # seconds of embedding
_NAMED = 3  # files, in a message


@dataclass(frozen=True)
class Training:
    data: Dataset
    guesses: list[Guess]
    """How each column but the targets and the weight was read, in the file's order."""
    recipe: Recipe
    """Which files were read, and how. Training adds its settings."""
    side: SideColumns


@dataclass(frozen=True)
class Plan:
    """What the survey decided, by which any process can parse its share of the files."""

    name: str
    """Of all the files, for messages."""
    rows: int
    """In all the files, with or without a target."""
    schema: Schema
    target_schema: TargetSchema
    side: SideColumns
    options: FileOptions
    expected: list[str]
    guesses: list[Guess]
    recipe: Recipe
    from_files: bool
    """Whether pictures came as files, whose pixels go from 0 to 255."""
    required: Source | None
    """A file that must have labelled rows. An export, or a part of a folder, may have none."""

    def parts(self, paths: Sequence[Source], note: Note) -> Iterator[Dataset]:
        """The labelled rows of some of the files, block by block."""
        target_schema = self.target_schema
        for path in paths:
            with naming(path):
                reader = LabelledReader(self.schema, target_schema, self.options, self.side)
                numeric = reader.inputs.numeric
                tables = read_tables(path, self.options, self.expected, lambda _: None, numeric)
                yield from (part for _, part in reader.parts(tables, note))
                if path == self.required:
                    reader.require_rows()
                target_schema = reader.target_schema

    def read(self, paths: Sequence[Source], note: Note) -> Training:
        """With every row in memory."""
        parts = self.parts(paths, note)
        return self.training(
            list(self._with_progress(parts, note) if self.schema.encoded else parts), note
        )

    def training(self, parts: Sequence[Dataset], note: Note) -> Training:
        with naming(self.name):
            data = _without_repeated_ids(joined(parts), note)
            if not len(data):
                raise DataError("it has no row with a target")
            if data.weights is not None and not data.weights.any():
                raise DataError("every row's weight is 0")
            check_target(data)
            data = with_ranges(data, self.from_files)
        return Training(data, self.guesses, self.recipe, self.side)

    def _with_progress(self, parts: Iterator[Dataset], note: Note) -> Iterator[Dataset]:
        note(f"Embedding {self.rows:,} rows.")
        done, noted = 0, time.monotonic()
        for part in parts:
            done += len(part)
            if time.monotonic() > noted + _NOTE_EVERY:
                note(f"Embedded {done:,} of {self.rows:,} rows.")
                noted = time.monotonic()
            yield part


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


def _without_repeated_ids(data: Dataset, note: Note) -> Dataset:
    """Two exports overlap, and an example that is in both must not count twice."""
    if data.ids is None:
        return data
    last = {name: row for row, name in enumerate(data.ids.tolist())}
    kept = np.union1d(np.flatnonzero(data.ids == ""), list(last.values())).astype(int)
    if len(kept) < len(data):
        note(f"Dropped {len(data) - len(kept):,} rows whose {ID_COLUMN} comes again later.")
    return data.take(kept)


def read_training(
    paths: Sequence[Source], options: FileOptions, roles: Roles, note: Note
) -> Training:
    """The first file names the columns, and the others must hold those that are used.

    Files are read twice, to decide the columns and then to parse them, so only values are kept.
    """
    return TrainingFiles(paths, options, roles, note).read()


def read_like(
    bundle: Bundle, paths: Sequence[Source], options: FileOptions, note: Note
) -> Training:
    """Read files as this model's were read, and find categories, classes and ranges anew.

    `options` overrule those of that training.
    """
    recipe, schema, classes = bundle.recipe, bundle.schema, bundle.target_schema.classes
    options = TypeAdapter(FileOptions).validate_python(recipe.options | _given(options))
    roles = TypeAdapter(Roles).validate_python(recipe.roles)
    roles = replace(roles, target=bundle.target_schema.targets)
    schema = schema.in_time_zone(options.time_zone) if options.time_zone else schema
    files = TrainingFiles(paths, options, roles, note, like=schema)
    files.look_at(files.paths[1:])
    survey, guesses = files.require_rows(), {}
    with naming(files.name):
        for column in schema.columns:
            column = column.model_copy(update={"encoding": Encoding()})
            if column.type == "category" and not column.in_order:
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
        target_schema = survey.target_schema(
            bundle.target_schema.task, replace(options, not_missing=kept), as_text
        )
    return files.planned(schema, target_schema, listed, guesses).read(files.paths, note)


class TrainingFiles:
    """The first pass over training files, which ends in a plan for the second."""

    def __init__(
        self,
        paths: Sequence[Source],
        options: FileOptions,
        roles: Roles,
        note: Note,
        like: Schema | None = None,
    ) -> None:
        # A path that stands for no others stays, so that reading it says what is wrong.
        self.paths: list[Source] = []
        for path in paths:
            found: Sequence[Source] = files_under(path, note)
            self.paths += found or [path]
        self._options, self._roles, self._note, self._like = options, roles, note, like
        more = f" and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else ""
        self.name = " and ".join(map(str, paths[:_NAMED])) + more
        first = self.paths[0]
        self._named = first if first in paths else None
        self._is_folder = isinstance(first, Path) and first.is_dir()
        self.is_array = suffix_of(first) == ".npz" and not self._is_folder
        self._expected = [
            n.strip() for listed in roles.target for n in [listed, *listed.split(",")]
        ]
        if not self._named and isinstance(first, Path) and "=" in first.parent.name:
            note(f"A folder's name, such as {quoted(first.parent.name)}, is not read as a column.")
        with naming(first):
            self._opened = read_tables(first, options, self._expected, note)
            self.survey = self._blank_survey(next(self._opened))

    def read(self) -> Training:
        """Both passes in this process, with every row in memory."""
        self.look_at(self.paths[1:])
        return self.plan().read(self.paths, self._note)

    def look_at(self, others: Sequence[Source]) -> None:
        """Survey the first file, and these."""
        with naming(self.paths[0]):
            self.survey.add_file(self.paths[0], chain([self.survey.first], self._opened))
        self.surveyor()(others)

    def surveyor(self) -> Callable[[Sequence[Source]], Survey]:
        """Surveys further files. Another process may be sent it, and its result be merged."""
        return partial(_survey_files, self.survey, self._options, self._expected, self._note)

    def plan(self) -> Plan:
        survey = self.require_rows()
        with naming(self.name):
            found = survey.guesses(self._options, keep_all=self.is_array)
            target_schema = survey.target_schema(self._roles.task, self._options)
            guesses = [
                Guess.left_out(name, survey.left_out[name])
                if name in survey.left_out
                else found.get(name) or Guess(Column(name=name, type="text"))
                for name in survey.wanted
            ]
            schema = decide_schema(survey.first, self._roles, guesses, self._note)
            schema = replace(schema, reference=survey.reference)
        return self.planned(schema, target_schema, guesses, found)

    def require_rows(self) -> Survey:
        if not self.survey.profiles[self.survey.targets[0]].rows:
            raise DataError(f"{self.paths[0]}: it has a header, but no rows")
        return self.survey

    def _blank_survey(self, first: Table) -> Survey:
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

    def planned(
        self,
        schema: Schema,
        target_schema: TargetSchema,
        guesses: list[Guess],
        found: Mapping[str, Guess],
    ) -> Plan:
        survey, options = self.survey, self._options
        if repeated := survey.first.repeated:
            example = min(repeated)
            self._note(f"Repeated column names are numbered, as in {quoted(f'{example}.1')}.")
            schema = schema.with_columns(
                each.model_copy(update={"repeated": each.name in repeated})
                for each in schema.columns
            )
        timed = found[survey.time].column if survey.time else None
        side = SideColumns(survey.weight, survey.group, timed)
        if side.time and not codec_for(side.time).ordered:
            raise DataError(f"--time needs dates or numbers, which {quoted(survey.time)} lacks")
        # Files that only another rank sees come last.
        listed = dict.fromkeys([*self.paths, *survey.files])
        named = {"weight": survey.weight, "group": survey.group, "time": survey.time}
        roles = _given(self._roles) | {role: name for role, name in named.items() if name}
        return Plan(
            name=self.name,
            rows=survey.rows,
            schema=schema,
            target_schema=target_schema,
            side=side,
            options=options,
            expected=self._expected,
            guesses=guesses,
            recipe=Recipe(
                options=_given(options),
                roles=roles,
                constant=tuple(
                    e.column.name for e in guesses if e.ignored in ("constant", "empty")
                ),
                files=tuple(survey.files[path] for path in listed if path in survey.files),
            ),
            from_files=self._is_folder or bool(self._like),
            required=None if self._like else self._named,
        )


def _survey_files(
    survey: Survey, options: FileOptions, expected: list[str], note: Note, paths: Sequence[Source]
) -> Survey:
    for path in paths:
        with naming(path):
            survey.add_file(path, read_tables(path, options, expected, note), str(path))
    return survey


def _given(options: FileOptions | Roles) -> dict[str, Any]:
    """The fields that differ from the defaults, fit for JSON."""
    adapter: TypeAdapter[Any] = TypeAdapter(type(options))
    return dict(adapter.dump_python(options, mode="json", exclude_defaults=True))
