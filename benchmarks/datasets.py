"""The public data sets that the benchmarks use, read from `--data DIR`.

`DIR/NAME/` holds `train.csv` and `test.csv` with the target last, or `train.npz` and `test.npz`.
"""

from pathlib import Path

import numpy as np
import pandas as pd

TABLES = ["letter", "pendigits", "satimage", "dna", "adult", "california_housing"]
REGRESSION = {"california_housing"}


def table(folder: Path, name: str, part: str) -> tuple[pd.DataFrame, pd.Series]:
    frame = pd.read_csv(folder / name / f"{part}.csv", na_values="?")
    return frame.iloc[:, :-1], frame.iloc[:, -1]


def images(folder: Path, name: str, part: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(folder / name / f"{part}.npz") as arrays:
        return arrays["x"], arrays["y"]
