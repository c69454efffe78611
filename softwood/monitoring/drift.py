"""How far recent rows and answers have moved from those of training.

Histograms of one quantity: choosing their bins, and telling whether two of them differ.

What a bundle keeps of its training data for comparing versions and for finding drift.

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

Hashes that tell whether two rows are the same row. Bundles store them, so they never change.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.columns import UNSEEN
from softwood.data.dataset import Dataset
from softwood.errors import UnsupportedError
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.runtime import chunks
from softwood.schema import Schema

_QUANTILES = 16
_ROWS_PER_BIN = 20
_HEAVY_SHARE = 0.1
_CATEGORIES = 40
_RARE_ROWS = 5


class Difference(NamedTuple):
    distance: float
    """Jensen-Shannon: 0 for equal shares, and 1 where no bin has rows of both."""
    significant: bool


def number_edges(numbers: Floats) -> Floats:
    """Quantiles, with a bin of its own for any value as common as the 0 of a sparse column."""
    numbers = numbers[~np.isnan(numbers)].astype(np.float64)
    distinct, counts = np.unique(numbers, return_counts=True)
    heavy = distinct[counts > max(_HEAVY_SHARE * len(numbers), _ROWS_PER_BIN)]
    rest = numbers[~np.isin(numbers, heavy)]
    bins = min(max(len(rest) // _ROWS_PER_BIN, 2), _QUANTILES)
    cuts = np.quantile(rest, np.linspace(0, 1, bins + 1)[:-1]) if len(rest) else rest
    starts, ends = np.append(cuts, heavy), np.append(heavy, distinct[-1:])
    # With a little slack, a value that has been through float32 stays in its bin.
    most = 1e-4 * np.ptp(distinct) if len(distinct) > 1 else np.inf
    lower, upper = (np.minimum(1e-7 * np.abs(each), most) for each in (starts, ends))
    return np.unique(np.append(starts - lower, np.nextafter(ends + upper, np.inf)))


def category_edges(codes: Floats) -> Floats:
    """A bin for each of the commonest categories. The rare share one with those never seen."""
    counts = np.bincount(codes.astype(np.int64))[:_CATEGORIES]  # codes count from the commonest
    return np.arange(1.0, np.flatnonzero(counts >= _RARE_ROWS).max(initial=-1) + 2)


def histogram(numbers: Floats, edges: Floats) -> Ints:
    """(edges + 2,) counts: below the first edge, from each edge on, and missing."""
    bins = np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers, "right"))
    return np.bincount(bins, minlength=len(edges) + 2)


def difference(before: Floats | Ints, after: Floats | Ints, chance: float) -> Difference:
    """Two histograms of one source are significantly different with at most this `chance`."""
    counts = np.array([before, after], np.float64)
    counts = counts[:, counts.any(axis=0)]
    divergence = _information(counts / counts.sum(axis=1, keepdims=True)) / 2 / math.log(2)
    # The G statistic is near chi-squared, whose tail Laurent and Massart (2000) bound like this.
    freedom, surprise = counts.shape[1] - 1, -math.log(chance)
    bound = freedom + 2 * math.sqrt(freedom * surprise) + 2 * surprise
    return Difference(math.sqrt(min(max(divergence, 0), 1)), 2 * _information(counts) > bound)


def _information(table: Floats) -> float:
    """The table's total times the mutual information of its rows and columns, in nats."""
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    filled = table > 0
    return float(table[filled] @ np.log(table[filled] / expected[filled]))


_STEP_VALUES = 1 << 18
# CSV readers differ in a number's last bit or two, so this many of its 52 are rounded away.
_NOISY_BITS = 12


def row_hashes(schema: Schema, values: Floats) -> Array:
    """(rows,) uint64. They can be compared only among rows that one schema parsed."""
    hashes = np.empty(len(values), np.uint64)
    for rows in chunks(len(values), max(1, _STEP_VALUES // schema.width)):
        cells = values[rows, schema.identity].astype(np.float64) + 0.0  # -0.0 becomes 0.0
        cells[np.isnan(cells)] = np.inf  # NaN has many bit patterns, and no cell is infinite
        bits = (cells.view(np.uint64) + (1 << _NOISY_BITS - 1)) >> _NOISY_BITS
        places = _mixed(np.arange(1, cells.shape[1] + 1, dtype=np.uint64))
        hashes[rows] = _mixed(bits + places).sum(axis=1)
    return hashes


def _mixed(bits: Array) -> Array:
    """The last step of SplitMix64, after which every bit depends on every other."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    mixed: Array = bits ^ bits >> 31
    return mixed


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
                np.where(numbers <= UNSEEN, _LAST_CODE, numbers) if coded else numbers,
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


FALSE_ALARMS = 0.01
"""At most this share of samples from the training rows' own source has any drifted column."""
LEAST_DISTANCE = 0.05
"""A smaller move is no drift, however many rows show it. It takes a share from 50% to 56%."""
LEAST_ANSWER_DISTANCE = 0.1
"""Higher, because a model answers its own training rows a little differently from new ones."""


class Moved(TypedDict):
    distance: float | None
    drifted: bool


class Drift(TypedDict):
    rows: int
    columns: dict[str, Moved]
    predictions: Moved


def drift(model: Model, values: Floats, predictions: Sequence[Any]) -> Drift:
    """Hold rows, and the answers that they were given, against the model's training."""
    reference = reference_of(model.bundle)
    if "counts" not in reference:
        raise UnsupportedError(
            "this version keeps no reference of its training rows to find drift against, as it "
            "has none or an earlier softwood wrote it; softwood retrain gives it one"
        )
    found = list(signals(model.schema, values, reference["directions"]))
    columns: dict[str, list[Difference]] = {name: [] for name, _, _ in found}
    chance = FALSE_ALARMS / (len(found) + 1)
    answers: list[Difference] = []
    if len(values):
        bins = zip(found, reference["edges"], reference["counts"], strict=True)
        for (name, numbers, _), edges, counts in bins:
            columns[name].append(difference(counts, histogram(numbers, edges), chance))
    if len(predictions):
        counts, target_schema = reference["answer_counts"], model.bundle.target_schema
        if target_schema.threshold is not None and "answer_chances" in reference:
            chances = reference["answer_chances"]
            chosen = target_schema.choose(np.column_stack([1 - chances, chances]))
            counts = np.bincount(chosen, minlength=2)[None] * counts.sum() / len(chosen)
        if model.task == "classification":
            answers = [difference(*_class_counts(model, counts[0], predictions), chance)]
        else:
            targets = np.array(predictions, np.float64).reshape(len(predictions), -1).T
            recent = map(histogram, targets, reference["answer_edges"])
            answers = [difference(*pair, chance) for pair in zip(counts, recent, strict=True)]
    return Drift(
        rows=len(values),
        columns={name: _moved(each, LEAST_DISTANCE) for name, each in columns.items()},
        predictions=_moved(answers, LEAST_ANSWER_DISTANCE),
    )


def _class_counts(model: Model, trained: Array, predictions: Sequence[Any]) -> tuple[Array, Array]:
    before: Counter[Any] = Counter()
    for label, count in zip(model.bundle.target_schema.classes, trained.tolist(), strict=False):
        before[model.shown_label(label)] += count
    after: Counter[Any] = Counter()
    for label, count in Counter(predictions).items():
        after[model.shown_label(label)] += count
    labels = list(before.keys() | after.keys())
    return np.array([before[each] for each in labels]), np.array([after[each] for each in labels])


def _moved(differences: Sequence[Difference], least: float) -> Moved:
    """A column of several signals has moved as far as the one that moved most."""
    return Moved(
        distance=max((round(each.distance, 4) for each in differences), default=None),
        drifted=any(each.significant and each.distance >= least for each in differences),
    )
