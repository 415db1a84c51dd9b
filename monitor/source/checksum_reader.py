"""Reads the checksums of any set of days, and the number of rows without a time, in one scan."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import batched, groupby

import polars as pl

from monitor.config.model import Model
from monitor.source import queries
from monitor.source.checksums import DayChecksum, combine_group_sums, sum_groups
from monitor.source.grouping import (
    count_required_scores,
    count_untimed_rows,
    decode_group_keys,
    iterate_groups,
)
from monitor.source.planner import MAX_SPAN_DAYS, SpanPlanner, select_group_rows
from monitor.source.queries import AmbiguousKeyError, QueryScope
from monitor.source.session import Query, Session
from monitor.source.untimed import UntimedRowCounter

# The checksums, and the number of rows without a time.
_Result = tuple[dict[date, DayChecksum], int]


class ChecksumReader:
    """Queries each day at most once."""

    def __init__(
        self, session: Session, model: Model, planner: SpanPlanner, untimed: UntimedRowCounter
    ) -> None:
        self._session, self._model, self._planner, self._untimed = session, model, planner, untimed
        self._row_encoding = session.sql.capabilities.row_encoding
        self._queried_days: set[date] = set()
        self.checksums: dict[date, DayChecksum] = {}
        """Those of the days queried so far that have rows."""

    def query_days(self, days: set[date]) -> None:
        new_days = sorted(days - self._queried_days)
        for _, span in groupby(new_days, lambda day: (day - new_days[0]).days // MAX_SPAN_DAYS):
            try:
                self._query_span(span_days := list(span))
            except AmbiguousKeyError:
                self._row_encoding = "plain"
                self._query_span(span_days)
        self._queried_days |= days

    def _query_span(self, days: list[date]) -> None:
        # Fetching rows is bound by one core. With an index, two queries share the days.
        is_split = not self._session.sql.capabilities.has_fast_group_by and self._planner.is_indexed
        batches = batched(days, math.ceil(len(days) / (2 if is_split else 1)), strict=False)
        scopes = [self._planner.build_scope_for_days(batch) for batch in batches]
        scopes[-1] = replace(scopes[-1], includes_untimed=True)
        running = [self._start_query(scope) for scope in scopes]
        try:
            results = [query.wait_for_result() for query in running]
        except BaseException:
            for query in running:
                query.cancel()
            raise
        for scope, (checksums, untimed_count) in zip(scopes, results, strict=True):
            self._untimed.reconcile_count(scope, untimed_count)
            self.checksums |= checksums

    def _start_query(self, scope: QueryScope) -> Query[_Result]:
        model, session = self._model, self._session
        # A checksum covers duplicates too, so it needs no ids.
        scope = replace(scope, columns=replace(scope.columns, id=None, entity=None))
        if session.sql.capabilities.has_fast_group_by and not self._planner.has_sparse_groups:
            statement = queries.select_group_sums(
                scope, model.source.round_scores, count_required_scores(model)
            )
            decode_sums = partial(decode_group_keys, model, scope)
            return session.start_query(
                statement, lambda frames: _combine_sums(map(decode_sums, frames))
            )

        def sum_rows(frames: Iterator[pl.DataFrame]) -> _Result:
            return _combine_sums(map(sum_groups, iterate_groups(model, scope, math.inf, frames)))

        statement = select_group_rows(model, scope, None, self._row_encoding)
        return session.start_query(statement, sum_rows, bulk=True)


def _combine_sums(frames: Iterable[pl.DataFrame]) -> _Result:
    """Reduce each frame of group sums as it arrives, so that memory does not grow with the days."""
    untimed_counts = []

    def drop_untimed_rows(sums: pl.DataFrame) -> pl.DataFrame:
        untimed_counts.append(count_untimed_rows(sums))
        return sums.drop_nulls("day")

    return combine_group_sums(map(drop_untimed_rows, frames)), sum(untimed_counts)
