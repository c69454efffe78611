"""References: the user's own ids for what rows are about, such as customer numbers.

A bundle holds only their *fingerprints*. Its array `references` has those of all its training rows,
sorted, and the id of a training row that it stores begins with that row's. A stored row that came
with an id of its own has a line in `example_references`: that id's hash, and the row's fingerprint.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from softwood.arrays import Ints
from softwood.data.cells import text_of
from softwood.data.frames import cells_of, is_frame, labels_of, name_of
from softwood.errors import CellError
from softwood.labels import TargetSchema

if TYPE_CHECKING:
    from softwood.bundle import Bundle
    from softwood.data.dataset import Dataset
    from softwood.model import Model

LONGEST_REFERENCE = 256
REFERENCES, _EXAMPLE_REFERENCES = "references", "example_references"
_PREFIX_LENGTH = 16


def read_references(cells: Iterable[Any]) -> list[str | None]:
    """As text, so that 7 and "7" are one reference, and None for a gap. Raises CellError."""
    texts: list[str | None] = []
    for cell in cells:
        try:
            # The address that erases a reference could not hold a line break.
            if len(text := text_of(cell)) > LONGEST_REFERENCE or "\n" in text:
                raise ValueError(f"it must be one line of at most {LONGEST_REFERENCE} characters")
            if isinstance(cell, float) and abs(cell) >= 2**53:  # Two people could then share it.
                raise ValueError(f"{text} has lost digits as a number; give it as text")
        except ValueError as error:
            raise CellError(len(texts), None, f"reference: {error}") from None
        texts.append(text or None)
    return texts


def references_in(rows: Any, column: str | None) -> list[str | None] | None:
    """Those in this column of a list of rows, a table or a mapping of arrays, if it has any."""
    if column is None or isinstance(rows, np.ndarray):
        return None
    if is_frame(rows) or isinstance(rows, Mapping):
        labels = tuple(labels_of(rows) if is_frame(rows) else rows)
        label = _spelling(column, labels)
        cells = cells_of(rows[label]).tolist() if label in labels else []
    else:
        keyed = (row if isinstance(row, dict) else {} for row in rows)
        cells = [row.get(column) or row.get(_spelling(column, tuple(row))) for row in keyed]
    return texts if any(texts := read_references(cells)) else None


@lru_cache(8)
def _spelling(column: str, labels: tuple[Any, ...]) -> Any:
    """The column is optional, so no error would show that its case or spacing is another."""
    alike = (each for each in labels if name_of(each).casefold() == column.casefold())
    return column if column in labels else next(alike, column)


def keyed_hashes(key: str, texts: Iterable[str | None]) -> list[int | None]:
    """A signed 64-bit BLAKE2 hash of each text."""
    keyed = hashlib.blake2b(key=hashlib.sha256(key.encode()).digest(), digest_size=8)

    def hashed(text: str) -> int:
        (state := keyed.copy()).update(text.encode())
        return int.from_bytes(state.digest(), signed=True)

    return [None if text is None else hashed(text) for text in texts]


def fingerprints(references: Sequence[str | None], target_schema: TargetSchema) -> Ints:
    """(rows,) int64, and 0 for a row without a reference.

    The key is the targets' names, which all versions of a model share. So erasing a reference also
    reaches a version that is trained later, and far from the store.
    """
    hashes = keyed_hashes("\n".join(target_schema.targets), references)
    return np.array([each or 0 for each in hashes], np.int64)


def id_about(fingerprint: int, id: str) -> str:
    """A training row's id, made to begin with its fingerprint if it has one."""
    prefix = fingerprint.to_bytes(_PREFIX_LENGTH // 2, signed=True).hex()
    return prefix + id[_PREFIX_LENGTH:] if fingerprint else id


def ids_by_fingerprint(model: "Model") -> dict[int, list[str]]:
    """The ids of the examples that its bundle stores."""
    own = dict(model.bundle.arrays.get(_EXAMPLE_REFERENCES, np.zeros(0)).tolist())
    found, ids = defaultdict(list), model.example_ids
    for id, hashed in zip(ids, keyed_hashes("", ids), strict=True):
        with suppress(ValueError):  # It came with an id, and without a reference.
            prefix = id[:_PREFIX_LENGTH]
            found[own.get(hashed) or int.from_bytes(bytes.fromhex(prefix), signed=True)].append(id)
    return dict(found)


def with_references(bundle: "Bundle", data: "Dataset", stored: Collection[str]) -> "Bundle":
    """`stored` are its examples' ids. One that is derived from another keeps that one's too."""
    if data.references is None:
        return bundle
    known = np.union1d(bundle.arrays.get(REFERENCES, data.references), data.references)
    arrays = {**bundle.arrays, REFERENCES: known[known != 0]}
    ids = [] if data.ids is None else data.ids.tolist()
    if own := [at for at, id in enumerate(ids) if id in stored and data.references[at]]:
        hashes = np.array(keyed_hashes("", (ids[at] for at in own)), np.int64)
        lines = np.column_stack([hashes, data.references[own]])
        arrays[_EXAMPLE_REFERENCES] = np.vstack([*arrays.get(_EXAMPLE_REFERENCES, ()), lines])
    return replace(bundle, arrays=arrays)
