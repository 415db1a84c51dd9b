"""Groups alerts with one cause into incidents, and marks the alerts that get much worse.

An alert joins an incident if the drops that the incident has reported predict its own drop over
the same days. docs/alerts.md has the rules.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import combinations

import numpy as np

from monitor.detection.alert_state import AlertState, compute_incident_id
from monitor.detection.baseline import Baseline
from monitor.detection.columns import AlertMetric
from monitor.detection.descriptions import describe_worsening
from monitor.detection.drops import (
    AUC_SHORTFALL,
    WORSENING_WINDOWS,
    DropEstimator,
    compute_worsening_margin,
)
from monitor.detection.rules.base import RuleContext
from monitor.detection.types import PERFORMANCE_KINDS, Alert, AlertKind, Severity
from monitor.segments import Segment, may_share_rows

_SegmentKey = frozenset[tuple[str, str | None]]

# A predicted drop explains an observed one that is at most this many standard errors larger.
_MAX_UNEXPLAINED_ERRORS = 4.0
# A prediction must also amount to this share of the drop, or it would explain any weak alert.
_MIN_EXPLAINED_SHARE = 0.2
# Scores that change in one segment also reorder pairs with rows of the other segments.
_CROSS_SEGMENT_FACTOR = 1.5
# A segment whose drop is this multiple of its parent's is a cause of the parent's.
_MIN_CONCENTRATION = 1.7
# An incident is confined to its segments if the other rows show under this share of its drop.
_MAX_CONFINED_SHARE = 0.4
# Bounds the time that thousands of alerting segments take. The others hold few rows.
_MAX_CONTRIBUTORS = 50

# Kinds that one broken data load can raise together.
_DATA_KINDS = (AlertKind.NO_DATA, AlertKind.LABELS, AlertKind.INVALID_ROWS)


def update_incidents(baseline: Baseline, context: RuleContext) -> None:
    """Mark worsened alerts, then assign those that opened or turned critical on this day."""
    if context.tracker.state.open_alerts:
        drops = DropEstimator(baseline, context)
        _mark_worsened_alerts(drops, context)
        _assign_incidents(drops, context)


class _Incident:
    """The open alerts of one incident, by segment."""

    def __init__(self, incident_id: str, states: Iterable[AlertState] = ()) -> None:
        self.id = incident_id
        self.members: dict[_SegmentKey, list[AlertState]] = defaultdict(list)
        self._contributions: dict[tuple[AlertMetric, int], list[tuple[Segment, float, float]]] = {}
        for state in states:
            self.add_member(state)

    def add_member(self, state: AlertState) -> None:
        self.members[frozenset(state.alert.segment.items())].append(state)

    def explains(self, drops: DropEstimator, alert: Alert, metric: AlertMetric, days: int) -> bool:
        """Return whether this incident accounts for the alert's change over the last `days`."""
        segment = frozenset(alert.segment.items())
        if any(state.alert.series_id == alert.series_id for state in self.members.get(segment, ())):
            return True
        drop, error = drops.estimate_drop(alert, metric, days)
        return abs(drop) > 0 and any(
            expected / drop >= _MIN_EXPLAINED_SHARE
            and abs(drop) - abs(expected) <= _MAX_UNEXPLAINED_ERRORS * error
            for expected in self._predict_drops(drops, alert, metric, days)
        )

    def _predict_drops(
        self, drops: DropEstimator, alert: Alert, metric: AlertMetric, days: int
    ) -> Iterator[float]:
        """Yield the drops that wider alerts predict, then those that narrower ones predict."""
        if wider := self._predict_from_wider_alerts(drops, alert, metric, days):
            # The residual of a few days is noisy, so the incident's whole duration confirms it.
            lasting = self._predict_from_wider_alerts(drops, alert, metric, self._count_days(drops))
            for key, (_, residual) in wider.items():
                drop, lasting_residual = lasting.get(key, (0.0, 0.0))
                if not drop or lasting_residual / drop >= _MAX_CONFINED_SHARE:
                    yield residual
        inside: dict[frozenset[str], float] = defaultdict(float)
        for segment, share, drop in self._list_contributions(drops, metric, days):
            if alert.segment.items() < segment.items():
                inside[frozenset(segment)] += drop * share / drops.get_row_share(alert)
        yield from (_CROSS_SEGMENT_FACTOR * drop for drop in inside.values())

    def _predict_from_wider_alerts(
        self, drops: DropEstimator, alert: Alert, metric: AlertMetric, days: int
    ) -> dict[Hashable, tuple[float, float]]:
        """Return the drop and its residual, for each enclosing series and each other dimension."""
        own_drop = drops.estimate_drop(alert, metric, days)[0]
        # A warning's drop is mostly noise, so only a critical alert counts as a cause of its own.
        is_critical = alert.severity is Severity.CRITICAL
        siblings = [(alert.segment, drops.get_row_share(alert), own_drop)] if is_critical else []
        overlapping: dict[frozenset[str], float] = defaultdict(float)
        for segment, share, drop in self._list_contributions(drops, metric, days):
            if segment.keys() == alert.segment.keys():
                siblings.append((segment, share, drop))
            elif segment and _is_overlapping(alert.segment, segment):
                overlapping[frozenset(segment)] += drop * share
        predictions: dict[Hashable, tuple[float, float]] = {
            dimension: (drop, _compute_residual_drop(drop, 1, siblings))
            for dimension, drop in overlapping.items()
        }
        for parent_key in _list_enclosing_segments(alert.segment):
            for parent in self.members.get(parent_key, ()):
                drop = _get_reported_drop(drops, parent, metric, days)
                children = [item for item in siblings if parent_key <= item[0].items()]
                residual = _compute_residual_drop(drop, drops.get_row_share(parent.alert), children)
                predictions[parent.alert.series_id] = drop, residual
        return predictions

    def _count_days(self, drops: DropEstimator) -> int:
        """Return the number of days since the onset of the first member."""
        return drops.count_days(next(iter(self.members.values()))[0].alert)

    def _list_contributions(
        self, drops: DropEstimator, metric: AlertMetric, days: int
    ) -> list[tuple[Segment, float, float]]:
        """Return the segment, row share and drop of the largest members, as of the first call."""
        if (metric, days) not in self._contributions:
            states = [states[0] for states in self.members.values()]
            states.sort(key=lambda state: -drops.get_row_share(state.alert))
            self._contributions[metric, days] = [
                (state.alert.segment, drops.get_row_share(state.alert), drop)
                for state in states[:_MAX_CONTRIBUTORS]
                if np.isfinite(drop := _get_reported_drop(drops, state, metric, days))
            ]
        return self._contributions[metric, days]


def _is_overlapping(segment: Segment, other: Segment) -> bool:
    """Return whether `other` shares rows with `segment` without lying inside it."""
    return may_share_rows(segment, other) and not segment.items() < other.items()


def _compute_residual_drop(
    parent_drop: float, parent_share: float, segments: Iterable[tuple[Segment, float, float]]
) -> float:
    """Return the parent's drop without those of its `segments` in which the drop is concentrated.

    What one country causes in the overall AUC predicts nothing for another country.
    """
    causes = [
        (share, drop)
        for _, share, drop in segments
        if abs(drop) > _MIN_CONCENTRATION * abs(parent_drop)
    ]
    remaining_share = parent_share - sum(share for share, _ in causes)
    remaining_drop = parent_drop * parent_share - sum(share * drop for share, drop in causes)
    return remaining_drop / remaining_share if remaining_share > 0 else 0.0


def _get_reported_drop(
    drops: DropEstimator, state: AlertState, metric: AlertMetric, days: int
) -> float:
    """Return the member's drop over the last `days`, up to the size that has been reported."""
    drop, error = drops.estimate_drop(state.alert, metric, days)
    reported = state.reported_drops.get(drops.flat_names[metric])
    if reported is None:
        return drop
    # Anything below the size that counts as much worse is part of the reported problem.
    return min(drop, reported + max(compute_worsening_margin(metric, reported), error))


def _list_enclosing_segments(segment: Segment) -> list[_SegmentKey]:
    """Return every segment that contains `segment`, from overall to itself."""
    pairs = list(segment.items())
    return [frozenset(part) for size in range(len(pairs) + 1) for part in combinations(pairs, size)]


def _mark_worsened_alerts(drops: DropEstimator, context: RuleContext) -> None:
    """Record the drops of series that turn critical, and mark those that exceed them by far."""
    tracker, day = context.tracker, context.day.day
    by_series: dict[int, list[AlertState]] = defaultdict(list)
    for state in tracker.list_open_states(*PERFORMANCE_KINDS):
        if state.alert.severity is Severity.CRITICAL:
            by_series[state.alert.series_id].append(state)
    # Those of the series handled so far that have been critical since before this day.
    incidents: dict[str, _Incident] = {}
    split_incidents: list[_Incident] = []
    for states in sorted(
        by_series.values(), key=lambda states: _get_breadth_order(drops, states[0])
    ):
        states.sort(key=lambda state: state.alert.critical_since or day)
        alert, reported = states[0].alert, dict(states[0].reported_drops)
        worsening = drops.find_worsening(alert, reported)
        for metric, name in drops.flat_names.items():
            if worsening or name not in reported:
                windows = WORSENING_WINDOWS if worsening else [drops.count_days(alert)]
                sizes = [drops.estimate_drop(alert, metric, days)[0] for days in windows]
                if finite_sizes := [size for size in sizes if np.isfinite(size)]:
                    reported[name] = max(0.0, reported.get(name, 0.0), *finite_sizes)
        incident = incidents.setdefault(alert.incident, _Incident(alert.incident))
        candidates = [incident, *split_incidents]
        if worsening and not any(item.explains(drops, alert, *worsening) for item in candidates):
            assert drops.recent
            if not alert.segment and _has_spread(drops, context, states[0], *worsening):
                incident = _Incident(compute_incident_id(alert.id, day))
                split_incidents.append(incident)
                for state in states:
                    tracker.update_alert(state.alert.key, incident=incident.id)
            details = describe_worsening(drops.options, drops.recent, alert, *worsening)
            tracker.update_alert(
                alert.key,
                details=details,
                worsened_on=day,
                worsening_count=alert.worsening_count + 1,
            )
            if states[0].onset:
                tracker.update_state(alert.key, onset=details.first_day)
        if drops.flat_names[AlertMetric.AUC] not in reported:
            _track_auc_shortfall(drops, context, alert, reported)
        for state in states:
            if state.reported_drops != reported:
                tracker.update_state(state.alert.key, reported_drops=reported)
        incident.add_member(replace(states[0], reported_drops=reported))


def _has_spread(
    drops: DropEstimator, context: RuleContext, overall: AlertState, metric: AlertMetric, days: int
) -> bool:
    """Return whether a few segments of its incident caused the overall drop, but no longer do."""
    name = drops.flat_names[metric]
    by_dimension: dict[frozenset[str], dict[int, tuple[float, float, float]]] = defaultdict(dict)
    for state in context.tracker.list_open_states(*PERFORMANCE_KINDS):
        alert = state.alert
        if alert.segment and alert.incident == overall.alert.incident and state.reported_drops:
            share, drop = drops.get_row_share(alert), drops.estimate_drop(alert, metric, days)[0]
            parts = share, share * state.reported_drops.get(name, 0.0), share * drop
            by_dimension[frozenset(alert.segment)][alert.series_id] = parts
    overall_drop = drops.estimate_drop(overall.alert, metric, days)[0]
    totals = (np.nansum(list(parts.values()), axis=0) for parts in by_dimension.values())
    return any(
        share < _MAX_CONFINED_SHARE
        and reported >= (1 - _MAX_CONFINED_SHARE) * overall.reported_drops[name]
        and current < _MAX_CONFINED_SHARE * overall_drop
        for share, reported, current in totals
    )


def _track_auc_shortfall(
    drops: DropEstimator, context: RuleContext, alert: Alert, reported_drops: dict[str, float]
) -> None:
    """For a series without a baseline, record the day's AUC, and mark a far lower one later."""
    shortfall = drops.find_unreported_shortfall(alert, reported_drops.get(AUC_SHORTFALL))
    if shortfall is None:
        return
    if AUC_SHORTFALL in reported_drops:
        context.tracker.update_alert(
            alert.key, worsened_on=context.day.day, worsening_count=alert.worsening_count + 1
        )
    reported_drops[AUC_SHORTFALL] = shortfall


def _get_breadth_order(drops: DropEstimator, state: AlertState) -> tuple[int, float]:
    return len(state.alert.segment), -drops.get_row_share(state.alert)


def _assign_incidents(drops: DropEstimator, context: RuleContext) -> None:
    tracker, day = context.tracker, context.day.day
    assigned, unassigned = list[AlertState](), list[AlertState]()
    for state in tracker.list_open_states():
        is_new = day in (state.alert.opened, state.alert.critical_since)
        (unassigned if is_new else assigned).append(state)
    if not unassigned:
        return
    unassigned.sort(
        key=lambda state: (-state.alert.severity.rank, *_get_breadth_order(drops, state))
    )
    critical_ids = {s.alert.incident for s in assigned if s.alert.severity is Severity.CRITICAL}
    critical_incidents = _group_by_incident(assigned, Severity.CRITICAL)
    # A warning is looked up by segment, since thousands of segments have hundreds of warnings.
    warnings: dict[_SegmentKey, list[AlertState]] = defaultdict(list)
    for state in assigned:
        if state.alert.kind in PERFORMANCE_KINDS and state.alert.incident not in critical_ids:
            warnings[frozenset(state.alert.segment.items())].append(state)
    other_alerts = [state.alert for state in assigned if state.alert.kind not in PERFORMANCE_KINDS]
    todays_incident: _Incident | None = None

    for state in unassigned:
        alert, incident_id = state.alert, None
        if alert.kind not in PERFORMANCE_KINDS:
            incident_id = _find_data_incident(alert, other_alerts, day)
        elif incident := _find_explaining_incident(drops, alert, critical_incidents):
            incident_id = incident.id
        elif alert.severity is Severity.WARNING:
            enclosing = [
                w for key in _list_enclosing_segments(alert.segment) for w in warnings[key]
            ]
            candidates = _group_by_incident(enclosing, Severity.WARNING)
            candidates = [todays_incident, *candidates] if todays_incident else candidates
            incident = _find_explaining_incident(drops, alert, candidates)
            incident_id = incident.id if incident else None
        else:
            # Whatever else turns critical on one day is one page. An escalated warning keeps its
            # incident, unless that is paging for another problem.
            keeps_id = alert.incident not in critical_ids
            todays_incident = todays_incident or _Incident(
                alert.incident if keeps_id else compute_incident_id(alert.id, day)
            )
            todays_incident.add_member(state)
            incident_id = todays_incident.id
        state = tracker.update_alert(alert.key, incident=incident_id or alert.incident)
        if alert.kind not in PERFORMANCE_KINDS:
            other_alerts.append(state.alert)
        elif alert.severity is Severity.WARNING and not incident_id:
            warnings[frozenset(alert.segment.items())].append(state)


def _group_by_incident(states: Iterable[AlertState], severity: Severity) -> list[_Incident]:
    """Return the incidents of the performance alerts that have `severity`."""
    incidents: dict[str, _Incident] = {}
    for state in sorted(states, key=lambda state: state.alert.opened):
        alert = state.alert
        if alert.kind in PERFORMANCE_KINDS and alert.severity is severity:
            incidents.setdefault(alert.incident, _Incident(alert.incident)).add_member(state)
    return list(incidents.values())


def _find_explaining_incident(
    drops: DropEstimator, alert: Alert, incidents: Sequence[_Incident]
) -> _Incident | None:
    metric, days = AlertMetric(alert.details.metric or AlertMetric.AUC), drops.count_days(alert)
    return next((item for item in incidents if item.explains(drops, alert, metric, days)), None)


def _find_data_incident(alert: Alert, open_alerts: Iterable[Alert], day: date) -> str | None:
    """Return the incident of an alert of the same kind, or of another that opened on `day`."""
    if alert.opened != day:
        return None
    for other in open_alerts:
        # A problem in one segment does not cover the same problem in all rows.
        is_covered = other.kind == alert.kind and bool(alert.segment or not other.segment)
        same_load = other.opened == day and other.kind in _DATA_KINDS and alert.kind in _DATA_KINDS
        if is_covered or same_load:
            return other.incident
    return None
