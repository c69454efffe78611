"""`softwood train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from softwood.bundle import check_destination
from softwood.cli.layout import aligned, validation_line
from softwood.cli.options import given, options_from
from softwood.cli.reading import PATH, note, taken
from softwood.display import plain
from softwood.errors import quoted
from softwood.files.options import FileOptions, Roles
from softwood.files.prediction import read_known
from softwood.files.training import Training, read_training
from softwood_training import require_extra
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.forest.settings import ForestSettings
from softwood_training.progress import TerminalProgress

# Whatever loads torch is imported on use, so that `softwood --help` works without it.
if TYPE_CHECKING:
    from softwood_training.ranks import Ranks

_LISTED = 60  # columns; past this many, those with nothing to remark on are only counted


@click.command()
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, help="The model's folder; it gains a version.")
@click.option("--model", "kind", type=click.Choice(["forest", "boundary"]), default="forest")
@click.option("--validation", type=PATH, help="Choose settings on this file's rows.")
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
    """Train a model on one or more DATA files. Start it with torchrun to use several processes."""
    require_extra("softwood train")
    from softwood_training.ranks import launched

    with launched(flags["device"] or "cpu") as ranks:
        if ranks.number == 0:
            _lead(ranks, **flags)
        else:
            ranks.follow()


def _lead(
    ranks: "Ranks",
    data: tuple[Path, ...],
    out: Path,
    kind: str,
    validation: Path | None,
    resume: bool,
    checkpoint_every: float,
    **flags: Any,
) -> None:
    from softwood_training.checkpoints import SavedCheckpoints
    from softwood_training.loops import Run

    options, roles = taken(FileOptions, flags), taken(Roles, flags)
    settings = (ForestSettings if kind == "forest" else BoundarySettings).checked(**given(flags))
    check_destination(out)
    training = read_training(data, options, roles, note)
    rows = training.data
    click.echo(_account(training, inferred=roles.task is None), err=True)
    held = None
    if validation is not None:
        held = read_known(validation, rows.schema, rows.outcome, options, note, training.weight)

    checkpoints = SavedCheckpoints(out, checkpoint_every, [rows, held], settings, ranks.count, note)
    checkpoints.open(resume)
    if ranks.count > 1:
        note(f"Training on {ranks.count} ranks.")
    run = Run(ranks, checkpoints)
    if isinstance(settings, ForestSettings):
        from softwood_training.forest.training import train_forest

        bundle = train_forest(rows, held, settings, TerminalProgress(), run)
    else:
        from softwood_training.boundary.training import train_boundary

        bundle = train_boundary(rows, held, settings, TerminalProgress(), run)
    saved = bundle.save(out)
    checkpoints.remove()
    click.echo(validation_line(bundle.scores))
    click.echo(f"Saved {saved}")


def _account(training: Training, inferred: bool) -> str:
    """How the files were read, for the user to check before training goes on."""
    data = training.data
    outcome, image = data.outcome, data.schema.image
    targets = plain(", ".join(outcome.targets))
    task = f"Task: {outcome.task} of {targets}"
    task += f", {len(outcome.classes)} classes" if outcome.classes else ""
    task += " (inferred; --task overrules it)." if inferred else "."
    if outcome.classes and len(lone := np.flatnonzero(np.bincount(data.labels) == 1)):
        # Often a typo, or a row of totals.
        names = ", ".join(quoted(outcome.classes[each]) for each in lone[:5])
        task += f"\nClasses with only one row: {names}{', ...' if len(lone) > 5 else ''}."
    if image:
        return f"Read {len(data):,} images of {' x '.join(map(str, image.shape))} pixels.\n{task}"

    gaps = iter(np.isnan(data.values).sum(axis=0).tolist())
    listed = []
    for each in training.guesses:
        column = each.column
        if each.ignored:
            listed.append((column.name, "ignored", "", each.ignored))
            continue
        remarks = [
            f"{len(column.categories):,} values" if column.type == "category" else "",
            "decimal commas" if column.decimal == "," else "",
            column.date_format,
            each.remark,
        ]
        listed.append(
            (column.name, column.type, f"{next(gaps):,}", "; ".join(filter(None, remarks)))
        )
    plain_numbers = [row for row in listed if row[1:] == ("number", "0", "")]
    if len(listed) > _LISTED and plain_numbers:
        listed = [row for row in listed if row[1:] != ("number", "0", "")]
        listed.append((f"({len(plain_numbers):,} columns)", "number", "0", ""))
    table = aligned([("column", "read as", "missing", ""), *listed])
    return f"Read {len(data):,} rows.\n\n{table}\n\n{task}"
