import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from forest_tables import QUICK
from softwood.errors import SoftwoodError
from softwood_training import (
    BoundaryTreeClassifier,
    BoundaryTreeLoss,
    SoftForest,
    SoftForestRegressor,
)
from softwood_training.forest.bundling import forest_of


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.randn(300, 4)


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_solved_leaves_fit_classes_and_leave_the_gates(outputs, inputs):
    forest = SoftForest(4, outputs, trees=8, depth=3)
    classes, gates = inputs[:, : max(2, outputs)].argmax(dim=1), forest.gates.weight.clone()
    forest.solve_leaves(inputs, classes)
    predicted = forest(inputs)[:, 0] > 0 if outputs == 1 else forest(inputs).argmax(dim=1)
    assert (predicted == classes).float().mean() > 0.9
    assert torch.equal(gates, forest.gates.weight)


@pytest.mark.parametrize("leaves", ["constant", "linear"])
def test_solved_leaves_fit_numbers_far_from_zero(leaves, inputs):
    forest, targets = SoftForest(4, 1, trees=8, depth=3, leaves=leaves), 1000 + inputs[:, 0]
    forest.solve_leaves(inputs, targets)
    assert functional.mse_loss(forest(inputs)[:, 0], targets) < 0.05


@pytest.mark.parametrize("variant", [{}, {"gates": "mlp", "leaves": "linear"}])
def test_wavelets_sum_to_the_outputs_and_averaged_ones_to_the_mean(variant, inputs):
    forest = SoftForest(4, 2, trees=3, depth=3, **variant)
    outputs = forest(inputs).detach().numpy()
    for kind in ("averaged", "pointwise"):
        found = forest.wavelets(inputs, kind)
        np.testing.assert_allclose(found.wavelets.sum(axis=1), outputs, atol=1e-5)
    roots = forest.wavelets(inputs[:1], training=inputs).partial_sums()[0, 0]
    np.testing.assert_allclose(roots, outputs.mean(axis=0), atol=1e-5)


def test_pruning_keeps_the_gates_that_matter(inputs):
    forest = SoftForest(4, 1, trees=4, depth=2)
    with torch.no_grad():
        forest.leaves.value[forest.trees.tree[forest.trees.gates :] != 2] = 0.5
    small = forest.pruned(inputs, keep=0.25)
    assert (small.trees.gates, forest.trees.gates) == (3, 12)
    torch.testing.assert_close(small(inputs), forest(inputs))
    small.solve_leaves(inputs, forest(inputs) + 1)
    assert functional.mse_loss(small(inputs), forest(inputs) + 1) < 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda forest, x: forest.solve_leaves(x, torch.full((300,), 3)), "classes below 3"),
        (lambda forest, x: forest.solve_leaves(x, x[:, 0]), r"\(rows, 3\) floats"),
        (lambda forest, x: forest.solve_leaves(x, x[:9, :3]), "300 like the rows"),
        (lambda forest, x: forest.wavelets(x.T), r"inputs must be \(rows, 4\)"),
        (lambda forest, x: forest.pruned(x, 0), "keep must be above 0"),
        (lambda forest, x: BoundaryTreeLoss()(x, x[:, 0]), "integer labels"),
    ],
)
def test_a_mistake_is_explained(call, message, inputs):
    with pytest.raises(SoftwoodError, match=message):
        call(SoftForest(4, 3, trees=2, depth=2), inputs)


@pytest.mark.parametrize("kind", ["compared", "published"])
def test_the_boundary_loss_draws_classes_apart(kind, inputs):
    labels, network = 7 * (inputs[:, 0] > 0), nn.Linear(4, 8)
    inputs[:, 0] += labels / 7
    loss, optimiser = BoundaryTreeLoss(kind), torch.optim.Adam(network.parameters(), 0.05)
    for _ in range(40):
        rows = torch.randperm(300)[:100]
        optimiser.zero_grad()
        loss(network(inputs[rows]), labels[rows]).backward()
        optimiser.step()
    useful, *others = network.weight.norm(dim=0)
    assert useful > 2 * max(others)
    assert loss(network(inputs[:2]), torch.tensor([0, 1])) == 0


def test_an_estimator_gives_back_the_module_that_it_trained(inputs):
    images, mine = inputs.reshape(-1, 2, 2).numpy(), nn.Conv2d(1, 3, 2)
    tree = BoundaryTreeClassifier(embedding=mine, epochs=2).fit(images, images[:, 0, 0] > 0)
    assert not torch.equal(tree.backbone_.weight, mine.weight) and not tree.backbone_.training
    embedded = tree.backbone_(tree.backbone_inputs(images)).flatten(1).detach()
    np.testing.assert_allclose(embedded, tree.transform(images), atol=1e-5)

    X, mine = inputs.numpy(), nn.Linear(4, 3)
    forest = SoftForestRegressor(embedding=mine, **QUICK).fit(X, X[:, 0])
    trees = forest_of(forest.bundle_)
    outputs = trees(forest.backbone_(forest.backbone_inputs(X)))[:, 0].detach()
    np.testing.assert_allclose(outputs, forest.predict(X), atol=1e-4)
    assert SoftForestRegressor(**QUICK).fit(X, X[:, 0]).backbone_ is None
