"""Compares a model's versions side by side, each on its latest labelled days."""

from collections.abc import Sequence
from datetime import date
from typing import TypedDict

import numpy as np
import polars as pl

from monitor.config.calendar import find_contiguous_ranges
from monitor.config.options import ModelOptions
from monitor.detection.columns import ESTIMATE_FIELDS, AlertMetric, MetricColumnCodec
from monitor.detection.daily_pooling import pool_daily_metrics
from monitor.detection.types import Severity
from monitor.stats.auc import standardize_partial_auc
from monitor.stats.curves import RocCurve
from monitor.stats.delong import compute_confidence_interval
from monitor.store.alert_summaries import count_version_alerts
from monitor.store.curves import find_day_curves
from monitor.store.exclusions import find_excluded_days
from monitor.store.summaries import AucPoint, ResultSelection, find_auc_points
from monitor.store.version_summaries import load_latest_overall_metrics
from monitor.store.versions import ModelVersion
from monitor.web.views import ViewContext, paginate_items
from monitor.web.views.alerts import AlertCounts
from monitor.web.views.baseline_status import BaselineStatus, build_baseline_status
from monitor.web.views.history import build_overall_series
from monitor.web.views.model_status import ModelStatus, build_model_status, require_model
from monitor.web.views.segment_table import CurvePoint

POOLED_DAYS = 14
# As many as the palette has colours.
_PAGE_SIZE = 6
_CURVE_FPRS = np.concatenate([[0], np.geomspace(0.001, 0.1, 25), np.linspace(0.125, 1, 36)])


class PooledMetrics(TypedDict):
    """Weighted means of the overall daily values from `start` to `end`, with 95% intervals."""

    start: date
    end: date
    day_count: int
    labelled_rows: int
    auc: float | None
    auc_ci_low: float | None
    auc_ci_high: float | None
    partial_auc: float | None
    partial_auc_ci_low: float | None
    partial_auc_ci_high: float | None
    # The vertical average of the days' ROC curves. None if none is stored.
    points: list[CurvePoint] | None


class VersionRow(TypedDict):
    model_version: str
    series_id: str
    first_day: date
    last_day: date
    day_count: int
    rows: int
    # Its share of the rows on the model's latest day with rows.
    share: float
    baseline: BaselineStatus
    open_alerts: AlertCounts
    # None until a day has its labels.
    metrics: PooledMetrics | None
    # The overall result on `last_day`, which has the estimate while labels are incomplete.
    latest: AucPoint | None


class VersionsView(TypedDict):
    model: ModelStatus
    versions: list[VersionRow]
    page: int
    pages: int


def build_versions_view(context: ViewContext, model: str, page: int) -> VersionsView:
    """Raise NotFoundError for an unknown model."""
    require_model(context, model)
    status, versions = build_model_status(context, model), _sort_versions(context, model)
    page, page_count, indices = paginate_items(len(versions), page, _PAGE_SIZE)
    rows = _build_rows(context, status, versions[indices])
    return {"model": status, "versions": rows, "page": page, "pages": page_count}


def list_compared_versions(
    context: ViewContext, status: ModelStatus, selected: str | None
) -> list[VersionRow]:
    """Return the latest versions, or `selected` and its neighbours if it is not among those."""
    versions = _sort_versions(context, status["name"])
    index = next((i for i, version in enumerate(versions) if version.name == selected), 0)
    start = 0 if index < _PAGE_SIZE else min(index - _PAGE_SIZE // 2, len(versions) - _PAGE_SIZE)
    return _build_rows(context, status, versions[start : start + _PAGE_SIZE])


def _sort_versions(context: ViewContext, model: str) -> list[ModelVersion]:
    """Return the versions by their last day, the latest first, and then by that day's rows."""
    return sorted(
        context.get_timeline(model).versions.values(),
        key=lambda version: (version.last_day, version.row_counts[version.last_day]),
        reverse=True,
    )


def _build_rows(
    context: ViewContext, status: ModelStatus, versions: Sequence[ModelVersion]
) -> list[VersionRow]:
    if not versions:
        return []
    connection, model = context.connection, status["name"]
    alert_counts = count_version_alerts(connection, model)
    pooled_metrics = _pool_latest_days(context, model, versions)
    shares = context.get_timeline(model).get_shares(status["latest_day_with_rows"])
    overall_ids = {version.name: build_overall_series(version.key).id for version in versions}
    selections = [ResultSelection(v.key, [overall_ids[v.name]], [v.last_day]) for v in versions]
    latest_points = dict(find_auc_points(connection, selections))
    return [
        {
            "model_version": version.name,
            "series_id": str(overall_ids[version.name]),
            "first_day": version.first_day,
            "last_day": version.last_day,
            "day_count": len(version.row_counts),
            "rows": sum(version.row_counts.values()),
            "share": shares.get(version.name, 0.0),
            "baseline": build_baseline_status(context, version.key),
            "open_alerts": {
                "critical": alert_counts[version.name, Severity.CRITICAL],
                "warning": alert_counts[version.name, Severity.WARNING],
            },
            "metrics": pooled_metrics.get(version.name),
            "latest": latest_points.get(overall_ids[version.name]),
        }
        for version in versions
    ]


def _pool_latest_days(
    context: ViewContext, model: str, versions: Sequence[ModelVersion]
) -> dict[str, PooledMetrics]:
    """Return the metrics by version name. A version without a labelled day has none."""
    connection = context.connection
    excluded_days = find_excluded_days(connection, model)
    loaded = [
        (version, daily)
        for version in versions
        for daily in [
            load_latest_overall_metrics(connection, version.key, excluded_days, POOLED_DAYS)
        ]
        if daily is not None
    ]
    if not loaded:
        return {}
    options = context.get_model_settings(model) or ModelOptions(name=model)
    # Each version has its own series id, so one aggregation pools all of them.
    all_days = pl.concat([daily for _, daily in loaded], how="diagonal_relaxed")
    pooled = pool_daily_metrics(all_days, options).fill_nan(None)
    pooled = pooled.with_columns(_compute_partial_auc(pooled, options))
    rows = pooled.rows_by_key("series_id", named=True, unique=True)
    metrics: dict[str, PooledMetrics] = {}
    for version, daily in loaded:
        row, days = rows[build_overall_series(version.key).id], sorted(daily["day"])
        metrics[version.name] = {
            "start": days[0],
            "end": days[-1],
            "day_count": len(days),
            "labelled_rows": row["n_pos"] + row["n_neg"],
            "auc": row["auc"],
            "auc_ci_low": row["auc_ci_low"],
            "auc_ci_high": row["auc_ci_high"],
            "partial_auc": row.get("partial_auc"),
            "partial_auc_ci_low": row.get("partial_auc_ci_low"),
            "partial_auc_ci_high": row.get("partial_auc_ci_high"),
            "points": _average_curves(_load_overall_curves(context, version.key, days)),
        }
    return metrics


def _compute_partial_auc(pooled: pl.DataFrame, options: ModelOptions) -> list[pl.Series]:
    """Return the standardised partial AUC and its confidence limits, if `pooled` has estimates."""
    get_name = MetricColumnCodec(options).get_flat_name
    names = [get_name("estimates", AlertMetric.PARTIAL_AUC, field) for field in ESTIMATE_FIELDS]
    if names[0] not in pooled:
        return []
    mean_tpr, positives, negatives, positive_variance, negative_variance = (
        pooled[name] for name in names
    )
    variance = positive_variance / positives + negative_variance / negatives
    low, high = compute_confidence_interval(mean_tpr.to_numpy(), variance.to_numpy())
    columns = {
        "partial_auc": mean_tpr.to_numpy(),
        "partial_auc_ci_low": low,
        "partial_auc_ci_high": high,
    }
    return [
        pl.Series(name, standardize_partial_auc(values, options.partial_auc_fpr), nan_to_null=True)
        for name, values in columns.items()
    ]


def _load_overall_curves(context: ViewContext, model_key: str, days: list[date]) -> list[RocCurve]:
    series_id, curves = build_overall_series(model_key).id, []
    for first, last in find_contiguous_ranges(days):
        by_series = find_day_curves(context.connection, model_key, first, last, [series_id])
        curves += by_series.get(series_id, [])
    return curves


def _average_curves(curves: Sequence[RocCurve]) -> list[CurvePoint] | None:
    """Return the mean TPR at each of _CURVE_FPRS, with days weighted by their class sizes."""
    if not curves:
        return None
    tprs = np.average(
        [np.interp(_CURVE_FPRS, curve.fpr, curve.tpr) for curve in curves],
        axis=0,
        weights=[1 / (1 / curve.tp[-1] + 1 / curve.fp[-1]) for curve in curves],
    )
    points = [(0.0, 0.0), *zip(_CURVE_FPRS.tolist(), tprs.tolist(), strict=True)]
    return [{"fpr": fpr, "tpr": tpr} for fpr, tpr in points]
