"""How many of banking77's tickets are answered at a promised precision, and whether it holds.

python -m benchmarks.lessons.handover --data DIR --vectors banking77.npz
"""

import copy
from collections import defaultdict

import numpy as np

from benchmarks import report
from benchmarks.lessons import cases
from benchmarks.lessons.cases import Rows
from benchmarks.lessons.streams import Figures
from softwood.confidence import Labelled, Promise
from softwood.monitoring.review import review_queue

PRECISION, CALIBRATION, LESSONS, AUDITS = 0.97, 1000, 3000, 50


def labelled(model, rows: Rows) -> Labelled:
    return Labelled(model.records(model.schema.parse(rows.x)), rows.y)


def promising(model, calibration: Labelled):
    model = copy.copy(model)
    model.promise = Promise(PRECISION, calibration)
    return model


def marks(model, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Whether each answer is confident, and whether it is right."""
    answers = model.answer(model.schema.parse(rows.x))
    return answers.confident, answers.predictions() == rows.y


def fully_trained(model, test: Rows, draws: int, random) -> Figures:
    """Each draw calibrates on some of the test rows, and is scored on the others."""
    records, labels = labelled(model, test)
    model = promising(model, Labelled(records, labels))
    answers = model.answer(model.schema.parse(test.x))
    right = answers.predictions() == test.y
    yield "accuracy", 100 * right.mean()
    for _ in range(draws):
        drawn = random.permutation(len(test)) < CALIBRATION
        promise = Promise(PRECISION, Labelled(records[drawn], labels[drawn]))
        sure = promise.confident(model, answers, np.zeros(len(test), bool)) & ~drawn
        yield "automated", 100 * sure[~drawn].mean()
        yield "promise holds", 100 * (right[sure].sum() >= PRECISION * sure.sum())


def desk(model, tickets: Rows) -> Figures:
    """After each hundred tickets a person labels 30 from the review queue, a tenth being audits."""
    seen, audits = [], tickets[:0]
    model = promising(model, labelled(model, tickets[:CALIBRATION]))
    for start in range(CALIBRATION, len(tickets), 100)[: LESSONS // 30]:
        some = tickets[start : start + 100]
        seen.append(marks(model, some))
        queue = review_queue(model, model.schema.parse(some.x), np.arange(len(some)) >= 3, 27)
        reviewed, audits = some[:3] + some[[each.row for each in queue.picks]], audits + some[:3]
        model.learn(reviewed.x, reviewed.y)
        model.promise.rest_on(labelled(model, audits))
    sure, right = np.concatenate(seen, axis=1)
    thousands = [np.convolve(each, np.ones(1000), "valid") for each in (sure & right, sure)]
    yield "lessons", len(model.state)
    yield "automated, first 1,000", 100 * sure[:1000].mean()
    yield "last 1,000", 100 * sure[-1000:].mean()
    yield "precision", 100 * right[sure].mean()
    yield "worst of the thousands", 100 * np.divide(*thousands)[::1000].min()
    yield "worst 1,000 in a row", 100 * np.divide(*thousands).min()


def unknown_classes(model, test: Rows, draws: int, random) -> Figures:
    """A tenth of the traffic is of classes that neither training nor calibration has."""
    is_known = np.isin(test.y, model.classes)
    for _ in range(draws):
        known, unknown = (
            test[random.permutation(np.flatnonzero(e))] for e in (is_known, ~is_known)
        )
        traffic = known[CALIBRATION:] + unknown[: (len(known) - CALIBRATION) // 9]
        traffic = traffic[random.permutation(len(traffic))]
        audits, scored = traffic[:AUDITS], traffic[AUDITS:]
        served = promising(model, labelled(model, known[:CALIBRATION]))
        for when in ("before", "after"):
            sure, right = marks(served, scored)
            yield f"{when}: automated", 100 * sure.mean()
            yield f"{when}: precision", (precision := 100 * right[sure].mean())
            # A reviewer's label is a lesson too, since only a lesson can bring a new class.
            served.learn(audits.x, audits.y)
            served.promise.rest_on(labelled(model, audits))
        yield "after: at least 95", 100 * (precision >= 95)


def main() -> None:
    flags = cases.parser(__doc__)
    flags.add_argument(
        "--draws", type=int, default=200, help="A tenth as many for unknown classes."
    )
    options = flags.parse_args()
    tables = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    train, test = cases.banking(options.vectors)
    for seed in options.seeds:
        random, first = np.random.default_rng(seed), cases.banking_case(options, seed).first
        late = random.choice(np.unique(train.y), 10, replace=False)
        if options.validation:
            held = random.permutation(len(train)) < len(test)
            rows, scored = train[~held], train[held]
        else:
            rows, scored = train, test
        others = cases.ten_a_class(train, seed)[1] + test[: 0 if options.validation else None]
        runs = {
            "fully trained": (rows, fully_trained, scored, options.draws, random),
            "the desk": (first, desk, others[random.permutation(len(others))]),
            "unknown classes": (
                rows[~np.isin(rows.y, late)],
                *(unknown_classes, scored, options.draws // 10, random),
            ),
        }
        for title, (training, measure, *arguments) in runs.items():
            for kind in options.kinds if title in (options.only or runs) else ():
                model = cases.trained(options.keep, "banking77", kind, seed, training)
                for name, figure in measure(model, *arguments):
                    tables[title][kind,][name].append(figure)
    for title, figures in tables.items():
        report.means(title, figures)


if __name__ == "__main__":
    main()
