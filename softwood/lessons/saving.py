"""Lessons that `learn` taught, as part of a bundle. `memory.py` lists the arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from softwood.bundle import Bundle
from softwood.errors import UnsupportedError
from softwood.lessons.memory import Memory, packed, unpacked
from softwood.lessons.names import ClassNames
from softwood.lessons.state import State


def read_state(bundle: Bundle, memory: Memory, ids: Sequence[str], record: np.dtype[Any]) -> State:
    """`ids` are those of the examples that the bundle holds besides."""
    saved = unpacked(bundle.arrays["lessons"]) if "lessons" in bundle.arrays else None
    bundled = frozenset([*ids, *memory.ids, *(saved["ids"] if saved else ())])
    state = State.untaught(bundle.outcome, bundled, memory, record)
    if not saved:
        return state
    state = state.with_names(ClassNames(saved["renamed"], frozenset(saved["retired"])))
    batches, records = np.zeros(len(saved["ids"]), np.int64), bundle.arrays["lesson_records"]
    return state.adding(saved["ids"], batches, records, saved["labels"], saved["rows"])


def trained_digest(bundle: Bundle) -> str:
    """The checksum that the bundle had before any lesson was saved in it."""
    return str(bundle.details.get("trained_digest") or bundle.checksum)


def with_state(bundle: Bundle, state: State, digest: str) -> Bundle:
    """The bundle, holding these lessons and class names."""
    if state.as_trained and not state.gone:
        return bundle
    ids, _, records, _, rows = (each.array for each in state.lessons)
    shown = bundle.settings.get("examples", True)
    if shown and any(row is None for row in rows):
        raise UnsupportedError("the rows taught to a served model are in its store")
    lessons = {
        "ids": ids.tolist(),
        "labels": state.plain_labels(),
        "rows": rows.tolist() if shown else None,
        "renamed": dict(state.names.renamed),
        "retired": sorted(state.names.retired),
    }
    bundle = state.memory.recorded_in(bundle)
    arrays = {
        **bundle.arrays,
        "lessons": packed(lessons),
        "lesson_records": records.view(np.uint8).reshape(len(records), records.dtype.itemsize),
    }
    return replace(bundle, arrays=arrays, details={**bundle.details, "trained_digest": digest})
