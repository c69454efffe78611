"""Renaming, merging, retiring and restoring classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softwood
from boundaries import blobs, lessons
from learners import forest, learner
from softwood.errors import SettingError, UnsupportedError
from softwood.lessons.state import Rename, Restore, Retire

ROWS = blobs(60, seed=1)[0]


@pytest.fixture(params=["forest", "learned", "boundary forest", "inserting"])
def model(request):
    return learner(request.param)


def test_merged_classes_add_up_and_restoring_undoes_it(model):
    merged, shares = model.apply(Rename({0: 2})), model.predict_proba(ROWS)
    assert merged.classes == (2, 1)
    assert_allclose(merged.predict_proba(ROWS)[:, 0], shares[:, 0] + shares[:, 2], atol=1e-5)
    assert [each["prediction"] for each in merged.explain(ROWS)] == merged.predict(ROWS).tolist()
    assert merged.digest != model.digest == merged.apply(Restore([0])).digest


def test_a_name_holds_for_lessons_taught_before_and_after(model):
    taught, rename = lessons(model, ROWS[:4], [0, "new", 1, "new"]), Rename({0: "a", "new": "b"})
    early, late = model.apply(rename).apply(taught), model.apply(taught).apply(rename)
    assert early.classes == late.classes == ("a", 1, 2, "b")
    assert early.digest == late.digest
    assert_array_equal(early.predict_proba(ROWS), late.predict_proba(ROWS))
    assert early.predict(ROWS[:4]).tolist() == ["a", "b", 1, "b"]
    assert early.apply(Rename({"a": "c"})).shown_label(0) == "c"


def test_a_retired_class_is_never_answered_and_comes_back_whole(model):
    taught = model.apply(lessons(model, ROWS[:2], [1, "new"]))
    retired = taught.apply(Retire([1, "new"]))
    assert retired.classes == (0, 2)
    assert {each["prediction"] for each in retired.explain(ROWS)} == {0, 2}
    assert_allclose(retired.predict_proba(ROWS).sum(axis=1), 1, atol=1e-5)
    restored = retired.apply(Restore([1, "new"]))
    assert_array_equal(restored.predict_proba(ROWS), taught.predict_proba(ROWS))
    with pytest.raises(UnsupportedError, match="no classes left"):
        retired.apply(Retire([0, 2])).predict(ROWS)


def test_names_cannot_go_round(model):
    with pytest.raises(SettingError, match="restore '0'"):
        model.apply(Rename({0: "a"})).apply(Rename({"a": 0}))


def test_a_threshold_outlives_a_new_class_and_a_renaming(tmp_path):
    x, y = blobs(300, classes=2, apart=1)
    model = forest(x, y, threshold=0.2)
    assert np.any(model.predict(x) != model.predict_proba(x).argmax(axis=1))
    changed = model.apply(Rename({1: "bad"}))
    changed.learn([[9, 9, 9, 9]], ["odd"])
    for each in (changed, softwood.load(changed.save(tmp_path))):
        assert np.mean((each.predict(x) == "bad") == (model.predict(x) == 1)) > 0.98
