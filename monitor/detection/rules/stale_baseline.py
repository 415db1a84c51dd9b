"""The `stale_baseline` warning, for a model that has long been better than its baseline."""

from datetime import date, timedelta

import numpy as np

from monitor.detection.baseline import Baseline
from monitor.detection.columns import AlertMetric
from monitor.detection.history import RecentDays
from monitor.detection.rules.base import AlertRule, RuleContext
from monitor.detection.types import Alert, AlertDetails, AlertKind, CloseReason, Severity

_WINDOW_WEEKS = 4
_WINDOW_DAYS = 7 * _WINDOW_WEEKS
# A rise matters if it is this large, or removes this share of the baseline's distance from 1.
_MIN_RISE, _MIN_RISE_SHARE = 0.05, 0.25
_MIN_STANDARD_ERRORS = 5.0
# The warning expires once less than this share of the minimum rise remains over these days.
_EXPIRY_SHARE, _EXPIRY_DAYS = 0.5, 14


class StaleBaselineRule(AlertRule):
    """Tests the overall series or, with several classes, the one that has risen most."""

    def __init__(self, baseline: Baseline) -> None:
        self._key = baseline.overall_id, AlertKind.STALE_BASELINE
        day_counts = baseline.window_test.fits[AlertMetric.AUC].sums.day_count
        # A version that is better than its predecessor gets its own baseline without any edit.
        is_tested = (day_counts > 0) & (not baseline.is_inherited)
        self._indices = np.flatnonzero(baseline.pooled["overall"].to_numpy() & is_tested)
        self._baseline_auc = baseline.window_test.fits[AlertMetric.AUC].sums.mean[self._indices]
        self._min_rise = np.clip(_MIN_RISE_SHARE * (1 - self._baseline_auc), None, _MIN_RISE).clip(
            baseline.options.alerts.min_drop
        )

    def evaluate_day(self, context: RuleContext) -> None:
        recent, tracker, day = context.recent, context.tracker, context.day.day
        if not recent or not len(self._indices):
            return
        state = tracker.get_state(self._key)
        if self._has_rise_ended(recent):
            if state:
                reason = (
                    f"AUC is no longer above the baseline, over the {_EXPIRY_DAYS} days up to "
                    f"{day}. It has fallen back from its rise, which raises no other alert."
                )
                tracker.update_alert(self._key, details=AlertDetails(str(day), reason))
                tracker.close_alert(self._key, day, CloseReason.EXPIRED)
        elif (index := self._find_risen_series(recent)) is not None:
            tracker.fire_alert(self._key, Severity.WARNING, day, _describe_rise(recent, index))

    def review_alert(self, alert: Alert, latest: RuleContext) -> CloseReason | None:
        if alert.kind != AlertKind.STALE_BASELINE or not latest.recent:
            return None
        return CloseReason.EXPIRED if self._has_rise_ended(latest.recent) else None

    def _has_rise_ended(self, recent: RecentDays) -> bool:
        sums = recent.sum_range(AlertMetric.AUC, slice(-_EXPIRY_DAYS, None), self._indices)
        is_low = sums.mean - self._baseline_auc < _EXPIRY_SHARE * self._min_rise
        return bool((is_low & (sums.day_count >= _EXPIRY_DAYS // 2)).all())

    def _find_risen_series(self, recent: RecentDays) -> int | None:
        """Return the baseline index of a series that was mostly higher in each recent week."""
        if recent.day_count < _WINDOW_DAYS:
            return None
        values = recent.histories[AlertMetric.AUC].value[-_WINDOW_DAYS:, self._indices]
        weeks = values.reshape(_WINDOW_WEEKS, 7, -1)
        higher_counts = (weeks > self._baseline_auc + _EXPIRY_SHARE * self._min_rise).sum(axis=1)
        is_lasting = (2 * higher_counts > np.isfinite(weeks).sum(axis=1)).all(axis=0)
        if not is_lasting.any():
            return None
        estimate = recent.estimate_change(AlertMetric.AUC, _WINDOW_DAYS)
        rise, error = estimate.change[self._indices], estimate.standard_error[self._indices]
        has_risen = is_lasting & (rise >= np.maximum(self._min_rise, _MIN_STANDARD_ERRORS * error))
        return (
            int(self._indices[np.where(has_risen, rise, 0).argmax()]) if has_risen.any() else None
        )


def _describe_rise(recent: RecentDays, index: int) -> AlertDetails:
    last: date = recent.day.day
    onset = recent.estimate_onset(AlertMetric.AUC, index, direction=1)
    day_count = min(_WINDOW_DAYS, max(_EXPIRY_DAYS, (last - onset).days + 1))
    first = last - timedelta(days=day_count - 1)
    estimate = recent.estimate_change(AlertMetric.AUC, day_count)
    auc, baseline_auc = float(estimate.value[index]), float(estimate.baseline_value[index])
    reason = (
        f"AUC has been {auc:.3f} for {day_count} days, against {baseline_auc:.3f} in the baseline, "
        "so a drop back to that level would raise no alert. If the rise is real, set "
        f"baseline: {{start: {first}, end: {last}}}."
    )
    return AlertDetails(str(last), reason, auc, baseline_auc, window_days=day_count)
