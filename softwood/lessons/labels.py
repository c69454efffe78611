"""Lessons' labels: the codes that kernels take, and the classes' names after any renaming."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.data.cells import text_of
from softwood.errors import CellError, SettingError, quoted
from softwood.labels import Label, TargetSchema, known_label


@dataclass(frozen=True)
class ClassNames:
    """Which classes were renamed, merged or retired.

    This is kept by name and apart from any bundle, so it holds for every version of a model, and
    for lessons taught before and after. Names are text, so that 7 and "7" are one class here too.
    """

    renamed: Mapping[str, str] = field(default_factory=dict)
    retired: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.renamed or self.retired)

    def current(self, label: Label, like: Sequence[Label]) -> Label:
        """The label's name now, in the type of the classes `like`."""
        name = text_of(label)
        while name in self.renamed:
            name = self.renamed[name]
        return known_label(name, like)

    def is_retired(self, current: Label) -> bool:
        return text_of(current) in self.retired

    def renaming(self, names: Mapping[Label, Label]) -> "ClassNames":
        renamed = dict(self.renamed)
        for old, new in ((text_of(old), text_of(new)) for old, new in names.items()):
            name: str | None = new
            while name is not None and name != old:
                name = renamed.get(name)
            if name is None:
                renamed[old] = new
            elif old != new:
                raise SettingError(
                    f"{quoted(new)} now means {quoted(old)}; restore {quoted(new)} to undo that"
                )
        return replace(self, renamed=renamed)

    def retiring(self, labels: Iterable[Label]) -> "ClassNames":
        return replace(self, retired=self.retired.union(map(text_of, labels)))

    def restoring(self, labels: Iterable[Label]) -> "ClassNames":
        names = set(map(text_of, labels))
        renamed = {old: new for old, new in self.renamed.items() if old not in names}
        return ClassNames(renamed, self.retired - names)


RETIRED = -1


def coded(
    labels: Sequence[Any], target_schema: TargetSchema, names: ClassNames, like: Sequence[Label]
) -> tuple[Floats, TargetSchema]:
    """(lessons, targets) values or class codes, and the schema with any new classes.

    Labels are read in the type of the classes `like`, or without any, of the first label.
    """
    if target_schema.task == "regression":
        return target_schema.numbers(labels), target_schema
    positions = {label: at for at, label in enumerate(target_schema.classes)}
    # Each distinct label is read once. To a dictionary 1 is True, so mixed types go in the keys.
    mixed = len(set(map(type, labels))) > 1
    keys = list(zip(map(type, labels), labels, strict=True)) if mixed else list(labels)
    try:
        codes = dict.fromkeys(keys, 0)
    except TypeError:
        row = next(at for at, label in enumerate(labels) if not np.isscalar(label))
        raise CellError(row, None, f"a row has one label, not {quoted(labels[row])}") from None
    for key in codes:
        try:
            given = known_label(key[1] if mixed else key, like)
            label = names.current(given, like := like or [given])
        except ValueError as error:
            raise CellError(keys.index(key), None, str(error)) from None
        retired = names.is_retired(label)
        codes[key] = RETIRED if retired else positions.setdefault(label, len(positions))
    if len(positions) > len(target_schema.classes):
        target_schema = replace(target_schema, classes=tuple(positions))
    return np.fromiter(map(codes.get, keys), np.float64, len(keys))[:, None], target_schema


def decoded(labels: Floats, target_schema: TargetSchema) -> list[Any]:
    """Values or class codes, (rows, targets), as users write them."""
    if classes := target_schema.classes:
        return [classes[code] for code in labels[:, 0].astype(np.int64).tolist()]
    return list((labels[:, 0] if labels.shape[1] == 1 else labels).tolist())
