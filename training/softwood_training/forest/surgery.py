"""New forests from the parts of others: pruned, folded, joined, rescaled or on other features."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from softwood.arrays import Array, Floats, Ints
from softwood.forest.wavelets import Trees, node_values
from softwood_training.forest.module import SoftForest
from softwood_training.forest.settings import GateKind, LeafKind

Parts = Mapping[str, Array]
"""A forest's parameters by name, scaled so that its output is the plain sum of its trees."""

_ON_FEATURES = ("gates.weight", "leaves.weight")


def parts_of(forest: SoftForest) -> dict[str, Array]:
    return {
        name: tensor.cpu().numpy() * (forest.tree_weight if is_leaf(name) else 1.0)
        for name, tensor in forest.state_dict().items()
    }


def assembled(trees: Trees, parts: Parts, kind: type[SoftForest] = SoftForest) -> SoftForest:
    gates: GateKind = "mlp" if "gates.output_bias" in parts else "linear"
    kinds: list[LeafKind] = ["constant", "linear", "quadratic"]
    leaves = kinds[parts["leaves.weight"].shape[2] if "leaves.weight" in parts else 0]
    sizes = parts["gates.weight"].shape[-1], parts["leaves.value"].shape[1]
    with torch.random.fork_rng(devices=[]):  # the first values are drawn only to be replaced
        forest = kind(*sizes, trees, gates=gates, leaves=leaves, gain=len(trees.roots))
    forest.load_state_dict({name: torch.tensor(part) for name, part in parts.items()})
    return forest


def pruned(forest: SoftForest, keep: Array, share: Floats) -> SoftForest:
    """Only the gates in `keep`, (gates,) bool. A new leaf takes its node's averaged value.

    `share`, (gates,), is each right child's share of the training mass.
    """
    trees, old = forest.trees.pruned(keep)
    parts = parts_of(forest)
    for name, part in parts.items():
        if is_leaf(name):
            nodes = node_values(forest.trees, part.reshape(1, len(part), -1), share[None])[0]
            parts[name] = nodes[old[trees.gates :]].reshape(-1, *part.shape[1:])
        else:
            parts[name] = part[old[: trees.gates]]
    return assembled(trees, parts, type(forest))


def joined(forests: Sequence[SoftForest], weights: Sequence[float]) -> SoftForest:
    """One forest that gives the weighted sum of these, which may differ in depth."""
    gates = np.cumsum([0, *(each.trees.gates for each in forests)])
    leaves = gates[-1] + np.cumsum([0, *(each.trees.leaves for each in forests)])
    links = []
    for trees, gate, leaf in zip((each.trees for each in forests), gates, leaves, strict=False):
        numbers = np.concatenate([gate + np.arange(trees.gates), leaf + np.arange(trees.leaves)])
        links.append([numbers[trees.roots], numbers[trees.left], numbers[trees.right]])
    together = Trees(*map(np.concatenate, zip(*links, strict=True)))
    trees, old = together.pruned(np.ones(together.gates, dtype=bool))  # into level order

    everyone = [parts_of(each) for each in forests]
    parts = {}
    for name in everyone[0]:
        if is_leaf(name):
            scaled = [each[name] * weight for each, weight in zip(everyone, weights, strict=True)]
            parts[name] = np.concatenate(scaled)[old[trees.gates :] - trees.gates]
        else:
            parts[name] = np.concatenate([each[name] for each in everyone])[old[: trees.gates]]
    return assembled(trees, parts)


@torch.no_grad()
def rescale(forest: SoftForest, scale: Floats, shift: Floats) -> None:
    """Change the leaves so that the outputs become `outputs * scale + shift`; both (outputs,)."""
    leaves = forest.leaves
    each_tree = shift / (forest.tree_weight * len(forest.trees.roots))
    leaves.value.copy_(torch.from_numpy(leaves.value.cpu().numpy() * scale + each_tree))
    if leaves.degree:
        leaves.weight.copy_(torch.from_numpy(leaves.weight.cpu().numpy() * scale[:, None, None]))


def on_features(forest: SoftForest, sources: Ints) -> SoftForest:
    """The forest on other features, of which number i was `sources[i]`, or is new if that is -1."""
    parts = parts_of(forest)
    for name in parts.keys() & _ON_FEATURES:
        parts[name] = parts[name][..., sources] * (sources >= 0)
    return assembled(forest.trees, parts)


def used_features(forest: SoftForest) -> Array:
    """(features,) bool: those on which some weight is not zero."""
    parts = parts_of(forest)
    rows = [parts[name].reshape(-1, forest.in_features) for name in parts.keys() & _ON_FEATURES]
    return np.asarray(np.concatenate(rows).any(axis=0))


def is_leaf(name: str) -> bool:
    return name.startswith("leaves.")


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
        probabilities = forest.gates(zeros)[0].double().sigmoid().tolist()
    names = [name for name in parts if is_leaf(name)]
    leaves = np.hstack([parts[name].reshape(trees.leaves, -1) for name in names], dtype=float)

    def terms(node: int, weight: float, top: bool) -> list[_Node]:
        """Subtrees whose sum is `weight` times this node. Only at the `top` are there several."""
        if node >= trees.gates:
            return [weight * leaves[node - trees.gates]]
        sides = int(trees.left[node]), int(trees.right[node])
        if constant[node] and (top or not all(map(moves.__getitem__, sides))):
            shares = 1 - probabilities[node], probabilities[node]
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
