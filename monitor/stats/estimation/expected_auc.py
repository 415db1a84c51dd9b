"""The mean and variance of the final AUC, given how likely each pending row is positive."""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import Floats, divide_or_zero
from monitor.stats.estimation.counts import LabelCounts
from monitor.stats.estimation.posterior import Posterior
from monitor.stats.estimation.prior import ClassWeights

# The prior variance of how far the AUC within a bin is from 0.5.
_WITHIN_BIN_VARIANCE = 0.15**2


class BinningError(NamedTuple):
    """By histogram, what the exact AUC of the labelled rows shows of the order within bins."""

    # The weight of the labelled pairs that share a bin, and their AUC minus 0.5.
    pairs: Floats
    excess: Floats
    # The posterior mean and variance of that excess in the other pairs.
    mean: Floats
    variance: Floats


def compute_binning_error(counts: LabelCounts) -> BinningError:
    """Every field is 0 where `labelled_auc` is unknown."""
    positives, negatives = counts.positive_weights, counts.negative_weights
    pairs = np.vecdot(positives, negatives) * ~np.isnan(counts.labelled_auc)
    exact = np.nan_to_num(counts.labelled_auc) * positives.sum(1) * negatives.sum(1)
    excess = divide_or_zero(exact - np.vecdot(positives, _sum_below(negatives)), pairs)
    pair_counts = counts.positives * counts.negatives
    precision = divide_or_zero(
        12 * pair_counts.sum(1) ** 2, np.vecdot(pair_counts, counts.labelled + 1)
    )
    # Scores that tie within their bins have no excess at all.
    variance = (np.abs(excess) > 1e-9) / (precision + 1 / _WITHIN_BIN_VARIANCE)
    return BinningError(pairs, excess, excess * precision * variance, variance)


def compute_auc_moments(
    counts: LabelCounts,
    binning_error: BinningError,
    posterior: Posterior,
    design: Floats,
    weights: ClassWeights,
) -> tuple[Floats, Floats]:
    """Return each histogram's expected AUC, which is NaN without both classes, and its variance.

    Every unlabelled row of `counts` is pending. The variance is by the delta method.
    """
    pending, probability = counts.unlabelled, posterior.probability
    mean_weight = probability * weights.positive + (1 - probability) * weights.negative
    scale = divide_or_zero(counts.unlabelled_weights, pending * mean_weight)
    positive_weight, negative_weight = scale * weights.positive, scale * weights.negative
    positives = counts.positive_weights + pending * probability * positive_weight
    negatives = counts.negative_weights + pending * (1 - probability) * negative_weight
    positive_sum, negative_sum = positives.sum(1), negatives.sum(1)

    label_variance = pending * probability * (1 - probability)
    # A pending row counts in both classes, but forms no pair with itself.
    self_pairs = np.vecdot(
        label_variance * np.minimum(pending, 1), positive_weight * negative_weight
    )
    pairs = positive_sum * negative_sum - self_pairs
    pairs[pairs <= 1e-9 * positive_sum * negative_sum] = np.nan
    negatives_below = _sum_below(negatives)
    ordered_pairs = np.vecdot(positives, negatives_below) - self_pairs / 2
    # Of the pairs that share a bin, those whose order is unknown.
    unknown_pairs = (np.vecdot(positives, negatives) - self_pairs - binning_error.pairs).clip(0)
    ordered_pairs += binning_error.pairs * binning_error.excess + unknown_pairs * binning_error.mean
    auc = (ordered_pairs / pairs).clip(0, 1)

    positive_placements = divide_or_zero(negatives_below, negative_sum[:, None])
    negative_placements = 1 - divide_or_zero(_sum_below(positives), positive_sum[:, None])
    influence = divide_or_zero(
        positive_weight * (positive_placements - auc[:, None]), positive_sum[:, None]
    ) - divide_or_zero(
        negative_weight * (negative_placements - auc[:, None]), negative_sum[:, None]
    )
    slopes = label_variance * influence
    gradient = ((slopes * posterior.derivatives) @ design).sum(0)
    # `scale` already holds the variation of the mean weight of a bin's pending rows.
    design_effect = weights.design_effect / (1 + (weights.design_effect - 1) / pending.clip(1))
    variance = np.vecdot(slopes * design_effect, influence)
    variance += np.vecdot(gradient, np.matvec(posterior.covariance, gradient))
    variance += np.vecdot(slopes**2, posterior.bin_variance)

    positive_count = (counts.positives + pending * probability).sum(1)
    negative_count = (counts.negatives + pending * (1 - probability)).sum(1)
    # The Mann-Whitney variance of the unknown order within bins, and that of its mean.
    bin_pairs = positives * negatives
    bin_size = divide_or_zero(np.vecdot(bin_pairs, counts.rows + 1), bin_pairs.sum(1))
    unknown_share = unknown_pairs / pairs
    variance += divide_or_zero(unknown_share * bin_size, 12 * positive_count * negative_count)
    variance += unknown_share**2 * binning_error.variance
    # The AUC exists only if each class has a row, however few are expected.
    return auc, variance * np.minimum(positive_count, 1) * np.minimum(negative_count, 1)


def _sum_below(weights: Floats) -> Floats:
    """Return the weight in lower bins, plus half of each bin's own."""
    return weights.cumsum(1) - weights / 2
