"""The lessons and similar rows of an explanation in words, for a terminal."""

from collections.abc import Mapping
from typing import Any

from softwood.display import number, percent, plain
from softwood.schema import Schema

_TITLES = {"lessons": "Lessons that moved it", "similar": "Similar training rows"}


def example_lines(explanation: Mapping[str, Any], schema: Schema) -> list[str]:
    texts = [] if schema.pictures else [each.column.name for each in schema.codecs if each.encoded]
    lines = []
    for key, title in _TITLES.items():
        lines += ["", f"{title}:"] if explanation.get(key) else []
        for example in explanation.get(key, ()):
            share = f", {percent(example['share'])} of the vote" if "share" in example else ""
            lines.append(
                f"  {label_text(example['label'])} (example {plain(example['id'])}{share})"
            )
            row = example.get("row", {})
            lines += [f"    {plain(row[name])}" for name in texts if row.get(name)]
    return lines


def label_text(label: Any) -> str:
    if isinstance(label, list):
        return ", ".join(map(number, label))
    return number(label) if isinstance(label, float) else plain(label)
