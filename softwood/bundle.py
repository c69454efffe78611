"""A trained model in memory and on disk.

A bundle is a folder `NAME/VERSION/` that holds `manifest.json`, `model.onnx` (and any further
graph), the files of any encoder, and `arrays.safetensors`. The manifest lists the SHA-256 of the
other files. Its own `checksum` is the SHA-256 of its other keys as compact JSON with sorted keys,
and so names the whole bundle. A bundle is written under a hidden name and renamed once it is on
the disk. The manifest also says whether the version is staged: see `versions`.

Each format only adds keys and arrays, so the older ones are read as they are.
"""

import hashlib
import io
import json
import os
import shutil
import time
import uuid
import warnings
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import safetensors.numpy
from pydantic import Field, JsonValue, ValidationError

from softwood import versions
from softwood.arrays import Array
from softwood.columns import Column, ImageShape, ManifestPart
from softwood.compatibility import changes, kept_order
from softwood.data.encoders import shared
from softwood.errors import BundleError, StagedWarning, quoted
from softwood.labels import Label, TargetSchema, Task
from softwood.recipe import Recipe
from softwood.schema import ENCODER_FILES, Schema
from softwood.versions import MANIFEST, STAGED, STAGED_NOTE, STAGING_KEYS, manifest_bytes

FORMAT = 3
"""Raised whenever an older release would misread a bundle."""

GRAPH = "model.onnx"
ARRAYS = "arrays.safetensors"

Kind = Literal["forest", "boundary"]


class Manifest(ManifestPart):
    """What a bundle holds, and how its model was trained."""

    format: int = FORMAT
    kind: Kind
    task: Task
    targets: tuple[str, ...]
    classes: tuple[Label, ...] = ()
    positive: Label | None = None
    threshold: float | None = None
    columns: tuple[Column, ...] = ()
    column_order: tuple[str, ...] = ()
    """The order of an array row's cells, if that is an earlier version's and not `columns`."""
    image: ImageShape | None = None
    reference: str | None = None
    """The column that names the rows, and is no feature."""
    settings: dict[str, JsonValue]
    """The training settings, with the choices that training made."""
    scores: dict[str, float]
    """Scores on validation rows."""
    details: dict[str, JsonValue]
    """What only this kind of model needs."""
    recipe: Recipe | None = None
    """All that training was given. Formats 1 and 2 have none."""
    reading: dict[str, JsonValue] | None = Field(default=None, exclude=True)
    """Format 2 only: the recipe's `options` and `roles`."""
    files: dict[str, str]
    """The SHA-256 of each of the bundle's other files."""


class Saved(NamedTuple):
    path: Path
    changes: list[str]
    """What it changes about requests or lessons. If anything, the version is staged."""


@dataclass(frozen=True)
class Bundle:
    """Everything that a model is made of. Derive one from another with `dataclasses.replace`."""

    kind: Kind
    schema: Schema
    target_schema: TargetSchema
    graphs: Mapping[str, bytes]
    """ONNX files by name; `GRAPH` is there unless the model was never trained."""
    arrays: Mapping[str, Array]
    settings: Mapping[str, Any] = field(default_factory=dict)
    scores: Mapping[str, float] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    recipe: Recipe = field(default_factory=Recipe)

    @cached_property
    def checksum(self) -> str:
        """The hash that names this bundle: the same in memory, on disk and on every machine."""
        return str(self._manifest(self._content())["checksum"])

    def save(self, folder: str | os.PathLike[str], *, staged: bool = False) -> Path:
        """Write the next free version of the model in `folder`, whole or not at all.

        A `staged` version does not serve until it is promoted. One that would change what
        existing requests or lessons mean is staged unasked, with a `StagedWarning`. Columns
        that it shares with the version that serves keep that version's order.
        """
        path, reasons = self.add_version(Path(folder), staged)
        if reasons and not staged:
            message = f"{path} is staged, and does not serve: {'; '.join(reasons)}. "
            warnings.warn(f"{message}Run softwood promote {path}", StagedWarning, stacklevel=3)
        return path

    def add_version(self, folder: Path, staged: bool) -> Saved:
        """`save`, for a caller that reports the changes itself."""
        check_destination(folder)
        try:
            serving = _readable(folder)
            reasons = changes(serving, self) if serving else []
            earlier = serving or _readable(folder / str(max(versions.versions(folder), default=0)))
            order = earlier and kept_order(earlier.schema, self.schema)
            bundle = replace(self, schema=replace(self.schema, order=order)) if order else self
            return Saved(bundle._write(folder, staged or bool(reasons)), reasons)
        except OSError as error:
            raise BundleError(f"cannot write the model to {folder}: {error.strerror}") from None

    def to_bytes(self) -> bytes:
        """The bundle's files as a ZIP archive. The same bundle always gives the same bytes."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as members:
            for name, content in sorted(self._files().items()):
                members.writestr(zipfile.ZipInfo(name), content)
        return archive.getvalue()

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Bundle":
        """Read and verify `NAME/VERSION`, or the version of `NAME` that serves."""
        return versions.open_version(Path(path), lambda folder: cls._verified(folder, _read))

    @classmethod
    def from_bytes(cls, archive: bytes) -> "Bundle":
        try:
            with zipfile.ZipFile(io.BytesIO(archive)) as members:
                return cls.from_files({name: members.read(name) for name in members.namelist()})
        except (zipfile.BadZipFile, KeyError) as error:
            raise BundleError(f"these bytes are not a whole bundle: {error}") from None

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "Bundle":
        return cls._verified(Path(), lambda file: files[file.name])

    def __reduce__(self) -> tuple[Any, ...]:
        return Bundle.from_bytes, (self.to_bytes(),)

    @classmethod
    def _verified(cls, folder: Path, read: Callable[[Path], bytes]) -> "Bundle":
        manifest, stored = _parse_manifest(read(folder / MANIFEST), folder / MANIFEST)
        files = {name: read(folder / name) for name in manifest.files}
        for name, found in hashes_of(files).items():
            if found != manifest.files[name]:
                raise BundleError(f"{folder / name} is damaged: its SHA-256 is not the manifest's")
        encoders = {name: files.pop(name) for name in [*files] if name.startswith(ENCODER_FILES)}
        bundle = cls(
            kind=manifest.kind,
            schema=Schema(
                manifest.columns,
                manifest.image,
                shared(encoders) if encoders else {},
                manifest.column_order,
                manifest.reference,
            ),
            target_schema=TargetSchema(
                **{name: getattr(manifest, name) for name in TargetSchema.__match_args__}
            ),
            arrays=safetensors.numpy.load(files.pop(ARRAYS)),
            graphs=files,
            settings=manifest.settings,
            scores=manifest.scores,
            details=manifest.details,
            recipe=manifest.recipe
            or Recipe.recovered(manifest.settings, manifest.details, manifest.reading or {}),
        )
        # A later release may write the same content differently, and stores key on this name.
        vars(bundle).update(checksum=stored["checksum"], _stored_manifest=stored)
        return bundle

    def _write(self, folder: Path, staged: bool) -> Path:
        _remove_abandoned_drafts(folder)
        draft = folder / f".draft-{uuid.uuid4().hex}"
        try:
            draft.mkdir(parents=True)
            for name, content in self._files(staged).items():
                versions.write_file(draft / name, content)
            versions.sync_folder(draft)
            saved = _publish(draft)
            versions.sync_folder(folder)
            return saved
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _files(self, staged: bool = False) -> dict[str, bytes]:
        files = self._content()
        manifest = self._manifest(files)
        if staged:
            files[STAGED], manifest = STAGED_NOTE, {"staged": True, **manifest}
        return {**files, MANIFEST: manifest_bytes(manifest)}

    def _content(self) -> dict[str, bytes]:
        return content_files(self.graphs, self.schema.files, self.arrays)

    def _manifest(self, files: Mapping[str, bytes]) -> dict[str, Any]:
        hashes = hashes_of(files)
        stored: dict[str, Any] = vars(self).get("_stored_manifest", {})
        if stored.get("files") == hashes:  # A copy keeps its format, and so its checksum.
            return stored
        manifest = Manifest(
            kind=self.kind,
            **vars(self.target_schema),
            columns=self.schema.columns,
            column_order=self.schema.order,
            image=self.schema.image,
            reference=self.schema.reference,
            settings=dict(self.settings),
            scores=dict(self.scores),
            details=dict(self.details),
            recipe=self.recipe,
            files=hashes,
        )
        return with_checksum(manifest.model_dump(mode="json"))


def _remove_abandoned_drafts(folder: Path) -> None:
    """A writer that was killed leaves its draft, which may hold training rows."""
    for draft in folder.glob(".draft-*"):
        with suppress(OSError):
            if draft.stat().st_mtime < time.time() - 3600:  # a newer one may still be in use
                shutil.rmtree(draft)


def check_destination(folder: Path) -> None:
    """Refuse a folder that cannot take a new version, so that training can ask before it starts."""
    if (folder / MANIFEST).exists():
        raise BundleError(f"{folder} is one version of a model; write to {folder.parent} instead")
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise BundleError(f"cannot write the model to {folder}: {existing} is no writable folder")


def content_files(
    graphs: Mapping[str, bytes], encoders: Mapping[str, bytes], arrays: Mapping[str, Array]
) -> dict[str, bytes]:
    """A bundle's files by name, but for the manifest."""
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    return {**graphs, **encoders, ARRAYS: safetensors.numpy.save(contiguous)}


def hashes_of(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def with_checksum(manifest: Mapping[str, Any]) -> dict[str, Any]:
    text = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    return {**manifest, "checksum": hashlib.sha256(text.encode()).hexdigest()}


def _readable(path: Path) -> Bundle | None:
    with suppress(BundleError):
        return Bundle.read(path)
    return None


def _publish(draft: Path) -> Path:
    version = max(versions.versions(draft.parent), default=0)
    while True:
        version += 1
        saved = draft.parent / str(version)
        try:
            return draft.rename(saved)
        except OSError:
            if not saved.exists():  # otherwise another writer took this number first
                raise


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise BundleError(f"{file} cannot be read: {error.strerror}") from None


def read_manifest(folder: Path) -> Manifest:
    """Of one version, without reading or checking its other files."""
    return _parse_manifest(_read(folder / MANIFEST), folder / MANIFEST)[0]


def _parse_manifest(text: bytes, file: Path) -> tuple[Manifest, dict[str, Any]]:
    """The checked manifest, and its keys as they are stored, but for those of staging."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{file} is damaged: it is not JSON ({error})") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise BundleError(f"{file} is damaged: it gives no format")
    if content["format"] > FORMAT:
        raise BundleError(
            f"{file} has the newer format {content['format']}, and this softwood reads up to "
            f"{FORMAT}: upgrade softwood"
        )
    claimed = content.pop("checksum", None)
    content = {key: value for key, value in content.items() if key not in STAGING_KEYS}
    stored = with_checksum(content)
    if claimed != stored["checksum"]:
        raise BundleError(f"{file} is damaged or was edited: its checksum does not match")
    try:
        manifest = Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise BundleError(f"{file} is damaged: {where}: {first['msg']}") from None
    needed = {ARRAYS} if manifest.details.get("embedding") == "features" else {GRAPH, ARRAYS}
    for name in needed - set(manifest.files):
        raise BundleError(f"{file} is damaged: it does not list {name}")
    for name in manifest.files:
        if Path(name).name != name:
            raise BundleError(f"{file} is damaged: {quoted(name)} is outside the bundle")
    return manifest, stored
