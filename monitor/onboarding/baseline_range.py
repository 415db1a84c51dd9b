"""Proposes the initial baseline range of a prediction log."""

from datetime import date

import polars as pl

from monitor.config.calendar import DAY
from monitor.source.reader import SourceReader

BASELINE_DAYS = 28

# Earlier times are placeholders, such as 1970-01-01.
_MIN_DAY = date(1971, 1, 1)
_MAX_COUNTED_ROWS = 500_000
_MAX_CANDIDATE_RANGES = 12
# With fewer label-complete days than the first number, the baseline takes the second, and waits.
_MIN_COMPLETE_DAYS, _WAITING_BASELINE_DAYS = 7, 14
# Days below this fraction of the median row count are test traffic from before the launch.
_MIN_LAUNCH_VOLUME_RATIO = 0.1


def propose_baseline_range(
    reader: SourceReader, min_class_count: int, latest_day: date, last_complete_day: date
) -> tuple[date, date] | None:
    """Return the first four weeks with `min_class_count` rows of two classes.

    A shorter log gives its first half. If no range has enough labels, the earliest is returned,
    and None if there is no row up to `latest_day`. Days after `last_complete_day` still receive
    labels, and are left out where enough others remain.
    """
    search_start, fallback_range = _MIN_DAY, None
    for _ in range(_MAX_CANDIDATE_RANGES):
        start = reader.find_earliest_day(search_start)
        if not start or start > latest_day:
            break
        end = min(latest_day, start + DAY * (BASELINE_DAYS - 1))
        counts = reader.count_labels(start, end, _MAX_COUNTED_ROWS).filter(pl.col("outcome") >= 0)
        fallback_range = fallback_range or _build_range(start, latest_day)
        class_counts = counts.group_by("outcome").agg(pl.sum("rows"))["rows"]
        if (class_counts >= min_class_count).sum() >= 2:
            start, end = _build_range(_find_launch_day(counts), latest_day)
            if (last_complete_day - start).days + 1 >= _MIN_COMPLETE_DAYS:
                return start, min(end, last_complete_day)
            return start, min(end, start + DAY * (_WAITING_BASELINE_DAYS - 1))
        search_start = end + DAY
    return fallback_range


def _build_range(start: date, latest_day: date) -> tuple[date, date]:
    available_days = (latest_day - start).days + 1
    day_count = BASELINE_DAYS if available_days > BASELINE_DAYS else max(1, available_days // 2)
    return start, start + DAY * (day_count - 1)


def _find_launch_day(label_counts: pl.DataFrame) -> date:
    """Return the first day with production volume."""
    daily_counts = label_counts.group_by("day").agg(pl.sum("rows"))
    is_launched = pl.col("rows") >= _MIN_LAUNCH_VOLUME_RATIO * pl.median("rows")
    launch_day: date = daily_counts.filter(is_launched).select(pl.min("day")).item()
    return launch_day
