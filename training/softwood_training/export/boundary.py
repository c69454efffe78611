"""A boundary model's walk, vote and probabilities as operators: `softwood.boundary.walk` in ONNX.

An outer loop takes a block of rows at a time, so that memory does not grow with the batch. In the
inner one, each pair of a row and a tree, a *walker*, takes one step down, until all have stopped.
"""

from collections.abc import Sequence

import numpy as np

from softwood.boundary.model import BoundaryModel
from softwood.boundary.trees import NONE
from softwood.bundle import GRAPH
from softwood.simd import LANES
from softwood_training.export.builder import Builder, Tensor

_BLOCK_CELLS = 1 << 21
_MOST_ROWS = 32  # in a block; a smaller batch is padded to it
_INF = np.float32(np.inf)
_FAR = 1e30
_LEAST_ODDS, _MOST_ODDS = 1e-4, 30.0


def answers(g: Builder, model: BoundaryModel, features: Tensor) -> tuple[Tensor, Tensor | None]:
    """(rows, classes) probabilities and (rows,) chosen classes, or (rows, targets) values."""
    walker, queries = _Walker(g, model), features
    if model.details.embedding == "graph":
        queries = g.call(model.bundle.graphs[GRAPH], features)
    if model.details.metric == "cosine":
        length = g.Sqrt(walker.squared(g, g.Unsqueeze(queries, [1])))
        queries = g.Div(queries, g.Where(g.Greater(length, np.float32(0)), length, np.float32(1)))
    rows, block, width = g.Gather(g.Shape(queries), 0), walker.block, model.target_schema.width

    def of_block(body: Builder, turn: Tensor, _: list[Tensor]) -> tuple[None, Sequence[Tensor]]:
        numbers = body.Add(body.Mul(turn, block), np.arange(block).repeat(len(walker.roots)))
        some = body.Gather(queries, body.Min(numbers, body.Sub(rows, 1)))
        return None, walker.answers(body, body.Unsqueeze(some, [1]))

    blocks = g.Div(g.Add(rows, block - 1), block)
    votes, *to_classes = (
        g.Slice(g.Reshape(each, [-1, width]), [0], g.Unsqueeze(rows, [0]))
        for each in g.loop(of_block, blocks, stacked=[np.float64] * (2 if model.classes else 1))
    )
    if not model.classes:
        return votes, None
    chosen = g.ArgMax(votes, axis=1)
    gaps = g.Sub(to_classes[0], g.ReduceMin(to_classes[0], axes=[1]))
    odds = g.Div(gaps, model.details.temperature)
    odds = g.Min(g.Max(odds, _LEAST_ODDS), _MOST_ODDS)
    logits = g.Where(g.Equal(chosen, np.arange(width)), 0.0, g.Neg(odds))
    return g.Softmax(g.cast(logits, np.float32), axis=1), g.Reshape(chosen, [-1])


class _Walker:
    """The trees as constants of the outermost graph, and the operators that walk them."""

    def __init__(self, g: Builder, model: BoundaryModel) -> None:
        trees = self._trees = model.examples.trees
        nodes = trees.nodes[: trees.size]
        self.roots = trees.roots[trees.roots != NONE].astype(np.int64)
        self._classes, self._dimensions = len(model.classes), trees.vectors.shape[1]
        children = np.flatnonzero((nodes["parent"] != NONE) & (nodes["is_twin"] == 0))
        children = children[np.argsort(nodes["parent"][children], kind="stable")]
        counts = np.bincount(nodes["parent"][children], minlength=len(nodes))
        twins = np.where(nodes["twin"] < len(nodes), nodes["twin"], np.arange(len(nodes)))
        each_row = len(self.roots) * max(1, counts.max()) * (self._dimensions + self._classes)
        self.block = int(np.clip(_BLOCK_CELLS // each_row, 1, _MOST_ROWS))

        self._children, self._last = g.constant(np.append(children, 0)), len(children)
        self._counts, self._starts = g.constant(counts), g.constant(counts.cumsum() - counts)
        self._vectors = g.constant(trees.vectors[: trees.examples])
        self._labels = g.constant(trees.labels[: trees.examples].astype(np.float64))
        self._examples = g.constant(nodes["example"].astype(np.int64))
        self._guards, self._twins = (
            g.constant(nodes["guard"].copy()),
            g.constant(twins.astype(np.int64)),
        )

    def answers(self, g: Builder, queries: Tensor) -> list[Tensor]:
        """From (walkers, 1, dimensions): each row's one-hot class and `to_classes`, or values."""
        place = g.constant(np.tile(self.roots, self.block)[:, None])
        here = self._distances(g, queries, place)
        going = g.constant(np.ones((self.block * len(self.roots), 1), bool))
        state = [(place, np.int64), (here, np.float32), (going, np.bool_)]
        if self._classes:
            state += [(self._nearest(g, place, here), np.float32), (here, np.float32)]
        place, here, _, *met = g.loop(
            lambda body, _, carried: self._step(body, queries, *carried), self._trees.size, state
        )
        distance = g.cast(g.Sqrt(here), np.float64)
        weights = g.Div(1.0, g.Add(distance, 1e-12))
        labels = g.Squeeze(self._label(g, place, here), [1])
        if not met:
            return [g.Div(self._summed(g, g.Mul(weights, labels)), self._summed(g, weights))]
        said = g.cast(g.Equal(g.cast(labels, np.int64), np.arange(self._classes)), np.float64)
        nearest, furthest = (g.cast(each, np.float64) for each in met)
        # A class that the walk never met counts as twice as far as all that it did meet.
        apart = g.Sqrt(g.Min(nearest, g.Mul(furthest, 4.0)))
        apart = g.Where(g.And(g.LessOrEqual(furthest, 0.0), g.Greater(nearest, 0.0)), _FAR, apart)
        to_classes = g.ReduceMin(self._by_row(g, apart), axes=[1], keepdims=0)
        # Of classes that tie, the one whose tally got there first wins.
        said, votes = (self._by_row(g, each) for each in (said, g.Mul(weights, said)))
        tallies = g.ReduceSum(g.Mul(g.CumSum(votes, 1), said), [2], keepdims=0)
        return [g.GatherND(said, g.ArgMax(tallies, axis=1), batch_dims=1), to_classes]

    def squared(self, g: Builder, vectors: Tensor) -> Tensor:
        """(a, b, dimensions) to (a, b), summed in the order of `squared_distance`.

        With another order, rounding would send a row that is as near to two nodes the other way.
        """
        squares, whole = g.Mul(vectors, vectors), self._dimensions // LANES * LANES
        if whole:
            lanes = g.Reshape(g.cut(squares, 0, whole, 2), [0, 0, whole // LANES, LANES])
            total, half = g.Gather(g.CumSum(lanes, 2), -1, axis=2), LANES
            while half := half // 2:
                total = g.Add(g.cut(total, 0, half, 2), g.cut(total, half, 2 * half, 2))
            squares = g.Concat(total, g.cut(squares, whole, self._dimensions, 2), axis=2)
        return g.Gather(g.CumSum(squares, 2), -1, axis=2)

    def _step(
        self, g: Builder, queries: Tensor, place: Tensor, here: Tensor, going: Tensor, *met: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        counts = g.Mul(g.Gather(self._counts, place), g.cast(going, np.int64))
        ranks = g.Range(0, g.Max(g.ReduceMax(counts, keepdims=0), 1), 1)
        positions = g.Min(g.Add(g.Gather(self._starts, place), ranks), self._last)
        children = g.Gather(self._children, positions)  # (walkers, most children)
        squared, guards = self._distances(g, queries, children), g.Gather(self._guards, children)
        compared = g.And(g.Less(ranks, counts), g.LessOrEqual(squared, guards))
        candidates = g.Where(compared, squared, _INF)
        least = g.ReduceMin(candidates, axes=[1])
        best = g.GatherElements(children, g.ArgMin(candidates, axis=1), axis=1)
        unguarded = g.ReduceSum(g.cast(g.And(compared, g.IsInf(guards)), np.int64), [1])
        # A full node still answers for its own example, which needs no room for a child.
        may_stop = g.Or(
            g.Less(unguarded, self._trees.max_children),
            g.LessOrEqual(g.cast(here, np.float64), float(self._trees.resolution)),
        )
        going = g.And(g.Less(least, _INF), g.Not(g.And(may_stop, g.Less(here, least))))
        state = [g.Where(going, best, place), g.Where(going, least, here), going]
        if met:
            furthest = g.ReduceMax(g.Where(compared, squared, np.float32(0)), axes=[1])
            state += [
                g.Min(met[0], self._nearest(g, children, candidates)),
                g.Max(met[1], furthest),
            ]
        return g.Greater(g.ReduceMax(g.cast(going, np.int64), keepdims=0), 0), state

    def _distances(self, g: Builder, queries: Tensor, nodes: Tensor) -> Tensor:
        vectors = g.Gather(self._vectors, g.Gather(self._examples, nodes))
        return self.squared(g, g.Sub(vectors, queries))

    def _label(self, g: Builder, nodes: Tensor, squared: Tensor) -> Tensor:
        """(walkers, nodes, targets): that of each node, or of the twin that answers for it."""
        twins = g.Gather(self._twins, nodes)
        answering = g.Where(g.LessOrEqual(squared, g.Gather(self._guards, twins)), twins, nodes)
        return g.Gather(self._labels, g.Gather(self._examples, answering))

    def _nearest(self, g: Builder, nodes: Tensor, squared: Tensor) -> Tensor:
        """(walkers, classes): the least of these squared distances to each class."""
        own = g.Equal(g.cast(self._label(g, nodes, squared), np.int64), np.arange(self._classes))
        return g.ReduceMin(g.Where(own, g.Unsqueeze(squared, [2]), _INF), axes=[1], keepdims=0)

    def _by_row(self, g: Builder, amounts: Tensor) -> Tensor:
        """(walkers, n) as (rows, trees, n)."""
        return g.Reshape(amounts, [self.block, len(self.roots), -1])

    def _summed(self, g: Builder, amounts: Tensor) -> Tensor:
        return g.ReduceSum(self._by_row(g, amounts), [1], keepdims=0)
