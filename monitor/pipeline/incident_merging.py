"""Joins a segment's new incident to the open one whose slice accounts for its drop.

The alert engine sees only segments. It cannot tell that a carrier's rows are mostly those of a
broken airport, and would page for both.
"""

from collections.abc import Mapping
from dataclasses import replace

from monitor.detection.causes.findings import Fields, deserialize_conditions
from monitor.detection.causes.slice_rows import convert_segment_to_conditions
from monitor.detection.types import Alert, Severity
from monitor.pipeline.incident_findings import AucIncident
from monitor.pipeline.slice_search import SearchRequest, SliceSearch
from monitor.stats.slices.confirmation import compare_aucs

_MAX_CRITICAL_ALERTS = 5
# Outside the slice, the segment may keep this share of its drop, if that is not significant.
_MAX_REMAINING_SHARE, _MAX_REMAINING_Z_SCORE = 0.25, 3.0
# Inside it, a drop above this multiple of the slice's own is another problem.
_MAX_DROP_RATIO = 1.5


def find_explaining_incident(
    search: SliceSearch, incident: AucIncident, findings: Mapping[str, Fields]
) -> str | None:
    """Return the id of the one of `findings` that explains each critical alert of `incident`."""
    alerts = [alert for alert in incident.alerts if alert.severity is Severity.CRITICAL]
    if not 0 < len(alerts) <= _MAX_CRITICAL_ALERTS or not all(alert.segment for alert in alerts):
        return None
    search.load_history(incident.request.first, incident.request.last)
    return next(
        (
            incident_id
            for incident_id, finding in findings.items()
            if all(_explains_alert(search, incident.request, alert, finding) for alert in alerts)
        ),
        None,
    )


def _explains_alert(
    search: SliceSearch, request: SearchRequest, alert: Alert, finding: Fields
) -> bool:
    cause = finding["slices"][0] if finding["slices"] else finding
    conditions = convert_segment_to_conditions(search.model, finding["segment"])
    conditions += deserialize_conditions(cause) if finding["slices"] else []
    if not conditions or None in (cause["auc"], cause["baseline_auc"]):
        return False
    request = replace(request, segment=alert.segment, class_name=finding["class"])
    baseline = search.read_baseline(request)
    if not baseline or alert.class_name not in (None, finding["class"]):
        return False
    window = search.read_window(request)
    in_window, in_baseline = (rows.match_conditions(conditions) for rows in (window, baseline))
    inside, outside = (
        compare_aucs(
            window.select_rows(in_window == side).build_sample(),
            baseline.select_rows(in_baseline == side).build_sample(),
        )
        for side in (True, False)
    )
    if not inside or not 0 < inside.drop <= _MAX_DROP_RATIO * (
        cause["baseline_auc"] - cause["auc"]
    ):
        return False
    share = float(in_window.mean())
    if not outside:
        return 1 - share <= _MAX_REMAINING_SHARE
    remaining_drop = (1 - share) * outside.drop
    is_small = remaining_drop <= _MAX_REMAINING_SHARE * (remaining_drop + share * inside.drop)
    return is_small and outside.z_score < _MAX_REMAINING_Z_SCORE
