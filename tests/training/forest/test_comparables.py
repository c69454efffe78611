"""A forest's neighbours: the training rows that are most like a row."""

import json

import numpy as np
import pytest

import softwood
from mixed_tables import forest, table
from softwood.lessons.state import Delete

ROWS, SIGNAL = table()


def test_a_training_row_is_its_own_nearest_and_the_important_columns_lead():
    model = forest("value")
    for at, found in enumerate(model.neighbours(ROWS[:20], 4)):
        distances = [each["distance"] for each in found]
        assert distances == sorted(distances)
        assert (len(found), distances[0]) == (4, pytest.approx(0, abs=1e-3))
        assert found[0]["label"] == pytest.approx(SIGNAL[at])
        assert found[0]["example"]["row"] == model.schema.rows(model.schema.parse(ROWS[:20]))[at]
        assert list(found[0]["example"]["row"]) == list(model.importance()["importance"])
    assert len(model.neighbours(ROWS[:1], 10**30)[0]) == len(ROWS)
    assert model.neighbours([]) == []


def test_the_comparables_of_new_rows_have_like_labels():
    rows, signal = table(200, seed=3)
    found = forest("value").neighbours(rows)
    medians = [np.median([each["label"] for each in some]) for some in found]
    assert np.mean((medians - signal) ** 2) < 0.25 * signal.var()


def test_private_and_deleted_rows_are_not_shown(tmp_path):
    model = forest("value")
    ((own,),) = model.neighbours(ROWS[:1], 1)
    ((hidden,),) = model.view(public=True).neighbours(ROWS[:1], 1)
    assert hidden == own | {"example": {"id": hidden["example"]["id"]}}
    assert hidden["example"]["id"].startswith("private-")

    smaller = softwood.load(model.apply(Delete([own["example"]["id"]])).save(tmp_path))
    assert ROWS.noise[0] not in smaller.bundle.arrays["remembered_values"]
    assert smaller.neighbours(ROWS[1:2], 1) == model.neighbours(ROWS[1:2], 1)
    with pytest.raises(softwood.SoftwoodError, match="keeps no training rows"):
        forest("value", examples=False, epochs=1).neighbours(ROWS[:1])


def test_the_command_prints_them_under_the_row(cli, tmp_path):
    ROWS[:1].to_csv(tmp_path / "row.csv", index=False)
    given = forest("value").save(tmp_path / "m"), tmp_path / "row.csv", "--neighbours", 2
    lines = cli("explain", *given).out.split("the nearest first:\n")[1].strip().splitlines()
    assert len(lines) == 4
    assert lines[1].split()[2:] == lines[2].split()[1:]
    assert (
        len(json.loads(cli("explain", *given, "--json").out)["explanations"][0]["neighbours"]) == 2
    )
