"""What a sheet holds besides data: an index, totals, empty rows, and words that look like gaps."""

from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from softwood.data.files import delimited
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import read_labelled, read_values
from softwood.errors import DataError

BIRDS = [["Biscoe" if at % 3 else "Dream", 3000 + 50 * at, "ab"[at % 2]] for at in range(30)]
HEADER = ["island", "mass", "y"]


@pytest.fixture
def sheet(tmp_path):
    def save(rows, name="book.xlsx"):
        if name.endswith(".csv"):
            lines = (",".join("" if cell is None else str(cell) for cell in row) for row in rows)
            (tmp_path / name).write_text("\n".join(lines) + "\n")
            return tmp_path / name
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def schema(sheet, trained_on):
    return trained_on(sheet([HEADER, *BIRDS], "clean.csv")).data.schema


def later(file, schema, note=print, **options):
    parts = list(read_values(file, schema, FileOptions(**options), note))
    numbers = [number for table, _ in parts for number in table.numbers]
    return np.concatenate([values for _, values in parts]), numbers


@pytest.mark.parametrize("name", ["book.xlsx", "book.csv"])
@pytest.mark.parametrize(
    "totals", [["Total", 111_750, None], [None, 111_750, None], ["Average:", 3725, None]]
)
def test_a_row_of_totals_is_skipped_with_a_note(sheet, schema, notes, name, totals):
    file = sheet([HEADER, *BIRDS, [], totals], name)
    assert len(later(file, schema, notes.append)[0]) == 30
    assert any("row 33 of the sheet, which holds totals; --no-totals" in each for each in notes)
    assert len(later(file, schema, totals=False)[0]) == 31


def test_totals_are_found_at_the_end_of_a_long_file(sheet, schema, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK", 1000)
    assert len(later(sheet([HEADER, *BIRDS * 4, [None, 447_000, None]], "a.csv"), schema)[0]) == 120
    assert len(later(sheet([HEADER, *BIRDS * 4, [None, 4000, None]], "a.csv"), schema)[0]) == 121


@pytest.mark.parametrize(
    "last",
    [
        [["Total", 3100, "a"]],
        [[None, 3100, None]],
        [["Total", 3100, "a"], ["Total", 3200, None]],
        [["Total", 111_750, None], BIRDS[0]],
    ],
)
def test_a_row_that_only_resembles_totals_is_data(sheet, schema, last):
    assert len(later(sheet([HEADER, *BIRDS, *last]), schema)[0]) == 30 + len(last)


@pytest.mark.parametrize(("name", "block"), [("a.xlsx", 0), ("a.csv", 1000), ("a.csv", 40)])
def test_rows_know_their_places(sheet, schema, monkeypatch, name, block):
    monkeypatch.setattr(delimited, "CHUNK", block)
    rows = [[], ["Birds"], HEADER, BIRDS[0], [], [None] * 3, *BIRDS[1:8], [], BIRDS[8]]
    assert later(sheet(rows, name), schema)[1] == [4, *range(7, 14), 15]


@pytest.mark.parametrize("name", ["a.xlsx", "a.csv"])
def test_messages_give_the_row_that_a_spreadsheet_shows(sheet, schema, trained_on, notes, name):
    top = [["Birds"], [], HEADER, *BIRDS[:20], [], ["Dream", 3100, None]]
    file = sheet([*top, ["Dream", "heavy", "a"]], name)
    with pytest.raises(DataError, match="row 26, column 'mass': 'heavy'"):
        later(file, schema)
    with pytest.raises(DataError, match="'heavy' in row 26\\."):
        trained_on(file)
    clean = sheet([HEADER, *BIRDS], "clean.csv")
    with pytest.raises(DataError, match=f"'heavy' in row 26 of .*{name}"):
        trained_on(clean, file)
    data = trained_on(clean).data
    file = sheet([*top, ["Atlantis", 3100, "a"]], name)
    read_labelled(file, schema, data.target_schema, FileOptions(), notes.append)
    assert "In row 26: " in notes[-1]


@pytest.mark.parametrize(("usual", "meant"), [(3000, 4400), (3, 4.4)])
def test_a_number_typed_as_text_in_a_workbook_is_read_by_its_column(
    sheet, trained_on, usual, meant
):
    rows = [[usual * (1 + at / 40), "ab"[at % 2]] for at in range(30)]
    file = sheet([["mass", "y"], *rows, ["4,400", "a"]])
    data = trained_on(file).data
    assert data.values[-1, 0] == later(file, data.schema)[0][-1, 0] == meant


def test_one_decimal_comma_among_whole_numbers_is_a_stray(sheet, schema, trained_on):
    file = sheet([HEADER, *BIRDS, ["Dream", '"2,2"', "a"]], "stray.csv")
    with pytest.raises(DataError, match=r"except for '2,2' in row 32.*--decimal ,"):
        trained_on(file)
    with pytest.raises(DataError, match="row 32, column 'mass': '2,2' is not a number"):
        later(file, schema)
    assert trained_on(file, options=FileOptions(decimal=",")).data.values[-1, 1] == 2.2
    assert np.isnan(trained_on(file, numeric=("mass",)).data.values[-1, 1])


def test_short_rows_are_read_with_a_flag(saved, trained_on):
    file = saved("y,x,note\n" + "a,1,hm\nb,2\n" * 3)
    with pytest.raises(DataError, match=r"row 3: it has 2 of 3 fields.*--short-rows"):
        trained_on(file)
    data = trained_on(file, options=FileOptions(short_rows=True)).data
    assert data.schema.rows(data.values)[1] == {"x": 2, "note": None}


def test_aligned_columns_are_read_with_a_flag(saved, schema, trained_on):
    lines = [f"  {island:<9}{mass:>6}  {y} " for island, mass, y in [HEADER, *BIRDS]]
    file = saved("\n".join(lines).replace("Dream", '"Dream  Island"'))
    for read in (trained_on, lambda file: later(file, schema)):
        with pytest.raises(DataError, match="--separator spaces"):
            read(file)
    data = trained_on(file, options=FileOptions(separator="spaces")).data
    assert data.schema.rows(data.values)[0] == {"island": "Dream  Island", "mass": 3000}


@pytest.mark.parametrize("way", ["to_csv", "to_parquet", "to_excel"])
def test_the_index_of_a_split_frame_is_no_feature(tmp_path, trained_on, way):
    file = tmp_path / f"split.{way[3:].replace('excel', 'xlsx')}"
    getattr(pd.DataFrame(BIRDS, columns=HEADER).sample(15, random_state=0), way)(file)
    training = trained_on(file)
    assert [column.name for column in training.data.schema.columns] == HEADER[:2]
    assert "a data frame's index" in [each.ignored for each in training.guesses]


def test_a_cell_that_repeats_a_name_is_no_header(saved, trained_on):
    assert len(trained_on(saved(",x,y\n5,1,n\n2,2,y\n9,3,n\n")).data) == 3


@pytest.mark.parametrize("way", ["parquet", "jsonl", "xlsx", "csv"])
def test_north_america_is_kept(tmp_path, trained_on, notes, way):
    frame = pd.DataFrame({"from": ["NA", "EU", None] * 4, "y": ["NA", "EU", "AS", None] * 3})
    file, options = tmp_path / f"regions.{way}", FileOptions()
    if way == "jsonl":
        frame.to_json(file, orient="records", lines=True)
    else:
        getattr(frame, f"to_{way.replace('xlsx', 'excel')}")(file, index=False)
    data = trained_on(file, options=options).data
    assert (data.target_schema.classes, len(data)) == (("AS", "EU", "NA"), 9)
    assert set(data.schema.columns[0].categories) == {"EU", "NA"}
    assert len(read_labelled(file, data.schema, data.target_schema, FileOptions(), print)) == 9


def test_a_workbook_with_na_among_its_numbers_means_a_gap_by_it(sheet, trained_on):
    data = trained_on(sheet([HEADER, *BIRDS, ["NA", "NA", "a"], ["Dream", 1, "NA"]])).data
    assert (len(data), np.isnan(data.values[-1]).all()) == (31, True)


def test_dates_that_turn_out_to_be_in_the_other_order_stop_the_file(saved, trained_on, monkeypatch):
    schema = trained_on(saved("day,y\n13/02/2024,a\n14/02/2024,b\n")).data.schema
    monkeypatch.setattr(delimited, "CHUNK", 40)
    file = saved("day\n" + "01/02/2024\n" * 9 + "02/13/2024\n")
    with pytest.raises(DataError, match="--dates month-first"):
        later(file, schema)
    assert schema.rows(later(file, schema, dates="month-first")[0])[0] == {"day": "2024-01-02"}


def test_a_count_of_nanoseconds_is_not_taken_for_a_number_or_a_date(tmp_path, schema, trained_on):
    frame = pd.DataFrame({"island": "Dream", "mass": [datetime(2024, 1, 1)]})
    frame.to_parquet(tmp_path / "dates.parquet")
    for read in (lambda: schema.parse(frame), lambda: later(tmp_path / "dates.parquet", schema)):
        with pytest.raises(DataError, match=r"column 'mass': .* is not a number"):
            read()


def test_a_frames_periods_are_months(tmp_path, trained_on):
    frame = pd.DataFrame({"month": pd.period_range("2024-01", periods=4, freq="M"), "y": [*"abab"]})
    frame.to_parquet(tmp_path / "months.parquet")
    data = trained_on(tmp_path / "months.parquet").data
    assert data.schema.rows(data.values)[1] == {"month": "2024-02-01"}
    assert data.schema.parse(frame).tolist() == data.values.tolist()
