"""From distances to probabilities, and to how unusual a row is."""

import numpy as np

from softwood.arrays import Floats, Ints, kernel

# Log odds against the predicted class: it always ranks first, and no class is impossible.
_LEAST, _MOST = 1e-4, 30.0


@kernel()
def probabilities(gaps: Floats, chosen: Ints, temperature: float) -> Floats:
    """(rows, classes) float32: a softmax of how much further than the chosen class each is."""
    shares = np.empty(gaps.shape, np.float32)
    for row, winner in enumerate(chosen):
        total = 0.0
        for code in range(gaps.shape[1]):
            odds = min(max((gaps[row, code] - gaps[row, winner]) / temperature, _LEAST), _MOST)
            share = 1.0 if code == winner else np.exp(-odds)
            shares[row, code] = share
            total += share
        for code in range(gaps.shape[1]):
            shares[row, code] /= total
    return shares


def unusualness(nearest: Floats, usual: Floats) -> Floats:
    """The percentage of the sorted `usual` distances that are below each of `nearest`."""
    return (usual.searchsorted(nearest) * 100 / len(usual)).astype(np.float32)
