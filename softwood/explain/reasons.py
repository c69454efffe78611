"""The largest attributions as sentences, each tied to the answer that was given.

What lessons change in a forest's explanations.
"""

import math
from collections.abc import Callable

import numpy as np

from softwood.arrays import Floats
from softwood.columns import Column
from softwood.display import number, percent, plain
from softwood.explain.schemas import UNSEEN_TEXT, ForestExplanation
from softwood.forest.links import Scale
from softwood.labels import Label, TargetSchema
from softwood.lessons.answering import Verdict
from softwood.lessons.state import State
from softwood.schema import Schema

MOST_REASONS = 4
_LEAST_SHARE = 0.1  # of the largest amount
_UNUSUAL = 0.4  # standard deviations from the median, for a number to be called low or high


def amounts_of(explanation: ForestExplanation) -> Floats:
    """(parts,): the attributions."""
    given = explanation["attributions"]
    return np.ravel(list(given.values()) if isinstance(given, dict) else given)


class Reasons:
    def __init__(self, schema: Schema, target_schema: TargetSchema) -> None:
        self._schema, self._target_schema = schema, target_schema

    def __call__(self, explanation: ForestExplanation, row: Floats) -> list[str]:
        amounts = np.append(amounts_of(explanation), explanation["lesson_shift"])
        order = np.argsort(-np.abs(amounts), kind="stable")[:MOST_REASONS].tolist()
        reasons: list[str] = []
        for part, amount in zip(order, amounts[order].tolist(), strict=True):
            if abs(amount) > _LEAST_SHARE * abs(amounts[order[0]]):
                taught = part == len(amounts) - 1
                cause = "What was taught since training" if taught else self._cause(row, part)
                effect = f"{'raises' if amount > 0 else 'lowers'} {self._subject(explanation)}"
                most = "" if reasons else " most"
                reasons.append(f"{cause} {effect}{most}{_size(explanation, amount)}.")
        return reasons

    def _cause(self, row: Floats, part: int) -> str:
        schema = self._schema
        name, cell = schema.named_part(row, part, UNSEEN_TEXT)
        name, value = plain(name), float(row[0 if schema.image else schema.slots[part].start])
        codec = schema.codecs[0 if schema.image else part]
        if math.isnan(value):
            return f"{name} is missing: this"
        if codec.encoded:
            said = "The text" if name.casefold() == "text" else f"What {name} says"
            return "The photo" if codec.bare else said
        if cell is UNSEEN_TEXT:
            return f"{name} is a category that training never saw: this"
        shown = str(cell).lower() if isinstance(cell, bool) else plain(cell)
        if codec.ordered and codec.datatype == "FP64" and _is_unusual(value, codec.column):
            shown = f"{'high' if value > codec.column.typical else 'low'} ({shown})"
        return f"{name} is {shown}: this"

    def _subject(self, explanation: ForestExplanation) -> str:
        target = explanation["target"]
        if explanation["probability"] is None:
            return plain(target)
        if isinstance(target, str):
            return f"the chance of {plain(target)}"
        return f"the chance that {plain(self._target_schema.targets[0])} is {plain(target).lower()}"


def _is_unusual(value: float, column: Column) -> bool:
    encoding = column.encoding
    if not encoding.ramps or encoding.scale[0] == 1:  # it is not standardised: a flag, say
        return False
    low, high = encoding.ramps[0]
    return abs(value - column.typical) > _UNUSUAL * (high - low) / encoding.scale[0]


def _size(explanation: ForestExplanation, amount: float) -> str:
    """The answer, beside this amount or what is left of the answer without it."""
    output, chance = explanation["output"], explanation["probability"]
    if chance is not None:
        sure = min(max(chance, 1e-12), 1 - 1e-7)
        odds = math.log(sure / (1 - sure)) - amount
        given, other = percent(sure), percent(1 / (1 + math.exp(-min(max(odds, -30), 30))))
    elif explanation["scale"] == "log":
        given, other = (number(math.exp(min(each, 700))) for each in (output, output - amount))
    else:
        return f" (by {number(abs(amount))}; the answer is {number(output)})"
    return "" if given == other else f" ({given}, against {other} without it)"


_SURE = 1e-6
_LEAST = 1e-30
_SLIGHT = 0.05
_TAUGHT = " Lessons have moved this answer since training, and the tree does not show them."


def explain_taught(
    explain: Callable[[Floats, Label | None], list[ForestExplanation]],
    state: State,
    scale: Scale,
    values: Floats,
    target: Label | None,
    verdict: Verdict,
) -> list[ForestExplanation]:
    """The trained explanations, with the answers as taught and the difference in `remainder`."""
    target_schema, answers = state.target_schema, verdict.answers
    if target is not None:
        targets = np.full(len(values), target_schema.index(target))
    elif answers.chosen is not None and len(target_schema.classes) != 2:
        targets = np.asarray(answers.chosen)
    else:
        targets = np.full(len(values), target_schema.positive_index if target_schema.classes else 0)
    names, trained = target_schema.classes or target_schema.targets, state.trained.classes
    fold = state.fold(trained) if trained else np.arange(len(names))
    predictions, ballots, explained = answers.listed(), verdict.ballots is not None, {}
    for at in np.unique(targets).tolist():
        rows, sources = np.flatnonzero(targets == at), np.flatnonzero(fold == at)
        source = (trained or names)[sources[0]] if len(sources) else None
        before, after = verdict.trained[rows, at], answers.outputs[rows, at]
        for row, each, *pair in zip(
            rows, explain(values[rows], source), before, after, strict=True
        ):
            if source is None:
                each = _of_a_new_class(each)
                pair[0] = 0.5
            elif trained:
                pair[0] = each["probability"]  # of this class alone, before any merging
            shift = _linked(float(pair[1]), scale) - _linked(float(pair[0]), scale)
            if (
                abs(shift) > 1 and len(trained) == 2
            ):  # a trained output may be surer than `_linked` can be
                shift = _linked(float(pair[1]), scale) - each["output"]
            each["prediction"], each["target"] = predictions[row], names[at]
            each["probability"] = float(pair[1]) if trained else None
            each["output"] += shift
            each["remainder"] += shift
            each["lesson_shift"] = shift
            if summary := each["summary"]:
                said = state.called(summary["prediction"]) if trained else summary["prediction"]
                moved = abs(shift) > _SLIGHT * abs(each["output"] - each["baseline"])
                summary["prediction"] = said
                summary["agrees"] &= not trained or said == predictions[row]
                summary["note"] += _TAUGHT * bool(moved and ballots)
            explained[int(row)] = each
    return [explained[row] for row in range(len(values))]


def _of_a_new_class(explanation: ForestExplanation) -> ForestExplanation:
    """The trees know nothing of it, so all of its output is the lessons'."""
    parts = explanation["attributions"]
    nothing = (
        dict.fromkeys(parts, 0.0) if isinstance(parts, dict) else np.zeros_like(parts).tolist()
    )
    explanation.update({"output": 0.0, "baseline": 0.0, "remainder": 0.0, "attributions": nothing})
    explanation.update({"baseline_answer": 0.5, "summary": None, "paths": [], "wavelets": []})
    return explanation


def _linked(answer: float, scale: Scale) -> float:
    if scale == "log-odds":
        answer = min(max(answer, _SURE), 1 - _SURE)
        return float(np.log(answer / (1 - answer)))
    return float(np.log(max(answer, _LEAST))) if scale == "log" else answer
