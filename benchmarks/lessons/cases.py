"""The rows that are trained on, taught and scored, and the models trained on the first."""

import argparse
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import softwood
import softwood_training
from benchmarks import datasets

KINDS = {"forest": "SoftForest", "boundary": "BoundaryTree"}
SIZES = {
    "letter": (1600, 8000),
    "satimage": (500, 3900),
    "adult": (2000, 8000),
    "california_housing": (2000, 8000),
    "smooth": (1000, 5000),
}
_SCORED = 3000


@dataclass(frozen=True)
class Rows:
    x: pd.DataFrame | np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows) -> "Rows":
        x = self.x.iloc[rows] if isinstance(self.x, pd.DataFrame) else self.x[rows]
        return Rows(x, self.y[rows])

    def __add__(self, more: "Rows") -> "Rows":
        join = pd.concat if isinstance(self.x, pd.DataFrame) else np.concatenate
        return Rows(join([self.x, more.x]), np.concatenate([self.y, more.y]))

    @property
    def numeric(self) -> bool:
        return self.y.dtype.kind == "f"


@dataclass(frozen=True)
class Case:
    name: str
    first: Rows
    stream: Rows
    scored: Rows


def parser(description: str) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--data", type=Path, required=True)
    flags.add_argument("--vectors", type=Path, help="banking77: train_x, train_y, test_x, test_y.")
    flags.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    flags.add_argument("--only", nargs="+", help="Names of data sets.")
    flags.add_argument("--validation", action="store_true", help="Score on spare training rows.")
    flags.add_argument("--keep", type=Path, default=Path("build/lessons"), help="For bundles.")
    return flags


def smooth(seed: int) -> Rows:
    """Made-up rows with noisy labels, which a forest predicts far better than neighbours do."""
    random = np.random.default_rng(seed)
    x = pd.DataFrame(random.normal(size=(10_000, 6)), columns=list("abcdef"))
    return Rows(x, np.where(random.logistic(size=len(x)) < 6 * (x.a + x.b * x.c), "yes", "no"))


@cache
def table(folder: Path, name: str, part: str) -> Rows:
    if name == "smooth":
        return smooth(int(part == "test"))
    if (folder / name / f"{part}.npz").exists():
        return Rows(*datasets.images(folder, name, part))
    x, y = datasets.table(folder, name, part)
    return Rows(x, y.to_numpy(float if name in datasets.REGRESSION else str))


def table_case(options: argparse.Namespace, name: str, seed: int) -> Case:
    rows, (first, taught) = table(options.data, name, "train"), SIZES.get(name, (1000, 5000))
    rows = rows[pd.RangeIndex(len(rows)).to_series().sample(frac=1, random_state=seed).to_numpy()]
    if not options.validation:
        return Case(name, rows[:first], rows[first:][:taught], table(options.data, name, "test"))
    taught = min(taught, len(rows) - first - 1000)
    return Case(name, rows[:first], rows[first:][:taught], rows[first + taught :][:_SCORED])


def banking(vectors: Path) -> tuple[Rows, Rows]:
    with np.load(vectors) as arrays:
        return tuple(
            Rows(arrays[f"{p}_x"], arrays[f"{p}_y"].astype(str)) for p in ("train", "test")
        )


def ten_a_class(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    """And the rest."""
    rows = rows[np.random.default_rng(seed).permutation(len(rows))]
    early = pd.Series(rows.y).groupby(rows.y).cumcount().to_numpy() < 10
    return rows[early], rows[~early]


def banking_case(options: argparse.Namespace, seed: int) -> Case:
    """Ten rows of each class, and 3,000 more."""
    rows, test = banking(options.vectors)
    first, rest = ten_a_class(rows, seed)
    return Case(
        "banking77", first, rest[:3000], rest[3000:][:_SCORED] if options.validation else test
    )


def trained(keep: Path, name: str, kind: str, seed: int, rows: Rows) -> softwood.Model:
    """With no settings but the seed. Empty `keep` after changing training."""
    folder = keep / f"{name}-{len(rows)}-{kind}-{seed}"
    if not folder.exists():
        task = "Regressor" if rows.numeric else "Classifier"
        getattr(softwood_training, KINDS[kind] + task)(seed=seed).fit(rows.x, rows.y).save(folder)
    return softwood.load(folder, threads=1)


def error(model, rows: Rows) -> float:
    """In percent, or for regression the RMSE."""
    said = model.predict(rows.x)
    return float(
        np.sqrt(np.mean((said - rows.y) ** 2)) if rows.numeric else 100 * np.mean(said != rows.y)
    )


def mislabelled(rows: Rows, share: float, labels: np.ndarray, seed: int) -> tuple[Rows, np.ndarray]:
    """With this share of the labels changed to others of `labels`, and which ones those are."""
    random, y = np.random.default_rng(seed), rows.y.astype(object)
    wrong = random.permutation(len(y)) < round(share * len(y))
    pool = labels if rows.numeric else np.unique(labels)
    for at in np.flatnonzero(wrong):
        y[at] = random.choice(pool[pool != y[at]])
    return Rows(rows.x, np.array(y.tolist())), wrong
