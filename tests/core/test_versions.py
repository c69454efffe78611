"""Which version of a model its folder means."""

import shutil
import subprocess
import sys

import pytest

import softwood
from softwood.bundle import Bundle
from softwood.errors import BundleError
from softwood.versions import promote, versions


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
def test_a_half_copied_newest_version_is_passed_over_aloud(folder, missing):
    (shutil.copytree(folder / "1", folder / "2") / missing).unlink()
    command = [sys.executable, "-m", "softwood", "inspect", "--json", folder]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert '"version":1' in ran.stdout
    assert f"Using {folder / '1'}" in ran.stderr and missing in ran.stderr
    with pytest.raises(BundleError, match=missing):
        softwood.load(folder / "2")
