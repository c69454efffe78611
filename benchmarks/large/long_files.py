"""`softwood predict` on long files, against pandas with LightGBM: rows a second and peak memory.

python -m benchmarks.large.long_files --data SCRATCH [--rows 500000 5000000]
"""

import argparse
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.large import synthetic
from benchmarks.large.cost import cost

KINDS = {f"kind{at}": "category" for at in range(len(synthetic.LEVELS))}


def peer(verb: str, model: str, file: str, engine: str = "c") -> None:
    """Runs as a process of its own, as softwood does."""
    import lightgbm
    import numpy as np
    import pandas as pd

    frame = pd.read_csv(file, dtype=KINDS, engine=engine)
    labels = frame.pop("label")
    if verb == "train":
        lightgbm.LGBMClassifier(verbose=-1).fit(frame, labels).booster_.save_model(model)
    else:
        chances = lightgbm.Booster(model_file=model).predict(frame)
        answers = pd.DataFrame({"prediction": np.where(chances > 0.5, "yes", "no")})
        answers.to_csv(sys.stdout, index=False)


MODULE = ("-m", "benchmarks.large.long_files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder for the made-up files")
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000])
    options = parser.parse_args()
    ours, theirs = options.data / "forest", options.data / "lightgbm.txt"
    train = synthetic.csv_file(options.data, 100_000, seed=1)
    if not ours.exists():
        cost("-m", "softwood", "train", train, "--target", "label", "--out", ours)
    if not theirs.exists():
        cost(*MODULE, "peer", "train", theirs, train)
    results = []
    for rows in options.rows:
        file = synthetic.csv_file(options.data, rows, seed=2)
        runs = {"`softwood predict`": cost("-m", "softwood", "predict", ours, file)}
        for engine in ("c", "pyarrow"):
            name = f"pandas (`engine={engine!r}`) with LightGBM"
            runs[name] = cost(*MODULE, "peer", "predict", theirs, file, engine)
        for name, (seconds, memory) in runs.items():
            results.append([f"{rows:,}", name, f"{rows / seconds:,.0f}", f"{memory:,.0f}"])
    report.table(["rows", "", "rows a second", "peak MiB"], results)


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1:2] == ["peer"] else main()
