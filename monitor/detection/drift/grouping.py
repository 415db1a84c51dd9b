"""Groups a day's findings by cause, so that one fault gives few alerts, and grades them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from monitor.detection.drift.findings import Finding, find_strongest_change
from monitor.detection.drift.metrics import DriftMetric
from monitor.detection.drift.monitors import DayTest
from monitor.detection.drift.segment_mix import find_mix_change, has_volume_drift
from monitor.detection.types import AlertKind, Severity
from monitor.segments import may_share_rows

# Further segments, features or classes of one day are named in the notes of these alerts.
_MAX_NEW_ALERTS_PER_KIND = 3
# A feature whose drift has less than this share of another's strength is a side effect of it.
_MIN_RELATIVE_STRENGTH = 0.5
# Drift that is this much more concentrated than that of an open alert has spread beyond it.
_SPREAD_FACTOR = 2.0
# The strength of score drift that makes a broken feature critical, by the age of its alert in days.
# Noise passes a weak test that is repeated daily. The second day may be the fault's first full one.
_MIN_SCORE_STRENGTHS = (0.6, 0.7, 1.0)


@dataclass
class FindingGroup:
    """The findings of one topic that one alert reports."""

    primary: Finding
    # Of the strongest finding in the group.
    strength: float
    others: list[Finding] = field(default_factory=list)
    # Another topic's alert names it, and it gets none of its own.
    is_secondary: bool = False

    def add_finding(self, finding: Finding) -> None:
        self.others.append(finding)
        self.strength = max(self.strength, finding.strength)


def is_covered(finding: Finding, primary: Finding, member_ids: Collection[int] = ()) -> bool:
    """Return whether the alert about `primary`, and its `member_ids`, accounts for `finding`."""
    if may_share_rows(finding.series.segment, primary.series.segment):
        return finding.concentration <= _SPREAD_FACTOR * primary.concentration
    return finding.series.id in member_ids


def group_findings(findings: Sequence[Finding], ongoing: Sequence[Finding]) -> list[FindingGroup]:
    """Return the groups of new `findings` of one kind, the likeliest cause first.

    Each topic's findings come in order of concentration. `ongoing` are those of open alerts.
    """
    groups: list[FindingGroup] = []
    for finding in findings:
        same_topic = (group for group in groups if group.primary.topic == finding.topic)
        if group := next((item for item in same_topic if is_covered(finding, item.primary)), None):
            group.add_finding(finding)
        else:
            groups.append(FindingGroup(finding, finding.strength))
    groups.sort(key=_get_group_order)
    selected: list[FindingGroup] = []
    for group in groups:
        alerting = [item for item in selected if not item.is_secondary]
        is_full = len(alerting) >= _MAX_NEW_ALERTS_PER_KIND
        same_topic = (item for item in selected if item.primary.topic == group.primary.topic)
        if is_full and (sibling := next(same_topic, None)):
            for finding in (group.primary, *group.others):
                sibling.add_finding(finding)
        else:
            group.is_secondary = is_full or _is_side_effect(group, alerting, ongoing)
            selected.append(group)
    return selected


def _get_group_order(group: FindingGroup) -> tuple[bool, float]:
    if group.primary.is_only_dependence:
        return True, group.primary.changes[DriftMetric.DEPENDENCE]
    return False, -round(group.strength, 3)


def _is_side_effect(
    group: FindingGroup, stronger: Sequence[FindingGroup], ongoing: Sequence[Finding]
) -> bool:
    primary = group.primary

    def is_related(other: Finding) -> bool:
        shares_rows = may_share_rows(primary.series.segment, other.series.segment)
        return shares_rows and other.topic != primary.topic

    if primary.topic.feature is None or primary.has_invalid_values:
        return False
    related = [other for other in stronger if is_related(other.primary)]
    if group.primary.is_only_dependence:
        # Whatever breaks one feature makes it a worse predictor of the others.
        return bool(related) or any(is_related(other) and other.is_broken for other in ongoing)
    return any(group.strength < _MIN_RELATIVE_STRENGTH * other.strength for other in related)


def find_score_change(finding: Finding, tests: Sequence[DayTest], age_days: int) -> Finding | None:
    """Return how the scores have moved in the series of a broken feature, if they have.

    `tests` are all those of the day. `age_days` is 0 on the day that the feature's alert opens.
    """
    if finding.topic.feature is None or not finding.is_broken:
        return None
    # Missing rows change the mix, and with it both features and scores.
    if not finding.has_invalid_values and has_volume_drift(tests):
        return None
    min_strength = _MIN_SCORE_STRENGTHS[min(age_days, len(_MIN_SCORE_STRENGTHS) - 1)]
    for test in tests:
        if test.monitor.stream.kind is AlertKind.SCORE_DRIFT and (
            change := find_strongest_change(test, finding.series.id, min_strength)
        ):
            mix_change = find_mix_change(test, change.variable, tests)
            if not (mix_change and mix_change.explains_finding(change)):
                return change
    return None


def grade_finding(
    finding: Finding, score_change: Finding | None, was_collapsed: bool = False
) -> Severity:
    """`score_change` is from `find_score_change`. `was_collapsed` describes the day before."""
    if score_change or finding.has_critical_scores or (finding.is_collapse and was_collapsed):
        return Severity.CRITICAL
    return Severity.WARNING
