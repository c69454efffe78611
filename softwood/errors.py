"""The errors and warnings that a user can cause. Each message names the cause and the way out."""

import difflib
import inspect
import traceback
import warnings
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import TypedDict

from softwood.display import abridged


class SoftwoodError(Exception):
    """A mistake that the user can put right: shown as one message, never as a traceback."""


class DataError(SoftwoodError, ValueError):
    """Rows, labels or a data file cannot be read."""


class CellError(DataError):
    """One row cannot be read. `row` counts from 0; the message counts from 1."""

    def __init__(self, row: int, column: str | None, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = row, column, problem

    def __str__(self) -> str:
        where = "" if self.column is None else f", column {quoted(self.column)}"
        return f"row {self.row + 1}{where}: {self.problem}"


class LimitError(DataError):
    """The input is past a documented limit."""


class SettingError(SoftwoodError, ValueError):
    """A flag, argument or request option has a value that cannot be used."""


class BundleError(SoftwoodError):
    """A bundle is absent, damaged or of a newer format, or cannot be written."""


class UnsupportedError(SoftwoodError):
    """This kind of model cannot do what was asked, such as teaching a forest."""


class MissingExtraError(SoftwoodError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(
            f"{purpose} needs softwood[{extra}]: in the checkout, run pip install '.[{extra}]'"
        )


class StagedWarning(UserWarning):
    """A saved version does not serve, because it would change what requests or lessons mean."""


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


def quoted(value: object) -> str:
    """A user's value as it may appear in a message: escaped, and cut when long."""
    text = repr(str(value) if isinstance(value, str) else value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def nearest(name: str, known: Iterable[object]) -> str | None:
    """The known name that `name` most resembles, if any is close."""
    # Matching is quadratic in the length, and names come from requests.
    folded = {str(each)[:100].casefold(): str(each) for each in known}
    close = difflib.get_close_matches(name[:100].casefold(), folded, n=1)
    return folded[close[0]] if close else None


def choices(name: str, known: Iterable[object]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else a list."""
    names = [str(each) for each in known]
    if (close := nearest(name, names)) is not None:
        return f"did you mean {quoted(close)}?"
    return f"choose from {listed(names, 12)}"


def listed(names: Sequence[object], most: int) -> str:
    """Users' names for a message, with a count of those that are left out."""
    return abridged(names, most, quoted)
