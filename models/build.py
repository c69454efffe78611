"""Rebuild the example bundles: `python models/build.py`. Their rows are open data, and public."""

import shutil
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_diabetes, load_digits, make_moons

from softwood_training import BoundaryTreeClassifier, SoftForestClassifier, SoftForestRegressor

HERE = Path(__file__).parent
SHARED = {"public_examples": True, "random_state": 0}


def penguins() -> SoftForestClassifier:
    table = pd.read_csv(HERE / "penguins.csv")
    species = table.pop("species")
    return SoftForestClassifier(**SHARED).fit(table, species)


def diabetes() -> SoftForestRegressor:
    table, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    return SoftForestRegressor(**SHARED).fit(table, progression.rename("progression"))


def digits() -> BoundaryTreeClassifier:
    data = load_digits()
    labels = pd.Series(data.target, name="digit")
    return BoundaryTreeClassifier(width=200, **SHARED).fit(data.images, labels)


def moons() -> BoundaryTreeClassifier:
    points, moon = make_moons(1000, noise=0.1, random_state=0)
    table = pd.DataFrame(points.round(3), columns=["x", "y"])
    labels = pd.Series(moon, name="moon").map({0: "upper", 1: "lower"})
    return BoundaryTreeClassifier(width=64, dimensions=8, **SHARED).fit(table, labels)


if __name__ == "__main__":
    for example in (penguins, diabetes, digits, moons):
        estimator, folder = example(), HERE / example.__name__
        shutil.rmtree(folder, ignore_errors=True)
        print(estimator.save(folder), estimator.bundle_.scores)
