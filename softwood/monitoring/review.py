"""Which rows are most worth a person's label: the uncertain and the unusual, and no two alike.

Labels that are chosen so cannot measure a model. So *audit* rows are drawn at random before any
ranking, and are mixed into the queue in an order that has nothing to do with their answers.
"""

import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.confidence import UNUSUAL
from softwood.display import number, percent, plain
from softwood.model import Model
from softwood.monitoring.drift import row_hashes

AUDIT = "audit"
_ROWS_FOR_EACH_AUDIT, _ITEMS_FOR_EACH_AUDIT = 20, 10
_LEAST_UNCERTAINTY = 0.01
_HANDED_OVER = 3  # more than any other worth, so that rows that are not confident come first
# Rows are alike within about this share of the mean squared distance between any two.
_SIMILAR = 0.1


class Pick(NamedTuple):
    row: int
    reason: str
    copies: int
    """How many of the rows are this very row."""


class Queue(NamedTuple):
    picks: list[Pick]
    answers: Answers
    """For all the rows."""


def is_audit(id: str) -> bool:
    """Whether the prediction with this id is an audit row."""
    return _draw(id) % _ROWS_FOR_EACH_AUDIT == 0


def _draw(id: str) -> int:
    return zlib.crc32(id.encode())


def review_queue(
    model: Model, values: Floats, waiting: Array, limit: int, ids: Sequence[str] = ()
) -> Queue:
    """Up to `limit` of the rows that are `waiting`, best first. The others have been dealt with.

    With the predictions' `ids`, every tenth item is an audit row. They are counted on from those
    that were dealt with, so that a caller who takes few at a time gets its share too.
    """
    answers, hashes = model.answer(values), row_hashes(model.schema, values)
    drawn = sorted((_draw(id), row) for row, id in enumerate(ids) if is_audit(id) and waiting[row])
    audited = [row for _, row in drawn]
    is_audited = np.isin(np.arange(len(values)), audited)
    distinct = _distinct(hashes, waiting, is_audited)
    shown: set[int] = set()

    def unshown(candidates: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        return (each for each in candidates if hashes[each[0]] not in shown)

    # An audit row is due even if a copy of it was dealt with, since the ranking chose that copy.
    due = unshown((row, AUDIT) for row in audited)
    ranked = unshown(_ranked(model, values, answers, waiting, distinct[~is_audited[distinct]]))
    left = unshown(
        (row, AUDIT) for row in np.compress(np.isin(audited, distinct), audited).tolist()
    )
    picks: list[Pick] = []
    first = np.count_nonzero(~waiting) + 1
    for item in range(first, first + limit if len(distinct) else 0):
        sources = (ranked, left) if item % _ITEMS_FOR_EACH_AUDIT else (due, ranked, left)
        if (found := next(chain(*sources), None)) is None:
            break
        row, reason = found
        shown.add(hashes[row])
        picks.append(Pick(row, reason, int(np.count_nonzero(hashes == hashes[row]))))
    return Queue(picks, answers)


def _ranked(
    model: Model, values: Floats, answers: Answers, waiting: Array, distinct: Ints
) -> Iterator[tuple[int, str]]:
    """The `distinct` rows, best first, each with the reason."""
    if not len(distinct):
        return
    unusual = _unusual_ways(model, values, answers)
    # Each row that is unusual in one way, once picked or labelled, halves that way's novelty.
    novelty = 0.5 ** unusual[~waiting].sum(axis=0)
    kinds = np.flatnonzero(unusual[distinct].any(axis=0))
    unusual, novelty = unusual[distinct][:, kinds], novelty[kinds]
    uncertainty = _uncertainty(answers)[distinct] + _LEAST_UNCERTAINTY
    vectors = model.place(values[distinct])
    scale = _SIMILAR * 2 * float(vectors.var(axis=0).sum()) or 1.0
    diversity, picked = np.ones(len(distinct)), np.zeros(len(distinct), bool)
    unsure = 0 if answers.confident is None else ~answers.confident[distinct]
    for _ in distinct:
        unusualness = (unusual * novelty).max(axis=1, initial=0)
        worth = (uncertainty + unusualness) * diversity + _HANDED_OVER * unsure
        best = int(np.where(picked, -1, worth).argmax())
        row = int(distinct[best])
        if unusualness[best] > uncertainty[best] / 2:
            reason = _why_unusual(model, values[row : row + 1])
        else:
            reason = _why_uncertain(answers[row : row + 1])
        yield row, reason
        squares = np.maximum(2 - 2 * vectors @ vectors[best], 0)
        diversity = np.minimum(diversity, 1 - np.exp(-squares / scale))
        picked[best], novelty = True, np.where(unusual[best], novelty / 2, novelty)


def _distinct(hashes: Array, waiting: Array, audited: Array) -> Ints:
    """One copy of each row, unless any has been dealt with: the first that is not for audit."""
    order = np.argsort(audited, kind="stable")
    found, first = np.unique(hashes[order], return_index=True)
    return np.sort(order[first[~np.isin(found, hashes[~waiting])]])


def _unusual_ways(model: Model, values: Floats, answers: Answers) -> Array:
    """(rows, columns + 1): a strange value in each column, and being far from all examples."""
    far = np.zeros(len(values), bool) if answers.unusual is None else answers.unusual >= UNUSUAL
    return np.column_stack([model.schema.bounds.strange(values), far])


def _uncertainty(answers: Answers) -> Floats:
    """(rows,) from 0 to 1."""
    outputs = answers.outputs
    if answers.chosen is not None:
        if outputs.shape[1] < 2:
            return np.zeros(len(outputs))
        runner_up, best = np.partition(outputs, -2, axis=1)[:, -2:].T
        return np.asarray(1 - best + runner_up, np.float64)
    if (intervals := answers.intervals) is not None:
        widths = np.ptp(intervals, axis=-1).reshape(len(outputs), -1).mean(axis=1)
        return np.asarray(widths.argsort().argsort() / len(widths))
    return np.full(len(outputs), 0.5) if answers.unusual is None else answers.unusual / 100


def _why_unusual(model: Model, values: Floats) -> str:
    for each in model.schema.warnings(values):
        return f"Unusual {plain(each['column'] or 'picture')}: {each['message']}"
    return "Unusual: far from every example that the model knows."


def _why_uncertain(answers: Answers) -> str:
    if answers.chosen is not None and len(answers.classes) > 1:
        first, second = likeliest = np.argsort(-answers.outputs[0])[:2]
        if answers.outputs[0, first] - answers.outputs[0, second] < 0.8:
            named = (
                f"{plain(answers.classes[at])} ({percent(answers.outputs[0, at])})"
                for at in likeliest
            )
            return f"Uncertain between {' and '.join(named)}."
    elif answers.intervals is not None:
        low, high = answers.intervals.reshape(-1, 2)[0].tolist()
        return f"Uncertain: anywhere from {number(low)} to {number(high)}."
    if answers.confident is not None and not answers.confident[0]:
        return "Not sure enough for the model's precision."
    return "A spot check, unlike the rows before it in the queue."
