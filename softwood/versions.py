"""The numbered versions in a model's folder, and which of them serves.

The newest version that is not staged serves. A version is staged while its folder holds an empty
file named `STAGED`, which is no part of the bundle and so leaves its checksum alone.
"""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from softwood.errors import BundleError

T = TypeVar("T")

MANIFEST = "manifest.json"
STAGED = "STAGED"


def versions(folder: Path) -> list[int]:
    """The versions of the model in `folder`, lowest first."""
    names = [each.name for each in folder.iterdir() if each.is_dir()] if folder.is_dir() else []
    return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))


def is_staged(version: Path) -> bool:
    # Unlike Path.exists, this does not raise for a folder that may not be read.
    return os.path.lexists(version / STAGED)


def promoted(folder: Path) -> list[Path]:
    """The versions that may serve, newest first."""
    paths = (folder / str(number) for number in reversed(versions(folder)))
    return [path for path in paths if not is_staged(path)]


def locate(path: Path) -> Path:
    """The version folder that `path` means."""
    return _candidates(path)[0]


def open_version(path: Path, read: Callable[[Path], T]) -> T:
    """Read the version that `path` means. Like the server, pass over any that is damaged."""
    failures: list[BundleError] = []
    for folder in _candidates(path):
        try:
            opened = read(folder)
        except BundleError as error:
            failures.append(error)
            continue
        for failure in failures:
            logging.getLogger("softwood").warning("Using %s, because %s", folder, failure)
        return opened
    raise failures[0]


def promote(version: Path) -> list[int]:
    """Make this version serve. Any newer ones become staged, and their numbers are returned."""
    folder, number = version.parent, int(version.name)
    newer = [path for path in reversed(promoted(folder)) if int(path.name) > number]
    try:
        (version / STAGED).unlink(missing_ok=True)
        sync_folder(version)
        # The one that serves is marked last, so that none in between serves for a moment.
        for path in newer:
            (path / STAGED).touch()
            sync_folder(path)
    except OSError as error:
        raise BundleError(f"cannot promote {version}: {error.strerror}") from None
    return [int(path.name) for path in newer]


def sync_folder(folder: Path) -> None:
    """Put a folder's list of files on the disk."""
    if os.name == "posix":  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _candidates(path: Path) -> list[Path]:
    if (path / MANIFEST).exists():
        return [path]
    if found := promoted(path):
        return found
    if staged := versions(path):
        newest = path / str(staged[-1])
        raise BundleError(
            f"{path} has only staged versions: name one, as in {newest}, or run "
            f"softwood promote {newest}"
        )
    if not path.exists():
        raise BundleError(f"there is no model at {path}")
    raise BundleError(f"{path} is not a model: it has no {MANIFEST} and no numbered version")
