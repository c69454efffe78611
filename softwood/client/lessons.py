"""All that a server has taught a model, copied so that other versions can be tried with it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from softwood.client.api import Client
from softwood.dataset import Dataset
from softwood.files.formats.opening import read_tables
from softwood.files.options import FileOptions
from softwood.files.prediction import read_labelled
from softwood.labels import Label
from softwood.lessons.events import Rename, Retire, Teach
from softwood.model import Model


@dataclass(frozen=True)
class ServedLessons:
    export: Path | None
    """None if there is no lesson."""
    renamed: dict[Label, Label]
    retired: list[Label]

    @classmethod
    def fetch(cls, client: Client, name: str, folder: Path) -> "ServedLessons":
        """The export is written into `folder`."""
        described = client.describe(name)
        if not described["teachable"]:
            return cls(None, described["renamed"], described["retired"])
        export = client.export(name, folder)
        filled = any(map(len, read_tables(export, FileOptions(), [], lambda _: None)))
        return cls(export if filled else None, described["renamed"], described["retired"])

    def read(self, model: Model) -> Dataset | None:
        """The lessons, by this version's columns."""
        if self.export is None:
            return None
        return read_labelled(
            self.export, model.schema, model.outcome, FileOptions(), lambda _: None
        )

    def applied(
        self, model: Model, lessons: Dataset | None, without: Collection[str] = ()
    ) -> Model:
        """The model as it would serve, given its `read` lessons, less those with certain ids."""
        if lessons is not None and lessons.ids is not None and model.teachable:
            data = lessons.take(np.flatnonzero([id not in without for id in lessons.ids.tolist()]))
            classes = data.outcome.classes
            labels = [classes[each] if classes else each for each in data.labels.tolist()]
            ids = data.example_ids(np.arange(len(data)))
            model = model.apply(
                Teach(ids, np.zeros(len(ids), np.int64), model.records(data.values), labels)
            )
        model = model.apply(Rename(self.renamed)) if self.renamed else model
        return model.apply(Retire(self.retired)) if self.retired else model
