"""The commands `serve`, `key`, `compact` and `forget`.

They import the service only when they run, because `softwood --help` loads every command.
"""

import json
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from pydantic import ValidationError

from softwood import load
from softwood.cli.options import flag, given, options_from
from softwood.errors import SettingError, quoted
from softwood.versions import MANIFEST
from softwood_service.auth import KeyEntry, Level, key_digest
from softwood_service.errors import Unavailable
from softwood_service.settings import Settings

if TYPE_CHECKING:
    from softwood_service.store.store import Store

_MODELS = click.argument(
    "models",
    metavar="DIR",
    envvar="SOFTWOOD_MODELS",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
STATE = click.option("--state", envvar="SOFTWOOD_STATE", help="The example store, as for `serve`.")


@click.command()
@_MODELS
@options_from(Settings, envvar_prefix="SOFTWOOD_")
def serve(models: Path, **options: Any) -> None:
    """Serve every model in DIR/NAME/VERSION/ over HTTP.

    Keys come from --keys, and from the variables SOFTWOOD_READ_KEY (predict and explain),
    SOFTWOOD_TEACH_KEY (also examples) and SOFTWOOD_API_KEY (everything). A variable takes a list,
    separated by commas.
    """
    if (models / MANIFEST).exists():
        raise SettingError(f"{models} is one version of a model; serve the folder that holds it")
    try:
        settings = Settings(models=models.absolute(), **given(options))
    except ValidationError as error:
        first = error.errors()[0]
        raise SettingError(f"{flag(str(first['loc'][0]))}: {first['msg']}") from None

    from softwood_service.server import run
    from softwood_service.store.store import find_state

    run(replace(settings, state=find_state(settings.state, settings.models)))


@click.command()
@click.argument("name")
@click.option(
    "--role",
    required=True,
    type=click.Choice([level.name.lower() for level in Level]),
    help="read predicts and explains, teach also sees and changes examples, admin does everything.",
)
@click.option("--models", help="The only models that it sees, separated by commas.")
def key(name: str, role: Any, models: str | None) -> None:
    """Print a new key on the first line, and after it the entry for the file of `serve --keys`.

    The entry holds only a hash, so the key cannot be shown again.
    """
    secret = f"softwood_{secrets.token_hex(24)}"
    names = None if models is None else list(filter(None, map(str.strip, models.split(","))))
    try:
        hashed = key_digest(secret.encode()).hex()
        entry = KeyEntry(name=name, role=role, models=names, sha256=hashed)
    except ValidationError as error:
        first = error.errors()[0]
        raise SettingError(f"{first['loc'][0]}: {first['msg']}") from None
    click.echo(f"{secret}\n\n[[keys]]")
    for field, value in entry.model_dump(exclude_none=True).items():
        click.echo(f"{field} = {json.dumps(value, ensure_ascii=False)}")


@click.command()
@_MODELS
@STATE
def compact(models: Path, state: str | None) -> None:
    """Give back the example store's space: that of deleted examples, and of versions not in DIR.

    Such a version embeds its examples again if it returns. Servers may go on running, but teaching
    waits while the store is rewritten, and gets a 503 after 20 s. The rewriting needs free space of
    up to twice the store's final size.
    """
    from softwood_service.repository import list_models
    from softwood_service.store import upkeep
    from softwood_service.store.store import find_state

    record_keys = {
        name: {load(path, threads=1).record_key for path in paths.values()}
        for name, paths in list_models(models.absolute()).items()
    }
    with _existing_store(find_state(state, models)) as store:
        before = store.database.size()
        upkeep.compact(store, record_keys)
        after = store.database.size()
    click.echo(
        f"The example store took {before / 1e6:,.1f} MB, and now takes {after / 1e6:,.1f} MB."
    )


@click.command()
@click.argument("name")
@click.option(
    "--state",
    envvar="SOFTWOOD_STATE",
    default="softwood.db",
    show_default=True,
    help="The example store, which a server names in its log.",
)
def forget(name: str, state: str) -> None:
    """Erase all that the example store holds for the model NAME, even if the model is gone.

    That is its examples, deletes, renames, history, logged predictions and outcomes. Running
    servers follow, and the name starts again from revision 0. Bundles that were trained on its
    examples keep them.
    """
    from softwood_service.store import upkeep

    with _existing_store(state) as store:
        examples, predictions = upkeep.forget(store, name)
        others = ", ".join(map(quoted, sorted(store.heads())))
    click.echo(f"Erased {quoted(name)} (examples: {examples:,}, predictions: {predictions:,}).")
    if others and not (examples or predictions):
        click.echo(f"The store still holds {others}.")


@contextmanager
def _existing_store(state: str) -> Iterator["Store"]:
    from softwood_service.store.store import Store

    try:
        with closing(Store(state)) as store:
            if not store.exists():
                raise SettingError(f"there is no example store at {store.database.location}")
            yield store
    except Unavailable as error:
        raise click.ClickException(str(error)) from error
