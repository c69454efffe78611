import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import softwood


@pytest.fixture
def penguins(example_models):
    return example_models / "penguins"


def test_predict_carries_ids_and_guards_formulas(cli, penguins, penguins_csv):
    frame = pd.read_csv(penguins_csv)[::100].assign(tag=["007", "=cmd()", "a,b", "-3"])
    frame.to_csv(penguins_csv, index=False)
    ran = cli("predict", penguins, penguins_csv, "--id", "tag", "--probabilities")
    rows = list(csv.DictReader(io.StringIO(ran.out)))
    assert [row["tag"] for row in rows] == ["007", "'=cmd()", "a,b", "-3"]
    model = softwood.load(penguins)
    assert [row["prediction"] for row in rows] == model.predict(frame).tolist()
    chances = [float(row["probability_Gentoo"]) for row in rows]
    assert chances == pytest.approx(model.predict_proba(frame)[:, 2], abs=1e-6)


def test_a_header_alone_gives_no_answers(cli, penguins, penguins_csv):
    penguins_csv.write_text(penguins_csv.read_text().splitlines()[0])
    assert cli("predict", penguins, penguins_csv).out == "prediction\n"
    assert json.loads(cli("explain", penguins, penguins_csv, "--json").out)["explanations"] == []


def test_predict_names_each_picture_of_a_folder(cli, example_models, tmp_path):
    model = softwood.load(example_models / "digits")
    (row,) = model.sample_rows(1)
    Image.fromarray((np.array(row) * 255 / 16).astype(np.uint8)).save(tmp_path / "one.png")
    lines = cli("predict", example_models / "digits", tmp_path, "--unusual").out.splitlines()
    assert lines[0] == "file,prediction,unusual"
    assert lines[1].startswith(f"one.png,{model.predict([row])[0]},")


def test_explain_gives_words_or_the_routes_json(cli, penguins, penguins_csv):
    frame = pd.read_csv(penguins_csv)[:4].assign(island="Mars\x1b[2J")
    frame.to_csv(penguins_csv, index=False)
    reply = json.loads(cli("explain", penguins, penguins_csv, "--json", "--target", "Gentoo").out)
    expected = softwood.load(penguins).explain(frame, "Gentoo")
    assert reply == {"explanations": expected, "version": 1, "revision": 0}
    ran = cli("explain", penguins, penguins_csv)
    assert "Row 5. Prediction: " in ran.out
    assert "bill_length_mm = 39.1" in ran.out
    assert "4 rows have an unseen category" in ran.err


@pytest.mark.parametrize("name", ["penguins", "diabetes", "digits", "moons"])
def test_inspect_describes_every_kind(cli, example_models, name):
    described = json.loads(cli("inspect", example_models / name, "--json").out)
    assert (described["name"], described["version"], described["revision"]) == (name, 1, 0)
    assert (described["importance"] is None) == (described["kind"] == "boundary")
    assert f"{described['nodes']}" in cli("inspect", example_models / name).out


def test_evaluate_shows_a_confusion_matrix(cli, penguins, penguins_csv):
    lines = [line.split() for line in cli("evaluate", penguins, penguins_csv).out.splitlines()]
    assert lines[0] == ["rows", "344"]
    assert sum(int(count) for line in lines[-3:] for count in line[1:]) == 344


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict nowhere", "there is no model at"),
        ("predict diabetes", "the columns 'age',"),
        ("predict digits", "the model takes pictures"),
        ("predict diabetes --probabilities", "needs a classifier"),
        ("predict penguins --id nonesuch", "there is no column 'nonesuch'"),
        ("explain penguins --target Emperor", "the model has no class 'Emperor'"),
    ],
)
def test_a_mistake_gets_one_message(cli, example_models, penguins_csv, command, message):
    verb, model, *flags = command.split()
    ran = cli(verb, example_models / model, penguins_csv, *flags)
    assert (ran.code, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert message in ran.err


def test_without_torch_help_and_predict_work_and_train_names_the_extra(penguins, penguins_csv):
    def run(*arguments):
        script = "import sys; sys.modules['torch'] = None; from softwood.cli import main; main()"
        command = [sys.executable, "-c", script, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True)

    assert "train" in run("--help").stdout
    assert run("predict", penguins, penguins_csv).stdout.count("\n") == 345
    assert "needs softwood[train]" in run("train", penguins_csv, "--out", "m").stderr


def test_threshold_refuses_flags_for_a_file_that_it_is_not_given(cli, penguins, tmp_path):
    ran = cli("threshold", penguins, "--at", 0.2, "--weight", "w", "--out", tmp_path)
    assert ran.code == 1 and "--weight is for reading --data" in ran.err


def test_pictures_are_scored_whatever_the_target_is_called(cli, example_models, tmp_path):
    model = softwood.load(example_models / "digits")
    rows = np.array(model.sample_rows(3))
    labels = model.predict(rows)
    np.savez(tmp_path / "digits.npz", x=rows, y=labels)
    (folder := tmp_path / "pictures" / str(labels[0])).mkdir(parents=True)
    Image.fromarray((rows[0] * 255 / 16).astype(np.uint8)).save(folder / "one.png")

    assert model.target_schema.targets != ("y",)
    for data, count in (tmp_path / "digits.npz", 3), (folder.parent, 1):
        scores = json.loads(cli("evaluate", example_models / "digits", data, "--json").out)
        assert (scores["rows"], scores["error"]) == (count, 0)
