"""New forests from the parts of others: pruned, folded, joined or rescaled."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from softwood.arrays import Array, Floats
from softwood.forest.wavelets import Trees, node_values
from softwood_training.forest.losses import Loss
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
    if (keep := varies[: trees.gates]).all() or not keep.any():
        return forest
    share = forest.gates(weight.new_zeros(1, forest.in_features))[0].double().sigmoid().numpy()
    return pruned(forest, keep, share)


def joined(
    forests: Sequence[SoftForest], weights: Sequence[float], reads: Sequence[Array], needed: Array
) -> tuple[SoftForest, Array]:
    """One forest that gives the weighted sum of these, and the features that it reads.

    `reads` has those of each, as (features,) bool. The result reads the `needed` ones, and any
    other on which some weight is not zero.
    """
    gates = np.cumsum([0, *(each.trees.gates for each in forests)])
    leaves = gates[-1] + np.cumsum([0, *(each.trees.leaves for each in forests)])
    links = []
    for trees, gate, leaf in zip((each.trees for each in forests), gates, leaves, strict=False):
        numbers = np.concatenate([gate + np.arange(trees.gates), leaf + np.arange(trees.leaves)])
        links.append([numbers[trees.roots], numbers[trees.left], numbers[trees.right]])
    together = Trees(*map(np.concatenate, zip(*links, strict=True)))
    trees, old = together.pruned(np.ones(together.gates, dtype=bool))  # into level order

    everyone, used = [parts_of(each) for each in forests], needed.copy()
    for own, weight, read in zip(everyone, weights, reads, strict=True):
        own |= {name: own[name] * weight for name in filter(is_leaf, own)}
        for name in own.keys() & _ON_FEATURES:
            own[name] = own[name][..., read.cumsum() - 1] * read
            used |= own[name].reshape(-1, len(read)).any(axis=0)
    parts = {}
    for name in everyone[0]:
        nodes = old[trees.gates :] - trees.gates if is_leaf(name) else old[: trees.gates]
        part = np.concatenate([own[name] for own in everyone])[nodes]
        parts[name] = part[..., used] if name in _ON_FEATURES else part
    return assembled(trees, parts), used


@torch.no_grad()
def rescale(forest: SoftForest, scale: Floats, shift: Floats) -> None:
    """Change the leaves so that the outputs become `outputs * scale + shift`; both (outputs,)."""
    leaves = forest.leaves
    each_tree = shift / (forest.tree_weight * len(forest.trees.roots))
    leaves.value.copy_(torch.from_numpy(leaves.value.cpu().numpy() * scale + each_tree))
    if leaves.degree:
        leaves.weight.copy_(torch.from_numpy(leaves.weight.cpu().numpy() * scale[:, None, None]))


@contextmanager
def standardised(forest: SoftForest, loss: Loss) -> Iterator[None]:
    """For a while, a finished forest gives the outputs of unit size that the loss takes."""
    inverse = np.divide(1, loss.scale, out=np.zeros_like(loss.scale), where=loss.scale > 0)
    rescale(forest, inverse, -loss.shift * inverse)
    yield
    rescale(forest, loss.scale, loss.shift)


def is_leaf(name: str) -> bool:
    return name.startswith("leaves.")
