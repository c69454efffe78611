"""The command `promote`. It is apart from `serve`, whose workers need not load its file readers."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from softwood import load, versions
from softwood.cli.compare import compared, comparison_text, file_comparing_options
from softwood.cli.options import PATH, note
from softwood.compatibility import changes, task_change
from softwood.errors import BundleError, DataError, SettingError
from softwood.model import Model
from softwood.monitoring.comparison import title
from softwood.monitoring.judgement import judge
from softwood_service.cli import STATE
from softwood_service.errors import Unavailable


@click.command()
@click.argument("path", metavar="MODEL/N", type=PATH)
@STATE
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
        comparison = compared([serving, candidate], data, **flags)
        click.echo(comparison_text(comparison, title(serving), name, slack) + "\n")
        stays = f"{name} was not promoted, and {title(serving)} still serves"
        if (judgement := judge(comparison, slack)).refuses:
            raise DataError(f"{stays}: {judgement.reason}")
    elif data:
        click.echo("No other version serves, so there is nothing to compare with.")
    newer = versions.promote(folder)
    click.echo(f"Promoted {name}: it now serves.")
    if serving and (reasons := changes(serving.bundle, candidate.bundle)):
        note(f"Unlike {title(serving)}, {'; '.join(reasons)}.")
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
