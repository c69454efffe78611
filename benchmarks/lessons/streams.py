"""What a stream of lessons does to a model that was trained on few rows, beside two peers.

python -m benchmarks.lessons.streams --data DIR --vectors banking77.npz
"""

import argparse
import copy
import warnings
from collections import defaultdict
from collections.abc import Iterator

import lightgbm
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import softwood
from benchmarks import report
from benchmarks.lessons import cases
from benchmarks.lessons.cases import Case, Rows, error, mislabelled
from softwood.loading import open_bundle
from softwood_training.cli.new import blank_bundle, vector_schema

BATCH = 100
Figures = Iterator[tuple[str, float]]


def taught(model, rows: Rows, only_mistakes: bool = False):
    """The model once taught, its lessons' ids, and the rows that they are on."""
    model, ids, chosen = copy.copy(model), [], []
    for start in range(0, len(rows), BATCH):
        batch = np.arange(start, min(start + BATCH, len(rows)))
        if only_mistakes:
            batch = batch[model.predict(rows[batch].x) != rows.y[batch]]
        ids += [each["id"] for each in model.learn(rows[batch].x, rows.y[batch])]
        chosen += batch.tolist()
    return model, ids, rows[np.array(chosen)]


def calibration_error(model, rows: Rows) -> float:
    """The mean gap between confidence and accuracy, over ten equal ranges of confidence."""
    sure, right = model.predict_proba(rows.x).max(axis=1), model.predict(rows.x) == rows.y
    return float(
        np.abs(np.bincount((sure * 10).clip(0, 9).astype(int), sure - right)).sum() / len(sure)
    )


def streams(model, case: Case, seed: int) -> Figures:
    yield "untaught", error(model, case.scored)
    if case.first.numeric:
        yield "all taught", error(taught(model, case.stream)[0], case.scored)
        return
    noisy, wrong = mislabelled(case.stream, 0.1, case.first.y, seed)
    ways = {
        "all taught": (case.stream,),
        "a tenth wrong": (noisy,),
        "only mistakes": (case.stream, True),
    }
    gaps = []
    for way, arguments in ways.items():
        after, ids, _ = taught(model, *arguments)
        yield way, error(after, case.scored)
        gaps.append(calibration_error(after, case.scored))
        if arguments[0] is noisy:
            least = np.argsort(after.support(ids), kind="stable")[: wrong.sum()]
    by_label = case.stream[np.argsort(case.stream.y, kind="stable")]
    yield "sorted by label", error(taught(model, by_label)[0], case.scored)
    yield "least supported are wrong", 100 * wrong[least].mean()
    yield "worst calibration error", max(gaps)


def new_policy(case: Case) -> tuple[Rows, Rows, Rows]:
    """Older lessons on a segment, as many newer ones that say otherwise, and rows to score."""
    if case.name == "smooth":
        old, new = "no", "yes"
        lessons, scored = (rows[rows.x.d.to_numpy() > 1] for rows in (case.stream, case.scored))
    elif case.name == "adult":
        old, new = "<=50K", ">50K"
        lessons, scored = (
            rows[(rows.x["occupation"] == "Exec-managerial").to_numpy()]
            for rows in (case.stream, case.scored)
        )
    else:  # a tenth of the classes go to another
        classes, old = np.unique(case.first.y), None
        moved, new = classes[: max(1, len(classes) // 10)], classes[-1]
        lessons, scored = (rows[np.isin(rows.y, moved)] for rows in (case.stream, case.scored))
    count = min(500, len(lessons) // 2)
    older, newer = lessons[:count], lessons[count : 2 * count]
    older = older if old is None else Rows(older.x, np.full(count, old))
    return older, Rows(newer.x, np.full(count, new)), Rows(scored.x, np.full(len(scored), new))


def changed_policy(model, case: Case) -> Figures:
    older, newer, scored = new_policy(case)
    before, ids, _ = taught(model, older)
    after = taught(before, newer)[0]
    yield "newer alone", 100 - error(taught(model, newer)[0], scored)
    yield "after the older", 100 - error(after, scored)
    yield "older are suspect", 100 * np.isin(ids, after.suspects()).mean()


class Peer:
    """Trained again on all that it is given."""

    def __init__(self, kind: str, rows: Rows) -> None:
        self._like, numeric = rows.x, rows.numeric
        self._boosted = kind == "trained again" and isinstance(rows.x, pd.DataFrame)
        if kind == "nearest neighbour":
            self._model = KNeighborsRegressor(10) if numeric else KNeighborsClassifier(1)
        elif self._boosted:
            self._model = (lightgbm.LGBMRegressor if numeric else lightgbm.LGBMClassifier)(
                verbose=-1
            )
        else:
            self._model = LogisticRegression(C=100, max_iter=1000)
        self._model.fit(self._coded(rows.x), rows.y)

    def predict(self, x) -> np.ndarray:
        return self._model.predict(self._coded(x))

    def _coded(self, x) -> np.ndarray:
        if not isinstance(x, pd.DataFrame):
            return x
        like = pd.get_dummies(self._like, dtype=float)
        coded = pd.get_dummies(x, dtype=float).reindex(columns=like.columns, fill_value=0)
        if not self._boosted:
            scale = like.std().where(like.nunique() > 2, 1)
            coded = ((coded - like.mean()) / scale).fillna(0)
        return coded.to_numpy()


def peer_streams(kind: str, case: Case, seed: int) -> Figures:
    yield "untaught", error(Peer(kind, case.first), case.scored)
    yield "all taught", error(Peer(kind, case.first + case.stream), case.scored)
    if not case.first.numeric:
        noisy = mislabelled(case.stream, 0.1, case.first.y, seed)[0]
        yield "a tenth wrong", error(Peer(kind, case.first + noisy), case.scored)


def new_classes(options: argparse.Namespace, case: Case, kind: str, seed: int) -> Figures:
    late = np.random.default_rng(seed).choice(np.unique(case.first.y), 10, replace=False)
    is_late, (old, new) = np.isin(case.first.y, late), _split(case.scored, late)
    model = cases.trained(options.keep, case.name, kind, seed, case.first[~is_late])
    lessons = case.first[is_late]
    rank = pd.Series(lessons.y).groupby(lessons.y).cumcount().to_numpy()
    for count in (1, 5, 10):
        after = taught(model, lessons[rank < count])[0]
        yield f"{count}: new right", 100 - error(after, new)
        yield f"{count}: old lose", error(after, old) - error(model, old)


def _split(rows: Rows, late: np.ndarray) -> tuple[Rows, Rows]:
    return rows[~np.isin(rows.y, late)], rows[np.isin(rows.y, late)]


def from_nothing(case: Case) -> Figures:
    model = open_bundle(blank_bundle(vector_schema(case.first.x.shape[1]), "category"), threads=1)
    for name, rows in {"770": case.first, "3,770": case.stream}.items():
        model = taught(model, rows)[0]
        yield f"{name}: error", error(model, case.scored)
        yield f"{name}: calibration error", calibration_error(model, case.scored)
        yield f"{name}: median unusual", float(np.median(model.unusualness(case.scored.x)))


def main() -> None:
    flags = cases.parser(__doc__)
    flags.add_argument("--no-peers", action="store_true")
    options = flags.parse_args()
    warnings.simplefilter("ignore", softwood.DataWarning)
    tables = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))

    def note(title: str, row: tuple[str, str], figures: Figures) -> None:
        for measure, figure in figures:
            tables[title][row][measure].append(figure)

    for name in options.only or [*cases.SIZES, "banking77"]:
        for seed in options.seeds:
            is_text = name == "banking77"
            case = (
                cases.banking_case(options, seed)
                if is_text
                else cases.table_case(options, name, seed)
            )
            for kind in options.kinds:
                model = cases.trained(options.keep, name, kind, seed, case.first)
                note("streams", (name, kind), streams(model, case, seed))
                if not case.first.numeric:
                    note("changed policy", (name, kind), changed_policy(model, case))
                if is_text:
                    note("new classes", (name, kind), new_classes(options, case, kind, seed))
            if is_text:
                note("from nothing", (name, "new"), from_nothing(case))
            for peer in () if options.no_peers else ("nearest neighbour", "trained again"):
                note("streams", (name, peer), peer_streams(peer, case, seed))
    for title, rows in tables.items():
        report.means(title, rows)


if __name__ == "__main__":
    main()
