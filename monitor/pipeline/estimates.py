"""Estimates the AUC of the days whose labels are incomplete, from their stored histograms."""

from collections.abc import Collection
from datetime import date

import polars as pl
import sqlalchemy as sa

from monitor.config.calendar import get_last_due_day
from monitor.config.options import ModelOptions
from monitor.detection.baseline import Baseline
from monitor.detection.early.label_histograms import LabelHistograms
from monitor.detection.types import AlertKind
from monitor.pipeline.context import RunContext
from monitor.segments import compute_digest, compute_series_id
from monitor.store.alerts import find_alerts_of_kind
from monitor.store.curves import find_baseline_curves
from monitor.store.estimates import (
    clear_estimates,
    find_estimated_days,
    find_labelled_aucs,
    get_estimate_digest,
    save_estimate_digest,
)
from monitor.store.label_histograms import (
    find_incomplete_days,
    get_histogram_digest,
    load_label_histograms,
)
from monitor.store.results import update_result_columns
from monitor.store.series import list_model_series


def update_estimates(context: RunContext, baseline: Baseline) -> None:
    """`baseline` is the one in force on the latest day. Its version is None if pending."""
    model = context.model
    overall_ids = [
        compute_series_id(model.name, {}, name) for name in model.columns.classes or [None]
    ]
    with context.lease.store.read() as connection:
        if not (histogram_digest := get_histogram_digest(connection, model.name)):
            return
        days = find_incomplete_days(connection, model.name)
        unreliable_days = _find_unreliable_days(connection, model, days)
        inputs = histogram_digest, baseline.version, sorted(baseline.excluded_days), unreliable_days
        # Reading a day's rows again resets its estimates, so the estimated days count as an input.
        estimated_days = find_estimated_days(connection, model.name, overall_ids, days)
        if get_estimate_digest(connection, model.name) == compute_digest(inputs, estimated_days):
            return
        histograms = load_label_histograms(connection, model.name) or LabelHistograms()
    estimates = _compute_estimates(context, baseline, histograms, days)
    estimates = estimates.with_columns(estimate_unreliable=pl.col("day").is_in(unreliable_days))
    with context.lease.write() as connection:
        known_days = histograms.days["day"].to_list()
        outdated_days = find_estimated_days(connection, model.name, overall_ids, known_days)
        clear_estimates(connection, model.name, outdated_days)
        update_result_columns(connection, model.name, estimates)
        estimated_days = find_estimated_days(connection, model.name, overall_ids, days)
        save_estimate_digest(connection, model.name, compute_digest(inputs, estimated_days))


def _compute_estimates(
    context: RunContext, baseline: Baseline, histograms: LabelHistograms, days: list[date]
) -> pl.DataFrame:
    # These import SciPy, which takes longer than a run without new labels.
    from monitor.detection.early.estimate_inputs import build_estimate_inputs, needs_baseline_curves
    from monitor.detection.early.estimates import estimate_series

    name = context.model.name
    with context.lease.store.read() as connection:
        series = {member.id: member for member in list_model_series(connection, name)}
        results, curves = find_labelled_aucs(connection, name, days), {}
        if needs_baseline_curves(
            histograms, baseline, get_last_due_day(context.model, context.now)
        ):
            counted = baseline.pooled.join(histograms.counts, "series_id", "semi")["series_id"]
            curves = find_baseline_curves(connection, name, baseline.version, counted.to_list())
    inputs = build_estimate_inputs(histograms, baseline, series, curves, results)
    estimates = estimate_series(inputs, context.check_cancelled)
    return estimates.filter(pl.col("day").is_in(days)).drop_nulls("estimated_auc")


def _find_unreliable_days(
    connection: sa.Connection, model: ModelOptions, days: Collection[date]
) -> list[date]:
    """Return all `days` while a score or feature alert is open, and else those that had one."""
    alerts = [
        alert
        for kind in (AlertKind.SCORE_DRIFT, AlertKind.FEATURE_DRIFT)
        for alert in find_alerts_of_kind(connection, model.base_name, kind)
        if alert.model_version in (None, model.model_version)
    ]
    return [
        day
        for day in sorted(days)
        if any(not alert.closed or alert.opened <= day < alert.closed for alert in alerts)
    ]
