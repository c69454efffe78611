"""`softwood train`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from softwood.bundle import Bundle, check_destination
from softwood.cli.layout import validation_line
from softwood.cli.options import given, options_from
from softwood.cli.reading import PATH, note, taken
from softwood.dataset import Dataset
from softwood.errors import SettingError
from softwood.files.options import FileOptions, Roles
from softwood.files.plan import Training
from softwood.files.prediction import read_known
from softwood.versions import MANIFEST
from softwood_training import require_extra
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.commands.account import account
from softwood_training.forest.settings import ForestSettings
from softwood_training.progress import TerminalProgress
from softwood_training.settings import Settings

# Whatever loads torch is imported on use, so that `softwood --help` works without it.
if TYPE_CHECKING:
    from softwood_training.running.loops import Runner
    from softwood_training.running.ranks import Ranks


@click.command()
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, help="The model's folder; it gains a version.")
@click.option("--model", "kind", type=click.Choice(["forest", "boundary"]), default="forest")
@click.option("--validation", type=PATH, help="Choose settings on this file's rows.")
@click.option(
    "--stage",
    is_flag=True,
    help="The version answers only at /versions/N until `softwood promote`.",
)
@click.option("--resume", is_flag=True, help="Go on from this command's checkpoint, if it has one.")
@click.option(
    "--checkpoint-every",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How much work a kill may cost.",
)
@options_from(Roles, ForestSettings, BoundarySettings, FileOptions)
def train(**flags: Any) -> None:
    """Train a model on DATA: files, a folder of tables or pictures, or a pattern such as
    "parts/*.parquet". Start it with torchrun to use several processes.
    """
    require_extra("softwood train")
    from softwood_training.running.ranks import launched

    with launched(flags["device"] or "cpu") as ranks:
        if ranks.number == 0:
            _lead(ranks, **flags)
        else:
            ranks.work()


def _lead(
    ranks: "Ranks",
    data: tuple[Path, ...],
    out: Path,
    kind: str,
    validation: Path | None,
    stage: bool,
    resume: bool,
    checkpoint_every: float,
    **flags: Any,
) -> None:
    from softwood_training.boundary.training import keeps_any_row
    from softwood_training.large.reading import read_together
    from softwood_training.running.checkpoints import SavedCheckpoints
    from softwood_training.running.loops import Runner

    options, roles = taken(FileOptions, flags), taken(Roles, flags)
    settings = (ForestSettings if kind == "forest" else BoundarySettings).checked(**given(flags))
    _check_out(out)
    training, ranks = read_together(
        data,
        options,
        _implied(roles, settings),
        _encoder,
        ranks,
        whole=isinstance(settings, BoundarySettings) and keeps_any_row(settings),
        exposure=flags["exposure"],
    )
    rows = training.data
    click.echo(account(training, ranks.rows_on_disk), err=True)
    held = None
    if validation is not None:
        held = read_known(validation, rows.schema, rows.outcome, options, note, training.weight)

    checkpoints = SavedCheckpoints(out, checkpoint_every, [rows, held], settings, ranks, note)
    checkpoints.open(resume)
    if ranks.count > 1:
        note(f"Training on {ranks.count} ranks.")
    bundle = trained(training, held, settings, Runner(ranks, checkpoints))
    saved = bundle.save(out, staged=stage)
    checkpoints.remove()
    click.echo(validation_line(bundle.scores))
    click.echo(f"Saved {saved}")
    if stage:
        click.echo(f"It is staged: softwood promote {saved} makes it serve.")


def trained(
    training: Training, held: Dataset | None, settings: Settings, runner: "Runner | None" = None
) -> Bundle:
    """A model of the kind that `settings` are for, which records how its files were read."""
    if isinstance(settings, ForestSettings):
        from softwood_training.forest.training import train_forest

        bundle = train_forest(training.data, held, settings, TerminalProgress(), runner)
    else:
        from softwood_training.boundary.training import train_boundary

        assert isinstance(settings, BoundarySettings)
        bundle = train_boundary(training.data, held, settings, TerminalProgress(), runner)
    return replace(bundle, reading=training.reading)


def _implied(roles: Roles, settings: Settings) -> Roles:
    """Counts are no classes under a regression's settings, and an exposure is always read."""
    if not isinstance(settings, ForestSettings):
        return roles
    if settings.exposure:
        roles = replace(roles, numeric=(*roles.numeric, settings.exposure))
    regression = settings.exposure or settings.interval or settings.loss
    return replace(roles, task=roles.task or "regression") if regression else roles


def _check_out(out: Path) -> None:
    check_destination(out)
    others = (each for each in out.glob(f"[!.]*/*/{MANIFEST}") if each.parent.name.isdecimal())
    if (other := next(others, None)) is not None:
        raise SettingError(
            f"{out} holds other models, such as {other.parts[-3]}; give this one a name, as in "
            f"--out {out / 'NAME'}"
        )


def _encoder(name: str | None, kind: Any) -> Any:
    from softwood_training.encoders.fetching import prepare_encoder

    return prepare_encoder(name, kind, note)
