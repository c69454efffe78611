"""The last step of training for either kind: the lesson space, the voting rule and remembered rows,
which rows are public, the drift baseline, and a forest's summary tree."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg

from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.forest.model import ForestModel
from softwood.forest.summary import SummaryTree, is_distilled
from softwood.lessons import index
from softwood.lessons.memory import Memory, unpacked, untuned_rule, with_public_ids
from softwood.lessons.records import Space, row_keys
from softwood.lessons.voting import (
    CLASS_EXPONENT,
    LEAST_NOISE,
    NEARLY_SAME,
    NOISE_LIMIT,
    ExampleTable,
    Rule,
    voted,
    weigh,
)
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.monitoring.drift import with_drift_baseline
from softwood.references import with_references
from softwood.runtime import chunks
from softwood_training.data.splitting import sample
from softwood_training.running.devices import call_all
from softwood_training.summary.fitting import summary_tree


def _tuned_rule(
    space: Space, model: Model, kept: Dataset, vectors: Ints, held: Dataset, answers: Floats
) -> tuple[Rule, float]:
    """The rule by which the `kept` rows, were they lessons, best correct the `held` rows' answers.

    Also the usual squared distance to the nearest of them.
    """
    classes, count = len(kept.target_schema.classes), len(kept)
    labels = kept.labels.reshape(count, -1).astype(np.float64)
    search_index = index.build(vectors, row_keys(kept.values), np.ones(count, bool))
    sizes = np.bincount(kept.labels, minlength=classes) if classes else np.empty(0, np.int64)
    residuals = np.zeros_like(labels), np.zeros(labels.shape, np.int32)
    times, streaks = np.zeros(count, np.int64), np.zeros(count)
    examples = ExampleTable(search_index, 0, labels, *residuals, times, streaks, sizes, classes, 0)
    own = index.same_rows(search_index, row_keys(held.values))
    near = index.nearest(search_index, _placed(model, space, held.values), skipped=own)

    truth = _outputs(held, classes)
    spread = np.ones(1) if classes else np.sqrt(np.square(truth - answers).mean(axis=0))
    error = float(np.mean(answers.argmax(axis=1) != held.labels)) if classes else 1.0
    squared = near.squared.clip(max=Rule(spread).reach)
    rule = untuned_rule(spread.tolist())
    rule = rule._replace(reach=float(squared.max()), error=error, rows=float(count))

    def loss(outputs: Floats) -> float:
        return float(np.square((truth - outputs) / rule.spread).sum())

    def after_vote(noise: float) -> Floats:
        votes = weigh(examples, rule._replace(noise=noise), near, own, np.ones(len(own), bool))
        return voted(examples, rule, votes, answers)

    odds = loss(answers) / max(loss(truth.mean(axis=0)) - loss(answers), 1e-9)
    odds **= CLASS_EXPONENT if classes else 1
    # With more noise than there are neighbours, all of them together could not outvote the model.
    most = np.clip(NOISE_LIMIT * odds, LEAST_NOISE, index.NEIGHBOURS)
    noises = np.geomspace(LEAST_NOISE, most, 1 + math.ceil(math.log2(most / LEAST_NOISE))).tolist()
    noise, outputs = min(((each, after_vote(each)) for each in noises), key=lambda e: loss(e[1]))
    # The share of the vote's change that fits best, by least squares.
    change, miss = ((each - answers) / rule.spread for each in (outputs, truth))
    mixing = float(np.clip(np.sum(change * miss) / (np.square(change).sum() + 1e-9), 0, 1))
    # The less the neighbours' labels add to the model, the more of a residual is noise.
    noise = min(noise / max(mixing, LEAST_NOISE), index.NEIGHBOURS)
    return rule._replace(noise=noise, mixing=mixing), float(np.median(squared[:, 0]))


_FEWEST_ROWS = 200  # fewer would span too little of what later rows do
_SPARE_AXES = 10
_SHRINKAGE = 0.5
_ANCHOR = 0.5


def _fit_space(layers: Sequence[Floats], groups: Ints, dimensions: int) -> Space:
    """`groups` are the rows' classes. The first layer counts as much as all the rest."""
    widths = [layer.shape[1] for layer in layers]
    scaled = np.concatenate(layers, axis=1)
    centre = scaled.mean(axis=0, dtype=np.float64).astype(np.float32)
    scaled -= centre
    centred = np.split(scaled, np.cumsum(widths[:-1], dtype=int), axis=1)
    sizes = list(map(_spread, layers, centred))
    shares = [1.0, *[1 / max(1, len(layers) - 1) ** 0.5] * (len(layers) - 1)]
    scale = np.repeat(np.divide(shares, sizes), widths).astype(np.float32)
    if len(groups) < _FEWEST_ROWS:
        return Space.unfitted(centre, scale, _ANCHOR)

    scaled *= scale
    axes = _main_axes(scaled, dimensions - 1)
    placed = (scaled @ axes).astype(np.float64)
    members = groups[:, None] == np.unique(groups)
    within = placed - members @ (members.T @ placed / members.sum(axis=0)[:, None])
    variances, turn = np.linalg.eigh(within.T @ within / len(within))
    whitening = turn / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-6)
    projection = scale[:, None] * (axes @ whitening)
    largest = np.abs(projection).max()
    # float16 halves what the bundle holds, and is at its most exact near 1.
    projection = (projection / largest).astype(np.float16).astype(np.float32)
    return Space(centre, projection, _ANCHOR * _length(placed @ whitening / largest))


def _main_axes(centred: Floats, count: int) -> Floats:
    """(width, at most `count`): the principal axes of shuffled rows, by subspace iteration."""
    axes = centred[: count + _SPARE_AXES].T
    for _ in range(2):
        axes = scipy.linalg.qr(centred.T @ (centred @ axes), mode="economic")[0]  # in float32
    placed = centred @ axes
    return np.asarray(axes @ np.linalg.eigh(placed.T @ placed).eigenvectors[:, -count:])


def _spread(layer: Floats, centred: Floats) -> float:
    """1 where rows differ only by rounding, which must not be blown up."""
    spread = _length(centred)
    return spread if spread > 1e-5 * _length(layer) else 1.0


def _length(rows: Floats) -> float:
    return float(np.sqrt(np.einsum("rd,rd->", rows, rows, dtype=np.float64) / len(rows))) or 1.0


REMEMBERED_ROWS = 10_000
_FITTED_CELLS = 2_000_000  # rows times the layers' width, for fitting the space
_ROWS_PER_CLASS = 100  # but at least this many, for the spread within classes
_MOST_VALIDATED, _FEWEST_VALIDATED = 1000, 20
_REGRESSION_GROUPS = 16
_WIDEST_SHOWN = 256  # columns


def _prepared_for_lessons(
    model: Model, bundle: Bundle, data: Dataset, held: Dataset, answers: Floats
) -> Bundle:
    """`answers` are for the `held` rows, from a model that was not trained on them."""
    classes = len(data.target_schema.classes)
    order = np.random.default_rng(bundle.settings["seed"]).permutation(len(data))
    kept = sample(order, data.labels if classes else None, REMEMBERED_ROWS)
    width = sum(layer.shape[1] for layer in model.observe(data.values[:1]).layers)
    fitted = data.take(kept[: max(500, _ROWS_PER_CLASS * classes, _FITTED_CELLS // width)])
    # A narrow table gains nothing from more dimensions, and each costs every taught answer time.
    dimensions = 64 if data.schema.width <= 64 else 128
    space = _fit_space(_layers(model, fitted.values), _groups(fitted), dimensions)
    vectors = _placed(model, space, data.values[kept])

    known = np.flatnonzero(held.labels < classes) if classes else np.arange(len(held))
    known = known[:: 1 + len(known) // _MOST_VALIDATED]
    rule = untuned_rule([1.0] if classes else data.labels.std(axis=0).tolist())
    nearest = NEARLY_SAME
    if len(known) >= _FEWEST_VALIDATED:
        asked = held.take(known), answers[known]
        rule, nearest = _tuned_rule(space, model, data.take(kept), vectors, *asked)

    if not bundle.settings["examples"]:
        # A lesson reaches only as far as a training row would have been, to contradict it.
        rule = rule._replace(reach=nearest)
        return Memory.blank(space, rule).recorded_in(bundle)
    rows = data.shown(kept) if data.schema.encoded else None
    labels: Array = (
        data.labels[kept].reshape(len(kept), -1).astype(np.int32 if classes else np.float64)
    )
    memory = Memory(space, rule, data.example_ids(kept), vectors, labels, rows)
    # A boundary model shows its own examples, and pictures or vectors would take too much room.
    if bundle.kind == "forest" and not rows and 0 < len(data.schema.columns) <= _WIDEST_SHOWN:
        memory = replace(memory, values=_narrowed(data.values[kept]))
    return memory.recorded_in(bundle)


def _narrowed(values: Floats) -> Floats:
    """As float32, if that loses nothing."""
    narrow = values.clip(-1e38, 1e38).astype(np.float32)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values


def _blank(bundle: Bundle) -> Bundle:
    """Enough to open the bundle by, and observe rows."""
    space = Space.unfitted(np.zeros(1), np.ones(1), 1.0)
    return Memory.blank(space, untuned_rule([1.0])).recorded_in(bundle)


def _layers(model: Model, values: Floats) -> list[Floats]:
    parts = [model.observe(values[rows]).layers for rows in chunks(len(values), 256)]
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def _placed(model: Model, space: Space, values: Floats) -> Array:
    return np.concatenate(
        [space(model.observe(values[rows]).layers) for rows in chunks(len(values), 256)]
    )


def _groups(data: Dataset) -> Array:
    """The classes, or ranges of the first target."""
    if data.target_schema.classes:
        return data.labels
    bounds = np.quantile(data.labels[:, 0], np.linspace(0, 1, _REGRESSION_GROUPS + 1)[1:-1])
    return np.asarray(np.searchsorted(bounds, data.labels[:, 0]))


def _outputs(data: Dataset, classes: int) -> Floats:
    """The labels, as a perfect model would answer."""
    return (
        (data.labels[:, None] == np.arange(classes)).astype(np.float32) if classes else data.labels
    )


def _with_ids(bundle: Bundle, data: Dataset, public: bool) -> Bundle:
    """Note whom its rows are about, and which are public. A row with its own id is a lesson."""
    held = set(unpacked(bundle.arrays["remembered"])["ids"])
    held.update(unpacked(bundle.arrays["ids"]) if bundle.kind == "boundary" else ())
    bundle, own = with_references(bundle, data, held), () if data.ids is None else data.ids.tolist()
    return with_public_ids(bundle, held.difference(own)) if public else bundle


def finished(
    bundle: Bundle, data: Dataset, held: Dataset, answers: Floats, threads: int = 1
) -> Bundle:
    """`answers` are for the `held` rows, from a model that was not trained on them."""
    # The setting is used up here. A bundle that is derived from this one takes over its settings,
    # and must not publish the rows of another command.
    settings = dict(bundle.settings)
    public = settings.pop("public_examples", False)
    bundle = replace(bundle, settings=settings)
    model = open_bundle(_blank(bundle))

    def prepared() -> Bundle:
        ready = _prepared_for_lessons(model, bundle, data, held, answers)
        return _with_ids(with_drift_baseline(ready, data, model), data, public)

    if not isinstance(model, ForestModel) or is_distilled(bundle):
        return prepared()
    # `held` may be among `data`, so the summary holds out rows of its own.
    jobs: list[Callable[[], Any]] = [lambda: summary_tree(model, data), prepared]
    tree, ready = call_all(jobs, threads)
    return SummaryTree.recorded_in(tree, ready)
