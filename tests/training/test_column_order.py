"""A version that was trained on reordered columns reads array rows as the earlier one did."""

import pickle

import numpy as np
import pandas as pd
import pytest

import softwood
from server import Server
from softwood_training import SoftForestRegressor

NUMBERS = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=["a", "b", "c"])
TARGET = (NUMBERS.a + 3 * NUMBERS.b).rename("y")
TABLES = {"numbers": NUMBERS, "mixed": NUMBERS.assign(c=np.where(NUMBERS.c > 0, "up", "down"))}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The models folder, and each model's second version as it was fitted."""
    models, fitted = tmp_path_factory.mktemp("models"), {}
    for name, table in TABLES.items():
        for order in (["a", "b", "c"], ["b", "c", "a"]):
            forest = SoftForestRegressor(effort="quick", trees=4, depth=2, epochs=10)
            fitted[name] = forest.fit(table[order], TARGET)
            forest.save(models / name)
    return models, fitted


@pytest.mark.parametrize("name", TABLES)
def test_every_form_of_row_keeps_its_meaning(name, saved, cli, tmp_path):
    (models, fitted), table = saved, TABLES[name][:5]
    model = pickle.loads(pickle.dumps(softwood.load(models / name)))
    assert (model.version, model.columns) == (2, ["a", "b", "c"])
    assert [each["name"] for each in model.describe()["columns"]] == model.columns
    expected, array = fitted[name].predict(table), table.to_numpy()
    for rows in (table, array, array.tolist(), pd.DataFrame(array), table.to_dict("records")):
        assert model.predict(rows) == pytest.approx(expected, abs=1e-5)
    assert model.predict(array[:1].tolist()) == pytest.approx(expected[:1], abs=1e-5)
    attributions = fitted[name].model_.attributions(table)[:, [2, 0, 1]]
    assert model.attributions(array) == pytest.approx(attributions, abs=1e-5)
    table.to_csv(tmp_path / "rows.csv", index=False, header=False)
    printed = cli("predict", models / name, tmp_path / "rows.csv", "--no-header").out.split()[1:]
    assert list(map(float, printed)) == pytest.approx(expected, abs=1e-4)


def test_a_lesson_sent_as_an_array_means_the_same_to_both_versions(saved):
    with Server(saved[0]) as server:
        client, path = server.client, "/v1/models/numbers"
        lesson = {"row": [1.5, 2.5, 3.5], "label": 99}
        client.post(f"{path}/examples", json={"examples": [lesson]}).raise_for_status()
        for version in (1, 2):
            body = {"rows": [{"a": 1.5, "b": 2.5, "c": 3.5}], "min_revision": 1}
            reply = client.post(f"{path}/versions/{version}/predict", json=body).json()
            assert reply["predictions"] == [99]
        header, row = client.get(f"{path}/examples/export").text.splitlines()
        assert ",a,b,c," in header and ",1.5,2.5,3.5," in row
        inputs = client.get("/v2/models/numbers").json()["inputs"]
        assert [each["name"] for each in inputs] == ["a", "b", "c"]
