"""Applies the rules whose alerts are based on incomplete labels."""

from collections.abc import Collection, Sequence
from datetime import timedelta

from monitor.detection.early.arrival_speed import ArrivalSpeedRule
from monitor.detection.early.drops import EarlyDropRule
from monitor.detection.early.run import EarlyRun
from monitor.detection.types import PERFORMANCE_KINDS, Alert, AlertKind
from monitor.segments import may_share_rows

# An early alert's estimated onset may be this much too late.
_ONSET_MARGIN = timedelta(days=7)


def update_early_alerts(run: EarlyRun) -> list[Alert]:
    """Return the alerts that `run` opens, changes or closes."""
    rules: dict[str, EarlyDropRule | ArrivalSpeedRule] = {
        AlertKind.AUC: EarlyDropRule(run),
        AlertKind.LABELS: ArrivalSpeedRule(run),
    }
    early_alerts = (alert for alert in run.open_alerts.values() if alert.details.early_labels)
    alerts = [rules[alert.kind].review_alert(alert) for alert in early_alerts]
    for kind, rule in rules.items():
        if run.is_incomplete.any() and kind not in run.baseline.options.alerts.disable:
            alerts += rule.open_alerts()
    return [alert for alert in alerts if alert != run.open_alerts.get(alert.key)]


def map_to_early_incidents(alerts: Sequence[Alert], sent_ids: Collection[str]) -> dict[str, str]:
    """Return, by incident of the alert engine, that of the open early alert about the same drop.

    Complete days may show a drop in partial AUC or in a segment before they confirm the early
    alert. An incident with one of `sent_ids`, which were sent as critical, stays as it is.
    """
    critical = [alert for alert in alerts if alert.critical_since and not alert.closed]
    early_alerts = [alert for alert in critical if alert.details.early_labels]
    fixed = {a.incident for a in alerts if a.id in sent_ids or a.details.early_labels}
    return {
        alert.incident: early.incident
        for alert in critical
        if alert.kind in PERFORMANCE_KINDS and alert.incident not in fixed
        for early in early_alerts
        if may_share_rows(alert.segment, early.segment)
        and (alert.critical_since or alert.opened) >= early.onset - _ONSET_MARGIN
    }
