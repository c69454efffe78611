import numpy as np
import pytest
import torch

from boundaries import PlainTree, blobs
from softwood.boundary.growth import empty_tree, grow
from softwood_training.boundary import losses


def setting(most):
    """A tree both ways, queries and their labels. Nodes and queries take gradients."""
    plain = PlainTree(*blobs(80, apart=1.5), most)
    base = empty_tree(plain.points, plain.labels, most, np.zeros(1))
    tree = grow(base, np.arange(len(plain.points)))
    assert tree.size == len(plain.points)
    queries, labels = blobs(60, seed=1, apart=1.5)
    queries[0] = plain.points[0] + 0.01
    nodes, queries = (
        torch.tensor(np.array(each), dtype=torch.float32, requires_grad=True)
        for each in (plain.points, queries)
    )
    same = torch.tensor(labels[:, None] == np.array(plain.labels))
    return plain, nodes, queries, labels, losses.walk_batch(tree, nodes, queries), same


def formula(plain, nodes, query, label):
    """log p(label | query) as published, one step at a time."""

    def chance(parent, child):
        candidates = plain.candidates(parent)
        distances = ((nodes[candidates] - query).square().sum(dim=1) + 1e-6).sqrt()
        return (-distances).softmax(dim=0)[candidates.index(child)]

    path = plain.path(query.detach().numpy())
    parent, finalists = (path[-2], plain.children(path[-2])) if len(path) > 1 else (0, [0])
    right = [chance(parent, each) for each in finalists if plain.labels[each] == label]
    last = sum(right).log() if right else torch.tensor(np.log(1e-12), dtype=torch.float32)
    return sum(chance(path[at], path[at + 1]).log() for at in range(len(path) - 2)) + last


@pytest.mark.parametrize("most", [3, 50])
def test_the_batched_published_loss_is_the_formula_in_value_and_gradient(most):
    plain, nodes, queries, labels, walks, same = setting(most)
    batched = losses.published_loss(walks, same)
    each = -torch.stack(
        [formula(plain, nodes, *pair) for pair in zip(queries, labels, strict=True)]
    )
    torch.testing.assert_close(batched, each, atol=1e-3, rtol=1e-4)
    gradients = [torch.autograd.grad(loss.sum(), [nodes, queries]) for loss in (batched, each)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


def test_the_default_losses_take_one_softmax_over_what_the_walk_compared():
    plain, nodes, queries, labels, walks, same = setting(3)
    known = np.array(plain.labels)
    targets = (torch.tensor(each[:, None], dtype=torch.float32) for each in (known, labels))
    entropies, errors = losses.compared_loss(walks, same), losses.squared_error(walks, *targets)
    for row, (query, label) in enumerate(zip(queries.detach().numpy(), labels, strict=True)):
        met = [0, *(child for node in plain.path(query) for child in plain.children(node))]
        weights = np.exp(-np.linalg.norm(nodes.detach().numpy() - query, axis=1))
        right, wrong = weights[known == label].sum(), weights[met][known[met] != label].sum()
        assert entropies[row].item() == pytest.approx(np.log1p(wrong / right), abs=1e-3)
        mean = np.average(known[met], weights=weights[met])
        assert errors[row].item() == pytest.approx((mean - label) ** 2, abs=1e-3)


def test_a_query_on_a_node_has_a_finite_gradient():
    nodes = torch.tensor([[0.0, 0], [1, 1]], requires_grad=True)
    tree = grow(empty_tree(nodes.detach().numpy(), [0, 1], 50, np.zeros(1)), [0, 1])
    walks = losses.walk_batch(tree, nodes, nodes)
    losses.compared_loss(walks, torch.eye(2, dtype=torch.bool)).sum().backward()
    assert nodes.grad.isfinite().all()
