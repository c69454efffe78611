"""Deciding the task and the classes from what the target columns hold."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from softwood.columns import Column
from softwood.dataset import Dataset
from softwood.errors import DataError, LimitError, quoted
from softwood.files.inference.guessing import guess
from softwood.files.inference.profile import Profile
from softwood.files.options import FileOptions
from softwood.inputs.cells import TRUTHS
from softwood.inputs.numerals import read_number
from softwood.labels import Label, Outcome, Task, typed

MAX_CLASSES = 2000
FEW_CLASSES = 20
"""Whole numbers are taken for classes if they have at most this many distinct values."""


def decide_outcome(
    profiles: dict[str, Profile],
    task: Task | None,
    options: FileOptions,
    as_text: bool,
    taught: Collection[str],
) -> Outcome:
    """`taught` labels have no say in the task, and are classes whatever they look like.

    `as_text` keeps labels such as "7" from becoming numbers.
    """
    names = tuple(profiles)
    profile = profiles[names[0]]
    if len(names) > 1:
        if task == "classification":
            raise DataError("classification takes one target; only regression takes several")
        task = "regression"
    if task == "regression":
        for column in (guess(name, profiles[name], options).column for name in names):
            if column.type != "number":
                raise DataError(f"regression needs numbers, which {quoted(column.name)} lacks")
        return Outcome("regression", names)
    if task is None:
        try:
            column = guess(names[0], profile, options).column
        except DataError as error:
            found = str(error).partition(". Correct")[0]
            raise DataError(
                f"{found}. Give --missing for these, or --task classification"
            ) from None
        if column.type == "number" and not _like_classes(profile, column):
            return Outcome("regression", names)

    texts = {*guess(names[0], profile, options, "category").column.categories, *taught} - {""}
    if len(texts) > MAX_CLASSES:
        raise LimitError(
            f"the target {quoted(names[0])} has {len(texts):,} classes, over the limit of "
            f"{MAX_CLASSES:,}; is it the right column?"
        )
    return Outcome("classification", names, _classes(texts, as_text))


def holds_only_text(profile: Profile) -> bool:
    """JSON's true and false are read as words, and do not count."""
    return all(
        cell is None or (isinstance(cell, str) and cell not in TRUTHS) for cell in profile.counts
    )


def check_target(data: Dataset) -> None:
    """Refuse a target from which nothing can be learned."""
    outcome = data.outcome
    if outcome.classes and len(np.unique(data.labels)) < 2:
        only = quoted(outcome.classes[data.labels[0]])
        raise DataError(f"the target {quoted(outcome.targets[0])} has only one class, {only}")
    if not outcome.classes and not np.ptp(data.labels, axis=0).any():
        raise DataError(f"the target {quoted(outcome.targets[0])} has only one value")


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
            counts[read_number(text, column.decimal)] += count
    rows, kinds = counts.total(), len(counts)
    if profile.overflowed or not all(each is not None and each.is_integer() for each in counts):
        return False
    if kinds <= 2 or (kinds <= FEW_CLASSES and rows >= 3 * kinds):
        return True
    # More are classes only if they are numbered through and about equally common.
    numbered = set(counts) in (set(range(kinds)), set(range(1, kinds + 1)))
    return numbered and min(counts.values()) >= max(5, rows / kinds / 2)
