"""The first pass over training files: each column's role and type, and the target's task."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from softwood.columns import Column
from softwood.data.cells import MISSING_WORDS, TRUTHS
from softwood.data.dataset import ID_COLUMN
from softwood.data.files.matching import common_mark
from softwood.data.files.opening import Source, files_under, naming, read_tables, suffix_of
from softwood.data.files.options import FileOptions, Note, Roles
from softwood.data.files.table import LABELS, Nested, Table
from softwood.data.images import common_shape, shape_of
from softwood.data.numbers import is_number, spelled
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
_TYPES = {"categorical": "category", "ordered": "category", "numeric": "number", "text": "text"}
_LEFT_OUT = {"ignore": "as asked", "group": "the groups", "reference": "the references"}
_NAMED = 3  # files, in a message


class Survey:
    """The roles that the first table gives the columns, and their profiles over all files.

    Another process may be sent a copy, to `add` its own files to, which is then merged.
    """

    def __init__(
        self,
        paths: Sequence[Source],
        options: FileOptions,
        roles: Roles,
        note: Note,
        like: Schema | None = None,
    ) -> None:
        """With `like`, the columns are that model's, and only their categories are looked for."""
        self.options, self.roles, self.note = options, roles, note
        # A path that stands for no others stays, so that reading it says what is wrong.
        self.paths: list[Source] = []
        for path in paths:
            self.paths += [*files_under(path, note)] or [path]
        more = f" and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else ""
        self.name = " and ".join(map(str, paths[:_NAMED])) + more
        targets = [name.strip() for listed in roles.target for name in [listed, *listed.split(",")]]
        self.expected = [name for name in targets if like or not is_number(name)]  # not positions
        self.profiles: dict[str, Profile] = {}
        self.taught: dict[str, Profile] = {}
        """What exports add. It has no say in a column's type, so a lesson cannot change one."""
        self.files: dict[Source, RecordedFile] = {}
        self._pictures: list[Path] = []

        for path in self.paths:
            if isinstance(path, Path) and (path.is_fifo() or path.is_char_device()):
                raise DataError(f"{path}: training reads its files twice, so it cannot take a pipe")
        path = self.paths[0]
        self.is_folder = isinstance(path, Path) and path.is_dir()
        self.is_array = suffix_of(path) == ".npz" and not self.is_folder
        self.names_first = path in paths
        """Whether the user named the first file, and no folder or pattern that holds it."""
        if not self.names_first and isinstance(path, Path) and "=" in path.parent.name:
            note(f"A folder's name, such as {quoted(path.parent.name)}, is not read as a column.")
        with naming(path):
            tables = read_tables(path, options, self.expected, note)
            self.first = next(tables)
            self._opened: Iterator[Table] | None = chain([self.first], tables)
            self._give_roles(like)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def _give_roles(self, like: Schema | None) -> None:
        table, roles = self.first, self.roles
        pictures = table.pictures or bool(roles.photos)

        def named(lists: Sequence[str]) -> list[str]:
            return [table.names[at] for at in table.positions(lists)]

        def one(name: str | None) -> str | None:
            # An export by itself has none of the columns that weigh and split rows.
            if not name or (like and table.exported and table.find(name) is None):
                return None
            return table.names[table.position(name)]

        self.targets = targets = named(roles.target) or self._default_targets(pictures)
        self.weight, self.group, self.time = map(one, (roles.weight, roles.group, roles.time))
        self.reference = like.reference if like else one(roles.reference)
        if self.group and self.time:
            raise SettingError("--group and --time cannot both choose the validation rows")
        if self.time and self.time in (*targets, self.weight):
            raise SettingError(f"--time needs a column of its own, not {quoted(self.time)}")
        self.left_out: dict[str, str] = {}
        """The columns that are no features, with the reason."""
        self.wanted: dict[str, str | None] = {}
        """All but the targets and the weight, with the type that the user asked for."""
        if like:
            self.targets = list(roles.target)
            self.wanted = {each.name: each.type for each in like.columns if each.type == "category"}
            return
        orders = map(parsed_order, roles.ordered)
        self._orders = {table.names[table.position(name)]: order for name, order in orders}
        flags = _flags(
            target=targets,
            weight=[self.weight],
            group=[self.group] if self.group != self.reference else [],
            reference=[self.reference],
            ignore=[n for n in named(roles.ignore) if n not in (self.group, self.reference)],
            categorical=[n for n in named(roles.categorical) if n not in (*targets, *self._orders)],
            ordered=list(self._orders),
            numeric=[name for name in named(roles.numeric) if name not in targets],
            text=named(roles.text),
        )
        for name in () if pictures else table.names:
            if (flag := flags.get(name, "")) not in ("target", "weight") and name != ID_COLUMN:
                self.wanted[name] = _TYPES.get(flag)
                if reason := _LEFT_OUT.get(flag) if flag else _why_no_feature(name, table):
                    self.left_out[name] = reason

    def _default_targets(self, pictures: bool) -> list[str]:
        names = self.first.names
        if not (self.is_array or pictures):
            example = f"--target {quoted(names[-1])}"
            raise SettingError(f"--target must name the column to predict, as in {example}")
        if not (targets := [name for name in names if name.rstrip("0123456789") == LABELS]):
            raise DataError("it needs an array y of labels")
        return targets

    @property
    def rows(self) -> int:
        name = self.targets[0]
        return sum(each[name].rows for each in (self.profiles, self.taught) if name in each)

    def add(self, paths: Sequence[Source]) -> "Survey":
        """In the process that began the survey, these start with its first file."""
        for path in paths:
            opened, self._opened, before = self._opened, None, self.rows
            with naming(path):
                for table in opened or read_tables(path, self.options, self.expected, self.note):
                    self._add(table, "" if opened else str(path))
            if isinstance(path, Path):
                self.files[path] = RecordedFile.of(path, self.rows - before)
        return self

    def _add(self, table: Table, file: str) -> None:
        used = (n for n, kind in self.wanted.items() if kind != "text" and n not in self.left_out)
        names = dict.fromkeys([*self.targets, *used, *filter(None, [self.time])])
        taught = table.exported and not self.first.exported
        profiles = self.taught if taught else self.profiles
        literal = table.separator is None or table.exported
        if table.pictures and table.columns[0].ndim == 1:
            self._pictures += table.columns[0].tolist()
        for name in names:
            categorical = taught or self.wanted.get(name) == "category"
            profile = profiles.setdefault(name, Profile(categorical, separator=table.separator))
            if (at := table.find(name, names)) is not None:
                cells = table.labels(name) if name in self.targets else table.columns[at]
                profile.add(cells, literal, table.numbers, file)

    def merge(self, other: "Survey") -> None:
        """Take in what a copy of this survey found in other files."""
        self.files |= other.files
        for own, theirs in [(self.profiles, other.profiles), (self.taught, other.taught)]:
            for name, profile in theirs.items():
                own.setdefault(name, Profile(profile.categorical)).merge(profile)

    def target_schema(self, task: Task | None, known: Sequence[Label] = ()) -> TargetSchema:
        """Taught labels have no say in the task, and are classes whatever they look like.

        The `known` classes of an earlier version are no gaps, and keep "7" from being a number.
        """
        options = replace(self.options, not_missing=(*self.options.not_missing, *map(str, known)))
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
        texts = {*categories, *self._taught_texts(first)} - {""}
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
        as_text = typed_text or any(isinstance(label, str) for label in known)
        return TargetSchema("classification", names, _classes(texts, as_text))

    def _taught_texts(self, name: str) -> list[str]:
        counts = self.taught[name].texts() if name in self.taught else {}
        return sorted(counts, key=lambda text: (-counts[text], text))

    def with_new_categories(self, column: Column) -> Column:
        """A trained column, with the categories that these files have."""
        if column.type != "category" or column.in_order:
            return column
        kept = (*self.options.not_missing, *column.categories)
        options = replace(self.options, missing=column.missing, not_missing=kept)
        found = guess(column.name, self.profiles[column.name], options, "category").column
        return with_categories(found, self._taught_texts(column.name))

    def guesses(self) -> dict[str, Guess]:
        """Of each of the `wanted` columns."""
        if not (self.first.typed or self.first.exported):
            self._share_markers()
        mark = self.options.decimal or common_mark(map(shown_mark, self.profiles.values()))
        return {name: self._guess(name, mark) for name in self.wanted}

    def _guess(self, name: str, mark: str | None) -> Guess:
        wanted = self.wanted[name] or ("number" if self.is_array else None)
        if wanted == "text":
            return Guess(Column(name=name, type="text"))
        if name not in self.profiles:
            return Guess(Column(name=name, type="category"), self.left_out[name])
        profile = self.profiles[name]
        if Nested in map(type, profile.counts):  # which no request could send as one cell
            if wanted:
                raise DataError(f"the column {quoted(name)} holds lists or objects")
            return Guess(Column(name=name, type="category"), "lists or objects")
        found = guess(name, profile, self.options, wanted, mark)
        column, ignored = found.column, self.left_out.get(name) or found.ignored
        if not (wanted or ignored):
            # Only a column among others can be there just to number the rows.
            leads = name == self.first.names[0] and len(self.wanted) > 1
            ignored = why_useless(column, profile, leads)
        unsettled = self.first.separator and not (mark or self.first.exported)
        if column.type == "number" and unsettled and not ignored:
            refuse_ambiguous_numbers(name, profile)
        if name in self._orders:
            column = put_in_order(column, self._orders[name])
        if column.type == "category":
            column = with_categories(column, self._taught_texts(name))
        return Guess(column, ignored, found.remark)

    def schema(self, guesses: Collection[Guess]) -> Schema:
        first, roles = self.first, self.roles
        columns = [each.column for each in guesses if not each.ignored]
        if first.pictures or roles.photos:
            if roles.text:
                raise SettingError("--text names columns of a table, and these are pictures")
            if not (first.pictures or PHOTO in first.names):
                raise SettingError("--photos needs a folder of pictures, one subfolder a class")
            if not (roles.photos or roles.encoder):
                if first.columns[0].ndim > 1:
                    return Schema(image=shape_of(first.columns[0]))
                return Schema(image=common_shape(self._pictures, roles.image_size))
            if roles.image_size:
                raise SettingError("--image-size does not apply: an encoder has its own size")
            columns = [Column(name=PHOTO, type="photo")]
        elif roles.encoder and not roles.text:
            raise SettingError("--encoder needs --text COL, to say which columns it is to read")
        if not columns:
            reasons = [f"{quoted(e.column.name)} is ignored ({e.reason})" for e in guesses][:5]
            reason = ", ".join(reasons) or "it has only the target"
            raise DataError(f"no column is left to learn from: {reason}")
        return with_encoder(columns, roles.encoder, self.note)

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


def _flags(**listed: Sequence[str | None]) -> dict[str, str]:
    """The flag that names each column."""
    flags: dict[str, str] = {}
    for flag, names in listed.items():
        for name in filter(None, names):
            if flags.setdefault(name, flag) != flag:
                raise SettingError(f"{quoted(name)} cannot be both --{flags[name]} and --{flag}")
    return flags


def _why_no_feature(name: str, table: Table) -> str | None:
    if name in table.index or _INDEX_NAME.fullmatch(name):
        return "a data frame's index"
    own = table.exported and name in (*table.export_columns(), "reference")
    return "the export's own" if own else None
