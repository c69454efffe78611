"""Predictions as the log stores them: one by one, or many of one request together in a *batch*.

A batch is a line of JSON with the fields of `_Header`, then the outputs as predictions.py describes
them, and then the rows as they were sent: a JSON array, or an Arrow stream.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import orjson

from softwood.answers import Answers
from softwood.arrays import Array, Floats
from softwood.labels import Label
from softwood_service.rows import as_list, to_json

BATCH_ROWS = 2000
"""A request is cut into batches at the multiples of this, so an id says which one holds it."""
_ID = re.compile(r"(.*-)(0|[1-9][0-9]{0,9})")

Voters = Sequence[list[str]] | None


class Entry(NamedTuple):
    """A prediction on its way into the log. With `batch_rows`, a batch under its first id."""

    reference: str | None
    id: str
    content: bytes
    parsed: bytes = b""
    outputs: bytes = b""
    chosen: int | None = None
    confident: int | None = None
    batch_rows: int | None = None

    @property
    def size(self) -> int:
        return len(self.content) + len(self.parsed) + len(self.outputs)


def voters_of(answers: Answers) -> Voters:
    if answers.voters is None:
        return None
    return [list(filter(None, ids)) for ids in answers.voters.tolist()]


def one_by_one(
    ids: Sequence[str],
    rows: Sequence[Any],
    answers: Answers,
    voters: Voters,
    references: Sequence[str | None] | None = None,
    parsed: Floats | None = None,
) -> Iterator[Entry | None]:
    """None stands for a row that JSON cannot hold."""
    nothing: Any = repeat(None)
    chances = nothing
    if answers.chosen is not None:
        chances = answers.outputs[np.arange(len(ids)), answers.chosen]
    said = answers.listed(), chances, references or nothing, voters or nothing
    contents = zip(rows, *said, strict=False)
    values = repeat(b"") if parsed is None else _each_as_bytes(parsed, "<f8")
    for id, content, row, scores in zip(ids, contents, values, _scores(answers), strict=False):
        try:
            yield Entry(content[3], id, to_json(content), row, *scores)
        except orjson.JSONEncodeError:
            yield None


def _scores(answers: Answers) -> Iterator[tuple[bytes, int | None, int | None]]:
    """Each row's `outputs`, `chosen` and `confident`."""
    others = (
        repeat(None) if each is None else each.astype(int).tolist()
        for each in (answers.chosen, answers.confident)
    )
    return zip(_each_as_bytes(answers.outputs, _kind(answers.classes)), *others, strict=False)


def _each_as_bytes(rows: Array, kind: str) -> Sequence[bytes]:
    rows = np.ascontiguousarray(rows, kind)
    return list(rows.view(f"V{rows.shape[1] * rows.itemsize}")[:, 0].tolist())


def _kind(classes: Sequence[Label]) -> str:
    return "<f4" if classes else "<f8"


class _Header(NamedTuple):
    shape: Sequence[int]
    classes: Sequence[Label]
    chosen: Any
    confident: Any
    voters: Voters


def as_batch(first_id: str, rows: Any, answers: Answers) -> Entry:
    """`rows` is a list or an Arrow table. Raises orjson.JSONEncodeError."""
    if isinstance(rows, list):
        sent = to_json(rows)
    else:
        from softwood.data.arrow import detached, to_stream

        sent = to_stream(detached(rows))
    classes, outputs = answers.classes, answers.outputs
    header = _Header(outputs.shape, classes, answers.chosen, answers.confident, voters_of(answers))
    parts = to_json(tuple(header)), b"\n", outputs.astype(_kind(classes)).tobytes(), sent
    return Entry(None, first_id, b"".join(parts), batch_rows=len(outputs))


def place_in_batch(id: str) -> tuple[str, int]:
    """The first id of the batch that would hold this prediction, and its place there."""
    if not (match := _ID.fullmatch(id)):
        return "", 0
    place = (number := int(match[2])) % BATCH_ROWS
    return f"{match[1]}{number - place}", place


def ids_in_batch(first_id: str, places: Sequence[int]) -> list[str]:
    prefix, _, first = first_id.rpartition("-")
    return [f"{prefix}-{int(first) + place}" for place in places]


class Batch:
    """One that was read from the log."""

    def __init__(self, content: bytes) -> None:
        line, _, rest = content.partition(b"\n")
        shape, classes, chosen, confident, self._voters = _Header(*orjson.loads(line))
        outputs = np.frombuffer(rest, _kind(classes), shape[0] * shape[1]).reshape(shape)
        chosen, confident = (each and np.array(each) for each in (chosen, confident))
        self._answers = Answers(outputs, tuple(classes), chosen, confident=confident)
        self._sent = rest[outputs.nbytes :]

    def scores(self, places: Sequence[int]) -> Iterator[tuple[bytes, int | None, int | None]]:
        return _scores(self._answers[np.array(places, int)])

    def entries(self, first_id: str, places: Sequence[int]) -> list[Entry]:
        """These of its predictions, just as if they had been logged one by one."""
        index = np.array(places, int)
        if self._sent.startswith(b"["):
            rows = list(map(orjson.loads(self._sent).__getitem__, places))
        else:
            import pyarrow as pa

            rows = as_list(pa.ipc.open_stream(self._sent).read_all().take(index))
        voters = self._voters and [self._voters[place] for place in places]
        ids = ids_in_batch(first_id, places)
        return list(filter(None, one_by_one(ids, rows, self._answers[index], voters)))
