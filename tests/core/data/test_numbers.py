import pytest

from softwood.columns import Column
from softwood.data.numbers import AmbiguousNumberError, read_number
from softwood.schema import Schema


def column(low, high, **fields):
    return Column(name="x", type="number", low=low, high=high, **fields)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1,5", 1.5),
        ("1.234,5", 1234.5),
        ("1,234.5", 1234.5),
        ("12,34,567", 1234567),
        ("1 234,5", 1234.5),
        ("0,750", 0.75),
        ("7.688", 7.688),
        ("$1,200", 1200),
        ("($3)", -3),
        ("12%", 0.12),
        ("$56.7M", 56_700_000),
        ("1,5k €", 1500),
        ("5m", None),
        ("1,2,3", None),
    ],
)
def test_text_that_has_one_reading(text, value):
    assert read_number(text) == value


@pytest.mark.parametrize(
    ("text", "trained", "value"),
    [
        ("7.688", column(0, 99_999, whole=True), 7688),
        ("50,800", column(0, 99_999, whole=True), 50_800),
        ("50,800", column(20, 90), 50.8),
        ("7.688", column(0, 12), 7.688),
        ("7.000", column(1, 16, whole=True), 7),
        ("7.688", column(0, 99_999, decimal=","), 7688),
        ("50,800", column(0, 99_999, thousands=True), 50_800),
    ],
)
def test_the_trained_column_settles_three_digits_after_a_mark(text, trained, value):
    assert read_number(text, trained, doubt_point=True) == value
    if "," in text:
        assert Schema((trained,)).parse([[text]]) == value


@pytest.mark.parametrize("text", ["7.688", "7,688"])
def test_what_nothing_settles_is_refused(text):
    with pytest.raises(AmbiguousNumberError, match="may be"):
        read_number(text, column(0, 99_999), doubt_point=True)
    assert {read_number(text, decimal=mark) for mark in ".,"} == {7.688, 7688}
