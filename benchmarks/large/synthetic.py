"""Seeded tables of any length, with 50 mixed columns and a non-linear target."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

LEVELS = [2, 3, 4, 5, 8, 12, 20, 30, 50, 200]
PART = 100_000


def table(rows: int, seed: int) -> pd.DataFrame:
    """30 normal, 5 skewed and 5 whole-number columns, some with gaps; 10 of categories; `label`."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 30))
    skewed, counts = random.lognormal(3, 1, (rows, 5)), random.poisson(4, (rows, 5))
    codes = np.column_stack([random.integers(levels, size=rows) for levels in LEVELS])
    effects = np.random.default_rng(0).normal(size=(len(LEVELS), max(LEVELS)))
    effect = effects[np.arange(len(LEVELS)), codes]
    score = (
        1.5 * x[:, 0] * x[:, 1]
        + 2 * np.sin(2 * x[:, 2])
        + np.abs(x[:, 3] + x[:, 4])
        + 1.5 * (x[:, 5] > 0.5) * (counts[:, 0] >= 4)
        + 0.4 * x[:, 6:12].sum(axis=1)
        + np.log(skewed[:, 0]) - 3
        + effect[:, 3] * x[:, 12]
        + 0.7 * (effect[:, 6] + effect[:, 9])
        - 1.4
    )  # fmt: skip
    x[:, 10:15][random.random((rows, 5)) < 0.05] = np.nan
    columns = {f"x{at}": each.round(4) for at, each in enumerate(x.T)}
    columns |= {f"amount{at}": each.round(2) for at, each in enumerate(skewed.T)}
    columns |= {f"count{at}": each for at, each in enumerate(counts.T)}
    for at, levels in enumerate(LEVELS):
        names = [f"k{level}" for level in range(levels)]
        columns[f"kind{at}"] = pd.Categorical.from_codes(codes[:, at], names)
    positive = score + random.logistic(scale=0.5, size=rows) > 0
    return pd.DataFrame({**columns, "label": np.where(positive, "yes", "no")})


NARROW = [*(f"x{at}" for at in range(15)), "amount0", "count0", "kind3", "kind6", "kind9", "label"]
"""Twenty columns, among them all that decide the label."""


def parquet_folder(folder: Path, rows: int, seed: int, ordered: bool = False) -> Path:
    """Files of 100,000 rows of the twenty columns. If `ordered`, one class's all come first."""
    folder = folder / f"parts-{rows}-{seed}{'-sorted' * ordered}"
    if not folder.exists():
        (draft := folder.with_suffix(".draft")).mkdir(parents=True, exist_ok=True)
        for part in range(rows // PART):
            frame = table(PART, seed * 1000 + part)[NARROW]
            for label, some in frame.groupby("label") if ordered else [("all", frame)]:
                some.to_parquet(draft / f"{label}-{part:04}.parquet", index=False)
        draft.rename(folder)
    return folder


def csv_file(folder: Path, rows: int, seed: int) -> Path:
    """Written once, part by part. Files of different seeds share no rows."""
    file = folder / f"synthetic-{rows}-{seed}.csv"
    if not file.exists():
        draft = file.with_suffix(".draft")
        with draft.open("wb") as out:
            for start in range(0, rows, PART):
                frame = table(min(PART, rows - start), seed * 1000 + start // PART)
                pl.from_pandas(frame).write_csv(out, include_header=not start)
        draft.rename(file)
    return file
