"""Training from folders and patterns of files, with more rows than memory may hold."""

from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softwood
from small_memory import LIMITS, table
from softwood.data.files.opening import files_under
from softwood.data.files.options import FileOptions, Roles
from softwood_training.data.large import listing, read_together, shared_out
from softwood_training.running.ranks import ALONE
from softwood_training.running.runner import batches

FOREST = ["--trees", 8, "--depth", 3, "--sparsity", 0, "--no-bins", "--epochs", 8]
BOUNDARY = ["--model", "boundary", "--width", 32, "--epochs", 6]


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    for limit in LIMITS:
        monkeypatch.setattr(*limit)


def in_parts(rows, folder, suffix=".parquet"):
    """As Spark leaves a table, with an empty part first."""
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    (folder / f".0{suffix}.crc").write_bytes(b"crc")
    for at, some in enumerate([[], *np.array_split(np.arange(len(rows)), 4)]):
        write = pd.DataFrame.to_csv if suffix == ".csv" else pd.DataFrame.to_parquet
        write(rows.iloc[some], folder / f"{at}{suffix}", index=False)
    return folder


def read(path, **roles):
    roles = Roles(target=("label",), **roles)
    return read_together([path], FileOptions(), roles, ALONE, whole=False, exposure=None)


def test_every_row_is_kept_once_and_each_shard_is_a_fair_sample(tmp_path):
    rows = table(4000).sort_values("label").assign(weight=np.arange(4000) + 1.0)
    rows.loc[rows.index[-1], "label"] = "rare"
    training, ranks = read(in_parts(rows, tmp_path / "parts"), weight="weight")
    data = training.data
    shards = [ranks.shards.load(at, data.schema) for at in range(len(ranks.shards.sizes))]
    assert len(data) < 500 and len(shards) > 5 and len(data) + ranks.rows_on_disk == 4000
    found = [
        (x, data.target_schema.classes[label], weight)
        for each in (data, *shards)
        for x, label, weight in zip(each.values[:, 0], each.labels, each.weights, strict=True)
    ]
    assert sorted(found) == sorted(zip(rows.x, rows.label, rows.weight, strict=True))
    assert all(0.4 < each.labels.mean() < 0.6 for each in shards)
    column = data.schema.columns[0]
    assert (column.low, column.high) == (rows.x.min(), rows.x.max()) and 2 in data.labels


@pytest.mark.parametrize("flags", [FOREST, BOUNDARY], ids=["forest", "boundary"])
@pytest.mark.parametrize("task", ["classes", "values"])
def test_sorted_files_train_as_well_as_shuffled_ones(flags, task, cli, tmp_path):
    def labelled(rows):
        return rows if task == "classes" else rows.assign(label=rows.x * rows.y)

    rows, test, errors = labelled(table(6000)), labelled(table(2000, seed=1)), []
    sources = [
        in_parts(rows, tmp_path / "shuffled"),
        in_parts(rows.sort_values("label"), tmp_path / "sorted", ".csv") / "*.csv",
    ]
    for source in sources:
        ran = cli("train", source, "--target", "label", "--out", tmp_path / "m", *flags)
        assert "Read 6,000 rows. Memory holds a sample of" in ran.err, ran.err
        said = softwood.load(tmp_path / "m").predict(test)
        misses = said != test.label if task == "classes" else (said - test.label) ** 2 / 5
        errors.append(misses.mean())
    assert max(errors) < 0.06 and errors[1] < errors[0] + 0.025


def test_the_rows_on_disk_are_learned_from(cli, tmp_path):
    """Only a few hundred rows are in memory, which is too few for this many cells."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(6, size=(12_000, 3)), columns=["a", "b", "c"])
    rows["label"] = random.normal(size=(6, 6, 6))[rows.a, rows.b, rows.c]
    rows[["a", "b", "c"]] = "k" + rows[["a", "b", "c"]].astype(str)
    errors, flags = [], ["--no-bins", "--epochs", 20, "--depth", 4, "--sparsity", 0]
    for name, some in {"few": rows[:300], "all": rows[:11_000]}.items():
        folder = in_parts(some, tmp_path / name)
        cli("train", folder, "--target", "label", "--out", tmp_path / "m", *flags)
        errors.append(
            np.std(softwood.load(tmp_path / "m").predict(rows[-1000:]) - rows.label[-1000:])
        )
    assert errors[1] < errors[0] / 2


def test_a_bad_label_in_any_row_is_refused(cli, tmp_path):
    rows = table(3000).assign(label=np.arange(3000) % 7)
    rows.loc[2345, "label"] = -1
    folder = in_parts(rows, tmp_path / "parts")
    ran = cli("train", folder, "--target", "label", "--loss", "poisson", "--out", tmp_path / "m")
    assert ran.code == 1 and "-1" in ran.err.splitlines()[-1]


def test_photos_named_as_cameras_do_are_not_passed_over_for_a_table_beside_them(tmp_path):
    for name in ("cats/_DSC001.JPG", "_dogs/a.png", ".cache/b.png"):
        folder = tmp_path / name.replace("/", "-").strip(".")
        (folder / name).parent.mkdir(parents=True)
        (folder / name).touch()
        (folder / "notes.csv").touch()
        assert files_under(folder, print) == ([folder / "notes.csv"] if name[0] == "." else [])


def test_a_first_file_without_labels_is_refused_though_another_has_some(cli, tmp_path):
    table(50).assign(label=None).to_csv(blank := tmp_path / "blank.csv", index=False)
    table(50).to_csv(full := tmp_path / "full.csv", index=False)
    ran = cli("train", blank, full, "--target", "label", "--out", tmp_path / "m")
    assert ran.code == 1 and f"{blank}: it has no row with a target" in ran.err


def test_groups_stay_in_memory_and_a_pattern_of_nothing_is_named(cli, tmp_path):
    rows = table(1000).assign(shop=np.arange(1000) % 50)
    training, ranks = read(in_parts(rows, tmp_path / "parts"), group="shop")
    assert (len(training.data), ranks.shards) == (1000, None)
    ran = cli("train", tmp_path / "*.pq", "--target", "label", "--out", tmp_path / "m")
    assert "*.pq: there is no such file" in ran.err


def test_ranks_share_the_files_that_they_all_see_and_keep_their_own(tmp_path, monkeypatch):
    listings = []
    for rank, files in enumerate(["a=1 b=22 c=22 d=4444", "b=22 c=22 d=5555", ""]):
        (tmp_path / str(rank) / "t").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / str(rank))
        for name, content in (each.split("=") for each in files.split()):
            Path("t", f"{name}.csv").write_text(content)
        Path("export.csv").write_text("another on each machine" * rank + "!")
        listings.append(listing([Path("t"), Path("export.csv")]))
    found = [*(Path("t", f"{name}.csv") for name in "abcd"), Path("export.csv")]
    shares = [[file.stem for file in each] for each in shared_out(listings, found)]
    assert shares == [["a", "c", "d", "export"], ["b", "d"], []]


def test_each_epoch_of_batches_covers_every_part_in_a_new_order():
    sizes = [12, 0, 8, 20]
    drawn = batches(sizes, 4, seed=0)
    epochs = [[(part, row) for part, rows in islice(drawn, 10) for row in rows] for _ in range(2)]
    everyone = [(part, row) for part, size in enumerate(sizes) for row in range(size)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == everyone
    assert epochs[0] != epochs[1]
