"""Retires and closes stored alerts, and explains them from the stored curves."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import date

import sqlalchemy as sa

from monitor.config.model import Model
from monitor.detection.baseline import Baseline
from monitor.detection.causes.segments import (
    MAX_DIMENSION_SEGMENTS,
    add_root_causes,
    is_overall_auc_alert,
)
from monitor.detection.engine import is_alert_obsolete
from monitor.detection.types import Alert, CloseReason
from monitor.pipeline.context import RunContext
from monitor.stats.curves import RocCurve
from monitor.store.alerts import find_alerts_open_since, find_open_alerts, save_alerts
from monitor.store.curves import find_baseline_curves, find_day_curves
from monitor.store.series import list_small_dimension_series


def retire_obsolete_alerts(
    connection: sa.Connection, model: Model, baseline_versions: Collection[int | None], day: date
) -> None:
    """Retire the open alerts whose kind, baseline, segment or threshold has left the settings."""
    for alert in find_open_alerts(connection, model.name):
        is_in_force = alert.baseline_version in baseline_versions or not alert.baseline_version
        if not is_in_force or is_alert_obsolete(alert, model, alert.baseline_version):
            close_alerts(connection, [alert], day, CloseReason.RETIRED)


def find_baseline_alerts(
    connection: sa.Connection, model_key: str, version: int | None
) -> list[Alert]:
    """Return the open alerts that the engine has raised under the baseline `version`."""
    alerts = find_alerts_open_since(connection, model_key, version, date.max)
    return [alert for alert in alerts if alert.is_from_engine]


def retire_after_edit(context: RunContext, alerts: Iterable[Alert]) -> list[Alert]:
    """Return `alerts`, none of them recovered if an edit may have removed the problem's rows."""
    return [
        replace(alert, close_reason=CloseReason.RETIRED)
        if context.edited_keys and alert.close_reason is CloseReason.RECOVERED
        else alert
        for alert in alerts
    ]


def restore_triage(stored_alerts: Sequence[Alert], alerts: Iterable[Alert]) -> list[Alert]:
    """Return `alerts`, the new ones with the acknowledgement and notes of a retired predecessor.

    Removing an exclusion raises the alerts that it has retired again, under new ids.
    """
    stored_ids = {alert.id for alert in stored_alerts}
    retired_alerts = {
        (alert.key, alert.feature, alert.model_version, alert.opened): alert
        for alert in stored_alerts
        if alert.close_reason is CloseReason.RETIRED and (alert.acknowledged or alert.comments)
    }

    def restore_alert(alert: Alert) -> Alert:
        retired = retired_alerts.get((alert.key, alert.feature, alert.model_version, alert.opened))
        if not retired or alert.id in stored_ids:
            return alert
        is_worse = (
            alert.severity.rank > retired.severity.rank
            or alert.worsening_count > retired.worsening_count
        )
        acknowledged = None if is_worse else retired.acknowledged
        return replace(alert, acknowledged=acknowledged, comments=retired.comments)

    return list(map(restore_alert, alerts))


def close_alerts(
    connection: sa.Connection, alerts: Sequence[Alert], day: date, reason: CloseReason
) -> None:
    save_alerts(connection, [alert.close(day, reason) for alert in alerts])


def explain_alert(connection: sa.Connection, baseline: Baseline, alert: Alert) -> Alert:
    """Return `alert`, with its root causes from the stored curves if it is an overall AUC drop."""
    if not baseline.version or not is_overall_auc_alert(alert):
        return alert

    def load_curves(
        series_ids: Collection[int], first: date, last: date
    ) -> tuple[dict[int, list[RocCurve]], dict[int, RocCurve]]:
        return (
            find_day_curves(connection, alert.model_key, first, last, series_ids),
            find_baseline_curves(connection, alert.model_key, baseline.version, series_ids),
        )

    series = list_small_dimension_series(
        connection, alert.model_key, alert.class_name, MAX_DIMENSION_SEGMENTS
    )
    return add_root_causes(alert, baseline, series, load_curves)
