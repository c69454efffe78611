"""The one judgement of a new version, which `compare`, `promote --data` and `retrain` share."""

from typing import Literal, NamedTuple

from softwood.display import percent
from softwood.errors import listed, quoted
from softwood.monitoring.comparison import Comparison, Difference

SLACK = 0.05
"""A score that is worse by less than this share is a tie. Another seed moves it about as much."""
FEWEST_ROWS = 20
"""On fewer rows even a useless version may not be clearly worse, so they decide nothing."""
LIKELY, NEARLY_SURE = 0.84, 1.64
"""The standard errors that give one-sided bounds of 80% and 95%."""
_NEARLY_PERFECT = 0.01  # Below this, a share of a classifier's score is too small to matter.


class Judgement(NamedTuple):
    standing: Literal["worse", "untested", "uncertain", "no worse", "better"]
    reason: str
    """A clause about the second version."""

    @property
    def refuses(self) -> bool:
        """Whether even a person who asks for the version should be stopped."""
        return self.standing in ("worse", "untested")

    @property
    def convinces(self) -> bool:
        """Whether the version may be promoted with nobody watching."""
        return self.standing in ("no worse", "better")


def judge(comparison: Comparison, slack: float, evidence: float = LIKELY) -> Judgement:
    """How the second version stands against the first.

    It is no worse if each measure is within the slack by `evidence` standard errors. Below 0,
    the burden of proof is on the first version.
    """
    if comparison.lost:
        return Judgement("worse", f"it lacks the class {listed(comparison.lost, 5)}")
    judged = comparison.judged
    for each in judged:
        if each.low > _tolerance(each, slack):
            return Judgement("worse", f"{_scores(each)}, which is clearly worse")
    for recall in comparison.recalls:
        # Any move of a cut-off costs some class recall. It is a loss if it buys less than it costs.
        if recall.least_loss > slack * recall.a and recall.a - recall.b > recall.alarms_saved:
            scores = f"{percent(recall.b)} against {percent(recall.a)}"
            reason = f"its recall of {quoted(recall.label)} is {scores}, which is clearly worse"
            return Judgement("worse", reason)
    if comparison.rows < FEWEST_ROWS:
        return Judgement("untested", f"it takes {FEWEST_ROWS} unseen rows to tell them apart")
    # Few answers may differ, while every row has a say in the Brier score. If that is likely to be
    # better, it vouches for the other measure.
    bounds = {each.measure: each.b - each.a + evidence * each.standard_error for each in judged}
    vouched = bounds.get("brier", 0) < 0
    for each in judged:
        bound = min(each.b - each.a, bounds[each.measure]) if vouched else bounds[each.measure]
        if bound > _tolerance(each, slack):
            return Judgement("uncertain", f"{_scores(each)}, and it may be worse")
    if judged[0].high < 0:
        return Judgement("better", f"{_scores(judged[0])}, which is clearly better")
    verdict = "about as good" if judged[0].b > judged[0].a else "no worse"
    return Judgement("no worse", f"{_scores(judged[0])}, which is {verdict}")


def _tolerance(each: Difference, slack: float) -> float:
    bounded = each.measure in ("error", "cost", "brier")
    return slack * (max(each.a, _NEARLY_PERFECT) if bounded else each.a)


def _scores(each: Difference) -> str:
    return f"its {each.name} is {each.shown(each.b)} against {each.shown(each.a)}"
