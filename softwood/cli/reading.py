"""What the commands that take a model and a data file share."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click
import orjson

from softwood.cli.options import Command, given, options_from
from softwood.display import plain
from softwood.files.options import FileOptions

Options = TypeVar("Options", bound=Any)

PATH = click.Path(path_type=Path)


def model_and_data(command: Command) -> Command:
    """The arguments MODEL and DATA, and the flags that say how DATA is written."""
    decorators: list[Callable[[Command], Command]] = [
        options_from(FileOptions),
        click.argument("data", type=PATH),
        click.argument("path", metavar="MODEL", type=PATH),
    ]
    for decorate in decorators:
        command = decorate(command)
    return command


def taken(kind: type[Options], flags: dict[str, Any]) -> Options:
    """An options class, from those of the flags that are its fields. They leave `flags`."""
    options: Options = kind(**given({each.name: flags.pop(each.name) for each in fields(kind)}))
    return options


def note(text: str) -> None:
    click.echo(plain(text), err=True)


def echo_json(content: object) -> None:
    click.echo(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY))
