"""Numbers and users' text as a terminal, a notebook or a picture shows them."""

from collections.abc import Container, Iterable, Sequence
from html import escape
from typing import NamedTuple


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
