"""Merges the alerts from the engine into the stored ones, which may already have been sent."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import date, timedelta

from monitor.detection.alert_state import ALERT_ID_LENGTH, compute_incident_id
from monitor.detection.columns import AlertMetric
from monitor.detection.types import Alert, AlertKey, CloseReason, Severity
from monitor.segments import compute_digest

# Recomputed days can move one worsening by this much. A later date is another worsening.
_MAX_WORSENING_SHIFT = timedelta(days=2)
_MIN_REPLAYED_WORSENING = 0.05
# A change that grows by this much between two runs is much worse, even if the engine has not
# marked it, as when the rows of the day that opened the alert are replaced.
_MIN_AUC_JUMP, _MIN_OTHER_JUMP = 0.2, 0.5


def reconcile_alerts(
    stored_alerts: Sequence[Alert],
    detected_alerts: Sequence[Alert],
    last_day: date,
    review_alert: Callable[[Alert], CloseReason | None],
) -> list[Alert]:
    """Return the alerts to save, given what the engine detected up to `last_day`.

    A stored alert keeps its id, and once critical its incident, unless a worsening splits it off.
    Its severity never falls, and once closed it stays closed. An open one that was not detected
    stays open, unless `review_alert` gives a reason to close it.
    """
    pairs, new_alerts, undetected_alerts = _match_alerts(stored_alerts, detected_alerts)
    open_pairs = []
    for stored, detected in pairs:
        if detected.closed and detected.severity.rank < stored.severity.rank:
            # A warning's few passing days are no evidence that a critical problem is over.
            undetected_alerts.append(stored)
        elif not stored.closed:
            open_pairs.append((stored, detected))
    split_ids = {
        detected.incident for stored, detected in open_pairs if _is_split(stored, detected)
    }
    open_pairs = [
        (replace(stored, incident=new.incident) if new.incident in split_ids else stored, new)
        for stored, new in open_pairs
    ]
    incident_ids = _map_incident_ids(open_pairs)
    acknowledgements = {
        alert.incident: alert.acknowledged
        for alert in stored_alerts
        if not alert.closed and alert.severity is Severity.CRITICAL
    }
    changed_alerts = [
        _merge_alert(stored, detected, incident_ids.get(detected.incident, detected.incident))
        for stored, detected in open_pairs
    ]
    for alert in undetected_alerts:
        if not alert.closed and (reason := review_alert(alert)):
            changed_alerts.append(alert.close(last_day, reason))
    used_ids = {alert.id for alert in stored_alerts}
    open_alerts = {alert.key: alert for alert in stored_alerts if not alert.closed}
    for alert in new_alerts:
        if alert.closed and (known := open_alerts.get(alert.key)) and _has_covered(known, alert):
            alert = replace(alert, notification_pending=False)
        incident = incident_ids.get(alert.incident, alert.incident)
        alert = replace(assign_unused_id(alert, used_ids), incident=incident)
        changed_alerts.append(replace(alert, acknowledged=acknowledgements.get(incident)))
        used_ids.add(alert.id)
    return changed_alerts


def assign_unused_id(alert: Alert, used_ids: Collection[str]) -> Alert:
    """Return `alert`, with a new id and incident if its id is in `used_ids`."""
    while alert.id in used_ids:
        alert_id = compute_digest(alert.id)[:ALERT_ID_LENGTH]
        alert = replace(alert, id=alert_id, incident=compute_incident_id(alert_id, alert.opened))
    return alert


def _match_alerts(
    stored_alerts: Sequence[Alert], detected_alerts: Sequence[Alert]
) -> tuple[list[tuple[Alert, Alert]], list[Alert], list[Alert]]:
    """Return the (stored, detected) pairs, the other detected alerts and the other stored ones.

    Recomputing a day can move an alert's opening day, and with it the id that the engine
    derives, so an alert that matches none exactly continues a stored one that it overlaps.
    """
    unmatched: dict[AlertKey, list[Alert]] = defaultdict(list)
    for alert in sorted(stored_alerts, key=lambda alert: alert.closed or date.max, reverse=True):
        unmatched[alert.key].append(alert)
    pairs, new_alerts = [], list(detected_alerts)
    for is_match in (_is_still_open, _has_same_opening_day, _is_overlapping):
        candidates, new_alerts = new_alerts, []
        for detected in candidates:
            matches = (alert for alert in unmatched[detected.key] if is_match(alert, detected))
            if stored := next(matches, None):
                unmatched[detected.key].remove(stored)
                pairs.append((stored, detected))
            else:
                new_alerts.append(detected)
    return pairs, new_alerts, [alert for alerts in unmatched.values() for alert in alerts]


def _map_incident_ids(pairs: Sequence[tuple[Alert, Alert]]) -> dict[str, str]:
    """Return the stored incident of each detected one, going by its oldest critical alert."""
    incident_ids: dict[str, str] = {}
    for stored, detected in sorted(pairs, key=lambda pair: pair[0].critical_since or date.max):
        # A warning that turns critical may be leaving its incident.
        if stored.severity.rank >= detected.severity.rank:
            incident_ids.setdefault(detected.incident, stored.incident)
    return incident_ids


def _merge_alert(stored: Alert, detected: Alert, incident: str) -> Alert:
    has_worsened = _has_new_worsening(stored, detected)
    worsened_on = detected.worsened_on if has_worsened else stored.worsened_on
    worsened_on = worsened_on or detected.worsened_on
    if not has_worsened and not detected.closed and _has_unmarked_worsening(stored, detected):
        has_worsened, worsened_on = True, date.fromisoformat(detected.details.day)
    has_escalated = detected.severity.rank > stored.severity.rank
    is_downgraded = detected.severity.rank < stored.severity.rank
    return replace(
        stored if is_downgraded else detected,
        id=stored.id,
        incident=stored.incident if stored.severity is Severity.CRITICAL else incident,
        worsened_on=worsened_on,
        worsening_count=(
            max(stored.worsening_count + 1, detected.worsening_count)
            if has_worsened
            else stored.worsening_count
        ),
        acknowledged=None if has_worsened or has_escalated else stored.acknowledged,
        comments=stored.comments,
        finding=stored.finding,
    )


def _has_new_worsening(stored: Alert, detected: Alert) -> bool:
    """Return whether the engine has marked a worsening that `stored` does not reflect."""
    day, before, after = detected.worsened_on, stored.details, detected.details
    if not day or day == stored.worsened_on:
        return False
    if str(day) <= before.day and before.metric == after.metric and before.change and after.change:
        # A replay has marked a day that `stored` describes, so only changed rows count.
        return before.change - after.change >= _MIN_REPLAYED_WORSENING
    is_later = bool(stored.worsened_on and day > stored.worsened_on + _MAX_WORSENING_SHIFT)
    return is_later or detected.worsening_count > stored.worsening_count


def _is_split(stored: Alert, detected: Alert) -> bool:
    """Return whether a new worsening has moved the alert to an incident of its own."""
    if not detected.worsened_on or not _has_new_worsening(stored, detected):
        return False
    return detected.incident == compute_incident_id(detected.id, detected.worsened_on)


def _has_unmarked_worsening(stored: Alert, detected: Alert) -> bool:
    """Return whether `detected` is far worse than `stored`, whose numbers a replay never sees."""
    before, after = stored.details, detected.details
    if not stored.critical_since or not detected.critical_since:
        return False
    if before.change is not None and after.change is not None and before.metric == after.metric:
        limit = _MIN_AUC_JUMP if before.metric == AlertMetric.AUC else _MIN_OTHER_JUMP
        return before.change - after.change >= limit
    # One day's AUC is noisy, so it counts only where the engine has not compared the two days.
    is_replaced = after.day <= before.day or str(detected.critical_since) > before.day
    if not is_replaced or before.auc is None or after.auc is None:
        return False
    return before.auc - after.auc >= _MIN_AUC_JUMP


def _is_still_open(stored: Alert, detected: Alert) -> bool:
    """Return whether both are open, and `stored` has fired since `detected` opened."""
    return not stored.closed and not detected.closed and str(detected.opened) <= stored.details.day


def _has_covered(stored: Alert, detected: Alert) -> bool:
    """Return whether `stored` was already firing, as severely, when `detected` opened."""
    is_within = str(stored.opened) <= str(detected.opened) <= stored.details.day
    return is_within and stored.severity.rank >= detected.severity.rank


def _has_same_opening_day(stored: Alert, detected: Alert) -> bool:
    would_reopen = stored.closed and not detected.closed
    return stored.opened == detected.opened and not would_reopen


def _is_overlapping(stored: Alert, detected: Alert) -> bool:
    if not detected.closed:
        return not stored.closed
    return stored.opened <= detected.closed and detected.opened <= (stored.closed or date.max)
