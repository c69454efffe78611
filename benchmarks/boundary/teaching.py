"""What teaching does to accuracy: a new class, a drifted stream and wrong labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from benchmarks import report
from benchmarks.boundary.cache import Cache, parser
from softwood.boundary.model import BoundaryModel
from softwood.data.dataset import Dataset
from softwood.lessons.state import Teach

CNN = {"embedding": "cnn", "shift": 2}
DRAWS = range(5)


class Exam:
    """Test rows, run through the graph once: teaching leaves that as it is."""

    def __init__(self, model: BoundaryModel, data: Dataset) -> None:
        self.records, self.labels = model.records(data.values), data.labels

    def error(self, model: BoundaryModel, leaving_out: Sequence[int] = ()) -> float:
        said = model.answer_records(self.records).chosen
        return 100 * float(np.mean(np.delete(said != self.labels, list(leaving_out))))


def taught(model: BoundaryModel, data: Dataset, batch: int = 100) -> BoundaryModel:
    order = np.arange(len(data))
    labels = [data.target_schema.classes[code] for code in data.labels]
    return model.apply(
        Teach(list(map(str, order)), order // batch, model.records(data.values), labels)
    )


def both_rules(model: BoundaryModel) -> dict[str, BoundaryModel]:
    """The model, and what `--no-guard` would have made it."""
    inserting = replace(model.bundle, details={**model.bundle.details, "teaching": "insert"})
    return {"voting": model, "published": BoundaryModel(inserting, model.threads)}


def span(values: list[float], unit: str = "") -> str:
    return f"{np.mean(values):.2f}{unit} ({min(values):.2f} to {max(values):.2f})"


def new_class(cache: Cache) -> Iterator[list[str]]:
    train, test = cache.train("mnist"), cache.test("mnist")
    trained = cache.model("mnist", 0, unseen=9, **CNN)
    nines, others = (
        Exam(trained, test.take(np.flatnonzero((test.labels == 9) == wanted)))
        for wanted in (True, False)
    )
    for rule, model in both_rules(trained).items():
        right, rises = [], []
        for draw in DRAWS:
            rows = np.random.default_rng(draw).permutation(np.flatnonzero(train.labels == 9))
            after = taught(model, train.take(rows[:100]))
            right.append(100 - nines.error(after))
            rises.append(others.error(after) - others.error(model))
        yield [rule, span(right, "%"), span(rises)]


def resized(data: Dataset, like: Dataset) -> Dataset:
    side = like.schema.image.height
    images = data.values.reshape(len(data), *data.schema.image.shape)
    larger = [
        Image.fromarray(each).resize((side, side), Image.Resampling.BILINEAR) for each in images
    ]
    return replace(data, schema=like.schema, values=np.reshape(larger, (len(data), -1)))


def drift(cache: Cache, seeds: range) -> Iterator[list[str]]:
    mnist = cache.test("mnist")
    stream, usps = resized(cache.train("usps"), mnist), resized(cache.test("usps"), mnist)
    for seed in seeds:
        trained = cache.model("mnist", seed, **CNN)
        old, new = Exam(trained, mnist), Exam(trained, usps)
        for rule, model in both_rules(trained).items():
            after = taught(model, stream)
            before, now = new.error(model), new.error(after)
            change = f"{before:.2f}% to {now:.2f}%", f"{1 - now / before:.0%}"
            yield [seed, rule, *change, f"{old.error(after) - old.error(model):.2f}"]


def wrong_labels(cache: Cache, seeds: range) -> Iterator[list[str]]:
    for name, settings in [("mnist", {}), ("mnist", CNN)]:
        test, rises = cache.test(name), {"voting": [], "published": []}
        classes = len(test.target_schema.classes)
        for seed in seeds:
            trained = cache.model(name, seed, **settings)
            exam = Exam(trained, test)
            for rule, model in both_rules(trained).items():
                for draw in DRAWS:
                    rng = np.random.default_rng([seed, draw, 20])
                    rows = test.take(picked := rng.permutation(len(test))[:20])
                    wrong = (rows.labels + rng.integers(1, classes, 20)) % classes
                    after = taught(model, replace(rows, labels=wrong), batch=1)
                    rises[rule].append(exam.error(after, picked) - exam.error(model, picked))
        yield [f"{name}, {settings.get('embedding', 'mlp')}", *map(span, rises.values())]


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--seeds", type=int, default=3)
    options = flags.parse_args()
    cache, seeds = Cache(options.data, options.keep), range(options.seeds)
    report.table(["taught 100 nines", "test nines right", "rise on other digits"], new_class(cache))
    header = ["seed", "taught usps", "usps test error", "fall", "rise on MNIST"]
    report.table(header, drift(cache, seeds))
    header = ["taught 20 wrong labels", "rise, voting", "rise, published"]
    report.table(header, wrong_labels(cache, seeds))


if __name__ == "__main__":
    main()
