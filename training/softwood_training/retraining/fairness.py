"""Whether labelled rows can judge a version, or were chosen in a way that would mislead."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime

import numpy as np

from softwood.arrays import Array, Floats
from softwood.client import Client
from softwood.data.dataset import Dataset
from softwood.errors import listed
from softwood.model import Model
from softwood.monitoring.comparison import Comparison
from softwood.monitoring.judgement import FEWEST_ROWS
from softwood.monitoring.scores import headline_scores
from softwood_training.retraining.rows import Rows, in_schema

_SAMPLED = 500  # predictions without an outcome, to compare with those that have one
_LARGE_GAP = 0.4  # standard deviations


def why_one_sided(rows: Rows, new: Array, serving: Model, client: Client) -> str | None:
    """Why these outcomes are no fair sample of what the model is asked, if they are not."""
    data = rows.data
    if classes := data.target_schema.classes:
        before, now = (np.bincount(data.labels[each], None, len(classes)) for each in (~new, new))
        expected = before * now.sum() / max(before.sum(), 1)
        if len(lacking := np.flatnonzero((expected >= 10) & (now <= 0.01 * expected))):
            return f"they lack the class {listed([classes[at] for at in lacking], 5)}"

    # The latest predictions that got none should have been answered like those that did.
    span = rows.arrived[new].min(), rows.arrived[new].max() + 0.001
    since, until = (datetime.fromtimestamp(each, UTC) for each in span)
    query = {"since": since, "until": until, "labelled": False, "order": "newest"}
    others = client.get(str(serving.name), "/predictions", limit=_SAMPLED, **query)["predictions"]
    if len(others) < FEWEST_ROWS:
        return None
    first, schema = datetime.fromisoformat(others[-1]["logged_at"]).timestamp(), serving.schema
    if len(meanwhile := np.flatnonzero(new & (rows.arrived >= first))) < FEWEST_ROWS:
        return None
    a = serving.answer(schema.parse(schema.rewritten([each["row"] for each in others]))).outputs
    b = serving.answer(in_schema(data.take(meanwhile), schema).values).outputs
    gap, spread = np.abs(a.mean(0) - b.mean(0)), np.sqrt((a.var(0) + b.var(0)) / 2)
    if (gap > max(_LARGE_GAP, 4 * math.sqrt(1 / len(a) + 1 / len(b))) * spread).any():
        return "they came for some kinds of prediction far more than for others"
    return None


def are_mistakes(lessons: Dataset, serving: Model) -> bool:
    """Whether lessons are mostly this version's mistakes, on which any other would do better."""
    if not (usual := serving.bundle.scores):
        return False
    answers = serving.answer(in_schema(lessons, serving.schema).values)
    if not (classes := lessons.target_schema.classes):
        return headline_scores(lessons, answers.outputs)["rmse"] > 1.7 * usual["rmse"]
    wrong = np.array(classes, object)[lessons.labels] != answers.predictions()
    return bool(wrong.mean() > 0.4 * (1 + usual.get("error", 0)))


def are_noisy(comparison: Comparison, usual: Mapping[str, float]) -> bool:
    """Whether the new version scores far below the old one's validation.

    Wrong labels shrink the gap between two versions and raise both scores, so that a tie on them
    can hide a large loss.
    """
    found = next(each for each in comparison.differences if each.measure in ("error", "rmse"))
    if (before := usual.get(found.measure)) is None:
        return False
    variance = found.b * (1 - found.b) if found.measure == "error" else found.b**2 / 2
    chance = 2.5 * math.sqrt(variance * (1 / comparison.rows + 1 / usual["rows"]))
    return found.b - before > max(before / 4, chance)


def are_related(answers: Floats, held: Dataset) -> bool:
    """Whether answers follow the labels, by three standard errors. On shuffled ones, models tie.

    The variance is that of their covariance over all the ways to shuffle the rows.
    """
    classified = bool(held.target_schema.classes)
    labels = held.labels[:, None] == np.arange(answers.shape[1]) if classified else held.labels
    a, b = (each - each.mean(axis=0) for each in (answers.astype(float), labels.astype(float)))
    variance = np.sum((a.T @ a) * (b.T @ b)) / (len(held) - 1)
    return bool(np.sum(a * b) > 3 * math.sqrt(max(variance, 0)))
