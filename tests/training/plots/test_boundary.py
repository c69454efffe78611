import io

import numpy as np
import pandas as pd
import pytest

from boundaries import bars, blobs, dataset, trained
from softwood import DataWarning
from softwood.errors import SettingError, UnsupportedError
from softwood_training import BoundaryTreeClassifier
from softwood_training.plots import boundary
from softwood_training.plots.style import styled

X, Y = blobs(60, columns=2, classes=2)
PRIVATE = {"embedding": "mlp", "epochs": 2, "width": 8, "examples": False}


def drawn(figure):
    with styled():
        figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure.axes[0]


@pytest.mark.parametrize(
    ("x", "y", "settings"),
    [(X, Y, {}), (X, X, {"trees": 2}), (*bars(30), {}), (*bars(30), PRIVATE), (X, Y, PRIVATE)],
)
def test_a_tree_shows_every_node_and_a_path_every_step(x, y, settings):
    model = trained(x, y, **settings)
    values = model.schema.parse(x[:1] * 0.9)
    count = sum(node["tree"] == 0 for node in model.list_nodes())
    pictures = bool(model.schema.image) and settings is not PRIVATE
    axes = drawn(boundary.tree(model, values[0]))
    assert (len(axes.texts), len(axes.lines), len(axes.images)) == (
        count,
        count - 1,
        count * pictures,
    )
    steps = model.explain(values)[0]["paths"][0]["steps"]
    notes = [text.get_text() for text in drawn(boundary.path(model, values[0])).texts]
    assert sum(note.startswith("distance") for note in notes) == len(steps)


def test_a_large_tree_is_cut_and_says_so():
    model = trained(*blobs(500), keep_all=True)
    assert boundary.tree(model).get_suptitle() == "Tree 0: 60 of 500"
    with pytest.raises(SettingError, match="no tree 1"):
        boundary.tree(model, index=1)


@pytest.mark.parametrize("y", [Y, X[:, 0]])
def test_the_embedding_shows_rows_and_examples(y):
    model = trained(X, y, guard=True)
    points = drawn(boundary.embedding(model)).collections[0].get_offsets()
    assert len(points) == len(X)  # the examples are among the remembered rows


def test_before_and_after_needs_two_columns():
    model = trained(X, Y, embedding="mlp", epochs=2, width=8)
    figure = boundary.learning(model, dataset(X, Y))
    assert drawn(figure).get_title().startswith("Before learning")
    with pytest.raises(UnsupportedError, match="two numeric columns"):
        boundary.learning(trained(*blobs(30)), dataset(*blobs(30)))


def test_an_unseen_category_is_not_shown_as_missing():
    rows = pd.DataFrame({"shop": ["north", "south"] * 10, "spend": np.arange(20.0)})
    model = BoundaryTreeClassifier(embedding="none").fit(rows, rows.shop == "north").model_
    with pytest.warns(DataWarning):
        [explanation] = model.explain([["east", 3]])
    figure = boundary.path(model, model.schema.parse([["east", 3]])[0])

    for shown in str(explanation), figure.axes[0].texts[0].get_text():
        assert "(unseen" in shown and "missing" not in shown
