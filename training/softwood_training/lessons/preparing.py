"""Giving a trained bundle its lesson space, its rule and the training rows that it remembers."""

import numpy as np

from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.dataset import Dataset
from softwood.lessons.memory import Memory, cautious_rule
from softwood.lessons.space import Space
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.runtime.graph import chunks
from softwood_training.boundary.sampling import sample
from softwood_training.lessons.rule import Rehearsal, choose_rule
from softwood_training.lessons.space import fit_space

REMEMBERED_ROWS = 10_000
_FITTED_CELLS = 8_000_000  # rows times the layers' width, for fitting the space
_REHEARSED_ROWS, _FEWEST_REHEARSED = 1500, 20
_REGRESSION_GROUPS = 16
_MOST_THINNING = 4.0


def prepared_for_lessons(bundle: Bundle, data: Dataset, held: Dataset, answers: Floats) -> Bundle:
    """`answers` are for the `held` rows, from a model that was not trained on them."""
    model, classes = open_bundle(_blank(bundle)), len(data.outcome.classes)
    order = np.random.default_rng(bundle.settings["seed"]).permutation(len(data))
    kept = sample(order, data.labels if classes else None, REMEMBERED_ROWS)
    width = sum(layer.shape[1] for layer in model.observe(data.values[:1]).layers)
    fitted = data.take(kept[: max(500, _FITTED_CELLS // width)])
    # A narrow table gains nothing from more dimensions, and each costs every taught answer time.
    dimensions = 64 if data.schema.width <= 64 else 128
    space = fit_space(_layers(model, fitted.values), _groups(fitted), dimensions)
    vectors = _placed(model, space, data.values[kept])

    known = np.flatnonzero(held.labels < classes) if classes else np.arange(len(held))
    known = known[:: 1 + len(known) // _REHEARSED_ROWS]
    truth = _outputs(held.take(known), classes)
    spread = np.ones(1) if classes else data.labels.std(axis=0) / 2
    rule = cautious_rule(data.schema.width, spread.tolist())._replace(reach=2.0)
    if len(known) >= _FEWEST_REHEARSED:
        labels = _outputs(data.take(kept), classes)
        queries = _placed(model, space, held.values[known])
        rehearsal = Rehearsal.of(vectors, labels, queries, truth, answers[known])
        rule = choose_rule(rehearsal, labels, classified=bool(classes))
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
    if data.outcome.classes:
        return data.labels
    bounds = np.quantile(data.labels[:, 0], np.linspace(0, 1, _REGRESSION_GROUPS + 1)[1:-1])
    return np.asarray(np.searchsorted(bounds, data.labels[:, 0]))


def _outputs(data: Dataset, classes: int) -> Floats:
    """The labels, as a perfect model would answer."""
    return (
        (data.labels[:, None] == np.arange(classes)).astype(np.float32) if classes else data.labels
    )
