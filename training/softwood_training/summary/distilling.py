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
from softwood.forest.wavelets import Trees, contrast
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.monitoring.scores import validation_scores
from softwood_training.finishing import finished
from softwood_training.forest.bundling import with_forest
from softwood_training.forest.module import SoftForest
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.surgery import assembled
from softwood_training.summary.fitting import described, fit_tree, sampled
from softwood_training.summary.growing import Draft

_STARTS = 4
_HARD = 200.0  # a gate's weight on its decision, which makes its probability 0 or 1 in float32
_LEAST = 1e-12
_KEPT_DETAILS = ("link", "exposure", "deviance_power")


def distilled(model: Model, data: Dataset, held: Dataset, gates: int) -> Bundle:
    """A tree of at most this many gates that imitates `model` on `data`, scored on `held`."""
    bundle, rows = model.bundle, sampled(data)
    target_schema, link = bundle.target_schema, Link.of(bundle)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    asked = rows.values.copy()
    if link.exposure:
        weights, asked[:, link.slot] = weights * link.exposures(rows.values) + _LEAST, 1.0
    # Probabilities are imitated, and not logits, so that gates go where the answer is in doubt.
    answers = model.answer(asked).outputs.astype(np.float64) - link.offset
    units = 1.0 if target_schema.classes else answers.std(axis=0) + _LEAST
    draft = fit_tree(bundle.schema, rows, answers / units, _importance(model, rows), gates, _STARTS)
    if not draft.gate:
        raise DataError("no condition on the columns follows this model's answers on these rows")

    draft.send(np.arange(len(rows)), rows.values)
    leaves = [node for node in draft.nodes() if not node.gate]
    says = np.array([np.average(answers[at.rows], 0, weights[at.rows]) for at in leaves])
    raw = says if link.scale == "value" else np.log(says.clip(_LEAST))
    ends = np.empty(len(rows), dtype=np.intp)
    for at, leaf in enumerate(leaves):
        ends[leaf.rows] = at
    outputs = contrast(target_schema, raw)[ends]
    tree = SummaryTree(
        root=described(draft, rows, outputs, says[ends] if target_schema.classes else None),
        fidelity=1.0,
        spread=tuple(outputs.std(axis=0).tolist()),
        whole=True,
    )
    leaf_values = raw[:, 1:] - raw[:, :1] if len(target_schema.classes) == 2 else raw
    small = _bundled(bundle, tree, _hard_forest(draft, leaf_values, Encoder(bundle.schema).width))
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


def _hard_forest(root: Draft, leaves: Floats, features: int) -> SoftForest:
    """It reads each gate's decision after the usual `features`, as `DecisionEncoder` gives them."""
    gates = [node for node in root.nodes() if node.gate]
    ends = [node for node in root.nodes() if not node.gate]
    number = {node: at for at, node in enumerate(gates + ends)}
    left, right = np.array([[number[child] for child in node.children] for node in gates]).T
    trees, old = Trees(np.array([0]), left, right).pruned(np.ones(len(gates), dtype=bool))
    weights = _HARD * np.eye(len(gates), features + len(gates), features)
    parts = {
        "gates.weight": weights[old[: len(gates)]],
        "gates.bias": np.full(len(gates), -_HARD / 2),
        "leaves.value": leaves[old[len(gates) :] - len(gates)],
    }
    return assembled(trees, parts)


def _bundled(source: Bundle, tree: SummaryTree, forest: SoftForest) -> Bundle:
    settings = ForestSettings().recorded()
    shared = settings.keys() if source.kind == "forest" else ("seed", "examples", "positive")
    settings |= {name: source.settings[name] for name in shared if name in source.settings}
    settings |= {"monotone": None, "interval": None, "distilled": len(tree.gates)}
    details = {name: source.details[name] for name in _KEPT_DETAILS if name in source.details}
    details["summary"] = tree.model_dump(mode="json", exclude_defaults=True)
    bare = replace(source, kind="forest", graphs={}, settings=settings, scores={}, details=details)
    bundle = with_forest(bare, forest)
    # Under their public names, the weights would promise gates that are linear in the columns.
    names = {"gate_weights": "forest.gates.weight", "gate_bias": "forest.gates.bias"}
    return replace(
        bundle, arrays={names.get(key, key): each for key, each in bundle.arrays.items()}
    )
