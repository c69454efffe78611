"""The first pass over training files: each column's role, and what it holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from softwood.dataset import ID_COLUMN
from softwood.errors import DataError, SettingError, quoted
from softwood.files.formats.pictures import LABELS, holds_pictures
from softwood.files.inference.guessing import (
    Guess,
    guess,
    shows_commas,
    uselessness,
    with_categories,
)
from softwood.files.inference.profile import Profile
from softwood.files.inference.targets import decide_outcome, holds_only_text
from softwood.files.options import FileOptions, Roles
from softwood.files.table import Table
from softwood.inputs.cells import MISSING_WORDS
from softwood.labels import Outcome, Task

_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?")


@dataclass
class Survey:
    first: Table
    targets: list[str]
    wanted: dict[str, str | None]
    """The other columns, with the type that the user asked for."""
    left_out: dict[str, str]
    """Those of them that are no features, with the reason."""
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    profiles: dict[str, Profile] = field(default_factory=dict)
    taught: dict[str, Profile] = field(default_factory=dict)
    """What exports add. It has no say in a column's type, so that a lesson cannot change one."""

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
        weight, group, time = (
            name and table.names[table.position(name)]
            for name in (roles.weight, roles.group, roles.time)
        )
        if group and time:
            raise SettingError("--group and --time cannot both choose the validation rows")
        if time in (*targets, weight) and time:
            raise SettingError(f"--time needs a column of its own, not {quoted(time)}")
        flags = _flags(
            target=targets,
            weight=[weight] if weight else [],
            group=[group] if group else [],
            ignore=[name for name in named(roles.ignore) if name != group],
            categorical=[name for name in named(roles.categorical) if name not in targets],
            numeric=[name for name in named(roles.numeric) if name not in targets],
            text=named(roles.text),
        )
        types = {"categorical": "category", "numeric": "number", "text": "text"}
        others = [name for name in table.names if name not in (*targets, weight, ID_COLUMN)]
        wanted = {} if holds_pictures(table) else {n: types.get(flags.get(n, "")) for n in others}
        reasons = {"ignore": "as asked", "group": "the groups"}
        left_out = {
            name: reason
            for name in wanted
            if (reason := reasons.get(flags[name]) if name in flags else _bookkeeping(name, table))
        }
        return cls(table, targets, wanted, left_out, weight, group, time)

    @property
    def rows(self) -> int:
        name = self.targets[0]
        return sum(each[name].rows for each in (self.profiles, self.taught) if name in each)

    def add(self, table: Table) -> None:
        used = (n for n, kind in self.wanted.items() if kind != "text" and n not in self.left_out)
        names = list(dict.fromkeys([*self.targets, *used, *filter(None, [self.time])]))
        taught = table.exported and not self.first.exported
        profiles = self.taught if taught else self.profiles
        for name in names:
            categorical = taught or self.wanted.get(name) == "category"
            profile = profiles.setdefault(name, Profile(categorical, separator=table.separator))
            if (at := table.find(name, names)) is not None:
                profile.add(table.columns[at], table.separator is None or table.exported)

    def merge(self, other: "Survey") -> None:
        """Take in what a copy of this survey found in other files."""
        for own, theirs in [(self.profiles, other.profiles), (self.taught, other.taught)]:
            for name, profile in theirs.items():
                own.setdefault(name, Profile(profile.categorical)).merge(profile)

    def outcome(self, task: Task | None, options: FileOptions, as_text: bool = False) -> Outcome:
        profiles = {name: self.profiles[name] for name in self.targets}
        as_text = as_text or (self.first.typed and holds_only_text(profiles[self.targets[0]]))
        return decide_outcome(profiles, task, options, as_text, self.taught_texts(self.targets[0]))

    def taught_texts(self, name: str) -> list[str]:
        counts = self.taught[name].texts() if name in self.taught else {}
        return sorted(counts, key=lambda text: (-counts[text], text))

    def guesses(self, options: FileOptions, keep_all: bool) -> dict[str, Guess]:
        """Of every column that was profiled, but the targets."""
        if not (self.first.typed or self.first.exported):
            self._share_markers()
        mark = "," if any(map(shows_commas, self.profiles.values())) else None
        guesses = {}
        for name, profile in self.profiles.items():
            if name in self.targets:
                continue
            wanted = self.wanted.get(name) or ("number" if keep_all else None)
            found = guess(name, profile, options, wanted, mark)
            # Only a column among others can be there just to number the rows.
            leads = name == self.first.names[0] and len(self.wanted) > 1
            if not (wanted or found.ignored):
                found = replace(found, ignored=uselessness(found.column, profile, leads))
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


def _flags(**listed: list[str]) -> dict[str, str]:
    """The flag that names each column."""
    flags: dict[str, str] = {}
    for flag, names in listed.items():
        for name in names:
            if flags.setdefault(name, flag) != flag:
                raise SettingError(f"{quoted(name)} cannot be both --{flags[name]} and --{flag}")
    return flags


def _bookkeeping(name: str, table: Table) -> str | None:
    if name in table.index or _INDEX_NAME.fullmatch(name):
        return "a data frame's index"
    return "the export's own" if table.exported and name in table.export_columns() else None
