import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from forest_tables import bars, curved, objective_of, quick
from softwood.forest.model import ForestModel
from softwood.forest.statistics import with_statistics
from softwood.monitoring.scores import headline_scores
from softwood_training.forest import bundling, surgery, training
from softwood_training.forest.optim import solver

TASKS = ["two", "three", "value", "values"]
TREES = list(itertools.product(["linear", "mlp"], ["constant", "linear", "quadratic"]))
# Every kind of tree behind every backbone, while tasks and schedules take turns.
VARIANTS = [
    (embedding, *trees, TASKS[at % 4], ["joint", "alternating"][at // 4 % 2])
    for at, (embedding, trees) in enumerate(itertools.product(["none", "mlp", "cnn", "own"], TREES))
]


@pytest.mark.parametrize(("embedding", "gates", "leaves", "task", "schedule"), VARIANTS)
def test_the_graph_agrees_with_torch(embedding, gates, leaves, task, schedule, monkeypatch):
    exported = []

    def watched(bundle, forest, backbone):
        exported.extend([forest, backbone or nn.Identity()])
        return bundling.with_forest(bundle, forest, backbone)

    monkeypatch.setattr(training, "with_forest", watched)
    monkeypatch.setattr(training, "with_statistics", lambda bundle, _: bundle)
    monkeypatch.setattr(training, "finished", lambda bundle, *_: bundle)
    data = bars(60) if embedding == "cnn" else curved(task, rows=60)
    if embedding == "own":
        embedding = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout())
    variant = {"embedding": embedding, "gates": gates, "leaves": leaves, "schedule": schedule}
    bundle = training.train_forest(data, data, quick(epochs=2, depth=2, **variant))

    forest, backbone = exported
    onnx.checker.check_model(bundle.graphs["model.onnx"], full_check=True)
    session = onnxruntime.InferenceSession(bundle.graphs["model.onnx"])
    for rows in (1, 7, 1000):
        features = torch.randn(rows, data.values.shape[1])
        with torch.no_grad():
            inputs = backbone(features)
            raw, turns = forest(inputs), forest.gates(inputs).sigmoid()
        raw = torch.cat([0 * raw, raw], dim=1) if len(data.target_schema.classes) == 2 else raw
        wanted = raw.softmax(dim=1) if data.target_schema.classes else raw, raw, turns
        units = 1 if data.target_schema.classes else data.labels.std(axis=0)
        found = session.run(None, {"features": features.numpy()})
        for got, want, unit in zip(found, wanted, [units, units, 1], strict=True):
            np.testing.assert_allclose(got / unit, want.numpy() / unit, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("task", "variant"),
    [
        ("two", {}),
        ("values", {"gates": "mlp"}),
        ("two", {"leaves": "quadratic"}),
        ("three", {"embedding": nn.Linear(4, 8), "leaves": "linear", "epochs": 30}),
    ],
)
def test_a_bundle_is_rebuilt_and_its_pruned_leaves_are_refitted(task, variant):
    data = curved(task)
    bundle = training.train_forest(data, data, quick(**variant))
    forest, inputs = bundling.forest_of(bundle), bundling.inputs_of(bundle, data.values)

    def outputs(changed):
        rebuilt = with_statistics(bundling.with_forest(bundle, changed), data)
        return ForestModel(rebuilt, 1).answer(data.values).outputs

    def loss(changed):
        scores = headline_scores(data, outputs(changed))
        return scores.get("log_loss") or scores["rmse"]

    original = ForestModel(bundle, 1).answer(data.values).outputs
    np.testing.assert_allclose(outputs(forest), original, atol=1e-5, rtol=1e-5)
    keep = np.isin(np.arange(forest.trees.gates), [0, 1, 2, 3, 4, 5, 8, 9, 10, 16, 17, 18, 24])
    small = surgery.pruned(forest, keep, bundle.arrays["share"])
    before = loss(small)
    objective = objective_of(data)
    with surgery.standardised(small, objective.loss):
        solver.solve_leaves(small, torch.tensor(inputs).__getitem__, objective)
    assert loss(small) < 0.9 * before
