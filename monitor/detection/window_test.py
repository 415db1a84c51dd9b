"""The multi-window test behind critical performance alerts.

Several trailing windows are compared with the baseline under the random-effects model, and the
smallest p-value is corrected for the number of windows, metrics and series.
docs/critical-rule.md has the method.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace

import numpy as np
import scipy

from monitor.config.options import AlertOptions
from monitor.detection.columns import AlertMetric
from monitor.detection.limits import LimitName
from monitor.detection.random_effects import (
    EPSILON,
    BaselineFit,
    DailyEstimates,
    MetricHistory,
    VarianceComponents,
    WeightedSums,
    build_daily_estimates,
    estimate_variance_components,
    fit_random_effects,
    select_last_days,
    sum_days,
)
from monitor.stats.arrays import Floats, Integers, Mask
from monitor.stats.multiple_testing import apply_holm_correction

HISTORY_DAYS = 56
# Each window length's share of alpha. Overlapping windows share their false positives, so the
# shares may add up to more than 1.
WINDOW_ALPHA_SHARES = {1: 0.15, 2: 0.1, 4: 0.35, 7: 0.1, 14: 0.15, 28: 0.3, HISTORY_DAYS: 0.2}
METRIC_ALPHA_WEIGHTS = {
    AlertMetric.AUC: 4,
    AlertMetric.PARTIAL_AUC: 4,
    AlertMetric.TPR: 1,
    AlertMetric.SPECIFICITY: 1,
}
# The overall series has the most rows, and so the most power at a small share.
OVERALL_ALPHA_SHARE = 1 / 3
# Every release is tested against its predecessor, and differs from it a little in each segment.
# So that few healthy releases page, each test keeps only this part of its share of alpha.
INHERITED_AUC_SHARE, INHERITED_OTHER_SHARE, INHERITED_SEGMENT_SHARE = 0.2, 0.05, 0.02
# Arrays of this width stay in the CPU cache, which halves the time.
SERIES_BATCH_SIZE = 1000

# Days before a window join the baseline if their mean is within this many standard errors of it.
_MAX_AGREEMENT_ERRORS = 2.0
_MAX_TABLE_BASELINE_DAYS = 7
# A collapse removes this share of the AUC's margin over 0.5, and at least this much AUC.
_COLLAPSE_SHARE, _MIN_COLLAPSE = 0.65, 0.15
RANDOM_SCORE_PLACEMENT_VARIANCE = 1 / 12

_WINDOW_LENGTHS = np.array(list(WINDOW_ALPHA_SHARES))
_WINDOW_SHARES = np.array(list(WINDOW_ALPHA_SHARES.values()))[:, None]


@dataclass(frozen=True)
class WindowTestResult:
    """One metric's test per series, with the window that has the smallest p-value.

    `p_adjusted` is NaN for a series with no baseline, no value on the last day, or too few rows
    in every window.
    """

    p_adjusted: Floats
    value: Floats
    baseline_value: Floats


@dataclass(frozen=True)
class _WindowComparison:
    """(window, series) arrays, except for `baseline`, which has one value per series."""

    baseline: WeightedSums
    window: WeightedSums
    components: VarianceComponents
    # Negative for a drop. Under the null hypothesis it follows Student's t.
    t_statistic: Floats


class WindowTest:
    """Tests the days after a baseline against it. `is_overall` marks the overall series.

    `get_limit` returns a limit per series, by default that of `options`. `is_inherited` says that
    the days are those of a new model version, and the baseline is its predecessor's.
    """

    def __init__(
        self,
        baseline: Mapping[AlertMetric, MetricHistory],
        is_overall: Mask,
        options: AlertOptions,
        get_limit: Callable[[LimitName], Floats] | None = None,
        is_inherited: bool = False,
    ) -> None:
        self.fits = {metric: fit_random_effects(metric, days) for metric, days in baseline.items()}
        # From the baseline's days alone.
        self.components = {
            metric: estimate_variance_components([fit.sums], fit.autocorrelation)
            for metric, fit in self.fits.items()
        }
        self._is_overall = is_overall
        self._options, self._is_inherited = options, is_inherited
        get_limit = get_limit or (lambda name: np.full(len(is_overall), getattr(options, name)))
        self._min_class_counts = get_limit("min_class_count")
        self._min_drops = get_limit("min_drop")
        self._min_rate_changes = get_limit("min_rate_change")

    def test_last_day(
        self, recent: Mapping[AlertMetric, MetricHistory]
    ) -> dict[AlertMetric, WindowTestResult]:
        """Test the windows that end on the last day of `recent`, for each metric."""
        return {
            metric: self._test_metric(metric, history[-HISTORY_DAYS:])
            for metric, history in recent.items()
        }

    def _test_metric(self, metric: AlertMetric, recent: MetricHistory) -> WindowTestResult:
        starts = range(0, len(self._is_overall), SERIES_BATCH_SIZE)
        batches = [slice(start, start + SERIES_BATCH_SIZE) for start in starts]
        results = [self._test_batch(metric, batch, recent[:, batch]) for batch in batches]
        p_values, *other_fields = (
            np.concatenate([getattr(result, field.name) for result in results])
            for field in fields(WindowTestResult)
        )
        return WindowTestResult(self._correct_for_multiplicity(metric, p_values), *other_fields)

    def _test_batch(
        self, metric: AlertMetric, batch: slice, recent: MetricHistory
    ) -> WindowTestResult:
        """Return each series' strongest window. Its p-value is corrected for the windows only."""
        fit, days = self.fits[metric][batch], build_daily_estimates(metric, recent)
        comparison = _compare_windows(metric, fit, days)
        window, has_baseline = comparison.window, fit.sums.day_count > 0
        has_value = days.observed[-1]
        testable = window.has_class_counts(self._min_class_counts[batch]) & has_value & has_baseline
        p_values = self._compute_window_p_values(metric, batch, comparison, testable)
        best = p_values.argmin(axis=0), np.arange(p_values.shape[1])
        return WindowTestResult(
            p_adjusted=np.where(testable[-1], p_values[best], np.nan),
            value=np.where(has_value, window.mean[best], np.nan),
            baseline_value=np.where(has_baseline, fit.sums.mean, np.nan),
        )

    def _compute_window_p_values(
        self, metric: AlertMetric, batch: slice, comparison: _WindowComparison, testable: Mask
    ) -> Floats:
        """Return each window's p-value divided by its alpha share, or infinity if not tested."""
        two_sided, baseline_mean = self._options.direction == "both", comparison.baseline.mean
        change = comparison.window.mean - baseline_mean
        direction = np.sign(change) if two_sided else -1.0
        min_change = self.compute_min_change(metric, baseline_mean, batch)
        large_enough = testable & (change * direction >= min_change)
        t_statistic = comparison.t_statistic * direction
        # Below t = 1 the adjusted p-value is about 1, and the t distribution is slow to evaluate.
        tested = large_enough & (t_statistic > 1)
        p_values = np.full(t_statistic.shape, np.inf)
        p_values[tested] = scipy.special.stdtr(
            comparison.components.degrees_of_freedom[tested], -t_statistic[tested]
        )
        p_values /= _WINDOW_SHARES
        if metric is AlertMetric.AUC:
            collapse = _compute_collapse_p_values(comparison)
            day_p_values, is_large = p_values[0], large_enough[0]
            np.minimum(day_p_values, collapse, out=day_p_values, where=is_large)
        return 2 * p_values if two_sided else p_values

    def compute_min_change(
        self, metric: AlertMetric, baseline_value: Floats, series: slice | Integers = slice(None)
    ) -> Floats:
        """Return the smallest critical change. For a rate it is relative to min(rate, 1 - rate)."""
        if metric.is_rate:
            return self._min_rate_changes[series] * np.minimum(baseline_value, 1 - baseline_value)
        return self._min_drops[series]

    def _correct_for_multiplicity(self, metric: AlertMetric, p_values: Floats) -> Floats:
        """Apply a weighted Bonferroni correction over metrics, then Holm's over series."""
        total_weight = sum(METRIC_ALPHA_WEIGHTS[tested] for tested in self.fits)
        p_values = p_values * total_weight / METRIC_ALPHA_WEIGHTS[metric]
        overall = self._is_overall
        if self._is_inherited:
            overall_share = (
                INHERITED_AUC_SHARE if metric is AlertMetric.AUC else INHERITED_OTHER_SHARE
            )
            p_values /= np.where(overall, overall_share, INHERITED_SEGMENT_SHARE)
        p_values[overall] = apply_holm_correction(p_values[overall] / OVERALL_ALPHA_SHARE)
        p_values[~overall] = apply_holm_correction(p_values[~overall])
        return p_values


def _compare_windows(
    metric: AlertMetric, fit: BaselineFit, recent: DailyEstimates
) -> _WindowComparison:
    window_count = len(_WINDOW_LENGTHS)
    in_window = select_last_days(_WINDOW_LENGTHS, len(recent.observed))
    sums = sum_days(recent, fit.variance_ratio, np.concatenate([in_window, ~in_window]))
    window, earlier = sums[:window_count], sums[window_count:]
    components = estimate_variance_components([fit.sums, earlier, window], fit.autocorrelation)
    baseline = reweight_table_baseline(fit.sums, sums[window_count - 1])
    # Earlier days that agree with the baseline reduce its variance. Degraded ones stay out.
    variance = components.compute_total_variance
    agrees = (earlier.mean - baseline.mean) ** 2 < _MAX_AGREEMENT_ERRORS**2 * (
        variance(baseline) + variance(earlier)
    )
    reference = baseline + earlier.apply_mask(agrees)
    t_statistic = compute_t_statistic(metric, window, reference, components)
    return _WindowComparison(baseline, window, components, t_statistic)


def _compute_collapse_p_values(comparison: _WindowComparison) -> Floats:
    """Return the last day's p-value where its AUC has collapsed, and infinity elsewhere.

    This far into the tail, the skewness correction would accept even random scores. In its
    place, the day's sampling variance is taken to be at least that of random scores.
    """
    baseline, day, components = comparison.baseline, comparison.window[0], comparison.components[0]
    placement_variance = np.maximum(day.wv * day.inverse_weight, RANDOM_SCORE_PLACEMENT_VARIANCE)
    day_components = replace(components, placement_variance=placement_variance)
    variance = day_components.compute_total_variance(day)
    variance = variance + components.compute_total_variance(baseline)
    drop = baseline.mean - day.mean
    collapsed = drop >= np.maximum(_COLLAPSE_SHARE * (baseline.mean - 0.5), _MIN_COLLAPSE)
    return np.asarray(np.where(collapsed, scipy.special.ndtr(-drop / np.sqrt(variance)), np.inf))


def reweight_table_baseline(baseline: WeightedSums, recent: WeightedSums) -> WeightedSums:
    """Count a baseline of one row as the number of days that its size corresponds to."""
    rows_per_day = (recent.n_pos + recent.n_neg) / np.maximum(recent.day_count, 1)
    day_count = (baseline.n_pos + baseline.n_neg) / np.maximum(rows_per_day, 1)
    day_count = np.clip(day_count, 1, _MAX_TABLE_BASELINE_DAYS)
    return replace(baseline, ww=baseline.ww / np.where(baseline.day_count == 1, day_count, 1))


def compute_t_statistic(
    metric: AlertMetric,
    window: WeightedSums,
    reference: WeightedSums,
    components: VarianceComponents,
) -> Floats:
    """Return the difference in standard errors, with a Wilson-Hilferty skewness correction."""
    window_variance = components.compute_total_variance(window)
    reference_variance = components.compute_total_variance(reference)
    error = np.sqrt(window_variance + reference_variance)
    t_statistic = (window.mean - reference.mean) / error
    variance_difference = window_variance - reference_variance
    if not metric.is_rate:
        # Placements are about twice as skewed as a rate's zeros and ones.
        sampling = components.compute_sampling_variance
        variance_difference += sampling(window) - sampling(reference)
    mean = (window.wx + reference.wx) / (window.w + reference.w + EPSILON)
    skewness = (1 - 2 * mean) / (mean * (1 - mean) + EPSILON) * variance_difference / error
    root = np.cbrt(np.maximum(1 + skewness * t_statistic / 2, 1))
    return np.asarray(3 * t_statistic / (1 + root + root**2))
