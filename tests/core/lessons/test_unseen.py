"""A category that training never saw is a value like any other, to a lesson."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softwood
from softwood.lessons.state import Delete
from softwood.loading import open_bundle
from softwood_training import BoundaryTreeClassifier, SoftForestClassifier

pytestmark = pytest.mark.filterwarnings("ignore:.*unseen category")

CARDS = ["visa", "amex", "cash"]
OTHER_MERCHANTS = [[f"new shop {at}", "visa", 20.0] for at in range(100)]


@cache
def _bundle(kind):
    """The merchant decides the class, and the card does not matter."""
    random = np.random.default_rng(0)
    shops = random.integers(9, size=400)
    table = pd.DataFrame({"merchant": [f"shop {each}" for each in shops]})
    table["card"], table["amount"] = random.choice(CARDS, 400), random.uniform(5, 80, 400)
    estimator = {
        "forest": SoftForestClassifier(trees=4, depth=3, epochs=30),
        "boundary": BoundaryTreeClassifier(embedding="mlp", epochs=10, width=32),
    }[kind]
    return estimator.fit(table, np.array(["fuel", "grocery", "restaurant"])[shops % 3]).bundle_


@pytest.fixture(params=["forest", "boundary"])
def model(request):
    return open_bundle(_bundle(request.param), threads=1)


def purchases(merchant):
    return [[merchant, card, amount] for card in CARDS for amount in (8.0, 70.0)]


@pytest.mark.parametrize("label", ["fuel", "grocery", "restaurant", "travel"])
def test_a_lesson_reaches_the_rows_of_its_new_merchant_and_of_no_other(model, label):
    others = OTHER_MERCHANTS + purchases("shop 1")
    before = model.predict_proba(others)
    model.learn([["Pizza Hut", "visa", 20.0]], [label])
    assert set(model.predict(purchases("Pizza Hut") + purchases(" PIZZA  hut"))) == {label}
    assert_allclose(model.predict_proba(others)[:, :3], before, atol=0.01)
    assert not model.suspects()


def test_lessons_on_two_new_merchants_both_hold_when_saved_and_are_deleted_apart(model, tmp_path):
    before = model.predict_proba(purchases("Esso"))
    (pizza,) = model.learn([["Pizza Hut", "visa", 20.0]], ["restaurant"])
    (esso,) = model.learn([["Esso", "visa", 20.0]], ["fuel"])
    assert "warnings" not in esso
    for again in (model, softwood.load(model.save(tmp_path)), pickle.loads(pickle.dumps(model))):
        assert set(again.predict(purchases("Pizza Hut"))) == {"restaurant"}
        assert set(again.predict(purchases("Esso"))) == {"fuel"}
        (lesson,) = again.explain(purchases("Pizza Hut"))[0]["lessons"]
        assert (lesson["id"], lesson["row"]["merchant"]) == (pizza["id"], "Pizza Hut")
    undone = model.apply(Delete([esso["id"]]))
    assert_allclose(undone.predict_proba(purchases("Esso")), before, atol=0.01)
    assert set(undone.predict(purchases("Pizza Hut"))) == {"restaurant"}


def test_a_lesson_that_the_others_on_its_new_merchant_contradict_has_little_support(model):
    unlikely = model.classes[model.predict_proba(purchases("Esso")).sum(axis=0).argmin()]
    right = model.learn(purchases("Esso"), ["travel"] * 6)
    (wrong,) = model.learn([["Esso", "visa", 20.0]], [unlikely])
    assert (
        model.support([wrong["id"]])[0] < 0.4 < model.support([each["id"] for each in right]).min()
    )


def test_one_label_on_two_new_merchants_makes_two_lessons(model):
    results = model.learn(OTHER_MERCHANTS[:2], ["fuel", "fuel"])
    assert results[0]["id"] != results[1]["id"]


def test_a_lesson_on_a_new_value_that_does_not_matter_leaves_its_other_rows_alone(model):
    others = [[f"shop {at}", "voucher", 20.0] for at in (1, 2, 4, 5)]
    before = model.predict(others)
    model.learn([["shop 0", "voucher", 20.0]], ["travel"])
    assert_array_equal(model.predict(others), before)


@pytest.mark.parametrize("name", ["format1/forest", "format1/boundary", "format2/forest"])
def test_a_released_bundle_tells_new_values_apart(name):
    model = softwood.load(Path(__file__).parents[1] / name)
    column = next(each.name for each in model.schema.columns if each.categories)
    (typical,) = model.schema.rows(model.schema.typical()[None])
    rows = [typical | {column: value} for value in ("one", "another", "a third")]
    model.learn(rows[:1], ["first"])
    model.learn(rows[1:2], ["second"])
    assert model.predict(rows[:2]).tolist() == ["first", "second"]
    assert model.predict_proba(rows[2:])[0, -2:].max() < 0.6


@pytest.mark.parametrize("kind", ["forest", "boundary"])
def test_a_lesson_that_format_2_saved_without_its_category_still_holds(kind, tmp_path):
    model = softwood.load(Path(__file__).parents[1] / f"format2/{kind}-unseen-lesson")
    rows = [[12.5, shop, True, "2020-06-01T10:00:00", "PT1H"] for shop in ("Pizza Hut", "Esso")]
    assert model.predict_proba(rows)[0, model.classes.index("restaurant")] >= 0.99
    model.learn(rows[1:], ["fuel"])
    for again in (model, softwood.load(model.save(tmp_path))):
        assert again.predict(rows).tolist() == ["restaurant", "fuel"]
