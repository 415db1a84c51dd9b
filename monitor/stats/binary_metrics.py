"""All metrics of positives against negatives under one score, for a batch of groups.

The keys of the returned dictionaries are the metrics frame's column names, which are stored.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.stats.arrays import Floats, MetricArrays
from monitor.stats.auc import (
    Estimate,
    accumulate_roc_sums,
    estimate_auc,
    estimate_partial_auc,
    standardize_partial_auc,
)
from monitor.stats.calibration import compute_calibration
from monitor.stats.catalog import MetricOptions, format_fpr
from monitor.stats.curves import build_serialized_curves
from monitor.stats.delong import compute_confidence_interval, run_paired_test
from monitor.stats.placements import Placements
from monitor.stats.rates import (
    RateEstimates,
    compute_confusion_metrics,
    count_predicted_positives,
    estimate_tpr_at_fprs,
)
from monitor.stats.sampling_units import SamplingUnits, StepValues
from monitor.stats.sorted_scores import OperatingPoint, SortedScores

# The FPRs and the TPR at which the curve diagnostics sample the curve.
GRID_FPRS = tuple(index / 10 for index in range(1, 10))
HIGH_TPR = 0.9
# With fewer negatives within its FPR, the partial AUC is too discrete to test.
_MIN_PARTIAL_AUC_NEGATIVES = 5


class Decisions(NamedTuple):
    """The items that have a cut-off of their own."""

    units: SamplingUnits
    # For each class, 1 where an item is predicted positive, and else 0.
    predictions: list[Floats]


class RocAnalysis:
    """One score column in a batch of groups. Every metric has one value per group, or NaN."""

    def __init__(
        self,
        positives: SortedScores,
        negatives: SortedScores,
        options: MetricOptions,
    ) -> None:
        self.class_scores = positives, negatives
        self.class_weights = positives.total_weight, negatives.total_weight
        self.options = options
        # The FPRs at which a partial area ends.
        self._cutoff_fprs = sorted({options.partial_auc_fpr, *options.mean_tpr_range} - {0.0})
        fprs = [*self._cutoff_fprs, *GRID_FPRS]
        self._points = OperatingPoint.from_fprs(positives, negatives, fprs)
        cutoffs = self._points.positive_run_start[:, : len(self._cutoff_fprs)]
        self._sums = accumulate_roc_sums(positives, negatives, cutoffs)
        self.auc = estimate_auc(self._sums, *self.class_weights)
        point = self._points.select_fpr(self._cutoff_fprs.index(options.partial_auc_fpr))
        self.placements = Placements(positives, negatives, point, options.partial_auc_fpr)

    @cached_property
    def units(self) -> SamplingUnits:
        return SamplingUnits(*(scores.sample for scores in self.class_scores))

    @cached_property
    def target_tprs(self) -> Floats:
        """The TPR at each of `options.fprs`."""
        return OperatingPoint.from_fprs(*self.class_scores, self.options.fprs).tpr

    @cached_property
    def curves(self) -> NDArray[np.object_]:
        return np.array(build_serialized_curves(*self.class_scores, self.options.sign), object)

    def compute_metrics(self, decisions: Decisions | None = None) -> MetricArrays:
        """`decisions` takes the place of `options.threshold`."""
        options, sums, (m, n) = self.options, self._sums, self.class_weights
        pairs = np.where(m * n > 0, m * n, np.nan)
        variance = self._estimate_auc_variance()
        low, high = compute_confidence_interval(self.auc.value, variance)
        partial_auc = self._estimate_partial_auc(options.partial_auc_fpr)
        tprs = self._estimate_rates(options.fprs, swap_classes=False)
        fpr_at_high_tpr = self._estimate_rates([HIGH_TPR], swap_classes=True)
        grid_tprs = self._points.tpr[:, len(self._cutoff_fprs) :]
        at_threshold, threshold_estimates = (
            _compute_decision_metrics(decisions) if decisions else self._compute_threshold_metrics()
        )
        return {
            "auc": self.auc.value,
            "auc_variance": variance,
            "auc_ci_low": low,
            "auc_ci_high": high,
            "partial_auc": standardize_partial_auc(partial_auc.value, options.partial_auc_fpr),
            "average_precision": np.where(m > 0, sums.precision / m, np.nan),
            "positive_share": m / (m + n),
            "tpr_at_fpr": options.split_by_fpr(tprs.value),
            "tpr_at_fpr_ci_low": options.split_by_fpr(tprs.low),
            "tpr_at_fpr_ci_high": options.split_by_fpr(tprs.high),
            # Adding 0.0 turns -0.0 into 0.0.
            "threshold_at_fpr": options.split_by_fpr(options.sign * tprs.key + 0.0),
            "mean_tpr": self._compute_mean_tpr(),
            "ks": np.maximum(sums.max_above_diagonal, sums.max_below_diagonal) / pairs,
            "youden": {
                # Adding `0 * pairs` gives NaN where a class is absent.
                "threshold": options.sign * sums.youden_key + 0 * pairs,
                "tpr": sums.youden_tp * n / pairs,
                "fpr": sums.youden_fp * m / pairs,
            },
            "at_threshold": at_threshold,
            **(self._compute_calibration_and_curve() if options.with_curve_and_calibration else {}),
            # The remaining columns are inputs of the alert rules and the curve diagnostics.
            "positive_weight_sum": m,
            "negative_weight_sum": n,
            "unit_count": self.units.unit_count,
            "positive_unit_count": self.units.class_unit_counts[0],
            "negative_unit_count": self.units.class_unit_counts[1],
            "tied_share": sums.tied_pairs / pairs,
            "below_diagonal": sums.max_below_diagonal / pairs,
            "tpr_grid": dict(zip(map(format_fpr, GRID_FPRS), grid_tprs.T, strict=True)),
            "fpr_at_high_tpr": {
                "fpr": fpr_at_high_tpr.value[:, 0],
                "low": fpr_at_high_tpr.low[:, 0],
                "high": fpr_at_high_tpr.high[:, 0],
            },
            "estimates": {
                "auc": self._build_area_fields(self.auc, variance),
                "partial_auc": self._build_partial_auc_fields(partial_auc),
                **threshold_estimates,
            },
        }

    def _compute_calibration_and_curve(self) -> MetricArrays:
        return {**compute_calibration(*self.class_scores, self.options.sign), "curve": self.curves}

    def _estimate_auc_variance(self) -> Floats:
        auc, (m, n) = self.auc, self.units.row_counts
        if self.units.is_iid:
            positive_term = auc.positive_placement_variance / (m - 1)
            variance = positive_term + auc.negative_placement_variance / (n - 1)
        else:
            variance = self.units.estimate_variance(self.placements.compute_auc_placements())
        is_defined = (np.minimum(m, n) >= 2) & np.isfinite(variance + auc.value)
        return np.where(is_defined, variance, np.nan)

    def _estimate_partial_auc(self, fpr: float) -> Estimate:
        index = self._cutoff_fprs.index(fpr)
        point = self._points.select_fpr(index)
        return estimate_partial_auc(self._sums, index, point, fpr, *self.class_weights)

    def _compute_mean_tpr(self) -> Floats:
        start, end = self.options.mean_tpr_range
        area_before = start * self._estimate_partial_auc(start).value if start else 0.0
        return (end * self._estimate_partial_auc(end).value - area_before) / (end - start)

    def _compute_threshold_metrics(self) -> tuple[MetricArrays, MetricArrays]:
        """Return the `at_threshold` fields, and the `estimates` of TPR and specificity."""
        threshold = self.options.threshold
        if threshold is None:
            return {}, {}
        key, group_count = self.options.sign * threshold, len(self.units.unit_count)
        tp, fp = (count_predicted_positives(scores, key) for scores in self.class_scores)
        confusion = compute_confusion_metrics(tp, fp, *self.class_weights)
        sizes = self._compute_effective_rate_sizes(np.full(group_count, key))
        return _build_threshold_fields(threshold, confusion, sizes)

    def _estimate_rates(self, targets: Sequence[float], swap_classes: bool) -> RateEstimates:
        """Return the TPR at each target FPR or, with `swap_classes`, the FPR at each target TPR."""
        step = -1 if swap_classes else 1
        positives, negatives = self.class_scores[::step]
        sizes = np.empty((2, len(self.units.unit_count), len(targets)))
        sizes[:] = np.array(self.units.row_counts)[:, :, None]
        if not self.units.is_iid:
            points = OperatingPoint.from_fprs(positives, negatives, targets)
            for index, keys in enumerate(points.key.T):
                sizes[:, :, index] = self._compute_effective_rate_sizes(keys)
        return estimate_tpr_at_fprs(positives, negatives, targets, *sizes[::step])

    def _compute_effective_rate_sizes(self, threshold_keys: Floats) -> list[Floats]:
        """Return the effective sample sizes of the TPR and the FPR at each group's threshold."""
        if self.units.is_iid:
            return self.units.row_counts
        return [
            self.units.compute_effective_rate_size(index, scores.list_items_up_to(threshold_keys))
            for index, scores in enumerate(self.class_scores)
        ]

    def _build_partial_auc_fields(self, partial_auc: Estimate) -> MetricArrays:
        fpr, variance = self.options.partial_auc_fpr, None
        if not self.units.is_iid:
            variance = self.units.estimate_variance(
                self.placements.compute_partial_auc_placements()
            )
        is_testable = self.units.row_counts[1] * fpr >= _MIN_PARTIAL_AUC_NEGATIVES
        fields = self._build_area_fields(partial_auc, variance)
        return fields | {"value": np.where(is_testable, partial_auc.value, np.nan)}

    def _build_area_fields(self, area: Estimate, variance: Floats | None) -> MetricArrays:
        if variance is None or self.units.is_iid:
            return _build_estimate_fields(area, self.units.row_counts)
        return _build_estimate_fields(area, self.units.compute_effective_sizes(area, variance))


def compare_paired_aucs(champion: RocAnalysis, challenger: RocAnalysis) -> MetricArrays:
    """Return the paired DeLong test and the TPR gains of two scores on the same rows.

    Before they were sorted, the challenger's items were in the champion's sorted order.
    """
    options = champion.options
    difference = champion.auc.value - challenger.auc.value
    differences = []
    for scores, champion_placements, challenger_placements in zip(
        challenger.class_scores,
        champion.placements.compute_auc_placements(),
        challenger.placements.compute_auc_placements(),
        strict=True,
    ):
        values = champion_placements.expand_to_items().take(scores.order)
        values -= challenger_placements.expand_to_items()
        differences.append(StepValues(scores.sample, values))
    variance = challenger.units.estimate_variance(differences)
    m, n = challenger.units.row_counts
    variance[(np.minimum(m, n) < 2) | np.isinf(variance)] = np.nan
    statistic, p_value = run_paired_test(difference, variance)
    low, high = compute_confidence_interval(difference, variance, lower_bound=-1.0)
    return {
        "auc": challenger.auc.value,
        "statistic": statistic,
        "p_value": p_value,
        "difference": difference,
        "difference_ci_low": low,
        "difference_ci_high": high,
        "tpr_at_fpr": options.split_by_fpr(challenger.target_tprs),
        "tpr_gain": options.split_by_fpr(challenger.target_tprs - champion.target_tprs),
        "rows": (m + n).astype(np.int64),
    }


def _compute_decision_metrics(decisions: Decisions) -> tuple[MetricArrays, MetricArrays]:
    units, (positives, negatives) = decisions.units, decisions.units.samples
    confusion = compute_confusion_metrics(
        positives.sum_weighted(decisions.predictions[0]),
        negatives.sum_weighted(decisions.predictions[1]),
        positives.total_weight,
        negatives.total_weight,
    )
    sizes = units.row_counts
    if not units.is_iid:
        sizes = [
            units.compute_effective_rate_size(index, np.flatnonzero(values))
            for index, values in enumerate(decisions.predictions)
        ]
    return _build_threshold_fields(np.nan, confusion, sizes)


def _build_threshold_fields(
    threshold: float, confusion: MetricArrays, effective_sizes: Sequence[Floats]
) -> tuple[MetricArrays, MetricArrays]:
    tpr, specificity = confusion["tpr"], 1 - confusion["fpr"]
    zeros = np.zeros(len(tpr))
    return {"threshold": np.full(len(tpr), threshold), **confusion}, {
        "tpr": _build_estimate_fields(Estimate(tpr, tpr * (1 - tpr), zeros), effective_sizes),
        "specificity": _build_estimate_fields(
            Estimate(specificity, zeros, specificity * (1 - specificity)), effective_sizes
        ),
    }


def _build_estimate_fields(estimate: Estimate, effective_sizes: Sequence[Floats]) -> MetricArrays:
    """Return one struct of the `estimates` column, which the window test reads."""
    return {
        "value": estimate.value,
        "positive_placement_variance": estimate.positive_placement_variance,
        "negative_placement_variance": estimate.negative_placement_variance,
        "effective_positive_count": effective_sizes[0],
        "effective_negative_count": effective_sizes[1],
    }
