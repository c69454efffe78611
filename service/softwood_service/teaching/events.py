"""The events that the log holds as JSON, by the name that they are stored under.

To add one, write its dataclass in `softwood.lessons` and name it here. Replicas, restarts and new
versions then apply it. It must give the same model before a lesson as after it, since a replay
saves the lessons up. Teaching and deleting are apart, since they also write and erase examples.
"""

from dataclasses import fields
from typing import Any

from softwood.lessons.events import Event, Rename, Restore, Retire
from softwood_service.teaching.errors import StoreRefused

KINDS: dict[str, Any] = {"rename": Rename, "retire": Retire, "restore": Restore}


def encoded(event: Any) -> tuple[str, dict[str, Any]]:
    [kind] = [name for name, each in KINDS.items() if each is type(event)]
    return kind, {field.name: getattr(event, field.name) for field in fields(event)}


def decoded(kind: str, body: dict[str, Any]) -> Event:
    if kind not in KINDS:
        raise StoreRefused(f"the example store holds an unknown event, {kind!r}: upgrade softwood")
    event: Event = KINDS[kind](**body)
    return event
