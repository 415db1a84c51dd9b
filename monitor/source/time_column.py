"""SQL predicates and day bucketing for each format in which a time column may be stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import groupby
from typing import NoReturn

import sqlalchemy as sa

from monitor.config.calendar import DAY, get_day_start, list_days
from monitor.config.model import Model
from monitor.config.time_formats import (
    ISO_DATE_LENGTH,
    MIN_EPOCH_SECONDS,
    SUPPORTED_TIMES,
    UNITS_PER_SECOND,
    TimeFormat,
    is_time_pattern,
)
from monitor.config.time_formats import detect_time_format as detect_time_format
from monitor.errors import SourceError
from monitor.source.backends.base import NUMERIC_KINDS, BoundsType, Column, ColumnKind
from monitor.source.relation import Bounds
from monitor.source.sql_builder import Expression, SqlBuilder

MIN_DAY, MAX_DAY = date(1900, 1, 3), date(2199, 12, 28)
TYPED_FORMATS: dict[ColumnKind, TimeFormat] = {
    ColumnKind.DATE: "date",
    ColumnKind.TIMESTAMP: "timestamp",
    ColumnKind.TIMESTAMPTZ: "timestamptz",
}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_UTC_OFFSET = timedelta(hours=14)
_HALF_MICROSECOND = 5e-7


class InvalidTimeError(SourceError):
    """The time column holds a time in another format than expected."""


def raise_invalid_time(column_name: str, value: str) -> NoReturn:
    raise InvalidTimeError(
        f"The time column {column_name!r} holds {value[:40]!r}, which cannot be read as a time in "
        f"the column's format. {SUPPORTED_TIMES} Convert the column in source.query, or set "
        "source.time_format."
    )


def render_date_bounds(sql: SqlBuilder, bounds_type: BoundsType, start: date, end: date) -> Bounds:
    """Return :start and :end as the midnights that begin `start` and `end`."""

    def render_midnight(day: date) -> str:
        text = sa.literal(str(day))
        return sql.render_sql(sa.cast(text, sa.DateTime) if bounds_type == "timestamp" else text)

    return render_midnight(start), render_midnight(end)


@dataclass(frozen=True)
class TimeColumn:
    """`first` and `last` are always inclusive days in the model's time zone.

    ISO text starts with a date, its prefix. An offset can put the row on a neighbouring day.
    """

    model: Model
    sql: SqlBuilder
    column: Column
    format: TimeFormat
    bounds_type: BoundsType = "timestamp"

    @property
    def name(self) -> str:
        """The name in the settings. With a time pattern, `column` is derived from that column."""
        return self.model.columns.time

    @property
    def may_match_unparsable(self) -> bool:
        """Whether `match_days` may select rows without a time, whose day index is NULL."""
        is_typed = self.format in TYPED_FORMATS.values()
        return self.format == "iso_text" or (is_typed and self.sql.has_invalid_dates)

    @property
    def sortable_value(self) -> Expression:
        """The column itself, or its numeric value if it holds numbers as text."""
        is_numeric_format = self.format in (*UNITS_PER_SECOND, "yyyymmdd")
        if is_numeric_format and self.column.kind is ColumnKind.TEXT:
            return self.sql.cast_to_number(self.column)
        return self._stored_value

    @property
    def _stored_value(self) -> Expression:
        return self.sql.reference_column(self.column)

    def render_bounds(self, first: date, last: date) -> Bounds:
        """Return a :start and :end that enclose the days. `match_days` filters exactly."""
        if self.bounds_type == "number":
            return str(self._encode_day_start(first)), str(self._encode_day_start(last + DAY))
        start, end = self.get_enclosing_dates(first, last)
        if not self.sql.has_known_session_zone:
            # The database reads the bounds in its session's zone, less than a day from UTC.
            start, end = start - DAY, end + DAY
        return render_date_bounds(self.sql, self.bounds_type, start, end)

    def get_enclosing_dates(self, first: date, last: date) -> tuple[date, date]:
        """Return the half-open range of dates that the stored times of these days can show."""
        margin = _MAX_UTC_OFFSET if self.format == "iso_text" else timedelta()
        start = min(self._list_day_starts(first)) - margin
        end = max(self._list_day_starts(last + DAY)) + margin - timedelta(seconds=1)
        return start.date(), end.date() + DAY

    def match_days(self, first: date, last: date) -> Expression:
        """Match exactly these days' rows, comparing the bare column so that an index applies."""
        if self.format != "iso_text":
            start, end = self._build_day_start(first), self._build_day_start(last + DAY)
            return sa.and_(self.sortable_value >= start, self.sortable_value < end)
        start_date, end_date = self.get_enclosing_dates(first, last)
        # Unparsable text matches, so that it is reported as a row without a day.
        is_on_days = self._match_parsed_days(first, last, match_unparsable=True)
        return self.match_prefix(start_date, end_date - DAY) & is_on_days

    def match_valid_days(self, first: date, last: date) -> Expression:
        """Like `match_days`, but never match an unparsable value."""
        is_on_days = self.match_days(first, last)
        if self.format == "iso_text":
            return is_on_days & self.sql.parse_epoch_seconds(self.column).is_not(None)
        return is_on_days & self._match_valid_date() if self.may_match_unparsable else is_on_days

    def match_prefix(self, first: date, last: date) -> Expression:
        """Match ISO text by its prefix alone, which is much faster than parsing it."""
        return self.match_dates(first, last + DAY)

    def match_days_and_prefix(self, first: date, last: date) -> Expression:
        """Match these days' rows, except ISO text whose prefix is a neighbouring date."""
        if self.format != "iso_text":
            return self.match_days(first, last)
        return self.match_prefix(first, last) & self._match_parsed_days(first, last)

    def match_misleading_prefix(self, first: date, last: date) -> Expression:
        """Match ISO text whose prefix is one of these dates, but whose day is not."""
        return self.match_prefix(first, last) & ~self._match_parsed_days(first, last)

    def match_dates(self, start: date, end: date) -> Expression:
        """Match the stored values that sort from `start` to before `end`, valid or not."""
        return sa.and_(self._stored_value >= str(start), self._stored_value < str(end))

    def match_null(self) -> Expression:
        return self.sql.mark_unlikely(self._stored_value.is_(None))

    def match_unparsable(self) -> Expression | None:
        """Match values that are no time in this format. None if the type rules them out."""
        stored, sql = self._stored_value, self.sql
        if self.format == "iso_text":
            return sql.parse_epoch_seconds(self.column).is_(None) | ~stored.like("____-__-__%")
        if self.format in TYPED_FORMATS.values():
            return ~self._match_valid_date() if sql.has_invalid_dates else None
        number = sql.cast_to_number(self.column)
        conditions = self._match_other_units(number)
        if self.column.kind not in NUMERIC_KINDS:
            conditions.append(number.is_(None))
        if (is_text := sql.build_is_text_condition(self.column)) is not None:
            conditions.append(is_text)
        return sa.or_(*conditions)

    def match_untimed(self, first: date, last: date) -> Expression:
        """Match NULL, and the unparsable values in the index ranges that hold no valid time.

        Text such as 01/02/2018 sorts there, and 2018/02/01 in the years from `first` to `last`.
        """
        stored, is_unparsable = self._stored_value, self.match_unparsable()
        if is_unparsable is None:
            return self.match_null()
        if self.format == "iso_text":
            # No bound may look like a number, or SQLite would compare it as one.
            ranges = [stored < "1900-", stored > "2099-13", stored.between("1999-13", "200-")]
            years = range(first.year, last.year + 1)
            ranges += [stored.between(f"{year}-13", f"{year + 1}-") for year in years]
        elif self.format in TYPED_FORMATS.values():
            # An earlier bound is outside the range of TIMESTAMP, and disables its index.
            ranges = [stored < "1970-01-02"]
        elif self.column.kind is ColumnKind.TEXT:
            return self.match_null() | is_unparsable
        else:
            ranges = self._match_other_units(stored)
        if is_time_pattern(self.model.source.time_format):
            return self.match_null() | (sa.or_(*ranges) & is_unparsable)
        # SQLite uses an index for each term of an OR, but not for those of a nested one.
        terms = (self.sql.mark_unlikely(condition) & is_unparsable for condition in ranges)
        return sa.or_(self.match_null(), *terms)

    def build_day_index(self, first: date, last: date) -> Expression:
        """Return the number of days since `first`, for rows that `match_days` selects."""
        days = list_days(first, last + DAY)
        if self.format != "iso_text":
            index = self._build_binary_search(days, 0, len(days) - 1)
            return (
                sa.case((self._match_valid_date(), index)) if self.may_match_unparsable else index
            )
        seconds = self.sql.parse_epoch_seconds(self.column)
        index = self._branch_on_text_form(days, lambda starts: _divide_into_days(seconds, starts))
        return sa.cast(index, sa.Integer)

    def estimate_day(self, value: str) -> date:
        """Return the day of a stored value, given as text, ignoring time zones."""
        try:
            if units := UNITS_PER_SECOND.get(self.format):
                return (_EPOCH + timedelta(seconds=float(value) / units)).date()
            return date.fromisoformat(value[: 8 if self.format == "yyyymmdd" else ISO_DATE_LENGTH])
        except ValueError, OverflowError:
            raise_invalid_time(self.name, value)

    def _match_valid_date(self) -> Expression:
        return sa.func.to_days(self._stored_value).is_not(None)

    def _match_other_units(self, number: Expression) -> list[Expression]:
        ranges: list[Expression] = [number >= self._encode_day_start(MAX_DAY)]
        if self.format != "yyyymmdd" and self.model.source.time_format == "auto":
            min_value = MIN_EPOCH_SECONDS * UNITS_PER_SECOND[self.format]
            ranges.append(number.between(MIN_EPOCH_SECONDS, min_value - 1))
        return ranges

    def _build_day_start(self, day: date) -> Expression:
        """Return the start of `day` as a literal of the column's type."""
        if self.format == "date":
            return sa.cast(sa.literal(str(day)), sa.Date)
        if self.format not in ("timestamp", "timestamptz"):
            return sa.literal(self._encode_day_start(day))
        start = get_day_start(self.model, day)
        if self.format == "timestamp":
            start = self._get_naive_day_start(day)
        elif self.sql.capabilities.has_zoned_literals:
            return sa.cast(sa.literal(str(start)), sa.TIMESTAMP(timezone=True))
        return sa.cast(sa.literal(str(start.replace(tzinfo=None))), sa.DateTime)

    def _encode_day_start(self, day: date) -> int:
        """Return the start of `day` as a number in the column's format."""
        if self.format == "yyyymmdd":
            return int(f"{day:%Y%m%d}")
        seconds = int(get_day_start(self.model, day).timestamp())
        return seconds * UNITS_PER_SECOND.get(self.format, 1)

    def _get_naive_day_start(self, day: date) -> datetime:
        """Return the wall-clock time in `naive_timezone` at the start of `day`, tagged as UTC."""
        zone = self.model.source.naive_timezone
        return get_day_start(self.model, day).astimezone(zone).replace(tzinfo=UTC)

    def _list_day_starts(self, day: date) -> tuple[datetime, datetime, datetime]:
        """Return the start of `day` as a bare date, a zoned time and a naive time would show it."""
        midnight = datetime.combine(day, time(), UTC)
        return midnight, get_day_start(self.model, day), self._get_naive_day_start(day)

    def _match_parsed_days(
        self, first: date, last: date, match_unparsable: bool = False
    ) -> Expression:
        start = self._branch_on_text_form([first], lambda starts: sa.literal(starts[0]))
        end = self._branch_on_text_form(
            [last + DAY], lambda starts: sa.literal(starts[0] - _HALF_MICROSECOND)
        )
        seconds = self.sql.parse_epoch_seconds(self.column)
        return sa.func.coalesce(seconds, start if match_unparsable else end + 1).between(start, end)

    def _build_binary_search(self, days: Sequence[date], low: int, high: int) -> Expression:
        """Return nested CASEs that give the index of a row's day in `days`, from low to high."""
        if high - low == 1:
            return sa.literal(low)
        middle = (low + high) // 2
        is_earlier = self.sortable_value < self._build_day_start(days[middle])
        return sa.case(
            (is_earlier, self._build_binary_search(days, low, middle)),
            else_=self._build_binary_search(days, middle, high),
        )

    def _branch_on_text_form(
        self, days: Sequence[date], build_branch: Callable[[list[int]], Expression]
    ) -> Expression:
        """Return a CASE over bare dates, zoned times and naive times, where they differ.

        `build_branch` receives the starts of `days`, in the epoch seconds that the form parses to.
        """
        date_starts, zoned_starts, naive_starts = (
            [int(start.timestamp()) for start in starts]
            for starts in zip(*map(self._list_day_starts, days), strict=True)
        )
        default = build_branch(naive_starts)
        if date_starts == zoned_starts == naive_starts:
            return default
        is_bare_date = sa.func.length(self._stored_value) == ISO_DATE_LENGTH
        time_of_day = sa.func.substr(self._stored_value, ISO_DATE_LENGTH + 1)
        has_zone = sa.or_(*(time_of_day.like(f"%{marker}%") for marker in ("Z", "+", "-", "UTC")))
        branches = [
            (condition, build_branch(starts))
            for condition, starts in ((is_bare_date, date_starts), (has_zone, zoned_starts))
            if starts != naive_starts
        ]
        return sa.case(*branches, else_=default)


def _divide_into_days(seconds: Expression, day_starts: Sequence[int]) -> Expression:
    """Return the index of the day that contains `seconds`.

    Each use of `seconds` parses the text again, so there is one per run of equally long days.
    """
    branches = []
    runs = groupby(range(len(day_starts) - 1), lambda i: day_starts[i + 1] - day_starts[i])
    for day_length, run in runs:
        indexes = list(run)
        elapsed = seconds - day_starts[indexes[0]]
        day_index = sa.func.floor(elapsed.op("/", precedence=8)(day_length or 1)) + indexes[0]
        branches.append((seconds < day_starts[indexes[-1] + 1], day_index))
    *earlier_branches, (_, default) = branches
    return sa.case(*earlier_branches, else_=default) if earlier_branches else default
