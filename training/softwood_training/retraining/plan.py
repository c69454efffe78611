"""What a round starts from: the command's flags, the recipe, and the rounds before it."""

import json
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from softwood import versions
from softwood.columns import ManifestPart
from softwood.data.cells import text_of
from softwood.data.files.opening import files_under
from softwood.data.files.options import FileOptions
from softwood.errors import DataError, SettingError, UnsupportedError, quoted
from softwood.forest.summary import is_distilled
from softwood.labels import Label
from softwood.model import Model
from softwood.monitoring.comparison import title
from softwood.monitoring.judgement import SLACK
from softwood.recipe import ROUND, Recipe, RecordedFile, checksum_of
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.forest.settings import ForestSettings
from softwood_training.retraining.rows import saved_lessons
from softwood_training.settings import Settings

# What an estimator can be given that no bundle holds, and the flag that takes its place.
_STAND_INS = {
    "sample_weight": "weight",
    "groups": "group",
    "times": "time",
    "validation": "validation",
    "embedding": "embedding",
}
_UNREPEATED = {
    "prune": "it is not pruned, as its predecessor was",
    "learn": "it lacks the lessons that were saved as nodes of its predecessor, under --no-guard",
}


@dataclass(frozen=True, kw_only=True)
class Request:
    folder: Path
    data: tuple[Path, ...] = ()
    without_original_data: bool = False
    validation: Path | None = None
    holdout: Path | None = None
    options: FileOptions = field(default_factory=FileOptions)
    roles: Mapping[str, str] = field(default_factory=dict)
    """The weight, group and time columns, where they are to differ from the recipe's."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Likewise the training settings."""
    half_life: float | None = None
    slack: float = SLACK
    stage_only: bool = False
    keep: int = 10

    def plan(self, serving: Model) -> "Plan":
        """Raises an error that names all that is lacking to repeat this version's training."""
        name, recipe = title(serving), serving.bundle.recipe
        if is_distilled(serving.bundle):
            raise UnsupportedError(
                f"{name} was distilled from a forest: retrain that, and distil it again"
            )
        if self.data and self.without_original_data:
            raise SettingError("give DATA or --without-original-data, not both")
        given = {*self.roles, *self.settings, *(["validation"] if self.validation else [])}
        lacks = [
            f"it was fitted with {each}, which no bundle holds: give --{_STAND_INS[each]}"
            for each in recipe.unrecorded
            if each in _STAND_INS and _STAND_INS[each] not in given
        ]
        unknown = not recipe.complete and bool(serving.bundle.scores)  # `softwood new` has none
        paths, instead = self.data, "give DATA, or --without-original-data"
        if not (paths or self.without_original_data):
            paths = tuple(Path(each.name) for each in recipe.files)
            lacks += [f"{why}: {instead}" for each in recipe.files if (why := unlike(each))][:3]
            if "X" in recipe.unrecorded or unknown:
                lacks.append(f"it does not record where its training rows are: {instead}")
        validation = self.validation
        if not validation and recipe.validation:
            validation = Path(recipe.validation.name)
            lacks += [f"{why}: give --validation" for why in [unlike(recipe.validation)] if why]
        if any(each["row"] is None for each in saved_lessons(serving)):
            lacks.append("it has saved lessons whose rows --no-examples did not keep")
        if lacks:
            raise DataError(f"the training of {name} cannot be repeated: {'; '.join(lacks)}")

        doubts = [_UNREPEATED[each] for each in _UNREPEATED if each in recipe.unrecorded]
        if unknown:
            doubts.append(
                f"{name} is from before recipes, so it is not known whether that had class "
                "weights, sample weights or a validation file"
            )
        recipe = recipe.with_settings(**self.settings).changed(
            roles={**recipe.roles, **self.roles}, unrecorded=(), complete=True
        )
        kind = ForestSettings if serving.kind == "forest" else BoundarySettings
        kind.checked(**self.settings)
        return Plan(recipe, kind, paths, validation, doubts)


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    kind: type[Settings]
    paths: tuple[Path, ...]
    validation: Path | None
    doubts: list[str]
    """Why a person must look at the version, however well it does."""

    def settings(
        self, recipe: Recipe, serving: Model, classes: tuple[Label, ...]
    ) -> tuple[Settings, list[str]]:
        """A recipe's settings for the classes as they are now, and why any had to be dropped."""
        names = {each.name for each in fields(self.kind)}
        given = {name: value for name, value in given_in(recipe).items() if name in names}
        if "positive" in given or "threshold" in given:
            trained = serving.bundle.target_schema
            positive = given.get("positive", trained.positive)
            given["positive"] = None if positive is None else serving.shown_label(positive)
        if isinstance(weights := given.get("class_weight"), dict):
            named = {serving.shown_label(label): weights[label] for label in weights}
            given["class_weight"] = {
                text_of(each): named[each] for each in classes if each in named
            }
        dropped = []
        if classes and (len(classes) != 2 or given.get("positive") not in (None, *classes)):
            now = ", ".join(map(quoted, classes[:5]))
            dropped = [
                f"--{name} is for the two classes of before, and the classes are now {now}"
                for name in ("threshold", "monotone", "positive")
                if given.pop(name, None) is not None
            ]
        return self.kind.checked(**given), dropped[:1]


def given_in(recipe: Recipe) -> dict[str, Any]:
    """The settings that were not left to training."""
    return {name: value for name, value in recipe.settings.items() if value is not None}


def checksums(*paths: Path | None) -> list[str]:
    """Of each file that these paths stand for."""
    listed = (files_under(path, lambda _: None) or [path] for path in paths if path)
    return [checksum_of(file) for files in listed for file in files]


def unlike(recorded: RecordedFile) -> str | None:
    """How a file differs from what was recorded of it, if it does."""
    if not (path := Path(recorded.name)).exists():
        return f"{path} is gone"
    return None if checksums(path) == [recorded.checksum] else f"{path} has changed"


class Inputs(ManifestPart):
    """All that a round depends on. With the same again, there is nothing to do."""

    setup: str
    """A hash of the files, settings, names of classes and erasures."""
    counts: dict[str, int]
    """How many lessons and outcomes there have been."""
    flags: str
    """Those that bear on the decision."""


class Search(ManifestPart):
    """A search for a forest's hyperparameters, which later rounds reuse."""

    rows: int
    settings: dict[str, Any]
    members: list[dict[str, Any]]

    def is_outgrown(self, rows: int) -> bool:
        return not self.members or rows >= 2 * self.rows


class Record(ManifestPart):
    """What a round leaves in its version's manifest, as `details.round`."""

    version: int
    """By this, a version that is derived from that one is told apart."""
    decision: dict[str, Any]
    """What its description gives as `retraining`."""
    inputs: Inputs
    search: Search
    moved: bool
    """Whether forgetting older rows helped, which shows that the world moves."""
    added: list[str]
    """The columns that it has beyond those of the version that served."""


def past_rounds(folder: Path, unfinished: bool = False) -> list[Record]:
    """Oldest first. One is unfinished if it was stopped between its decision and the promotion."""
    found = []
    for number in versions.versions(folder):
        with suppress(OSError, ValueError, KeyError):
            manifest = json.loads((folder / str(number) / versions.MANIFEST).read_bytes())
            record = Record.model_validate(manifest["details"][ROUND])
            waits = "staged" in manifest and "rolled_back_to" not in manifest
            stopped = waits and record.decision["promoted"]
            if record.version == number and (unfinished or not stopped):
                found.append(record)
    return found


def members_of(details: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A forest's. Format 2 did not record all that it takes to train them again."""
    return [each for each in details.get("members", ()) if "factor" in each]


def clear_out(folder: Path, keep: int, before: float) -> list[int]:
    """Remove drafts from `before` a time, and all but the `keep` newest of retraining's versions.

    The version that serves stays, and so do the one to roll back to and the newest that offers more
    columns. Gives the numbers of those that were removed.
    """
    own, staged = past_rounds(folder, unfinished=True), versions.staged_versions(folder)
    spared = [number for number in versions.versions(folder) if number not in staged][-2:]
    spared += [each.version for each in own if each.added][-1:]
    old = [each.version for each in own[:-keep] if each.version not in spared]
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
