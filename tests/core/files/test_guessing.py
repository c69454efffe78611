"""How training reads each column, and how a later file is held to that."""

import numpy as np
import pytest

from softwood.data.files.options import FileOptions
from softwood.data.files.prediction import read_labelled, read_values
from softwood.data.files.writing import write_csv
from softwood.errors import DataError, SettingError
from softwood_training.data import guessing

ROWS = range(60)


@pytest.fixture
def table(saved):
    def save(name="table.csv", **columns):
        columns = {**columns, "other": [row % 7 for row in ROWS]}
        columns.setdefault("y", ["ab"[row % 2] for row in ROWS])
        return saved(write_csv(list(columns), zip(*columns.values(), strict=False)), name)

    return save


def cycle(*cells):
    return [cells[row % len(cells)] for row in ROWS]


def later(file, data, notes=None, **options):
    note = ([] if notes is None else notes).append
    tables = read_values(file, data.schema, FileOptions(**options), note)
    return data.schema.rows(np.concatenate([values for _, values in tables]))


@pytest.mark.parametrize(
    ("cells", "read_as", "first"),
    [
        (cycle("1.5", "NA", "-2e3", "None"), "number", 1.5),
        (cycle("1.234,5", "2,5"), "number", 1234.5),
        (cycle("$1,200.50", "($3.00)"), "number", 1200.5),
        (cycle("12%", "7.5%"), "number", 0.12),
        (cycle("007", "042", "100"), "category", "007"),
        (cycle("None", "Some", "NA"), "category", "None"),
        (cycle("3+", "0", "1", "2"), "category", "3+"),
        (cycle("cafe\u0301", "caf\u00e9", "tea"), "category", "caf\u00e9"),
        (cycle("yes", ""), "category", "yes"),
        (cycle("01/02/2024", "13/02/2024"), "date", "2024-02-01"),
        (cycle("01/02/2024 9:30", "02/13/2024 10:00"), "date", "2024-01-02T09:30:00"),
        (cycle("3 Mar 2021", "14 May 2020"), "date", "2021-03-03"),
        (cycle("18.00.00", "07.30.00"), "date", "18:00:00"),
        (list(ROWS), "ids", None),
        ([f"name {row}" for row in ROWS], "ids or free text", None),
        (cycle("same"), "constant", None),
        (cycle("", "NA"), "empty", None),
    ],
)
def test_a_column_is_read_as_its_writer_meant(table, trained_on, cells, read_as, first):
    training = trained_on(table(x=cells))
    found = training.guesses[0]
    assert (found.ignored or found.column.type) == read_as
    assert training.data.schema.rows(training.data.values)[0].get("x") == first


def test_distinct_whole_numbers_are_ids_only_by_name_or_by_counting(table, trained_on):
    distinct = [1000 + row * 37 % 101 for row in ROWS]
    guesses = trained_on(table(paid=distinct, CustomerID=distinct)).guesses
    assert [each.ignored for each in guesses[:2]] == [None, "ids"]


def test_flags_overrule_the_guesses(table, trained_on):
    file = table(id=list(ROWS), code=cycle(1, 2, -200), drop=cycle(1, 2))
    flags = {"numeric": ("1",), "categorical": ("code",), "ignore": ("drop,other",)}
    columns = trained_on(file, options=FileOptions(missing=("-200",)), **flags).data.schema.columns
    assert [(each.name, each.categories) for each in columns] == [("id", ()), ("code", ("1", "2"))]
    with pytest.raises(SettingError, match="'y' cannot be both --target and --ignore"):
        trained_on(file, ignore=("y",))


def test_stray_words_are_reported_with_their_rows(table, trained_on):
    cells = [row / 4 for row in ROWS]
    cells[4], cells[40] = "n.d.", "ask Sam"
    with pytest.raises(DataError, match=r"'x' holds numbers.*'n.d.' in row 5, 'ask Sam' in row 41"):
        trained_on(table(x=cells))
    training = trained_on(table(x=cells), numeric=("x",))
    assert "row 41" in training.guesses[0].remark
    assert np.flatnonzero(np.isnan(training.data.values[:, 0])).tolist() == [4, 40]


def test_a_column_too_varied_to_count_is_still_read(table, trained_on, monkeypatch):
    monkeypatch.setattr(guessing, "MAX_CATEGORIES", 30)
    monkeypatch.setattr(guessing, "_SAMPLE", 21)
    training = trained_on(table(x=[row / 3 for row in ROWS], t=[f"t{row}" for row in ROWS]))
    assert [each.ignored for each in training.guesses[:2]] == [None, "ids or free text"]
    with pytest.raises(DataError, match="'late' in row 60"):
        trained_on(table(x=[*(row / 3 for row in range(59)), "late"]))


@pytest.mark.parametrize(
    ("cells", "flag", "options", "first"),
    [
        (cycle("1,234", "5,678"), "--decimal", {"decimal": ","}, 1.234),
        (cycle("1,234", "5,678"), "--decimal", {"decimal": "."}, 1234),
        (cycle("01/02/2024", "03/04/2024"), "--dates", {"dates": "day-first"}, "2024-02-01"),
        (cycle("01/02/2024", "03/04/2024"), "--dates", {"dates": "month-first"}, "2024-01-02"),
    ],
)
def test_what_is_ambiguous_needs_a_flag(table, trained_on, cells, flag, options, first):
    plain = trained_on(table("plain.csv", x=cycle(first, None))).data
    for read in (trained_on, lambda file: later(file, plain)):
        with pytest.raises(DataError, match=flag):
            read(table(x=cells))
    data = trained_on(table(x=cells), options=FileOptions(**options)).data
    assert data.schema.rows(data.values)[0]["x"] == first
    assert later(table(x=cells), plain, **options)[0]["x"] == first


def test_a_later_file_follows_the_trained_spelling(table, trained_on):
    data = trained_on(table(day=cycle("13/02/2024", "14/02/2024"), x=cycle("1,5", "2"))).data
    row = later(table(day=["01/02/2024"], x=["1,234"]), data)[0]
    assert (row["day"], row["x"]) == ("2024-02-01", 1.234)


def test_unseen_categories_are_counted(table, trained_on, notes):
    data = trained_on(table(x=cycle("a", "A", "b"))).data
    rows = later(table(x=["a", "A", "B", "c", "d"]), data, notes)
    assert [row["x"] for row in rows] == ["a", "A", "b", None, None]
    assert "'x': 2 rows have an unseen category" in notes[-1]


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (cycle("1", "0", "1.0"), (0, 1)),
        (cycle("True", "FALSE"), (False, True)),
        (cycle("007", "7"), ("007", "7")),
        (cycle("None", "Mild"), ("Mild", "None")),
        (cycle(1.5, 2.5, 4), ()),
        ([row * 3 for row in ROWS], ()),
    ],
)
def test_the_target_decides_the_task(table, trained_on, cells, classes):
    found = trained_on(table(y=cells)).data.target_schema.classes
    assert list(map(repr, found)) == list(map(repr, classes))


def test_rows_without_a_target_are_dropped_and_counted(table, trained_on, notes):
    assert len(trained_on(table(y=cycle("a", "b", "", "NA"))).data) == 30
    assert notes[0] == "Dropped 30 rows without a target."
    assert "In 15 of them the target is 'NA'" in notes[1]


@pytest.mark.parametrize(
    ("columns", "roles", "message"),
    [
        ({"species": cycle("a", "b")}, {"target": "speces"}, "did you mean 'species'"),
        ({"y": cycle("a")}, {}, "only one class, 'a'"),
        ({"y": cycle("")}, {}, "no row with a target"),
        ({}, {"task": "regression"}, "regression needs numbers"),
        ({"w": cycle(1, -1)}, {"weight": "w"}, "row 2, column 'w': a weight must be"),
        ({"x": cycle(1, 2, "inf")}, {}, "row 3, column 'x': infinity"),
    ],
)
def test_what_cannot_be_trained_on_is_explained(table, trained_on, columns, roles, message):
    with pytest.raises(DataError, match=message):
        trained_on(table(**columns), **roles)


def test_an_export_trains_beside_the_original_with_its_labels_and_ids(table, trained_on):
    labels = ["=1+1", "+", "-5", "@x", "'=already", "NA", "007"]
    original = table(who=[f"n{row}" for row in ROWS], w=cycle(2))
    export = table("export.csv", example_id=list("abcdefg"), y=labels)
    assert b"'=1+1" in export.read_bytes()
    data = trained_on(original, export, export, weight="w").data
    assert [data.target_schema.classes[each] for each in data.labels[60:]] == labels
    assert data.example_ids(np.arange(60, 67)) == list("abcdefg")
    assert data.weights[59:61].tolist() == [2, 1]


def test_new_labels_in_a_later_file_come_after_the_classes(table, trained_on, notes):
    data = trained_on(table()).data
    file = table(y=["B", "c", "a"])
    held = read_labelled(file, data.schema, data.target_schema, FileOptions(), notes.append)
    assert (held.target_schema.classes, held.labels.tolist()) == (("a", "b", "c"), [1, 2, 0])


@pytest.mark.parametrize("options", [FileOptions(), FileOptions(decimal=",")])
def test_an_export_keeps_its_points_beside_decimal_commas(table, trained_on, options):
    original = table(x=cycle("1,5", "2,25"), y=cycle("1.000", "2.000,5"))
    export = table("export.csv", example_id=["a"], x=[3.125], y=[4.125])
    data = trained_on(original, export, options=options).data
    assert data.values[[0, -1], 0].tolist() == [1.5, 3.125]
    assert data.labels[[0, -1], 0].tolist() == [1000, 4.125]


def test_the_target_follows_the_decimal_mark_of_the_other_columns(table, trained_on):
    file = table(x=cycle("1,5", "2,25"), y=[f"1,{row:03}" for row in ROWS])
    assert trained_on(file).data.labels[7, 0] == 1.007
