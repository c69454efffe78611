"""One-row requests a second with the prediction log on, against the same server with it off.

    python -m benchmarks.loop.log_cost --model MODEL [--seconds 5] [--rounds 3]

It needs wrk. The two servers take turns, and every row is checked to have reached the log.
"""

import argparse
import re
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import httpx

import softwood
from benchmarks import report
from benchmarks.service import load
from softwood.versions import locate

LOG_ON = "import os; os.environ['SOFTWOOD_LOG_PREDICTIONS'] = '1'"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    body = {"rows": softwood.load(args.model).sample_rows(1)}
    path, loads = f"/v1/models/{load.NAME}/predict", {"off": [], "on": []}
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(locate(args.model), Path(scratch, load.NAME, "1"))
        with (
            load.softwood(Path(scratch)) as off,
            load.softwood(Path(scratch), patch=LOG_ON) as on,
        ):
            for _ in range(args.rounds):
                for name, server in (("on", on), ("off", off)):
                    loads[name].append(server.load(path, body, args.seconds))
                    time.sleep(0.5)
            metrics = httpx.get(f"{on.url}/metrics").text
    rates = {name: statistics.median(each.rate for each in some) for name, some in loads.items()}
    listed = [
        (
            name,
            f"{rates[name]:,.0f}",
            f"{statistics.median(each.cpu_us for each in some):.0f}",
            f"{statistics.median(each.p99_ms for each in some):.1f}",
            sum(each.refused + each.lost for each in some),
        )
        for name, some in loads.items()
    ]
    report.table(["log", "requests a second", "processor µs each", "p99, ms", "failed"], listed)
    print(f"On, as a share of off: {rates['on'] / rates['off']:.0%}")
    print(f"Answered with the log on: {sum(each.requests for each in loads['on']):,}")
    print(*re.findall(r"^softwood_(?:logged|dropped)_predictions_total.*", metrics, re.M), sep="\n")


if __name__ == "__main__":
    main()
