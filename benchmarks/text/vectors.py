"""Write banking77 as the default encoder's vectors, for the benchmarks that start from those.

python -m benchmarks.text.vectors --data DIR banking77.npz
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.text.accuracy import KEPT, embedded


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("out", type=Path)
    flags.add_argument("--data", type=Path, required=True)
    options, arrays = flags.parse_args(), {}
    for part, rows in zip(
        ("train", "test"), embedded(options.data, "banking77", KEPT), strict=True
    ):
        arrays[f"{part}_x"] = rows.values[:, 1:].astype(np.float32)  # after the text's hash
        arrays[f"{part}_y"] = np.array(rows.target_schema.classes)[rows.labels]
    np.savez(options.out, **arrays)


if __name__ == "__main__":
    main()
