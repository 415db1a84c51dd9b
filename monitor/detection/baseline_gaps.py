"""Finds holes and outlier days in a baseline's per-day counts, so that they widen no limit."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby

import polars as pl

from monitor.config.calendar import DAY

# A run of empty days is unlikely if the baseline's counts give it a probability below this.
MAX_GAP_PROBABILITY = 0.001
# The outlier limit is this many standard deviations, and this share, above the typical day.
_MIN_OUTLIER_Z, _MIN_OUTLIER_EXCESS = 5.0, 0.02
# Of a normal distribution, in standard deviations: the median minus the first quartile.
_QUARTILE_DISTANCE = 0.6745
# A day with this share of defective rows is an outlier however many such days there are, provided
# that some days have almost no defects.
_OUTAGE_SHARE, _CLEAN_SHARE, _MIN_CLEAN_DAY_COUNT = 0.25, 0.02, 3
_MIN_OUTLIER_BASELINE_DAYS = 3
# Gaps of similar length are regular if there are this many.
_MIN_RECURRING_GAP_COUNT = 3
_LONG_WEEKEND_DAYS = 3
# A hole of this length may be an off-season, and is expected again on about the same dates.
_MIN_OFF_SEASON, _OFF_SEASON_MARGIN = 21 * DAY, 14 * DAY
_DAYS_PER_YEAR = 365.25
# For each kind of defect, the rows of which it is a share.
DEFECT_DENOMINATORS = {
    "unlabelled": pl.col("rows") - pl.col("n_invalid"),
    "invalid": pl.col("rows"),
}


@dataclass(frozen=True)
class BaselineGaps:
    # The first and last day of each run of empty days that follows no regular pattern.
    holes: list[tuple[date, date]]
    # The days whose share of unlabelled rows, or of invalid rows, is far above the typical day's.
    unlabelled_outlier_days: list[date]
    invalid_outlier_days: list[date]


@dataclass(frozen=True)
class GapPattern:
    """The empty days that a baseline shows to be normal."""

    # Values of `date.weekday()`.
    closed_weekdays: frozenset[int]
    # The shortest unlikely run of empty days, counting only those that expect rows.
    min_alert_days: int
    holes: list[tuple[date, date]]

    def expects_rows(self, day: date) -> bool:
        """Return whether `day` is neither a closed weekday nor in an off-season."""
        return day.weekday() not in self.closed_weekdays and not any(
            (day - first + _OFF_SEASON_MARGIN).days % _DAYS_PER_YEAR
            <= (last - first + 2 * _OFF_SEASON_MARGIN).days
            for first, last in self.holes
            if last - first >= _MIN_OFF_SEASON and day > last + _OFF_SEASON_MARGIN
        )


def find_baseline_gaps(counts: pl.DataFrame, days: Sequence[date]) -> BaselineGaps:
    """Return the holes and outlier days among `days`, the baseline's days in ascending order.

    `counts` has a row per day with rows, and the columns `day`, `rows` (all of them),
    `n_unlabelled` and `n_invalid`. An absent day is empty.
    """
    counts = counts.filter(pl.col("rows") > 0, pl.col("day").is_in(list(days))).sort("day")
    counts = mark_outlier_days(counts.with_columns(series_id=0))
    return BaselineGaps(
        fit_gap_pattern(dict(counts.select("day", "rows").iter_rows()), days).holes,
        counts.filter("unlabelled_outlier")["day"].to_list(),
        counts.filter("invalid_outlier")["day"].to_list(),
    )


def mark_outlier_days(counts: pl.DataFrame) -> pl.DataFrame:
    """Add `unlabelled_outlier` and `invalid_outlier` to counts by `series_id` and `day`.

    Defects that fall on the same weekdays in every week are a pattern, and no outliers.
    """
    for name, row_count in DEFECT_DENOMINATORS.items():
        column, defect_count = pl.col(f"{name}_outlier"), pl.col(f"n_{name}")
        if not counts[f"n_{name}"].sum():
            counts = counts.with_columns(pl.lit(False).alias(f"{name}_outlier"))
            continue
        is_outlier = _flag_outlier_days(defect_count, row_count).over("series_id")
        counts = counts.with_columns(is_outlier.alias(f"{name}_outlier"))
        is_recurring = (column.all() & (pl.len() > 1)).over("series_id", pl.col("day").dt.weekday())
        counts = counts.with_columns(is_weekly=is_recurring == column)
        is_pattern = pl.col("is_weekly").all() & (column.sum() >= _MIN_RECURRING_GAP_COUNT)
        counts = counts.with_columns(column & ~is_pattern.over("series_id")).drop("is_weekly")
    return counts


def _flag_outlier_days(defect_count: pl.Expr, row_count: pl.Expr) -> pl.Expr:
    """Return whether each day's share of defective rows is far above the typical day's.

    Outliers only lie above, so the spread is estimated from the days below the median.
    """
    share = (defect_count / row_count).fill_nan(None)
    # A small day can be free of defects by chance.
    is_clean = (share <= _CLEAN_SHARE) & (row_count * _CLEAN_SHARE >= 1)
    has_clean_days = is_clean.sum() >= pl.min_horizontal(_MIN_CLEAN_DAY_COUNT, share.count() / 3)
    typical = share.filter((share < 1) & ((share < _OUTAGE_SHARE) | ~has_clean_days))
    median = typical.median()
    between_day_sd = (median - typical.quantile(0.25, "linear")) / _QUARTILE_DISTANCE
    # The added row keeps the variance above zero where the median is zero.
    sampling_variance = (median * (1 - median) + 1 / row_count) / row_count
    limit = _MIN_OUTLIER_Z * (between_day_sd**2 + sampling_variance).sqrt()
    is_outlier = share - median > pl.max_horizontal(limit, _MIN_OUTLIER_EXCESS)
    return (is_outlier & (share.count() >= _MIN_OUTLIER_BASELINE_DAYS)).fill_null(False)


def fit_gap_pattern(row_counts: Mapping[date, int], days: Sequence[date]) -> GapPattern:
    """Separate the regular gaps among `days` from holes. `row_counts` has the days with rows."""
    if not row_counts:
        return GapPattern(frozenset(), 1, [])
    first = min(row_counts)
    if (first - days[0]).days > _LONG_WEEKEND_DAYS:
        # The range starts before the log does, which says nothing about gaps in the log.
        days = [day for day in days if day >= first]
    closed_weekdays = _find_closed_weekdays(row_counts, days)
    open_days = [day for day in days if day.weekday() not in closed_weekdays]
    gaps = [
        list(run) for has_rows, run in groupby(open_days, row_counts.__contains__) if not has_rows
    ]
    # A small log has empty days by chance. Its smallest days set that rate.
    low_row_count = sorted(row_counts.values())[len(row_counts) // 10]
    chance_days = count_unlikely_days(math.exp(-low_row_count / 2))
    regular_gaps, holes = [], []
    for gap in gaps:
        similar_count = sum(len(other) * 2 >= len(gap) for other in gaps)
        if len(gap) < chance_days or similar_count >= _MIN_RECURRING_GAP_COUNT:
            regular_gaps.append(len(gap))
        else:
            holes.append((gap[0], gap[-1]))
    empty_rate = sum(regular_gaps) / (sum(regular_gaps) + len(row_counts))
    longest_gap = max(regular_gaps, default=0)
    min_alert_days = max(chance_days, longest_gap + 1, count_unlikely_days(empty_rate))
    return GapPattern(closed_weekdays, min_alert_days, holes)


def count_unlikely_days(daily_probability: float) -> int:
    """Return the shortest run of independent days whose probability is below the limit."""
    if daily_probability <= MAX_GAP_PROBABILITY:
        return 1
    return math.ceil(math.log(MAX_GAP_PROBABILITY) / math.log(min(daily_probability, 0.99)))


def _find_closed_weekdays(populated: Collection[date], days: Sequence[date]) -> frozenset[int]:
    """Return the weekdays that are mostly empty. A gap of a week or more shows no weekday."""
    empty_counts, populated_counts = Counter[int](), Counter[int]()
    for has_rows, run in groupby(days, populated.__contains__):
        run_days = list(run)
        if has_rows or run_days[-1] - run_days[0] < 6 * DAY:
            (populated_counts if has_rows else empty_counts).update(map(date.weekday, run_days))
    return frozenset(
        weekday for weekday, count in empty_counts.items() if count > 2 * populated_counts[weekday]
    )
