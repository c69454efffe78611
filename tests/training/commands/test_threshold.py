import numpy as np
import pandas as pd
import pytest

import softwood
from forest_tables import QUICK
from softwood.errors import SettingError
from softwood.forest.thresholds import cost_curve
from softwood_training import SoftForestClassifier


@pytest.fixture(scope="module")
def loans(tmp_path_factory):
    """A folder with `model`, and `new.csv`, which it was not trained on."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("loans")
    frame = pd.DataFrame(random.normal(size=(1600, 2)), columns=["debt", "age"])
    frame["status"] = np.where(random.logistic(size=1600) < 2 * frame.debt - 1, "bad", "good")
    frame[800:].to_csv(folder / "new.csv", index=False)
    forest = SoftForestClassifier(**QUICK, positive="bad", monotonic_cst={"debt": 1})
    forest.fit(frame[["debt", "age"]][:800], frame.status[:800]).save(folder / "model")
    return folder


@pytest.mark.parametrize("seed", range(10))
def test_the_curve_has_each_thresholds_cost_and_the_least_of_all(seed):
    random = np.random.default_rng(seed)
    near = np.nextafter(np.float32(0.5), np.float32(1))
    chances = random.choice(np.float32([0, 0.1, 0.5, near, 0.9, 1]), 8)
    truth, weights = random.random(8) < 0.5, random.random(8)

    def cost(threshold):
        said = chances >= float(threshold)
        return np.average(2 * (said & ~truth) + 7 * (truth & ~said), weights=weights)

    thresholds, costs = cost_curve(chances, truth, weights, 2, 7)
    assert costs == pytest.approx(list(map(cost, thresholds)))
    assert costs.min() == pytest.approx(min(map(cost, [*chances, 1])))


def test_the_cheapest_threshold_is_saved_with_the_same_probabilities(cli, loans, tmp_path):
    ran = cli(
        "threshold",
        loans / "model",
        "--data",
        loans / "new.csv",
        "--costs",
        "1,5",
        "--out",
        tmp_path,
    )
    rows = pd.read_csv(loans / "new.csv")
    old, new, bad = softwood.load(loans / "model"), softwood.load(tmp_path), rows.status == "bad"
    chances = old.predict_proba(rows)
    assert np.array_equal(chances, new.predict_proba(rows))

    def cost(said):
        return np.mean((said & ~bad) + 5 * (bad & ~said))

    found = cost(new.predict(rows) == "bad")
    assert found == min(cost(chances[:, 0] >= each) for each in chances[:, 0])
    assert f"{found:.4g}" in ran.out
    assert new.bundle.scores["error"] == np.mean(new.predict(rows) != rows.status)


def test_a_given_threshold_drops_the_stale_error_and_may_be_about_the_other_class(
    cli, loans, tmp_path
):
    assert (
        cli("threshold", loans / "model", "--at", 0.9, "--positive", "good", "--out", tmp_path).code
        == 0
    )
    model, rows = softwood.load(tmp_path), pd.read_csv(loans / "new.csv")
    assert np.array_equal(model.predict(rows) == "good", model.predict_proba(rows)[:, 1] >= 0.9)
    assert set(model.bundle.scores) == {"rows", "log_loss"}
    assert model.bundle.settings["monotone"] == {"debt": -1}
    assert cli("inspect", tmp_path).code == 0


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (None, [], "give either"),
        (None, ["--costs", "1,5"], "give either"),
        *[(None, ["--at", at], "from 0 to 1") for at in (1.5, "nan")],
        *[(None, ["--data", "x", "--costs", each], "two numbers") for each in ("5", "0,1", "a,b")],
        ("penguins", ["--at", 0.3], "need two classes"),
        ("moons", ["--at", 0.3], "only a forest"),
    ],
)
def test_a_mistake_is_explained(cli, loans, example_models, tmp_path, model, flags, message):
    path = example_models / model if model else loans / "model"
    ran = cli("threshold", path, *flags, "--out", tmp_path)
    assert (ran.code, message in ran.err) == (1, True)


def test_a_threshold_set_after_fit_is_predicted_with_and_saved(loans, tmp_path):
    rows = pd.read_csv(loans / "new.csv")
    labels = rows.pop("status")
    forest = SoftForestClassifier(**QUICK).fit(rows, labels)
    chances, usual = forest.predict_proba(rows), forest.predict(rows)
    saved = softwood.load(forest.set_params(threshold=0.1, positive="bad").save(tmp_path))
    for model in (forest, saved):
        assert np.array_equal(model.predict(rows) == "bad", chances[:, 0] >= 0.1)
    forest.threshold = None
    assert np.array_equal(forest.predict(rows), usual)
    with pytest.raises(SettingError, match="threshold"):
        forest.set_params(threshold=2).save(tmp_path)
