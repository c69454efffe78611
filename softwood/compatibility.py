"""What a new version of a model would change about existing requests and lessons."""

import json
from typing import TYPE_CHECKING

from softwood.columns import Column
from softwood.data.cells import text_of
from softwood.errors import listed, quoted
from softwood.labels import Label
from softwood.schema import Schema

if TYPE_CHECKING:
    from softwood.bundle import Bundle

NO_PRECISION = "it has no precision, so its replies would not say which are confident"
_MOST_LISTED = 5


def changes(old: "Bundle", new: "Bundle") -> list[str]:
    """The reasons why `new` must not take the place of `old` unasked. Usually there are none."""
    task = task_change(old, new)
    reasons = [task] if task else _lost_classes(old, new)
    if "calibration" in old.arrays and "calibration" not in new.arrays:
        reasons.append(NO_PRECISION)
    return [*reasons, *_input_changes(old.schema, new.schema)]


def task_change(old: "Bundle", new: "Bundle") -> str | None:
    """How `new` answers another question than `old`, so that no lesson would apply to it."""
    before, after = old.target_schema, new.target_schema
    if before.task != after.task:
        return f"its task is {after.task}, not {before.task}"
    if before.targets != after.targets:
        now, then = (listed(each.targets, _MOST_LISTED) for each in (after, before))
        return f"its target is {now}, not {then}"
    return None


def kept_order(old: Schema, new: Schema) -> tuple[str, ...]:
    """The order that `new` needs for array rows to keep their meaning, or () if it has it."""
    before, after = set(old.names), set(new.names)
    shared = [name for name in old.names if name in after]
    if shared == [name for name in new.names if name in before]:
        return ()
    return (*shared, *(name for name in new.names if name not in before))


def _lost_classes(old: "Bundle", new: "Bundle") -> list[str]:
    (before, _), (after, given_up) = _classes(old), _classes(new)
    # In a reply, 1, "1" and true are different answers.
    kept = {(isinstance(label, bool), label) for label in after}
    lost = [
        label
        for label in before
        if (isinstance(label, bool), label) not in kept and text_of(label) not in given_up
    ]
    if not lost:
        return []
    noun = "class" if len(lost) == 1 else "classes"
    has = listed(after, _MOST_LISTED) or "none"
    return [f"it lacks the {noun} {listed(lost, _MOST_LISTED)} (it has {has})"]


def _classes(bundle: "Bundle") -> tuple[list[Label], set[str]]:
    """The classes that were trained or taught, and the names of those merged or retired since."""
    classes = bundle.target_schema.classes
    if bundle.target_schema.task == "regression" or "lessons" not in bundle.arrays:
        return list(classes), set()
    lessons = json.loads(bundle.arrays["lessons"].tobytes())
    given_up = {*lessons["renamed"], *lessons["retired"]}
    labels = dict.fromkeys([*classes, *lessons["labels"]])
    return [label for label in labels if text_of(label) not in given_up], given_up


def _input_changes(old: Schema, new: Schema) -> list[str]:
    if (before := _input_text(old)) != (after := _input_text(new)):
        return [f"it takes {after}, not {before}"]
    old_columns = {column.name: column for column in old.columns}
    new_columns = {column.name: column for column in new.columns}
    reasons = []
    if old.reference not in (None, new.reference):  # Rows would be logged where no erasing looks.
        reasons.append(f"its --reference is no longer {quoted(old.reference)}")
    for verb, names in [
        ("adds", [name for name in new_columns if name not in old_columns]),
        ("lacks", [name for name in old_columns if name not in new_columns]),
    ]:
        if names:
            noun = "column" if len(names) == 1 else "columns"
            reasons.append(f"it {verb} the {noun} {listed(names, _MOST_LISTED)}")
    shared = [name for name in old_columns if name in new_columns]
    retyped = filter(None, (_type_change(old_columns[name], new_columns[name]) for name in shared))
    return [*reasons, *list(retyped)[:_MOST_LISTED]]


def _input_text(schema: Schema) -> str:
    return f"images of shape {schema.image.shape}" if schema.image else "columns"


def _type_change(old: Column, new: Column) -> str | None:
    if old.type != new.type:
        return f"its column {quoted(old.name)} has the type {new.type}, not {old.type}"
    if old.zone and not new.zone:
        return f"its column {quoted(old.name)} has lost its time zone"
    return None
