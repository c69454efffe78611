"""Record what a release wrote and offered. Run it once, with that release installed:

    PYTHONPATH=tests/support python tests/released/record.py tests/released/NAME

Never record a folder again: later code must keep passing against it as it is.
"""

import json
import pickle
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import examples
import softwood_training
import surface
from server import Server

SMALL = {
    "SoftForest": {"trees": 4, "depth": 2, "epochs": 20},
    "BoundaryTree": {"width": 8, "dimensions": 3, "epochs": 20},
}


def record_estimators(folder):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"a": random.normal(size=90), "b": random.choice(["u", "v"], 90)})
    targets = {"Classifier": np.where(X["a"] > 0, "up", "down"), "Regressor": 3 * X["a"]}
    expected = {}
    for kind, settings in SMALL.items():
        for task, y in targets.items():
            fitted = getattr(softwood_training, kind + task)(**settings).fit(X, y)
            (folder / f"{kind}{task}.pickle").write_bytes(pickle.dumps(fitted))
            expected[kind + task] = fitted.predict(X[:5]).tolist()
    return {"rows": X[:5].to_dict("list"), "predictions": expected}


def record_store(folder):
    """Lessons for the `moons` example: a new class, a row taught twice, and a deletion."""
    examples.publish(folder / "models", "moons")
    lessons = [
        {"id": "star", "row": {"x": 2.5, "y": 1.5}, "label": "star", "source": "desk"},
        {"id": "first", "row": [0.0, 1.0], "label": "lower"},
        {"id": "gone", "row": [1.0, -0.5], "label": "upper"},
        {"id": "second", "row": {"x": 0.0, "y": 1.0, "note": "kept"}, "label": "star"},
    ]
    with Server(folder / "models") as server:
        path = "/v1/models/moons/examples"
        for batch in (lessons[:3], lessons[3:]):
            server.client.post(path, json={"examples": batch}).raise_for_status()
        server.client.delete(f"{path}/gone").raise_for_status()
        listed = server.client.get(path).json()["examples"]
        with (
            closing(sqlite3.connect(server.flags["state"])) as store,
            closing(sqlite3.connect(folder / "store.sqlite")) as copy,
        ):
            store.backup(copy)
    return {"revision": 3, "examples": listed}


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    with Server(examples.FOLDER) as server:
        served = {
            "routes": surface.routes(server.client),
            "keys": surface.reply_keys(server.client),
        }
    recorded = {
        "flags": surface.flags(),
        "signatures": surface.signatures(),
        **served,
        "estimators": record_estimators(folder),
        "store": record_store(folder),
    }
    (folder / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")
