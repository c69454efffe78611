"""Are explanations exact and faithful, and what does pruning cost?

python -m benchmarks.forest.explanations --data DIR [--models DIR] [--only NAME ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import softwood
from benchmarks import datasets, report
from benchmarks.timing import least_seconds
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import read_labelled
from softwood.explain.attribution import by_column
from softwood.forest.wavelets import contrast
from softwood.loading import open_bundle
from softwood.monitoring.scores import headline_scores
from softwood_training import SoftForestClassifier, SoftForestRegressor
from softwood_training.forest.bundling import forest_of
from softwood_training.forest.losses import class_logits
from softwood_training.forest.pruning import pruned

TABLES = [*datasets.TABLES, "penguins", "energy"]
COMPARED = ["dna", "letter", "adult"]


def frames(folder, name, part):
    X, y = datasets.table(folder, name, part)
    return (X.iloc[:, :-1], pd.concat([X.iloc[:, -1], y], axis=1)) if name == "energy" else (X, y)


def fit(name, X, y):
    regression = name in (*datasets.REGRESSION, "energy")
    return (SoftForestRegressor if regression else SoftForestClassifier)(seed=0).fit(X, y)


def exactness(model, X):
    """The largest error over all rows: of the wavelets' sum, and of the attributions'."""
    raw = model.graphs.raw(model.schema.parse(X))
    unit = 1.0 if model.classes else np.abs(raw)
    sums = [model.wavelets(X[at : at + 100]).wavelets.sum(axis=1) for at in range(0, len(X), 100)]
    errors = [
        (each["baseline"] + sum(each["attributions"].values()) - each["output"])
        / (1.0 if model.classes else each["output"])
        for each in model.explain(X, top=0)
    ]
    return np.abs((np.concatenate(sums) - raw) / unit).max(), np.abs(errors).max()


def integrated_gradients(model, values, classes, start, steps=32):
    """Of the explained output, from the features `start`, added up by column."""
    forest = forest_of(model.bundle)
    start, end = torch.tensor(start), torch.tensor(model.encoder(values))
    directions = torch.tensor(contrast(model.target_schema, np.eye(len(model.classes))).T[classes])
    total = torch.zeros_like(end)
    for share in (np.arange(steps) + 0.5) / steps:
        point = (start + share * (end - start)).requires_grad_()
        raw = class_logits(forest(point))
        total += torch.autograd.grad((raw * directions).sum(), point)[0] / steps
    return by_column((total * (end - start)).numpy(), model.encoder.sources, len(model.columns))


def faithfulness(model, train, X):
    """The predicted class's mean drop in probability when its top 1 to 5 columns become typical.

    Gives the drops of our attributions, of integrated gradients from the mean features and from
    the typical row, and of chance: first passing over cells that are typical already, then not.
    """
    values, typical = model.schema.parse(X), model.schema.typical()
    answers, rows = model.answer(values), np.arange(len(values))
    ours = model.attributions(X)
    if len(model.classes) == 2:  # explanations are about the positive class
        ours *= np.where(answers.chosen == model.target_schema.positive_index, 1, -1)[:, None]
    mean = model.encoder(model.schema.parse(train)).mean(axis=0, keepdims=True)
    starts = mean, model.encoder(typical[None])
    gradients = [integrated_gradients(model, values, answers.chosen, each) for each in starts]
    rankings = [ours, *gradients, np.random.default_rng(0).random(ours.shape)]

    def drop(scores):
        rank = np.argsort(np.argsort(-scores, axis=1), axis=1)
        changed = [np.where(rank < top, typical, values) for top in range(1, 6)]
        after = [model.answer(each).outputs[rows, answers.chosen].mean() for each in changed]
        return answers.outputs[rows, answers.chosen].mean() - np.mean(after)

    movable = [np.where(values == typical, np.minimum(each, 0), each) for each in rankings]
    return {"passed over": list(map(drop, movable)), "counted": list(map(drop, rankings))}


def pruning(model, folder, name, X):
    train, test = (
        read_labelled(folder / name / file, model.schema, model.target_schema, FileOptions(), str)
        for file in ("train.csv", "test.csv")
    )
    small = open_bundle(pruned(model.bundle, 0.25, train), threads=1)
    score = "error" if model.classes else "rmse"
    losses = [
        headline_scores(test, each.answer(test.values).outputs)[score] for each in (model, small)
    ]
    X = X.sample(10_000, replace=True, random_state=0)
    times = least_seconds([lambda: model.predict(X), lambda: small.predict(X)], 7)
    shown = [f"{loss:.2%}" if model.classes else f"{loss:,.0f}" for loss in losses]
    change = (
        f"{100 * (losses[1] - losses[0]):+.2f}"
        if model.classes
        else f"{losses[1] / losses[0] - 1:+.1%}"
    )
    return [f"{model.trees.gates:,}", *shown, change, f"{times[0] / times[1]:.1f}x"]


def noise_rank(name, X, y):
    X = X.assign(noise=np.random.default_rng(0).normal(size=len(X)))
    ranked = list(fit(name, X, y).model_.importance()["importance"])
    return f"{ranked.index('noise') + 1} of {len(ranked)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", type=Path, help="keep the trained forests here, and reuse them")
    parser.add_argument("--only", nargs="+", default=TABLES, choices=TABLES)
    parser.add_argument("--noise", nargs="*", default=["california_housing", "penguins", "energy"])
    options = parser.parse_args()
    exact, faithful, pruned = [], [], []
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        for name in options.only:
            (train, labels), (X, _) = (
                frames(options.data, name, part) for part in ("train", "test")
            )
            folder = (options.models or Path(scratch)) / name
            if not folder.exists():
                fit(name, train, labels).save(folder)
            model = softwood.load(folder, threads=1)
            rank = noise_rank(name, train, labels) if name in options.noise else ""
            exact.append([name, *(f"{error:.0e}" for error in exactness(model, X)), rank])
            if name in COMPARED:
                for way, drops in faithfulness(model, train, X[:1000]).items():
                    shares = f"{drops[0] / drops[1]:.0%}, {drops[0] / drops[2]:.0%}"
                    faithful.append([name, way, *(f"{each:.3f}" for each in drops), shares])
            if name in datasets.TABLES:
                pruned.append([name, *pruning(model, options.data, name, X)])
    report.table(["table", "wavelets' error", "attributions' error", "rank of noise"], exact)
    drops = ["ours", "IG from the mean", "IG from the typical row", "chance", "ours / each IG"]
    report.table(["table", "typical cells", *drops], faithful)
    report.table(["table", "gates", "whole", "a quarter", "change", "faster"], pruned)


if __name__ == "__main__":
    main()
