"""Compares days whose labels are incomplete with earlier days as they stood at the same age.

The noise model is that of the window test. docs/methods.md has the method.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from datetime import date
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from monitor.detection.baseline import Baseline
from monitor.detection.columns import AlertMetric, get_floats
from monitor.detection.early.missing_positives import (
    MAX_POSITIVE_SHARE,
    compute_auc_at_higher_share,
    compute_best_auc,
    estimate_max_positive_share,
)
from monitor.detection.early.vintage_history import MIN_REFERENCE_DAYS, VintageHistory
from monitor.detection.random_effects import (
    EPSILON,
    MIN_DEGREES_OF_FREEDOM,
    DailyEstimates,
    VarianceComponents,
    WeightedSums,
    estimate_variance_components,
    sum_days,
)
from monitor.detection.window_test import RANDOM_SCORE_PLACEMENT_VARIANCE, compute_t_statistic
from monitor.stats.arrays import Floats, Integers, Mask

# Earlier days join the baseline unless they are this many standard errors better, or worse. A
# baseline that is high by chance needs them most.
_MAX_BETTER_ERRORS, _MAX_WORSE_ERRORS = 2.0, 4.0
# Their share of known positives must also be within this much of the baseline's.
_MAX_POOLED_SHARE_GAP = 0.005
# While no day is complete, the final share of positives may be this multiple of the highest so far.
_IMMATURE_SHARE_MARGIN = 2.0
_RATE_POOLING_DAYS = 3
_ROW_COLUMNS = ("n_pos", "n_neg", "n_unlabelled")
# An estimated between-day variance may be this much too low: a standard deviation of 0.02.
_MIN_UNCERTAIN_DAY_VARIANCE = 0.0004
# Placements have heavy tails, so their variance has fewer degrees of freedom than rows.
_POSITIVES_PER_DEGREE = 4


@dataclass(frozen=True)
class EarlyResults:
    """(window, series) arrays. `t_statistic` is positive for a drop, and NaN without a test."""

    t_statistic: Floats
    degrees_of_freedom: Floats
    # In the AUC that the days will have.
    change: Floats
    standard_error: Floats
    positive_count: Floats
    minority_count: Floats

    @cached_property
    def p_values(self) -> Floats:
        return np.asarray(scipy.special.stdtr(self.degrees_of_freedom, -self.t_statistic))

    def replace_where(self, mask: Mask, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(np.where(mask, getattr(other, n), getattr(self, n)) for n in names))


@dataclass(frozen=True)
class _Reference:
    """The reference days of each window, pooled. The arrays have the axes (window, age, series)."""

    sums: WeightedSums
    components: VarianceComponents
    # Per row.
    label_rate: Floats
    positive_share: Floats


class VintageTest:
    """Tests windows, each a mask over `history.days`, as of the run that follows `last_ended`.

    `is_reference` and `is_tested` have the axes (day, series), and say which days may be used.
    """

    def __init__(
        self,
        history: VintageHistory,
        baseline: Baseline,
        last_ended: date,
        is_reference: Mask,
        is_tested: Mask,
    ) -> None:
        self._history, self._baseline = history, baseline
        self._is_reference, self._is_tested = is_reference, is_tested
        self._ages = history.get_ages(last_ended)
        indices, test = history.baseline_indices, baseline.window_test
        self._fit = test.fits[AlertMetric.AUC][indices]
        components = test.components[AlertMetric.AUC]
        self._between_day_variance = components.between_day_variance[indices]
        self._baseline_placement_variance = components.placement_variance[indices]
        self._counts = {
            name: get_floats(baseline.pooled, name)[indices]
            for name in (*_ROW_COLUMNS, "positive_unit_count")
        }
        # One entity's positives count as a single one.
        self._design_effect = np.fmax(
            self._counts["n_pos"] / np.maximum(self._counts["positive_unit_count"], 1), 1
        )
        has_aged = np.arange(history.max_age + 1) <= self._ages[:, None]
        self._is_known = has_aged[:, :, None] & is_reference[:, None] & (history.rows > 0)

    def test_windows(self, windows: Mask) -> EarlyResults:
        """Return the weakest of the tests at the same age, and at the same share of labels.

        If labels slow down and come in order of score, only the latter compare like with like.
        """
        in_use, reference = windows.any(axis=0), self._build_reference(windows)
        windows, ages = windows[:, in_use], self._broadcast_ages(in_use, len(windows))
        results = self._compare_days(windows, in_use, reference, ages, allow_for_share=True)
        for matched_ages in self._match_label_rates(in_use, reference, ages):
            matched = self._compare_days(windows, in_use, reference, matched_ages)
            results = results.replace_where(matched.t_statistic < results.t_statistic, matched)
        return results

    def test_bounds(self, windows: Mask, is_complete: Mask) -> EarlyResults:
        """Test the highest AUC that any further labels could give, which needs no vintage."""
        history, all_days = self._history, np.ones_like(is_complete)
        arrays = history.rows, history.positives, history.positive_share, history.mean_rank
        rows, positives, known_share, mean_rank = (self._get_current(a, all_days) for a in arrays)
        row_counts = np.maximum(sum(map(self._counts.__getitem__, _ROW_COLUMNS)), 1)
        # A baseline table may have been sampled by class.
        baseline_share = self._counts["n_pos"] / row_counts * bool(self._baseline.days)
        is_history = is_complete[:, None] & self._is_reference
        max_share = estimate_max_positive_share(rows * is_history, positives, baseline_share)
        final_count = np.maximum(max_share * rows, positives) + EPSILON
        bounds, final_share = compute_best_auc(positives / final_count, known_share, mean_rank)
        # Rows that never get a label may be ranked here, but not in the baseline's AUC.
        unlabelled_share = self._counts["n_unlabelled"] / row_counts * ~history.starts_as_zero
        bounds = np.minimum(bounds + unlabelled_share, 1)
        inverse_size = self._design_effect / (final_count * (1 - np.minimum(final_share, 0.5)))
        observed = self._is_tested & (rows > 0) & (max_share > 0)
        variance = self._baseline_placement_variance
        values = bounds, inverse_size, variance, positives, rows - positives
        days = DailyEstimates(observed, *(np.where(observed, value, 0) for value in values))
        window = sum_days(days, self._fit.variance_ratio, windows)
        components = VarianceComponents(
            np.maximum(variance, RANDOM_SCORE_PLACEMENT_VARIANCE),
            self._between_day_variance,
            np.full(window.w.shape, MIN_DEGREES_OF_FREEDOM),
            self._fit.autocorrelation,
        )
        return self._build_results(window, self._fit.sums, components, 1.0)

    def find_unmatched_days(self) -> Mask:
        """Return the (day, series) cells whose age too few earlier days were read at."""
        earlier_counts = self._is_known.cumsum(axis=0, dtype=np.float64) - self._is_known
        counts = self._get_current(earlier_counts, np.ones(len(self._ages), bool))
        return np.asarray(counts < MIN_REFERENCE_DAYS)

    def _get_current(self, array: Floats, selected_days: Mask) -> Floats:
        """Return the (day, series) values of `selected_days` at their present age."""
        return np.asarray(array[selected_days, np.maximum(self._ages[selected_days], 0)])

    def _broadcast_ages(self, selected_days: Mask, window_count: int) -> Integers:
        shape = window_count, selected_days.sum(), len(self._history.baseline_indices)
        return np.broadcast_to(np.maximum(self._ages[selected_days], 0)[:, None], shape)

    def _match_label_rates(
        self, selected_days: Mask, reference: _Reference, ages: Integers
    ) -> Iterator[Integers]:
        """Yield the ages at which `reference` had each day's label rate, less and plus its error.

        One day's rate is too noisy, so its ratio to the reference's is pooled with nearby days'.
        """
        history = self._history
        days = history.days[selected_days]
        is_near = (np.abs(days[:, None] - days) <= _RATE_POOLING_DAYS).astype(np.float64)
        curve = np.maximum.accumulate(reference.label_rate, axis=1)
        reference_rates = np.take_along_axis(curve, ages, axis=1)
        count = is_near @ self._get_current(history.labels, selected_days)
        expected = is_near @ (reference_rates * self._get_current(history.rows, selected_days))
        midpoints = (curve[:, None, 1:] + curve[:, None, :-1]) / 2
        for sign in (-1, 1):
            rates = (
                reference_rates * (count + sign * np.sqrt(count)) / np.maximum(expected, EPSILON)
            )
            yield (midpoints < rates[:, :, None]).sum(axis=2)

    def _build_reference(self, windows: Mask) -> _Reference:
        """Pool the baseline with the days before each window, where they agree with it."""
        history = self._history
        is_earlier = (windows.cumsum(axis=1) == 0) & ~history.is_baseline & (self._ages >= 0)
        day_sets = np.concatenate([history.is_baseline[None], is_earlier])
        sums, *totals = self._sum_vintages(day_sets)
        baseline, earlier = sums[:1], sums[1:]

        def pool_days(is_pooled: Mask) -> _Reference:
            pooled = baseline + earlier.apply_mask(is_pooled)
            rows, labels, shares = (total[:1] + total[1:] * is_pooled for total in totals)
            components = estimate_variance_components([pooled], self._fit.autocorrelation)
            rows = np.maximum(rows, 1)
            return _Reference(pooled, components, labels / rows, shares / rows)

        in_use = is_earlier.any(axis=0)
        against_baseline = self._compare_days(
            is_earlier[:, in_use],
            in_use,
            pool_days(np.zeros(earlier.w.shape, bool)),
            self._broadcast_ages(in_use, len(windows)),
            is_tested=self._is_reference,
        )
        t_statistic = against_baseline.t_statistic
        disagrees = (t_statistic < -_MAX_BETTER_ERRORS) | (t_statistic > _MAX_WORSE_ERRORS)
        # A mixture of two shares of positives would have no final share to match it.
        rows, _, shares = totals
        expected_counts = rows[1:] * shares[:1] / np.maximum(rows[:1], 1)
        gap = np.abs((shares[1:] * (rows[:1] > 0) - expected_counts).sum(axis=1))
        has_other_share = gap > _MAX_POOLED_SHARE_GAP * rows[1:].sum(axis=1)
        is_pooled = ~(disagrees | has_other_share)[:, None]
        is_pooled = is_pooled | (baseline.day_count < MIN_REFERENCE_DAYS)
        reference = pool_days(is_pooled)
        # Where the baseline has no vintage, days that were better than it are lowered to its level.
        final_excess = (earlier.mean[:, -1] - self._fit.sums.mean) * (earlier.w[:, -1] > 0)
        is_compared = ~np.isnan(t_statistic)
        excess = np.where(is_compared, against_baseline.change * disagrees, final_excess)
        wx = reference.sums.wx - np.maximum(excess, 0)[:, None] * earlier.w * is_pooled
        return replace(reference, sums=replace(reference.sums, wx=wx))

    def _sum_vintages(self, day_sets: Mask) -> tuple[WeightedSums, Floats, Floats, Floats]:
        """Return each set's (age, series) sums of AUCs, rows, labels and shares times rows."""
        history, is_known = self._history, self._is_known
        shape = len(day_sets), *is_known.shape[1:]
        observed = is_known & (history.inverse_effective_size > 0)
        values = (
            history.auc,
            history.inverse_effective_size * self._design_effect,
            history.placement_variance,
            history.positives,
            history.negatives,
        )
        flat_values = (value.reshape(len(observed), -1) for value in values)
        days = DailyEstimates(observed.reshape(len(observed), -1), *flat_values)
        sums = sum_days(days, np.tile(self._fit.variance_ratio, shape[1]), day_sets)
        totals = (history.rows, history.labels, history.positive_share * history.rows)
        rows, labels, shares = (np.tensordot(day_sets * 1.0, t * is_known, 1) for t in totals)
        return _reshape_sums(sums, shape), rows, labels, shares

    def _compare_days(
        self,
        windows: Mask,
        selected_days: Mask,
        reference: _Reference,
        ages: Integers,
        allow_for_share: bool = False,
        is_tested: Mask | None = None,
    ) -> EarlyResults:
        """Compare `windows` over `selected_days` with `reference` at (window, day, series) `ages`.

        With `allow_for_share`, a higher share of positives is no drop, although those that are not
        yet known then lower the AUC against the rest.
        """
        history, sums, components = self._history, reference.sums, reference.components

        def gather_by_age(array: Floats) -> Floats:
            return np.take_along_axis(array, ages, axis=1)

        def get_current(array: Floats) -> Floats:
            return self._get_current(array, selected_days)

        inverse_size = get_current(history.inverse_effective_size) * self._design_effect
        is_tested = (self._is_tested if is_tested is None else is_tested)[selected_days]
        in_window = windows[:, :, None] & is_tested
        observed = (
            in_window & (inverse_size > 0) & (gather_by_age(sums.day_count) >= MIN_REFERENCE_DAYS)
        )
        rows, positives = get_current(history.rows), get_current(history.positives)
        others = np.where(history.is_against_rest, rows - positives, get_current(history.negatives))
        values = get_current(history.auc), inverse_size, 0.0, positives, others
        window = _sum_windows(observed, values, self._fit.variance_ratio)
        weights = (
            observed / (inverse_size + self._fit.variance_ratio) * window.inverse_weight[:, None]
        )

        def average(array: Floats) -> Floats:
            return np.asarray((weights * gather_by_age(array)).sum(axis=1))

        expected, known_share = average(sums.mean), average(reference.positive_share)
        final_share = np.minimum(reference.positive_share.max(axis=1), MAX_POSITIVE_SHARE)
        scale = np.where(history.is_against_rest, (1 - known_share) / (1 - final_share), 1)
        if allow_for_share:
            counts = (in_window * rows * get_current(history.positive_share)).sum(axis=1)
            expected_counts = (in_window * rows * gather_by_age(reference.positive_share)).sum(
                axis=1
            )
            is_mature = reference.positive_share[:, -1] > 0
            final_share = final_share * np.where(is_mature, 1, _IMMATURE_SHARE_MARGIN)
            final_share = np.minimum(final_share, MAX_POSITIVE_SHARE)
            limit = MAX_POSITIVE_SHARE / np.maximum(final_share, EPSILON)
            ratio = np.clip(counts / np.maximum(expected_counts, EPSILON), 1, limit)
            lowered = compute_auc_at_higher_share(expected, known_share, final_share, ratio)
            expected = np.where(history.is_against_rest, np.minimum(expected, lowered), expected)
        mixed = replace(
            window,
            day_count=average(sums.day_count),
            wx=expected * window.w,
            ww=_sum_nested(weights, gather_by_age(sums.ww * sums.inverse_weight**2)) * window.w**2,
            wwc=_sum_nested(weights, gather_by_age(sums.wwc * sums.inverse_weight**2))
            * window.w**2,
        )
        # With few positives a day, this estimate is mostly noise, so it loses a standard error.
        noise = components.placement_variance * sums.wc * sums.inverse_weight
        noise = noise * np.sqrt(2 / components.degrees_of_freedom)
        averaged = VarianceComponents(
            average(components.placement_variance),
            np.maximum(
                average(components.between_day_variance - noise), self._between_day_variance
            ),
            np.maximum(average(components.degrees_of_freedom), MIN_DEGREES_OF_FREEDOM),
            components.autocorrelation,
        )
        degrees_of_freedom = _estimate_degrees_of_freedom(window, averaged, average(sums.n_pos))
        averaged = replace(averaged, degrees_of_freedom=degrees_of_freedom)
        return self._build_results(window, mixed, averaged, scale)

    def _build_results(
        self,
        window: WeightedSums,
        reference: WeightedSums,
        components: VarianceComponents,
        scale: Floats | float,
    ) -> EarlyResults:
        t_statistic = -compute_t_statistic(AlertMetric.AUC, window, reference, components)
        variance = components.compute_total_variance
        return EarlyResults(
            np.where((window.w > 0) & (self._fit.sums.day_count > 0), t_statistic, np.nan),
            components.degrees_of_freedom,
            (window.mean - reference.mean) * scale,
            np.sqrt(variance(window) + variance(reference)) * scale,
            window.n_pos,
            np.minimum(window.n_pos / self._design_effect, window.n_neg),
        )


def _estimate_degrees_of_freedom(
    window: WeightedSums, components: VarianceComponents, reference_positive_count: Floats
) -> Floats:
    """Return Satterthwaite's approximation, which is large where sampling error dominates."""
    plausible_variance = components.between_day_variance + _MIN_UNCERTAIN_DAY_VARIANCE
    plausible = replace(components, between_day_variance=plausible_variance)
    sampling_share = plausible.compute_sampling_variance(window) / plausible.compute_total_variance(
        window
    )
    sampling_degrees = np.maximum(reference_positive_count / _POSITIVES_PER_DEGREE, 1)
    inverse = sampling_share**2 / sampling_degrees
    inverse = inverse + (1 - sampling_share) ** 2 / components.degrees_of_freedom
    return np.asarray(np.maximum(1 / inverse, components.degrees_of_freedom))


def _reshape_sums(sums: WeightedSums, shape: tuple[int, ...]) -> WeightedSums:
    return WeightedSums(*(getattr(sums, name).reshape(shape) for name in sums.__match_args__))


def _sum_windows(
    observed: Mask, values: tuple[Floats | float, ...], variance_ratio: Floats
) -> WeightedSums:
    """Return (window, series) sums of the fields of DailyEstimates, given (window, day, series)."""
    window_count, day_count, series_count = observed.shape
    flat_observed, *flat_values = (
        np.asarray(array).swapaxes(0, 1).reshape(day_count, window_count * series_count)
        for array in (observed, *(observed * value for value in values))
    )
    days = DailyEstimates(flat_observed, *flat_values)
    sums = sum_days(days, np.tile(variance_ratio, window_count), np.ones((1, day_count), bool))
    return _reshape_sums(sums, (window_count, series_count))


def _sum_nested(weights: Floats, variances: Floats) -> Floats:
    """Return the variance of a weighted sum along axis 1 of means of nested samples.

    Each age's labels include those of all lower ages, so two means covary by the smaller variance.
    """
    order = variances.argsort(axis=1)
    weights, variances = (np.take_along_axis(array, order, 1) for array in (weights, variances))
    later_weights = weights.sum(axis=1, keepdims=True) - weights.cumsum(axis=1)
    return np.asarray((variances * weights * (weights + 2 * later_weights)).sum(axis=1))
