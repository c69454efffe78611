"""The data files that a folder or a pattern stands for."""

import glob
from collections.abc import Iterable, Sequence
from pathlib import Path

from softwood.files.formats.opening import suffix_of
from softwood.files.formats.pictures import is_picture

_TABLES = {".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson"}


def data_files(paths: Sequence[Path]) -> list[Path]:
    """A path that stands for no others stays, so that reading it says what is wrong."""
    return [file for path in paths for file in files_under(path) or [path]]


def files_under(path: Path) -> list[Path]:
    """The tables in a folder that has no pictures, or the files that match a pattern."""
    if path.is_dir():
        under = [each.relative_to(path) for each in path.rglob("*")]
        if any(map(is_picture, under)):
            return []
        found = [path / each for each in under if _shown(each.parts) and suffix_of(each) in _TABLES]
    elif path.exists():
        return []
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        found = [each for each in matches if _shown([each.name])]
    return sorted(each for each in found if each.is_file())


def _shown(names: Iterable[str]) -> bool:
    """Spark and Hadoop keep their own files, such as _SUCCESS, among a table's."""
    return not any(name.startswith((".", "_")) for name in names)
