"""How well does a summary tree imitate its forest, do paths mislead, and are counterfactuals sound?

python -m benchmarks.forest.paths --data DIR [--only NAME ...] [--rows N]
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from benchmarks import datasets, report
from benchmarks.forest.speed import least_seconds
from softwood.data.dataset import Dataset
from softwood.forest.wavelets import contrast
from softwood.loading import open_bundle
from softwood_training import SoftForestClassifier, SoftForestRegressor
from softwood_training.summary.fitting import summary_tree

TABLES = ["adult", "california_housing", "satimage"]
CHANGE = ["hours_per_week", "education", "capital_gain"]


def trained(name, X, y):
    """The default forest, and what its summary tree adds to the processor time of the rest."""
    kind = SoftForestRegressor if name in datasets.REGRESSION else SoftForestClassifier
    kind(trees=2, depth=2, epochs=1, sparsity=1, bins=True).fit(X[::20], y[::20])  # loads kernels
    start = time.process_time()
    bundle = kind().fit(X, y).model_.bundle
    whole = time.process_time() - start
    data = Dataset(bundle.schema, bundle.target_schema, bundle.schema.parse(X), np.zeros(len(X)))
    (summary,) = least_seconds([lambda: summary_tree(bundle, data)], 1)
    return open_bundle(
        bundle, threads=1
    ), f"{summary:.1f} of {whole:.1f} s, {summary / (whole - summary):+.0%}"


def outputs_of(model, X):
    return contrast(model.target_schema, model.graphs.run(model.schema.parse(X), "raw"))


def explained(outputs, imitation):
    residuals = outputs - imitation.reshape(outputs.shape)
    return 1 - (residuals**2).sum() / ((outputs - outputs.mean(axis=0)) ** 2).sum()


def summarised(model, X):
    found = np.empty((len(X), model.target_schema.width))
    for route, rows in model.summary.root.routes(model.schema.parse(X)):
        found[rows] = route[-1].output
    return found


def cart(model, train, X):
    """The better of one-hot categories and categories in the order of their mean outputs."""
    outputs, both = outputs_of(model, train), pd.concat([train, X], ignore_index=True)
    names = list(train.select_dtypes(exclude="number"))
    both[names] = both[names].fillna("")
    first = pd.Series(outputs[:, -1])
    means = {name: both[name].map(first.groupby(both[name]).mean()) for name in names}
    fits = []
    for rows in (pd.get_dummies(both), both.assign(**means)):
        tree = DecisionTreeRegressor(max_leaf_nodes=16, random_state=0)
        fits.append(tree.fit(rows[: len(train)], outputs).predict(rows[len(train) :]))
    return [explained(outputs_of(model, X), each) for each in fits]


def directions(model, X):
    """Shares of rows, or of the first tree's steps."""
    found = []
    for each in model.explain(X, top=1):
        moved, summary, (path,) = each["output"] - each["baseline"], each["summary"], each["paths"]
        found.append(
            [
                (summary["output"] - summary["start"]) * moved > 0,
                path["adds"] * moved > 0,
                (path["value"] - each["baseline"]) * moved > 0,
                summary["agrees"],
                np.mean([not step["because"] for step in path["steps"]]),
            ]
        )
    return np.mean(found, axis=0)


def counterfactuals(model, train, X, change):
    """Against every combination of 20 hours, all educations and 20 gains that training saw."""
    levels = [np.sort(train[name].unique()) for name in change]
    levels = [
        each[np.linspace(0, len(each) - 1, min(len(each), 20)).astype(int)] for each in levels
    ]
    grid = pd.DataFrame(itertools.product(*levels), columns=change)
    grid, slots = (
        model.schema.parse(X.iloc[[0] * len(grid)].assign(**grid.to_dict("list"))),
        [model.columns.index(name) for name in change],
    )
    model.explain(X[:1], change=change)
    seconds, valid, possible, met, sizes = [], [], 0, 0, []
    for row in X.to_dict("records"):
        start = time.process_time()
        (each,) = model.explain([row], change=change)
        seconds.append(time.process_time() - start)
        if found := each["counterfactual"]:
            said = model.predict([row | found["changes"]])[0]
            inside = all(
                train[name].min() <= cell <= train[name].max()
                for name, cell in found["changes"].items()
            )
            valid.append(said == found["prediction"] != each["prediction"] and inside)
            sizes.append(len(found["changes"]))
        values = model.schema.parse([row]).repeat(len(grid), axis=0)
        values[:, slots] = grid[:, slots]
        if (model.answer(values).predictions() != each["prediction"]).any():
            possible, met = possible + 1, met + bool(found)
    median, slow, slowest = 1000 * np.quantile(seconds, [0.5, 0.95, 1])
    times = f"{median:.1f}, {slow:.1f}, {slowest:.1f}"
    return [f"{sum(valid)} of {len(valid)}", f"{met} of {possible}", f"{np.mean(sizes):.2f}", times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=TABLES, choices=datasets.TABLES)
    parser.add_argument("--rows", type=int, default=300, help="rows that get a counterfactual")
    options = parser.parse_args()
    fidelity, signs, found, costs = [], [], [], []
    with threadpool_limits(1):
        for name in options.only:
            (train, y), (X, _) = (datasets.table(options.data, name, p) for p in ("train", "test"))
            model, cost = trained(name, train, y)
            ours, gates = explained(outputs_of(model, X), summarised(model, X)), model.summary.gates
            shares = [
                f"{each:.3f}" for each in (model.summary.fidelity, ours, *cart(model, train, X))
            ]
            fidelity.append([name, len(gates), sum(len(g.terms) for g in gates), *shares, cost])
            signs.append([name, *(f"{each:.1%}" for each in directions(model, X[:2000]))])
            some = X[:1000]
            calls = [
                lambda call=call, some=some: call(some)
                for call in (model.predict, model.attributions, model.explain)
            ]
            times = least_seconds(calls, 3)
            costs.append(
                [name, f"{1000 * times[0]:.1f}", *(f"{t / times[0]:.1f}x" for t in times[1:])]
            )
            for change in (CHANGE, CHANGE[:2]) if name == "adult" else ():
                found.append(
                    [", ".join(change), *counterfactuals(model, train, X[: options.rows], change)]
                )
    peers = ["CART, one-hot", "CART, ordered"]
    report.table(["table", "gates", "terms", "stated", "on test rows", *peers, "time"], fidelity)
    ways = ["summary path", "first tree", "its likeliest leaf"]
    report.table(["table", *ways, "`agrees`", "steps with no column"], signs)
    report.table(
        ["may change", "valid", "found, of the grid's", "columns", "ms: median, 95%, most"], found
    )
    report.table(["table", "`predict` ms", "`attributions`", "`explain`"], costs)


if __name__ == "__main__":
    main()
