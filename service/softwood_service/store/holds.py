"""softwood_holds: which reviewer has each item of a review queue, and until when."""

import hashlib
import time
from collections.abc import Sequence

from softwood_service.store.database import Execute, insert

SECONDS = 300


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
        [(name, id, _hashed(reviewer), now + SECONDS) for id in free],
        "ON CONFLICT (name, prediction) DO UPDATE"
        " SET reviewer = excluded.reviewer, held_until = excluded.held_until",
    )
    return set(free)


def _hashed(reviewer: str) -> str:
    """The store has no need of a person's name."""
    return hashlib.sha256(reviewer.encode()).hexdigest()
