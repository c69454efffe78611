"""Train through any way in, and predict through every other: the values agree.

A model's answers are a function of the values, so no model is trained here.
"""

import re
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from softwood.data.dataset import Dataset
from softwood.data.files.options import FileOptions, Roles
from softwood.data.files.reading import read_values
from softwood.errors import DataError
from softwood.labels import TargetSchema
from softwood.schema import Schema
from softwood_training.data.features import standard_features
from softwood_training.data.frames import schema_of
from softwood_training.data.reading import read_training, with_ranges
from ways_in import FILES, FRAMES, KINDS, ROWS, awkward_table

SEEDS = range(3)

# Where another program has lost something, by the kind of column and the way that it came.
REFUSALS = {
    ("long code", "pandas' CSV read back"): "may be .* give this column as text",
    ("long level", "pandas' CSV read back"): "may be .* give this column as text",
    ("long level", "pandas.jsonl"): "may be .* give this column as text",
}
ZONES = {"Tokyo": "Asia/Tokyo", "New York": "America/New_York", "UTC": "UTC"}


@pytest.fixture
def machine_zone(monkeypatch):
    def move(zone):
        monkeypatch.setenv("TZ", zone)
        time.tzset()

    yield move
    monkeypatch.undo()
    time.tzset()


def trained_through(way, table, folder, zone):
    if way in FILES:
        # A sheet has lost the zone, and pandas moves times to UTC in JSON.
        options = FileOptions(time_zone=zone if way in ("sheet.xlsx", "pandas.jsonl") else None)
        return read_training([folder / way], options, Roles(target=("y",)), print).data
    frame = FRAMES[way](table.drop_columns("y"))
    schema = schema_of(frame, None, None)
    target_schema = TargetSchema("classification", ("y",), ("a", "b"))
    return with_ranges(
        Dataset(schema, target_schema, schema.parse(frame), np.arange(len(table)) % 2)
    )


def read_through(way, source, schema):
    if way not in FILES:
        return schema.parse(source)
    return np.concatenate([each for _, each in read_values(source, schema, FileOptions(), print)])


def same_rows(cells):
    """For each row, the first that holds the same; -1 for a gap."""
    return [-1 if cell is None or cell != cell else cells.index(cell) for cell in cells]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_way_in_gives_the_same_values(seed, tmp_path, machine_zone):
    random = np.random.default_rng(seed)
    kinds = list(KINDS)[seed % 3 :: 3]  # between them, the seeds take every kind
    table = awkward_table(random, kinds, rows=[63, 64, 130][seed % 3])
    folder = tmp_path / "T=1 [x].npz"
    folder.mkdir()
    for way, write in FILES.items():
        write(table, folder / way)
    sources = {way: make(table) for way, make in (FRAMES | ROWS).items()}
    sources |= {way: folder / way for way in FILES}

    checked, [zone] = set(), [ZONES[kind] for kind in kinds if kind in ZONES]
    for trained_by in [*FRAMES, *FILES]:
        machine_zone(random.choice(["UTC", "Pacific/Auckland", "America/Los_Angeles"]))
        data = trained_through(trained_by, table, folder, zone)
        schema = standard_features(data)
        assert_array_equal(schema.parse(schema.rows(data.values)), data.values)
        trained = {}
        for kind, column, values, cells in zip(
            kinds, schema.columns, data.values.T, table.columns[:-1], strict=True
        ):
            # Beside a gap, pandas writes long integers as floats.
            if (kind, trained_by) != ("long level", "pandas.jsonl"):
                assert same_rows(values.tolist()) == same_rows(cells.to_pylist()), (
                    kind,
                    trained_by,
                )
                if (alike := (repr(column), values.tobytes())) not in checked:
                    checked.add(alike)
                    trained[kind] = column, values
        for way, source in sources.items():
            check(way, source, trained)


def check(way, source, trained):
    """`trained` gives, by kind, a column and the values that training read in it."""
    if not trained:
        return
    schema = Schema(tuple(column for column, _ in trained.values()))
    try:
        read = read_through(way, source, schema)
    except DataError as error:
        [kind] = [k for k, (column, _) in trained.items() if f"{column.name!r}:" in str(error)]
        assert re.search(REFUSALS.get((kind, way), "^$"), str(error)), (kind, way)
        check(way, source, {other: trained[other] for other in trained if other != kind})
        return
    warnings = schema.warnings(read)
    for (kind, (column, expected)), values in zip(trained.items(), read.T, strict=True):
        warned = {each["row"] for each in warnings if each["column"] == column.name}
        if (kind, way) == ("region", "pandas' CSV read back"):
            assert np.isnan(expected).any() or warned == set(np.flatnonzero(np.isnan(values)))
        else:
            tolerance = 1e-7 if kind == "single" else 1e-15
            assert_allclose(values, expected, rtol=tolerance, err_msg=f"{kind} by {way}")
            assert not warned, (kind, way)
    if way in FRAMES:
        assert_array_equal(schema.parse(source[3:4]), read[3:4], err_msg=way)
