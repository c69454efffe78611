"""Reading training files into a sample that stays in memory, and shards on each rank's disk.

Every rank surveys and parses its own files. They deal each block out among them, so that no rank
is left with only one end of a sorted table.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from softwood.arrays import Floats
from softwood.cli.reading import note
from softwood.dataset import Dataset
from softwood.errors import DataError, SettingError, SoftwoodError, quoted
from softwood.files.formats.opening import naming
from softwood.files.formats.pictures import holds_pictures
from softwood.files.inference.schemas import Encoders
from softwood.files.inference.survey import Survey
from softwood.files.options import FileOptions, Roles
from softwood.files.plan import Plan, Training
from softwood.files.training import TrainingFiles
from softwood_training.large.sampling import Sampler, sampled_share
from softwood_training.large.shards import Shards, dealt, records_of
from softwood_training.large.sharing import Listing, listing, shared_out
from softwood_training.running.ranks import Ranks


def read_together(
    paths: Sequence[Path],
    options: FileOptions,
    roles: Roles,
    encoders: Encoders,
    ranks: Ranks,
    *,
    whole: bool,
    exposure: str | None,
) -> tuple[Training, Ranks]:
    """For rank 0: the sample, and `ranks` with its shards. `whole` keeps every row in memory."""
    files = TrainingFiles(paths, options, roles, note)
    shares = [files.paths]
    if ranks.count > 1:
        shares = shared_out(_asked(ranks, [partial(_listed, paths)] * ranks.count), files.paths)
    # Rows that must stay with their group, or be ordered by time, cannot be dealt out by chance.
    tied = roles.group or roles.time
    if whole or tied or roles.text or files.is_array or holds_pictures(files.survey.first):
        if sum(map(len, shares)) > len(files.paths):
            raise SettingError("with these flags rank 0 reads every row, so it needs all the files")
        files.look_at(files.paths[1:])
        return files.plan(encoders).read(files.paths, note), ranks

    surveys: list[Callable[[], Survey | None]] = [partial(files.look_at, shares[0][1:])]
    surveys += [partial(files.surveyor(), own) for own in shares[1:]]
    for survey in filter(None, _asked(ranks, surveys)):
        files.survey.merge(survey)
    plan = files.plan(encoders)
    for number, own in enumerate(shares[1:], 1):
        ranks.hand(partial(_help, plan, own, exposure), number)
    parts, ranks = _parsed(plan, shares[0], exposure, ranks)
    return plan.training(parts, note), ranks


def _listed(paths: Sequence[Path]) -> Listing:
    with naming(paths[0]):
        return listing(paths)


def _asked(ranks: Ranks, questions: Sequence[Callable[[], Any]]) -> list[Any]:
    """Each rank's answer to its own question."""
    for number, question in enumerate(questions[1:], 1):
        ranks.hand(partial(_answer, question), number)
    return ranks.collected(questions[0])


def _answer(question: Callable[[], object], ranks: Ranks) -> None:
    with suppress(SoftwoodError):  # rank 0 tells the user
        ranks.collected(question)


def _help(plan: Plan, paths: Sequence[Path], exposure: str | None, ranks: Ranks) -> Ranks:
    with suppress(SoftwoodError):
        return _parsed(plan, paths, exposure, ranks)[1]
    return ranks


def _parsed(
    plan: Plan, paths: Sequence[Path], exposure: str | None, ranks: Ranks
) -> tuple[list[Dataset], Ranks]:
    """The sample, which only rank 0 gets, and `ranks` with its shards."""
    sample: list[Dataset] = []
    blocks = plan.parts(paths, note)
    if ranks.count > 1:
        blocks = _of_known_classes(blocks, plan)
    if (share := sampled_share(plan)) < 1:
        random = np.random.default_rng(ranks.number)
        hands = _hands(blocks, Sampler(plan, exposure, random), random, sample, ranks.count)
        rows = plan.rows // ranks.count + ranks.count
        shards = Shards(plan, int(rows * (1 - share)), rows)
        dealt_in: list[Floats] = []

        def deal() -> Sequence[Floats | None]:
            for each in dealt_in:  # here, so that the other ranks hear of a full disk
                shards.add(each)
            return next(hands, [None] * ranks.count)

        while dealt_in := [each for each in ranks.exchanged(deal) if each is not None]:
            pass
        totals = ranks.shared(lambda: (sum(shards.sizes), shards.checksum))
        sizes, checksums = zip(*totals, strict=True)
        ranks = replace(ranks, shards=shards, rows_on_disk=sum(sizes), checksums=checksums)
    samples = ranks.collected(lambda: [*sample, *blocks])
    return [part for each in samples for part in each], ranks


def _hands(
    blocks: Iterator[Dataset],
    sampler: Sampler,
    random: np.random.Generator,
    sample: list[Dataset],
    count: int,
) -> Iterator[list[Floats]]:
    """For each block, every rank's share of the rows that were not added to `sample`."""
    before = 0
    for block in blocks:
        taken = sampler(block)
        sample.append(block.take(np.flatnonzero(taken)))
        rest = ~taken if block.weights is None else ~taken & (block.weights > 0)
        records = records_of(block)[random.permutation(np.flatnonzero(rest))]
        yield dealt(records, count, before)
        before += len(records)


def _of_known_classes(blocks: Iterator[Dataset], plan: Plan) -> Iterator[Dataset]:
    """Ranks that each found a class of their own would number them alike."""
    for block in blocks:
        if new := block.outcome.classes[len(plan.outcome.classes) :]:
            raise DataError(f"only some files have {quoted(new[0])} as a class, and not as a gap")
        yield block
