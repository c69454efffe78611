"""From distances to probabilities, and to how unusual a row is."""

import numpy as np

from softwood.arrays import Floats, Ints

# Log odds against the predicted class: it always ranks first, and no class is impossible.
_LEAST, _MOST = 1e-4, 30.0


def probabilities(gaps: Floats, chosen: Ints, temperature: float) -> Floats:
    """(rows, classes) float32: a softmax of how much further than the chosen class each is."""
    winners = np.arange(len(gaps)), chosen
    odds = (gaps[winners][:, None] - gaps) / temperature
    np.maximum(np.minimum(odds, -_LEAST, out=odds), -_MOST, out=odds)
    odds[winners] = 0
    np.exp(odds, out=odds)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True), np.float32)


def unusualness(nearest: Floats, usual: Floats) -> Floats:
    """The percentage of the sorted `usual` distances that are below each of `nearest`."""
    return (usual.searchsorted(nearest) * 100 / len(usual)).astype(np.float32)
