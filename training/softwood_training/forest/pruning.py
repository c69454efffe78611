"""A smaller forest: its most important gates, fitted again if there are rows.

The pruned forest is first distilled from the whole one, which is smoother than the labels and can
also be asked about points between the rows. That wins accuracy back without overfitting.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
from softwood.errors import DataError, SettingError, UnsupportedError
from softwood.forest.graphs import ForestGraphs, Link, trees_of
from softwood.forest.statistics import with_statistics
from softwood.forest.summary import is_distilled
from softwood.forest.wavelets import most_important
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.monitoring.drift import PREFIX
from softwood.runtime import available_threads
from softwood_training.data.frames import labelled_rows
from softwood_training.data.splitting import hold_out
from softwood_training.finishing import finished
from softwood_training.forest import surgery
from softwood_training.forest.bundling import forest_of, inputs_of, with_forest
from softwood_training.forest.checks import usable
from softwood_training.forest.losses import Loss, Objective, fitted_loss
from softwood_training.forest.module import SoftForest
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.forest.optim.solver import solve_leaves
from softwood_training.forest.settings import ForestSettings
from softwood_training.running.devices import denormals_flushed
from softwood_training.running.progress import SILENT, Progress, python_progress
from softwood_training.running.runner import learning_rate_factor
from softwood_training.settings import errors_with_parameters

FRACTIONS = (1.0, 0.7, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05, 0.02)
"""The sizes that are tried, as shares of the gates."""
_COMPARED = (1.0, 0.5, 0.25, 0.1)  # the sizes that are shown beside one that was asked for
_FITTED_ROWS = 200_000  # the most that a pruned forest is fitted on, which bounds the memory
_BATCH = 256
_MIN_STEPS, _MAX_STEPS = 100, 1500
_RATE = 0.06
_MIXUP = 0.25  # how far a point may lie from its row, on the way to another
_BY_GATE = ("share", "gate_offsets", "gate_importance")


class Size(NamedTuple):
    """One pruned forest, and its score on validation rows, which has the name `measure`."""

    fraction: float
    gates: int
    bundle: Bundle
    measure: str
    loss: float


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
    rows, held = (None if xy is None else labelled_rows(model, xy) for xy in (data, validation))
    # Fitting the leaves again without the weights of training would shift every answer.
    weighted = bundle.recipe.role("weight") or "sample_weight" in bundle.recipe.unrecorded
    if weighted and any(each and each.weights is None for each in (rows, held)):
        raise SettingError("the model was trained on weighted rows: give (X, y, sample_weight)")
    return open_bundle(pruned(bundle, keep, rows, held, max_loss or 0.0, python_progress(None)))


def check_request(bundle: Bundle, keep: float | None, max_loss: float | None, scored: bool) -> None:
    if bundle.kind != "forest":
        raise UnsupportedError("only a forest can be pruned, and this is a boundary model")
    if is_distilled(bundle):
        raise UnsupportedError("a distilled model is made smaller by softwood distil --gates N")
    if "lessons" in bundle.arrays:
        raise UnsupportedError(
            "this forest holds lessons, which pruning would lose with the gates that place them: "
            "prune the version from before them, and teach the result"
        )
    if (keep is None) == (max_loss is None):
        raise SettingError("give either --keep or --max-loss")
    if keep is not None and not 0 < keep <= 1:
        raise SettingError(f"--keep must be above 0 and at most 1, not {keep:g}")
    if max_loss is not None and not max_loss >= 0:
        raise SettingError(f"--max-loss must be 0 or more, not {max_loss:g}")
    if max_loss is not None and not scored:
        raise SettingError("--max-loss needs rows to measure the loss on: give --data")


def pruned(
    bundle: Bundle,
    keep: float | None,
    rows: Dataset | None = None,
    held: Dataset | None = None,
    max_loss: float = 0.0,
    progress: Progress = SILENT,
    show: Callable[[list[Size], Size], None] | None = None,
) -> Bundle:
    """Keep this share of the gates, or else the fewest that add at most `max_loss` on `held`.

    That is an error rate, or for regression a share of the loss. `show` gets the sizes that were
    tried, and the chosen one. The result has scores only if `held` is given.
    """
    recipe = bundle.recipe.changed(unrecorded=(*bundle.recipe.unrecorded, "prune"))
    bundle, class_weight = replace(bundle, recipe=recipe), recipe.settings.get("class_weight")
    rows, held = (
        None if each is None else _usable(bundle, each.with_class_weights(class_weight, each))
        for each in (rows, held)
    )
    fitted, scored = rows, held
    if held is None and rows is not None and (show or keep is None):
        fitted, scored = map(rows.take, hold_out(rows, 0.2, seed=0))
        if not scored:
            raise DataError("--data has too few rows to hold any out; give --validation too")
        progress.note(
            "Scoring on a fifth of --data. If the model was trained on those rows, large sizes "
            "look better than they are; --validation gives a fair comparison."
        )
    if scored:
        fractions = FRACTIONS if keep is None else [*(_COMPARED if show else ()), keep]
        tried = sizes(bundle, fractions, fitted, scored, progress)
        allowed = tried[0].loss + max_loss * (1 if bundle.target_schema.classes else tried[0].loss)
        *_, chosen = (at for at in tried if (at.fraction == keep if keep else at.loss <= allowed))
        keep = chosen.fraction
        if show:
            show(tried, chosen)
    small = chosen.bundle if held else _cut(bundle, keep or 1.0, rows)
    if rows is None:
        return small
    # A forest from before lessons stored no rows, and is not to begin now.
    small = replace(small, settings={"examples": False, **small.settings})
    held = held or rows.take(slice(0))
    return finished(small, replace(rows, schema=small.schema), held, _answers(small, held))


def sizes(
    bundle: Bundle,
    fractions: Iterable[float],
    rows: Dataset | None,
    held: Dataset,
    progress: Progress = SILENT,
) -> list[Size]:
    """The forest at each size, largest first, fitted again on any `rows` and scored on `held`."""
    counts, held = {_kept(bundle, each).sum(): each for each in fractions}, _usable(bundle, held)
    loss, tried = _loss_of(bundle, rows or held), []
    for count in progress.track(sorted(counts, reverse=True), "Trying sizes"):
        small = _cut(bundle, counts[count], rows)
        scores = loss.scores(rows or held, held, _answers(small, held))
        name = next(name for name in ("error", "deviance", "rmse") if name in scores)
        gates = trees_of(small).gates
        tried.append(Size(counts[count], gates, replace(small, scores=scores), name, scores[name]))
    return tried


def _cut(bundle: Bundle, fraction: float, rows: Dataset | None) -> Bundle:
    """This share of the gates. It has no scores, since the old ones no longer hold."""
    keep, whole = _kept(bundle, fraction), forest_of(bundle)
    forest = surgery.pruned(whole, keep, bundle.arrays["share"])
    if rows is not None and not keep.all():
        rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:_FITTED_ROWS])
        inputs, loss = torch.tensor(inputs_of(bundle, rows.values)), _loss_of(bundle, rows)
        objective, monotone = Objective.of(loss, rows), Monotone.of(bundle, forest)
        with surgery.standardised(forest, loss), surgery.standardised(whole, loss):
            _distil(forest, whole.requires_grad_(False), inputs, objective, monotone)
            solve_leaves(forest, inputs.__getitem__, objective, monotone=monotone)
    settings = {**bundle.settings, "kept": bundle.settings.get("kept", 1.0) * fraction}
    details: dict[str, Any] = dict(bundle.details) | {"approximation": [], "smoothness": None}
    small = with_forest(replace(bundle, scores={}, settings=settings, details=details), forest)
    if rows is not None:
        return with_statistics(small, rows)
    # The same rows reach the gates that stay, and these keep their averaged values, so what
    # was measured of them still holds. The columns' importance is that of the whole forest.
    old = whole.trees.pruned(keep)[1][: forest.trees.gates]
    carried = {name: bundle.arrays[name][old] for name in _BY_GATE if name in bundle.arrays}
    carried["column_importance"] = bundle.arrays["column_importance"]
    carried |= {name: each for name, each in bundle.arrays.items() if name.startswith(PREFIX)}
    return replace(small, arrays={**small.arrays, **carried})


@denormals_flushed()
@torch.enable_grad()
def _distil(
    small: SoftForest,
    whole: SoftForest,
    inputs: Tensor,
    objective: Objective,
    monotone: Monotone | None,
) -> None:
    """Move the gates and the leaves' constants of `small`, in place. A weight of 0 stays so."""
    steps = int(np.clip(len(inputs) // 8, _MIN_STEPS, _MAX_STEPS))
    optimiser = torch.optim.Adam(small.gates.parameters(), _RATE, betas=(0.9, 0.99))
    leaf_rate = _RATE * 4 / len(small.trees.roots)
    optimiser.add_param_group({"params": small.leaves.value, "lr": leaf_rate})
    schedule = LambdaLR(optimiser, lambda step: learning_rate_factor(step, steps))
    used, random = small.gates.weight != 0, torch.Generator().manual_seed(0)
    small.gates.weight.register_hook(used.mul)  # so that gates stay as short to read as they were
    for _ in range(steps):
        own, other = torch.randint(len(inputs), (2, _BATCH), generator=random).numpy()
        along = _MIXUP * torch.rand(_BATCH, 1, generator=random) ** 2
        points = inputs[own].lerp(inputs[other], along)
        given, wanted = small(points).T, whole(points).T
        # The difference of the loss's gradients is that of the divergence between the two forests.
        ours, theirs = (objective.gradient(each.detach().numpy(), own) for each in (given, wanted))
        small.zero_grad()
        given.backward(torch.from_numpy(ours - theirs))
        optimiser.step()
        schedule.step()
        if monotone:
            monotone.project(small)


def _answers(bundle: Bundle, data: Dataset) -> Floats:
    return ForestGraphs(bundle, Encoder(bundle.schema), available_threads()).run(data.values)


def _settings_of(bundle: Bundle) -> ForestSettings:
    names = {each.name for each in fields(ForestSettings)} & bundle.settings.keys()
    return ForestSettings(**{name: bundle.settings[name] for name in names})


def _usable(bundle: Bundle, data: Dataset) -> Dataset:
    return usable(replace(data, target_schema=bundle.target_schema), _settings_of(bundle))


def _loss_of(bundle: Bundle, data: Dataset) -> Loss:
    """The loss that the forest was trained with."""
    return replace(fitted_loss(data, _settings_of(bundle)), link=Link.of(bundle))


def _kept(bundle: Bundle, fraction: float) -> Array:
    """(gates,) bool; at least one is kept."""
    return most_important(trees_of(bundle), bundle.arrays["gate_importance"], fraction)
