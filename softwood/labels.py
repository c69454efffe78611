"""What a model answers with: its task, its targets and its classes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
