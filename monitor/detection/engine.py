"""Applies the alert rules to days in order. The same days always give the same alerts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta

import numpy as np
import polars as pl

from monitor.config.options import ModelOptions
from monitor.detection.alert_state import AlertTracker, DetectorState
from monitor.detection.baseline import Baseline
from monitor.detection.day_metrics import DayMetrics
from monitor.detection.history import HistoryBuffer
from monitor.detection.incidents import update_incidents
from monitor.detection.rules.base import AlertRule, DetectionResult, RuleContext
from monitor.detection.rules.data_quality import DataQualityRule
from monitor.detection.rules.floor import FloorRule, build_adopted_state
from monitor.detection.rules.performance import PerformanceRule
from monitor.detection.rules.release import ReleaseRule
from monitor.detection.rules.stale_baseline import StaleBaselineRule
from monitor.detection.rules.warning import WarningRule, find_delong_warnings
from monitor.detection.types import PERFORMANCE_KINDS, Alert, AlertKind, CloseReason, Severity
from monitor.detection.window_test import HISTORY_DAYS
from monitor.segments import Segment, Series, make_dimension_key
from monitor.stats.bins import list_bin_names

# In order. Of two rules that fire the same alert at one severity, the later one describes it.
RULES: list[type[AlertRule]] = [
    DataQualityRule,
    FloorRule,
    ReleaseRule,
    PerformanceRule,
    WarningRule,
    StaleBaselineRule,
]
# An alert is retired once its series has had no rows, or nothing has confirmed it, for this long.
RETIRE_AFTER = timedelta(days=28)


class AlertEngine:
    """Runs every rule in RULES for one baseline. `series` must hold each series of the days.

    The rules never see `excluded_days`.
    """

    def __init__(
        self,
        baseline: Baseline,
        series: Mapping[int, Series],
        excluded_days: Collection[date] = (),
    ) -> None:
        self._baseline, self._series, self._excluded_days = baseline, series, excluded_days
        self._rules = [
            rule(baseline) for rule in RULES if baseline.version or not rule.requires_baseline
        ]
        self._history = HistoryBuffer(baseline)
        # Of the last day that the rules saw, and of the last one on which all labels were in.
        self._latest: RuleContext | None = None
        self._latest_complete: RuleContext | None = None
        # Of the last day whose labels are not yet due.
        self._latest_early: RuleContext | None = None
        self.load_checkpoint(DetectorState(), [])

    def load_checkpoint(self, state: DetectorState, stored_alerts: Sequence[Alert]) -> None:
        """Continue from `state`. Those of `stored_alerts` that were closed manually close again."""
        self.tracker = AlertTracker(state, self._series, self._baseline.version)
        manual_closes = [
            (alert.closed, alert.key)
            for alert in stored_alerts
            if alert.closed and alert.close_reason is CloseReason.CLOSED
        ]
        self._manual_closes = sorted(manual_closes, reverse=True)
        first_day = self._baseline.first_monitored_day
        # Fixed levels raised these while the baseline was pending. No checkpoint carries them over.
        self._inherited_alerts = [
            alert
            for alert in stored_alerts
            if alert.kind in PERFORMANCE_KINDS
            and alert.opened < first_day <= (alert.closed or first_day)
        ]

    def restore_history(self, days: Iterable[DayMetrics]) -> None:
        """Add the days before the checkpoint, oldest first."""
        for day in days:
            if self._baseline.version and day.day not in self._excluded_days and not day.is_early:
                self._history.add_day(day)

    def evaluate_day(self, day: DayMetrics) -> DetectionResult:
        """Apply the rules to the next day, and return its severities and adjusted p-values."""
        baseline, tracker = self._baseline, self.tracker
        self._apply_manual_closes(day.day - timedelta(days=1))
        if day.day == baseline.first_monitored_day:
            for alert in self._inherited_alerts:
                tracker.state.open_alerts.setdefault(alert.key, build_adopted_state(alert))
        is_excluded = day.day in self._excluded_days
        warnings = find_delong_warnings(day, baseline.limits) & (not is_excluded)
        result = DetectionResult(
            day, warnings * Severity.WARNING.rank, p_adjusted=np.full(len(warnings), np.nan)
        )
        if is_excluded or (baseline.version and day.day < baseline.first_monitored_day):
            return result
        if day.is_early:
            self._latest_early = context = RuleContext(day, self._history, None, tracker, result)
        else:
            context = self._add_due_day(day, result)
        for rule in self._list_rules(day):
            rule.evaluate_day(context)
        tracker.close_cleared_alerts(day.day)
        update_incidents(baseline, context)
        return result

    def _list_rules(self, day: DayMetrics) -> list[AlertRule]:
        return [rule for rule in self._rules if not (day.is_early and rule.requires_labels)]

    def _add_due_day(self, day: DayMetrics, result: DetectionResult) -> RuleContext:
        baseline, tracker = self._baseline, self.tracker
        self._retire_alerts(day)
        recent = None
        if baseline.version and day.row_counts.any():
            self._history.add_day(day)
            recent = self._history.build_recent_days(day, tracker.state.history_reset_dates)
        self._latest = context = RuleContext(day, self._history, recent, tracker, result)
        if recent and not day.waiting_for_labels[day["overall"]].any():
            self._latest_complete = context
        return context

    def collect_alerts(self) -> list[Alert]:
        """Return every alert that was open at the checkpoint or has opened since."""
        self._apply_manual_closes(date.max)
        disabled_kinds = self._baseline.options.alerts.disable
        return [alert for alert in self.tracker.list_alerts() if alert.kind not in disabled_kinds]

    def review_alert(self, alert: Alert) -> CloseReason | None:
        """Return why a stored, open alert that this replay did not raise should close, if so."""
        fired_on = date.fromisoformat(alert.details.day)
        if fired_on in self._excluded_days:
            return CloseReason.RETIRED
        for context in filter(None, (self._latest, self._latest_complete, self._latest_early)):
            for rule in self._list_rules(context.day):
                if context.day.day >= fired_on and (reason := rule.review_alert(alert, context)):
                    return reason
        is_unconfirmed = self._latest and self._latest.day.day - fired_on >= RETIRE_AFTER
        return CloseReason.RETIRED if is_unconfirmed else None

    def _apply_manual_closes(self, last: date) -> None:
        while self._manual_closes and self._manual_closes[-1][0] <= last:
            day, key = self._manual_closes.pop()
            state = self.tracker.get_state(key)
            if state and state.alert.opened <= day:
                self.tracker.close_alert(key, day, CloseReason.CLOSED)

    def _retire_alerts(self, day: DayMetrics) -> None:
        tracker, baseline = self.tracker, self._baseline
        for state in tracker.list_open_states():
            alert, row = state.alert, day.find_row(state.alert.series_id)
            if row is not None and day.row_counts[row]:
                state = tracker.update_state(alert.key, last_seen=day.day)
            absent = day.day - state.last_seen >= RETIRE_AFTER and alert.kind != AlertKind.NO_DATA
            if absent or is_alert_obsolete(alert, baseline.options, baseline.version):
                tracker.close_alert(alert.key, day.day, CloseReason.RETIRED)
        oldest = day.day - timedelta(days=HISTORY_DAYS)
        reset_dates = tracker.state.history_reset_dates
        tracker.state.history_reset_dates = {
            key: reset_date for key, reset_date in reset_dates.items() if reset_date > oldest
        }


def is_alert_obsolete(alert: Alert, options: ModelOptions, baseline_version: int | None) -> bool:
    """Return whether the kind, baseline, segment or threshold of `alert` has left the settings."""
    return (
        alert.kind in options.alerts.disable
        or (alert.is_from_engine and alert.baseline_version != baseline_version)
        or not is_segment_configured(alert.segment, options)
        or (alert.kind == AlertKind.THRESHOLD and not options.has_threshold)
    )


def is_segment_configured(segment: Segment, options: ModelOptions) -> bool:
    """Return whether the settings have the dimension of `segment`, and its bins."""
    return make_dimension_key(segment) in options.dimension_keys and all(
        segment.get(column) in (None, *list_bin_names(edges))
        for column, edges in options.segment_bins.items()
    )


def detect_alerts(
    days: Iterable[DayMetrics], baseline: Baseline, series: Mapping[int, Series]
) -> list[Alert]:
    """Return the alerts that `days` raise, starting with none open."""
    engine = AlertEngine(baseline, series)
    for day in days:
        engine.evaluate_day(day)
    return engine.collect_alerts()


def build_result_frame(results: Sequence[DetectionResult]) -> pl.DataFrame:
    """Return `series_id`, `status`, `severity` and `p_adjusted` for the rows of `results`."""
    severities = pl.Series([severity.value for severity in Severity])
    p_adjusted = np.concatenate([result.p_adjusted for result in results])
    return pl.DataFrame(
        {
            "series_id": np.concatenate([result.day["series_id"] for result in results]),
            "status": np.concatenate([result.day.status for result in results]),
            "severity": severities.gather(np.concatenate([r.severity_ranks for r in results])),
            "p_adjusted": pl.Series(p_adjusted, nan_to_null=True),
        }
    )
