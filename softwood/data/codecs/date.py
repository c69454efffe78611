"""Dates, times of day and durations, stored as seconds."""

import math
from contextlib import suppress
from datetime import datetime, time, timedelta, tzinfo
from functools import cached_property
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import SEVERAL_ZONES, Encoding
from softwood.data.cells import Cell, is_real, text_of
from softwood.data.codecs.base import Quantity
from softwood.data.times import (
    DAY,
    EPOCH,
    FIRST,
    LAST,
    YEAR,
    in_zone,
    moment_of,
    read_duration,
    read_moment,
    seconds_of,
    write_duration,
    zone_named,
)
from softwood.errors import quoted

_PERIODS = (DAY, 7 * DAY, YEAR)


class Date(Quantity):
    """Seconds since 1970 on the column's clock, since the local hour is what carries meaning.

    A time with an offset is converted to that clock, and one without is taken to be on it.
    """

    def read(self, cell: object) -> float:
        if (moment := self._moment(cell)) is None:
            return math.nan
        if moment.tzinfo is None:
            return seconds_of(moment)
        if self._zone is None:
            raise ValueError(
                f"{quoted(moment.isoformat())} has an offset from UTC, but the time zone of the "
                "training rows is not known. Give the local time without an offset, or name the "
                "zone: --time-zone, or time_zone= in an estimator"
            )
        return seconds_of(in_zone(moment, self._zone))

    def rewrite(self, cell: Any) -> Any:
        """With the clock's offset, so that a version on another clock reads the same instant."""
        moment = self._moment(cell)
        if self._zone is None and moment is not None and moment.tzinfo:
            return moment.isoformat()  # taught to a version that knew the zone
        value = self.read(cell)
        if self._zone and isinstance(moment, datetime):
            aware = moment_of(value).replace(tzinfo=self._zone).isoformat()
            if self.read(aware) == value:  # not in the hour that summer time skips
                return aware
        return self.write(value)

    def write(self, value: float) -> Cell:
        if math.isnan(value):
            return None
        if self._is_time_of_day and 0 <= value < DAY:
            return moment_of(value).time().isoformat()
        return moment_of(value).isoformat().removesuffix("T00:00:00")

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"time_zone": self.column.zone} if self._zone else {})

    def remark(self) -> str:
        clock = self._zone and f"time zone {self.column.zone}"
        return "; ".join(str(each) for each in (self.column.date_format, clock) if each)

    def encoding(self, values: Floats) -> Encoding:
        present = values[~np.isnan(values)]
        # A cycle tells something only if the dates go most of the way round it, and vary in it.
        periods = [
            period
            for period in _PERIODS
            if len(present) and np.ptp(present) > period / 2 and np.ptp(present % period) > 0
        ]
        return super().encoding(values).model_copy(update={"periods": tuple(periods)})

    @property
    def _is_time_of_day(self) -> bool:
        return 0 <= (self.column.low or 0) <= (self.column.high or 0) < DAY

    @cached_property
    def _zone(self) -> tzinfo | None:
        zone = self.column.zone
        return None if zone is None or zone == SEVERAL_ZONES else zone_named(zone)

    def _margin(self, usual: float) -> float:
        # A model is used after it was trained, so dates that are merely later are no surprise.
        return DAY if self._is_time_of_day else max(usual, 10 * YEAR)

    def _moment(self, cell: object) -> datetime | time | None:
        """The cell as it is written, or None for a gap."""
        text = text_of(cell)
        if self.is_gap(text):
            return None
        for date_format in dict.fromkeys([None, self.column.date_format]):
            with suppress(ValueError):
                return read_moment(text, date_format)
        if isinstance(cell, timedelta) and 0 <= cell.total_seconds() < DAY:
            return (EPOCH + cell).time()  # a workbook's time of day, in the format [h]:mm
        example = self.write(self.column.typical)
        raise ValueError(f"{quoted(cell)} is not a date or time such as {example}")

    def _read_array(self, cells: Array) -> Floats:
        if cells.dtype.kind != "M":
            return super()._read_array(cells)
        seconds = (cells.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        return np.asarray(np.clip(seconds, FIRST, LAST))


class Duration(Quantity):
    def read(self, cell: object) -> float:
        text = text_of(cell)
        if self.is_gap(text):
            return math.nan
        try:
            return read_duration(text)
        except ValueError:
            # Programs count durations in days, seconds, milliseconds or nanoseconds.
            unit = "has no unit, so it " if is_real(cell) else ""
            example = self.write(self.column.typical)
            raise ValueError(f"{quoted(cell)} {unit}is not a duration such as {example}") from None

    def write(self, value: float) -> Cell:
        return None if math.isnan(value) else write_duration(value)

    def _read_array(self, cells: Array) -> Floats:
        if cells.dtype.kind != "m":
            return super()._read_array(cells)
        return np.asarray(cells.astype("timedelta64[us]") / np.timedelta64(1, "s"))
