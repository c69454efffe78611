import numpy as np
import pandas as pd
import pytest

import softwood
from softwood.answers import Answers
from softwood.columns import Column
from softwood.errors import SoftwoodError
from softwood.explain.counterfactuals import counterfactuals
from softwood.labels import TargetSchema
from softwood.schema import Schema

DAY = 86_400
SCHEMA = Schema(
    (
        Column(name="hours", type="number", low=0, typical=40, high=99),
        Column(name="rate", type="number", low=0.1, typical=0.35, high=0.9),
        Column(name="job", type="category", categories=("cook", "nurse", "pilot")),
        Column(name="start", type="date", low=0, typical=100 * DAY, high=365 * DAY),
    )
)
ROW = {"hours": 40, "rate": 0.3, "job": "cook", "start": "1970-01-11"}


def search(score, change, row=ROW, threshold=None):
    target_schema = TargetSchema("classification", ("y",), ("no", "yes"), "yes", threshold)

    def answer(values):
        chance = 1 / (1 + np.exp(-score(*np.nan_to_num(values).T).clip(-30, 30)))
        outputs = np.stack([1 - chance, chance], axis=1)
        return Answers(outputs, target_schema.classes, target_schema.choose(outputs))

    (found,) = counterfactuals(answer, SCHEMA, target_schema, SCHEMA.parse([row]), change)
    return found and found["changes"]


def test_the_change_is_the_least_in_the_columns_own_steps():
    assert search(lambda h, r, j, s: h - 61.5, ["hours", "rate"]) == {"hours": 62}
    assert search(lambda h, r, j, s: s / DAY - 31.5, ["start"]) == {"start": "1970-02-02"}
    assert 0.5 < search(lambda h, r, j, s: 50 * (r - 0.5), ["rate"])["rate"] < 0.502


def test_one_large_change_comes_before_two_small_ones():
    def score(hours, rate, job, start):
        return np.maximum(hours - 95.5, np.minimum(hours - 41.5, 100 * (rate - 0.31)))

    assert search(score, ["hours", "rate"]) == {"hours": 96}


def test_columns_that_only_work_together_are_found_and_idle_ones_are_left():
    def score(hours, rate, job, start):
        return (hours - 70.5) / 10 + 3 * (job == 2) - 3 + np.minimum(10 * (rate - 0.8), 0) * 2

    assert search(score, ["hours", "job"]) is None
    assert set(search(score, list(ROW))) == {"hours", "rate", "job"}


def test_values_stay_within_training_and_gaps_can_be_filled():
    assert search(lambda h, r, j, s: h - 100, ["hours"]) is None
    assert search(lambda h, r, j, s: h - 50.5, ["hours"], ROW | {"hours": 500}) == {"hours": 50}
    assert search(lambda h, r, j, s: h - 20, ["hours"], ROW | {"hours": None}) == {"hours": 40}


def test_a_direction_and_bounds_are_kept():
    def score(hours, rate, job, start):
        return np.abs(hours - 42) - 10.5

    assert search(score, ["hours"]) == {"hours": 31}
    assert search(score, ["hours:+"]) == {"hours": 53}
    assert search(score, ["hours:35.5.."]) == {"hours": 53}
    assert search(score, ["hours:..20.5"]) == {"hours": 20}
    assert search(score, ["hours:+", "hours:..52"]) is None
    later = ["start:1970-03-01T12:00:00..1970-06-01"]
    assert search(lambda h, r, j, s: s / DAY - 31.5, later) == {"start": "1970-03-02"}


@pytest.mark.parametrize("step", [20, -20])
def test_regression_goes_just_past_its_goal(example_models, step):
    model = softwood.load(example_models / "diabetes")
    (row,) = model.schema.rows(model.schema.typical()[None])
    goal = float(model.predict([row])[0]) + step
    (each,) = model.explain([row], change=["bmi", "bp"], goal=goal)
    found = each["counterfactual"]
    assert model.predict([row | found["changes"]])[0] == pytest.approx(found["prediction"])
    assert 0 <= (found["prediction"] - goal) / step < 0.2
    assert "the answer would be" in str(each)
    assert model.explain([row], change=["bmi"], goal=1e4)[0]["counterfactual"] is None


def test_the_threshold_decides():
    assert search(lambda h, r, j, s: (h - 50) / 10, ["hours"], threshold=0.9) == {"hours": 72}


def test_a_real_model_gives_what_is_promised_lessons_included(example_models):
    model = softwood.load(example_models / "penguins")
    rows = pd.read_csv(example_models / "penguins.csv").dropna()[::25]
    change = ["bill_length_mm", "bill_depth_mm", "island"]
    model.learn(rows[:4].assign(bill_length_mm=44), ["Gentoo"] * 4)
    explanations = model.explain(rows, "Gentoo", change=change)
    assert sum(each["counterfactual"] is not None for each in explanations) > len(rows) / 2
    for each, row in zip(explanations, rows.to_dict("records"), strict=True):
        if found := each["counterfactual"]:
            changed = [row | found["changes"]]
            assert set(found["changes"]) <= set(change)
            assert model.predict(changed)[0] == found["prediction"] != each["prediction"]
            assert "Gentoo" in (found["prediction"], each["prediction"])
            assert model.predict_proba(changed).max() == pytest.approx(
                found["probability"], abs=1e-5
            )
    assert "counterfactual" not in model.explain(rows[:1])[0]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("penguins", ["islnd"], "did you mean 'island'"),
        ("penguins", list(map(str, range(999))), "the limit is 200"),
        ("diabetes", ["age"], "needs a `goal`"),
        ("penguins", ["island:+"], "no order"),
        ("penguins", ["year:soon"], "takes ., - or LOW..HIGH"),
        ("penguins", ["year:a..b"], "the bound 'a'"),
        ("penguins", ["year:1900..1950"], "where training has nothing"),
        ("penguins", {"year": "+"}, "must list the columns"),
        ("digits", ["x"], "takes pictures"),
    ],
)
def test_what_cannot_be_changed_is_refused(example_models, name, change, message):
    model = softwood.load(example_models / name)
    with pytest.raises(SoftwoodError, match=message):
        model.explain(model.sample_rows(1), change=change)
