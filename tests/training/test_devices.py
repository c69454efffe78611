"""No GPU is needed: the meta device holds no numbers, so any copy from it to the host fails."""

import numpy as np
import pytest
import torch

from forest_tables import curved, quick
from softwood_training import SoftForest, networks
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.steps import AutogradStep, StepSettings


@pytest.mark.parametrize(
    ("task", "kinds"),
    [("two", {}), ("three", {"gates": "mlp"}), ("values", {"leaves": "quadratic"})],
)
def test_a_forests_step_copies_nothing_to_the_host(task, kinds, monkeypatch):
    # The fused optimiser has no kernel for this device.
    adam = torch.optim.AdamW
    monkeypatch.setattr(torch.optim, "AdamW", lambda groups, fused, **rest: adam(groups, **rest))
    data, device = curved(task, rows=40), torch.device("meta")
    objective = Objective.of(data, quick()).to(device)
    forest = SoftForest(3, objective.outputs, trees=4, depth=2, **kinds).to(device)
    backbone = networks.mlp(4, 3, width=8).to(device)
    step = AutogradStep(forest, backbone, 2, StepSettings(5, 8, 0.1, 0.1, leaves=True))
    step(data.values[:8].astype(np.float32), objective, np.arange(8))
    assert all(each.grad.is_meta for each in [*forest.parameters(), *backbone.parameters()])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("kind", ["forest", "boundary"])
def test_a_missing_gpu_is_reported_before_the_data_is_read(cli, tmp_path, kind):
    ran = cli("train", "nowhere.csv", "--model", kind, "--device", "cuda", "--out", tmp_path / "m")
    assert ran.code == 1
    assert ran.err.startswith("Error: --device cuda needs a GPU, but torch ")
