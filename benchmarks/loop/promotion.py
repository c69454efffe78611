"""How often `softwood promote --data` accepts another seed, and a version from shuffled labels.

    python -m benchmarks.loop.promotion --data DIR [--tables adult satimage] [--rows 2000]

For each table and kind of model, `--seeds` versions are trained on its first rows, and one more for
each on the same rows with their labels shuffled. Every one is then held against each other seed,
on the test rows. Five seeds make 20 pairs.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
from click.testing import CliRunner

import softwood_training
from benchmarks import datasets, report
from softwood import SoftwoodError, versions
from softwood_service.promote import promote

RECIPES = {
    "SoftForest": {"trees": 16, "depth": 4, "epochs": 20, "sparsity": 0.5, "bins": False},
    "BoundaryTree": {"epochs": 20, "width": 128},
}


def accepted(serving: Path, candidate: Path, data: Path) -> bool:
    versions.promote(serving)
    ran = CliRunner().invoke(promote, [str(candidate), "--data", str(data)])
    if ran.exception and not (
        isinstance(ran.exception, SoftwoodError) and "worse" in str(ran.exception)
    ):
        raise ran.exception
    return versions.locate(serving.parent) == candidate


def measure(args: argparse.Namespace, table: str, kind: str, folder: Path) -> tuple[str, str]:
    x, y = (each[: args.rows] for each in datasets.table(args.data, table, "train"))
    task = "Regressor" if table in datasets.REGRESSION else "Classifier"
    estimator, seeds = getattr(softwood_training, kind + task), range(args.seeds)
    good, bad = [], []
    for seed in seeds:
        shuffled = y.copy()
        shuffled[:] = np.random.default_rng(seed).permutation(y)
        for saved, labels in ((good, y), (bad, shuffled)):
            saved.append(estimator(seed=seed, **RECIPES[kind]).fit(x, labels).save(folder))
    pairs, test = list(itertools.permutations(seeds, 2)), args.data / table / "test.csv"
    counts = (sum(accepted(good[a], other[b], test) for a, b in pairs) for other in (good, bad))
    return tuple(f"{count} of {len(pairs)}" for count in counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", default=["adult", "satimage", "california_housing"])
    parser.add_argument("--kinds", nargs="+", default=list(RECIPES))
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    listed = []
    for table, kind in itertools.product(args.tables, args.kinds):
        with tempfile.TemporaryDirectory() as scratch:
            listed.append((table, kind, *measure(args, table, kind, Path(scratch, table))))
    report.table(["table", "model", "another seed accepted", "shuffled labels accepted"], listed)


if __name__ == "__main__":
    main()
