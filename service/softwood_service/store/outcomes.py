"""What people add to logged predictions, and erasing them. It is written under a name's lock.

softwood_outcomes  at most one row for each prediction, by its `position`. `label` is JSON, and
                   `number` rises with each outcome that is recorded or changed. `audit` is 1 for an
                   audit row, and `example` names the lesson that gave it its label, if one did.
softwood_links     a row for each lesson that has a `reference`, as a hash, or that was taught by a
                   `prediction`'s id.
softwood_holds     which reviewer has each item of a review queue, and until when; see `holds_lock`.

Erasing a prediction overwrites its blobs with as many zeros, and leaves its row to expire. SQLite
then overwrites the bytes where they lie, and moves no other row.
"""

import hashlib
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from softwood.monitoring.review import is_audit
from softwood_service.store.database import Execute, among, insert
from softwood_service.store.predictions import State, settle_references

HOLD_SECONDS = 300


class Outcome(NamedTuple):
    prediction: str
    label: str
    """As JSON."""
    example: str | None = None


def outcome_id(prediction: str) -> str:
    """The id that an outcome has as an example, in a bundle that was trained on it."""
    return f"outcome-{prediction}"


def record(run: Execute, name: str, outcomes: Mapping[int, Outcome]) -> None:
    """By their predictions' positions. A lesson's label does not replace a true outcome."""
    if not outcomes:
        return
    first = last_number(run, name) + 1
    rows = [
        (position, name, number, int(is_audit(id)), label, example)
        for number, (position, (id, label, example)) in enumerate(outcomes.items(), first)
    ]
    insert(
        run,
        "softwood_outcomes (position, name, number, audit, label, example)",
        rows,
        "ON CONFLICT (position) DO UPDATE SET number = excluded.number, label = excluded.label,"
        " example = excluded.example WHERE softwood_outcomes.example IS NOT NULL"
        " OR (excluded.example IS NULL AND softwood_outcomes.label <> excluded.label)",
    )
    # If the same outcomes were sent again, nothing is new to whoever follows the numbers.
    run(
        "UPDATE softwood_logs SET outcomes = COALESCE((SELECT MAX(number) FROM softwood_outcomes"
        " WHERE name = ? AND number >= ?), outcomes) WHERE name = ?",
        *(name, first, name),
    )


def last_number(run: Execute, name: str) -> int:
    found = run("SELECT outcomes FROM softwood_logs WHERE name = ?", name)
    return int(found[0][0]) if found else 0


def count(run: Execute, name: str, after: int) -> int:
    query = "SELECT count(*) FROM softwood_outcomes WHERE name = ? AND number > ?"
    return sum(count for (count,) in run(query, name, after))


class Erased(NamedTuple):
    predictions: int
    outcomes: list[str]
    """The ids that they have as examples."""


def erase(run: Execute, name: str, ids: Sequence[str]) -> Erased:
    """Erase predictions with their outcomes. One that was erased before is counted again."""
    query = (
        "SELECT p.name, id, p.position, o.position, length(content), length(parsed),"
        " length(outputs) FROM softwood_predictions p LEFT JOIN softwood_outcomes o"
        " ON o.position = p.position WHERE batch_rows IS NULL AND id IN"
    )
    found = [each[1:] for each in among(run, query, ids) if each[0] == name]
    for _, position, _, *lengths in found:
        run("DELETE FROM softwood_outcomes WHERE position = ?", position)
        run(
            "UPDATE softwood_predictions SET state = ?, content = ?, parsed = ?, outputs = ?,"
            " reference = NULL, settled = NULL, chosen = NULL WHERE position = ?",
            *(State.ERASED.value, *(bytes(length or 0) for length in lengths), position),
        )
    return Erased(len(found), [outcome_id(id) for id, _, outcome, *_ in found if outcome])


def unlink(run: Execute, name: str, examples: Sequence[str]) -> list[str]:
    """For lessons that are being deleted. Gives the ids of the predictions that they came from."""
    links = "FROM softwood_links WHERE name = ? AND example IN"
    found = among(run, f"SELECT prediction {links}", examples, name)
    among(run, f"DELETE {links}", examples, name)
    return [id for (id,) in found if id]


def withdraw(run: Execute, name: str, positions: Sequence[int]) -> None:
    """Remove these predictions' outcomes. One that the log kept only for its outcome is erased."""
    among(run, "DELETE FROM softwood_outcomes WHERE position IN", positions)
    expired = (
        "SELECT id FROM softwood_predictions"
        " WHERE position <= (SELECT trimmed FROM softwood_logs WHERE name = ?) AND position IN"
    )
    erase(run, name, [id for (id,) in among(run, expired, positions, name)])


def unindexed(run: Execute, dialect: str, name: str, text: str) -> list[Any]:
    """The id and `batch_rows` of each row that may hold `text` as a reference that no index has."""
    place = "instr(content, ?)" if dialect == "sqlite" else "position(? IN content)"
    return run(
        "SELECT id, batch_rows FROM softwood_predictions WHERE name = ?"
        " AND position <= (SELECT unindexed FROM softwood_logs WHERE name = ?)"
        f" AND (batch_rows IS NOT NULL OR {place} > 0)",
        *(name, name, orjson.dumps(text)[1:-1]),
    )


def linked_to(run: Execute, hashed: int) -> tuple[list[str], set[str]]:
    """The ids of a hashed reference's predictions, expired or not, and of its or their lessons."""
    settle_references(run)
    own = "SELECT id FROM softwood_predictions WHERE settled = 1 AND reference = ?"
    predictions = run(own, hashed)
    lessons = run(
        "SELECT example FROM softwood_links WHERE reference = ? UNION SELECT example FROM"
        f" softwood_links WHERE prediction IN ({own})",
        *(hashed, hashed),
    )
    return [id for (id,) in predictions], {id for (id,) in lessons}


def holds_lock(name: str) -> str:
    return f"{name}/holds"


def held(run: Execute, name: str, reviewer: str) -> dict[str, bool]:
    """The predictions that are held now, each with whether it is by this reviewer."""
    query = "SELECT prediction, reviewer FROM softwood_holds WHERE name = ? AND held_until > ?"
    own = _hashed(reviewer)
    return {id: holder == own for id, holder in run(query, name, time.time())}


def hold(run: Execute, name: str, reviewer: str, ids: Sequence[str]) -> set[str]:
    """Under `holds_lock`: take or renew these. Gives the ones that no other reviewer has."""
    run("DELETE FROM softwood_holds WHERE name = ? AND held_until <= ?", name, now := time.time())
    holders = held(run, name, reviewer)
    free = [id for id in ids if holders.get(id, True)]
    insert(
        run,
        "softwood_holds (name, prediction, reviewer, held_until)",
        [(name, id, _hashed(reviewer), now + HOLD_SECONDS) for id in free],
        "ON CONFLICT (name, prediction) DO UPDATE"
        " SET reviewer = excluded.reviewer, held_until = excluded.held_until",
    )
    return set(free)


def _hashed(reviewer: str) -> str:
    """The store has no need of a person's name."""
    return hashlib.sha256(reviewer.encode()).hexdigest()
