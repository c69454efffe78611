"""Going through a long file: reading ahead of the work, under a progress bar."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

from softwood.files.table import Table

Part = TypeVar("Part")


def streamed(parts: Iterator[tuple[Table, Part]]) -> Iterator[tuple[Table, Part]]:
    """The same parts. A second thread reads the next while the caller works on this one."""
    hidden = not sys.stderr.isatty()
    bar = Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=False, disable=hidden
    )
    task = bar.add_task("Reading", total=1)
    with ThreadPoolExecutor(1) as reader:
        try:
            ahead = reader.submit(next, parts, None)
            while (part := ahead.result()) is not None:
                ahead = reader.submit(next, parts, None)
                yield part
                if part[0].progress < 1:
                    bar.start()
                    bar.update(task, completed=part[0].progress)
        finally:
            if bar.live.is_started:
                bar.stop()
