"""Draw the pictures of two guides again. Run it from the root of the repository."""

import re
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from softwood.cli import softwood
from softwood_training import SoftForestClassifier


def plot(model: str, picture: str, data: str, row: int, name: str, *flags: str) -> None:
    out = f"docs/images/{name}.png"
    arguments = ["plot", model, picture, data, "--row", str(row), "--out", out, *flags]
    softwood(arguments, standalone_mode=False)


if __name__ == "__main__":
    plot("models/penguins", "path", "models/penguins.csv", 300, "summary-path")
    plot("models/penguins", "waterfall", "models/penguins.csv", 300, "waterfall")
    plot("models/penguins", "tree", "models/penguins.csv", 300, "forest-tree", "--tree", "0")
    digits = load_digits()
    forest = SoftForestClassifier(depth=4, epochs=20, sparsity=1.0, bins=False, random_state=0)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/digits.npz", x=digits.images)
        saved = forest.fit(digits.images, digits.target).save(f"{folder}/forest")
        plot(str(saved), "pixels", f"{folder}/digits.npz", 4, "pixels")
        blocks = re.findall(
            r"```python\n(.*?)```", Path("docs/guides/pytorch.md").read_text(), re.S
        )
        with chdir(folder):
            exec("\n".join(blocks), {})
        Path("docs/images/pytorch-space.png").write_bytes(Path(folder, "space.png").read_bytes())
