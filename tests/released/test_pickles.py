"""Models and estimators that any release pickled still open, with plain `pickle.load`."""

import json
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import softwood

FIRST, SECOND = Path(__file__).parent / "0.1.0", Path(__file__).parent / "bf79bfa"
FIRST_RECORDED = json.loads((FIRST / "recorded.json").read_text())["estimators"]
SECOND_RECORDED = json.loads((SECOND / "recorded.json").read_text())["pickles"]


@pytest.fixture(scope="module")
def unpickled():
    return pickle.loads((SECOND / "all.pickle").read_bytes())


def rows_of(recorded):
    rows = recorded["rows"]
    if isinstance(rows, dict):
        return pd.DataFrame(rows)
    return rows if isinstance(rows[0], str) else np.array(rows)


@pytest.mark.parametrize(("name", "expected"), FIRST_RECORDED["predictions"].items())
def test_the_first_releases_estimators_predict_save_and_clone(name, expected, tmp_path):
    fitted, rows = pickle.loads((FIRST / f"{name}.pickle").read_bytes()), rows_of(FIRST_RECORDED)
    for model in (fitted, softwood.load(fitted.save(tmp_path)), pickle.loads(pickle.dumps(fitted))):
        assert model.predict(rows).tolist() == pytest.approx(expected, abs=1e-4)
    assert clone(fitted).get_params() == fitted.get_params()


@pytest.mark.parametrize("name", SECOND_RECORDED)
def test_the_second_releases_pickles_open_whole(name, unpickled, tmp_path):
    opened, recorded = unpickled[name], SECOND_RECORDED[name]
    rows, again = rows_of(recorded), pickle.loads(pickle.dumps(opened))
    for model in (opened, again, softwood.load(opened.save(tmp_path))):
        assert model.predict(rows).tolist() == pytest.approx(recorded["predictions"], abs=1e-4)
    if "probabilities" in recorded:
        # An 8-bit encoder and a lesson's int16 vector round differently on each processor.
        np.testing.assert_allclose(again.predict_proba(rows), recorded["probabilities"], atol=0.05)
    if "parameters" in recorded:
        parameters = clone(opened).get_params()
        assert parameters == again.get_params() == parameters | recorded["parameters"]
    else:
        assert (again.name, again.version, again.threads) == (name.removesuffix("-model"), 1, 1)
    if "Regressor" in name:  # Those were taught nothing, so they are the very same bundles.
        assert softwood.load(tmp_path).bundle.checksum == recorded["checksum"]


def test_a_pickle_opens_in_a_process_that_has_not_imported_softwood():
    program = "import pickle, sys; print(len(pickle.load(sys.stdin.buffer)))"
    pickled = (SECOND / "all.pickle").read_bytes()
    ran = subprocess.run([sys.executable, "-c", program], input=pickled, capture_output=True)
    assert ran.stdout.decode().strip() == str(len(SECOND_RECORDED)), ran.stderr


@pytest.mark.parametrize("name", SECOND_RECORDED)
def test_a_new_pickle_holds_one_public_name(name, unpickled):
    opened = unpickled[name]
    opcodes = pickletools.genops(pickle.dumps(opened, protocol=3))  # which spells out each name
    names = {argument for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}
    is_model = isinstance(opened, softwood.Model)
    public = "softwood loads" if is_model else f"softwood_training {type(opened).__name__}"
    assert {each for each in names if not each.startswith("numpy")} == {public}
