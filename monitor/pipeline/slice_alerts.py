"""The `slice` warning: a lasting drop in a slice that no other alert reports."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta

from monitor.config.calendar import DAY
from monitor.config.options import ModelOptions
from monitor.detection.alert_state import create_alert
from monitor.detection.causes.findings import (
    Fields,
    build_notes,
    describe_slice,
    deserialize_conditions,
)
from monitor.detection.causes.slice_analysis import SliceAnalysis, list_searched_classes
from monitor.detection.causes.slice_rows import SliceRows, convert_segment_to_conditions
from monitor.detection.reconciliation import assign_unused_id
from monitor.detection.types import (
    PERFORMANCE_KINDS,
    Alert,
    AlertDetails,
    AlertKind,
    CloseReason,
    Severity,
)
from monitor.pipeline.slice_search import HISTORY_DAYS, SearchRequest, SliceSearch
from monitor.segments import Series, compute_series_id
from monitor.stats.arrays import Mask
from monitor.stats.slices.bins import Condition
from monitor.stats.slices.confirmation import Slice
from monitor.stats.slices.sums import BaselineSums

# In days. The longer one finds smaller slices, and the shorter one shows a recovery sooner.
WINDOW_LENGTHS = (7, HISTORY_DAYS)
# The baseline's rows are read only if a single condition has this score on the stored sums.
_MIN_SCREENING_SCORE = 20.0
# Two slices are the same problem from this Jaccard index on.
_MIN_OVERLAP = 0.3
# The drop lasts while it is this share of the reported one, and is over once clearly below it.
_RECOVERY_SHARE, _RECOVERY_Z_SCORE = 0.5, 1.645
_EXPIRY = timedelta(days=14)


def evaluate_slice_alerts(
    search: SliceSearch, first: date, day: date, baseline_version: int, alerts: Sequence[Alert]
) -> list[Alert]:
    """Test the windows that end on `day`, and return the new and the changed `slice` alerts.

    No window starts before `first`. `alerts` has the model's open alerts of all kinds, and those
    closed since `first`.
    """
    changed: list[Alert] = []
    starts = dict.fromkeys(max(first, day - DAY * (length - 1)) for length in WINDOW_LENGTHS)
    for class_name in list_searched_classes(search.model):
        requests = [SearchRequest(start, day, class_name=class_name) for start in starts]
        related = [alert for alert in alerts if alert.class_name == class_name]
        changed += [
            updated
            for alert in related
            if alert.kind == AlertKind.SLICE and not alert.closed
            if (updated := _review_alert(search, alert, requests[0], related)) != alert
        ]
        if any(_is_overall_incident(alert, day) for alert in alerts):
            continue
        for request in requests:
            for alert in _find_new_alerts(search, request, related, baseline_version):
                changed.append(assign_unused_id(alert, {item.id for item in (*alerts, *changed)}))
                related.append(changed[-1])
    return changed


def _find_new_alerts(
    search: SliceSearch, request: SearchRequest, alerts: Sequence[Alert], baseline_version: int
) -> list[Alert]:
    window = search.read_window(request)
    if not passes_screening(window, search.stored.sums.get(request.class_name), search.model):
        return []
    known_masks = [window.match_conditions(item) for item in _list_known(search, alerts)]
    analysis = search.analyze_window(request)
    return [
        _create_alert(search, request, analysis, item, baseline_version)
        for item in analysis.slices
        if is_reportable(item, search.model)
        and not any(_overlaps(window.match_conditions(item.conditions), m) for m in known_masks)
    ]


def _is_overall_incident(alert: Alert, day: date) -> bool:
    """The search of such an incident covers all slices."""
    is_critical = (alert.critical_since or date.max) <= day
    return alert.kind == AlertKind.AUC and not alert.segment and is_critical


def is_reportable(item: Slice, options: ModelOptions) -> bool:
    drop = (item.baseline_auc or 0) - (item.auc or 0)
    return item.is_persistent and drop >= options.alerts.min_drop


def passes_screening(window: SliceRows, sums: BaselineSums | None, options: ModelOptions) -> bool:
    score = SliceAnalysis.from_rows(window, sums, options).compute_top_score()
    return score >= _MIN_SCREENING_SCORE


def _list_known(search: SliceSearch, alerts: Sequence[Alert]) -> Iterator[list[Condition]]:
    """Yield the conditions of the slices and segments that `alerts` report."""
    columns = {*search.model.features, *search.model.segment_columns}
    for alert in alerts:
        if alert.kind not in (*PERFORMANCE_KINDS, AlertKind.SLICE):
            continue
        finding = alert.finding or {}
        scope = convert_segment_to_conditions(search.model, finding.get("segment", {}))
        known = [[*scope, *deserialize_conditions(item)] for item in finding.get("slices", ())]
        if alert.segment:
            known.append(convert_segment_to_conditions(search.model, alert.segment))
        yield from (item for item in known if columns.issuperset(c.column for c in item))


def _overlaps(first: Mask, second: Mask) -> bool:
    return bool((first & second).sum() > _MIN_OVERLAP * (first | second).sum())


def _create_alert(
    search: SliceSearch,
    request: SearchRequest,
    analysis: SliceAnalysis,
    item: Slice,
    baseline_version: int,
) -> Alert:
    finding = search.describe_analysis(request, analysis, [item])
    (fields,) = finding["slices"]
    # The reason describes the slice.
    finding["notes"] = build_notes(finding, [condition.column for condition in item.conditions])
    key, class_name = search.model.name, request.class_name
    series = Series(compute_series_id(key, {}, class_name), key, {}, class_name)
    details = _build_details(fields, request.first, request.last, finding["onset"])
    alert = create_alert(series, None, AlertKind.SLICE, Severity.WARNING, request.last, details)
    return replace(alert, finding=finding | {"baseline_version": baseline_version})


def _build_details(fields: Fields, first: date, day: date, onset: str | None) -> AlertDetails:
    day_count = (day - first).days + 1
    change = describe_slice({**fields, "drop_share": None}).removesuffix(".")
    reason = (
        f"{change} in the {day_count} days up to {day}, and in the other rows "
        f"{fields['other_baseline_auc']:.2f} to {fields['other_auc']:.2f}."
    )
    return AlertDetails(
        str(day), reason, fields["auc"], fields["baseline_auc"], window_days=day_count, onset=onset
    )


def _review_alert(
    search: SliceSearch, alert: Alert, request: SearchRequest, alerts: Sequence[Alert]
) -> Alert:
    """Return the open `alert` with the window's AUCs, or closed."""
    assert alert.finding
    day, window = request.last, search.read_window(request)
    if day <= date.fromisoformat(alert.details.day):
        return alert
    (fields,) = alert.finding["slices"]
    mask = window.match_conditions(deserialize_conditions(fields))
    own, others = (window.select_rows(m).build_sample().estimate_auc() for m in (mask, ~mask))
    if own and others:
        current = {**fields, "auc": own.auc, "other_auc": others.auc}
        drop = fields["baseline_auc"] - own.auc
        level = _RECOVERY_SHARE * (fields["baseline_auc"] - fields["auc"])
        if drop + _RECOVERY_Z_SCORE * math.sqrt(own.variance) < level:
            return alert.close(day, CloseReason.RECOVERED)
        if drop >= level:
            current["row_share"] = float(mask.mean())
            details = _build_details(current, request.first, day, alert.details.onset)
            return replace(
                alert, details=details, incident=_find_incident(search, alert, mask, window, alerts)
            )
    is_expired = day - date.fromisoformat(alert.details.day) >= _EXPIRY
    return alert.close(day, CloseReason.EXPIRED) if is_expired else alert


def _find_incident(
    search: SliceSearch, alert: Alert, mask: Mask, window: SliceRows, alerts: Sequence[Alert]
) -> str:
    """Return the incident of a critical AUC alert about the same rows, or else the alert's own."""
    for other in alerts:
        if other.kind in PERFORMANCE_KINDS and other.critical_since and not other.closed:
            known = _list_known(search, [other])
            if any(_overlaps(mask, window.match_conditions(item)) for item in known):
                return other.incident
    return alert.incident
