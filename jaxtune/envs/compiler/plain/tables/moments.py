"""pandas' own kinds of date: Timestamps, offsets, periods, and dates with a time zone."""

import operator
from collections.abc import Callable
from datetime import datetime
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain import times
from jaxtune.envs.compiler.plain.hooks import expect, native, unsupported
from jaxtune.envs.compiler.plain.times import DAY, Day, Duration, Instant, InUtc

_FIELDS = "year month day hour minute second dayofweek day_of_week dayofyear day_of_year quarter"
DATE_FIELDS = (*_FIELDS.split(), "days_in_month", "is_month_start", "is_month_end")
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_UNITS = ("weeks", "days", "hours", "minutes", "seconds", "milliseconds", "microseconds")


@native
def _parsed(text: str) -> Any:
    import pandas as pd

    return None if text in ("now", "today") else pd.Timestamp(text)


def timestamp(*args: Any, **fields: int) -> Any:
    """As ``pd.Timestamp`` and ``pd.to_datetime``."""
    if len(args) != 1 or fields:
        return times.instant(*args, **fields)
    value = times.as_ours(_parsed(args[0]) if isinstance(args[0], str) else args[0])
    if type(value) in (Instant, InUtc, Day):
        return Instant(value.micros) if type(value) is Day else value
    return unsupported("makes a date of what is computed, and is no date")


@native
def _unit(name: Any) -> Any:
    import pandas as pd

    return pd.Timedelta(1, name)


def timedelta(value: Any = None, unit: str = "ns", **parts: float) -> Any:
    """As ``pd.Timedelta``, rounded to microseconds."""
    if value is None or isinstance(value, Duration):
        return times.duration(**parts) if value is None else value
    if unit == "ns":
        return unsupported("computes a Timedelta in nanoseconds")
    return times.operate(operator.mul, _unit(unit), value)


class Offset:
    """As ``pd.DateOffset``. Its `months` come first, and then its `duration`."""

    def __init__(self, *, years: int = 0, months: int = 0, **parts: float) -> None:
        self.months, self.duration = int(12 * years + months), times.duration(**parts)

    def moved(self, start: Any, sign: int) -> Any:
        start = timestamp(start)
        year, month = divmod(start.year * 12 + start.month - 1 + sign * self.months, 12)
        first = times.day_of(year, month + 1, 1)
        days = min(start.day, first.days_in_month) - 1
        return type(start)(
            first.micros + days * DAY + start.micros % DAY + sign * self.duration.micros
        )

    def __radd__(self, start: Any) -> Any:
        return self.moved(start, 1)

    __add__ = __radd__

    def __rsub__(self, start: Any) -> Any:
        return self.moved(start, -1)


class BusinessDays(Offset):
    """As ``pd.offsets.BDay``."""

    def __init__(self, n: int = 1) -> None:
        self.count = int(n)

    def moved(self, start: Any, sign: int) -> Any:
        start, count = timestamp(start), sign * self.count
        weekday = start.dayofweek
        weeks, last = divmod(min(weekday, 4 if count > 0 else 5) + count, 5)
        return type(start)(start.micros + (7 * weeks + last - weekday) * DAY)


@native
def _parts_of(offset: Any) -> Any:
    """For a real one, the class that stands for it with its arguments. Otherwise None."""
    import pandas as pd

    if offset.normalize:
        return None
    if (micros := times.micros_in_a_step(offset)) is not None:
        return Offset, {"microseconds": micros}
    if offset == pd.offsets.BDay(offset.n):
        return BusinessDays, {"n": offset.n}
    is_relative = {*offset.kwds} <= {"years", "months", *_UNITS} and offset.n == 1
    is_known = type(offset) is pd.DateOffset and is_relative
    return (Offset, offset.kwds or {"days": 1}) if is_known else None


def operate(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Any operator on a computed date or duration."""
    if isinstance(a, Instant) and function in (operator.add, operator.sub):
        if hasattr(b, "rollforward") and (parts := _parts_of(b)):
            b = parts[0](**parts[1])
        if isinstance(b, Offset):
            return b.moved(a, 1 if function is operator.add else -1)
    return times.operate(function, a, b)


@native
def field_of(dates: Any, name: str) -> Any:
    if name != "value":
        return np.asarray(getattr(dates, name))
    return dates.as_unit("ns").asi8 if hasattr(dates, "tz") else dates.asi8


@native
def _value_of(date: Any, dates: Any) -> int | None:
    import pandas as pd

    if isinstance(date, pd.Period):
        return date.ordinal if dates.dtype == pd.PeriodIndex([date]).dtype else None
    is_alike = isinstance(date, datetime) and bool(date.tzinfo) == bool(getattr(dates, "tz", None))
    return pd.Timestamp(date).value if is_alike and hasattr(dates, "tz") else None


def value_among(date: Any, dates: Any) -> Any:
    """In nanoseconds or periods, for comparing it with some real `dates`."""
    if isinstance(date, Moment):
        value = date.value if date.dates.dtype == dates.dtype else None
    else:
        value = _value_of(date, dates)
    if value is None or dates.hasnans:
        return unsupported("compares a table's dates with another kind, or has missing ones")
    return value


@native
def _periods_around(periods: Any) -> Any:
    import pandas as pd

    return pd.period_range(periods.min() - 500, periods.max() + 500, freq=periods.freq)


def moment_at(dates: Any, place: int) -> "Moment":
    if hasattr(dates, "tz"):
        return Moment(dates, place)
    around = _periods_around(dates)  # so that it can be counted on from
    return Moment(around, field_of(dates, "value")[place] - field_of(around, "value")[0])


class Moment:
    """That one of some real `dates`, which are periods or have a time zone or gaps."""

    def __init__(self, dates: Any, place: int) -> None:
        self.dates, self.place = dates, place

    def __getattr__(self, name: str) -> Any:
        if name in DATE_FIELDS or name == "value":
            return field_of(self.dates, name)[self.place].item()
        return times.other_attribute(name)

    def weekday(self) -> int:
        return self.dayofweek

    def __add__(self, count: Any) -> Any:
        if hasattr(self.dates, "tz") or not isinstance(count, int | np.integer):
            return unsupported("adds to a date of a table that has a time zone or gaps")
        expect(0 <= self.place + count < len(self.dates), "counts far past a table's periods")
        return Moment(self.dates, self.place + count)

    def __sub__(self, count: Any) -> Any:
        return self + (-count if isinstance(count, int | np.integer) else None)

    def __eq__(self, other: Any) -> bool:
        return other is not None and self.value == value_among(other, self.dates)

    def __lt__(self, other: Any) -> bool:
        return self.value < value_among(other, self.dates)

    def __le__(self, other: Any) -> bool:
        return self.value <= value_among(other, self.dates)

    def __gt__(self, other: Any) -> bool:
        return self.value > value_among(other, self.dates)

    def __ge__(self, other: Any) -> bool:
        return self.value >= value_among(other, self.dates)
