"""A CUSUM test for recovery, which accumulates evidence over days (Page, 1954).

Each day adds its log-likelihood ratio of "back at the baseline" against "still degraded". A test
on a fixed window, repeated daily, would sooner or later pass during a lasting drop.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.detection.random_effects import (
    BaselineFit,
    WeightedSums,
    estimate_variance_components,
)
from monitor.stats.arrays import Floats, Mask

DECISION_LIMIT = 9.0
# One day supplies at most this much, so a recovery takes three days or more.
_MAX_INCREMENT = DECISION_LIMIT / 3
# A shift under this many standard deviations of a degraded day takes four days or more.
_MIN_DISTINCT_SHIFT, _MAX_NOISY_INCREMENT = 3.0, DECISION_LIMIT / 4
# Bounds on the shift that stands for "still degraded", in standard deviations of one day. The
# upper one keeps a partial return from a deep drop from counting as a recovery.
_MIN_SHIFT, _MAX_SHIFT = 0.5, 3.5
# An alert fires on unusually bad days, so their mean overstates the shift by about this many
# standard errors.
_SELECTION_BIAS = 0.75
_MAX_REMAINING_ERRORS = 2.0
_STORED_SUMS = ("day_count", "w", "wx", "wxx", "ww", "wc", "wwc", "wv", "n_pos", "n_neg")


@dataclass(frozen=True)
class RecoveryState:
    """The test's state, with one entry per series."""

    # The window mean minus the baseline mean when the alert fired.
    initial_change: Floats
    statistic: Floats
    # The alert's days before the current run of positive statistics, and the days of that run.
    degraded: WeightedSums
    run: WeightedSums


def start_recovery_test(fit: BaselineFit, degraded: WeightedSums) -> RecoveryState:
    """Return the state after the `degraded` days, from the onset to the day of the alert."""
    no_days = degraded.apply_mask(np.zeros(len(degraded.w), bool))
    return RecoveryState(degraded.mean - fit.sums.mean, no_days.w, degraded, no_days)


def update_recovery_test(
    state: RecoveryState, fit: BaselineFit, day: WeightedSums, min_change: Floats
) -> RecoveryState:
    """Return the state after one more `day`. A series without a value keeps its state."""
    baseline, degraded = fit.sums, state.degraded
    components = estimate_variance_components([baseline, degraded], fit.autocorrelation)
    direction = np.sign(state.initial_change)
    typical_inverse_size = degraded.wc * degraded.inverse_weight
    day_sd = np.sqrt(
        components.placement_variance * typical_inverse_size + components.between_day_variance
    )
    bias = _SELECTION_BIAS * np.sqrt(components.compute_total_variance(degraded))
    shift = (
        np.minimum((degraded.mean - baseline.mean) * direction, abs(state.initial_change)) - bias
    )
    # Degraded days vary more than the baseline's, so three in a row can look healthy by chance.
    degraded_variance = (degraded.wv * degraded.inverse_weight) * typical_inverse_size
    degraded_sd = np.sqrt(
        np.maximum(degraded_variance + components.between_day_variance, day_sd**2)
    )
    is_distinct = shift >= _MIN_DISTINCT_SHIFT * degraded_sd
    max_increment = np.where(is_distinct, _MAX_INCREMENT, _MAX_NOISY_INCREMENT)
    shift = np.clip(shift, _MIN_SHIFT * day_sd, np.maximum(_MAX_SHIFT * day_sd, 2 * min_change))

    # Consecutive days share part of their day effect, so each carries less information.
    long_run_factor = (1 + fit.autocorrelation) / (1 - fit.autocorrelation)
    variance = (
        components.placement_variance * day.wc * day.inverse_weight
        + components.between_day_variance * long_run_factor
    )
    remaining = (day.mean - baseline.mean) * direction
    with np.errstate(divide="ignore", invalid="ignore"):
        increment = np.minimum(shift * (shift / 2 - remaining) / variance, max_increment)
    statistic = state.statistic + np.where(day.day_count > 0, increment, 0)
    # The cap lets a relapse undo a test that has passed while its alert stays open.
    statistic = np.clip(statistic, 0, DECISION_LIMIT + _MAX_INCREMENT)
    run = state.run + day
    # A run can be far better than the degraded days and still clearly short of the baseline.
    is_partial = (statistic >= DECISION_LIMIT) & _is_short_of_baseline(
        run, fit, direction, min_change
    )
    statistic = np.where(is_partial, 0, statistic)
    is_running = statistic > 0
    return RecoveryState(
        state.initial_change,
        statistic,
        degraded + run.apply_mask(~is_running),
        run.apply_mask(is_running),
    )


def _is_short_of_baseline(
    run: WeightedSums, fit: BaselineFit, direction: Floats, min_change: Floats
) -> Mask:
    """Return where the run's mean differs from the baseline's, by the baseline's own variance."""
    variance = estimate_variance_components([fit.sums], fit.autocorrelation).compute_total_variance
    limit = _MAX_REMAINING_ERRORS * np.sqrt(variance(run) + variance(fit.sums))
    return np.asarray((run.mean - fit.sums.mean) * direction > np.maximum(limit, min_change))


def has_recovered(state: RecoveryState, min_class_count: float | Floats) -> Mask:
    return (state.statistic >= DECISION_LIMIT) & state.run.has_class_counts(min_class_count)


def pack_recovery_state(state: RecoveryState) -> list[list[float]]:
    """Return a list of numbers per series, in the order in which checkpoints store them."""
    sums = [getattr(part, name) for part in (state.degraded, state.run) for name in _STORED_SUMS]
    rows: list[list[float]] = np.array([state.initial_change, state.statistic, *sums]).T.tolist()
    return rows


def is_recovering(packed_state: Sequence[float]) -> bool:
    """Return whether one series' packed state has a positive statistic."""
    return len(packed_state) > 1 and packed_state[1] > 0


def unpack_recovery_state(rows: Sequence[Sequence[float]]) -> RecoveryState:
    columns = np.array(rows).T
    degraded, run = (
        WeightedSums(**dict(zip(_STORED_SUMS, part, strict=True)))
        for part in np.split(columns[2:], 2)
    )
    return RecoveryState(columns[0], columns[1], degraded, run)
