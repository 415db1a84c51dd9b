"""Manual changes to an alert, or to all the alerts of an incident: acknowledging and closing.

Each holds the model's lease, so that a concurrent run cannot overwrite it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime

import sqlalchemy as sa

from monitor.detection.types import LABEL_FREE_KINDS, Alert, CloseReason, Comment
from monitor.store.alerts import find_alerts_by_id, save_alerts
from monitor.store.database import Store
from monitor.store.days import get_latest_day
from monitor.store.models import acquire_lease
from monitor.store.versions import list_versions


@dataclass(frozen=True)
class TriageRequest:
    model: str
    # An alert's id or an incident's.
    target_id: str
    now: datetime
    note: str | None = None


@dataclass(frozen=True)
class TriageResult:
    # The target's open alerts after the change or, if none was open, its closed ones.
    alerts: list[Alert]
    was_open: bool


def acknowledge_alerts(store: Store, request: TriageRequest) -> TriageResult:
    """Acknowledge the target's open alerts. One that is already acknowledged keeps its time."""

    def acknowledge_alert(connection: sa.Connection, alert: Alert) -> Alert:
        return replace(alert, acknowledged=alert.acknowledged or request.now)

    return _update_alerts(store, request, "ack", acknowledge_alert)


def close_alerts_manually(store: Store, request: TriageRequest) -> TriageResult:
    """Close the target's open alerts as of the latest evaluated day."""

    def close_alert(connection: sa.Connection, alert: Alert) -> Alert:
        needs_labels = alert.is_from_engine and alert.kind not in LABEL_FREE_KINDS
        day = get_latest_day(connection, alert.model_key, skip_early=needs_labels)
        if alert.model_version is None and not needs_labels:
            last_days = (version.last_day for version in list_versions(connection, alert.model))
            day = max(filter(None, (day, *last_days)), default=None)
        day = day or alert.opened
        return alert.close(day, CloseReason.CLOSED)

    return _update_alerts(store, request, "close", close_alert)


def _update_alerts(
    store: Store,
    request: TriageRequest,
    action: str,
    update_alert: Callable[[sa.Connection, Alert], Alert],
) -> TriageResult:
    """Apply `update_alert` to the open alerts. The note is stored even if none is open."""
    comments = (Comment(request.now, action, request.note),) if request.note else ()
    with acquire_lease(store, request.model) as lease, lease.write() as connection:
        stored_alerts = find_alerts_by_id(connection, request.target_id, request.model)
        updated_alerts = [
            update_alert(connection, alert) for alert in stored_alerts if not alert.closed
        ]
        alerts = [
            replace(alert, comments=alert.comments + comments)
            for alert in updated_alerts or stored_alerts
        ]
        save_alerts(connection, alerts)
    return TriageResult(alerts, was_open=bool(updated_alerts))
