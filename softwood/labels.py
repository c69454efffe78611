"""What a model answers with: its task, its targets, and its classes with their names."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.data.cells import is_real, text_of
from softwood.data.codecs.category import meaning
from softwood.errors import CellError, SettingError, choices, quoted

Label = bool | int | float | str
Task = Literal["classification", "regression"]

MAX_TARGET = 1e30
"""The largest regression target: answers are float32, and sums of them must not overflow."""

# No leading zeros, so that "007" stays text, and no more digits than JSON readers keep exact.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d{1,17})?")


def typed(text: str) -> Label:
    """The number or truth value that text plainly spells, and otherwise the text."""
    if _NUMBER.fullmatch(text):
        return int(number) if (number := float(text)).is_integer() else number
    return {"true": True, "false": False}.get(text.casefold(), text)


def known_label(label: object, classes: Sequence[Label]) -> Label:
    """A label in the type of the given classes, so that "7" and 7 are one class.

    It need not be among them. Raises ValueError for a label that is missing or no scalar.
    """
    if isinstance(label, list | tuple | dict | set):
        raise ValueError(f"a row has one label, not {quoted(label)}")
    text = "" if isinstance(label, float) and not math.isfinite(label) else text_of(label)
    if not text:
        raise ValueError("the label is missing")
    if classes and isinstance(classes[0], str):
        for exact in (label, text):
            if isinstance(exact, str) and exact in classes:
                return str(exact)
        # An estimator keeps the spaces around a class, and pandas reads the class 01 as 1.
        key = meaning if is_real(label) else str
        same = [each for each in classes if key(text_of(each)) == key(text)]
        return same[0] if len(same) == 1 else text
    value = typed(text)
    if isinstance(value, str):  # an estimator's class may have more digits than `typed` reads
        return next((each for each in classes if text_of(each) == text), text)
    # Python holds True equal to 1, so a mix of the two would make distinct labels collide.
    if classes and isinstance(classes[0], bool):
        return bool(value) if value in (0, 1) else value
    return text if isinstance(value, bool) else value


@dataclass(frozen=True)
class TargetSchema:
    """The task, the targets' names and, for classification, the classes."""

    task: Task
    targets: tuple[str, ...]
    classes: tuple[Label, ...] = ()
    positive: Label | None = None
    """Of two classes, the one that explanations and scores are about. None means the last."""
    threshold: float | None = None
    """The positive class is predicted from this probability up. None means the likelier."""

    @property
    def width(self) -> int:
        """The number of classes, or of targets."""
        return len(self.classes) or len(self.targets)

    @property
    def positive_index(self) -> int:
        return len(self.classes) - 1 if self.positive is None else self.index(self.positive)

    def index(self, name: object) -> int:
        """The position of a class, or of a regression target. Raises SettingError."""
        known: Sequence[Label] = self.classes or self.targets
        try:
            return known.index(known_label(name, known))
        except ValueError:
            noun = "class" if self.classes else "target"
            message = f"the model has no {noun} {quoted(name)}; {choices(str(name), known)}"
            raise SettingError(message) from None

    def deciding(self, positive: object | None, threshold: float | None) -> "TargetSchema":
        """A copy with a positive class and a threshold. Raises SettingError."""
        if positive is None and threshold is None:
            return self
        if len(self.classes) != 2:
            found = f"{len(self.classes)} classes" if self.classes else "a regression target"
            raise SettingError(f"--positive and --threshold need two classes, not {found}")
        label = self.classes[-1 if positive is None else self.index(positive)]
        return replace(self, positive=label, threshold=threshold)

    def choose(self, probabilities: Floats) -> Ints:
        """The predicted classes' positions, (rows,), from (rows, classes) probabilities."""
        if self.threshold is None:
            return np.asarray(probabilities.argmax(axis=1))
        positive = self.positive_index
        return np.where(probabilities[:, positive] >= self.threshold, positive, 1 - positive)

    def numbers(self, labels: Sequence[Any]) -> Floats:
        """Regression labels as (rows, targets). Each is a number, a list, or keyed by target."""
        shape = len(labels), len(self.targets)
        try:
            numbers: Floats = np.array(labels, dtype=np.float64).reshape(shape)
        except (ValueError, TypeError, OverflowError):
            numbers = np.array([self._number(label) for label in labels]).reshape(shape)
        if len(bad := np.flatnonzero(~(np.abs(numbers) <= MAX_TARGET).all(axis=1))):
            wanted = f"a finite number for {' and for '.join(map(quoted, self.targets))}"
            problem = f"the label must be {wanted}, not {quoted(labels[bad[0]])}"
            raise CellError(int(bad[0]), None, problem)
        return numbers

    def _number(self, label: Any) -> Floats:
        if isinstance(label, Mapping):
            label = [label.get(name) for name in self.targets]
        try:
            return np.asarray(label, dtype=np.float64).reshape(len(self.targets))
        except (ValueError, TypeError, OverflowError):
            return np.full(len(self.targets), math.nan)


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
"""The code of a retired class."""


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
