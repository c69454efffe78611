"""`softwood serve`. Light to import, because `softwood --help` loads every command."""

from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from softwood.cli.options import flag, given, options_from
from softwood.errors import SettingError
from softwood.versions import MANIFEST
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
    from softwood_service.teaching.store.location import check_state

    check_state(settings.state)
    run(settings)
