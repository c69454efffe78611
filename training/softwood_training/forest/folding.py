"""The same forest without the gates that no row can move, and without trees that have no gate."""

from typing import NamedTuple

import numpy as np
import torch

from softwood.arrays import Floats, Ints
from softwood.forest.trees import Trees
from softwood_training.forest.module import SoftForest
from softwood_training.forest.surgery import assembled, parts_of


class _Gate(NamedTuple):
    number: int
    left: "_Node"
    right: "_Node"


_Node = _Gate | Floats
"""A leaf is all its parameters in one vector. The output is linear in them."""


def folded(forest: SoftForest) -> tuple[SoftForest, Ints]:
    """The same function with fewer gates, and each gate's number in `forest`.

    A constant gate is a fixed blend of its two sides. It stays only below the root with moving
    gates on both sides, where doing without it would take a copy of the gates above it.
    """
    trees, parts = forest.trees, parts_of(forest)
    constant = np.count_nonzero(parts["gates.weight"].reshape(trees.gates, -1), axis=1) == 0
    if constant.all() or not (constant.any() or (trees.roots >= trees.gates).any()):
        return forest, np.arange(trees.gates)
    with torch.no_grad():
        zeros = forest.gates.weight.new_zeros(1, forest.in_features)
        chances = forest.gates(zeros)[0].double().sigmoid().tolist()
    names = [name for name in parts if name.startswith("leaves.")]
    leaves = np.hstack([parts[name].reshape(trees.leaves, -1) for name in names], dtype=float)

    def terms(node: int, weight: float, top: bool) -> list[_Node]:
        """Subtrees whose sum is `weight` times this node. Only at the `top` are there several."""
        if node >= trees.gates:
            return [weight * leaves[node - trees.gates]]
        sides = int(trees.left[node]), int(trees.right[node])
        if constant[node] and (top or not all(map(moves.__getitem__, sides))):
            shares = 1 - chances[node], chances[node]
            pairs = zip(sides, shares, strict=True)
            return _merged([each for at, share in pairs for each in terms(at, weight * share, top)])
        return [_Gate(node, *(terms(side, weight, False)[0] for side in sides))]

    moves = np.concatenate([~constant, np.zeros(trees.leaves, dtype=bool)])
    for level in reversed(trees.levels[1:]):
        np.logical_or.at(moves, trees.parent[level], moves[level])
    roots = _merged([each for root in trees.roots.tolist() for each in terms(root, 1.0, True)])

    small, old, vectors = _flattened(roots)
    parts = {name: part[old] if name not in names else part for name, part in parts.items()}
    ends = np.cumsum([parts[name][0].size for name in names])
    for name, part in zip(names, np.split(vectors, ends[:-1], axis=1), strict=True):
        parts[name] = part.reshape(-1, *parts[name].shape[1:]).astype(parts[name].dtype)
    return assembled(small, parts), old


def _merged(nodes: list[_Node]) -> list[_Node]:
    """The same sum, with the bare leaves shared out among the subtrees that have gates."""
    gated = [node for node in nodes if isinstance(node, _Gate)]
    bare = [node for node in nodes if not isinstance(node, _Gate)]
    if not bare or not gated:
        return [*gated] if gated else [np.sum(bare, axis=0)]
    return [_raised(node, np.sum(bare, axis=0) / len(gated)) for node in gated]


def _raised(node: _Node, amount: Floats) -> _Node:
    if isinstance(node, _Gate):
        return _Gate(node.number, _raised(node.left, amount), _raised(node.right, amount))
    return node + amount


def _flattened(roots: list[_Node]) -> tuple[Trees, Ints, Floats]:
    """The trees in the order of their levels, with their gates' old numbers and their leaves."""
    nodes, level = [], roots
    while level:
        nodes += level
        above = [node for node in level if isinstance(node, _Gate)]
        level = [gate.left for gate in above] + [gate.right for gate in above]
    gates = [node for node in nodes if isinstance(node, _Gate)]
    leaves = [node for node in nodes if not isinstance(node, _Gate)]
    number = {id(node): at for at, node in enumerate([*gates, *leaves])}
    links = roots, [gate.left for gate in gates], [gate.right for gate in gates]
    trees = Trees(*(np.array([number[id(node)] for node in each]) for each in links))
    return trees, np.array([gate.number for gate in gates]), np.array(leaves)
