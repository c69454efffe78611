"""Are explanations exact, faithful and fast, and what does pruning cost?

python benchmarks/explanations.py --data DIR [--models DIR] [--only NAME ...]
"""

import argparse
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import datasets
import report
import softwood
from softwood.files.later import read_labelled
from softwood.files.options import FileOptions
from softwood.forest.attribution import by_column
from softwood.forest.wavelets import contrast
from softwood.loading import open_bundle
from softwood.scores import headline_scores
from softwood_training import SoftForestClassifier, SoftForestRegressor
from softwood_training.forest.bundling import for_each_class, forest_of
from softwood_training.pruning import prune

TABLES = [*datasets.TABLES, "penguins", "energy"]
COMPARED = ["dna", "letter", "adult"]


def frames(folder, name, part):
    X, y = datasets.table(folder, name, part)
    return (X.iloc[:, :-1], pd.concat([X.iloc[:, -1], y], axis=1)) if name == "energy" else (X, y)


def fit(name, X, y):
    regression = name in (*datasets.REGRESSION, "energy")
    return (SoftForestRegressor if regression else SoftForestClassifier)().fit(X, y)


def seconds(*calls, rounds=7):
    """Each call's least processor time. They take turns, so that noise falls on all alike."""
    times = np.zeros((rounds, len(calls)))
    for turn, at in np.ndindex(times.shape):
        start = time.process_time()
        calls[at]()
        times[turn, at] = time.process_time() - start
    return times.min(axis=0)


def exactness(model, X):
    """The largest miss over all rows: of the wavelets' sum, and of the attributions'."""
    raw = model.graphs.run(model.schema.parse(X), "raw")
    unit = 1.0 if model.classes else np.abs(raw)
    sums = [model.wavelets(X[at : at + 100]).wavelets.sum(axis=1) for at in range(0, len(X), 100)]
    misses = [
        (each["baseline"] + sum(each["attributions"].values()) - each["output"])
        / (1.0 if model.classes else each["output"])
        for each in model.explain(X, top=0)
    ]
    return np.abs((np.concatenate(sums) - raw) / unit).max(), np.abs(misses).max()


def integrated_gradients(model, values, classes, steps=32):
    """Of the explained output, from the typical row, added up by column."""
    forest = forest_of(model.bundle)
    start, end = (torch.tensor(model.encoder(v)) for v in (model.schema.typical()[None], values))
    directions = torch.tensor(contrast(model.outcome, np.eye(len(model.classes))).T[classes])
    total = torch.zeros_like(end)
    for share in (np.arange(steps) + 0.5) / steps:
        point = (start + share * (end - start)).requires_grad_()
        raw = for_each_class(forest(point), len(model.classes))
        total += torch.autograd.grad((raw * directions).sum(), point)[0] / steps
    return by_column((total * (end - start)).numpy(), model.encoder.sources, len(model.columns))


def faithfulness(model, X):
    """The predicted class's mean drop in probability when its top columns become typical."""
    values = model.schema.parse(X)
    answers, rows = model.answer(values), np.arange(len(values))
    ours = model.attributions(X)
    if len(model.classes) == 2:  # explanations are about the positive class
        ours *= np.where(answers.chosen == model.outcome.positive_index, 1, -1)[:, None]
    chance = np.random.default_rng(0).random(ours.shape)
    drops = []
    for scores in (ours, integrated_gradients(model, values, answers.chosen), chance):
        rank = np.argsort(np.argsort(-scores, axis=1), axis=1)
        changed = [np.where(rank < top, model.schema.typical(), values) for top in range(1, 6)]
        after = [model.answer(each).outputs[rows, answers.chosen].mean() for each in changed]
        drops.append(answers.outputs[rows, answers.chosen].mean() - np.mean(after))
    return drops


def speed(model, train, labels, X):
    categories = {
        name: pd.CategoricalDtype(train[name].dropna().unique())
        for name in train.select_dtypes(exclude="number")
    }
    peer = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1).fit(train.astype(categories), labels)
    X = X.astype(categories)
    calls = (
        lambda: model.attributions(X),
        lambda: peer.booster_.predict(X, pred_contrib=True, num_threads=1),
    )
    return seconds(*calls, rounds=3)


def pruning(model, folder, name, X):
    train, test = (
        read_labelled(folder / name / file, model.schema, model.outcome, FileOptions(), str)
        for file in ("train.csv", "test.csv")
    )
    small = open_bundle(prune(model.bundle, 0.25, train), threads=1)
    score = "error" if model.classes else "rmse"
    losses = [
        headline_scores(test, each.answer(test.values).outputs)[score] for each in (model, small)
    ]
    X = X.sample(10_000, replace=True, random_state=0)
    times = seconds(lambda: model.predict(X), lambda: small.predict(X))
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
    parser.add_argument(
        "--noise", nargs="*", default=["pendigits", "california_housing", "penguins", "energy"]
    )
    options = parser.parse_args()
    exact, compared, pruned = [], [], []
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
            exact.append([name, *(f"{miss:.0e}" for miss in exactness(model, X)), rank])
            if name in COMPARED:
                ours, gradients, chance = faithfulness(model, X[:1000])
                times = speed(model, train, labels, X[:1000])
                drops = [f"{each:.3f}" for each in (ours, gradients, chance)]
                timed = [f"{1000 * each:,.1f}" for each in times]
                compared.append(
                    [name, *drops, f"{ours / gradients:.0%}", *timed, f"{times[1] / times[0]:.0f}x"]
                )
            if name in datasets.TABLES:
                pruned.append([name, *pruning(model, options.data, name, X)])
    report.table(["table", "wavelets' miss", "attributions' miss", "rank of noise"], exact)
    drops = ["our drop", "integrated gradients'", "random columns'", "ours / theirs"]
    report.table(["table", *drops, "our ms", "`pred_contrib` ms", "faster"], compared)
    report.table(["table", "gates", "whole", "a quarter", "change", "faster"], pruned)


if __name__ == "__main__":
    main()
