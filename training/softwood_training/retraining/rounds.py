"""Rounds of retraining: hold rows out, train, judge, train on all, write, and promote.

A version is judged before it is written, and is written staged, with its round's record. So a kill
at any moment leaves nothing unjudged that could serve.
"""

import hashlib
import json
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
from softwood.errors import DataError, SoftwoodError, listed, quoted
from softwood.lessons import absorbed
from softwood.lessons.memory import public_ids, with_public_ids
from softwood.lessons.state import Teach
from softwood.loading import open_bundle
from softwood.model import Model
from softwood.monitoring.comparison import Comparison, title, weight_in, with_names
from softwood.recipe import ROUND, RecordedFile, round_of
from softwood_training.retraining.fitting import Fitter, Forgetting
from softwood_training.retraining.holdout import (
    FEWEST_NEW,
    Holdout,
    Status,
    why_one_sided,
    why_picked,
)
from softwood_training.retraining.judging import Judge, Verdict
from softwood_training.retraining.plan import (
    Inputs,
    Plan,
    Record,
    Request,
    Search,
    checksums,
    clear_out,
    given_in,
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
from softwood_training.settings import Settings

_POLL, _LONGEST_PAUSE = 0.5, 300.0  # seconds
_WORTH_A_VERSION = 50  # new rows; with fewer, two versions differ only by chance
_LATEST_ROUNDS = 10  # that say whether the world moves
_LATEST_ROWS = 1000  # that a half-life is chosen on, even if fewer are new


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
        past = past_rounds(self._request.folder)
        return past[-1].inputs.counts if past else {"last": 0, "taught": 0}

    def _arrived(self, before: dict[str, int]) -> int:
        """How many outcomes and lessons have come since these counts."""
        now = self._client.get(self._name, "/outcomes/count", after=before["last"])
        if now["last"] < before["last"] or now["taught"] < before["taught"]:  # a new store
            now, before = self._client.get(self._name, "/outcomes/count"), {"taught": 0}
        return int(now["outcomes"] + now["taught"] - before["taught"])

    def _run(self, serving: Model) -> None:
        request, client, name = self._request, self._client, self._name
        plan, bundle = request.plan(serving), serving.bundle
        counts, described = client.get(name, "/outcomes/count"), client.describe(name)
        erased, files = client.erased(name), checksums(*plan.paths)
        names = [described["renamed"], described["retired"]]
        reading = [files, plan.recipe.roles, vars(request.options), names]
        others = checksums(plan.validation, request.holdout)
        setup = _digest([reading, others, given_in(plan.recipe), erased])
        flags = repr([request.slack, request.stage_only, request.half_life])
        inputs = Inputs(setup=setup, counts=counts, flags=flags)

        # A version that was trained by another command starts afresh.
        own = bundle.details.get(ROUND)
        past = [e for e in past_rounds(request.folder) if own or e.version > (serving.version or 0)]
        if past and (last := past[-1]).inputs == inputs:
            self._report(f"Nothing to do: version {last.version} had the same rows and settings.")
            if not last.decision["promoted"]:  # Its round may not have lived to say why.
                self._report(plain(f"It was not promoted: {last.decision['reason']}."))
            return

        same_files = files == [each.checksum for each in bundle.recipe.files]
        edited = any([request.settings, *names, *erased.values()])
        same_setup = (same_files and not edited) or bool(own and own["inputs"]["setup"] == setup)
        doubted = client.examples(name, suspect=True) if counts["examples"] else ()
        suspects, named = [each["id"] for each in doubted], with_names(serving, described)
        if positive := request.settings.get("positive"):  # A misspelt one is an error.
            named.target_schema.index(named.shown_label(positive))

        def make_round(collector: Collector, added: list[str]) -> None:
            rows = collector.collect(client, named, {**described, **counts}, erased)
            constant = [each for each in plan.recipe.constant if each not in added]
            Round(
                request=request,
                plan=replace(plan, recipe=plan.recipe.changed(**collector.read, constant=constant)),
                inputs=inputs,
                past=past,
                added=added,
                serving=named,
                status=Status.of(rows, serving, same_files, suspects),
                erased=erased,
                client=client,
                report=self._report,
            ).run(same_setup)

        key = [reading, sorted(serving.columns)]
        if not self._kept or self._kept[0] != key:
            self._kept = key, self._collector(serving, plan)
        make_round(self._kept[1], [])

        # More columns would change what requests mean, so they get a version of their own.
        varying = self._kept[1].varying()
        added = [each.name for each in varying]
        if added and all(each.added != added for each in past):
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
    inputs: Inputs
    past: list[Record]
    added: list[str]
    """The columns that its rows have beyond those of the version that serves."""
    serving: Model
    """With the classes' present names, but none of the server's lessons."""
    status: Status
    erased: dict[str, Any]
    client: Client
    report: Callable[[str], None]

    def run(self, same_setup: bool) -> None:
        """With the `same_setup` as the serving version, only new rows can make a difference."""
        status, rows = self.status, self.status.rows
        if len(classes := rows.data.target_schema.classes) == 1:
            raise DataError("training needs rows of two classes or more, and has 1")
        files, lessons, outcomes = (int(status.new(e).sum()) for e in (FILE, LESSON, OUTCOME))
        new = f"{outcomes:,} outcomes and {lessons:,} lessons are new"
        self.report(f"Of {len(rows):,} rows, {new}.")
        if left_out := np.count_nonzero(status.suspect):
            self.report(f"Leaving {left_out:,} suspect lessons out of training.")

        settings, dropped = self.plan.settings(self.plan.recipe, self.serving, classes)
        search, newest = self._search(), self._newest()
        judge, moved = self._judge(settings, search, newest)
        verdict = judge.verdict(newest)
        bundle, changed = self._version(verdict, newest)
        bundle = replace(bundle, recipe=bundle.recipe.with_settings(effort=settings.effort))

        few = same_setup and files + lessons + outcomes < _WORTH_A_VERSION
        if search.is_outgrown(len(rows)):
            members = members_of(bundle.details)
            search = Search(rows=len(rows), settings=search.settings, members=members)
        record = Record(
            version=versions.versions(self.request.folder)[-1] + 1,
            decision=self._decision(verdict, [*dropped, *changed, *self._objections(few)]),
            inputs=self.inputs,
            search=search,
            moved=moved,
            added=self.added,
        )
        self._write(bundle, record, verdict.comparison)

    def _judge(
        self, settings: Settings, search: Search, newest: Holdout | None
    ) -> tuple[Judge, bool]:
        """The round's judge, and whether forgetting older rows helped."""
        rows, recipe, validation = self.status.rows, self.plan.recipe, None
        if path := self.plan.validation:
            validation = self._read(path)
            recipe = recipe.changed(validation=RecordedFile.of(path, len(validation)))
        new = Fitter(rows, settings, recipe, validation, search.members)
        old = self._as_before(new)
        moves = sum([each.moved for each in self.past if not each.added][-_LATEST_ROUNDS:])
        half_life, moved = self._forgetting(new, newest, old.half_life, moves > 1)
        if half_life:
            self.report(f"Older rows weigh less, with a half-life of {half_life:,.0f} rows.")
        moving = moves + moved > 1
        if (half_life or moving) and (self.serving.kind, settings.effort) == ("forest", "normal"):
            # Following the world takes frequent rounds, and each version is soon replaced.
            settings = replace(settings, effort="quick")
        members = () if search.is_outgrown(len(rows)) else search.members
        new = replace(new, settings=settings, half_life=half_life, members=members)
        return Judge(self.serving, self.status, self.request.slack, new, old, moving), moved

    def _version(self, verdict: Verdict, newest: Holdout | None) -> tuple[Bundle, list[str]]:
        """Trained on the held rows too, and with what it would change about requests."""
        # A precision is calibrated on rows that the version has not seen, so those wait a round.
        held = newest if newest and newest.is_traffic and self.plan.recipe.precision else None
        spared = held.withheld if held else np.zeros(len(self.status.rows), bool)
        bundle = verdict.fitter.fit(self.status.trained & ~spared, held=verdict.held)
        bundle = self._with_lessons(bundle, verdict.lessons_vote, spared)
        bundle, why_not = self._with_precision(bundle, held)
        changed = changes(self.serving.snapshot(), bundle)
        return bundle, [why_not if each == NO_PRECISION else each for each in changed]

    def _search(self) -> Search:
        """The latest with this round's settings. Without members if there was none."""
        bundle, settings = self.serving.bundle, given_in(self.plan.recipe)
        searches = [each.search for each in self.past[::-1] if each.added == self.added]
        members, rows = members_of(bundle.details), int(self.status.known.sum())
        searches.append(Search(rows=rows, settings=given_in(bundle.recipe), members=members))
        none = Search(rows=0, settings=settings, members=[])
        return next((each for each in searches if each.settings == settings), none)

    def _newest(self) -> Holdout | None:
        """The newest rows that were not picked for their labels. Suspects stay among them."""
        status, rows = self.status, self.status.rows
        if path := self.request.holdout:
            nobody = np.zeros(len(rows), bool)
            name = f"rows of {path.name}"
            return Holdout(self._read(path), nobody, nobody, name, is_traffic=True)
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
        recipe = bundle.recipe.with_settings(effort=bundle.settings.get("effort"))
        return replace(
            fitter,
            settings=self.plan.settings(recipe, self.serving, classes)[0],
            members=members_of(bundle.details),
            half_life=(round_of(bundle.details, self.serving.version) or {}).get("half_life"),
        )

    def _forgetting(
        self, fitter: Fitter, newest: Holdout | None, last: float | None, moving: bool
    ) -> Forgetting:
        """As given, or chosen if the held rows are later than the others, or else the `last`."""
        status, rows = self.status, self.status.rows
        if given := self.request.half_life:
            return Forgetting(given, True) if np.isfinite(given) else Forgetting(None, False)
        if not (newest and newest.held[rows.unordered :].any()):
            return Forgetting(last, bool(last))
        later = status.newest(rows.sources[newest.held][0], newest.name, _LATEST_ROWS)
        return fitter.forgetting(status.trained & ~later.withheld, later.data, moving)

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

    def _objections(self, few: bool) -> list[str]:
        """Reasons to stage the version, however well it does. With `few`, too little is new."""
        request, weight = self.request, self.plan.recipe.role("weight")
        objections = list(self.plan.doubts)
        if weight and self.status.rows.data.weights is None:
            objections.append(f"none of its rows has a weight in {quoted(weight)}")
        if few and not request.holdout:
            objections.append(f"it takes {_WORTH_A_VERSION} new rows to tell by, or --holdout")
        if request.stage_only:
            objections.append("--stage was given")
        if not self.added and Bundle.read(request.folder).checksum != self.serving.bundle.checksum:
            objections.append(f"another version has taken the place of {title(self.serving)}")
        return objections

    def _decision(self, verdict: Verdict, objections: list[str]) -> dict[str, Any]:
        trained, rows = self.status.trained, self.status.rows
        headline = next(iter(verdict.comparison.differences), None)
        return {
            "at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "against": self.serving.version,
            "promoted": verdict.judgement.convinces and not objections,
            "reason": "; ".join([*objections, verdict.judgement.reason]),
            "rows": int(trained.sum()),
            "outcomes": int(np.sum(trained & (rows.sources == OUTCOME))),
            "lessons": int(np.sum(trained & rows.lessons)),
            "half_life": verdict.fitter.half_life,
            "held_out": verdict.comparison.rows,
            "measure": headline and headline.measure,
            "before": headline and headline.a,
            "after": headline and headline.b,
            "interval": headline and [headline.low, headline.high],
        }

    def _write(self, bundle: Bundle, record: Record, comparison: Comparison) -> None:
        details = {**bundle.details, ROUND: record.model_dump(mode="json")}
        saved = replace(bundle, details=details).save(self.request.folder, staged=True)
        new = title(load(saved))  # A version that does not open must not be promoted.
        if comparison.rows:
            self.report(f"\n{differences_text(comparison, title(self.serving), new)}\n")
        reason = record.decision["reason"]
        if record.decision["promoted"]:
            versions.promote(saved)
            self.report(plain(f"Promoted {new}: {reason}."))
        else:
            self.report(plain(f"Did not promote {new}: {reason}. It stays staged."))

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
