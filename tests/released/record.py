"""Record what a release wrote and offered. Run it once, with that release installed:

    PYTHONPATH=tests/support python tests/released/record.py tests/released/NAME

Never record a folder again: later code must keep passing against it as it is.
"""

import base64
import json
import pickle
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import encoders
import examples
import softwood
import softwood_training
import surface
from server import Server

SMALL = {
    "SoftForest": {"trees": 4, "depth": 2, "epochs": 20, "effort": "quick"},
    "BoundaryTree": {"width": 8, "dimensions": 3, "epochs": 20, "effort": "quick"},
}


def fitted_estimators(scratch):
    """Yields a name, an estimator and its rows, for each kind and each type of input."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({"a": random.normal(size=90), "b": random.choice(["u", "v"], 90)})
    classes = np.where(X["a"] > 0, "up", "down")
    texts, topics = encoders.tickets(30)
    photos, colours = encoders.photos(30)
    photos = [base64.b64encode(each).decode() for each in photos]
    pixels = random.integers(0, 16, (40, 4, 4))
    text = {"text": "text", "encoder": str(encoders.tiny_text_encoder(scratch / "text", width=16))}
    photo = {"encoder": str(encoders.tiny_photo_encoder(scratch / "photo"))}
    cases = {
        "Classifier": (X, classes, {}),
        "Regressor": (X, 3 * X["a"], {}),
        "Classifier-taught": (X, classes, {}),
        "Classifier-text": (texts, topics, text),
        "Classifier-photo": (photos, colours, photo),
        "Classifier-pixels": (pixels, pixels[:, 0, 0] > 7, {}),
    }
    own = {
        "SoftForest": {"Classifier-threshold": (X, classes, {"threshold": 0.1})},
        "BoundaryTree": {"Classifier-unguarded": (X, classes, {"guard": False})},
    }
    for kind, settings in SMALL.items():
        for name, (rows, labels, more) in (cases | own[kind]).items():
            task, _, variant = name.partition("-")
            estimator = getattr(softwood_training, kind + task)(**settings, **more)
            estimator.fit(rows, labels)
            if variant in ("taught", "text", "unguarded"):
                estimator.partial_fit(rows[:1], ["new"])
            yield kind + name, estimator, rows[:3]


def record_pickles(folder):
    """One pickle holds them all, so that each encoder is stored once."""
    objects, expected = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, estimator, rows in fitted_estimators(Path(scratch)):
            is_frame = isinstance(rows, pd.DataFrame)
            objects[name] = estimator
            expected[name] = {
                "rows": rows.to_dict("list") if is_frame else np.asarray(rows).tolist(),
                "predictions": estimator.predict(rows).tolist(),
                "parameters": estimator.get_params(),
                "checksum": estimator.bundle_.checksum,
            }
            if hasattr(estimator, "predict_proba"):
                expected[name]["probabilities"] = estimator.predict_proba(rows).tolist()
            if name.endswith(("taught", "Regressor")):
                model = softwood.load(estimator.save(Path(scratch, name)), threads=1)
                objects[f"{name}-model"] = model
                expected[f"{name}-model"] = {
                    "rows": expected[name]["rows"],
                    "predictions": model.predict(rows).tolist(),
                    "checksum": model.snapshot().checksum,
                }
    (folder / "all.pickle").write_bytes(pickle.dumps(objects))
    return expected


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
        "pickles": record_pickles(folder),
        "store": record_store(folder),
    }
    (folder / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")
