"""A random-effects model of a metric's daily values.

A day's value is the series' mean, plus a day effect, plus sampling error. The day effects follow
an AR(1) process. Their variance is estimated as in DerSimonian and Laird (1986), "Meta-analysis
in clinical trials". Arrays have one column per series. docs/critical-rule.md has the formulas.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from monitor.detection.columns import AlertMetric
from monitor.stats.arrays import Floats, Integers, Mask

EPSILON = 1e-12
# With fewer degrees of freedom, the between-day variance is shrunk towards the prior.
MIN_DEGREES_OF_FREEDOM = 13
# A standard deviation of 0.018 at an AUC of 0.9.
PRIOR_LOGIT_SD = 0.2
MIN_LOGIT_SD = 0.05
PRIOR_AUTOCORRELATION = 0.25
# The weight of that prior, in pairs of consecutive days.
PRIOR_PAIR_COUNT = 15
MAX_AUTOCORRELATION = 0.8
OUTLIER_ROBUST_SDS = 5.0
SD_PER_MEDIAN_ABSOLUTE_DEVIATION = 1.4826


@dataclass(frozen=True)
class MetricHistory:
    """One metric as (day, series) arrays, with a row per calendar day, oldest first.

    `value` is NaN where the day is missing or the metric is undefined; the other arrays are
    ignored there. Weights and repeated entities reduce the effective counts. `n_pos` and `n_neg`
    count independent units. A day's sampling variance is the sum, over the two classes, of
    placement variance divided by effective count.
    """

    value: Floats
    effective_positive_count: Floats
    effective_negative_count: Floats
    positive_placement_variance: Floats
    negative_placement_variance: Floats
    n_pos: Floats
    n_neg: Floats

    def __getitem__(self, index: Any) -> MetricHistory:
        return MetricHistory(*(getattr(self, name)[index] for name in self.__match_args__))


@dataclass(frozen=True)
class DailyEstimates:
    """(day, series) arrays that are zero where `observed` is false.

    A day's sampling variance is `placement_variance * inverse_effective_size`.
    """

    observed: Mask
    value: Floats
    inverse_effective_size: Floats
    placement_variance: Floats
    n_pos: Floats
    n_neg: Floats


@dataclass(frozen=True)
class WeightedSums:
    """Sums over a set of days.

    For each day, w is its weight, x its value, c its inverse effective size and v its placement
    variance. So `wxx` is the sum of w * x * x.
    """

    day_count: Floats
    w: Floats
    wx: Floats
    wxx: Floats
    ww: Floats
    wc: Floats
    wwc: Floats
    wv: Floats
    n_pos: Floats
    n_neg: Floats

    def __add__(self, other: WeightedSums) -> WeightedSums:
        return WeightedSums(*(getattr(self, n) + getattr(other, n) for n in self.__match_args__))

    def __getitem__(self, index: int | slice | Integers) -> WeightedSums:
        return WeightedSums(*(getattr(self, name)[index] for name in self.__match_args__))

    def apply_mask(self, mask: Mask) -> WeightedSums:
        """Return these sums, zeroed where `mask` is false."""
        return WeightedSums(*(getattr(self, name) * mask for name in self.__match_args__))

    def has_class_counts(self, min_class_count: float | Floats) -> Mask:
        """Return where the days hold at least `min_class_count` units of each class."""
        return np.asarray(np.minimum(self.n_pos, self.n_neg) >= min_class_count)

    @cached_property
    def inverse_weight(self) -> Floats:
        return 1 / np.maximum(self.w, EPSILON)

    @cached_property
    def mean(self) -> Floats:
        return self.wx * self.inverse_weight

    @cached_property
    def sum_of_squares(self) -> Floats:
        """The weighted sum of squared deviations from the mean."""
        return self.wxx - self.wx * self.mean


@dataclass(frozen=True)
class VarianceComponents:
    """A day's variance is `placement_variance * inverse_effective_size + between_day_variance`."""

    placement_variance: Floats
    between_day_variance: Floats
    # Of `between_day_variance`.
    degrees_of_freedom: Floats
    autocorrelation: float

    def __getitem__(self, row: int) -> VarianceComponents:
        return VarianceComponents(
            self.placement_variance[row],
            self.between_day_variance[row],
            self.degrees_of_freedom[row],
            self.autocorrelation,
        )

    def widen_to(self, placement_variance: Floats) -> VarianceComponents:
        """Return these components with at least `placement_variance`."""
        return replace(
            self, placement_variance=np.maximum(self.placement_variance, placement_variance)
        )

    def compute_sampling_variance(self, sums: WeightedSums) -> Floats:
        """Return the part of the variance of `sums.mean` that sampling error causes."""
        return self.placement_variance * sums.wwc * sums.inverse_weight**2

    def compute_total_variance(self, sums: WeightedSums) -> Floats:
        """Return the variance of `sums.mean`, from sampling error and day effects."""
        inflation = _compute_variance_inflation(sums, self.autocorrelation)
        day_effects = self.between_day_variance * sums.ww * inflation
        return (self.placement_variance * sums.wwc + day_effects) * sums.inverse_weight**2 + EPSILON


@dataclass(frozen=True)
class BaselineFit:
    """The model of one metric, fitted to the baseline's days."""

    sums: WeightedSums
    # Between-day variance divided by placement variance. It sets the days' weights.
    variance_ratio: Floats
    autocorrelation: float

    def __getitem__(self, series: Integers | slice) -> BaselineFit:
        return BaselineFit(self.sums[series], self.variance_ratio[series], self.autocorrelation)


def build_daily_estimates(metric: AlertMetric, history: MetricHistory) -> DailyEstimates:
    """Combine the two classes' variances into one sampling variance per day."""
    # The arrays are undefined where a day has no value.
    with np.errstate(all="ignore"):
        per_positive = 1 / history.effective_positive_count
        per_negative = 1 / history.effective_negative_count
        if metric is AlertMetric.TPR:
            inverse_size, variance = per_positive, history.positive_placement_variance
        elif metric is AlertMetric.SPECIFICITY:
            inverse_size, variance = per_negative, history.negative_placement_variance
        else:
            inverse_size = per_positive + per_negative
            variance = (
                history.positive_placement_variance * per_positive
                + history.negative_placement_variance * per_negative
            ) / inverse_size
        observed = np.isfinite(history.value + inverse_size + variance)
    columns = [history.value, inverse_size, variance, history.n_pos, history.n_neg]
    arrays = np.array(columns, np.float64)
    np.copyto(arrays, 0.0, where=~observed)
    return DailyEstimates(observed, *arrays)


def sum_days(days: DailyEstimates, variance_ratio: Floats, day_sets: Mask) -> WeightedSums:
    """Sum the days that each row of `day_sets` selects, into (set, series) arrays.

    A day's weight is proportional to the inverse of its total variance, so `variance_ratio`
    keeps one large day from outweighing the others.
    """
    membership, observed = day_sets.astype(np.float64), days.observed.astype(np.float64)
    w = observed / (days.inverse_effective_size + variance_ratio)
    wx = w * days.value
    day_count, total_w, total_ww = membership @ observed, membership @ w, membership @ (w * w)
    return WeightedSums(
        day_count=day_count,
        w=total_w,
        wx=membership @ wx,
        wxx=membership @ (wx * days.value),
        ww=total_ww,
        # Both follow from w * (c + variance_ratio) = 1.
        wc=day_count - variance_ratio * total_w,
        wwc=total_w - variance_ratio * total_ww,
        wv=membership @ (w * days.placement_variance),
        n_pos=membership @ days.n_pos,
        n_neg=membership @ days.n_neg,
    )


def select_last_days(lengths: Integers, day_count: int) -> Mask:
    """Return a (length, day) mask that selects the last `length` of `day_count` days."""
    return np.asarray(np.arange(day_count, 0, -1) <= lengths[:, None])


def estimate_variance_components(
    groups: Sequence[WeightedSums], autocorrelation: float
) -> VarianceComponents:
    """Estimate the variances within `groups` of days, so a step between groups adds none.

    The first group is the baseline. The between-day variance is the DerSimonian-Laird moment
    estimate: the sum of squares that sampling error leaves unexplained.
    """
    total = sum(groups[1:], groups[0])
    placement_variance = np.maximum(
        (total.wv + total.sum_of_squares) * total.inverse_weight, EPSILON
    )
    excess = denominator = degrees_of_freedom = np.zeros_like(placement_variance)
    for sums in groups:
        expected_squares = placement_variance * (sums.wc - sums.wwc * sums.inverse_weight)
        inflation = _compute_variance_inflation(sums, autocorrelation)
        excess = excess + sums.sum_of_squares - expected_squares
        denominator = denominator + sums.w - sums.ww * sums.inverse_weight * inflation
        degrees_of_freedom = degrees_of_freedom + np.maximum(sums.day_count - 1, 0)
    # Autocorrelation can take the denominator to zero where one day has most of the weight.
    estimate = excess / np.maximum(denominator, 0.01 * total.w + EPSILON)
    prior = _convert_logit_sd_to_variance(PRIOR_LOGIT_SD, groups[0].mean)
    estimate_weight = np.minimum(degrees_of_freedom / MIN_DEGREES_OF_FREEDOM, 1)
    return VarianceComponents(
        placement_variance,
        np.maximum(estimate_weight * estimate + (1 - estimate_weight) * prior, 0),
        np.maximum(degrees_of_freedom, MIN_DEGREES_OF_FREEDOM),
        autocorrelation,
    )


def fit_random_effects(metric: AlertMetric, history: MetricHistory) -> BaselineFit:
    """Fit the model to a baseline's days, leaving out the outlier days."""
    days = build_daily_estimates(metric, history)
    days = replace(days, observed=days.observed & ~find_outlier_days(days))
    all_days = np.ones((1, len(days.observed)), bool)
    # The weights depend on the variance ratio, and the ratio on the weights. Two steps converge.
    variance_ratio = np.full(days.observed.shape[1], EPSILON)
    for _ in range(2):
        variance_ratio = _estimate_variance_ratio(sum_days(days, variance_ratio, all_days)[0])
    sums = sum_days(days, variance_ratio, all_days)[0]
    return BaselineFit(sums, variance_ratio, _estimate_autocorrelation(days, sums))


def find_outlier_days(days: DailyEstimates) -> Mask:
    """Return the days, such as outages, that are so far out that they would hide later drops."""
    median = _compute_median(days.value, days.observed)
    deviation = np.abs(days.value - median)
    robust_sd = SD_PER_MEDIAN_ABSOLUTE_DEVIATION * _compute_median(deviation, days.observed)
    # A small day can be far out by chance. This is an upper bound on its sampling variance.
    sampling_bound = np.maximum(median * (1 - median), deviation) * days.inverse_effective_size
    far = deviation**2 > OUTLIER_ROBUST_SDS**2 * (robust_sd**2 + sampling_bound / 2)
    return np.asarray(far & (days.observed.sum(axis=0) > MIN_DEGREES_OF_FREEDOM // 2))


def _estimate_variance_ratio(sums: WeightedSums) -> Floats:
    """Return the ratio per series. MIN_LOGIT_SD bounds it below, to cap a large day's weight."""
    components = estimate_variance_components([sums], autocorrelation=0)
    floor = _convert_logit_sd_to_variance(MIN_LOGIT_SD, sums.mean)
    bounded = np.maximum(components.between_day_variance, floor)
    return bounded / components.placement_variance + EPSILON


def _estimate_autocorrelation(days: DailyEstimates, sums: WeightedSums) -> float:
    """Return the lag-1 autocorrelation of the day effects.

    One series is too short for an estimate, so all share one. Series whose variance is mostly
    sampling error get little weight.
    """
    components = estimate_variance_components([sums], autocorrelation=0)
    sampling_variance = components.placement_variance * days.inverse_effective_size
    sd = np.sqrt(sampling_variance + components.between_day_variance + EPSILON)
    residual = days.observed * (days.value - sums.mean) / sd
    day_effect_share = days.observed * np.sqrt(components.between_day_variance) / sd
    pair_weight = day_effect_share[1:] * day_effect_share[:-1]
    # Residuals about the sample mean bias a correlation r by -(1 + 3r) / day_count.
    bias = 1 / np.maximum(sums.day_count, MIN_DEGREES_OF_FREEDOM)
    products = (residual[1:] * residual[:-1] + bias) * (1 + 3 * bias)
    numerator = (pair_weight * products).sum() + PRIOR_AUTOCORRELATION * PRIOR_PAIR_COUNT
    pair_count = (pair_weight**2).sum() + PRIOR_PAIR_COUNT
    return float(np.clip(numerator / pair_count, 0, MAX_AUTOCORRELATION))


def _compute_median(values: Floats, observed: Mask) -> Floats:
    """Return each series' upper median over its observed days, or 1 if it has none."""
    ordered = np.sort(np.where(observed, values, 1.0), axis=0)
    return np.asarray(ordered[observed.sum(axis=0) // 2, np.arange(observed.shape[1])])


def _convert_logit_sd_to_variance(logit_sd: float, mean: Floats) -> Floats:
    return (logit_sd * mean * (1 - mean)) ** 2


def _compute_variance_inflation(sums: WeightedSums, autocorrelation: float) -> Floats:
    """Return the variance of a mean of consecutive days, relative to independent days."""
    excess = 2 * autocorrelation / (1 - autocorrelation)
    return (1 + excess) * sums.day_count / np.maximum(sums.day_count + excess, 1)
