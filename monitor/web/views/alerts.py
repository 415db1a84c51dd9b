"""Alerts and alert counts, as every page shows them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any, TypedDict

from monitor.config.calendar import DAY
from monitor.detection.types import (
    DRIFT_KINDS,
    Alert,
    AlertDetails,
    AlertKind,
    CloseReason,
    Severity,
    Status,
)
from monitor.segments import Segment
from monitor.store.alert_summaries import AlertFilter, count_alerts_by_severity
from monitor.store.results import Result, find_results
from monitor.store.summaries import is_small_sample
from monitor.web.views import ViewContext

# The functional syntax, because `class` is a keyword.
SeriesIdentity = TypedDict(
    "SeriesIdentity", {"series_id": str, "name": str, "segment": Segment, "class": str | None}
)


class CommentView(TypedDict):
    created_at: datetime
    action: str
    text: str


class AlertView(SeriesIdentity):
    id: str
    incident: str
    kind: str
    model_version: str | None
    feature: str | None
    severity: Severity
    opened: date
    critical_since: date | None
    worsened_on: date | None
    closed: date | None
    # The close reason.
    ending: CloseReason | None
    acknowledged: datetime | None
    comments: list[CommentView]
    silenced_until: datetime | None
    day: str
    reason: str
    auc: float | None
    baseline_auc: float | None
    p_value: float | None
    p_adjusted: float | None
    # Those of `finding` first.
    notes: list[str]
    finding: Mapping[str, Any] | None
    early_labels: bool
    # Series ids.
    causes: list[str]
    window_days: int


class AlertCounts(TypedDict):
    critical: int
    warning: int


def build_alert_views(
    context: ViewContext, alerts: Sequence[Alert], past_day: date | None = None
) -> list[AlertView]:
    """Return the views of one model's `alerts` as they were on `past_day`, or as they are now."""
    results = _load_alert_results(context, alerts, past_day)
    return [
        _build_alert_view(
            context, _rewind_alert(alert, past_day, result) if past_day else alert, result
        )
        for alert, result in zip(alerts, results, strict=True)
    ]


def count_alerts(context: ViewContext, alert_filter: AlertFilter) -> AlertCounts:
    counts = count_alerts_by_severity(context.connection, alert_filter)
    return {"critical": counts[Severity.CRITICAL], "warning": counts[Severity.WARNING]}


def filter_later_time(time: datetime | None, past_day: date | None) -> datetime | None:
    """Return None if `time` is after the date on which `past_day` was the latest day."""
    return None if time and past_day and time.date() > past_day + DAY else time


def _load_alert_results(
    context: ViewContext, alerts: Sequence[Alert], past_day: date | None
) -> list[Result | None]:
    """Return each alert's result on the day of its details, or on `past_day` if that is earlier."""
    days = [min(date.fromisoformat(alert.details.day), past_day or date.max) for alert in alerts]
    series_ids: dict[tuple[str, date], set[int]] = defaultdict(set)
    for alert, day in zip(alerts, days, strict=True):
        # Without `past_day`, a result only decides whether the alert's p-value is withheld.
        if past_day or alert.details.p_value is not None:
            series_ids[alert.model_key, day].add(alert.series_id)
    results = {
        (day, int(result["series_id"])): result
        for (model_key, day), ids in series_ids.items()
        for result in find_results(context.connection, model_key, day, day, ids)
    }
    return [results.get((day, alert.series_id)) for alert, day in zip(alerts, days, strict=True)]


def _rewind_alert(alert: Alert, day: date, result: Result | None) -> Alert:
    """Return `alert` without the changes, details and comments of the days after `day`."""
    if alert.critical_since and alert.critical_since > day:
        alert = replace(alert, severity=Severity.WARNING, critical_since=None)
    if alert.worsened_on and alert.worsened_on > day:
        alert = replace(alert, worsened_on=None)
    if alert.finding and alert.finding.get("end", alert.details.day) > str(day):
        alert = replace(alert, finding=None)
    if date.fromisoformat(alert.details.day) > day:
        alert = replace(alert, details=_describe_past_day(alert, day, result))
    comments = tuple(item for item in alert.comments if filter_later_time(item.created_at, day))
    return replace(
        alert, acknowledged=filter_later_time(alert.acknowledged, day), comments=comments
    )


def _describe_past_day(alert: Alert, day: date, result: Result | None) -> AlertDetails:
    """Return details from the day's result, since an alert stores only its latest ones."""
    if not result:
        return AlertDetails(str(day), f"No result is stored for {day}.")
    if result["status"] == Status.WAITING_FOR_LABELS or alert.kind in DRIFT_KINDS:
        row_count = sum(result[key] for key in ("n_pos", "n_neg", "n_unlabelled", "n_invalid"))
        reason = f"On {day} there were {row_count:,} rows. As of {alert.details.day}: "
        return AlertDetails(
            str(day), reason + alert.details.reason, early_labels=alert.details.early_labels
        )
    counts = f"{result['n_pos']:,} positives and {result['n_neg']:,} negatives"
    if result["n_pos"] and not result["n_neg"] and result["positive_share"] is None:
        counts = f"{result['n_pos']:,} labelled rows"
    if changes := _list_metric_changes(alert.kind, result):
        values = " and ".join(
            f"{name} was {value:.3f} (baseline {baseline_value:.3f})"
            for name, value, baseline_value in changes
        )
        reason = f"On {day}, {values}, on {counts}."
    else:
        reason = (
            f"On {day} there were {counts}, with {result['n_unlabelled']:,} unlabelled and "
            f"{result['n_invalid']:,} invalid rows."
        )
    metrics = {key: result[key] for key in ("auc", "baseline_auc", "p_value", "p_adjusted")}
    return AlertDetails(str(day), reason, **metrics)


def _list_metric_changes(kind: str, result: Result) -> list[tuple[str, float, float]]:
    """Return the name, value and baseline value of each defined metric that `kind` is about."""
    rates, baseline_rates = result["at_threshold"] or {}, result["baseline_at_threshold"] or {}
    auc = [("AUC", result["auc"], result["baseline_auc"])]
    metrics_by_kind = {
        AlertKind.AUC.value: auc,
        AlertKind.STALE_BASELINE.value: auc,
        AlertKind.PARTIAL_AUC.value: [
            ("partial AUC", result["partial_auc"], result["baseline_partial_auc"])
        ],
        AlertKind.THRESHOLD.value: [
            (key.upper(), rates.get(key), baseline_rates.get(key)) for key in ("tpr", "fpr")
        ],
    }
    return [metric for metric in metrics_by_kind.get(kind, []) if None not in metric]


def _build_alert_view(context: ViewContext, alert: Alert, result: Result | None) -> AlertView:
    min_class_count = context.get_min_class_count(alert.model_key, alert.series_id)
    is_small = (
        result and not alert.details.early_labels and is_small_sample(result, min_class_count)
    )
    return {
        "id": alert.id,
        "incident": alert.incident,
        "series_id": str(alert.series_id),
        "name": alert.name,
        "segment": alert.segment,
        "class": alert.class_name,
        "kind": alert.kind,
        "model_version": alert.model_version,
        "feature": alert.feature,
        "severity": alert.severity,
        "opened": alert.opened,
        "critical_since": alert.critical_since,
        "worsened_on": alert.worsened_on,
        "closed": alert.closed,
        "ending": alert.close_reason,
        "acknowledged": alert.acknowledged,
        "comments": [
            {"created_at": comment.created_at, "action": comment.action, "text": comment.text}
            for comment in alert.comments
        ],
        "silenced_until": _get_silence_expiry(context, alert),
        "day": alert.details.day,
        "reason": alert.details.reason,
        "auc": alert.details.auc,
        "baseline_auc": alert.details.baseline_auc,
        "p_value": None if is_small else alert.details.p_value,
        "p_adjusted": alert.details.p_adjusted,
        "notes": alert.notes,
        "finding": alert.finding,
        "early_labels": alert.details.early_labels,
        "causes": list(map(str, alert.details.causes)),
        "window_days": alert.details.window_days,
    }


def _get_silence_expiry(context: ViewContext, alert: Alert) -> datetime | None:
    """Return when the last silence that covers `alert` expires, or None if `alert` is closed."""
    if alert.closed:
        return None
    silences = (
        silence for silence in context.silences if silence.covers(alert.model, alert.segment)
    )
    return max((silence.expires_at for silence in silences), default=None)
