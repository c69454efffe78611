"""Training at scale, from folders of Parquet files: more rows, sorted rows, and more ranks.

python -m benchmarks.large.scale --data SCRATCH [--runs forest:2000000 forest:2000000:sorted ...]

A run is KIND:ROWS, and then any of :sorted, and :1 or :2 for that many ranks of one thread each.
KIND is forest, boundary or lightgbm.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import softwood
from benchmarks import report
from benchmarks.large import synthetic
from benchmarks.large.cost import cost

TEST_ROWS, TEST_SEED = 200_000, 3
RUNS = [f"{kind}:{rows}" for kind in ("forest", "lightgbm") for rows in (500_000, 2_000_000)]
PEER = """
import sys, lightgbm, pandas
rows = pandas.read_parquet(sys.argv[1])
labels = rows.pop("label") == "yes"
lightgbm.LGBMClassifier(n_jobs=1, verbose=-1).fit(rows, labels).booster_.save_model(sys.argv[2])
"""


def measure(run: str, data: Path, model: Path) -> list[str]:
    kind, rows, *flags = run.split(":")
    folder = synthetic.parquet_folder(data, int(rows), seed=1, ordered="sorted" in flags)
    test = synthetic.table(TEST_ROWS, TEST_SEED)[synthetic.NARROW]
    truth = test.pop("label") == "yes"
    if kind == "lightgbm":
        import lightgbm

        seconds, memory = cost("-c", PEER, folder, model)
        said = lightgbm.Booster(model_file=model).predict(test) > 0.5
    else:
        ranks = next(filter(str.isdecimal, flags), None)
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        launch = [*torchrun, "--nproc-per-node", ranks] if ranks else []
        train = ["-m", "softwood", "train", folder, "--target", "label", "--model", kind]
        seconds, memory = cost(*launch, *train, "--out", model, threads=ranks and "1")
        said = softwood.load(model).predict(test) == "yes"
    return [run, f"{memory:,.0f}", f"{seconds:.0f}", f"{np.mean(said != truth):.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", nargs="+", default=RUNS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        found = (
            measure(run, options.data, Path(scratch, str(at)))
            for at, run in enumerate(options.runs)
        )
        report.table(["run", "peak MiB", "wall seconds", "test error"], found)


if __name__ == "__main__":
    main()
