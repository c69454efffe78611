"""What a bundle keeps of its training data for comparing versions and for finding drift.

It holds no row, so it is there with `--no-examples` too. Its arrays:

    reference.rows           (distinct rows,) uint32, sorted: the upper half of each row's hash
    reference.edges          (signals, most edges): each signal's bins, padded with infinity
    reference.counts         (signals, most edges + 2): training rows in each bin; missing is last
    reference.directions     (8, widest) int8: signs that reduce a vector or a picture to 8 signals
    reference.answer_edges   regression: (targets, most edges), as above
    reference.answer_counts  the model's answers for training rows: (targets, most edges + 2), or
                             (1, classes)
    reference.answer_chances two classes: 200 quantiles of the second's probability, which give the
                             counts again once the threshold has been changed

A signal is one number for each row: a plain column gives one, in the order of the columns.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.columns import UNSEEN
from softwood.dataset import Dataset
from softwood.loading import open_bundle
from softwood.monitoring.hashes import row_hashes
from softwood.monitoring.histograms import category_edges, histogram, number_edges
from softwood.schema import Schema

PREFIX = "reference."
IMAGE = "image"
"""The name of an image model's only column."""

_DIRECTIONS = 8
_SAMPLE_ROWS, _SAMPLE_VALUES = 50_000, 1 << 24
_ANSWERED_ROWS = 4000
_LAST_CODE = 2.0**53  # puts an unseen category among the rarest


def with_reference(bundle: Bundle, data: Dataset) -> Bundle:
    """The bundle, with a reference of `data`: all the rows that it was trained on."""
    if not len(data):
        return bundle
    schema, random = bundle.schema, np.random.default_rng(0)
    size = min(len(data), _SAMPLE_ROWS, max(_SAMPLE_VALUES // schema.width, 1))
    values = data.values[random.choice(len(data), size, replace=False)]
    widest = max(slot.stop - slot.start for _, slot, _ in _columns(schema))
    directions = random.choice(np.array([-1, 1], np.int8), (_DIRECTIONS, widest))
    directions[0] = 1  # a picture's brightness
    found = list(signals(schema, values, directions))
    edges = [
        category_edges(numbers[numbers < _LAST_CODE]) if coded else number_edges(numbers)
        for _, numbers, coded in found
    ]
    arrays = {
        "rows": np.unique(_short_hashes(schema, data.values)),
        "directions": directions,
        **_histograms("", [numbers for _, numbers, _ in found], edges),
    }
    answers = open_bundle(bundle).answer(values[:_ANSWERED_ROWS])
    if answers.chosen is None:
        targets = list(answers.outputs.T)
        arrays |= _histograms("answer_", targets, list(map(number_edges, targets)))
    else:
        arrays["answer_counts"] = np.bincount(answers.chosen, minlength=len(answers.classes))[None]
    if len(answers.classes) == 2:
        arrays["answer_chances"] = np.quantile(answers.outputs[:, 1], (np.arange(200) + 0.5) / 200)
    kept = {name: array for name, array in bundle.arrays.items() if not name.startswith(PREFIX)}
    return replace(bundle, arrays=kept | {PREFIX + name: each for name, each in arrays.items()})


def reference_of(bundle: Bundle) -> Mapping[str, Array]:
    """The arrays above, without their prefix. Empty for a bundle that has no reference."""
    arrays = bundle.arrays.items()
    return {name.removeprefix(PREFIX): each for name, each in arrays if name.startswith(PREFIX)}


def trained_on(bundle: Bundle, values: Floats) -> Array | None:
    """(rows,) whether each was a training row, or None if the bundle does not say."""
    if (known := reference_of(bundle).get("rows")) is None:
        return None
    hashes = _short_hashes(bundle.schema, values)
    found: Array = known[np.searchsorted(known, hashes).clip(max=len(known) - 1)] == hashes
    return found


def signals(
    schema: Schema, values: Floats, directions: Array
) -> Iterator[tuple[str, Floats, bool]]:
    """Each signal's column, its (rows,) numbers, and whether those are codes of categories."""
    for name, slot, coded in _columns(schema):
        cells = values[:, slot]
        if cells.shape[1] > 1:
            for numbers in directions[:, : cells.shape[1]] @ cells.T:
                yield name, numbers, False
        else:
            numbers = cells[:, 0]
            yield (
                name,
                np.where(numbers == UNSEEN, _LAST_CODE, numbers) if coded else numbers,
                coded,
            )


def _columns(schema: Schema) -> list[tuple[str, slice, bool]]:
    """Each column's name, its slots less the hash of an encoded one, and whether it holds codes."""
    return [
        (
            IMAGE if schema.image else codec.column.name,
            slice(slot.start + codec.encoded, slot.stop),
            codec.column.type == "category",
        )
        for codec, slot in zip(schema.codecs, schema.slots, strict=True)
    ]


def _histograms(
    prefix: str, numbers: Sequence[Floats], edges: Sequence[Floats]
) -> dict[str, Array]:
    padded = np.full((len(edges), max(map(len, edges))), np.inf)
    for row, each in zip(padded, edges, strict=True):
        row[: len(each)] = each
    counts = np.array(list(map(histogram, numbers, padded)), np.int32)
    return {f"{prefix}edges": padded, f"{prefix}counts": counts}


def _short_hashes(schema: Schema, values: Floats) -> Array:
    """Four bytes a row. Of new rows, one in 4,000 then passes for one of a million trained on."""
    return (row_hashes(schema, values) >> 32).astype(np.uint32)
