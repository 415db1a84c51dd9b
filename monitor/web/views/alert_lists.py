"""The pages that list alerts in full: those of one incident, and a model's open ones."""

from collections.abc import Mapping
from datetime import date
from typing import Any, TypedDict

from monitor.detection.types import DRIFT_KINDS, PERFORMANCE_KINDS
from monitor.store.alert_summaries import AlertFilter, find_top_alerts, resolve_incident
from monitor.store.series import find_series
from monitor.web.views import NotFoundError, ViewContext, paginate_items
from monitor.web.views.alerts import AlertCounts, AlertView, build_alert_views, count_alerts
from monitor.web.views.days import get_alerts_day
from monitor.web.views.drift import DriftSection, build_drift_section
from monitor.web.views.history import (
    DEFAULT_HISTORY_DAYS,
    HistorySection,
    build_history_section,
    convert_series,
)
from monitor.web.views.incidents import IncidentView, group_by_incident
from monitor.web.views.model_status import ModelStatus, build_model_status, require_model

_PAGE_SIZE = 200


class AlertPage(TypedDict):
    alert_counts: AlertCounts
    alerts: list[AlertView]
    page: int
    pages: int


class OpenAlertsView(AlertPage):
    model: ModelStatus
    # The past day on which `alerts` were open. None if they are open now.
    alerts_on: date | None
    incidents: list[IncidentView]


class IncidentPageView(AlertPage, HistorySection):
    """The history and `day` are those of the first performance alert, or else the first alert."""

    model: ModelStatus
    incident: IncidentView
    day: date
    # The result of the search for a slice. None if there was none, or it has nothing to report.
    finding: Mapping[str, Any] | None
    # That of the first drift alert's segment and day.
    drift: DriftSection | None
    model_version: str | None
    # The alert that the history belongs to.
    main_alert_id: str


def build_open_alerts_view(
    context: ViewContext, model: str, day: date | None, page: int
) -> OpenAlertsView:
    """Raise NotFoundError for an unknown model."""
    require_model(context, model)
    status = build_model_status(context, model)
    alerts_day = get_alerts_day(status, day)
    alert_page = _build_alert_page(context, AlertFilter(model, alerts_day), page)
    return {
        "model": status,
        "alerts_on": alerts_day,
        **alert_page,
        "incidents": group_by_incident(context, model, alert_page["alerts"], alerts_day),
    }


def build_incident_view(context: ViewContext, identifier: str, page: int) -> IncidentPageView:
    """Raise NotFoundError unless `identifier` is the id of an incident or of an alert."""
    if not (
        identifier.isprintable() and (match := resolve_incident(context.connection, identifier))
    ):
        raise NotFoundError(
            "This store has no incident with that id. The link may be truncated, or the "
            "retention setting may have deleted the incident."
        )
    model, incident_id = match
    status = build_model_status(context, model)
    alert_page = _build_alert_page(context, AlertFilter(model, incident_ids=[incident_id]), page)
    (incident,) = group_by_incident(context, model, alert_page["alerts"])
    drops = (alert for alert in alert_page["alerts"] if alert["kind"] in PERFORMANCE_KINDS)
    first_alert = next(drops, alert_page["alerts"][0])
    (series,) = find_series(context.connection, [int(first_alert["series_id"])])
    day = date.fromisoformat(first_alert["day"])
    findings = (
        finding
        for alert in alert_page["alerts"]
        if (finding := alert["finding"]) and "slices" in finding
    )
    return {
        "model": status,
        "finding": next((item for item in findings if item["slices"] or item["notes"]), None),
        "drift": _build_incident_drift(context, status, alert_page["alerts"]),
        "incident": incident,
        "day": day,
        "main_alert_id": first_alert["id"],
        "model_version": first_alert["model_version"],
        **alert_page,
        **build_history_section(context, series, day, status, DEFAULT_HISTORY_DAYS),
    }


def _build_incident_drift(
    context: ViewContext, status: ModelStatus, alerts: list[AlertView]
) -> DriftSection | None:
    if not (alert := next((alert for alert in alerts if alert["kind"] in DRIFT_KINDS), None)):
        return None
    day = date.fromisoformat(alert["day"])
    (series,) = find_series(context.connection, [int(alert["series_id"])])
    version = context.get_timeline(status["name"]).resolve_version(alert["model_version"], day)
    drift = build_drift_section(
        context, status, convert_series(series, version), day, alerts, DEFAULT_HISTORY_DAYS
    )
    return drift and {**drift, "series_id": alert["series_id"]}


def _build_alert_page(context: ViewContext, alert_filter: AlertFilter, page: int) -> AlertPage:
    counts = count_alerts(context, alert_filter)
    page, page_count, indices = paginate_items(
        counts["critical"] + counts["warning"], page, _PAGE_SIZE
    )
    alerts = find_top_alerts(context.connection, alert_filter, _PAGE_SIZE, indices.start)
    return {
        "alert_counts": counts,
        "alerts": build_alert_views(context, alerts, alert_filter.open_on),
        "page": page,
        "pages": page_count,
    }
