"""The first release let one wrong lesson answer for much of a class. Its bundles get the fix.

Version 1 of `collapsed` is as trained. Version 2 was saved after the 20 wrong lessons below, and
had 9.9% error.
"""

from pathlib import Path

import numpy as np
import pytest

import softwood

X = np.random.default_rng(0).integers(0, 100, (6000, 4)).astype(float)
Y = np.where(X[:, 0] < 80, "ok", np.where(X[:, 1] < 50, "warn", "stop"))
WRONG = X[1200:][Y[1200:] == "ok"][:20]


@pytest.mark.parametrize("version", ["1", "2"])
def test_wrong_lessons_are_obeyed_and_do_little_harm(version, tmp_path):
    model = softwood.load(Path(__file__).parent / "0.1.0/collapsed" / version)
    if version == "1":
        model.learn(WRONG, ["stop"] * 20)
    # The first release saved only those that it did not answer rightly already.
    nodes = [list(node["example"]["row"].values()) for node in model.list_nodes()]
    kept = [row for row in WRONG.tolist() if row in nodes]
    assert len(kept) >= (20 if version == "1" else 5)
    for each in (model, softwood.load(model.save(tmp_path))):
        assert set(each.predict(kept)) == {"stop"}
        assert np.mean(each.predict(X[5000:]) != Y[5000:]) < 0.035  # 2.2% as trained
