"""The fused kernel against the encoder and the ONNX graph."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from softwood.bundle import GRAPH
from softwood.loading import open_bundle
from softwood.runtime import Graph
from softwood_training import SoftForestClassifier, SoftForestRegressor
from softwood_training.forest.pruning import pruned


def table(rows=400):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": random.normal(size=rows),
            "far": 1.7e9 + random.integers(50, size=rows),
            "flag": random.random(rows) < 0.2,
            "colour": random.choice(["red", "green", "blue", None], rows),
            "shop": [f"s{each}" for each in random.integers(60, size=rows)],
            "years": random.uniform(0.5, 2, rows),
        }
    )
    score = (frame.x > 0.3) * 2 + frame.flag + (frame.colour == "red") + frame.far % 50 / 25
    return frame.assign(x=frame.x.mask(random.random(rows) < 0.1)), score.to_numpy(float)


@cache
def fitted(name):
    (frame, score), small = table(), {"sparsity": 0.5, "epochs": 10, "bins": True}
    if name.endswith("classes"):
        labels = pd.qcut(score, int(name.split()[0]), labels=False)
        return SoftForestClassifier(trees=20, depth=3, **small).fit(frame, labels).bundle_
    if name == "counts":
        model = SoftForestRegressor(trees=3, depth=6, loss="poisson", exposure="years", **small)
        return model.fit(frame, score.round()).bundle_
    if name == "pruned":
        return pruned(fitted("two targets"), 0.3)
    model = SoftForestRegressor(trees=9, depth=4, **small)
    return model.fit(frame, np.c_[score, 1e9 - score]).bundle_


@pytest.mark.parametrize("name", ["2 classes", "19 classes", "counts", "two targets", "pruned"])
def test_the_kernel_equals_the_graph_and_no_batch_changes_a_row(name):
    model, random = open_bundle(fitted(name), threads=2), np.random.default_rng(1)
    values = random.permuted(np.tile(model.schema.parse(table()[0]), (25, 1)), axis=0)
    for at, column in enumerate(model.schema.columns):
        odd = [np.nan, -1] if column.categories else [np.nan, 0, -1e300, 1e300, column.high + 1]
        values[random.integers(len(values), size=500), at] = random.choice(odd, 500)
    graphs = model.graphs
    fused = graphs.kernel(values)
    assert_allclose(
        fused, Graph(model.bundle.graphs[GRAPH], 1)(model.encoder(values))[0], rtol=1e-4, atol=2e-5
    )
    assert_array_equal(fused[:99], np.vstack([graphs.kernel(row[None]) for row in values[:99]]))
    routing = graphs.route(values)
    raw, gates = Graph(model.bundle.graphs[GRAPH], 1)(routing.features, "raw", "gates")
    assert_allclose(routing.raw, raw, rtol=1e-4, atol=1e-4)
    assert_allclose(routing.gates, gates, atol=1e-4)
    assert_array_equal(graphs.raw(values), routing.raw)
    assert graphs.kernel(values[:0]).shape == (0, fused.shape[1])


def test_the_graph_answers_where_the_kernel_cannot():
    frame, score = table()
    dated = frame.assign(day=pd.date_range("2020-01-01", periods=len(frame)))
    model = SoftForestRegressor(trees=2, depth=2, epochs=5, sparsity=0, bins=False)
    assert model.fit(dated, score).model_.graphs.kernel is None
    assert model.predict(dated).shape == score.shape


def test_every_code_outside_the_trained_ones_is_an_unseen_category():
    model = open_bundle(fitted("2 classes"))
    for at, column in enumerate(model.schema.columns):
        if column.name in ("colour", "shop"):
            values = model.schema.typical()[None].repeat(6, axis=0)
            values[:, at] = [0, -1, -1.3, -7, len(column.categories), 1e9]
            known, *unseen = model.graphs.kernel(values).tolist()
            assert unseen == [unseen[0]] * 5 and known != unseen[0]
