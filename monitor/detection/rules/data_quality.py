"""The `no_data`, `invalid_rows` and `labels` alerts."""

from calendar import SATURDAY
from datetime import date, timedelta
from functools import cached_property
from itertools import groupby
from typing import ClassVar

import numpy as np
import polars as pl
import scipy

from monitor.detection.alert_state import AlertTracker
from monitor.detection.baseline import Baseline
from monitor.detection.baseline_gaps import GapPattern, fit_gap_pattern
from monitor.detection.columns import LABELLED_COUNT, ROW_COUNT
from monitor.detection.day_metrics import DayMetrics
from monitor.detection.rules.base import AlertRule, RuleContext
from monitor.detection.types import (
    Alert,
    AlertDetails,
    AlertKey,
    AlertKind,
    CloseReason,
    Severity,
    Status,
)

# A run of days with one class alerts if it is this unlikely even at this share of the other
# classes' baseline rate.
_MAX_CLASS_GAP_PROBABILITY, _MIN_CLASS_RATE_SHARE = 1e-4, 0.5
# Names of the conditions that hold a `labels` alert open.
_MISSING_LABELS, _MISSING_CLASS = "missing_labels", "missing_class"
# The counters of that run: its class's index, its days, and the other classes' rows.
_CLASS_GAP_COUNTERS = ("class_gap_class", "class_gap_days", "class_gap_expected", "class_gap_found")
_CRITICAL_INVALID_SHARE = 0.5
# A baseline table has no days, so closed weekdays are learned from the monitored days. A weekday's
# counter rises by 1 when it is in a gap of up to _MAX_WEEKEND_DAYS, and falls by 2 when it has
# rows. It stays within these bounds, and the weekday is closed from _CLOSED_COUNTER on.
_MIN_COUNTER, _CLOSED_COUNTER, _MAX_COUNTER = -2, 2, 4
_MAX_WEEKEND_DAYS = 3
# The counter that exists once a monitored Saturday or Sunday has had rows.
_HAS_WEEKEND_ROWS = "has_weekend_rows"


class DataQualityRule(AlertRule):
    requires_labels: ClassVar[bool] = False

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline

    def evaluate_day(self, context: RuleContext) -> None:
        day, tracker = context.day, context.tracker
        row = day.find_row(self._baseline.overall_id)
        assert row is not None
        # One version may stop serving, so missing data is tested over all versions together.
        if self._baseline.options.model_version is None:
            self._check_missing_data(day, row, tracker)
        if day.row_counts[row]:
            self._check_invalid_rows(day, row, tracker)
            if not day.waiting_for_labels[row] and self._class_shares:
                self._check_missing_class(day, row, tracker)
            if day.final:
                _check_missing_labels(day, tracker)

    def review_alert(self, alert: Alert, latest: RuleContext) -> CloseReason | None:
        day, row = latest.day, latest.day.find_row(alert.series_id)
        if row is None or not day.row_counts[row]:
            return None
        is_healthy: dict[str, bool] = {
            AlertKind.NO_DATA: True,
            AlertKind.LABELS: not day.is_early
            and not day["low_label_coverage"][row]
            and (bool(alert.segment) or _is_testable(day)),
            AlertKind.INVALID_ROWS: not day["high_invalid_share"][row],
        }
        return CloseReason.RECOVERED if is_healthy.get(alert.kind) else None

    def _check_missing_data(self, day: DayMetrics, row: int, tracker: AlertTracker) -> None:
        key, counters = (self._baseline.overall_id, AlertKind.NO_DATA), tracker.state.counters
        if day.row_counts[row]:
            if not self._baseline.days:
                _update_weekday_counters(counters, day.day)
            counters.update(empty_days=0, unexpected_empty_days=0)
            tracker.close_alert(key, day.day, CloseReason.RECOVERED)
            return
        # A released checkpoint has only `empty_days`.
        counters.setdefault("unexpected_empty_days", counters.get("empty_days", 0))
        empty_days = counters["empty_days"] = int(counters.get("empty_days", 0)) + 1
        is_closed = counters.get(_get_counter_name(day.day), 0) >= _CLOSED_COUNTER
        if is_closed or not self._gap_pattern.expects_rows(day.day):
            return
        counters["unexpected_empty_days"] += 1
        if counters["unexpected_empty_days"] >= self._gap_pattern.min_alert_days:
            reason = f"The source has no rows for {_format_day_run(empty_days, day)}."
            if day.is_early:
                reason += " If rows are always loaded this late, set source.delay."
            is_weekend = day.day.weekday() >= SATURDAY
            if is_weekend and not self._baseline.days and _HAS_WEEKEND_ROWS not in counters:
                # The log may have rows on weekdays only, so this day does not escalate the alert.
                details = AlertDetails(str(day.day), reason)
                tracker.fire_alert(key, Severity.WARNING, day.day, details)
            else:
                _fire_escalating_alert(tracker, key, day, reason)

    def _check_missing_class(self, day: DayMetrics, row: int, tracker: AlertTracker) -> None:
        """Fire a `labels` alert if nearly all labels are of one class, beyond chance."""
        key, counters = (self._baseline.overall_id, AlertKind.LABELS), tracker.state.counters
        if _is_testable(day):
            for name in _CLASS_GAP_COUNTERS:
                counters.pop(name, None)
            if (state := tracker.get_state(key)) and _MISSING_CLASS in state.conditions:
                tracker.clear_condition(key, _MISSING_CLASS, CloseReason.RECOVERED)
            return
        class_counts = np.array(
            [
                0 if (index := day.find_row(series_id)) is None else day[column][index]
                for series_id, column in self._class_shares
            ]
        )
        if not (labelled_count := int(class_counts.sum())):
            return
        majority = int(class_counts.argmax())
        other_share = 1 - list(self._class_shares.values())[majority]
        run = np.array([1, labelled_count * other_share, labelled_count - class_counts[majority]])
        if counters.get(_CLASS_GAP_COUNTERS[0]) == majority:
            run += [counters[name] for name in _CLASS_GAP_COUNTERS[1:]]
        counters.update(zip(_CLASS_GAP_COUNTERS, [majority, *run.tolist()], strict=True))
        day_count, expected_count, other_count = run
        probability = scipy.special.pdtr(other_count, _MIN_CLASS_RATE_SHARE * expected_count)
        if probability < _MAX_CLASS_GAP_PROBABILITY and day_count >= self._min_class_gap_days:
            counts = f"{class_counts[majority]:,} rows of that class"
            if not self._baseline.options.columns.classes:
                counts = f"{day['n_pos'][row]:,} positive, {day['n_neg'][row]:,} negative"
            reason = (
                f"Labels are almost all of one class on {_format_day_run(int(day_count), day)}, "
                f"so AUC cannot be tested. That day has {counts} and "
                f"{day['n_unlabelled'][row]:,} unlabelled rows."
            )
            _fire_labels_alert(tracker, key, day, reason, _MISSING_CLASS)

    def _check_invalid_rows(self, day: DayMetrics, row: int, tracker: AlertTracker) -> None:
        key = self._baseline.overall_id, AlertKind.INVALID_ROWS
        if not day["high_invalid_share"][row]:
            tracker.close_alert(key, day.day, CloseReason.RECOVERED)
            return
        share = day["n_invalid"][row] / day.row_counts[row]
        reason = (
            f"{day['n_invalid'][row]:,} of {day.row_counts[row]:,} rows ({share:.1%}) on {day.day} "
            "have an invalid score, label or weight, "
            f"against {day['baseline_invalid_share'][row]:.1%} in the baseline."
        )
        severity = Severity.CRITICAL if share > _CRITICAL_INVALID_SHARE else Severity.WARNING
        tracker.fire_alert(key, severity, day.day, AlertDetails(str(day.day), reason))

    @cached_property
    def _gap_pattern(self) -> GapPattern:
        baseline = self._baseline
        overall = baseline.daily.filter(pl.col("series_id") == baseline.overall_id)
        row_counts = dict(overall.select("day", ROW_COUNT).iter_rows())
        days = [day for day in baseline.days if day not in baseline.excluded_days]
        return fit_gap_pattern(row_counts, days)

    @cached_property
    def _class_shares(self) -> dict[tuple[int, str], float]:
        """Each class's share of the baseline, by the series id and column that count its rows."""
        overall = self._baseline.pooled.filter("overall")
        is_binary = not self._baseline.options.columns.classes
        return {
            (row["series_id"], column): row[column] / (row["n_pos"] + row["n_neg"])
            for row in overall.iter_rows(named=True)
            if (is_binary or row["class"] is not None) and row["n_pos"] + row["n_neg"]
            for column in (("n_pos", "n_neg") if is_binary else ("n_pos",))
        }

    @cached_property
    def _min_class_gap_days(self) -> int:
        """One more than the longest run of days with one class that recurs in the baseline."""
        baseline = self._baseline
        overall = baseline.daily.join(baseline.pooled.filter("overall"), "series_id", "semi")
        has_both_classes = (pl.min_horizontal("n_pos", "n_neg") >= 2).any().alias("testable")
        days = overall.filter(LABELLED_COUNT > 0).group_by("day").agg(has_both_classes).sort("day")
        runs = [len(list(run)) for testable, run in groupby(days["testable"]) if not testable]
        return sorted(runs)[-2] + 1 if len(runs) > 1 else 1


def _get_counter_name(day: date) -> str:
    return f"empty_weekday:{day.weekday()}"


def _update_weekday_counters(counters: dict[str, float], day: date) -> None:
    """Update the counters of `day`, which has rows, and of the empty days just before it."""
    if day.weekday() >= SATURDAY:
        counters[_HAS_WEEKEND_ROWS] = 1
    increments = {day: -2}
    if (gap_length := int(counters.get("empty_days", 0))) <= _MAX_WEEKEND_DAYS:
        increments |= {day - timedelta(days=offset + 1): 1 for offset in range(gap_length)}
    for counted_day, increment in increments.items():
        name = _get_counter_name(counted_day)
        counters[name] = min(max(counters.get(name, 0) + increment, _MIN_COUNTER), _MAX_COUNTER)


def _is_testable(day: DayMetrics) -> bool:
    has_both_classes = (day["status"] != Status.TOO_LITTLE_DATA) & (day.row_counts > 0)
    return bool((day["overall"] & has_both_classes).any())


def _check_missing_labels(day: DayMetrics, tracker: AlertTracker) -> None:
    for state in tracker.list_open_states(AlertKind.LABELS):
        key, row = state.alert.key, day.find_row(state.alert.series_id)
        if row is None or not day.row_counts[row] or day["low_label_coverage"][row]:
            continue
        if _MISSING_LABELS in state.conditions:
            tracker.clear_condition(key, _MISSING_LABELS, CloseReason.RECOVERED)
        elif not state.conditions:
            tracker.close_alert(key, day.day, CloseReason.RECOVERED)
    for row in np.flatnonzero(day["labels_missing"]).tolist():
        labelled_count = day["n_pos"][row] + day["n_neg"][row]
        valid_count = labelled_count + day["n_unlabelled"][row]
        reason = (
            f"Labels are still missing for {day.day} at the end of its revisit period: "
            f"{labelled_count:,} of {valid_count:,} rows ({labelled_count / valid_count:.1%}) "
            f"have one, against {day['baseline_label_coverage'][row]:.1%} in the baseline."
        )
        key = int(day["series_id"][row]), AlertKind.LABELS
        _fire_labels_alert(tracker, key, day, reason, _MISSING_LABELS)


def _fire_labels_alert(
    tracker: AlertTracker, key: AlertKey, day: DayMetrics, reason: str, condition: str
) -> None:
    _fire_escalating_alert(tracker, key, day, reason)
    tracker.set_condition(key, condition, [])


def _fire_escalating_alert(
    tracker: AlertTracker, key: AlertKey, day: DayMetrics, reason: str
) -> None:
    """Fire a warning on the first day, and a critical alert from the second."""
    state = tracker.get_state(key)
    severity = Severity.CRITICAL if state and state.alert.opened < day.day else Severity.WARNING
    tracker.fire_alert(key, severity, day.day, AlertDetails(str(day.day), reason))


def _format_day_run(day_count: int, day: DayMetrics) -> str:
    return str(day.day) if day_count == 1 else f"{day_count:,} days in a row, up to {day.day}"
