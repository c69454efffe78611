import pytest
import torch

import softwood
from interruptions import trained

FOREST = ["--target", "species", "--trees", 2, "--depth", 2, "--sparsity", 0.5, "--no-bins"]


@pytest.fixture(autouse=True)
def few_rows_for_importance(monkeypatch):
    monkeypatch.setattr("softwood.forest.statistics.IMPORTANCE_ROWS", 8)


@pytest.mark.parametrize(
    ("name", "task"),
    [("search", "two"), ("backbone", "value"), ("boundary", "three"), ("boundary", "value")],
)
def test_a_run_that_is_cut_again_and_again_ends_in_the_same_model(name, task, tmp_path):
    whole, all_kept = trained(name, tmp_path / "whole", task=task)
    resumed, rounds, attempts = None, 0, 0
    while resumed is None:
        resumed, kept = trained(name, tmp_path / "cut", len(all_kept) // 3 + 1, task=task)
        rounds, attempts = rounds + len(kept), attempts + 1
    assert resumed.checksum == whole.checksum
    assert (attempts, rounds) == (3, len(all_kept))


@pytest.fixture
def train(cli, penguins_csv, tmp_path):
    command = ["train", penguins_csv, *FOREST, "--epochs", 2, "--out", tmp_path / "m"]
    return lambda *flags: cli(*command, *flags)


@pytest.fixture
def interrupt(train, monkeypatch):
    """Train, and press Ctrl-C just before the bundle is written."""

    def pressed(*_, **__):
        raise KeyboardInterrupt

    def run(*flags):
        with monkeypatch.context() as patch:
            patch.setattr("softwood_training.cli.train.save_version", pressed)
            assert train(*flags).code == 1

    return run


def test_a_short_run_leaves_nothing_behind(interrupt, tmp_path):
    interrupt()
    assert not (tmp_path / "m").exists()


def test_another_runs_checkpoint_is_refused_and_kept(train, interrupt, penguins_csv, tmp_path):
    interrupt("--checkpoint-every", 0)
    (file,) = (tmp_path / "m").iterdir()
    assert "differs in --seed, --depth: " in train("--resume", "--seed", 1, "--depth", 3).err
    penguins_csv.write_text(penguins_csv.read_text().replace("3750", "3751", 1))
    refused = train("--resume")
    assert (refused.code, "differs in its data: " in refused.err) == (1, True)
    assert f"An unfinished run left {file}" in train("--checkpoint-every", 0).err
    assert set((tmp_path / "m").iterdir()) == {file, tmp_path / "m/1"}


def test_a_checkpoint_is_private_and_one_of_another_release_is_refused(train, interrupt, tmp_path):
    interrupt("--checkpoint-every", 0)
    (file,) = (tmp_path / "m").iterdir()
    assert file.stat().st_mode & 0o077 == 0
    content = torch.load(file)
    content["run"] = {"--model": "ForestSettings", "the version of softwood": "0.1.0"}
    torch.save(content, file)
    refused = train("--resume")
    assert (refused.code, "differs in the version of softwood: " in refused.err) == (1, True)


def test_a_damaged_checkpoint_is_refused(train, interrupt, tmp_path):
    interrupt("--checkpoint-every", 0)
    (file,) = (tmp_path / "m").iterdir()
    whole = file.read_bytes()
    torch.save({"run": {}, "loops": tmp_path}, file)  # an object, which only full pickle reads
    for content in [file.read_bytes(), whole[: len(whole) // 2], b"", b"hello"]:
        file.write_bytes(content)
        assert f"{file} is damaged" in train("--resume").err


def test_a_checkpoint_that_cannot_be_written_does_not_end_the_run(train, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", full)
    assert "could not be written" in train("--checkpoint-every", 0).err
    assert [each.name for each in (tmp_path / "m").iterdir()] == ["1"]
    assert softwood.load(tmp_path / "m").classes
