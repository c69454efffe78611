"""The numbered versions in a model's folder, and which of them serves.

The newest version that is not staged serves. A version is staged if any of these holds:

- Its manifest has `"staged": true`. No version loads without its manifest, so this holds in
  whatever order its files are copied. Promoting it rewrites the manifest, which any sync copies.
- A newer version's manifest has `"rolled_back_to": N`, and N is older. So a rollback over several
  versions happens at once, also where it arrives one file at a time.
- Its folder holds a file named `STAGED`, made by hand or by release 0.1.0. The one that softwood
  now writes is only a note for people, because a sync that deletes nothing leaves it behind.

None of this is part of the bundle's checksum.
"""

import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from softwood.errors import BundleError

T = TypeVar("T")

MANIFEST = "manifest.json"
STAGED = "STAGED"
STAGING_KEYS = ("staged", "rolled_back_to")
STAGED_NOTE = b'This version is staged while its manifest has "staged". See softwood promote.\n'


def versions(folder: Path) -> list[int]:
    """The versions of the model in `folder`, lowest first. A file system fault raises OSError."""
    try:
        with os.scandir(folder) as entries:
            names = [each.name for each in entries if each.name.isdecimal() and each.is_dir()]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(int(name) for name in names if name == str(int(name)))


def staged_versions(folder: Path, before: Collection[int] = ()) -> frozenset[int]:
    """The versions in `folder` that must not serve.

    One whose files cannot be read just now stays staged if it is in `before`, the last result.
    Ask again after loading a version, since its manifest may have arrived in between.
    """
    staged, rolled_back_to = set(), None
    for number in reversed(versions(folder)):
        if rolled_back_to is not None and number > rolled_back_to:
            staged.add(number)
            continue
        try:
            header = _header(folder / str(number))
            rolled_back_to = header.rolled_back_to
            if header.staged or _is_staged_by_hand(folder / str(number)):
                staged.add(number)
        except (OSError, ValueError):
            if number in before or _has_marker(folder / str(number)):
                staged.add(number)
    return frozenset(staged)


def checksum(version: Path) -> str | None:
    """The checksum that a version's manifest claims, or None if that cannot be read."""
    try:
        return _header(version).checksum
    except (OSError, ValueError):
        return None


def locate(path: Path) -> Path:
    """The version folder that `path` means."""
    return _candidates(path)[0]


def open_version(path: Path, read: Callable[[Path], T]) -> T:
    """Read the version that `path` means. Like the server, pass over any that is damaged."""
    failures: list[BundleError] = []
    for folder in _candidates(path):
        try:
            opened = read(folder)
            if folder not in _candidates(path):
                raise BundleError(f"{folder} is staged")
        except BundleError as error:
            failures.append(error)
            continue
        for failure in failures:
            logging.getLogger("softwood").warning("Using %s, because %s", folder, failure)
        return opened
    raise failures[0]


def promote(version: Path) -> list[int]:
    """Make this version serve. Returns the numbers of the newer ones that this has staged."""
    folder, number = version.parent, int(version.name)
    try:
        staged = staged_versions(folder)
        newer = [each for each in versions(folder) if each > number]
        _set_staging(version, {})
        (version / STAGED).unlink(missing_ok=True)
        sync_folder(version)
        for each in reversed(newer):
            _roll_back(folder / str(each), number)
    except OSError as error:
        raise BundleError(f"cannot promote {version}: {error.strerror}") from None
    except ValueError:
        raise BundleError(f"cannot promote {version}: its {MANIFEST} is damaged") from None
    return [each for each in newer if each not in staged]


def manifest_bytes(content: Mapping[str, Any]) -> bytes:
    return f"{json.dumps(content, indent=1)}\n".encode()


def write_file(path: Path, content: bytes) -> None:
    """Write a file, and return once it is on the disk."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, content: bytes) -> None:
    """Write a file whole or not at all. It keeps the permissions of any that it replaces."""
    draft = path.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        write_file(draft, content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Put a folder's list of files on the disk."""
    if os.name == "posix":  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class _Header(NamedTuple):
    checksum: str | None
    staged: bool
    rolled_back_to: int | None


def _header(version: Path) -> _Header:
    stat = os.stat(f"{version}/{MANIFEST}")  # noqa: PTH116 (a server polls this, and Path is slow)
    return _read_header(version, (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@lru_cache(4096)  # A server asks every few seconds, and a manifest may hold megabytes.
def _read_header(version: Path, cache_key: tuple[int, ...]) -> _Header:
    content = _read_manifest(version)
    rolled_back_to = content.get("rolled_back_to")
    return _Header(
        content.get("checksum"),
        bool(content.get("staged")),
        rolled_back_to if isinstance(rolled_back_to, int) else None,
    )


def _read_manifest(version: Path) -> dict[str, Any]:
    try:
        content = json.loads((version / MANIFEST).read_bytes())
    except RecursionError:
        content = None
    if not isinstance(content, dict):
        raise ValueError("a manifest is a JSON object")
    return content


def _has_marker(version: Path) -> bool:
    # Unlike Path.exists, this does not raise for a folder that may not be read.
    return os.path.lexists(f"{version}/{STAGED}")


def _is_staged_by_hand(version: Path) -> bool:
    try:
        with open(f"{version}/{STAGED}", "rb") as marker:  # noqa: PTH123
            return marker.read().strip() != STAGED_NOTE.strip()
    except FileNotFoundError:
        return False


def _roll_back(version: Path, number: int) -> None:
    try:
        header = _header(version)
    except (FileNotFoundError, ValueError):  # It is still being copied in.
        write_file(version / STAGED, b"")
    else:
        if header.staged and header.rolled_back_to is None:
            return
        _set_staging(version, {"staged": True, "rolled_back_to": number})
        write_file(version / STAGED, STAGED_NOTE)
    sync_folder(version)


def _set_staging(version: Path, staging: Mapping[str, Any]) -> None:
    old = _read_manifest(version)
    new = {**staging, **{key: value for key, value in old.items() if key not in STAGING_KEYS}}
    if new != old:
        replace_file(version / MANIFEST, manifest_bytes(new))


def _candidates(path: Path) -> list[Path]:
    """The version folders that `path` may mean, best first."""
    if (path / MANIFEST).exists():
        return [path]
    numbers, staged = versions(path), staged_versions(path)
    if found := [path / str(number) for number in reversed(numbers) if number not in staged]:
        return found
    if numbers:
        newest = path / str(numbers[-1])
        raise BundleError(
            f"{path} has only staged versions: name one, as in {newest}, or run "
            f"softwood promote {newest}"
        )
    if not path.exists():
        raise BundleError(f"there is no model at {path}")
    raise BundleError(f"{path} is not a model: it has no {MANIFEST} and no numbered version")
