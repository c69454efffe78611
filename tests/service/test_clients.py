"""Runs clients/, in the environments that have the real clients, against a real server."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import examples
from examples import refusal
from server import Server
from softwood_training import SoftForestClassifier, SoftForestRegressor

CLIENTS = Path(__file__).parent / "clients"


def run_checks(environment, checks, server, **variables):
    if not (python := Path(sys.prefix, environment, "bin/python")).exists():
        pytest.skip(f"needs {python}, which `make environment` installs")
    # The project's settings would make the clients' own warnings errors.
    options = ["-q", "-c", os.devnull, "--noconftest", "-p", "no:cacheprovider"]
    given = {"SERVER": server.url, "GRPC": f"127.0.0.1:{server.grpc_port}", **variables}
    given |= {"PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(
        [python, "-m", "pytest", *options, CLIENTS / checks],
        env=os.environ | given,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def stand_in(example_models):
    with Server(example_models, default_output="predict_proba") as server:
        yield server


@pytest.mark.parametrize("checks", ["with_triton.py", "with_triton_grpc.py", "with_kserve.py"])
def test_a_standard_client_works_unchanged(example_server, stand_in, checks):
    run_checks("clients", checks, example_server, PICTURE=examples.png(30), STAND_IN=stand_in.url)


def test_a_browser_gets_the_page_from_a_server_that_stands_in_for_another(stand_in):
    page = stand_in.client.get("/", headers={"Accept": "text/html,*/*;q=0.8"})
    assert page.headers["content-type"].startswith("text/html")


def test_mlservers_clients_get_what_mlserver_gives_them(tmp_path):
    group = np.arange(200)[::-1] % 2
    X = pd.DataFrame({"a": group * 4.0, "b": np.random.default_rng(0).normal(size=200)})
    targets = {"whole": group, "truth": group > 0, "text": np.array(["no", "yes"])[group]}
    targets["amount"] = group + 0.5
    for name, y in targets.items():
        estimator = SoftForestRegressor if name == "amount" else SoftForestClassifier
        estimator(effort="quick", random_state=0).fit(X, y).save(tmp_path / "models" / name)
    X.assign(**targets).to_json(table := tmp_path / "table.json")
    with Server(tmp_path / "models", grpc_port=0, default_output="predict") as server:
        run_checks("mlserver", "with_mlserver.py", server, TABLE=str(table))


def test_the_default_output_holds_for_kserves_first_protocol_too(stand_in):
    rows = examples.rows("moons", 3)
    reply = stand_in.client.post("/v1/models/moons/versions/1:predict", json={"instances": rows})
    body = {"inputs": [examples.tensor("x", rows)]}
    [output] = stand_in.client.post("/v2/models/moons/infer", json=body).json()["outputs"]
    expected = examples.load("moons").predict_proba(rows)
    np.testing.assert_allclose(reply.json()["predictions"], expected, atol=1e-6)
    np.testing.assert_allclose(np.reshape(output["data"], output["shape"]), expected, atol=1e-6)


def test_scores_have_the_form_of_lightgbms_runtimes(example_models):
    """One number a row for two classes or a regression, and else one for each class."""
    with Server(example_models, default_output="scores") as server:
        for name, columns in ("moons", 1), ("digits", slice(None)), ("diabetes", None):
            model, rows = examples.load(name), np.reshape(examples.rows(name, 3), (3, -1)).tolist()
            scores = model.predict_proba(rows)[:, columns] if columns else model.predict(rows)
            reply = server.client.post(f"/v1/models/{name}:predict", json={"instances": rows})
            np.testing.assert_allclose(reply.json()["predictions"], scores, rtol=1e-5, atol=1e-6)
            body = {"inputs": [examples.tensor("x", rows)]}
            [output] = server.client.post(f"/v2/models/{name}/infer", json=body).json()["outputs"]
            assert (output["name"], output["shape"]) == ("predict", [3, scores[0].size])
            assert output["data"] == np.ravel(reply.json()["predictions"]).tolist()


def test_instances_that_are_pictures_or_are_at_fault(http):
    reply = http.post("/v1/models/digits:predict", json={"inputs": [{"b64": examples.png(9)}]})
    assert reply.json() == {
        "predictions": examples.load("digits").predict([examples.png(9)]).tolist()
    }
    for body, problem in [
        ({"rows": []}, "instances"),
        ({"instances": [{"x": [1], "y": []}]}, "different rows"),
        ({"instances": [[1]]}, "the model takes 2"),
    ]:
        assert problem in refusal(http.post("/v1/models/moons:predict", json=body), 400)
