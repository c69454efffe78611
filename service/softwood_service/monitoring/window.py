"""A model's latest logged rows, as one of its versions reads them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from softwood.arrays import Array, Floats
from softwood.errors import DataError
from softwood.model import Model
from softwood_service.monitoring import log
from softwood_service.teaching.store.database import Database

MOST_ROWS = 10_000
_MOST_VALUES, _FEWEST_ROWS = 1 << 23, 100
_STEP = 100  # Rows as they were sent may be photos, so few are held at a time.


class Recent(NamedTuple):
    """Newest first."""

    ids: list[str]
    values: Floats
    predictions: list[Any]
    """Less any that a version with another task made."""
    waiting: Array
    """(rows,): whether each is neither labelled nor dismissed."""


class Window:
    """Remembers the rows that it has parsed, so that each look parses only the new ones."""

    def __init__(self, name: str, model: Model) -> None:
        self._name, self._model = name, model
        self._size = min(MOST_ROWS, max(_MOST_VALUES // model.schema.width, _FEWEST_ROWS))
        self._parsed: dict[str, tuple[Floats, Any] | None] = {}

    def read(self, database: Database[Any], since: float, count: int) -> Recent:
        """The latest `count` rows, less any that this version cannot read."""
        with database.read() as run:
            latest = log.latest(run, self._name, since, self._size)
        # Another thread may be reading too, so the dictionary is replaced and never changed.
        before = self._parsed
        parsed = {id: before[id] for id, _ in latest if id in before}
        new = [id for id, _ in latest[:count] if id not in parsed]
        for start in range(0, len(new), _STEP):
            with database.read() as run:
                found = log.fetch(run, self._name, since, new[start : start + _STEP])
            logged = [each for each in found.values() if each]
            for each, values in zip(logged, self._values(logged), strict=True):
                said = each.prediction if each.answers(self._model.outcome) else None
                parsed[each.id] = None if values is None else (values, said)
        self._parsed = parsed
        kept = [(id, waiting, *row) for id, waiting in latest[:count] if (row := parsed.get(id))]
        return Recent(
            ids=[each[0] for each in kept],
            values=np.array([each[2] for each in kept]).reshape(-1, self._model.schema.width),
            predictions=[each[3] for each in kept if each[3] is not None],
            waiting=np.array([each[1] for each in kept], bool),
        )

    def _values(self, logged: Sequence[log.Logged]) -> list[Floats | None]:
        model = self._model
        if all(each.parsed and model.bundle.checksum.startswith(each.bundle) for each in logged):
            return [np.frombuffer(each.parsed, "<f8") for each in logged]
        try:
            columns = model.columns
            return list(model.schema.parse([each.row_for(columns) for each in logged]))
        except DataError:  # Another version, with other columns, answered some of them.
            if len(logged) == 1:
                return [None]
            return [values for each in logged for values in self._values([each])]
