"""What wrong labels cost a boundary model when lessons vote, and under the published rule."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchmarks import report
from benchmarks.boundary.cache import Cache, parser
from softwood.boundary.model import BoundaryModel
from softwood.data.dataset import Dataset
from softwood.lessons.state import Teach

DRAWS = range(5)


class Exam:
    """Test rows, run through the graph once: teaching leaves that as it is."""

    def __init__(self, model: BoundaryModel, data: Dataset) -> None:
        self.records, self.labels = model.records(data.values), data.labels

    def error(self, model: BoundaryModel, leaving_out: Sequence[int] = ()) -> float:
        said = model.answer_records(self.records).chosen
        return 100 * float(np.mean(np.delete(said != self.labels, list(leaving_out))))


def taught(model: BoundaryModel, data: Dataset) -> BoundaryModel:
    order = np.arange(len(data))
    labels = [data.target_schema.classes[code] for code in data.labels]
    return model.apply(Teach(list(map(str, order)), order, model.records(data.values), labels))


def both_rules(model: BoundaryModel) -> dict[str, BoundaryModel]:
    """The model, and what `--no-guard` would have made it."""
    inserting = replace(model.bundle, details={**model.bundle.details, "teaching": "insert"})
    return {"voting": model, "published": BoundaryModel(inserting, model.threads)}


def span(values: list[float]) -> str:
    return f"{np.mean(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def wrong_labels(cache: Cache, seeds: range) -> Iterator[list[str]]:
    for name in ("mnist", "letter", "satimage"):
        test, rises = cache.test(name), {"voting": [], "published": []}
        classes = len(test.target_schema.classes)
        for seed in seeds:
            trained = cache.model(name, seed)
            exam = Exam(trained, test)
            for rule, model in both_rules(trained).items():
                for draw in DRAWS:
                    rng = np.random.default_rng([seed, draw, 20])
                    rows = test.take(picked := rng.permutation(len(test))[:20])
                    wrong = (rows.labels + rng.integers(1, classes, 20)) % classes
                    after = taught(model, replace(rows, labels=wrong))
                    rises[rule].append(exam.error(after, picked) - exam.error(model, picked))
        yield [name, *map(span, rises.values())]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--seeds", type=int, default=3)
    options = flags.parse_args()
    cache, seeds = Cache(options.data, options.keep), range(options.seeds)
    header = ["taught 20 wrong labels", "rise, voting", "rise, published"]
    report.table(header, wrong_labels(cache, seeds))


if __name__ == "__main__":
    main()
