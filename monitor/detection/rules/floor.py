"""Alerts on fixed levels, which need no baseline: `alerts.floors`, and the level of chance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import ClassVar

import numpy as np

from monitor.config.options import Floor
from monitor.detection.alert_state import AlertState
from monitor.detection.baseline import Baseline
from monitor.detection.day_metrics import DayMetrics
from monitor.detection.descriptions import describe_below_chance, describe_floor_breach
from monitor.detection.history import compute_auc_upper_bounds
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
from monitor.segments import compute_series_id
from monitor.stats.arrays import Floats
from monitor.stats.catalog import format_fpr

# Names of conditions. Each stores the level and the evidence that the series is back above it.
_FLOOR, _CHANCE = "floor", "chance"
_CHANCE_AUC = 0.5
# The evidence adds up each day's z-score above the level, and restarts on a day below it.
_MIN_RECOVERY_EVIDENCE, _MAX_DAILY_EVIDENCE = 4.5, 1.5
# Without a baseline, this stands in for the between-day standard deviation of the AUC.
_ASSUMED_DAY_SD = 0.02
# Below chance means one day with this z-score, or a CUSUM of z - 0.5 over several days.
_MIN_CHANCE_Z, _CHANCE_CUSUM_LIMIT = 4.0, 10.0
_CHANCE_COUNTER_PREFIX = "below_chance:"


@dataclass(frozen=True)
class _FloorCheck:
    floor: Floor
    key: AlertKey
    # None if the day lacks the series, or has too few labelled rows of it.
    row: int | None
    value: float


class FloorRule(AlertRule):
    requires_baseline: ClassVar[bool] = False

    def __init__(self, baseline: Baseline) -> None:
        self._options, self._codec, self._limits = baseline.options, baseline.codec, baseline.limits

    def evaluate_day(self, context: RuleContext) -> None:
        self._apply_floors(context)
        self._apply_chance_level(context)

    def review_alert(self, alert: Alert, latest: RuleContext) -> CloseReason | None:
        level = alert.details.level
        if level is None:
            return None
        checks = [check for check in self._check_floors(latest.day) if check.key == alert.key]
        if checks := [check for check in checks if check.floor.minimum >= level]:
            # The day of the breach has been corrected, or a later day is clearly above the floor.
            min_z = 0 if str(latest.day.day) == alert.details.day else _MAX_DAILY_EVIDENCE
            is_above = all(
                check.row is not None and _compute_floor_z(latest.day, check) >= min_z
                for check in checks
            )
            return CloseReason.RECOVERED if is_above else None
        if level != _CHANCE_AUC or alert.kind != AlertKind.AUC:
            return CloseReason.RETIRED
        row = latest.day.find_row(alert.series_id)
        is_above = row is not None and -_compute_chance_z(latest.day)[row] >= _MAX_DAILY_EVIDENCE
        return CloseReason.RECOVERED if is_above else None

    def _apply_floors(self, context: RuleContext) -> None:
        day, checks = context.day, list(self._check_floors(context.day))
        for state in context.tracker.list_open_states(AlertKind.AUC, AlertKind.PARTIAL_AUC):
            if _FLOOR not in state.conditions:
                continue
            key, level = state.alert.key, state.conditions[_FLOOR][0]
            matching = [
                check for check in checks if check.key == key and check.floor.minimum >= level
            ]
            if not matching:
                # The floor was removed or lowered, which is no sign of a better model.
                context.tracker.clear_condition(key, _FLOOR, CloseReason.RETIRED)
            elif all(check.row is not None for check in matching):
                z_score = min(_compute_floor_z(day, check) for check in matching)
                _add_recovery_evidence(context, key, _FLOOR, z_score)
        for check in checks:
            if check.row is not None and check.value < check.floor.minimum:
                details = describe_floor_breach(check.floor, day, check.row, check.value)
                _fire_critical(context, check.key, check.row, _FLOOR, details)

    def _check_floors(self, day: DayMetrics) -> Iterator[_FloorCheck]:
        options = self._options
        for floor in options.alerts.floors:
            kind, values = AlertKind.AUC, day["auc"]
            if floor.fpr:
                name = self._codec.get_flat_name("tpr_at_fpr", format_fpr(floor.fpr))
                kind, values = AlertKind.PARTIAL_AUC, day.get_optional_column(name)
            min_counts = self._limits.get_values("min_class_count", day["series_id"])
            usable = day.has_class_counts(min_counts) & ~np.isnan(values)
            for class_name in options.columns.classes or [None]:
                series_id = compute_series_id(options.name, floor.segment, class_name)
                row = day.find_row(series_id)
                if row is not None and usable[row]:
                    yield _FloorCheck(floor, (series_id, kind), row, float(values[row]))
                else:
                    yield _FloorCheck(floor, (series_id, kind), None, np.nan)

    def _apply_chance_level(self, context: RuleContext) -> None:
        """Test the series that have no baseline, and follow those that have failed that test."""
        day, tracker = context.day, context.tracker
        z_scores, counters = _compute_chance_z(day), tracker.state.counters
        for state in tracker.list_open_states(AlertKind.AUC):
            row = day.find_row(state.alert.series_id)
            if _CHANCE in state.conditions and row is not None and np.isfinite(z_scores[row]):
                _add_recovery_evidence(context, state.alert.key, _CHANCE, -z_scores[row])
        minority_counts = np.minimum(day["positive_unit_count"], day["negative_unit_count"])
        has_enough_rows = minority_counts >= self._limits.get_values(
            "min_class_count", day["series_id"]
        )
        untested = (day["status"] == Status.NO_BASELINE) & np.isfinite(z_scores)
        for row in np.flatnonzero(untested).tolist():
            series_id, z_score = int(day["series_id"][row]), float(z_scores[row])
            name = f"{_CHANCE_COUNTER_PREFIX}{series_id}"
            cusum = min(counters.pop(name, 0) + z_score - 0.5, _CHANCE_CUSUM_LIMIT)
            if cusum > 0:
                counters[name] = cusum
            if cusum >= _CHANCE_CUSUM_LIMIT or (z_score >= _MIN_CHANCE_Z and has_enough_rows[row]):
                details = describe_below_chance(day, row, _CHANCE_AUC)
                _fire_critical(context, (series_id, AlertKind.AUC), row, _CHANCE, details)


def build_adopted_state(alert: Alert) -> AlertState:
    """Return the state in which to continue a stored alert from before the baseline was frozen."""
    level = alert.details.level or 0.0
    is_below_chance = level == _CHANCE_AUC and alert.kind == AlertKind.AUC
    reopened = replace(
        alert,
        closed=None,
        close_reason=None,
        notification_pending=False,
        worsened_on=None,
        worsening_count=0,
    )
    return AlertState(
        reopened,
        last_seen=date.fromisoformat(alert.details.day),
        conditions={_CHANCE if is_below_chance else _FLOOR: [level, 0.0]},
    )


def _fire_critical(
    context: RuleContext, key: AlertKey, row: int, condition: str, details: AlertDetails
) -> None:
    assert details.level is not None
    context.tracker.fire_alert(key, Severity.CRITICAL, context.day.day, details)
    context.tracker.set_condition(key, condition, [details.level, 0.0])
    context.result.severity_ranks[row] = Severity.CRITICAL.rank


def _add_recovery_evidence(
    context: RuleContext, key: AlertKey, condition: str, z_score: float
) -> None:
    level, evidence = context.tracker.state.open_alerts[key].conditions[condition]
    evidence = evidence + min(float(z_score), _MAX_DAILY_EVIDENCE) if z_score >= 0 else 0.0
    context.tracker.set_condition(key, condition, [level, evidence])
    if evidence >= _MIN_RECOVERY_EVIDENCE:
        context.tracker.clear_condition(key, condition, CloseReason.RECOVERED)


def _compute_floor_z(day: DayMetrics, check: _FloorCheck) -> float:
    """Return how many sampling standard errors the day's value lies above the floor."""
    level, positive_count = check.floor.minimum, day["positive_unit_count"][check.row]
    # A TPR's variance is binomial. An AUC's placement variance is about a third of that.
    variance = level * (1 - level) / positive_count / (1 if check.floor.fpr else 3)
    if not variance:
        return _MAX_DAILY_EVIDENCE if check.value >= level else -np.inf
    return float((check.value - level) / np.sqrt(variance))


def compute_max_auc_errors(day: DayMetrics) -> Floats:
    """Return the standard error of each AUC if its scores were random, which is about its largest.

    It is NaN where a class has fewer than two units.
    """
    m, n = (day[f"{name}_unit_count"].astype(np.float64) for name in ("positive", "negative"))
    with np.errstate(all="ignore"):
        errors = np.sqrt((m + n + 1) / (12 * m * n) + _ASSUMED_DAY_SD**2)
    return np.where(np.minimum(m, n) >= 2, errors, np.nan)


def _compute_chance_z(day: DayMetrics) -> Floats:
    """Return how many standard errors each AUC lies below 0.5.

    While labels are missing, it is that of the AUC's upper bound if positive, and otherwise NaN.
    """
    aucs = day["auc"]
    if day.waiting_for_labels.any():
        bounds = compute_auc_upper_bounds(day)
        aucs = np.where(
            day.waiting_for_labels, np.where(bounds < _CHANCE_AUC, bounds, np.nan), aucs
        )
    return np.asarray((_CHANCE_AUC - aucs) / compute_max_auc_errors(day))
