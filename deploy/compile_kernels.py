"""Fill numba's cache by using every model in a folder, so that a container compiles nothing."""

import sys
from pathlib import Path

import softwood
from softwood.boundary.model import BoundaryModel
from softwood_service.models.catalog import list_models


def exercise(model: softwood.Model) -> None:
    rows = model.sample_rows(2)
    predictions = model.predict(rows)
    model.explain(rows)
    if isinstance(model, BoundaryModel):
        model.without([min(model.example_ids)])
        model.learn(rows, predictions[::-1])


if __name__ == "__main__":
    for versions in list_models(Path(sys.argv[1])).values():
        exercise(softwood.load(versions[max(versions)]))
