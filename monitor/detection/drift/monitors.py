"""Tests the days of one stream of summaries: volume, one version's scores, or the features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise

import numpy as np

from monitor.config.options import ModelOptions
from monitor.detection.drift.forecast import (
    HISTORY_DAYS,
    HOLD_STRENGTH,
    MIN_HISTORY_DAYS,
    SCREEN_DAYS,
    Array,
    Deviations,
    Screen,
    compute_deviations,
)
from monitor.detection.drift.metrics import (
    FEATURE_METRICS,
    SCORE_METRICS,
    VOLUME_OFFSET,
    DriftMetric,
    PooledHistograms,
    build_limits,
    compute_metrics,
)
from monitor.detection.drift.reference import MIN_CONSTANT_ROWS, MIN_ROWS, Reference
from monitor.detection.drift.summaries import STATISTIC_COUNT, Statistic, Summaries
from monitor.detection.types import AlertKind
from monitor.segments import Series, compute_series_id, make_model_key
from monitor.stats.arrays import Floats, Integers

# Bounds the temporary arrays of `compute_metrics`.
_METRIC_BATCH_ROWS = 20_000
# A message's reference value is the median of up to this many days.
_RECENT_WEEKDAY_COUNT, _RECENT_DAY_COUNT = 4, 28
# A segment has stopped if it has no rows, and had at least this many on every such weekday.
_MIN_STOPPED_ROWS = 10
# With more days without rows than this, apart from a weekly pattern, one more raises no alert.
_MAX_IRREGULAR_GAPS = 1
# On a weekday that the history lacks, volume must change by this factor: it may be a weekend.
_NEW_WEEKDAY_VOLUME_FACTOR = 50


@dataclass(frozen=True)
class Topic:
    """What an alert is about, apart from its segment."""

    kind: AlertKind
    model_version: str | None = None
    feature: str | None = None
    class_name: str | None = None

    def select_series(self, series: Series) -> Series:
        """Return the series of this topic's version and class in the segment of `series`."""
        key = make_model_key(series.model, self.model_version)
        series_id = compute_series_id(key, series.segment, self.class_name)
        return Series(series_id, key, series.segment, self.class_name)


@dataclass(frozen=True)
class Stream:
    kind: AlertKind
    model_version: str | None
    reference: Reference
    # None for volume.
    pooled: PooledHistograms | None = None

    @cached_property
    def is_constant_version(self) -> bool:
        """Whether a version's reference is constant. Its only test is then for constant scores."""
        return self.model_version is not None and self.reference.is_constant

    @property
    def last_untested_day(self) -> date:
        return self.reference.last_day - timedelta(days=self.is_constant_version)

    def list_topics(self, options: ModelOptions) -> list[Topic]:
        """Return the topic of each variable."""
        if self.kind is AlertKind.FEATURE_DRIFT:
            return [Topic(self.kind, feature=name) for name in options.features]
        classes = options.columns.classes if self.kind is AlertKind.SCORE_DRIFT else ()
        return [Topic(self.kind, self.model_version, class_name=name) for name in classes or [None]]


@dataclass(frozen=True)
class MaskedPeriod:
    """Days of one topic that were drift, and so are no part of its history."""

    topic: Topic
    first_day: date
    last_day: date
    # None for all series.
    series_ids: Sequence[int] | None
    # Whether its alert is open.
    is_open: bool


@dataclass(frozen=True)
class DayTest:
    """One day's test of a stream. Series and variables are indexed as in the monitor."""

    monitor: StreamMonitor
    day: date
    # The monitor's indices of the history's days, followed by this day's.
    window: slice
    # (days, series, variables): whether a day of the window is in the history.
    is_history: Array
    # (series, variables, metrics).
    deviations: Deviations
    # For volume, per series.
    expected_row_counts: Floats = field(default_factory=lambda: np.empty(0))

    def is_tested(self, topic: Topic, series_id: int) -> bool:
        series, topics = self.monitor.series_indices.get(series_id), self.monitor.topics
        if series is None or topic not in topics:
            return False
        return not np.isnan(self.deviations.strength[series, topics.index(topic)]).all()

    def get_table_row(self, series: int, variable: int) -> Floats:
        return self.monitor.get_table_row(self.window.stop - 1, series, variable)

    def get_row_count(self, series: int) -> int:
        return int(self.monitor.row_counts[self.window.stop - 1, series])

    def list_history_rows(self, series: int, variable: int) -> Floats:
        """Return the table rows of the latest days of the history."""
        days = self.window.start + np.flatnonzero(self.is_history[:, series, variable])
        days = days[self.monitor.row_counts[days, series] >= MIN_ROWS][-_RECENT_DAY_COUNT:]
        return self.monitor.get_table_row(days, series, variable)

    def sum_history_counts(self, series: slice, variable: int) -> Floats:
        """Return the histograms of `series`, each summed over the latest days of its history."""
        is_history = self.is_history[:, series, variable]
        days = np.flatnonzero(is_history.any(axis=1))[-_RECENT_DAY_COUNT:]
        total = np.zeros(
            (is_history.shape[1], self.monitor.stream.reference.bins[variable].bin_count)
        )
        for day in days.tolist():
            counts = self.monitor.get_counts(self.window.start + day, series, variable)
            total += counts * is_history[day, :, None]
        return total


class StreamMonitor:
    """Holds `summaries`, which cover the days to test and the HISTORY_DAYS before them.

    Volume may have several parts per day, one per model version, which are added.
    """

    def __init__(
        self,
        options: ModelOptions,
        stream: Stream,
        summaries: Summaries,
        series: Mapping[int, Series],
    ) -> None:
        self.stream, self.topics, self.summaries = stream, stream.list_topics(options), summaries
        self.days, day_indices = np.unique(summaries.days, return_inverse=True)
        ids, id_indices = np.unique(summaries.series_ids, return_inverse=True)
        codes = {frozenset(columns): code for code, columns in enumerate(options.dimensions)}
        keys = np.array([codes[frozenset(series[id_].segment)] for id_ in ids.tolist()])
        order = keys.argsort(kind="stable")
        self.series_ids: Integers = ids[order]
        self.series = [series[id_] for id_ in self.series_ids.tolist()]
        bounds = np.unique(np.bincount(keys).cumsum()).tolist()
        self.dimensions = [slice(*pair) for pair in pairwise(bounds)]
        self._cells = day_indices, np.argsort(order)[id_indices]
        self.row_counts = np.zeros((len(self.days), len(ids)), np.int64)
        np.add.at(self.row_counts, self._cells, summaries.row_counts)
        self.metrics: Sequence[DriftMetric] = {
            AlertKind.SCORE_DRIFT: SCORE_METRICS[: None if options.has_threshold else -1],
            AlertKind.FEATURE_DRIFT: FEATURE_METRICS,
        }.get(stream.kind, (DriftMetric.VOLUME,))
        self._limits = build_limits(self.metrics, stream.reference.bins)
        self._grades_features = bool(options.features) and stream.kind is AlertKind.SCORE_DRIFT
        # The last fit, and the masks that it was made with.
        self._fit_day, self._masks = date.min, list[MaskedPeriod]()
        self._screen: Screen | None = None

    @cached_property
    def series_indices(self) -> dict[int, int]:
        return {id_: index for index, id_ in enumerate(self.series_ids.tolist())}

    def has_rows(self, day: date) -> bool:
        return day.toordinal() in self._day_indices

    def get_table_row(self, day: int | Integers, series: int, variable: int) -> Floats:
        row_indices = self._summary_rows[day, series]
        return np.asarray(self.summaries.tables[variable][row_indices])

    def get_counts(self, day: int, series: slice, variable: int) -> Floats:
        """Return the histograms of `series`, with zeros for those that have no rows on `day`."""
        counts = self.summaries.tables[variable][self._summary_rows[day, series], STATISTIC_COUNT:]
        return np.asarray(counts * (self.row_counts[day, series, None] > 0))

    def test_day(
        self, day: date, masks: Sequence[MaskedPeriod], excluded_days: Array
    ) -> DayTest | None:
        """Return None if `day` has no rows or is a reference day. `excluded_days` are ordinals."""
        index = self._day_indices.get(day.toordinal())
        if index is None or day <= self.stream.last_untested_day:
            return None
        if (own_masks := [mask for mask in masks if mask.topic in self.topics]) != self._masks:
            self._masks, self._screen = own_masks, None
        window = slice(int(self.days.searchsorted(day.toordinal() - HISTORY_DAYS)), index + 1)
        days = self.days[window]
        is_history = self._find_history(days, excluded_days)
        ages, shape = days[-1] - days, (len(self.series), len(self.topics), len(self.metrics))
        if self.stream.kind is AlertKind.VOLUME:
            return self._test_volume(day, window, ages, is_history)
        if self.stream.is_constant_version:
            deviations = self._test_constant_scores(index, shape)
            return DayTest(self, day, window, np.zeros_like(is_history), deviations)
        values, sizes = (array[window] for array in self._metric_arrays)
        if not is_history[:-1].all():
            values = values.copy()
            values.reshape(len(days), *shape)[:-1][~is_history[:-1]] = np.nan
        result = self._compute_deviations(day, values, sizes, ages)
        deviations = Deviations(result.change.reshape(shape), result.strength.reshape(shape))
        return DayTest(self, day, window, is_history, deviations)

    def _test_constant_scores(self, day: int, shape: tuple[int, int, int]) -> Deviations:
        """Return a strength of 1 for overall's constant scores, and of 0 for those that vary."""
        strength = np.full(shape, np.nan, np.float32)
        for variable in range(len(self.topics)):
            value_range = self.get_table_row(day, 0, variable)[Statistic.RANGE]
            if value_range > 0 or self.row_counts[day, 0] >= MIN_CONSTANT_ROWS:
                strength[0, variable, self.metrics.index(DriftMetric.RANGE)] = value_range == 0
        return Deviations(-strength, strength)

    def _compute_deviations(
        self, day: date, values: Array, sizes: Array, ages: Array
    ) -> Deviations:
        days_since_fit = (day - self._fit_day).days
        screen = self._screen if 0 < days_since_fit <= SCREEN_DAYS else None
        if deviations := screen and screen.check_day(values[-1], days_since_fit):
            return deviations
        deviations, screen = compute_deviations(values, sizes, ages, self.dimensions, self._limits)
        # An open alert, like a feature's severity, depends on strengths that are below the limit.
        has_open_alert = any(mask.is_open for mask in self._masks)
        self._fit_day = day
        self._screen = None if has_open_alert or self._grades_features else screen
        return deviations

    def _find_history(self, days: Integers, excluded_days: Array) -> Array:
        is_history = np.ones((len(days), len(self.series), len(self.topics)), bool)
        is_history[-1] = False
        if self.stream.kind is AlertKind.SCORE_DRIFT:
            # Late labels make a run read days before the reference, which may have another scale.
            is_history[days < self.stream.reference.first_day.toordinal()] = False
        if len(excluded_days):
            is_history[np.isin(days, excluded_days)] = False
        for mask in self._masks:
            rows = days.searchsorted([mask.first_day.toordinal(), mask.last_day.toordinal() + 1])
            masked = is_history[slice(*rows), :, self.topics.index(mask.topic)]
            if mask.series_ids is None:
                masked[:] = False
            else:
                indices = self.series_indices
                masked[:, [indices[id_] for id_ in mask.series_ids if id_ in indices]] = False
        return is_history

    def _test_volume(self, day: date, window: slice, ages: Array, is_history: Array) -> DayTest:
        counts = self.row_counts[window].astype(np.float32)
        # A segment's history starts with its first rows.
        is_used = is_history[..., 0] & np.logical_or.accumulate(counts > 0)
        same_weekday = np.flatnonzero(ages[:-1] % 7 == 0)
        expected = _compute_latest_median(counts[same_weekday], is_used[same_weekday])
        is_new_weekday = np.isnan(expected)
        if is_new_weekday.any():
            new = np.flatnonzero(is_new_weekday)
            expected[new] = _compute_latest_median(counts[:, new], is_used[:, new])
        sizes = counts + VOLUME_OFFSET
        is_used[-1] = True
        values = np.where(is_used, np.log(sizes), np.nan)
        sizes[-1] = expected + VOLUME_OFFSET
        result = self._compute_deviations(day, values[..., None], sizes[..., None], ages)
        change, strength = result.change[:, 0], result.strength[:, 0]
        if not counts[-1].all():
            history = np.where(is_used, counts, np.nan)[:-1]
            has_stopped = (
                (counts[-1] == 0)
                & (expected >= MIN_ROWS)
                & ~(history[same_weekday] < _MIN_STOPPED_ROWS).any(axis=0)
                & (is_used[:-1].sum(axis=0) >= MIN_HISTORY_DAYS)
                # Rows that are missing everywhere say nothing about a small segment.
                & (expected * counts[-1, 0] >= MIN_ROWS * expected[0] / 2)
            )
            has_stopped &= _has_only_weekly_gaps(history, ages[:-1])
            np.fmax(strength, 1, out=strength, where=has_stopped)
        is_weak = (np.fmax(expected, counts[-1]) < MIN_ROWS) | (
            is_new_weekday & (np.abs(change) < np.log(_NEW_WEEKDAY_VOLUME_FACTOR))
        )
        np.minimum(strength, HOLD_STRENGTH / 2, out=strength, where=is_weak)
        deviations = Deviations(change[:, None, None], strength[:, None, None])
        return DayTest(self, day, window, is_history, deviations, expected.astype(float))

    @cached_property
    def _day_indices(self) -> dict[int, int]:
        return {day: index for index, day in enumerate(self.days.tolist())}

    @cached_property
    def _summary_rows(self) -> Integers:
        rows = np.zeros(self.row_counts.shape, np.int64)
        rows[self._cells] = np.arange(len(self.summaries.days))
        return rows

    @cached_property
    def _metric_arrays(self) -> tuple[Array, Array]:
        """The values and their sample sizes, as (days, series, variables * metrics)."""
        assert self.stream.pooled
        shape = *self.row_counts.shape, len(self.topics) * len(self.metrics)
        values, sizes = np.full(shape, np.nan, np.float32), np.ones(shape, np.float32)
        for start in range(0, len(self.summaries.days), _METRIC_BATCH_ROWS):
            rows = slice(start, start + _METRIC_BATCH_ROWS)
            cells = self._cells[0][rows], self._cells[1][rows]
            values[cells], sizes[cells] = compute_metrics(
                self.summaries.select_rows(rows),
                self.stream.reference,
                self.stream.pooled,
                self.metrics,
            )
        return values, sizes


def _compute_latest_median(counts: Array, is_used: Array) -> Array:
    """Return the median of each series' latest used days, or NaN without any."""
    if not len(counts):
        return np.full(counts.shape[1], np.nan, np.float32)
    is_latest = is_used & (np.cumsum(is_used[::-1], axis=0)[::-1] <= _RECENT_WEEKDAY_COUNT)
    ordered, count = np.sort(np.where(is_latest, counts, np.nan), axis=0), is_latest.sum(axis=0)
    series = np.arange(len(count))
    return np.asarray((ordered[(count - 1) // 2, series] + ordered[count // 2, series]) / 2)


def _has_only_weekly_gaps(counts: Array, ages: Array) -> Array:
    """Return whether each series lacks rows only on weekdays on which it never has many."""
    indicators = (ages % 7 == np.arange(7)[:, None]).astype(np.float32)
    gap_counts, populated_counts = indicators @ (counts == 0), indicators @ (counts >= MIN_ROWS)
    return np.asarray((gap_counts * (populated_counts > 0)).sum(axis=0) <= _MAX_IRREGULAR_GAPS)
