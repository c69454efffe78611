"""Labels for logged predictions: the link between a taught example and where its row came from.

softwood_feedback has a row for each such example: its `prediction`, the `version` that made that
prediction, and its `losses` as a JSON array. A loss is 1 for a wrong class and 0 for the right
one, or each target's squared error. The label itself is only in the example.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from softwood.model import Model
from softwood_service.monitoring import log
from softwood_service.teaching.store.database import Execute

RECENT = 1000


def record(
    run: Execute,
    name: str,
    model: Model,
    examples: Sequence[str],
    logged: Sequence[log.Logged],
    labels: Sequence[Any],
) -> None:
    """In the transaction that teaches these examples."""
    now = time.time()
    # Each is a little later than the one before, so that the last label of a batch is the newest.
    rows = [
        (name, example, each.id, each.version, now + at * 1e-6, _losses(model, each, label))
        for at, (example, each, label) in enumerate(zip(examples, logged, labels, strict=True))
    ]
    for some in log.in_parts(rows):
        places = ", ".join(["(?, ?, ?, ?, ?, ?)"] * len(some))
        run(f"INSERT INTO softwood_feedback VALUES {places}", *(x for row in some for x in row))


def forget(run: Execute, name: str, examples: Sequence[str], requeue: bool) -> None:
    """In the transaction that deletes these examples: erase their rows from the log as well.

    With `requeue` the rows stay there, and wait for another label.
    """
    if not run("SELECT 1 FROM softwood_feedback WHERE name = ? LIMIT 1", name):
        return
    for some in log.in_parts(examples):
        where = f"FROM softwood_feedback WHERE name = ? AND example IN ({log.marks(some)})"
        if predictions := [id for (id,) in run(f"SELECT prediction {where}", name, *some)]:
            run(f"DELETE {where}", name, *some)
            if not requeue:
                log.erase(run, name, predictions)


def live_score(run: Execute, name: str, model: Model, version: int) -> tuple[int, list[float]]:
    """How many of a version's latest predictions with feedback, and their accuracy or RMSEs."""
    found = run(
        "SELECT prediction, losses FROM softwood_feedback WHERE name = ? AND version = ?"
        " AND losses <> '[]' ORDER BY given_at DESC LIMIT ?",
        *(name, version, RECENT),
    )
    newest = dict(reversed(found))  # Of several labels for one prediction, the newest counts.
    if not newest:
        return 0, []
    mean = np.mean(list(map(orjson.loads, newest.values())), axis=0)
    return len(newest), (1 - mean if model.task == "classification" else np.sqrt(mean)).tolist()


def _losses(model: Model, logged: log.Logged, label: Any) -> str:
    if not logged.answers(model.outcome):
        return "[]"
    if model.task == "classification":
        # The class may have been renamed since the prediction.
        said, truth = map(model.shown_label, (logged.prediction, label))
        return f"[{int(said != truth)}]"
    errors = np.ravel(label) - np.ravel(logged.prediction)
    return orjson.dumps((errors**2.0).tolist()).decode()
