"""Alerts grouped by incident, as every page shows them."""

from collections.abc import Sequence
from datetime import date, datetime
from operator import itemgetter
from typing import TypedDict

from monitor.detection.types import Severity
from monitor.store.alert_summaries import (
    AlertFilter,
    find_top_alerts,
    find_top_alerts_per_incident,
    summarize_incidents,
)
from monitor.web.views import ViewContext
from monitor.web.views.alerts import (
    AlertCounts,
    AlertView,
    CommentView,
    build_alert_views,
    filter_later_time,
)


class IncidentView(TypedDict):
    id: str
    severity: Severity
    opened: date
    critical_since: date | None
    worsened_on: date | None
    closed: date | None
    acknowledged: datetime | None
    # Those of `alerts`, oldest first. A note on a whole incident is listed once.
    comments: list[CommentView]
    # Both count the whole incident, of which `alerts` may be a part.
    alert_count: int
    open_alert_count: int
    alerts: list[AlertView]


class TopAlerts(TypedDict):
    # The alerts of highest priority.
    alerts: list[AlertView]
    # As many alerts, but selected so that more incidents have one.
    incidents: list[IncidentView]


def build_top_alerts(
    context: ViewContext, alert_filter: AlertFilter, counts: AlertCounts, max_alert_count: int
) -> TopAlerts:
    """Return up to `max_alert_count` of the alerts of `alert_filter`, which `counts` counts."""
    connection, past_day = context.connection, alert_filter.open_on
    alert_count = counts["critical"] + counts["warning"]
    alerts = find_top_alerts(connection, alert_filter, max_alert_count) if alert_count else []
    views = incident_views = build_alert_views(context, alerts, past_day)
    if alert_count > max_alert_count:
        incident_alerts = find_top_alerts_per_incident(connection, alert_filter, max_alert_count)
        if incident_alerts != alerts:
            incident_views = build_alert_views(context, incident_alerts, past_day)
    incidents = group_by_incident(context, alert_filter.model, incident_views, past_day)
    return {"alerts": views, "incidents": incidents}


def group_by_incident(
    context: ViewContext, model: str, alerts: Sequence[AlertView], past_day: date | None = None
) -> list[IncidentView]:
    """Return the incidents of `alerts` as of `past_day`, in the order of their first alerts."""
    members: dict[str, list[AlertView]] = {}
    for alert in alerts:
        members.setdefault(alert["incident"], []).append(alert)
    if not members:
        return []
    alert_filter = AlertFilter(model, past_day, incident_ids=list(members))
    summaries = {item.id: item for item in summarize_incidents(context.connection, alert_filter)}
    return [
        {
            "id": summary.id,
            "severity": summary.severity,
            "opened": summary.opened,
            "critical_since": summary.critical_since,
            "worsened_on": summary.worsened_on,
            "closed": summary.closed,
            "acknowledged": filter_later_time(summary.acknowledged, past_day),
            "comments": _merge_comments(members[summary.id]),
            "alert_count": summary.alert_count,
            "open_alert_count": summary.open_alert_count,
            "alerts": members[summary.id],
        }
        for summary in map(summaries.__getitem__, members)
    ]


def _merge_comments(alerts: Sequence[AlertView]) -> list[CommentView]:
    comments = {tuple(item.values()): item for alert in alerts for item in alert["comments"]}
    return sorted(comments.values(), key=itemgetter("created_at"))
