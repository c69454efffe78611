import hashlib
import json

import numpy as np
import pytest

from softwood.columns import Column
from softwood.data.dataset import Dataset
from softwood.labels import TargetSchema
from softwood.schema import Schema


@pytest.mark.parametrize("classes", [(), (3, 'sp"ätzle')])
def test_example_ids_are_the_hashes_that_released_bundles_hold(classes):
    schema = Schema(
        (
            Column(name="z, y", type="number"),
            Column(name="Ä\n", type="category", categories=("a\nb", 'c", "d', "é")),
            Column(name="a", type="flag"),
            Column(name="B", type="date"),
        )
    )
    random = np.random.default_rng(0)
    choices = [[0.0, -0.0, 1e20, 0.1, 7], [0, 1, 2, -1.25], [0, 1], [0, 86400.5]]
    values = np.column_stack([random.choice([*each, np.nan], 60) for each in choices])
    labels = random.integers(2, size=60) if classes else random.normal(size=(60, 2)).round(1)
    target_schema = TargetSchema("classification" if classes else "regression", ("y",), classes)
    wanted = []
    for row, label, code in zip(schema.rows(values), labels.tolist(), values[:, 1], strict=True):
        content = [row, str(classes[label]) if classes else label, *[code] * int(code < 0)]
        wanted.append(hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24])
    data = Dataset(schema, target_schema, values, labels)
    assert data.example_ids(np.arange(60)) == wanted
    assert data.example_ids(np.arange(0)) == []
