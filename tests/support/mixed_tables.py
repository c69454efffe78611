"""A made-up table with every plain type of column, and a reader of printed conditions."""

import re
from functools import cache

import numpy as np
import pandas as pd

from softwood_training import SoftForestClassifier, SoftForestRegressor

QUICK = {"trees": 8, "depth": 3, "epochs": 25, "sparsity": 0.5, "bins": True}


def table(rows=900, seed=0):
    """The rows, and a number that all of their columns but `noise` bear on."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "income": random.normal(50, 10, rows).round(1),
            "debt": random.integers(0, 30, rows) * np.where(random.random(rows) < 0.1, np.nan, 1),
            "job": random.choice(["clerk", "cook", "nurse", "pilot", None], rows),
            "owner": random.random(rows) < 0.4,
            "seen": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(0, 9000, rows), "h"),
            "noise": random.normal(size=rows),
        }
    )
    signal = (frame.income - 50) / 5 - frame.debt.fillna(25) / 6 + 3 * frame.owner
    signal += 3 * frame.job.isin(["nurse", "pilot"]) - 3 * (frame.seen.dt.hour < 12)
    return frame, signal.rename("y")


def strange_rows():
    """Rows as training never saw them: gaps in every column, a new category, huge numbers."""
    frame = table(120, seed=5)[0].astype({"owner": object})
    for at, name in enumerate(frame):
        frame.loc[at::11, name] = None
    frame.loc[7::11, "job"] = "diver"
    frame.loc[8::22, "income"] = [1e6, -1e6] * 3
    return frame


@cache
def forest(task="two", **settings):
    frame, signal = table()
    if task in ("two", "three"):
        labels = (
            np.where(signal > 0, "good", "bad") if task == "two" else np.digitize(signal, [-2, 1])
        )
        return (
            SoftForestClassifier(**QUICK | settings).fit(frame, pd.Series(labels, name="y")).model_
        )
    targets = {"value": signal, "far": signal + 1.7e9, "count": np.exp(signal / 5).round()}[task]
    frame = frame.assign(years=1 + np.arange(len(frame)) % 3) if "exposure" in settings else frame
    return SoftForestRegressor(**QUICK | settings).fit(frame, targets).model_


def holds(condition, row, fills=()):
    """Read a condition as a person would, knowing nothing of how it was made."""
    gap = r" \((\w+) is missing, and counts as (\S+)\)"
    cells = {name: None if pd.isna(cell) else cell for name, cell in row.items()}
    for name, text in [*fills, *re.findall(gap, condition)]:
        if cells[name] is None:
            readers = {"owner": lambda text: text == "true", "seen": pd.Timestamp}
            cells[name] = readers.get(name, float)(text)
    text = re.sub(r"the (\w+) of seen", r"\1", re.sub(gap, "", condition))
    if (seen := cells.get("seen")) is not None:
        cells |= {"hour": seen.hour, "weekday": seen.day_name(), "month": seen.month_name()}

    def listed(found):
        cell = row.get(found[1], cells[found[1]]) if found[3] == "missing" else cells[found[1]]
        cell = "missing" if pd.isna(cell) else str(cell).lower()
        return str((cell in re.split(", | n?or ", found[3].lower())) != bool(found[2]))

    word = r"\w+\b(?! is| [<>])"
    text = re.sub(rf"(\w+) is (not |neither )?(\w+(?:, \w+)*(?: n?or {word})?)", listed, text)
    text = re.sub(r"\d{4}-\d\d-\d\d(T[\d:]+)?", r"when('\g<0>')", text)
    return bool(eval(text, {"when": pd.Timestamp}, cells))


def follow(rules, row):
    """The answer that `softwood inspect --rules` gives for a row."""
    fills = re.search(r"counts as: (.*?)\.(?: |$)", rules)
    fills = [each.split(" ") for each in fills[1].split(", ")] if fills else []
    depth = 0
    for line in rules.splitlines()[2:]:
        if len(line) - len(line.lstrip()) == 4 * depth:
            if not line.lstrip().startswith("if "):
                return line.strip().split(";")[0]
            depth += holds(line.strip()[3:-1], row, fills)
    raise AssertionError("no rule applies")
