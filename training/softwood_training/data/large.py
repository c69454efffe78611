"""Reading a large table into a sample that stays in memory, and shards on each rank's disk.

Every rank surveys and parses its own files. They deal each block out among them, so that no rank
is left with only one end of a sorted table.
"""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from softwood.arrays import Array, Floats
from softwood.cli.options import note
from softwood.data.dataset import Dataset
from softwood.data.files.opening import Source, files_under, naming
from softwood.data.files.options import FileOptions, Roles
from softwood.errors import DataError, SettingError, SoftwoodError, quoted
from softwood_training.data.reading import Plan, Training, read_whole
from softwood_training.data.shards import Shards, dealt, records_of
from softwood_training.data.survey import Survey
from softwood_training.running.ranks import Ranks

SAMPLE_CELLS, LEAST_SAMPLE = 1 << 23, 50_000
"""A table of more cells than the first, and more rows than the second, is sampled."""
_OF_EACH_CLASS = 20


def _sampled_share(plan: Plan) -> float:
    return min(1.0, max(SAMPLE_CELLS / plan.schema.width, LEAST_SAMPLE) / plan.rows)


class _Sampler:
    """Takes a random share of each block, and the rows that no sample may lack.

    Those are the first of each class, each column's least and greatest so far, taught examples,
    and rows whose `exposure` is not above 0. So checks of the sample are checks of the table.
    """

    def __init__(self, plan: Plan, exposure: str | None, random: np.random.Generator) -> None:
        self._share, self._random = _sampled_share(plan), random
        self._exposure = exposure
        self._seen: dict[int, int] = {}
        self._extremes: Array | float = -np.inf

    def __call__(self, block: Dataset) -> Array:
        """(rows,) bool."""
        taken = self._random.random(len(block)) < self._share
        if not len(block):
            return taken
        if block.ids is not None:
            taken |= block.ids != ""
        for codec, values in block.schema.by_column(block.values):
            if codec.column.name == self._exposure:
                taken |= ~(values > 0)
        for label in np.unique(block.labels).tolist() if block.target_schema.classes else []:
            if (seen := self._seen.get(label, 0)) < _OF_EACH_CLASS:
                rows = np.flatnonzero(block.labels == label)[: _OF_EACH_CLASS - seen]
                taken[rows], self._seen[label] = True, seen + len(rows)
        cells = records_of(block)
        extremes = np.stack([np.fmax.reduce(cells), -np.fmin.reduce(cells)])
        for side, column in np.argwhere(extremes > self._extremes):
            taken[np.argmax(cells[:, column] == extremes[side, column] * (1 - 2 * side))] = True
        self._extremes = np.fmax(self._extremes, extremes)
        return taken


Listing = dict[tuple[Source, int, int], bool]
"""Files by path, size and a checksum of their ends, and whether a folder or pattern gave them."""

_ENDS = 1 << 16  # bytes


def listing(paths: Sequence[Path]) -> Listing:
    """What this process sees. Two machines may each have their own part-0.parquet."""
    found: Listing = {}
    for path in paths:
        under = files_under(path, lambda _: None)
        for file in under or [path] * path.is_file():
            with naming(file), file.open("rb") as stream:
                start, size = stream.read(_ENDS), file.stat().st_size
                stream.seek(max(0, size - _ENDS))
                found[file, size, zlib.crc32(start + stream.read())] = bool(under)
    return found


def shared_out(listings: Sequence[Listing], paths: Sequence[Source]) -> list[list[Source]]:
    """Each rank's files, about equal in bytes. `paths` are all that rank 0 was given or found.

    Rank 0 gets the first of them, and any that it could not list, so that it can say why.
    """
    own = {file[0]: file for file in listings[0]}
    local = dict.fromkeys(
        file for each in listings for file in each if each[file] and file not in listings[0]
    )
    shares: list[list[Source]] = [[] for _ in listings]
    loads = [0] * len(listings)
    for at, file in enumerate([*(own.get(path, (path, 0, 0)) for path in paths), *local]):
        able = [number for number, each in enumerate(listings) if at and file in each] or [0]
        number = min(able, key=loads.__getitem__)
        shares[number].append(file[0])
        loads[number] += file[1]
    return shares


def read_together(
    paths: Sequence[Path],
    options: FileOptions,
    roles: Roles,
    ranks: Ranks,
    *,
    whole: bool,
    exposure: str | None,
) -> tuple[Training, Ranks]:
    """For rank 0: the sample, and `ranks` with its shards. `whole` keeps every row in memory."""
    survey = Survey(paths, options, roles, note)
    shares = [survey.paths]
    if ranks.count > 1:
        shares = shared_out(ranks.ask_each([partial(listing, paths)] * ranks.count), survey.paths)
    # Rows that must stay with their group, or be ordered by time, cannot be dealt out by chance.
    # A bundle must also know of every reference that it was trained on.
    tied = roles.group or roles.time or roles.reference
    if whole or tied or roles.text or survey.is_array or survey.first.pictures:
        if sum(map(len, shares)) > len(survey.paths):
            raise SettingError("with these flags rank 0 reads every row, so it needs all the files")
        return read_whole(survey), ranks

    for other in ranks.ask_each([partial(survey.add, own) for own in shares])[1:]:
        survey.merge(other)
    plan = Plan(survey)
    for number, own in enumerate(shares[1:], 1):
        ranks.send_task(partial(_parse_share, plan, own, exposure), number)
    parts, ranks = _parsed(plan, shares[0], exposure, ranks)
    return plan.training(parts), ranks


def _parse_share(plan: Plan, paths: Sequence[Source], exposure: str | None, ranks: Ranks) -> Ranks:
    with suppress(SoftwoodError):
        return _parsed(plan, paths, exposure, ranks)[1]
    return ranks


def _parsed(
    plan: Plan, paths: Sequence[Source], exposure: str | None, ranks: Ranks
) -> tuple[list[Dataset], Ranks]:
    """The sample, which only rank 0 gets, and `ranks` with its shards."""
    sample: list[Dataset] = []
    blocks = plan.parts(paths)
    if ranks.count > 1:
        blocks = _of_known_classes(blocks, plan)
    if (share := _sampled_share(plan)) < 1:
        random = np.random.default_rng(ranks.number)
        hands = _dealt_blocks(blocks, _Sampler(plan, exposure, random), random, sample, ranks.count)
        rows = plan.rows // ranks.count + ranks.count
        shards = Shards(plan, int(rows * (1 - share)), rows)
        dealt_in: list[Floats] = []

        def deal() -> Sequence[Floats | None]:
            for each in dealt_in:  # here, so that the other ranks hear of a full disk
                shards.add(each)
            return next(hands, [None] * ranks.count)

        while dealt_in := [each for each in ranks.all_to_all(deal) if each is not None]:
            pass
        totals = ranks.all_to_all(lambda: [(sum(shards.sizes), shards.checksum)] * ranks.count)
        sizes, checksums = zip(*totals, strict=True)
        ranks = replace(ranks, shards=shards, rows_on_disk=sum(sizes), checksums=checksums)
    samples = ranks.collect(lambda: [*sample, *blocks])
    return [part for each in samples for part in each], ranks


def _dealt_blocks(
    blocks: Iterator[Dataset],
    sampler: _Sampler,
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
        if new := block.target_schema.classes[len(plan.target_schema.classes) :]:
            raise DataError(f"only some files have {quoted(new[0])} as a class, and not as a gap")
        yield block
