"""Tests whether recent days have the number of labels that earlier days had at the same age."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np

from monitor.detection.early.run import EarlyRun
from monitor.detection.early.vintage_history import MIN_REFERENCE_DAYS, VintageHistory
from monitor.detection.random_effects import EPSILON
from monitor.detection.types import Alert, AlertDetails, AlertKind, CloseReason, Severity
from monitor.stats.arrays import Floats, Mask

# The ratio of label counts and the z-score that open a `labels` alert, and that keep it open.
OPENING_LIMITS, HOLDING_LIMITS = (1.5, 4.0), (1.2, 2.0)
# After this long, a new speed becomes the reference.
ALERT_TIMEOUT = timedelta(days=56)

# At ages with a higher share of the final labels, a change is one of volume and not of speed.
_MAX_ARRIVED_SHARE = 0.9


@dataclass(frozen=True)
class SpeedChange:
    first_day: date
    label_count: float
    expected_count: float
    # Both are measured from the nearest count that an age one day lower or higher would give.
    ratio: float
    z_score: float

    def exceeds(self, min_ratio: float, min_z_score: float) -> bool:
        is_large = not 1 / min_ratio < self.ratio < min_ratio
        return is_large and abs(self.z_score) >= min_z_score


def compare_arrival_speed(
    history: VintageHistory, last_ended: date, window: Mask, reference: Mask
) -> SpeedChange | None:
    """Compare two sets of days in the first series. Returns None if their ages do not overlap.

    Counts are overdispersed Poisson. A late batch delays all days at once, so their excess
    variation is taken to be fully correlated.
    """
    day_ages = history.get_ages(last_ended)
    rows, labels = (array[..., 0].astype(np.float64) for array in (history.rows, history.labels))
    is_known = (np.arange(history.max_age + 1) <= day_ages[:, None]) & reference[:, None]
    reference_rows, reference_labels = rows * is_known, labels * is_known
    row_sums = np.maximum(reference_rows.sum(axis=0), EPSILON)
    rates = reference_labels.sum(axis=0) / row_sums
    day_counts = np.count_nonzero(reference_rows, axis=0)
    is_usable = (day_counts >= MIN_REFERENCE_DAYS) & (rates < _MAX_ARRIVED_SHARE * rates.max())
    days = np.flatnonzero(window & is_usable[np.maximum(day_ages, 0)])
    ages = day_ages[days]
    if not (day_rows := rows[days, ages]).any():
        return None
    count, expected = labels[days, ages].sum(), day_rows @ rates[ages]
    # A run's time of day, or a label's load time, can shift the ages by one.
    previous_rates, next_rates = np.append(0, rates[:-1]), np.append(rates[1:], 0)
    min_rates, max_rates = np.minimum(rates, previous_rates), np.maximum(rates, next_rates)
    low, high = day_rows @ min_rates[ages], day_rows @ max_rates[ages]
    nearest = float(np.clip(count, low, high))
    excess_sd = day_rows @ _estimate_excess_sds(reference_rows, reference_labels, rates)[ages]
    reference_variance = (day_rows @ np.sqrt(rates / row_sums)[ages]) ** 2
    dispersion = 1 + (excess_sd**2 + reference_variance) / max(expected, 1)
    return SpeedChange(
        first_day=date.fromordinal(int(history.days[days[0]])),
        label_count=count,
        expected_count=expected,
        ratio=(count + 1) / (nearest + 1),
        z_score=2 * (np.sqrt(count + 1) - np.sqrt(nearest + 1)) / np.sqrt(dispersion),
    )


def _estimate_excess_sds(rows: Floats, labels: Floats, rates: Floats) -> Floats:
    """Return, by age, the standard deviation of the days' rates that sampling does not explain."""
    expected = rows * rates
    excess = ((labels - expected) ** 2 - expected).sum(axis=0)
    return np.asarray(np.sqrt(np.maximum(excess, 0) / np.maximum((rows**2).sum(axis=0), EPSILON)))


class ArrivalSpeedRule:
    """Raises a `labels` warning for the overall series."""

    def __init__(self, run: EarlyRun) -> None:
        self._run = run

    def _test_windows(self, first_day: date, reference_end: date | None) -> list[SpeedChange]:
        """Test each window's days from `first_day` on against the days before, strongest first."""
        if not self._run.is_overall.any():
            return []
        history = self._run.history.select_series(int(self._run.is_overall.argmax()))
        is_comparable = self._run.is_included & ~history.is_confounded[:, 0]
        changes = []
        for window in self._run.list_trailing_windows() & self._run.select_since(first_day):
            is_earlier = (window.cumsum() == 0) & ~self._run.select_since(reference_end or date.max)
            reference = is_comparable & (is_earlier | history.is_baseline)
            tested_days = window & is_comparable
            if change := compare_arrival_speed(history, self._run.day, tested_days, reference):
                changes.append(change)
        return sorted(changes, key=lambda change: -abs(change.z_score))

    def open_alerts(self) -> Iterator[Alert]:
        key = self._run.baseline.overall_id, AlertKind.LABELS
        if key in self._run.open_alerts:
            return
        closing_days = [
            alert.closed for alert in self._run.alerts if alert.key == key and alert.closed
        ]
        first_day = max(closing_days, default=date.min) + timedelta(days=1)
        for change in self._test_windows(first_day, None):
            if change.exceeds(*OPENING_LIMITS):
                details = self._describe_speed(change, change.first_day)
                yield self._run.create_alert(key, Severity.WARNING, details)
                return

    def review_alert(self, alert: Alert) -> Alert:
        onset = alert.onset
        has_timed_out = self._run.day - alert.opened >= ALERT_TIMEOUT
        changes = self._test_windows(onset, None if has_timed_out else onset)
        limits = OPENING_LIMITS if has_timed_out else HOLDING_LIMITS
        for change in changes:
            if change.exceeds(*limits):
                return replace(alert, details=self._describe_speed(change, onset))
        has_recovered = not has_timed_out and (changes or not self._run.is_incomplete.any())
        return alert.close(
            self._run.day, CloseReason.RECOVERED if has_recovered else CloseReason.EXPIRED
        )

    def _describe_speed(self, change: SpeedChange, onset: date) -> AlertDetails:
        counts_all = self._run.history.negatives_arrive_late[self._run.is_overall.argmax()]
        is_slower = change.ratio < 1
        reason = (
            f"Labels are arriving {'more slowly' if is_slower else 'faster'} than usual: the days "
            f"since {change.first_day} have {change.label_count:,.0f} "
            f"{'labels' if counts_all else 'positives'}, where earlier days would have had "
            f"{change.expected_count:,.0f} at the same age."
        )
        note = f"A {'lower' if is_slower else 'higher'} share of positives would look the same."
        return AlertDetails(
            day=str(self._run.day),
            reason=reason,
            notes=[] if counts_all else [note],
            window_days=(self._run.day - change.first_day).days + 1,
            onset=str(onset),
            early_labels=True,
        )
