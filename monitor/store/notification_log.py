"""The notification log: what each channel knows of each alert, and when it last got a digest."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any, Self

import sqlalchemy as sa

from monitor.detection.types import Alert, Severity
from monitor.store.alerts import SELECT_ALERTS, fetch_alerts
from monitor.store.database import Store, upsert
from monitor.store.locks import acquire_transaction_lock
from monitor.store.tables import alerts, digests, notified_alerts

# These values are hashed into lock keys and must never change: during a rolling upgrade, replicas
# of two versions would stop excluding each other, and would enqueue a message twice.
_MODEL_LOG_LOCK = "seal"
_DIGEST_LOCK = "digest"

_SELECT_ENTRIES = sa.select(notified_alerts).filter_by(channel=sa.bindparam("channel"))
_SELECT_DIGEST_TIME = sa.select(digests.c.enqueued_at).filter_by(channel=sa.bindparam("channel"))
_IS_LOGGED = alerts.c.id.in_(
    sa.select(notified_alerts.c.alert_id).where(
        notified_alerts.c.channel.in_(sa.bindparam("channels"))
    )
)
_SELECT_LOGGED_ALERTS = SELECT_ALERTS.where(_IS_LOGGED)
_SELECT_NOTIFIABLE_ALERTS = SELECT_ALERTS.where(
    alerts.c.model == sa.bindparam("model"),
    alerts.c.closed.is_(None) | alerts.c.notification_pending | _IS_LOGGED,
)


@dataclass(frozen=True)
class LogEntry:
    """An alert as a channel knows it. The field names are column names and stored JSON keys."""

    severity: Severity
    incident: str
    worsening_count: int = 0
    # False if it joined its incident without a message, or is queued for a digest.
    announced: bool = True

    @classmethod
    def from_alert(cls, alert: Alert, announced: bool = True) -> Self:
        return cls(alert.severity, alert.incident, alert.worsening_count, announced)

    def apply_to(self, alert: Alert) -> Alert:
        """Return `alert` with this entry's severity, incident and worsening count."""
        return replace(
            alert,
            severity=self.severity,
            incident=self.incident,
            worsening_count=self.worsening_count,
        )


# By alert id. None deletes the entry.
LogUpdates = dict[str, LogEntry | None]


@contextmanager
def lock_log(store: Store, model: str) -> Iterator[sa.Connection]:
    """Yield a write transaction that excludes any other that changes the log."""
    with store.write() as connection:
        acquire_transaction_lock(connection, _MODEL_LOG_LOCK, model)
        # A digest changes the entries of every model.
        acquire_transaction_lock(connection, _DIGEST_LOCK, "")
        yield connection


def get_entries(connection: sa.Connection, channel: str) -> dict[str, LogEntry]:
    """Return the channel's entries by alert id."""
    rows = connection.execute(_SELECT_ENTRIES, {"channel": channel}).mappings()
    return {row["alert_id"]: _deserialize_entry(row) for row in rows}


def update_entries(connection: sa.Connection, channel: str, updates: LogUpdates) -> None:
    rows = [
        {"channel": channel, "alert_id": alert_id, **asdict(entry)}
        for alert_id, entry in updates.items()
        if entry
    ]
    upsert(connection, notified_alerts, rows)
    if removed_ids := [{"id": alert_id} for alert_id, entry in updates.items() if not entry]:
        delete = notified_alerts.delete().filter_by(channel=channel, alert_id=sa.bindparam("id"))
        connection.execute(delete, removed_ids)


def serialize_changes(entries: Mapping[str, LogEntry], updates: LogUpdates) -> dict[str, Any]:
    """Return each entry before and after `updates`, as `revert_message` reads them."""
    return {
        alert_id: [entry and asdict(entry) for entry in (entries.get(alert_id), updated_entry)]
        for alert_id, updated_entry in updates.items()
    }


def revert_message(
    connection: sa.Connection, channel: str, message_id: str, changes: Mapping[str, Any]
) -> None:
    """Undo a refused message's `changes`, except those that a later message has superseded."""
    entries = get_entries(connection, channel)
    updates: LogUpdates = {
        alert_id: before and _deserialize_entry(before)
        for alert_id, (before, after) in changes.items()
        if entries.get(alert_id) == (after and _deserialize_entry(after))
    }
    update_entries(connection, channel, updates)
    connection.execute(digests.delete().filter_by(channel=channel, message_id=message_id))


def clear_channel(connection: sa.Connection, channel: str) -> None:
    for table in (notified_alerts, digests):
        connection.execute(table.delete().filter_by(channel=channel))


def get_last_digest_time(connection: sa.Connection, channel: str) -> datetime | None:
    enqueued_at: datetime | None = connection.scalar(_SELECT_DIGEST_TIME, {"channel": channel})
    return enqueued_at


def record_digest(connection: sa.Connection, channel: str, message_id: str, now: datetime) -> None:
    row = {"channel": channel, "enqueued_at": now, "message_id": message_id}
    upsert(connection, digests, [row])


def find_sent_critical_ids(connection: sa.Connection) -> set[str]:
    """Return the ids of the alerts that any channel knows as critical."""
    query = sa.select(notified_alerts.c.alert_id).filter_by(severity=Severity.CRITICAL)
    return set(connection.scalars(query))


def has_paged(connection: sa.Connection, incident_id: str) -> bool:
    """Return whether any channel knows the incident as critical."""
    query = sa.select(notified_alerts).filter_by(incident=incident_id, severity=Severity.CRITICAL)
    return connection.execute(query.limit(1)).first() is not None


def find_logged_alerts(connection: sa.Connection, channel: str) -> list[Alert]:
    """Return the alerts of all models for which `channel` has an entry."""
    return fetch_alerts(connection, _SELECT_LOGGED_ALERTS, channels=[channel])


def find_notifiable_alerts(
    connection: sa.Connection, model: str, channels: Collection[str]
) -> list[Alert]:
    """Return the open alerts, and the closed ones of which a channel may not have been notified."""
    return fetch_alerts(connection, _SELECT_NOTIFIABLE_ALERTS, model=model, channels=list(channels))


def clear_notification_pending(connection: sa.Connection, handled_alerts: list[Alert]) -> None:
    """Reset the `notification_pending` flag of those of `handled_alerts` that have it."""
    if parameters := [{"alert_id": a.id} for a in handled_alerts if a.notification_pending]:
        update = alerts.update().filter_by(id=sa.bindparam("alert_id"))
        connection.execute(update.values(notification_pending=False), parameters)


def _deserialize_entry(data: Mapping[Any, Any]) -> LogEntry:
    severity = Severity(data["severity"])
    return LogEntry(severity, data["incident"], data["worsening_count"], data["announced"])
