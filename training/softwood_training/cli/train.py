"""`softwood train`, and its account of how the files were read."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from softwood.bundle import check_destination
from softwood.cli.options import PATH, given, note, options_from, save_version, taken
from softwood.data.cells import MISSING_WORDS
from softwood.data.dataset import Dataset
from softwood.data.files.options import FileOptions, Roles
from softwood.data.files.reading import read_known
from softwood.display import aligned, plain, validation_line
from softwood.errors import SettingError, listed, quoted
from softwood.recipe import RecordedFile
from softwood.versions import MANIFEST
from softwood_training import require_extra
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.data.leaks import leak_warnings
from softwood_training.data.reading import Training
from softwood_training.forest.settings import ForestSettings
from softwood_training.recipes import trained
from softwood_training.running.progress import TerminalProgress

# Whatever loads torch is imported on use, so that `softwood --help` works without it.
if TYPE_CHECKING:
    from softwood_training.running.ranks import Ranks

_SETTINGS: dict[str, Any] = {"forest": ForestSettings, "boundary": BoundarySettings}
_LISTED = 60  # columns; past this many, those with nothing to remark on are only counted


@click.command()
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, help="The model's folder; it gains a version.")
@click.option("--model", "kind", type=click.Choice(list(_SETTINGS)), default="forest")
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
            ranks.serve_tasks()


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
    from softwood_training.data.large import read_together
    from softwood_training.running.checkpoints import SavedCheckpoints
    from softwood_training.running.runner import Runner

    options, roles = taken(FileOptions, flags), taken(Roles, flags)
    settings = _SETTINGS[kind].checked(**given(flags))
    if exposure := flags["exposure"]:
        roles = replace(roles, numeric=(*roles.numeric, exposure))
    if kind == "forest" and (exposure or settings.interval or settings.loss):
        roles = replace(roles, task=roles.task or "regression")  # or counts would be classes
    _check_out(out)
    whole = settings.needs_all_rows
    training, ranks = read_together(data, options, roles, ranks, whole=whole, exposure=exposure)
    rows = training.data
    click.echo(_account(training, ranks.rows_on_disk), err=True)
    held, recipe = None, training.recipe
    if validation is not None:
        held = read_known(
            validation, rows.schema, rows.target_schema, options, note, recipe.role("weight")
        )
        recipe = recipe.changed(validation=RecordedFile.of(validation, len(held)))

    checkpoints = SavedCheckpoints(out, checkpoint_every, [rows, held], settings, ranks, note)
    checkpoints.open(resume)
    if ranks.count > 1:
        note(f"Training on {ranks.count} ranks.")
    bundle = trained(rows, held, settings, recipe, TerminalProgress(), Runner(ranks, checkpoints))
    click.echo(validation_line(bundle.scores))
    save_version(bundle, out, stage)
    checkpoints.remove()


def _check_out(out: Path) -> None:
    check_destination(out)
    others = (each for each in out.glob(f"[!.]*/*/{MANIFEST}") if each.parent.name.isdecimal())
    if (other := next(others, None)) is not None:
        raise SettingError(
            f"{out} holds other models, such as {other.parts[-3]}; give this one a name, as in "
            f"--out {out / 'NAME'}"
        )


def _account(training: Training, rows_on_disk: int = 0) -> str:
    """How the files were read, for the user to check before training goes on."""
    data = training.data
    task = _task(data, inferred="task" not in training.recipe.roles)
    if data.schema.pictures:
        shape = " x ".join(map(str, data.schema.codecs[0].shape))
        read = f"images of {shape} pixels" if shape else "photos"
        return f"Read {len(data):,} {read}.\n{task}"
    leaks = [f"\nWarning: {each} with --ignore." for each in leak_warnings(data)]
    columns = _columns(training) + _markers_in_doubt(data)
    read = f"Read {len(data) + rows_on_disk:,} rows."
    if rows_on_disk:
        read += f" Memory holds a sample of {len(data):,}, which the counts below are of."
    return f"{read}\n\n{columns}\n\n{task}{''.join(leaks)}"


def _task(data: Dataset, inferred: bool) -> str:
    target_schema = data.target_schema
    task = f"Task: {target_schema.task} of {plain(', '.join(target_schema.targets))}"
    task += f", {len(target_schema.classes)} classes" if target_schema.classes else ""
    task += " (inferred; --task overrules it)." if inferred else "."
    if target_schema.classes and len(lone := np.flatnonzero(np.bincount(data.labels) == 1)):
        names = [target_schema.classes[each] for each in lone]  # often typos
        task += f"\nClasses with only one row: {listed(names, 5)}."
    return task


def _markers_in_doubt(data: Dataset) -> str:
    """In a CSV file, NA may be a gap or North America."""
    columns: dict[str, list[str]] = {}
    for column in data.schema.columns:
        for word in column.missing if column.categories else ():
            if word.casefold() in MISSING_WORDS:
                columns.setdefault(word, []).append(column.name)
    return "".join(
        f"\n\n{quoted(word)} was read as missing in {listed(names, 5)}. "
        f"If it is a category, give --not-missing {quoted(word)}."
        for word, names in columns.items()
    )


def _columns(training: Training) -> str:
    schema, values = training.data.schema, training.data.values
    used = zip(schema.codecs, schema.slots, strict=True)
    lines = []
    for each in training.guesses:
        if each.ignored:
            lines.append((each.column.name, "ignored", "", each.reason))
            continue
        codec, slot = next(used)
        gaps = np.count_nonzero(np.isnan(values[:, slot.start]))
        remarks = "; ".join(filter(None, [codec.remark(), each.remark]))
        lines.append((each.column.name, each.column.type, f"{gaps:,}", remarks))
    plain_numbers = [row for row in lines if row[1:] == ("number", "0", "")]
    if len(lines) > _LISTED and plain_numbers:
        lines = [row for row in lines if row[1:] != ("number", "0", "")]
        lines.append((f"({len(plain_numbers):,} columns)", "number", "0", ""))
    return aligned([("column", "read as", "missing", ""), *lines])
