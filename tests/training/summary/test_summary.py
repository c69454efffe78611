"""The summary tree and the reasons, checked from their printed words."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeRegressor

import softwood
from encoders import tickets, tiny_text_encoder
from forest_tables import labelled
from mixed_tables import QUICK, follow, forest, holds, strange_rows, table
from softwood.display import percent
from softwood.explain.summary import Conditions, Rules
from softwood.forest.summary import Gate, Term, Turn
from softwood_training import SoftForestClassifier, SoftForestRegressor
from softwood_training.export.standalone import standalone
from softwood_training.summary.fitting import fit_tree
from softwood_training.summary.growing import roundest

ROWS = table()[0]


def outputs(explanations):
    pairs = [(each["output"], each["summary"]["output"]) for each in explanations]
    return np.array(pairs).T


@pytest.mark.parametrize("task", ["two", "three", "value"])
def test_every_condition_is_true_of_its_row(task):
    rows = strange_rows()
    for each, row in zip(forest(task).explain(rows), rows.to_dict("records"), strict=True):
        assert each["summary"]["steps"]
        for step in each["summary"]["steps"]:
            assert holds(step["condition"], row), (step["condition"], row)
            (column,) = step["columns"]
            assert [name for name in rows if name in step["condition"]] == [column]
        columns = [step["columns"][0] for step in each["summary"]["steps"]]
        assert len(set(columns)) == len(columns)


def test_a_format_2_gate_of_tests_is_printed_as_it_is_computed():
    schema, rows = forest().schema, strange_rows()
    values = schema.parse(rows)
    terms = [
        Term(slot=0, fill=50, above=52.5),
        Term(slot=2, among=(0, 2, None)),
        Term(slot=3, fill=0, above=0),
        Term(slot=4, fill=1.71e9, cycle="month", among=(0, 5, 11)),
        Term(slot=4, fill=1.71e9, cycle="weekday", among=(5, 6)),
        Term(slot=4, fill=1.71e9, above=1.72e9),
    ]
    random = np.random.default_rng(0)
    for some in itertools.combinations(terms, 3):
        weights = random.choice([-3, -1, 1, 2], 3)
        weighted = [t.model_copy(update={"weight": w}) for t, w in zip(some, weights, strict=True)]
        cut = random.integers(weights.clip(max=0).sum(), weights.clip(min=0).sum()) + 0.5
        gate = Gate(terms=weighted, threshold=cut)
        conditions = Conditions(schema, [gate])
        for at, right in enumerate(gate.opens(values[:22])):
            row = rows.iloc[at].to_dict()
            assert holds(conditions.text([Turn(0, right)], values[at]), row)
            assert not holds(conditions.text([Turn(0, not right)], values[at]), row)


def test_a_sum_that_ties_on_paper_is_not_above():
    gate = Gate(terms=[Term(slot=0, weight=0.1), Term(slot=1)], threshold=0.3)
    assert gate.opens(np.array([[1, 0.2], [3, 0], [3, 1e-9]])).tolist() == [False, False, True]


def test_shares_and_outputs_are_those_of_the_training_rows():
    explanations = forest().explain(ROWS)
    own, summarised = outputs(explanations)
    assert explanations[0]["summary"]["start"] == pytest.approx(own.mean(), abs=1e-4)
    fills = [("debt", str(ROWS.debt.quantile(0.5, interpolation="lower")))]
    paths = [each["summary"]["steps"] for each in explanations]
    ranges = [steps for steps in paths if any(" < " in step["condition"] for step in steps[:-1])]
    for steps in (paths[0], *ranges[:2]):
        reached = np.arange(len(ROWS))
        for step in steps:
            rows = ROWS.iloc[reached].to_dict("records")
            reached = reached[[holds(step["condition"], row, fills) for row in rows]]
            assert step["share"] == pytest.approx(len(reached) / len(ROWS))
            assert step["output"] == pytest.approx(own[reached].mean(), abs=1e-4)
    assert ranges
    assert summarised.tolist() == [steps[-1]["output"] for steps in paths]
    assert summarised + [each["summary"]["remainder"] for each in explanations] == pytest.approx(
        own
    )


def test_fidelity_holds_on_new_rows_and_beats_cart():
    model, new = forest("value"), table(1500, seed=1)[0]
    own, summarised = outputs(model.explain(new, top=0))
    explained = 1 - np.mean((own - summarised) ** 2) / own.var()
    assert model.describe()["fidelity"] == pytest.approx(explained, abs=0.07)

    def numeric(rows):
        return pd.get_dummies(rows.assign(seen=rows.seen.dt.hour), dtype=float)

    cart = DecisionTreeRegressor(max_leaf_nodes=16).fit(numeric(ROWS), model.predict(ROWS))
    assert explained > cart.score(numeric(new), own)
    assert len(model.summary.gates) > 15


def test_the_rules_are_the_top_of_the_tree_with_their_own_fidelity():
    model, new = forest("value"), table(600, seed=1)[0]
    rules = Rules(model)
    assert sum(rule.last for rule in rules) == 16
    by_hand = [float(follow(rules.text(), row)[4:]) for row in new.to_dict("records")]
    assert rules.fidelity == pytest.approx(r2_score(model.predict(new), by_hand), abs=0.07)
    assert rules.fidelity < model.describe()["fidelity"]


def test_most_paths_are_short_however_many_columns_matter():
    values = np.random.default_rng(0).normal(size=(6000, 12))
    tree = fit_tree(labelled(values, values[:, 0]), values.sum(1)[:, None], np.ones(12), 255, True)
    lengths = [len(tree.conditions(leaf)) for leaf in tree.ends(values).tolist()]
    assert np.median(lengths) <= 6 < max(lengths) <= 8


def test_a_disagreement_is_told():
    explanations = forest().explain(ROWS, top=0)
    differing = [
        each for each in explanations if each["summary"]["prediction"] != each["prediction"]
    ]
    assert 0 < len(differing) < len(ROWS) / 4
    for each in differing:
        assert not each["summary"]["agrees"]
        assert f"would say {each['summary']['prediction']}" in each["summary"]["note"]
    for each in explanations:
        summary = each["summary"]
        start, end = summary["start_probability"], summary["steps"][-1]["probability"]
        if "the other way" in summary["note"]:
            assert (end > start) != (each["probability"] > start)
    assert all(
        ("disagrees" in e["summary"]["note"]) != e["summary"]["agrees"] for e in explanations
    )


def test_a_poor_imitation_is_told():
    rows = np.random.default_rng(0).normal(size=(300, 40))
    model = SoftForestRegressor(**QUICK | {"bins": False}).fit(rows, rows.sum(axis=1)).model_
    assert "poor imitation" in model.explain(rows[:1])[0]["summary"]["note"]


def test_one_column_is_kept_where_one_will_do():
    values = np.random.default_rng(0).normal(size=(800, 5)).round(1)
    data = labelled(values, values[:, 0])
    tree = fit_tree(data, (values[:, [2]] > 0.5) * 1.0, np.ones(5), 255, short=True)
    assert len(tree.gates) == 1
    assert Conditions(data.schema, tree.gates).text([Turn(0, True)]) == "x2 > 0.5"


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (6849, 7298, 7000),
        (30, 31, 30),
        (-1, 4, 0),
        (0.1231, 0.1242, 0.124),
        (-118.34, -118.2, -118.3),
    ],
)
def test_thresholds_are_round(low, high, expected):
    assert roundest(float(low), float(high)) == expected


def test_reasons_are_the_largest_attributions_with_the_answer():
    for each in forest().explain(ROWS[:40]):
        ranked = sorted(each["attributions"].items(), key=lambda pair: -abs(pair[1]))
        assert " most" in each["reasons"][0]
        for reason, (name, amount) in zip(each["reasons"], ranked, strict=False):
            assert reason.startswith(f"{name} is ")
            assert f"{'raises' if amount > 0 else 'lowers'} the chance of good" in reason
            assert "against" not in reason or f"({percent(each['probability'])}," in reason
    rich = forest().explain(ROWS[:1].assign(income=80))[0]
    assert any(reason.startswith("income is high (80): this raises") for reason in rich["reasons"])


def test_the_first_tree_moves_the_output_as_the_forest_does():
    for each in forest().explain(ROWS[:50], top=100):
        adds, moved = [path["adds"] for path in each["paths"]], each["output"] - each["baseline"]
        assert sum(adds) == pytest.approx(moved, abs=1e-3)
        assert adds == sorted(adds, reverse=moved > 0)
        pushes = [r["push"] for path in each["paths"] for s in path["steps"] for r in s["because"]]
        assert min(map(abs, pushes)) >= 0.05


def test_explanations_add_up_on_the_scale_that_they_name():
    model, rows = (
        forest("count", loss="poisson", exposure="years"),
        ROWS[:9].assign(years=range(1, 10)),
    )
    for each, answer, years in zip(
        model.explain(rows), model.predict(rows), rows.years, strict=True
    ):
        assert (each["scale"], each["remainder"]) == ("log", pytest.approx(0, abs=1e-4))
        assert np.exp(each["output"]) == pytest.approx(answer, rel=1e-12)
        assert each["attributions"]["years"] == pytest.approx(np.log(years / 2), abs=1e-5)
        assert "one unit of years" in each["summary"]["note"]

    far = forest("far")
    (each,), answer = far.explain(ROWS[:1]), far.predict(ROWS[:1])[0]
    assert each["baseline"] + sum(each["attributions"].values()) == pytest.approx(answer, abs=1e-2)
    assert each["summary"]["output"] == pytest.approx(answer, abs=10)
    assert far.wavelets(ROWS[:1]).wavelets.sum() == pytest.approx(answer, abs=1e-2)


def test_a_lesson_is_a_reason_and_the_summary_owns_up(tmp_path):
    model, row = softwood.load(forest().save(tmp_path)), ROWS[:1].assign(income=80)
    model.learn(row, ["bad"])
    (each,) = model.explain(row)
    assert "What was taught since training lowers the chance of good" in " ".join(each["reasons"])
    assert each["output"] < 0
    assert not each["summary"]["agrees"]
    assert "Lessons have moved" in each["summary"]["note"]
    assert "Lessons that moved it" in str(each)
    model.learn(row, ["new"])
    (each,) = model.explain(row)
    assert (each["summary"], each["paths"], each["lesson_shift"]) == (None, [], each["output"])
    assert "training never saw this class" in each["reasons"][0]
    assert "without it" not in str(each)


def test_past_answers_are_explained_without_their_lessons(tmp_path):
    taught, values = softwood.load(forest().save(tmp_path)), forest().schema.parse(ROWS[:20])
    taught.learn(ROWS[:5], ["bad", "good", "bad", "good", "new"])
    again = forest().explain_answers(values, taught.answer(values))
    assert [each | {"lessons": 0} for each in again] == [
        each | {"lessons": 0} for each in taught.explain(ROWS[:20])
    ]


def test_a_leaf_outside_the_interval_never_agrees():
    model = forest("count", loss="poisson", interval=0.6)
    explanations, bounds = model.explain(ROWS), model.predict_interval(ROWS)
    assert np.array([each["interval"] for each in explanations]) == pytest.approx(bounds)
    said = np.array([each["summary"]["prediction"] for each in explanations])
    outside = np.flatnonzero((said < bounds[:, 0]) | (said > bounds[:, 1]))
    assert len(outside)
    for each in (explanations[at] for at in outside):
        assert not each["summary"]["agrees"]
        assert "outside the model's interval" in " ".join(str(each).split())
        assert "with a 60% interval from" in str(each)


def test_a_logarithm_is_printed_as_factors_in_the_targets_units():
    model = forest("count", loss="poisson", interval=0.6)
    (each,) = model.explain(ROWS[:1])
    lines = str(each).split("factors that multiply:\n")[1].split("\n\n")[0].splitlines()
    first, *factors, last = (line.rstrip(" +-").split()[-1] for line in lines)
    product = float(first) * np.prod([1 + float(factor[:-1]) / 100 for factor in factors])
    assert [product, float(last)] == pytest.approx([model.predict(ROWS[:1])[0]] * 2, rel=0.02)


def test_a_gates_question_says_what_moves_it():
    model, checked = forest(), 0
    poor, rich = (model.explain(ROWS[:1].assign(income=x), top=8)[0]["paths"] for x in (35, 65))
    roots = ({path["tree"]: path["steps"][0] for path in paths} for paths in (poor, rich))
    for low, high in zip(*(map(each.get, range(8)) for each in roots), strict=True):
        yes = [abs((s["direction"] == "left") - s["probability"]) for s in (low, high)]
        for word, sign in (("income high", 1), ("income low", -1)):
            if word in low["asks"]:
                assert (yes[1] - yes[0]) * sign > 0
                checked += 1
    assert checked


def test_a_notebook_shows_users_text_as_text():
    rows = ROWS.rename(columns={"income": "<b>$income$"}).assign(job="<script>")
    model = SoftForestRegressor(**QUICK | {"epochs": 3}).fit(rows, table()[1]).model_
    (each,) = model.explain(rows[:1])
    for html in (model._repr_html_(), each._repr_html_()):
        assert "&lt;b&gt;$income$" in html
        assert "<script" not in html
    assert repr(model).startswith("<Soft forest for y: regression, 6 columns")
    assert repr(each).startswith("<Explanation. Prediction: y = ")
    assert json.loads(json.dumps(each)) == pickle.loads(pickle.dumps(each)) == each


def test_the_terminal_leads_with_the_path(cli, tmp_path):
    ROWS[:1].to_csv(tmp_path / "row.csv", index=False)
    path = forest().save(tmp_path / "m")
    out = cli("explain", path, tmp_path / "row.csv", "--change", "income,job").out
    step = forest().explain(ROWS[:1])[0]["summary"]["steps"][0]["condition"]
    places = [out.index(each) for each in (step, "Reasons:", "Tree ", "the answer would be")]
    assert places == sorted(places)


def test_a_released_forest_has_reasons_but_no_rules(cli, request):
    path = request.config.rootpath / "tests/core/format1/forest"
    model = softwood.load(path)
    (each,) = model.explain(model.sample_rows(1))
    assert each["summary"] is None
    assert each["reasons"]
    assert "no summary tree" in cli("inspect", path, "--rules").err


def test_released_rules_of_weighted_sums_print_and_answer_as_they_did(cli, request):
    path = request.config.rootpath / "tests/released/bf79bfa/distilled"
    rules, model = path.with_suffix(".txt").read_text(), softwood.load(path)
    assert cli("inspect", path, "--rules").out == rules
    rows = pd.read_csv(request.config.rootpath / "models/penguins.csv").dropna()[::5]
    for each in model.explain(rows):
        last = each["summary"]["steps"][-1]["condition"]
        answer = f"{each['prediction']} ({percent(each['probability'])})"
        assert rules.split(f"if {last}:")[1].lstrip().startswith(answer)
    assert "row" not in model.neighbours(rows[:1])[0][0]["example"]


@pytest.mark.parametrize("columns", [["note"], ["note", "income"]])
def test_text_has_one_attribution_and_is_never_a_condition(tmp_path, columns):
    texts, topics = tickets(90)
    rows = ROWS[:90].assign(note=texts)[columns]
    settings = QUICK | {"text": ["note"], "encoder": str(tiny_text_encoder(tmp_path))}
    model = SoftForestClassifier(**settings).fit(rows, topics).model_
    (each,) = model.explain(rows[:1])
    assert list(each["attributions"]) == columns
    assert each["reasons"][0].startswith("What note says raises the chance of billing most")
    assert all(step["columns"] == ["income"] for step in each["summary"]["steps"])
    assert "(missing)" not in str(each)
    with pytest.raises(softwood.SoftwoodError, match="holds text"):
        model.explain(rows[:1], change=["note"])
    with pytest.raises(softwood.SoftwoodError, match="text in 'note' cannot be exported"):
        standalone(model)
