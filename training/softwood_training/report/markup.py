"""The few pieces of HTML that a report is made of. Whatever is not `Markup` is escaped."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from importlib.resources import files

from matplotlib.figure import Figure

from softwood.display import plain

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, /, *content: object, **attributes: object) -> Markup:
    """`class_` stands for `class`."""
    listed = "".join(
        f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items()
    )
    inner = "".join(
        each if isinstance(each, Markup) else html.escape(str(each)) for each in content
    )
    return Markup(f"<{name}{listed}>" + ("" if name in ("img", "meta") else f"{inner}</{name}>"))


def paragraph(text: str, warning: bool = False) -> Markup:
    return tag("p", plain(text), class_="warning") if warning else tag("p", plain(text))


def table(header: Sequence[object], rows: Iterable[Sequence[object]], words: int = 1) -> Markup:
    """The first `words` columns are text, and the others are figures."""

    def line(name: str, cells: Sequence[object]) -> Markup:
        shown = (each if isinstance(each, Markup) else plain(each) for each in cells)
        kinds = ["text"] * words + ["figure"] * len(cells)
        return tag("tr", *(tag(name, cell, class_=kinds[at]) for at, cell in enumerate(shown)))

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", header)), body), class_="table")


def bar(share: float) -> Markup:
    return tag("span", class_="bar", style=f"width:{12 * max(share, 0):.2f}em")


def picture(figure: Figure, description: str) -> Markup:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
    return tag("img", src=source, alt=description)


def document(title: str, lead: list[Markup], sections: dict[str, list[Markup]]) -> str:
    anchors = {name: name.lower().replace(" ", "-") for name in sections}
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("title", plain(title)),
        tag("style", Markup(files(__package__).joinpath("style.css").read_text("utf-8"))),
    )
    contents = tag("nav", *(tag("a", name, href=f"#{anchors[name]}") for name in sections))
    parts = (
        tag("section", tag("h2", name), *sections[name], id=anchors[name]) for name in sections
    )
    body = tag("body", tag("h1", plain(title)), *lead, contents, *parts)
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
