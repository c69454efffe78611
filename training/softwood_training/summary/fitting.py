"""A summary tree for a trained forest."""

from dataclasses import replace
from functools import cache, reduce
from itertools import chain
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.data.dataset import Dataset
from softwood.forest.model import ForestModel
from softwood.forest.summary import RULE_GATES, SummaryTree
from softwood.forest.wavelets import contrast
from softwood_training.forest.losses import relative_weights
from softwood_training.summary.growing import grow

GATES = 255
FITTED_ROWS = 20_000
"""The gates are fitted on a sample of this many rows."""
MEASURED_ROWS = 24_000
"""The groups' shares and means are those of a sample of this many rows."""

_VALUES = 1 << 22  # wide rows, such as pictures, make the samples smaller
_LEAF_OUTPUTS = 8192  # very many classes make the tree smaller, and so the bundle
_HELD = 0.15
_COMPONENTS = 8


def summary_tree(model: ForestModel, data: Dataset) -> SummaryTree:
    """A tree that imitates the forest on most of `data`. Its fidelity is measured on the rest."""
    bundle, data = model.bundle, sampled(data)
    raw = model.graphs.raw(data.values).astype(np.float64)
    outputs = contrast(bundle.target_schema, raw)
    if bundle.target_schema.classes:
        answers = chances = np.exp(raw - np.logaddexp.reduce(raw, axis=1, keepdims=True))
        # A path shows both. Probabilities alone would leave all the sure rows in one leaf.
        imitated = np.hstack([_standardised(chances), _standardised(outputs)])
    else:
        answers = imitated = np.hstack([_standardised(each[:, None]) for each in outputs.T])
        chances = raw[:, :0]

    held = int(_HELD * len(data)) if _HELD * len(data) >= 2 else 0
    count = min(len(data) - held, FITTED_ROWS)
    gates = min(GATES, max(RULE_GATES, _LEAF_OUTPUTS // outputs.shape[1]))
    importance = bundle.arrays["column_importance"].ravel()
    tree = fit_tree(data.take(slice(count)), imitated[:count], importance, gates, short=True)
    ends = tree.ends(data.values)
    tree = described(tree, data, ends, outputs, chances)
    fidelities = _fidelities(tree, data, ends, answers, count)
    return replace(tree, means=tree.means.astype(np.float32), **fidelities)


def sampled(data: Dataset, most: int = MEASURED_ROWS) -> Dataset:
    """Shuffled rows, of which none has no weight."""
    rows = np.arange(len(data)) if data.weights is None else np.flatnonzero(data.weights)
    most = min(most, max(_VALUES // data.schema.width, 2000))
    return data.take(np.random.default_rng(0).permutation(rows)[:most])


def fit_tree(
    data: Dataset, outputs: Floats, importance: Floats, gates: int, short: bool
) -> SummaryTree:
    """A tree, not yet `described`, for the (rows, outputs) of shuffled rows."""
    rows = np.arange(min(len(data), FITTED_ROWS))
    if data.weights is not None and np.ptp(data.weights):
        chances = data.weights / data.weights.sum()
        rows = np.random.default_rng(0).choice(len(data), len(rows), p=chances)
    grown = grow(
        data.schema, data.values[rows], _principal(outputs[rows]), importance, gates, short
    )
    return SummaryTree(*grown, means=np.empty((0, 0)), steps=np.empty((0, 0), np.int32), spread=())


def described(
    tree: SummaryTree, data: Dataset, ends: Ints, outputs: Floats, chances: Floats
) -> SummaryTree:
    """The tree with the shares and means of these rows, whose leaves, `ends`, include them all.

    A merged condition is narrower than the first gate on its column, so the rows that meet a path's
    first few conditions are often no node's. Each such group is measured too.
    """
    conditions = [tree.conditions(node) for node in range(tree.trees.nodes)]
    groups = {frozenset(chain(*each)): node for node, each in enumerate(conditions)}
    paths = conditions[len(tree.gates) :]
    steps = np.full((len(paths), max(map(len, paths))), -1, np.int32)
    for leaf, path in enumerate(paths):
        for at in range(len(path)):
            steps[leaf, at] = groups.setdefault(frozenset(chain(*path[: at + 1])), len(groups))

    amounts = np.column_stack([np.ones(len(data)), outputs, chances])
    amounts *= relative_weights(data)[:, None]
    values, sums = np.asfortranarray(data.values), list(_node_sums(tree, ends, amounts))
    taking = cache(lambda turn: tree.gates[turn.gate].opens(values) == turn.right)
    for turns in list(groups)[len(sums) :]:
        rows = np.flatnonzero(reduce(np.logical_and, map(taking, turns)))
        sums.append(np.ones(len(rows)) @ amounts.take(rows, axis=0))
    weight, totals = np.split(np.array(sums), [1], axis=1)
    means = np.hstack([weight / weight[0], totals / weight])
    return replace(tree, means=means, steps=steps, spread=tuple(outputs.std(axis=0).tolist()))


def _node_sums(tree: SummaryTree, ends: Ints, amounts: Floats) -> Floats:
    """(nodes, amounts): the sums of the (rows, amounts) of the rows that pass each node."""
    sums: Array = np.column_stack([np.bincount(ends, each, tree.trees.nodes) for each in amounts.T])
    for level in reversed(tree.trees.levels[1:]):
        np.add.at(sums, tree.trees.parent[level], sums[level])
    return sums


def _fidelities(
    tree: SummaryTree, data: Dataset, ends: Ints, answers: Floats, fitted: int
) -> dict[str, Any]:
    """The share of the answers' variance that the whole tree explains, and that its rules do.

    The means are those of the first `fitted` rows. The others are scored, if there are any.
    """
    weights, rest = relative_weights(data), slice(fitted % len(data), None)
    amounts = np.column_stack([weights, answers * weights[:, None]])
    sums = _node_sums(tree, ends[:fitted], amounts[:fitted])
    means, answers, weights = sums[:, 1:] / sums[:, :1], answers[rest], weights[rest]

    def error(guesses: Floats) -> float:
        return float(np.average(np.square(answers - guesses).sum(axis=1), weights=weights))

    def explained(nodes: Ints) -> float:
        left, whole = error(means[nodes]), error(np.average(answers, 0, weights))
        return max(0.0, 1 - left / whole) if whole > 1e-20 else float(left <= 1e-20)

    rules = tree.ends(data.values[rest], RULE_GATES)
    return {"fidelity": explained(ends[rest]), "rules_fidelity": explained(rules)}


def _standardised(outputs: Floats) -> Floats:
    """Centred, and of total variance 1, unless they are constant."""
    centred, variance = outputs - outputs.mean(axis=0), outputs.var(axis=0).sum()
    return np.asarray(centred / np.sqrt(variance) if variance > 1e-20 else 0 * centred)


def _principal(outputs: Floats) -> Floats:
    """The outputs' main components, the largest first, since the work grows with their number."""
    outputs = _standardised(outputs)
    variances, axes = np.linalg.eigh(outputs.T @ outputs)
    kept = max(1, np.sum(variances > 1e-3 * variances[-1]))
    return np.asarray(outputs @ axes[:, ::-1][:, : min(kept, _COMPONENTS)])
