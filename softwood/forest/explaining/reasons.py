"""The largest attributions as sentences, each tied to the answer that was given."""

import math

import numpy as np

from softwood.arrays import Floats
from softwood.columns import Column
from softwood.display import number, percent, plain
from softwood.forest.explanations import UNSEEN_TEXT, ForestExplanation
from softwood.labels import Outcome
from softwood.schema import Schema

MOST_REASONS = 4
_LEAST_SHARE = 0.1  # of the largest amount
_UNUSUAL = 0.4  # standard deviations from the median, for a number to be called low or high


def amounts_of(explanation: ForestExplanation) -> Floats:
    """(parts,): the attributions."""
    given = explanation["attributions"]
    return np.ravel(list(given.values()) if isinstance(given, dict) else given)


class Reasons:
    def __init__(self, schema: Schema, outcome: Outcome) -> None:
        self._schema, self._outcome = schema, outcome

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
        return f"the chance that {plain(self._outcome.targets[0])} is {plain(target).lower()}"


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
