"""The order of the review queue."""

import numpy as np
import pytest

import examples
from softwood.monitoring.review import is_audit, review_queue


@pytest.fixture(scope="module")
def model():
    return examples.load("penguins")


@pytest.fixture(scope="module")
def values(model):
    return model.schema.parse(examples.rows("penguins", 300))


def picked(model, values, limit, done=()):
    waiting = ~np.isin(np.arange(len(values)), done)
    return review_queue(model, values, waiting, limit).picks


def test_the_least_sure_row_is_first_and_says_between_what(model, values):
    top = np.sort(model.answer(values).outputs, axis=1)
    [first] = picked(model, values, 1)
    assert first.row == np.argmin(top[:, -1] - top[:, -2])
    assert first.reason.startswith("Uncertain between")


def test_copies_count_once_and_leave_together(model, values):
    [first] = picked(model, values, 1)
    crowded = np.vstack([values, np.repeat(values[[first.row]], 9, axis=0)])
    picks = picked(model, crowded, 1000)
    assert (picks[0].row, picks[0].copies) == (first.row, first.copies + 9)
    assert len(picks) == len({each.row for each in picks}) == len(picked(model, values, 1000))
    assert first.row not in [each.row for each in picked(model, crowded, 1000, done=[305])]


def test_near_copies_do_not_crowd_out_the_rest(model, values):
    [first] = picked(model, values, 1)
    near = values[first.row] + np.outer(np.arange(1, 31), [0, 0, 0, 0, 0.1, 0, 0])
    rows = [each.row for each in picked(model, np.vstack([values, near]), 5)]
    assert sum(row == first.row or row >= len(values) for row in rows) == 1


def test_a_strange_row_comes_early_but_a_flood_of_them_does_not(model, values):
    sure = model.answer(values).outputs.max(axis=1).argsort()[-100:]
    strange = values.copy()
    strange[sure, 0] = -1  # an island that training never saw
    reasons = [each.reason for each in picked(model, strange, 10)]
    assert any(each.startswith("Unusual island") for each in reasons[:3])
    assert sum(each.startswith("Uncertain") for each in reasons) >= 3


@pytest.mark.parametrize("name", examples.NAMES)
def test_every_kind_of_model_orders_all_its_rows(name):
    model = examples.load(name)
    picks = picked(model, model.schema.parse(examples.rows(name, 12)), 20, done=[3])
    assert sorted(each.row for each in picks) == [row for row in range(12) if row != 3]
    assert all(each.reason for each in picks)


@pytest.mark.parametrize("limit", [1, 4, 20])
def test_one_item_in_ten_is_an_audit_row_whatever_is_asked_for_at_a_time(limit):
    model, ids = examples.load("moons"), [f"p-{at}" for at in range(600)]
    values = np.random.default_rng(0).normal(size=(600, 2))
    waiting, picks = np.ones(600, bool), []
    while len(picks) < 60:
        picks += review_queue(model, values, waiting, limit, ids).picks
        waiting[[each.row for each in picks]] = False
    assert [each.reason == "audit" for each in picks] == [at % 10 == 9 for at in range(60)]
    assert all(is_audit(ids[each.row]) == (each.reason == "audit") for each in picks)
    other = review_queue(model, -values, np.ones(600, bool), 60, ids).picks
    assert [each.row for each in other[9::10]] == [each.row for each in picks[9::10]]
