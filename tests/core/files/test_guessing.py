"""How training reads each column, and how a later file is held to that."""

import numpy as np
import pandas as pd
import pytest

from softwood.data.files.delimited import write_csv
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import read_labelled, read_values
from softwood.errors import DataError, SettingError
from softwood_training.data.guessing import MAX_CATEGORIES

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
        (cycle("$56.7M", "$900K"), "number", 56_700_000),
        (cycle("12%", "7.5%"), "number", 0.12),
        (cycle("1.234,50-", "2,25"), "number", -1234.5),
        (cycle("2-", "1", "3"), "category", "2-"),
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
    with pytest.raises(DataError, match=r"'x' holds numbers.*'n.d.' in row 6, 'ask Sam' in row 42"):
        trained_on(table(x=cells))
    training = trained_on(table(x=cells), numeric=("x",))
    assert "row 42" in training.guesses[0].remark
    assert np.flatnonzero(np.isnan(training.data.values[:, 0])).tolist() == [4, 40]


def test_a_column_too_varied_to_count_is_still_read(saved, trained_on):
    text = "x,t,y\n" + "".join(f"{row / 4},t{row},{row % 2}\n" for row in range(MAX_CATEGORIES + 1))
    assert [each.ignored for each in trained_on(saved(text)).guesses] == [None, "ids or free text"]
    with pytest.raises(DataError, match="'late' in row 100003"):
        trained_on(saved(text + "late,t,1\n"), ignore=("t",))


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
    rows = later(table(x=["a", "A", "B", "c", "d", ""]), data, notes)
    assert [row["x"] for row in rows] == ["a", "A", "b", None, None, None]
    assert "'x': 2 rows have an unseen category. In row 5" in notes[0]
    assert "'x': 1 row has no value. In row 7" in notes[1]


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
        ({"w": cycle(1, -1)}, {"weight": "w"}, "row 3, column 'w': a weight must be"),
        ({"x": cycle(1, 2, "inf")}, {}, "row 4, column 'x': infinity"),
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


@pytest.mark.parametrize("separator", ";\t|")
def test_the_trained_column_tells_thousands_from_decimals(table, saved, trained_on, separator):
    data = trained_on(table(gain=cycle(0, 914, 7688, 99999), bill=cycle(39.1, 50.8))).data

    def read(*rows, **options):
        text = "gain;bill;other\n" + "".join(f"{row};1\n" for row in rows)
        found = later(saved(text.replace(";", separator)), data, **options)
        return [(row["gain"], row["bill"]) for row in found]

    assert read("7.688;40", "0;41") == [(7688, 40), (0, 41)]
    assert read("7,688;50,800") == [(7688, 50.8)]
    assert read("914;50.800") == [(914, 50.8)]
    assert read("7.688;40", decimal=".") == read("7.688;40.0") == [(7.688, 40)]


def test_a_point_among_whole_numbers_is_ambiguous_between_commas_too(table, trained_on):
    data = trained_on(table(gain=cycle(0, 914, 7688, 99999), age=cycle(20, 61))).data

    def read(gain, age, **options):
        [row] = later(table(gain=[gain], age=[age]), data, **options)
        return row["gain"], row["age"]

    with pytest.raises(DataError, match=r"row 2, column 'gain': '7.688' may be 7.688 or 7688"):
        read("7.688", 40)
    assert read("7.688", 40, decimal=",") == (7688, 40)
    assert read("7.688", "40.5") == (7.688, 40.5)
    assert read(914, "38.582") == (914, 38.582)


@pytest.mark.parametrize("separator", ";\t")
def test_a_point_among_whole_numbers_is_ambiguous_in_training(saved, trained_on, separator):
    text = "x;y\n" + "914;a\n7.688;b\n" * 3
    file = saved(text.replace(";", separator))
    with pytest.raises(DataError, match=r"'7.688' may be 7.688 or 7688; give --decimal"):
        trained_on(file)
    assert trained_on(file, options=FileOptions(decimal=",")).data.values[1, 0] == 7688
    for shown, meant in [("0.5", 7.688), ("1.234.567", 7688)]:
        file = saved(f"{text}{shown};a\n".replace(";", separator))
        assert trained_on(file).data.values[1, 0] == meant


def test_tabs_with_three_decimals_throughout_have_decimal_points(saved, trained_on):
    assert trained_on(saved("x\ty\n1.250\ta\n7.688\tb\n")).data.values[1, 0] == 7.688


def test_numbers_with_units_are_remarked_on(table, trained_on):
    for cells in ([f"{row % 25}.5 kg" for row in ROWS], [f"{row}.7M" for row in ROWS]):
        assert "numbers with units" in trained_on(table(x=cells)).guesses[0].reason


def test_repeated_names_are_numbered_as_pandas_does(saved, trained_on):
    file = saved("Why?,Why?,Other,Other,y\n" + "1,5,a,,yes\n2,6,b,,no\n" * 3)
    data = trained_on(file).data
    assert later(file, data)[1] == {"Why?": 2, "Why?.1": 6, "Other": "b"}
    assert data.schema.parse(pd.read_csv(file)).tolist() == data.values.tolist()
    with pytest.raises(DataError, match="more than one column is named 'Other'"):
        trained_on(file, target="Other")
    plain = trained_on(saved("Other,y\na,yes\nb,no\n", "plain.csv")).data
    with pytest.raises(DataError, match="more than one column is named 'Other'"):
        later(file, plain)


@pytest.mark.parametrize("name", ["tags.jsonl", "tags.parquet"])
def test_a_list_is_no_label(tmp_path, table, trained_on, name):
    frame = pd.DataFrame({"other": [1, 2, 3], "y": [None, ["a", "b"], ["a"]]})
    frame.to_parquet(tmp_path / "tags.parquet")
    frame.to_json(tmp_path / "tags.jsonl", orient="records", lines=True)
    data, refusal = trained_on(table()).data, "row 2, column 'y': a row has one label"
    with pytest.raises(DataError, match=refusal):
        trained_on(tmp_path / name)
    with pytest.raises(DataError, match=refusal):
        read_labelled(tmp_path / name, data.schema, data.target_schema, FileOptions(), print)


def test_a_column_of_lists_is_left_out_since_no_request_could_send_it(saved, trained_on):
    file = saved('{"tags": ["a"], "x": 1, "y": "a"}\n{"tags": [], "x": 2, "y": "b"}\n', "a.jsonl")
    assert [each.ignored for each in trained_on(file).guesses] == ["lists or objects", None]
    with pytest.raises(DataError, match="'tags' holds lists or objects"):
        trained_on(file, categorical=("tags",))


def test_an_export_is_read_as_it_was_written_whatever_the_flags(table, saved, trained_on):
    original = saved(("1;thé\n2;café\n" * 3).encode("cp1252"))
    export = saved("example_id,column1,column2\na,3,thé\n", "export.csv")
    options = FileOptions(encoding="cp1252", separator=";", header=False)
    data = trained_on(original, export, target="2", options=options).data
    assert (data.target_schema.classes, data.labels[-1]) == (("café", "thé"), 1)
