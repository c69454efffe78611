"""Records: all that one bundle needs to know of a row, to learn it as a lesson.

A store keeps them, so that a restart runs no graph, and so that replicas agree although their
processors round differently. A record is these fields, packed and little-endian:

    key        uint64, a hash of the row's values
    outputs    the trained model's answer: its likeliest few classes' probabilities, or its values
    codes      int32, which classes those are
    vector     int16, the row's place in the lesson space
    embedding  float32, a boundary model's embedding
"""

from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
from softwood.labels import Outcome

_LIKELIEST = 8


def record_type(outcome: Outcome, dimensions: int, embedded: int) -> np.dtype[Any]:
    classified = outcome.task == "classification"
    width = min(len(outcome.classes), _LIKELIEST) if classified else len(outcome.targets)
    return np.dtype(
        [
            ("key", "<u8"),
            ("outputs", "<f4" if classified else "<f8", (width,)),
            ("codes", "<i4", (width,)),
            ("vector", "<i2", (dimensions,)),
            ("embedding", "<f4", (embedded,)),
        ]
    )


def likeliest(outputs: Floats, width: int) -> tuple[Floats, Ints]:
    """A record's `outputs` and `codes`."""
    if outputs.shape[1] == width:
        return outputs, np.arange(width)
    codes = np.argpartition(outputs, -width, axis=1)[:, -width:]
    return outputs[np.arange(len(outputs))[:, None], codes], codes


def trained_outputs(records: Array, width: int) -> Floats:
    """The reverse, (rows, width). The classes that were left out get nothing."""
    outputs = np.zeros((len(records), width), records["outputs"].dtype)
    outputs[np.arange(len(records))[:, None], records["codes"]] = records["outputs"]
    return outputs
