"""A table that can be learned, and a quick way to train on it."""

import numpy as np
import pandas as pd
import pytest

QUICK = ["--trees=4", "--depth=3", "--epochs=40", "--sparsity=0", "--no-bins"]


@pytest.fixture(scope="session")
def points():
    """Rows whose `side` is decided by x, less surely near the middle, and whose `sum` is x + y."""

    def table(seed, count, shuffled=False):
        random = np.random.default_rng(seed)
        x, y, noise = (
            random.random(count).round(5),
            random.random(count).round(5),
            random.normal(0, 0.03, count),
        )
        side = np.select([x + noise < 0.35, x + noise < 0.65], ["left", "middle"], "right")
        labels = pd.DataFrame({"side": side, "sum": (x + y + noise).round(4)})
        labels = labels.sample(frac=1, random_state=0, ignore_index=True) if shuffled else labels
        return labels.assign(x=x, y=y, colour=random.choice(["red", "blue"], count))

    return table


@pytest.fixture
def trained(cli, tmp_path):
    """Train on a frame, which is left in `train.csv`, and give the new version's folder."""

    def train(frame, target, *flags, name="points"):
        frame.to_csv(file := tmp_path / "train.csv", index=False)
        other, folder = {"side": "sum", "sum": "side"}[target], tmp_path / "models" / name
        flags = [f"--target={target}", f"--ignore={other}", f"--out={folder}", *QUICK, *flags]
        ran = cli("train", file, *flags)
        assert ran.code == 0, ran.err
        return max(folder.glob("[0-9]*"))

    return train
