"""Orders alerts, and groups them by incident so that a message describes each problem once."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

from monitor.detection.priority import AlertPriority, get_alert_priority
from monitor.detection.types import PERFORMANCE_KINDS, Alert, AlertKind, CloseReason


@dataclass(frozen=True)
class AlertGroup:
    """The alerts of one incident in one message."""

    # The only alert whose numbers the message gives.
    primary: Alert
    others: list[Alert]

    @property
    def alerts(self) -> list[Alert]:
        return [self.primary, *self.others]


def sort_alerts(alerts: Sequence[Alert], related_alerts: Sequence[Alert] = ()) -> list[Alert]:
    """Return `alerts` by priority, with root causes, not overall, ahead of the other series.

    `related_alerts` are not returned, but the root causes that they name count too.
    """
    alert_ids = {alert.id for alert in alerts}
    # By series id: the severity rank of the overall drop that it accounts for, which it
    # inherits if that alert is in `alerts`, and its index among the causes of that drop.
    causes = {
        series_id: (effect.severity.rank if effect.id in alert_ids else 0, cause_index)
        for effect in (*related_alerts, *alerts)
        for cause_index, series_id in enumerate(effect.details.causes)
    }

    def get_message_priority(alert: Alert) -> AlertPriority:
        inherited_rank, cause_index = causes.get(alert.series_id, (0, len(causes)))
        return get_alert_priority(alert)._replace(
            negated_severity_rank=-max(alert.severity.rank, inherited_rank), series_rank=cause_index
        )

    return sorted(alerts, key=get_message_priority)


def group_alerts(alerts: Sequence[Alert], worsened_ids: Container[str] = ()) -> list[AlertGroup]:
    """Return a group per incident, the most urgent first."""
    incidents: dict[str, list[Alert]] = defaultdict(list)
    for alert in sort_alerts(alerts):
        incidents[alert.incident].append(alert)
    return [_build_group(members, worsened_ids) for members in incidents.values()]


def _build_group(sorted_alerts: list[Alert], worsened_ids: Container[str]) -> AlertGroup:
    cause_ids = {series_id for alert in sorted_alerts for series_id in alert.details.causes}

    def get_primary_precedence(alert: Alert) -> tuple[int, ...]:
        return (
            alert.id not in worsened_ids,
            -alert.severity.rank,
            # The primary alert's close reason is that of the group.
            alert.close_reason is CloseReason.RECOVERED,
            # A broken feature is the cause, and the drift of the scores its effect.
            alert.kind not in PERFORMANCE_KINDS and alert.feature is None,
            alert.cause_rank,
            alert.kind not in PERFORMANCE_KINDS,
            alert.series_id not in cause_ids,
            len(alert.segment),
            # A kind that is not an AlertKind comes last.
            [*AlertKind, alert.kind].index(alert.kind),
        )

    primary = min(sorted_alerts, key=get_primary_precedence)
    return AlertGroup(primary, [alert for alert in sorted_alerts if alert is not primary])
