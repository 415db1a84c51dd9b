"""Tests the days whose labels are incomplete."""

from dataclasses import replace
from datetime import date

import polars as pl
import structlog

from monitor.config.calendar import get_last_ended_day
from monitor.detection.baseline import Baseline
from monitor.detection.early.alerts import map_to_early_incidents, update_early_alerts
from monitor.detection.early.label_histograms import LabelHistograms
from monitor.detection.early.run import EarlyRun
from monitor.detection.early.segment_mix import find_confounded_cells
from monitor.detection.early.vintage_history import VintageHistory, build_vintage_history
from monitor.detection.inheritance import map_series, replace_series_ids
from monitor.errors import SourceError
from monitor.pipeline.context import RunContext
from monitor.pipeline.label_histograms import refresh_label_histograms
from monitor.segments import Series, make_model_key
from monitor.store.alerts import find_alerts_open_since, save_alerts
from monitor.store.label_histograms import load_label_histograms
from monitor.store.notification_log import find_sent_critical_ids
from monitor.store.series import list_model_series

log = structlog.get_logger()


def update_early_labels(context: RunContext, baseline: Baseline) -> None:
    """`baseline` is the one in force on the latest day. Its version is None if pending."""
    model = context.model
    try:
        histograms = refresh_label_histograms(context, baseline)
    except SourceError as error:
        if model.columns.label_time:
            raise
        # No setting asks for this query, so its failure must not hold back the other alerts.
        log.warning("early_labels_skipped", **model.log_fields, reason=str(error))
        return
    if not histograms or not baseline.version or context.has_stopped or context.is_idle:
        return
    history, incomplete_days = load_vintage_history(context, baseline, histograms)
    last_ended, series = get_last_ended_day(model, context.now), load_series(context)
    with context.lease.store.read() as connection:
        alerts = find_alerts_open_since(connection, model.name, baseline.version, date.min)
        incident_ids = map_to_early_incidents(alerts, find_sent_critical_ids(connection))
    moved_alerts = {
        alert.id: replace(alert, incident=incident_ids[alert.incident])
        for alert in alerts
        if alert.incident in incident_ids and not alert.closed
    }
    alerts = [moved_alerts.get(alert.id, alert) for alert in alerts]
    run = EarlyRun(history, baseline, series, last_ended, incomplete_days, alerts)
    if changed_alerts := moved_alerts | {alert.id: alert for alert in update_early_alerts(run)}:
        with context.lease.write() as connection:
            save_alerts(connection, changed_alerts.values())


def load_series(context: RunContext) -> dict[int, Series]:
    with context.lease.store.read() as connection:
        return {series.id: series for series in list_model_series(connection, context.model.name)}


def load_vintage_history(
    context: RunContext, baseline: Baseline, histograms: LabelHistograms
) -> tuple[VintageHistory, set[date]]:
    """Return the history and its incomplete days, with the predecessor's if `baseline` is its."""
    days, vintages, counts = histograms.days, histograms.vintages, histograms.counts
    series = load_series(context)
    if baseline.is_inherited:
        key = make_model_key(context.model.base_name, baseline.inherited_from)
        with context.lease.store.read() as connection:
            inherited = load_label_histograms(connection, key) or LabelHistograms()
            mapping = map_series(list_model_series(connection, key), context.model.name)
        is_earlier = pl.col("day") < baseline.first_monitored_day
        is_inherited = is_earlier & pl.col("series_id").is_in(list(mapping))
        days = pl.concat([inherited.days.filter(is_earlier), days])
        vintages, counts = (
            pl.concat([replace_series_ids(earlier.filter(is_inherited), mapping), own])
            for earlier, own in ((inherited.vintages, vintages), (inherited.counts, counts))
        )
        series |= {member.id: member for member in mapping.values()}
    complete_days = set(days.filter("is_complete")["day"])
    confounded_cells = find_confounded_cells(counts, series.values(), baseline)
    history = build_vintage_history(vintages, baseline, complete_days, confounded_cells)
    return history, set(days["day"]) - complete_days
