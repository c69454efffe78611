"""What scikit-learn asks of a fitted estimator, so that its inspection tools take a model."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from softwood.arrays import Array
from softwood.errors import UnsupportedError
from softwood.labels import Label


class ScikitLearnMixin(ABC):
    """Only scikit-learn calls what imports scikit-learn, so the core does not depend on it."""

    @property
    @abstractmethod
    def classes(self) -> tuple[Label, ...]: ...

    @abstractmethod
    def predict(self, rows: Any) -> Array: ...

    @property
    def classes_(self) -> Array:
        if not self.classes:
            raise AttributeError("a regression model has no classes_")
        return np.array(self.classes)

    def fit(self, X: Any, y: Any) -> NoReturn:
        """scikit-learn takes nothing for an estimator that lacks this."""
        raise UnsupportedError(
            "a loaded model cannot be fitted: use an estimator of softwood_training, or learn()"
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, or R²."""
        metrics = import_module("sklearn.metrics")
        measure = metrics.accuracy_score if self.classes else metrics.r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        utils = import_module("sklearn.utils")
        return utils.Tags(
            estimator_type="classifier" if self.classes else "regressor",
            target_tags=utils.TargetTags(required=True),
            input_tags=utils.InputTags(allow_nan=True, string=True),
            classifier_tags=utils.ClassifierTags() if self.classes else None,
            regressor_tags=None if self.classes else utils.RegressorTags(),
        )
