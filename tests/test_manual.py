"""The README's commands and code run as written, and the manual's links lead somewhere."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "models/README.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


@pytest.fixture
def clone(tmp_path, example_models):
    shutil.copytree(example_models, tmp_path / "models")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


def run_commands(page, folder):
    """The JSON replies that the page's shell commands print."""
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # Only the port is changed, so as not to talk to a server that a developer has running.
    script = "".join(blocks(page, "sh")).replace(":8000", f":{port}")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ran = subprocess.run(
        ["bash", "-ec", f"trap 'kill $(jobs -p); wait' EXIT\n{script}"],
        cwd=folder,
        env={**os.environ, "PATH": path, "SOFTWOOD_PORT": str(port)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert ran.returncode == 0, ran.stderr
    replies = "".join(re.findall(r'{".*}', ran.stdout)).replace("}{", "},{")
    return json.loads(f"[{replies}]")


def test_the_readmes_commands_train_serve_explain_and_teach(clone):
    predicted, explained, taught, corrected, ticket, _, routed = run_commands("README.md", clone)
    assert predicted["predictions"] == [explained["explanations"][0]["prediction"]] == ["Gentoo"]
    assert (taught["results"][0]["predicted"], corrected["predictions"]) == ("Gentoo", ["Emperor"])
    assert ticket["explanations"][0]["words"] and ticket["explanations"][0]["similar"]
    assert routed["predictions"] == ["damage"]


def test_the_first_page_goes_from_a_file_to_a_corrected_model(clone):
    replies = run_commands("docs/getting-started.md", clone)
    said = [each["predictions"] for each in replies if "predictions" in each]
    assert said == [["Gentoo"], ["Emperor"], ["Gentoo"]]
    assert len((clone / "predictions.csv").read_text().splitlines()) == 345
    assert "Row 344. Prediction: " in (clone / "explanations.txt").read_text()


@pytest.mark.filterwarnings("ignore:::shap")
@pytest.mark.parametrize("page", ["README.md", "docs/explanations.md", "docs/lessons.md"])
def test_the_python_examples_run(page, clone, monkeypatch):
    monkeypatch.chdir(clone)
    names = {}
    exec("".join(blocks(page, "python")), names)
    assert names["model"].classes == ("Adelie", "Chinstrap", "Gentoo")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
