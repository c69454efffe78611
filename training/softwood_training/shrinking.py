"""Pruning a model to a given size or to the least that scores well, from Python or a command."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.errors import DataError, SettingError
from softwood.loading import open_bundle
from softwood.model import Model
from softwood_training.data.frames import labelled_rows
from softwood_training.data.splitting import hold_out
from softwood_training.forest import pruning
from softwood_training.running.progress import Progress, python_progress
from softwood_training.settings import errors_with_parameters

_COMPARED = (1.0, 0.5, 0.25, 0.1)


@errors_with_parameters()
def prune(
    model: Model,
    keep: float | None = None,
    *,
    max_loss: float | None = None,
    data: Sequence[Any] | None = None,
    validation: Sequence[Any] | None = None,
) -> Model:
    """A smaller forest, as `softwood prune` makes it, of a loaded model or an estimator's `model_`.

    Give `keep`, a share of the gates, or `max_loss`. What is kept is fitted again on `data` and
    scored on `validation`, without which `max_loss` is measured on rows that flatter large sizes.
    Each is `(X, y)` or `(X, y, sample_weight)`.
    """
    if not isinstance(model, Model):
        raise SettingError("prune takes a loaded model, or the `model_` of a fitted estimator")
    bundle = model.snapshot()
    check_request(bundle, keep, max_loss, scored=data is not None or validation is not None)
    rows, held = (None if each is None else _rows(model, each) for each in (data, validation))
    return open_bundle(shrunk(bundle, keep, max_loss, rows, held, python_progress(None)))


def _rows(model: Model, given: Sequence[Any]) -> Dataset:
    rows, recipe = labelled_rows(model, given), model.bundle.recipe
    # Fitting the leaves again without the weights of training would shift every answer.
    if rows.weights is None and (recipe.role("weight") or "sample_weight" in recipe.unrecorded):
        raise SettingError("the model was trained on weighted rows: give (X, y, sample_weight)")
    return rows.with_class_weights(recipe.settings.get("class_weight"), rows)


def check_request(bundle: Bundle, keep: float | None, max_loss: float | None, scored: bool) -> None:
    pruning.check_prunable(bundle)
    if (keep is None) == (max_loss is None):
        raise SettingError("give either --keep or --max-loss")
    if keep is not None and not 0 < keep <= 1:
        raise SettingError(f"--keep must be above 0 and at most 1, not {keep:g}")
    if max_loss is not None and not max_loss >= 0:
        raise SettingError(f"--max-loss must be 0 or more, not {max_loss:g}")
    if max_loss is not None and not scored:
        raise SettingError("--max-loss needs rows to measure the loss on: give --data")


def shrunk(
    bundle: Bundle,
    keep: float | None,
    max_loss: float | None,
    rows: Dataset | None,
    held: Dataset | None,
    progress: Progress,
    show: Callable[[list[pruning.Size], pruning.Size], None] | None = None,
) -> Bundle:
    """The forest of the size that was asked for. `show` gets its score beside other sizes'."""
    recipe = bundle.recipe.changed(unrecorded=(*bundle.recipe.unrecorded, "prune"))
    bundle, fitted = replace(bundle, recipe=recipe), rows
    if held is None and rows is not None and (show or keep is None):
        fitted, held = map(rows.take, hold_out(rows, 0.2, seed=0))
        if not len(held):
            raise DataError("--data has too few rows to hold any out; give --validation too")
        progress.note(
            "Scoring on a fifth of --data. If the model was trained on those rows, large sizes "
            "look better than they are; --validation gives a fair comparison."
        )
    if held is None:
        return pruning.prune(bundle, keep or 1.0, rows)
    fractions = pruning.FRACTIONS if keep is None else [*(_COMPARED if show else ()), keep]
    tried = pruning.sizes(bundle, list(fractions), fitted, held, progress)
    if keep is None:
        chosen = pruning.smallest_within(tried, max_loss or 0.0)
    else:
        chosen = next(size for size in tried if size.fraction == keep)
    if show:
        show(tried, chosen)
    if fitted is rows:
        return pruning.completed(chosen.bundle, rows, held)
    # Fitted on all the rows, and without scores: those rows may have trained the gates.
    return pruning.prune(bundle, chosen.fraction, rows)
