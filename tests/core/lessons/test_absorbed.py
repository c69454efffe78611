"""Lessons that a version was trained on keep their rows' labels, and do not vote."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import softwood
from softwood.lessons.absorbed import LESSONS, STILL_VOTE, SUSPECTS, id_hashes
from softwood.lessons.state import Delete, Restore, Retire, Teach
from softwood.loading import open_bundle


def absorbing(model, **details):
    listed = {LESSONS: np.sort(id_hashes(["a", "b"])), SUSPECTS: id_hashes(["odd"])}
    bundle = model.bundle
    return open_bundle(
        replace(bundle, arrays={**bundle.arrays, **listed}, details={**bundle.details, **details})
    )


def taught(model, rows, **labels):
    records = model.records(model.schema.parse(rows))
    return model.apply(
        Teach([*labels], np.zeros(len(rows), int), records, [*labels.values()], rows)
    )


@pytest.fixture(params=["penguins", "diabetes", "moons"])
def case(request, example_models):
    """A model, a row, one beside it, and a label that neither gets."""
    model = softwood.load(example_models / request.param)
    [row] = model.schema.rows(model.schema.typical()[None])
    name = next(each.name for each in model.schema.columns if each.type == "number")
    [answer] = model.predict([row])
    label = next(each for each in model.classes if each != answer) if model.classes else 300.0
    return model, row, {**row, name: row[name] + 1e-3}, label


def test_an_absorbed_lesson_decides_its_own_row_alone(case):
    model, row, beside, label = case
    pinned = taught(absorbing(model), [row], a=label)
    assert pinned.state.examples is None and pinned.describe()["absorbed"] == 1
    assert pinned.predict([row, beside]).tolist() == [label, *model.predict([beside])]
    own, other = pinned.explain([row, beside])
    assert own["prediction"] == label and [each["id"] for each in own["lessons"]] == ["a"]
    assert not other["lessons"]
    assert pinned.was_taught(model.schema.parse([row, beside])).tolist() == [True, False]

    copied = pickle.loads(pickle.dumps(pinned))
    assert copied.predict([row]) == label and copied.digest == pinned.digest
    undone = pinned.apply(Delete(["a"]))
    assert undone.digest == absorbing(model).digest != pinned.digest

    voting = taught(absorbing(model, **{STILL_VOTE: True}), [row], a=label)
    assert voting.state.pins is None and len(voting.state) == 1


def test_the_newest_lesson_on_a_row_wins(case):
    model, row, _, label = case
    [first] = model.predict([row]).tolist()
    assert taught(absorbing(model), [row, row], a=first, b=label).predict([row]) == label
    later = taught(absorbing(model), [row, row], a=label, new=first)
    assert later.predict([row]) == first and later.apply(Delete(["new"])).predict([row]) == label


def test_a_lesson_that_was_left_out_stays_suspect_and_a_retired_one_is_silent(example_models):
    model = absorbing(softwood.load(example_models / "penguins"))
    [row] = model.schema.rows(model.schema.typical()[None])
    model = taught(model, [row], odd="Emperor")
    assert model.suspects() == ["odd"] and model.support(["odd"]) == 0
    retired = model.apply(Retire(["Emperor"]))
    assert retired.predict([row]) != "Emperor"
    assert retired.apply(Restore(["Emperor"])).predict([row]) == "Emperor"
