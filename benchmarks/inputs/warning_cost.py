"""What looking for strange values adds to a prediction, for the example models.

python -m benchmarks.inputs.warning_cost
"""

import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import softwood
from benchmarks import report

MODELS = Path(__file__).parents[2] / "models"


def microseconds(work: Callable[[], object]) -> float:
    """Processor time: the least of seven rounds, each of about 30 ms."""
    timer = timeit.Timer(work, timer=time.process_time)
    calls = max(1, round(0.03 / (min(timer.repeat(3, 3)) / 3)))
    return min(timer.repeat(7, calls)) / calls * 1e6


def main() -> None:
    results = []
    for name in ("penguins", "diabetes", "moons", "digits"):
        model = softwood.load(MODELS / name, threads=1)
        for count in (1, 100, 10_000):
            rows = model.sample_rows(1) * count
            values = model.schema.parse(rows)
            whole = microseconds(partial(model.predict, rows))
            check = microseconds(partial(model.schema.warnings, values, rows))
            times = [f"{whole:,.0f}", f"{check:,.1f}", f"{check / whole:.1%}"]
            results.append([f"{name} ({model.kind})", f"{count:,}", *times])
    report.table(["model", "rows", "`predict`, µs", "of which the check", "share"], results)


if __name__ == "__main__":
    main()
