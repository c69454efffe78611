"""New forests from the parts of others: pruned, folded, joined, rescaled or on other features."""

from collections.abc import Mapping, Sequence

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

    `share`, (gates,), is each right child's share of the training mass. A tree that loses all its
    gates is a constant, which the other trees take over.
    """
    trees, old = forest.trees.pruned(keep)
    parts, gated = parts_of(forest), trees.roots < trees.gates
    bare = np.count_nonzero(~gated) if gated.any() else 0  # these are the first leaves
    for name, part in parts.items():
        if is_leaf(name):
            nodes = node_values(forest.trees, part.reshape(1, len(part), -1), share[None])[0]
            constants, leaves = np.split(nodes[old[trees.gates :]], [bare])
            leaves += constants.sum(axis=0) / (len(gated) - bare)
            parts[name] = leaves.reshape(-1, *part.shape[1:])
        else:
            parts[name] = part[old[: trees.gates]]
    if bare:
        left, right = (each - bare * (each >= trees.gates) for each in (trees.left, trees.right))
        trees = Trees(trees.roots[gated], left, right)
    return assembled(trees, parts, type(forest))


@torch.no_grad()
def folded(forest: SoftForest) -> SoftForest:
    """The same function, where each subtree whose gates all ignore the row has become a leaf."""
    trees, weight = forest.trees, forest.gates.weight
    varies = np.append(weight.flatten(1).any(dim=1), np.zeros(trees.leaves, dtype=bool))
    for level in reversed(trees.levels[1:]):
        np.logical_or.at(varies, trees.parent[level], varies[level])
    share = forest.gates(weight.new_zeros(1, forest.in_features))[0].double().sigmoid().numpy()
    return pruned(forest, varies[: trees.gates], share) if varies.any() else forest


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
