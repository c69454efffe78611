"""How good a model's answers are."""

from typing import Any

import numpy as np

from softwood.arrays import Array, Floats, Ints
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


def full_scores(data: Dataset, outputs: Floats, chosen: Ints | None) -> dict[str, Any]:
    """All that `softwood evaluate` reports. A score that these rows cannot define is None."""
    scores: dict[str, Any] = {"rows": len(data), **headline_scores(data, outputs, chosen)}
    weights = np.ones(len(data)) if data.weights is None else data.weights
    if chosen is None:
        misses = outputs.astype(np.float64) - data.labels
        each = np.sqrt(np.average(misses**2, axis=0, weights=weights)).tolist()
        if len(each) > 1:
            scores["rmse_by_target"] = dict(zip(data.outcome.targets, each, strict=True))
        return scores

    classes = data.outcome.classes
    if outputs.shape[1] == 2:
        positive = data.outcome.positive
        ranked = [1 if positive is None else classes.index(positive)]
    else:
        ranked = list(range(outputs.shape[1]))
    curves = [_ranking(data.labels == at, outputs[:, at], weights) for at in ranked]
    defined = [curve for curve in curves if curve is not None]
    means = np.mean(defined, axis=0).tolist() if defined else (None, None)
    scores["roc_auc"], scores["average_precision"] = means

    cells = np.bincount(data.labels * len(classes) + chosen, data.weights, len(classes) ** 2)
    confusion = cells.reshape(len(classes), len(classes))
    scores["classes"] = list(classes)
    scores["per_class"] = [
        {
            "class": label,
            "precision": float(right / said) if said else None,
            "recall": float(right / actual) if actual else None,
            "rows": actual.item(),
        }
        for label, right, said, actual in zip(
            classes, confusion.diagonal(), confusion.sum(0), confusion.sum(1), strict=True
        )
    ]
    scores["confusion_matrix"] = confusion.tolist()
    return scores


def _ranking(truth: Array, score: Floats, weights: Floats) -> tuple[float, float] | None:
    """ROC AUC and average precision of one class against the rest."""
    # Tied scores share a threshold, so rows are grouped by distinct score, highest first.
    group = np.unique(-score, return_inverse=True)[1]
    hits, misses = np.bincount(group, weights * truth), np.bincount(group, weights * ~truth)
    if not hits.sum() or not misses.sum():
        return None
    found, raised = hits.cumsum(), (hits + misses).cumsum()
    auc = misses @ (found - hits / 2) / (hits.sum() * misses.sum())
    precision = np.divide(found, raised, out=np.zeros_like(found), where=raised > 0)
    return float(auc), float(hits @ precision / hits.sum())
