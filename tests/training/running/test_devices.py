"""No GPU is needed: the meta device holds no numbers, so any copy from it to the host fails."""

import threading
from concurrent.futures import CancelledError
from dataclasses import replace

import pytest
import torch

from forest_tables import bars, curved, objective_of, quick
from softwood_training.data.features import Features
from softwood_training.forest.features import fitted_features
from softwood_training.forest.hyperparameters import Hyperparameters
from softwood_training.forest.optim.descent import Descent, TrainingRows
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.training import train_forest
from softwood_training.running import devices
from softwood_training.running.ranks import ALONE


@pytest.mark.parametrize(
    ("task", "kinds"),
    [
        ("two", {}),
        ("three", {"gates": "mlp"}),
        ("values", {"leaves": "quadratic", "embedding": "mlp"}),
    ],
)
def test_a_descent_encodes_its_rows_once_and_copies_nothing_to_the_host(task, kinds, monkeypatch):
    # The fused optimiser has no kernel for this device.
    adam, encode, encoded = torch.optim.AdamW, Features._encoded, []
    monkeypatch.setattr(torch.optim, "AdamW", lambda groups, fused, **rest: adam(groups, **rest))
    monkeypatch.setattr(Features, "_encoded", lambda *given: encoded.append(0) or encode(*given))
    data, settings = curved(task, rows=40), replace(quick(epochs=1, **kinds), device="meta")
    rows = TrainingRows(fitted_features(data, bins=False), objective_of(data))
    job = Descent(rows, Hyperparameters(2, 1, 0.1, 1, bins=False, noise=0.1), 2, 2, settings)
    job.module.to("meta")
    job.run(ALONE, 0, {}, lambda *_: None)
    assert all(each.grad.is_meta for each in job.module.parameters())
    assert len(encoded) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("kind", ["forest", "boundary"])
def test_a_missing_gpu_is_reported_before_the_data_is_read(cli, tmp_path, kind):
    ran = cli("train", "nowhere.csv", "--model", kind, "--device", "cuda", "--out", tmp_path / "m")
    assert ran.code == 1
    assert ran.err.startswith("Error: --device cuda needs a GPU, but torch ")


@pytest.mark.parametrize("shift", [0, 1])
def test_the_number_of_threads_does_not_change_the_model(shift, monkeypatch):
    data, settings = (
        bars(60) if shift else curved("two", 200),
        ForestSettings(epochs=3, shift=shift),
    )
    checksums, before = set(), torch.get_num_threads()
    try:
        for threads in (1, 3):
            monkeypatch.setattr(devices, "available_threads", lambda threads=threads: threads)
            torch.set_num_threads(threads)
            checksums.add(train_forest(data, None, settings).checksum)
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert len(checksums) == 1


def test_calls_run_at_once_and_an_error_stops_the_others():
    meeting, stop = threading.Barrier(2, timeout=60), threading.Event()

    def long():
        meeting.wait()
        assert stop.wait(timeout=60)
        raise CancelledError

    with pytest.raises(ZeroDivisionError):
        devices.call_all([long, lambda: meeting.wait() / 0], 2, stop)
