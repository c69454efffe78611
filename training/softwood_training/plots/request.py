"""What a user asked to have drawn, with the rows that the picture needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from softwood.arrays import Floats
from softwood.dataset import Dataset
from softwood.errors import SettingError
from softwood.files.formats.opening import Note
from softwood.files.options import FileOptions
from softwood.files.prediction import read_known, read_values
from softwood.model import Model

Picture = Literal[
    "waterfall",
    "pixels",
    "tree",
    "importance",
    "wavelets",
    "path",
    "embedding",
    "learning",
    "surface",
]


@dataclass(frozen=True)
class Request:
    picture: Picture
    model: Model
    data: Path | None
    options: FileOptions
    note: Note
    row: int
    """Counts from 1."""
    target: str | None
    tree: int | None

    def values(self) -> Floats:
        """The chosen row, (width,)."""
        before = 0
        for _, values in read_values(self._file(), self.model.schema, self.options, self.note):
            if self.row <= before + len(values):
                return values[self.row - 1 - before]  # type: ignore[no-any-return]
            before += len(values)
        raise SettingError(f"--row is {self.row:,}, but {self.data} has {before:,} rows")

    def labelled(self) -> Dataset:
        model = self.model
        return read_known(self._file(), model.schema, model.outcome, self.options, self.note)

    def labelled_if_given(self) -> Dataset | None:
        return None if self.data is None else self.labelled()

    def _file(self) -> Path:
        if self.data is None:
            raise SettingError(f"this picture needs rows: softwood plot MODEL {self.picture} DATA")
        return self.data
