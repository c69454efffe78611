"""When a round of retraining is due, and what it takes over from the round before."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from softwood import load
from softwood.bundle import check_destination
from softwood.client import Client
from softwood.columns import Column
from softwood.data.files.options import Note
from softwood.display import plain
from softwood.errors import SoftwoodError, listed
from softwood.model import Model
from softwood.monitoring.comparison import ServedLessons
from softwood.recipe import ROUND
from softwood_training.retraining.history import clear_out, last_round, past_rounds
from softwood_training.retraining.holdout import Status
from softwood_training.retraining.request import Plan, Request, checksums
from softwood_training.retraining.rounds import Round
from softwood_training.retraining.rows import Collector

_POLL, _LONGEST_PAUSE = 0.5, 300.0  # seconds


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
            Round(
                request, replace(plan, recipe=recipe), client, named, status, last, self._report
            ).run({**inputs, "added": added}, only_new_rows)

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
        return Collector(like, plan.paths, self._request.options, self._note)


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]
