"""Training on a GPU. These tests need one, so they run only with `pytest -m gpu`."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import softwood
from forest_tables import bars, curved, labelled, quick
from interruptions import SETTINGS, trained
from softwood.loading import open_bundle
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.boundary.training import train_boundary
from softwood_training.forest.settings import ForestSettings
from softwood_training.forest.training import train_forest

pytestmark = pytest.mark.gpu


def counts(seed):
    values = curved("two", seed=seed).values
    return labelled(values, np.random.default_rng(seed).poisson(np.exp(values[:, 2])) + 0.5)


def table(task):
    return partial(curved, task)


def forest(**changes):
    return quick(**{"epochs": 40} | changes)


CASES = {
    "search": (table("two"), ForestSettings(effort="quick")),
    "classes": (table("three"), forest()),
    "targets": (table("values"), forest(leaves="quadratic")),
    "network gates": (table("two"), forest(gates="mlp")),
    "alternating": (table("value"), forest(schedule="alternating")),
    "monotone": (table("two"), forest(monotone="x2:+", bins=True)),
    "monotone, alternating": (table("value"), forest(monotone="x2:+", schedule="alternating")),
    "interval": (table("value"), forest(interval=0.8)),
    "poisson": (counts, forest(loss="poisson")),
    "gamma": (counts, forest(loss="gamma")),
    "tweedie": (counts, forest(loss="tweedie")),
    "backbone": (table("two"), forest(embedding="mlp")),
    "convolutions": (bars, forest(embedding="cnn", shift=1)),
    "boundary": (table("three"), BoundarySettings(epochs=60)),
    "boundary, published": (table("two"), BoundarySettings(epochs=60, loss="published")),
    "boundary, values": (table("value"), BoundarySettings(epochs=60)),
    "boundary, convolutions": (bars, BoundarySettings(epochs=30, embedding="cnn", shift=1)),
}


def error(bundle, test):
    """As a share of the error of a guess that ignores the rows."""
    image = test.schema.image
    rows = test.values.reshape(-1, image.height, image.width) if image else test.values
    said = open_bundle(bundle).predict(rows).reshape(test.labels.shape)
    if test.target_schema.classes:
        return np.mean(said != test.labels) / (1 - np.bincount(test.labels).max() / len(test))
    return np.mean(np.square(said - test.labels).mean(axis=0) / test.labels.var(axis=0))


@pytest.mark.parametrize("case", CASES)
def test_a_model_trained_on_the_gpu_is_as_good_as_on_the_cpu(case):
    rows, settings = CASES[case]
    data, test = rows(seed=0), rows(seed=1)
    train = train_boundary if isinstance(settings, BoundarySettings) else train_forest
    usual = error(train(data, None, settings), test)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    found = error(train(data, None, replace(settings, device="cuda")), test)
    assert torch.cuda.max_memory_allocated() > held
    assert found < min(usual + 0.12, 0.9)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_run_on_the_gpu_is_resumed(name, tmp_path, monkeypatch):
    monkeypatch.setitem(SETTINGS, name, replace(SETTINGS[name], device="cuda"))
    whole, all_kept = trained(name, tmp_path / "whole")
    _, first = trained(name, tmp_path / "cut", len(all_kept) // 2)
    resumed, rest = trained(name, tmp_path / "cut")
    assert len(first) + len(rest) == len(all_kept)
    assert resumed.scores == pytest.approx(whole.scores, abs=0.05)


@pytest.mark.parametrize("kind", ["forest", "boundary"])
def test_torchrun_trains_on_the_gpu(kind, tmp_path):
    data, test = curved("two"), curved("two", seed=1)
    np.savez(tmp_path / "rows.npz", x=data.values, y=data.labels)
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    train = ["-m", "softwood", "train", "rows.npz", "--model", kind, "--effort", "quick"]
    command = [sys.executable, *launch, *train, "--device", "cuda", "--out", "m"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert np.mean(softwood.load(tmp_path / "m").predict(test.values) != test.labels) < 0.2
