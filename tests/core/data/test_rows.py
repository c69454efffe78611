import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from softwood.columns import Column
from softwood.errors import DataError
from softwood.schema import Schema

NAN = math.nan
SCHEMA = Schema(
    (
        Column(name="size", type="number", missing=("-200", "n.d.")),
        Column(name="colour", type="category", categories=("red", "Blue", "blue", "007", "1")),
        Column(name="seen", type="date", date_format="%d/%m/%Y", low=0, high=1e9),
    )
)


def cell(column, value):
    row = {"size": 1, "colour": "red", "seen": None, column: value}
    return SCHEMA.parse([row])[0, ["size", "colour", "seen"].index(column)]


@pytest.mark.parametrize(
    ("column", "written", "value"),
    [
        ("size", "3.5", 3.5),
        ("size", " 1e3 ", 1000),
        ("size", True, 1),
        *[("size", gap, NAN) for gap in (None, NAN, "", "NA", "n.d.", -200, "-200.0", pd.NA)],
        ("colour", " RED ", 0),
        ("colour", "Blue", 1),
        ("colour", "blue", 2),
        ("colour", "BLUE", -1),
        ("colour", "007", 3),
        ("colour", 7, 3),
        ("colour", 8, -1),
        *[("colour", one, 4) for one in (1, 1.0, "1.0", b"1")],
        *[("colour", gap, NAN) for gap in (None, NAN, "", "NA", "nan", pd.NA)],
        ("seen", "02/01/1970", 86400),
        ("seen", "1970-01-02T01:00:00", 90000),
        ("seen", pd.Timestamp("1970-01-02"), 86400),
        ("seen", pd.NaT, NAN),
    ],
)
def test_a_cell_is_read_as_its_writer_meant(column, written, value):
    read = cell(column, written)
    assert_array_equal(np.trunc(read) if column == "colour" else read, value)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["big", "red", None], "row 2, column 'size': 'big' is not a number"),
        (["1,500", "red", None], "row 2, column 'size': '1,500' may be 1500 or 1.5"),
        ([math.inf, "red", None], "row 2, column 'size': infinity"),
        (["-Infinity", "red", None], "row 2, column 'size': infinity"),
        ([10**400, "red", None], "row 2, column 'size'"),
        ([[1], "red", None], "row 2, column 'size': expected one value"),
        ([1, {"a": 1}, None], "row 2, column 'colour': expected one value"),
        ([1, "red", "soon"], "row 2, column 'seen': 'soon' is not a date"),
        ([1, "red"], "row 2: has 2 values, but the model takes 3"),
        ("text", "row 2: a row is an object"),
        ({"size": 1, "color": "red", "seen": None}, "'colour' is missing; is 'color' meant"),
    ],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(DataError, match=message):
        SCHEMA.parse([[1, "red", None], row])


def test_cells_that_are_all_lists_are_refused():
    with pytest.raises(DataError, match="row 1, column 'x'"):
        Schema((Column(name="x", type="number"),)).parse([[[1]], [[2]]])


def test_one_row_outside_a_list_is_explained():
    with pytest.raises(DataError, match="single row in a list"):
        SCHEMA.parse({"size": 1, "colour": "red", "seen": None})


def test_parsing_leaves_the_callers_array_alone():
    array = np.array([[-200.0]])
    assert np.isnan(Schema(SCHEMA.columns[:1]).parse(array)).all()
    assert array[0, 0] == -200


def test_masked_and_sparse_gaps_are_gaps():
    schema = Schema(SCHEMA.columns[:2])
    masked = np.ma.array([[1.0, 1.0], [2.0, 1.0]], mask=[[0, 0], [1, 0]])
    sparse = pd.DataFrame({"size": pd.arrays.SparseArray([1.0, NAN]), "colour": 1})
    for rows in (masked, sparse):
        assert_array_equal(schema.parse(rows), [[1, 4], [NAN, 4]])


rows = st.tuples(
    st.none() | st.floats(-1e9, 1e9).filter(lambda size: size != -200),
    st.sampled_from([None, "red", "Blue", "blue", "007"]),
    st.sampled_from([None, "2001-02-03", "1999-12-31T23:59:59"]),
)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(rows, min_size=1, max_size=4), st.sampled_from([1, 70]))
def test_every_form_of_rows_gives_the_same_values(some, copies):
    listed = [list(row) for row in some] * copies
    keyed = [dict(zip(["size", "colour", "seen"], row, strict=True)) for row in listed]
    frame = pd.DataFrame(keyed).assign(extra=0)[["extra", "seen", "colour", "size"]]
    values = SCHEMA.parse(listed)
    for form in (keyed, frame, frame.astype({"colour": "category"}), np.array(listed, object)):
        assert_array_equal(SCHEMA.parse(form), values)
    assert SCHEMA.rows(values) == keyed


@pytest.mark.parametrize("kind", ["str", "category", object])
@pytest.mark.parametrize("distinct", [3, 900])
def test_a_long_column_of_text_is_read_as_its_cells_are(kind, distinct):
    schema = Schema((Column(name="x", type="number"),))
    cells = [str(row % distinct) if row % 7 else None for row in range(2000)]
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=kind)})
    assert_array_equal(schema.parse(frame), schema.parse({"x": cells}))
    cells[1500] = "word"
    with pytest.raises(DataError, match="row 1501"):
        schema.parse(pd.DataFrame({"x": pd.Series(cells, dtype=kind)}))
