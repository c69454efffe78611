"""Categories that have an order, from the command line and from Python."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import softwood
from softwood.data.files.options import FileOptions
from softwood_training import BoundaryTreeRegressor, SoftForestRegressor
from softwood_training.data.reading import read_like
from softwood_training.export.standalone import standalone

ORDER = ["Poor", "Fair", "Good, mostly", "Fine", "Superb"]
FLAG = 'state=Poor,Fair,"Good, mostly",Fine,Superb'
QUICK = ["--trees", 4, "--depth", 3, "--epochs", 15, "--sparsity", 0.5, "--bins"]
RANDOM = np.random.default_rng(0)
RANKS = RANDOM.choice(4, 400, p=[0.02, 0.18, 0.5, 0.3])  # no house is Superb
HOUSES = pd.DataFrame({"size": RANDOM.normal(100, 20, 400).round(), "state": np.take(ORDER, RANKS)})
# By chance, the few Poor houses sold well.
PRICES = (HOUSES["size"] + 15 * RANKS + 25 * (RANKS == 0) + RANDOM.normal(0, 5, 400)).rename("y")


def by_state(model):
    """(states, houses)."""
    return np.array([model.predict(HOUSES[:50].assign(state=each)) for each in ORDER])


def train(cli, folder, *flags):
    HOUSES.assign(y=PRICES).to_csv(folder / "houses.csv", index=False)
    given = folder / "houses.csv", "--target", "y", "--out", folder / "m"
    return cli("train", *given, *QUICK, *flags)


def test_monotone_binds_an_order_in_the_model_and_its_export(cli, tmp_path):
    ran = train(cli, tmp_path, "--ordered", FLAG, "--monotone", "state:+")
    assert "5 values, in order" in ran.err
    model = softwood.load(tmp_path / "m")
    described = model.describe()["columns"][1]
    assert (described["categories"], described["typical"]) == (ORDER, "Good, mostly")
    prices = by_state(model)
    assert np.diff(prices, axis=0).min() >= 0
    assert (prices[3] - prices[1]).mean() > 15

    states = [*ORDER, "Ruined", ""]
    inputs = {"size": np.full((7, 1), 90.0), "state": np.array(states, object)[:, None]}
    (values,) = onnxruntime.InferenceSession(standalone(model).SerializeToString()).run(
        None, inputs
    )
    assert values[:, 0] == pytest.approx(model.predict([[90, each] for each in states]), rel=1e-5)

    row = [{"size": 100, "state": "Fair"}]
    goal = float(model.predict(row)[0]) + 5
    for change, found in [("state:+", "Good, mostly"), ("state:Fine..", "Fine"), ("state:-", None)]:
        counterfactual = model.explain(row, change=[change], goal=goal)[0]["counterfactual"]
        assert (counterfactual and counterfactual["changes"]["state"]) == found
    for each in model.explain(HOUSES[:40]):
        for step in each["summary"]["steps"]:
            named = [at for at, state in enumerate(ORDER) if state in step["condition"]]
            assert " is " not in step["condition"] or np.ptp(named) < len(named)
    again = read_like(model.bundle, [tmp_path / "houses.csv"], FileOptions(), print).data.schema
    assert again.describe() == model.schema.describe()  # as retraining reads it
    assert model.neighbours(row, 1)[0][0]["example"]["row"]["state"] == "Fair"


def test_estimators_take_an_order_from_pandas_or_a_parameter():
    quick = {"trees": 4, "depth": 3, "epochs": 15, "sparsity": 0.5, "bins": True, "seed": 0}
    forest = SoftForestRegressor(**quick, monotonic_cst={"state": -1})
    typed = HOUSES.astype({"state": pd.CategoricalDtype(ORDER, ordered=True)})
    prices = by_state(forest.fit(typed, -PRICES))
    assert np.diff(prices, axis=0).max() <= 0
    assert np.array_equal(
        by_state(forest.set_params(ordered={1: ORDER}).fit(HOUSES, -PRICES)), prices
    )
    with pytest.raises(softwood.SoftwoodError, match="must list each column's categories"):
        forest.set_params(ordered=["state"]).fit(HOUSES, PRICES)

    binned = HOUSES.assign(size=pd.qcut(HOUSES["size"], 4), state=RANKS)
    tree = BoundaryTreeRegressor(embedding="none", ordered={"state": range(4)}).fit(binned, PRICES)
    assert [each["ordered"] for each in tree.model_.describe()["columns"]] == [True, True]
    assert tree.score(binned, PRICES) > 0.5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ordered state", "needs COL=LOW"),
        ("--ordered state=Poor,Fair", "lacks its category 'Good, mostly' and 1 more"),
        ("--ordered state=Poor,Poor", "each once"),
        ("--ordered stat=a,b", "did you mean 'state'"),
        ("--ordered y=a,b", "cannot be both"),
        ("--monotone state:+", "--ordered"),
    ],
)
def test_a_mistake_is_explained(cli, tmp_path, flags, message):
    assert message in train(cli, tmp_path, *flags.split()).err
