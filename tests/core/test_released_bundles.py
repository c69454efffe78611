"""Bundles of every released format still open, whole. Never rebuild them: add a folder."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import softwood

FOLDERS = sorted(Path(__file__).parent.glob("format*"))
BUNDLES = {
    folder / name: expected
    for folder in FOLDERS
    for name, expected in json.loads((folder / "expected.json").read_text()).items()
}


@pytest.mark.parametrize("path", BUNDLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_bundle_answers_as_it_did(path):
    model, expected = softwood.load(path), BUNDLES[path]
    # An 8-bit encoder and a lesson's int16 vector round differently on each processor.
    rows, slack = expected["rows"], expected.get("tolerance", 1e-5)
    assert (model.nodes, model.bundle.checksum) == (expected["nodes"], expected["checksum"])
    values = model.schema.parse(rows)
    outputs = model.answer(values).outputs
    for row, output, recorded in zip(values, outputs, expected["outputs"], strict=True):
        # An unseen category now has a place of its own among the lessons, so other neighbours.
        moved = len(model.state) and (row[model.schema.category_slots] < 0).any()
        assert_allclose(output, recorded, rtol=1e-4, atol=0.05 if moved else slack)
    if model.classes:
        assert model.predict(rows).tolist() == expected["predictions"]
    if "intervals" in expected:
        now, then = model.predict_interval(rows), np.array(expected["intervals"])
        # A gap in a column that training never saw missing now widens the interval.
        whole = np.array([None not in row for row in rows])
        assert_allclose(now[whole], then[whole], rtol=1e-4, atol=slack)
        assert (now[~whole, 0] <= then[~whole, 0] + slack).all()
        assert (now[~whole, 1] >= then[~whole, 1] - slack).all()
    assert all(each["paths"] or each["lessons"] for each in model.explain(rows))
    if model.kind == "forest":
        assert_allclose(model.attributions(rows), expected["attributions"], atol=10 * slack)
    else:
        model.learn(rows[:1], ["99"])
        assert float(model.predict(rows[:1])[0]) == 99
