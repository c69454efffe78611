"""Whatever `fit` accepts goes round the whole loop: saved, served, taught, exported and trained."""

import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import softwood
from server import Server
from softwood.data.arrow import as_table, compact, to_stream
from softwood.data.cells import text_of
from softwood.data.files.options import FileOptions
from softwood.sending import rows_of
from softwood_service.unpacker import Limits, unpack
from softwood_training import BoundaryTreeClassifier
from softwood_training.data.reading import read_like
from ways_in import KINDS

ROWS = 24
COLUMNS = {kind: cells.to_pandas(integer_object_nulls=True) for kind, cells in KINDS.items()} | {
    "bins": pd.Series(pd.cut([0.5, 1.5, 2.5], [0, 1, 2, 3])),
    "months": pd.Series(pd.period_range("2024-01", periods=3, freq="M")),
    "mixed": pd.Series(["a", 1, 2.5, True, "b", "c", "d"]),
    "mixed levels": pd.Series(["a", 1, 2.5], dtype="category"),
    "float levels": pd.Series([0.1, 0.7, 2], dtype="float32").astype("category"),
    "bytes": pd.Series([b"a", "é".encode()]),
    "uuid": pd.Series([uuid.UUID(int=at) for at in (1, 2**100)]),
    "huge": pd.Series([2**70, 2**80, -(2**90)]),
    "unsigned": pd.Series([2**64 - 1, 2**64 - 2, 0], dtype="uint64"),
    "half": pd.Series([0.1, 3, 1000], dtype="float16"),
    "tiny decimal": pd.Series([Decimal("1E-12"), Decimal("7.688")]),
    "sparse": pd.Series(pd.arrays.SparseArray([0.0, 1.5])),
    "empty": pd.Series([None]),
    "markers": pd.Series(["N/A", "null", "?", "nan", "None", "-", "fine"]),
    "countries": pd.Series(["NA", "ZA", "DE"]),
    "control": pd.Series(["a\tb", "'quoted", "'=1", "\\N", "inf"]),
    "thousands": pd.Series(["1,234", "1,234.5", "2.5"]),
    "commas": pd.Series(["1,5", "1.234", "1.234,5", "2,125"]),
    "old": pd.Series(np.array(["0001-01-01", "1500-06-01", "9999-12-31"], "M8[s]")),
    "offsets": pd.Series(["2024-01-01T09:00+00:00", "2024-07-01T09:00+01:00"]),
}
NAMES = {
    "default": lambda count: range(count),
    "numbered": lambda count: range(count, 0, -1),
    "floats": lambda count: np.arange(count) / 2,
    "levels": lambda count: pd.MultiIndex.from_product([["a"], range(count)]),
    "reserved": lambda count: [
        *["row", "source", "taught_at", "y", "label", "", " padded ", "A", "a"],
        *(f"c {at}" for at in range(count - 9)),
    ],
}
LABELS = [["NA", "EU"], [True, False], [1.0, 2.0], ["01", "1 "], [2**60, 2**60 + 1]]


def table(seed):
    """Between them, the seeds take every kind of column, of name and of label."""
    random = np.random.default_rng(seed)
    columns = []
    for cells in list(COLUMNS.values())[seed % 2 :: 2]:
        picks = random.permutation(np.arange(ROWS) % len(cells))
        column = cells.take(picks).reset_index(drop=True)
        columns.append(column.mask(picks + random.random(ROWS) < 0.4) if seed > 1 else column)
    frame = pd.concat(columns, axis=1)
    names = list(NAMES.values())[seed](len(columns))
    return frame.set_axis(names, axis=1), np.resize(LABELS[seed], ROWS)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    models, fitted = tmp_path_factory.mktemp("models"), {}
    for seed, name in enumerate(NAMES):
        X, y = table(seed)
        fitted[name] = BoundaryTreeClassifier(embedding="none").fit(X, y), X, y
        fitted[name][0].save(models / name)
    with Server(models) as server, softwood.Client(server.url) as client:
        yield models, client, fitted


@pytest.mark.parametrize("name", NAMES)
def test_the_saved_and_the_served_model_answer_the_frame(served, name):
    models, client, fitted = served
    estimator, X, _ = fitted[name]
    expected = estimator.predict_proba(X)
    assert_array_equal(softwood.load(models / name).predict_proba(X), expected)
    assert_allclose(client.predict_proba(name, X), expected, atol=1e-4)
    assert_array_equal(client.predict(name, X), estimator.predict(X))
    assert "warnings" not in client.answer(name, X)


@pytest.mark.parametrize("name", NAMES)
def test_each_column_means_the_same_as_arrow(served, name):
    """One column of mixed objects sends a whole frame as JSON, so each is tried by itself."""
    _, _, fitted = served
    estimator, X, _ = fitted[name]
    schema, as_json = estimator.model_.schema, 0
    for at, codec in enumerate(schema.codecs):
        if (table := as_table(X.iloc[:, [at]])) is None:
            as_json += 1
            continue
        table = compact(table)
        table = unpack(to_stream(table), False, Limits(ROWS, 10**6))[0] or table
        alone = schema.with_columns([codec.column])
        assert_array_equal(
            alone.parse(table.rename_columns(alone.names))[:, 0], schema.parse(X)[:, at]
        )
    assert as_json <= 2
    assert_array_equal(schema.parse(rows_of(X)), schema.parse(X))


@pytest.mark.parametrize("name", NAMES)
def test_lessons_come_back_through_the_export(served, name, tmp_path):
    models, client, fitted = served
    (_, X, y), model = fitted[name], softwood.load(models / name)
    client.teach(name, X, y)
    export = client.export(name, tmp_path / "lessons.csv")
    data = read_like(model.bundle, [export], FileOptions(), print).data
    # The client sends a float32 with the digits that it prints.
    assert_allclose(data.values, data.schema.parse(X), rtol=1e-15, atol=1e-4)
    for found, trained in zip(data.schema.columns, model.schema.columns, strict=True):
        assert set(found.categories) == set(trained.categories)
    assert [text_of(data.target_schema.classes[at]) for at in data.labels] == list(map(text_of, y))
