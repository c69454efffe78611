"""Routes through the forest's own trees: what each gate asks, and how a row answers it."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from softwood.arrays import Array, Floats, Ints
from softwood.bundle import Bundle
from softwood.data.cells import Cell
from softwood.data.codecs import Codec
from softwood.display import cell_text, plain
from softwood.explain.attribution import by_column, largest
from softwood.forest.graphs import ForestGraphs
from softwood.forest.summary import is_distilled
from softwood.runtime import chunks

REASONS = 3
"""A step names at most this many columns."""
LEAST_PUSH = 0.05
"""In log-odds. Less moves a gate by about a point at most."""
LEAST_SHARE = 1 / 3
"""Of a step's strongest push, for another column to be named beside it."""

_ASKED_COLUMNS = 256  # of more, only the most important can be part of a question
_ASKED_SHARE = 0.5  # of the strongest column's effect, for another to be asked about too
_ASKED_CATEGORIES = 24
_CLEAR_TREND = 0.7
_ENDS = {"date": ("early", "late"), "flag": ("false", "true")}
_PUSHED_FEATURES = 1 << 17  # about this many are held at once


Item = TypeVar("Item")


class Reason(TypedDict):
    """A column's push on a gate, in log-odds: positive is to the right."""

    column: str
    value: Cell
    push: float


class Step(TypedDict):
    node: int
    """The root is node 0, and the children of node n are 2n + 1 and 2n + 2."""
    asks: str | None
    """Whether to go right, and what mostly speaks for it. Null for pictures and text."""
    direction: Literal["left", "right"]
    probability: float
    """Of `direction`. It is under a half if the other side spreads over more leaves."""
    because: list[Reason]
    """Up to three columns that push the gate, with this row's values."""


class Path(TypedDict):
    """The likeliest route through a tree, which `adds` this much to `output` beyond its average.

    `value` is what the leaf says on the scale of `output`, where every tree has the same average.
    """

    tree: int
    adds: float
    probability: float
    value: float
    leaf: int
    steps: list[Step]


class Term(TypedDict):
    """What one gate adds to `output`."""

    tree: int
    node: int
    value: float


class Routed(NamedTuple):
    """Some rows in the forest, each seen from the class or target that is being explained."""

    cells: list[list[Cell]]
    """(rows, parts)."""
    gates: Floats
    """(rows, gates)."""
    reach: Floats
    """(rows, nodes)."""
    terms: Floats
    """(rows, gates): what each gate adds."""
    values: Callable[[Ints], Floats]
    """From (rows, n) nodes to their averaged values, as their trees' shares of the output."""
    pushes: Callable[[Ints, Ints], Floats]
    """From pairs of a row and a gate to their (pairs, parts) pushes."""


class Routes:
    def __init__(self, bundle: Bundle, graphs: ForestGraphs, features: int) -> None:
        self._bundle, self._graphs, self._trees = bundle, graphs, graphs.trees
        self._names, self._features = bundle.schema.part_names, features

    def largest_terms(self, routed: Routed, top: int) -> list[list[Term]]:
        gates = largest(np.abs(routed.terms), top)
        values = np.take_along_axis(routed.terms, gates, axis=1)
        columns = _lists(self._trees.tree[gates], self._trees.number[gates], values)
        terms: list[Term] = [
            {"tree": tree, "node": node, "value": value}
            for tree, node, value in zip(*columns, strict=True)
        ]
        return _split(terms, np.full(len(gates), gates.shape[1]))

    def paths(self, routed: Routed, outputs: Floats, top: int) -> list[list[Path]]:
        """The likeliest routes through the trees that do most to take each output where it went."""
        trees, count = self._trees, len(self._trees.roots)
        rows = np.arange(len(outputs))[:, None]
        adds = by_column(routed.terms, trees.tree[: trees.gates], count)
        moved = adds.sum(axis=1, keepdims=True, dtype=np.float64)
        chosen = largest(np.where(moved >= 0, adds, -adds), top)  # (rows, top)
        likeliest = routed.reach[rows[:, :, None], self._leaves[chosen]].argmax(axis=2)
        ends = self._leaves[chosen, likeliest]
        # Training leaves each tree an arbitrary level, which other trees cancel.
        levels = routed.values(ends) - routed.values(trees.roots[chosen])
        values = outputs[:, None] - moved + count * levels

        routes = self._routes[ends - trees.gates]  # (rows, top, levels)
        passed = routes[:, :, 1:] >= 0
        steps = _split(self._steps(routed, routes, passed), passed.sum(axis=2))
        added, reach = adds[rows, chosen], routed.reach[rows, ends]
        columns = *_lists(chosen, added, reach, values, trees.number[ends]), steps
        paths: list[Path] = [
            {
                "tree": tree,
                "adds": amount,
                "probability": probability,
                "value": value,
                "leaf": leaf,
                "steps": own,
            }
            for tree, amount, probability, value, leaf, own in zip(*columns, strict=True)
        ]
        return _split(paths, np.full(len(chosen), chosen.shape[1]))

    def _steps(self, routed: Routed, routes: Ints, passed: Array) -> list[Step]:
        """Those of all routes in one list. `passed` marks the routes' gates."""
        rows, gates = np.nonzero(passed)[0], routes[:, :, :-1][passed]
        rights = routes[:, :, 1:][passed] == self._trees.right[gates]
        chances = routed.gates[rows, gates].astype(np.float64)
        because: list[list[Reason]] = []
        for some in chunks(len(gates), max(1, _PUSHED_FEATURES // self._features)):
            because += self._because(routed, rows[some], gates[some])
        taken = np.where(rights, chances, 1 - chances)
        columns = _lists(gates, self._trees.number[gates], rights, taken)
        return [
            {
                "node": node,
                "asks": self._questions[gate],
                "direction": "right" if right else "left",
                "probability": probability,
                "because": reasons,
            }
            for gate, node, right, probability, reasons in zip(*columns, because, strict=True)
        ]

    def _because(self, routed: Routed, rows: Ints, gates: Ints) -> list[list[Reason]]:
        """For each of these pairs of a row and a gate, the columns that push most."""
        pushes, names, cells = routed.pushes(rows, gates), self._names, routed.cells
        parts = largest(np.abs(pushes), REASONS)
        pushes = np.take_along_axis(pushes, parts, axis=1)
        named = np.abs(pushes) >= np.maximum(LEAST_PUSH, LEAST_SHARE * np.abs(pushes[:, :1]))
        columns = _lists(rows[np.nonzero(named)[0]], parts[named], pushes[named])
        reasons: list[Reason] = [
            {"column": names[part], "value": cells[row][part], "push": push}
            for row, part, push in zip(*columns, strict=True)
        ]
        return _split(reasons, named.sum(axis=1))

    @cached_property
    def _leaves(self) -> Ints:
        """(trees, most leaves): each tree's leaves, repeated to fill the row."""
        trees = self._trees
        order = trees.gates + np.argsort(trees.tree[trees.gates :], kind="stable")
        counts = np.bincount(trees.tree[trees.gates :])[:, None]
        starts = counts.cumsum(axis=0) - counts
        return np.asarray(order[starts + np.arange(counts.max()) % counts])

    @cached_property
    def _routes(self) -> Ints:
        """(leaves, levels): the nodes from the root to each leaf, and then -1."""
        trees = self._trees
        routes = np.full((trees.nodes, len(trees.levels)), -1)
        for depth, level in enumerate(trees.levels):
            routes[level, :depth] = routes[trees.parent[level], :depth]
            routes[level, depth] = level
        return routes[trees.gates :]

    @cached_property
    def _questions(self) -> list[str | None]:
        """For each gate, the columns that move it most around the typical row, and how."""
        schema = self._bundle.schema
        if schema.image or schema.encoded or is_distilled(self._bundle):
            return [None] * self._trees.gates
        columns = np.argsort(-self._bundle.arrays["column_importance"])[:_ASKED_COLUMNS]
        effects, phrases = zip(*map(self._asked_of, columns), strict=True)
        questions: list[str | None] = []
        for gate, sizes in enumerate(np.transpose(effects)):
            least = max(LEAST_PUSH, _ASKED_SHARE * sizes.max())
            asked = [phrases[at][gate] for at in np.argsort(-sizes)[:REASONS] if sizes[at] >= least]
            listed = " and ".join(filter(None, [", ".join(asked[:-1]), *asked[-1:]]))
            questions.append(f"Go right? That is likelier with {listed}." if asked else None)
        return questions

    def _asked_of(self, column: int) -> tuple[Floats, list[str]]:
        """How much a column moves each gate, in log-odds, and what of it speaks for right."""
        schema = self._bundle.schema
        codec, (probes, weights) = schema.codecs[column], _probes(schema.codecs[column])
        values = np.tile(schema.typical(), (len(probes), 1))
        values[:, schema.slots[column].start] = probes
        right = self._graphs.route(values).gates.astype(np.float64)
        leans = np.log((right + 1e-7) / (1 - right + 1e-7))  # (probes, gates)
        leans = (leans - weights @ leans) * np.sqrt(weights)[:, None]
        effects, cells = np.linalg.norm(leans, axis=0), list(map(codec.write, probes.tolist()))
        steps = (probes - weights @ probes) * np.sqrt(weights)
        trends = steps @ leans / (np.linalg.norm(steps) * effects + 1e-30)  # correlations
        ends = _ENDS.get(codec.column.type, ("low", "high"))
        near = ("far from ", "near ") if codec.ordered else ("not ", "")
        phrases = []
        for gate, at in enumerate(np.abs(leans).argmax(axis=0).tolist()):
            if codec.has_order and abs(trends[gate]) > _CLEAR_TREND:
                words = ends[int(trends[gate] > 0)]
            else:
                words = near[int(leans[at, gate] > 0)] + cell_text(cells[at])
            phrases.append(f"{plain(codec.column.name)} {words}")
        return effects, phrases


def _lists(*arrays: Array) -> list[list[Any]]:
    return [each.ravel().tolist() for each in arrays]


def _split(items: list[Item], counts: Ints) -> list[list[Item]]:
    return [items[start:stop] for start, stop in pairwise([0, *counts.cumsum().tolist()])]


def _probes(codec: Codec) -> tuple[Floats, Floats]:
    """Some of a column's values, and roughly what share of the training rows each stands for."""
    column = codec.column
    if not codec.ordered:
        probes = np.arange(max(1, min(len(column.categories), _ASKED_CATEGORIES)), dtype=float)
        # A category's indicator is centred on its mean, which is its share of the rows.
        shares = column.encoding.centre[: min(column.encoding.levels, len(probes))]
        weights = np.pad(shares, (0, len(probes) - len(shares))) + 1e-6
        return probes, weights / weights.sum()
    low, high = column.spread or (0.0, 0.0)
    if low == high:
        low, high = column.low or 0.0, column.high or 0.0
    probes = np.concatenate([np.linspace(end, column.typical, 8) for end in (low, high)])
    weights = np.tile(np.arange(1.0, 9.0), 2)  # rows thin out away from the median
    places = 1 - int(np.clip(np.log10(high - low or 1.0) // 1, -20, 20))
    return probes.round(min(places, 0) if column.whole else places), weights / weights.sum()
