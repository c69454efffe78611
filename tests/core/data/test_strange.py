import math

import numpy as np
import pandas as pd
import pytest

from softwood import DataWarning
from softwood.columns import Column, ImageShape
from softwood.data.rows import MAX_WARNINGS
from softwood.errors import DataError
from softwood.schema import Schema

SCHEMA = Schema(
    (
        Column(name="length", type="number", low=32, high=60),
        Column(name="records", type="category", categories=("no", "yes")),
        Column(name="day", type="date", low=1.70e9, high=1.71e9),
    )
)
USUAL = [40, "no", "2024-01-01"]


def warnings_of(rows):
    return SCHEMA.warnings(SCHEMA.parse(rows), rows)


@pytest.mark.parametrize("before", [0, 1, 70])
@pytest.mark.parametrize(
    ("row", "column", "message"),
    [
        ([-5, "no", None], "length", "-5 is far outside the training range, 32 to 60"),
        ([40, "Y", None], "records", "'Y' is an unseen category"),
        ([40, "no", "1970-01-01"], "day", "1970-01-01 is far outside"),
    ],
)
def test_a_strange_value_is_named_with_its_row(before, row, column, message):
    rows = [*[USUAL] * before, row]
    [found] = warnings_of(rows)
    assert (found["row"], found["column"]) == (before, column)
    assert found["message"].startswith(message)
    assert warnings_of(pd.DataFrame(rows, columns=["length", "records", "day"])) == [found]


def test_gaps_and_values_a_little_outside_are_not_strange():
    assert warnings_of([[None, None, None], [65, "YES", "2027-01-01"], [math.nan, "", ""]]) == []


@pytest.mark.parametrize(("trained", "warned"), [([3], 0), ([3, 4], 0), ([3, 4] * 100, 1)])
def test_a_range_from_few_rows_says_little(trained, warned):
    column = SCHEMA.codecs[0].summarised(np.array(trained, dtype=float))
    assert len(Schema((column,)).warnings(np.array([[9.0]]))) == warned


def test_warnings_are_limited_and_say_so():
    found = warnings_of([[-5, "no", None]] * 500)
    assert (len(found), "400 more" in found[-1]["message"]) == (MAX_WARNINGS, True)


def test_python_is_warned_once_at_the_callers_line():
    with pytest.warns(DataWarning) as caught:
        SCHEMA.parse_and_warn([*[[40, "Y", None]] * 200, [-5, "no", None]])
    [warning] = caught
    assert str(warning.message).startswith("row 1, column 'records': 'Y' is an unseen category")
    assert str(warning.message).endswith("more strange values, in 'records', 'length'.")
    assert warning.filename == __file__


def summarised(values, kind="number", **fields):
    columns = tuple(Column(name=f"x{at}", type=kind, **fields) for at in range(values.shape[1]))
    return Schema(
        tuple(codec.summarised(each) for codec, each in Schema(columns).by_column(values))
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_the_tail_of_a_skewed_column_is_not_strange(sign):
    random = np.random.default_rng(0)
    filled = random.random((4000, 60)) < np.tile([1, 0.2, 0.02], 20)
    values = sign * random.lognormal(0, np.linspace(0.5, 2, 60), (4000, 60)) * filled
    schema = summarised(values[:3000])
    assert schema.warnings(values[3000:]) == []
    assert schema.bounds.strange(np.abs(values).max(axis=0)[None] * 100 * sign).all()


@pytest.mark.parametrize("kind", ["number", "flag", "date", "duration", "category"])
def test_a_gap_is_strange_only_where_training_had_none(kind):
    schema = summarised(np.array([[0, 0], [1, 1], [1, math.nan]]), kind, categories=("a", "b"))
    [found] = schema.warnings(schema.parse([[None, None]]))
    assert (found["column"], "never was in training" in found["message"]) == ("x0", True)


def test_pixels_on_another_scale_are_strange():
    schema = Schema(image=ImageShape(height=2, width=2, channels=1, low=0, high=1))
    [found] = schema.warnings(schema.parse(np.array([[0, 1, 1, 0], [0, 255, 9, 0]])))
    assert (found["row"], found["column"]) == (1, None)
    assert "a pixel of 255" in found["message"]


def test_all_missing_columns_are_named_at_once():
    message = r"the columns 'length', 'day' are missing. Is 'Length' meant to be 'length'\?"
    for rows in ([{"Length": 1, "records": ""}], pd.DataFrame({"Length": [1], "records": [""]})):
        with pytest.raises(DataError, match=message):
            SCHEMA.parse(rows)
