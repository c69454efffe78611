"""Which words are categories, and which mark a missing value."""

import pytest

from softwood.columns import Column
from softwood.schema import Schema


@pytest.mark.parametrize(
    ("categories", "word", "is_real"),
    [
        (("DE", "ZA", "US"), "NA", True),
        (("de", "fr"), "na", True),
        (("Fe", "Cl", "Mg", "K"), "Na", True),
        (("LHR", "JFK"), "NAN", True),
        (("LHR", "JFK"), "NAT", True),
        (("mild", "severe"), "None", True),
        (("+", "0"), "-", True),
        (("N/A", "yes"), "N/A", True),
        (("?", "!"), "?", True),
        (("null", "set"), "null", True),
        (("DE", "ZA", "US"), "N/A", False),
        (("LHR", "JFK"), "NA", False),
        (("jan", "feb"), "nan", False),
        (("male", "female"), "NA", False),
        (("male", "female"), "?", False),
    ],
)
def test_a_word_is_read_and_exported_as_its_column_means_it(categories, word, is_real):
    schema = Schema((Column(name="x", type="category", categories=categories, gaps=True),))
    values = schema.parse([[word]])
    assert schema.rewritten([[word]]) == [{"x": word if is_real else None}]
    assert schema.rows(values, unseen=word) == [{"x": word if is_real else None}]
    assert len(schema.warnings(values)) == (is_real and word not in categories)
