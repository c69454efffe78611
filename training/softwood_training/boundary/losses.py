"""Losses that train an embedding for a boundary tree, a whole batch against one tree at a time.

The walks themselves carry no gradient: they only choose which entries of one matrix of distances,
(rows, nodes), enter each softmax.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from softwood.arrays import Array, Floats, Ints
from softwood.boundary.trees import NONE, BoundaryTrees
from softwood.boundary.walk import trails

# Stands in for minus infinity, whose gradient through a softmax is NaN.
_EXCLUDED = -1e9
_PULL = 0.05  # the weight of the distance to the prototype


@dataclass(frozen=True)
class Walks:
    """A batch of walks down one tree."""

    distances: Tensor  # (rows, nodes), with gradient
    compared: Tensor  # (rows, nodes): the candidates that each walk met
    final: Ints  # (rows,)
    parents: Ints  # (nodes,); -1 for the root
    vectors: Floats  # (nodes + rows, dimensions)
    max_children: int


def walk_batch(tree: BoundaryTrees, nodes: Tensor, queries: Tensor) -> Walks:
    """Walk `queries` down `tree`, whose node i holds example i, now embedded at nodes[i]."""
    # Walks run on the host, so this is a step's one copy from a GPU.
    vectors = torch.cat([nodes, queries]).detach().cpu().numpy()
    final, compared = trails(tree._replace(vectors=vectors[: len(nodes)]), 0, vectors[len(nodes) :])
    squared = queries.square().sum(1)[:, None] + nodes.square().sum(1) - 2 * queries @ nodes.T
    parents = np.where(tree.nodes["parent"] == NONE, -1, tree.nodes["parent"]).astype(np.int64)
    return Walks(
        # The square root has no gradient at 0.
        distances=(squared.clamp(min=0) + 1e-6).sqrt(),
        compared=torch.from_numpy(compared).to(nodes.device),
        final=final,
        parents=parents,
        vectors=vectors,
        max_children=tree.max_children,
    )


def _log_mass(scores: Tensor, among: Tensor) -> Tensor:
    return scores.masked_fill(~among, _EXCLUDED).logsumexp(dim=1)


def classification_loss(walks: Walks, vectors: Tensor, labels: Tensor, published: bool) -> Tensor:
    """(rows,) losses. `vectors` and `labels` are those of the nodes, and then of the rows."""
    nodes = len(walks.parents)
    same = labels[nodes:, None] == labels[:nodes]
    if published:
        return published_loss(walks, same)
    loss = compared_loss(walks, same) + _PULL * prototype_distance(walks, same)
    return loss + centre_loss(vectors, labels)[nodes:]


def compared_loss(walks: Walks, same: Tensor) -> Tensor:
    """Cross-entropy of one softmax over all that each walk compared. `same`: (rows, nodes).

    The nodes of a row's own class always take part, so that a walk that missed them is drawn there.
    """
    scores = -walks.distances
    return _log_mass(scores, walks.compared | same) - _log_mass(scores, same)


def prototype_distance(walks: Walks, same: Tensor) -> Tensor:
    """The distance to the first node of the row's own class, which is its prototype.

    Cross-entropy lets a class stretch out, and one example cannot stand for a stretched class.
    """
    return walks.distances.gather(1, same.int().argmax(dim=1, keepdim=True))[:, 0]


def node_probabilities(walks: Walks) -> Tensor:
    """(rows, nodes): a softmax over the nodes that each walk compared."""
    return (-walks.distances).masked_fill(~walks.compared, _EXCLUDED).softmax(dim=1)


def squared_error(walks: Walks, node_labels: Tensor, labels: Tensor) -> Tensor:
    """For regression: the squared error of the compared nodes' softmax-weighted labels."""
    return (node_probabilities(walks) @ node_labels - labels).square().mean(dim=1)


def published_loss(walks: Walks, same: Tensor) -> Tensor:
    """-log p(class | row) as Zoran, Lakshminarayanan and Blundell (2017) define it.

    Each step is a softmax over a node's children and, unless it is full, the node itself. The last
    step is the one into the final node, and there every sibling of the right class counts too.
    Where none is right the probability is 0: that term is then a constant, with no gradient.
    """
    scores, parents = -walks.distances, walks.parents

    def on_device(array: Array) -> Tensor:
        return torch.from_numpy(array).to(scores.device)

    everyone = np.arange(len(parents))
    children = parents[None, :] == everyone[:, None]
    candidates = children | np.diag(children.sum(axis=1) < walks.max_children)

    # A walk that never left the root took one step, from the root to itself.
    node = parents[walks.final].clip(min=0)
    siblings = on_device(np.where(walks.final[:, None] == 0, everyone == 0, children[node]))
    last = _log_mass(scores, siblings & same) - _log_mass(scores, on_device(candidates[node]))
    total = torch.where((siblings & same).any(dim=1), last, np.log(1e-12))
    while (below := node > 0).any():
        parent = parents[node].clip(min=0)
        taken = scores.gather(1, on_device(node[:, None]))[:, 0]
        step = taken - _log_mass(scores, on_device(candidates[parent]))
        total = total + step * on_device(below)
        node = parent
    return -total


def centre_loss(vectors: Tensor, labels: Tensor) -> Tensor:
    """(rows,) the cross-entropy of a softmax over the distances to each class's mean vector.

    Where classes overlap, the typical rows of two of them can be alike, and a loss against those
    rows then has no direction to learn in. The classes' means always differ.
    """
    members = torch.nn.functional.one_hot(labels).to(vectors.dtype)
    centres = members.T @ vectors / members.sum(dim=0)[:, None].clamp(min=1)
    distances = ((vectors[:, None] - centres).square().sum(dim=2) + 1e-6).sqrt()
    return torch.nn.functional.cross_entropy(-distances, labels, reduction="none")
