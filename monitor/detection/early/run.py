"""What the early tests of one run share: the days by their state, and the stored alerts."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date

import numpy as np

from monitor.detection.alert_state import create_alert
from monitor.detection.baseline import Baseline
from monitor.detection.early.label_histograms import MAX_LABEL_AGE
from monitor.detection.early.vintage_history import VintageHistory
from monitor.detection.reconciliation import assign_unused_id
from monitor.detection.types import Alert, AlertDetails, AlertKey, Severity
from monitor.segments import Series
from monitor.stats.arrays import Mask

# Each window length's share of alpha. A window holds the incomplete days among the last so many.
# A false alert stays open until more labels arrive, so these are below the window test's shares.
# Short windows only ever show large drops, and a false alert in a long one lasts longest.
WINDOW_ALPHA_SHARES = {
    2: 0.005, 5: 0.005, 9: 0.01, 13: 0.04, 17: 0.045, 21: 0.045, 26: 0.035, 34: 0.01, 46: 0.003,
    MAX_LABEL_AGE: 0.002,
}  # fmt: skip


class EarlyRun:
    """The run that follows `day`. `alerts` are the baseline's stored ones, closed ones included.

    Masks are over `history.days`, except `is_overall`, which is over its series.
    """

    def __init__(
        self,
        history: VintageHistory,
        baseline: Baseline,
        series: Mapping[int, Series],
        day: date,
        incomplete_days: Collection[date],
        alerts: Sequence[Alert],
    ) -> None:
        self.history, self.baseline, self._series = history, baseline, series
        self.day, self.alerts = day, alerts
        self.open_alerts = {alert.key: alert for alert in alerts if not alert.closed}
        self.series_ids = baseline.series_ids[history.baseline_indices]
        self.is_overall = baseline.pooled["overall"].to_numpy()[history.baseline_indices]
        is_excluded = history.match_days(baseline.excluded_days)
        self.is_included = ~is_excluded & (history.get_ages(day) >= 0)
        is_incomplete = history.match_days(incomplete_days)
        self.is_complete = self.is_included & ~is_incomplete
        self.is_incomplete = is_incomplete & self.select_since(baseline.first_monitored_day)
        self.has_final_baseline = not (history.is_baseline & is_incomplete).any()

    def select_since(self, first: date) -> Mask:
        return self.is_included & (self.history.days >= first.toordinal())

    def list_trailing_windows(self) -> Mask:
        ages = self.day.toordinal() - self.history.days
        windows = (ages < np.array(list(WINDOW_ALPHA_SHARES))[:, None]) & self.is_incomplete
        # Each contains the one before, so only a larger one is new.
        return np.asarray(windows[np.diff(windows.sum(axis=1), prepend=0) > 0])

    def create_alert(self, key: AlertKey, severity: Severity, details: AlertDetails) -> Alert:
        series, kind = self._series[key[0]], key[1]
        alert = create_alert(series, self.baseline.version, kind, severity, self.day, details)
        return assign_unused_id(alert, {stored.id for stored in self.alerts})
