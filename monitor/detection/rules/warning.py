"""The `auc` warning, from one day's DeLong test against the baseline."""

from datetime import date

import numpy as np

from monitor.detection.alert_state import AlertState
from monitor.detection.baseline import Baseline
from monitor.detection.columns import AlertMetric
from monitor.detection.day_metrics import DayMetrics
from monitor.detection.descriptions import describe_day_change
from monitor.detection.history import RecentDays
from monitor.detection.limits import AlertLimits
from monitor.detection.rules.base import AlertRule, RuleContext
from monitor.detection.types import AlertKind, CloseReason, Severity
from monitor.stats.arrays import Mask

# The name of the condition. It stores the number of tested days since the warning last fired.
_WARNING = "warning"
# A warning can recover after the first number of such days, and expires after the second.
_MIN_PASS_COUNT, _MAX_PASS_COUNT = 3, 14
# It also expires on an untested day with rows, from this many days after it last fired.
_MAX_AGE_DAYS = 28
# The mean of the tested days must be this near the baseline, in standard deviations of one day.
_MAX_REMAINING_SDS = 0.15


class WarningRule(AlertRule):
    def __init__(self, baseline: Baseline) -> None:
        self._limits = baseline.limits

    def evaluate_day(self, context: RuleContext) -> None:
        day, tracker = context.day, context.tracker
        if not context.recent:
            return
        warnings = find_delong_warnings(day, self._limits)
        passes = _find_testable_rows(day, self._limits) & ~warnings
        for state in tracker.list_open_states(AlertKind.AUC):
            if _WARNING not in state.conditions:
                continue
            row = day.find_row(state.alert.series_id)
            if state.alert.severity is Severity.CRITICAL:
                # The conditions that made it critical now decide when it closes.
                tracker.clear_condition(state.alert.key, _WARNING, CloseReason.EXPIRED)
            elif row is not None and passes[row]:
                self._count_pass(context, context.recent, state, row)
            elif (
                row is not None
                and day.row_counts[row]
                and not day.waiting_for_labels[row]
                and _count_days_since_firing(state, day.day) >= _MAX_AGE_DAYS
            ):
                tracker.clear_condition(state.alert.key, _WARNING, CloseReason.EXPIRED)
        for row in np.flatnonzero(warnings).tolist():
            key = int(day["series_id"][row]), AlertKind.AUC
            if (current := tracker.get_state(key)) and current.alert.severity is Severity.CRITICAL:
                continue
            p_adjusted = float(context.result.p_adjusted[row])
            details = describe_day_change(day, row, None if np.isnan(p_adjusted) else p_adjusted)
            tracker.fire_alert(key, Severity.WARNING, day.day, details)
            tracker.set_condition(key, _WARNING, [0])

    def _count_pass(
        self, context: RuleContext, recent: RecentDays, state: AlertState, row: int
    ) -> None:
        key, details = state.alert.key, state.alert.details
        pass_count = state.conditions[_WARNING][0] + 1
        context.tracker.set_condition(key, _WARNING, [pass_count])
        if pass_count < _MIN_PASS_COUNT:
            return
        day_count = _count_days_since_firing(state, context.day.day)
        estimate = recent.estimate_change(AlertMetric.AUC, min(day_count, recent.day_count))
        index, change = recent.indices[row], details.change or -1.0
        tolerance = max(
            _MAX_REMAINING_SDS * estimate.day_sd[index],
            min(self._limits.get_value("min_drop", key[0]) / 4, abs(change) / 3),
        )
        if estimate.change[index] * np.sign(change) <= tolerance:
            context.tracker.clear_condition(key, _WARNING, CloseReason.RECOVERED)
        elif pass_count >= _MAX_PASS_COUNT:
            context.tracker.clear_condition(key, _WARNING, CloseReason.EXPIRED)


def find_delong_warnings(day: DayMetrics, limits: AlertLimits) -> Mask:
    """Return the rows whose DeLong test is significant in a direction that alerts."""
    alerting_direction = (day["auc"] < day["baseline_auc"]) | (limits.options.direction == "both")
    significant = day["p_value"] < limits.get_values("alpha", day["series_id"])
    is_enabled = AlertKind.AUC not in limits.options.disable
    return np.asarray(
        _find_testable_rows(day, limits) & significant & alerting_direction & is_enabled
    )


def _count_days_since_firing(state: AlertState, day: date) -> int:
    return (day - date.fromisoformat(state.alert.details.day)).days


def _find_testable_rows(day: DayMetrics, limits: AlertLimits) -> Mask:
    has_counts = day.has_class_counts(limits.get_values("min_class_count", day["series_id"]))
    return np.asarray(day.tested & has_counts & ~day.has_shifted_mix)
