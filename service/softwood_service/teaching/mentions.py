"""Showing the rows of the taught examples that a reply mentions. Only the store has them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from softwood_service.teaching.replay import Reading
from softwood_service.teaching.taught import Taught


def in_explanations(explanations: Iterable[Any]) -> Iterator[Any]:
    """Every object in them that names an example by its `id`."""
    for each in explanations:
        steps = [step for path in each.get("paths", ()) for step in path.get("steps", ())]
        steps += [*each.get("nearest", ()), *each.get("rivals", ())]
        yield from (step["example"] for step in steps if "example" in step)
        yield from each.get("lessons", ())


def fill_rows(read: Reading, taught: Taught, examples: Sequence[Any]) -> None:
    """Rows are as they were sent, but long text is cut and a photo becomes a thumbnail."""
    with read() as reader:
        found = reader.holding({taught.ledger.positions[each["id"]] for each in examples})
    schema, columns = taught.model.schema, taught.model.columns
    rows = [block.row(place, columns) for block, place in found.values()]
    shown = dict(zip(found, schema.shown(rows) if schema.encoded else rows, strict=True))
    for example in examples:
        if example["id"] in shown:
            example["row"] = shown[example["id"]]
