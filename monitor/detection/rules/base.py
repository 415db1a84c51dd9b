"""The interface between the alert engine and its rules."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from monitor.detection.alert_state import AlertTracker
from monitor.detection.baseline import Baseline
from monitor.detection.day_metrics import DayMetrics
from monitor.detection.history import HistoryBuffer, RecentDays
from monitor.detection.types import Alert, CloseReason
from monitor.stats.arrays import Floats, Integers


@dataclass(frozen=True)
class DetectionResult:
    """A day's own outcome, per row of its metrics. Rules update the arrays in place."""

    day: DayMetrics
    # Values of `Severity.rank`.
    severity_ranks: Integers
    p_adjusted: Floats


@dataclass(frozen=True)
class RuleContext:
    """What a rule reads and changes on one day."""

    day: DayMetrics
    history: HistoryBuffer
    # None on a day without rows, and while the baseline is pending.
    recent: RecentDays | None
    # State that must survive a restart goes here, never into the rule.
    tracker: AlertTracker
    result: DetectionResult


class AlertRule(Protocol):
    """Opens and closes alerts. The engine passes it the days in order."""

    # If false, the rule also runs while the baseline is pending.
    requires_baseline: ClassVar[bool] = True
    # If false, the rule also runs on days whose labels are not yet due.
    requires_labels: ClassVar[bool] = True

    def __init__(self, baseline: Baseline) -> None: ...

    def evaluate_day(self, context: RuleContext) -> None:
        """Fire or close alerts through `context.tracker`."""

    def review_alert(self, alert: Alert, latest: RuleContext) -> CloseReason | None:
        """Return why a stored, open alert that a replay did not raise again should close.

        Rows or settings have changed since it fired. Return None if the alert is another rule's,
        or if the days up to `latest` do not show that its problem is gone.
        """
        return None
