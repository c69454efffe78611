import copy

import numpy as np
import pytest
import torch

from forest_tables import curved, labelled, objective_of
from softwood_training import SoftForest
from softwood_training.forest.optim import solver
from softwood_training.forest.optim.fused import FusedStep
from softwood_training.forest.optim.steps import AutogradStep, Members, StepSettings


def problem(task, **variant):
    torch.manual_seed(0)
    data = curved(task, rows=120)
    data = labelled(data.values, data.labels, np.random.default_rng(0).uniform(0.2, 3, len(data)))
    objective = objective_of(data)
    forest = SoftForest(4, objective.loss.outputs, trees=4, depth=2, **variant)
    return forest, torch.tensor(data.values, dtype=torch.float32), objective


@pytest.mark.parametrize("task", ["two", "three", "value", "values"])
@pytest.mark.parametrize("leaves", [True, False])
def test_the_step_by_hand_equals_autograd(task, leaves):
    forest, inputs, objective = problem(task)
    twin, start = copy.deepcopy(forest), copy.deepcopy(forest)
    settings = StepSettings(steps=12, batch=30, learning_rate=0.1, shrink=0.4, train_leaves=leaves)
    fused, autograd = FusedStep(forest, settings), AutogradStep(Members(twin, None, 1), settings)
    for number, rows in enumerate(torch.randint(len(inputs), (12, 30)).numpy()):
        fused(number, inputs[rows].numpy(), objective, rows)
        autograd(number, inputs[rows], objective, rows)
    torch.testing.assert_close(forest.state_dict(), twin.state_dict(), atol=1e-3, rtol=0)
    assert not torch.allclose(forest.gates.weight, start.gates.weight, atol=0.1)
    assert torch.equal(forest.leaves.value, start.leaves.value) != leaves


@pytest.mark.parametrize(
    ("task", "variant"),
    [("three", {}), ("two", {"gates": "mlp"}), ("values", {"leaves": "linear"})],
)
def test_members_in_one_batched_module_train_as_they_would_one_by_one(task, variant):
    both, inputs, objective = problem(task, **variant)
    alone = [SoftForest(4, both.out_features, trees=2, depth=2, **variant) for _ in range(2)]
    for at, member in enumerate(alone):
        member.load_state_dict({name: each[at::2] for name, each in both.state_dict().items()})
    settings = StepSettings(steps=12, batch=30, learning_rate=0.1, shrink=0.4, train_leaves=True)
    batched, before = Members(both, None, 2), both(inputs)
    modules = [batched, *(Members(each, None, 1) for each in alone)]
    steps = [AutogradStep(each, settings) for each in modules]
    for number, rows in enumerate(torch.randint(len(inputs), (12, 30)).numpy()):
        for step in steps:
            step(number, inputs[rows], objective, rows)
    separately = torch.stack([each(inputs).T for each in alone])
    torch.testing.assert_close(batched(inputs), separately, atol=5e-3, rtol=0)
    assert not torch.allclose(both(inputs), before, atol=0.5)


@pytest.mark.parametrize("cached", [0, 1 << 20])
def test_least_squares_equals_the_normal_equations(cached, monkeypatch):
    monkeypatch.setattr(solver, "_MAX_CACHED", cached)
    monkeypatch.setattr(solver, "_CHUNK", 1)
    forest, inputs, objective = problem("values")
    solver.solve_leaves(forest, inputs.__getitem__, objective, iterations=300)

    forest.requires_grad_(False)
    design = forest.reach(inputs).double()
    weighted = design * objective.weights
    ridge = torch.eye(len(design)) * len(forest.trees.roots) / objective.loss.variance
    leaves = torch.linalg.solve(weighted @ design.T + ridge, weighted @ objective.labels.double())
    torch.testing.assert_close(forest(inputs), (design.T @ leaves).float(), atol=5e-3, rtol=0)


@pytest.mark.parametrize("task", ["two", "three", "value"])
def test_richer_leaves_solve_to_a_lower_loss(task):
    losses = []
    for leaves in ["constant", "linear", "quadratic"]:
        forest, inputs, objective = problem(task, leaves=leaves)
        unsolved = objective(forest(inputs).T[None], slice(None)).item()
        solver.solve_leaves(forest, inputs.__getitem__, objective, iterations=60)
        losses.append(objective(forest(inputs).T[None], slice(None)).item())
    assert unsolved > losses[0] > losses[1] > losses[2]
