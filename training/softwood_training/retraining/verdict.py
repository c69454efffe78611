"""Whether a retrained version may serve, and why."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from softwood.cli.compare import worse_text
from softwood.cli.layout import SCORE_NAMES, score_text
from softwood.monitoring.comparing import FEWEST_ROWS, Comparison

Scores = Mapping[str, float]
_LEAST_SKILL = 0.5


class Verdict(NamedTuple):
    promote: bool
    reason: str


def judge(comparison: Comparison | None, old: Scores, new: Scores, slack: float) -> Verdict:
    """`old` and `new` are the versions' validation scores, each on rows of its own."""
    name = "error" if "error" in new else "rmse"
    validated = name in old and name in new
    if validated:
        scores = " against ".join(score_text(name, each[name]) for each in (new, old))
        scores = f"its validation {SCORE_NAMES[name]} is {scores}"
        # Where only mistakes are taught, any version at all beats the old one on the lessons.
        if _skill(new, name) + _margin(new, name) / _baseline(new, name) < _LEAST_SKILL * _skill(
            old, name
        ):
            return Verdict(False, f"{scores}, so it has lost over half of the lead over guessing")
    if comparison is not None and comparison.rows >= FEWEST_ROWS:
        rows = f"on {comparison.rows:,} rows that neither version has seen"
        if worse := comparison.clearly_worse(slack):
            return Verdict(False, f"{rows}, {worse_text(worse)}, which is clearly worse")
        standing = "better" if comparison.differences[0].high < 0 else "not clearly worse"
        return Verdict(True, f"it is {standing} {rows}")
    few = f"there are under {FEWEST_ROWS} rows that neither version has seen"
    if not validated:
        return Verdict(False, f"{few}; teach more, or give --holdout")
    worse_by = new[name] - old[name] - math.hypot(_margin(old, name), _margin(new, name))
    if worse_by > slack * old[name]:
        return Verdict(False, f"{few}, and {scores}, which is clearly worse")
    return Verdict(True, f"{few}, but {scores}, which is not clearly worse")


def _skill(scores: Scores, name: str) -> float:
    """1 for no mistake, and 0 for as many as always guessing the commonest class or the mean."""
    return 1 - scores[name] / _baseline(scores, name)


def _baseline(scores: Scores, name: str) -> float:
    return max(scores[f"baseline_{name}"], 1e-12)


def _margin(scores: Scores, name: str) -> float:
    """Half of a 95% interval: binomial for an error rate, and for RMSE that of normal misses."""
    rows, score = scores["rows"], scores[name]
    if name == "rmse":
        return 1.96 * score / math.sqrt(2 * rows)
    share = (score * rows + 2) / (rows + 4)
    return 1.96 * math.sqrt(share * (1 - share) / (rows + 4))
