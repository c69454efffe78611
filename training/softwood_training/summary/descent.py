"""Gates of several columns, found by making the tree soft and descending on its squared error.

The error is that of a row which is routed at random, so it favours sharp gates. They are also
sharpened on a schedule, and cut by degrees to their strongest columns.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.forest.summary import Gate, Term
from softwood_training.summary.growing import Draft, Variable

MAX_TERMS = 3

_BATCH = 384
_RATE = 0.06
_SAMPLE = 1000


class _Phase(NamedTuple):
    share: float
    """Of the steps."""
    sharpness: tuple[float, float]
    terms: tuple[int, int]
    """How many a gate may have at the start, and from `cut` of the way on."""
    cut: float


_FREE = _Phase(0.3, (3, 6), (16, 8), 0.8)  # each category has a weight of its own
_TIED = _Phase(0.7, (6, 30), (8, MAX_TERMS), 0.4)  # a subset of them has one


@dataclass(frozen=True)
class _Features:
    terms: list[Term]
    groups: Ints
    """(features,): those of one group are one term of a gate, as a column's categories are."""
    matrix: Floats
    """(rows, features): each term's reading, less `centre` and over `scale`."""
    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, groups: list[list[Term]], values: Floats) -> "_Features":
        terms = [term for group in groups for term in group]
        readings = np.array([term.read(values) for term in terms])
        centre, spread = readings.mean(axis=1), readings.std(axis=1)
        scale = np.where([term.is_test for term in terms] | (spread == 0), 0.5, spread)
        matrix = ((readings.T - centre) / scale).astype(np.float32, order="C")
        sizes = [len(group) for group in groups]
        return cls(terms, np.repeat(np.arange(len(groups)), sizes), matrix, centre, scale)

    def weights(self, gate: Gate) -> Floats:
        """(features + 1,): the gate's weights on these features, and its bias."""
        weights = np.zeros(len(self.terms))
        positions = {term: at for at, term in enumerate(self.terms)}
        for term in gate.terms:
            weights[positions[_bare(term)]] += term.weight
        return np.append(weights * self.scale, weights @ self.centre - gate.threshold)

    def gate(self, weights: Floats) -> Gate:
        own = weights[:-1] / self.scale
        terms = [self.terms[at].model_copy(update={"weight": own[at]}) for at in own.nonzero()[0]]
        return Gate(terms=tuple(terms), threshold=own @ self.centre - weights[-1])


def descend(
    root: Draft, variables: list[Variable], values: Floats, outputs: Floats, steps: int, start: int
) -> None:
    """Give gates of one test up to `MAX_TERMS` terms each, with weights that are not yet round.

    `start` seeds the batches. An even one begins from slopes, and an odd one from CART's steps.
    """
    nodes, random = [node for node in root.nodes() if node.gate], np.random.default_rng(start)
    slopes = [each.term for each in variables if each.linear]
    numbers = [term for node in nodes for term in _terms(node) if term.above is not None] + slopes
    numbers += [each.step(0) for each in variables if each.cuts is not None and len(each.cuts) == 1]
    singles = [[term] for term in dict.fromkeys(numbers)]
    levels = [[_only(each.term, at) for at in each.levels] for each in variables if each.levels]
    for node in nodes:
        node.gate = _loosened(_terms(node)[0], [] if start % 2 else slopes)
    _soften(root, _Features.of(singles + levels, values), outputs, _FREE, steps, random)
    root.send(root.rows, values)

    for node in nodes:
        node.gate = _with_subsets(node, variables)
    subsets = dict.fromkeys(_bare(term) for node in nodes for term in _terms(node) if term.among)
    features = _Features.of(singles + [[term] for term in subsets], values)
    _soften(root, features, outputs, _TIED, steps, random)
    root.send(root.rows, values)


def _loosened(test: Term, slopes: list[Term]) -> Gate:
    """A gate of one test, in terms that the descent can move: one of `slopes` for a step."""
    if test.among is not None:
        return Gate(terms=tuple(_only(test, level) for level in test.among), threshold=0.5)
    if (slope := test.model_copy(update={"above": None})) in slopes:
        return Gate(terms=(slope,), threshold=test.above or 0.0)
    return Gate(terms=(test,), threshold=0.5)


def _with_subsets(node: Draft, variables: list[Variable]) -> Gate:
    """The gate with each column's weights for its categories made two: for a subset, and not."""
    assert node.gate
    rows = node.rows if len(node.rows) else slice(None)
    terms, threshold = [t for t in node.gate.terms if t.among is None], node.gate.threshold
    for each in variables:
        own = {
            term.among[0]: term.weight
            for term in node.gate.terms
            if term.among and (term.slot, term.cycle) == (each.term.slot, each.term.cycle)
        }
        if not own or not each.levels:
            continue
        weights = np.array([*(own.get(level, 0.0) for level in each.levels), 0.0])
        mass = np.bincount(each.bins[rows], minlength=len(weights)) + 1e-9
        order, mean = np.argsort(weights), np.average(weights, weights=mass)
        below = mass[order].cumsum()[:-1]
        sums = (mass * (weights - mean))[order].cumsum()[:-1]
        cut = int((sums**2 / (below * (mass.sum() - below))).argmax())
        low, high = mean + sums[cut] / below[cut], mean - sums[cut] / (mass.sum() - below[cut])
        few = order[: cut + 1]
        if 2 * below[cut] > mass.sum():
            few, low, high = order[cut + 1 :], high, low
        term, same = each.subset(few[mass[few] >= 1])
        inside, outside = (low, high) if same else (high, low)
        threshold -= outside
        if term.among:
            terms.append(term.model_copy(update={"weight": inside - outside}))
    return Gate(terms=tuple(terms or node.gate.terms[:1]), threshold=threshold)


def _soften(
    root: Draft,
    features: _Features,
    outputs: Floats,
    phase: _Phase,
    steps: int,
    random: np.random.Generator,
) -> None:
    """Adam on the gates. Each leaf is the running mean of the outputs, weighted by their reach."""
    nodes = [node for node in root.nodes() if node.gate]
    leaves = [node for node in root.nodes() if not node.gate]
    left, right = (_below([node.children[side] for node in nodes], leaves) for side in (0, 1))
    both, matrix, batch = left + right, features.matrix, min(_BATCH, len(outputs))

    # Each gate works about the mean and in the spread of the rows that reach it.
    seen = [matrix[node.rows[:_SAMPLE] if len(node.rows) > 5 else slice(_SAMPLE)] for node in nodes]
    means, spreads = (np.array([of(some, axis=0) for some in seen]) for of in (np.mean, np.std))
    start = np.array([features.weights(node.gate) for node in nodes if node.gate])
    start[:, -1] += (start[:, :-1] * means).sum(axis=1)
    sizes = [(some @ own[:-1]).std() or 1.0 for some, own in zip(seen, start, strict=True)]
    parameters = (start / np.array(sizes)[:, None]).astype(np.float32)
    weights, biases = parameters[:, :-1], parameters[:, -1]
    rates = np.ones_like(parameters)
    rates[:, :-1] = np.where([term.is_test for term in features.terms], 1, 1 / (spreads + 0.05))

    targets = outputs.astype(np.float32)
    mass = np.array([len(leaf.rows) + 0.01 for leaf in leaves], np.float32) * batch / len(outputs)
    sums = np.array([targets[leaf.rows].sum(axis=0) for leaf in leaves]) * (batch / len(outputs))
    gradient, first, second = (np.zeros_like(parameters) for _ in range(3))
    members = features.groups[:, None] == np.arange(features.groups[-1] + 1)
    (low, high), (most, fewest), steps = phase.sharpness, phase.terms, round(phase.share * steps)
    for step, at in enumerate(random.integers(len(outputs) - batch + 1, size=steps).tolist()):
        done, rows, wanted = step / steps, matrix[at : at + batch], targets[at : at + batch]
        scores = weights @ rows.T + (biases - (weights * means).sum(axis=1))[:, None]
        scores = (scores * (low * (high / low) ** done)).clip(-12, 12)
        gates = 1 / (1 + np.exp(-scores))
        reach = np.exp(np.maximum(both @ np.log(gates) - left @ scores, -30))
        mass, sums = 0.9 * mass + 0.1 * reach.sum(axis=1), 0.9 * sums + 0.1 * reach @ wanted
        says = sums / mass[:, None]
        errors = reach * ((says**2).sum(axis=1)[:, None] - np.dot(2 * says, wanted.T))
        slopes = right.T @ errors - gates * (both.T @ errors)
        gradient[:, -1] = slopes.sum(axis=1)
        gradient[:, :-1] = slopes @ rows - gradient[:, -1:] * means
        first += 0.1 * (gradient - first)
        second += max(0.01, 1 / (step + 1)) * (gradient**2 - second)
        rate = _RATE * min(1, 3 * (1 - done))
        parameters -= rate * rates * first / (np.sqrt(second + 0.01 * second[:, -1:]) + 1e-8)
        if step % 10 == 9 or step == steps - 1:
            count = fewest * (most / fewest) ** max(0, 1 - done / phase.cut)
            ranks = np.argsort(-((weights * spreads) ** 2) @ members, axis=1).argsort(axis=1)
            kept = (ranks < round(count))[:, features.groups]
            weights *= kept
            rates[:, :-1] *= kept
    biases -= (weights * means).sum(axis=1)
    for node, own in zip(nodes, parameters.astype(np.float64), strict=True):
        node.gate = features.gate(own) if own[:-1].any() else node.gate


def _below(nodes: list[Draft], leaves: list[Draft]) -> Array:
    """(leaves, nodes): 1 where the leaf is at or under the node."""
    under = [set(node.nodes()) for node in nodes]
    return np.array([[leaf in some for some in under] for leaf in leaves], dtype=np.float32)


def _terms(node: Draft) -> tuple[Term, ...]:
    return node.gate.terms if node.gate else ()


def _bare(term: Term) -> Term:
    return term.model_copy(update={"weight": 1.0})


def _only(term: Term, level: int | None) -> Term:
    return term.model_copy(update={"among": (level,)})
