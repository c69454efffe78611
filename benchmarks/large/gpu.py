"""Both kinds of model on a GPU and on the same machine's processors, beside XGBoost on each.

python -m benchmarks.large.gpu --data DIR [--cases letter usps synthetic]
"""

import argparse
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

from benchmarks import datasets, report
from benchmarks.large import synthetic
from softwood_training import BoundaryTreeClassifier, SoftForestClassifier

CASES = {"letter": {}, "usps": {"embedding": "cnn", "shift": 1}, "synthetic": {"effort": "quick"}}
"""With softwood's settings."""


def parts(case: str, data: Path) -> list[tuple]:
    """Rows and labels, to train and to test on."""
    if case == "synthetic":
        tables = [synthetic.table(*each)[synthetic.NARROW] for each in [(10**6, 1), (10**5, 3)]]
        return [(each, each.pop("label")) for each in tables]
    read = datasets.images if case == "usps" else datasets.table
    return [read(data, case, part) for part in ("train", "test")]


def measure(case: str, data: Path, devices: list[str]) -> Iterator[list[str]]:
    (rows, labels), (test, truth) = parts(case, data)
    classes, codes = np.unique(labels, return_inverse=True)
    for name, device in product(("forest", "boundary", "XGBoost"), devices):
        given = rows, test
        if name == "XGBoost":
            model = xgboost.XGBClassifier(device=device, enable_categorical=True)
            given = [x if isinstance(x, pd.DataFrame) else x.reshape(len(x), -1) for x in given]
        else:
            kind = SoftForestClassifier if name == "forest" else BoundaryTreeClassifier
            model = kind(device=device, **CASES[case])
        start = time.perf_counter()
        model.fit(given[0], codes)
        seconds = time.perf_counter() - start
        error = np.mean(classes[model.predict(given[1])] != truth)
        yield [case, name, device, f"{seconds:.1f}", f"{error:.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--devices", nargs="+", default=["cuda", "cpu"])
    options = parser.parse_args()
    # So that the first case does not pay for compiling kernels and waking the GPU.
    rows, labels = np.random.default_rng(0).normal(size=(300, 4)), np.arange(300) % 3
    for device in options.devices:
        SoftForestClassifier(device=device, effort="quick").fit(rows, labels)
        BoundaryTreeClassifier(device=device, epochs=2).fit(rows, labels)
        xgboost.XGBClassifier(device=device).fit(rows, labels)
    lines = (
        line for case in options.cases for line in measure(case, options.data, options.devices)
    )
    report.table(["data", "model", "device", "seconds", "test error"], lines)


if __name__ == "__main__":
    main()
