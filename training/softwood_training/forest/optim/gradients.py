"""The commonest losses' gradients as a kernel, so that a whole round of steps can be one call."""

import numpy as np

from softwood.arrays import Floats, Ints, kernel
from softwood_training.forest.losses.log_loss import Logistic, Softmax
from softwood_training.forest.losses.squared import SquaredError

_SQUARED, _LOGISTIC, _SOFTMAX = range(3)
COMPILED: dict[type, int] = {SquaredError: _SQUARED, Logistic: _LOGISTIC, Softmax: _SOFTMAX}
"""Any other loss is asked for its `gradient` at each step."""


@kernel(reorder=True, inline=True)
def decay(x: np.float32) -> np.float32:
    """exp(-x) for |x| up to 16, as exp(-x / 32) ** 32 by its series, which is vectorised."""
    one, limit = np.float32(1), np.float32(16)
    x = min(max(x, -limit), limit) * np.float32(-1 / 32)
    tail = np.float32(1 / 6) + x * (np.float32(1 / 24) + x * np.float32(1 / 120))
    power = one + x * (one + x * (np.float32(1 / 2) + x * tail))
    for _ in range(5):
        power *= power
    return power


@kernel(reorder=True, inline=True)
def sigmoid(logit: np.float32) -> np.float32:
    return np.float32(1) / (np.float32(1) + decay(logit))


@kernel(reorder=True)
def gradient(loss: int, outputs: Floats, labels: Floats, rows: Ints) -> None:
    """Turn (outputs, rows) into their slopes. `labels` is (all rows, targets), a class its code."""
    if loss == _SOFTMAX:
        _softmax(outputs)
        for at, row in enumerate(rows):
            outputs[int(labels[row, 0]), at] -= 1
        return
    for output in range(len(outputs)):
        values = outputs[output]
        if loss == _LOGISTIC:
            for at in range(len(rows)):
                values[at] = sigmoid(values[at])
        for at, row in enumerate(rows):
            values[at] -= labels[row, output]


@kernel(reorder=True)
def _softmax(logits: Floats) -> None:
    classes, rows = logits.shape
    tops, totals = logits[0].copy(), np.zeros(rows, np.float32)
    for code in range(classes):
        for row in range(rows):
            tops[row] = max(tops[row], logits[code, row])
    for code in range(classes):
        for row in range(rows):
            logits[code, row] = odds = decay(tops[row] - logits[code, row])
            totals[row] += odds
    for code in range(classes):
        for row in range(rows):
            logits[code, row] /= totals[row]
