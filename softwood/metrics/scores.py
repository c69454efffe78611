"""How good a model's answers are."""

import numpy as np

from softwood.arrays import Floats, Ints
from softwood.dataset import Dataset

# Keeps one confident mistake from making the log loss infinite.
_LEAST_PROBABILITY = 1e-15


def headline_scores(data: Dataset, outputs: Floats, chosen: Ints | None = None) -> dict[str, float]:
    """Error and log loss, or RMSE, MAE and R², of (rows, classes or targets) `outputs`."""
    weights = data.weights
    if not data.outcome.classes:
        misses = outputs.astype(np.float64) - data.labels
        squared = np.average(misses**2, axis=0, weights=weights)
        centred = data.labels - np.average(data.labels, axis=0, weights=weights)
        spread = np.average(centred**2, axis=0, weights=weights)
        unexplained = np.divide(squared, spread, out=(squared > 0) * 1.0, where=spread > 0)
        return {
            "rmse": float(np.sqrt(squared.mean())),
            "mae": float(np.average(np.abs(misses).mean(axis=1), weights=weights)),
            "r2": float(1 - unexplained.mean()),
        }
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
