"""`softwood serve`. Light to import, because `softwood --help` loads every command.

`softwood compact`. Light to import, because `softwood --help` loads every command.
"""

from contextlib import closing
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from softwood.bundle import Bundle
from softwood.cli.options import flag, given, options_from
from softwood.errors import SettingError
from softwood.versions import MANIFEST
from softwood_service.errors import Unavailable
from softwood_service.settings import Settings


@click.command()
@click.argument(
    "models",
    metavar="DIR",
    envvar="SOFTWOOD_MODELS",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@options_from(Settings, envvar_prefix="SOFTWOOD_")
def serve(models: Path, **options: Any) -> None:
    """Serve every model in DIR/NAME/VERSION/ over HTTP.

    Keys come from the variables SOFTWOOD_READ_KEY (predict and explain), SOFTWOOD_TEACH_KEY (also
    examples) and SOFTWOOD_API_KEY (everything). Each takes a list, separated by commas.
    """
    if (models / MANIFEST).exists():
        raise SettingError(f"{models} is one version of a model; serve the folder that holds it")
    try:
        settings = Settings(models=models.absolute(), **given(options))
    except ValidationError as error:
        first = error.errors()[0]
        raise SettingError(f"{flag(str(first['loc'][0]))}: {first['msg']}") from None

    from softwood_service.server import run
    from softwood_service.store.location import check_state

    check_state(settings.state)
    run(settings)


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
    from softwood_service.served import list_models
    from softwood_service.store import examples as compaction
    from softwood_service.store.examples import Store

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
