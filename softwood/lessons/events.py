"""What can happen to a model after training. `Model.apply` takes any of these."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from softwood.arrays import Array, Ints
from softwood.labels import Label
from softwood.lessons.state import State


class Event(Protocol):
    def applied_to(self, state: State) -> State: ...


@dataclass(frozen=True)
class Teach:
    """Lessons, in order. Many batches in one event give the same model as one by one."""

    ids: Sequence[str]
    batches: Ints
    """(lessons,): equal for neighbours that were taught together."""
    records: Array
    """(lessons, record_size) uint8, from the `records` of the same bundle."""
    labels: Sequence[Any]
    """As users write them."""
    rows: Sequence[Any] | None = None
    """To show in explanations and to save. A served model leaves them in its store."""

    def applied_to(self, state: State) -> State:
        return state.adding(self.ids, self.batches, self.records, self.labels, self.rows)


@dataclass(frozen=True)
class Delete:
    """Lessons, or the bundle's own examples. An id that is neither is passed over."""

    ids: Collection[str]

    def applied_to(self, state: State) -> State:
        return state.without(self.ids)


@dataclass(frozen=True)
class Rename:
    """Renaming a class to the name of another merges the two."""

    names: Mapping[Label, Label]

    def applied_to(self, state: State) -> State:
        return state.with_names(state.names.renaming(self.names))


@dataclass(frozen=True)
class Retire:
    """These classes are no longer answered. Their lessons are kept, but do not vote."""

    labels: Collection[Label]

    def applied_to(self, state: State) -> State:
        return state.with_names(state.names.retiring(self.labels))


@dataclass(frozen=True)
class Restore:
    """Undoes the renaming or retiring of these classes."""

    labels: Collection[Label]

    def applied_to(self, state: State) -> State:
        return state.with_names(state.names.restoring(self.labels))
