"""What is done to a batch before a step: noise on its numbers, and shifts of its pictures."""

import numpy as np
import torch

from softwood.arrays import Floats, Ints
from softwood_training import networks
from softwood_training.forest.features.fitting import Features

_NOISE_CELLS = 1 << 18


class Augmentation:
    """Batches take windows on one `pool`, as fresh normal numbers can cost as much as a step."""

    def __init__(
        self, features: Features, noise: float, batch: int, shift: int, random: np.random.Generator
    ) -> None:
        self._image, self._shift = features.schema.image, shift
        self._batch, self._random, width = batch, random, features.encoder.width
        shape = 2 * batch + min(len(features), _NOISE_CELLS // width) if noise else 0, width
        normal = random.standard_normal(shape, dtype=np.float32)
        self.pool: Floats = normal * np.float32(noise) * features.measured
        """(rows, features), with no rows if there is no noise."""

    def __call__(self, inputs: Floats) -> Floats:
        """It may overwrite the batch that it is given."""
        if (image := self._image) and self._shift:
            sides = image.height, image.width, image.channels
            inputs = networks.shifted(torch.from_numpy(inputs), sides, self._shift).numpy()
        if len(self.pool):
            inputs += self.pool[self.windows(1)[0] :][: self._batch]
        return inputs

    def windows(self, count: int) -> Ints:
        """Where in the pool the noise of this many batches starts."""
        return self._random.integers(max(1, len(self.pool) - self._batch), size=count)
