"""The two things that stand for an embedded cell: a vector, and a hash of its content."""

import hashlib

import numpy as np

from softwood.arrays import Floats


def unit_length(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    scaled: Floats = vectors / np.maximum(lengths, np.float32(1e-12))
    return scaled


def content_hash(content: bytes) -> float:
    """52 bits, which a float holds exactly. It is above 0, so that its sign can carry a flag."""
    return float((int.from_bytes(hashlib.sha256(content).digest()[:7]) >> 4) + 1)
