"""Critical `auc`, `partial_auc` and `threshold` alerts: the window test and its recovery."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date

import numpy as np

from monitor.detection.alert_state import AlertState
from monitor.detection.baseline import Baseline
from monitor.detection.columns import AlertMetric, list_alert_metrics
from monitor.detection.descriptions import describe_window_change
from monitor.detection.history import KIND_BY_METRIC, RecentDays
from monitor.detection.recovery import (
    has_recovered,
    is_recovering,
    pack_recovery_state,
    unpack_recovery_state,
    update_recovery_test,
)
from monitor.detection.rules.base import AlertRule, RuleContext
from monitor.detection.types import PERFORMANCE_KINDS, Alert, AlertKey, CloseReason, Severity
from monitor.detection.window_test import WindowTestResult
from monitor.segments import format_version
from monitor.stats.arrays import Floats

# A condition is named after the flat name of its metric. It holds a packed recovery state or,
# until the days that fired it have their labels, only the number of tested days since.
_CONDITION_PREFIX = "estimates"
_MAX_DAYS_WITHOUT_RECOVERY_STATE = 14
# A stored alert that a replay does not raise again has recovered if at most this much of its
# change remains in the recomputed days, and the rest is within this many standard errors of zero.
_MAX_REMAINING_SHARE, _MAX_REMAINING_ERRORS = 1 / 3, 1.0


class PerformanceRule(AlertRule):
    def __init__(self, baseline: Baseline) -> None:
        self._baseline, self._options = baseline, baseline.options
        self._condition_names = {
            metric: baseline.codec.get_flat_name(_CONDITION_PREFIX, metric)
            for metric in list_alert_metrics(baseline.options)
        }

    def evaluate_day(self, context: RuleContext) -> None:
        self._retire_conditions(context)
        if not (recent := context.recent):
            return
        results = self._baseline.window_test.test_last_day(recent.histories)
        p_values = self._align_p_values(recent, results)
        if recovered_keys := self._update_recovery_tests(context, recent):
            self._clear_recovered(context, recovered_keys, p_values)
        context.result.p_adjusted[:] = np.fmin.reduce(list(p_values.values()))
        alphas = self._baseline.limits.get_values("alpha", context.day["series_id"])
        for row in np.flatnonzero(context.result.p_adjusted < alphas).tolist():
            context.result.severity_ranks[row] = Severity.CRITICAL.rank
            for kind in PERFORMANCE_KINDS:
                if significant := self._find_significant_metrics(p_values, kind, row, alphas[row]):
                    self._fire_critical(context, recent, row, significant, results)

    def review_alert(self, alert: Alert, latest: RuleContext) -> CloseReason | None:
        details, recent = alert.details, latest.recent
        row = latest.day.find_row(alert.series_id)
        if not details.metric or not details.change or not recent or row is None:
            return None
        metric, index = AlertMetric(details.metric), recent.indices[row]
        if metric not in self._condition_names or index < 0:
            return None
        if details.change > 0 and self._options.alerts.direction != "both":
            return CloseReason.RETIRED
        day_count = recent.count_days_since(details.first_day)
        estimate = recent.estimate_change(metric, day_count)
        remaining = estimate.change[index] * np.sign(details.change)
        min_change = self._baseline.window_test.compute_min_change(metric, estimate.baseline_value)
        # An alert overstates its change, so a lasting one can shrink to that share with more days.
        tolerance = max(
            min_change[index] / 2, _MAX_REMAINING_ERRORS * estimate.standard_error[index]
        )
        is_gone = remaining <= min(_MAX_REMAINING_SHARE * abs(details.change), tolerance)
        return CloseReason.RECOVERED if is_gone else None

    def _retire_conditions(self, context: RuleContext) -> None:
        """Clear conditions that fired under another threshold, partial_auc_fpr or direction."""
        drops_only = self._options.alerts.direction != "both"
        for state in context.tracker.list_open_states(*PERFORMANCE_KINDS):
            for name, values in state.conditions.items():
                is_rise = len(values) > 1 and values[0] > 0
                is_obsolete = name not in self._condition_names.values() or (is_rise and drops_only)
                if name.startswith(_CONDITION_PREFIX) and is_obsolete:
                    context.tracker.clear_condition(state.alert.key, name, CloseReason.RETIRED)

    def _align_p_values(
        self, recent: RecentDays, results: Mapping[AlertMetric, WindowTestResult]
    ) -> dict[AlertMetric, Floats]:
        """Return each metric's adjusted p-values per row of the day."""
        tested = recent.day.tested & (recent.indices >= 0)
        alphas, p_values = self._baseline.limits.get_values("alpha", recent.day["series_id"]), {}
        for metric, result in results.items():
            values = result.p_adjusted[recent.indices]
            # An upper bound can prove a drop, but it says nothing when it is not significant.
            is_proven = recent.is_upper_bound & (values < alphas)
            is_enabled = KIND_BY_METRIC[metric] not in self._options.alerts.disable
            p_values[metric] = np.where((tested | is_proven) & is_enabled, values, np.nan)
        return p_values

    def _find_significant_metrics(
        self, p_values: Mapping[AlertMetric, Floats], kind: str, row: int, alpha: float
    ) -> dict[AlertMetric, float]:
        return {
            metric: float(values[row])
            for metric, values in p_values.items()
            if KIND_BY_METRIC[metric] == kind and values[row] < alpha
        }

    def _update_recovery_tests(self, context: RuleContext, recent: RecentDays) -> set[AlertKey]:
        """Add the day to every recovery test, and return the alerts that have passed them all."""
        day, tracker, test = context.day, context.tracker, self._baseline.window_test
        passed, failed = set[AlertKey](), set[AlertKey]()
        for metric, name in self._condition_names.items():
            keys, indices, packed_states = [], [], []
            for state in tracker.list_open_states(KIND_BY_METRIC[metric]):
                if name not in state.conditions:
                    continue
                key, row = state.alert.key, day.find_row(state.alert.series_id)
                packed = None
                if row is not None and recent.indices[row] >= 0 and not day.waiting_for_labels[row]:
                    packed = self._get_recovery_state(context, recent, state, metric, row)
                if packed:
                    keys.append(key)
                    indices.append(recent.indices[row])
                    packed_states.append(packed)
                else:
                    failed.add(key)
            if not keys:
                continue
            series = np.array(indices)
            fit = test.fits[metric][series]
            recovery = update_recovery_test(
                unpack_recovery_state(packed_states),
                fit,
                recent.sum_range(metric, slice(-1, None), series),
                test.compute_min_change(metric, fit.sums.mean, series),
            )
            series_ids = self._baseline.series_ids[series]
            recovered = has_recovered(
                recovery, self._baseline.limits.get_values("min_class_count", series_ids)
            )
            for key, values, is_recovered in zip(
                keys, pack_recovery_state(recovery), recovered, strict=True
            ):
                tracker.set_condition(key, name, values)
                (passed if is_recovered else failed).add(key)
        return passed - failed

    def _get_recovery_state(
        self,
        context: RuleContext,
        recent: RecentDays,
        state: AlertState,
        metric: AlertMetric,
        row: int,
    ) -> Sequence[float] | None:
        """Return the packed state, starting the test from the days since the onset if needed."""
        name, key = self._condition_names[metric], state.alert.key
        if len(values := state.conditions[name]) > 1:
            return values
        assert state.onset
        last_fired = date.fromisoformat(state.alert.details.day)
        days = recent.count_days_since(state.onset), max(1, recent.count_days_since(last_fired) - 1)
        packed = recent.start_recovery_test(metric, int(recent.indices[row]), *days)
        if packed and (packed[0] < 0 or self._options.alerts.direction == "both"):
            return packed
        context.tracker.set_condition(key, name, [values[0] + bool(context.day.tested[row])])
        if values[0] >= _MAX_DAYS_WITHOUT_RECOVERY_STATE:
            context.tracker.clear_condition(key, name, CloseReason.EXPIRED)
        return None

    def _clear_recovered(
        self, context: RuleContext, keys: set[AlertKey], p_values: Mapping[AlertMetric, Floats]
    ) -> None:
        """Clear the conditions of `keys`, and replace their `p_values` with the day's own.

        The longer windows still contain the drop, and would open the alert again.
        """
        day, tracker = context.day, context.tracker
        single_day = context.history.build_recent_days(day, {}, max_days=1)
        results = self._baseline.window_test.test_last_day(single_day.histories)
        day_p_values = self._align_p_values(single_day, results)
        for key in sorted(keys):
            row = day.find_row(key[0])
            tracker.reset_history(tracker.state.open_alerts[key].alert, day.day)
            for metric, name in self._condition_names.items():
                if KIND_BY_METRIC[metric] == key[1]:
                    p_values[metric][row] = day_p_values[metric][row]
                    if name in tracker.state.open_alerts[key].conditions:
                        tracker.clear_condition(key, name, CloseReason.RECOVERED)
            tracker.update_state(key, onset=None)

    def _fire_critical(
        self,
        context: RuleContext,
        recent: RecentDays,
        row: int,
        p_values: Mapping[AlertMetric, float],
        results: Mapping[AlertMetric, WindowTestResult],
    ) -> None:
        """Fire one kind of alert for `row`. `p_values` holds its significant metrics."""
        day, tracker, index = context.day, context.tracker, int(recent.indices[row])
        metric = min(p_values, key=p_values.__getitem__)
        key = int(day["series_id"][row]), KIND_BY_METRIC[metric]
        state = tracker.get_state(key)
        values = state.conditions.get(self._condition_names[metric], ()) if state else ()
        # Days that look recovered must not dilute the reported size of the change.
        if not is_recovering(values):
            result = results[metric]
            direction = np.sign(result.value[index] - result.baseline_value[index])
            onset = (state and state.onset) or recent.estimate_onset(metric, index, direction)
            details = describe_window_change(
                self._options, recent, row, metric, onset, p_values[metric]
            )
            if (predecessor := self._baseline.inherited_from) is not None:
                note = f"The baseline is that of version {format_version(predecessor)}."
                details = replace(details, notes=[note, *details.notes])
            if tracker.fire_alert(key, Severity.CRITICAL, day.day, details).onset != onset:
                tracker.update_state(key, onset=onset)
        for significant_metric in p_values:
            name = self._condition_names[significant_metric]
            if name not in tracker.state.open_alerts[key].conditions:
                tracker.set_condition(key, name, [0])
