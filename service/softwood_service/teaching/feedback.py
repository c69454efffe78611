"""What teaching asks of the prediction log, so that a prediction's id can stand for a row."""

from collections.abc import Sequence
from typing import Any, Protocol

from softwood.model import Model
from softwood_service.errors import BadRequest
from softwood_service.teaching.store.database import Execute


class Logged(Protocol):
    def row_for(self, columns: list[str]) -> Any: ...


class Feedback(Protocol):
    def find(self, name: str, predictions: list[str], /) -> Sequence[Logged]:
        """Called outside any transaction. Raises NotFound."""

    def record(
        self,
        run: Execute,
        name: str,
        model: Model,
        examples: list[str],
        logged: list[Any],
        labels: list[Any],
        /,
    ) -> None:
        """These predictions became these examples. Called in the lesson's own transaction."""

    def forget(self, run: Execute, name: str, examples: list[str], requeue: bool, /) -> None:
        """Called in every delete's transaction. With `requeue`, the predictions are kept."""


class NoLog:
    def find(self, name: str, predictions: list[str], /) -> Sequence[Logged]:
        raise BadRequest("no predictions are logged (--log-predictions); send the row itself")

    def record(self, *_: Any) -> None:
        """Nothing was found, so nothing comes here."""

    def forget(self, *_: Any) -> None:
        """Nothing was recorded."""
