"""Deciding what a model takes in: columns, pixels, or text and photos for an encoder."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from softwood.columns import Column
from softwood.errors import DataError, SettingError, quoted
from softwood.files.formats.pictures import common_shape, holds_pictures
from softwood.files.inference.guessing import Guess
from softwood.files.options import Roles
from softwood.files.table import Table
from softwood.inputs.images import shape_of
from softwood.schema import Schema

Encoders = Callable[[str | None, Literal["text", "photo"]], tuple[Mapping[str, bytes], str, int]]
"""From a name, or None for the default: its files, the one that describes it, and its width."""

PHOTO = "image"
"""The one column of a model that reads photos with an encoder."""


def decide_schema(
    first: Table, roles: Roles, guesses: list[Guess], encoders: Encoders | None
) -> Schema:
    columns = [each.column for each in guesses if not each.ignored]
    if holds_pictures(first) or roles.photos:
        if roles.text:
            raise SettingError("--text names columns of a table, and these are pictures")
        if not (holds_pictures(first) or PHOTO in first.names):
            raise SettingError("--photos needs a folder of pictures, one subfolder a class")
        if not (roles.photos or roles.encoder):
            pictures = first.columns[0]
            if pictures.ndim > 1:
                return Schema(image=shape_of(pictures))
            return Schema(image=common_shape(pictures.tolist(), roles.image_size))
        if roles.image_size:
            raise SettingError("--image-size does not apply: an encoder has its own size")
        columns = [Column(name=PHOTO, type="photo")]
    elif roles.encoder and not roles.text:
        raise SettingError("--encoder needs --text COL, to say which columns it is to read")
    if not columns:
        reasons = [f"{quoted(e.column.name)} is ignored ({e.reason})" for e in guesses[:5]]
        raise DataError(
            f"no column is left to learn from: {', '.join(reasons) or 'it has only the target'}"
        )
    return with_encoder(columns, roles.encoder, encoders)


def with_encoder(columns: Sequence[Column], name: str | None, encoders: Encoders | None) -> Schema:
    """The schema of these columns, in which any text or photo has the encoder of that name."""
    kinds: list[Any] = [column.type for column in columns if column.type in ("text", "photo")]
    if not kinds:
        return Schema(tuple(columns))
    assert encoders is not None
    files, description, dimensions = encoders(name, kinds[0])
    encoder = {"encoder": description, "dimensions": dimensions}
    changed = (each.model_copy(update=encoder) if each.type in kinds else each for each in columns)
    return Schema(tuple(changed), files=files)
