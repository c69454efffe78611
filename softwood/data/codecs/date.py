"""Dates and times of day, stored as seconds since 1970 on the local clock.

Lengths of time, stored as seconds.
"""

import math
from datetime import date, datetime, time, timedelta

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import SEVERAL_ZONES, Encoding
from softwood.data.cells import Cell, is_real, text_of
from softwood.data.codecs.base import Quantity
from softwood.data.times import (
    DAY,
    FIRST,
    LAST,
    YEAR,
    moment_of,
    read_duration,
    read_moment,
    seconds_of,
    write_duration,
    zone_named,
)
from softwood.errors import quoted

PERIODS = (DAY, 7 * DAY, YEAR)


class Date(Quantity):
    def read(self, cell: object) -> float:
        text = text_of(cell)
        if self.is_gap(text):
            return math.nan
        for date_format in dict.fromkeys([None, self.column.date_format]):
            try:
                moment = read_moment(text, date_format)
            except ValueError:
                continue
            return seconds_of(self._local(moment))
        if isinstance(cell, timedelta) and 0 <= cell.total_seconds() < DAY:
            return cell.total_seconds()  # a workbook's time of day, in the format [h]:mm
        example = self.write(self.column.typical)
        raise ValueError(f"{quoted(cell)} is not a date or time such as {example}")

    def write(self, value: float) -> Cell:
        if math.isnan(value):
            return None
        if self._is_time_of_day and 0 <= value < DAY:
            return moment_of(value).time().isoformat()
        return moment_of(value).isoformat().removesuffix("T00:00:00")

    def remark(self) -> str:
        zone = self.column.zone
        clock = zone and ("local time" if zone == SEVERAL_ZONES else f"time zone {zone}")
        return "; ".join(filter(None, [self.column.date_format, clock]))

    def encoding(self, values: Floats) -> Encoding:
        present = values[~np.isnan(values)]
        # A cycle tells something only if the dates go most of the way round it, and vary in it.
        periods = [
            period
            for period in PERIODS
            if len(present) and np.ptp(present) > period / 2 and np.ptp(present % period) > 0
        ]
        return super().encoding(values).model_copy(update={"periods": tuple(periods)})

    @property
    def _is_time_of_day(self) -> bool:
        return 0 <= (self.column.low or 0) <= (self.column.high or 0) < DAY

    def _margin(self, span: float) -> float:
        # A model is used after it was trained, so dates that are merely later are no surprise.
        return DAY if self._is_time_of_day else max(span / 2, 10 * YEAR)

    def _local(self, moment: date | time) -> date | time:
        """The moment on training's clock, where a program has moved it to UTC or from it."""
        zone = self.column.zone
        if zone is None or not isinstance(moment, datetime) or moment.tzinfo is None:
            return moment
        if moment.utcoffset() and zone != "UTC":
            return moment
        if zone == SEVERAL_ZONES:
            raise ValueError(
                f"{moment.isoformat()} is in UTC, but training had local times of several "
                "offsets; give the local time"
            )
        try:
            return moment.astimezone(zone_named(zone))
        except OverflowError:  # the first or last day that there is, which stands for "never"
            return moment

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
