import threading
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import softwood
from boundaries import blobs, lessons, trained
from softwood.boundary.guard import RECENT
from softwood.boundary.lessons import Lessons
from softwood.boundary.trees import SHELF
from softwood.errors import CellError, DataError, UnsupportedError

KINDS = {
    "plain": {},
    "guarded": {"guard": True},
    "narrow": {"max_children": 2},
    "forest": {"trees": 3, "guard": True},
    "keep all": {"keep_all": True},
    "learned": {"embedding": "mlp", "epochs": 10, "width": 32},
    "regression": {"tolerance": 0.5, "guard": True},
    "regression forest": {"tolerance": 0.5, "trees": 3},
}


@cache
def base(kind):
    x, y = blobs(150)
    return trained(x, y * 1.0 if kind.startswith("regression") else y, **KINDS[kind])


@st.composite
def histories(draw):
    """A model and batches for it, with repeated rows, training rows and new labels among them."""
    model = base(draw(st.sampled_from(list(KINDS))))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    stored = model.schema.parse(model.sample_rows(3))
    pool = np.concatenate([stored, blobs(30, seed=rng.integers(100))[0]])
    sizes = draw(st.lists(st.integers(1, 40), min_size=1, max_size=5))
    batch = np.repeat(np.arange(len(sizes)), sizes)
    rows = pool[rng.integers(len(pool), size=len(batch))]
    return model, lessons(model, rows, rng.integers(5, size=len(batch)).tolist(), batch), rows


def part(taught, keep):
    at = np.flatnonzero(keep)
    ids, labels = ([each[i] for i in at] for each in (taught.ids, taught.labels))
    return Lessons(ids, taught.batches[at], taught.embeddings[at], labels)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(histories())
def test_each_row_of_a_batch_predicts_its_newest_label_and_earlier_models_stay_as_they_were(
    history,
):
    model, taught, rows = history
    earlier = []
    for batch in np.unique(taught.batches):
        own = taught.batches == batch
        before = model.predict(rows)
        earlier.append((model, before))
        grown, outcomes = model.after(some := part(taught, own))
        assert outcomes.predicted == pytest.approx(before[own].tolist(), abs=1e-6)
        assert (grown.nodes > model.nodes) == outcomes.inserted.any()
        newest = dict(zip(map(tuple, rows[own]), some.labels, strict=True))
        for row, label in newest.items():  # alone, so that the embedding may round differently
            assert abs(grown.predict([row])[0] - label) <= 0.5 + 1e-6
        model = grown
    for model, before in earlier:
        np.testing.assert_array_equal(model.predict(rows), before)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(histories())
def test_a_replay_in_one_call_gives_the_trees_of_the_batches_one_by_one(history):
    first, taught, _ = history
    model, inserted, predicted = first, [], []
    for batch in np.unique(taught.batches):
        model.after(part(taught, taught.batches != batch))  # a branch that is thrown away
        model, outcomes = model.after(part(taught, taught.batches == batch))
        inserted += outcomes.inserted.tolist()
        predicted += outcomes.predicted
    replayed, outcomes = first.after(taught)
    assert (replayed.digest, replayed.list_nodes()) == (model.digest, model.list_nodes())
    assert (outcomes.inserted.tolist(), outcomes.predicted) == (inserted, predicted)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(histories(), st.integers(0, 200))
def test_a_replay_without_one_lesson_bears_no_trace_of_it(history, bad):
    first, taught, rows = history
    never = first.after(rest := part(taught, np.arange(len(rows)) != bad % len(rows)))[0]
    forgotten = first.after(taught)[0].without([]).after(rest)[0]
    assert (forgotten.digest, forgotten.classes) == (never.digest, never.classes)
    np.testing.assert_array_equal(forgotten.predict(rows), never.predict(rows))


def test_the_digest_changes_just_when_the_trees_do():
    model, row = base("guarded"), blobs(1, seed=5)[0]
    said = model.predict(row)[0]
    assert model.after(lessons(model, row, [said]))[0].digest == model.digest
    others = [model.after(lessons(model, row, [label]))[0] for label in ("a", "b", (said + 1) % 3)]
    assert len({each.digest for each in [model, *others]}) == 4


def test_a_guarded_node_reaches_most_of_the_way_to_another_label_or_for_a_new_class_all_of_it():
    x = [[0], [1], [2], [3], [10], [11], [12], [13]]
    model = trained(x, ["a"] * 4 + ["b"] * 4, guard=True, standardise=False)
    known = model.after(lessons(model, [[-4]], ["b"]))[0]
    assert known.list_nodes(-1)[0]["radius"] == pytest.approx(2.8)
    assert known.predict([[-6.9], [-6.7]]).tolist() == ["a", "b"]
    new = model.after(lessons(model, [[-4]], ["c"]))[0]
    assert new.list_nodes(-1)[0]["radius"] == pytest.approx(4)


def test_earlier_lessons_hold_a_later_one_back_where_no_training_row_is():
    model = trained([[0], [1], [10], [11]], list("aabb"), guard=True, standardise=False)
    model.learn([[100], [104]], ["new", "a"])
    assert model.predict([[100], [104], [106.7], [106.9], [150]]).tolist() == [
        *["new", "a", "a"],
        *["new", "new"],
    ]


def test_a_lesson_that_needed_no_node_is_not_undone_by_a_later_one():
    model = trained([[0], [1], [10], [11]], list("aabb"), guard=True, standardise=False)
    assert not model.learn([[-20]], ["a"])[0]["inserted"]
    model.learn([[-22]], ["b"])
    assert model.predict([[-22], [-20]]).tolist() == ["b", "a"]


def test_a_history_longer_than_the_guard_remembers_replays_alike():
    (rows, labels), first = blobs(3 * RECENT, seed=3, apart=1), base("guarded")
    taught, model = lessons(first, rows, labels.tolist(), np.arange(len(rows)) // 700), first
    for batch in np.unique(taught.batches):
        model = model.after(part(taught, taught.batches == batch))[0]
    assert first.after(taught)[0].digest == model.digest
    assert len(model.state.recent.vectors) == RECENT
    assert np.mean(model.predict(rows[-RECENT:]) == labels[-RECENT:]) > 0.99


def test_wrong_labels_spoil_a_plain_tree_but_not_a_guarded_one():
    (x, y), (queries, truth), (rows, right) = (blobs(n, seed=n, apart=6) for n in (2000, 1000, 20))
    errors = []
    for guard in (True, False):
        model = trained(x, y, guard=guard)
        model.learn(rows, (right + 1) % 3)
        errors.append(np.mean(model.predict(queries) != truth))
    assert errors[0] < 0.02 < 0.3 < errors[1]


def test_correcting_a_typo_leaves_it_nowhere_even_if_the_embedding_rounds_differently():
    model, row = base("learned"), blobs(1, seed=7)[0]
    first = lessons(model, row, ["typo"])
    again = Lessons(["t1"], np.ones(1), first.embeddings * np.float32(1 + 1e-6), [2])
    model = model.after(first)[0].after(again)[0]
    around = row + np.random.default_rng(0).normal(size=(500, 4)) * np.linspace(0, 1, 500)[:, None]
    assert "typo" not in model.predict(around).tolist()
    assert model.predict_proba(row)[0, 3] < model.predict_proba(row)[0, 2] / 2
    assert "typo" not in [each["label"] for each in model.neighbours(row, 100)[0]]


def test_teaching_one_row_over_and_over_makes_its_path_no_longer():
    model, row = base("guarded"), blobs(1, seed=7)[0]
    flips = lessons(model, row.repeat(1000, axis=0), ["a", "b"] * 500, np.arange(1000))
    before, after = (
        each.explain(row)[0]["paths"][0]["steps"] for each in (model, model.after(flips)[0])
    )
    assert after[-1]["label"] == "b"
    assert len(after) <= len(before) + 2


@pytest.mark.parametrize("trees", [1, 2])
def test_thousands_of_guarded_siblings_are_filed_and_each_is_still_found(trees, tmp_path):
    model = trained(*blobs(3000, apart=9), guard=True, trees=trees)
    rows, labels = blobs(3000, seed=1, apart=9)[0], np.arange(3000) % 50
    ids = [each["id"] for each in model.learn(rows, labels)]
    nodes = model.state.trees.nodes[: model.nodes]
    listed_together = np.unique(nodes[["parent", "host"]], return_counts=True)[1]
    assert np.unique(nodes["parent"], return_counts=True)[1].max() > 500
    assert listed_together.max() <= SHELF + 50
    loaded = softwood.load(model.save(tmp_path))
    for each in (model, loaded):
        assert each.predict(rows).tolist() == labels.tolist()
    smaller = loaded.without(ids[:100])
    assert np.mean(smaller.predict(rows[100:]) == labels[100:]) > 0.9
    assert len(model.neighbours(rows[:1], 10**4)[0]) == model.state.trees.examples


def test_labels_keep_their_type_and_a_new_one_is_appended():
    model = base("plain").without([])
    rows = blobs(3, seed=3)[0]
    model.learn(rows, ["1", 7.0, "cat"])
    assert model.classes == (0, 1, 2, 7, "cat")
    assert model.predict(rows).tolist() == [1, 7, "cat"]
    assert base("plain").classes == (0, 1, 2)


@pytest.mark.parametrize(
    ("kind", "bad"),
    [("plain", None), ("plain", [1]), ("plain", " "), ("plain", np.nan), ("regression", "cat")],
)
def test_a_bad_label_names_its_row_and_nothing_is_learned(kind, bad):
    model = base(kind).without([])
    with pytest.raises(CellError, match="row 2"):
        model.learn(blobs(2)[0], [9, bad])
    assert model.digest == base(kind).digest


def test_lessons_that_do_not_fit_are_refused():
    model = base("plain")
    with pytest.raises(DataError, match="one for each of the 2 rows"):
        model.learn(blobs(2)[0], "ab")
    with pytest.raises(DataError, match="this model's embedding"):
        model.after(Lessons(["a"], np.zeros(1), np.zeros((1, 9), np.float32), [1]))


@pytest.mark.parametrize("kind", KINDS)
def test_deleting_any_of_the_bundles_examples_keeps_all_the_others(kind):
    model = base(kind)
    held = [node["example"] for node in model.list_nodes()]
    for gone in [held[0]["id"], held[1]["id"], held[-1]["id"]]:
        smaller = model.without([gone])
        left = [node["example"] for node in smaller.list_nodes()]
        assert sorted(left, key=str) == sorted((e for e in held if e["id"] != gone), key=str)
        assert gone not in smaller.state.memory_ids
        assert len(smaller.predict(blobs(5)[0])) == 5


def test_deleting_a_remembered_row_takes_it_from_the_guard():
    model = trained([[0], [1], [2], [10], [11], [12]], list("aaabbb"), guard=True)
    memory = model.state.memory
    smaller = model.without(model.state.memory_ids[:1]).state.memory
    np.testing.assert_array_equal(smaller.vectors, memory.vectors[1:])


def test_a_model_without_any_example_says_so_and_can_be_taught_again():
    model, rows = base("forest").without(base("forest").example_ids), blobs(2)[0]
    with pytest.raises(UnsupportedError, match="deleted"):
        model.predict(rows)
    assert [each["predicted"] for each in model.learn(rows, [2, 0])] == [None, None]
    assert model.predict(rows).tolist() == [2, 0]


def test_keep_all_does_not_double_an_example_that_the_bundle_holds():
    model = base("keep all").without([])
    node = model.list_nodes(5, 6)[0]
    assert not model.learn([node["example"]["row"]], [node["label"]])[0]["inserted"]
    row = blobs(1, seed=9)[0]
    assert model.learn(row, model.predict(row))[0]["inserted"]


def test_readers_see_whole_batches_while_a_writer_appends():
    model, rows = base("guarded").without([]), blobs(50, seed=4)[0]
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
