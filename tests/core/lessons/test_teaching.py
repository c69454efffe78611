"""The promises about teaching, for every kind of model."""

import json
import pickle
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import softwood
from boundaries import blobs, lessons, trained
from learners import BOUNDARY, CLASSIFIERS, KINDS, VOTING, learner
from softwood.errors import CellError, DataError, UnsupportedError
from softwood.lessons.state import Delete, Teach


@st.composite
def histories(draw):
    """A model and batches for it, with repeated rows, training rows and new labels among them."""
    model = learner(draw(st.sampled_from(KINDS)))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    pool = np.concatenate([blobs(300)[0][:3], blobs(30, seed=rng.integers(100))[0]])
    sizes = draw(st.lists(st.integers(1, 40), min_size=1, max_size=5))
    batch = np.repeat(np.arange(len(sizes)), sizes)
    rows = pool[rng.integers(len(pool), size=len(batch))]
    return model, lessons(model, rows, rng.integers(5, size=len(batch)).tolist(), batch), rows


def part(taught, keep):
    at = np.flatnonzero(keep)
    ids, labels = ([each[i] for i in at] for each in (taught.ids, taught.labels))
    return Teach(ids, taught.batches[at], taught.records[at], labels)


def outputs(model, rows):
    return model.answer(model.schema.parse(rows)).outputs


@settings(max_examples=120, deadline=None, derandomize=True)
@given(histories())
def test_each_row_predicts_its_newest_label_and_earlier_models_stay_as_they_were(history):
    model, taught, rows = history
    earlier = []
    for batch in np.unique(taught.batches):
        own = taught.batches == batch
        before, some = model.predict(rows), part(taught, own)
        earlier.append((model, before))
        assert model.predicted(some.records) == pytest.approx(before[own].tolist(), abs=1e-3)
        grown = model.apply(some)
        if model.kind == "boundary":
            assert (grown.nodes > model.nodes) == any(grown.inserted(some.ids))
        newest = dict(zip(map(tuple, rows[own]), some.labels, strict=True))
        for row, label in newest.items():  # alone, so that the graph may round differently
            assert abs(grown.predict([row])[0] - label) <= 0.5 + 1e-6
        model = grown
    for model, before in earlier:
        assert_array_equal(model.predict(rows), before)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(histories())
def test_a_replay_in_one_event_gives_the_model_of_the_batches_one_by_one(history):
    first, taught, _ = history
    model, probes = first, blobs(40, seed=999)[0]
    for batch in np.unique(taught.batches):
        if batch % 2:
            model.apply(part(taught, taught.batches != batch))  # a branch that is thrown away
        model = model.apply(part(taught, taught.batches == batch))
    replayed = first.apply(taught)
    assert (replayed.digest, replayed.nodes) == (model.digest, model.nodes)
    assert_array_equal(outputs(replayed, probes), outputs(model, probes))


@settings(max_examples=80, deadline=None, derandomize=True)
@given(histories(), st.integers(0, 200))
def test_a_deleted_lesson_leaves_no_trace(history, bad):
    first, taught, rows = history
    never = first.apply(part(taught, np.arange(len(rows)) != bad % len(rows)))
    undone = first.apply(taught).apply(Delete([taught.ids[bad % len(rows)]]))
    assert (undone.digest, undone.classes) == (never.digest, never.classes)
    probes = np.concatenate([rows, blobs(40, seed=999)[0]])
    assert_array_equal(outputs(undone, probes), outputs(never, probes))
    assert first.apply(taught).apply(Delete(taught.ids)).digest == first.digest


def test_a_long_history_is_the_same_however_it_is_cut_and_undone():
    first, (rows, labels) = learner("forest"), blobs(9000, seed=3, apart=1)
    taught, model = lessons(first, rows, labels.tolist(), np.arange(len(rows)) // 700), first
    for batch in np.unique(taught.batches):
        model = model.apply(part(taught, taught.batches == batch))
    probes = blobs(200, seed=4, apart=1)[0]
    assert_array_equal(outputs(first.apply(taught), probes), outputs(model, probes))
    assert_array_equal(model.predict(rows), labels)
    never, undone = first.apply(part(taught, np.arange(9000) != 5)), model.apply(Delete(["t5"]))
    assert_array_equal(outputs(never, probes), outputs(undone, probes))


@pytest.mark.parametrize("kind", ["boundary", "forest", "inserting"])
def test_the_digest_tells_different_lessons_apart(kind):
    model, row = learner(kind), blobs(1, seed=5)[0]
    labels = ("a", "b", int(model.predict(row)[0] + 1) % 3)
    others = [model.apply(lessons(model, row, [label])) for label in labels]
    assert len({each.digest for each in [model, *others]}) == 4


@pytest.mark.parametrize("kind", KINDS)
def test_what_was_learned_is_saved_and_pickled(kind, tmp_path):
    model, rows, probes = learner(kind), blobs(6, seed=2)[0], blobs(40, seed=3)[0]
    model.learn(rows[:1], [7])
    model.learn(rows, np.array([9, 8, 9, 7, 8, 9]))
    for again in (softwood.load(model.save(tmp_path)), pickle.loads(pickle.dumps(model))):
        assert (again.digest, again.classes) == (model.digest, model.classes)
        assert again.predict(rows).tolist() == pytest.approx([9, 8, 9, 7, 8, 9], abs=0.5)
        assert_allclose(outputs(again, probes), outputs(model, probes), atol=1e-5)
        again.learn(rows[:1], [7])
        assert softwood.load(again.save(tmp_path)).predict(rows[:1]) == pytest.approx([7], abs=0.5)


@pytest.mark.parametrize("kind", VOTING)
def test_an_explanation_names_the_lessons_that_moved_it(kind):
    model, rows = learner(kind), blobs(40, seed=2)[0]
    assert all(each["lessons"] == [] for each in model.explain(rows))
    (result,) = model.learn(rows[:1], [7])
    probes = np.concatenate([rows, rows[:1] + 0.01])
    explained = json.loads(json.dumps(model.explain(probes), allow_nan=False))
    assert [each["prediction"] for each in explained] == pytest.approx(model.predict(probes))
    (lesson,) = explained[0]["lessons"]
    assert (lesson["id"], lesson["label"], lesson["share"]) == (result["id"], 7, 1)
    assert list(lesson.get("row", {}).values()) == rows[0].tolist() * (kind != "no examples")
    assert explained[-1]["lessons"][0]["share"] > 0.9
    assert result["inserted"]
    for each in explained:
        assert model.in_words(rows[0], each)
        if model.kind == "forest":
            total = each["baseline"] + sum(each["attributions"].values()) + each["remainder"]
            assert total == pytest.approx(each["output"], abs=1e-4)
            assert each["remainder"] == pytest.approx(each["lesson_shift"], abs=1e-3)
    if model.kind == "boundary":
        for each in (explained[0], explained[-1]):
            assert each["nearest"][0]["example"]["id"] == result["id"]
            assert each["paths"][0]["steps"][-1] == each["nearest"][0]
        node = model.list_nodes(-1)[0]
        assert node["parent"] == explained[0]["paths"][0]["steps"][-2]["node"]
        assert model.neighbours(rows[:1], 2)[0][0]["node"] == node["node"]


def test_correcting_a_typo_leaves_it_nowhere():
    model, row = learner("learned"), blobs(1, seed=7)[0]
    model.learn(row, ["typo"])
    model.learn(row, [2])
    around = row + np.random.default_rng(0).normal(size=(500, 4)) * np.linspace(0, 1, 500)[:, None]
    assert "typo" not in model.predict(around).tolist()
    assert "typo" not in [each["label"] for each in model.neighbours(row, 100)[0]]


@pytest.mark.parametrize("kind", ["boundary", "inserting"])
def test_teaching_one_row_over_and_over_makes_its_path_no_longer(kind):
    model, row = learner(kind), blobs(1, seed=7)[0]
    flips = lessons(model, row.repeat(1000, axis=0), ["a", "b"] * 500, np.arange(1000))
    before, after = (
        each.explain(row)[0]["paths"][0]["steps"] for each in (model, model.apply(flips))
    )
    assert after[-1]["label"] == "b"
    assert len(after) <= len(before) + 2


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_labels_keep_their_type_and_a_new_one_is_appended(kind):
    model, rows = learner(kind), blobs(3, seed=3)[0]
    results = model.learn(rows, ["1", 7.0, "cat"])
    assert [each.get("warnings") for each in results] == [
        None,
        None,
        ["the new class 'cat' is text, but each class is a number"],
    ]
    assert model.classes == (0, 1, 2, 7, "cat")
    assert model.predict(rows).tolist() == [1, 7, "cat"]
    shares = model.predict_proba(blobs(50, seed=4)[0])
    assert_allclose(shares.sum(axis=1), 1, atol=1e-5)
    assert (shares > 0).all()


@pytest.mark.parametrize(
    ("classes", "label", "message"),
    [
        (["ok", "fraud", "ok"], 1, "1 is a number, but each class is text"),
        (["ok", "fraud", "ok"], True, "is true or false, but each class is text"),
        ([0, 1, 0], "fraud", "'fraud' is text, but each class is a number"),
        ([0, 1, 2], True, "is true or false, but each class is a number"),
        ([False, True, False], 2, "2 is a number, but each class is true or false"),
        ([False, True, False], "maybe", "is text, but each class is true or false"),
        (["a", "b", "c"], ["a", "b"], "a row has one label"),
    ],
)
def test_a_label_of_another_type_does_not_become_a_class(classes, label, message):
    x, y = blobs(30)
    model = trained(x, np.array(classes)[y])
    with pytest.raises(CellError, match=f"row 2.*{message}"):
        model.learn(x[:2], [classes[0], label])
    assert set(model.classes) == set(classes)


@pytest.mark.parametrize(
    ("kind", "bad"),
    [*(("forest", bad) for bad in (None, [1], " ", np.nan)), ("boundary regression", "cat")],
)
def test_a_bad_label_names_its_row_and_nothing_is_learned(kind, bad):
    model = learner(kind)
    with pytest.raises(CellError, match="row 2"):
        model.learn(blobs(2)[0], [9, bad])
    assert model.digest == learner(kind).digest


def test_lessons_that_do_not_fit_are_refused():
    model = learner("boundary")
    with pytest.raises(DataError, match="one for each of the 2 rows"):
        model.learn(blobs(2)[0], "ab")
    with pytest.raises(DataError, match="this model's record"):
        model.apply(Teach(["a"], np.zeros(1), np.zeros((1, 9), np.uint8), [1]))


@pytest.mark.parametrize("kind", BOUNDARY)
def test_deleting_any_of_the_bundles_examples_keeps_all_the_others(kind):
    model = learner(kind)
    held = [node["example"] for node in model.list_nodes()]
    for gone in [held[0]["id"], held[1]["id"], held[-1]["id"]]:
        smaller = model.apply(Delete([gone]))
        left = [node["example"] for node in smaller.list_nodes()]
        assert sorted(left, key=str) == sorted((e for e in held if e["id"] != gone), key=str)
        assert gone not in smaller.state.memory.ids
        assert smaller.digest != model.digest
        assert len(smaller.predict(blobs(5)[0])) == 5


@pytest.mark.parametrize("kind", ["boundary forest", "inserting"])
def test_a_model_without_any_example_says_so_and_can_be_taught_again(kind):
    model, rows = learner(kind).apply(Delete(learner(kind).example_ids)), blobs(2)[0]
    with pytest.raises(UnsupportedError, match="deleted"):
        model.predict(rows)
    assert [each["predicted"] for each in model.learn(rows, [2, 0])] == [None, None]
    assert model.predict(rows).tolist() == [2, 0]
    assert [each["nearest"][0]["label"] for each in model.explain(rows)] == [2, 0]


def test_the_published_rule_keeps_only_mistakes_or_with_keep_all_whatever_is_new():
    row = blobs(1, seed=9)[0]
    model = learner("inserting")
    assert not model.learn(row, model.predict(row))[0]["inserted"]
    model = learner("inserting all")
    node = model.list_nodes(5, 6)[0]
    assert not model.learn([node["example"]["row"]], [node["label"]])[0]["inserted"]
    assert model.learn(row, model.predict(row))[0]["inserted"]


@pytest.mark.parametrize("kind", ["boundary", "forest", "inserting"])
def test_readers_see_whole_batches_while_a_writer_appends(kind):
    model, rows = learner(kind), blobs(50, seed=4)[0]
    model.learn(rows, ["0th"] * 50)
    seen, done = [], threading.Event()

    def read():
        while not done.is_set():
            seen.append(len(set(model.predict(rows).tolist())))

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for batch in range(1, 100):
            model.learn(rows, [f"{batch % 7}th"] * 50)
    finally:
        done.set()
        reader.join()
    assert set(seen) == {1}
