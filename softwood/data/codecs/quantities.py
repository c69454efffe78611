"""Columns with an order and a range: numbers, flags as 1 or 0, and times in seconds."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, time, timedelta, tzinfo
from functools import cached_property
from typing import Any

import numpy as np

from softwood.arrays import Array, Floats
from softwood.columns import SEVERAL_ZONES, Column, Encoding
from softwood.data.cells import TRUTHS, Cell, folded, is_real, text_of
from softwood.data.codecs import NEVER_MISSING, Scalar
from softwood.data.numbers import AmbiguousNumberError, is_float, read_number, spelled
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
from softwood.errors import DataError, quoted

_LARGEST = 1e100
"""Of a quantity in training, whose sums of squares must not overflow."""
_CLIP = 6.0
"""Quantities are clipped this many standard deviations from their mean."""
_LONGEST_TAIL = 30.0
_PERIODS = (DAY, 7 * DAY, YEAR)


class Quantity(Scalar):
    """A scalar that has an order and a range."""

    ordered = True

    def describe(self) -> dict[str, Any]:
        low, high = self.column.low, self.column.high
        if low is None or high is None:
            return super().describe()
        return super().describe() | {"low": self.write(low), "high": self.write(high)}

    def summarised(self, values: Floats) -> Column:
        column, present = super().summarised(values), values[~np.isnan(values)]
        if not len(present):
            return column
        low, lower, typical, upper, high = _quantiles(present, [0, 0.05, 0.5, 0.95, 1], math.floor)
        if max(-low, high) > _LARGEST:
            raise DataError(f"the column {quoted(column.name)} holds a number beyond 1e100")
        found = {"low": low, "typical": typical, "high": high, "spread": (lower, upper)}
        return column.model_copy(update=found | {"count": len(present)})

    def encoding(self, values: Floats) -> Encoding:
        present = values[~np.isnan(values)]
        return Encoding(ramps=(_bounds(present),), flag_missing=len(present) < len(values))

    def usual(self) -> tuple[float, float]:
        low, high, count = self.column.low, self.column.high, self.column.count
        if low is None or high is None or low == high:
            return super().usual()
        lower, upper = self.column.spread or (low, high)
        few = 1 + 40 / count if count else 1  # A few rows show little of the true range.
        below, above = (
            self._margin(few * max((high - low) / 2, self._tail(end, percentile)))
            for end, percentile in ((low, lower), (high, upper))
        )
        return low - below, high + above

    def stand_ins(self) -> list[float]:
        found = self.column.low, self.column.typical, self.column.high
        return [each for each in found if each is not None]

    def warning(self, value: float, cell: Any) -> str:
        if math.isnan(value):
            return NEVER_MISSING
        low, high = (self.write(each or 0.0) for each in (self.column.low, self.column.high))
        return f"{text_of(self.write(value))} is far outside the training range, {low} to {high}"

    def _margin(self, usual: float) -> float:
        """How far outside the training range a value may be, given what most columns allow."""
        return usual

    def _tail(self, end: float, percentile: float) -> float:
        """How far past this end of the range an ordinary value of a skewed column may be.

        The further the end is beyond the percentile, the longer is the tail. For a normal
        distribution this is about half of the range.
        """
        far, near = abs(end - self.column.typical), abs(percentile - self.column.typical)
        return far * (min(far / near / 2, _LONGEST_TAIL**0.5) ** 2 if near else _LONGEST_TAIL)


def _quantiles(numbers: Floats, shares: list[float], whole: Callable[[float], int]) -> list[float]:
    """`np.quantile` takes several times as long, which a table pays for each of its columns."""
    ordered = np.sort(numbers)
    return [float(ordered[whole(share * (len(ordered) - 1))]) for share in shares]


def _bounds(numbers: Floats) -> tuple[float, float]:
    """Where to clip. A few wild values are tamed first, or they would flatten all the others."""
    if not len(numbers):
        return -_CLIP, _CLIP
    low, high = _quantiles(numbers, [0.01, 0.99], round)
    if low < high:
        numbers = np.clip(numbers, low - 3 * (high - low), high + 3 * (high - low))
    mean, deviation = numbers.mean(), numbers.std()
    reach = _CLIP * (deviation or max(1.0, abs(mean)))
    return mean - reach, mean + reach


class Number(Quantity):
    datatype = "FP64"

    def __init__(self, column: Column, files: Mapping[str, bytes]) -> None:
        super().__init__(column, files)
        marks = (float(t) if is_float(t) else spelled(t, ".") for t in column.missing)
        numbers = [each for each in marks if each is not None and not math.isnan(each)]
        # In a float32 column, the marker -999.9 is a slightly different number.
        single = np.array([each for each in numbers if abs(each) < 3.4e38], np.float32)
        self.markers = tuple({*numbers, *single.tolist()})
        self.plain = column.decimal == "."
        """Whether NumPy's reading of a cell, where it has one, is this codec's too."""

    def read(self, cell: object) -> float:
        if is_real(cell):
            return float(cell)
        text = text_of(cell)
        if self.is_gap(text):
            return math.nan
        try:
            if (value := read_number(text, self.column)) is not None:
                return value
        except AmbiguousNumberError as error:
            raise ValueError(f"{error}; give it as a number, and not as text") from None
        try:
            return float(TRUTHS.get(text.casefold(), text))
        except ValueError:
            raise ValueError(f"{quoted(cell)} is not a number") from None

    def write(self, value: float) -> Cell:
        if math.isnan(value):
            return None
        return int(value) if value.is_integer() and abs(value) < 1e16 else value

    def write_column(self, values: Floats) -> list[Any]:
        numbers = values.ravel().astype(np.float64)
        whole = (np.abs(numbers) < 1e16) & (np.trunc(numbers) == numbers)
        if whole.all():
            return list(numbers.astype(np.int64).tolist())
        cells = numbers.astype(object)
        cells[whole], cells[np.isnan(numbers)] = numbers[whole].astype(np.int64), None
        return list(cells.tolist())

    def rewrite(self, cell: Any) -> Any:
        """A number that training would refuse was clipped by the model anyway."""
        value = self.read(cell)
        gap = value in self.markers or not math.isfinite(value)
        return None if gap else self.write(min(max(value, -_LARGEST), _LARGEST))

    def remark(self) -> str:
        return "" if self.plain else "decimal commas"

    def summarised(self, values: Floats) -> Column:
        whole = not (np.floor(values) < values).any()
        return super().summarised(values).model_copy(update={"whole": whole})

    def _read_array(self, cells: Array) -> Floats:
        if cells.dtype.kind in "fiub":
            return np.asarray(cells, dtype=np.float64)
        return super()._read_array(cells)

    def _read_list(self, cells: Any) -> Floats:
        if self.plain:
            try:
                return np.asarray(cells, dtype=np.float64)
            except ValueError:
                pass
        return super()._read_list(cells)


_WORDS = dict.fromkeys(["true", "t", "yes", "y", "1"], 1.0) | dict.fromkeys(
    ["false", "f", "no", "n", "0"], 0.0
)


class Flag(Quantity):
    datatype = "FP64"  # BOOL tensors are read too, but cannot hold a gap

    def read(self, cell: object) -> float:
        text = text_of(cell)
        if (value := _WORDS.get(text)) is not None:
            return value
        if self.is_gap(text):
            return math.nan
        if (value := _WORDS.get(folded(text))) is None:
            raise ValueError(f"{quoted(cell)} is neither true nor false")
        return value

    def write(self, value: float) -> Cell:
        return None if math.isnan(value) else value >= 0.5

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"categories": [False, True]}

    def encoding(self, values: Floats) -> Encoding:
        return Encoding(ramps=((0.0, 1.0),), flag_missing=bool(np.isnan(values).any()))

    def usual(self) -> tuple[float, float]:
        return 0.0, 1.0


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
