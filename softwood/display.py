"""Numbers, scores and users' text as a terminal, a notebook or a picture shows them."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

_HEADLINES = ("error", "deviance", "rmse", "log_loss")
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


def number(value: float, *, sign: bool = False) -> str:
    """About three significant digits, and never an exponent for an everyday size."""
    size = abs(value)
    form = ".3g" if not 100 <= size < 1e15 else ".1f" if size < 1000 else ",.0f"
    return format(value, f"+{form}" if sign else form)


def percent(share: float) -> str:
    """A probability, which is never rounded to a certainty that it is not."""
    if 0.999 < share < 1 or 0 < share < 0.001:
        return ">99.9%" if share > 0.5 else "<0.1%"
    return f"{share:.1%}"


def plain(cell: object) -> str:
    """A cell, label or name on one line, with no control character left to act on a terminal."""
    if cell is None:
        return "(missing)"
    text = f"{cell:.7g}" if isinstance(cell, float) else str(cell)
    return text if text.isprintable() else repr(text)[1:-1]


def cell_text(cell: object) -> str:
    """`plain`, with truth values as a file has them."""
    return str(cell).lower() if isinstance(cell, bool) else plain(cell)


def abridged(items: Sequence[object], most: int, write: Callable[[object], str] = plain) -> str:
    """The first few, with a count of the others."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(write, items[:most])) + more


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
    if not (name := next((each for each in _HEADLINES if each in scores), None)):
        return "No rows were held out for validation."
    score = score_text(name, scores[name])
    line = f"Validation {SCORE_NAMES[name]}: {score} on {scores['rows']:,.0f} rows."
    if (baseline := scores.get(f"baseline_{name}")) is None:
        return line
    guess = "most common class" if name == "error" else "mean"
    score = score_text(name, baseline)
    return f"{line} Baseline {SCORE_NAMES[name]} (always the {guess}): {score}."


def aligned(rows: Iterable[Sequence[object]]) -> str:
    """Rows of cells, in columns."""
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


class Section(NamedTuple):
    """A title over a table. Its text must be `plain` already."""

    title: str
    rows: Sequence[Sequence[str]] = ()
    """A row of one cell is a line of its own."""
    figures: Container[int] = ()
    """The columns that are aligned to the right."""


def as_text(sections: Iterable[Section]) -> str:
    parts = []
    for title, rows, figures in sections:
        widths = [max(map(len, each)) for each in zip(*(r for r in rows if r[1:]), strict=True)]
        lines = [title]
        for row in rows:
            cells = [
                (cell.rjust if at in figures else cell.ljust)(widths[at]) if row[1:] else cell
                for at, cell in enumerate(row)
            ]
            lines.append(f"  {'  '.join(cells)}".rstrip())
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def as_html(sections: Iterable[Section]) -> str:
    """For a notebook. Its classes keep Jupyter from reading dollar signs as mathematics."""
    parts = []
    for title, rows, figures in sections:
        parts.append(f"<p><b>{escape(title)}</b></p><table>")
        for row in rows:
            span = 1 if row[1:] else max(map(len, rows))
            parts.append("<tr>")
            for at, cell in enumerate(row):
                side = "right" if at in figures and row[1:] else "left"
                style = f"text-align: {side}; white-space: pre-wrap"
                parts.append(f'<td colspan="{span}" style="{style}">{escape(cell)}</td>')
            parts.append("</tr>")
        parts.append("</table>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
