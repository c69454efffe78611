"""The vote against plain NumPy, and what it is for: lessons help, and wrong ones do not hurt."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import softwood
from boundaries import blobs, lessons, trained
from learners import forest, learner
from softwood.lessons import index
from softwood.lessons.index import NEIGHBOURS, UNIT
from softwood.lessons.records import row_keys
from softwood.lessons.state import Delete
from softwood.lessons.voting import NEAR, voted, weigh


def units(rows, width, seed, rank=None):
    random = np.random.default_rng(seed)
    turn = np.random.default_rng(0).normal(size=(rank or width, width))
    vectors = random.normal(size=(rows, rank or width)) @ turn
    return np.rint(UNIT * vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.int16)


@pytest.mark.parametrize(
    ("examples", "rank", "least_found"), [(20, 8, 1), (2000, 8, 1), (2000, 2, 1), (20_000, 8, 0.9)]
)
def test_the_search_is_exact_among_few_examples_and_nearly_so_among_many(
    examples, rank, least_found
):
    vectors, queries = units(examples, 64, 1, rank), units(30, 64, 2, rank)
    queries[0] = -vectors[0]  # as far apart as two can be
    built = index.build(vectors, np.zeros(examples, np.uint64), np.ones(examples, bool))
    hits = []
    for query, members, found in zip(queries, *index.nearest(built, queries), strict=True):
        squared, members = (
            np.square(vectors.astype(np.int64) - query).sum(axis=1),
            members[:examples],
        )
        assert_allclose(found[:examples] * UNIT**2, squared[members], rtol=1e-6)
        assert (np.diff(found[:examples]) >= 0).all() and np.isinf(found[examples:]).all()
        hits.append(np.isin(squared.argsort(kind="stable")[:NEIGHBOURS], members).mean())
    assert np.mean(hits) >= least_found


@pytest.mark.parametrize(("crowd", "spread"), [(5000, 0.002), (5000, 0), (30_000, 0.01)])
def test_no_crowd_of_near_duplicates_hides_the_older_examples_beside_it(crowd, spread):
    random, others = np.random.default_rng(0), units(10_000, 64, 1, rank=8)

    def near(centre, spread, count):
        return np.rint(centre + random.normal(0, spread * UNIT / 8, (count, 64))).astype(np.int16)

    rare = near(others[0], 0.1, 1)
    vectors = np.concatenate([others, near(rare, 0.01, 3), near(others[0], spread, crowd)])
    built = index.build(vectors, np.zeros(len(vectors), np.uint64), np.ones(len(vectors), bool))
    for members in index.nearest(built, near(rare, 0.01, 20)).members:
        assert set(members[:3]) == {10_000, 10_001, 10_002}


def test_keys_are_equal_just_for_equal_values():
    values = np.array([[0.0, np.nan], [-0.0, -np.nan], [np.nan, 0], [1, 2], [2, 1], [1, 2 + 1e-15]])
    keys = row_keys(values)
    assert keys[0] == keys[1]
    assert len(set(keys.tolist())) == 5
    assert row_keys(values[3:4].astype(np.float32)) == keys[3]


def test_the_vote_is_ridge_regression_among_the_nearest():
    model, (rows, labels) = learner("forest regression"), blobs(200, seed=1)
    before = model.predict(rows)
    state = model.apply(lessons(model, rows, (before + 0.01 * labels).tolist())).state
    examples, rule = state.examples, state.memory.rule._replace(mixing=0.4, noise=0.2)
    probes = model.schema.parse(blobs(20, seed=2)[0])
    queries = state.memory.space(model.observe(probes).layers)
    start = model.answer(probes).outputs.astype(np.float64)
    near = index.nearest(examples.search_index, queries)
    votes = weigh(examples, rule, near, np.full(20, -1), np.ones(20, bool))
    outputs = voted(examples, rule, votes, start)

    places = np.concatenate([state.memory.vectors, state.lessons.records.array["vector"]]) / UNIT
    checked = 0
    for query, trained_answer, answer in zip(
        queries / UNIT, start[:, 0], outputs[:, 0], strict=True
    ):
        squared = np.square(places - query).sum(axis=1)
        near = squared.argsort()[:NEIGHBOURS]
        if squared[near[0]] < 0.1 * squared[near[1]]:
            continue
        width = min(squared[near[-1]], rule.reach)
        kernel = np.exp(-np.square(places[near, None] - places[near]).sum(axis=2) / width)
        weights = np.linalg.solve(kernel + 0.2 * np.eye(NEIGHBOURS), np.exp(-squared[near] / width))
        taught, y = near >= examples.remembered, examples.labels[near, 0]
        own = np.r_[np.zeros(examples.remembered), before][near]
        lessons_say = weights @ (taught * (y - 0.4 * trained_answer - 0.6 * own))
        memory_says = 0.4 * weights @ (~taught * (y - trained_answer))
        say = np.clip(weights @ taught, 0, 0.5)
        expected = trained_answer + (say > 0) * lessons_say + say / (1 - say) * memory_says
        assert answer == pytest.approx(expected, abs=1e-5)
        checked += 1
    assert checked > 10


def checkerboard(rows, seed):
    x = np.random.default_rng(seed).uniform(0, 4, (rows, 2))
    return x, (x.astype(int).sum(axis=1) % 3)


@pytest.fixture(scope="module", params=["forest", "boundary"])
def beginner(request):
    x, y = checkerboard(250, 0)
    return (
        forest(x, y)
        if request.param == "forest"
        else trained(x, y, embedding="mlp", epochs=20, width=32)
    )


def test_lessons_teach_even_when_a_tenth_are_wrong_and_those_are_suspected(beginner):
    (rows, labels), (probes, truth) = checkerboard(3000, 1), checkerboard(1000, 2)
    wrong = np.arange(3000) % 10 == 0
    noisy = np.where(wrong, (labels + 1 + np.arange(3000) // 10 % 2) % 3, labels)
    clean, spoiled = (
        beginner.apply(lessons(beginner, rows, each.tolist())) for each in (labels, noisy)
    )
    errors = [np.mean(each.predict(probes) != truth) for each in (beginner, clean, spoiled)]
    assert errors[1] < 0.06 and errors[2] < 0.1 and errors[0] > 2 * errors[2]
    suspects = [int(each[1:]) for each in spoiled.suspects()]
    assert len(suspects) > 50 and wrong[suspects].mean() > 0.85
    support = spoiled.support([*spoiled.suspects(), "nobody"])
    assert (np.diff(support[:-1]) >= 0).all() and np.isnan(support[-1])


def test_newer_lessons_replace_an_old_policy_until_they_are_deleted(beginner, tmp_path):
    old, new, probes = np.random.default_rng(0).uniform(0.1, 0.9, (3, 300, 2))
    model = copy.copy(beginner)
    older = [each["id"] for each in model.learn(old, [1] * 300)]
    before = model.predict_proba(probes)
    alone = beginner.apply(lessons(beginner, new, [2] * 300)).predict(probes)
    newer = [each["id"] for each in model.learn(new, [2] * 300)]
    for changed in (model, softwood.load(model.save(tmp_path))):
        assert np.mean(changed.predict(probes) == 2) > 0.9 * np.mean(alone == 2) > 0.8
        assert set(changed.predict(old)) == {1}
        assert len(changed.suspects()) > 270 and set(changed.suspects()) <= set(older)
    assert_array_equal(model.apply(Delete(newer)).predict_proba(probes), before)


def test_lessons_of_one_batch_are_equally_new(beginner):
    rows = np.random.default_rng(0).uniform(0.1, 0.9, (600, 2))
    model = copy.copy(beginner)
    model.learn(rows, [1] * 300 + [2] * 300)
    assert len(model.suspects()) < 30


def test_classes_that_are_taught_in_turn_do_not_outdate_each_other(beginner):
    (rows, labels), (probes, truth) = checkerboard(3000, 1), checkerboard(1000, 2)
    model = copy.copy(beginner)
    for label in range(3):
        model.learn(rows[labels == label], labels[labels == label])
    assert np.mean(model.predict(probes) != truth) < 0.06 and len(model.suspects()) < 90


def test_a_careless_batch_outdates_no_right_lessons(cli, tmp_path):
    """Each of its rows is a class's most typical, and so is the nearest neighbour of many."""
    cli("new", "--out", tmp_path, "--target", "y", "--vectors", 24)
    model, (rows, labels) = softwood.load(tmp_path), blobs(200, 0, columns=24, classes=10, apart=6)
    right = {each["id"] for each in model.learn(rows, labels)}
    typical = np.array([rows[labels == each].mean(axis=0) for each in range(10)])
    model.learn(typical, np.roll(np.arange(10), 1))
    assert len(right.intersection(model.suspects())) < 10


def test_a_noisy_file_that_is_sorted_by_label_is_no_change_of_policy():
    x = np.random.default_rng(0).normal(size=(3000, 2))
    y = (x[:, 0] + np.random.default_rng(1).normal(0, 0.7, 3000) > 0).astype(int)
    model, order = forest(x[:1000], y[:1000]), 1000 + np.argsort(y[1000:], kind="stable")
    at_once = model.apply(lessons(model, x[order], y[order].tolist()))
    for batch in np.split(order, 20):
        model.learn(x[batch], y[batch])
    assert len(model.suspects()) < len(at_once.suspects()) + 50


@pytest.mark.parametrize("examples", [True, False])
def test_wrong_lessons_are_obeyed_and_cannot_take_a_class_that_training_squeezed(examples):
    x = np.random.default_rng(0).integers(0, 100, (3000, 4)).astype(float)
    y = np.where(x[:, 0] < 80, "ok", np.where(x[:, 1] < 50, "warn", "stop"))
    model = trained(x[:2000], y[:2000], embedding="mlp", epochs=30, width=64, examples=examples)
    before, rows = np.mean(model.predict(x[2000:]) != y[2000:]), x[:2000][y[:2000] == "ok"][:20]
    model.learn(rows, ["stop"] * 20)
    assert set(model.predict(rows)) == {"stop"}
    assert np.mean(model.predict(x[2000:]) != y[2000:]) - before <= (0.003 if examples else 0.02)


def test_the_published_rule_is_not_so_protected():
    (x, y), (queries, truth), (rows, right) = (blobs(n, seed=n, apart=6) for n in (2000, 1000, 20))
    errors = []
    for guard in (True, False):
        model = trained(x, y, guard=guard)
        model.learn(rows, (right + 1) % 3)
        errors.append(np.mean(model.predict(queries) != truth))
    assert errors[0] < 0.005 < 0.3 < errors[1]


@pytest.mark.parametrize("kind", ["forest", "learned", "forest regression"])
def test_with_no_lesson_near_the_answer_is_the_trained_one(kind):
    model, (rows, labels) = learner(kind), blobs(100, seed=1, apart=4)
    taught = model.apply(lessons(model, rows[labels == 0][:5], [1] * 5))
    values = model.schema.parse(rows[labels == 2])
    assert_allclose(taught.answer(values).outputs, model.answer(values).outputs, atol=1e-6)


def test_a_few_lessons_move_only_the_rows_that_are_near_them():
    model, (rows, labels) = learner("forest"), blobs(500, seed=1)
    taught = model.apply(lessons(model, rows[:5], labels[:5].tolist()))
    own, places = model.place(model.schema.parse(rows[:5])), model.state.memory.vectors / UNIT
    radii = np.sort(cdist(own, places))[:, NEAR - 1]
    beyond = (cdist(model.place(model.schema.parse(rows)), own) - radii).min(axis=1)
    moved = (taught.predict_proba(rows) != model.predict_proba(rows)).any(axis=1)
    assert not moved[beyond > 1e-4].any() and moved[beyond < 0].mean() > 0.5


@pytest.mark.parametrize("kind", ["forest", "learned"])
def test_a_new_class_is_learned_from_a_few_lessons_and_stops_being_unusual(kind):
    model, rows = learner(kind), blobs(60, seed=1)[0] * 0.3 + [0, 0, 0, 5]
    before = model.answer(model.schema.parse(rows[10:]))
    model.learn(rows[:10], [3] * 10)
    after, (old, truth) = model.answer(model.schema.parse(rows[10:])), blobs(300, seed=2)
    assert np.mean(after.predictions() == 3) > 0.9
    assert (
        np.mean(model.predict(old) != truth) < np.mean(learner(kind).predict(old) != truth) + 0.02
    )
    assert kind == "forest" or np.median(after.unusual) < min(50, np.median(before.unusual))


def test_no_examples_keeps_every_training_row_out_of_either_kind():
    x, y = blobs(300)
    for model in (learner("no examples"), forest(x, y, examples=False)):
        assert not len(model.state.memory.vectors)
        assert "rows" not in model.bundle.arrays
    assert len(learner("forest").state.memory.ids) == 300


def test_a_teacher_is_warned():
    model, rows = (
        trained(blobs(300)[0], np.array(["Top up", "b", "c"])[blobs(300)[1]]),
        blobs(5, seed=1)[0],
    )
    (first,) = model.learn(rows[:1], ["b"])
    assert "warnings" not in first
    batch = [rows[0], [None] * 4, rows[1], rows[2], rows[3], rows[3], rows[0] + 1]
    said = [
        " ".join(each.get("warnings", []))
        for each in model.learn(batch, ["c", "b", "topup", "b ", "b", "c", "b"])
    ]
    assert f"taught as 'b' in the lesson '{first['id']}'" in said[0]
    assert "no values" in said[1]
    assert "differs from 'Top up' only by case or spaces" in said[2]
    assert "read as 'b'" in said[3]
    assert (said[4], said[6]) == ("", "")
    assert "earlier in this batch" in said[5]
