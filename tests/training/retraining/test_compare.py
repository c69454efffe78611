"""`softwood compare` and `softwood promote --data`."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

import examples
import softwood
from softwood.monitoring.comparison import Comparison, Priorities, Scored, differences
from softwood.monitoring.judgement import judge


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("target", ["side", "sum"])
def test_promote_refuses_shuffled_labels_and_accepts_another_seed(
    cli, trained, points, tmp_path, target
):
    first = trained(points(0, 400), target)
    bad = trained(points(0, 400, shuffled=True), target, "--stage")
    good = trained(points(0, 400), target, "--stage", "--seed=1")
    held = saved(points(1, 300), tmp_path / "held.csv")

    refused = cli("promote", bad, "--data", held)
    assert refused.code == 1 and "clearly worse" in refused.err and "points/1 still" in refused.err
    few = cli("promote", good, "--data", saved(points(1, 5), tmp_path / "few.csv"))
    assert few.code == 1 and "20 unseen rows" in few.err
    seen = cli("promote", good, "--data", tmp_path / "train.csv")
    assert seen.code == 1 and "all 400 of its rows" in seen.err
    assert softwood.load(first.parent).version == 1

    assert cli("promote", good, "--data", held).code == 0
    assert softwood.load(first.parent).version == 3


def test_compare_leaves_out_what_either_has_seen_and_numbers_rows_as_the_file_does(
    cli, trained, points, tmp_path
):
    old, new, taught, fresh = points(0, 200), points(1, 100, True), points(2, 10), points(3, 150)
    a = softwood.load(trained(old, "side"))
    a.learn(taught, taught.side)
    a, b = a.save(tmp_path / "models/points"), trained(new.drop(columns="colour"), "side")
    table = pd.concat(
        [old[:30], fresh[:4].assign(side=None), new[:20], taught, fresh], ignore_index=True
    )
    file = saved(table, tmp_path / "mixed.csv")

    found = json.loads(cli("compare", a, b, file, "--json").out)
    assert (found["rows"], found["left_out"]) == (150, 60)
    first, second = (softwood.load(each).predict(fresh) for each in (a, b))
    errors = [np.mean(each != fresh.side) for each in (first, second)]
    assert [found[each]["error"] for each in "ab"] == pytest.approx(errors)
    brier = brier_score_loss(fresh.side, softwood.load(b).predict_proba(fresh))
    assert found["b"]["brier"] == pytest.approx(brier, abs=1e-6)
    assert found["interval"][0] < errors[1] - errors[0] < found["interval"][1]
    changed = {each["row"]: (each["label"], each["a"], each["b"]) for each in found["changes"]}
    assert changed == {
        66 + at: (fresh.side[at], first[at], second[at]) for at in np.flatnonzero(first != second)
    }
    assert found["changes"][0]["better"] == "a" and found["clearly_worse"]

    assert "Left out 60" in cli("compare", a, b, file).out
    assert json.loads(cli("compare", a, b, file, "--json", "--all-rows").out)["rows"] == 210


@pytest.fixture
def against(cli, example_models, tmp_path):
    """Compare an example model with the column `old` of a frame."""

    def run(name, frame, *flags, **saving):
        frame.to_csv(file := tmp_path / "rows.csv", index=False, **saving)
        ran = cli("compare", example_models / name, file, "--against-column=old", "--json", *flags)
        return json.loads(ran.out) if ran.code == 0 else None, ran.err

    return run


def test_against_another_systems_scores_or_labels(against, example_models):
    model, random = softwood.load(example_models / "moons"), np.random.default_rng(0)
    rows = pd.DataFrame(random.random((300, 2)), columns=["x", "y"])
    ours, classes = model.predict_proba(rows)[:, 1], np.array(model.classes)
    truth = ours + random.normal(0, 0.4, 300) > 0.5
    old = np.clip(truth + random.normal(0, 0.5, 300), 0, 1).round(2)
    rows = rows.assign(moon=classes[truth * 1], old=old, w=random.random(300))

    found, _ = against("moons", rows, sep=";", decimal=",")
    assert found["a"] == pytest.approx(
        {
            "model": "old",
            "error": np.mean((old >= 0.5) != truth),
            "brier": brier_score_loss(truth, old),
            "auc": roc_auc_score(truth, old),
        }
    )
    assert found["b"]["auc"] == pytest.approx(roc_auc_score(truth, ours))
    assert found["changed_share"] == np.mean((old >= 0.5) != (ours > 0.5))
    samples = random.integers(300, size=(200, 300))
    gaps = [
        roc_auc_score(truth[at], ours[at]) - roc_auc_score(truth[at], old[at]) for at in samples
    ]
    assert np.ptp(found["intervals"]["auc"]) == pytest.approx(2 * 1.96 * np.std(gaps), rel=0.2)

    points, said = against("moons", rows.assign(old=old * 1000), "--weight=w")
    assert "brier" not in points["a"] and "--against-threshold" in said
    assert points["a"]["auc"] == pytest.approx(roc_auc_score(truth, old, sample_weight=rows.w))
    strict, _ = against("moons", rows, "--against-threshold=0.9")
    assert strict["a"]["error"] == pytest.approx(np.mean((old >= 0.9) != truth))

    labels, said = against("moons", rows.assign(old=pd.Series(classes[(old >= 0.5) * 1])[10:]))
    assert labels["rows"] == 290 and "Left out 10 rows" in said and "auc" not in labels["a"]
    assert labels["a"]["error"] == pytest.approx(np.mean(((old >= 0.5) != truth)[10:]))
    assert "row 2, column 'old': 'up' is not a number" in against("moons", rows.assign(old="up"))[1]
    assert "no column 'old'" in against("moons", rows.drop(columns="old"))[1]


def test_against_another_systems_numbers_or_many_classes(against, example_models):
    model = softwood.load(example_models / "diabetes")
    rows = pd.DataFrame(examples.rows("diabetes", 50), columns=model.columns)
    found, _ = against("diabetes", rows.assign(old=103, **{model.target_schema.targets[0]: 100}))
    assert found["a"]["rmse"] == pytest.approx(3) and found["clearly_worse"]

    penguins = pd.read_csv(example_models / "penguins.csv")
    found, _ = against("penguins", penguins.assign(old="Adelie"), "--all-rows")
    assert found["a"]["error"] == pytest.approx(np.mean(penguins.species != "Adelie"))
    assert "which is no class" in against("penguins", penguins.assign(old=0.5), "--all-rows")[1]


def test_compare_says_what_it_cannot_know_or_do(cli, example_models, tmp_path):
    released = example_models.parent / "tests/released/0.1.0/models/moons"
    target = softwood.load(released).target_schema.targets[0]
    (file := tmp_path / "rows.csv").write_text(f"x,y,{target}\n0,1,upper\n")
    ran = cli("compare", released, released, file)
    assert ran.code == 0 and "keeps no hashes" in ran.err and "No answer changes" in ran.out
    assert "cannot be compared" in cli("compare", released, example_models / "diabetes", file).err


def test_the_brier_score_of_two_classes_is_scikit_learns(cli, example_models, tmp_path):
    moons, random = example_models / "moons", np.random.default_rng(0)
    model, rows = softwood.load(moons), pd.DataFrame(random.random((50, 2)), columns=["x", "y"])
    rows["moon"] = random.choice(model.classes, 50)
    ran = cli("compare", moons, moons, saved(rows, tmp_path / "rows.csv"), "--json")
    brier = brier_score_loss(rows.moon == model.classes[1], model.predict_proba(rows)[:, 1])
    assert json.loads(ran.out)["b"]["brier"] == pytest.approx(brier, abs=1e-6)


def answered(labels, predictions):
    labels, predictions = np.array(list(labels), object), np.array(list(predictions), object)
    ones, wrong = np.ones(len(labels)), 1.0 * (labels != predictions)
    return Scored(ones, labels, predictions, {"error": wrong}, ones, ones == 0)


def finding(frauds, alarms):
    """The answers of a version that finds this many of 100 frauds, among 1,900 other rows."""
    said = "f" * frauds + "o" * (100 - frauds) + "f" * alarms + "o" * (1900 - alarms)
    return answered("f" * 100 + "o" * 1900, said)


@pytest.mark.parametrize(
    ("old", "new", "priorities", "standing", "reason"),
    [
        ((87, 150), (40, 10), Priorities(), "worse", "its recall of 'f' is 40.0% against 87.0%"),
        ((100, 1500), (85, 100), Priorities(), "better", "its error"),
        ((40, 10), (87, 80), Priorities(), "uncertain", "its error"),
        ((40, 10), (87, 80), Priorities(None, "f", 0.1), "better", "its cost"),
        ((40, 10), (87, 80), Priorities("balanced"), "better", "its error is 8.61%"),
        ((40, 10), (87, 80), Priorities({"f": 10}), "better", "its error"),
        ((87, 150), (87, 150), Priorities(None, "f", 0.05), "no worse", "its cost"),
        ((87, 150), (87, 151), Priorities(), "no worse", "8.15%, which is about as good"),
    ],
)
def test_versions_are_judged_by_what_was_asked_of_them(old, new, priorities, standing, reason):
    found = judge(Comparison.of(finding(*old), finding(*new), priorities), 0.05)
    assert found.standing == standing and reason in found.reason


def test_a_file_is_weighted_as_training_was(cli, trained, points, tmp_path):
    model = trained(points(0, 200).assign(w=1.0), "side", "--weight=w")
    held = points(1, 100).assign(w=np.arange(100) < 30).astype({"w": float})
    ran = cli("compare", model, model, saved(held, tmp_path / "held.csv"), "--json")
    assert json.loads(ran.out)["rows"] == 30
    ran = cli("compare", model, model, saved(held.drop(columns="w"), tmp_path / "held.csv"))
    assert "on 100 rows" in ran.out and "lacks the weights in 'w'" in ran.err


def scored(measure, losses):
    nothing = np.zeros(len(losses))
    return Scored(nothing, nothing, nothing, {measure: losses}, nothing + 1, nothing)


@pytest.mark.parametrize("measure", ["error", "rmse"])
def test_the_interval_holds_the_true_difference_19_times_in_20(measure):
    random, held = np.random.default_rng(0), []
    for _ in range(1000):
        if measure == "error":
            a, b = (1.0 * (random.random(300) < each) for each in (0.1, 0.2))
        else:
            a, b = (random.normal(0, each, 300) ** 2 for each in (1.0, 1.1))
        [found] = differences(scored(measure, a), scored(measure, b))
        held.append(found.low < 0.1 < found.high)
    assert 0.93 < np.mean(held) < 0.97


def test_the_interval_allows_for_runs_of_like_rows_in_a_moving_world():
    random, held = np.random.default_rng(0), []
    for _ in range(300):
        chances = random.uniform(0, 0.6, 20).repeat(25)
        a, b = np.zeros(500), 1.0 * (random.random(500) < chances)
        [found] = differences(replace(scored("error", a), moving=True), scored("error", b))
        held.append(found.low < 0.3 < found.high)
    assert np.mean(held) > 0.85  # against 0.68 for independent rows


def test_the_interval_of_a_cost_allows_for_the_few_dear_mistakes_on_a_rare_class():
    random, held = np.random.default_rng(0), []
    for _ in range(1000):
        both, only_a = (random.random(500) < each for each in (0.006, 0.004))
        a, b = 1.8 * (both | only_a), 1.8 * both
        [found] = differences(scored("cost", a), scored("cost", b))
        held.append(found.low < -1.8 * 0.004 * (1 - 0.006) < found.high)
    assert np.mean(held) > 0.9
