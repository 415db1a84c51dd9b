"""The text and numbers that a performance alert reports: one size and at most one p-value."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from monitor.config.options import Floor, ModelOptions
from monitor.detection.columns import AlertMetric
from monitor.detection.day_metrics import DayMetrics
from monitor.detection.diagnostics import CurveDiagnostic, decode_diagnostics
from monitor.detection.history import RecentDays
from monitor.detection.types import Alert, AlertDetails
from monitor.stats.auc import standardize_partial_auc

_MAX_DIAGNOSTICS = 2
_BOTH_ENDS = {CurveDiagnostic.LOW_FPR_LOSS, CurveDiagnostic.HIGH_TPR_LOSS}


def describe_day_change(day: DayMetrics, row: int, p_adjusted: float | None) -> AlertDetails:
    """Return the details of a warning from one day's DeLong test."""
    before, after = float(day["baseline_auc"][row]), float(day["auc"][row])
    reason = (
        f"{_format_change('AUC', before, after)} on {day.day}, {_format_day_counts(day, row)} "
        f"(DeLong p {_format_p_value(day['p_value'][row])})."
    )
    details = _build_details(day, row, reason)
    return replace(details, p_adjusted=p_adjusted, metric=AlertMetric.AUC, change=after - before)


def describe_floor_breach(floor: Floor, day: DayMetrics, row: int, value: float) -> AlertDetails:
    """Return the details of an alert for `value` below `floor`."""
    name = "AUC" if floor.auc is not None else f"TPR at FPR {floor.fpr:g}"
    reason = (
        f"{name} was {value:.3f} on {day.day}, below its floor of {floor.minimum:g}, "
        f"{_format_day_counts(day, row)}."
    )
    return replace(_build_details(day, row, reason), level=floor.minimum)


def describe_below_chance(day: DayMetrics, row: int, chance_auc: float) -> AlertDetails:
    """Return the details of an alert for a series without a baseline that is below chance."""
    reason = (
        f"AUC was {day['auc'][row]:.3f} on {day.day}, {_format_day_counts(day, row)}. There is no "
        f"baseline for it yet, but it is clearly worse than chance ({chance_auc:g})."
    )
    return replace(_build_details(day, row, reason), level=chance_auc)


def describe_window_change(
    options: ModelOptions,
    recent: RecentDays,
    row: int,
    metric: AlertMetric,
    onset: date,
    p_adjusted: float | None,
) -> AlertDetails:
    """Return the details of a critical alert, with the size of the change since `onset`."""
    day, index, day_count = recent.day, recent.indices[row], recent.count_days_since(onset)
    estimate = recent.estimate_change(metric, day_count)
    before, after = float(estimate.baseline_value[index]), float(estimate.value[index])
    if recent.is_upper_bound[row]:
        change = (
            f"{_format_change('AUC', before, day['auc'][row])} on {day.day}, "
            f"{_format_day_counts(day, row)}. No labels for the other "
            f"{day['n_unlabelled'][row]:,} rows could explain that"
        )
    else:
        period = f"on {day.day}"
        if onset < day.day:
            period = f"since {onset} (mean of the {day_count} days up to {day.day})"
        counts = _format_class_counts(estimate.sums.n_pos[index], estimate.sums.n_neg[index])
        unit = ", counted as entities" if options.columns.entity else ""
        change = f"{_format_metric_change(options, metric, before, after)} {period}, {counts}{unit}"
    test = "" if p_adjusted is None else f" (adjusted p {_format_p_value(p_adjusted)})"
    return replace(
        _build_details(day, row, f"{change}{test}."),
        p_adjusted=p_adjusted,
        window_days=day_count,
        onset=str(onset),
        metric=metric,
        change=after - before,
    )


def describe_release_gap(
    options: ModelOptions,
    day: DayMetrics,
    row: int,
    metric: AlertMetric,
    gap: float,
    is_paired: bool,
    p_adjusted: float,
) -> AlertDetails:
    """Return the details of an alert for a version that is `gap` below the one before it."""
    name, size = "AUC", gap
    if metric is AlertMetric.PARTIAL_AUC:
        fpr = options.partial_auc_fpr
        low, high = standardize_partial_auc(np.array([1 - gap, 1]), fpr)
        name, size = f"Partial AUC up to FPR {fpr:g}", high - low
    other = "that serves beside it" if is_paired else "before it"
    reason = (
        f"{name} is {size:.3f} below that of the version {other}, on its days up to {day.day} "
        f"(adjusted p {_format_p_value(p_adjusted)})."
    )
    return replace(
        _build_details(day, row, reason), p_adjusted=p_adjusted, metric=metric, change=-gap
    )


def describe_worsening(
    options: ModelOptions, recent: RecentDays, alert: Alert, metric: AlertMetric, day_count: int
) -> AlertDetails:
    """Return the details of `alert` when `metric` is much worse over the last `day_count` days."""
    row = recent.day.find_row(alert.series_id)
    assert row is not None
    onset = recent.day.day - timedelta(days=min(day_count, recent.day_count) - 1)
    is_current = alert.details.day == str(recent.day.day) and alert.details.metric == metric
    p_adjusted = alert.details.p_adjusted if is_current else None
    return describe_window_change(options, recent, row, metric, onset, p_adjusted)


def _build_details(day: DayMetrics, row: int, reason: str) -> AlertDetails:
    diagnostics = decode_diagnostics(int(day["diagnostic_flags"][row]))
    if _BOTH_ENDS.issubset(diagnostics):
        # The whole curve is lower, so neither end points to a cause.
        diagnostics = [diagnostic for diagnostic in diagnostics if diagnostic not in _BOTH_ENDS]
    return AlertDetails(
        day=str(day.day),
        reason=reason,
        auc=day.get_value("auc", row),
        baseline_auc=day.get_value("baseline_auc", row),
        p_value=day.get_value("p_value", row),
        notes=[diagnostic.description for diagnostic in diagnostics[:_MAX_DIAGNOSTICS]],
    )


def _format_metric_change(
    options: ModelOptions, metric: AlertMetric, before: float, after: float
) -> str:
    fpr = options.partial_auc_fpr
    threshold = "each row's threshold"
    if not options.columns.threshold and options.threshold is not None:
        threshold = f"the threshold {options.threshold:g}"
    match metric:
        case AlertMetric.AUC:
            return _format_change("AUC", before, after)
        case AlertMetric.PARTIAL_AUC:
            standardized = standardize_partial_auc(np.array([before, after]), fpr)
            return _format_change(f"Partial AUC up to FPR {fpr:g}", *standardized)
        case AlertMetric.TPR:
            return _format_change(f"TPR at {threshold}", before, after)
        case AlertMetric.SPECIFICITY:
            return _format_change(f"FPR at {threshold}", 1 - before, 1 - after)


def _format_change(name: str, before: float, after: float) -> str:
    digits = 3 if abs(after - before) >= 0.005 else 5
    verb = "fell" if after < before else "rose"
    return f"{name} {verb} from {before:.{digits}f} to {after:.{digits}f}"


def _format_day_counts(day: DayMetrics, row: int) -> str:
    return _format_class_counts(day["n_pos"][row], day["n_neg"][row])


def _format_class_counts(positive_count: float, negative_count: float) -> str:
    return f"on {positive_count:,.0f} positives and {negative_count:,.0f} negatives"


def _format_p_value(value: float) -> str:
    return "< 1e-300" if value < 1e-300 else f"= {value:.2g}"
