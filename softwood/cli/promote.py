"""`softwood promote`."""

from pathlib import Path
from typing import Any

import click

from softwood import load, versions
from softwood.cli.compare import compared, comparison_text, file_comparing_options, worse_text
from softwood.cli.options import given
from softwood.cli.reading import PATH
from softwood.errors import BundleError, DataError, SettingError
from softwood.model import Model
from softwood.monitoring.comparing import FEWEST_ROWS, title


@click.command()
@click.argument("path", metavar="MODEL/N", type=PATH)
@click.option("--data", type=PATH, help="Refuse a version that is clearly worse on these rows.")
@file_comparing_options
def promote(path: Path, data: Path | None, slack: float, **flags: Any) -> None:
    """Make version N of MODEL the one that serves. An earlier N is a rollback.

    Nothing is deleted: newer versions become staged, and can be promoted again.
    """
    if data is None and given({"url": flags["url"], "weight": flags["weight"]}):
        raise SettingError("--from and --weight say how to compare, which needs --data")
    folder = _numbered(path)
    candidate = load(folder)  # a damaged version must not be chosen
    name, serving = title(candidate), data and _serving(folder.parent)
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
    if newer:
        click.echo(f"Staged, and kept: version {', '.join(map(str, newer))}.")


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
