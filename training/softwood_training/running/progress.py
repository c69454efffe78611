"""Reporting the progress of a training run."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")

_REFRESH = 0.1  # seconds


class Progress:
    """What a caller learns of a run. This one prints nothing."""

    backbone: Any = None
    """The torch module that was trained in front of the trees, which a bundle holds as a graph."""

    def track(self, items: Sequence[Item], description: str) -> Iterator[Item]:
        """Go through the steps of one stage. Stages do not nest."""
        return iter(items)

    def note(self, text: str) -> None:
        """Tell the user of a choice that training made."""


SILENT = Progress()


class TerminalProgress(Progress):
    """A progress bar on standard error, or a line for each stage where that is no terminal."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    def track(self, items: Sequence[Item], description: str) -> Iterator[Item]:
        return iter(track(items, description, console=self._console))

    def note(self, text: str) -> None:
        self._console.print(text)


class LineProgress(Progress):
    """One line on standard error that is written over, as both terminals and notebooks allow."""

    def __init__(self, delay: float) -> None:
        """Nothing is shown for this many seconds, so that short runs stay silent."""
        self._due = time.monotonic() + delay

    def track(self, items: Sequence[Item], description: str) -> Iterator[Item]:
        line = ""
        try:
            for done, item in enumerate(items):
                if (now := time.monotonic()) >= self._due:
                    line, self._due = f"{description}: {done / len(items):.0%}", now + _REFRESH
                    print(line, end="\r", file=sys.stderr, flush=True)
                yield item
        finally:
            if line:
                print(" " * len(line), end="\r", file=sys.stderr, flush=True)


def python_progress(verbose: bool | None) -> Progress:
    """None shows the progress of a long run, if a person is likely to be watching."""
    if verbose is None and ("ipykernel" in sys.modules or Console(stderr=True).is_terminal):
        return LineProgress(delay=1.0)
    return LineProgress(delay=0.0) if verbose else Progress()
