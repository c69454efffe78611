import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import softwood

QUICK = ["--trees", 8, "--depth", 3, "--epochs", 10, "--sparsity", 0.5, "--no-bins"]


def test_training_says_how_it_read_the_file_and_how_it_did(cli, penguins_csv, tmp_path):
    ran = cli("train", penguins_csv, "--target", "species", "--out", tmp_path / "m", *QUICK)
    assert ran.code == 0
    assert ["sex", "category", "11", "2", "values"] in [
        line.split() for line in ran.err.splitlines()
    ]
    assert "Task: classification of species, 3 classes" in ran.err
    assert "Baseline error (always the most common class): 5" in ran.out
    scores = json.loads(cli("evaluate", tmp_path / "m", penguins_csv, "--json").out)
    assert scores["rows"] == 344
    assert scores["error"] < 0.05


def test_a_threshold_is_kept_and_obeyed(cli, penguins_csv, tmp_path):
    frame = pd.read_csv(penguins_csv).assign(w=2)
    frame[::2].to_csv(tmp_path / "early.csv", index=False)
    frame[1::2].to_csv(tmp_path / "late.csv", index=False)
    flags = ["--validation", tmp_path / "late.csv", "--weight", "w", "--positive", "female"]
    flags += ["--threshold", 0.1, "--target", "sex", "--out", tmp_path / "m", *QUICK]
    assert cli("train", tmp_path / "early.csv", *flags).code == 0
    model = softwood.load(tmp_path / "m")
    assert "w" not in model.columns
    assert model.bundle.scores["rows"] == frame[1::2].sex.count()
    chances = model.predict_proba(frame)[:, 0]
    assert ((chances > 0.1) & (chances < 0.5)).any()
    assert ((model.predict(frame) == "female") == (chances >= 0.1)).all()
    assert model.explain(frame[:1])[0]["target"] == "female"


def test_several_targets_get_a_column_each(cli, penguins_csv, tmp_path):
    targets = "body_mass_g,flipper_length_mm"
    ran = cli("train", penguins_csv, "--target", targets, "--out", tmp_path / "m", *QUICK)
    assert "Dropped 2 rows without a target" in ran.err
    lines = cli("predict", tmp_path / "m", penguins_csv).out.splitlines()
    assert (lines[0], len(lines)) == ("prediction_body_mass_g,prediction_flipper_length_mm", 345)
    assert json.loads(cli("evaluate", tmp_path / "m", penguins_csv, "--json").out)["r2"] > 0.7


def test_images_train_a_boundary_tree_with_integer_labels(cli, tmp_path):
    y = np.arange(40) % 2 * 7
    np.savez(tmp_path / "a.npz", x=np.ones((40, 4, 4), np.uint8) * y[:, None, None], y=y)
    flags = ["--model", "boundary", "--embedding", "none", "--out", tmp_path / "m"]
    assert cli("train", tmp_path / "a.npz", *flags).code == 0
    assert cli("predict", tmp_path / "m", tmp_path / "a.npz").out.split()[:3] == [
        "prediction",
        "0",
        "7",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--target must name the column"),
        (["--target", "speceis"], "did you mean 'species'?"),
        (["--target", "species", "--depth", 0], "--depth cannot be 0"),
        (["--target", "species", "--keep-all"], "--keep-all does not apply to this kind"),
        (["--target", "species", "--threshold", 0.3], "need two classes, not 3"),
        (["--target", "species", "--encoding", "klingon"], "not a known encoding"),
        (["--target", "species", "--validation", "nowhere.csv"], "nowhere.csv: there is no such"),
    ],
)
def test_a_mistake_gets_one_message_and_no_bundle(cli, penguins_csv, tmp_path, flags, message):
    ran = cli("train", penguins_csv, "--out", tmp_path / "m", *flags)
    assert (ran.code, ran.out) == (1, "")
    assert message in ran.err.splitlines()[-1]
    assert not (tmp_path / "m").exists()


def test_training_a_forest_leaves_the_slowest_imports_alone():
    modules = "softwood_training.cli.train, softwood_training.forest.training, sys"
    code = f"import {modules}; sys.exit('sklearn' in sys.modules or 'scipy.stats' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
