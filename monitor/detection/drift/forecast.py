"""Tests one day's metrics against what their own history predicts, for many series at once.

Arrays are (days, series, metrics), with NaN where a value is missing. The last day is the tested
one. The series are ordered by dimension, with overall first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

Array = NDArray[Any]

HISTORY_DAYS = 84
MIN_HISTORY_DAYS = 3
# An open alert stays open at this strength.
HOLD_STRENGTH = 0.7
# Lower strengths are only upper bounds.
_MIN_EXACT_STRENGTH = 0.45
SCREEN_DAYS = 7

# The nominal share of healthy days on which one kind of drift alert fires.
_ALPHA = 0.005
_MAX_DEGREES_OF_FREEDOM = 20
# Real metrics have heavier tails than Student's t, so the history's own extremes set a limit too.
_EXTREME_FACTOR = 2.5
# An extreme in one direction counts this much towards the limit in the other.
_OPPOSITE_EXTREME_WEIGHT = 0.5
# A day's weight in the local level falls by a factor of e over this many days.
_LEVEL_DECAY_DAYS = 7
# Weekday effects need two weeks of history, or fewer days if they are nearly all of the variance.
_MIN_WEEKDAY_FREEDOM, _MIN_STRONG_WEEKDAY_FREEDOM, _STRONG_WEEKDAY_SHRINKAGE = 7, 3, 0.97
_MAX_LEVERAGE = 0.6
# Widens the limit on a weekday that the history lacks.
_NEW_WEEKDAY_FACTOR = 1.5
# The rest of a limit covers the change in the forecast during SCREEN_DAYS.
_SCREEN_SHARE = 0.75


@dataclass(frozen=True)
class MetricLimits:
    """Each array has one value per metric."""

    # Smaller rises and falls never alert. Infinite for a direction that is not tested.
    min_rise: Array
    min_fall: Array
    # A change that exceeds the history's extreme by this much needs no further margin.
    large_change: Array
    # The variance from sampling alone, times the sample size.
    unit_variance: Array
    # Multiplies the limit of overall.
    overall_factor: Array


@dataclass(frozen=True)
class Deviations:
    """Each array is (series, metrics), with NaN where there was no test."""

    # The value minus the forecast.
    change: Array
    # The size of the change over its limit. At 1 or more, it is drift.
    strength: Array


@dataclass(frozen=True)
class Screen:
    """One day's fit, which shows for most of the next SCREEN_DAYS that they are far from drift.

    It saves a catch-up most of its fits, and changes no alert.
    """

    # (weekdays, series, metrics). The first weekday is that of the fit, and they run backwards.
    forecasts: Array
    # Changes below these cannot reach their limit: as they are, and relative to the dimension.
    margins: Array
    own_margins: Array
    dimensions: Sequence[slice]
    limits: MetricLimits

    def check_day(self, values: Array, days_since_fit: int) -> Deviations | None:
        """Return deviations of no strength, or None if the day needs a fit of its own."""
        change = values - self.forecasts[-days_since_fit % 7]
        is_small = np.isnan(values) | (_compare_with_minimum(change, self.limits) < _SCREEN_SHARE)
        if not is_small.all():
            own_change = change[None].copy()
            _subtract_shared_residuals(own_change, self.dimensions)
            is_within_margins = (np.abs(change) < self.margins) & (
                np.abs(own_change[0]) < self.own_margins
            )
            if not (is_small | is_within_margins).all():
                return None
        return Deviations(change, change * 0)


def compute_deviations(
    values: Array, sizes: Array, ages: Array, dimensions: Sequence[slice], limits: MetricLimits
) -> tuple[Deviations, Screen | None]:
    """Test the last day, and return a screen for the following ones if the history is long enough.

    `sizes` are sample sizes, `ages` count days back from the last, and `dimensions` are the ranges
    of series of each dimension but overall.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        residuals, forecasts, has_weekday = _compute_residuals(values, ages)
        change, margins = residuals[-1].copy(), _compute_margins(residuals, limits)
        strength = _compute_strength(residuals, sizes, limits, has_weekday)
        if dimensions:
            # In segments, what all of them share on a day cancels, which leaves much less noise.
            _subtract_shared_residuals(residuals, dimensions)
            own_strength = _compute_strength(residuals, sizes, limits, has_weekday)
            # A segment that stays as it was while the others move has not drifted.
            has_moved = change * residuals[-1] > 0
            own_strength = np.minimum(own_strength, _compare_with_minimum(change, limits))
            strength[1:] = np.fmax(strength, np.where(has_moved, own_strength, np.nan))[1:]
        screen = Screen(forecasts, margins, _compute_margins(residuals, limits), dimensions, limits)
    return Deviations(change, strength), screen if len(ages) > 3 * SCREEN_DAYS else None


def _compute_margins(residuals: Array, limits: MetricLimits) -> Array:
    """Return _SCREEN_SHARE of the lowest limit that the next SCREEN_DAYS can have."""
    # The oldest days leave the history meanwhile, and the new ones may have no residual.
    remaining = residuals[SCREEN_DAYS:-1]
    is_known = ~np.isnan(remaining)
    remaining, count = np.where(is_known, remaining, 0), is_known.sum(axis=0, dtype=np.int16)
    margins = np.sqrt(np.einsum("ijk,ijk->jk", remaining, remaining) / (count + 2 * SCREEN_DAYS))
    for series in (slice(1), slice(1, None)):
        test_count = int((count[series] >= MIN_HISTORY_DAYS).sum())
        margins[series] *= _SCREEN_SHARE * _get_t_quantiles(test_count)[-1]
    margins[0] *= limits.overall_factor
    return np.asarray(margins)


def _compute_residuals(values: Array, ages: Array) -> tuple[Array, Array, Array]:
    """Return each value minus a forecast from the other days: a weekday effect and a local level.

    Also returns the latest forecast of each weekday, and whether the history has the last day's.
    """
    flat = values.reshape(len(values), -1)
    is_known = ~np.isnan(flat)
    is_known[-1] = False
    weights = is_known.astype(np.float32)
    weekdays, indicators, kernel = _build_design(ages.astype(np.int64).tobytes())
    counts = indicators @ weights
    count, weekday_count = counts.sum(axis=0), (counts > 0).sum(axis=0, dtype=np.float32)
    centered = np.where(is_known, flat, 0)
    mean = centered.sum(axis=0) / np.maximum(count, 1)
    centered -= mean * weights

    # One-way ANOVA shrinks the weekday means by the share of their variance that is noise.
    weekday_means = indicators @ centered / np.maximum(counts, 1)
    between = (counts * weekday_means**2).sum(axis=0)
    within = np.einsum("ij,ij->j", centered, centered) - between
    freedom = count - weekday_count
    noise_share = within / freedom * (weekday_count - 1) / between
    shrinkage = np.fmin(np.fmax(1 - noise_share, 0), 1)
    is_strong = shrinkage >= _STRONG_WEEKDAY_SHRINKAGE
    shrinkage[freedom < np.where(is_strong, _MIN_STRONG_WEEKDAY_FREEDOM, _MIN_WEEKDAY_FREEDOM)] = 0
    weekday_means *= shrinkage
    effects = weekday_means[weekdays]
    centered -= effects * weights
    effects += kernel @ centered / (kernel @ weights)
    forecasts = (mean + effects[-1] - weekday_means[0] + weekday_means).reshape(
        7, *values.shape[1:]
    )
    residuals = flat - mean
    residuals -= effects
    # A day of the history is part of its weekday's mean, which shrinks its residual.
    leverage = shrinkage / counts
    residuals[:-1] /= np.where(leverage < _MAX_LEVERAGE, 1 - leverage, np.nan)[weekdays[:-1]]
    return residuals.reshape(values.shape), forecasts, (counts[0] > 0).reshape(values.shape[1:])


@lru_cache(maxsize=8)
def _build_design(age_bytes: bytes) -> tuple[Array, Array, Array]:
    """Return each day's weekday, their indicator matrix, and the leave-one-out level weights."""
    ages = np.frombuffer(age_bytes, np.int64)
    kernel = np.exp(-np.abs(ages[:, None] - ages) / _LEVEL_DECAY_DAYS, dtype=np.float32)
    np.fill_diagonal(kernel, 0)
    return ages % 7, (ages % 7 == np.arange(7)[:, None]).astype(np.float32), kernel


def _subtract_shared_residuals(residuals: Array, dimensions: Sequence[slice]) -> None:
    """Subtract each day's median over a dimension, or overall with fewer than three segments."""
    days, metrics = np.arange(len(residuals))[:, None, None], np.arange(residuals.shape[2])
    for dimension in dimensions:
        ordered = np.sort(residuals[:, dimension], axis=1)
        count = ordered.shape[1] - np.isnan(ordered).sum(axis=1, keepdims=True, dtype=np.int32)
        low, high = ordered[days, (count - 1) // 2, metrics], ordered[days, count // 2, metrics]
        residuals[:, dimension] -= np.where(count >= 3, (low + high) / 2, residuals[:, :1])
        if len(residuals) > 1:
            # A missing segment moves overall, which is then no reference for the remaining ones.
            is_incomplete = count[-1] < np.minimum(count.max(axis=0), 3)
            np.copyto(residuals[-1, dimension], np.nan, where=is_incomplete)


def _compute_strength(
    residuals: Array, sizes: Array, limits: MetricLimits, has_weekday: Array
) -> Array:
    change, is_known = residuals[-1], ~np.isnan(residuals[:-1])
    count = is_known.sum(axis=0, dtype=np.int16)
    is_tested = (count >= MIN_HISTORY_DAYS) & ~np.isnan(change)
    minimum_ratio = np.where(is_tested, _compare_with_minimum(change, limits), np.nan)
    if not (minimum_ratio >= _MIN_EXACT_STRENGTH).any():
        return minimum_ratio
    history = np.where(is_known, residuals[:-1], 0)
    variance = np.einsum("ijk,ijk->jk", history, history) / count
    mean_size = np.einsum("ijk,ijk->jk", sizes[:-1], is_known) / count
    scale = np.sqrt(variance * np.maximum(1, mean_size / sizes) + limits.unit_variance / sizes)
    scores = history / scale[:-1]
    highest, lowest = np.fmax.reduce(scores), -np.fmin.reduce(scores)

    def select_extreme(high: Array, low: Array) -> Array:
        weight = _OPPOSITE_EXTREME_WEIGHT
        return np.where(change > 0, np.fmax(high, weight * low), np.fmax(low, weight * high))

    own_extreme = select_extreme(highest, lowest)
    if len(change) > 1:
        # A segment's few days show little of its tails, so all segments share their extremes.
        highest[1:], lowest[1:] = np.fmax.reduce(highest[1:]), np.fmax.reduce(lowest[1:])
    quantiles = np.empty((2, *change.shape), np.float32)
    for series in (slice(1), slice(1, None)):
        by_freedom = _get_t_quantiles(int(is_tested[series].sum()))
        quantiles[0, series] = by_freedom[np.clip(count[series] - 1, 1, _MAX_DEGREES_OF_FREEDOM)]
        quantiles[1, series] = by_freedom[-1]
    limit = np.maximum(quantiles[0], _EXTREME_FACTOR * select_extreme(highest, lowest))
    limit = np.minimum(limit, own_extreme + limits.large_change / scale[-1])
    limit = np.maximum(limit, quantiles[1]) * np.where(has_weekday, 1, _NEW_WEEKDAY_FACTOR)
    limit[0] *= limits.overall_factor
    return np.asarray(np.minimum(np.abs(change) / (limit * scale[-1]), minimum_ratio))


def _compare_with_minimum(change: Array, limits: MetricLimits) -> Array:
    rise_ratio, fall_ratio = change / limits.min_rise, -change / limits.min_fall
    return np.asarray(np.maximum(rise_ratio, fall_ratio))


@lru_cache(maxsize=256)
def _get_t_quantiles(test_count: int) -> Array:
    """Return the Bonferroni limit by degrees of freedom. Overall and segments get half of alpha."""
    freedom = np.arange(_MAX_DEGREES_OF_FREEDOM + 1).clip(1)
    return np.asarray(-scipy.special.stdtrit(freedom, _ALPHA / 4 / max(test_count, 1)))
