"""Groups, times, exports and leaks in training files, and reading files as a model's were."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from softwood.data.files.delimited import write_csv
from softwood.data.files.options import FileOptions
from softwood.data.files.requests import read_cells, read_examples, read_outcomes
from softwood.errors import DataError, SettingError
from softwood_training.data.leaks import leak_warnings
from softwood_training.data.reading import read_like

ROWS = range(60)


@pytest.fixture
def table(saved):
    def save(name="table.csv", **columns):
        columns = {"x": [row % 7 for row in ROWS], "y": [row % 2 for row in ROWS], **columns}
        return saved(write_csv(list(columns), zip(*columns.values(), strict=False)), name)

    return save


def test_groups_hold_across_files_and_are_no_feature(table, trained_on):
    first = table(who=[f"{row % 5:02}" for row in ROWS])
    second = table("second.csv", who=[4, 9, None, None])
    export = table("export.csv", example_id=["a", "b"])
    data = trained_on(first, second, export, group="who").data
    assert [column.name for column in data.schema.columns] == ["x"]
    assert data.groups[55:].tolist() == [0, 1, 2, 3, 4, 4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize(("ignore", "width"), [((), 2), (("day",), 1)])
def test_times_are_dates_or_numbers(table, trained_on, ignore, width):
    file = table(day=[f"{1 + row % 28}/02/2024" for row in ROWS])
    data = trained_on(file, time="day", ignore=ignore).data
    assert (data.times[1] - data.times[0], data.schema.width) == (86_400, width)
    with pytest.raises(DataError, match="--time needs dates or numbers"):
        trained_on(table(day=["mon", "tue"] * 30), time="day")
    with pytest.raises(SettingError, match="--group and --time"):
        trained_on(file, time="day", group="x")


def test_lessons_change_neither_a_columns_type_nor_the_task(table, trained_on):
    original = table(rooms=["1", "2", "3+"] * 20)
    taught = {"rooms": [*map(str, range(4, 63)), "null"], "y": [row + 0.5 for row in ROWS]}
    data = trained_on(original, table("export.csv", example_id=ROWS, **taught)).data
    assert (data.target_schema.task, len(data.target_schema.classes)) == ("classification", 62)
    assert [row["rooms"] for row in data.schema.rows(data.values[60:])] == taught["rooms"]


@pytest.mark.parametrize(
    "text",
    ["ok\r=1+1", "a\r\n\r\nb", 'a,"b"', "cafe\u0301", " 007 ", "1.0", "NA", "'=x", "é\n" * 800_000],
    ids=lambda text: ascii(text[:12]),
)
def test_an_exports_text_reads_back_unchanged(table, trained_on, text):
    export = table("export.csv", example_id=[text, "b"], source=["me", "you"], taught_at=[1, 2])
    data = trained_on(export).data
    assert (data.ids.tolist(), data.schema.width) == ([text, "b"], 1)
    assert read_examples(export.read_bytes(), data.schema, data.target_schema).ids == [text, "b"]


def test_the_last_moment_and_the_largest_number_can_be_exported(table, trained_on):
    original = table(day=["2024-01-01", "2024-02-01"] * 30)
    schema = trained_on(original).data.schema
    [row] = schema.rewritten([{"x": 1e300, "day": "9999-12-31 23:59:59.999999"}])
    data = trained_on(original, table("e.csv", example_id="a", x=[row["x"]], day=[row["day"]])).data
    assert data.schema.rows(data.values[-1:]) == [row]
    assert row["day"].startswith("9999-12-31T23:59:59.9999")


def test_a_taught_pixel_does_not_set_the_range(tmp_path, trained_on):
    x = np.arange(48, dtype=np.float32).reshape(4, 3, 4)
    np.savez(tmp_path / "a.npz", x=x, y=[0, 1, 0, 1])
    np.savez(tmp_path / "b.npz", x=x[:1] + 3e38, y=[0], example_id=["wild"])
    data = trained_on(tmp_path / "a.npz", tmp_path / "b.npz", target=None).data
    assert (data.schema.image.high, data.values.max()) == (47, 94)


def test_a_request_keeps_unseen_categories_and_other_columns(table, trained_on):
    data = trained_on(table(c=["a", "b"] * 30)).data
    body = b"x,c,note,label,source\n1.5,z,hello,1,me\n"
    others = {"note": "hello", "label": "1", "source": "me"}
    assert read_cells(body, data.schema) == [{"x": 1.5, "c": "z", **others}]
    examples = read_examples(body, data.schema, data.target_schema)
    assert examples == ([{"x": 1.5, "c": "z", "note": "hello"}], [1], [None], ["me"], [2])


@pytest.mark.parametrize(
    "labels_in",
    [
        lambda *given: read_examples(*given).labels,
        lambda *given: read_outcomes(*given)[0]["label"],
    ],
)
def test_a_requests_labels_are_read_as_a_files_are(table, trained_on, labels_in):
    data = trained_on(table(y=["01", "yes"] * 30)).data
    body = b"reference,x,label\na,1,YES\nb,2,1\nc,3,new\n"
    assert labels_in(body, data.schema, data.target_schema) == ["yes", "01", "new"]
    assert labels_in(body + b"d,4,7\n", data.schema, data.target_schema)[-1] == 7  # so is refused
    with pytest.raises(DataError, match="row 5: the label is missing"):
        labels_in(body + b"d,4,N/A\n", data.schema, data.target_schema)
    with pytest.raises(DataError, match=r"--short-rows .* A request takes no flags"):
        labels_in(body + b"d,4\n", data.schema, data.target_schema)


def test_outcomes_may_have_a_space_after_each_comma(table, trained_on):
    data = trained_on(table()).data
    body = b"label, prediction, predicted_before\n1, p7, 2026-01-31\n"
    columns, _ = read_outcomes(body, data.schema, data.target_schema)
    assert (columns["prediction"], columns["predicted_before"]) == (["p7"], ["2026-01-31"])


def test_files_are_read_again_as_a_models_were(table, saved, trained_on):
    options = FileOptions(separator=";", missing=("-200",))
    text = "code;x;who;w;y\n" + "".join(f"{r % 3};{r},5;{r % 9};2;{r % 2}\n" for r in ROWS)
    roles = {"categorical": ("1",), "group": "3", "weight": "w", "task": "regression"}
    first = trained_on(saved(text), options=options, **roles)
    bundle = SimpleNamespace(**vars(first.data), recipe=first.recipe)
    again = read_like(bundle, [saved(text + "7;-200;1;3;1\n")], FileOptions(), print).data
    assert again.schema.columns[0].categories == ("0", "1", "2", "7")
    assert_array_equal(again.values, [*first.data.values, [3, np.nan]])
    assert (again.target_schema, again.groups[-1], again.weights[-1]) == (
        first.data.target_schema,
        1,
        3,
    )

    bundle.recipe = first.recipe.changed(options={})
    export = table("export.csv", example_id=ROWS, code=[1] * 60, x=[3.125] * 60)
    alone = read_like(bundle, [export], FileOptions(), print).data
    assert (alone.values[0].tolist(), alone.groups, alone.weights) == ([0, 3.125], None, None)


@pytest.mark.parametrize("classes", [2, 5, 0])
def test_a_column_that_gives_the_target_away_is_named(table, trained_on, classes):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=400) if classes else random.lognormal(size=400)
    columns = {
        "x": random.normal(size=400),
        "useful": y + random.normal(size=400) * 0.7,
        "after": y + random.random(400) * 0.01,
        **({"coded": [f"k{each}" for each in y]} if classes else {}),
    }
    data = trained_on(table(y=y, **columns)).data
    assert [each.split("'")[1] for each in leak_warnings(data)] == list(columns)[2:]
    noise = replace(data, labels=random.permutation(data.labels)).take(np.arange(50).repeat(80))
    assert not leak_warnings(noise)


def test_the_penguins_give_nothing_away(penguins_csv, trained_on):
    assert not leak_warnings(trained_on(penguins_csv, target="species").data)
