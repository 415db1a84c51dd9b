"""Opens, updates and withdraws the `auc` alerts that are based on incomplete labels.

The alert engine confirms such an alert by continuing it, once it finds the drop on complete days.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from monitor.config.calendar import DAY
from monitor.detection.alert_state import compute_incident_id
from monitor.detection.columns import AlertMetric
from monitor.detection.drops import MIN_WORSENING_ERRORS, compute_worsening_margin
from monitor.detection.early.run import WINDOW_ALPHA_SHARES, EarlyRun
from monitor.detection.early.vintage_test import EarlyResults, VintageTest
from monitor.detection.limits import LimitName
from monitor.detection.types import Alert, AlertDetails, AlertKind, CloseReason, Severity
from monitor.detection.window_test import INHERITED_SEGMENT_SHARE
from monitor.segments import may_share_rows
from monitor.stats.arrays import Floats, Mask
from monitor.stats.multiple_testing import apply_holm_correction

# The segments together get this multiple of WINDOW_ALPHA_SHARES.
SEGMENT_ALPHA_SHARE = 0.2
# The bound is tested on every run of this many days, as only old days have enough labels for it.
BOUND_WINDOW_LENGTHS, BOUND_ALPHA_SHARE = (1, 7, 21), 0.1
# An alert is withdrawn once its drop is within so many standard errors of zero. That limit rises
# between these days after it was sent, as the evidence for a real drop does.
SUPPORT_DAYS, MIN_SUPPORTING_ERRORS = (3, 20), (2.0, 3.7)
# It is also withdrawn if this many complete days have not confirmed it.
CONFIRMATION_TIMEOUT = timedelta(days=28)
_DEGRADED_ERROR_RATIO = 1.5
_MIN_LASTING_SHARE = 0.7


class EarlyDropRule:
    def __init__(self, run: EarlyRun) -> None:
        self._run = run
        self._indices = {id_: index for index, id_ in enumerate(run.series_ids.tolist())}
        self._is_reference, self._is_tested = self._find_usable_days()

    def _find_usable_days(self) -> tuple[Mask, Mask]:
        """Return the (day, series) cells that may serve as reference, and those that may alert."""
        days = self._run.history.days
        is_reference = self._run.is_included[:, None] & ~self._run.history.is_confounded
        is_tested = is_reference.copy()
        for alert in self._run.alerts:
            index = self._indices.get(alert.series_id)
            if index is None or alert.kind != AlertKind.AUC or not alert.critical_since:
                continue
            if alert.close_reason is CloseReason.WITHDRAWN:
                # The labels that raised it once must not raise it again.
                is_tested[days <= alert.critical_since.toordinal(), index] = False
                continue
            is_before_close = days <= (alert.closed or date.max).toordinal()
            is_degraded = is_before_close & (days >= alert.onset.toordinal())
            is_reference[is_degraded & ~self._run.history.is_baseline, index] = False
            if alert.closed:
                is_tested[is_before_close, index] = False
        return is_reference, is_tested

    def _get_limits(self, name: LimitName) -> Floats:
        return self._run.baseline.limits.get_values(name, self._run.series_ids)

    def _test_series(self, index: int, windows: Mask, is_bound: bool) -> EarlyResults:
        masks = self._is_reference[:, [index]], self._is_tested[:, [index]]
        test = VintageTest(
            self._run.history.select_series(index), self._run.baseline, self._run.day, *masks
        )
        if is_bound:
            return test.test_bounds(windows, self._run.is_complete)
        return test.test_windows(windows)

    def open_alerts(self) -> Iterator[Alert]:
        masks = self._is_reference, self._is_tested
        test = VintageTest(self._run.history, self._run.baseline, self._run.day, *masks)
        windows = self._run.list_trailing_windows()
        lengths, shares = np.array(list(WINDOW_ALPHA_SHARES.items())).T
        shares = np.interp(windows.sum(axis=1), lengths, shares)
        p_values = (self._get_p_values(test.test_windows(windows)) / shares[:, None]).min(axis=0)
        bound_p_values = np.full_like(p_values, np.inf)
        is_unmatched = test.find_unmatched_days() & self._run.is_incomplete[:, None]
        if is_unmatched.any() and self._run.has_final_baseline:
            bounds = test.test_bounds(self._list_bound_windows(), self._run.is_complete)
            lowest = self._get_p_values(bounds).min(axis=0) / BOUND_ALPHA_SHARE
            bound_p_values = np.where(is_unmatched.any(axis=0), lowest, np.inf)
        adjusted = self._adjust_p_values(np.minimum(p_values, bound_p_values))
        indices = np.flatnonzero(adjusted < self._get_limits("alpha"))
        opened: list[Alert] = []
        for index in sorted(
            indices.tolist(), key=lambda i: (~self._run.is_overall[i], adjusted[i])
        ):
            key = int(self._run.series_ids[index]), AlertKind.AUC
            stored = self._run.open_alerts.get(key)
            if stored and stored.severity is Severity.CRITICAL:
                continue
            details = self._describe_new_drop(index, bound_p_values[index] < p_values[index])
            details = replace(details, p_adjusted=float(adjusted[index]))
            alert = self._run.create_alert(key, Severity.CRITICAL, details)
            if stored:
                alert = replace(
                    stored,
                    severity=alert.severity,
                    details=details,
                    critical_since=self._run.day,
                    acknowledged=None,
                    incident=compute_incident_id(stored.id, self._run.day),
                )
            opened.append(replace(alert, incident=self._choose_incident(alert, opened)))
            yield opened[-1]

    def _list_bound_windows(self) -> Mask:
        days = self._run.history.days
        offsets = days - days[self._run.is_incomplete, None]
        windows = [(offsets >= 0) & (offsets < length) for length in BOUND_WINDOW_LENGTHS]
        return np.concatenate(windows) & self._run.is_incomplete

    def _get_p_values(self, results: EarlyResults) -> Floats:
        """Return each window's p-value, or 1 where the drop or the sample is too small."""
        is_large = results.change <= -self._get_limits("min_drop")
        has_rows = results.minority_count >= self._get_limits("min_class_count")
        return np.where(is_large & has_rows, np.nan_to_num(results.p_values, nan=1.0), 1.0)

    def _adjust_p_values(self, p_values: Floats) -> Floats:
        segment_share = SEGMENT_ALPHA_SHARE
        if self._run.baseline.is_inherited:
            segment_share *= INHERITED_SEGMENT_SHARE
        adjusted: Floats = p_values / np.where(self._run.is_overall, 1, segment_share)
        for family in (self._run.is_overall, ~self._run.is_overall):
            adjusted[family] = apply_holm_correction(adjusted[family])
        return adjusted

    def _describe_new_drop(self, index: int, is_bound: bool) -> AlertDetails:
        """Describe the window with the strongest drop, whose first day estimates the onset."""
        days = self._run.history.days
        windows = (days >= days[self._run.is_incomplete, None]) & self._run.is_incomplete
        windows = self._list_bound_windows() if is_bound else windows
        results = self._test_series(index, windows, is_bound)
        best = int(np.nanargmax(results.t_statistic[:, 0]))
        return self._describe_drop(index, windows[best], results, best, is_bound)

    def _describe_drop(
        self, index: int, window: Mask, results: EarlyResults, row: int, is_bound: bool
    ) -> AlertDetails:
        days = self._run.history.days[window & self._is_tested[:, index]].tolist()
        onset, last = date.fromordinal(days[0]), date.fromordinal(days[-1])
        baseline_index = int(self._run.history.baseline_indices[index])
        before = float(self._run.baseline.pooled["auc"][baseline_index])
        after = max(before + float(results.change[row, 0]), 0.0)
        period = f"since {onset}" if last == self._run.day else f"from {onset} to {last}"
        evidence = (
            "No order in which the other labels arrive could explain that."
            if is_bound
            else "Earlier days are compared as they stood at the same label age."
        )
        reason = (
            f"AUC fell from {before:.3f} to {'at most' if is_bound else 'about'} {after:.3f} "
            f"{period}, on early labels: {results.positive_count[row, 0]:,.0f} positives so far."
        )
        return AlertDetails(
            day=str(self._run.day),
            reason=reason,
            auc=after,
            baseline_auc=before,
            p_value=float(results.p_values[row, 0]),
            notes=[f"{evidence} Later labels confirm or withdraw this alert."],
            window_days=(self._run.day - onset).days + 1,
            onset=str(onset),
            metric=AlertMetric.AUC,
            change=after - before,
            early_labels=True,
        )

    def review_alert(self, alert: Alert) -> Alert:
        """Keep `alert` while the days that raised it, or all since its onset, still show a drop."""
        run, onset, index = self._run, alert.onset, self._indices.get(alert.series_id)
        reported_on = alert.worsened_on or alert.critical_since or alert.opened
        since_onset = run.select_since(onset) & ~run.history.is_baseline
        reported_days = since_onset & ~run.select_since(reported_on + DAY)
        windows = np.array([since_onset & run.is_incomplete, reported_days])
        windows = windows[(windows & run.is_incomplete).any(axis=1)]
        overdue_days = run.select_since(reported_on + CONFIRMATION_TIMEOUT) & run.is_complete
        if len(windows) and index is not None and not overdue_days.any():
            if details := self._find_worsening(index, reported_days, reported_on):
                alert = replace(alert, worsened_on=run.day, acknowledged=None, details=details)
                return replace(alert, worsening_count=alert.worsening_count + 1)
            limit = float(
                np.interp((run.day - reported_on).days, SUPPORT_DAYS, MIN_SUPPORTING_ERRORS)
            )
            details = self._find_support(index, windows, limit, is_bound=False)
            if not details and run.has_final_baseline:
                windows = self._list_bound_windows() & since_onset
                details = self._find_support(index, windows, limit, is_bound=True)
            if details and reported_on == run.day:
                # Another run on the same day keeps the numbers that were sent.
                return alert
            if details:
                details = replace(
                    details,
                    onset=str(onset),
                    window_days=(run.day - onset).days + 1,
                    p_adjusted=alert.details.p_adjusted,
                )
                return replace(alert, details=details)
        is_excluded = any(onset <= day <= reported_on for day in run.baseline.excluded_days)
        return alert.close(run.day, CloseReason.RETIRED if is_excluded else CloseReason.WITHDRAWN)

    def _find_support(
        self, index: int, windows: Mask, min_errors: float, is_bound: bool
    ) -> AlertDetails | None:
        """Describe the window with the strongest drop, unless it is below `min_errors`."""
        results = self._test_series(index, windows, is_bound)
        is_large = results.change <= -self._get_limits("min_drop")[index]
        t_statistics = np.nan_to_num(results.t_statistic * is_large)[:, 0]
        if t_statistics[best := int(t_statistics.argmax())] < min_errors:
            return None
        # The first window includes the latest days, and describes the drop unless it has ended.
        is_lasting = results.change[0, 0] <= _MIN_LASTING_SHARE * results.change[best, 0]
        if not is_bound and is_lasting and t_statistics[0] >= min_errors:
            best = 0
        return self._describe_drop(index, windows[best], results, best, is_bound)

    def _find_worsening(
        self, index: int, reported_days: Mask, reported_on: date
    ) -> AlertDetails | None:
        """Describe the days after `reported_on` if they are much worse than `reported_days`."""
        later = self._run.list_trailing_windows() & self._run.select_since(reported_on + DAY)
        windows = np.concatenate([reported_days[None], later])
        results = self._test_series(index, windows, is_bound=False)
        drops = np.where(np.isnan(results.t_statistic), np.nan, -results.change)[:, 0]
        # The reported drop has an error too, and a degraded model's is above the baseline's.
        errors = results.standard_error[:, 0] * _DEGRADED_ERROR_RATIO
        z_scores = (drops - drops[0]) / np.hypot(errors, errors[0])
        is_large = drops - drops[0] >= compute_worsening_margin(AlertMetric.AUC, drops[0])
        is_large &= results.minority_count[:, 0] >= self._get_limits("min_class_count")[index]
        best = int(np.where(is_large, z_scores, 0).argmax())
        if not is_large[best] or z_scores[best] < MIN_WORSENING_ERRORS:
            return None
        return self._describe_drop(index, windows[best], results, best, is_bound=False)

    def _choose_incident(self, alert: Alert, opened_today: Sequence[Alert]) -> str:
        """Return the incident of a critical drop whose rows overlap, or of today's first one."""
        for other in (*self._run.open_alerts.values(), *opened_today):
            is_drop = other.kind == AlertKind.AUC and other.severity is Severity.CRITICAL
            # A confirmed drop in one segment is months old, and explains no new overall drop.
            is_related = other.details.early_labels or not other.segment
            if is_drop and is_related and may_share_rows(alert.segment, other.segment):
                return other.incident
        return opened_today[0].incident if opened_today else alert.incident
