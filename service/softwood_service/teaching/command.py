"""`softwood compact`. Light to import, because `softwood --help` loads every command."""

from contextlib import closing
from pathlib import Path

import click

from softwood.bundle import Bundle
from softwood.errors import SettingError
from softwood_service.errors import Unavailable
from softwood_service.settings import Settings


@click.command()
@click.argument(
    "models",
    metavar="DIR",
    envvar="SOFTWOOD_MODELS",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option(
    "--state",
    envvar="SOFTWOOD_STATE",
    default=Settings(Path()).state,
    show_default=True,
    help="The example store, as for `softwood serve`.",
)
def compact(models: Path, state: str) -> None:
    """Give back the example store's space: that of deleted examples, and of versions not in DIR.

    Servers may go on running, but teaching waits while the store is rewritten.
    """
    from softwood_service.models.catalog import list_models
    from softwood_service.teaching.store import compaction
    from softwood_service.teaching.store.store import Store

    bundles = {
        name: {Bundle.read(path).checksum for path in versions.values()}
        for name, versions in list_models(models.absolute()).items()
    }
    try:
        with closing(Store(state)) as store:
            if (database := store.existing()) is None:
                raise SettingError("there is no example store at --state")
            before, after = compaction.compact(database, bundles)
    except Unavailable as error:
        raise click.ClickException(str(error)) from error
    click.echo(
        f"The example store took {before / 1e6:,.1f} MB, and now takes {after / 1e6:,.1f} MB."
    )
