"""Rounds of retraining: hold rows out, train, judge, train on all, write, and promote.

A version is judged before it is written, and is written staged, with its round's record. So a kill
at any moment leaves nothing unjudged that could serve. `plan.py` describes the record.
"""

import hashlib
import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from softwood import load, versions
from softwood.arrays import Array
from softwood.bundle import Bundle, check_destination
from softwood.cli.compare import differences_text
from softwood.client import Client
from softwood.columns import Column
from softwood.compatibility import NO_PRECISION, changes
from softwood.confidence import with_precision
from softwood.data.dataset import Dataset
from softwood.data.files.options import FileOptions, Note
from softwood.data.files.reading import read_labelled
from softwood.display import plain
from softwood.errors import DataError, SoftwoodError, listed
from softwood.lessons import absorbed
from softwood.lessons.memory import public_ids, with_public_ids
from softwood.lessons.state import Teach
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.monitoring.comparison import ServedLessons, title, weight_in
from softwood.recipe import ROUND, RecordedFile, round_of
from softwood_training.retraining.fitting import Fitter
from softwood_training.retraining.holdout import (
    FEWEST_NEW,
    Holdout,
    Status,
    why_one_sided,
    why_picked,
)
from softwood_training.retraining.judging import Judge, Verdict
from softwood_training.retraining.plan import (
    Past,
    Plan,
    Request,
    checksums,
    clear_out,
    last_round,
    members_of,
    past_rounds,
    unlike,
)
from softwood_training.retraining.rows import (
    FILE,
    LESSON,
    OUTCOME,
    SAVED,
    Collector,
    is_erased,
    saved_lessons,
)

_POLL, _LONGEST_PAUSE = 0.5, 300.0  # seconds
_WORTH_A_VERSION = 50  # new rows; with fewer, two versions differ only by chance


class Retrainer:
    """Makes rounds, and keeps the rows that it has read from one to the next."""

    def __init__(
        self, request: Request, client: Client, report: Callable[[str], None], note: Note
    ) -> None:
        self._request, self._client, self._report, self._note = request, client, report, note
        self._name = request.folder.absolute().name
        self._kept: tuple[object, Collector] | None = None
        check_destination(request.folder)
        request.plan(load(request.folder))  # so that a schedule which cannot work does not start

    def repeat(self, seconds: float | None, rows: int | None) -> None:
        """Make a round every so many seconds or new rows, until stopped.

        A round that fails, as while the server is down, is tried again after a growing pause.
        """
        due, pause = time.monotonic() if seconds else float("inf"), _POLL
        before = self._last_counts()
        while True:
            try:
                if (now := time.monotonic()) >= due or (rows and self._arrived(before) >= rows):
                    self._report(f"Retraining at {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC.")
                    self.run()
                    due, before = now + seconds if seconds else due, self._last_counts()
                pause = _POLL
            except (SoftwoodError, OSError) as error:
                self._note(f"Error: {error}")
                pause = min(2 * pause, _LONGEST_PAUSE)
            time.sleep(min(pause, seconds or pause))

    def run(self) -> None:
        started, folder = time.time(), self._request.folder
        self._run(load(folder))
        if removed := clear_out(folder, self._request.keep, started):
            self._note(f"Removed version {', '.join(map(str, removed))}, beyond --keep.")

    def _last_counts(self) -> dict[str, int]:
        last = last_round(self._request.folder)
        return last.record["counts"] if last else {"last": 0, "taught": 0}

    def _arrived(self, before: dict[str, int]) -> int:
        """How many outcomes and lessons have come since these counts."""
        now = self._client.get(self._name, "/outcomes/count", after=before["last"])
        if now["last"] < before["last"] or now["taught"] < before["taught"]:  # a new store
            now, before = self._client.get(self._name, "/outcomes/count"), {"taught": 0}
        return int(now["outcomes"] + now["taught"] - before["taught"])

    def _run(self, serving: Model) -> None:
        request, client, name = self._request, self._client, self._name
        plan, last = request.plan(serving), last_round(request.folder)
        counts, described = client.get(name, "/outcomes/count"), client.describe(name)
        erased, files = client.erased(name), checksums(plan.paths)
        names = ServedLessons(None, described["renamed"], described["retired"])
        reading = [files, plan.recipe.roles, vars(request.options), names.renamed, names.retired]
        others = checksums(tuple(filter(None, [plan.validation, request.holdout])))
        inputs = {
            "setup": _digest([reading, others, plan.given, erased]),
            "counts": counts,
            "flags": [request.slack, request.stage_only, str(request.half_life)],
        }
        if last and all(last.record[key] == inputs[key] for key in inputs):
            self._report(f"Nothing to do: version {last.number} had the same rows and settings.")
            if not last.record["decision"]["promoted"]:  # Its round may not have lived to say why.
                self._report(plain(f"It was not promoted: {last.record['decision']['reason']}."))
            return

        bundle = serving.bundle
        same_files = files == [each.checksum for each in bundle.recipe.files]
        edited = any([request.settings, names.renamed, names.retired, *erased.values()])
        same_setup = bundle.details.get(ROUND, {}).get("setup") == inputs["setup"]
        only_new_rows = same_setup or (same_files and not edited)
        suspects = client.examples(name, suspect=True) if counts["examples"] else ()
        doubted, named = [each["id"] for each in suspects], names.applied(serving, None)

        def make_round(collector: Collector, added: list[str]) -> None:
            rows = collector.collect(client, named, {**described, **counts}, erased)
            status = Status.of(rows, serving, same_files, doubted)
            constant = [each for each in plan.recipe.constant if each not in added]
            recipe = plan.recipe.changed(**collector.read, constant=constant)
            own = replace(plan, recipe=recipe)
            this = Round(request, own, client, named, status, last, erased, self._report)
            this.run({**inputs, "added": added}, only_new_rows)

        key = [reading, sorted(serving.columns)]
        if not self._kept or self._kept[0] != key:
            self._kept = key, self._collector(serving, plan)
        make_round(self._kept[1], [])

        # More columns would change what requests mean, so they get a version of their own.
        varying = self._kept[1].varying()
        added = [each.name for each in varying]
        if added and all(each.record["added"] != added for each in past_rounds(request.folder)):
            self._report(f"\nNo longer constant: {listed(added, 5)}.")
            make_round(self._collector(serving, plan, varying), added)

    def _collector(self, serving: Model, plan: Plan, more: Sequence[Column] = ()) -> Collector:
        schema = serving.schema.with_columns([*serving.schema.columns, *more])
        like = replace(serving.bundle, schema=schema, recipe=plan.recipe)
        return Collector(like, plan.paths, self._request.options, self._request.folder, self._note)


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Round:
    request: Request
    plan: Plan
    client: Client
    serving: Model
    """With the classes' present names, but none of the server's lessons."""
    status: Status
    last: Past | None
    erased: dict[str, Any]
    report: Callable[[str], None]

    def run(self, record: dict[str, Any], only_new_rows: bool) -> None:
        """With `only_new_rows`, nothing else sets this round apart from the serving version's."""
        status, rows = self.status, self.status.rows
        if len(classes := rows.data.target_schema.classes) == 1:
            raise DataError("training needs rows of two classes or more, and has 1")
        settings, dropped = self.plan.settings(self.plan.recipe, self.serving, classes)
        files, lessons, outcomes = (int(status.new(e).sum()) for e in (FILE, LESSON, OUTCOME))
        self.report(
            f"Of {len(rows):,} rows, {outcomes:,} outcomes and {lessons:,} lessons are new."
        )
        if left_out := np.count_nonzero(status.suspect):
            self.report(f"Leaving {left_out:,} suspect lessons out of training.")

        recipe, validation = self.plan.recipe, None
        if path := self.plan.validation:
            validation = self._read(path)
            recipe = recipe.changed(validation=RecordedFile.of(path, len(validation)))
        newest = self._newest()
        fitter = Fitter(rows, settings, recipe, validation, self._members())
        fitter, record["gains"] = self._forgetting(fitter, newest, record["counts"])
        record["searched"] = self.last.record["searched"] if self.last else int(status.known.sum())
        if len(rows) >= 2 * record["searched"] or not fitter.members:
            fitter, record["searched"] = replace(fitter, members=()), len(rows)
        judge = Judge(self.serving, status, self.request.slack, fitter, self._as_before(fitter))
        verdict = judge.verdict(newest)

        # A precision is calibrated on rows that the version has not seen, so those wait a round.
        calibration = newest if newest and newest.is_traffic and recipe.precision else None
        spared = calibration.withheld if calibration else np.zeros(len(rows), bool)
        bundle = verdict.fitter.fit(status.trained & ~spared, held=verdict.held)
        bundle = self._with_lessons(bundle, verdict.lessons_vote, spared)
        bundle, unkept = self._with_precision(bundle, calibration)
        changed = changes(self.serving.snapshot(), bundle)
        objections = [*dropped, *(unkept if each == NO_PRECISION else each for each in changed)]
        objections += self.plan.doubts
        few = files + lessons + outcomes < _WORTH_A_VERSION
        if only_new_rows and few and not self.request.holdout:
            objections.append(f"it takes {_WORTH_A_VERSION} new rows to tell by, or --holdout")
        self._conclude(bundle, verdict, objections, record)

    def _newest(self) -> Holdout | None:
        """The newest rows that were not picked for their labels. Suspects stay among them."""
        status, rows = self.status, self.status.rows
        if path := self.request.holdout:
            nobody = np.zeros(len(rows), bool)
            return Holdout(
                self._read(path), nobody, nobody, f"rows of {path.name}", is_traffic=True
            )
        if (outcomes := status.new(OUTCOME)).sum() >= FEWEST_NEW:
            if not (why := why_one_sided(rows, outcomes, self.serving, self.client)):
                return status.newest(OUTCOME, "of the newest outcomes")
            self.report(plain(f"The new outcomes cannot judge a version, since {why}."))
        if status.new(FILE).sum() >= FEWEST_NEW:
            return status.newest(FILE, "new rows of DATA")
        if status.new(LESSON).sum() >= FEWEST_NEW:
            lessons = status.newest(LESSON, "of the newest lessons")
            if not (why := why_picked(lessons.data, rows.take(status.earlier), self.serving)):
                return lessons
            self.report(f"The new lessons cannot judge a version, since {why}.")
        return None

    def _as_before(self, fitter: Fitter) -> Fitter:
        """One that trains as the serving version was trained."""
        bundle, classes = self.serving.bundle, fitter.rows.data.target_schema.classes
        before = round_of(bundle.details, self.serving.version) or {}
        return replace(
            fitter,
            settings=self.plan.settings(bundle.recipe, self.serving, classes)[0],
            members=members_of(bundle.details),
            half_life=before.get("half_life") or math.inf,
        )

    def _forgetting(
        self, fitter: Fitter, newest: Holdout | None, counts: dict[str, int]
    ) -> tuple[Fitter, dict[str, Any]]:
        """With a half-life: as given, or chosen if the held rows are later, or else as before."""
        status, last = self.status, self.last.record if self.last else None
        half_life = self.request.half_life or self._as_before(fitter).half_life
        gains = last["gains"] if last else {}
        if newest and newest.held[status.rows.unordered :].any() and not self.request.half_life:
            arrived = int(np.sum(status.counted & ~status.known))
            if last:  # Refused rounds leave rows new that are no news.
                since = sum(counts[key] - last["counts"][key] for key in ("last", "taught"))
                arrived = min(arrived, since) if since > 0 else arrived
            earlier = status.trained & ~newest.withheld
            half_life, gains = fitter.forgetting(earlier, newest.data, arrived, gains)
        if half_life < math.inf:
            self.report(f"Older rows weigh less, with a half-life of {half_life:,.0f} rows.")
        return replace(fitter, half_life=half_life), gains

    def _with_precision(self, bundle: Bundle, held: Holdout | None) -> tuple[Bundle, str]:
        """Calibrated on the held rows or else on the recipe's file, or with the reason why not."""
        recipe, why = self.plan.recipe, "there are no new outcomes to calibrate on"
        if recipe.precision is None:
            return bundle, NO_PRECISION
        choices = [held.data] if held else []
        if recipe.calibration and not unlike(recipe.calibration):
            choices.append(self._read(Path(recipe.calibration.name)))
        for rows in choices:
            try:
                return with_precision(open_bundle(bundle), recipe.precision, rows), ""
            except DataError as error:
                why = str(error)
        return bundle, f"it lacks the precision of {recipe.precision:g}, since {why}"

    def _with_lessons(self, bundle: Bundle, vote: bool, spared: Array) -> Bundle:
        """With the lists of what it has absorbed, and the lessons that were saved in the last."""
        status, rows = self.status, self.status.rows
        lists = {
            absorbed.LESSONS: rows.lessons & ~status.suspect,
            absorbed.SUSPECTS: status.suspect,
            absorbed.OUTCOMES: (rows.sources == OUTCOME) & ~spared,
        }
        arrays = {name: np.sort(status.hashes[some]) for name, some in lists.items()}
        vote |= bundle.details.get("teaching") == "insert"  # where a lesson is a node or nothing
        details = {**bundle.details, absorbed.STILL_VOTE: vote}
        bundle = replace(bundle, arrays={**bundle.arrays, **arrays}, details=details)
        # Rows that were public stay so, unless a lesson has taken one's id.
        public = public_ids(bundle) | public_ids(self.serving.bundle)
        bundle = with_public_ids(bundle, public.difference(rows.ids.tolist()))

        live = set(rows.ids[rows.sources == SAVED].tolist())
        if not (saved := [each for each in saved_lessons(self.serving) if each["id"] in live]):
            return bundle
        model = open_bundle(bundle)
        ids, cells, labels = ([each[key] for each in saved] for key in ("id", "row", "label"))
        records = model.records(model.schema.parse(model.schema.rewritten(cells)))
        labels = list(map(self.serving.shown_label, labels)) if model.classes else labels
        lessons = Teach(ids, np.zeros(len(ids), np.int64), records, labels, cells)
        return model.apply(lessons).snapshot()

    def _conclude(
        self, bundle: Bundle, verdict: Verdict, objections: list[str], record: dict[str, Any]
    ) -> None:
        status, folder, old = self.status, self.request.folder, title(self.serving)
        comparison, half_life = verdict.comparison, verdict.fitter.half_life
        if self.request.stage_only:
            objections.append("--stage was given")
        if not record["added"] and Bundle.read(folder).checksum != self.serving.bundle.checksum:
            objections.append(f"another version has taken the place of {old} meanwhile")
        headline = next(iter(comparison.differences), None)
        record["decision"] = decision = {
            "at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "against": self.serving.version,
            "promoted": verdict.judgement.convinces and not objections,
            "reason": "; ".join([*objections, verdict.judgement.reason]),
            "rows": int(status.trained.sum()),
            "outcomes": int(np.sum(status.trained & (status.rows.sources == OUTCOME))),
            "lessons": int(np.sum(status.trained & status.rows.lessons)),
            "half_life": None if half_life == math.inf else half_life,
            "held_out": comparison.rows,
            "measure": headline and headline.measure,
            "before": headline and headline.a,
            "after": headline and headline.b,
            "interval": headline and [headline.low, headline.high],
        }
        record["version"] = versions.versions(folder)[-1] + 1
        saved = replace(bundle, details={**bundle.details, ROUND: record}).save(folder, staged=True)
        new = title(load(saved))  # A version that does not open must not be promoted.
        if comparison.rows:
            self.report(f"\n{differences_text(comparison, old, new)}\n")
        if decision["promoted"]:
            versions.promote(saved)
            self.report(plain(f"Promoted {new}: {decision['reason']}."))
        else:
            self.report(plain(f"Did not promote {new}: {decision['reason']}. It stays staged."))

    def _members(self) -> list[dict[str, Any]]:
        """Those that the latest search with these settings found."""
        if self.last and self.plan.has_settings(self.last.settings):
            return self.last.members
        bundle = self.serving.bundle
        return members_of(bundle.details) if self.plan.has_settings(bundle.recipe.settings) else []

    def _read(self, path: Path) -> Dataset:
        """A file's rows of this round's classes, by its columns, and without the erased ones."""
        like, recipe = self.status.rows.data, self.plan.recipe
        options = FileOptions(**recipe.options)  # type: ignore[arg-type]
        weight = weight_in(path, recipe.role("weight"), options, self.report)
        data = read_labelled(path, like.schema, like.target_schema, options, self.report, weight)
        if classes := like.target_schema.classes:
            now = map(self.serving.shown_label, data.target_schema.classes)
            codes = np.array([classes.index(each) if each in classes else -1 for each in now])
            data = replace(data, target_schema=like.target_schema, labels=codes[data.labels])
            data = data.take(np.flatnonzero(data.labels >= 0))
        kept = ~is_erased(data, self.erased["examples"], self.erased["references"])
        return data.take(np.flatnonzero(kept))
