"""Turns the changes in a model's alerts into outbox messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from uuid import uuid4

from sqlalchemy import Connection

from monitor.config.settings import Settings
from monitor.detection.types import PERFORMANCE_KINDS, Alert, Severity
from monitor.notify import digest
from monitor.notify.channels import create_notifier
from monitor.notify.formatting import build_merge_outline, build_outline
from monitor.notify.grouping import sort_alerts
from monitor.notify.incidents import IncidentEvent, list_incidents
from monitor.notify.message import (
    RESOLVE,
    Json,
    MessageOutline,
    build_alert_payload,
    serialize_outline,
)
from monitor.notify.routing import (
    AlertChanges,
    Route,
    find_max_severity,
    select_alert_changes,
    should_send_message,
)
from monitor.store import notification_log, notifications
from monitor.store.alerts import find_closed_drift_alerts
from monitor.store.database import Store
from monitor.store.notification_log import LogUpdates
from monitor.store.silences import find_active_silences

# Within the limits of the chat services whose incoming webhooks display `text`.
_MAX_TEXT_LENGTH = 4000


@dataclass(frozen=True)
class EnqueuedMessage:
    channel: str
    payload: Json
    outline: MessageOutline
    # The highest among the alerts that it describes.
    severity: Severity


def enqueue_notifications(
    store: Store, settings: Settings, model_name: str, now: datetime
) -> list[EnqueuedMessage]:
    """Write the model's new messages, and any digest that is due, to the outbox, and return them.

    The same transaction updates the notification log, so a crash loses or repeats no message.
    """
    messages, tags_by_model = [], settings.tags_by_model
    with notification_log.lock_log(store, model_name) as connection:
        channel_names = [channel.name for channel in settings.notify]
        alerts = notification_log.find_notifiable_alerts(connection, model_name, channel_names)
        silences = find_active_silences(connection, now)
        for channel in settings.notify:
            route = Route(channel, create_notifier(channel), silences, tags_by_model)
            writer = _OutboxWriter(connection, route, model_name, settings.link_base, now)
            if route.notifier.is_pager:
                writer.enqueue_pages(alerts)
            elif route.notifier.sends_digests:
                writer.enqueue_chat_messages(alerts)
            else:
                writer.enqueue_alert_changes(alerts)
            messages += writer.messages
        notification_log.clear_notification_pending(connection, alerts)
    return messages


class _OutboxWriter:
    """Writes one run's messages to one channel, with their log updates."""

    def __init__(
        self, connection: Connection, route: Route, model: str, link_base: str, now: datetime
    ) -> None:
        self.messages: list[EnqueuedMessage] = []
        self._connection, self._route, self._channel_name = connection, route, route.channel.name
        self._model, self._link_base, self._now = model, link_base, now
        # What a refusal restores. The updates of this run's messages do not change it.
        self._entries = notification_log.get_entries(connection, self._channel_name)

    def enqueue_alert_changes(self, alerts: Sequence[Alert]) -> None:
        changes = select_alert_changes(self._route, alerts, self._entries)
        if should_send_message(changes, self._route):
            self._insert_message(changes, self._model)

    def enqueue_pages(self, alerts: Sequence[Alert]) -> None:
        """Enqueue one message per pager request, so that a retry repeats no other request."""
        incidents = list_incidents(self._route, alerts, self._entries)
        incidents.sort(key=lambda incident: -find_max_severity(incident.routed_alerts).rank)
        updates = LogUpdates()
        for incident in incidents:
            event, changes = incident.detect_event(), incident.build_changes()
            if event is IncidentEvent.UNCHANGED:
                changes.log_updates = incident.build_silent_updates()
            updates |= changes.log_updates
            if event in (IncidentEvent.UNCHANGED, IncidentEvent.MISSED):
                continue
            # A pager ignores a trigger for a key that is open, above all an acknowledged one.
            actions = [RESOLVE] if incident.announced_alerts else []
            if event is IncidentEvent.FIRING:
                actions.append(find_max_severity(changes.firing))
            if event is IncidentEvent.MERGED:
                outline = build_merge_outline(self._model, incident.id, self._link_base)
                changes.log_updates |= {a.id: updates.get(a.id) for a in incident.announced_alerts}
            else:
                outline = self._build_outline(changes)
            for action in actions:
                page = replace(outline, pager_events=[(incident.id, action)])
                self._insert_message(changes, self._model, page)
        notification_log.update_entries(self._connection, self._channel_name, updates)

    def enqueue_chat_messages(self, alerts: Sequence[Alert]) -> None:
        connection, route, name = self._connection, self._route, self._channel_name
        last_digest_time = notification_log.get_last_digest_time(connection, name)
        changes, silent_updates = digest.plan_model_message(
            route, alerts, self._entries, has_had_digest=bool(last_digest_time)
        )
        notification_log.update_entries(connection, name, silent_updates)
        self._entries = notification_log.get_entries(connection, name)
        warnings = None
        if digest.is_digest_due(connection, route.channel, last_digest_time, self._now):
            updated_entries = self._entries | (changes.log_updates if changes else {})
            entries = {id_: entry for id_, entry in updated_entries.items() if entry}
            warnings = digest.plan_digest(connection, route, entries)
        is_one_model = bool(warnings and {a.model for a in warnings.alerts} == {self._model})
        if changes and warnings and is_one_model:
            changes.extend(replace(warnings, unchanged=[]))
        if changes:
            self._insert_message(changes, self._model)
        if warnings and not (changes and is_one_model):
            # A queue of its own keeps a failing digest from blocking the model's later messages.
            queue = notifications.DIGEST_QUEUE if route.channel.digest else self._model
            self._insert_message(warnings, queue)
        if warnings:
            notification_log.record_digest(
                connection, name, self.messages[-1].payload["id"], self._now
            )

    def _build_outline(self, changes: AlertChanges) -> MessageOutline:
        incidents = {alert.incident for alert in changes.firing if alert.kind in PERFORMANCE_KINDS}
        closed_drift = find_closed_drift_alerts(self._connection, incidents) if incidents else []
        return build_outline(changes, self._link_base, closed_drift)

    def _insert_message(
        self, changes: AlertChanges, queue: str, outline: MessageOutline | None = None
    ) -> None:
        outline = outline or self._build_outline(changes)
        heading = f"{outline.title}\n\n"
        models = {alert.model for alert in changes.alerts} or {self._model}
        model = models.pop() if len(models) == 1 else None
        payload = {
            "id": str(uuid4()),
            "model": model,
            "tags": dict(self._route.tags_by_model.get(model or "", {})),
            "text": heading + outline.render_body(_MAX_TEXT_LENGTH - len(heading)),
            "alerts": self._build_alert_payloads(changes),
        }
        notifications.insert_message(
            self._connection,
            self._channel_name,
            queue,
            notifications.MessageContent(
                payload,
                serialize_outline(outline),
                notification_log.serialize_changes(self._entries, changes.log_updates),
            ),
            self._now,
        )
        notification_log.update_entries(self._connection, self._channel_name, changes.log_updates)
        severity = find_max_severity(changes.alerts)
        self.messages.append(EnqueuedMessage(self._channel_name, payload, outline, severity))

    def _build_alert_payloads(self, changes: AlertChanges) -> list[Json]:
        firing_payloads = [
            build_alert_payload(
                alert,
                self._link_base,
                self._entries.get(alert.id),
                worsened=alert.id in changes.worsened_ids,
            )
            for alert in sort_alerts(changes.firing, related_alerts=changes.unchanged)
        ]
        resolved = sort_alerts(changes.resolved)
        return firing_payloads + [build_alert_payload(alert, self._link_base) for alert in resolved]
