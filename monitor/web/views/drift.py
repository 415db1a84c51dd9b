"""A segment's volume, score and feature drift, as the model, segment and incident pages show it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, TypedDict

from monitor.detection.types import DRIFT_KINDS, Alert, AlertKind, Severity
from monitor.segments import Series, compute_series_id, split_model_key
from monitor.store.alert_summaries import find_distribution_alerts
from monitor.store.drift_history import DriftPoint, find_drift_points
from monitor.store.drift_results import find_drift_results
from monitor.store.series import list_class_series
from monitor.store.summaries import ResultSelection
from monitor.web.views import ViewContext
from monitor.web.views.alerts import AlertView
from monitor.web.views.history import (
    VersionChange,
    assign_days,
    convert_series,
    list_history_days,
    list_version_changes,
)
from monitor.web.views.model_status import ModelStatus

# The fields of `rocwatch drift --format json`.
DriftResult = dict[str, Any]

_MAX_SEGMENT_ALERTS = 200
_MAX_SELECTED_FEATURES = 2


class VolumePoint(TypedDict):
    day: date
    severity: str
    row_count: int
    expected_row_count: float | None


class SegmentAlert(TypedDict):
    series_id: str
    name: str
    severity: Severity


class PsiPoint(TypedDict):
    day: date
    severity: str
    psi: float | None
    # In the overall history: the most severe alert about this variable in any segment on that day.
    segment_alert: SegmentAlert | None


class DriftSection(TypedDict):
    series_id: str
    name: str
    # The day of `score` and `features`.
    day: date
    # The kind of the page's most urgent drift alert, if it has one.
    alert_kind: str | None
    # For the average of several classes, that of the class with the largest PSI.
    score: DriftResult | None
    # The features that the URL or an alert names, with their histograms.
    features: list[DriftResult]
    # Of all versions together, as are the features.
    volume: list[VolumePoint]
    score_history: list[PsiPoint]
    # Features with an alert first, and then by their PSI on `day`.
    feature_histories: dict[str, list[PsiPoint]]
    version_changes: list[VersionChange]


def select_drift_day(status: ModelStatus, day: date, alerts: Sequence[AlertView]) -> date:
    """Return `day`, but for the default day the latest one, since drift needs no labels.

    The link of a drift alert keeps its day, even when that has become the default.
    """
    is_linked = any(alert["kind"] in DRIFT_KINDS and alert["day"] == str(day) for alert in alerts)
    if day != status["default_day"] or is_linked:
        return day
    return max(day, status["latest_day_with_rows"] or day)


def build_drift_section(
    context: ViewContext,
    status: ModelStatus,
    series: Series,
    day: date,
    alerts: Sequence[AlertView],
    day_count: int,
    feature: str | None = None,
) -> DriftSection | None:
    """Return None if no drift is stored near `day`. `alerts` are the page's, most urgent first."""
    connection, model = context.connection, split_model_key(series.model)[0]
    days = list_history_days(day, status, day_count)
    # Volume and features belong to no version or class.
    segment_id = compute_series_id(model, series.segment)
    selection = ResultSelection(model, [segment_id], days)
    volume = find_drift_points(connection, AlertKind.VOLUME, [selection])
    if not volume:
        return None
    alerts = [alert for alert in alerts if alert["kind"] in DRIFT_KINDS]
    # An alert's link has the day of its details, so the alerts of `day` take precedence.
    alerts.sort(key=lambda alert: alert["day"] != str(day))
    alerting_features = (alert["feature"] for alert in alerts if alert["segment"] == series.segment)
    names = [feature] if feature else [*dict.fromkeys(filter(None, alerting_features))]
    score, score_series = _find_score_result(context, series, day)
    score_selections = [
        ResultSelection(member.model, [member.id], version_days)
        for version, version_days in assign_days(context, series.model, days[0], days[-1]).items()
        for member in [convert_series(score_series, version)]
    ]
    score_points = find_drift_points(connection, AlertKind.SCORE_DRIFT, score_selections)
    # By feature, which is None for the score.
    segment_alerts: dict[str | None, list[Alert]] = defaultdict(list)
    if not series.segment:
        first, last = days[0], days[-1]
        for alert in find_distribution_alerts(connection, model, first, last, _MAX_SEGMENT_ALERTS):
            if alert.segment:
                segment_alerts[alert.feature].append(alert)
    return {
        "series_id": str(series.id),
        "name": series.name,
        "day": day,
        "alert_kind": alerts[0]["kind"] if alerts else None,
        "score": score,
        "features": _find_feature_results(context, model, segment_id, day, names),
        "volume": [
            {
                "day": point.day,
                "severity": point.severity,
                "row_count": point.row_count,
                "expected_row_count": point.expected_row_count,
            }
            for point in volume
        ],
        "score_history": [_build_psi_point(point, segment_alerts[None]) for point in score_points],
        "feature_histories": _load_feature_histories(context, selection, day, segment_alerts),
        "version_changes": list_version_changes(context, model, days[0], days[-1]),
    }


def _find_score_result(
    context: ViewContext, series: Series, day: date
) -> tuple[DriftResult | None, Series]:
    """Return the day's score drift, and the series that it is stored under."""
    is_average = series.class_name is None
    classes = (
        list_class_series(context.connection, series.model, series.segment) if is_average else []
    )
    members = {member.id: member for member in (series, *classes)}
    results = find_drift_results(
        context.connection, [series.model], day, day, members, [AlertKind.SCORE_DRIFT]
    )
    result = max(results, key=lambda item: item["psi"] or 0, default=None)
    return result, members[int(result["series_id"])] if result else series


def _find_feature_results(
    context: ViewContext, model: str, series_id: int, day: date, names: Sequence[str]
) -> list[DriftResult]:
    if not names:
        return []
    results = find_drift_results(
        context.connection, [model], day, day, [series_id], [AlertKind.FEATURE_DRIFT]
    )
    by_name = {result["feature"]: result for result in results}
    return [by_name[name] for name in names if name in by_name][:_MAX_SELECTED_FEATURES]


def _load_feature_histories(
    context: ViewContext,
    selection: ResultSelection,
    day: date,
    segment_alerts: Mapping[str | None, Sequence[Alert]],
) -> dict[str, list[PsiPoint]]:
    connection, model = context.connection, context.get_model_settings(selection.model_key)
    if not model or not model.features:
        return {}
    histories: dict[str, list[PsiPoint]] = defaultdict(list)
    for point in find_drift_points(
        connection, AlertKind.FEATURE_DRIFT, [selection], model.features
    ):
        histories[point.feature].append(
            _build_psi_point(point, segment_alerts.get(point.feature, ()))
        )

    def get_sort_key(name: str) -> tuple[int, int, float]:
        points = histories[name]
        on_day = next((point for point in points if point["day"] == day), None)
        ranks = [get_point_severity(point).rank for point in points]
        if not on_day:
            return 0, -max(ranks), 0
        return -get_point_severity(on_day).rank, -max(ranks), -(on_day["psi"] or 0)

    return {name: histories[name] for name in sorted(sorted(histories), key=get_sort_key)}


def get_point_severity(point: PsiPoint) -> Severity:
    """Return the series' own severity, or else that of the alert in one of its segments."""
    severity, segment_alert = Severity(point["severity"]), point["segment_alert"]
    return segment_alert["severity"] if severity is Severity.NONE and segment_alert else severity


def _build_psi_point(point: DriftPoint, alerts: Sequence[Alert]) -> PsiPoint:
    segment_alerts: list[SegmentAlert] = [
        {
            "series_id": str(alert.series_id),
            "name": alert.name,
            "severity": Severity.WARNING
            if point.day < (alert.critical_since or date.min)
            else alert.severity,
        }
        for alert in alerts
        if alert.opened <= point.day < (alert.closed or date.max)
    ]
    return {
        "day": point.day,
        "severity": point.severity,
        "psi": point.psi,
        "segment_alert": max(segment_alerts, key=lambda item: item["severity"].rank, default=None),
    }
