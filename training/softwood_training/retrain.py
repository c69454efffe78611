"""One round of retraining: fetch the lessons, train, stage, compare, and promote."""

import hashlib
import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softwood import load, versions
from softwood.bundle import Bundle, check_destination
from softwood.cli.compare import comparison_text
from softwood.cli.layout import SCORE_NAMES, score_text
from softwood.client import Client
from softwood.compatibility import changes
from softwood.data.dataset import Dataset
from softwood.data.files.opening import Source
from softwood.data.files.options import FileOptions, Note
from softwood.errors import BundleError, DataError, UnsupportedError, quoted
from softwood.forest.summary import is_distilled
from softwood.lessons.memory import public_ids, with_public_ids
from softwood.model import Model
from softwood.monitoring.comparison import (
    Comparison,
    ServedLessons,
    compare_on_file,
    score,
    title,
)
from softwood.monitoring.drift import trained_on
from softwood.monitoring.judgement import FEWEST_ROWS, SLACK
from softwood.monitoring.judgement import judge as judge_rows
from softwood_training.boundary.settings import BoundarySettings
from softwood_training.data.reading import read_like
from softwood_training.forest.settings import ForestSettings
from softwood_training.recipes import trained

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
        found = judge_rows(comparison, slack)
        return Verdict(not found.refuses, f"{rows}, {found.reason}")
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


_INPUTS = "retrained_on"
"""The key in a bundle's settings for a hash of all that went into it."""
_HELD_SHARE, _MOST_HELD = 0.2, 2000


@dataclass(frozen=True, kw_only=True)
class Retraining:
    folder: Path
    data: tuple[Path, ...]
    client: Client
    holdout: Path | None = None
    options: FileOptions = field(default_factory=FileOptions)
    changed: Mapping[str, Any] = field(default_factory=dict)
    """Training settings that are to differ from the model's."""
    slack: float = SLACK
    stage_only: bool = False
    report: Callable[[str], None]
    note: Note

    def run(self) -> Verdict:
        check_destination(self.folder)
        serving = load(self.folder)
        if is_distilled(serving.bundle):
            raise UnsupportedError(
                f"{title(serving)} was distilled from a forest: retrain that, and distil it again"
            )
        if not self.data and serving.bundle.scores and _INPUTS not in serving.bundle.settings:
            self.note(f"With no DATA, {title(serving)}'s own training rows are not trained on.")
        name = str(serving.name)
        lessons = ServedLessons.fetch(self.client, name)
        suspects = self.client.examples(name, suspect=True) if lessons.export else ()
        verdict = self._run(serving, lessons, {each["id"] for each in suspects})
        self.report(verdict.reason)
        return verdict

    def _run(self, serving: Model, lessons: ServedLessons, suspects: set[str]) -> Verdict:
        taught = lessons.read(serving)
        inputs = self._inputs(lessons, taught)
        if (done := self._trained_on(inputs)) is not None:
            return Verdict(False, f"Nothing to do: version {done} had the same data and lessons.")
        self.report(f"Fetched {len(taught or ()):,} lessons.")
        if suspects:
            some = ", ".join(map(quoted, sorted(suspects)[:3])) + ", ..." * (len(suspects) > 3)
            self.report(
                f"Leaving suspect lessons out of training, {len(suspects):,} in all: {some}"
            )
        held = _held_out(serving, taught, suspects) if taught and not self.holdout else set()
        if held:
            self.report(f"Holding {len(held):,} lessons out of training, to compare on.")

        bundle = self._train(serving, lessons, suspects | held)
        bundle = replace(bundle, settings={**bundle.settings, _INPUTS: inputs})
        saved = bundle.save(self.folder, staged=True)
        candidate = load(saved)
        self.report(f"Staged {saved}")

        comparison = self._compare([serving, candidate], lessons, held)
        old, new = title(serving), title(candidate)
        if comparison and comparison.rows:
            self.report(f"\n{comparison_text(comparison, old, new, self.slack)}\n")
        passed, reason = judge(comparison, serving.bundle.scores, bundle.scores, self.slack)
        if passed and (reasons := changes(lessons.applied(serving, None).snapshot(), bundle)):
            passed, reason = False, "; ".join(reasons)
        if passed and self.stage_only:
            passed, reason = False, f"--stage was given, though {reason}"
        if passed and load(self.folder).version != serving.version:
            passed, reason = False, f"another version has taken the place of {old} meanwhile"
        if not passed:
            return Verdict(False, f"Did not promote {new}: {reason}. It stays staged.")
        versions.promote(saved)
        return Verdict(True, f"Promoted {new}: {reason}.")

    def _train(self, serving: Model, lessons: ServedLessons, without: Collection[str]) -> Bundle:
        paths: list[Source] = [*self.data, *([lessons.export] if lessons.export else [])]
        if not paths:
            raise DataError("there is nothing to train on: give DATA, or teach the model first")
        training = read_like(serving.bundle, paths, self.options, self.note)
        data = training.data
        if data.ids is not None:
            data = data.take(np.flatnonzero([id not in without for id in data.ids.tolist()]))
        named = lessons.applied(serving, None)
        data = _as_now_named(data, named, lessons) if data.target_schema.classes else data
        self.report(f"Training on {len(data):,} rows, with the settings of {title(serving)}.")
        settings = _settings(named, len(data.target_schema.classes), self.changed)
        bundle = trained(data, None, settings, training.recipe)
        # Rows that were public stay so, unless a lesson has taken one's id.
        public = public_ids(bundle) | public_ids(serving.bundle)
        return with_public_ids(bundle, public.difference(() if data.ids is None else data.ids))

    def _compare(
        self, models: list[Model], lessons: ServedLessons, held: set[str]
    ) -> Comparison | None:
        """Both versions as they would serve: taught every lesson but those that judge them."""
        read = [lessons.read(model) for model in models]
        a, b = (lessons.applied(*pair, held) for pair in zip(models, read, strict=True))
        if self.holdout:
            return compare_on_file(a, b, self.holdout, self.options, self.note)
        if not held or read[0] is None or read[1] is None:
            return None
        rows = np.flatnonzero([id in held for id in _ids(read[0])])
        return Comparison.between(
            a,
            b,
            score(a, read[0].take(rows), rows + 1, a),
            score(b, read[1].take(rows), rows + 1, a),
        )

    def _inputs(self, lessons: ServedLessons, taught: Dataset | None) -> str:
        """An id always names the same lesson, and a file is known by its size and time."""
        paths = [*self.data, *([self.holdout] if self.holdout else [])]
        files = [file for path in paths for file in [path, *sorted(path.rglob("*"))]]
        stats = [file.stat() for file in files if file.is_file()]
        facts = [
            [(each.st_size, each.st_mtime_ns) for each in stats],
            _ids(taught) if taught else [],
            [lessons.renamed, lessons.retired, self.changed, vars(self.options)],
        ]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]

    def _trained_on(self, inputs: str) -> int | None:
        """The newest version, if it had these inputs. It may have been refused, or rolled back."""
        newest = versions.versions(self.folder)[-1]
        try:
            settings = Bundle.read(self.folder / str(newest)).settings
        except BundleError:
            return None
        return newest if settings.get(_INPUTS) == inputs else None


def _ids(data: Dataset) -> list[str]:
    return data.example_ids(np.arange(len(data)))


def _held_out(serving: Model, taught: Dataset, suspects: set[str]) -> set[str]:
    """Some of the lessons that the serving version was not trained on, if there are enough."""
    seen = trained_on(serving.bundle, taught.values)
    known = suspects | set(serving.example_ids)
    new = [
        id
        for at, id in enumerate(_ids(taught))
        if id not in known and (seen is None or not seen[at])
    ]
    # A few will turn out to be copies of rows that were trained on.
    count = min(max(round(_HELD_SHARE * len(new)), FEWEST_ROWS + 5), _MOST_HELD)
    if len(new) < 2 * count:
        return set()
    return {new[at] for at in np.random.default_rng(0).choice(len(new), count, replace=False)}


def _as_now_named(data: Dataset, named: Model, lessons: ServedLessons) -> Dataset:
    """Merged classes as one, since nothing tells them apart, and no class without a row."""
    shown = list(map(named.shown_label, data.target_schema.classes))
    retired = set(map(str, lessons.retired))
    present = (shown[at] for at in np.unique(data.labels).tolist())
    classes = tuple(label for label in dict.fromkeys(present) if str(label) not in retired)
    if len(classes) < 2:
        raise DataError(f"training needs rows of two classes or more, and has {len(classes)}")
    places = {label: at for at, label in enumerate(classes)}
    labels = np.array([places.get(label, -1) for label in shown])[data.labels]
    data = replace(data, target_schema=replace(data.target_schema, classes=classes), labels=labels)
    return data.take(np.flatnonzero(labels >= 0))


def _settings(
    model: Model, classes: int, changed: Mapping[str, Any]
) -> ForestSettings | BoundarySettings:
    """Those that the model was given. What its training chose is chosen again, on the new rows."""
    bundle = model.bundle
    kind = ForestSettings if bundle.kind == "forest" else BoundarySettings
    positive, threshold = bundle.target_schema.positive, bundle.target_schema.threshold
    recorded = {
        **bundle.settings,
        "positive": model.shown_label(positive) if classes == 2 and positive is not None else None,
        "threshold": threshold if classes == 2 else None,
    }
    names = {each.name for each in fields(kind)}.difference(bundle.details.get("chosen", ()))
    kept = {name: value for name, value in recorded.items() if name in names and value is not None}
    return kind.checked(**{**kept, **changed})
