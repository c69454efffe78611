"""How good are summary paths, comparables and counterfactuals, and how fast is `explain`?

python -m benchmarks.forest.paths --data DIR [PART ...] [--models DIR] [--only NAME ...]
"""

import argparse
import itertools
import tempfile
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import softwood
from benchmarks import datasets, other_tables, report
from benchmarks.timing import least_seconds
from softwood.data.dataset import Dataset
from softwood.forest.summary import RULE_GATES
from softwood_training import SoftForestClassifier, SoftForestRegressor
from softwood_training.summary.fitting import summary_tree

SUMMARISED = ["adult", "california_housing", "satimage"]
HOUSES = ["california_housing", "ames"]
TIMED = ["adult", *HOUSES, "HMDA", "breast_cancer", "diabetes", "Auto"]
CHANGE = ["hours_per_week", "education", "capital_gain"]


class Table:
    def __init__(self, name, options):
        self.name, self._models = name, options.models
        self.regression = name in (*datasets.REGRESSION, *other_tables.REGRESSION)
        if name in other_tables.NAMES:
            self.train, self.X, self.labels, self.y = other_tables.split(name, 0)
        else:
            self.train, self.labels = datasets.table(options.data, name, "train")
            self.X, self.y = datasets.table(options.data, name, "test")

    def fitted(self, rows=slice(None), **settings):
        kind = SoftForestRegressor if self.regression else SoftForestClassifier
        return kind(random_state=0, **settings).fit(self.train[rows], self.labels[rows])

    def model(self, **settings):
        folder = self._models / "-".join([self.name, *settings])
        if not folder.exists():
            self.fitted(**settings).save(folder)
        return softwood.load(folder, threads=1)


def explained(answers, imitation):
    return 1 - ((answers - imitation) ** 2).sum() / ((answers - answers.mean(axis=0)) ** 2).sum()


def summaries(table):
    table.fitted(slice(None, None, 10), effort="quick")  # loads the kernels
    start = time.process_time()
    model = table.fitted().model_
    whole, tree, values = time.process_time() - start, model.summary, model.schema.parse(table.X)
    rows = model.schema.parse(table.train)
    data = Dataset(model.schema, model.target_schema, rows, np.zeros(len(rows)))
    (own,) = least_seconds([lambda: summary_tree(model, data)], 3)

    means = tree.probabilities if model.classes else tree.outputs + model.graphs.link.offset
    answers = model.answer(values).outputs
    shares = [explained(answers, means[tree.ends(values, gates)]) for gates in (None, RULE_GATES)]
    paths = [each["summary"] for each in model.explain(table.X, top=0)]
    yield [
        f"{len(tree.gates)}",
        *(f"{each:.3f}" for each in (shares[0], tree.fidelity, shares[1])),
        max(len(step["columns"]) for path in paths for step in path["steps"]),
        f"{np.median([len(path['steps']) for path in paths]):g}",
        f"{np.mean([path['agrees'] for path in paths]):.0%}",
        f"{own:.2f} of {whole:.1f} s, {own / whole:.1%}",
    ]


def intervals(table):
    model = table.model(interval=0.9, loss="gamma")
    paths = [each["summary"] for each in model.explain(table.X, top=0)]
    leaves, agrees = (np.array([path[key] for path in paths]) for key in ("prediction", "agrees"))
    low, high = model.predict_interval(table.X).T
    outside = (leaves < low) | (leaves > high)
    yield [f"{len(paths):,}", outside.sum(), (outside & agrees).sum()]


def comparables(table):
    """The peer has every training row, its gaps filled, and its categories one-hot or left out."""
    found = table.model().neighbours(table.X, 5)
    prices = [[[each["label"] for each in some] for some in found]]
    both = pd.concat([table.train, table.X])
    for rows in (pd.get_dummies(both), both.select_dtypes("number")):
        scaled = StandardScaler().fit_transform(rows.fillna(rows.median()))
        train, asked = np.split(scaled, [len(table.train)])
        nearest = NearestNeighbors(n_neighbors=5).fit(train).kneighbors(asked)[1]
        prices.append(table.labels.to_numpy()[nearest])
    yield [f"{np.abs(np.median(each, axis=1) - table.y).mean():,.0f}" for each in prices]


def speed(table):
    model, train = table.model(), table.train
    texts = pd.concat([train, table.X]).select_dtypes(exclude="number")
    types = {name: pd.CategoricalDtype(texts[name].dropna().unique()) for name in texts}
    kind = lightgbm.LGBMRegressor if table.regression else lightgbm.LGBMClassifier
    peer = kind(n_jobs=1, verbose=-1).fit(train.astype(types), table.labels).booster_
    X = table.X.sample(1000, replace=len(table.X) < 1000, random_state=0).astype(types)
    calls = [
        lambda: model.attributions(X),
        lambda: model.explain(X),
        lambda: peer.predict(X, pred_contrib=True, num_threads=1),
    ]
    times = least_seconds(calls, 4)
    yield [
        f"{len(train):,}",
        *(f"{1000 * each:.0f}" for each in times),
        f"{times[1] / times[2]:.2f}",
    ]


def counterfactuals(table):
    for change in (CHANGE, CHANGE[:2]):
        yield [
            ", ".join(change),
            *_against_a_grid(table.model(), table.train, table.X[:300], change),
        ]


def _against_a_grid(model, train, X, change):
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


PARTS = {
    summaries: (
        SUMMARISED,
        "gates | share of the variance | as it states | its first 15 gates | most columns in a step"
        " | median steps | `agrees` | of training's time",
    ),
    intervals: (HOUSES, "test rows | leaf outside the interval | of those, `agrees`"),
    comparables: (HOUSES, "softwood | scikit-learn, one-hot | scikit-learn, numbers only"),
    speed: (TIMED, "training rows | `attributions` | `explain` | TreeSHAP | `explain` ÷ TreeSHAP"),
    counterfactuals: (
        ["adult"],
        "may change | valid | found, of the grid's | columns | ms: median, 95%, most",
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(part.__name__ for part in PARTS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", type=Path, help="keep the trained forests here, and reuse them")
    parser.add_argument("--only", nargs="+", help="these tables, in place of each part's own")
    options = parser.parse_args()
    warnings.simplefilter("ignore", softwood.DataWarning)  # of the test rows' unseen categories
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        options.models = options.models or Path(scratch)
        for part, (names, header) in PARTS.items():
            if part.__name__ in options.parts or not options.parts:
                tables = (Table(name, options) for name in options.only or names)
                rows = ([table.name, *row] for table in tables for row in part(table))
                report.table(["table", *header.split(" | ")], rows)


if __name__ == "__main__":
    main()
