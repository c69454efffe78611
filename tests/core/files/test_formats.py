"""Every ordinary way of saving the penguins reads as the clean file does."""

import csv
import gzip
import os
import re
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

from softwood.data.files import delimited
from softwood.data.files.delimited import write_csv
from softwood.data.files.opening import MemoryFile, read_tables
from softwood.data.files.options import FileOptions, Roles
from softwood.data.files.reading import read_values
from softwood.data.files.requests import read_rows
from softwood.errors import DataError, LimitError
from softwood_training.data.reading import read_training

PENGUINS = Path(__file__).parents[3] / "models/penguins.csv"


def as_text(change, name="table.csv", **how):
    def write(frame, folder):
        content = change(frame.to_csv(index=False, lineterminator="\n", **how))
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write


def by(method, name, **how):
    def write(frame, folder):
        getattr(frame, method)(folder / name, **how)
        return folder / name

    return write


def workbook(frame, folder):
    with pd.ExcelWriter(folder / "book.xlsx") as book:
        pd.DataFrame({"About": ["Palmer Station"]}).to_excel(book, sheet_name="notes")
        frame.to_excel(book, sheet_name="birds", index=False, startrow=2, startcol=1)
    return folder / "book.xlsx"


WAYS = {
    "semicolons and decimal commas": as_text(str, sep=";", decimal=","),
    "quoted decimal commas": as_text(str, decimal=","),
    "tabs": as_text(str, "table.tsv", sep="\t", na_rep="NA"),
    "bars": as_text(str, sep="|", na_rep="?"),
    "all quoted": as_text(str, quoting=csv.QUOTE_ALL),
    "Windows": as_text(lambda text: "\ufeff" + text.replace("\n", "\r\n")),
    "mixed line ends": as_text(lambda text: text.replace("\n", "\r\n", 5)),
    "spaces": as_text(lambda text: text.replace(",", ", ")),
    "spaces before quotes": as_text(
        lambda text: text.replace('","', '", "'), quoting=csv.QUOTE_ALL
    ),
    "quoted tabs": as_text(str, sep="\t", quoting=csv.QUOTE_ALL),
    "old Macintosh": as_text(lambda text: text.replace("\n", "\r")),
    "rows that end in a separator": as_text(lambda text: re.sub(r"(\d)\n", r"\1,\n", text)),
    "title": as_text(lambda text: f"Penguins, by species\n\n{text}"),
    "padded title": as_text(lambda text: f"Penguins,,,,,,,\nSource:,LTER,,,,,,\n,,,,,,,\n{text}"),
    "empty rows": as_text(lambda text: text.replace("\n", "\n,,,,,,,\n  \n", 3) + ",,,,,,,\n\n"),
    "two files end to end": as_text(
        lambda text: re.sub(r"\A(.*\n)((?:.*\n){200})", "\\1\\2\ufeff\\1", text)
    ),
    "full-width points": as_text(lambda text: text.replace(".", "\uff0e")),
    "empty columns": as_text(lambda text: text.replace("\n", ",,\n")),
    "thousands": as_text(
        lambda text: re.sub(r";(\d)(\d{3}),0;", r";\1.\2;", text), sep=";", decimal=","
    ),
    "thousands commas": as_text(lambda text: re.sub(r",(\d)(\d{3})\.0,", r',"\1,\2",', text)),
    "gzip": as_text(lambda text: gzip.compress(text.encode()), "table.csv.gz"),
    "an odd name": as_text(str, "a [copy] of it's *.CSV"),
    "with the index": by("to_csv", "table.csv"),
    "Parquet": by("to_parquet", "table[1].parquet"),
    "JSON Lines": by("to_json", "table.jsonl", orient="records", lines=True),
    "a workbook": workbook,
}


def later(file, schema, **options):
    tables = read_values(file, schema, FileOptions(**options), lambda _: None)
    return np.concatenate([values for _, values in tables])


@pytest.fixture(scope="module")
def clean():
    return read_training([PENGUINS], FileOptions(), Roles(target=("species",)), print).data


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("block", [delimited.CHUNK, 9000])
def test_a_file_as_people_save_it(
    way, block, penguins_csv, tmp_path, trained_on, clean, monkeypatch
):
    monkeypatch.setattr(delimited, "CHUNK", block)
    file = WAYS[way](pd.read_csv(penguins_csv), tmp_path)
    data = trained_on(file, target="species").data
    assert data.schema.rows(data.values) == clean.schema.rows(clean.values)
    assert (data.target_schema, data.labels.tolist()) == (
        clean.target_schema,
        clean.labels.tolist(),
    )
    assert_array_equal(later(file, clean.schema), clean.values)


def test_a_sheet_with_thousands_of_empty_columns(penguins_csv, saved, clean):
    lines = penguins_csv.read_text().splitlines()[:4]
    file = saved("".join(f"{line}{',' * 16_000}\n" for line in lines))
    assert_array_equal(later(file, clean.schema), clean.values[:3])


def test_a_later_file_may_differ_in_order_case_and_spacing(penguins_csv, saved, clean):
    frame = pd.read_csv(penguins_csv).iloc[:, ::-1].assign(note="x")
    frame["island"] = " " + frame["island"].str.upper()
    frame.columns = [name.replace("_", " ").title() for name in frame.columns]
    assert_array_equal(later(saved(frame.to_csv(index=False)), clean.schema), clean.values)


def test_blocks_make_no_difference(penguins_csv, saved, monkeypatch, trained_on, clean):
    text = pd.read_csv(penguins_csv).assign(note='two\nlines, "quoted"').to_csv(index=False)
    monkeypatch.setattr(delimited, "CHUNK", 3000)
    assert_array_equal(trained_on(saved(text), target="species").data.values, clean.values)
    assert_array_equal(later(saved(text), clean.schema), clean.values)
    with pytest.raises(DataError, match="row 346, column 'bill_length_mm': 'long'"):
        later(saved(text + "Adelie,Dream,long,1,1,1,male,2007,x\n"), clean.schema)
    with pytest.raises(DataError, match="row 346: it has 3 of 9 fields"):
        later(saved(text + "Adelie,Dream,1\n"), clean.schema)
    assert len(later(saved(text + ",,,,,,,,\n,,NA,,,,,,\n"), clean.schema)) == 345


def test_a_file_without_a_header_takes_positions(penguins_csv, saved, trained_on, clean):
    lines = penguins_csv.read_text().splitlines()[1:]
    file = saved("\n".join(lines))
    data = trained_on(file, target="1").data
    assert_array_equal(data.values, clean.values)
    assert_array_equal(later(file, data.schema), clean.values)
    with pytest.raises(DataError, match="no header, so give a position from 1 to 8"):
        trained_on(file, target="species")
    inputs = saved("\n".join(line.partition(",")[2] for line in lines))
    with pytest.raises(DataError, match="give --no-header"):
        later(inputs, clean.schema)
    assert_array_equal(later(inputs, clean.schema, header=False), clean.values)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(saved, trained_on, encoding):
    file = saved("x,y\n1,café\n2,thé\n".encode(encoding))
    with pytest.raises(DataError, match=r"not UTF-8 text.*--encoding"):
        trained_on(file)
    assert (
        trained_on(file, options=FileOptions(encoding=encoding)).data.target_schema.classes[0]
        == "café"
    )


def test_the_encoding_that_failed_is_not_advised(saved, trained_on):
    with pytest.raises(
        DataError, match=r"not CP1252 text, at .*caf.x8d.*--encoding utf-8"
    ) as error:
        trained_on(saved(b"x,y\n1,caf\x8d\n"), options=FileOptions(encoding="cp1252"))
    assert "--encoding cp1252" not in str(error.value)


def texts(file, **options):
    tables = read_tables(file, FileOptions(**options), ["text"], print)
    return [cell for table in tables for cell in table.pick(["text"])[0]]


MESSAGES = ["fine", '"never again, they said', *["ok"] * 9, 'only 12"', '"Great" value']


def test_bare_quotes_in_a_tab_separated_file_are_text(saved):
    file = saved("y\ttext\n" + "".join(f"a\t{each}\n" for each in MESSAGES))
    assert texts(file) == texts(file, quotes=False) == MESSAGES
    assert len(texts(file, quotes=True)) == 3


@pytest.mark.parametrize("separator", ",;|")
def test_quotes_that_would_join_rows_need_a_flag(saved, separator):
    messages = [each.replace(",", "") for each in MESSAGES]
    file = saved("".join(f"y{separator}{each}\n" for each in ["text", *messages]))
    with pytest.raises(DataError, match=r"row 3: a quoted cell runs over .* --no-quotes"):
        texts(file)
    assert texts(file, quotes=False) == messages


@pytest.mark.parametrize("separator", ",;|\t")
@pytest.mark.parametrize("cells", [['say "hi"', '"a"', "'=1"], ["two\n\nlines", "a\tb, c", '12"']])
def test_text_that_a_program_quoted_reads_back(saved, separator, cells):
    file = saved(pd.DataFrame({"y": 1, "text": cells}).to_csv(sep=separator, index=False))
    assert texts(file) == [each.removeprefix("'") for each in cells]


@given(st.lists(st.text("ab,;\"'=\t\r\n é", min_size=1), max_size=9))
@settings(max_examples=60, derandomize=True, deadline=None)
def test_any_export_reads_back(cells):
    content = write_csv(["example_id", "text"], enumerate(cells))
    assert texts(MemoryFile("export", content)) == cells


def test_a_pipe_is_read_without_a_temporary_file(penguins_csv, tmp_path, clean, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[penguins_csv.read_bytes()])
    writer.start()
    assert_array_equal(later(pipe, clean.schema), clean.values)
    writer.join()


def test_training_refuses_a_pipe_and_does_not_wait_for_it(tmp_path, trained_on):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(DataError, match="reads its files twice"):
        trained_on(pipe)


@pytest.mark.parametrize("block", [7, 20, 50, 1000])
def test_a_chunk_may_end_inside_a_quoted_cell(saved, monkeypatch, block):
    cells = ["one\ntwo\r\nthree", "plain", '"\n"', "end\n"] * 3
    file = saved(write_csv(["y", "text"], enumerate(cells)))
    monkeypatch.setattr(delimited, "CHUNK", block)
    assert texts(file, separator=",") == cells


def test_a_repeated_header_is_no_class(saved, trained_on, notes):
    data = trained_on(saved("colour,y\nred,a\nblue,b\n" * 2 + "red,y\n")).data
    assert (data.target_schema.classes, len(data)) == (("a", "b", "y"), 5)
    assert notes == ["Skipped the header again, in row 4."]
    assert len(trained_on(saved("0,1\n1,0\n0,1\n"), target="1").data) == 2


def test_a_row_that_starts_like_a_comment_is_kept(saved, trained_on):
    assert len(trained_on(saved("tag,y\nx,a\n#1,b\nx,b\n")).data) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "it is empty"),
        ("a.csv", " \n\n", "it is empty"),
        ("a.csv", "x,y\n", "a header, but no rows"),
        ("a.csv", "x,z,y\n1,2,a\n3,b\n5,6,b\n", "row 3: it has 2 of 3 fields"),
        ("a.csv", "x,z,y\n1,2,a\n3,4,b\n5,6,7,b\n", "row 4: it has more than 3 fields"),
        ("a.csv", 'x,y\n1,a\n2,"b\n3,a\n', "row 3: a quote is not closed"),
        ("a.csv", 'x,y\n1,a\n"2,b\n3,a', "row 3: .*quote"),
        ("a.csv", '"x,y', "row 1: a quote is not closed"),
        ("a.csv", "x,y,y\n1,a,a\n3,b,b\n", "more than one column is named 'y'"),
        ("a.csv.gz", gzip.compress(b"x,y\n1,a\n")[:-9], "damaged or cut short"),
        ("a.jsonl", '{"x": 1, "y": 2}\n[1]\n', "line 2 is not one JSON object"),
        ("a.jsonl", "[" * 100_000, "line 1 is not one JSON object"),
        ("a.parquet", "x,y\n", "not a readable Parquet file"),
        ("a.xlsx", "x,y\n", "not a readable workbook"),
        ("a.npz", "x,y\n", "not a readable .npz"),
        ("a.csv.zip", b"PK\x03\x04\xff", "unpack it"),
    ],
    ids=lambda each: each[:24] if isinstance(each, str) else None,
)
def test_a_broken_file_is_named_with_its_fault(saved, trained_on, name, content, message):
    with pytest.raises(DataError, match=f"{name}: .*{message}"):
        trained_on(saved(content, name))


def test_requests_that_would_swell_are_refused(clean, penguins_csv):
    with pytest.raises(LimitError, match="more than 20,000 columns"):
        read_rows(b"," * 1_000_000, clean.schema)
    with pytest.raises(DataError, match="most have far fewer"):
        read_rows(b"a," * 500 + b"\n" + b"1\n" * 50_000, clean.schema)
    with pytest.raises(DataError, match="most have far fewer"):
        read_rows(b"," * 19_000 + b"\n" * 19_000, clean.schema)
    with pytest.raises(DataError, match="row 70001: it has 1 of 2 fields"):
        read_rows(b"a,b\n" * 70_000 + b"1\n" * 101_000, clean.schema)
    with pytest.raises(LimitError, match="more than 10 rows"):
        read_rows(penguins_csv.read_bytes(), clean.schema, max_rows=10)


def test_arrays_are_images_or_a_table(tmp_path, trained_on):
    x, y = np.arange(48, dtype=np.uint8).reshape(4, 3, 4), np.array([7, 8, 7, 8], np.uint8)
    np.savez(tmp_path / "images.npz", x=x, y=y)
    np.savez(tmp_path / "table.npz", x=x.reshape(4, 12), y=y.astype(str))
    images, table = (
        trained_on(tmp_path / f"{n}.npz", target=None).data for n in ("images", "table")
    )
    assert (images.schema.image.shape, images.target_schema.classes) == ((3, 4), (7, 8))
    assert (table.schema.width, table.target_schema.classes) == (12, ("7", "8"))
    assert_array_equal(images.values, table.values)
    assert_array_equal(later(tmp_path / "table.npz", images.schema), images.values)


def test_a_folder_of_pictures_has_a_subfolder_for_each_class(tmp_path, trained_on):
    for name, size in [("red/a.png", 9), ("red/b.JPG", 9), ("blue/deep/c.png", 30)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (size, size), name.split("/")[0]).save(tmp_path / name)
    (tmp_path / "red/._a.png").write_text("what macOS leaves behind")
    data = trained_on(tmp_path, target=None).data
    assert (data.schema.image.shape, data.target_schema.classes) == ((9, 9, 3), ("blue", "red"))
    assert data.values[:, 0].tolist() == pytest.approx([0, 255, 255], abs=2)
    (tmp_path / "red/d.png").write_text("no picture")
    with pytest.raises(DataError, match=r"d\.png: not a readable"):
        trained_on(tmp_path, target=None)


def test_every_picture_is_read_or_named(tmp_path, trained_on, notes):
    kinds = {"a.webp": "WEBP", "b.jfif": "JPEG", "c.tif": "TIFF", "d.bmp": "BMP", "e": "GIF"}
    for folder in (tmp_path / "data/red", tmp_path / "elsewhere/blue"):
        folder.mkdir(parents=True)
        for name, kind in kinds.items():
            Image.new("RGB", (8, 8), folder.name).save(folder / name, kind)
    (tmp_path / "data/blue").symlink_to(folder)
    (tmp_path / "data/red/loop").symlink_to(tmp_path / "data")
    (tmp_path / "data/red/f.heic").write_text("a format that Pillow lacks")
    data = trained_on(tmp_path / "data", target=None).data
    assert (data.target_schema.classes, np.bincount(data.labels).tolist()) == (
        ("blue", "red"),
        [5, 5],
    )
    [note] = notes
    assert re.match(r"Skipped 1 file .*f\.heic", note)


def test_colour_counts_in_any_class_of_a_large_folder(tmp_path, trained_on):
    for name, count in (("black", 1000), ("red", 20)):
        (tmp_path / name).mkdir()
        Image.new("RGB", (2, 2), name).save(first := tmp_path / name / "0.png")
        for number in range(1, count):
            first.with_stem(str(number)).hardlink_to(first)
    assert trained_on(tmp_path, target=None).data.schema.image.channels == 3


def test_a_folder_of_tables_names_the_files_that_it_skips(tmp_path, saved, trained_on, notes):
    for name in ("a.csv", "b.csv", "c.txt", "_SUCCESS"):
        saved("x,y\n1,a\n2,b\n", name)
    Image.new("RGB", (8, 8)).save(tmp_path / "chart.png")
    assert len(trained_on(tmp_path).data) == 4
    assert [re.search(r"\w+\.\w+'$", note)[0] for note in notes] == ["c.txt'", "chart.png'"]


def test_decimal_commas_in_every_column_are_no_separator(saved, trained_on):
    rows = "1,5;2,5\n3,5;4,25\n" * 5
    assert trained_on(saved(f"Report, 2024\nx;y\n{rows}")).data.labels[1, 0] == 4.25
    with pytest.raises(DataError, match="--separator"):
        trained_on(saved(rows), target="2")
    data = trained_on(saved(rows), target="2", options=FileOptions(separator=";")).data
    assert data.values[0, 0] == 1.5


def test_skipped_rows_are_counted(saved, trained_on, notes):
    trained_on(saved("Title,\nx,y\n1,a\n,\n2,b\n,\n"))
    assert notes == ["Skipped 1 row above the header.", "Skipped 2 empty rows."]
