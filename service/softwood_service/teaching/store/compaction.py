"""Giving back the space of deleted examples, and of the records of versions that are gone."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from softwood_service.teaching.store.blocks import Block
from softwood_service.teaching.store.checksums import seal, unseal
from softwood_service.teaching.store.database import Database, Execute

_STEP = 8192  # Positions in one transaction, so that teaching goes on between the steps.
_SPAN = "WHERE name = ? AND start >= ? AND start < ?"
_ONE = "WHERE name = ? AND start = ?"


class Sizes(NamedTuple):
    before: int
    after: int


def compact(database: Database[Any], bundles: Mapping[str, Collection[str]]) -> Sizes:
    """`bundles` has, by model name, the checksums whose records stay. No model's state changes.

    A name that is not among them may be served from elsewhere, and keeps all of its records.
    """
    before = database.size()
    with database.read() as run:
        models = run("SELECT name, taught FROM softwood_models")
    for name, taught in models:
        for start in range(0, taught, _STEP):
            with database.write(name) as run:
                _trim(run, (name, start, start + _STEP), bundles.get(name))
    database.vacuum()
    return Sizes(before, database.size())


def _trim(run: Execute, span: tuple[str, int, int], bundles: Collection[str] | None) -> None:
    name, what = span[0], f"the examples of {span[0]!r}"
    for (bundle,) in run(f"SELECT DISTINCT bundle FROM softwood_records {_SPAN}", *span):
        if bundles is not None and bundle not in bundles:
            run(f"DELETE FROM softwood_records {_SPAN} AND bundle = ?", *span, bundle)
    # Erasing shortens a block's tags too, so the others need not be read to find its padding.
    for start, tags in run(f"SELECT start, tags FROM softwood_examples {_SPAN}", *span):
        block, key = Block.decoded(name, start, tags), (name, start)
        if not block.ids:
            run(f"DELETE FROM softwood_examples {_ONE}", *key)
            run(f"DELETE FROM softwood_records {_ONE}", *key)
        elif tags.endswith(" "):
            [(inputs,)] = run(f"SELECT inputs FROM softwood_examples {_ONE}", *key)
            run(
                f"UPDATE softwood_examples SET tags = ?, inputs = ? {_ONE}",
                *(tags.rstrip(), seal(unseal(inputs, what)).decode(), *key),
            )
            for bundle, records in run(
                f"SELECT bundle, records FROM softwood_records {_ONE}", *key
            ):
                run(
                    f"UPDATE softwood_records SET records = ? {_ONE} AND bundle = ?",
                    *(seal(unseal(records, what)), *key, bundle),
                )
