"""What is done to a batch before a step: noise on its numbers, and shifts of its pictures."""

from collections.abc import Callable

import numpy as np
import torch

from softwood.arrays import Floats
from softwood_training import networks
from softwood_training.forest.features.fitting import Features

_NOISE_CELLS = 1 << 18


def augmentation(
    features: Features, noise: float, batch: int, shift: int, random: np.random.Generator
) -> Callable[[Floats], Floats]:
    image = features.schema.image
    # Batches take windows on one pool, as fresh normal numbers can cost as much as a step.
    width = features.encoder.width
    shape = 2 * batch + min(len(features), _NOISE_CELLS // width) if noise else 0, width
    pool = random.standard_normal(shape, dtype=np.float32) * np.float32(noise) * features.measured

    def augment(inputs: Floats) -> Floats:
        if image and shift:
            sides = image.height, image.width, image.channels
            inputs = networks.shifted(torch.from_numpy(inputs), sides, shift).numpy()
        if noise:
            start = random.integers(len(pool) - batch)
            inputs = inputs + pool[start : start + batch]
        return inputs

    return augment
