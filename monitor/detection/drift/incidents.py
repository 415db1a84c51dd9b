"""Merges detected drift alerts into the stored ones, and joins them to the AUC drops they cause."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import date, timedelta

from monitor.detection.drift.detector import get_alert_topic
from monitor.detection.drift.monitors import Topic
from monitor.detection.reconciliation import reconcile_alerts
from monitor.detection.types import DRIFT_KINDS, PERFORMANCE_KINDS, Alert, CloseReason, Severity
from monitor.segments import may_share_rows

# The estimated onset of a drop may be this much earlier than the drift that has caused it.
_ONSET_TOLERANCE = timedelta(days=2)


def reconcile_drift_alerts(
    stored_alerts: Iterable[Alert],
    detected_alerts: Iterable[Alert],
    last_day: date,
    review_alert: Callable[[Alert], CloseReason | None],
) -> list[Alert]:
    """Return the alerts to save. A stored one keeps its incident, which may be an AUC drop's."""
    stored, detected = _group_by_topic(stored_alerts), _group_by_topic(detected_alerts)
    by_id = {alert.id: alert for alerts in stored.values() for alert in alerts}
    merged = [
        alert
        for topic in stored | detected
        for alert in reconcile_alerts(stored[topic], detected[topic], last_day, review_alert)
    ]
    incidents = {
        alert.incident: by_id[alert.id].incident
        for alerts in detected.values()
        for alert in alerts
        if alert.id in by_id
    }
    changed = []
    for alert in merged:
        known = by_id.get(alert.id)
        incident = known.incident if known else incidents.get(alert.incident, alert.incident)
        if (alert := replace(alert, incident=incident)) != known:
            changed.append(alert)
    return changed


def _group_by_topic(alerts: Iterable[Alert]) -> dict[Topic, list[Alert]]:
    groups = defaultdict(list)
    for alert in alerts:
        groups[get_alert_topic(alert)].append(alert)
    return groups


def link_incidents(
    alerts: Sequence[Alert], label_delay: timedelta, keep_drop_ids: bool = False
) -> list[Alert]:
    """Return those of `alerts` that move, so that drift and its AUC drop share an incident.

    The incident that turned critical first keeps its id, since a pager holds it. With
    `keep_drop_ids`, the drop's incident always does.
    """
    incidents: dict[str, list[Alert]] = defaultdict(list)
    for alert in sorted(alerts, key=lambda alert: (alert.opened, alert.id)):
        incidents[alert.incident].append(alert)
    moved: dict[str, Alert] = {}
    drop_ids = [id_ for id_, members in incidents.items() if _select_drops(members)]
    # A critical drop comes first, and each drift incident takes in no more than one such.
    drop_ids.sort(key=lambda id_: _find_paging_day(incidents[id_], label_delay))
    for drift_id in [id_ for id_, members in incidents.items() if _select_drift(members)]:
        for drop_id in drop_ids:
            if drop_id == drift_id or not {drift_id, drop_id} <= incidents.keys():
                continue
            first, second = incidents[drift_id], incidents[drop_id]
            link_days = (
                _find_link_day(drift, drop, label_delay)
                for drift in _select_drift(first)
                for drop in _select_drops(second)
            )
            if not (link_day := min(filter(None, link_days), default=None)):
                continue
            drift_paged, drop_paged = (_find_paging_day(m, label_delay) for m in (first, second))
            if _select_drops(first) and (
                drop_paged == date.max
                or _find_paging_day(_select_drops(first), label_delay) < date.max
            ):
                # The alert engine has found these two drops to have different causes.
                continue
            if max(drift_paged, drop_paged) < link_day:
                continue
            is_drift_first = drift_paged < drop_paged and not keep_drop_ids
            source, target = (drop_id, drift_id) if is_drift_first else (drift_id, drop_id)
            members = [replace(alert, incident=target) for alert in incidents.pop(source)]
            incidents[target] += members
            moved |= {alert.id: alert for alert in members}
    return list(moved.values())


def _select_drift(alerts: Iterable[Alert]) -> list[Alert]:
    return [alert for alert in alerts if alert.kind in DRIFT_KINDS]


def _select_drops(alerts: Iterable[Alert]) -> list[Alert]:
    return [alert for alert in alerts if alert.kind in PERFORMANCE_KINDS]


def _get_delay(alert: Alert, label_delay: timedelta) -> timedelta:
    """Return how much later than drift of the same day `alert` becomes known."""
    waits = alert.kind in PERFORMANCE_KINDS and not alert.details.early_labels
    return timedelta(days=label_delay.days if waits else 0)


def _find_paging_day(alerts: Iterable[Alert], label_delay: timedelta) -> date:
    """Return the last day of the run in which the first of `alerts` turned critical."""
    return min(
        (
            (alert.critical_since or alert.opened) + _get_delay(alert, label_delay)
            for alert in alerts
            if alert.severity is Severity.CRITICAL
        ),
        default=date.max,
    )


def _find_link_day(drift: Alert, drop: Alert, label_delay: timedelta) -> date | None:
    """Return the last day of the first run that knows both, if they concern the same rows."""
    is_same_version = drift.model_version in (None, drop.model_version)
    if not is_same_version or not may_share_rows(drift.segment, drop.segment):
        return None
    delay = _get_delay(drop, label_delay)
    drift_end = drift.closed or date.max
    starts_in_drift = any(
        drift.opened - _ONSET_TOLERANCE <= day < drift_end for day in (drop.onset, drop.opened)
    )
    # With late labels, an open drop describes older days, and says nothing about new drift.
    covers_drift = delay <= _ONSET_TOLERANCE and drop.opened <= drift.opened
    if (starts_in_drift or covers_drift) and drift.opened < (drop.closed or date.max):
        return max(drift.opened, drop.opened + delay)
    return None
