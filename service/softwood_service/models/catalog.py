"""What lies in the models folder. Paths come only from listing it, never from a request."""

import os
from pathlib import Path

from softwood.versions import MANIFEST, STAGED, versions

Fingerprint = frozenset[tuple[str, int, int]]


def list_models(root: Path) -> dict[str, dict[int, Path]]:
    """Each model's versions, by name. A folder that is itself one model is served as that model."""
    folders = [path for path in sorted(root.iterdir()) if not path.name.startswith(".")]
    if _is_model(root):
        # A version that was trained into the folder by mistake must not hide the models there.
        folders = [root, *filter(_is_model, folders)]
    listed = {folder.name: _versions(folder) for folder in folders if folder.name.isprintable()}
    root.stat()  # Had it vanished meanwhile, every model would look removed.
    return {name: paths for name, paths in listed.items() if paths}


def _is_model(folder: Path) -> bool:
    return any(os.path.lexists(path / MANIFEST) for path in _versions(folder).values())


def _versions(folder: Path) -> dict[int, Path]:
    try:
        # JSON has no larger whole numbers.
        return {number: folder / str(number) for number in versions(folder) if number < 1 << 63}
    except (PermissionError, FileNotFoundError):  # Such as lost+found, or one removed just now.
        return {}


def fingerprint(version: Path) -> Fingerprint:
    """Changes whenever a file of this version does, as while it is being copied into place.

    Promoting a version changes none of its bundle, and so does not load it again.
    """
    try:
        stats = {path.name: path.stat() for path in version.iterdir() if path.name != STAGED}
    except OSError:
        return frozenset()
    # The status time also moves on a chmod, and on a copy that preserves modification times.
    return frozenset((name, stat.st_size, stat.st_ctime_ns) for name, stat in stats.items())
