"""Whether a round's version may serve, as far as rows that it was not trained on can show.

There are two kinds of evidence, and each is unbiased under its own assumption:

- The newest rows show today's world, if nobody picked them. Wrong labels among them hide a loss.
- The earlier rows have trusted labels, but hold only if the world has not changed. The serving
  version has seen them, so both versions are trained again without each fold.

The newest rows are asked first. If they cannot tell, the earlier ones must give stronger evidence.
But where the world moves, the serving version is getting stale. Then the earlier rows are not
asked, and it keeps its place only if it is likely to be better.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from softwood.arrays import Array, Floats
from softwood.data.dataset import Dataset
from softwood.data.files.reading import joined
from softwood.lessons import index
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.monitoring.comparison import Comparison, Scored, score, taught
from softwood.monitoring.drift import distinct_training_rows
from softwood.monitoring.judgement import FEWEST_ROWS, LIKELY, NEARLY_SURE, Judgement, judge
from softwood_training.retraining.fitting import (
    Fitter,
    is_positive,
    noise_proof_losses,
    outputs_of,
    perfect_outputs,
)
from softwood_training.retraining.holdout import Holdout, Status
from softwood_training.retraining.plan import members_of
from softwood_training.retraining.rows import LESSON, in_schema

_TESTED = 5  # held rows of a class
_STAND_IN_SHARE = 0.8  # of a version's training rows, that it takes to train its like again
_NEAR_COPY = 0.05  # the squared distance to a row, over that to the next nearest
_DESPITE_NOISE = 2.5  # standard errors by which a version must win where labels may be wrong


class Verdict(NamedTuple):
    judgement: Judgement
    comparison: Comparison
    fitter: Fitter
    """With the members of the version that was judged."""
    held: tuple[Dataset, Floats] | None = None
    """The weighted rows that it was judged on, and its outputs for them."""
    lessons_vote: bool = False


class _Rivals(NamedTuple):
    """The versions that one holdout judges, as they would serve."""

    old: Model
    new: Model
    voted: Model
    """The new one, were its absorbed lessons to go on voting."""


@dataclass(frozen=True)
class Judge:
    serving: Model
    status: Status
    slack: float
    fitter: Fitter
    serving_fitter: Fitter
    """Trains as the serving version was trained."""
    moving: bool
    """Whether forgetting has helped in more than one of the latest rounds."""

    def verdict(self, newest: Holdout | None) -> Verdict:
        """`newest` is None if the new rows are too few to judge by, or no fair sample."""
        if newest is None:
            return self._tried(self.status.folds(), self.fitter, NEARLY_SURE)
        if not newest.held.any():  # a file that the user vouches for
            return self._tried([newest], self.fitter, LIKELY)
        first = self._tried([newest], self.fitter, -LIKELY if self.moving else LIKELY)
        may_be_no_worse = judge(first.comparison, self.slack, -LIKELY).convinces
        if first.judgement.convinces or self.moving or not may_be_no_worse:
            return first
        second = self._tried(self.status.folds(), first.fitter, NEARLY_SURE)
        reason = f"{first.judgement.reason}; {second.judgement.reason}"
        chosen = second if second.judgement.convinces else first
        # The figures stay those of the rows that are later than the training rows.
        judgement = Judgement(chosen.judgement.standing, reason)
        return chosen._replace(judgement=judgement, comparison=first.comparison)

    def _tried(self, holdouts: list[Holdout], fitter: Fitter, evidence: float) -> Verdict:
        """On the rows of all these holdouts, each scored by the versions that did not see it."""
        if sum(len(each.data) for each in holdouts) < FEWEST_ROWS:
            few = Judgement("untested", "too few rows can judge it: wait, or give --holdout")
            return Verdict(few, Comparison(0, 0, [], []), replace(fitter, members=()))
        outputs, scores, like = [], [], holdouts[0]
        for holdout in holdouts:
            rivals = self._rivals(holdout, fitter)
            fitter = replace(fitter, members=members_of(rivals.new.bundle.details))
            outputs.append(outputs_of(rivals.new, holdout.data))
            scores.append([self._scored(each, holdout) for each in rivals])
        held = fitter.weighted(joined([each.data for each in holdouts]))
        old, new, voted = map(Scored.joined, zip(*scores, strict=True))

        of_voting = Comparison.between(rivals.new, rivals.voted, new, voted)
        helps = judge(of_voting, self.slack).standing == "better"
        vote = rivals.voted is not rivals.new and (helps or self._has_untested_class(held))
        model, new = (rivals.voted, voted) if vote else (rivals.new, new)
        found = Comparison.between(rivals.old, model, old, new)
        standing, reason = judgement = judge(found, self.slack, evidence)
        may_be_wrong = judgement.convinces and like.held.any() and not like.seen
        if may_be_wrong and (doubt := self._doubt(rivals.old, model, held, found)):
            standing, reason = "uncertain", f"{reason}, but {doubt}"
        judgement = Judgement(standing, f"on {found.rows:,} {like.name}, {reason}")
        return Verdict(judgement, found, fitter, (held, np.concatenate(outputs)), vote)

    def _scored(self, model: Model, holdout: Holdout) -> Scored:
        data = in_schema(holdout.data, model.schema)
        scored = score(model, data, np.arange(len(data)), self.serving)
        if not holdout.held.any():
            return scored
        # The round's own rows were kept from training, even where others have the same cells.
        return replace(scored, seen=np.zeros(len(data), bool), moving=self.moving)

    def _doubt(self, old: Model, new: Model, held: Dataset, found: Comparison) -> str | None:
        """Why a version that does well on the newest rows may only have learned wrong labels."""
        before, after = outputs_of(old, held), outputs_of(new, held)
        if not _are_related(after, perfect_outputs(held)):
            return "its answers fit the labels no better than chance"
        if _is_worse_than_usual(found, self.serving.bundle.scores):
            saved = noise_proof_losses(before, held) - noise_proof_losses(after, held)
            if not is_positive(saved, LIKELY if self.moving else _DESPITE_NOISE):
                return "both do worse than usual, as on wrong labels, which can hide a loss"
        return None

    def _rivals(self, holdout: Holdout, fitter: Fitter) -> _Rivals:
        status, rows, serving = self.status, self.status.rows, self.serving
        copies = self._copies(holdout)
        lessons, kept = rows.lessons & ~copies, status.trained & ~holdout.withheld & ~copies
        known = status.known & status.trained
        if holdout.seen and known.sum() >= _STAND_IN_SHARE * distinct_training_rows(serving.bundle):
            voters = lessons & ~status.known
            old = self._taught(self._trained(self.serving_fitter, known & kept, voters), voters)
        else:
            pinned = serving.state.absorbed.holds(rows.ids)
            old = self._taught(serving, lessons & (rows.sources == LESSON) & ~pinned)
        voters = lessons & ~holdout.withheld
        new = self._trained(fitter, kept, voters)
        return _Rivals(old, new, self._taught(new, voters))

    def _trained(self, fitter: Fitter, among: Array, voters: Array) -> Model:
        model = open_bundle(fitter.fit(among, finish=bool(voters.any())))
        if not (voters.any() and self.serving.bundle.scores):
            return model
        # No rows were left to tune its vote on, and an untuned one would be no fair match.
        memory = replace(model.state.memory, rule=self.serving.state.memory.rule)
        return open_bundle(memory.recorded_in(model.bundle))

    def _taught(self, model: Model, lessons: Array) -> Model:
        rows = self.status.rows
        batches = np.unique(rows.arrived[lessons], return_inverse=True)[1]
        return taught(model, in_schema(rows.take(lessons), model.schema), batches)

    def _copies(self, holdout: Holdout) -> Array:
        """(rows,): the lessons that would give a held row's label away.

        People teach one case several times with small changes. Unless the held rows are drawn as
        requests are, such near copies would credit a version for remembering.
        """
        lessons, keys = self.status.rows.lessons, self.status.keys
        copies = lessons & np.isin(keys, keys[holdout.held])
        if lessons.any() and not holdout.is_traffic:
            vectors, count = self._vectors(holdout.data), len(holdout.data)
            held = index.build(vectors, np.zeros(count, np.uint64), np.ones(count, bool))
            squared = index.nearest(held, self._lesson_vectors).squared[:, :count]
            copies[lessons] |= (squared[:, :-1] < _NEAR_COPY * squared[:, 1:]).any(axis=1)
        return np.asarray(copies)

    @cached_property
    def _lesson_vectors(self) -> Array:
        return self._vectors(self.status.rows.take(self.status.rows.lessons))

    def _vectors(self, data: Dataset) -> Array:
        records = self.serving.records(in_schema(data, self.serving.schema).values)
        layout = self.serving.state.lessons.records.array.dtype
        return np.ascontiguousarray(records.view(layout)["vector"][:, 0])

    def _has_untested_class(self, held: Dataset) -> bool:
        """Whether lessons gave most of some class's rows, and too few held rows have that class.

        Nothing then shows that training has learned it.
        """
        rows = self.status.rows
        if not (classes := len(held.target_schema.classes)):
            return False
        taught = np.bincount(rows.data.labels, rows.lessons, classes)
        mostly = 2 * taught > np.bincount(rows.data.labels, None, classes)
        return bool((np.bincount(held.labels, None, classes)[mostly] < _TESTED).any())


def _is_worse_than_usual(comparison: Comparison, usual: Mapping[str, float]) -> bool:
    """Whether the new version scores below the old one's validation, by two standard errors."""
    found = next(each for each in comparison.differences if each.measure in ("error", "rmse"))
    if (before := usual.get(found.measure)) is None:
        return False
    variance = found.b * (1 - found.b) if found.measure == "error" else found.b**2 / 2
    chance = 2 * math.sqrt(variance * (1 / comparison.rows + 1 / usual["rows"]))
    return found.b - before > max(before / 10, chance)


def _are_related(outputs: Floats, truth: Floats) -> bool:
    """Whether outputs follow the labels, by three standard errors. On shuffled ones, models tie.

    The variance is that of their covariance over all the ways to shuffle the rows.
    """
    a, b = outputs - outputs.mean(axis=0), truth - truth.mean(axis=0)
    variance = np.sum((a.T @ a) * (b.T @ b)) / (len(a) - 1)
    return bool(np.sum(a * b) > 3 * math.sqrt(max(variance, 0)))
