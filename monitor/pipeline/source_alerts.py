"""Alerts about the source as a whole, which a run raises without the alert engine."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Any

import sqlalchemy as sa

from monitor.config.calendar import DAY
from monitor.config.model import Model
from monitor.detection.alert_state import create_alert
from monitor.detection.reconciliation import assign_unused_id
from monitor.detection.types import Alert, AlertDetails, AlertKind, CloseReason, Severity
from monitor.pipeline.alerts import close_alerts
from monitor.segments import Series, compute_series_id
from monitor.source.state import SourceState
from monitor.store.alerts import find_alerts_open_since, save_alerts
from monitor.store.series import register_series

# Above this ratio of new rows without a time to a day's rows, the alert is critical.
_CRITICAL_UNTIMED_RATIO = 0.5


def fire_source_alert(connection: sa.Connection, model: str, today: date, reason: str) -> None:
    """Open the model's `source` alert, or update its reason."""
    fire_model_alert(connection, model, AlertKind.SOURCE, Severity.CRITICAL, today, reason)


def resolve_source_alert(
    connection: sa.Connection, model: str, today: date, kind: AlertKind = AlertKind.SOURCE
) -> None:
    alerts = _find_open_alerts(connection, model, kind, today)
    close_alerts(connection, alerts, today, CloseReason.RECOVERED)


def update_untimed_alert(
    connection: sa.Connection,
    model: Model,
    today: date,
    state: SourceState,
    previous_state: Mapping[str, Any],
) -> None:
    """Fire `invalid_rows` for new rows without a time. It closes after a whole day with none.

    `previous_state` is empty on the first run, whose count may have built up over years.
    """
    count, previous_count = state.untimed_row_count, previous_state.get("untimed_row_count")
    new_count = count - (previous_count or 0)
    if new_count > 0 and AlertKind.INVALID_ROWS not in model.alerts.disable:
        start_count = state.untimed_count_before_run_day
        daily_count = new_count if start_count is None else max(new_count, count - start_count)
        is_critical = previous_state and daily_count > _CRITICAL_UNTIMED_RATIO * state.rows_per_day
        severity = Severity.CRITICAL if is_critical else Severity.WARNING
        reason = (
            f"Rows without a time rose by {new_count:,} to {count:,}. Their column "
            f"{model.columns.time!r} is NULL or unparsable, so they are in no day's results."
        )
        fire_model_alert(connection, model.name, AlertKind.INVALID_ROWS, severity, today, reason)
    elif previous_count:
        alerts = _find_open_alerts(connection, model.name, AlertKind.INVALID_ROWS, today)
        ended = [alert for alert in alerts if not count or alert.details.day < str(today - DAY)]
        is_edited = previous_state.get("settings_digest") != state.settings_digest
        close_reason = CloseReason.RETIRED if is_edited else CloseReason.RECOVERED
        close_alerts(connection, ended, today, close_reason)


def fire_model_alert(
    connection: sa.Connection,
    model: str,
    kind: AlertKind,
    severity: Severity,
    today: date,
    reason: str,
) -> None:
    """Open or update the model's alert of `kind`, which belongs to no baseline or version."""
    details = AlertDetails(str(today), reason)
    alert = next(iter(_find_open_alerts(connection, model, kind, today)), None)
    if not alert:
        overall = Series(compute_series_id(model, {}), model, {}, None)
        register_series(connection, model, [overall])
        used_ids = {recent.id for recent in find_alerts_open_since(connection, model, None, today)}
        alert = assign_unused_id(
            create_alert(overall, None, kind, severity, today, details), used_ids
        )
    if severity == Severity.CRITICAL and alert.severity != severity:
        alert = replace(alert, severity=severity, critical_since=today, acknowledged=None)
    save_alerts(connection, [replace(alert, details=details)])


def _find_open_alerts(
    connection: sa.Connection, model: str, kind: AlertKind, today: date
) -> list[Alert]:
    recent_alerts = find_alerts_open_since(connection, model, None, today)
    return [alert for alert in recent_alerts if alert.kind == kind and not alert.closed]
