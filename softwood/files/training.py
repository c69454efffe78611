"""Training files as a dataset, with an account of how each column was read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from softwood.arrays import Array
from softwood.dataset import ID_COLUMN, Dataset
from softwood.errors import DataError, SettingError, quoted
from softwood.files.formats.opening import Note, naming, read_tables
from softwood.files.formats.pictures import LABELS, common_shape, holds_pictures
from softwood.files.inference.guessing import Guess, Wanted, guess, uselessness
from softwood.files.inference.profile import Profile
from softwood.files.inference.targets import check_target, decide_outcome
from softwood.files.labelled import LabelledReader, joined
from softwood.files.options import FileOptions, Roles
from softwood.files.table import Table
from softwood.inputs.cells import text_of
from softwood.inputs.images import shape_of
from softwood.schema import Schema


@dataclass(frozen=True)
class Training:
    data: Dataset
    guesses: list[Guess]
    """How each column but the targets and the weight was read, in the file's order."""
    weight: str | None


@dataclass
class _Survey:
    """The first file's columns by role, and what all the files hold in them."""

    targets: list[str]
    weight: str | None
    wanted: dict[str, Wanted]
    """The other columns, with the type that the user asked for."""
    left_out: set[str]
    first: Table
    profiles: dict[str, Profile] = field(default_factory=dict)
    taught: set[str] = field(default_factory=set)
    """Labels that came in an export, where even "NA" is a class."""

    def add(self, table: Table) -> None:
        names = [*self.targets, *(name for name in self.wanted if name not in self.left_out)]
        for name in names:
            profile = self.profiles.setdefault(name, Profile(self.wanted.get(name) == "category"))
            if (at := table.find(name, names)) is not None:
                profile.add(table.columns[at])
                if name in self.targets and ID_COLUMN in table.names:
                    self.taught.update(map(text_of, table.columns[at]))


def read_training(
    paths: Sequence[Path], options: FileOptions, roles: Roles, note: Note
) -> Training:
    """The first file names the columns, and the others must hold those that are used.

    Files are read twice, to decide the columns and then to parse them, so only values are kept.
    """
    expected = [name.strip() for listed in roles.target for name in [listed, *listed.split(",")]]

    def tables(path: Path) -> Iterator[Table]:
        return read_tables(path, options, expected, note)

    with naming(paths[0]):
        opened = tables(paths[0])
        survey = _assign_roles(next(opened), roles, paths[0])
    for at, path in enumerate(paths):
        with naming(path):
            for table in tables(path) if at else chain([survey.first], opened):
                survey.add(table)

    everything = Path(" and ".join(map(str, paths)))
    with naming(everything):
        targets = {name: survey.profiles[name] for name in survey.targets}
        if not targets[survey.targets[0]].rows:
            raise DataError("it has a header, but no rows")
        outcome = decide_outcome(targets, roles.task, options, survey.first.typed, survey.taught)
        guesses = _guesses(survey, options, keep_all=_is_array(paths[0]))
        schema = _schema(survey.first, guesses, roles.image_size)

    parts: list[Dataset] = []
    for path in paths:
        with naming(path):
            reader = LabelledReader(schema, outcome, options, survey.weight)
            again = read_tables(path, options, expected, lambda _: None, reader.inputs.numeric)
            parts += [part for _, part in reader.parts(again, note)]
            if path == paths[0]:  # an export may well be empty
                reader.require_rows()
            outcome = reader.outcome
    with naming(everything):
        data = _once_each(joined(parts), note)
        check_target(data)
        return Training(with_ranges(data, paths[0].is_dir()), guesses, survey.weight)


def with_ranges(data: Dataset, from_files: bool = False) -> Dataset:
    """The dataset, with each column's range and typical value, or the pixels', in its schema."""
    if image := data.schema.image:
        found = shape_of(data.values.reshape(len(data), *image.shape))
        found = image.model_copy(update={"background": found.background}) if from_files else found
        return replace(data, schema=Schema(image=found))
    columns = (codec.summarised(values) for codec, values in data.schema.by_column(data.values))
    return replace(data, schema=data.schema.with_columns(columns))


def _is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _assign_roles(table: Table, roles: Roles, path: Path) -> _Survey:
    def named(lists: Sequence[str]) -> list[str]:
        return [table.names[at] for at in table.positions(lists)]

    if not roles.target and (_is_array(path) or holds_pictures(table)):
        targets = [name for name in table.names if name.rstrip("0123456789") == LABELS]
        if not targets:
            raise DataError("it needs an array y of labels")
    elif not (targets := named(roles.target)):
        raise SettingError(
            f"--target must name the column to predict, as in --target {quoted(table.names[-1])}"
        )
    weight = None if roles.weight is None else table.names[table.position(roles.weight)]
    listed = {
        "--target": targets,
        "--weight": [weight] if weight else [],
        "--ignore": named(roles.ignore),
        "--categorical": [name for name in named(roles.categorical) if name not in targets],
        "--numeric": [name for name in named(roles.numeric) if name not in targets],
    }
    flags: dict[str, str] = {}
    for flag, names in listed.items():
        for name in names:
            if flags.setdefault(name, flag) != flag:
                raise SettingError(f"{quoted(name)} cannot be both {flags[name]} and {flag}")
    types: dict[str | None, Wanted] = {"--categorical": "category", "--numeric": "number"}
    others = [name for name in table.names if name not in (*targets, weight, ID_COLUMN)]
    wanted = {} if holds_pictures(table) else {name: types.get(flags.get(name)) for name in others}
    return _Survey(targets, weight, wanted, set(listed["--ignore"]), table)


def _guesses(survey: _Survey, options: FileOptions, keep_all: bool) -> list[Guess]:
    guesses = []
    for name, wanted in survey.wanted.items():
        if name in survey.left_out:
            guesses.append(Guess.left_out(name, "as asked"))
            continue
        profile = survey.profiles[name]
        found = guess(name, profile, options, "number" if keep_all and not wanted else wanted)
        # Only a column among others can be there just to number the rows.
        leads = name == survey.first.names[0] and len(survey.wanted) > 1
        if not (wanted or keep_all or found.ignored):
            found = replace(found, ignored=uselessness(found.column, profile, leads))
        guesses.append(found)
    return guesses


def _schema(first: Table, guesses: list[Guess], side: int | None) -> Schema:
    if holds_pictures(first):
        pictures: Array = first.columns[0]
        files = pictures.ndim == 1
        return Schema(image=common_shape(pictures.tolist(), side) if files else shape_of(pictures))
    if columns := tuple(each.column for each in guesses if not each.ignored):
        return Schema(columns)
    reasons = [f"{quoted(each.column.name)} is ignored ({each.ignored})" for each in guesses[:5]]
    raise DataError(
        f"no column is left to learn from: {', '.join(reasons) or 'it has only the target'}"
    )


def _once_each(data: Dataset, note: Note) -> Dataset:
    """Two exports overlap, and an example that is in both must not count twice."""
    if data.ids is None:
        return data
    last = {name: row for row, name in enumerate(data.ids.tolist())}
    kept = np.union1d(np.flatnonzero(data.ids == ""), list(last.values())).astype(int)
    if len(kept) < len(data):
        note(f"Dropped {len(data) - len(kept):,} rows whose {ID_COLUMN} comes again later.")
    return data.take(kept)
