"""Logged answers as arrays again, over the classes as they are called now."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import orjson

from softwood.answers import Answers
from softwood.arrays import Array, Floats, Ints
from softwood.labels import Label
from softwood.model import Model
from softwood_service.store.predictions import Answer, Log, Logged


class AnswerReader:
    """Reads what any version answered, at any revision, in the terms of one model.

    Its classes are the model's, and then any others that were answered, such as retired ones.
    """

    def __init__(self, model: Model, class_lists: Mapping[int, Sequence[Label]]) -> None:
        self._model, self._class_lists = model, class_lists
        self._classified = model.task == "classification"
        logged = (label for classes in class_lists.values() for label in classes)
        shown = map(model.shown_label, logged) if self._classified else ()
        classes = tuple(dict.fromkeys([*model.classes, *shown]))
        self.target_schema = replace(model.target_schema, classes=classes)
        self._places = {label: at for at, label in enumerate(classes)}
        self._place_of_json = cache(lambda label: self._place(orjson.loads(label)))

    def read(self, log: Log, found: Sequence[Answer]) -> tuple[list[Answer], Answers]:
        """Those that are answers to this model's task, and their arrays."""
        older = log.at([each.position for each in found if each.outputs is None])
        completed = {each.answer.position: self._completed(each) for each in older}
        found = [completed.get(each.position, each) for each in found] if older else found
        if not self._classified:
            size = 8 * (width := self.target_schema.width)
            kept = [e for e in found if e.chosen is None and len(e.outputs or b"") == size]
            return kept, Answers(_stacked(kept, "<f8").reshape(-1, width))
        kept = [each for each in found if each.chosen is not None and self._places]
        outputs = np.zeros((len(kept), len(self._places)), np.float32)
        chosen = np.array([each.chosen for each in kept], np.int64)
        keys = np.array([each.classes or 0 for each in kept], np.int64)
        for key in np.unique(keys).tolist():
            rows = np.flatnonzero(keys == key)
            given = _stacked([kept[at] for at in rows], "<f4").reshape(len(rows), -1)
            classes = self._class_lists[key] if key else self.target_schema.classes
            outputs[rows], chosen[rows] = self.folded(given, chosen[rows], classes)
        answers = Answers(outputs, self.target_schema.classes, chosen)
        if any(each.confident is not None for each in kept):
            answers.confident = np.array([bool(each.confident) for each in kept])
        return kept, answers

    def folded(
        self, outputs: Floats, chosen: Ints, classes: Sequence[Label]
    ) -> tuple[Floats, Ints]:
        """Probabilities and choices among these `classes`, as among this reader's."""
        places = np.array(list(map(self._place, classes)))
        folded = np.zeros((len(outputs), len(self._places)), np.float32)
        np.add.at(folded.T, places, outputs.T)
        return folded, places[chosen]

    def labels(self, found: Sequence[Answer]) -> Array:
        """The outcomes of those that have one, as `row_losses` takes them."""
        labels = [each.outcome for each in found if each.outcome is not None]
        if self._classified:
            return np.array(list(map(self._place_of_json, labels)), np.int64)
        return self.target_schema.numbers(list(map(orjson.loads, labels)))

    def _place(self, label: Label) -> int:
        return self._places.get(self._model.shown_label(label), -1)

    def _completed(self, logged: Logged) -> Answer:
        """Schema 2 kept only the predicted class's probability. The others share what is left."""
        if logged.probability is None:
            return logged.answer._replace(outputs=np.array(logged.prediction, "<f8").tobytes())
        if not self._classified or (chosen := self._place(logged.prediction)) < 0:
            return logged.answer
        count = len(self._places)
        outputs = np.full(count, (1 - logged.probability) / max(count - 1, 1), "<f4")
        outputs[chosen] = logged.probability
        return logged.answer._replace(outputs=outputs.tobytes(), chosen=chosen)


def _stacked(found: Sequence[Answer], kind: str) -> Floats:
    return np.frombuffer(b"".join([each.outputs or b"" for each in found]), kind)
