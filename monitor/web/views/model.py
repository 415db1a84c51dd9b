"""The model page: a model's alerts, and its segments on one day, worst first."""

from dataclasses import dataclass
from datetime import date

from monitor.segments import make_model_key
from monitor.store.alert_summaries import AlertFilter
from monitor.store.results import find_results
from monitor.store.summaries import list_dimensions, search_series
from monitor.web.views import NotFoundError, ViewContext, paginate_items
from monitor.web.views.alerts import AlertCounts, count_alerts
from monitor.web.views.days import DayNavigation, build_day_navigation, get_alerts_day, select_day
from monitor.web.views.drift import DriftSection, build_drift_section, select_drift_day
from monitor.web.views.history import (
    DEFAULT_HISTORY_DAYS,
    HistorySection,
    build_history_section,
    build_overall_series,
)
from monitor.web.views.incidents import TopAlerts, build_top_alerts
from monitor.web.views.model_status import ModelStatus, build_model_status, require_model
from monitor.web.views.segment_table import (
    SegmentRow,
    build_segment_rows,
    get_alert_severities,
    rank_series_worst_first,
)
from monitor.web.views.versions import VersionRow, list_compared_versions

_MAX_ALERTS = 10


@dataclass(frozen=True)
class SegmentQuery:
    """Filters and paginates the segment table. An empty filter matches every segment."""

    dimension: str = ""
    search: str = ""
    page: int = 1
    page_size: int = 50


class ModelView(DayNavigation, HistorySection, TopAlerts):
    """The history is the overall one."""

    model: ModelStatus
    # The id of the overall series of `model_version`.
    series_id: str
    versions: list[VersionRow]
    drift: DriftSection | None
    # The state on `alerts_on`, or else the present one.
    state: str
    alert_counts: AlertCounts
    dimensions: list[str]
    dimension: str
    search: str
    page: int
    per_page: int
    pages: int
    # Segment counts before and after filtering.
    total: int
    matching: int
    segments: list[SegmentRow]


def build_model_view(
    context: ViewContext,
    model: str,
    day: date | None,
    query: SegmentQuery,
    version: str | None = None,
) -> ModelView:
    """Return the view of `day` and `version`, by default the version that served most.

    Raise NotFoundError for an unknown model or version.
    """
    connection = context.connection
    require_model(context, model)
    status = build_model_status(context, model)
    if version is not None and version not in context.get_timeline(model).versions:
        raise NotFoundError("The model has no version of that name.")
    selection = select_day(
        context, status, build_overall_series(make_model_key(model, version)), day
    )
    overall, model_key, day = selection.series, selection.series.model, selection.day
    alerts_day = get_alerts_day(status, day)
    alert_filter = AlertFilter(model, open_on=alerts_day)
    severities = get_alert_severities(context, model_key, alerts_day)

    ranked_ids = rank_series_worst_first(context, model_key, day, severities) if day else []
    matching_ids = ranked_ids
    if query.dimension or query.search:
        search_hits = search_series(connection, model_key, query.dimension, query.search)
        matching_ids = [series_id for series_id in ranked_ids if series_id in search_hits]
    page, page_count, indices = paginate_items(len(matching_ids), query.page, query.page_size)
    page_ids = matching_ids[indices]

    result = (
        next(find_results(connection, model_key, day, day, ranked_ids[:1]), None) if day else None
    )
    navigation = build_day_navigation(context, status, selection, result)
    anchor_day = (day if result else navigation["previous_day"]) or day or context.now.date()
    state, alert_counts = status["state"], status["open_alerts"]
    if alerts_day:
        alert_counts = count_alerts(context, alert_filter)
        state = _get_past_state(alert_counts, has_result=bool(ranked_ids))
    top_alerts = build_top_alerts(context, alert_filter, alert_counts, _MAX_ALERTS)
    drift_day = select_drift_day(status, anchor_day, [])
    return {
        "model": status,
        "series_id": str(overall.id),
        **navigation,
        "state": state,
        "alert_counts": alert_counts,
        **top_alerts,
        "dimensions": list_dimensions(connection, model_key),
        "dimension": query.dimension,
        "search": query.search,
        "page": page,
        "per_page": query.page_size,
        "pages": page_count,
        "total": len(ranked_ids),
        "matching": len(matching_ids),
        "segments": build_segment_rows(context, model_key, day, page_ids, severities)
        if day
        else [],
        "versions": list_compared_versions(context, status, navigation["model_version"]),
        "drift": build_drift_section(
            context, status, overall, drift_day, top_alerts["alerts"], DEFAULT_HISTORY_DAYS
        ),
        **build_history_section(context, overall, anchor_day, status, DEFAULT_HISTORY_DAYS),
    }


def _get_past_state(alert_counts: AlertCounts, has_result: bool) -> str:
    if alert_counts["critical"]:
        return "critical"
    if alert_counts["warning"]:
        return "warning"
    return "ok" if has_result else "no_data"
