"""Training at scale: memory and time as the rows grow tenfold, and two ranks against one.

python -m benchmarks.large.scale rows --data SCRATCH [--models forest boundary] [--rows N ...]
python -m benchmarks.large.scale ranks --data DIR [--runs letter-forest ...] [--ranks 1 2]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from benchmarks import report
from benchmarks.large import synthetic
from benchmarks.large.long_files import MODULE as PEER
from benchmarks.large.long_files import measured

TEST_ROWS, TEST_SEED = 100_000, 3
RUNS = {
    "letter-forest": ["--model", "forest"],
    "letter-boundary": ["--model", "boundary"],
    "mnist-forest": ["--model", "forest", "--embedding", "cnn", "--shift", "2"],
    "mnist-boundary": ["--model", "boundary"],
}


def cost(*arguments: object) -> tuple[float, float]:
    """The processor seconds and the peak MiB of one Python process and its children."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    _, memory = measured(*arguments)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, memory


def output(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True)


def error(model: Path, test: Path) -> float:
    return json.loads(output("-m", "softwood", "evaluate", model, test, "--json"))["error"]


def peer_error(model: Path, test: Path) -> float:
    said = output(*PEER, "peer", "predict", model, test).split()[1:]
    labels = [line.rpartition(",")[2] for line in test.read_text().splitlines()[1:]]
    return sum(one != other for one, other in zip(said, labels, strict=True)) / len(labels)


def by_rows(options: argparse.Namespace, out: Path) -> Iterator[list[str]]:
    test = synthetic.csv_file(options.data, TEST_ROWS, TEST_SEED)
    for kind in options.models:
        first = None
        for rows in options.rows:
            file = synthetic.csv_file(options.data, rows, seed=1)
            model = out / f"{kind}-{rows}"
            if kind == "lightgbm":
                seconds, memory = cost(*PEER, "peer", "train", model, file)
                missed = peer_error(model, test)
            else:
                flags = ["--target", "label", "--model", kind, "--out", model]
                seconds, memory = cost("-m", "softwood", "train", file, *flags)
                missed = error(model, test)
            first = first or seconds
            costs = [f"{memory:,.0f}", f"{seconds:.0f}", f"{seconds / first:.1f}"]
            yield [kind, f"{rows:,}", *costs, f"{missed:.2%}"]


def by_ranks(options: argparse.Namespace, out: Path) -> Iterator[list[str]]:
    for run, ranks, seed in product(options.runs, options.ranks, options.seeds):
        folder, model = options.data / run.partition("-")[0], out / run
        train, test = (next(folder.glob(f"{part}.*")) for part in ("train", "test"))
        flags = [*RUNS[run], "--seed", seed, "--out", model]
        if train.suffix == ".csv":
            flags += ["--target", train.read_text().partition("\n")[0].rpartition(",")[2]]
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        launch = [*torchrun, "--nproc-per-node", ranks] if ranks > 1 else []
        seconds, memory = cost(*launch, "-m", "softwood", "train", train, *flags)
        yield [run, ranks, seed, f"{memory:,.0f}", f"{seconds:.0f}", f"{error(model, test):.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["rows", "ranks"])
    parser.add_argument("--data", type=Path, required=True)
    kinds = ["forest", "boundary", "lightgbm"]
    parser.add_argument("--models", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder to leave the trained models in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out = options.keep or Path(scratch)
        out.mkdir(parents=True, exist_ok=True)
        costs = ["peak MiB", "processor seconds"]
        if options.part == "rows":
            report.table(["model", "rows", *costs, "ratio", "test error"], by_rows(options, out))
        else:
            report.table(["run", "ranks", "seed", *costs, "test error"], by_ranks(options, out))


if __name__ == "__main__":
    main()
