"""examples/desk.py, run as a user runs it, but with a tiny encoder that knows its words."""

import re
import socket
import subprocess
import sys
from pathlib import Path

from encoders import FILLERS, TOPICS, tiny_text_encoder
from softwood_training.cli.new import blank_bundle, encoded_schema
from softwood_training.encoders import prepare_encoder

SCRIPT = Path(__file__).parents[3] / "examples/desk.py"


def test_the_desk_automates_more_as_tickets_are_reviewed(tmp_path):
    problems = SCRIPT.read_text().split("PROBLEMS = ")[1].split("def ")[0]
    words = set(re.findall("[a-z]+", problems.lower())).difference(FILLERS, *TOPICS.values())
    encoder = prepare_encoder(tiny_text_encoder(tmp_path / "tiny", unused=sorted(words)), "text")
    blank_bundle(encoded_schema(["text"], "text", *encoder), "queue").save(tmp_path / "prepared")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, SCRIPT, f"--port={port}", f"--encoder={tmp_path / 'prepared'}"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    days = re.findall(r"^ +\d +(\d+)% +([\d.]+)%$", ran.stdout, re.MULTILINE)
    automated, right = ([float(each) for each in column] for column in zip(*days, strict=True))
    assert len(days) == 7 and max(automated) > automated[0] > 0 and right[0] > 95
