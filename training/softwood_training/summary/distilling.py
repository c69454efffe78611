"""A model that is only a summary tree, as a forest of one tree whose gates are hard."""

from dataclasses import replace

import numpy as np

from softwood.arrays import Floats
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
from softwood.errors import DataError
from softwood.forest.graphs import Link
from softwood.forest.statistics import with_statistics
from softwood.forest.summary import SummaryTree
from softwood.forest.wavelets import contrast
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.monitoring.scores import validation_scores
from softwood_training.finishing import finished
from softwood_training.forest.bundling import with_forest
from softwood_training.forest.losses import relative_weights
from softwood_training.forest.module import SoftForest
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.surgery import assembled
from softwood_training.summary.fitting import described, fit_tree, sampled

_HARD = 200.0  # a gate's weight on its decision, which makes its probability 0 or 1 in float32
_LEAST = 1e-12
_KEPT_DETAILS = ("link", "exposure", "deviance_power")


def distilled(model: Model, data: Dataset, held: Dataset, gates: int) -> Bundle:
    """A tree of at most this many gates that imitates `model` on `data`, scored on `held`."""
    bundle, rows = model.bundle, sampled(data)
    target_schema, link = bundle.target_schema, Link.of(bundle)
    weights, asked = relative_weights(rows), rows.values.copy()
    if link.exposure:
        weights, asked[:, link.slot] = weights * link.exposures(rows.values) + _LEAST, 1.0
    # Probabilities are imitated, and not logits, so that gates go where the answer is in doubt.
    answers = model.answer(asked).outputs.astype(np.float64) - link.offset
    units = 1.0 if target_schema.classes else answers.std(axis=0) + _LEAST
    tree = fit_tree(rows, answers / units, _importance(model, rows), gates, short=False)
    if not tree.gates:
        raise DataError("no condition on the columns follows this model's answers on these rows")

    ends = tree.ends(rows.values)
    reached = ends - len(tree.gates)
    leaves = [reached == at for at in range(tree.trees.leaves)]
    says = np.array([np.average(answers[each], 0, weights[each]) for each in leaves])
    raw = says if link.scale == "value" else np.log(says.clip(_LEAST))
    outputs, chances = contrast(target_schema, raw), says[:, : len(target_schema.classes)]
    tree = replace(described(tree, rows, ends, outputs[reached], chances[reached]), whole=True)
    leaf_values = raw[:, 1:] - raw[:, :1] if len(target_schema.classes) == 2 else raw
    small = _bundled(bundle, tree, _hard_forest(tree, leaf_values, Encoder(bundle.schema).width))
    small = with_statistics(small, rows)
    given = open_bundle(small).answer(held.values).outputs
    scores = validation_scores(data, held, given) if len(held) else {}
    return finished(replace(small, scores=scores), data, held, given)


def _importance(model: Model, rows: Dataset) -> Floats:
    """A boundary model has no importance; of very many columns, those that vary most are taken."""
    if (known := model.bundle.arrays.get("column_importance")) is not None:
        return np.ravel(known)
    spread = np.bincount(model.schema.parts, np.nan_to_num(rows.values).var(axis=0))
    return spread.astype(np.float64)


def _hard_forest(tree: SummaryTree, leaves: Floats, features: int) -> SoftForest:
    """It reads each gate's decision after the usual `features`, as `DecisionEncoder` gives them."""
    gates = len(tree.gates)
    trees, old = tree.trees.pruned(np.ones(gates, dtype=bool))
    weights = _HARD * np.eye(gates, features + gates, features)
    parts = {
        "gates.weight": weights[old[:gates]],
        "gates.bias": np.full(gates, -_HARD / 2),
        "leaves.value": leaves[old[gates:] - gates],
    }
    return assembled(trees, parts)


def _bundled(source: Bundle, tree: SummaryTree, forest: SoftForest) -> Bundle:
    settings = ForestSettings().recorded()
    shared = settings.keys() if source.kind == "forest" else ("seed", "examples", "positive")
    settings |= {name: source.settings[name] for name in shared if name in source.settings}
    settings |= {"monotone": None, "interval": None, "distilled": len(tree.gates)}
    details = {name: source.details[name] for name in _KEPT_DETAILS if name in source.details}
    bare = replace(source, kind="forest", graphs={}, settings=settings, scores={}, details=details)
    bundle = tree.recorded_in(with_forest(bare, forest))
    # Under their public names, the weights would promise gates that are linear in the columns.
    names = {"gate_weights": "forest.gates.weight", "gate_bias": "forest.gates.bias"}
    return replace(
        bundle, arrays={names.get(key, key): each for key, each in bundle.arrays.items()}
    )
