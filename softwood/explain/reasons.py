"""A forest's `reasons`: its largest attributions as sentences."""

from collections.abc import Sequence

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import Column
from softwood.data.cells import Cell
from softwood.display import cell_text, number, percent, plain
from softwood.explain.attribution import largest
from softwood.explain.summary import Explained
from softwood.forest.graphs import Scale
from softwood.labels import Label
from softwood.schema import UNSEEN_TEXT, Schema

MOST_REASONS = 4
_LEAST_SHARE = 0.1  # of the largest amount
_UNUSUAL = 0.4  # standard deviations from the median, for a number to be called low or high
_TAUGHT = "What was taught since training"


class Reasons:
    def __init__(self, schema: Schema, target: str, scale: Scale) -> None:
        """`target` is the name of the column that holds the classes, if there are any."""
        self._schema, self._target, self._scale = schema, target, scale
        self._names = list(map(plain, schema.part_names))
        self._usual = [
            _usual_range(each.column) if each.column.type == "number" else None
            for each in schema.codecs
        ]

    def __call__(
        self,
        values: Floats,
        cells: list[list[Cell]],
        attributions: Floats,
        explained: Explained,
        targets: Sequence[Label],
    ) -> list[list[str]]:
        """`targets` are the rows' classes or targets. Lessons count as one more column."""
        amounts = np.column_stack([attributions, explained.shifts])
        parts = largest(np.abs(amounts), MOST_REASONS)
        amounts = np.take_along_axis(amounts, parts, axis=1)
        counts = (np.abs(amounts) > _LEAST_SHARE * np.abs(amounts[:, :1])).sum(axis=1)
        answers, others = self._figures(explained, amounts)
        shown = percent if self._scale == "log-odds" else number
        subjects = {each: self._subject(each) for each in set(targets)}
        found = []
        arrays = (each.tolist() for each in (counts, answers, parts, amounts > 0, others))
        for row, target, count, answer, *listed in zip(cells, targets, *arrays, strict=True):
            given, subject = shown(answer), subjects[target]
            reasons: list[str] = []
            for _, part, raises, other in zip(range(count), *listed, strict=False):
                cause = self._cause(part, row[part]) if part < len(row) else _TAUGHT
                if self._scale == "value":
                    size = f" (by {number(other)}; the answer is {given})"
                elif (without := shown(other)) != given:
                    size = f" ({given}, against {without} without it)"
                else:
                    size = ""
                most = "" if reasons else " most"
                reasons.append(f"{cause} {'raises' if raises else 'lowers'} {subject}{most}{size}.")
            found.append(reasons)
        for row in np.flatnonzero(explained.targets < 0).tolist():
            found[row] = [f"{_TAUGHT} is the only reason: training never saw this class."]
        gaps = np.isnan(values[:, list(self._schema.stand_ins)])
        for row in np.flatnonzero(gaps.any(axis=1)).tolist():
            found[row][MOST_REASONS - 1 :] = [self._unexpected_gaps(gaps[row])]
        return found

    def _figures(self, explained: Explained, amounts: Floats) -> tuple[Floats, Floats]:
        """The answers, and beside each of (rows, reasons) amounts the answer without it.

        On the scale of values, it is the size of the amount instead.
        """
        if self._scale == "value":
            return explained.outputs, np.abs(amounts)
        if self._scale == "log":
            return explained.answers, np.exp((explained.outputs[:, None] - amounts).clip(max=700))
        sure = explained.answers.astype(np.float64).clip(1e-12, 1 - 1e-7)
        odds = np.log(sure / (1 - sure))[:, None] - amounts
        return sure, 1 / (1 + np.exp(-odds.clip(-30, 30)))

    def _unexpected_gaps(self, gaps: Array) -> str:
        """Such a gap counts as an average value, so its attribution hides how much it matters."""
        parts = self._schema.parts[list(self._schema.stand_ins)][gaps]
        names = ", ".join(self._names[part] for part in parts[:5])
        names += f" and {len(parts) - 5:,} more" if len(parts) > 5 else ""
        said = (
            "is missing, as it never was" if len(parts) == 1 else "are missing, as they never were"
        )
        return f"{names} {said} in training: the answer may be far off."

    def _cause(self, part: int, cell: Cell) -> str:
        name, at = self._names[part], 0 if self._schema.image else part
        if cell is None:
            return f"{name} is missing: this"
        if (codec := self._schema.codecs[at]).encoded:
            said = "The text" if name.casefold() == "text" else f"What {name} says"
            return "The photo" if codec.bare else said
        if cell is UNSEEN_TEXT:
            return f"{name} is a category that training never saw: this"
        usual = self._usual[at]
        if usual and isinstance(cell, int | float) and not usual[0] <= cell <= usual[1]:
            return f"{name} is {'high' if cell > usual[1] else 'low'} ({plain(cell)}): this"
        return f"{name} is {cell_text(cell)}: this"

    def _subject(self, target: Label) -> str:
        if self._scale != "log-odds":
            return plain(target)
        if isinstance(target, str):
            return f"the chance of {plain(target)}"
        return f"the chance that {plain(self._target)} is {cell_text(target)}"


def _usual_range(column: Column) -> tuple[float, float] | None:
    encoding = column.encoding
    if not encoding.ramps or encoding.scale[0] == 1:  # it has two values, and is not standardised
        return None
    low, high = encoding.ramps[0]
    margin = _UNUSUAL * (high - low) / encoding.scale[0]
    return column.typical - margin, column.typical + margin
