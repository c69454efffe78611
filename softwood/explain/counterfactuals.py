"""Counterfactuals: the fewest and smallest changes to a row that give it another class.

The search only asks for answers, so it holds for any model, lessons and threshold included.
It adds one changed column at a time until the class changes, and then takes back what it can.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.data.cells import Cell
from softwood.data.codecs.base import Codec
from softwood.errors import LimitError, SettingError, choices, quoted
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


class Counterfactual(TypedDict):
    """With `changes` made to the row, the model gives `prediction` this `probability`."""

    changes: dict[str, Cell]
    prediction: Label
    probability: float


def counterfactuals(
    answer: Callable[[Floats], Answers],
    schema: Schema,
    target_schema: TargetSchema,
    values: Floats,
    change: Sequence[str],
    target: Label | None = None,
) -> list[Counterfactual | None]:
    """One for each row. It reaches `target`, or any other class if there is none or that is its."""
    if not target_schema.classes:
        raise SettingError("`change` looks for another class, and a regression model has none")
    names = [change] if isinstance(change, str) else dict.fromkeys(change)
    if len(names) > MAX_COLUMNS:
        raise LimitError(f"`change` names {len(names):,} columns, and the limit is {MAX_COLUMNS}")
    variables = [_Variable.named(schema, name) for name in names]
    goal = None if target is None else target_schema.index(target)
    return [_Search(answer, target_schema, variables, row, goal).run() for row in values]


class _Variable:
    """A column that may change, and the values within training's that it may take."""

    def __init__(self, codec: Codec, slot: int) -> None:
        self.codec, self.slot = codec, slot
        column = codec.column
        self.low, self.high = column.low or 0.0, column.high or 0.0
        if not codec.ordered:
            self.grid = np.arange(min(len(column.categories), MAX_CATEGORIES), dtype=float)
            return
        self.unit = self._unit()
        # The model can turn sharply only at the ends of its ramps.
        bends = np.ravel(column.encoding.ramps)
        even = np.linspace(self.low, self.high, _GRID)
        self.grid = np.unique(self.rounded(np.concatenate([even, bends, [column.typical]])))

    @classmethod
    def named(cls, schema: Schema, name: str) -> "_Variable":
        if schema.pictures:
            raise SettingError("`change` names columns, and this model takes pictures")
        names = [column.name for column in schema.columns]
        if name not in names:
            known = choices(str(name), names)
            raise SettingError(f"`change` names {quoted(name)}, which is no column; {known}")
        at = names.index(name)
        if schema.codecs[at].encoded:
            raise SettingError(f"`change` cannot take {quoted(name)}: it holds text or photos")
        return cls(schema.codecs[at], schema.slots[at].start)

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
        if not self.codec.ordered:
            return np.where(changed, _OTHER_CATEGORY, 0.0)
        start = self.codec.column.typical if math.isnan(own) else own
        far = np.abs(values - start) / (self.high - self.low or 1.0)
        return np.where(changed, np.clip(far, 1e-9, 1), 0.0)

    def towards(self, own: float, value: float, shares: Floats) -> Floats:
        """The values at these shares of the way from `own` to `value`."""
        if not self.codec.ordered or math.isnan(own):
            return np.where(shares > 0, value, own)
        return np.where(shares > 0, self.rounded(own + shares * (value - own)), own)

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
        target_schema: TargetSchema,
        variables: list[_Variable],
        row: Floats,
        goal: int | None,
    ) -> None:
        self.answer, self.target_schema = answer, target_schema
        self.variables, self.row = variables, row
        self.slots = [variable.slot for variable in variables]
        self.own = row[self.slots]
        self.now = int(np.asarray(answer(row[None]).chosen)[0])
        self.goal = None if goal == self.now else goal

    def run(self) -> Counterfactual | None:
        if not len(valid := self._reached()):
            return None
        best = self._shortened(self._rebalanced(valid))
        answers = self._answers(best[None])
        chosen = int(np.asarray(answers.chosen)[0])
        changed = zip(self.variables, best.tolist(), self._changed(best[None])[0], strict=True)
        return Counterfactual(
            changes={
                variable.codec.column.name: variable.codec.write(value)
                for variable, value, moved in changed
                if moved
            },
            prediction=answers.classes[chosen],
            probability=float(answers.outputs[0, chosen]),
        )

    def _reached(self) -> Floats:
        """States of another class with as few changes as a beam search finds; there may be none."""
        grids = [
            each.grid[each.grid != own] for each, own in zip(self.variables, self.own, strict=True)
        ]
        variable = np.repeat(np.arange(len(grids)), [len(grid) for grid in grids])
        value, beam = np.concatenate(grids), self.own[None]
        for depth in range(MAX_CHANGES):
            state, move = np.nonzero(~self._changed(beam)[:, variable])
            if not len(state):
                break
            tried = beam[state]
            tried[np.arange(len(tried)), variable[move]] = value[move]
            margins, valid = self._margins(tried)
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
                options = [*self.variables[at].grid, self.own[at]]
                tried[rows, at] = random.choice(options, rows.sum())
            tried = tried[self._costs(tried) < costs.min()][: _ROWS // 2]
            valid = np.concatenate([valid, tried[self._margins(tried)[1]]])
        return np.asarray(valid[self._costs(valid).argmin()])

    def _shortened(self, best: Floats) -> Floats:
        """Move each changed column as far back as it can go, first coarsely and then finely."""
        for at in np.flatnonzero(self._changed(best[None])[0]):
            variable, value, start, stop = self.variables[at], best[at], 0.0, 1.0
            for _ in range(2 if variable.codec.ordered else 1):
                shares = np.linspace(start, stop, _GRID + 1 if variable.codec.ordered else 2)
                tried = np.repeat(best[None], len(shares), axis=0)
                tried[:-1, at] = variable.towards(self.own[at], value, shares[:-1])
                first = int(np.append(self._margins(tried[:-1])[1], True).argmax())
                best, start, stop = tried[first], shares[max(first - 1, 0)], shares[first]
        return best

    def _margins(self, states: Floats) -> tuple[Floats, Array]:
        """How far the wanted class leads, in log-odds, and whether it is safely the answer."""
        answers = self._answers(states)
        logs = np.log(answers.outputs.astype(np.float64) + 1e-40)
        if (threshold := self.target_schema.threshold) is not None and logs.shape[1] == 2:
            odds = (threshold + 1e-40) / (1 - threshold + 1e-40)
            logs[:, self.target_schema.positive_index] -= math.log(odds)
        at = self.now if self.goal is None else self.goal
        margins = logs[:, at] - np.delete(logs, at, axis=1).max(axis=1, initial=-1e3)
        chosen = np.asarray(answers.chosen) == at
        if self.goal is None:
            margins, chosen = -margins, ~chosen
        return margins, chosen & (np.abs(margins) > _SLACK)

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
