"""A model's recipe: all that its training was given, so that the training can be repeated."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, JsonValue

from softwood.columns import ManifestPart


class RecordedFile(ManifestPart):
    """A file of rows, or a folder of them."""

    name: str
    """Its absolute path."""
    checksum: str
    rows: int

    @classmethod
    def of(cls, path: Path, rows: int) -> Self:
        return cls(name=str(path.absolute()), checksum=checksum_of(path), rows=rows)


def checksum_of(path: Path) -> str:
    """The SHA-256 of a file. That of a folder is over its files' names and checksums."""
    if path.is_dir():
        entries = sorted(each for each in path.iterdir() if not each.name.startswith("."))
        listing = [(each.name, checksum_of(each)) for each in entries if not _loops(each)]
        return hashlib.sha256(repr(listing).encode()).hexdigest()
    if not path.is_file():  # a pipe can be read only once
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _loops(entry: Path) -> bool:
    """Whether this is a link to a folder that it is in."""
    return entry.is_symlink() and entry.resolve() in (each.resolve() for each in entry.parents)


class Recipe(ManifestPart):
    """`softwood train` and the estimators write one, and `softwood retrain` follows it."""

    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """Every training setting as it was given. None leaves the choice to training."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """How the files were read: the `FileOptions` that were given."""
    roles: dict[str, JsonValue] = Field(default_factory=dict)
    """The `Roles` that were given, such as the weight, group and time columns."""
    constant: tuple[str, ...] = ()
    """The columns that were left out only because they had one value, or none."""
    files: tuple[RecordedFile, ...] = ()
    validation: RecordedFile | None = None
    precision: float | None = None
    """The share of confident answers that must be right, if `softwood threshold` set one."""
    calibration: RecordedFile | None = None
    """The rows that the `precision` was calibrated on."""
    unrecorded: tuple[str, ...] = ()
    """What shaped the model and is not held here: the arguments of an estimator's `fit` by their
    names, `embedding` for a torch module, `prune`, and `learn` for lessons saved as nodes."""
    complete: bool = True
    """False for a bundle from before recipes, which did not record its files or any weights."""

    @classmethod
    def recovered(
        cls, settings: Mapping[str, Any], details: Mapping[str, Any], reading: Mapping[str, Any]
    ) -> Self:
        """As much as formats 1 and 2 tell. Their settings include the choices of training."""
        given = {name: settings[name] for name in settings if name not in details.get("chosen", ())}
        return cls(settings=given, complete=False, **reading)

    def role(self, name: str) -> str | None:
        """The column that has a role such as "weight", if any has."""
        column = self.roles.get(name)
        return column if isinstance(column, str) else None

    def changed(self, **fields: Any) -> Self:
        return self.model_validate({**dict(self), **fields})

    def with_settings(self, **settings: Any) -> Self:
        return self.changed(settings={**self.settings, **settings})


ROUND = "round"
"""The key in a bundle's details for the round of retraining that wrote it."""


def round_of(details: Mapping[str, Any], version: int | None) -> dict[str, Any] | None:
    """That round's decision and figures. A version that was derived from its version has none."""
    record = details.get(ROUND)
    return dict(record["decision"]) if record and record["version"] == version else None
