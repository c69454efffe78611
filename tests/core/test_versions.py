"""Which version of a model its folder means."""

import itertools
import os
import shutil
from dataclasses import replace

import pytest

import softwood
from softwood.bundle import Bundle
from softwood.columns import Column
from softwood.errors import BundleError
from softwood.versions import STAGED, open_version, promote, staged_versions, versions


@pytest.fixture
def folder(tmp_path, example_models):
    return shutil.copytree(example_models / "diabetes", tmp_path / "diabetes")


def test_a_staged_version_loads_only_by_its_number(folder):
    bundle = Bundle.read(folder)
    staged = bundle.save(folder, staged=True)
    assert (softwood.load(folder).version, softwood.load(staged).version) == (1, 2)
    assert bundle.save(folder).name == "3" and softwood.load(folder).version == 3


def test_a_rollback_deletes_nothing_and_can_be_undone(folder, cli):
    bundle = Bundle.read(folder)
    checksums = [Bundle.read(bundle.save(folder)).checksum for _ in range(2)]
    assert "Staged, and kept: version 2, 3" in cli("promote", folder / "1").out
    assert softwood.load(folder).version == 1 and versions(folder) == [1, 2, 3]
    assert promote(folder / "3") == [] and softwood.load(folder).version == 3
    assert [Bundle.read(folder / each).checksum for each in "23"] == checksums


def test_only_staged_versions_name_the_way_out(folder, tmp_path, cli):
    staged = Bundle.read(folder).save(tmp_path / "new", staged=True)
    with pytest.raises(BundleError, match=f"softwood promote {staged}"):
        softwood.load(staged.parent)
    assert "nothing to compare with" in cli("promote", staged, "--data", "unread.csv").out
    assert softwood.load(staged.parent).version == 1


def test_promote_refuses_what_is_no_whole_version(folder, cli):
    (folder / "2").mkdir()
    for path, problem in [("", "name the version"), ("7", "choose from 1, 2"), ("2", "manifest")]:
        ran = cli("promote", folder / path)
        assert ran.code == 1 and problem in ran.err


@pytest.mark.parametrize("missing", ["manifest.json", "model.onnx"])
def test_a_half_copied_newest_version_is_passed_over_aloud(folder, missing, caplog):
    (shutil.copytree(folder / "1", folder / "2") / missing).unlink()
    assert softwood.load(folder).version == 1
    assert f"Using {folder / '1'}" in caplog.text and missing in caplog.text
    with pytest.raises(BundleError, match=missing):
        softwood.load(folder / "2")


def files_of(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def serving(folder):
    return int(open_version(folder, lambda version: Bundle.read(version) and version).name)


def served_during_syncs(source, target, deleting):
    """The versions that serve while the changed files are copied, in every order."""
    before, after = files_of(target), files_of(source)
    changed = [name for name in after if after[name] != before.get(name)]
    changed += [name for name in before if name not in after and deleting]

    def put(name, files):
        (target / name).parent.mkdir(exist_ok=True)
        (target / name).unlink(missing_ok=True)
        if name in files:
            (target / name).write_bytes(files[name])

    served = set()
    for arrived in itertools.product([False, True], repeat=len(changed)):
        for name, has_arrived in zip(changed, arrived, strict=True):
            put(name, after if has_arrived else before)
        served.add(serving(target))
    return served


@pytest.mark.parametrize("deleting", [True, False])
def test_staging_promotion_and_rollback_travel_by_sync_in_any_order(folder, tmp_path, deleting):
    copy, bundle = shutil.copytree(folder, tmp_path / "copy"), Bundle.read(folder)
    steps = [
        (lambda: bundle.save(folder, staged=True), {1}),
        (lambda: promote(folder / "2"), {1, 2}),
        (lambda: bundle.save(folder), {2, 3}),
        (lambda: promote(folder / "1"), {3, 1}),
        (lambda: promote(folder / "2"), {1, 2}),
    ]
    for step, expected in steps:
        step()
        assert served_during_syncs(folder, copy, deleting) == expected
        assert serving(copy) == serving(folder)


def test_a_marker_made_by_hand_or_by_the_last_release_stages(folder):
    (shutil.copytree(folder / "1", folder / "2") / STAGED).touch()
    assert serving(folder) == 1
    promote(folder / "2")
    assert serving(folder) == 2
    promote(folder / "1")
    promote(folder / "2")
    assert files_of(folder / "2") == files_of(folder / "1")


def test_a_version_that_cannot_be_read_just_now_stays_staged(folder):
    staged = Bundle.read(folder).save(folder, staged=True)
    before = staged_versions(folder)
    for name in (STAGED, "manifest.json"):
        (staged / name).unlink()
    assert staged_versions(folder, before) == {2}


def with_target(bundle, **changes):
    return replace(bundle, target_schema=replace(bundle.target_schema, **changes))


def with_columns(bundle, change):
    return replace(bundle, schema=bundle.schema.with_columns(change(bundle.schema.columns)))


CHANGES = {
    "adds the column 'new'": lambda old: with_columns(
        old, lambda columns: [*columns, Column(name="new", type="number")]
    ),
    "lacks the column 'island'": lambda old: with_columns(old, lambda columns: columns[1:]),
    "'island' has the type number, not category": lambda old: with_columns(
        old, lambda columns: [Column(name="island", type="number"), *columns[1:]]
    ),
    "its task is regression": lambda old: with_target(old, task="regression", classes=()),
    "its target is 'sex', not 'species'": lambda old: with_target(old, targets=("sex",)),
    "lacks the class 'Chinstrap'": lambda old: with_target(old, classes=("Adelie", "Gentoo")),
    "it has 0, 1, 2": lambda old: with_target(old, classes=(0, 1, 2)),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_version_that_changes_the_meaning_of_requests_is_staged(reason, example_models, tmp_path):
    old = Bundle.read(example_models / "penguins")
    old.save(tmp_path)
    with pytest.warns(softwood.StagedWarning, match=reason):
        saved = CHANGES[reason](old).save(tmp_path)
    assert serving(tmp_path) == 1
    promote(saved)
    assert serving(tmp_path) == 2


@pytest.mark.parametrize("recoded", [("0", "1"), (False, True)])
def test_classes_of_another_type_are_recoded(recoded, example_models, tmp_path):
    old = with_target(Bundle.read(example_models / "penguins"), classes=(0, 1))
    old.save(tmp_path)
    assert with_target(old, classes=recoded).add_version(tmp_path, staged=False).changes


def test_a_class_may_be_added_and_a_taught_one_not_lost(example_models, tmp_path):
    model = softwood.load(example_models / "penguins")
    model.save(tmp_path)
    model.learn(model.sample_rows(1), ["Emperor"])
    model.save(tmp_path)
    with pytest.warns(softwood.StagedWarning, match="lacks the class 'Emperor'"):
        softwood.load(tmp_path / "1").save(tmp_path)
    assert serving(tmp_path) == 2


def test_a_command_says_why_it_staged_and_succeeds(folder, cli):
    ran = cli("new", "--vectors", 2, "--target", "kind", "--out", folder)
    assert ran.code == 0 and "its task is classification" in ran.out
    assert f"softwood promote {folder / '2'}" in ran.out and serving(folder) == 1


def test_the_draft_of_a_killed_writer_is_removed_by_a_later_one(folder):
    for name in (".draft-old", ".draft-new"):
        shutil.copytree(folder / "1", folder / name)
    os.utime(folder / ".draft-old", (0, 0))
    os.utime(folder / ".draft-new")  # A copy has the age of its original.
    Bundle.read(folder).save(folder)
    assert [each.name for each in folder.glob(".*")] == [".draft-new"]


def test_a_version_that_loses_its_reference_column_is_staged(example_models, tmp_path):
    plain = Bundle.read(example_models / "moons")
    plain.save(tmp_path)
    replace(plain, schema=replace(plain.schema, reference="customer")).save(tmp_path)
    with pytest.warns(softwood.StagedWarning, match="--reference is no longer 'customer'"):
        plain.save(tmp_path)
