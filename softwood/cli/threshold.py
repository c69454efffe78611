"""`softwood threshold`: a classifier with a precision, or a forest with another threshold."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from softwood.bundle import Bundle, check_destination
from softwood.cli.options import PATH, flag, given, note, options_from, save_version, taken
from softwood.confidence import check_precision, with_precision
from softwood.data.dataset import Dataset
from softwood.data.files.options import FileOptions
from softwood.data.files.reading import read_known, read_labelled
from softwood.display import aligned, plain, share_text
from softwood.errors import DataError, SettingError, quoted
from softwood.forest.thresholds import cheapest, cost_curve, with_threshold
from softwood.loading import open_bundle
from softwood.monitoring.drift import trained_on
from softwood.monitoring.scores import decision_scores, validation_scores
from softwood.recipe import RecordedFile


@click.command()
@click.argument("path", metavar="MODEL", type=PATH)
@click.option("--out", required=True, type=PATH, help="The model's folder; it gains a version.")
@click.option("--precision", type=float, help="The share of confident answers that must be right.")
@click.option("--at", type=float, help="Predict the positive class from this probability up.")
@click.option("--data", type=PATH, help="Labelled rows that the model was not trained on.")
@click.option(
    "--costs",
    metavar="FP,FN",
    help="The costs of a false positive and a false negative, to be least on --data.",
)
@click.option("--positive", help="The class that the threshold is about; by default, the model's.")
@click.option("--weight", help="A column of row weights in --data.")
@options_from(FileOptions)
def threshold(
    path: Path,
    out: Path,
    precision: float | None,
    at: float | None,
    data: Path | None,
    costs: str | None,
    positive: str | None,
    weight: str | None,
    **flags: Any,
) -> None:
    """Write MODEL with a precision, or with another threshold. Nothing is trained.

    With --precision, any classifier's answers gain `confident`, calibrated on --data. The other
    options are for a forest of two classes. With --costs, it picks the threshold of least mean cost
    on --data, and the new version's scores are on those rows. With --at, the old validation error
    is dropped.
    """
    if [precision, at, costs].count(None) != 2 or (at is None) == (data is None):
        raise SettingError("give either --at P, or --data FILE with --costs FP,FN or --precision P")
    if precision is not None and data is not None:
        if unused := given({"positive": positive, "weight": weight}):
            raise SettingError(f"{flag(next(iter(unused)))} does not go with --precision")
        check_destination(out)
        options = taken(FileOptions, flags)
        save_version(_calibrated(Bundle.read(path), precision, data, options), out)
        return
    if data is None and (unused := given({"weight": weight, **flags})):
        raise SettingError(f"{flag(next(iter(unused)))} is for reading --data, which is not given")
    old = Bundle.read(path)
    bundle = with_threshold(old, 0.5 if at is None else at, positive)
    check_destination(out)
    if data is not None and costs is not None:
        fp, fn = read_costs(costs)
        options = taken(FileOptions, flags)
        rows = read_known(data, bundle.schema, bundle.target_schema, options, note, weight)
        bundle = _by_cost(old, bundle, rows, fp, fn)
    target_schema = bundle.target_schema
    click.echo(plain(f"Predicting {target_schema.positive} from {target_schema.threshold:.4g} up."))
    save_version(bundle, out)


def _calibrated(old: Bundle, precision: float, data: Path, options: FileOptions) -> Bundle:
    """Print what the precision comes to on the calibration rows."""
    model = open_bundle(old)
    check_precision(model, precision)
    rows = read_labelled(data, model.schema, model.target_schema, options, note)
    file = RecordedFile.of(data, len(rows))
    if file.checksum and file.checksum in [each.checksum for each in old.recipe.files]:
        raise DataError(f"the model was trained on {data}, so its answers there prove nothing")
    if (seen := trained_on(old, rows.values)) is not None and seen.mean() > 0.5:
        note("Most of --data was trained on, so the precision may not hold for new rows.")
    bundle = with_precision(model, precision, rows)
    answers = open_bundle(bundle).answer(rows.values)
    sure, right = np.asarray(answers.confident), np.asarray(answers.chosen == rows.labels)
    click.echo(
        f"{share_text(sure.mean())} of {len(rows):,} rows are confident, and "
        f"{share_text(right[sure].mean())} of those are right, against "
        f"{share_text(right.mean())} of all."
    )
    return replace(bundle, recipe=bundle.recipe.changed(calibration=file))


def read_costs(text: str) -> tuple[float, float]:
    try:
        fp, fn = map(float, text.split(","))
    except ValueError:
        fp = fn = math.nan
    if not (0 < fp < math.inf and 0 < fn < math.inf):
        raise SettingError(f"--costs wants two numbers above 0, such as 1,5, not {quoted(text)}")
    return fp, fn


def _by_cost(old: Bundle, bundle: Bundle, rows: Dataset, fp: float, fn: float) -> Bundle:
    """Print what the old and the cheapest threshold do. The new bundle's scores are on `rows`."""
    index = bundle.target_schema.positive_index
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    truth = rows.labels == index
    if not (weights @ truth and weights @ ~truth):
        raise DataError("--data needs rows of both classes, to weigh one mistake against the other")
    if (seen := trained_on(old, rows.values)) is not None and seen.mean() > 0.5:
        note("Most of --data was trained on, so these costs are too low; new rows choose better.")
    before = open_bundle(old).answer(rows.values)
    curve = cost_curve(before.outputs[:, index], truth, weights, fp, fn)
    bundle = with_threshold(bundle, float(curve[0][cheapest(*curve, fp, fn)]))
    chosen = bundle.target_schema.choose(before.outputs)

    table: list[tuple[str, ...]] = [("", "cost a row", "precision", "recall", "predicted positive")]
    for name, classes in [("before", before.chosen), ("now", chosen)]:
        cost, *shares = decision_scores(np.asarray(classes) == index, truth, weights, fp, fn)
        table.append((name, f"{cost:.4g}", *map(share_text, shares)))
    click.echo(aligned(table))
    rows = replace(rows, target_schema=bundle.target_schema)
    return replace(bundle, scores=validation_scores(rows, rows, before.outputs))
