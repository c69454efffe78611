"""A soft forest on a convolutional backbone: test error on MNIST."""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks import datasets, report
from softwood_training import SoftForestClassifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--images", default="mnist")
    parser.add_argument("--shift", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    forest = SoftForestClassifier(embedding="cnn", shift=options.shift, seed=options.seed)
    start = time.process_time()
    forest.fit(*datasets.images(options.data, options.images, "train"))
    seconds = time.process_time() - start
    images, labels = datasets.images(options.data, options.images, "test")
    error = np.mean(forest.predict(images) != labels)
    report.table(
        ["images", "shift", "test error", "processor seconds to train"],
        [[options.images, options.shift, f"{error:.2%}", f"{seconds:.0f}"]],
    )


if __name__ == "__main__":
    main()
