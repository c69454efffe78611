"""Bundles of every released format still open, whole. Never rebuild them: add a folder."""

import json
from pathlib import Path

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
    rows = expected["rows"]
    assert (model.nodes, model.bundle.checksum) == (expected["nodes"], expected["checksum"])
    outputs = model.answer(model.schema.parse(rows)).outputs
    assert_allclose(outputs, expected["outputs"], rtol=1e-4, atol=1e-5)
    if model.classes:
        assert model.predict(rows).tolist() == expected["predictions"]
    assert all(each["paths"] for each in model.explain(rows))
    if model.kind == "forest":
        assert_allclose(model.attributions(rows), expected["attributions"], atol=1e-4)
    else:
        model.learn(rows[:1], [99])
        assert model.predict(rows[:1]).tolist() == [99]
