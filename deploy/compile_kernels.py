"""Fill numba's cache by using every model in a folder, so that a container compiles nothing."""

import sys
from pathlib import Path

import softwood
from softwood.boundary.model import BoundaryModel
from softwood.lessons.state import Delete
from softwood.loading import open_bundle, warm_up
from softwood_service.repository import list_models
from softwood_training.cli.new import blank_bundle, vector_schema


def exercise(model: softwood.Model) -> None:
    warm_up(model)
    rows = model.sample_rows(2)
    predictions = model.predict(rows)
    model.explain(rows)
    if isinstance(model, BoundaryModel):
        model.neighbours(rows)
        model.apply(Delete([min(model.example_ids)])).predict(rows)
    model.learn(rows, predictions[::-1])
    model.explain(rows)
    model.suspects()


if __name__ == "__main__":
    for versions in list_models(Path(sys.argv[1])).values():
        exercise(softwood.load(versions[max(versions)]))
    # As from `softwood new`, which measures by cosine.
    new = open_bundle(blank_bundle(vector_schema(2), "label"))
    new.learn([[1, 0], [0, 1]], ["a", "b"])
    new.explain([[1, 1]])
    new.neighbours([[1, 1]])
