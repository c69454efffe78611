import numpy as np
import pytest

import softwood
from mixed_tables import follow, forest, strange_rows, table
from softwood.display import percent
from softwood_training import BoundaryTreeClassifier

ROWS, SIGNAL = table()
LABELS = {"two": np.where(SIGNAL > 0, "good", "bad"), "value": SIGNAL}


def distil(cli, folder, model, task, *flags):
    ROWS.assign(y=LABELS[task]).to_csv(folder / "rows.csv", index=False)
    source = model.save(folder / "whole")
    return cli("distil", source, "--data", folder / "rows.csv", "--out", folder / "small", *flags)


@pytest.mark.parametrize("task", LABELS)
def test_the_printed_rules_are_the_whole_model(cli, tmp_path, task):
    ran = distil(cli, tmp_path, forest(task), task, "--gates", 9)
    small, rules = (
        softwood.load(tmp_path / "small"),
        cli("inspect", tmp_path / "small", "--rules").out,
    )
    assert rules.strip() in ran.out
    assert rules.count(" of rows") - 1 == small.trees.gates <= 9
    rows = strange_rows()
    by_hand = [follow(rules, row) for row in rows.to_dict("records")]
    if task == "two":
        pairs = zip(small.predict(rows), small.predict_proba(rows).max(axis=1), strict=True)
        assert by_hand == [f"{label} ({percent(chance)})" for label, chance in pairs]
        assert np.mean(small.predict(ROWS) == forest().predict(ROWS)) > 0.85
    else:
        values = [float(each.removeprefix("y = ")) for each in by_hand]
        assert values == pytest.approx(small.predict(rows), abs=1e-5)
    for each in small.explain(rows[:3]):
        assert each["summary"]["output"] == pytest.approx(each["output"], abs=1e-4)
        assert (each["summary"]["fidelity"], each["summary"]["agrees"]) == (1, True)
        assert each["remainder"] == pytest.approx(0, abs=1e-4)


def test_a_boundary_model_is_distilled_and_the_rules_can_be_taught(cli, tmp_path):
    whole = (
        BoundaryTreeClassifier(embedding="none").fit(ROWS, ROWS.assign(y=LABELS["two"]).y).model_
    )
    assert distil(cli, tmp_path, whole, "two", "--gates", 3).code == 0
    small = softwood.load(tmp_path / "small")
    other = "bad" if small.predict(ROWS[:1])[0] == "good" else "good"
    small.learn(ROWS[:1], [other])
    assert small.predict(ROWS[:1])[0] == other
    assert "leave out what" in cli("inspect", small.save(tmp_path / "taught"), "--rules").out
    assert "saved lessons" in distil(cli, tmp_path, small, "two").err
