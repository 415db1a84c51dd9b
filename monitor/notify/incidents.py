"""Compares incidents with a channel's log, for pagers and chat, which get a message per incident.

An incident's alerts stay in the log until it ends, so that their close reasons decide its own.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from monitor.detection.types import Alert, Severity
from monitor.notify.routing import AlertChanges, Route, find_max_severity
from monitor.store.notification_log import LogEntry, LogUpdates


class IncidentEvent(Enum):
    UNCHANGED = auto()
    # It reached the channel's severity, escalated or worsened.
    FIRING = auto()
    ENDED = auto()
    # It ended before any message announced it.
    MISSED = auto()
    # Its warning now belongs to another incident, and none of its other alerts is open.
    MERGED = auto()


@dataclass
class Incident:
    """One incident on one channel."""

    id: str
    route: Route
    entries: Mapping[str, LogEntry]
    # The open alerts that the route accepts, and the logged ones as the channel knows them.
    members: list[Alert] = field(default_factory=list)
    # The alerts that a message named under this id. Some may have left the incident since.
    announced_alerts: list[Alert] = field(default_factory=list)

    @property
    def open_alerts(self) -> list[Alert]:
        return [alert for alert in self.members if not alert.closed]

    @property
    def routed_alerts(self) -> list[Alert]:
        return list(filter(self.route.accepts, self.open_alerts))

    @property
    def announced_severity(self) -> Severity:
        return find_max_severity(self.announced_alerts)

    @property
    def is_acknowledged(self) -> bool:
        return any(alert.acknowledged for alert in self.members)

    def detect_event(self) -> IncidentEvent:
        if self.open_alerts:
            severity = find_max_severity(self.routed_alerts)
            has_escalated = severity.rank > self.announced_severity.rank or self._has_relapsed()
            is_firing = has_escalated or self._find_worsened_ids()
            return IncidentEvent.FIRING if is_firing else IncidentEvent.UNCHANGED
        if not self.announced_alerts:
            return IncidentEvent.MISSED
        is_merged = self.announced_severity is Severity.WARNING and self._list_departed_alerts()
        return IncidentEvent.MERGED if is_merged else IncidentEvent.ENDED

    def build_changes(self) -> AlertChanges:
        """Return the content and log updates of the message about this incident's event."""
        event, changes = self.detect_event(), AlertChanges()
        if event is IncidentEvent.UNCHANGED:
            changes.unchanged = self.open_alerts if self.announced_alerts else []
        elif event is IncidentEvent.FIRING:
            changes.firing, changes.worsened_ids = self.routed_alerts, self._find_worsened_ids()
            if self._has_relapsed():
                changes.log_updates |= {alert.id: None for alert in self.members if alert.closed}
            changes.log_updates |= {a.id: LogEntry.from_alert(a) for a in changes.firing}
        else:
            changes.log_updates = {alert.id: None for alert in self.members}
            if event is IncidentEvent.ENDED:
                changes.resolved = list(self.members)
            elif event is IncidentEvent.MISSED:
                changes.opened_and_closed = list(self.members)
        return changes

    def build_silent_updates(self) -> LogUpdates:
        """Return the log updates that apply if no message is sent about this incident."""
        # The channel still knows the incident after the last alert that was sent to it has left.
        is_inherited = 0 < len(self.announced_alerts) == len(self._list_departed_alerts())
        announced_rank = self.announced_severity.rank
        updates: LogUpdates = {}
        for alert in self.members:
            entry = self.entries.get(alert.id)
            updated_entry = LogEntry.from_alert(alert, announced=is_inherited)
            if alert.closed and alert.severity.rank < announced_rank:
                updates[alert.id] = None
            elif not entry or replace(entry, announced=False) != updated_entry:
                updates[alert.id] = updated_entry
        return updates

    def _list_departed_alerts(self) -> list[Alert]:
        member_ids = {alert.id for alert in self.members}
        return [alert for alert in self.announced_alerts if alert.id not in member_ids]

    def _find_worsened_ids(self) -> set[str]:
        if self.announced_severity is not Severity.CRITICAL:
            return set()
        return {
            alert.id
            for alert in self.routed_alerts
            if alert.worsening_count > getattr(self.entries.get(alert.id), "worsening_count", 0)
        }

    def _has_relapsed(self) -> bool:
        """Return whether an alert turned critical after all logged critical ones had closed."""
        start_days = [
            alert.critical_since or alert.opened
            for alert in self.routed_alerts
            if alert.severity is Severity.CRITICAL
        ]
        end_days = [
            alert.closed
            for alert in self.members
            if (entry := self.entries.get(alert.id)) and entry.severity is Severity.CRITICAL
        ]
        start_day = min(start_days, default=None)
        return bool(end_days) and all(start_day and day and day < start_day for day in end_days)


def list_incidents(
    route: Route, alerts: Sequence[Alert], entries: Mapping[str, LogEntry]
) -> list[Incident]:
    """Return the incidents that the channel knows, or that have an open alert that it accepts."""
    members, announced = defaultdict(list), defaultdict(list)
    for alert in alerts:
        entry = entries.get(alert.id)
        if not alert.closed and route.accepts(alert):
            members[alert.incident].append(alert)
        elif entry:
            # No silence or filter suppresses the end of an incident, or it would fire forever.
            members[entry.incident].append(entry.apply_to(alert))
        if entry and entry.announced:
            announced[entry.incident].append(entry.apply_to(alert))
    return [
        Incident(incident_id, route, entries, members[incident_id], announced[incident_id])
        for incident_id in members | announced
    ]
