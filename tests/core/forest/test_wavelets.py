"""The decompositions on trees small enough for paper, and against a plain loop on random ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from softwood.forest.wavelets import Trees, contrast, decompose, ranking
from softwood.labels import TargetSchema


def random_trees(random):
    trees = Trees.complete(random.integers(1, 4), random.integers(1, 5))
    kept = ranking(trees, random.random(trees.gates))[: random.integers(1, trees.gates + 1)]
    return trees.pruned(np.isin(np.arange(trees.gates), kept))[0]


def output(trees, gates, leaves, node):
    if node >= trees.gates:
        return leaves[node - trees.gates]
    left, right = (output(trees, gates, leaves, side[node]) for side in (trees.left, trees.right))
    return (1 - gates[node]) * left + gates[node] * right


def test_a_stump_on_paper():
    stump, gates, leaves = Trees.complete(1, 1), np.array([[0.75]]), np.array([[[2.0], [10.0]]])
    averaged = decompose(stump, gates, leaves, np.array([[0.5]]))
    assert averaged.values.ravel().tolist() == [6, 2, 10]
    assert averaged.wavelets.ravel().tolist() == [6, -1, 3]
    assert averaged.partial_sums().ravel().tolist() == [6, 8]
    assert decompose(stump, gates, leaves, gates).wavelets.ravel().tolist() == [8, -1.5, 1.5]


@pytest.mark.parametrize("seed", range(20))
def test_wavelets_sum_to_the_output_of_any_forest(seed):
    random = np.random.default_rng(seed)
    trees = random_trees(random)
    gates, leaves = random.random((3, trees.gates)), random.normal(size=(3, trees.leaves, 2))
    expected = [
        sum(output(trees, *row, root) for root in trees.roots)
        for row in zip(gates, leaves, strict=True)
    ]
    averaged = decompose(trees, gates, leaves, random.random((1, trees.gates)))
    assert_allclose(averaged.wavelets.sum(axis=1), expected)
    assert_allclose(averaged.partial_sums()[:, -1], expected)
    pointwise = decompose(trees, gates, leaves, gates)
    for level in np.moveaxis(pointwise.partial_sums(), 1, 0):  # siblings cancel
        assert_allclose(level, expected)


@pytest.mark.parametrize("seed", range(10))
def test_a_gate_ranks_after_its_ancestors_and_keeps_its_number_when_pruned(seed):
    random = np.random.default_rng(seed)
    trees = random_trees(random)
    order = ranking(trees, random.random(trees.gates)).tolist()
    assert all(trees.parent[gate] in [-1, *order[:at]] for at, gate in enumerate(order))
    small, old = trees.pruned(np.isin(np.arange(trees.gates), order[: len(order) // 2]))
    assert (small.number == trees.number[old]).all()
    assert (small.tree == trees.tree[old]).all()


def test_the_explained_output_is_a_difference_of_log_probabilities():
    logs = np.log([0.5, 0.3, 0.2])
    found = contrast(TargetSchema("classification", ("y",), (0, 1, 2)), logs + 7)
    assert found[0] == pytest.approx(logs[0] - logs[1:].mean())
