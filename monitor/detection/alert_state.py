"""The state that alert rules carry from one day to the next, and its transitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from monitor.detection.types import Alert, AlertDetails, AlertKey, AlertKind, CloseReason, Severity
from monitor.segments import Series, compute_digest, split_model_key

ALERT_ID_LENGTH = 16
_INCIDENT_ID_LENGTH = 12
# In the key of a history reset date, this kind resets every series and metric.
ALL_SERIES = "all_series"


@dataclass(frozen=True)
class AlertState:
    """An open alert, with what the rules need in order to close it."""

    alert: Alert
    # The last day on which the series had rows.
    last_seen: date
    # What holds the alert open, such as a floor and a window test, each with its rule's numbers.
    conditions: Mapping[str, Sequence[float]] = field(default_factory=dict)
    # The estimated first day of the change, once the window test has fired.
    onset: date | None = None
    # By flat metric name, the series' drop when it turned critical or last worsened.
    reported_drops: Mapping[str, float] = field(default_factory=dict)


@dataclass
class DetectorState:
    """The state after a day, without its metrics. Stored as a checkpoint."""

    open_alerts: dict[AlertKey, AlertState] = field(default_factory=dict)
    # The day on which a critical alert closed. Later windows leave out the days up to it.
    history_reset_dates: dict[AlertKey, date] = field(default_factory=dict)
    # Any rule may keep numbers here, under names of its own.
    counters: dict[str, float] = field(default_factory=dict)


class AlertTracker:
    """Opens, updates and closes one model's alerts on behalf of the rules."""

    def __init__(
        self, state: DetectorState, series: Mapping[int, Series], baseline_version: int | None
    ) -> None:
        self.state = state
        # Those that this tracker has closed, in order.
        self.closed_alerts: list[Alert] = []
        self._series, self._baseline_version = series, baseline_version
        self._clear_reasons: dict[AlertKey, CloseReason] = {}

    def get_state(self, key: AlertKey) -> AlertState | None:
        return self.state.open_alerts.get(key)

    def list_open_states(self, *kinds: str) -> list[AlertState]:
        """Return the open alerts of `kinds`, or of every kind if none is given, in key order."""
        states = self.state.open_alerts
        return [states[key] for key in sorted(states) if not kinds or key[1] in kinds]

    def fire_alert(
        self, key: AlertKey, severity: Severity, day: date, details: AlertDetails
    ) -> AlertState:
        """Open or continue the alert for `key`. A lower severity changes neither it nor details."""
        if state := self.get_state(key):
            alert = state.alert
            if severity.rank >= alert.severity.rank:
                since = alert.critical_since or (day if severity is Severity.CRITICAL else None)
                alert = replace(alert, severity=severity, details=details, critical_since=since)
            return self.update_state(key, alert=alert, last_seen=day)
        series = self._series[key[0]]
        alert = create_alert(series, self._baseline_version, key[1], severity, day, details)
        self.state.open_alerts[key] = AlertState(alert, last_seen=day)
        return self.state.open_alerts[key]

    def update_state(self, key: AlertKey, **changes: Any) -> AlertState:
        self.state.open_alerts[key] = replace(self.state.open_alerts[key], **changes)
        return self.state.open_alerts[key]

    def update_alert(self, key: AlertKey, **changes: Any) -> AlertState:
        return self.update_state(key, alert=replace(self.state.open_alerts[key].alert, **changes))

    def set_condition(self, key: AlertKey, name: str, values: Sequence[float]) -> None:
        self.update_state(key, conditions={**self.state.open_alerts[key].conditions, name: values})

    def clear_condition(self, key: AlertKey, name: str, reason: CloseReason) -> None:
        """Remove a condition. The alert closes for `reason` if it ends the day without any."""
        conditions = dict(self.state.open_alerts[key].conditions)
        del conditions[name]
        self.update_state(key, conditions=conditions)
        self._clear_reasons[key] = reason

    def close_cleared_alerts(self, day: date) -> None:
        for key, reason in self._clear_reasons.items():
            if (state := self.get_state(key)) and not state.conditions:
                self.close_alert(key, day, reason)
        self._clear_reasons.clear()

    def close_alert(self, key: AlertKey, day: date, reason: CloseReason) -> None:
        """Close the alert for `key`, if one is open."""
        if state := self.state.open_alerts.pop(key, None):
            self.closed_alerts.append(state.alert.close(day, reason))
            if state.onset:
                self.reset_history(state.alert, day)

    def reset_history(self, alert: Alert, day: date) -> None:
        """Leave the days up to `day` out of later windows, so they cannot fire `alert` again."""
        self.state.history_reset_dates[alert.key] = day
        if alert.segment or alert.class_name or alert.kind != AlertKind.AUC:
            return
        others = [state.alert for state in self.state.open_alerts.values()]
        others += [closed for closed in self.closed_alerts if closed.closed == day]
        segment_ids = {
            other.series_id
            for other in others
            if other.segment and other.critical_since and other.incident == alert.incident
        }
        # After a drop in many segments, the small ones would go on turning critical over its days.
        if len(segment_ids) > 1:
            self.state.history_reset_dates[alert.series_id, ALL_SERIES] = day

    def list_alerts(self) -> list[Alert]:
        """Return the alerts that this tracker has closed, then the open ones."""
        return [*self.closed_alerts, *(state.alert for state in self.list_open_states())]


def create_alert(
    series: Series,
    baseline_version: int | None,
    kind: str,
    severity: Severity,
    opened: date,
    details: AlertDetails,
) -> Alert:
    """Return a new alert in an incident of its own. A replay creates the same ids."""
    digest = compute_digest(series.model, baseline_version, series.id, kind, opened)
    model, model_version = split_model_key(series.model)
    return Alert(
        id=digest[:ALERT_ID_LENGTH],
        model=model,
        model_version=model_version,
        series_id=series.id,
        segment=series.segment,
        class_name=series.class_name,
        baseline_version=baseline_version,
        kind=kind,
        severity=severity,
        opened=opened,
        details=details,
        incident=compute_incident_id(digest[:ALERT_ID_LENGTH], opened),
        critical_since=opened if severity is Severity.CRITICAL else None,
    )


def compute_incident_id(alert_id: str, day: date) -> str:
    """Return the id of the incident that an alert starts on `day`."""
    return compute_digest("incident", alert_id, day)[:_INCIDENT_ID_LENGTH]
