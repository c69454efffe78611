"""The manual's `sh` and `python` blocks run as written, and its links lead somewhere."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import softwood

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "models/README.md"]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.S | re.M)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Run a page's blocks in order. Gives what the shell printed, and Python's variables."""
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    for folder in ("models", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    # Only the port is changed, so as not to talk to a server that a developer has running.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "SOFTWOOD_PORT": port}
    shells, printed = [], tmp_path / "printed"

    def run(page):
        names = {}
        for language, block in BLOCK.findall((ROOT / page).read_text()):
            block = re.sub(r"(?<=127\.0\.0\.1:)8000|(?<=--port )8000", port, block)
            if language == "python":
                exec(block, names)
                continue
            # Each block has a shell of its own, so the variables go from one to the next in a file.
            script = f"set -a; [ ! -e vars ] || . ./vars\n{block}export -p > vars"
            with printed.open("a") as out:
                options = {"stdout": out, "stderr": out, "env": environment, "process_group": 0}
                shells.append(subprocess.Popen(["bash", "-ec", script], **options))
            assert shells[-1].wait(600) == 0, printed.read_text()
        return printed.read_text() if shells else "", names

    yield run
    for shell in shells:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()


def test_the_readme_trains_serves_explains_and_teaches(follow, capsys):
    follow("README.md")
    before, reasons, after = capsys.readouterr().out.splitlines()
    assert (before, after) == ("['Gentoo']", "['Emperor']")
    assert "Gentoo" in reasons


def test_the_tutorial_goes_from_a_file_to_a_corrected_model(follow):
    printed, _ = follow("docs/tutorial.md")
    said = [json.loads(each) for each in re.findall(r'"predictions":(\[.*?\])', printed)]
    assert said == [["Gentoo"], ["Emperor"], ["Gentoo"]]
    assert len(Path("predictions.csv").read_text().splitlines()) == 345
    assert "Row 345. Prediction: " in Path("explanations.txt").read_text()


@pytest.mark.filterwarnings("ignore:::shap")
@pytest.mark.parametrize("guide", ["training", "explanations", "lessons"])
def test_a_guide_on_the_penguins_runs(follow, guide):
    _, names = follow(f"docs/guides/{guide}.md")
    assert names["model"].classes == ("Adelie", "Chinstrap", "Gentoo")


def test_tickets_are_explained_and_taught_a_new_queue(follow, capsys):
    _, names = follow("docs/guides/text-and-photos.md")
    assert names["why"]["words"] and names["why"]["similar"]
    assert capsys.readouterr().out.splitlines()[-1] == "['damage']"


def test_each_method_works_on_a_convolutional_network(follow):
    _, names = follow("docs/guides/pytorch.md")
    truth = names["labels"][names["test"]].numpy()
    assert names["accuracy"] > 0.9 and np.mean(names["by_depth"][:, -1].argmax(1) == truth) > 0.9
    nearest = names["torch"].cdist(names["points"], names["points"]).argsort(dim=1)[:, 1]
    assert np.mean(truth[nearest] == truth) > 0.8 and Path("space.png").exists()
    assert names["vectors"].shape == (len(truth), 8)


def test_a_team_moves_in(follow):
    printed, names = follow("docs/guides/moving-in.md")
    assert "AUC" in printed and "old_score" in printed and names["auc"] > 0.95


def test_churn_is_scored_measured_explained_and_erased(follow, capsys):
    _, names = follow("docs/guides/outcomes.md")
    overall = names["client"].quality("churn")["overall"]
    assert (overall["predictions"], overall["labelled"]) == (3998, 1999) and overall["auc"] > 0.75
    assert abs(overall["estimated_accuracy"] - overall["accuracy"]) < 0.03
    assert "complaints" in capsys.readouterr().out


def test_the_loop_is_gone_round(follow):
    printed, names = follow("docs/guides/operating.md")
    assert "Did not promote digits/2" in printed and "Promoted digits/2" in printed
    assert softwood.load("served/digits").version == 1 and names["accuracy"]() > 0.9


@pytest.mark.filterwarnings("ignore:::mlflow")
def test_intervals_inspection_and_mlflow(follow, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    _, names = follow("docs/guides/model-review.md")
    forest, X, y = names["forest"], names["X"], names["y"]
    assert np.array_equal(names["predictions"], forest.predict(X))
    assert np.mean((names["low"] <= y) & (y <= names["high"])) > 0.85
    assert forest.feature_importances_.sum() == pytest.approx(1)
    assert np.corrcoef(forest.feature_importances_, names["importance"])[0, 1] > 0.7


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
