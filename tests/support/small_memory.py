"""The `softwood` command, for which a few hundred rows are already too many to hold."""

import numpy as np
import pandas as pd

from softwood.cli import main
from softwood_training.data import large, shards

LIMITS = [
    (large, "SAMPLE_CELLS", 1),
    (large, "LEAST_SAMPLE", 300),
    (shards, "SHARD_CELLS", 2000),
]


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(2, rows))
    colour = random.choice(["red", "blue"], rows)
    score = x + np.where(colour == "red", y, -y)
    return pd.DataFrame(
        {"x": x, "y": y, "colour": colour, "label": np.where(score > 0, "high", "low")}
    )


if __name__ == "__main__":
    for limit in LIMITS:
        setattr(*limit)
    main()
