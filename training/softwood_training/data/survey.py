"""The first pass over training files: each column's role and type, and the target's task."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from softwood.columns import Column
from softwood.data.cells import MISSING_WORDS, TRUTHS
from softwood.data.dataset import ID_COLUMN, Dataset
from softwood.data.files.matching import common_mark
from softwood.data.files.opening import Source
from softwood.data.files.options import FileOptions, Note, Roles
from softwood.data.files.pictures import LABELS, common_shape, holds_pictures
from softwood.data.files.table import Table
from softwood.data.images import shape_of
from softwood.data.numbers import spelled
from softwood.errors import DataError, LimitError, SettingError, quoted
from softwood.labels import Label, TargetSchema, Task, typed
from softwood.recipe import RecordedFile
from softwood.schema import Schema
from softwood_training import encoders
from softwood_training.data.guessing import (
    Guess,
    Profile,
    guess,
    parsed_order,
    put_in_order,
    refuse_ambiguous_numbers,
    shown_mark,
    why_useless,
    with_categories,
)

MAX_CLASSES = 2000
FEW_CLASSES = 20
"""Whole numbers are taken for classes if they have at most this many distinct values."""
_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?")
PHOTO = "image"
"""The one column of a model that reads photos with an encoder."""


@dataclass
class Survey:
    """The roles that the first table gives the columns, and their profiles over all files."""

    first: Table
    targets: list[str]
    wanted: dict[str, str | None]
    """The other columns, with the type that the user asked for."""
    left_out: dict[str, str]
    """Those of them that are no features, with the reason."""
    orders: dict[str, list[str]]
    """The categories of those that are ordered, from lowest to highest."""
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    reference: str | None = None
    profiles: dict[str, Profile] = field(default_factory=dict)
    taught: dict[str, Profile] = field(default_factory=dict)
    """What exports add. It has no say in a column's type, so that a lesson cannot change one."""
    files: dict[Source, RecordedFile] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, roles: Roles, needs_target: bool) -> "Survey":
        """Give out the roles by the first table. Without `needs_target`, the target is `y`."""

        def named(lists: Sequence[str]) -> list[str]:
            return [table.names[at] for at in table.positions(lists)]

        if not (targets := named(roles.target)):
            if needs_target:
                example = f"--target {quoted(table.names[-1])}"
                raise SettingError(f"--target must name the column to predict, as in {example}")
            targets = [name for name in table.names if name.rstrip("0123456789") == LABELS]
            if not targets:
                raise DataError("it needs an array y of labels")
        weight, group, time, reference = (
            name and table.names[table.position(name)]
            for name in (roles.weight, roles.group, roles.time, roles.reference)
        )
        if group and time:
            raise SettingError("--group and --time cannot both choose the validation rows")
        if time in (*targets, weight) and time:
            raise SettingError(f"--time needs a column of its own, not {quoted(time)}")
        orders = {
            table.names[table.position(name)]: order
            for name, order in map(parsed_order, roles.ordered)
        }
        flags = _flags(
            target=targets,
            weight=[weight] if weight else [],
            group=[group] if group and group != reference else [],
            reference=[reference] if reference else [],
            ignore=[name for name in named(roles.ignore) if name not in (group, reference)],
            categorical=[n for n in named(roles.categorical) if n not in (*targets, *orders)],
            ordered=list(orders),
            numeric=[name for name in named(roles.numeric) if name not in targets],
            text=named(roles.text),
        )
        types = {
            "categorical": "category",
            "ordered": "category",
            "numeric": "number",
            "text": "text",
        }
        others = [name for name in table.names if name not in (*targets, weight, ID_COLUMN)]
        wanted = {} if holds_pictures(table) else {n: types.get(flags.get(n, "")) for n in others}
        reasons = {"ignore": "as asked", "group": "the groups", "reference": "the references"}
        left_out = {
            name: reason
            for name in wanted
            if (
                reason := reasons.get(flags[name])
                if name in flags
                else _why_no_feature(name, table)
            )
        }
        return cls(table, targets, wanted, left_out, orders, weight, group, time, reference)

    @property
    def rows(self) -> int:
        name = self.targets[0]
        return sum(each[name].rows for each in (self.profiles, self.taught) if name in each)

    def add_file(self, path: Source, tables: Iterable[Table], name: str = "") -> None:
        """`name` names any file but the first, for messages."""
        before = self.rows
        for table in tables:
            self._add(table, name)
        if isinstance(path, Path):
            self.files[path] = RecordedFile.of(path, self.rows - before)

    def _add(self, table: Table, file: str) -> None:
        used = (n for n, kind in self.wanted.items() if kind != "text" and n not in self.left_out)
        names = list(dict.fromkeys([*self.targets, *used, *filter(None, [self.time])]))
        taught = table.exported and not self.first.exported
        profiles = self.taught if taught else self.profiles
        for name in names:
            categorical = taught or self.wanted.get(name) == "category"
            profile = profiles.setdefault(name, Profile(categorical, separator=table.separator))
            if (at := table.find(name, names)) is not None:
                cells = table.labels(name) if name in self.targets else table.columns[at]
                profile.add(cells, table.separator is None or table.exported, table.numbers, file)

    def merge(self, other: "Survey") -> None:
        """Take in what a copy of this survey found in other files."""
        self.files |= other.files
        for own, theirs in [(self.profiles, other.profiles), (self.taught, other.taught)]:
            for name, profile in theirs.items():
                own.setdefault(name, Profile(profile.categorical)).merge(profile)

    def target_schema(
        self, task: Task | None, options: FileOptions, as_text: bool = False
    ) -> TargetSchema:
        """Taught labels have no say in the task, and are classes whatever they look like.

        `as_text` keeps labels such as "7" from becoming numbers.
        """
        names = tuple(self.targets)
        first, profile = names[0], self.profiles[names[0]]
        if len(names) > 1 and task == "classification":
            raise DataError("classification takes one target; only regression takes several")
        if len(names) > 1 or (task or _task(first, profile, options)) == "regression":
            for name in names:
                if guess(name, self.profiles[name], options).column.type != "number":
                    raise DataError(f"regression needs numbers, which {quoted(name)} lacks")
            return TargetSchema("regression", names)

        categories = guess(first, profile, options, "category").column.categories
        texts = {*categories, *self.taught_texts(first)} - {""}
        if len(texts) > MAX_CLASSES:
            raise LimitError(
                f"the target {quoted(first)} has {len(texts):,} classes, over the limit of "
                f"{MAX_CLASSES:,}; is it the right column?"
            )
        # JSON's true and false are read as words, and are no text.
        typed_text = self.first.typed and all(
            cell is None or (isinstance(cell, str) and cell not in TRUTHS)
            for cell in profile.counts
        )
        return TargetSchema("classification", names, _classes(texts, as_text or typed_text))

    def taught_texts(self, name: str) -> list[str]:
        counts = self.taught[name].texts() if name in self.taught else {}
        return sorted(counts, key=lambda text: (-counts[text], text))

    def guesses(self, options: FileOptions, keep_all: bool) -> dict[str, Guess]:
        """Of every column that was profiled, but the targets."""
        if not (self.first.typed or self.first.exported):
            self._share_markers()
        mark = options.decimal or common_mark(map(shown_mark, self.profiles.values()))
        unsettled = self.first.separator and not (mark or self.first.exported)
        guesses = {}
        for name, profile in self.profiles.items():
            if name in self.targets:
                continue
            wanted = self.wanted.get(name) or ("number" if keep_all else None)
            found = guess(name, profile, options, wanted, mark)
            # Only a column among others can be there just to number the rows.
            leads = name == self.first.names[0] and len(self.wanted) > 1
            if not (wanted or found.ignored):
                found = replace(found, ignored=why_useless(found.column, profile, leads))
            if found.column.type == "number" and unsettled and not found.ignored:
                refuse_ambiguous_numbers(name, profile)
            if name in self.orders:
                found = replace(found, column=put_in_order(found.column, self.orders[name]))
            if found.column.type == "category":
                column = with_categories(found.column, self.taught_texts(name))
                found = replace(found, column=column)
            guesses[name] = found
        return guesses

    def _share_markers(self) -> None:
        """A workbook that has NA among its numbers means a gap by it in every column."""
        markers = set()
        for profile in self.profiles.values():
            others = [cell for cell in profile.counts if isinstance(cell, str)]
            if len(others) < len(profile.counts) and all(
                cell.strip().casefold() in MISSING_WORDS for cell in others
            ):
                markers |= profile.literal
        for profile in self.profiles.values():
            profile.literal -= markers


def check_target(data: Dataset) -> None:
    """Refuse a target from which nothing can be learned."""
    target_schema = data.target_schema
    if target_schema.classes and len(np.unique(data.labels)) < 2:
        only = quoted(target_schema.classes[data.labels[0]])
        raise DataError(f"the target {quoted(target_schema.targets[0])} has only one class, {only}")
    if not target_schema.classes and not np.ptp(data.labels, axis=0).any():
        raise DataError(f"the target {quoted(target_schema.targets[0])} has only one value")


def decide_schema(first: Table, roles: Roles, guesses: list[Guess], note: Note) -> Schema:
    columns = [each.column for each in guesses if not each.ignored]
    if holds_pictures(first) or roles.photos:
        if roles.text:
            raise SettingError("--text names columns of a table, and these are pictures")
        if not (holds_pictures(first) or PHOTO in first.names):
            raise SettingError("--photos needs a folder of pictures, one subfolder a class")
        if not (roles.photos or roles.encoder):
            pictures = first.columns[0]
            if pictures.ndim > 1:
                return Schema(image=shape_of(pictures))
            return Schema(image=common_shape(pictures.tolist(), roles.image_size))
        if roles.image_size:
            raise SettingError("--image-size does not apply: an encoder has its own size")
        columns = [Column(name=PHOTO, type="photo")]
    elif roles.encoder and not roles.text:
        raise SettingError("--encoder needs --text COL, to say which columns it is to read")
    if not columns:
        reasons = [f"{quoted(e.column.name)} is ignored ({e.reason})" for e in guesses[:5]]
        raise DataError(
            f"no column is left to learn from: {', '.join(reasons) or 'it has only the target'}"
        )
    return with_encoder(columns, roles.encoder, note)


def with_encoder(
    columns: Sequence[Column], name: str | None, note: Note = lambda _: None
) -> Schema:
    """The schema of these columns, in which any text or photo has the encoder of that name."""
    kinds: list[Any] = [column.type for column in columns if column.type in ("text", "photo")]
    if not kinds:
        return Schema(tuple(columns))
    files, description, dimensions = encoders.prepare_encoder(name, kinds[0], note)
    encoder = {"encoder": description, "dimensions": dimensions}
    changed = (each.model_copy(update=encoder) if each.type in kinds else each for each in columns)
    return Schema(tuple(changed), files=files)


def _task(name: str, profile: Profile, options: FileOptions) -> Task:
    try:
        column = guess(name, profile, options).column
    except DataError as error:
        found = str(error).partition(". Correct")[0]
        raise DataError(f"{found}. Give --missing for these, or --task classification") from None
    numbers = column.type == "number" and not _like_classes(profile, column)
    return "regression" if numbers else "classification"


def _classes(texts: Collection[str], as_text: bool) -> tuple[Label, ...]:
    """In order: numbers if all are numbers, truth values if all are, and otherwise text."""
    kinds = {type(typed(text)) for text in texts}
    if as_text or not (kinds <= {int, float} or kinds == {bool}):
        return tuple(sorted(texts))
    return tuple(sorted(set(map(typed, texts)), key=float))


def _like_classes(profile: Profile, column: Column) -> bool:
    counts: Counter[float | None] = Counter()
    for text, count in profile.texts().items():
        if text and text not in column.missing:
            counts[spelled(text, column.decimal)] += count
    rows, kinds = counts.total(), len(counts)
    if profile.overflowed or not all(each is not None and each.is_integer() for each in counts):
        return False
    if kinds <= 2 or (kinds <= FEW_CLASSES and rows >= 3 * kinds):
        return True
    # More are classes only if they are numbered through and about equally common.
    numbered = set(counts) in (set(range(kinds)), set(range(1, kinds + 1)))
    return numbered and min(counts.values()) >= max(5, rows / kinds / 2)


def _flags(**listed: list[str]) -> dict[str, str]:
    """The flag that names each column."""
    flags: dict[str, str] = {}
    for flag, names in listed.items():
        for name in names:
            if flags.setdefault(name, flag) != flag:
                raise SettingError(f"{quoted(name)} cannot be both --{flags[name]} and --{flag}")
    return flags


def _why_no_feature(name: str, table: Table) -> str | None:
    if name in table.index or _INDEX_NAME.fullmatch(name):
        return "a data frame's index"
    own = table.exported and name in (*table.export_columns(), "reference")
    return "the export's own" if own else None
