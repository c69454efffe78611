"""`softwood prune` and `softwood distil`, which make a model smaller."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from softwood import load
from softwood.bundle import Bundle, check_destination
from softwood.cli.options import PATH, note, options_from, save_version, taken
from softwood.data.dataset import Dataset
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import read_known
from softwood.display import SCORE_NAMES, aligned, percent, score_text
from softwood.errors import SettingError, UnsupportedError
from softwood.explain.summary import Rules
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.monitoring.scores import headline_scores
from softwood_training import require_extra
from softwood_training.data.splitting import hold_out
from softwood_training.running.progress import TerminalProgress

if TYPE_CHECKING:
    from softwood_training.forest.pruning import Size

_MAX_RULE_GATES = 255


@click.command()
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--out", required=True, type=PATH, help="The model's folder; it gains a version.")
@click.option("--keep", type=float, help="The share of the gates to keep: above 0, at most 1.")
@click.option(
    "--max-loss",
    type=float,
    help="Keep the fewest gates that add at most this to the error (0.01 is one point), "
    "or this share to the RMSE or the deviance.",
)
@click.option("--data", type=PATH, help="Fit what is kept again on these rows: the training file.")
@click.option("--validation", type=PATH, help="Score sizes on these rows, not on part of --data.")
@click.option("--weight", help="A column of row weights; by default, that of training.")
@options_from(FileOptions)
def prune(
    path: Path,
    out: Path,
    keep: float | None,
    max_loss: float | None,
    data: Path | None,
    validation: Path | None,
    weight: str | None,
    **flags: Any,
) -> None:
    """Write a smaller, faster forest that keeps the most important gates of MODEL."""
    require_extra("softwood prune")
    from softwood_training.forest.pruning import check_request, pruned
    from softwood_training.running.ranks import require_one_process

    require_one_process("softwood prune")
    bundle = Bundle.read(path)
    check_request(bundle, keep, max_loss, scored=bool(data or validation))
    check_destination(out)
    # Fitting the leaves again without the weights of training would shift every answer.
    weight = weight or bundle.recipe.role("weight")
    if (data or validation) and not weight and "sample_weight" in bundle.recipe.unrecorded:
        raise SettingError("the model was fitted with sample_weight: name their column, --weight")
    how = bundle.schema, bundle.target_schema, taken(FileOptions, flags), note, weight
    rows, held = (read_known(file, *how) if file else None for file in (data, validation))
    if rows is None and held is None:
        note("The leaves were not fitted again; --data usually wins back much of the accuracy.")
    small = pruned(bundle, keep, rows, held, max_loss or 0.0, TerminalProgress(), _show_sizes)
    gates = [len(each.arrays["left"]) for each in (small, bundle)]
    click.echo(f"Kept {gates[0]:,} of {gates[1]:,} gates.")
    save_version(small, out)


def _show_sizes(tried: list["Size"], chosen: "Size") -> None:
    table = [("kept", "gates", SCORE_NAMES[chosen.measure], "")]
    for size in tried:
        score = score_text(size.measure, size.loss)
        table.append((f"{size.fraction:.0%}", f"{size.gates:,}", score, "<" * (size is chosen)))
    click.echo(aligned(table))


@click.command()
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--data", required=True, type=PATH, help="Rows to imitate it on: the training file.")
@click.option("--out", required=True, type=PATH, help="The model's folder; it gains a version.")
@click.option(
    "--gates",
    type=click.IntRange(1, _MAX_RULE_GATES),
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
    from softwood_training.running.ranks import require_one_process
    from softwood_training.summary.distilling import distilled

    require_one_process("softwood distil")
    model, options = load(path), taken(FileOptions, flags)
    if not model.state.as_trained:
        raise UnsupportedError(
            f"{path} has saved lessons, which rules would lose; train with their rows first"
        )
    check_destination(out)
    rows = read_known(data, model.schema, model.target_schema, options, note)
    if validation:
        held = read_known(validation, model.schema, model.target_schema, options, note)
    else:
        rows, held = map(rows.take, hold_out(rows, 0.15, seed=0))
    bundle = distilled(model, rows, held, gates)
    small = open_bundle(bundle)
    click.echo(f"{Rules(small).text()}\n")
    if len(held):
        click.echo(_comparison(model, small, held))
        if not validation:
            note("If the original was trained on those rows, its score there is too good.")
    for setting, lost in [("monotone", "monotone guarantee"), ("interval", "intervals")]:
        if model.bundle.settings.get(setting):
            note(f"The rules do not keep the original's {lost}.")
    save_version(bundle, out)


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
