"""Dates, times of day and durations as seconds, and the time zone of a column of dates."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from softwood.errors import SettingError, quoted

EPOCH = datetime(1970, 1, 1)
DAY = 86_400.0
YEAR = 365.2425 * DAY
FIRST = (datetime.min - EPOCH).total_seconds()
LAST = math.nextafter((datetime.max - EPOCH).total_seconds(), 0)
"""As a float, the last microsecond of 9999 would round up to a year that Python cannot write."""

# Of the many zones that have the same offsets, these are the names that people know.
_COMMON_ZONES = (
    *(f"Europe/{city}" for city in ("London", "Berlin", "Helsinki")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles")),
    "Australia/Sydney",
    "Pacific/Auckland",
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(
    rf"\b({'|'.join(_MONTHS)})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?\b", re.IGNORECASE | re.ASCII
)
_AMOUNT = r"(\d{1,15}(?:\.\d{1,18})?)"
# pandas puts the sign on the days alone, as in P-1DT23H.
_ISO_DURATION = re.compile(
    rf"([-+]?)P(?=.*\d)(?:{_AMOUNT}W)?(?:(-?\d{{1,15}}(?:\.\d{{1,18}})?)D)?"
    rf"(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
)
# As Python, pandas, PostgreSQL and spreadsheets write them: "-1 days +23:00:00", "36:00:00".
_CLOCK_DURATION = re.compile(
    r"(?=.)(?:([-+]?\d{1,9}) days?,? ?)?"
    r"(?:([-+]?)(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:\.\d{1,18})?))?)?"
)


def seconds_of(moment: datetime | date | time) -> float:
    """Seconds since 1970 on the clock as written. Use `in_zone` first if it may have an offset."""
    if isinstance(moment, time):
        moment = datetime.combine(EPOCH, moment)
    elif not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return min((moment.replace(tzinfo=None) - EPOCH).total_seconds(), LAST)


def moment_of(seconds: float) -> datetime:
    return EPOCH + timedelta(seconds=min(max(seconds, FIRST), LAST))


def read_moment(text: str, date_format: str | None) -> datetime | time:
    """Text in a `strptime` format, or in ISO 8601 for None. Raises ValueError."""
    if date_format is not None:
        moment = _strptime(text, date_format)
        return moment if "%y" in date_format.lower() else moment.time()
    if text[:9].isdecimal() and len(text) > 8:
        # Python would find a date in some counts of milliseconds, such as 1701011200000.
        raise ValueError("a number is no date")
    text = text.replace(" UTC", "Z")
    return time.fromisoformat(text) if text[2:3] == ":" else datetime.fromisoformat(text)


def _strptime(text: str, date_format: str) -> datetime:
    """With English months and AM or PM, which `strptime` would take from the locale."""
    if "%b" in date_format.lower():
        date_format = date_format.replace("%b", "<%m>").replace("%B", "<%m>")
        text = _MONTH.sub(lambda found: f"<{_MONTHS.index(found[1].lower()) + 1}>", text)
    if not date_format.endswith(" %p"):
        return datetime.strptime(text, date_format)
    if (half := text[-2:].lower()) not in ("am", "pm"):
        raise ValueError("it has no AM or PM")
    moment = datetime.strptime(text[:-2].rstrip(), date_format.removesuffix(" %p"))
    return moment.replace(hour=moment.hour % 12 + 12 * (half == "pm"))


def zone_named(name: str) -> tzinfo:
    """From a name such as Asia/Tokyo, or an offset such as +09:00. Raises SettingError."""
    try:
        if name.startswith(("+", "-")):
            return time.fromisoformat(f"00:00{name}").tzinfo or UTC
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise SettingError(
            f"{quoted(name)} is no time zone; give one such as Europe/Berlin, UTC or +09:00"
        ) from None


def in_zone(moment: datetime | time, zone: tzinfo) -> datetime | time:
    """What a clock in this zone shows at a moment that has an offset. Raises ValueError."""
    if isinstance(moment, time):
        if zone.utcoffset(None) is None:
            raise ValueError(f"a time without a date cannot be moved to {zone}; drop its offset")
        return datetime.combine(EPOCH, moment).astimezone(zone).time()
    try:
        return moment.astimezone(zone)
    except OverflowError:  # the first or last day that there is, which stands for "never"
        return moment


def aware_moments(cells: Iterable[object]) -> list[datetime]:
    """The cells that are a date or a time with an offset from UTC."""
    found = []
    for cell in cells:
        try:
            moment = read_moment(cell.strip(), None) if isinstance(cell, str) else cell
        except ValueError:
            continue
        if isinstance(moment, datetime | time) and moment.tzinfo:
            found.append(datetime.combine(EPOCH, moment) if isinstance(moment, time) else moment)
    return found


def zone_of(moments: list[datetime]) -> str | None:
    """The clock for a training column, from a sample of its `aware_moments`.

    That is the zone that they name, or their one offset, or a zone whose summer time explains
    their offsets. Times from several places are put on UTC.
    """
    for moment in moments:  # zoneinfo calls the name `key`, and pytz calls it `zone`
        if name := getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None):
            return str(name)
    offsets = {moment.utcoffset() or timedelta(0) for moment in moments}
    if not offsets:
        return None
    if len(offsets) == 1:
        return str(timezone(offsets.pop())).removeprefix("UTC") or "UTC"
    if all(moment.date() == EPOCH.date() for moment in moments):  # times of day
        return "UTC"
    for name in (*_COMMON_ZONES, *sorted(available_timezones() - {"localtime"})):
        zone = ZoneInfo(name)
        if all(in_zone(moment, zone).utcoffset() == moment.utcoffset() for moment in moments):
            return name
    return "UTC"


def read_duration(text: str) -> float:
    """Seconds for ISO 8601 such as PT1H30M, or for "2 days 01:30:00". Raises ValueError."""
    if found := _ISO_DURATION.fullmatch(text):
        amounts = (float(each or 0) for each in found.groups()[1:])
        total = math.fsum(map(math.prod, zip(amounts, (7 * DAY, DAY, 3600, 60, 1), strict=True)))
        return round(-total if found[1] == "-" else total, 6)
    if found := _CLOCK_DURATION.fullmatch(text):
        days, sign, hours, minutes, seconds = (each or "0" for each in found.groups())
        clock = int(hours) * 3600 + int(minutes) * 60 + float(seconds)
        return round(int(days) * DAY + (-clock if sign == "-" else clock), 6)
    raise ValueError("it is no duration")


def write_duration(seconds: float) -> str:
    """ISO 8601, which no reader takes for a time of day."""
    minutes, micros = divmod(round(abs(seconds) * 1e6), 60_000_000)
    days, minutes = divmod(minutes, 24 * 60)
    rest = f"{micros / 1e6:f}".rstrip("0").removesuffix(".")
    parts = zip((minutes // 60, minutes % 60, micros and rest), "HMS", strict=True)
    clock = "".join(f"{amount}{unit}" for amount, unit in parts if amount)
    body = (f"{days}D" if days else "") + (f"T{clock}" if clock else "")
    return f"{'-' if seconds < 0 and body else ''}P{body or 'T0S'}"
