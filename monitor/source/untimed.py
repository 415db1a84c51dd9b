"""Counts the rows whose time is NULL or unparsable, with queries that an index can serve."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import date

import polars as pl
import sqlalchemy as sa

from monitor.config.time_formats import ISO_DATE_LENGTH, is_damaged_time
from monitor.source.queries import QueryScope
from monitor.source.session import Session
from monitor.source.sql_builder import Expression, apply_aliases
from monitor.source.state import SourceState
from monitor.source.time_column import TimeColumn, raise_invalid_time

# Such text sorts among valid times, so only a query of the days around it finds it.
_DATE_PREFIX = re.compile(r"(19|20)\d\d-(0|1$|1[0-2])")


class UntimedRowCounter:
    """Keeps `state.untimed_counts` current. Raises SourceError for a time in another format."""

    def __init__(self, session: Session, state: SourceState) -> None:
        self._session, self._state = session, state
        self._has_counted = False

    def count_once(self, scope: QueryScope) -> None:
        """Count the rows that sort outside all days, unless this run has done so."""
        if not self._has_counted:
            self._recount(scope, [])

    def reconcile_count(self, scope: QueryScope, seen_count: int) -> None:
        """Recount if a query of `scope` saw another number of rows without a day than is known."""
        windows = _list_prefix_windows(scope)
        expected_count = sum(
            count
            for prefix, count in self._state.untimed_counts.items()
            if (_is_within(prefix, windows) if prefix else scope.includes_untimed)
        )
        self._has_counted |= scope.includes_untimed
        if seen_count != expected_count:
            self._recount(scope, windows)

    def count_all(self, scope: QueryScope) -> int:
        """Return the exact count, which takes a scan of a text column."""

        def match_all(time_column: TimeColumn, *_: date) -> Expression:
            is_null, is_unparsable = time_column.match_null(), time_column.match_unparsable()
            return is_null if is_unparsable is None else is_null | is_unparsable

        return self._fetch_counts(scope.replace_predicate(match_all)).total()

    def _recount(self, scope: QueryScope, windows: list[tuple[date, date]]) -> None:
        def match_rows(time_column: TimeColumn, first: date, last: date) -> Expression:
            conditions = [time_column.match_untimed(first, last)]
            if (is_unparsable := time_column.match_unparsable()) is not None:
                conditions += [time_column.match_dates(*dates) & is_unparsable for dates in windows]
            return sa.or_(*conditions)

        scope = replace(scope, time_predicate=match_rows, day_ranges=(), includes_untimed=False)
        other_counts = {
            prefix: count
            for prefix, count in self._state.untimed_counts.items()
            if prefix and not _is_within(prefix, windows)
        }
        self._state.untimed_counts = other_counts | self._fetch_counts(scope)
        self._has_counted = True

    def _fetch_counts(self, scope: QueryScope) -> Counter[str]:
        assert scope.days
        time_column, scope = scope.days.time_column, replace(scope, version=None)

        def count_values(frames: Iterator[pl.DataFrame]) -> Counter[str]:
            counts = Counter[str]()
            for frame in frames:
                for value, row_count in frame.iter_rows():
                    text = "" if value is None else str(value)
                    if not is_damaged_time(text, time_column.format):
                        raise_invalid_time(time_column.name, text)
                    counts[text[:ISO_DATE_LENGTH] if _DATE_PREFIX.match(text) else ""] += row_count
            return counts

        rows = scope.select_columns(time=scope.sql.cast_to_text(time_column.column)).subquery()
        statement = sa.select(*rows.c, *apply_aliases(rows=sa.func.count())).group_by(*rows.c)
        return self._session.start_query(statement, count_values).wait_for_result()


def _list_prefix_windows(scope: QueryScope) -> list[tuple[date, date]]:
    """Return the half-open ranges of dates in which `scope` matches unparsable times."""
    assert scope.days
    time_column = scope.days.time_column
    if not time_column.may_match_unparsable:
        return []
    return [time_column.get_enclosing_dates(*days) for days in scope.list_day_ranges()]


def _is_within(prefix: str, windows: list[tuple[date, date]]) -> bool:
    return any(str(start) <= prefix < str(end) for start, end in windows)
