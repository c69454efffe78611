"""What commands show on a terminal: tables, scores and a progress bar."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

from softwood.data.files.table import Table
from softwood.display import number, percent, plain

Part = TypeVar("Part")

WIDEST_MATRIX = 12
"""A confusion matrix of more classes is not shown."""
SCORE_NAMES = {
    "median_error": "median error",
    "within_tenth": "within 10% of the truth",
    "error": "error",
    "log_loss": "log loss",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "deviance": "deviance",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "coverage": "inside their interval",
    "interval_width": "mean width of the intervals",
}


def aligned(rows: Iterable[Sequence[object]]) -> str:
    """Rows of cells, in columns."""
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def score_text(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name == "error":
        return f"{value:.2%}"
    if name in ("median_error", "within_tenth", "coverage"):
        return percent(value)
    return f"{value:.4g}" if value < 1000 else number(value)


def share_text(share: float | None) -> str:
    return "-" if share is None else percent(share)


def validation_line(scores: Mapping[str, float]) -> str:
    """A bundle's validation score beside that of a constant answer."""
    name = next(
        (each for each in ("error", "deviance", "rmse", "log_loss") if each in scores), None
    )
    if name is None:
        return "No rows were held out for validation."
    score = score_text(name, scores[name])
    line = f"Validation {SCORE_NAMES[name]}: {score} on {scores['rows']:,.0f} rows."
    if (baseline := scores.get(f"baseline_{name}")) is None:
        return line
    guess = "most common class" if name == "error" else "mean"
    return (
        f"{line} Baseline {SCORE_NAMES[name]} (always the {guess}): {score_text(name, baseline)}."
    )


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
