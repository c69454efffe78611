"""A batch of examples as it was sent, checked and embedded before the store is touched."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from softwood.arrays import Floats
from softwood.boundary.model import BoundaryModel
from softwood.errors import CellError
from softwood.labels import known_label
from softwood.model import Model
from softwood_service.api.examples.schemas import TeachOptions, TeachRequest
from softwood_service.settings import Settings
from softwood_service.teaching.embeddings import embed


@dataclass(frozen=True)
class Batch:
    ids: list[str]
    rows: list[Any]
    labels: list[Any]
    """In the type of the model's classes; for regression, a number or a list of them."""
    sources: list[str | None]
    records: Floats
    new_classes: bool

    @classmethod
    def prepare(
        cls, sent: TeachRequest, options: TeachOptions, model: BoundaryModel, settings: Settings
    ) -> "Batch":
        examples = sent.examples
        settings.check_rows(len(examples), model.schema.width)
        rows = [example["row"] for example in examples]
        # Ids made up here share a prefix, because random bytes for each would cost more.
        prefix = f"t{secrets.token_hex(8)}"
        return cls(
            ids=[each.get("id") or f"{prefix}-{at}" for at, each in enumerate(examples)],
            rows=rows,
            labels=read_labels(model, [example["label"] for example in examples]),
            sources=[example.get("source") or options.source for example in examples],
            records=embed(model, model.schema.parse(rows, settings.max_image_pixels)),
            new_classes=sent.new_classes and options.new_classes,
        )

    def take(self, places: list[int]) -> "Batch":
        if len(places) == len(self.ids):
            return self
        lists: list[list[Any]] = [self.ids, self.rows, self.labels, self.sources]
        ids, rows, labels, sources = ([each[at] for at in places] for each in lists)
        return Batch(ids, rows, labels, sources, self.records[places], self.new_classes)


def read_labels(model: Model, labels: Sequence[Any]) -> list[Any]:
    """Labels as the model would answer them. Raises CellError."""
    if model.task == "regression":
        numbers = model.outcome.numbers(labels)
        return list((numbers[:, 0] if numbers.shape[1] == 1 else numbers).tolist())
    classes = model.outcome.classes
    kind, known = type(classes[0]), set(classes)
    typed = list(labels)
    for at, label in enumerate(labels):
        if type(label) is not kind or label not in known:
            try:
                typed[at] = known_label(label, classes)
            except ValueError as error:
                raise CellError(at, None, f"label: {error}") from None
    return typed
