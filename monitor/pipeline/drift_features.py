"""Reads a sample of each new or changed day's features, and stores its histograms."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date

import polars as pl

from monitor.config.calendar import DAY, list_days
from monitor.detection.drift.reference import (
    MAX_FEATURE_FIT_ROWS,
    TABLE_DAY,
    Reference,
    fit_feature_reference,
    select_fit_days,
)
from monitor.detection.types import AlertKind
from monitor.errors import SourceError
from monitor.pipeline.drift_references import DayRange, DriftReferences
from monitor.pipeline.drift_scores import WARM_UP
from monitor.store import drift_state
from monitor.store.series import register_series

# A larger day is sampled in the database.
MAX_ROWS_PER_DAY = 100_000
# Bounds the memory of one query.
_MAX_QUERY_VALUES = 8_000_000
# Day, outcome, score, weight and sampling rate.
_FIXED_COLUMN_COUNT = 5
# Days this close together share a query, with the days between them.
_MAX_GAP = 8 * DAY
# A sample's size only estimates the rows of its day.
_MIN_REMAINING_SHARE = 0.9
_KIND = AlertKind.FEATURE_DRIFT


class FeatureCollector:
    def __init__(self, references: DriftReferences) -> None:
        self._references, self._context = references, references.context
        self._name = references.model.name
        # The rows of each day that has any, in all versions.
        self._row_counts: Counter[date] = Counter()
        with self._context.lease.store.read() as connection:
            for key in references.row_keys:
                self._row_counts += drift_state.get_summary_row_counts(
                    connection, key, AlertKind.VOLUME
                )

    def complete_summaries(self, run_days: Collection[date], last_day: date) -> None:
        """Summarize `run_days`, whose features may have changed, and days without summaries."""
        references, fitted_days = self._references, set[date]()
        if not (reference := references.get_reference(self._name, _KIND)):
            if not (fitted := self._create_reference(last_day)):
                return
            reference, fitted_days = fitted
        with self._context.lease.store.read() as connection:
            stored = drift_state.get_summary_row_counts(connection, self._name, _KIND)
            stale_days = drift_state.find_unsynced_days(connection, self._name, _KIND)
        first = min([last_day, *(day for day in run_days if day > reference.last_day)]) - WARM_UP
        days = {
            day
            for day in self._row_counts
            if day >= reference.first_day
            and day not in stored
            and (day >= first or day <= reference.last_day)
        }
        if reference.first_day != TABLE_DAY:
            days |= set(list_days(reference.first_day, reference.last_day)) - stored.keys()
        days |= {day for day in run_days if day > reference.last_day and day in self._row_counts}
        for first, last in self._plan_queries(
            sorted((days | {*stale_days}) - fitted_days - {TABLE_DAY})
        ):
            self._context.check_cancelled()
            rows = self._context.reader.read_feature_rows(first, last, MAX_ROWS_PER_DAY)
            self._save_rows(rows, list_days(first, last), reference, stored)
            # Frees the rows before the next query.
            del rows

    def _create_reference(self, last_day: date) -> tuple[Reference, set[date]] | None:
        """Return a new reference and the days that it has summarized, or None if it is not due."""
        references, reader = self._references, self._context.reader
        day_range = references.find_baseline_range()
        if not day_range or day_range[1] > references.last_ended_day:
            return None
        rows = pl.DataFrame()
        if day_range[0] != TABLE_DAY:
            rows = self._read_fit_rows(day_range)
        else:
            # A holdout table may be gone, or lack the features.
            with suppress(SourceError):
                rows = reader.read_baseline_feature_rows(MAX_ROWS_PER_DAY)
        if rows.is_empty():
            later_days = sorted(day for day in self._row_counts if day > day_range[1])
            first = reader.find_earliest_day(later_days[0]) if later_days else None
            if not (day_range := references.find_fallback_range(first, last_day, _KIND)):
                return None
            if (rows := self._read_fit_rows(day_range)).is_empty():
                return None
        rows = rows.with_columns(pl.col("day").fill_null(TABLE_DAY))
        counts = rows.group_by("day").len().sort("day").rows()
        usable = [item for item in counts if item[0] not in references.excluded_days] or counts
        fit_rows = rows.filter(pl.col("day").is_in(select_fit_days(usable, MAX_FEATURE_FIT_ROWS)))
        reference = fit_feature_reference(references.model, fit_rows, *day_range)
        references.save_reference(self._name, _KIND, reference)
        days = list_days(day_range[0], counts[-1][0])
        self._save_rows(rows, days, reference, {})
        return reference, set(days)

    def _read_fit_rows(self, day_range: DayRange) -> pl.DataFrame:
        """Return the first days of `day_range`, until they have enough rows to fit bins on."""
        frames, row_count = [], 0
        is_excluded = pl.col("day").is_in(list(self._references.excluded_days))
        for first, last in self._plan_queries(list_days(*day_range)):
            frames.append(self._context.reader.read_feature_rows(first, last, MAX_ROWS_PER_DAY))
            row_count += len(frames[-1]) - frames[-1].select(is_excluded.sum()).item()
            if row_count >= MAX_FEATURE_FIT_ROWS:
                break
        return pl.concat(frames)

    def _plan_queries(self, days: list[date]) -> Iterator[DayRange]:
        """Yield ranges of bounded size that cover the sorted `days`."""
        model = self._references.model
        column_count = len(model.features) + len(model.segment_columns) + _FIXED_COLUMN_COUNT
        max_rows = _MAX_QUERY_VALUES // column_count
        max_day_rows = max(self._row_counts.values(), default=MAX_ROWS_PER_DAY)
        max_span = max(1, max_rows // min(max_day_rows, MAX_ROWS_PER_DAY)) * DAY
        first = None
        for day, next_day in zip(days, [*days[1:], date.max], strict=False):
            first = first or day
            if next_day - day > _MAX_GAP or next_day - first >= max_span:
                yield first, day
                first = None

    def _save_rows(
        self, rows: pl.DataFrame, days: list[date], reference: Reference, stored: Collection[date]
    ) -> None:
        summarizer = self._references.summarizer
        source_rows = (pl.len() / pl.first("sampling_rate")).alias("rows")
        counts = dict(rows.group_by("day").agg(source_rows).iter_rows())
        by_day = {}
        for day, part in summarizer.summarize_features(rows, reference).split_days(days):
            # A day that has lost rows to the source's retention keeps what it had.
            if counts.get(day, 0) >= _MIN_REMAINING_SHARE * self._row_counts[day] and (
                day in counts or day not in stored
            ):
                by_day[day] = part
            elif day not in stored:
                by_day[day] = part.select_rows(slice(0))
        with self._context.lease.write() as connection:
            register_series(connection, self._name, summarizer.series.values())
            drift_state.save_summaries(connection, self._name, _KIND, by_day)
            drift_state.set_synced(connection, self._name, _KIND, (days[0], days[-1]), True)
