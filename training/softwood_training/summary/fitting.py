"""A summary tree for a trained forest."""

import math
from dataclasses import replace

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
from softwood.forest.graphs import ForestGraphs
from softwood.forest.summary import Node, SummaryTree
from softwood.forest.wavelets import contrast
from softwood.runtime import available_threads
from softwood.schema import Schema
from softwood_training.summary.descent import descend
from softwood_training.summary.growing import Draft, grow, variables_of
from softwood_training.summary.polishing import Polisher

GATES = 15
FITTED_ROWS = 12_000
"""The gates are fitted on a sample of this many rows."""
MEASURED_ROWS = 50_000
"""The nodes' shares and means are those of a sample of this many rows."""

_VALUES = 1 << 22  # wide rows, such as pictures, make the samples smaller
_HELD = 0.15
_COMPONENTS = 12
STARTS = 2
_LEAST_STEPS, _STEPS = 40, 900
_CHARGE = 2e-4  # of the variance, for a gate or a further term in one


def with_summary(bundle: Bundle, data: Dataset | None, validation: Dataset | None = None) -> Bundle:
    """The forest's bundle with a summary tree fitted on `data`, or with none if there is no data.

    Fidelity is measured on `validation`, or else on rows of `data` that the tree is not fitted on.
    """
    details = {key: each for key, each in bundle.details.items() if key != "summary"}
    if data is None:
        return replace(bundle, details=details)
    graphs = ForestGraphs(bundle, Encoder(bundle.schema), available_threads(), fused=False)
    classes = bundle.target_schema.classes

    def measured(rows: Dataset) -> tuple[Dataset, Floats]:
        rows = sampled(rows)
        return rows, graphs.run(rows.values, "raw").astype(np.float64)

    data, raw = measured(data)
    outputs, count = contrast(bundle.target_schema, raw), len(data)
    if validation is not None and len(validation) > 1:
        held, raw_held = measured(validation)
        wanted = contrast(bundle.target_schema, raw_held)
    else:
        count -= int(_HELD * count) if _HELD * count >= 2 else 0
        count = min(count, FITTED_ROWS)
        rest = slice(count if count < len(data) else 0, None)
        held, wanted = data.take(rest), outputs[rest]

    spread = outputs.std(axis=0)
    units = np.ones(len(spread)) if classes else np.where(spread > 0, spread, 1.0)
    importance = bundle.arrays["column_importance"].ravel()
    starts = 0 if bundle.settings.get("effort") == "quick" else STARTS
    fitted = data.take(slice(count)), outputs[:count] / units
    draft = fit_tree(bundle.schema, *fitted, importance, starts=starts)
    # The means that are scored must not have seen the rows that score them.
    scored = described(draft, data.take(slice(count)), outputs[:count])
    chances = np.exp(raw - np.logaddexp.reduce(raw, axis=1, keepdims=True)) if classes else None
    tree = SummaryTree(
        root=described(draft, data, outputs, chances),
        fidelity=fidelity(scored, held, wanted, units),
        spread=tuple(spread.tolist()),
    )
    return replace(
        bundle, details=details | {"summary": tree.model_dump(mode="json", exclude_defaults=True)}
    )


def sampled(data: Dataset, most: int = MEASURED_ROWS) -> Dataset:
    """Shuffled rows, of which none has no weight."""
    rows = np.arange(len(data)) if data.weights is None else np.flatnonzero(data.weights)
    most = min(most, max(_VALUES // data.schema.width, 2000))
    return data.take(np.random.default_rng(0).permutation(rows)[:most])


def fit_tree(
    schema: Schema,
    data: Dataset,
    outputs: Floats,
    importance: Floats,
    gates: int = GATES,
    starts: int = STARTS,
) -> Draft:
    """A tree for the (rows, outputs) of shuffled rows. `importance` is (parts,)."""
    rows: Ints = np.arange(min(len(data), FITTED_ROWS))
    if data.weights is not None and np.ptp(data.weights):
        chances = data.weights / data.weights.sum()
        rows = np.random.default_rng(0).choice(len(data), len(rows), p=chances)
    values, outputs = data.values[rows], _principal(outputs[rows])
    root, variables = Draft(np.arange(len(rows))), variables_of(schema, values, importance)
    if not variables or not outputs.any():
        return root
    grow(root, variables, values, outputs, gates, least=0.0)
    # Chance alone lets a term take away a few rows' worth of the error that is left.
    charge = _CHARGE * len(rows) * min(1, GATES / gates) + 4 * root.error(outputs) / len(rows)
    polisher, tried = Polisher(values, outputs, charge), [root]
    steps = min(len(rows) // 4, _STEPS)
    # A small table trains quickly, so it gets fewer steps and fewer starts.
    starts = math.ceil(starts * steps / _STEPS) if root.gate and steps >= _LEAST_STEPS else 0
    for start in range(starts):
        tried.append(root.copy())
        descend(tried[-1], variables, values, outputs, steps, start)
        polisher.polish(tried[-1])
    best = min(tried, key=polisher.cost)
    grow(best, variables, values, outputs, gates, charge)  # in place of any that were trimmed
    polisher.polish(best)
    return best


def described(
    draft: Draft, data: Dataset, outputs: Floats, probabilities: Floats | None = None
) -> Node:
    """The tree, with the shares and means of these rows, of which some reach every node."""
    weights = np.ones(len(data)) if data.weights is None else data.weights
    draft.send(np.arange(len(data)), data.values)

    def mean(of: Floats | None, rows: Ints) -> tuple[float, ...]:
        return () if of is None else tuple(np.average(of[rows], 0, weights[rows]).tolist())

    def node(at: Draft) -> Node:
        return Node(
            share=weights[at.rows].sum() / weights.sum(),
            output=mean(outputs, at.rows),
            probabilities=mean(probabilities, at.rows),
            gate=at.gate,
            children=tuple(map(node, at.children)),
        )

    return node(draft)


def fidelity(root: Node, data: Dataset, outputs: Floats, units: Floats) -> float:
    """The share of the outputs' variance that the leaves explain, from 0 to 1."""
    residuals = np.empty_like(outputs)
    for route, rows in root.routes(data.values):
        residuals[rows] = outputs[rows] - route[-1].output
    centred = outputs - np.average(outputs, axis=0, weights=data.weights)
    left, whole = (
        np.average(((each / units) ** 2).sum(axis=1), weights=data.weights)
        for each in (residuals, centred)
    )
    return max(0.0, float(1 - left / whole)) if whole > 1e-20 else float(left <= 1e-20)


def _principal(outputs: Floats) -> Floats:
    """The outputs' main components, of total variance 1, since the work grows with their number."""
    centred = outputs - outputs.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    if variances[-1] < 1e-20:
        return np.zeros((len(outputs), 1))
    kept = np.flatnonzero(variances > 1e-4 * variances[-1])[-_COMPONENTS:]
    return np.asarray(centred @ axes[:, kept] / np.sqrt(variances.sum()))
