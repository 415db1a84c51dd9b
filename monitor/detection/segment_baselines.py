"""Gives a segment that the baseline lacks a baseline from its own first days."""

from collections.abc import Callable, Iterable
from datetime import date, timedelta

import polars as pl

from monitor.detection.baseline import OWN_END, Baseline, BaselineMetrics
from monitor.detection.calculator import DAILY_COLUMNS
from monitor.detection.daily_pooling import pool_daily_metrics
from monitor.detection.day_metrics import DayMetrics, split_by_day
from monitor.detection.types import Status
from monitor.segments import Series

SEGMENT_BASELINE_DAYS = 14
# The days must lie within this period, which a segment with one day of rows a week still meets.
_MAX_SPAN = timedelta(weeks=16)


class SegmentBaselineCollector:
    """Collects the labelled days of series without a baseline. It reads no source rows.

    `load_days` yields the evaluated days of a range. It is only called once such a series appears.
    """

    def __init__(
        self,
        series: dict[int, Series],
        load_days: Callable[[date, date], Iterable[DayMetrics]] = lambda *_: (),
    ) -> None:
        self._series, self._load_days = series, load_days
        # By day, the flat metrics of its labelled series without a baseline, if it has any.
        self._candidates: dict[date, pl.DataFrame | None] = {}

    def collect_baselines(
        self, baseline: Baseline, compared: pl.DataFrame, last_final_day: date
    ) -> BaselineMetrics | None:
        """Add the days of `compared`, and return the segment baselines that they complete."""
        lacks_baseline = (compared["status"] == Status.NO_BASELINE) & ~compared["overall"]
        if not baseline.version or not lacks_baseline.any():
            return None
        days = list(split_by_day(compared, baseline.codec, last_final_day))
        oldest, last = days[0].day - _MAX_SPAN, days[-1].day
        known = [day for day in self._candidates if oldest <= day < days[0].day]
        first_unknown = max(known) + timedelta(days=1) if known else oldest
        self._candidates = {day: self._candidates[day] for day in known}
        for source in (self._load_days(first_unknown, days[0].day - timedelta(days=1)), days):
            self._candidates |= {day.day: _select_candidates(baseline, day) for day in source}
        frames = [frame for frame in self._candidates.values() if frame is not None]
        if not frames:
            return None
        daily = _select_first_days(
            pl.concat(frames, how="diagonal_relaxed")
            .filter(pl.col("day") <= last)
            .join(compared.filter(lacks_baseline), "series_id", "semi")
            .join(baseline.pooled.drop_nulls([OWN_END, "auc"]), "series_id", "anti")
        )
        return None if daily.is_empty() else self._pool_days(baseline, daily)

    def _pool_days(self, baseline: Baseline, daily: pl.DataFrame) -> BaselineMetrics:
        identities = daily.group_by("series_id").agg(
            pl.first("dimension", "overall"), pl.max("day").alias(OWN_END)
        )
        classes = [self._series[series_id].class_name for series_id in identities["series_id"]]
        identities = identities.with_columns(pl.Series("class", classes, pl.String))
        pooled = pool_daily_metrics(daily, baseline.options).join(identities, "series_id")
        stored_names = [name for name in daily.columns if name.startswith(("auc", *DAILY_COLUMNS))]
        return BaselineMetrics(pooled, daily.select(stored_names))


def _select_candidates(baseline: Baseline, day: DayMetrics) -> pl.DataFrame | None:
    is_candidate = (day.status == Status.NO_BASELINE) & ~day["overall"]
    is_monitored = day.day >= baseline.first_monitored_day and day.day not in baseline.excluded_days
    if not is_monitored or not is_candidate.any():
        return None
    return day.frame.filter(is_candidate).with_columns(day=day.day)


def _select_first_days(daily: pl.DataFrame) -> pl.DataFrame:
    """Return each series' first SEGMENT_BASELINE_DAYS days that lie within _MAX_SPAN."""
    day, index = pl.col("day"), pl.int_range(pl.len())
    is_first = day.shift(1 - SEGMENT_BASELINE_DAYS) - day <= _MAX_SPAN
    offset = index - index.filter(is_first).first()
    is_selected = offset.is_between(0, SEGMENT_BASELINE_DAYS - 1).over("series_id")
    return daily.sort("day").filter(is_selected)
