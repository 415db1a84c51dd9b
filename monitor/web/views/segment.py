"""The segment page: one series' metrics, curves, history and alerts on one day."""

from dataclasses import replace
from datetime import date
from typing import TypedDict

from monitor.detection.diagnostics import CurveDiagnostic
from monitor.detection.types import Status
from monitor.segments import Series, compute_series_id, split_model_key
from monitor.store.alert_summaries import AlertFilter, find_top_alerts
from monitor.store.curves import SeriesCurves, get_baseline_curves, get_day_curves
from monitor.store.results import Result, find_baseline_results, find_results
from monitor.store.series import find_series, list_class_series
from monitor.web.views import NotFoundError, ViewContext
from monitor.web.views.alerts import AlertView, SeriesIdentity, build_alert_views
from monitor.web.views.days import DayNavigation, build_day_navigation, select_day
from monitor.web.views.drift import DriftSection, build_drift_section, select_drift_day
from monitor.web.views.history import (
    DEFAULT_HISTORY_DAYS,
    HistorySection,
    build_history_section,
    convert_series,
)
from monitor.web.views.incidents import IncidentView, group_by_incident
from monitor.web.views.model_status import ModelStatus, build_model_status
from monitor.web.views.segment_table import (
    CurvePoint,
    SegmentRow,
    build_segment_rows,
    get_alert_severities,
    rank_series_worst_first,
    withhold_p_values,
)

_MAX_ALERTS = 100
_MAX_CLASS_ROWS = 50
_MAX_CLASS_CURVES = 6


class DiagnosticView(TypedDict):
    # A CurveDiagnostic value, and its description.
    reading: str
    sentence: str


class SettingsView(TypedDict):
    partial_auc_fpr: float
    tpr_change_range: tuple[float, float]
    weighted: bool
    min_class_count: int


class ReliabilityBin(TypedDict):
    rows: float
    mean_score: float
    positive_share: float


class CurvesView(TypedDict):
    # The champion's ROC curve. None if it is undefined, or retention has deleted it.
    points: list[CurvePoint] | None
    challengers: dict[str, list[CurvePoint]]
    reliability: list[ReliabilityBin] | None


class AlertsSection(TypedDict):
    alerts: list[AlertView]
    incidents: list[IncidentView]
    # The name of each series that `alerts` give as a root cause, by series id.
    causes: dict[str, str]


class ClassesSection(TypedDict):
    # For a class, the series that averages the classes of its segment.
    averages_series_id: str | None
    # For the series of averages, its classes, worst first.
    class_count: int
    classes: list[SegmentRow]


class SegmentView(SeriesIdentity, DayNavigation, AlertsSection, HistorySection, ClassesSection):
    model: ModelStatus
    result: Result | None
    # The result has under `min_class_count` rows of a class, so its p-values are withheld.
    small_sample: bool
    min_class_count: int
    # The id of the same segment under each of `day_versions`.
    version_series_ids: dict[str, str]
    baseline: Result | None
    # The curve diagnostics.
    readings: list[DiagnosticView]
    # None for a model removed from the settings.
    settings: SettingsView | None
    curves: CurvesView
    baseline_curves: CurvesView
    # The `feature` parameter.
    feature: str | None
    drift: DriftSection | None


def build_segment_view(
    context: ViewContext,
    series_id: int,
    day: date | None,
    history_days: int = DEFAULT_HISTORY_DAYS,
    feature: str | None = None,
) -> SegmentView:
    """Return the view of `day`, or of the default day. Raise NotFoundError for an unknown id."""
    connection = context.connection
    requested = next(iter(find_series(connection, [series_id])), None)
    if not requested:
        raise NotFoundError("This store has no segment with that id.")
    status = build_model_status(context, split_model_key(requested.model)[0])
    selection = select_day(context, status, requested, day)
    series, day = selection.series, selection.day or context.now.date()
    model, series_id = series.model, series.id
    result = next(find_results(connection, model, day, day, [series_id]), None)
    result, is_small = withhold_p_values(context, result) if result else (None, False)
    navigation = build_day_navigation(context, status, replace(selection, day=day), result)
    alerts_day = navigation["alerts_on"]
    version = result["baseline_version"] if result else navigation["day_baseline"]["version"]
    baseline_results = find_baseline_results(connection, model, version or 0, [series_id])
    alert_series_ids = {requested.id, series_id, convert_series(series, None).id}
    has_rows = result and result["status"] != Status.NO_DATA
    anchor_day = day if has_rows else navigation["previous_day"] or navigation["next_day"] or day
    # A segment has no stored id under a version that has never had its rows.
    link_id = series_id if find_series(connection, [series_id]) else requested.id
    alerts_section = _build_alerts_section(
        context, status["name"], alert_series_ids, day, alerts_day
    )
    alerts = alerts_section["alerts"]
    drift_day = day if feature else select_drift_day(status, day, alerts)
    drift = build_drift_section(context, status, series, drift_day, alerts, history_days, feature)
    return {
        "model": status,
        "series_id": str(link_id),
        "name": series.name,
        "segment": series.segment,
        "class": series.class_name,
        **navigation,
        **alerts_section,
        "result": result,
        "small_sample": is_small,
        "min_class_count": context.get_min_class_count(model, series_id),
        "version_series_ids": _find_version_series_ids(context, series, day),
        "baseline": next(iter(baseline_results), None),
        "readings": [
            {"reading": diagnostic, "sentence": CurveDiagnostic(diagnostic).description}
            for diagnostic in (result["readings"] if result else [])
        ],
        "settings": _build_settings_view(context, series),
        "curves": _build_curves_view(get_day_curves(connection, model, day, series_id)),
        "baseline_curves": _build_curves_view(
            get_baseline_curves(connection, model, version, series_id)
        ),
        "feature": feature,
        "drift": drift and {**drift, "series_id": str(link_id)},
        **build_history_section(context, series, anchor_day, status, history_days),
        **_build_classes_section(context, series, day, alerts_day),
    }


def _find_version_series_ids(context: ViewContext, series: Series, day: date) -> dict[str, str]:
    shares = context.get_timeline(split_model_key(series.model)[0]).get_shares(day)
    versions = {convert_series(series, version).id: version for version in shares}
    stored = find_series(context.connection, versions) if versions else []
    return {versions[member.id]: str(member.id) for member in stored}


def _build_alerts_section(
    context: ViewContext, model: str, series_ids: set[int], day: date, alerts_day: date | None
) -> AlertsSection:
    # A resolved alert's notification links to one of its days, which may be its closing day.
    alert_filter = AlertFilter(model, alerts_day, series_ids, or_spanning=day)
    alerts = find_top_alerts(context.connection, alert_filter, _MAX_ALERTS)
    views = build_alert_views(context, alerts, alerts_day)
    cause_ids = {int(series_id) for view in views for series_id in view["causes"]}
    causes = find_series(context.connection, cause_ids)
    return {
        "alerts": views,
        "incidents": group_by_incident(context, model, views, alerts_day),
        "causes": {str(cause.id): cause.name for cause in causes},
    }


def _build_classes_section(
    context: ViewContext, series: Series, day: date, alerts_day: date | None
) -> ClassesSection:
    connection, model = context.connection, series.model
    if series.class_name is not None:
        averages_id = compute_series_id(model, series.segment)
        return {"averages_series_id": str(averages_id), "class_count": 0, "classes": []}
    class_ids = {member.id for member in list_class_series(connection, model, series.segment)}
    if not class_ids:
        return {"averages_series_id": None, "class_count": 0, "classes": []}
    severities = get_alert_severities(context, model, alerts_day)
    # A class removed from the settings keeps its series, but has no result on later days.
    ranked_ids = [
        series_id
        for series_id in rank_series_worst_first(context, model, day, severities)
        if series_id in class_ids
    ]
    rows = build_segment_rows(context, model, day, ranked_ids[:_MAX_CLASS_ROWS], severities)
    labelled_rows = [row for row in rows if row["status"] != Status.WAITING_FOR_LABELS]
    for row in [row for row in labelled_rows if row["auc"] is not None][:_MAX_CLASS_CURVES]:
        curves = get_day_curves(connection, model, day, int(row["series_id"]))
        row["points"] = _build_curves_view(curves)["points"]
    return {"averages_series_id": None, "class_count": len(ranked_ids), "classes": rows}


def _build_settings_view(context: ViewContext, series: Series) -> SettingsView | None:
    model_settings = context.get_model_settings(split_model_key(series.model)[0])
    if not model_settings:
        return None
    return {
        "partial_auc_fpr": model_settings.partial_auc_fpr,
        "tpr_change_range": model_settings.tpr_change_range,
        "weighted": model_settings.columns.weight is not None,
        "min_class_count": context.get_min_class_count(series.model, series.id),
    }


def _build_curves_view(curves: SeriesCurves) -> CurvesView:
    reliability: list[ReliabilityBin] | None = None
    if curves.reliability is not None:
        reliability = [
            {"rows": rows, "mean_score": score_sum / rows, "positive_share": positives / rows}
            for rows, score_sum, positives in curves.reliability.tolist()
            if rows > 0
        ]
    return {
        "points": curves.champion.list_points() if curves.champion else None,
        "challengers": {name: curve.list_points() for name, curve in curves.challengers.items()},
        "reliability": reliability,
    }
