"""What lessons change in a forest's explanations."""

from collections.abc import Callable

import numpy as np

from softwood.arrays import Floats
from softwood.forest.explanations import ForestExplanation
from softwood.forest.links import Scale
from softwood.labels import Label
from softwood.lessons.answering import Verdict
from softwood.lessons.state import State

_SURE = 1e-6
_LEAST = 1e-30
_SLIGHT = 0.05
_TAUGHT = " Lessons have moved this answer since training, and the tree does not show them."


def explain_taught(
    explain: Callable[[Floats, Label | None], list[ForestExplanation]],
    state: State,
    scale: Scale,
    values: Floats,
    target: Label | None,
    verdict: Verdict,
) -> list[ForestExplanation]:
    """The trained explanations, with the answers as taught and the difference in `remainder`."""
    outcome, answers = state.outcome, verdict.answers
    if target is not None:
        targets = np.full(len(values), outcome.index(target))
    elif answers.chosen is not None and len(outcome.classes) != 2:
        targets = np.asarray(answers.chosen)
    else:
        targets = np.full(len(values), outcome.positive_index if outcome.classes else 0)
    names, trained = outcome.classes or outcome.targets, state.trained.classes
    fold = state.fold(trained) if trained else np.arange(len(names))
    predictions, ballots, explained = answers.listed(), verdict.ballots is not None, {}
    for at in np.unique(targets).tolist():
        rows, sources = np.flatnonzero(targets == at), np.flatnonzero(fold == at)
        source = (trained or names)[sources[0]] if len(sources) else None
        before, after = verdict.trained[rows, at], answers.outputs[rows, at]
        for row, each, *pair in zip(
            rows, explain(values[rows], source), before, after, strict=True
        ):
            if source is None:
                each = _of_a_new_class(each)
                pair[0] = 0.5
            elif trained:
                pair[0] = each["probability"]  # of this class alone, before any merging
            shift = _linked(float(pair[1]), scale) - _linked(float(pair[0]), scale)
            if (
                abs(shift) > 1 and len(trained) == 2
            ):  # a trained output may be surer than `_linked` can be
                shift = _linked(float(pair[1]), scale) - each["output"]
            each["prediction"], each["target"] = predictions[row], names[at]
            each["probability"] = float(pair[1]) if trained else None
            each["output"] += shift
            each["remainder"] += shift
            each["lesson_shift"] = shift
            if summary := each["summary"]:
                said = state.called(summary["prediction"]) if trained else summary["prediction"]
                moved = abs(shift) > _SLIGHT * abs(each["output"] - each["baseline"])
                summary["prediction"] = said
                summary["agrees"] &= not trained or said == predictions[row]
                summary["note"] += _TAUGHT * bool(moved and ballots)
            explained[int(row)] = each
    return [explained[row] for row in range(len(values))]


def _of_a_new_class(explanation: ForestExplanation) -> ForestExplanation:
    """The trees know nothing of it, so all of its output is the lessons'."""
    parts = explanation["attributions"]
    nothing = (
        dict.fromkeys(parts, 0.0) if isinstance(parts, dict) else np.zeros_like(parts).tolist()
    )
    explanation.update({"output": 0.0, "baseline": 0.0, "remainder": 0.0, "attributions": nothing})
    explanation.update({"baseline_answer": 0.5, "summary": None, "paths": [], "wavelets": []})
    return explanation


def _linked(answer: float, scale: Scale) -> float:
    if scale == "log-odds":
        answer = min(max(answer, _SURE), 1 - _SURE)
        return float(np.log(answer / (1 - answer)))
    return float(np.log(max(answer, _LEAST))) if scale == "log" else answer
