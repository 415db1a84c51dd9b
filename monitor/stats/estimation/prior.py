"""Learns from complete days how likely a row of each bin is positive, and how that varies.

The logit of that probability is a smooth calibration curve plus an offset per day and an offset
per segment. Offsets are the coefficients of three piecewise-linear basis functions of the bin.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from monitor.stats.arrays import Floats, Integers, divide_or_zero
from monitor.stats.estimation.counts import LabelCounts, sum_by_index

OFFSET_SIZE = 3

_SMOOTHING_PENALTY = 10.0
# Keeps the curve finite where the classes are separable.
_CURVE_RIDGE = 1e-3
_NEWTON_STEP_COUNT, _CURVE_STEP_COUNT, _EM_STEP_COUNT = 6, 25, 25
_MAX_NEWTON_STEP = 2.0
_MAX_SCORE_LEVEL = 3.0
# A change in prevalence moves the score level by only a part of its own size. These are the
# mean and sd of the rest, per unit of level.
_LABEL_SHIFT_MEAN, _LABEL_SHIFT_SD = 0.7, 2.5
_SLOPE_RIDGE = 3.0
_SEGMENT_COVARIANCE = 0.4**2 * np.eye(OFFSET_SIZE)
_ARRIVAL_COVARIANCE = np.eye(OFFSET_SIZE)
_MIN_ARRIVAL_LABEL_COUNT = 100
# The covariance of daily offsets before any day is seen, and its weight in days.
_DEFAULT_COVARIANCE = 0.3**2 + 0.3**2 * np.eye(OFFSET_SIZE)
_DEFAULT_DAY_COUNT = 1.0
# Consecutive days vary less than the days of a year, so the covariances learned from n days are
# multiplied by 1 + this / n, and at most by 3.
_INFLATION_DAY_COUNT = 14
_MAX_SEGMENT_DAYS = 2000
# The number of rows at which a bin's own ratio counts as much as the pooled one.
_SHRINKAGE_ROW_COUNT = 10.0


@dataclass(frozen=True)
class ScoreLevel:
    """Standardises a day's mean calibrated score, which predicts its offset without labels."""

    probability: Floats
    mean: float = 0.0
    sd: float = 1.0

    @classmethod
    def fit(cls, probability: Floats, rows: Floats) -> Self:
        levels = cls(probability)._compute_logit(rows)
        return cls(probability, float(levels.mean()), float(levels.std()))

    def build_design(self, rows: Floats) -> Floats:
        """Return an intercept and the standardised level for each histogram in `rows`."""
        level = (self._compute_logit(rows) - self.mean) / (self.sd or np.inf)
        return np.column_stack(
            [np.ones(len(rows)), level.clip(-_MAX_SCORE_LEVEL, _MAX_SCORE_LEVEL)]
        )

    def estimate_label_shift(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return the mean and variance of the logit change that explains a level never seen."""
        change, limit = self._compute_logit(rows) - self.mean, _MAX_SCORE_LEVEL * self.sd
        excess = (change - change.clip(-limit, limit)).clip(-1, 1)
        return _LABEL_SHIFT_MEAN * excess, np.square(_LABEL_SHIFT_SD * excess)

    def _compute_logit(self, rows: Floats) -> Floats:
        return np.asarray(logit(rows @ self.probability / rows.sum(1)))


@dataclass(frozen=True)
class ClassWeights:
    """By bin, the mean weight of a positive and of a negative row."""

    positive: Floats
    negative: Floats
    # Kish's design effect of the weights' variation within a bin and class.
    design_effect: float


@dataclass(frozen=True)
class CalibrationPrior:
    basis: Floats
    curve: Floats
    score_level: ScoreLevel
    # The regression of daily offsets on `score_level`, and its residual covariance.
    day_coefficients: Floats
    day_covariance: Floats
    # Ascending. The arrays by series have one more row, for a series without history.
    series_ids: Integers
    series_offsets: Floats
    series_covariances: Floats
    # By series and bin, the share of rows that ever get a label.
    label_coverage: Floats
    # The covariance of a segment's daily offset about that of overall.
    segment_day_covariance: Floats
    weights: ClassWeights

    def find_series(self, series_ids: Integers) -> Integers:
        """Return each id's row in the arrays by series."""
        is_known = np.isin(series_ids, self.series_ids)
        return np.where(is_known, self.series_ids.searchsorted(series_ids), len(self.series_ids))


def fit_prior(history: LabelCounts) -> CalibrationPrior:
    """Fit the prior to the complete days in `history`, which must hold both classes."""
    history = history[np.isin(history.day, history.day[history.labelled.any(1)])]
    overall = history[history.is_overall]
    overall = overall[overall.day.argsort()]
    basis = _build_basis(history.rows.shape[1])
    curve = _fit_curve(overall.positives.sum(0), overall.labelled.sum(0))
    score_level = ScoreLevel.fit(expit(curve), overall.rows)
    coefficients, day_covariance, day_offsets = _fit_random_effects(
        basis, curve, overall, score_level.build_design(overall.rows)
    )

    series_ids, series_index = np.unique(history.series_id, return_inverse=True)
    rows, labelled, positives = (
        sum_by_index(counts, series_index, len(series_ids) + 1)
        for counts in (history.rows, history.labelled, history.positives)
    )
    series_offsets, information = _fit_offsets(
        basis, curve, positives, labelled, _SEGMENT_COVARIANCE
    )
    series_offsets[series_index[history.is_overall]] = 0
    overall_coverage = 1 - divide_or_zero(overall.unlabelled.sum(0), overall.rows.sum(0))

    sample = _sample_segment_days(history)
    offsets = day_offsets[overall.day.searchsorted(history.day[sample])]
    offsets += series_offsets[series_index[sample]]
    _, segment_day_covariance, _ = _fit_random_effects(
        basis, curve + offsets @ basis.T, history[sample], np.zeros((len(sample), 2))
    )
    inflation = 1 + min(_INFLATION_DAY_COUNT / len(overall), 2)
    return CalibrationPrior(
        basis,
        curve,
        score_level,
        coefficients,
        day_covariance * inflation,
        series_ids,
        series_offsets,
        np.linalg.inv(information + np.linalg.inv(_SEGMENT_COVARIANCE)),
        _shrink_ratio(labelled, rows, overall_coverage),
        segment_day_covariance * inflation,
        _fit_class_weights(overall),
    )


def smooth_shares(arrived: Floats, final: Floats) -> Floats:
    """Return each row of `arrived` as a share of `final`, smoothed over the bins.

    A row with too few final labels is NaN.
    """
    arrived = np.minimum(arrived, final)
    basis = _build_basis(final.shape[1])
    pooled = logit((arrived.sum(1) + 0.5) / (final.sum(1) + 1))[:, None]
    offsets, _ = _fit_offsets(basis, pooled, arrived, final, _ARRIVAL_COVARIANCE)
    has_labels = final.sum(1, keepdims=True) >= _MIN_ARRIVAL_LABEL_COUNT
    return np.asarray(np.where(has_labels, expit(pooled + offsets @ basis.T), np.nan))


def solve_systems(matrices: Floats, vectors: Floats) -> Floats:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def limit_step(step: Floats) -> Floats:
    """Scale down each Newton step in `step` that could overshoot the logistic function."""
    return np.asarray(step / np.maximum(np.abs(step).max(-1, keepdims=True) / _MAX_NEWTON_STEP, 1))


def multiply_designs(left: Floats, right: Floats) -> Floats:
    """Return each bin's outer product of its rows in `left` and `right`, flattened."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def _build_basis(bin_count: int) -> Floats:
    positions = np.linspace(0, OFFSET_SIZE - 1, bin_count)
    return np.maximum(1 - np.abs(positions[:, None] - np.arange(OFFSET_SIZE)), 0)


def _fit_curve(positives: Floats, labelled: Floats) -> Floats:
    """Return each bin's logit, by logistic regression with a penalty on second differences."""
    identity = np.eye(len(labelled))
    differences = np.diff(identity, 2, axis=0)
    penalty = 2 * _SMOOTHING_PENALTY * differences.T @ differences + _CURVE_RIDGE * identity
    curve = np.full(len(labelled), logit(positives.sum() / labelled.sum()))
    for _ in range(_CURVE_STEP_COUNT):
        probability = expit(curve)
        hessian = np.diag(labelled * probability * (1 - probability)) + penalty
        gradient = positives - labelled * probability - penalty @ curve
        curve += limit_step(np.linalg.solve(hessian, gradient))
    return curve


def _fit_offsets(
    basis: Floats, logits: Floats, positives: Floats, labelled: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    """Return the mode of each histogram's offset from `logits`, and its Fisher information."""
    precision, products = np.linalg.inv(covariance), multiply_designs(basis, basis)
    offsets = np.zeros((len(positives), OFFSET_SIZE))
    for _ in range(_NEWTON_STEP_COUNT):
        probability = expit(logits + offsets @ basis.T)
        variance = labelled * probability * (1 - probability)
        information = (variance @ products).reshape(-1, OFFSET_SIZE, OFFSET_SIZE)
        gradient = (positives - labelled * probability) @ basis - offsets @ precision
        offsets += limit_step(solve_systems(information + precision, gradient))
    return offsets, information


def _fit_random_effects(
    basis: Floats, logits: Floats, counts: LabelCounts, design: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the regression of offsets on `design`, its covariance and the offsets, by EM."""
    modes, information = _fit_offsets(
        basis, logits, counts.positives, counts.labelled, _DEFAULT_COVARIANCE
    )
    # The linear term of each likelihood's Gaussian approximation at its mode.
    linear_terms = np.matvec(information + np.linalg.inv(_DEFAULT_COVARIANCE), modes)
    gram = design.T @ design + _SLOPE_RIDGE * np.eye(design.shape[1])
    coefficients, covariance = np.zeros((design.shape[1], OFFSET_SIZE)), _DEFAULT_COVARIANCE
    for _ in range(_EM_STEP_COUNT if len(counts) > 1 else 0):
        precision = np.linalg.inv(covariance)
        posterior_covariances = np.linalg.inv(information + precision)
        modes = np.matvec(posterior_covariances, linear_terms + design @ coefficients @ precision)
        coefficients = np.linalg.solve(gram, design.T @ modes)
        residuals = modes - design @ coefficients
        scatter = residuals.T @ residuals + posterior_covariances.sum(0)
        covariance = (scatter + _DEFAULT_DAY_COUNT * _DEFAULT_COVARIANCE) / (
            len(counts) + _DEFAULT_DAY_COUNT
        )
    return coefficients, covariance, modes


def _sample_segment_days(history: LabelCounts) -> Integers:
    """Return the indices of the latest segment histograms that hold both classes."""
    has_both_classes = history.positives.any(1) & history.negatives.any(1)
    indices = np.flatnonzero(~history.is_overall & has_both_classes)
    if len(np.unique(history.day)) < 2:
        # A segment's only day is all of its pooled offset, and shows no variation.
        return indices[:0]
    order = np.lexsort((history.series_id[indices], -history.day[indices]))
    return indices[order[:_MAX_SEGMENT_DAYS]]


def _fit_class_weights(overall: LabelCounts) -> ClassWeights:
    means, design_effects = [], []
    for counts, sums in (
        (overall.positives, overall.positive_weights),
        (overall.negatives, overall.negative_weights),
    ):
        mean = _shrink_ratio(sums.sum(0), counts.sum(0), sums.sum() / counts.sum())
        means.append(mean)
        squared_error = np.square(sums - counts * mean).sum()
        design_effects.append(1 + divide_or_zero(squared_error, (counts * mean**2).sum()))
    return ClassWeights(means[0], means[1], float(np.mean(design_effects)))


def _shrink_ratio(sums: Floats, row_counts: Floats, pooled_ratio: Floats | float) -> Floats:
    return (sums + _SHRINKAGE_ROW_COUNT * pooled_ratio) / (row_counts + _SHRINKAGE_ROW_COUNT)
