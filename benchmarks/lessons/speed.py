"""How the cost of answering, teaching and deleting grows with the lessons, by processor time.

python -m benchmarks.lessons.speed --data DIR
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

import softwood_training
from benchmarks import report
from benchmarks.lessons import cases
from benchmarks.lessons.cases import Rows, mislabelled
from benchmarks.lessons.streams import BATCH
from softwood.lessons.state import Delete, Teach


def timed(job: Callable[[], object], times: int = 3) -> float:
    """The least of a few."""
    seconds = []
    for _ in range(times):
        start = time.process_time()
        job()
        seconds.append(time.process_time() - start)
    return min(seconds)


def teach(model, values: np.ndarray, labels: list):
    """As a server does, less the store: each batch is answered before it is learned."""
    for start in range(0, len(values), BATCH):
        records = model.records(values[start : start + BATCH])
        ids = [str(start + at) for at in range(len(records))]
        model.predicted(records)
        batch = np.full(len(ids), start)
        model = model.apply(Teach(ids, batch, records, labels[start : start + BATCH]))
    return model


def jittered(rows: Rows, count: int) -> Rows:
    """More rows than the table has, a tenth of them wrongly labelled."""
    random = np.random.default_rng(0)
    many = rows[random.integers(len(rows), size=count)]
    many = Rows(many.x + random.normal(0, 0.5, many.x.shape), many.y)
    return mislabelled(many, 0.1, rows.y, 0)[0]


def growth(model, lessons: Rows, probes: np.ndarray) -> list[str]:
    values, labels = model.schema.parse(lessons.x), lessons.y.tolist()
    few = teach(model, values[:100], labels[:100])
    few.answer(probes), few.suspects()  # compiles
    some = teach(model, values[:10_000], labels[:10_000])
    start = time.process_time()
    many = teach(model, values, labels)
    teaching = time.process_time() - start
    answering = [timed(partial(m.answer, probes), 7) for m in (model, few, some, many)]
    figures = [1e6 * each / len(probes) for each in answering] + [1e6 * teaching / len(values)]
    figures += [1e3 * timed(each.suspects) for each in (some, many)]
    deleting = timed(partial(many.apply, Delete(["7"])))
    return [*(f"{each:.1f}" for each in figures), f"{deleting / teaching:.2f}"]


def sorted_rows() -> float:
    """How many times as long 4,000 rows along a line take as 1,000, on 20 trees."""
    x = np.linspace(0, 1, 4000)[:, None] * [1, 2]
    labels = (np.arange(4000) // 3 % 2).tolist()
    tree = softwood_training.BoundaryTreeClassifier(embedding="none", trees=20)
    model = tree.fit(x[[0, -1]], [0, 1]).model_
    short, long = (
        timed(partial(teach, model, x[:count], labels[:count])) for count in (1000, 4000)
    )
    return long / short


def main() -> None:
    options = cases.parser(__doc__).parse_args()
    case, rows = cases.table_case(options, "letter", 0), []
    lessons = jittered(case.stream, 100_000)
    for kind in options.kinds:
        model = cases.trained(options.keep, "letter", kind, 0, case.first)
        rows.append([kind, *growth(model, lessons, model.schema.parse(case.scored.x))])
    header = ["", "µs a row, untaught", "100 lessons", "10,000", "100,000", "µs to teach one"]
    report.table([*header, "suspects of 10,000, ms", "100,000", "a delete over all teaching"], rows)
    print(f"Sorted rows, 4,000 over 1,000: {sorted_rows():.1f}")


if __name__ == "__main__":
    main()
