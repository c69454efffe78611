"""The last step of training for either kind: the lesson space, the voting rule and remembered rows,
which rows are public, the drift baseline, and a forest's summary tree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.forest.summary import SummaryTree, is_distilled
from softwood.lessons.index import UNIT
from softwood.lessons.memory import Memory, cautious_rule, unpacked, with_public_ids
from softwood.lessons.records import Space
from softwood.lessons.voting import NEIGHBOURS, Rule
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.monitoring.drift import with_drift_baseline
from softwood.runtime import chunks
from softwood_training.data.splitting import sample
from softwood_training.running.devices import call_all
from softwood_training.summary.fitting import summary_tree

_NOISES = (0.03, 0.1, 0.3, 1.0, 3.0, 6.0, 12.0, 24.0)


@dataclass(frozen=True)
class _Validation:
    """Validation rows, each with its nearest training rows."""

    residuals: Floats
    """(rows, outputs): the labels less the model's answers, which were made without them."""
    pulls: Floats
    """(rows, neighbours, outputs): the neighbours' labels less those answers."""
    squared: Floats
    """(rows, neighbours)."""
    apart: Floats
    """(rows, neighbours, neighbours), squared."""

    @classmethod
    def of(
        cls, remembered: Ints, labels: Floats, queries: Ints, truth: Floats, answers: Floats
    ) -> "_Validation":
        """Labels and truth are one-hot for classes. A row's own copies do not vote on it."""
        units, asked = remembered.astype(np.float32) / UNIT, queries.astype(np.float32) / UNIT
        squared = 2 - 2 * asked @ units.T
        squared[squared < 1e-4] = 4
        count = min(NEIGHBOURS, len(remembered))
        nearest = np.argpartition(squared, count - 1, axis=1)[:, :count]
        near = units[nearest]
        apart = (2 - 2 * near @ near.transpose(0, 2, 1)).clip(0)
        pulls = labels[nearest] - answers[:, None]
        return cls(truth - answers, pulls, np.take_along_axis(squared, nearest, axis=1), apart)

    def shifts(self, noise: float) -> Floats:
        scale = self.squared.max(axis=1, keepdims=True)
        matrix = np.exp(-self.apart / scale[:, :, None]) + noise * np.eye(self.apart.shape[1])
        weights = np.linalg.solve(matrix, np.exp(-self.squared / scale)[:, :, None])
        return np.asarray((weights * self.pulls).sum(axis=1))


def _choose_rule(validation: _Validation, labels: Floats, classified: bool) -> Rule:
    """`labels` are the remembered rows', one-hot for classes."""
    residuals, error, spread = validation.residuals, 1.0, np.ones(1)
    if classified:
        # The label's probability is 1 less its residual, and any other class's is minus its own.
        error = float(np.mean(1 - residuals.max(axis=1) < -residuals.min(axis=1)))
    else:
        spread = np.sqrt(np.square(residuals).mean(axis=0)).clip(1e-30)
    residuals = residuals / spread
    untaught = np.square(residuals).mean() + 1e-12

    # Labels are no noisier than the model's residuals, however poorly neighbours predict them.
    unexplained = untaught / ((labels / spread).var(axis=0).mean() + 1e-12)
    noises = [each for each in _NOISES if each <= max(50 * unexplained**2, _NOISES[0])]
    shifts = {noise: validation.shifts(noise) / spread for noise in noises}
    errors = {noise: np.square(residuals - shifts[noise]).mean() / untaught for noise in noises}
    # Of those that do nearly as well, the safest. A forest's space has seen these rows' labels, so
    # the noisier they are, the more validation favours too small a ridge penalty.
    good_enough = min(errors.values()) + 0.012 + 0.1 * unexplained**2
    noise = max(each for each in noises if errors[each] <= good_enough)

    # Where neighbours' labels are a worse guide than the model, lessons pass on its mistakes
    # instead. A stream soon outnumbers the training rows, so classes get twice the best share.
    best = np.sum(shifts[noise] * residuals) / (np.square(shifts[noise]).sum() + 1e-12)
    mixing = float(np.clip(best * (2 if classified else 0.7), 0, 1))
    reach = float(np.quantile(validation.squared.max(axis=1), 0.9))
    return Rule(noise, mixing, reach, error, float(len(labels)), 0.0, spread.astype(np.float64))


_FEWEST_ROWS = 200  # fewer would span too little of what later rows do
_SHRINKAGE = 0.5
_ANCHOR = 0.5


def _fit_space(layers: Sequence[Floats], groups: Ints, dimensions: int) -> Space:
    """`groups` are the rows' classes. The first layer counts as much as all the rest."""
    centre = np.concatenate([layer.mean(axis=0) for layer in layers])
    sizes = list(map(_spread, layers))
    shares = [1.0, *[1 / max(1, len(layers) - 1) ** 0.5] * (len(layers) - 1)]
    widths = [layer.shape[1] for layer in layers]
    scale = np.repeat(np.divide(shares, sizes), widths).astype(np.float32)
    if len(groups) < _FEWEST_ROWS:
        return Space.unfitted(centre, scale, _ANCHOR)

    scaled = (np.concatenate(layers, axis=1) - centre) * scale
    axes = randomized_svd(scaled, min(dimensions - 1, *scaled.shape), n_iter=2, random_state=0)[2].T
    placed = (scaled @ axes).astype(np.float64)
    members = groups[:, None] == np.unique(groups)
    within = placed - members @ (members.T @ placed / members.sum(axis=0)[:, None])
    variances, turn = np.linalg.eigh(within.T @ within / len(within))
    whitening = turn / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-6)
    projection = scale[:, None] * (axes @ whitening)
    # float16 halves what the bundle holds, and is at its most exact near 1.
    projection = (projection / np.abs(projection).max()).astype(np.float16).astype(np.float32)
    length = _length((scaled / scale) @ projection)
    return Space(centre.astype(np.float32), projection, _ANCHOR * length)


def _spread(layer: Floats) -> float:
    """1 where rows differ only by rounding, which must not be blown up."""
    spread = _length(layer - layer.mean(axis=0))
    return spread if spread > 1e-5 * _length(layer) else 1.0


def _length(centred: Floats) -> float:
    return float(np.sqrt(np.square(centred, dtype=np.float64).sum() / len(centred))) or 1.0


REMEMBERED_ROWS = 10_000
_FITTED_CELLS = 8_000_000  # rows times the layers' width, for fitting the space
_MOST_VALIDATED, _FEWEST_VALIDATED = 1500, 20
_REGRESSION_GROUPS = 16
_MOST_THINNING = 4.0


def _prepared_for_lessons(bundle: Bundle, data: Dataset, held: Dataset, answers: Floats) -> Bundle:
    """`answers` are for the `held` rows, from a model that was not trained on them."""
    model, classes = open_bundle(_blank(bundle)), len(data.target_schema.classes)
    order = np.random.default_rng(bundle.settings["seed"]).permutation(len(data))
    kept = sample(order, data.labels if classes else None, REMEMBERED_ROWS)
    width = sum(layer.shape[1] for layer in model.observe(data.values[:1]).layers)
    fitted = data.take(kept[: max(500, _FITTED_CELLS // width)])
    # A narrow table gains nothing from more dimensions, and each costs every taught answer time.
    dimensions = 64 if data.schema.width <= 64 else 128
    space = _fit_space(_layers(model, fitted.values), _groups(fitted), dimensions)
    vectors = _placed(model, space, data.values[kept])

    known = np.flatnonzero(held.labels < classes) if classes else np.arange(len(held))
    known = known[:: 1 + len(known) // _MOST_VALIDATED]
    truth = _outputs(held.take(known), classes)
    spread = np.ones(1) if classes else data.labels.std(axis=0) / 2
    rule = cautious_rule(data.schema.width, spread.tolist())._replace(reach=2.0)
    if len(known) >= _FEWEST_VALIDATED:
        labels = _outputs(data.take(kept), classes)
        queries = _placed(model, space, held.values[known])
        validation = _Validation.of(vectors, labels, queries, truth, answers[known])
        rule = _choose_rule(validation, labels, classified=bool(classes))
        # Among a sample of the training rows, a lesson would count for more than it is.
        rule = rule._replace(noise=rule.noise * min(len(data) / len(kept), _MOST_THINNING))

    if not (bundle.settings["examples"] and model.teachable):
        return Memory.blank(space, rule).recorded_in(bundle)
    rows = data.shown(kept) if data.schema.encoded else None
    labels = data.labels[kept].reshape(len(kept), -1).astype(np.int32 if classes else np.float64)
    return Memory(space, rule, data.example_ids(kept), vectors, labels, rows).recorded_in(bundle)


def _blank(bundle: Bundle) -> Bundle:
    """Enough to open the bundle by, and observe rows."""
    space = Space.unfitted(np.zeros(1), np.ones(1), 1.0)
    return Memory.blank(space, cautious_rule(1, [1.0])).recorded_in(bundle)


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


def _training_ids(bundle: Bundle, data: Dataset) -> set[str]:
    """The ids of the rows that the bundle holds. A row that came with an id is a lesson."""
    held = unpacked(bundle.arrays["remembered"])["ids"]
    held += unpacked(bundle.arrays["ids"]) if bundle.kind == "boundary" else []
    return set(held).difference(() if data.ids is None else data.ids.tolist())


def finished(
    bundle: Bundle, data: Dataset, held: Dataset, answers: Floats, threads: int = 0
) -> Bundle:
    """`answers` are for the `held` rows, from a model that was not trained on them."""
    # The setting is used up here. A bundle that is derived from this one takes over its settings,
    # and must not publish the rows of another command.
    settings = dict(bundle.settings)
    public = settings.pop("public_examples", False)
    bundle = replace(bundle, settings=settings)

    def prepared() -> Bundle:
        ready = with_drift_baseline(_prepared_for_lessons(bundle, data, held, answers), data)
        return with_public_ids(ready, _training_ids(ready, data)) if public else ready

    if bundle.kind != "forest" or is_distilled(bundle):
        return prepared()
    # `held` may be among `data`, so the summary holds out rows of its own.
    jobs: list[Callable[[], Any]] = [lambda: summary_tree(bundle, data), prepared]
    tree, ready = call_all(jobs, threads)
    return SummaryTree.recorded_in(tree, ready)
