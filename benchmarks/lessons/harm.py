"""What lessons cost a model that was trained on all rows: right ones, and 20 wrong ones.

python -m benchmarks.lessons.harm --data DIR --vectors banking77.npz
"""

import warnings
from collections import defaultdict

import numpy as np

import softwood
from benchmarks import datasets, report
from benchmarks.lessons import cases
from benchmarks.lessons.cases import Rows, error, mislabelled
from benchmarks.lessons.streams import Figures, taught

WRONG, DRAWS = 20, 5


def rules(seed: int) -> tuple[Rows, Rows]:
    """A table so easy that an embedding squeezes each class to a point."""
    x = np.random.default_rng(seed).integers(0, 100, (6000, 4)).astype(float)
    rows = Rows(x, np.where(x[:, 0] < 80, "ok", np.where(x[:, 1] < 50, "warn", "stop")))
    return rows[:5000], rows[5000:]


def harm(model, test: Rows, seed: int) -> Figures:
    def rise(after, rows: Rows) -> float:
        now, before = error(after, rows), error(model, rows)
        return 100 * (now / before - 1) if rows.numeric else now - before

    random = np.random.default_rng(seed)
    test = test[random.permutation(len(test))]
    half = len(test) // 2
    yield "error", error(model, test)
    yield "rise, taught half", rise(taught(model, test[:half])[0], test[half:])
    rises, obeyed = [], []
    for draw in range(DRAWS):
        test = test[random.permutation(len(test))]
        lessons = mislabelled(test[:WRONG], 1, test.y, draw)[0]
        after = taught(model, lessons)[0]
        obeyed.append(100 * np.mean(after.predict(lessons.x) == lessons.y))
        rises.append(rise(after, test[WRONG:]))
    yield "rise, 20 wrong", np.mean(rises)
    yield "worst draw", max(rises)
    yield "obeyed", np.mean(obeyed)


def main() -> None:
    options = cases.parser(__doc__).parse_args()
    warnings.simplefilter("ignore", softwood.DataWarning)
    rows = defaultdict(lambda: defaultdict(list))
    names = [*datasets.TABLES, "penguins", "usps", "banking77", "rules", "smooth"]
    for name in options.only or names:
        for seed in options.seeds:
            if name == "rules":
                train, test = rules(seed)
            elif name == "banking77":
                case = cases.banking_case(options, seed)
                train, test = case.first, case.scored
            else:
                train, test = (cases.table(options.data, name, part) for part in ("train", "test"))
            for kind in options.kinds:
                model = cases.trained(options.keep, name, kind, seed, train)
                for measure, figure in harm(model, test, seed):
                    rows[name, kind][measure].append(figure)
    report.means("rises in points, or in percent of the RMSE", rows)


if __name__ == "__main__":
    main()
