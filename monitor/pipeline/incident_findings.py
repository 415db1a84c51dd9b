"""Decides which AUC incidents need a finding, and what to search for each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from monitor.config.calendar import DAY
from monitor.config.model import Model
from monitor.detection.causes.findings import build_notes
from monitor.detection.causes.slice_analysis import Outcome
from monitor.detection.types import PERFORMANCE_KINDS, Alert, AlertKind, Severity
from monitor.notify.grouping import group_alerts, sort_alerts
from monitor.pipeline.slice_search import (
    Finding,
    SearchRequest,
    SliceSearch,
    StoredInputs,
    build_empty_finding,
)
from monitor.segments import Segment, compute_digest

_SEARCHED_KINDS = (AlertKind.AUC, AlertKind.PARTIAL_AUC)
_MAX_INCIDENTS = 5
# The finding is stored on this many alerts of an incident, the most urgent first.
_MAX_ALERTS = 10
_MAX_WINDOW_DAYS = 60
# A search that named no slice is repeated each day until its window is this long.
_CONCLUSIVE_WINDOW_DAYS = 7


@dataclass(frozen=True)
class AucIncident:
    # Its open performance alerts, the most urgent first. At least one is of _SEARCHED_KINDS.
    alerts: Sequence[Alert]

    @cached_property
    def primary(self) -> Alert:
        """The alert that a message describes."""
        return group_alerts([a for a in self.alerts if a.kind in _SEARCHED_KINDS])[0].primary

    @cached_property
    def overall(self) -> Alert | None:
        alerts = (a for kind in _SEARCHED_KINDS for a in self.alerts if a.kind == kind)
        return next((alert for alert in alerts if not alert.segment), None)

    @cached_property
    def request(self) -> SearchRequest:
        details = self.primary.details
        last = date.fromisoformat(details.day)
        first = last - DAY * (min(details.window_days, _MAX_WINDOW_DAYS) - 1)
        return SearchRequest(first, last, self.primary.segment, self.primary.class_name)

    @property
    def onset(self) -> date:
        details = self.primary.details
        return date.fromisoformat(details.onset or details.day)

    def compute_trigger(self, model: Model) -> str:
        """Return a digest that changes whenever the incident is announced again."""
        worsening_count = sum(alert.worsening_count for alert in self.alerts)
        columns = model.features, model.segment_columns
        return compute_digest(self.primary.id, self.primary.severity, worsening_count, columns)

    def needs_finding(self, model: Model) -> bool:
        finding = self.primary.finding
        if not finding or finding["trigger"] != self.compute_trigger(model):
            return True
        if finding["end"] == self.primary.details.day:
            return False
        day_count = (date.fromisoformat(finding["end"]) - date.fromisoformat(finding["start"])).days
        is_inconclusive = not finding["slices"] and day_count + 1 < _CONCLUSIVE_WINDOW_DAYS
        return finding["outcome"] == Outcome.FAILED or (is_inconclusive and bool(model.features))

    def search_finding(self, search: SliceSearch, segments: Mapping[int, Segment]) -> Finding:
        """Search all rows if the drop is not confined to one segment, and else that segment.

        `segments` has the segments, by series id, that the stored curves name as causes.
        """
        model, request = search.model, self.request
        causes = [segments[id_] for id_ in self._list_cause_ids() if id_ in segments]
        finding = None
        columns = {*model.features, *model.segment_columns}
        is_wide = self.overall or len({alert.series_id for alert in self.alerts}) > 1
        # The stored curves have already explained the drop by a single segment column.
        if is_wide and (model.features or len(columns) > 1):
            finding = search.build_finding(replace(request, segment={}))
            is_overall_only = self.overall and not causes and not request.segment
            if not finding["slices"] and not is_overall_only:
                finding = None
        segment = request.segment or next(iter(causes), {})
        if not finding and segment and columns - segment.keys():
            finding = search.build_finding(replace(request, segment=segment))
            if finding["outcome"] == Outcome.NO_BASELINE and not is_wide:
                overall_finding = search.build_finding(replace(request, segment={}))
                finding = overall_finding if overall_finding["slices"] else finding
        finding = finding or build_empty_finding(model, search.stored, request, self.onset)
        if not finding["slices"] or not finding["onset"]:
            finding["onset"] = str(self.onset)
        return self._complete_finding(model, finding, next(iter(causes), {}))

    def build_failed_finding(self, model: Model, stored: StoredInputs) -> Finding:
        finding = build_empty_finding(model, stored, self.request, self.onset)
        return self._complete_finding(model, finding | {"outcome": Outcome.FAILED.value}, {})

    def attach_finding(self, finding: Mapping[str, object]) -> list[Alert]:
        """Return those of the alerts that a message may describe which lack `finding`, with it."""
        alerts = [self.primary, *filter(None, [self.overall]), *self.alerts[:_MAX_ALERTS]]
        alerts += [alert for alert in self.alerts if alert.finding]
        return list(
            {a.id: replace(a, finding=finding) for a in alerts if a.finding != finding}.values()
        )

    def _list_cause_ids(self) -> list[int]:
        return self.overall.details.causes if self.overall else []

    def _complete_finding(self, model: Model, finding: Finding, cause: Segment) -> Finding:
        noted = finding
        # The alert has its own evidence of a drop, and segments alone are a narrow search.
        is_useful = finding["outcome"] in (Outcome.SLICE, Outcome.EVERYWHERE) or (
            model.features and finding["outcome"] != Outcome.NO_DROP
        )
        if not is_useful:
            noted = finding | {"outcome": Outcome.NOT_SEARCHED}
        notes = build_notes(noted, cause or self.primary.segment)
        return finding | {"notes": notes, "trigger": self.compute_trigger(model)}


def list_auc_incidents(model: Model, open_alerts: Sequence[Alert]) -> list[AucIncident]:
    """Return the most urgent incidents with an AUC drop. Warnings count only with features."""
    members: dict[str, list[Alert]] = defaultdict(list)
    for alert in sort_alerts([alert for alert in open_alerts if alert.kind in PERFORMANCE_KINDS]):
        members[alert.incident].append(alert)
    incidents = [
        AucIncident(alerts)
        for alerts in members.values()
        if any(
            model.features or alert.severity is Severity.CRITICAL
            for alert in alerts
            if alert.kind in _SEARCHED_KINDS
        )
    ]
    return incidents[:_MAX_INCIDENTS]
