"""Fitting the lesson space to a model's layers."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils.extmath import randomized_svd

from softwood.arrays import Floats, Ints
from softwood.lessons.space import Space

_FEWEST_ROWS = 200  # fewer would span too little of what later rows do
_SHRINKAGE = 0.5
_ANCHOR = 0.5


def fit_space(layers: Sequence[Floats], groups: Ints, dimensions: int) -> Space:
    """`groups` are the rows' classes. The first layer counts as much as all the rest."""
    centre = np.concatenate([layer.mean(axis=0) for layer in layers])
    sizes = list(map(_spread, layers))
    shares = [1.0, *[1 / max(1, len(layers) - 1) ** 0.5] * (len(layers) - 1)]
    widths = [layer.shape[1] for layer in layers]
    scale = np.repeat(np.divide(shares, sizes), widths).astype(np.float32)
    if len(groups) < _FEWEST_ROWS:
        return Space.unfitted(centre, scale, _ANCHOR)

    scaled = (np.concatenate(layers, axis=1) - centre) * scale
    axes = randomized_svd(scaled, min(dimensions - 1, *scaled.shape), n_iter=2, random_state=0)[2].T
    placed = (scaled @ axes).astype(np.float64)
    members = groups[:, None] == np.unique(groups)
    within = placed - members @ (members.T @ placed / members.sum(axis=0)[:, None])
    variances, turn = np.linalg.eigh(within.T @ within / len(within))
    whitening = turn / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-6)
    projection = scale[:, None] * (axes @ whitening)
    # float16 halves what the bundle holds, and is at its most exact near 1.
    projection = (projection / np.abs(projection).max()).astype(np.float16).astype(np.float32)
    length = _length((scaled / scale) @ projection)
    return Space(centre.astype(np.float32), projection, _ANCHOR * length)


def _spread(layer: Floats) -> float:
    """1 where rows differ only by rounding, which must not be blown up."""
    spread = _length(layer - layer.mean(axis=0))
    return spread if spread > 1e-5 * _length(layer) else 1.0


def _length(centred: Floats) -> float:
    return float(np.sqrt(np.square(centred, dtype=np.float64).sum() / len(centred))) or 1.0
