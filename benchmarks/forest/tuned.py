"""LightGBM, tuned for as much processor time as softwood takes on the same table.

It validates as softwood does: on up to three fifths of the rows in turn, by log loss or squared
error. It starts from its defaults. Each further trial draws half of the best settings anew, and
every trial stops early. The time includes training the best again on all the rows.
"""

import math
import time

import lightgbm
import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.forest.peers import Peer

# Each is drawn evenly on a log scale.
RANGES = {
    "learning_rate": (0.02, 0.25),
    "num_leaves": (4, 200),
    "min_child_samples": (2, 80),
    "colsample_bytree": (0.2, 1.0),
    "subsample": (0.5, 1.0),
    "reg_lambda": (0.001, 20.0),
    "cat_smooth": (5.0, 100.0),
}
PATIENCE = 30
MOST_ROUNDS = 5000


class Tuned(Peer):
    def __init__(self, regression: bool, seed: int, threads: int, seconds: float) -> None:
        super().__init__("LightGBM", regression, seed, threads)
        self.seconds, self.trials = seconds, 0

    def _fitted(self, rows, labels):
        deadline, random = time.process_time() + self.seconds, np.random.default_rng(self.seed)
        kind = KFold if self.regression else StratifiedKFold
        folds = list(kind(5, shuffle=True, random_state=self.seed).split(rows, labels))
        folds = folds[: min(3, math.ceil(7500 / len(rows)))]
        data = lightgbm.Dataset(rows, labels, params={"feature_pre_filter": False, "verbose": -1})
        best, least, reserve, settings = {}, math.inf, 0.0, {"subsample_freq": 1}
        while time.process_time() + reserve < deadline:
            loss, rounds, again = self._trial(settings, data, folds, deadline, reserve)
            self.trials += 1
            if loss < least:
                best, least, reserve = settings | {"n_estimators": rounds}, loss, again
            settings = {name: best[name] for name in best.keys() - {"n_estimators"}} | drawn(random)
        return self._model().set_params(**best).fit(rows, labels)

    def _trial(self, settings, data, folds, deadline, reserve):
        """The least loss, its round, and the seconds that so many rounds take on all the rows."""
        start, losses, costs = time.process_time(), [], []

        def watch(state):
            now = time.process_time()
            losses.append(state.evaluation_result_list[0][2])
            costs.append((now - start) / len(folds) / 0.8)
            best = int(np.argmin(losses))
            if len(losses) > best + PATIENCE or now + max(reserve, costs[best]) > deadline:
                raise lightgbm.callback.EarlyStopException(best, state.evaluation_result_list)

        classes = 0 if self.regression else len(self.classes_)
        task = {"objective": {0: "l2", 2: "binary"}.get(classes, "multiclass")}
        task |= {"num_class": classes} if classes > 2 else {}
        task |= {"seed": self.seed, "num_threads": self.threads, "verbose": -1}
        lightgbm.cv(settings | task, data, MOST_ROUNDS, folds, callbacks=[watch])
        best = int(np.argmin(losses))
        return losses[best], best + 1, costs[best]


def drawn(random: np.random.Generator) -> dict[str, float]:
    settings = {"extra_trees": bool(random.random() < 0.3)}
    for name, (low, high) in RANGES.items():
        value = math.exp(random.uniform(math.log(low), math.log(high)))
        settings[name] = round(value) if isinstance(low, int) else value
    return {name: value for name, value in settings.items() if random.random() < 0.5}
