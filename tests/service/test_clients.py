"""Runs clients/, in the environment that has the real clients, against a real server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import examples

CLIENTS = Path(__file__).parent / "clients"
PYTHON = Path(sys.prefix, "clients/bin/python")


@pytest.mark.skipif(
    not PYTHON.exists(), reason=f"needs clients/requirements.txt in {PYTHON.parents[1]}"
)
@pytest.mark.parametrize("checks", ["with_triton.py", "with_triton_grpc.py", "with_kserve.py"])
def test_a_standard_client_works_unchanged(example_server, checks):
    # The project's settings would make the clients' own warnings errors.
    options = ["-q", "-c", os.devnull, "--noconftest", "-p", "no:cacheprovider"]
    given = {"SERVER": example_server.url, "PICTURE": examples.png(30), "PYTEST_ADDOPTS": ""}
    given["GRPC"] = f"127.0.0.1:{example_server.grpc_port}"
    result = subprocess.run(
        [PYTHON, "-m", "pytest", *options, CLIENTS / checks],
        env=os.environ | given,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
