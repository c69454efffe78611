import numpy as np
import pytest

from softwood.errors import DataError, SettingError
from softwood.labels import TargetSchema, known_label


@pytest.mark.parametrize(
    ("label", "classes", "expected"),
    [
        ("7", (1, 7), 7),
        (7.0, (1, 7), 7),
        ("007", (1, 7), "007"),
        (7, ("7", "a"), "7"),
        ("TRUE", (False, True), True),
        (True, (0, 1), "true"),
    ],
)
def test_a_label_takes_the_type_of_the_classes(label, classes, expected):
    found = known_label(label, classes)
    assert (found, type(found)) == (expected, type(expected))


def test_a_threshold_decides_for_the_positive_class():
    target_schema = TargetSchema("classification", ("y",), ("churn", "stay")).deciding("churn", 0.2)
    assert target_schema.choose(np.array([[0.1, 0.9], [0.2, 0.8], [0.9, 0.1]])).tolist() == [
        1,
        0,
        0,
    ]


def test_an_unknown_class_suggests_the_nearest():
    with pytest.raises(SettingError, match="no class 'chrun'; did you mean 'churn'"):
        TargetSchema("classification", ("y",), ("churn", "stay")).deciding("chrun", None)


def test_regression_labels_are_lists_or_keyed_by_target():
    target_schema = TargetSchema("regression", ("a", "b"))
    assert target_schema.numbers([[1, "2"], {"b": 4, "a": 3}]).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(DataError, match="row 2: the label must be a finite number for 'a'"):
        target_schema.numbers([[1, 2], 3])
