"""Reporting the progress of a training run."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")


class Progress:
    """Reports nothing. The estimators use this."""

    def track(self, items: Sequence[Item], description: str) -> Iterator[Item]:
        """Go through the steps of one stage. Stages do not nest."""
        return iter(items)

    def note(self, text: str) -> None:
        """Tell the user of a choice that training made."""


class TerminalProgress(Progress):
    """A progress bar on standard error, or a line for each stage where that is no terminal."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    def track(self, items: Sequence[Item], description: str) -> Iterator[Item]:
        return iter(track(items, description, console=self._console))

    def note(self, text: str) -> None:
        self._console.print(text)
