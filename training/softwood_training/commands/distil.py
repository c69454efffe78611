"""`softwood distil`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from softwood import load
from softwood.bundle import check_destination
from softwood.cli.layout import SCORE_NAMES, aligned, score_text
from softwood.cli.options import options_from
from softwood.cli.reading import PATH, note, taken
from softwood.dataset import Dataset
from softwood.display import percent
from softwood.errors import UnsupportedError
from softwood.files.options import FileOptions
from softwood.files.prediction import read_known
from softwood.loading import open_bundle
from softwood.metrics.scores import headline_scores
from softwood.model import Model
from softwood.summary.rules import Rules
from softwood_training import require_extra
from softwood_training.splitting import hold_out

MAX_GATES = 255


@click.command()
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--data", required=True, type=PATH, help="Rows to imitate it on: the training file.")
@click.option("--out", required=True, type=PATH, help="The model's folder; it gains a version.")
@click.option(
    "--gates",
    type=click.IntRange(1, MAX_GATES),
    default=15,
    show_default=True,
    help="The most conditions that the tree may have.",
)
@click.option("--validation", type=PATH, help="Score on these rows, not on part of --data.")
@options_from(FileOptions)
def distil(
    path: Path, data: Path, out: Path, gates: int, validation: Path | None, **flags: Any
) -> None:
    """Write a model that is one small tree of printed rules, and imitates MODEL."""
    require_extra("softwood distil")
    model, options = load(path), taken(FileOptions, flags)
    if not model.state.as_trained:
        raise UnsupportedError(
            f"{path} has saved lessons, which rules would lose; train with their rows first"
        )
    check_destination(out)
    rows = read_known(data, model.schema, model.outcome, options, note)
    if validation:
        held = read_known(validation, model.schema, model.outcome, options, note)
    else:
        rows, held = map(rows.take, hold_out(rows, 0.15, seed=0))
    from softwood_training.summary.distilling import distilled

    bundle = distilled(model, rows, held, gates)
    small = open_bundle(bundle)
    click.echo(f"{Rules(small).text()}\n")
    if len(held):
        click.echo(_comparison(model, small, held))
        if not validation:
            note("If the original was trained on those rows, its score there flatters it.")
    for setting, lost in [("monotone", "monotone guarantee"), ("interval", "intervals")]:
        if model.bundle.settings.get(setting):
            note(f"The rules do not keep the original's {lost}.")
    click.echo(f"Saved {bundle.save(out)}")


def _comparison(whole: Model, small: Model, held: Dataset) -> str:
    before, after = whole.answer(held.values), small.answer(held.values)
    name = "error" if whole.classes else "rmse"
    scores = [headline_scores(held, each.outputs, each.chosen)[name] for each in (before, after)]
    table = [
        (f"on {len(held):,} held-out rows", "original", "rules"),
        (SCORE_NAMES[name], *(score_text(name, each) for each in scores)),
    ]
    if whole.classes:
        table.append(("same answer", "", percent(float(np.mean(before.chosen == after.chosen)))))
    return aligned(table)
