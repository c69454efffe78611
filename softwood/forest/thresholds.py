"""The threshold of a two-class forest: choosing it by cost, and changing it without training."""

from dataclasses import replace

import numpy as np

from softwood.arrays import Array, Floats
from softwood.bundle import Bundle
from softwood.errors import SettingError, UnsupportedError, quoted


def with_threshold(bundle: Bundle, threshold: float | None, positive: object = None) -> Bundle:
    """The same forest, predicting the positive class from this probability up.

    Its validation error is dropped, since that was the old threshold's.
    """
    if bundle.kind != "forest":
        raise UnsupportedError("only a forest has a threshold, and this is a boundary model")
    if threshold is not None and not 0 <= threshold <= 1:
        raise SettingError(f"a threshold must be from 0 to 1, not {quoted(threshold)}")
    old = bundle.target_schema
    positive = old.positive if positive is None else positive
    target_schema = replace(old, threshold=None).deciding(positive, threshold)
    if target_schema == old:
        return bundle
    settings = {**bundle.settings, "threshold": threshold, "positive": target_schema.positive}
    if target_schema.positive_index != old.positive_index and settings.get("monotone"):
        settings["monotone"] = {name: -sign for name, sign in settings["monotone"].items()}
    scores = {name: score for name, score in bundle.scores.items() if "error" not in name}
    decided = {name: settings.get(name) for name in ("threshold", "positive", "monotone")}
    recipe = bundle.recipe.with_settings(**decided)
    return replace(
        bundle, target_schema=target_schema, settings=settings, scores=scores, recipe=recipe
    )


def cost_curve(
    probabilities: Floats, positive: Array, weights: Floats | None, fp: float, fn: float
) -> tuple[Floats, Floats]:
    """A rising threshold for each way to cut these rows, and the mean cost of a row at each.

    `probabilities`, (rows,), are the positive class's, and `positive` says which rows are of it.
    """
    weights = np.ones(len(positive)) if weights is None else weights
    levels, level = np.unique(probabilities, return_inverse=True)
    missed = np.append(0, np.bincount(level, weights * positive).cumsum())
    passed = np.append(0, np.bincount(level, weights * ~positive).cumsum())
    costs = (fn * missed + fp * (passed[-1] - passed)) / weights.sum()
    # Midway between two rows, in their own precision, since that is how they will be compared.
    below, above = np.append(levels[:1] * 0, levels), np.append(levels, levels[:1] * 0 + 1)
    middles = (below + above) / 2
    thresholds = np.where(middles > below, middles, above).astype(np.float64)
    thresholds[0] = 0
    possible = len(costs) - int(levels[-1] >= 1)  # no threshold rejects a probability of 1
    return thresholds[:possible], costs[:possible]


def cheapest(thresholds: Floats, costs: Floats, fp: float, fn: float) -> int:
    """The position of the least cost. Of equals, that nearest to the threshold of theory."""
    least = np.flatnonzero(costs <= costs.min() + 1e-12 * (fp + fn))
    return int(least[np.abs(thresholds[least] - fp / (fp + fn)).argmin()])
