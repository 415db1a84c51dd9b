"""Turns each day's findings into few alerts, and closes them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property

import numpy as np

from monitor.config.options import ModelOptions
from monitor.detection.alert_state import ALERT_ID_LENGTH, compute_incident_id, create_alert
from monitor.detection.drift.descriptions import build_details, describe_other_topics
from monitor.detection.drift.findings import Finding, TopicFindings, collect_findings
from monitor.detection.drift.forecast import HISTORY_DAYS, HOLD_STRENGTH
from monitor.detection.drift.grouping import (
    FindingGroup,
    find_score_change,
    grade_finding,
    group_findings,
    is_covered,
)
from monitor.detection.drift.monitors import DayTest, MaskedPeriod, StreamMonitor, Topic
from monitor.detection.drift.segment_mix import find_mix_change, has_volume_drift
from monitor.detection.types import (
    DRIFT_KINDS,
    Alert,
    AlertDetails,
    AlertKind,
    CloseReason,
    Severity,
)
from monitor.segments import compute_digest, may_share_rows

# After this long a change is accepted: its alert expires, and its days join the history.
_MAX_DURATIONS = {Severity.WARNING: timedelta(days=21), Severity.CRITICAL: timedelta(days=56)}
# A version's alert retires once others have served for this many days without it.
_MAX_ABSENT_DAYS = 2
# Alerts that open this close together in the same rows have one cause.
_INCIDENT_WINDOW = timedelta(days=2)
_WEEK = timedelta(days=7)


@dataclass(frozen=True)
class TrackedAlert:
    """An alert, with what the detector needs to continue it and to keep its days out of history."""

    alert: Alert
    # The series that have drifted under it, its own first. Their ids have no version or class.
    series_ids: tuple[int, ...]
    # The last day on which it fired.
    last_day: date
    # Volume had collapsed on that day.
    is_collapsed: bool = False
    # Another alert's notes name it. It is never stored as an alert.
    is_secondary: bool = False
    absent_day_count: int = 0
    # Its days count as history.
    is_accepted: bool = False

    @cached_property
    def topic(self) -> Topic:
        return get_alert_topic(self.alert)


def get_alert_topic(alert: Alert) -> Topic:
    return Topic(AlertKind(alert.kind), alert.model_version, alert.feature, alert.class_name)


def _create_drift_alert(finding: Finding, severity: Severity, details: AlertDetails) -> Alert:
    topic = finding.topic
    series = topic.select_series(finding.series)
    alert = create_alert(series, None, topic.kind, severity, finding.test.day, details)
    alert_id = compute_digest(alert.id, topic.feature)[:ALERT_ID_LENGTH]
    return replace(alert, id=alert_id, feature=topic.feature)


@dataclass(frozen=True)
class DayOutcome:
    tests: list[DayTest] = field(default_factory=list)
    # By topic and series id, where an alert fired.
    severities: dict[tuple[Topic, int], Severity] = field(default_factory=dict)


class DriftDetector:
    """`tracked_alerts` are the open ones, and those that closed in the last HISTORY_DAYS.

    On `baseline_days`, an older reference may still serve, whose model has been replaced.
    """

    def __init__(
        self,
        options: ModelOptions,
        tracked_alerts: Iterable[TrackedAlert] = (),
        excluded_days: Collection[date] = (),
        manually_closed: Iterable[Alert] = (),
        baseline_days: Collection[date] = (),
    ) -> None:
        self._options, self._excluded_days = options, excluded_days
        self._excluded_ordinals = np.array([day.toordinal() for day in excluded_days])
        self._manually_closed, self._baseline_days = list(manually_closed), baseline_days
        # By alert id, oldest first.
        self.tracked = {tracked.alert.id: tracked for tracked in tracked_alerts}

    def list_alerts(self) -> list[Alert]:
        return [item.alert for item in self.tracked.values() if not item.is_secondary]

    def list_open(self, topic: Topic | None = None) -> list[TrackedAlert]:
        tracked_alerts = (item for item in self.tracked.values() if not item.alert.closed)
        return [item for item in tracked_alerts if not topic or item.topic == topic]

    def apply_manual_closes(self, day: date) -> None:
        """Accept the change of each alert that a person has closed on or before `day`."""
        for closed in self._manually_closed:
            for tracked in self.list_open(get_alert_topic(closed)):
                assert closed.closed
                is_same = tracked.alert.series_id == closed.series_id
                if is_same and tracked.alert.opened <= closed.closed <= day:
                    self._close_alert(tracked, closed.closed, CloseReason.CLOSED)

    def retire_alerts(self, day: date, is_obsolete: Callable[[Alert], bool]) -> None:
        for tracked in self.list_open():
            if is_obsolete(tracked.alert):
                closed = tracked.alert.close(day, CloseReason.RETIRED)
                self.tracked[closed.id] = replace(tracked, alert=closed, is_accepted=True)

    def evaluate_day(self, day: date, monitors: Sequence[StreamMonitor]) -> DayOutcome:
        self.apply_manual_closes(day - timedelta(days=1))
        outcome = DayOutcome()
        if day not in self._excluded_days:
            masks = self._list_masks(day)
            tests = (monitor.test_day(day, masks, self._excluded_ordinals) for monitor in monitors)
            outcome.tests.extend(filter(None, tests))
            self._update_alerts(day, outcome)
        served = {m.stream.model_version for m in monitors if m.has_rows(day)}
        for tracked in self.list_open():
            if self.tracked[tracked.alert.id].alert.closed:
                continue
            if served and tracked.alert.model_version is not None:
                is_absent = tracked.alert.model_version not in served
                count = tracked.absent_day_count + 1 if is_absent else 0
                self.tracked[tracked.alert.id] = tracked = replace(tracked, absent_day_count=count)
            if tracked.absent_day_count >= _MAX_ABSENT_DAYS:
                self._close_alert(tracked, day, CloseReason.RETIRED)
            elif day - tracked.alert.opened >= _MAX_DURATIONS[tracked.alert.severity]:
                self._close_alert(tracked, day, CloseReason.EXPIRED)
        self.apply_manual_closes(day)
        return outcome

    def _list_masks(self, day: date) -> list[MaskedPeriod]:
        first_day = day - timedelta(days=HISTORY_DAYS)
        recent = [item for item in self.tracked.values() if item.last_day >= first_day]
        openings = {(item.topic, item.alert.series_id, item.alert.opened) for item in recent}

        def is_weekly(item: TrackedAlert) -> bool:
            """Return whether it is one of three in consecutive weeks, which make a pattern."""
            has_opened = [
                (item.topic, item.alert.series_id, item.alert.opened + week * _WEEK) in openings
                for week in range(-2, 3)
            ]
            return bool(item.alert.closed) and any(all(has_opened[i : i + 3]) for i in range(3))

        return [
            MaskedPeriod(
                item.topic,
                item.alert.opened,
                item.last_day,
                item.series_ids if item.alert.segment else None,
                not item.alert.closed,
            )
            for item in recent
            if not item.is_accepted and not is_weekly(item)
        ]

    def _update_alerts(self, day: date, outcome: DayOutcome) -> None:
        by_topic: dict[Topic, TopicFindings] = {}
        for test in outcome.tests:
            strengths = np.fmax.reduce(test.deviations.strength, axis=(0, 2))
            for variable in np.flatnonzero(strengths >= HOLD_STRENGTH).tolist():
                topic = test.monitor.topics[variable]
                held_ids = [item.series_ids[0] for item in self.list_open(topic)]
                detected = collect_findings(test, variable, held_ids)
                by_topic[topic] = self._remove_mix_effects(detected, outcome.tests)
        ongoing: list[tuple[Finding, TrackedAlert]] = []
        for tracked in self.list_open():
            if primary := self._continue_alert(tracked, day, outcome.tests, by_topic):
                ongoing.append((primary, self.tracked[tracked.alert.id]))
        for kind in DRIFT_KINDS:
            findings = [
                finding
                for topic, detected in by_topic.items()
                if topic.kind is kind and kind not in self._options.alerts.disable
                for finding in detected.findings
                if not any(
                    primary.topic == topic and is_covered(finding, primary, tracked.series_ids)
                    for primary, tracked in ongoing
                )
            ]
            if findings:
                reported = [
                    primary
                    for primary, t in ongoing
                    if primary.topic.kind is kind and not t.is_secondary
                ]
                self._open_alerts(day, group_findings(findings, reported), outcome.tests, by_topic)
        for tracked in sorted(self.list_open(), key=lambda item: item.alert.severity.rank):
            if tracked.last_day == day:
                series_ids = by_topic[tracked.topic].series_ids
                if tracked.alert.segment:
                    series_ids = list({*series_ids} & {*tracked.series_ids})
                cells = [(tracked.topic, series_id) for series_id in series_ids]
                outcome.severities.update(dict.fromkeys(cells, tracked.alert.severity))

    def _remove_mix_effects(
        self, detected: TopicFindings, tests: Sequence[DayTest]
    ) -> TopicFindings:
        """Return `detected` without the findings that a changed mix of segments explains."""
        if not detected.findings:
            return detected
        test, variable = detected.findings[0].test, detected.findings[0].variable
        if not (mix_change := find_mix_change(test, variable, tests)):
            return detected
        explained = list(filter(mix_change.explains_finding, detected.findings))
        if has_volume_drift(tests):
            # A closed secondary alert keeps a partly loaded day out of the history.
            for finding in explained:
                alert = _create_drift_alert(
                    finding, Severity.WARNING, build_details(finding, [], [], None)
                )
                closed = alert.close(test.day, CloseReason.RETIRED)
                self.tracked[closed.id] = TrackedAlert(
                    closed, (finding.series.id,), test.day, is_secondary=True
                )
        remaining = [item for item in detected.findings if not mix_change.explains_finding(item)]
        return replace(detected, findings=remaining)

    def _continue_alert(
        self,
        tracked: TrackedAlert,
        day: date,
        tests: Sequence[DayTest],
        by_topic: Mapping[Topic, TopicFindings],
    ) -> Finding | None:
        """Update or close an open alert, and return its finding if it still fires."""
        alert, series_id = tracked.alert, tracked.series_ids[0]
        detected = by_topic.get(tracked.topic, TopicFindings([], []))
        primary = next((item for item in detected.findings if item.series.id == series_id), None)
        if not primary:
            if any(test.is_tested(tracked.topic, series_id) for test in tests):
                self._close_alert(tracked, day, CloseReason.RECOVERED)
            return None
        if tracked.is_secondary and not any(
            other.alert.incident == alert.incident and other.alert.kind == alert.kind
            for other in self.list_open()
            if not other.is_secondary
        ):
            # The alerts that named it have closed, so it is opened again as an alert.
            self._close_alert(tracked, day, CloseReason.RETIRED)
            return None
        others = [
            f
            for f in detected.findings
            if f is not primary and is_covered(f, primary, tracked.series_ids)
        ]
        score_change = find_score_change(primary, tests, (day - alert.opened).days)
        severity = self._grade_finding(primary, score_change, tracked.is_collapsed)
        if severity.rank > alert.severity.rank:
            alert = replace(alert, severity=severity, critical_since=day)
        if severity is alert.severity:
            details = build_details(primary, others, detected.unlisted_ids, score_change)
            alert = replace(alert, details=details)
        series_ids = (*tracked.series_ids, *(f.series.id for f in others), *detected.unlisted_ids)
        self.tracked[alert.id] = replace(
            tracked,
            alert=alert,
            series_ids=tuple(dict.fromkeys(series_ids if alert.segment else [series_id])),
            last_day=day,
            is_collapsed=primary.is_collapse,
        )
        return primary

    def _open_alerts(
        self,
        day: date,
        groups: Sequence[FindingGroup],
        tests: Sequence[DayTest],
        by_topic: Mapping[Topic, TopicFindings],
    ) -> None:
        for rank, group in enumerate(groups):
            primary, topic = group.primary, group.primary.topic
            unlisted_ids = by_topic[topic].unlisted_ids
            score_change = find_score_change(primary, tests, age_days=0)
            details = build_details(primary, group.others, unlisted_ids, score_change)
            alert = _create_drift_alert(
                primary, self._grade_finding(primary, score_change), details
            )
            alert = replace(
                alert,
                incident=self._find_incident(alert, group.is_secondary)
                or compute_incident_id(alert.id, day),
                finding={"rank": rank, "notes": [] if rank else describe_other_topics(groups)},
            )
            other_ids = (
                [*(item.series.id for item in group.others), *unlisted_ids] if alert.segment else []
            )
            self.tracked[alert.id] = TrackedAlert(
                alert, (primary.series.id, *other_ids), day, primary.is_collapse, group.is_secondary
            )

    def _grade_finding(
        self, finding: Finding, score_change: Finding | None, was_collapsed: bool = False
    ) -> Severity:
        topic = finding.topic
        may_be_retrained = topic.model_version is None and finding.test.day in self._baseline_days
        if topic.kind is AlertKind.SCORE_DRIFT and may_be_retrained and not finding.is_constant:
            return Severity.WARNING
        return grade_finding(finding, score_change, was_collapsed)

    def _find_incident(self, alert: Alert, is_secondary: bool) -> str | None:
        """Return the incident of an alert of the same day, or of one just before in its rows."""
        for tracked in reversed(self.list_open()):
            other, age = tracked.alert, alert.opened - tracked.alert.opened
            is_close = age <= _INCIDENT_WINDOW or (is_secondary and other.kind == alert.kind)
            if not age or (is_close and may_share_rows(alert.segment, other.segment)):
                return other.incident
        return None

    def _close_alert(self, tracked: TrackedAlert, day: date, reason: CloseReason) -> None:
        """Close `tracked`. If its change is accepted, close its incident's secondary alerts too."""
        is_accepted, alert = reason in (CloseReason.EXPIRED, CloseReason.CLOSED), tracked.alert
        closing = [tracked]
        if is_accepted:
            secondary = (item for item in self.list_open() if item.is_secondary)
            closing += [item for item in secondary if item.alert.incident == alert.incident]
        for item in closing:
            closed = item.alert.close(day, reason)
            self.tracked[closed.id] = replace(item, alert=closed, is_accepted=is_accepted)
