"""How good a model's answers are."""

from typing import Any

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.dataset import Dataset

# Keeps one confident mistake from making the log loss infinite.
_LEAST_PROBABILITY = 1e-15
_LEAST_MEAN = 1e-30


class RegressionScores:
    """RMSE, MAE and R², added up part by part. With a Tweedie `power`, also the mean deviance."""

    def __init__(self, power: float | None = None) -> None:
        self._power, self._weight = power, 0.0
        self._origin: Floats | None = None
        self._sums: dict[str, Any] = {}

    def add(self, labels: Floats, outputs: Floats, weights: Floats | None = None) -> None:
        """`labels` and `outputs` are (rows, targets)."""
        weights = np.ones(len(labels)) if weights is None else weights
        # Squares about zero would lose the spread of a target that is far from zero.
        self._origin = labels[0].copy() if self._origin is None else self._origin
        misses, moved = outputs - labels, labels - self._origin
        amounts = {"square": misses**2, "size": abs(misses), "sum": moved, "spread": moved**2}
        if self._power is not None:
            amounts["deviance"] = deviances(labels, outputs, self._power)
        self._weight += float(weights.sum())
        for name, amount in amounts.items():
            self._sums[name] = self._sums.get(name, 0) + weights @ amount

    def scores(self) -> dict[str, float | None]:
        """None for the R² of a constant target, and the deviance of labels outside its range."""
        means = {name: each / self._weight for name, each in self._sums.items()}
        square, variance = means["square"], means["spread"] - means["sum"] ** 2
        scores = {
            "rmse": float(np.sqrt(square.mean())),
            "mae": float(means["size"].mean()),
            "r2": float(1 - (square / variance).mean()) if (variance > 0).all() else None,
        }
        if "deviance" in means:
            deviance = float(means["deviance"].mean())
            scores["deviance"] = deviance if np.isfinite(deviance) else None
        return scores

    @property
    def rmse_by_target(self) -> list[float]:
        return list(np.sqrt(self._sums["square"] / self._weight).tolist())


def deviances(labels: Floats, means: Floats, power: float) -> Floats:
    """Tweedie's unit deviance, for a power from 1 (Poisson) to 2 (gamma)."""
    means = np.maximum(means, _LEAST_MEAN, dtype=np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        if power == 1:
            half = labels * np.log(np.where(labels == 0, 1, labels / means)) - labels + means
        elif power == 2:
            half = labels / means - np.log(labels / means) - 1
        else:
            low, high = 1 - power, 2 - power
            half = labels**high / (low * high) - labels * means**low / low + means**high / high
    return np.asarray(2 * half)


def headline_scores(
    data: Dataset, outputs: Floats, chosen: Ints | None = None, power: float | None = None
) -> dict[str, float]:
    """Error and log loss, or `RegressionScores`, of (rows, classes or targets) `outputs`."""
    weights = data.weights
    if not data.outcome.classes:
        sums = RegressionScores(power)
        sums.add(data.labels, outputs, weights)
        scores = sums.scores()
        if scores["r2"] is None:  # a manifest has numbers only; this is scikit-learn's convention
            scores["r2"] = float(not scores["rmse"])
        return {name: score for name, score in scores.items() if score is not None}
    chosen = data.outcome.choose(outputs) if chosen is None else chosen
    # A class that the model never saw comes after its own, and has no probability.
    known = data.labels < outputs.shape[1]
    truth = outputs[np.arange(len(data)), data.labels * known].astype(np.float64) * known
    losses = -np.log(np.maximum(truth, _LEAST_PROBABILITY))
    return {
        "error": float(np.average(chosen != data.labels, weights=weights)),
        "log_loss": float(np.average(losses, weights=weights)),
    }


def validation_scores(
    trained: Dataset, held: Dataset, outputs: Floats, chosen: Ints | None = None
) -> dict[str, float]:
    """A manifest's scores on `held`, beside those of guessing the commonest class or the mean."""
    if trained.outcome.classes:
        counts = np.bincount(trained.labels, trained.weights, trained.outcome.width)
        guess, name = counts / counts.sum(), "error"
    else:
        guess, name = np.average(trained.labels, axis=0, weights=trained.weights), "rmse"
    guesses = np.broadcast_to(guess, (len(held), len(guess)))
    baseline = headline_scores(held, guesses, np.full(len(held), guess.argmax()))
    scores = headline_scores(held, outputs, chosen)
    return {"rows": len(held), **scores, f"baseline_{name}": baseline[name]}
