"""A period's metrics per series, from its pooled rows or from its days' results and curves."""

from dataclasses import replace

import numpy as np
import polars as pl

from monitor.config.options import ModelOptions
from monitor.detection.calculator import build_metric_options
from monitor.detection.columns import LABELLED_COUNT, ROW_COUNT, get_floats
from monitor.segments import Series, compute_series_id, make_dimension_key
from monitor.stats.compute import COUNT_COLUMNS
from monitor.stats.curves import TRIPLE_TYPE, RocCurve, unpack_triples
from monitor.stats.delong import compute_confidence_interval
from monitor.stats.pooled_curves import pool_curves

# What pooling needs of one series on one day. A day without both classes has no curve.
DAILY_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("series_id", *COUNT_COLUMNS), pl.Int64),
        **dict.fromkeys(("auc", "auc_variance", "brier"), pl.Float64),
        **dict.fromkeys(("curve", "reliability"), pl.Binary),
    }
)
# The metrics that both ways of pooling take from the statistics core unchanged.
_CURVE_METRICS = ("ks", "partial_auc", "average_precision", "tpr_at_fpr", "positive_share", "curve")
_CALIBRATION_TYPE = pl.Struct(dict.fromkeys(("brier", "ece", "mce"), pl.Float64))
_AUC = pl.col("auc")


def select_daily_columns(metrics: pl.DataFrame) -> pl.DataFrame:
    """Return a nested metrics frame in DAILY_SCHEMA."""
    metrics = metrics.with_columns(brier=pl.col("calibration").struct["brier"])
    return metrics.select(DAILY_SCHEMA.names()).cast(DAILY_SCHEMA)


def select_exact_metrics(metrics: pl.DataFrame, options: ModelOptions) -> pl.DataFrame:
    """Return the period columns of `metrics`, which were computed on the pooled rows."""
    rounding_error = pl.col("tied_share") / 2 if options.has_rounded_scores else pl.lit(0.0)
    return metrics.select(
        "series_id",
        *COUNT_COLUMNS,
        *("auc", "auc_variance", "auc_ci_low", "auc_ci_high", "unit_count"),
        *_CURVE_METRICS,
        *("calibration", "reliability"),
        auc_error_bound=pl.when(_AUC.is_not_null()).then(rounding_error),
        ks_error_bound=pl.when(pl.col("ks").is_not_null()).then(0.0),
    )


def pool_daily_results(
    daily: pl.DataFrame, options: ModelOptions, higher_is_positive: bool
) -> pl.DataFrame:
    """Return the period columns for each series of `daily`, a frame in DAILY_SCHEMA.

    `higher_is_positive` is the direction that the curves were computed with.
    """
    pooled = _sum_days(_add_class_weights(daily), options)
    curves = daily.drop_nulls("curve")
    if curves.is_empty():
        # One placeholder, which joins no series, provides the columns and their types.
        curve = RocCurve(np.array([np.inf, 0]), np.array([0, 1.0]), np.array([0, 1.0])).to_bytes()
        curves = pl.DataFrame({"series_id": [-1], "n_pos": 1, "n_neg": 1, "curve": [curve]})
    metric_options = replace(build_metric_options(options), higher_is_positive=higher_is_positive)
    from_curves = pool_curves(curves, metric_options).select(
        "series_id",
        *_CURVE_METRICS,
        *("auc_min", "auc_max", "ks_min", "ks_max", "rounding_below", "rounding_above"),
        curve_auc="auc",
        curve_variance="auc_variance",
    )
    pooled = pooled.join(from_curves, "series_id", "left")
    is_iid = not options.columns.weight and not options.columns.entity
    pooled = pooled.with_columns(
        auc=pl.coalesce("curve_auc", "daily_auc"),
        auc_variance=pl.coalesce(["curve_variance"] * is_iid + ["daily_variance"]),
        unit_count=LABELLED_COUNT.cast(pl.Float64),
    )
    if not options.columns.weight:
        pooled = pooled.with_columns(positive_share=(pl.col("n_pos") / LABELLED_COUNT))
    low, high = compute_confidence_interval(
        get_floats(pooled, "auc"), get_floats(pooled, "auc_variance")
    )
    return (
        pooled.select(
            "series_id",
            *COUNT_COLUMNS,
            *("auc", "auc_variance", "unit_count", *_CURVE_METRICS),
            auc_ci_low=pl.Series(low),
            auc_ci_high=pl.Series(high),
            **_build_error_bounds(options),
        )
        .fill_nan(None)
        .join(_pool_calibration(daily), "series_id", "left")
    )


def complete_pooled_metrics(
    metrics: pl.DataFrame, series: dict[int, Series], options: ModelOptions
) -> pl.DataFrame:
    """Apply to all series of a period what depends on other series: coverage and class averages."""
    members = [series[series_id] for series_id in metrics["series_id"]]
    metrics = metrics.with_columns(
        pl.Series("dimension", [make_dimension_key(item.segment) for item in members], pl.String),
        pl.Series("class", [item.class_name for item in members], pl.String),
        pl.Series("parent_id", [compute_series_id(i.model, i.segment) for i in members], pl.Int64),
    ).filter(pl.col("dimension").is_in(options.dimension_keys))
    # A dimension that joined the settings during the period has no results for the earlier days.
    dimension_rows = ROW_COUNT.sum().over("dimension", "class")
    is_covered = dimension_rows == dimension_rows.max()
    metrics = metrics.with_columns(
        pl.when(is_covered)
        .then(f"{name}_error_bound")
        .otherwise(pl.max_horizontal(pl.col(name), 1 - pl.col(name)))
        .alias(f"{name}_error_bound")
        for name in ("auc", "ks")
    )
    if options.columns.classes:
        is_average = pl.col("class").is_null()

        def average_classes(name: str) -> pl.Expr:
            values = pl.col(name).filter(~is_average)
            mean = pl.when(values.count() == len(options.columns.classes)).then(values.mean())
            return pl.when(is_average).then(mean.over("parent_id")).otherwise(name).alias(name)

        metrics = metrics.with_columns(
            *map(average_classes, ("auc", "auc_error_bound")),
            positive_share=pl.when(~is_average).then("positive_share"),
        )
    return metrics.drop("dimension", "class", "parent_id")


def _add_class_weights(daily: pl.DataFrame) -> pl.DataFrame:
    """Add `m` and `n`: the classes' weights where a curve has them, and else their row counts."""
    weight_sums = [
        unpack_triples(curve[-3 * TRIPLE_TYPE.itemsize :])[0, 1:] if curve else counts
        for curve, *counts in daily.select("curve", "n_pos", "n_neg").iter_rows()
    ]
    return daily.hstack(pl.DataFrame(np.array(weight_sums, np.float64), ["m", "n"], orient="row"))


def _sum_days(daily: pl.DataFrame, options: ModelOptions) -> pl.DataFrame:
    """Return the counts, the mean of the days' AUCs, and each class's share that has a curve."""
    m, n, has_curve = pl.col("m"), pl.col("n"), pl.col("curve").is_not_null()
    precision = m * n / (m + n)
    weight = precision.filter(pl.col("auc_variance").is_not_null())
    errors = weight / weight.sum() * pl.col("auc_variance").drop_nulls().sqrt()
    # An entity may recur on every day. Perfectly correlated days give the largest variance.
    variance = errors.sum() ** 2 if options.columns.entity else (errors**2).sum()
    shares = {
        "positive_coverage": m.filter(has_curve).sum() / m.sum(),
        "negative_coverage": n.filter(has_curve).sum() / n.sum(),
    }
    if options.columns.weight:
        # Rows without a curve may have any weight.
        is_known = (has_curve | (LABELLED_COUNT == 0)).all()
        shares = dict.fromkeys(shares, is_known.cast(pl.Float64))
    return daily.group_by("series_id").agg(
        pl.sum(*COUNT_COLUMNS),
        daily_auc=((_AUC * precision).sum() / precision.filter(_AUC.is_not_null()).sum()),
        daily_variance=pl.when(weight.len() > 0).then(variance),
        **shares,
    ).fill_nan(None)  # fmt: skip


def _build_error_bounds(options: ModelOptions) -> dict[str, pl.Expr]:
    """Return the largest possible errors. Rows without a curve may have any score."""
    positives, negatives = pl.col("positive_coverage"), pl.col("negative_coverage")
    auc_min, auc_max = pl.col("auc_min"), pl.col("auc_max")
    if options.has_rounded_scores:
        auc_min, auc_max = auc_min - pl.col("rounding_below"), auc_max + pl.col("rounding_above")
    known_pairs = positives * negatives
    auc_min = (known_pairs * auc_min).fill_null(0)
    auc_max = (known_pairs * auc_max + (1 - known_pairs)).fill_null(1)
    ks, ks_margin = pl.col("ks"), (1 - positives) + (1 - negatives)
    ks_min = (pl.col("ks_min") - ks_margin).clip(0, 1)
    ks_max = (pl.col("ks_max") + ks_margin).clip(0, 1)
    return {
        "auc_error_bound": pl.max_horizontal(_AUC - auc_min, auc_max - _AUC).clip(0),
        "ks_error_bound": pl.max_horizontal(ks - ks_min, ks_max - ks).clip(0),
    }


def _pool_calibration(daily: pl.DataFrame) -> pl.DataFrame:
    """Return the exact calibration of the series whose labelled days all have reliability bins."""
    days = daily.filter(LABELLED_COUNT > 0).group_by("series_id").agg("reliability", "brier")
    rows = []
    for series_id, reliabilities, briers in days.iter_rows():
        if None in reliabilities or None in briers:
            continue
        daily_bins = np.stack(list(map(unpack_triples, reliabilities)))
        bins = daily_bins.sum(axis=0)
        weights, gaps = bins[:, 0], abs(bins[:, 2] - bins[:, 1])
        day_weights, is_filled = daily_bins[:, :, 0].sum(axis=1), weights > 0
        brier = np.average(briers, weights=day_weights)
        ece, mce = gaps.sum() / weights.sum(), (gaps[is_filled] / weights[is_filled]).max()
        calibration = {"brier": brier, "ece": ece, "mce": mce}
        rows.append((series_id, calibration, bins.astype(TRIPLE_TYPE).tobytes()))
    schema = {"series_id": pl.Int64(), "calibration": _CALIBRATION_TYPE, "reliability": pl.Binary()}
    return pl.DataFrame(rows, schema, orient="row")
