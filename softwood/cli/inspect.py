"""`softwood inspect`."""

from pathlib import Path
from typing import Any

import click

from softwood import load
from softwood.cli.layout import aligned, validation_line
from softwood.cli.options import PATH, echo_json
from softwood.display import number, plain
from softwood.explain.summary import Rules


@click.command()
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Write the description as JSON.")
@click.option("--rules", is_flag=True, help="Print the top of a forest's summary tree instead.")
def inspect(path: Path, as_json: bool, rules: bool) -> None:
    """Describe MODEL: its columns, scores and importance."""
    model = load(path)
    if rules:
        _echo_rules(Rules(model), as_json)
        return
    described = model.describe() | model.importance()
    if as_json:
        echo_json(described)
        return
    click.echo(aligned(_facts(described)))
    click.echo(f"\n{validation_line(described['scores'])}")
    if described["columns"]:
        click.echo(f"\n{aligned(_columns(described))}")


def _echo_rules(rules: Rules, as_json: bool) -> None:
    if not as_json:
        click.echo(rules.text())
        return
    listed = [
        {"depth": at.depth, "condition": at.condition, "share": at.share, "answer": at.answer}
        for at in rules
    ]
    echo_json({"fidelity": rules.fidelity, "rules": listed, "gaps": rules.gaps})


def _facts(described: dict[str, Any]) -> list[tuple[str, object]]:
    image, smoothness = described["image"], described.get("smoothness")
    fidelity = described.get("fidelity")
    facts = {
        **{key: described[key] for key in ("name", "version", "kind", "task")},
        "target": ", ".join(described["targets"]),
        "classes": _abridged(described["classes"] or []) or None,
        **{key: described.get(key) for key in ("positive", "threshold", "trees", "nodes")},
        "image": image
        and "{height} x {width} x {channels}, from {low:g} to {high:g}".format(**image),
        "summary tree": None if fidelity is None else f"fidelity {fidelity:.2f}; see --rules",
        "smoothness": smoothness and f"{smoothness:.2f} (error falls as gates kept to this power)",
    }
    return [(key, value) for key, value in facts.items() if value is not None]


def _columns(described: dict[str, Any]) -> list[list[str]]:
    importance = described["importance"] or {}
    rows = [["column", "type", "values", *(["importance", ""] if importance else [])]]
    largest = max(importance.values(), default=0) or 1
    for column in sorted(described["columns"], key=lambda each: -importance.get(each["name"], 0)):
        span = f"{plain(column['low'])} to {plain(column['high'])}" if "low" in column else ""
        rows.append(
            [column["name"], column["type"], _abridged(column.get("categories", [span]), 3)]
        )
        if importance:
            amount = importance[column["name"]]
            rows[-1] += [number(amount), "#" * round(20 * amount / largest)]
    return rows


def _abridged(items: list[Any], most: int = 30) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(plain, items[:most])) + more
