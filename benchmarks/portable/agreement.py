"""Does an exported file answer as its model does, in Python's ONNX Runtime and in Node's?

python -m benchmarks.portable.agreement --data DIR [--train N] [--test N] [--node]

For --node, `npm install onnxruntime-node`, and point NODE_PATH at its node_modules.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import orjson
from threadpoolctl import threadpool_limits

import softwood_training as training
from benchmarks import datasets, report
from softwood_training.export.standalone import standalone

TABLES = [*datasets.TABLES, "penguins", "energy", "elec"]
QUICK = {
    "SoftForest": {"trees": 16, "depth": 4, "epochs": 5, "sparsity": 1.0, "bins": True},
    "BoundaryTree": {"epochs": 2, "trees": 5},
}


def feeds(model, X):
    def cells(column):
        given = X[column.name]
        return (
            given.fillna("").astype(str).astype(object)
            if column.categories
            else given.astype(float)
        )

    return {column.name: cells(column).to_numpy()[:, None] for column in model.schema.columns}


def in_python(file, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def in_node(file, inputs):
    listed = {
        name: {
            "type": "string" if each.dtype == object else "float64",
            "cells": each[:, 0].tolist(),
        }
        for name, each in inputs.items()
    }
    (given := file.with_suffix(".json")).write_bytes(orjson.dumps(listed))
    command = ["node", Path(__file__).with_name("run.js"), file, given]
    return orjson.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def misses(model, X, outputs):
    """Labels that differ, and the largest difference: of a probability, or relative to a value."""
    if not model.classes:
        values = model.predict(X).ravel()
        return "", f"{np.abs(np.ravel(outputs['value']) / values - 1).max():.0e}"
    labels = np.sum(np.array(outputs["label"], dtype=object) != model.predict(X))
    gaps = np.abs(np.ravel(outputs["probabilities"]) - model.predict_proba(X).ravel())
    return labels, f"{gaps.max():.0e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--train", type=int, default=1500, help="rows to train each model on")
    parser.add_argument("--test", type=int, default=2000, help="rows to compare on")
    parser.add_argument("--node", action="store_true")
    options = parser.parse_args()
    runtimes = {"Python": in_python} | ({"Node": in_node} if options.node else {})
    rows = []
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        for name in TABLES:
            (train, y), (X, _) = (datasets.table(options.data, name, p) for p in ("train", "test"))
            train, X = train.sample(frac=1, random_state=0)[: options.train], X[: options.test]
            task = "Regressor" if name in (*datasets.REGRESSION, "energy") else "Classifier"
            for kind, settings in QUICK.items():
                model = getattr(training, kind + task)(**settings).fit(train, y[train.index]).model_
                (file := Path(folder) / "model.onnx").write_bytes(
                    standalone(model).SerializeToString()
                )
                found = [misses(model, X, run(file, feeds(model, X))) for run in runtimes.values()]
                rows.append([name, model.kind, f"{len(X):,}", *np.ravel(found)])
    measures = [f"{name}: {what}" for name in runtimes for what in ("other labels", "difference")]
    report.table(["table", "model", "rows", *measures], rows)


if __name__ == "__main__":
    main()
