"""`manifest.json`: what a bundle holds and how its model was trained."""

from typing import Literal

from pydantic import JsonValue

from softwood.columns import Column, ImageShape, ManifestPart
from softwood.labels import Label, Task

FORMAT = 2
"""Raised whenever an older release would misread a bundle."""

Kind = Literal["forest", "boundary"]


class Manifest(ManifestPart):
    format: int = FORMAT
    kind: Kind
    task: Task
    targets: tuple[str, ...]
    classes: tuple[Label, ...] = ()
    positive: Label | None = None
    threshold: float | None = None
    columns: tuple[Column, ...] = ()
    image: ImageShape | None = None
    settings: dict[str, JsonValue]
    """The training settings, with the choices that training made."""
    scores: dict[str, float]
    """Scores on validation rows."""
    details: dict[str, JsonValue]
    """What only this kind of model needs."""
    reading: dict[str, JsonValue] | None = None
    """How the training files were read: the file options, and the columns' roles."""
    files: dict[str, str]
    """The SHA-256 of each of the bundle's other files."""
