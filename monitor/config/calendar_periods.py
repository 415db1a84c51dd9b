"""ISO weeks, calendar months and calendar quarters."""

from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from enum import StrEnum
from typing import Self


class PeriodUnit(StrEnum):
    WEEK = "week"
    MONTH = "month"
    QUARTER = "quarter"


@dataclass(frozen=True)
class Period:
    """The days from `start` to `end`, inclusive, of one week, month or quarter."""

    unit: PeriodUnit
    start: date
    end: date

    @classmethod
    def from_day(cls, unit: PeriodUnit, day: date) -> Self:
        """Return the whole period that contains `day`."""
        if unit is PeriodUnit.WEEK:
            monday = day - timedelta(days=day.weekday())
            return cls(unit, monday, monday + timedelta(days=6))
        month_count = 3 if unit is PeriodUnit.QUARTER else 1
        first_month = day.month - (day.month - 1) % month_count
        last_month = first_month + month_count - 1
        end = date(day.year, last_month, monthrange(day.year, last_month)[1])
        return cls(unit, date(day.year, first_month, 1), end)

    def __contains__(self, day: date) -> bool:
        return self.start <= day <= self.end

    @property
    def name(self) -> str:
        """Such as `2026-W09`, `2026-03` or `2026-Q1`."""
        if self.unit is PeriodUnit.QUARTER:
            return f"{self.start.year}-Q{(self.start.month + 2) // 3}"
        return f"{self.start:%G-W%V}" if self.unit is PeriodUnit.WEEK else f"{self.start:%Y-%m}"

    @property
    def is_partial(self) -> bool:
        return self != self.from_day(self.unit, self.start)

    def get_previous(self) -> Self:
        """Return the whole period before this one."""
        whole_start = self.from_day(self.unit, self.start).start
        return self.from_day(self.unit, whole_start - timedelta(days=1))


def iterate_periods(unit: PeriodUnit, first: date, last: date) -> Iterator[Period]:
    """Yield the periods from `first` to `last`, cut to that range."""
    while first <= last:
        period = Period.from_day(unit, first)
        yield replace(period, start=first, end=min(period.end, last))
        first = period.end + timedelta(days=1)
