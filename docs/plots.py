"""Draw the pictures of explanations.md again. Run it from the root of the repository."""

import tempfile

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
    forest = SoftForestClassifier(depth=4, epochs=20, sparsity=1.0, bins=False)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/digits.npz", x=digits.images)
        saved = forest.fit(digits.images, digits.target).save(f"{folder}/forest")
        plot(str(saved), "pixels", f"{folder}/digits.npz", 4, "pixels")
