"""`search` finds a row in every form that it can be taught in, to list, export and delete it."""

import base64
import csv
import io

import pytest

from pupils import teach
from softwood_service.teaching.erasing import delete_matching
from softwood_service.teaching.examples import Filters, page
from softwood_service.teaching.export import export

ROW = {"x": 0.1, "y": 0.4, "colour": "red"}


def check_found(served, search, rows, other):
    teach(served, *({"id": f"r{at}", "row": row, "label": "left"} for at, row in enumerate(rows)))
    teach(served, {"id": "other", "row": other, "label": "left"})
    ids, filters = [f"r{at}" for at in range(len(rows))], Filters(search=search)
    assert [each["id"] for each in page(served, filters, 100)["examples"]] == ids
    exported = list(csv.DictReader(io.StringIO(b"".join(export(served, filters).parts).decode())))
    assert [each["example_id"] for each in exported] == ids
    assert delete_matching(served, filters)["deleted"] == len(rows)
    assert served.latest.examples == 1
    return exported


def test_text_is_found_bare_in_an_array_and_by_its_column(replicate, bundles, tmp_path):
    from kinds import blank_encoded

    bundles["text"], text = blank_encoded("text", "body"), 'Where is "Order 1042"?'
    rows = [text, [text], {"body": text}, {" body": text}]
    exported = check_found(replicate(tmp_path / "db", "text"), '"order 1042', rows, "order 7")
    assert [each["body"] for each in exported] == [text] * 4
    assert list(exported[0]) == ["example_id", "body", "label", "source", "taught_at"]


def test_a_photo_is_found_by_its_other_keys_and_not_by_its_base64(replicate, bundles, tmp_path):
    from encoders import photos
    from kinds import blank_encoded

    bundles["photo"] = blank_encoded("photo", "image")
    file = base64.b64encode(photos(1)[0][0]).decode()
    rows = [{"image": file, "customer": file[:8]}]
    [exported] = check_found(replicate(tmp_path / "db", "photo"), file[:8], rows, {"image": file})
    assert exported["image"] == file


@pytest.mark.parametrize(
    ("search", "rows"),
    [
        ("café", [ROW | {"colour": "CAFÉ"}, [0, 0, "cafe\u0301"], ROW | {"to": "Cafe\u0301 X"}]),
        ("cafe\u0301", [ROW | {"colour": "café"}]),
        ('a "b"\n', [ROW | {"tags": ['a "b"\n']}, ROW | {"more": {"to": [{'a "b"\n': 1}]}}]),
        ("1042", [ROW | {"x": 1042}, [1042.5, 0, "red"], ROW | {"order": {"number": 1042}}]),
        ("7.0", [ROW | {"x": 7.0}, ROW | {"x": "7.0"}]),
    ],
)
def test_a_cell_is_found_however_it_is_written_or_nested(replicate, tmp_path, search, rows):
    check_found(replicate(tmp_path / "db"), search, rows, ROW)
