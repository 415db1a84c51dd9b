"""Infers the version, threshold and label-time columns, which a table need not have."""

import polars as pl

from monitor.config.time_formats import UNITS_PER_SECOND, detect_time_format
from monitor.onboarding.column_dependence import mark_present
from monitor.onboarding.column_ratings import rank_columns
from monitor.onboarding.name_heuristics import rate_column_name
from monitor.source.sampling import ColumnSample, TableSampler

# Values such as v2, 1.4.0, fraud-v3, 2026-03-01 and canary.
_VERSION_TEXT = r"(?i)(^|[^a-z])v\d|\d+\.\d+\.\d|\d{4}-?\d\d-?\d\d|champion|canary|stable"
_MIN_ROWS_PER_VERSION = 20
_MAX_SAMPLED_VERSIONS = 200
MIN_THRESHOLD_IN_RANGE_SHARE = 0.5
# A column rated lower is only offered. An explicit name or a matching NULL pattern reaches it.
MIN_LABEL_TIME_RATING = 3
MAX_EARLIER_SHARE = 0.05
_MIN_NULL_PATTERN_AGREEMENT = 0.95
_MIN_NULL_PATTERN_ROWS = 10
_SECONDS_PER_DAY = 86_400


def find_version_column(columns: list[ColumnSample]) -> ColumnSample | None:
    ranking = rank_columns(columns, _rate_version_column)
    return ranking[0][0] if ranking else None


def find_threshold_column(columns: list[ColumnSample], score: ColumnSample) -> ColumnSample | None:
    ranking = rank_columns(columns, lambda column: _rate_threshold_column(column, score))
    return ranking[0][0] if ranking else None


def rank_label_time_columns(
    sampler: TableSampler, columns: list[ColumnSample], time: ColumnSample, label: ColumnSample
) -> list[tuple[ColumnSample, float]]:
    """Return the columns that may say when `label` became known, with their ratings, best first."""

    def rate_column(column: ColumnSample) -> float | None:
        name_rating = rate_column_name(column.name, "label_time")
        times = column
        if name_rating > 0 and not len(column.present_values):
            # The first rows may be from before the column was filled.
            values = pl.Series(sampler.read_distinct_values(column), dtype=pl.String)
            times = ColumnSample(column.name, column.kind, values)
        is_quantity = times.is_numeric and rate_column_name(column.name, "quantity") > 0
        is_time = times.is_time or times.has_date_text
        if not is_time or is_quantity or rate_column_name(column.name, "key") > 0:
            return None
        if compute_earlier_share(column, time) > MAX_EARLIER_SHARE:
            return None
        rating = name_rating + MIN_LABEL_TIME_RATING * _is_set_with_label(column, label)
        return rating if rating > 0 else None

    return rank_columns(columns, rate_column)


def compute_in_range_share(threshold: ColumnSample, score: ColumnSample) -> float:
    """Return the share of thresholds on the scale of the scores. 0 if either has no numbers."""
    scores, thresholds = score.numbers.drop_nulls().sort(), threshold.numbers.drop_nulls()
    if not len(scores) or not len(thresholds):
        return 0
    # A strict cut-off may exceed every sampled probability.
    low, high = (0, 1) if score.is_probability else (scores[0], scores[-1])
    return float(thresholds.is_between(low, high).sum()) / len(thresholds)


def compute_earlier_share(label_time: ColumnSample, time: ColumnSample) -> float:
    """Return the share of label times over a day before the prediction. Time zones are ignored."""
    gaps = (_parse_dates(label_time) - _parse_dates(time)).dt.total_days().drop_nulls()
    return float((gaps < -1).sum()) / max(len(gaps), 1)


def _parse_dates(column: ColumnSample) -> pl.Series:
    """Return the UTC date of epoch times, the prefix of ISO text, and null for other values."""
    time_format = detect_time_format(str(column.present_values.first()))
    if units := UNITS_PER_SECOND.get(time_format or ""):
        return (
            (column.numbers / units // _SECONDS_PER_DAY).cast(pl.Int32, strict=False).cast(pl.Date)
        )
    digits = column.values.str.replace_all("-", "").str.head(len("20260131"))
    return digits.str.to_date("%Y%m%d", strict=False)


def _rate_version_column(column: ColumnSample) -> float | None:
    rating = rate_column_name(column.name, "version")
    values = column.present_values
    max_count = min(_MAX_SAMPLED_VERSIONS, max(2, len(values) / _MIN_ROWS_PER_VERSION))
    if rating <= 0 or not 0 < column.distinct_count <= max_count:
        return None
    # A bare `model` may be a car's or a phone's.
    return rating if rating > 1 or values.str.contains(_VERSION_TEXT).all() else None


def _rate_threshold_column(column: ColumnSample, score: ColumnSample) -> float | None:
    rating = rate_column_name(column.name, "threshold")
    if rating <= 0 or not column.is_numeric or set(column.numbers.drop_nulls().unique()) <= {0, 1}:
        return None
    is_on_scale = compute_in_range_share(column, score) >= MIN_THRESHOLD_IN_RANGE_SHARE
    return rating if is_on_scale else None


def _is_set_with_label(column: ColumnSample, label: ColumnSample) -> bool:
    """Return whether `column` has a value in exactly the labelled rows, or those of one class."""
    has_value = mark_present(column)
    if min(has_value.sum(), (~has_value).sum()) < _MIN_NULL_PATTERN_ROWS:
        return False
    modal_label = label.labels.filter(has_value).drop_nulls().mode().first()
    patterns = label.labels.is_not_null(), label.labels.eq_missing(modal_label or "")
    return any(
        (has_value & pattern).sum()
        >= _MIN_NULL_PATTERN_AGREEMENT * int((has_value | pattern).sum())
        for pattern in patterns
    )
