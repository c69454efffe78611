"""The versions that rounds of retraining have left in a model's folder.

Each has its round's record in the manifest, as `details.round`:

    version    its number, by which a version that is derived from it is told apart
    decision   what its description gives as `retraining`
    setup      a hash of the files, settings, names of classes and erasures
    counts     how many lessons and outcomes there had been
    flags      those that bear on the decision
    gains      see `fitting.Gains`
    searched   how many rows there were at the last search for hyperparameters
    added      the columns that it has beyond those of the version that served
"""

import json
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from softwood import versions
from softwood.recipe import ROUND, round_of


class Past(NamedTuple):
    number: int
    record: dict[str, Any]
    settings: dict[str, Any]
    members: list[dict[str, Any]]
    unfinished: bool
    """Whether its round was stopped between the decision to promote it and the promotion."""


def past_rounds(folder: Path) -> list[Past]:
    """Oldest first."""
    found = []
    for number in versions.versions(folder):
        with suppress(OSError, ValueError, KeyError):
            manifest = json.loads((folder / str(number) / versions.MANIFEST).read_bytes())
            details = manifest["details"]
            if decision := round_of(details, number):
                waits = "staged" in manifest and "rolled_back_to" not in manifest
                unfinished = waits and decision["promoted"]
                settings = manifest["recipe"]["settings"]
                found.append(
                    Past(number, details[ROUND], settings, members_of(details), unfinished)
                )
    return found


def last_round(folder: Path) -> Past | None:
    """The latest that was finished."""
    return next((each for each in reversed(past_rounds(folder)) if not each.unfinished), None)


def members_of(details: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A forest's. Format 2 did not record all that it takes to train them again."""
    return [each for each in details.get("members", ()) if "factor" in each]


def clear_out(folder: Path, keep: int, before: float) -> list[int]:
    """Remove drafts from `before` a time, and all but the `keep` newest of retraining's versions.

    The version that serves stays, and so do the one to roll back to and the newest that offers more
    columns. Gives the numbers of those that were removed.
    """
    own, staged = past_rounds(folder), versions.staged_versions(folder)
    spared = [number for number in versions.versions(folder) if number not in staged][-2:]
    spared += [each.number for each in own if each.record["added"]][-1:]
    old = [each.number for each in own[:-keep] if each.number not in spared]
    for path in [*folder.glob(".draft-*"), *folder.glob("*/.draft-*")]:
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < before:
                _remove(path)
    for number in old:
        _remove(folder / str(number))
    return old


def _remove(path: Path) -> None:
    """Renamed first, so that neither a kill nor a slow writer leaves half of a version in view."""
    hidden = path.rename(path.with_name(f".draft-{uuid.uuid4().hex}"))
    if hidden.is_dir():
        shutil.rmtree(hidden)
    else:
        hidden.unlink()
