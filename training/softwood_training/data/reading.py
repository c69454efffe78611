"""Training files as a dataset: surveyed once to decide the columns, and then parsed."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from softwood.bundle import Bundle
from softwood.columns import Encoding
from softwood.data.codecs import codec_for
from softwood.data.dataset import ID_COLUMN, Dataset
from softwood.data.files.opening import Source, naming, read_tables
from softwood.data.files.options import FileOptions, Note, Roles
from softwood.data.files.reading import LabelledReader, SideColumns, joined, require_rows
from softwood.data.images import shape_of
from softwood.errors import DataError, quoted
from softwood.labels import TargetSchema
from softwood.recipe import Recipe
from softwood.schema import Schema
from softwood_training.data.guessing import Guess, guess
from softwood_training.data.survey import Survey

_NOTE_EVERY = 5.0  # seconds of embedding


@dataclass(frozen=True)
class Training:
    data: Dataset
    guesses: list[Guess]
    """How each column but the targets and the weight was read, in the file's order."""
    recipe: Recipe
    """Which files were read, and how. Training adds its settings."""
    side: SideColumns


def read_training(
    paths: Sequence[Source], options: FileOptions, roles: Roles, note: Note
) -> Training:
    """The first file names the columns, and the others must hold those that are used.

    Files are read twice, to decide the columns and then to parse them, so only values are kept.
    """
    return read_whole(Survey(paths, options, roles, note))


def read_like(
    bundle: Bundle, paths: Sequence[Source], options: FileOptions, note: Note
) -> Training:
    """Read files as this model's were read, and find categories, classes and ranges anew.

    `options` overrule those of that training.
    """
    options = TypeAdapter(FileOptions).validate_python(bundle.recipe.options | _given(options))
    roles = TypeAdapter(Roles).validate_python(bundle.recipe.roles)
    roles = replace(roles, target=bundle.target_schema.targets)
    return read_whole(Survey(paths, options, roles, note, bundle.schema), bundle)


def read_whole(survey: Survey, like: Bundle | None = None) -> Training:
    """Both passes in this process, with every row in memory."""
    plan = Plan(survey.add(survey.paths), like)
    parts, done, noted = [], 0, time.monotonic()
    if plan.schema.encoded:
        plan.note(f"Embedding {plan.rows:,} rows.")
    for part in plan.parts(survey.paths):
        parts.append(part)
        done += len(part)
        if plan.schema.encoded and time.monotonic() > noted + _NOTE_EVERY:
            plan.note(f"Embedded {done:,} of {plan.rows:,} rows.")
            noted = time.monotonic()
    return plan.training(parts)


class Plan:
    """What a survey decided, by which any process can parse its share of the files."""

    schema: Schema
    target_schema: TargetSchema

    def __init__(self, survey: Survey, like: Bundle | None = None) -> None:
        self.rows, self.note = survey.rows, survey.note
        self._name, self._options, self._expected = survey.name, survey.options, survey.expected
        self._from_files = survey.is_folder or like is not None
        # An export, or a part of a folder, may have no labelled rows.
        self._required = survey.paths[0] if survey.names_first and not like else None
        if not survey.profiles[survey.targets[0]].rows:
            raise DataError(f"{survey.paths[0]}: it has a header, but no rows")
        with naming(survey.name):
            guesses = self._follow(survey, like) if like else self._decide(survey)
            self._guesses, timed = list(guesses.values()), None
            if name := survey.time:
                timed = (
                    guesses.get(name) or guess(name, survey.profiles[name], self._options)
                ).column
        if timed and not codec_for(timed).ordered:
            raise DataError(f"--time needs dates or numbers, which {quoted(survey.time)} lacks")
        self.side = SideColumns(survey.weight, survey.group, timed)
        if repeated := survey.first.repeated:
            self.note(f"Repeated column names are numbered, as in {quoted(f'{min(repeated)}.1')}.")
            self.schema = self.schema.with_columns(
                each.model_copy(update={"repeated": each.name in repeated})
                for each in self.schema.columns
            )
        named = {"weight": survey.weight, "group": survey.group, "time": survey.time}
        self._recipe = Recipe(
            options=_given(survey.options),
            roles=_given(survey.roles) | {role: name for role, name in named.items() if name},
            constant=tuple(n for n, e in guesses.items() if e.ignored in ("constant", "empty")),
            # In the order given. Files that only another rank sees come last.
            files=tuple(filter(None, (dict.fromkeys(survey.paths) | survey.files).values())),
        )

    def _decide(self, survey: Survey) -> dict[str, Guess]:
        guesses = survey.guesses()
        self.target_schema = survey.target_schema(survey.roles.task)
        self.schema = replace(survey.schema(guesses.values()), reference=survey.reference)
        return guesses

    def _follow(self, survey: Survey, like: Bundle) -> dict[str, Guess]:
        zone, trained = self._options.time_zone, like.target_schema
        schema = like.schema.in_time_zone(zone) if zone else like.schema
        plain = (each.model_copy(update={"encoding": Encoding()}) for each in schema.columns)
        self.schema = schema.with_columns(map(survey.with_new_categories, plain))
        self.target_schema = survey.target_schema(trained.task, trained.classes)
        return {column.name: Guess(column) for column in self.schema.columns}

    def parts(self, paths: Sequence[Source]) -> Iterator[Dataset]:
        """The labelled rows of some of the files, block by block."""
        target_schema = self.target_schema
        for path in paths:
            with naming(path):
                reader = LabelledReader(self.schema, target_schema, self._options, self.side)
                numeric = reader.matcher.numeric
                tables = read_tables(path, self._options, self._expected, lambda _: None, numeric)
                yield from (part for _, part in reader.parts(tables, self.note))
                if path == self._required:
                    require_rows(reader.rows, reader.weight)
                target_schema = reader.target_schema

    def training(self, parts: Sequence[Dataset]) -> Training:
        with naming(self._name):
            data = _without_repeated_ids(joined(parts), self.note)
            require_rows(len(data), data.weight)
            classes, name = data.target_schema.classes, quoted(data.target_schema.targets[0])
            if not np.ptp(data.labels, axis=0).any():
                only = f"class, {quoted(classes[data.labels[0]])}" if classes else "value"
                raise DataError(f"the target {name} has only one {only}")
            data = with_ranges(data, self._from_files)
        return Training(data, self._guesses, self._recipe, self.side)


def with_ranges(data: Dataset, from_files: bool = False) -> Dataset:
    """The dataset, with each column's range and typical value, or the pixels', in its schema.

    `from_files` says that pictures came as files, whose pixels go from 0 to 255.
    """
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


def _given(options: FileOptions | Roles) -> dict[str, Any]:
    """The fields that differ from the defaults, fit for JSON."""
    adapter: TypeAdapter[Any] = TypeAdapter(type(options))
    return dict(adapter.dump_python(options, mode="json", exclude_defaults=True))
