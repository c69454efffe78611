"""The flags, arguments and output that commands share."""

import ast
import inspect
import math
import sys
import types
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import click
import orjson

from softwood.bundle import Bundle
from softwood.data.files.options import FileOptions
from softwood.display import plain

Command = TypeVar("Command", bound=Callable[..., Any])
Options = TypeVar("Options", bound=Any)

PATH = click.Path(path_type=Path)


class NumberRange(click.FloatRange):
    """click's own lets NaN through, which would then pass every check that it is compared in."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def descriptions(settings: type) -> dict[str, str]:
    """By name, the docstring under each of a dataclass's fields that has one."""
    found: dict[str, str] = {}
    for each in filter(is_dataclass, reversed(settings.__mro__)):
        for field, below in pairwise(_class_bodies(each.__module__)[each.__name__]):
            match field, below:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found


@cache
def _class_bodies(module: str) -> dict[str, list[ast.stmt]]:
    """Python keeps no docstring of a field, so those are read from the source."""
    parsed = ast.parse(inspect.getsource(sys.modules[module]))
    return {each.name: each.body for each in parsed.body if isinstance(each, ast.ClassDef)}


def options_from(*classes: type, envvar_prefix: str = "") -> Callable[[Command], Command]:
    """Add a flag for each field that has a docstring, which is the flag's help.

    A flag that is not given arrives as None, or as () if it can be repeated, so that the class
    keeps its default. Where classes share a field, the flag's help joins their descriptions.
    """
    found: dict[str, list[tuple[Any, str]]] = {}
    for each in classes:
        hints = get_type_hints(each)
        for name, text in descriptions(each).items():
            found.setdefault(name, []).append((hints[name], _help(text, getattr(each, name))))

    def decorate(command: Command) -> Command:
        for name, declared in reversed(found.items()):
            kinds = [member for kind, _ in declared for member in _members(kind)]
            switch = set(kinds) == {bool}
            names = flag(name) + (f"/--no-{flag(name)[2:]}" if switch else "")
            command = click.option(
                names,
                name,
                type=None if switch else _click_type(kinds),
                default=None,
                multiple=get_origin(kinds[0]) is tuple,
                envvar=f"{envvar_prefix}{name.upper()}" if envvar_prefix else None,
                show_envvar=bool(envvar_prefix),
                help=" ".join(dict.fromkeys(text for _, text in declared)),
            )(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user gave."""
    return {name: value for name, value in options.items() if value is not None and value != ()}


def _help(description: str, default: object) -> str:
    if isinstance(default, bool):
        default = "on" if default else "off"
    return description if default in (None, ()) else f"{description} [default: {default}]"


def _members(kind: Any) -> list[Any]:
    members = get_args(kind) if get_origin(kind) in (Union, types.UnionType) else [kind]
    return [member for member in members if member is not type(None)]


def _click_type(kinds: list[Any]) -> Any:
    if all(get_origin(kind) is Literal for kind in kinds):
        return click.Choice(list(dict.fromkeys(word for kind in kinds for word in get_args(kind))))
    return kinds[0] if set(kinds) in ({int}, {float}) else str


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator that applies these as if they were written one above another."""
    return lambda command: reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


model_and_data = stacked(
    click.argument("path", metavar="MODEL", type=PATH),
    click.argument("data", type=PATH),
    options_from(FileOptions),
)


def taken(kind: type[Options], flags: dict[str, Any]) -> Options:
    """Remove the fields of the options class `kind` from `flags`, and build it from them."""
    options: Options = kind(**given({each.name: flags.pop(each.name) for each in fields(kind)}))
    return options


def note(text: str) -> None:
    click.echo(plain(text), err=True)


def save_version(bundle: Bundle, folder: Path, stage: bool = False) -> Path:
    """Write the model's next version, and say where it is and whether it is staged."""
    path, changes = bundle.add_version(folder, stage)
    click.echo(f"Saved {path}")
    if changes:
        reasons = "; ".join(changes)
        click.echo(plain(f"It would change what existing requests or lessons mean: {reasons}."))
    if changes or stage:
        click.echo(f"It is staged: softwood promote {path} makes it serve.")
    return path


def echo_json(content: object) -> None:
    click.echo(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY))
