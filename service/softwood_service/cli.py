"""The commands `serve`, `promote`, `compact` and `forget`.

They import the service only when they run, because `softwood --help` loads every command.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource
from pydantic import ValidationError

from softwood import load, versions
from softwood.cli.compare import compared, comparison_text, file_comparing_options, worse_text
from softwood.cli.options import PATH, flag, given, note, options_from
from softwood.compatibility import changes, task_change
from softwood.errors import BundleError, DataError, SettingError, quoted
from softwood.model import Model
from softwood.monitoring.comparison import FEWEST_ROWS, title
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
_STATE = click.option("--state", envvar="SOFTWOOD_STATE", help="The example store, as for `serve`.")


@click.command()
@_MODELS
@options_from(Settings, envvar_prefix="SOFTWOOD_")
def serve(models: Path, **options: Any) -> None:
    """Serve every model in DIR/NAME/VERSION/ over HTTP.

    Keys come from the variables SOFTWOOD_READ_KEY (predict and explain), SOFTWOOD_TEACH_KEY (also
    examples) and SOFTWOOD_API_KEY (everything). Each takes a list, separated by commas.
    """
    if (models / versions.MANIFEST).exists():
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
@click.argument("path", metavar="MODEL/N", type=PATH)
@_STATE
@click.option("--data", type=PATH, help="Refuse a version that is clearly worse on these rows.")
@file_comparing_options
def promote(path: Path, state: str | None, data: Path | None, slack: float, **flags: Any) -> None:
    """Make version N of MODEL the one that serves. An earlier N is a rollback.

    Nothing is deleted: newer versions become staged, and can be promoted again. A version with
    another task or target is refused while the example store holds lessons under the model's name.
    """
    source = click.get_current_context().get_parameter_source
    if data is None and ParameterSource.COMMANDLINE in map(source, ["slack", *flags]):
        raise SettingError("a flag that says how to compare needs --data")
    folder = _numbered(path)
    candidate = load(folder)  # A damaged version must not be chosen.
    name, serving = title(candidate), _serving(folder.parent)
    if serving is None or task_change(serving.bundle, candidate.bundle):
        _check_lessons(folder.parent, candidate, state)
    if data and serving and serving.version != candidate.version:
        comparison = compared(serving, candidate, data, **flags)
        click.echo(comparison_text(comparison, title(serving), name, slack) + "\n")
        stays = f"{name} was not promoted, and {title(serving)} still serves"
        if worse := comparison.clearly_worse(slack):
            raise DataError(f"{stays}: {worse_text(worse)}, which is clearly worse")
        if comparison.rows < FEWEST_ROWS:
            raise DataError(f"{stays}: it takes {FEWEST_ROWS} unseen rows to tell them apart")
    elif data:
        click.echo("No other version serves, so there is nothing to compare with.")
    newer = versions.promote(folder)
    click.echo(f"Promoted {name}: it now serves.")
    if serving and (reasons := changes(serving.bundle, candidate.bundle)):
        note(f"Unlike {title(serving)}, {'; '.join(reasons)}.")
    if newer:
        click.echo(f"Staged, and kept: version {', '.join(map(str, newer))}.")


@click.command()
@_MODELS
@_STATE
def compact(models: Path, state: str | None) -> None:
    """Give back the example store's space: that of deleted examples, and of versions not in DIR.

    Such a version embeds its examples again if it returns. Servers may go on running, but teaching
    waits while the store is rewritten, and gets a 503 after 20 s. The rewriting needs free space of
    up to twice the store's final size.
    """
    from softwood_service.repository import list_models
    from softwood_service.store.store import find_state

    record_keys = {
        name: {load(path, threads=1).record_key for path in paths.values()}
        for name, paths in list_models(models.absolute()).items()
    }
    with _existing_store(find_state(state, models)) as store:
        before = store.database.size()
        store.compact(record_keys)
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

    That is its examples, deletes, class renames and logged predictions. Running servers follow, and
    the name starts again from revision 0. Bundles that were trained on its examples keep them.
    """
    with _existing_store(state) as store:
        examples, predictions = store.forget(name)
        others = ", ".join(map(quoted, sorted(store.heads())))
    click.echo(f"Erased {quoted(name)}: {examples:,} examples, {predictions:,} logged predictions.")
    if others and not (examples or predictions):
        click.echo(f"The store still holds {others}.")


def _numbered(path: Path) -> Path:
    folder = path.absolute()
    if folder.name in map(str, versions.versions(folder.parent)):
        return folder
    if inside := versions.versions(path):
        raise BundleError(f"name the version to promote, as in {path / str(inside[-1])}")
    known = ", ".join(map(str, versions.versions(folder.parent)))
    raise BundleError(f"there is no version at {path}" + (f"; choose from {known}" * bool(known)))


def _serving(folder: Path) -> Model | None:
    try:
        return load(folder)
    except BundleError:  # every version is staged or damaged
        return None


def _check_lessons(folder: Path, candidate: Model, state: str | None) -> None:
    """Refuse a version that servers would refuse, for the lessons that its name has."""
    from softwood_service.store.examples import Subject
    from softwood_service.store.store import Store, find_state

    subject = Subject(folder.name, candidate.task, candidate.target_schema.targets)
    try:
        with closing(Store(find_state(state, folder.parent))) as store, store.read(subject):
            pass
    except Unavailable as error:
        raise SettingError(f"{title(candidate)} was not promoted: {error}") from error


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
