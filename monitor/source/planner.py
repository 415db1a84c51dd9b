"""Splits a range of days into spans that each take one query, and prefetches those queries."""

from collections import deque
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from typing import Literal

import polars as pl
import sqlalchemy as sa

from monitor.config.calendar import DAY, find_contiguous_ranges, list_days
from monitor.config.model import Model, SourceOptions
from monitor.errors import SourceError
from monitor.source import queries
from monitor.source.backends.base import RowEncoding
from monitor.source.grouping import (
    GroupedResult,
    TooManyRowsError,
    build_empty_model_groups,
    group_result_frames,
)
from monitor.source.introspection import ResolvedColumns
from monitor.source.queries import AmbiguousKeyError, DayRange, QueryScope
from monitor.source.session import Query, Session
from monitor.source.sql_builder import Statement
from monitor.source.state import SourceState
from monitor.source.time_column import TimeColumn, raise_invalid_time
from monitor.stats.grouped_scores import GroupedScores
from monitor.stats.grouping import are_groups_sparse

TARGET_CHUNK_ROWS = 3_200_000
MAX_SPAN_DAYS = 366
# Fewer rows than this are not worth a query of their own.
_MIN_SPLIT_ROWS = 400_000
# A day this large gets its own query, as computing each row's day adds 20% to its cost.
_MIN_SINGLE_DAY_ROWS = 1_000_000
# The server holds packed rows in memory, at up to 16 bytes a value. More are streamed instead.
_MAX_PACKED_ROWS = 12_000_000
_MAX_CONCURRENT_QUERIES = 2
# More than are running, so that the database need not wait for the statistics.
_MAX_QUEUED_SPANS = 4


@dataclass(frozen=True)
class Chunk:
    """The score groups of the days from `first` to `last`."""

    first: date
    last: date
    groups: pl.DataFrame
    invalid_labels: list[str]
    """A few of the unknown label values."""
    untimed_row_count: int = 0
    """The rows without a time whose stored value sorts among these days."""

    @cached_property
    def scores(self) -> GroupedScores:
        return GroupedScores.from_frame(self.groups)


@dataclass(frozen=True)
class Span:
    """The days that one query reads."""

    first: date
    last: date
    estimated_rows: float
    row_limit: int
    """The query fails beyond this many rows. 0 for a span that is empty or too large to read."""
    row_size: float = 1
    """The memory of a row, as a multiple of that in large score groups."""

    @property
    def is_large(self) -> bool:
        return self.estimated_rows * self.row_size > TARGET_CHUNK_ROWS

    @property
    def is_small(self) -> bool:
        return self.estimated_rows < TARGET_CHUNK_ROWS / 8


class SpanPlanner:
    """Sizes each span by the rows of the previous one, and counts only without such an estimate."""

    def __init__(
        self,
        session: Session,
        columns: ResolvedColumns,
        time_column: TimeColumn,
        state: SourceState,
        version: str | None = None,
    ) -> None:
        self._version = version
        self._session, self._columns, self._time_column = session, columns, time_column
        self._source = session.source
        self._row_counts: dict[date, int] = {}
        self._state, self._rows_per_day = state, state.rows_per_day
        # Without a stored schema, the segment values are sampled before they are read.
        self.truncates_segments = False
        self._next_day: date | None = None
        self._may_use_prefixes = time_column.format == "iso_text"
        self._checked_prefixes: set[date] = set()

    @property
    def can_estimate_rows(self) -> bool:
        """Whether the next span is expected to be small enough to read without counting it."""
        return 0 < self._rows_per_day <= self._target_rows

    @property
    def is_indexed(self) -> bool:
        """Whether the days are large, and the time column is known to have an index."""
        return bool(self._state.is_indexed)

    @property
    def has_sparse_groups(self) -> bool:
        return self._state.has_sparse_groups

    @property
    def _target_rows(self) -> int:
        return min(TARGET_CHUNK_ROWS, self._source.max_rows_per_day)

    @property
    def row_encoding(self) -> RowEncoding:
        encoding = self._session.sql.capabilities.row_encoding
        return "plain" if self._state.has_sparse_groups else encoding

    def build_scope(self, first: date, last: date) -> QueryScope:
        days = DayRange(self._time_column, first, last)
        return QueryScope(
            self._session.sql,
            self._columns,
            days,
            truncates_segments=self.truncates_segments,
            version=self._version,
        )

    def add_row_counts(self, row_counts: Mapping[date, int]) -> None:
        """Plan with counts that another query has found."""
        self._row_counts |= row_counts
        self._rows_per_day = max(row_counts.values(), default=0) or self._rows_per_day

    def build_scope_for_days(self, days: Sequence[date]) -> QueryScope:
        """Return the scope of the sorted `days`, which need not be consecutive."""
        return replace(self.build_scope(days[0], days[-1]), day_ranges=find_contiguous_ranges(days))

    def plan_single_query(self, days: Sequence[date]) -> int:
        """Return the row limit of one query for all the sorted `days`, or 0 if they need more."""
        estimated_rows = int(self._rows_per_day * len(days))
        if estimated_rows > self._target_rows or (days[-1] - days[0]).days >= MAX_SPAN_DAYS:
            return 0
        return min(self._source.max_rows_per_day, estimated_rows + TARGET_CHUNK_ROWS)

    def choose_read_scope(self, span: Span) -> QueryScope:
        """Return the cheapest scope that has the rows of `span`.

        ISO text may carry any offset, so reading one day normally parses three dates' rows. Along
        consecutive large days, it is cheaper to check each date once, and then read only the day's
        own prefix. The read still filters on the parsed time, so a row that is inserted after the
        check never lands on a wrong day. At worst it is missed, like one inserted after the read.
        """
        scope = self.build_scope(span.first, span.last)
        is_consecutive, self._next_day = span.first == self._next_day, span.last + DAY
        is_single_day = span.first == span.last and self._needs_own_query(
            span.first, span.estimated_rows
        )
        if is_consecutive and is_single_day and self._check_prefixes(span.first):
            return scope.replace_predicate(TimeColumn.match_days_and_prefix)
        return scope

    def plan_span(self, first: date, last: date) -> Span:
        """Return the span that starts at `first` and ends no later than `last`."""
        if first not in self._row_counts and not self.can_estimate_rows:
            self._rows_per_day = self._row_counts[first] = self._count_day_rows(first)
            if not self._rows_per_day:
                earliest_day = self.find_boundary_day(first, last, "min")
                if earliest_day != first:
                    return Span(first, earliest_day - DAY if earliest_day else last, 0, row_limit=0)
        # Two queries run at once, and finish together if neither takes over half of what is left.
        remaining_rows = self._rows_per_day * ((last - first).days + 1)
        target_rows = min(self._target_rows, max(int(remaining_rows / 2), _MIN_SPLIT_ROWS))
        row_size = self._estimate_row_size()
        target_rows = min(target_rows, int(TARGET_CHUNK_ROWS / row_size))
        end, span_rows = first, self._row_counts.get(first, self._rows_per_day)
        for day in list_days(first + DAY, min(last, first + DAY * (MAX_SPAN_DAYS - 1))):
            day_rows = self._row_counts.get(day, self._rows_per_day)
            if span_rows + day_rows > target_rows or self._needs_own_query(day, day_rows):
                break
            end, span_rows = day, span_rows + day_rows
        max_rows = self._source.max_rows_per_day
        if self._source.round_scores is not None and first == end:
            return Span(first, end, span_rows, max_rows, row_size)
        row_limit = 0 if span_rows > max_rows else min(max_rows, int(span_rows) + TARGET_CHUNK_ROWS)
        return Span(first, end, span_rows, row_limit, row_size)

    def update_estimate(self, day_count: int, groups: pl.DataFrame) -> None:
        row_count = int(groups["rows"].sum())
        self._rows_per_day = row_count / day_count
        self._state.has_sparse_groups |= are_groups_sparse(len(groups), row_count)
        # The state describes the whole source.
        if row_count and self._version is None:
            self._state.rows_per_day = row_count / groups["day"].n_unique()

    def count_span_rows(self, span: Span) -> None:
        """Count each day of a span that exceeded its row limit, so that it can be replanned."""
        statement = queries.select_label_counts(self.build_scope(span.first, span.last))
        counts = self._session.fetch_frame(statement).select("day", "rows").drop_nulls()
        self._row_counts |= dict.fromkeys(list_days(span.first, span.last), 0)
        for day_index, row_count in counts.iter_rows():
            self._row_counts[span.first + DAY * day_index] += row_count

    def find_boundary_day(self, first: date, last: date, end: Literal["min", "max"]) -> date | None:
        """Return the earliest or latest day with rows from `first` to `last`, or None."""
        aggregate, time_column = getattr(sa.func, end), self._time_column
        text = sa.cast(aggregate(time_column.sortable_value), sa.String)
        scope = self.build_scope(first, last).replace_predicate(TimeColumn.match_valid_days)
        value = self._session.fetch_scalar(scope.select_columns(time=text))
        if value is None:
            return None
        # The lowest text need not be the earliest time, as offsets differ.
        estimated_day = time_column.estimate_day(value)
        first, last = max(first, estimated_day - 2 * DAY), min(last, estimated_day + 2 * DAY)
        statement = self.build_scope(first, last).select_columns(
            day=aggregate(time_column.build_day_index(first, last))
        )
        day_index = self._session.fetch_scalar(statement)
        if day_index is None:
            raise_invalid_time(time_column.name, value)
        return first + DAY * int(day_index)

    def _estimate_row_size(self) -> float:
        """A row that is a score group of its own also holds its keys."""
        return 1 + len(self._columns.segments) / 5 if self._state.has_sparse_groups else 1

    def _needs_own_query(self, day: date, row_count: float) -> bool:
        """Never without an index, as each query then scans the whole table."""
        if row_count < _MIN_SINGLE_DAY_ROWS:
            return False
        if self._state.is_indexed is None:
            statement = queries.select_plain_rows(self.build_scope(day, day))
            self._state.is_indexed = self._session.is_query_indexed(statement)
        return self._state.is_indexed

    def _count_day_rows(self, day: date) -> int:
        """Return the row count of `day`, which stops one above the limit that matters."""
        # Aggregated days have no limit, so it is enough to know that they fill a chunk.
        is_aggregated = self._source.round_scores is not None
        limit = TARGET_CHUNK_ROWS if is_aggregated else self._source.max_rows_per_day
        scope = self.build_scope(day, day)
        if self._time_column.format == "iso_text":
            prefix_scope = scope.replace_predicate(TimeColumn.match_prefix)
            count = self._session.fetch_scalar(queries.select_row_count(prefix_scope, limit + 1))
            # Only skipping or rejecting the day needs an exact count.
            if 0 < count <= limit:
                return int(count)
        return int(self._session.fetch_scalar(queries.select_row_count(scope, limit + 1)))

    def _check_prefixes(self, day: date) -> bool:
        """Return whether every row on the dates around `day` belongs to the day of its prefix."""
        start, end = self._time_column.get_enclosing_dates(day, day)
        for prefix in list_days(start, end - DAY):
            if self._may_use_prefixes and prefix not in self._checked_prefixes:
                # One misleading prefix makes others likely, so the checks then stop.
                self._may_use_prefixes = self._is_prefix_reliable(prefix)
                self._checked_prefixes.add(prefix)
        return self._may_use_prefixes

    def _is_prefix_reliable(self, day: date) -> bool:
        statement = queries.select_misleading_time(self.build_scope(day, day))
        try:
            return not self._session.fetch_scalar(statement)
        except SourceError:
            # That day's own query reports the error, once the days before it are stored.
            return False


class ChunkPrefetcher:
    """Keeps two queries running, or one where a day is large enough for memory to matter."""

    def __init__(self, session: Session, model: Model, planner: SpanPlanner) -> None:
        self._session, self._model, self._planner = session, model, planner
        self._queue: deque[tuple[Span, Query[GroupedResult] | None]] = deque()
        self._has_ambiguous_keys = False

    def read_chunks(self, first: date, last: date, prefetch_until: date) -> Generator[Chunk]:
        """Yield the chunks from `first` to `last`, then prefetch up to `prefetch_until`."""
        if not self._has_prefetched(first, last):
            self.cancel_queries()
        try:
            while first <= last:
                self._fill_queue(first, last, prefetch_until)
                chunk = self._wait_for_chunk()
                first = chunk.last + DAY if chunk else first
                # Single rows take too much memory to read some while others are computed.
                if not self._planner.has_sparse_groups:
                    self._fill_queue(first, last, prefetch_until)
                if chunk:
                    yield chunk
                # Frees the chunk before the next one is read.
                del chunk
        except BaseException:
            self.cancel_queries()
            raise

    def cancel_queries(self) -> None:
        while self._queue:
            _, query = self._queue.pop()
            if query:
                query.cancel()

    def _has_prefetched(self, first: date, last: date) -> bool:
        """Whether the queued spans are the beginning of this range."""
        spans = [span for span, _ in self._queue]
        return bool(spans) and spans[0].first == first and spans[-1].last <= last

    def _has_capacity(self) -> bool:
        spans = [span for span, _ in self._queue]
        if any(span.is_large or self._planner.has_sparse_groups for span in spans):
            return False
        # Small spans are soon read, and better planned once the ones before are known.
        has_small_span = any(span.is_small for span in spans)
        return len(spans) < (_MAX_CONCURRENT_QUERIES if has_small_span else _MAX_QUEUED_SPANS)

    def _fill_queue(self, first: date, last: date, prefetch_until: date) -> None:
        while self._has_capacity():
            first = self._queue[-1][0].last + DAY if self._queue else first
            # Counting later days would delay the requested ones, and so would an error in them.
            end = prefetch_until if first > last and self._planner.can_estimate_rows else last
            if first > end:
                return
            span = self._planner.plan_span(first, end)
            self._queue.append((span, self._start_span_query(span) if span.row_limit else None))

    def _start_span_query(self, span: Span) -> Query[GroupedResult]:
        scope = self._planner.choose_read_scope(span)
        queued = [query for _, query in self._queue if query]
        after = queued[-_MAX_CONCURRENT_QUERIES] if len(queued) >= _MAX_CONCURRENT_QUERIES else None
        encoding = "plain" if self._has_ambiguous_keys else self._planner.row_encoding
        return start_groups_query(
            self._session, self._model, scope, span.row_limit, encoding, after
        )

    def _wait_for_chunk(self) -> Chunk | None:
        """Return the chunk of the oldest span, or None if its days must be planned again."""
        source = self._model.source
        span, query = self._queue.popleft()
        if not query and span.estimated_rows:
            raise build_row_limit_error(source, f"The day {span.first}")
        if not query:
            return Chunk(span.first, span.last, build_empty_model_groups(self._model), [])
        try:
            result = query.wait_for_result()
        except TooManyRowsError:
            if span.first == span.last and span.row_limit == source.max_rows_per_day:
                raise build_row_limit_error(source, f"The day {span.first}") from None
            self.cancel_queries()
            self._planner.count_span_rows(span)
            return None
        except AmbiguousKeyError:
            self.cancel_queries()
            self._has_ambiguous_keys = True
            return None
        self._planner.update_estimate((span.last - span.first).days + 1, result.groups)
        return Chunk(span.first, span.last, *result)


def start_groups_query(
    session: Session,
    model: Model,
    scope: QueryScope,
    row_limit: int,
    row_encoding: RowEncoding,
    after: Query[GroupedResult] | None = None,
) -> Query[GroupedResult]:
    """Start reading the score groups of `scope`. Beyond `row_limit` rows, the query fails."""
    statement = select_group_rows(model, scope, row_limit, row_encoding)
    group_frames = partial(group_result_frames, model, scope, row_limit)
    return session.start_query(statement, group_frames, bulk=True, after=after)


def select_group_rows(
    model: Model, scope: QueryScope, row_limit: int | None, row_encoding: RowEncoding
) -> Statement:
    """Select the rows of `scope` in `row_encoding`, or plain where that does not apply."""
    if model.source.round_scores is not None:
        return queries.select_aggregated_rows(scope, model.source.round_scores)
    # Choosing among the rows of one id needs each row's label and segments.
    if scope.columns.id:
        return queries.select_plain_rows(scope)
    if row_encoding == "packed" and row_limit and row_limit <= _MAX_PACKED_ROWS:
        return queries.select_packed_rows(scope, row_limit + 1)
    if row_encoding == "keyed":
        return queries.select_keyed_rows(scope)
    return queries.select_plain_rows(scope)


def build_row_limit_error(source: SourceOptions, subject: str) -> SourceError:
    limit = f"{source.max_rows_per_day:,}"
    if source.round_scores is None:
        return SourceError(
            f"{subject} has more than {limit} rows (source.max_rows_per_day). Set "
            "source.round_scores to aggregate them in the database, or raise the limit if there is "
            "enough memory."
        )
    return SourceError(
        f"{subject} has more than {limit} distinct rows after rounding (source.max_rows_per_day). "
        "Lower source.round_scores, or leave out weights, entities or challengers."
    )
