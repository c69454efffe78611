"""The drift baseline that a bundle keeps of its training rows, and how far new rows are from it.

The baseline holds no row, so it is there with `--no-examples` too. A *signal* is one number for
each row: a column of numbers or dates gives one, and a text or a picture gives eight. The
baseline's arrays are stored under `PREFIX`:

    rows             (distinct rows,) uint32, sorted: the upper half of each row's hash
    edges            (signals, most edges): each signal's bins, padded with infinity
    counts           (signals, most edges + 2): training rows in each bin; missing is last
    directions       (8, widest) int8: signs that reduce a vector or a picture to 8 signals
    category_bins    (categories,) uint8: each category's bin, for one column after another
    category_counts  (category columns, 3, 43): see `_CategoryCounts`
    answer_edges     regression: (targets, most edges), as above
    answer_counts    the model's answers for training rows: (targets, most edges + 2), or
                     (1, classes)
    answer_chances   two classes: 200 quantiles of the second's probability, which give the counts
                     again once the threshold has been changed

Bundles of format 2 counted categories differently: see `_from_format_2`.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.columns import Column
from softwood.data.dataset import Dataset
from softwood.errors import UnsupportedError
from softwood.model import Model
from softwood.runtime import chunks
from softwood.schema import Schema

PREFIX = "reference."  # as released bundles have it
IMAGE = "image"
"""The name of an image model's only column."""
FALSE_ALARMS = 0.01
"""At most this share of samples from the training rows' own source has any drifted column."""
LEAST_DISTANCE = 0.05
"""A smaller move is no drift, however many rows show it. It takes a share from 50% to 56%."""
LEAST_ANSWER_DISTANCE = 0.1
"""Higher, because a model answers its own training rows a little differently from new ones."""

_QUANTILES = 16
_ROWS_PER_BIN = 20
_HEAVY_SHARE = 0.1
_DIRECTIONS = 8
_SAMPLE_ROWS, _SAMPLE_VALUES = 50_000, 1 << 24
_ANSWERED_ROWS = 4000
_HASHED_VALUES = 1 << 18  # at a time
# CSV readers differ in a number's last bit or two, so this many of its 52 are rounded away.
_NOISY_BITS = 12
# A column of categories has 40 bins, and then these.
_OTHERS, _UNSEEN, _MISSING = 40, 41, 42
_DEVIATIONS = 3  # how far chance may move a count


class Moved(TypedDict):
    distance: float | None
    drifted: bool


class Drift(TypedDict):
    rows: int
    columns: dict[str, Moved]
    predictions: Moved


class Difference(NamedTuple):
    distance: float
    """Jensen-Shannon: 0 for equal shares, and 1 where no bin has rows of both."""
    significant: bool


class _CategoryCounts(NamedTuple):
    """For one column, the training rows in each bin."""

    rows: Floats
    singletons: Floats
    """Those whose category came once. As many new rows may be unseen ones (Good and Turing)."""
    luck: Floats
    """How many a bin may owe to its category having been picked for its count. Format 2 only."""


def drift(model: Model, values: Floats, predictions: Sequence[Any]) -> Drift:
    """Compare rows, and the answers that they were given, with the model's baseline."""
    schema, baseline = model.schema, _baseline(model.bundle)
    if "counts" not in baseline:
        raise UnsupportedError(
            "this version has no baseline to measure drift from, as it had no training rows or "
            "an earlier softwood wrote it; softwood retrain gives it one"
        )
    if "category_bins" not in baseline:
        baseline = _from_format_2(baseline, schema)
    histograms = list(_column_histograms(schema, values, baseline))
    chance = FALSE_ALARMS / (len(histograms) + 1)
    columns: dict[str, list[Difference]] = {name: [] for name, _, _ in _columns(schema)}
    for name, before, after in histograms if len(values) else ():
        columns[name].append(difference(before, after, chance))
    answers = _answer_histograms(model, predictions, baseline) if len(predictions) else []
    return Drift(
        rows=len(values),
        columns={name: _moved(each, LEAST_DISTANCE) for name, each in columns.items()},
        predictions=_moved([difference(*pair, chance) for pair in answers], LEAST_ANSWER_DISTANCE),
    )


def with_drift_baseline(bundle: Bundle, data: Dataset, model: Model) -> Bundle:
    """The bundle, with the baseline of `model` on `data`: all the rows that it was trained on."""
    if not len(data):
        return bundle
    schema, random = bundle.schema, np.random.default_rng(0)
    size = min(len(data), _SAMPLE_ROWS, max(_SAMPLE_VALUES // schema.width, 1))
    values = data.values[random.choice(len(data), size, replace=False)]
    widest = max(slot.stop - slot.start for _, slot, _ in _columns(schema))
    directions = random.choice(np.array([-1, 1], np.int8), (_DIRECTIONS, widest))
    directions[0] = 1  # a picture's brightness
    arrays = {
        "rows": np.unique(_short_hashes(schema, data.values)),
        "directions": directions,
        **_number_arrays("", [numbers for _, numbers in _signals(schema, values, directions)]),
        **_category_arrays([_count(column, data.values[:, at]) for column, at in _coded(schema)]),
    }
    answers = model.answer(values[:_ANSWERED_ROWS])
    if answers.chosen is None:
        arrays |= _number_arrays("answer_", list(answers.outputs.T))
    else:
        arrays["answer_counts"] = np.bincount(answers.chosen, minlength=len(answers.classes))[None]
    if len(answers.classes) == 2:
        arrays["answer_chances"] = np.quantile(answers.outputs[:, 1], (np.arange(200) + 0.5) / 200)
    kept = {name: array for name, array in bundle.arrays.items() if not name.startswith(PREFIX)}
    return replace(bundle, arrays=kept | {PREFIX + name: each for name, each in arrays.items()})


def has_row_hashes(bundle: Bundle) -> bool:
    return "rows" in _baseline(bundle)


def distinct_training_rows(bundle: Bundle) -> int:
    return len(_baseline(bundle).get("rows", ()))


def trained_on(bundle: Bundle, values: Floats) -> Array | None:
    """(rows,) whether each was a training row, or None if the bundle does not say."""
    if (known := _baseline(bundle).get("rows")) is None:
        return None
    hashes = _short_hashes(bundle.schema, values)
    found: Array = known[np.searchsorted(known, hashes).clip(max=len(known) - 1)] == hashes
    return found


def row_hashes(schema: Schema, values: Floats) -> Array:
    """(rows,) uint64, to compare among rows that one schema parsed. Bundles store these."""
    hashes = np.empty(len(values), np.uint64)
    for rows in chunks(len(values), max(1, _HASHED_VALUES // schema.width)):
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


def _short_hashes(schema: Schema, values: Floats) -> Array:
    """Four bytes a row. Of new rows, one in 4,000 then passes for one of a million trained on."""
    return (row_hashes(schema, values) >> 32).astype(np.uint32)


def difference(before: Floats | Ints, after: Floats | Ints, chance: float) -> Difference:
    """Two histograms of one source are significantly different with at most this `chance`."""
    counts = np.array([before, after], np.float64)
    counts = counts[:, counts.any(axis=0)]
    divergence = _information(counts / counts.sum(axis=1, keepdims=True)) / 2 / math.log(2)
    # The G statistic runs high where many bins hold a row or two, and Pearson's where one sample
    # is far smaller. Both are near chi-squared, whose tail Laurent and Massart (2000) bound so.
    expected = _expected(counts)
    statistic = min(2 * _information(counts), float(((counts - expected) ** 2 / expected).sum()))
    freedom, surprise = counts.shape[1] - 1, -math.log(chance)
    bound = freedom + 2 * math.sqrt(freedom * surprise) + 2 * surprise
    return Difference(math.sqrt(min(max(divergence, 0), 1)), statistic > bound)


def _expected(table: Floats) -> Floats:
    return np.asarray(np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum())


def _information(table: Floats) -> float:
    """The table's total times the mutual information of its rows and columns, in nats."""
    filled = table > 0
    return float(table[filled] @ np.log(table[filled] / _expected(table)[filled]))


def _moved(differences: Sequence[Difference], least: float) -> Moved:
    """A column of several signals has moved as far as the one that moved most."""
    return Moved(
        distance=max((round(each.distance, 4) for each in differences), default=None),
        drifted=any(each.significant and each.distance >= least for each in differences),
    )


def _baseline(bundle: Bundle) -> dict[str, Array]:
    arrays = bundle.arrays.items()
    return {name.removeprefix(PREFIX): each for name, each in arrays if name.startswith(PREFIX)}


def _column_histograms(
    schema: Schema, values: Floats, baseline: Mapping[str, Array]
) -> Iterator[tuple[str, Array, Array]]:
    """A column's name with the baseline's histogram and that of `values`, for every signal."""
    signals = _signals(schema, values, baseline["directions"])
    for (name, numbers), edges, counts in zip(
        signals, baseline["edges"], baseline["counts"], strict=True
    ):
        yield name, counts, _histogram(numbers, edges)
    bins = baseline["category_bins"]
    for (column, at), counts in zip(_coded(schema), baseline["category_counts"], strict=True):
        own, bins = np.split(bins, [len(column.categories)])
        after = _category_histogram(values[:, at], own)
        yield column.name, _nearest_counts(_CategoryCounts(*counts), after), after


def _answer_histograms(
    model: Model, predictions: Sequence[Any], baseline: Mapping[str, Array]
) -> list[tuple[Array, Array]]:
    counts, target_schema = baseline["answer_counts"], model.bundle.target_schema
    if model.task == "regression":
        targets = np.array(predictions, np.float64).reshape(len(predictions), -1).T
        return list(zip(counts, map(_histogram, targets, baseline["answer_edges"]), strict=True))
    if target_schema.threshold is not None and "answer_chances" in baseline:
        chances = baseline["answer_chances"]
        chosen = target_schema.choose(np.column_stack([1 - chances, chances]))
        counts = np.bincount(chosen, minlength=2)[None] * counts.sum() / len(chosen)
    before: Counter[Any] = Counter()
    for label, count in zip(target_schema.classes, counts[0].tolist(), strict=False):
        before[model.shown_label(label)] += count
    after: Counter[Any] = Counter()
    for label, count in Counter(predictions).items():
        after[model.shown_label(label)] += count
    labels = list(before.keys() | after.keys())
    return [(np.array([before[at] for at in labels]), np.array([after[at] for at in labels]))]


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


def _coded(schema: Schema) -> list[tuple[Column, int]]:
    """Each column of categories, with its slot."""
    columns = (column for column in schema.columns if column.type == "category")
    return list(zip(columns, schema.category_slots, strict=True))


def _signals(schema: Schema, values: Floats, directions: Array) -> Iterator[tuple[str, Floats]]:
    """Each signal's column, and its (rows,) numbers."""
    for name, slot, coded in _columns(schema):
        if not coded:
            cells = values[:, slot].T
            for numbers in cells if len(cells) == 1 else directions[:, : len(cells)] @ cells:
                yield name, numbers


def _number_arrays(prefix: str, signals: Sequence[Floats]) -> dict[str, Array]:
    edges = list(map(_number_edges, signals))
    padded = np.full((len(edges), max(map(len, edges), default=0)), np.inf)
    for row, each in zip(padded, edges, strict=True):
        row[: len(each)] = each
    counts = np.array(list(map(_histogram, signals, padded)), np.int32)
    return {f"{prefix}edges": padded, f"{prefix}counts": counts}


def _number_edges(numbers: Floats) -> Floats:
    """Quantiles, with a bin of its own for any value as common as the 0 of a sparse column."""
    numbers = np.sort(numbers[~np.isnan(numbers)].astype(np.float64))
    distinct, counts = np.unique(numbers, return_counts=True)
    heavy = distinct[counts > max(_HEAVY_SHARE * len(numbers), _ROWS_PER_BIN)]
    rest = numbers[~np.isin(numbers, heavy)]
    bins = min(max(len(rest) // _ROWS_PER_BIN, 2), _QUANTILES)
    places = np.arange(bins) * (len(rest) - 1) / bins
    cuts = np.interp(places, np.arange(len(rest)), rest) if len(rest) else rest
    starts, ends = np.append(cuts, heavy), np.append(heavy, distinct[-1:])
    # With a little slack, a value that has been through float32 stays in its bin.
    most = 1e-4 * np.ptp(distinct) if len(distinct) > 1 else np.inf
    lower, upper = (np.minimum(1e-7 * np.abs(each), most) for each in (starts, ends))
    return np.unique(np.append(starts - lower, np.nextafter(ends + upper, np.inf)))


def _histogram(numbers: Floats, edges: Floats) -> Ints:
    """(edges + 2,) counts: below the first edge, from each edge on, and missing."""
    bins = np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers, "right"))
    return np.bincount(bins, minlength=len(edges) + 2)


def _category_arrays(columns: Sequence[tuple[Ints, _CategoryCounts]]) -> dict[str, Array]:
    bins = np.concatenate([np.zeros(0), *(bins for bins, _ in columns)])
    counts = np.array([counts for _, counts in columns], np.float32)
    return {"category_bins": bins.astype(np.uint8), "category_counts": counts}


def _count(column: Column, codes: Floats) -> tuple[Ints, _CategoryCounts]:
    """Deal the categories into bins by name.

    Were the commonest to get bins of their own, those would be the lucky ones among equals, and
    every fresh sample would seem to have fewer of them.
    """
    by_name = sorted(range(len(column.categories)), key=column.categories.__getitem__)
    bins = np.argsort(np.array(by_name, np.int64)) % _OTHERS
    once = np.bincount(codes[codes >= 0].astype(np.int64), minlength=len(bins)) == 1
    # Spread evenly, because which categories came once is mostly chance too.
    singletons = np.bincount(bins, minlength=_MISSING + 1) * once.sum() / max(len(bins), 1)
    rows = _category_histogram(codes, bins)
    return bins, _CategoryCounts(rows, singletons, np.zeros(len(rows)))


def _category_histogram(codes: Floats, bins: Array) -> Floats:
    # An unseen category's code rounds to -1.
    places = np.append(bins, [_MISSING, _UNSEEN])[np.nan_to_num(codes, nan=-2).astype(np.int64)]
    return np.bincount(places, minlength=_MISSING + 1).astype(np.float64)


def _nearest_counts(counts: _CategoryCounts, recent: Floats) -> Floats:
    """The baseline, moved towards `recent` by as much as training leaves open."""
    rows = counts.rows.astype(np.float64)
    scaled = recent * rows.sum() / max(recent.sum(), 1)
    lucky = np.clip(rows - scaled, 0, counts.luck)
    singletons = max(float(counts.singletons.sum()), 1)
    most_unseen = singletons + _DEVIATIONS * math.sqrt(singletons)
    unseen = min(scaled[_UNSEEN], most_unseen) * counts.singletons / singletons
    rows -= lucky + unseen
    rows[_OTHERS] += lucky.sum()
    rows[_UNSEEN] += unseen.sum()
    return np.asarray(rows.clip(min=0))


def _from_format_2(baseline: dict[str, Array], schema: Schema) -> dict[str, Array]:
    """There a column's codes were a signal, with a bin for each of the commonest categories."""
    coded = np.array(
        [
            is_coded
            for _, slot, is_coded in _columns(schema)
            for _ in range(1 if slot.stop - slot.start == 1 else _DIRECTIONS)
        ]
    )
    columns = []
    for (column, _), edges, old in zip(
        _coded(schema), baseline["edges"][coded], baseline["counts"][coded], strict=True
    ):
        binned, categories = int(np.isfinite(edges).sum()), len(column.categories)
        rows, singletons, luck = np.zeros((3, _MISSING + 1))
        rows[:binned], rows[_OTHERS], rows[_MISSING] = old[:binned], old[binned], old[-1]
        singletons[_OTHERS] = min(categories - binned, rows[_OTHERS])  # at most
        if categories > binned > 0:
            # The r-th highest of k counts is up to sqrt(2 ln(k / r)) deviations above its mean,
            # and that mean is about the average category's or more.
            top, ranks = rows[:binned], np.arange(1, binned + 1)
            above_average = top - (rows[:_UNSEEN].sum() / categories - 1)
            luck[:binned] = above_average.clip(0, np.sqrt(2 * np.log(categories / ranks) * top))
            # A category far above the last one would have had its bin whatever its luck.
            luck[:binned] *= top - _DEVIATIONS * np.sqrt(top) < top.min()
        codes = np.arange(categories)
        bins = np.where(codes < binned, codes, _OTHERS)
        columns.append((bins, _CategoryCounts(rows, singletons, luck)))
    numbers = {name: baseline[name][~coded] for name in ("edges", "counts")}
    return baseline | numbers | _category_arrays(columns)
