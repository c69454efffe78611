"""Warnings of values that training saw nothing like."""

import inspect
import traceback
import warnings
from collections.abc import Sequence
from itertools import takewhile
from typing import TypedDict

from softwood.errors import listed, quoted


class DataWarning(UserWarning):
    """A row was answered, but it holds a value that training saw nothing like."""


class RowWarning(TypedDict):
    row: int
    """Counted from 0."""
    column: str | None
    message: str


def warn(found: Sequence[RowWarning]) -> None:
    """One Python warning for them all, given at the first caller outside softwood."""
    if not found:
        return
    frames = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    level = 1 + len(list(takewhile(lambda module: module.startswith("softwood"), frames)))
    first, *others = found
    where = "" if first["column"] is None else f", column {quoted(first['column'])}"
    text = f"row {first['row'] + 1}{where}: {first['message']}"  # counted from 1, as in errors
    if others:
        names = list(dict.fromkeys(each["column"] for each in others if each["column"] is not None))
        where = f", in {listed(names, 8)}" if names else ""
        text += f"{'' if text.endswith('?') else '.'} There are more strange values{where}."
    warnings.warn(text, DataWarning, stacklevel=level)
