"""Statistics of the training rows that a forest's explanations need, stored in its bundle."""

import math
from dataclasses import replace

import numpy as np

from softwood.arrays import Floats
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
from softwood.explain.attribution import gate_offsets
from softwood.explain.forest import Explainer
from softwood.forest import wavelets
from softwood.forest.graphs import ForestGraphs
from softwood.forest.model import with_decisions

IMPORTANCE_ROWS, MASS_ROWS = 4000, 10_000
"""Importance and the nodes' masses are means over samples of at most this many rows."""
_SLOW_PARTS = 5000  # rows times columns, where each costs runs of the graph


def with_statistics(bundle: Bundle, data: Dataset) -> Bundle:
    """The bundle with its shares, reference points, importance and smoothness."""
    encoder = with_decisions(Encoder(bundle.schema), bundle)
    graphs = ForestGraphs(bundle, encoder, 1)
    weights = np.ones(len(data)) if data.weights is None else data.weights
    data = replace(data, weights=weights)
    order = np.random.default_rng(0).permutation(np.flatnonzero(weights))
    massed = data.take(order[:MASS_ROWS]) if len(data) > MASS_ROWS else data
    arrays = {**bundle.arrays, **_masses(bundle, graphs, encoder, massed)}

    sample = data.take(order[:IMPORTANCE_ROWS])
    arrays["gate_importance"], curve = _gate_importance(graphs, arrays["share"], sample)
    details = {**bundle.details, "approximation": curve, "smoothness": _smoothness(curve)}

    explainer = Explainer(replace(bundle, arrays=arrays), graphs, encoder.sources, None)
    if explainer.method != "wavelet":
        parts = math.prod(data.schema.part_shape)
        sample = sample.take(slice(np.clip(_SLOW_PARTS // parts, 16, 200)))
    sizes = np.abs(explainer.attribute(sample.values, None))
    arrays["column_importance"] = np.average(sizes, axis=0, weights=sample.weights)
    return replace(bundle, arrays=arrays, details=details)


def _masses(
    bundle: Bundle, graphs: ForestGraphs, encoder: Encoder, data: Dataset
) -> dict[str, Floats]:
    assert data.weights is not None
    trees, linear = graphs.trees, "gate_weights" in bundle.arrays
    mass = np.zeros(trees.nodes)
    sums = np.zeros((trees.nodes, encoder.width if linear else 0))
    weights = (data.weights / data.weights.mean()).astype(np.float32)
    for rows in graphs.chunks(len(data)):
        routing = graphs.route(data.values[rows])
        reach = wavelets.reach_of(trees, routing.gates) * weights[rows, None]
        reach[reach < 1e-20] = 0  # denormal numbers would slow the product
        mass += reach.sum(axis=0, dtype=np.float64)
        sums += reach.T @ routing.features[:, : sums.shape[1]]
    share = wavelets.right_shares(trees, mass)
    if not linear:
        return {"share": share}
    means = sums / (mass[:, None] + 1e-30)
    return {"share": share, "gate_offsets": gate_offsets(bundle, share, means, encoder.sources)}


def _gate_importance(
    graphs: ForestGraphs, share: Floats, sample: Dataset
) -> tuple[Floats, list[list[float]]]:
    """Each gate's mean square term, and the relative error left by keeping the largest M."""
    assert sample.weights is not None
    trees, weights = graphs.trees, sample.weights / sample.weights.sum()
    # Targets in different units count alike.
    units = 1.0 if sample.target_schema.classes else np.std(sample.labels, axis=0) + 1e-30

    def terms(rows: slice) -> tuple[Floats, Floats]:
        routing = graphs.route(sample.values[rows])
        leaves = wavelets.contrast(sample.target_schema, graphs.leaves(routing.features)) / units
        return wavelets.gate_terms(trees, routing.gates, leaves, share)

    importance = np.zeros(trees.gates)
    for rows in graphs.chunks(len(sample)):
        importance += weights[rows] @ wavelets.squared_terms(*terms(rows))

    kept = np.unique(np.rint(trees.gates * np.append(0, 0.5 ** np.arange(7, 0, -1))).astype(int))
    groups = np.split(wavelets.ranking(trees, importance), kept)[1:]
    errors = np.zeros(len(kept))
    for rows in graphs.chunks(min(len(sample), IMPORTANCE_ROWS // 8)):
        deviations, differences = terms(rows)
        parts = np.stack([deviations[:, None, group] @ differences[:, group] for group in groups])
        dropped = np.cumsum(parts[::-1], axis=0)[::-1]
        errors += (dropped**2).sum(axis=(2, 3)) @ weights[rows]
    relative = np.sqrt(errors / (errors[0] or 1.0))
    return importance, [list(each) for each in zip(kept.tolist(), relative.tolist(), strict=True)]


def _smoothness(curve: list[list[float]]) -> float | None:
    """The exponent a in `error ~ M ** -a`, or None if the forest is too small to tell."""
    logs = np.log([(kept, error) for kept, error in curve if kept and error > 0])
    return float(-np.polyfit(logs[:, 0], logs[:, 1], 1)[0]) if len(logs) >= 3 else None
