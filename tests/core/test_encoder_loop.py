"""The vectorised encoder against the definitions in `Encoding`, written as a plain loop."""

import math

import numpy as np
import pytest

from softwood.columns import UNSEEN, Column, Encoding
from softwood.data.encoding import Encoder
from softwood.schema import Schema

CATEGORIES = 9


def by_definition(value, encoding):
    missing = math.isnan(value)
    raw = [None if missing else min(max((value - a) / (b - a), 0), 1) for a, b in encoding.ramps]
    for period in encoding.periods:
        angle = 2 * math.pi * value / period
        raw += [None, None] if missing else [math.sin(angle), math.cos(angle)]
    raw += [value == level for level in range(encoding.levels)]
    if encoding.scores:
        known = not missing and value != UNSEEN
        raw += encoding.scores[int(value)] if known else [None] * len(encoding.scores[0])
    raw += [missing] * encoding.flag_missing
    return [
        0 if each is None else (each - centre) * scale
        for each, centre, scale in zip(raw, encoding.centre, encoding.scale, strict=True)
    ]


def random_column(random, rows):
    kind = random.choice(["number", "date", "category"])
    if kind == "category":
        scores = random.normal(size=(CATEGORIES, 2)).tolist() if random.random() < 0.5 else ()
        parts = {"levels": int(random.integers(CATEGORIES + 1)), "scores": scores}
        values = random.integers(-1, CATEGORIES, rows).astype(float)
    else:
        middle = 1.7e9 if kind == "date" else 0
        lows = middle + random.normal(size=random.integers(4))
        parts = {"ramps": [(low, low + 10 ** random.uniform(-4, 1)) for low in lows]}
        parts["periods"] = [86_400, 604_800] if kind == "date" else ()
        values = middle + random.normal(size=rows) * random.choice([1, 1e5], rows)
        if kind == "number":
            values[random.random(rows) < 0.05] = random.choice([1e308, -1e308])
    values[random.random(rows) < 0.1] = math.nan
    parts["flag_missing"] = bool(random.integers(2))
    width = Encoding(**parts).width
    encoding = Encoding(**parts, centre=random.random(width), scale=1 + random.random(width))
    return Column(name=str(random.random()), type=str(kind), encoding=encoding), values


@pytest.mark.parametrize(("seed", "rows"), [*enumerate([0, 1, 7, 50, 50, 50, 50, 2000])])
def test_features_follow_their_definitions(seed, rows):
    random = np.random.default_rng(seed)
    columns, values = zip(*(random_column(random, rows) for _ in range(8)), strict=True)
    values = np.stack(values, axis=1)
    encoder = Encoder(Schema(columns))

    features = encoder(values)

    expected = [
        [x for cell, of in zip(row, columns, strict=True) for x in by_definition(cell, of.encoding)]
        for row in values.tolist()
    ]
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, np.reshape(expected, (rows, encoder.width)), atol=2e-6)
