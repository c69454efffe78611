"""Whatever teaching accepts is exported, and means the same to training."""

import csv
import io
import random

import numpy as np
import pytest

from pupils import teach
from softwood.data.files.options import FileOptions, Roles
from softwood.errors import DataError
from softwood_service.teaching import export as exporting
from softwood_service.teaching.erasing import delete_one
from softwood_service.teaching.examples import Filters
from softwood_training.data.reading import read_training

ROW = {"x": 0.1, "y": 0.4, "colour": "red"}
AWKWARD = [
    *("ok\r=1+1", "two\nlines", "a\r\nb", 'say "hi"', "a,b", "a;b", "a\tb", "back\\slash", "\\N"),
    *("=1+1", "'=1", "'", "-", "+1", "@x", "#c", "NA", "null", "None", "nan", "?", "a\0b"),
    *(
        "007",
        "7",
        "7.0",
        "1e3",
        "True",
        "true",
        "2026-01-02",
        "cafe\u0301",
        "日本",
        "🙂",
        "\ufeffx",
    ),
    *("Left", "le ft", "a\u2028b", "x" * 1000),
]


def exported(replica, path):
    path.write_bytes(b"".join(exporting.export(replica, Filters()).parts))
    return path


def read(paths, target="side"):
    return read_training(paths, FileOptions(), Roles(target=(target,)), lambda _: None).data


@pytest.mark.parametrize("seed", range(4))
def test_labels_ids_and_categories_come_back_as_they_were_taught(replicate, files, tmp_path, seed):
    generator, replica = random.Random(seed), replicate(tmp_path / "db")
    ids = [each[:200] for each in AWKWARD if each.isprintable()]
    labels = generator.sample(AWKWARD, len(AWKWARD))
    examples = [
        {
            "id": ids[at] if at < len(ids) else f"e{at}",
            "row": {
                "x": generator.choice([-1e-300, 0.1 + 0.2, "3", None, 1e30]),
                "y": at,
                "colour": generator.choice(["red", "BLUE", None, "=cmd", "a\rb", "007"]),
                generator.choice(["note", "source", "side", "X", ""]): generator.choice(AWKWARD),
            },
            "label": label,
            "source": generator.choice(AWKWARD),
        }
        for at, label in enumerate(labels)
    ]
    teach(replica, *examples)
    model, file = replica.latest.model, exported(replica, tmp_path / "taught.csv")
    data = read([files["sides"], file]).take(slice(200, None))
    assert data.ids.tolist() == [each["id"] for each in examples]
    assert [data.target_schema.classes[at] for at in data.labels] == list(
        map(model.shown_label, labels)
    )
    assert data.schema.rows(data.values) == model.schema.rewritten([e["row"] for e in examples])


def test_a_code_that_looks_like_a_missing_mark_comes_back(replicate, bundles, train, tmp_path):
    codes = "".join(
        f"{at % 7},{code},{at % 2}\n" for at, code in enumerate(["DE", "FR", "ZA"] * 10)
    )
    (original := tmp_path / "codes.csv").write_text(f"x,country,late\n{codes}")
    bundles["codes"] = train([original], "late")
    replica = replicate(tmp_path / "db", "codes")
    teach(replica, {"row": [1, "NA"], "label": 1}, {"row": [2, None], "label": 1})
    data = read([original, exported(replica, tmp_path / "taught.csv")], "late")
    assert [row["country"] for row in data.schema.rows(data.values[-2:])] == ["NA", None]


def test_a_cell_of_megabytes_comes_back(replicate, files, tmp_path):
    replica, colour = replicate(tmp_path / "db"), 'a "long"\nline, ' * 200_000 + "end"
    teach(replica, {"row": ROW | {"colour": colour}, "label": "up"})
    data = read([files["sides"], exported(replica, tmp_path / "taught.csv")])
    assert data.schema.rows(data.values[-1:]) == [ROW | {"colour": colour}]


def test_extra_keys_source_and_time_are_kept_and_only_the_keys_are_features(replicate, tmp_path):
    replica = replicate(tmp_path / "db")
    teach(replica, *({"row": [n, n % 3, "red"], "label": "left"} for n in range(20)))
    extra = {"z": 1.5, "source": "web", "side": "ignored", "tags": ["a", {"b": None}]}
    teach(replica, {"id": "a", "row": ROW | extra, "label": "up", "source": "bob"})
    file = exported(replica, tmp_path / "taught.csv")
    last = list(csv.DictReader(io.StringIO(file.read_text())))[-1]
    assert last.pop("taught_at").endswith("Z")
    assert last == {
        "example_id": "a",
        "x": "0.1",
        "y": "0.4",
        "colour": "red",
        "side": "up",
        "source": "bob",
        "z": "1.5",
        "row.source": "web",
        "tags": '["a",{"b":null}]',
    }
    assert not {"source", "taught_at"} & {each.name for each in read([file]).schema.columns}


def test_the_last_moment_of_the_calendar_is_exported(replicate, bundles, train, tmp_path):
    days = "".join(f"2026-01-{day:02} 10:00:00,{day > 14}\n" for day in range(1, 29))
    (original := tmp_path / "days.csv").write_text(f"when,late\n{days}")
    bundles["days"] = train([original], "late")
    replica = replicate(tmp_path / "db", "days")
    moments = ["9999-12-31 23:59:59.999999", "0001-01-01"]
    teach(replica, *({"row": [each], "label": True} for each in moments))
    data = read([original, exported(replica, tmp_path / "taught.csv")], "late")
    taught = replica.latest.model.schema.parse([[each] for each in moments])
    assert np.allclose(data.values[-2:], taught, rtol=0, atol=1e-3)


def test_a_wild_pixel_does_not_spoil_the_next_version(replicate, train, files, tmp_path):
    import softwood

    replica = replicate(tmp_path / "db", "pictures")
    teach(replica, {"row": [3e38] + [0] * 15, "label": 1})
    file = exported(replica, tmp_path / "taught.npz")
    retrained = softwood.load(train([files["pictures"], file]).save(tmp_path / "next"))
    with np.load(files["pictures"]) as original:
        assert (retrained.predict(original["x"]) == original["y"]).mean() > 0.7


def test_a_deleted_example_stays_out_of_a_version_trained_on_an_earlier_export(
    replicate, bundles, train, files, tmp_path
):
    replica, far = replicate(tmp_path / "db"), ROW | {"x": 5, "y": 5}
    teach(replica, {"id": "cafe\u0301", "row": far, "label": "secret"})
    bundles["next"] = train([files["sides"], exported(replica, tmp_path / "taught.csv")], "side")
    assert replicate(tmp_path / "db", "next").latest.model.predict([far])[0] == "secret"
    delete_one(replica, "cafe\u0301")
    assert replicate(tmp_path / "db", "next").latest.model.predict([far])[0] != "secret"


@pytest.mark.parametrize("cell", [float("inf"), 1e200, "1e999", 1 << 70])
def test_a_number_is_refused_or_trains(replicate, files, tmp_path, cell):
    replica = replicate(tmp_path / "db")
    try:
        teach(replica, {"row": ROW | {"x": cell}, "label": "left"})
    except DataError as error:
        assert "row 1" in str(error)
    else:
        data = read([files["sides"], exported(replica, tmp_path / "taught.csv")])
        taught = replica.latest.model.schema.parse([ROW | {"x": cell}])
        assert np.array_equal(data.values[-1, 0], taught[0, 0].clip(max=1e100), equal_nan=True)


def test_a_long_export_comes_in_small_parts(replicate, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_PART_BYTES", 1000)
    replica = replicate(tmp_path / "db")
    teach(replica, *({"id": str(n), "row": [n, 0, "red"], "label": "left"} for n in range(5000)))
    parts = exporting.export(replica, Filters()).parts
    first = next(parts)
    delete_one(replica, "4999")  # No transaction is open between two parts.
    lines = b"".join([first, *parts]).splitlines()[1:]
    assert first.count(b"\n") < 200
    assert [int(line.partition(b",")[0]) for line in lines] == list(range(4999))
