"""A smaller forest: its most important gates, fitted again if there are rows.

The pruned forest is first distilled from the whole one, which is smoother than the labels and can
also be asked about points between the rows. That wins accuracy back without overfitting.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
import torch

from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.data.dataset import Dataset
from softwood.data.encoding import Encoder
from softwood.errors import UnsupportedError
from softwood.forest.graphs import ForestGraphs, Link, trees_of
from softwood.forest.statistics import with_statistics
from softwood.forest.summary import is_distilled
from softwood.forest.wavelets import most_important
from softwood.monitoring.drift import PREFIX
from softwood.runtime import available_threads
from softwood_training.finishing import finished
from softwood_training.forest import surgery
from softwood_training.forest.bundling import forest_of, inputs_of, with_forest
from softwood_training.forest.checks import usable
from softwood_training.forest.losses import Loss, Objective, fitted_loss
from softwood_training.forest.module import SoftForest
from softwood_training.forest.optim.monotone import Monotone
from softwood_training.forest.optim.solver import refit_leaves
from softwood_training.forest.settings import ForestSettings
from softwood_training.running.devices import denormals_flushed
from softwood_training.running.jobs import learning_rate_factor
from softwood_training.running.progress import Progress

_BATCH = 256
_MIN_STEPS, _MAX_STEPS = 100, 1500
_RATE = 0.06
_MIXUP = 0.25  # how far a point may lie from its row, on the way to another

FRACTIONS = (1.0, 0.7, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05, 0.02)
"""The sizes that are tried, as shares of the gates."""
_FITTED_ROWS = 200_000
"""A pruned forest is fitted on a sample of at most this many rows, which bounds the memory."""

_BY_GATE = ("share", "gate_offsets", "gate_importance")


@dataclass(frozen=True)
class Size:
    """One pruned forest, and how it scores on validation rows."""

    fraction: float
    gates: int
    bundle: Bundle

    @property
    def measure(self) -> str:
        """The name of the score that sizes are compared by."""
        return next(name for name in ("error", "deviance", "rmse") if name in self.bundle.scores)

    @property
    def loss(self) -> float:
        return self.bundle.scores[self.measure]


def prune(bundle: Bundle, fraction: float, data: Dataset | None = None) -> Bundle:
    """Keep this share of the gates. It has no scores, since the old ones no longer hold."""
    check_prunable(bundle)
    return completed(_pruned(bundle, fraction, data), data)


def completed(small: Bundle, data: Dataset | None, validation: Dataset | None = None) -> Bundle:
    """A pruned forest with what a trained one gains at the end, as far as there are rows for it."""
    if data is None:
        return small
    data = replace(_usable(small, data), schema=small.schema)
    held = data.take(slice(0)) if validation is None else _usable(small, validation)
    # A forest from before lessons stored no rows, and is not to begin now.
    small = replace(small, settings={"examples": False, **small.settings})
    return finished(small, data, held, _answers(small, held))


def _pruned(bundle: Bundle, fraction: float, data: Dataset | None) -> Bundle:
    data = None if data is None else _usable(bundle, data)
    keep = _kept(bundle, fraction)
    whole = forest_of(bundle)
    forest = surgery.pruned(whole, keep, bundle.arrays["share"])
    if data is not None and not keep.all():
        data = data.take(np.random.default_rng(0).permutation(len(data))[:_FITTED_ROWS])
        inputs = inputs_of(bundle, data.values)
        loss, monotone = _loss_of(bundle, data), Monotone.of(bundle, forest)
        _distil(forest, whole, inputs, loss, monotone)
        refit_leaves(forest, inputs, Objective.of(loss, data), monotone)
    kept = bundle.settings.get("kept", 1.0) * fraction
    small = with_forest(bundle, forest)
    small = replace(
        small,
        scores={},
        settings={**bundle.settings, "kept": kept},
        details={**small.details, "approximation": [], "smoothness": None},
    )
    if data is not None:
        return with_statistics(small, data)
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
    small: SoftForest, whole: SoftForest, inputs: Floats, loss: Loss, monotone: Monotone | None
) -> None:
    """Move the gates and leaves of `small`, in place. A weight that is 0 stays so."""
    rows, generator = torch.tensor(inputs), torch.Generator().manual_seed(0)
    with torch.no_grad():
        unit = loss.units(whole(rows[:2000]))
    steps = int(np.clip(len(rows) // 8, _MIN_STEPS, _MAX_STEPS))
    # Leaves are in the targets' units, so they step in those; their weights stay as they are.
    offsets = torch.zeros_like(small.leaves.value, requires_grad=True)
    start, leaf_step = small.leaves.value.detach(), unit * 4 / len(small.trees.roots)
    optimiser = torch.optim.Adam([*small.gates.parameters(), offsets], betas=(0.9, 0.99))
    used = small.gates.weight != 0
    for step in range(steps):
        own, other = rows[torch.randint(len(rows), (2, _BATCH), generator=generator)]
        points = own.lerp(other, _MIXUP * torch.rand(_BATCH, 1, generator=generator) ** 2)
        with torch.no_grad():
            wanted = whole(points)
        moved = {"leaves.value": start + offsets * leaf_step}
        given = torch.func.functional_call(small, moved, points)
        optimiser.zero_grad()
        loss.divergence(given / unit, wanted / unit).backward()
        assert small.gates.weight.grad is not None
        small.gates.weight.grad *= used  # so that gates stay as short to read as they were
        optimiser.param_groups[0]["lr"] = _RATE * learning_rate_factor(step, steps)
        optimiser.step()
        if monotone:
            monotone.project(small)
            offsets.data = (monotone.in_order(start + offsets.data * leaf_step) - start) / leaf_step
    small.leaves.value.data += offsets.detach() * leaf_step
    if monotone:
        monotone.project(small)


def sizes(
    bundle: Bundle,
    fractions: list[float],
    data: Dataset | None,
    validation: Dataset,
    progress: Progress,
) -> list[Size]:
    """The forest at each size, largest first: refitted on `data`, scored, but not `completed`."""
    counts = {int(_kept(bundle, each).sum()): each for each in fractions}
    validation = _usable(bundle, validation)
    trained = _usable(bundle, data or validation)
    loss, tried = _loss_of(bundle, trained), []
    for gates in progress.track(sorted(counts, reverse=True), "Trying sizes"):
        small = _pruned(bundle, counts[gates], data)
        scores = loss.scores(trained, validation, _answers(small, validation))
        tried.append(Size(counts[gates], len(small.arrays["left"]), replace(small, scores=scores)))
    return tried


def smallest_within(tried: list[Size], loss: float) -> Size:
    """`loss` is the error rate that may be added, or for regression a share of the first's loss."""
    whole = tried[0]
    allowed = whole.loss + (loss if whole.bundle.target_schema.classes else loss * whole.loss)
    return min((size for size in tried if size.loss <= allowed), key=lambda size: size.gates)


def _answers(bundle: Bundle, data: Dataset) -> Floats:
    return ForestGraphs(bundle, Encoder(bundle.schema), available_threads()).run(data.values)


def check_prunable(bundle: Bundle) -> None:
    if bundle.kind != "forest":
        raise UnsupportedError("only a forest can be pruned, and this is a boundary model")
    if is_distilled(bundle):
        raise UnsupportedError("a distilled model is made smaller by softwood distil --gates N")
    if "lessons" in bundle.arrays:
        raise UnsupportedError(
            "this forest holds lessons, which pruning would lose with the gates that place them: "
            "prune the version from before them, and teach the result"
        )


def _settings_of(bundle: Bundle) -> ForestSettings:
    names = {each.name for each in fields(ForestSettings)} & bundle.settings.keys()
    return ForestSettings(**{name: bundle.settings[name] for name in names})


def _usable(bundle: Bundle, data: Dataset) -> Dataset:
    return usable(replace(data, target_schema=bundle.target_schema), _settings_of(bundle))


def _loss_of(bundle: Bundle, data: Dataset) -> Loss:
    """The loss that the forest was trained with."""
    return fitted_loss(data, _settings_of(bundle)).with_link(Link.of(bundle))


def _kept(bundle: Bundle, fraction: float) -> Array:
    """(gates,) bool; at least one is kept."""
    return most_important(trees_of(bundle), bundle.arrays["gate_importance"], fraction)
