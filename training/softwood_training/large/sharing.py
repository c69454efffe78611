"""Which rank reads which file. They may all see the same files, or each its own."""

import zlib
from collections.abc import Sequence
from pathlib import Path

from softwood.files.finding import files_under

Listing = dict[tuple[Path, int, int], bool]
"""Files by path, size and a checksum of their ends, and whether a folder or pattern gave them."""

_ENDS = 1 << 16  # bytes


def listing(paths: Sequence[Path]) -> Listing:
    """What this process sees. Two machines may each have their own part-0.parquet."""
    found: Listing = {}
    for path in paths:
        under = files_under(path)
        for file in under or [path] * path.is_file():
            with file.open("rb") as stream:
                start, size = stream.read(_ENDS), file.stat().st_size
                stream.seek(max(0, size - _ENDS))
                found[file, size, zlib.crc32(start + stream.read())] = bool(under)
    return found


def shared_out(listings: Sequence[Listing], paths: Sequence[Path]) -> list[list[Path]]:
    """Each rank's files, about equal in bytes. `paths` are all that rank 0 was given or found.

    Rank 0 gets the first of them, and any that it could not list, so that it can say why.
    """
    own = {file[0]: file for file in listings[0]}
    local = dict.fromkeys(
        file for each in listings for file in each if each[file] and file not in listings[0]
    )
    shares: list[list[Path]] = [[] for _ in listings]
    loads = [0] * len(listings)
    for at, file in enumerate([*(own.get(path, (path, 0, 0)) for path in paths), *local]):
        able = [number for number, each in enumerate(listings) if at and file in each] or [0]
        number = min(able, key=loads.__getitem__)
        shares[number].append(file[0])
        loads[number] += file[1]
    return shares
