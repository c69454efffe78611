"""The story in docs/operating.md runs as written."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import softwood

PAGE = Path(__file__).parent.parent / "docs/operating.md"


@pytest.fixture
def shell(tmp_path):
    """Run a script, and give what it printed. What it leaves running is stopped after the test."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    started, printed = [], tmp_path / "printed"

    def run(script):
        with printed.open("w") as out:
            options = {"stdout": out, "stderr": out, "env": os.environ | {"PATH": path}}
            started.append(subprocess.Popen(["bash", "-ec", script], process_group=0, **options))
        assert started[-1].wait(600) == 0, printed.read_text()
        return printed.read_text()

    yield run
    for each in started:
        with suppress(ProcessLookupError):
            os.killpg(each.pid, signal.SIGKILL)
        each.wait()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.filterwarnings("ignore::softwood.DataWarning")
def test_the_story_runs(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # Only the port is changed, so as not to talk to a server that a developer has running.
    story, names, printed = PAGE.read_text().replace("8000", str(port)), {}, ""
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", story, re.S | re.M):
        if language == "sh":
            printed += shell(block)
        else:
            exec(block, names)
    assert "Staged served/digits/2" in printed and "Promoted digits/2" in printed
    assert softwood.load("served/digits").version == 1 and names["accuracy"]() > 0.9
