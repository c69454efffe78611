"""The models that soft forests are compared with, at their defaults.

Each gets categories in the form that it handles best, and missing numbers as they are.
"""

import lightgbm
import numpy as np
import pandas as pd
from sklearn import ensemble

PEERS = ["LightGBM", "XGBoost", "CatBoost", "random forest"]


def categories_of(frame: pd.DataFrame) -> dict[str, pd.CategoricalDtype]:
    return {
        name: pd.CategoricalDtype(sorted(column.dropna().unique()))
        for name, column in frame.items()
        if not pd.api.types.is_numeric_dtype(column)
    }


def coded(rows: pd.DataFrame, kinds: dict[str, pd.CategoricalDtype]) -> pd.DataFrame:
    """With these types of category, where one that they lack is a gap."""
    return rows.assign(
        **{
            name: rows[name].where(rows[name].isin(kind.categories)).astype(kind)
            for name, kind in kinds.items()
        }
    )


class Peer:
    def __init__(self, name: str, regression: bool, seed: int, threads: int) -> None:
        self.name, self.regression, self.seed, self.threads = name, regression, seed, threads

    def fit(self, rows: pd.DataFrame, labels: pd.Series) -> "Peer":
        self.categories = categories_of(rows)
        if not self.regression:
            self.classes_, labels = np.unique(labels, return_inverse=True)
        self.model = self._fitted(self._prepared(rows), labels)
        return self

    def predict(self, rows: pd.DataFrame) -> np.ndarray:
        return self.model.predict(self._prepared(rows))

    def predict_proba(self, rows: pd.DataFrame) -> np.ndarray:
        return self.model.predict_proba(self._prepared(rows))

    def _fitted(self, rows, labels):
        return self._model().fit(rows, labels)

    def _model(self):
        kind = "Regressor" if self.regression else "Classifier"
        shared = {"random_state": self.seed, "n_jobs": self.threads}
        match self.name:
            case "LightGBM":
                return getattr(lightgbm, f"LGBM{kind}")(**shared, verbose=-1)
            case "XGBoost":
                import xgboost

                return getattr(xgboost, f"XGB{kind}")(**shared, enable_categorical=True)
            case "CatBoost":
                import catboost

                return getattr(catboost, f"CatBoost{kind}")(
                    random_state=self.seed,
                    thread_count=self.threads,
                    cat_features=list(self.categories),
                    verbose=0,
                    allow_writing_files=False,
                )
        return getattr(ensemble, f"RandomForest{kind}")(**shared)

    def _prepared(self, rows: pd.DataFrame) -> pd.DataFrame:
        if self.name == "CatBoost":
            return rows.fillna(dict.fromkeys(self.categories, "missing"))
        rows = coded(rows, self.categories)
        return pd.get_dummies(rows) if self.name == "random forest" else rows
