import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import softwood
from softwood.bundle import Bundle
from softwood.errors import BundleError
from softwood.versions import versions

FILES = ["manifest.json", "model.onnx", "arrays.safetensors"]


@pytest.fixture
def folder(example_models, tmp_path):
    return shutil.copytree(example_models / "penguins", tmp_path / "penguins")


def test_a_name_means_its_highest_version(folder):
    bundle = Bundle.read(folder)
    (folder / "1").rename(folder / "9")
    assert bundle.save(folder) == folder / "10"
    assert (softwood.load(folder).version, softwood.load(folder / "9").version) == (10, 9)
    assert Bundle.read(folder).checksum == bundle.checksum


def test_writers_at_once_each_get_a_version(folder):
    bundle = Bundle.read(folder)
    with ThreadPoolExecutor(6) as pool:
        saved = set(pool.map(bundle.save, [folder] * 6))
    assert len(saved) == 6
    assert versions(folder) == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("interruption", [KeyboardInterrupt(), OSError(28, "No space left")])
def test_an_interrupted_write_leaves_nothing(folder, monkeypatch, interruption):
    def interrupt(_):
        raise interruption

    bundle = Bundle.read(folder)
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises((KeyboardInterrupt, BundleError)):
        bundle.save(folder)
    assert [each.name for each in folder.iterdir()] == ["1"]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["cut", "flip", "empty"])
def test_a_damaged_file_is_named(folder, name, damage):
    file = folder / "1" / name
    content = file.read_bytes()
    flipped = (
        content.replace(b"1", b"2", 1) if name != FILES[0] else content.replace(b"Adelie", b"x")
    )
    file.write_bytes({"cut": content[:-9], "flip": flipped, "empty": b""}[damage])
    with pytest.raises(BundleError, match=f"{name} is damaged"):
        softwood.load(folder)


@pytest.mark.parametrize("name", FILES)
def test_an_absent_file_is_named(folder, name):
    (folder / "1" / name).unlink()
    with pytest.raises(BundleError, match=name):
        softwood.load(folder)


def test_a_newer_format_says_to_upgrade(folder):
    file = folder / "1/manifest.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "format": 99}))
    with pytest.raises(BundleError, match=r"newer format 99.*upgrade softwood"):
        softwood.load(folder)


def test_a_manifest_that_git_gave_windows_line_ends_still_opens(folder):
    checksum, file = Bundle.read(folder).checksum, folder / "1/manifest.json"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert Bundle.read(folder).checksum == checksum


def test_a_version_or_a_file_is_no_destination(folder):
    with pytest.raises(BundleError, match="is one version of a model"):
        Bundle.read(folder).save(folder / "1")
    with pytest.raises(BundleError, match="is no writable folder"):
        Bundle.read(folder).save(folder / "1/model.onnx/inside")
