"""`predict` keeps its rows in their places, and never loses one in silence."""

import os
import subprocess
import sys

import pandas as pd
import pytest


@pytest.fixture
def penguins(example_models):
    return example_models / "penguins"


def test_the_output_can_line_up_with_a_sheet(cli, penguins, penguins_csv):
    header, *rows = penguins_csv.read_text().splitlines()
    penguins_csv.write_text("\n".join(["Title", header, rows[0], "", ",,,", rows[200], ",,,\n"]))

    def lines(*flags):
        return cli("predict", penguins, penguins_csv, *flags).out.splitlines()

    assert lines() == ["prediction", "Adelie", "Gentoo"]
    assert lines("--keep-empty") == ["prediction", "Adelie", '""', '""', "Gentoo", '""']
    assert lines("--row-numbers") == ["row,prediction", "3,Adelie", "6,Gentoo"]
    assert lines("--row-numbers", "--keep-empty")[2:5] == ["4,", "5,", "6,Gentoo"]


def test_strange_values_are_counted_on_stderr(cli, penguins, penguins_csv):
    penguins_csv.write_text(penguins_csv.read_text().replace(",39.5,", ",-5,"))
    ran = cli("predict", penguins, penguins_csv)
    assert "'bill_length_mm': 3 rows have a value far outside" in ran.err
    assert "In row 3: -5 is far outside the training range, 32.1 to 59.6" in ran.err


@pytest.mark.parametrize(
    ("shell", "message"),
    [
        ('ulimit -f 2; PYTHONUNBUFFERED=1 "$@" > out.csv', "incomplete: File too large"),
        ('"$@" > /dev/full', "incomplete: No space left"),
        ('"$@" >&-', "standard output is closed"),
    ],
)
def test_output_that_cannot_be_written_fails_with_a_message(
    penguins, penguins_csv, tmp_path, shell, message
):
    # Reading CSV writes a scratch file, which the limit on a file's size would stop first.
    pd.read_csv(penguins_csv).to_json(tmp_path / "birds.jsonl", orient="records", lines=True)
    command = [sys.executable, "-m", "softwood", "predict", penguins, "birds.jsonl"]
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    ran = subprocess.run(
        ["bash", "-c", shell, "-", *command], cwd=tmp_path, env=environment, capture_output=True
    )
    [line] = ran.stderr.decode().splitlines()
    assert (ran.returncode, message in line) == (1, True)


@pytest.mark.parametrize("at", [0, 1])
def test_a_path_that_is_too_long_gets_a_message(cli, penguins, penguins_csv, at):
    paths = [penguins, penguins_csv]
    paths[at] = "x" * 5000
    ran = cli("predict", *paths)
    assert (ran.code, "File name too long" in ran.err) == (1, True)
