"""This code against an earlier release, on the forests that the release trained. Needs wrk.

pip install --no-deps --target RELEASE CHECKOUT duckdb    # which 0.1.0 needs
python -m benchmarks.service.release --data DIR --models MODELS --release RELEASE

MODELS holds a forest of each of the six tables.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import httpx

from benchmarks import datasets, report
from benchmarks.service.load import NAME, softwood
from benchmarks.service.serving import INFER, SIZES, compared, middle, tensors

# Prints each table's least processor time for a data frame of 10,000 rows, in milliseconds.
BATCHES = """
import sys, time, timeit, pandas, softwood
data, models, *tables = sys.argv[1:]
for table in tables:
    frame = pandas.read_csv(f"{data}/{table}/test.csv", na_values="?").iloc[:, :-1]
    frame = frame.sample(10_000, replace=True, random_state=0)
    model = softwood.load(f"{models}/{table}", threads=1)
    seconds = timeit.repeat(lambda: model.predict(frame), timer=time.process_time, number=1)
    print(1000 * min(seconds))
"""


def batches(args: argparse.Namespace, patches: list[str]) -> list[list[str]]:
    def run(patch: str) -> list[float]:
        command = [sys.executable, "-Wignore", "-c", patch + BATCHES, args.data, args.models]
        return list(map(float, subprocess.check_output([*command, *datasets.TABLES]).split()))

    rounds = [list(map(run, patches)) for _ in range(2)]
    return [
        compared(f"ms for 10,000 rows, {table}", *(min(r[i][at] for r in rounds) for i in (0, 1)))
        for at, table in enumerate(datasets.TABLES)
    ]


def serving(args: argparse.Namespace, patches: list[str], models: Path) -> list[list[str]]:
    frame, _ = datasets.table(args.data, NAME, "test")

    def start(patch: str) -> tuple[float, float]:
        with softwood(models, patch) as server:
            body = {"rows": frame[:1].to_dict("records")}
            url = f"{server.url}/v1/models/{NAME}/explain"
            httpx.post(url, json=body, timeout=120).raise_for_status()
            return server.ready_seconds, server.megabytes()

    # The first round fills the caches of compiled code.
    starts = [list(map(start, patches)) for _ in range(1 + args.rounds)][1:]
    lines = [
        compared(measure, *(median(each[side][at] for each in starts) for side in (0, 1)))
        for at, measure in enumerate(["seconds to ready", "resident MB after an explanation"])
    ]
    with ExitStack() as stack:
        servers = [stack.enter_context(softwood(models, patch)) for patch in patches]
        for rows in SIZES:
            body = tensors(frame, rows)
            # In turns, so that a slow spell of the machine falls on both.
            loads = [[each.load(INFER, body, 1) for each in servers] for _ in range(args.rounds)]
            rates = (middle(list(some), "rate") for some in zip(*loads, strict=True))
            lines.append(compared(f"requests a second, {rows} a request", *rates))
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--release", type=Path, required=True, help="the folder it is installed in")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    patches = ["", f"import sys; sys.path.insert(0, {str(args.release.absolute())!r})"]
    with tempfile.TemporaryDirectory() as models:
        shutil.copytree(args.models / NAME, Path(models, NAME))
        lines = serving(args, patches, Path(models)) + batches(args, patches)
    report.table(["measure", "now", "the release", "ratio"], lines)


if __name__ == "__main__":
    main()
