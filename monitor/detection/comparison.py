"""Compares each day with the baseline: DeLong's test, label coverage, diagnostics and status.

No day depends on another here. The tests over several days are in `window_test`.
"""

from datetime import date

import numpy as np
import polars as pl

from monitor.config.options import ModelOptions
from monitor.detection.baseline import OWN_END, Baseline
from monitor.detection.columns import (
    INVALID_SHARE,
    LABEL_COVERAGE,
    LABELLED_COUNT,
    ROW_COUNT,
    get_floats,
)
from monitor.detection.diagnostics import compute_diagnostic_flags
from monitor.detection.segment_mix import add_mix_corrections
from monitor.detection.types import Status
from monitor.stats.catalog import SETTING_DEPENDENT_METRICS
from monitor.stats.compute import ALL_COUNT_COLUMNS, COUNT_COLUMNS
from monitor.stats.delong import run_unpaired_test

_SERIES_COLUMNS = ("series_id", "dimension", "class", "overall")

# In standard deviations. Segments are many, so each needs stronger evidence.
_MIN_Z, _MIN_SEGMENT_Z = 3.5, 5.0
# The smallest shortfall in label coverage that matters, relative to the baseline's coverage.
_MIN_SHORTFALL, _MIN_SEGMENT_SHORTFALL = 0.05, 0.2
_MIN_SEGMENT_UNLABELLED_COUNT = 10
_MIN_INVALID_EXCESS, _MIN_INVALID_COUNT = 0.01, 3


def compare_to_baseline(
    metrics: pl.DataFrame, days: list[date], baseline: Baseline
) -> pl.DataFrame:
    """Return `metrics` with tests, flags and status, sorted by day and series.

    Each of `days` gets a row for every series of the baseline, or only for overall if it has no
    rows. `status` is the status that applies once labels are no longer expected.
    """
    frame = _add_absent_series(metrics, days, baseline).sort("day", "series_id")
    baseline_rows = baseline.align_to(frame)
    frame = _compare_metrics(frame, baseline_rows, baseline.options)
    return add_mix_corrections(frame.hstack(_flag_data_quality(frame, baseline_rows)), baseline)


def _compare_metrics(
    metrics: pl.DataFrame, baseline_rows: pl.DataFrame, options: ModelOptions
) -> pl.DataFrame:
    """Add the unpaired DeLong test, status and diagnostics. The two frames' rows correspond."""
    frame = metrics.with_columns(
        *compare_aucs(metrics, baseline_rows),
        baseline=baseline_rows.select(SETTING_DEPENDENT_METRICS).to_struct(),
        baseline_auc=baseline_rows["auc"],
        mean_tpr_change=pl.col("mean_tpr") - baseline_rows["mean_tpr"],
        auc_error_bound=pl.when(options.has_rounded_scores).then(pl.col("tied_share") / 2),
        status=pl.when(ROW_COUNT == 0)
        .then(pl.lit(Status.NO_DATA.value))
        .when(~_find_testable_rows(metrics, options))
        .then(pl.lit(Status.TOO_LITTLE_DATA.value))
        .when(~_find_testable_rows(baseline_rows, options))
        .then(pl.lit(Status.NO_BASELINE.value))
        .otherwise(pl.lit(Status.TESTED.value)),
    )
    flags = compute_diagnostic_flags(frame, baseline_rows)
    return frame.with_columns(pl.Series("diagnostic_flags", flags, pl.Int64))


def compare_aucs(metrics: pl.DataFrame, reference: pl.DataFrame) -> pl.DataFrame:
    """Return the `statistic` and `p_value` of the unpaired DeLong test for each pair of rows."""
    statistic, p_value = run_unpaired_test(
        get_floats(metrics, "auc") - get_floats(reference, "auc"),
        (get_floats(metrics, "auc_variance"), get_floats(reference, "auc_variance")),
        (get_floats(metrics, "unit_count"), get_floats(reference, "unit_count")),
    )
    return pl.DataFrame({"statistic": statistic, "p_value": p_value}, nan_to_null=True)


def has_label_shortfall(
    coverage: pl.Expr,
    min_shortfall: float,
    min_z_score: float = _MIN_Z,
    between_day_variance: pl.Expr | float = 0,
) -> pl.Expr:
    """Return whether label coverage is significantly below `coverage`, by a share of it."""
    shortfall = (coverage - LABEL_COVERAGE).fill_nan(0)
    sampling_variance = coverage * (1 - coverage) / (LABELLED_COUNT + pl.col("n_unlabelled"))
    min_significant = min_z_score * (sampling_variance + between_day_variance).sqrt()
    return (shortfall > min_shortfall * coverage) & (shortfall > min_significant)


def _find_testable_rows(metrics: pl.DataFrame, options: ModelOptions) -> pl.Series:
    has_variance = metrics["auc_variance"].is_not_null()
    if options.columns.classes:
        # The macro average has no variance of its own.
        return has_variance | (metrics["class"].is_null() & metrics["auc"].is_not_null())
    return has_variance


def _add_absent_series(metrics: pl.DataFrame, days: list[date], baseline: Baseline) -> pl.DataFrame:
    days_with_rows = metrics.select("day").unique()
    # Segments that came after the baseline may be short-lived, and would add rows for ever.
    expected_series = baseline.pooled.filter(pl.col(OWN_END).is_null()).select(_SERIES_COLUMNS)
    expected = days_with_rows.join(expected_series, how="cross")
    all_days = pl.DataFrame({"day": np.array(days, "datetime64[D]")})
    empty_days = all_days.join(days_with_rows, "day", "anti").with_columns(
        series_id=pl.lit(baseline.overall_id, pl.Int64), dimension=pl.lit(""), overall=True
    )
    absent_series = expected.join(metrics, ["day", "series_id"], "anti")
    frame = pl.concat([metrics, absent_series, empty_days], how="diagonal")
    return frame.with_columns(pl.col(ALL_COUNT_COLUMNS).fill_null(0))


def _flag_data_quality(metrics: pl.DataFrame, baseline_rows: pl.DataFrame) -> pl.DataFrame:
    """Return where label coverage is clearly below, or invalid rows above, the baseline's."""
    baseline_shares = baseline_rows.select(
        "unlabelled_daily_variance",
        "invalid_daily_variance",
        baseline_label_coverage=1 - pl.col("unlabelled_share"),
        baseline_invalid_share="invalid_share",
    )
    frame = metrics.select("day", "overall", "class", *COUNT_COLUMNS).hstack(baseline_shares)
    # A segment that the baseline lacks is compared with the overall shares.
    frame = frame.with_columns(
        pl.col(name).fill_null(pl.col(name).filter("overall").first())
        for name in baseline_shares.columns
    )

    coverage, variance = pl.col("baseline_label_coverage"), pl.col("unlabelled_daily_variance")
    large = has_label_shortfall(coverage, _MIN_SHORTFALL, min_z_score=0)
    significant = has_label_shortfall(coverage, _MIN_SHORTFALL, _MIN_Z, variance)
    significant_overall = (significant & pl.col("overall")).any().over("day")
    significant_in_segment = has_label_shortfall(
        coverage, _MIN_SEGMENT_SHORTFALL, _MIN_SEGMENT_Z, variance
    ) & (pl.col("n_unlabelled") >= _MIN_SEGMENT_UNLABELLED_COUNT)

    invalid = pl.col("baseline_invalid_share")
    excess = (INVALID_SHARE - invalid).fill_nan(None)
    excess_sd = (invalid * (1 - invalid) / ROW_COUNT + pl.col("invalid_daily_variance")).sqrt()
    flags = {
        # A small segment cannot show a shortfall on its own, so the overall one counts for it.
        "low_label_coverage": significant | (large & significant_overall),
        "labels_missing": pl.col("class").is_null()
        & pl.when("overall")
        .then(significant)
        .otherwise(significant_in_segment & ~significant_overall),
        "high_invalid_share": (excess > _MIN_INVALID_EXCESS)
        & (excess > _MIN_Z * excess_sd)
        & (pl.col("n_invalid") >= _MIN_INVALID_COUNT),
    }
    return frame.select(
        "baseline_label_coverage",
        "baseline_invalid_share",
        **{name: flag.fill_null(False) for name, flag in flags.items()},
    )
