"""Writing JSON, and what it costs to read and write messages."""

from typing import Any

import numpy as np
import orjson

SMALL = 1 << 16  # A message of up to this many bytes is parsed in well under two milliseconds.
NUMBER_BYTES = 13  # About what a float32 takes in JSON.
FEW_NUMBERS = 10_000  # A reply with no more is written in less time than a thread would take.


def to_json(content: Any) -> bytes:
    """NumPy arrays are written as lists, and NaN as null."""
    # orjson hands an array that is not contiguous to `default`.
    return orjson.dumps(content, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY)
