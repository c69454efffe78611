"""Scoring a file on the web page."""

import csv
import io
import re

from playwright.sync_api import expect

COLUMNS = "island,bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g,sex,year"


def lines_of(text, separator=","):
    return list(csv.DictReader(io.StringIO(text), delimiter=separator))


def test_a_dropped_file_is_scored_paged_saved_and_explained(visit, open_server, cli, penguins_csv):
    visitor = visit().open("penguins")
    visitor.drop_file("birds.csv", penguins_csv.read_bytes().replace(b",", b";"))

    expect(visitor.field("birds.csv")).to_contain_text("344 rows")
    saved, rows = (
        lines_of(visitor.download("Download predictions"), ";"),
        lines_of(penguins_csv.read_text()),
    )
    printed = lines_of(cli("predict", open_server.models / "penguins", penguins_csv).out)
    assert [each["prediction"] for each in saved] == [each["prediction"] for each in printed]
    assert all(row.items() <= each.items() for row, each in zip(rows, saved, strict=True))

    visitor.button("Last").click()
    visitor.button("Explain row 345").click()
    expect(visitor.field("bill_length_mm")).to_have_value(rows[-1]["bill_length_mm"])
    expect(visitor.settle().prediction).to_have_text(saved[-1]["prediction"])


def test_the_download_lines_up_with_a_file_that_has_empty_rows(visit):
    adelie, gentoo = "Atlantis,38,18,185,3600,male,2008", "Biscoe,49,14,221,5400,male,2008"
    text = f'id,{COLUMNS}\r\n"a\r\n""1""",{adelie}\r\n\r\n,,,,,,,\r\n007,{gentoo}\r\n\r\n'
    visitor = visit().open("penguins")
    visitor.drop_file("gaps.csv", text.encode())

    expect(visitor.field("gaps.csv")).to_contain_text(re.compile("Row 2: .*island.*unseen"))
    saved = lines_of(visitor.download("Download predictions"))
    assert [(each["row"], each["id"], each["prediction"]) for each in saved] == [
        ("2", 'a\n"1"', "Adelie"),
        ("", "", ""),
        ("", "", ""),
        ("5", "007", "Gentoo"),
    ]
    visitor.button("Explain row 2").click()
    expect(visitor.answer.locator(".caution")).to_contain_text(["Atlantis"])


def test_every_warning_is_shown_and_the_download_keeps_the_files_own_marks(visit):
    visitor = visit().open("moons")
    visitor.drop_file("far.csv", b"x;y\n" + b"-0,5;-9000,25\n" * 500)

    expect(visitor.field("far.csv")).to_contain_text("497 more warnings")
    visitor.button("Last").click()
    expect(visitor.page.get_by_role("row", name="Explain row 501")).to_contain_text("warning")
    last = visitor.download("Download predictions").splitlines()[-1]
    assert re.fullmatch(r"501;-0,5;-9000,25;\w+(;\d,[\de-]+|;\de-\d+){2};.*far outside.*", last)


def test_a_bad_file_is_told_how_to_be_saved_and_of_no_flag(visit):
    visitor, adelie = visit().open("penguins"), "Dream,38,18,185,3600,male,2008\n"
    for name, content, said in [
        ("other.csv", b"island,colour\nDream,red\n", "bill_length_mm"),
        ("book.xlsx", b"PK\x03\x04", "CSV UTF-8"),
        ("old.csv", f"{COLUMNS}\nRêve,1,1,1,1,male,1\n".encode("cp1252"), "CSV UTF-8"),
        ("wide.txt", f"{COLUMNS}\n".encode("utf-16-le"), "CSV UTF-8"),
        ("bare.csv", b"Dream,38,18,185,3600,male,2008\n" * 2, "first line must name"),
        ("long.csv", f"{COLUMNS}\n{adelie}{adelie}1,2,{adelie}".encode(), "more than 7 fields"),
        ("short.csv", f"{COLUMNS}\n{adelie}{adelie}Dream,38\n".encode(), "all of its fields"),
        ("mass.csv", f'{COLUMNS}\nDream,38,18,185,"90,500",male,2008\n'.encode(), "thousands"),
    ]:
        visitor.drop_file(name, content)
        expect(visitor.problem).to_contain_text(re.compile(f"Cannot score {name}.*{said}"))
        expect(visitor.problem).not_to_contain_text("--")


def test_a_file_of_text_is_scored_and_explained(visit):
    visitor = visit().open("tickets")
    visitor.drop_file("inbox.csv", b'id,text\n7,"my card, it was stolen"\n')
    visitor.button("Explain row 2").click()
    expect(visitor.field("text")).to_have_value("my card, it was stolen")
