"""No GPU is needed: the meta device holds no numbers, so any copy from it to the host fails."""

import threading

import numpy as np
import pytest
import torch

from forest_tables import curved, quick
from softwood_training import SoftForest, networks
from softwood_training.forest.features import fitted_features
from softwood_training.forest.objective import Objective
from softwood_training.forest.optim.steps import Augmentation, AutogradStep, StepSettings
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.training import train_forest
from softwood_training.running import devices
from softwood_training.running.devices import Work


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
    step = AutogradStep(forest, backbone, 2, StepSettings(5, 8, 0.1, 0.1, train_leaves=True))
    step(data.values[:8].astype(np.float32), objective, np.arange(8))
    assert all(each.grad.is_meta for each in [*forest.parameters(), *backbone.parameters()])


def test_rows_are_copied_to_the_device_once_and_augmented_there():
    features, copies = fitted_features(curved("two", rows=40), bins=False), []

    def placed(array):
        copies.append(len(array))
        return torch.as_tensor(array, device="meta")

    read = features.reader(placed)
    augment = Augmentation(features, 0.1, 8, 0, np.random.default_rng(0), placed)
    assert all(augment(read(rows)).is_meta for rows in np.arange(40).reshape(5, 8))
    assert len(copies) == 2  # the rows, and the pool of noise


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("kind", ["forest", "boundary"])
def test_a_missing_gpu_is_reported_before_the_data_is_read(cli, tmp_path, kind):
    ran = cli("train", "nowhere.csv", "--model", kind, "--device", "cuda", "--out", tmp_path / "m")
    assert ran.code == 1
    assert ran.err.startswith("Error: --device cuda needs a GPU, but torch ")


def test_the_number_of_threads_does_not_change_the_model(monkeypatch):
    checksums, before = set(), torch.get_num_threads()
    try:
        for threads in (1, 3):
            monkeypatch.setattr(devices, "available_threads", lambda threads=threads: threads)
            torch.set_num_threads(threads)
            checksums.add(train_forest(curved("two", 200), None, ForestSettings(epochs=3)).checksum)
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert len(checksums) == 1


def test_works_run_at_once_and_an_error_stops_the_others():
    meeting = threading.Barrier(2, timeout=60)

    def work(fails):
        meeting.wait()
        while not fails:
            yield 0.5
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        devices.run_concurrently([Work(work(False)), Work(work(True))], 2, iter)


def test_three_works_on_two_threads_end_together():
    meeting, log = threading.Barrier(2, timeout=60), []

    def work(name):
        for done in range(1, 21):
            meeting.wait()  # so a round that had no company would never end
            log.append(name)
            yield done / 20

    devices.run_concurrently([Work(work(name)) for name in "abc"], 2, iter)
    assert sorted(log) == sorted("abc" * 20)
