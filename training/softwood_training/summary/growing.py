"""The summary tree's gates: scikit-learn's CART, on columns that are cut at round numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from softwood.arrays import Array, Floats, Ints
from softwood.data.codecs.base import Codec
from softwood.data.times import DAY, YEAR
from softwood.forest.summary import Cycle, Gate, Term
from softwood.schema import Schema

BINS = 128
MAX_VARIABLES = 64
"""Of more columns or pixels, only the most important are looked at."""
MAX_LEVELS = 32
"""A condition names only a column's commonest categories."""
SHORT_PATH = 6
"""Most rows' paths have at most this many columns."""

_LONG_PATHS = 0.42  # the share of rows that may have more: under half, with room for chance
_MAX_DEPTH = 12
_RARE = 0.004  # of the rows: a rarer category is not named
_ORDERS = 3  # in how many ways categories are sorted, where there are several outputs
_CYCLES: dict[float, Cycle] = {DAY: "hour", 7 * DAY: "weekday", YEAR: "month"}


@dataclass(frozen=True)
class _Variable:
    """One reading of a column, as ranks that CART can split."""

    term: Term
    ranks: Ints
    """(rows,)."""
    cuts: Floats | None = None
    """If it is a number: the bound above each rank but the last."""
    levels: tuple[int | None, ...] = ()
    """If not: each rank's category. -1 stands for all those that cannot be named."""

    def test(self, rank: int) -> tuple[Term, bool]:
        """A test that tells the ranks above this one from the rest, and whether they pass it."""
        if self.cuts is not None:
            return self.term.model_copy(update={"above": float(self.cuts[rank])}), True
        low, high = self.levels[: rank + 1], self.levels[rank + 1 :]
        upper = -1 in low if -1 in self.levels else len(high) <= len(low)
        among = sorted(high if upper else low, key=lambda code: (code is None, code))
        return self.term.model_copy(update={"among": tuple(among)}), upper


def grow(
    schema: Schema,
    values: Floats,
    outputs: Floats,
    importance: Floats,
    *,
    gates: int,
    least_rows: int,
    least_gain: float,
    short: bool,
) -> tuple[tuple[Gate, ...], tuple[int, ...], tuple[int, ...]]:
    """The gates, best first, and their left and right children.

    `outputs`, (rows, components), are centred and of total variance 1, the largest first.
    `importance` is (parts,). With `short`, most paths are kept to `SHORT_PATH` columns.
    """
    variables = _variables(schema, values, outputs, importance)
    if not variables:
        return (), (), ()
    cart = DecisionTreeRegressor(
        max_depth=_MAX_DEPTH,
        max_leaf_nodes=gates + 1,
        min_samples_leaf=least_rows,
        min_impurity_decrease=least_gain / outputs.shape[1],  # its impurity is a mean of outputs'
        random_state=0,
    )
    tree = cart.fit(np.array([each.ranks for each in variables], np.float32).T, outputs).tree_
    children = np.stack([tree.children_left, tree.children_right], axis=1)
    splits = children[:, 0] >= 0
    if short:
        splits = _shortened(tree, [each.term.slot for each in variables])
    # Children are numbered when their parent is split, so this is the order of the splits.
    kept = sorted(np.flatnonzero(splits).tolist(), key=lambda node: children[node, 0])
    leaves = [node for node in children[kept].ravel().tolist() if not splits[node]]
    number = {node: at for at, node in enumerate(kept + leaves)}
    found, left, right = [], [], []
    for node in kept:
        term, upper = variables[tree.feature[node]].test(int(tree.threshold[node]))
        found.append(Gate(terms=(term,)))
        left.append(number[children[node, int(not upper)]])
        right.append(number[children[node, int(upper)]])
    return tuple(found), tuple(left), tuple(right)


def _shortened(tree: Any, slots: list[int]) -> Array:
    """(nodes,): which still split, once the long branches that help least for each row are cut."""
    left, right, splits = tree.children_left, tree.children_right, tree.children_left >= 0
    parents = np.flatnonzero(splits).tolist()  # each comes before its children
    rows = tree.n_node_samples
    errors = tree.impurity * rows
    columns: dict[int, set[int]] = {0: set()}
    for node in parents:
        columns[left[node]] = columns[right[node]] = columns[node] | {slots[tree.feature[node]]}
    for node in reversed(parents):
        errors[node] = errors[left[node]] + errors[right[node]]
    gains = tree.impurity - errors / rows
    long = [at for at in parents if len(columns[at]) == SHORT_PATH < len(columns[left[at]])]
    allowed = _LONG_PATHS * rows[0]
    for node in sorted(long, key=lambda at: -gains[at]):
        splits[node] = rows[node] <= allowed
        allowed -= rows[node] * splits[node]
    for node in parents:
        splits[[left[node], right[node]]] &= splits[node]
    return np.asarray(splits)


def _variables(
    schema: Schema, values: Floats, outputs: Floats, importance: Floats
) -> list[_Variable]:
    """A text or photo column has none."""
    if schema.image:
        slots = np.argsort(-importance[schema.parts], kind="stable")[:MAX_VARIABLES].tolist()
        found = [_of_numbers(Term(slot=slot), values, decimal=True) for slot in slots]
    else:
        found = []
        for at in np.argsort(-importance, kind="stable")[:MAX_VARIABLES]:
            found += _of_column(schema.codecs[at], schema.slots[at].start, values, outputs)
    return [each for each in found if np.ptp(each.ranks)]


def _of_column(codec: Codec, slot: int, values: Floats, outputs: Floats) -> Iterator[_Variable]:
    if codec.encoded:
        return
    if not codec.ordered:
        yield from _of_categories(Term(slot=slot), values, outputs)
        return
    term = Term(slot=slot, fill=codec.column.typical)
    yield _of_numbers(term, values, decimal=codec.datatype == "FP64")
    for period in codec.column.encoding.periods:
        part = term.model_copy(update={"cycle": _CYCLES[period]})
        if part.cycle == "hour":
            yield _of_numbers(part, values, decimal=False)
        else:
            yield from _of_categories(part, values, outputs)
    yield _Variable(Term(slot=slot), np.isnan(values[:, slot]).astype(np.intp), levels=(-1, None))


def _of_numbers(term: Term, values: Floats, decimal: bool) -> _Variable:
    numbers = term.read(values[:, term.slot])
    distinct, positions, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    # Half of the bins follow the rows and half the distinct values, which reaches into long tails.
    shares = np.linspace(0, 1, BINS // 2)
    by_rows = np.searchsorted(counts.cumsum(), shares * len(numbers))
    edges = distinct[np.union1d(by_rows, (shares * (len(distinct) - 1)).astype(np.intp))]
    cuts = roundest(edges[:-1], edges[1:]) if decimal else edges[:-1]
    return _Variable(term, np.searchsorted(cuts, distinct)[positions], cuts)


def _of_categories(term: Term, values: Floats, outputs: Floats) -> Iterator[_Variable]:
    """The categories in the order of their mean output, once for each main component."""
    codes = np.nan_to_num(term.read(values[:, term.slot]), nan=-2).astype(np.intp) + 2
    counts = np.bincount(codes)
    commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    named = np.isin(np.arange(len(counts)), commonest) & (counts >= _RARE * len(codes))
    codes = np.where(named[codes], codes, 1)
    counts = np.bincount(codes)
    seen = np.flatnonzero(counts)
    for output in outputs.T[: min(_ORDERS, len(seen) - 1)]:
        order = seen[np.argsort(np.bincount(codes, output)[seen] / counts[seen], kind="stable")]
        ranks = np.zeros(len(counts), np.intp)
        ranks[order] = np.arange(len(order))
        levels = tuple(code - 2 if code else None for code in order.tolist())
        yield _Variable(term, ranks[codes], levels=levels)


def roundest(low: Floats, high: Floats) -> Floats:
    """The numbers with the fewest digits from each `low` up to, but not including, its `high`."""
    found = np.where((low <= 0) & (high > 0), 0.0, np.nan)
    digits = -int(np.log10(np.abs([low, high]).max(initial=1e-200))) - 1
    for places in range(digits, digits + 18):
        if not np.isnan(found).any():
            break
        for each in (np.round((low + high) / 2, places), np.round(low, places)):
            found = np.where(np.isnan(found) & (low <= each) & (each < high), each, found)
    return np.where(np.isnan(found), low, found)
