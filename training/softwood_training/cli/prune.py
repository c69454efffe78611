"""`softwood prune` and `softwood distil`, which make a model smaller."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from softwood import load
from softwood.bundle import Bundle, check_destination
from softwood.cli.layout import SCORE_NAMES, aligned, score_text
from softwood.cli.options import PATH, note, options_from, save_version, taken
from softwood.data.dataset import Dataset
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import read_known
from softwood.display import percent
from softwood.errors import DataError, SettingError, UnsupportedError
from softwood.explain.summary import Rules
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.monitoring.scores import headline_scores
from softwood_training import require_extra
from softwood_training.data.splitting import hold_out
from softwood_training.running.progress import TerminalProgress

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
    from softwood_training.forest import pruning
    from softwood_training.running.ranks import require_one_process

    require_one_process("softwood prune")
    _check(keep, max_loss, scored=bool(data or validation))
    bundle = Bundle.read(path)
    if bundle.kind != "forest":
        raise UnsupportedError(f"only a forest can be pruned, and {path} is a boundary model")
    pruning.check_prunable(bundle)
    check_destination(out)
    options = taken(FileOptions, flags)
    rows, held = (
        _as_weighted(file, bundle, weight, options) if file else None for file in (data, validation)
    )
    if rows is None and held is None:
        note("The leaves were not fitted again; --data usually wins back much of the accuracy.")
        small = pruning.prune(bundle, keep or 1.0)
    else:
        small = _size_chosen(bundle, keep, max_loss or 0.0, rows, held)
    gates = [len(each.arrays["left"]) for each in (small, bundle)]
    click.echo(f"Kept {gates[0]:,} of {gates[1]:,} gates.")
    recipe = bundle.recipe.changed(unrecorded=(*bundle.recipe.unrecorded, "prune"))
    save_version(replace(small, recipe=recipe), out)


def _as_weighted(path: Path, bundle: Bundle, weight: str | None, options: FileOptions) -> Dataset:
    """Fitting the leaves again without the weights of training would shift every answer."""
    recipe = bundle.recipe
    if (weight := weight or recipe.role("weight")) is None and "sample_weight" in recipe.unrecorded:
        raise SettingError("the model was fitted with sample_weight: name their column, --weight")
    rows = read_known(path, bundle.schema, bundle.target_schema, options, note, weight)
    return rows.with_class_weights(recipe.settings.get("class_weight"), rows)


def _check(keep: float | None, max_loss: float | None, scored: bool) -> None:
    if (keep is None) == (max_loss is None):
        raise SettingError("give either --keep FRACTION or --max-loss LOSS")
    if keep is not None and not 0 < keep <= 1:
        raise SettingError(f"--keep must be above 0 and at most 1, not {keep:g}")
    if max_loss is not None and not max_loss >= 0:
        raise SettingError(f"--max-loss must be 0 or more, not {max_loss:g}")
    if max_loss is not None and not scored:
        raise SettingError("--max-loss needs rows to measure the loss on: give --data")


def _size_chosen(
    bundle: Bundle, keep: float | None, max_loss: float, rows: Dataset | None, held: Dataset | None
) -> Bundle:
    """Print error against size, and return the forest of the size that was asked for."""
    from softwood_training.forest import pruning

    fitted = rows
    if held is None:
        assert rows is not None
        fitted, held = map(rows.take, hold_out(rows, 0.2, seed=0))
        if not len(held):
            raise DataError("--data has too few rows to hold any out; give --validation too")
        note(
            "Scoring on a fifth of --data. If the model was trained on those rows, large sizes "
            "look better than they are; --validation gives a fair comparison."
        )
    fractions = list(pruning.FRACTIONS) if keep is None else [1.0, 0.5, 0.25, 0.1, keep]
    tried = pruning.sizes(bundle, fractions, fitted, held, TerminalProgress())
    if keep is None:
        chosen = pruning.smallest_within(tried, max_loss)
    else:
        chosen = next(size for size in tried if size.fraction == keep)
    name = chosen.measure
    table = [
        (
            f"{each.fraction:.0%}",
            f"{each.gates:,}",
            score_text(name, each.loss),
            "<" * (each is chosen),
        )
        for each in tried
    ]
    click.echo(aligned([("kept", "gates", SCORE_NAMES[name], ""), *table]))
    if fitted is rows:
        return pruning.completed(chosen.bundle, rows, held)
    # Fitted on all the rows, and without scores: those rows may have trained the gates.
    return pruning.prune(bundle, chosen.fraction, rows)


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
