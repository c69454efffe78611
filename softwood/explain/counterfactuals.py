"""Counterfactuals: the fewest and smallest changes to a row that give it another answer.

The search only asks for answers, so it holds for any model, lessons and threshold included.
It adds one changed column at a time until the goal is met, and then takes back what it can.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.data.cells import Cell
from softwood.data.codecs import UNREADABLE, Codec
from softwood.errors import DataError, LimitError, SettingError, choices, quoted
from softwood.labels import Label, TargetSchema
from softwood.runtime import chunks
from softwood.schema import Schema

MAX_COLUMNS = 200
"""At most this many columns may be named."""
MAX_CHANGES = 8
"""A counterfactual changes at most this many of the allowed columns."""
MAX_CATEGORIES = 200
"""Only a column's commonest categories are tried."""

_GRID = 24  # values tried across a column's range, and on the way back to the row's own
_ROWS = 800  # about this many rows are answered in one round
_VALUES = 1 << 20  # and at most this many of their values are held at once
_SLACK = 1e-3  # in log-odds: more than float32's rounding, which varies with the batch
_OTHER_CATEGORY = 0.5  # as large a change as crossing half of a number's range
_TIME_UNITS = (86_400, 3600, 60, 1)

_Margins = tuple[Floats, Array]
"""How far each answer is past the aim, and whether it is safely there."""


class Counterfactual(TypedDict):
    """With `changes` made to the row, the model gives `prediction`."""

    changes: dict[str, Cell]
    prediction: Label
    probability: float | None
    """Of `prediction`; null for regression."""


def counterfactuals(
    answer: Callable[[Floats], Answers],
    schema: Schema,
    target_schema: TargetSchema,
    values: Floats,
    change: Sequence[str],
    target: Label | None = None,
    goal: float | None = None,
) -> list[Counterfactual | None]:
    """One for each row. It reaches `target`, or any other class if there is none or that is its.

    For regression it takes `target`, or the first one, to `goal` or just past it.
    """
    if target_schema.classes and goal is not None:
        raise SettingError("`goal` is a value for regression; give the wanted class as `target`")
    if not target_schema.classes and (goal is None or not math.isfinite(goal)):
        raise SettingError("for regression, `change` needs a `goal`: the value to reach")
    variables = _variables(schema, change)
    at = None if target is None else target_schema.index(target)
    found: list[Counterfactual | None] = []
    for row in values:
        now = answer(row[None])
        if goal is None:
            aim = partial(_lead, target_schema, int(np.asarray(now.chosen)[0]), at)
        else:
            aim = partial(_excess, at or 0, goal, float(now.outputs[0, at or 0]))
        found.append(_Search(answer, aim, variables, row).run(at or 0))
    return found


def _lead(target_schema: TargetSchema, now: int, wanted: int | None, answers: Answers) -> _Margins:
    """In log-odds, of the wanted class, or else of any other than the present one."""
    logs = np.log(answers.outputs.astype(np.float64) + 1e-40)
    if (threshold := target_schema.threshold) is not None and logs.shape[1] == 2:
        odds = (threshold + 1e-40) / (1 - threshold + 1e-40)
        logs[:, target_schema.positive_index] -= math.log(odds)
    at = now if wanted is None else wanted
    margins = logs[:, at] - np.delete(logs, at, axis=1).max(axis=1, initial=-1e3)
    chosen = np.asarray(answers.chosen) == at
    if at == now:
        margins, chosen = -margins, ~chosen
    return margins, chosen & (np.abs(margins) > _SLACK)


def _excess(target: int, goal: float, now: float, answers: Answers) -> _Margins:
    margins = (answers.outputs[:, target].astype(np.float64) - goal) * np.sign(goal - now)
    return margins, margins >= _SLACK * abs(goal - now)


def _variables(schema: Schema, change: Sequence[str]) -> list["_Variable"]:
    """A column may be named twice, to give it both a direction and bounds."""
    if isinstance(change, Mapping) or not change:
        raise SettingError('`change` must list the columns that may change, as in ["a", "b:+"]')
    entries = [change] if isinstance(change, str) else dict.fromkeys(map(str, change))
    if len(entries) > MAX_COLUMNS:
        raise LimitError(f"`change` names {len(entries):,} columns, and the limit is {MAX_COLUMNS}")
    if schema.pictures:
        raise SettingError("`change` names columns, and this model takes pictures")
    names, variables = schema.part_names, {}
    for entry in entries:
        # Both a name and a time of day may hold a colon.
        fitting = [name for name in names if f"{entry}:".startswith(f"{name}:")]
        if not fitting:
            known = choices(entry, names)
            raise SettingError(f"`change` names {quoted(entry)}, which is no column; {known}")
        at = names.index(name := max(fitting, key=len))
        if schema.codecs[at].encoded:
            raise SettingError(f"`change` cannot take {quoted(name)}: it holds text or photos")
        if at not in variables:
            variables[at] = _Variable(schema.codecs[at], schema.slots[at].start)
        if entry != name:
            variables[at].limit(entry[len(name) + 1 :])
    return list(variables.values())


class _Variable:
    """A column that may change, and the values within training's that it may take."""

    def __init__(self, codec: Codec, slot: int) -> None:
        self.codec, self.slot, self.direction = codec, slot, 0
        column = codec.column
        if codec.ordered:
            self.low, self.high = column.low or 0.0, column.high or 0.0
            self.unit = self._unit()
        else:
            self.low, self.high, self.unit = 0, len(column.categories) - 1, 1
        self.span = self.high - self.low or 1.0

    def limit(self, text: str) -> None:
        """To a direction, + or -, or to LOW..HIGH, of which either may be left out."""
        name = quoted(self.codec.column.name)
        if not self.codec.has_order:
            raise SettingError(f"`change` cannot limit {name}, as its categories have no order")
        if text in ("+", "-"):
            self.direction = 1 if text == "+" else -1
            return
        if text.count("..") != 1:
            raise SettingError(f"`change` takes +, - or LOW..HIGH for {name}, not {quoted(text)}")
        low, high = map(self._bound, text.split(".."), (self.low, self.high))
        steps = self.rounded(np.array([low, low + self.unit, high - self.unit, high]))
        if not len(within := steps[(steps >= low) & (steps <= high)]):
            raise SettingError(
                f"`change` limits {name} to {quoted(text)}, where training has nothing"
            )
        self.low, self.high = float(within.min()), float(within.max())

    def grid(self, own: float) -> Floats:
        """The values to try in place of `own`."""
        column = self.codec.column
        if self.codec.ordered:
            # The model can turn sharply only at the ends of its ramps.
            bends = np.ravel(column.encoding.ramps)
            even = np.linspace(self.low, self.high, _GRID)
            grid = np.unique(self.rounded(np.concatenate([even, bends, [column.typical]])))
        else:
            grid = np.arange(self.low, self.high + 1, dtype=float)[:MAX_CATEGORIES]
        allowed = (grid != own) & ((grid - self._start(own)) * self.direction >= 0)
        return np.extract(allowed, grid)

    def rounded(self, values: Floats) -> Floats:
        """The nearest values that a person would write."""
        if self.unit >= 1:
            values = self.low + np.rint((values - self.low) / self.unit) * self.unit
        else:
            values = np.round(values, round(-math.log10(self.unit)))
        values = values.clip(self.low, self.high)
        return np.where(np.isin(values, getattr(self.codec, "markers", ())), self.high, values)

    def distance(self, values: Floats, own: float) -> Floats:
        """From 0 to 1, and never 0 for another value than `own`."""
        changed = ~((values == own) | np.isnan(values))
        if not self.codec.has_order:
            return np.where(changed, _OTHER_CATEGORY, 0.0)
        far = np.abs(values - self._start(own)) / self.span
        return np.where(changed, np.clip(far, 1e-9, 1), 0.0)

    def towards(self, own: float, value: float, shares: Floats) -> Floats:
        """The values at these shares of the way from `own` to `value`."""
        if not self.codec.has_order or own != self._start(own):
            return np.where(shares > 0, value, own)
        between = self.rounded(own + shares * (value - own))
        return np.where((shares > 0) & ((between - own) * (value - own) > 0), between, own)

    def _start(self, own: float) -> float:
        """A gap or an unseen category starts from the typical value."""
        unknown = math.isnan(own) or (own < 0 and not self.codec.ordered)
        return self.codec.column.typical if unknown else own

    def _bound(self, text: str, default: float) -> float:
        try:
            value = float(self.codec.read_column([text], 0)[0]) if text else default
        except (DataError, *UNREADABLE):
            value = math.nan
        if value != self._start(value):
            name = quoted(self.codec.column.name)
            raise SettingError(f"`change` has the bound {quoted(text)}, which {name} cannot hold")
        return value

    def _unit(self) -> float:
        column, span = self.codec.column, self.high - self.low
        if span and column.encoding.ramps == ((self.low, self.high),):
            return span  # training saw only these two values
        known = np.array([self.low, column.typical, self.high])
        for unit in (1,) if self.codec.datatype == "FP64" else _TIME_UNITS:
            if not (known % unit).any():
                return unit
        return 10.0 ** max(math.floor(math.log10(span or 1.0)) - 3, -300)


class _Search:
    """A *state* is the values of the variables: (variables,), or (states, variables)."""

    def __init__(
        self,
        answer: Callable[[Floats], Answers],
        aim: Callable[[Answers], _Margins],
        variables: list[_Variable],
        row: Floats,
    ) -> None:
        self.answer, self.aim, self.variables, self.row = answer, aim, variables, row
        self.slots = [variable.slot for variable in variables]
        self.own = row[self.slots]
        self.grids = [each.grid(own) for each, own in zip(variables, self.own, strict=True)]

    def run(self, target: int) -> Counterfactual | None:
        if not len(valid := self._reached()):
            return None
        best = self._shortened(self._rebalanced(valid))
        answers = self._answers(best[None])
        codecs = {at: self.variables[at].codec for at in np.flatnonzero(self._changed(best))}
        changes = {each.column.name: each.write(float(best[at])) for at, each in codecs.items()}
        at = target if answers.chosen is None else int(answers.chosen[0])
        figure = float(answers.outputs[0, at])
        said, chance = (answers.classes[at], figure) if answers.classes else (figure, None)
        return Counterfactual(changes=changes, prediction=said, probability=chance)

    def _reached(self) -> Floats:
        """States that meet the aim with as few changes as a beam search finds, if any."""
        grids = self.grids
        variable = np.repeat(np.arange(len(grids)), [len(grid) for grid in grids])
        value, beam = np.concatenate(grids), self.own[None]
        for depth in range(MAX_CHANGES):
            state, move = np.nonzero(~self._changed(beam)[:, variable])
            if not len(state):
                break
            tried = beam[state]
            tried[np.arange(len(tried)), variable[move]] = value[move]
            margins, valid = self.aim(self._answers(tried))
            if valid.any():
                return np.asarray(tried[valid])
            order = np.argsort(-margins, kind="stable")
            if depth == 0:
                variable, value = variable[order[: _ROWS // 2]], value[order[: _ROWS // 2]]
            # The best state for each set of columns comes before the second best for any.
            firsts = np.unique(self._changed(tried[order]), axis=0, return_index=True)[1]
            order = np.concatenate([order[np.sort(firsts)], np.delete(order, firsts)])
            beam = tried[order[: _ROWS // len(variable)]]
        return beam[:0]

    def _rebalanced(self, valid: Floats) -> Floats:
        """The cheapest state found by taking less from some columns and more from others."""
        random = np.random.default_rng(0)
        for _ in range(2 if self._changed(valid[:1]).sum() > 1 else 0):
            costs = self._costs(valid)
            valid = valid[np.argsort(costs, kind="stable")[:_GRID]]
            tried = valid[random.integers(len(valid), size=2 * _ROWS)]
            for at in np.flatnonzero(self._changed(valid).any(axis=0)).tolist():
                rows = self._changed(tried[:, at], at) & (random.random(len(tried)) < 0.7)
                options = [*self.grids[at], self.own[at]]
                tried[rows, at] = random.choice(options, rows.sum())
            tried = tried[self._costs(tried) < costs.min()][: _ROWS // 2]
            valid = np.concatenate([valid, tried[self.aim(self._answers(tried))[1]]])
        return np.asarray(valid[self._costs(valid).argmin()])

    def _shortened(self, best: Floats) -> Floats:
        """Move each changed column as far back as it can go, first coarsely and then finely."""
        for at in np.flatnonzero(self._changed(best[None])[0]):
            variable, value, start, stop = self.variables[at], best[at], 0.0, 1.0
            for _ in range(2 if variable.codec.ordered else 1):
                shares = np.linspace(start, stop, _GRID + 1 if variable.codec.has_order else 2)
                tried = np.repeat(best[None], len(shares), axis=0)
                tried[:-1, at] = variable.towards(self.own[at], value, shares[:-1])
                first = int(np.append(self.aim(self._answers(tried[:-1]))[1], True).argmax())
                best, start, stop = tried[first], shares[max(first - 1, 0)], shares[first]
        return best

    def _answers(self, states: Floats) -> Answers:
        parts = []
        for some in chunks(max(1, len(states)), max(1, _VALUES // len(self.row))):
            values = np.repeat(self.row[None], len(states[some]), axis=0)
            values[:, self.slots] = states[some]
            parts.append(self.answer(values))
        return Answers.joined(parts)

    def _changed(self, states: Floats, at: int | slice = slice(None)) -> Array:
        return np.asarray((states != self.own[at]) & ~np.isnan(states))

    def _costs(self, states: Floats) -> Floats:
        """One column more costs more than any distance."""
        changed = self._changed(states)
        costs = changed.sum(axis=1) * float(MAX_CHANGES)
        for at in np.flatnonzero(changed.any(axis=0)):
            costs += self.variables[at].distance(states[:, at], self.own[at])
        return np.asarray(costs)
