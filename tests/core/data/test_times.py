"""A column has one clock, so an instant has one value however it is written."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from softwood.columns import Column
from softwood.data.files.options import FileOptions
from softwood.data.frames import records
from softwood.data.times import aware_moments, zone_of
from softwood.errors import DataError, SettingError
from softwood.schema import Schema

INSTANTS = pd.Series(pd.date_range("2024-01-01", "2025-01-01", freq="31h", tz="UTC"))


def schema(zone):
    return Schema((Column(name="at", type="date", zone=zone),))


def written(zone):
    return [each.isoformat() for each in INSTANTS.dt.tz_convert(zone)]


@pytest.mark.parametrize("trained", ["Europe/Berlin", "UTC", "+05:30"])
@pytest.mark.parametrize("sent", ["America/New_York", "UTC", "Europe/London"])
def test_an_instant_is_moved_to_the_columns_clock(trained, sent):
    local = pd.DataFrame({"at": INSTANTS.dt.tz_convert(trained).dt.tz_localize(None)})
    expected = schema(None).parse(local)
    frame = pd.DataFrame({"at": INSTANTS.dt.tz_convert(sent)})
    forms = frame, pl.from_pandas(frame), pa.table(frame), records(frame), {"at": written(sent)}
    for rows in (local, *forms):
        assert_array_equal(schema(trained).parse(rows), expected)


@pytest.mark.parametrize(
    ("cells", "zone"),
    [
        (written("Europe/London"), "Europe/London"),
        (written("Europe/Madrid"), "Europe/Berlin"),
        (written("Atlantic/Azores"), "Atlantic/Azores"),
        (written("Asia/Kolkata"), "+05:30"),
        (written("Asia/Tokyo") + written("America/Lima"), "UTC"),
        (INSTANTS.dt.tz_convert("Europe/Madrid"), "Europe/Madrid"),
        (["09:00+01:00", "09:00+02:00"], "UTC"),
        (["2024-01-01", "soon", None], None),
    ],
)
def test_training_finds_the_clock(cells, zone):
    assert zone_of(aware_moments(cells)) == zone


@pytest.mark.parametrize("unknown", [None, "local"])
def test_an_offset_is_refused_until_the_clock_is_named(unknown):
    row = ["2024-07-01T07:00:00Z"]
    with pytest.raises(DataError, match=r"--time-zone, or time_zone="):
        schema(unknown).parse([row])
    named = schema(unknown).in_time_zone("Europe/Berlin")
    assert named.rows(named.parse([row])) == [{"at": "2024-07-01T09:00:00"}]
    assert schema(unknown).rewritten([row]) == [{"at": "2024-07-01T07:00:00+00:00"}]
    with pytest.raises(SettingError, match="in the time zone Europe/Berlin"):
        named.in_time_zone("UTC")
    with pytest.raises(SettingError, match="'Berlin' is no time zone"):
        FileOptions(time_zone="Berlin")


def test_an_exported_time_is_the_same_instant_on_another_clock():
    berlin, tokyo = schema("Europe/Berlin"), schema("Asia/Tokyo")
    rows = [[each] for each in written("America/New_York")]
    assert_array_equal(tokyo.parse(berlin.rewritten(rows)), tokyo.parse(rows))
    odd = [["2024-03-31T02:30:00"], ["9999-12-31T23:59:59Z"], ["0001-01-01"], [None]]
    assert_array_equal(berlin.parse(berlin.rewritten(odd)), berlin.parse(odd))


def test_a_time_of_day_needs_a_fixed_offset():
    assert schema("+01:00").parse([["00:30+02:00"]]) == np.array([[23.5 * 3600]])
    with pytest.raises(DataError, match="a time without a date"):
        schema("Europe/Berlin").parse([["00:30+02:00"]])


def test_a_time_that_is_a_category_is_matched_by_its_instant():
    shifts = Schema((Column(name="at", type="category", categories=("2024-01-01 09:00+01:00",)),))
    same, other = shifts.parse([["2024-01-01T08:00Z"], ["2024-01-01T09:00Z"]])[:, 0]
    assert other < same == 0
