"""How the training files were read, for the user to check before training goes on."""

import numpy as np

from softwood.cli.layout import aligned
from softwood.dataset import Dataset
from softwood.display import plain
from softwood.errors import quoted
from softwood.files.inference.leaks import leak_warnings
from softwood.files.plan import Training
from softwood.inputs.cells import MISSING_WORDS

_LISTED = 60  # columns; past this many, those with nothing to remark on are only counted


def account(training: Training, rows_on_disk: int = 0) -> str:
    data = training.data
    task = _task(data, inferred="task" not in training.reading["roles"])
    if data.schema.pictures:
        shape = " x ".join(map(str, data.schema.codecs[0].shape))
        read = f"images of {shape} pixels" if shape else "photos"
        return f"Read {len(data):,} {read}.\n{task}"
    leaks = [f"\nWarning: {each} with --ignore." for each in leak_warnings(data)]
    columns = _columns(training) + _doubts(data)
    read = f"Read {len(data) + rows_on_disk:,} rows."
    if rows_on_disk:
        read += f" Memory holds a sample of {len(data):,}, which the counts below are of."
    return f"{read}\n\n{columns}\n\n{task}{''.join(leaks)}"


def _task(data: Dataset, inferred: bool) -> str:
    outcome = data.outcome
    task = f"Task: {outcome.task} of {plain(', '.join(outcome.targets))}"
    task += f", {len(outcome.classes)} classes" if outcome.classes else ""
    task += " (inferred; --task overrules it)." if inferred else "."
    if outcome.classes and len(lone := np.flatnonzero(np.bincount(data.labels) == 1)):
        names = ", ".join(quoted(outcome.classes[each]) for each in lone[:5])  # often typos
        task += f"\nClasses with only one row: {names}{', ...' if len(lone) > 5 else ''}."
    return task


def _doubts(data: Dataset) -> str:
    """In a CSV file, NA may be a gap or North America."""
    columns: dict[str, list[str]] = {}
    for column in data.schema.columns:
        for word in column.missing if column.categories else ():
            if word.casefold() in MISSING_WORDS:
                columns.setdefault(word, []).append(column.name)
    return "".join(
        f"\n\n{quoted(word)} was read as missing in {', '.join(map(quoted, names[:5]))}"
        f"{', ...' if len(names) > 5 else ''}. "
        f"If it is a category, give --not-missing {quoted(word)}."
        for word, names in columns.items()
    )


def _columns(training: Training) -> str:
    schema, values = training.data.schema, training.data.values
    used = zip(schema.codecs, schema.slots, strict=True)
    listed = []
    for each in training.guesses:
        if each.ignored:
            listed.append((each.column.name, "ignored", "", each.reason))
            continue
        codec, slot = next(used)
        gaps = np.count_nonzero(np.isnan(values[:, slot.start]))
        remarks = "; ".join(filter(None, [codec.remark(), each.remark]))
        listed.append((each.column.name, each.column.type, f"{gaps:,}", remarks))
    plain_numbers = [row for row in listed if row[1:] == ("number", "0", "")]
    if len(listed) > _LISTED and plain_numbers:
        listed = [row for row in listed if row[1:] != ("number", "0", "")]
        listed.append((f"({len(plain_numbers):,} columns)", "number", "0", ""))
    return aligned([("column", "read as", "missing", ""), *listed])
