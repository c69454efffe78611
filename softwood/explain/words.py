"""The words that mattered: how far an answer moves when each is left out of its text.

This only asks for answers, so it holds for either kind of model, lessons included.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.answers import Answers
from softwood.arrays import Floats
from softwood.data.codecs.embedded import Text
from softwood.labels import Label, TargetSchema
from softwood.schema import Schema

MAX_WORDS = 12
_TOKENS = 1024  # About this many are embedded for one text, so a long one is tried in phrases.
_FEWEST_PHRASES = 6
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# Chinese, Japanese, Thai and their neighbours have no spaces, so they go by twos.
_WORD = re.compile(f"[{_UNSPACED}]{{1,2}}|[^\\s{_UNSPACED}]+")
_FLOOR = 1e-12


class Words(TypedDict):
    """Without `cell[start:end]`, the class's log-odds, or the value, is lower by `weight`."""

    column: str
    text: str
    start: int
    end: int
    weight: float


def words_that_mattered(
    answer: Callable[[Floats], Answers],
    schema: Schema,
    target_schema: TargetSchema,
    rows: Any,
    values: Floats,
    target: Label | None = None,
) -> list[list[Words]] | None:
    """For each row, the weightiest first. None if the schema has no text.

    `rows` are as the user gave them. The class is `target`, or else the predicted one.
    """
    columns = [(at, each) for at, each in enumerate(schema.codecs) if isinstance(each, Text)]
    if not columns:
        return None
    cells, chosen = schema.cells(rows), answer(values).chosen
    if target is not None or chosen is None:
        chosen = np.full(len(values), 0 if target is None else target_schema.index(target))
    listed = []
    for row, output in enumerate(chosen.tolist()):
        found: list[Words] = []
        for at, codec in columns:
            cell = cells[at][row]
            text = cell if isinstance(cell, str) else codec.rewrite(cell)
            found += _weighed(answer, codec, schema.slots[at], text, values[row], output)
        listed.append(sorted(found, key=lambda each: -abs(each["weight"]))[:MAX_WORDS])
    return listed


def _weighed(
    answer: Callable[[Floats], Answers],
    codec: Text,
    slot: slice,
    text: str,
    row: Floats,
    output: int,
) -> Iterator[Words]:
    if not (spans := _spans(codec, text)):
        return
    read = text[: spans[-1][1]]
    variants = np.tile(row, (1 + len(spans), 1))
    variants[:, slot] = codec.read_column([read, *(read[:a] + read[b:] for a, b in spans)])
    variants[:, slot.start] = 0  # A lesson on this very text would be obeyed, whatever its words.
    whole, *without = _scores(answer(variants), output).tolist()
    for (start, end), score in zip(spans, without, strict=True):
        if weight := float(f"{whole - score:.4g}"):
            shown = codec.shown(text[start:end])
            yield Words(column=codec.column.name, text=shown, start=start, end=end, weight=weight)


def _spans(codec: Text, text: str) -> list[tuple[int, int]]:
    """The words that the encoder reads, joined into phrases if there are many."""
    encoder = codec.encoder
    words = [each.span() for each in _WORD.finditer(text, 0, encoder.max_characters)]

    def is_cut(word: tuple[int, int]) -> bool:
        return encoder.tokens(codec.rewrite(text[: word[1]])).cut

    if not words:
        return []
    if is_cut(words[-1]):
        words = words[: max(1, bisect_left(words, True, key=is_cut))]
    length = len(encoder.tokens(codec.rewrite(text[: words[-1][1]])).ids)
    count = min(len(words), max(_FEWEST_PHRASES, _TOKENS // max(1, length)))
    bounds = [len(words) * each // count for each in range(count + 1)]
    return [(words[first][0], words[after - 1][1]) for first, after in pairwise(bounds)]


def _scores(answers: Answers, output: int) -> Floats:
    outputs = answers.outputs.astype(np.float64)
    if answers.chosen is None:
        return outputs[:, output]
    # 1 - p would round to nothing for a confident answer.
    others = np.delete(outputs, output, axis=1).sum(axis=1)
    odds: Floats = np.log(outputs[:, output] + _FLOOR) - np.log(others + _FLOOR)
    return odds
