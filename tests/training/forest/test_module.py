import doctest
import itertools

import numpy as np
import pytest
import torch

from softwood.errors import SettingError
from softwood.forest.wavelets import Trees
from softwood_training import SoftForest, layers
from softwood_training.forest import surgery

VARIANTS = list(itertools.product(["linear", "mlp"], ["constant", "linear", "quadratic"]))


def random_forest(trees=3, depth=3, gates="linear", leaves="constant", seed=0):
    torch.manual_seed(seed)
    forest = SoftForest(5, 2, trees, depth, gates=gates, leaves=leaves)
    for parameter in forest.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return forest.requires_grad_(False)


def some_gates(trees, share, seed):
    keep = np.random.default_rng(seed).random(trees.gates) < share
    for gate in range(trees.gates):
        keep[gate] &= trees.parent[gate] < 0 or keep[trees.parent[gate]]
    return keep


def by_recursion(forest, row):
    trees, gates, leaves = forest.trees, forest.gates, forest.leaves

    def value(node):
        if node >= trees.gates:
            leaf = node - trees.gates
            powers = range(leaves.degree)
            return leaves.value[leaf] + sum(
                leaves.weight[leaf, :, at] @ row ** (at + 1) for at in powers
            )
        logit = gates.weight[node] @ row + gates.bias[node]
        if forest.gate_kind == "mlp":
            logit = logit.relu() @ gates.output_weight[node] + gates.output_bias[node]
        right = logit.sigmoid()
        return (1 - right) * value(trees.left[node]) + right * value(trees.right[node])

    return forest.tree_weight * sum(map(value, trees.roots))


def close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_a_stump_worked_on_paper():
    forest = SoftForest(1, 1, trees=1, depth=1, gain=1).requires_grad_(False)
    forest.gates.weight[:], forest.gates.bias[:] = np.log(3), 0
    forest.leaves.value[:, 0] = torch.tensor([4.0, 8.0])
    close(forest(torch.tensor([[-1.0], [0.0], [1.0]])), torch.tensor([[5.0], [6.0], [7.0]]))


@pytest.mark.parametrize(("gates", "leaves"), VARIANTS)
@pytest.mark.parametrize("share", [1, 0.7, 0.4, 0])
def test_whole_and_ragged_forests_equal_a_recursion(gates, leaves, share):
    shape = Trees.complete(4, 3)
    forest = random_forest(shape.pruned(some_gates(shape, share, 1))[0], gates=gates, leaves=leaves)
    rows = torch.randn(3, 5)
    close(forest(rows), torch.stack([by_recursion(forest, row) for row in rows]))


@pytest.mark.parametrize("leaves", ["constant", "quadratic"])
def test_members_are_groups_of_whole_trees(leaves):
    forest, rows = random_forest(trees=6, leaves=leaves), torch.randn(4, 5)
    reach = forest.reach(rows)
    members = forest.leaves.mixed(reach, rows, 3)
    for at, member in enumerate(members):
        own = torch.from_numpy(forest.trees.tree[forest.trees.gates :] % 3 == at)
        close(member, forest.leaves.mixed(reach * own[:, None], rows, 1)[0])


def test_depth_twelve_keeps_its_mass_and_its_gradients():
    forest = random_forest(trees=1, depth=12).requires_grad_()
    rows = 100 * torch.randn(8, 5)
    close(forest.reach(rows).sum(0), torch.ones(8))
    forest(rows).sum().backward()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in forest.parameters())


def test_as_a_layer_it_passes_gradients_and_keeps_leading_axes():
    forest = random_forest(gates="mlp", leaves="linear").double()
    rows = torch.randn(2, 3, 5, dtype=torch.float64, requires_grad=True)
    assert forest(rows).shape == (2, 3, 2)
    assert torch.autograd.gradcheck(forest, rows)
    assert doctest.testmod(layers) == (0, 2)


@pytest.mark.parametrize("wrong", [{"gates": "relu"}, {"leaves": 2}, {"trees": 0}, {"depth": 40}])
def test_impossible_layers_are_refused(wrong):
    with pytest.raises(SettingError):
        SoftForest(3, 2, **wrong)


@pytest.mark.parametrize(("gates", "leaves"), VARIANTS)
def test_joining_on_other_features_and_rescaling_keep_the_function(gates, leaves):
    one, other = (random_forest(n, 5 - n, gates, leaves, seed=n) for n in (2, 3))
    rows, unread = torch.randn(6, 8), np.arange(8) == 7
    reads = np.arange(8) < 5, np.isin(np.arange(8), [0, 2, 3, 4, 6])
    wanted = 0.3 * one(rows[:, reads[0]]) + 2 * other(rows[:, reads[1]])
    together, used = surgery.joined([one, other], [0.3, 2], reads, needed=unread)
    assert np.flatnonzero(~used).tolist() == [5]
    close(together(rows[:, used]), wanted)

    surgery.rescale(together, np.array([2.0, -1.0]), np.array([5.0, 7.0]))
    close(together(rows[:, used]), wanted * torch.tensor([2, -1]) + torch.tensor([5, 7]))


@pytest.mark.parametrize("leaves", ["constant", "linear"])
def test_a_pruned_gate_acts_as_one_fixed_at_its_share(leaves):
    forest, rows = random_forest(leaves=leaves), torch.randn(6, 5)
    keep = some_gates(forest.trees, 0.7, seed=2)
    share = np.random.default_rng(0).uniform(0.1, 0.9, forest.trees.gates)
    small = surgery.pruned(forest, keep, share)
    forest.gates.weight[~keep] = 0
    forest.gates.bias[~keep] = torch.tensor(share[~keep]).logit().float()
    assert 0 < small.trees.gates == keep.sum() < len(keep)
    close(small(rows), forest(rows))


@pytest.mark.parametrize("seed", range(8))
@torch.no_grad()
def test_folding_constant_gates_keeps_the_function(seed):
    torch.manual_seed(seed)
    kinds = {"gates": ["linear", "mlp"][seed % 2], "leaves": ["constant", "linear"][seed // 4]}
    forest, rows = SoftForest(5, 2, trees=6, depth=3, **kinds), torch.randn(50, 5)
    for parameter in forest.leaves.parameters():
        parameter.normal_()
    constant = (torch.rand(42) < 0.5).numpy() | (forest.trees.tree[:42] == 0)
    forest.gates.weight[constant] = 0
    small = surgery.folded(forest)
    np.testing.assert_allclose(small(rows), forest(rows), atol=1e-4)
    trees = small.trees
    assert (trees.roots < trees.gates).all() and len(trees.roots) < 6
    last = np.minimum(trees.left, trees.right) >= trees.gates
    assert small.gates.weight[last].flatten(1).any(dim=1).all()
