import json
import pickle

import numpy as np
import pytest
from pydantic import TypeAdapter

import softwood
from boundaries import bars, blobs, dataset, lessons, trained
from softwood.errors import SettingError, UnsupportedError
from softwood.explain.boundary import BoundaryExplanation

X, Y = blobs(600)
QUERIES = blobs(60, seed=1)[0]


@pytest.mark.parametrize("settings", [{}, {"max_children": 2}, {"trees": 5}])
def test_the_predicted_class_ranks_first_and_none_is_impossible(settings):
    model, rows = trained(X, Y, **settings), np.concatenate([QUERIES, X, QUERIES * 1e6])
    shares = model.predict_proba(rows)
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)
    assert (shares > 0).all()
    assert (np.diff(np.sort(shares)[:, -2:]) > 0).all()
    np.testing.assert_array_equal(shares.argmax(axis=1), model.predict(rows))


def test_probabilities_are_calibrated_and_unusualness_is_a_percentile():
    model = trained(*blobs(3000), validation=dataset(*blobs(2000, seed=1)), trees=5)
    rows, truth = blobs(4000, seed=2)
    accuracy = np.mean(model.predict(rows) == truth)
    assert model.predict_proba(rows).max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)
    quartiles = np.percentile(model.unusualness(rows), [25, 50, 75])
    assert quartiles == pytest.approx([25, 50, 75], abs=4)
    assert model.unusualness([[-9, -9, -9, 9]])[0] == 100


@pytest.mark.parametrize("most", [3, 50])
def test_a_path_runs_from_the_root_with_the_softmax_of_each_step(most):
    model = trained(X, Y, max_children=most)
    nodes = model.list_nodes()
    vectors = model.transform([node["example"]["row"] for node in nodes])
    for query, explanation in zip(model.transform(QUERIES), model.explain(QUERIES), strict=True):
        steps = explanation["paths"][0]["steps"]
        distances = np.linalg.norm(vectors - query, axis=1)
        weights = np.exp(-distances.astype(float) / model.details.temperature)
        assert (steps[0]["node"], steps[0]["probability"]) == (0, 1)
        for step in steps[1:]:
            parent = nodes[step["node"]]["parent"]
            children = [node["node"] for node in nodes if node["parent"] == parent]
            total = weights[children].sum() + weights[parent] * (len(children) < most)
            assert step["probability"] == pytest.approx(weights[step["node"]] / total, rel=1e-3)
            assert step["distance"] == pytest.approx(distances[step["node"]], rel=1e-5)
        assert explanation["nearest"] == steps[-1:]
        assert steps[-1]["label"] == explanation["prediction"]
        assert explanation["prediction"] not in [each["label"] for each in explanation["rivals"]]


def test_a_forests_answer_follows_from_its_nearest_nodes():
    model = trained(X, np.stack([X[:, 0], X[:, 1] * 10], axis=1), trees=4)
    for explanation in model.explain(QUERIES, top=2):
        TypeAdapter(BoundaryExplanation).validate_json(json.dumps(explanation), strict=True)
        labels, distances = (
            [s[key] for s in explanation["nearest"]] for key in ("label", "distance")
        )
        mean = np.average(labels, axis=0, weights=1 / np.array(distances))
        assert explanation["prediction"] == pytest.approx(mean, rel=1e-4)
        assert (len(labels), len(explanation["paths"])) == (4, 2)


def test_a_target_is_the_first_rival():
    model = trained(X, Y)
    for target in (1, 2):
        assert model.explain([[5, 0, 0, 0]], target)[0]["rivals"][0]["label"] == target
    with pytest.raises(SettingError, match="no class 9"):
        model.explain(QUERIES, 9)


@pytest.mark.parametrize(("x", "y", "shown"), [(X, Y, "x3"), (*bars(40), "####")])
def test_the_words_show_the_row_beside_its_example(x, y, shown):
    model = trained(x, np.array(["tab\there", "b", "c"])[y], trees=3)
    text = str(model.explain(x[:1])[0])
    assert all(each in text for each in ["prediction: ", "the example", "out of 3 trees", shown])
    assert "\t" not in text


@pytest.mark.parametrize("trees", [1, 3])
def test_a_search_as_broad_as_the_tree_is_exact_and_counts_repeated_rows(trees):
    x = np.concatenate([X, X[:50]])
    model = trained(x, np.concatenate([Y, Y[:50]]), keep_all=True, trees=trees)
    assert model.nodes == trees * len(x)
    apart = np.linalg.norm(model.transform(QUERIES)[:, None] - model.transform(x), axis=2)
    exact = np.sort(apart)[:, :7]
    found = [[n["distance"] for n in row] for row in model.neighbours(QUERIES, 7, breadth=len(x))]
    np.testing.assert_allclose(found, exact, rtol=1e-5)
    quick = [[n["distance"] for n in row] for row in model.neighbours(QUERIES, 7, 100)]
    assert np.mean(quick <= exact[:, -1:] * 1.0001) > 0.9
    assert len(model.neighbours(QUERIES[:1], 10**30)[0]) == len(x)


@pytest.mark.parametrize("k", [0, -1, 2.5, "3"])
def test_neighbours_need_a_count(k):
    with pytest.raises(SettingError, match="k must be"):
        trained(X, Y).neighbours(QUERIES, k)


def test_cosine_takes_vectors_as_they_are_and_ignores_their_length():
    x = X * [1, 10, 0.1, 1] + 3
    model = trained(x, Y, metric="cosine", keep_all=True)
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    np.testing.assert_allclose(model.transform(x * 1000), unit, atol=1e-6)
    found = model.neighbours(x[:1] / 50, 2, breadth=600)[0]
    assert found[1]["distance"] == pytest.approx(np.sort(1 - unit @ unit[0])[1], rel=1e-3)


@pytest.mark.parametrize(
    ("x", "y", "settings"),
    [
        (X, Y, {"trees": 2}),
        (X, Y, {"guard": False}),
        (X, Y * 1.5, {}),
        (*bars(40), {}),
        (X, Y, {"embedding": "mlp", "epochs": 1, "examples": False}),
    ],
)
def test_what_was_learned_is_saved_as_the_next_version(x, y, settings, tmp_path):
    model, rows = trained(x, y, **settings), x[:6] * 0.77
    model.save(tmp_path)
    model.learn(rows, [7, 8, 9] * 2)
    model.learn(rows[:1], [9])
    assert model.save(tmp_path) == tmp_path / "2"
    for again in (softwood.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert (again.digest, again.list_nodes()) == (model.digest, model.list_nodes())
        assert again.predict(rows).tolist() == [9, 8, 9, 7, 8, 9]
    assert softwood.load(tmp_path / "1").digest != model.digest
    assert ("row" in model.list_nodes(-1)[0]["example"]) == settings.get("examples", True)


def test_lessons_from_a_store_carry_ids_alone_and_are_not_saved(tmp_path):
    model = trained(X, Y)
    model = model.apply(lessons(model, QUERIES[:1], ["new"]))
    assert model.explain(QUERIES[:1])[0]["nearest"][0]["example"] == {"id": "t0"}
    with pytest.raises(UnsupportedError, match="store"):
        model.save(tmp_path)


def test_no_rows_get_no_answers():
    model, none = trained(X, Y), np.empty((0, 4))
    assert model.predict_proba(none).shape == (0, 3)
    assert model.explain(none) == model.neighbours(none) == model.learn(none, []) == []
