"""Timing calls against each other."""

import time
from collections.abc import Callable, Sequence

import numpy as np


def least_seconds(calls: Sequence[Callable[[], object]], repeats: int) -> np.ndarray:
    """Each call's best processor time. They take turns, so that both meet the same load."""
    seconds = np.empty((repeats, len(calls)))
    for repeat, at in np.ndindex(seconds.shape):
        start = time.process_time()
        calls[at]()
        seconds[repeat, at] = time.process_time() - start
    return seconds.min(axis=0)
