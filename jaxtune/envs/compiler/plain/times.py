"""Dates and durations that are computed, as whole microseconds.

One whose `micros` is an array is a table's column of them.
"""

import operator
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

import numpy as np

from jaxtune.envs.compiler.plain.hooks import native, unsupported

_SECOND, _MINUTE, _HOUR, DAY = 10**6, 60 * 10**6, 3600 * 10**6, 86_400 * 10**6
_EPOCH = datetime(1970, 1, 1)  # a Thursday
_DAYS_BEFORE = 719_162  # the epoch, from the year 1 on
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SAME_AS = {
    **dict.fromkeys(("day_of_week", "tm_wday"), "dayofweek"),
    **dict.fromkeys(("day_of_year", "tm_yday"), "dayofyear"),
    **{"tm_year": "year", "tm_mon": "month", "tm_mday": "day", "tm_hour": "hour"},
    **{"tm_min": "minute", "weekofyear": "week", "daysinmonth": "days_in_month"},
}


@native
def _is_an_attribute(name: str) -> bool:
    import pandas as pd

    kinds = pd.Timestamp, pd.Timedelta, pd.Period
    return name.startswith("tm_") or any(hasattr(kind, name) for kind in kinds)


def other_attribute(name: str) -> Any:
    """Of a date or a duration, which is not compiled."""
    if not _is_an_attribute(name):
        raise AttributeError(name)
    return unsupported(f"uses the {name} of a computed date or duration")


def _new_year(year: Any) -> Any:
    """In days since the epoch."""
    before = year - 1
    return 365 * before + before // 4 - before // 100 + before // 400 - _DAYS_BEFORE


def _lacking_in_february(year: Any) -> Any:
    """Of 30 days. If it had so many, the months would be evenly spread over 367."""
    return 367 - (_new_year(year + 1) - _new_year(year))


def _first_of(year: Any, month: Any) -> Any:
    """In days since the epoch. Month 13 is the next January."""
    return _new_year(year) + (367 * month - 362) // 12 - (month > 2) * _lacking_in_february(year)


class Duration(NamedTuple):
    micros: Any

    @property
    def days(self) -> Any:
        return self.micros // DAY

    @property
    def seconds(self) -> Any:
        return self.micros % DAY // _SECOND

    def total_seconds(self) -> Any:
        return self.micros / _SECOND

    def __neg__(self) -> "Duration":
        return Duration(-self.micros)

    def __abs__(self) -> "Duration":
        return Duration(abs(self.micros))

    def __getattr__(self, name: str) -> Any:
        return other_attribute(name)


class _Week(NamedTuple):
    year: Any
    week: Any
    weekday: Any


class Instant(NamedTuple):
    """A `datetime`, or a Timestamp."""

    micros: Any

    @property
    def year(self) -> Any:
        days = self.micros // DAY
        year = 1971 + days * 400 // 146_097  # at most two too high
        year = year - (days < _new_year(year))
        return year - (days < _new_year(year))

    @property
    def month(self) -> Any:
        year, days = self.year, self.micros // DAY
        spread = days - _new_year(year) + (days >= _first_of(year, 3)) * _lacking_in_february(year)
        return (12 * spread + 373) // 367

    @property
    def day(self) -> Any:
        return self.micros // DAY - _first_of(self.year, self.month) + 1

    @property
    def hour(self) -> Any:
        return self.micros // _HOUR % 24

    @property
    def minute(self) -> Any:
        return self.micros // _MINUTE % 60

    @property
    def second(self) -> Any:
        return self.micros // _SECOND % 60

    @property
    def dayofweek(self) -> Any:
        return (self.micros // DAY + 3) % 7

    @property
    def dayofyear(self) -> Any:
        return self.micros // DAY - _new_year(self.year) + 1

    @property
    def days_in_month(self) -> Any:
        year, month = self.year, self.month
        return _first_of(year, month + 1) - _first_of(year, month)

    def __getattr__(self, name: str) -> Any:
        if name in _SAME_AS:
            return getattr(self, _SAME_AS[name])
        if name == "quarter":
            return (self.month + 2) // 3
        if name == "week":
            return self.isocalendar().week
        if name in ("is_month_start", "is_month_end"):
            return self.day == (1 if name == "is_month_start" else self.days_in_month)
        return other_attribute(name)

    def weekday(self) -> Any:
        return self.dayofweek

    def isoweekday(self) -> Any:
        return self.dayofweek + 1

    def day_name(self) -> str:
        return _WEEKDAYS[self.dayofweek]

    def isocalendar(self) -> _Week:
        thursday = Instant(self.micros + (3 - self.dayofweek) * DAY)
        return _Week(thursday.year, (thursday.dayofyear + 6) // 7, self.isoweekday())

    def toordinal(self) -> Any:
        return self.micros // DAY + _DAYS_BEFORE + 1

    def timetuple(self) -> "_Fields":
        return _Fields(self)

    def to_pydatetime(self) -> "Instant":
        return self

    def normalize(self) -> "Instant":
        return type(self)(self.micros // DAY * DAY)

    def floor(self, freq: str) -> "Instant":
        return type(self)(self.micros - self.micros % micros_in_a_step(freq))

    def date(self) -> "Day":
        return Day(self.micros // DAY * DAY)

    def time(self) -> "TimeOfDay":
        return TimeOfDay(self.micros % DAY)

    def replace(self, **changes: int) -> Any:
        fields = {"year": self.year, "month": self.month, "day": self.day, "hour": self.hour}
        fields |= {"minute": self.minute, "second": self.second}
        return type(self)(
            instant(**fields | {"microsecond": self.micros % _SECOND} | changes).micros
        )


class Day(Instant):
    """A `date`."""


class InUtc(Instant):
    """One whose time zone is UTC."""


class TimeOfDay(Instant):
    """A `time`."""


class _Fields:
    """As ``timetuple`` gives, but only by their names."""

    def __init__(self, moment: Instant) -> None:
        self._moment = moment

    def __getattr__(self, name: str) -> Any:
        return getattr(self._moment, name)

    def __getitem__(self, key: Any) -> Any:
        return unsupported("takes a computed date's fields by their places")


STANDING_FOR = {Instant: datetime, InUtc: datetime, Day: date, TimeOfDay: time, Duration: timedelta}


def is_time(value: object) -> bool:
    """Whether it is one of these, or a real one that they can stand for."""
    if isinstance(value, datetime | time):
        zones = (None, UTC) if isinstance(value, datetime) else (None,)
        return value.tzinfo in zones and value == value and not getattr(value, "nanosecond", 0)
    return isinstance(value, date | timedelta | Instant | Duration)


@native
def _in_micros(real: Any) -> Any:
    import pandas as pd

    if isinstance(real, np.datetime64 | np.timedelta64):
        real = pd.Timestamp(real) if isinstance(real, np.datetime64) else pd.Timedelta(real)
    if not is_time(real):
        return real
    if isinstance(real, timedelta):
        return Duration(int(real // timedelta(microseconds=1)))
    if isinstance(real, datetime):
        kind = InUtc if real.tzinfo else Instant
        return kind(_in_micros(real.replace(tzinfo=None) - _EPOCH).micros)
    if isinstance(real, date):
        return Day((real - _EPOCH.date()).days * DAY)
    return TimeOfDay(_in_micros(datetime.combine(_EPOCH, real)).micros)


def as_ours(value: Any) -> Any:
    is_real = isinstance(value, date | time | timedelta | np.datetime64 | np.timedelta64)
    return _in_micros(value) if is_real and not isinstance(value, Instant | Duration) else value


def time_of_day(hour: int = 0, minute: int = 0, second: int = 0, microsecond: int = 0) -> TimeOfDay:
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60 and 0 <= microsecond < 10**6):
        raise ValueError("the time of day is out of range")
    minutes = int(hour) * 60 + int(minute)
    return TimeOfDay(minutes * _MINUTE + int(second) * _SECOND + int(microsecond))


def day_of(year: int, month: int, day: int) -> Day:
    year, month = int(year), int(month)
    days = _first_of(year, month) + int(day) - 1
    if not (1 <= year <= 9999 and 1 <= month <= 12 and day > 0):
        raise ValueError("the date is out of range")
    if days >= _first_of(year, month + 1):
        raise ValueError("day is out of range for month")
    return Day(days * DAY)


def instant(year: int, month: int, day: int, *clock: int, **named: int) -> Instant:
    """As ``datetime``."""
    return Instant(day_of(year, month, day).micros + time_of_day(*clock, **named).micros)


def combined(date: Any, time: Any) -> Instant:
    """As ``datetime.combine``."""
    return Instant(as_ours(date).normalize().micros + as_ours(time).micros)


def duration(
    days: float = 0,
    seconds: float = 0,
    microseconds: float = 0,
    milliseconds: float = 0,
    minutes: float = 0,
    hours: float = 0,
    weeks: float = 0,
) -> Duration:
    """As ``timedelta``."""
    counts = weeks, days, hours, minutes, seconds, milliseconds, microseconds
    units = 7 * DAY, DAY, _HOUR, _MINUTE, _SECOND, 1000, 1
    return Duration(round(sum(_in_full(x) * unit for x, unit in zip(counts, units, strict=True))))


def _in_full(count: Any) -> Any:
    """A number of 32 bits could not hold so many microseconds."""
    return count + np.int64(0)


@native
def micros_in_a_step(freq: Any) -> Any:
    """Of a unit or a frequency. None unless its steps are alike, and are whole microseconds."""
    import pandas as pd

    offset = pd.tseries.frequencies.to_offset(freq)
    is_even = isinstance(offset, pd.offsets.Tick | pd.offsets.Day) and not offset.nanos % 1000
    return offset.nanos // 1000 if is_even else None


def operate(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    a, b = as_ours(a), as_ours(b)
    if isinstance(a, Instant | Duration) and isinstance(b, Instant | Duration):
        return _of_two(function, a, b)
    if function is operator.mul and isinstance(b, Duration):
        a, b = b, a
    is_scaled = function in (operator.mul, operator.truediv, operator.floordiv)
    if isinstance(a, Duration) and is_scaled and isinstance(b, int | float | np.number):
        return Duration(round(function(a.micros, _in_full(b))))
    return unsupported("combines a computed date with what is no date")


def _of_two(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if function is operator.add and isinstance(a, Duration):
        a, b = b, a
    is_a_sum = function in (operator.add, operator.sub)
    if type(a) is type(b):
        if isinstance(a, Instant) and function is operator.add:
            raise TypeError("two dates are added")
        result = function(a.micros, b.micros)
        return Duration(result) if is_a_sum or function is operator.mod else result
    if is_a_sum and type(a) in (Instant, InUtc) and isinstance(b, Duration):
        return type(a)(function(a.micros, b.micros))
    if is_a_sum and type(a) is Day and isinstance(b, Duration):
        return Day(function(a.micros, b.days * DAY))
    if function in (operator.eq, operator.ne) and not np.ndim(a.micros + b.micros):
        return function is operator.ne
    return unsupported("combines a computed date with another kind of date")
