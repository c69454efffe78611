"""Making a tree short to read: few terms, round numbers, and no gate that earns too little.

With the rest of the tree fixed, each row would rather go left or right by a known amount. So a
gate can be judged exactly by itself, and its best threshold is one sort away.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.forest.summary import Gate, Term
from softwood_training.summary.growing import LEAST_ROWS, Draft, roundest

_DIGIT = 0.15  # of the charge for a term: that for one more digit, or one more category
_NUDGES = (0.6, 0.8, 1.25, 1.6)


@dataclass(frozen=True)
class Polisher:
    values: Floats
    outputs: Floats
    charge: float
    """The squared error that a gate, or a further term in one, must take away."""

    def polish(self, root: Draft) -> None:
        means = {node: self._mean(node.rows) for node in root.nodes()}
        self._polish(root, means)
        self._trim(root)

    def cost(self, root: Draft) -> float:
        terms = sum(len(node.gate.terms) for node in root.nodes() if node.gate)
        return root.error(self.outputs) + self.charge * terms

    def _polish(self, node: Draft, means: dict[Draft, Floats]) -> None:
        if not node.gate:
            return
        values, outputs = self.values[node.rows], self.outputs[node.rows]
        left, right = (_errors(child, values, outputs, means) for child in node.children)
        gate = self._best_gate(node.gate, values, left - right)
        if gate is None:  # every row would rather go one way
            kept = node.children[int(left.sum() > right.sum())]
            node.gate, node.children = kept.gate, kept.children
            means[node] = means[kept]
            self._polish(node, means)
            return
        node.gate, opens = gate[0], gate[0].opens(values)
        if gate[1]:
            node.children.reverse()
        for child, rows in zip(node.children, (node.rows[~opens], node.rows[opens]), strict=True):
            child.rows = rows
            self._polish(child, means)

    def _best_gate(self, gate: Gate, values: Floats, gains: Floats) -> tuple[Gate, bool] | None:
        """`gains` is what each row gains by going right. True means that the sides swap."""
        if len(values) < 2 * LEAST_ROWS:
            return None
        readings = np.array([term.read(values) for term in gate.terms])
        weights = np.array([term.weight for term in gate.terms]) * (np.ptp(readings, axis=1) > 0)
        if not weights.any():
            return None

        def worth(tried: Floats) -> float:
            lengths = [len(t.among or "") for t, on in zip(gate.terms, tried, strict=True) if on]
            price = len(lengths) + _DIGIT * sum(lengths) / 4
            gain = _cuts(tried @ readings, gains)[0].max(initial=-np.inf)
            return float(gain - self.charge * price)

        weights = max(_subsets(weights), key=worth)
        for at in np.flatnonzero(weights)[1:]:
            one = np.arange(len(weights)) == at
            weights = max((weights * nudge**one for nudge in (1.0, *_NUDGES)), key=worth)

        # The strongest number leads with a weight of 1, so that the sum is in its units.
        strength = np.abs(weights) * readings.std(axis=1)
        order = sorted(
            np.flatnonzero(weights), key=lambda at: (gate.terms[at].is_test, -strength[at])
        )
        sign = np.sign(weights[order[0]])
        rounded = [_rounded(weights / abs(weights[order[0]]), digits) for digits in (1, 2, 3)]
        prices = self.charge * _DIGIT * np.arange(3)
        weights = rounded[int(np.argmax([worth(each) for each in rounded] - prices))] * sign
        found, low, high = _cuts(weights @ readings, gains * sign)
        if not len(found) or found.max() <= max(0.0, (gains * sign).sum()):
            return None
        # Among the cuts around the best that are nearly as good, take the roundest.
        best, poor = found.argmax(), np.flatnonzero(found < found.max() - self.charge * _DIGIT / 2)
        first, last = poor[poor < best].max(initial=-1), poor[poor > best].min(initial=len(found))
        terms = [gate.terms[at].model_copy(update={"weight": float(weights[at])}) for at in order]
        return _gate(terms, low[first + 1], high[last - 1], readings[order[0]]), bool(sign < 0)

    def _trim(self, node: Draft) -> None:
        for child in node.children:
            self._trim(child)
        if node.gate and Draft(node.rows).error(self.outputs) <= self.cost(node):
            node.gate, node.children = None, []

    def _mean(self, rows: Ints) -> Floats:
        return np.asarray(self.outputs[rows].sum(axis=0) / max(len(rows), 1))


def _gate(terms: list[Term], low: float, high: float, leading: Floats) -> Gate:
    """With a threshold from `low` up to `high`. `leading` are the first term's readings."""
    first, *others = terms
    if first.is_test:  # then all are, and the threshold is never printed
        return _without_idle_tests(terms, (low + high) / 2)
    threshold = roundest(low, high)
    if all(term.is_test for term in others):
        # If the one number meets only one bound, whatever the tests say, it is a test itself.
        sums = {sum(each) for each in product(*((0.0, term.weight) for term in others))}
        least, most = float(leading.min()), float(leading.max())
        bounds = [threshold - each for each in sums if least <= threshold - each < most]
        if len(bounds) == 1:
            above = roundest(
                leading[leading <= bounds[0]].max(), leading[leading > bounds[0]].min()
            )
            step = first.model_copy(update={"above": above, "weight": most - least})
            return _without_idle_tests([step, *others], threshold - least)
    return Gate(terms=tuple(terms), threshold=threshold)


def _without_idle_tests(terms: list[Term], threshold: float) -> Gate:
    """Rounding may leave a test that never decides, and so would not be in the condition."""
    cases = np.indices([2] * len(terms))
    sums = np.tensordot([term.weight for term in terms], cases, 1)
    opens = sums > threshold + 1e-9 * np.ptp(sums)
    deciding = [term for at, term in enumerate(terms) if np.diff(opens, axis=at).any()]
    idle = sum(term.weight for term in terms if term not in deciding) / 2
    middle = (sums[opens].min() + sums[~opens].max()) / 2
    return Gate(terms=tuple(deciding), threshold=middle - idle)


def _cuts(scores: Floats, gains: Floats) -> tuple[Floats, Floats, Floats]:
    """For each place to cut: what the rows above it gain, and the scores on either side."""
    order = scores.argsort()
    scores, above = scores[order], gains.sum() - gains[order].cumsum()
    # Sums that differ only by rounding are equal on paper, and no cut can part them.
    cuts = np.flatnonzero(np.diff(scores) > 1e-10 * np.abs(scores[1:]) + 1e-12 * np.ptp(scores))
    cuts = cuts[(cuts >= LEAST_ROWS - 1) & (cuts < len(scores) - LEAST_ROWS)]
    return above[cuts], scores[cuts], scores[cuts + 1]


def _errors(node: Draft, values: Floats, outputs: Floats, means: dict[Draft, Floats]) -> Floats:
    """(rows,): each row's squared error, were it sent to this node."""
    if not node.gate:
        return np.asarray(((outputs - means[node]) ** 2).sum(axis=1))
    errors, right = np.empty(len(values)), node.gate.opens(values)
    for child, rows in zip(node.children, (~right, right), strict=True):
        errors[rows] = _errors(child, values[rows], outputs[rows], means)
    return errors


def _subsets(weights: Floats) -> Iterator[Floats]:
    used = np.flatnonzero(weights)
    for size in range(1, len(used) + 1):
        for some in combinations(used, size):
            yield weights * np.isin(np.arange(len(weights)), some)


def _rounded(weights: Floats, digits: int) -> Floats:
    return np.array([float(f"{each:.{digits}g}") for each in weights])
