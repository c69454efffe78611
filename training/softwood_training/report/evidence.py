"""What a report is drawn from: a file's labelled rows, their segments, and the model's answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.data.cells import MISSING_WORDS, text_of
from softwood.data.dataset import Dataset
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.reading import joined, labelled_parts
from softwood.display import plain
from softwood.model import Model
from softwood.monitoring.comparison import seen_by
from softwood.monitoring.drift import has_row_hashes
from softwood.monitoring.scores import Scorer
from softwood.schema import UNSEEN_TEXT

_MAX_SEGMENTS = 30
"""Of more values, the rarest share a segment."""
_FEW_NUMBERS = 12  # a column with more is cut into ranges
_RANGES = 5
_SAMPLE = 300

Row = dict[str, str]
"""A row of one of the report's tables, by heading."""
Segments = dict[str, Ints]
"""Row numbers, by the segment's name."""


@dataclass(frozen=True)
class Evidence:
    model: Model
    path: Path
    data: Dataset
    answers: Answers
    segments: dict[str, Segments]
    numbers: Ints
    """(rows,): each row's number in the file."""

    @classmethod
    def read(
        cls,
        model: Model,
        path: Path,
        options: FileOptions,
        note: Note,
        weight: str | None,
        by: Sequence[str],
    ) -> "Evidence":
        """`by` may name any of the file's columns, not only the model's."""
        parts: list[Dataset] = []
        numbers: list[Ints] = []
        cells: dict[str, list[str]] = {}
        for table, part in labelled_parts(
            path, model.schema, model.target_schema, options, note, weight
        ):
            for at in table.positions(by):
                texts = map(text_of, table.columns[at].tolist())
                cells.setdefault(table.names[at], []).extend(texts)
            parts.append(part)
            numbers.append(table.numbers)
        data = joined(parts)
        segments = {
            name: column_segments(data, name) if name in plain_columns(data) else _of_text(texts)
            for name, texts in cells.items()
        }
        return cls(model, path, data, model.answer(data.values), segments, np.concatenate(numbers))

    @cached_property
    def weights(self) -> Floats:
        return np.ones(len(self.data)) if self.data.weights is None else self.data.weights

    @cached_property
    def in_per_cent(self) -> bool:
        """Whether errors can be given as shares of the truth, as those of prices can."""
        return not self.model.classes and bool((self.data.labels > 0).all())

    @cached_property
    def seen(self) -> Array | None:
        """(rows,): whether the model was trained on or taught the row, if its bundle can tell."""
        return seen_by(self.model, self.data.values) if has_row_hashes(self.model.bundle) else None

    @cached_property
    def sample(self) -> Ints:
        """A few rows, drawn by their weights, for what takes many answers for each."""
        random, weights = np.random.default_rng(0), self.weights
        if len(weights) <= _SAMPLE and not np.ptp(weights):
            return np.arange(len(weights))
        return random.choice(len(weights), _SAMPLE, bool(np.ptp(weights)), weights / weights.sum())

    def scores(self, rows: Any = slice(None)) -> dict[str, Any]:
        """As `softwood evaluate` gives them, and if they are `in_per_cent`, those too."""
        scorer = Scorer(self.model.target_schema, self.model.bundle.details.get("deviance_power"))
        answers, data = self.answers[rows], self.data.take(rows)
        scorer.add(data, answers.outputs, answers.chosen, answers.intervals)
        if not self.in_per_cent:
            return scorer.scores()
        shares = np.abs(answers.outputs / data.labels - 1).ravel()
        weights = self.weights[rows].repeat(data.target_schema.width)
        return scorer.scores() | {
            "median_error": float(np.quantile(shares, 0.5, weights=weights, method="inverted_cdf")),
            "within_tenth": float(np.average(shares <= 0.1, weights=weights)),
        }


def column_segments(data: Dataset, name: str) -> Segments:
    at = data.schema.part_names.index(name)
    codec, values = data.schema.codecs[at], data.values[:, data.schema.slots[at].start]
    if codec.ordered:
        return _of_numbers(values, lambda value: plain(codec.write(value)))
    names = np.array([*codec.column.categories, "", UNSEEN_TEXT], dtype=object)
    return _of_categories(names[np.nan_to_num(values, nan=-2).astype(int)])


def plain_columns(data: Dataset) -> list[str]:
    """Those that are neither text nor photos."""
    return [each.column.name for each in data.schema.codecs if not (each.encoded or each.bare)]


def _of_text(texts: list[str]) -> Segments:
    texts = ["" if text.casefold() in MISSING_WORDS - {"na"} else text for text in texts]
    try:
        numbers = np.array([float("nan" if text in ("", "NA") else text) for text in texts])
    except ValueError:
        return _of_categories(np.array(texts, dtype=object))
    few = len(set(texts)) <= _FEW_NUMBERS
    return _of_categories(np.array(texts, dtype=object)) if few else _of_numbers(numbers, plain)


def _of_categories(texts: Array) -> Segments:
    names, codes, counts = np.unique(texts, return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    found: Segments = {
        names[at] or "(missing)": np.flatnonzero(codes == at) for at in order[:_MAX_SEGMENTS]
    }
    if len(rest := order[_MAX_SEGMENTS:]):
        found[f"({len(rest):,} other values)"] = np.flatnonzero(np.isin(codes, rest))
    return found


def _of_numbers(values: Floats, write: Callable[[float], str]) -> Segments:
    present = values[~np.isnan(values)]
    tops = np.unique(present)
    if len(tops) > _FEW_NUMBERS:
        tops = np.unique(np.quantile(present, np.linspace(0, 1, _RANGES + 1)[1:], method="lower"))
    found: Segments = {}
    codes = np.searchsorted(tops, values)  # a gap sorts after every number
    for at in np.unique(codes):
        rows = np.flatnonzero(codes == at)
        low, high = float(values[rows].min()), float(values[rows].max())
        name = write(low) if low == high else f"{write(low)} to {write(high)}"
        found[name if at < len(tops) else "(missing)"] = rows
    return found
