"""Score bins that hold equal shares of both classes together, and the AUC of binned scores."""

from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import Floats, Integers
from monitor.stats.curves import RocCurve

BIN_COUNT = 64

_QUANTILES = np.arange(1, BIN_COUNT) / BIN_COUNT
# Edges become SQL literals, and larger scores stand for infinity.
_MAX_EDGE = 1e30


class BinnedAuc(NamedTuple):
    """NaN without a row of each class. The variance is the product of the last two."""

    value: Floats
    inverse_effective_size: Floats
    placement_variance: Floats


def compute_balanced_edges(curve: RocCurve) -> Floats:
    """Return ascending edges at the quantiles of `curve`, with both classes weighted equally."""
    is_finite = np.abs(curve.thresholds) < _MAX_EDGE
    if not is_finite.any():
        return np.zeros_like(_QUANTILES)
    shares = (curve.tpr + curve.fpr)[is_finite] / 2
    return np.sort(np.interp(_QUANTILES, shares, curve.thresholds[is_finite]))


def estimate_balanced_edges(scores: Floats, higher_is_positive: bool) -> Floats:
    """Return ascending edges from unlabelled `scores`, denser at the positive end."""
    scores = scores[np.abs(scores) < _MAX_EDGE]
    if not len(scores):
        return np.zeros_like(_QUANTILES)
    tail_shares = _QUANTILES**2
    return np.sort(np.quantile(scores, 1 - tail_shares if higher_is_positive else tail_shares))


def assign_score_bins(scores: Floats, edges: Floats, higher_is_positive: bool) -> Integers:
    """Return each score's bin. The last bin is the most positive."""
    bins = np.searchsorted(edges, scores, "right")
    return bins if higher_is_positive else BIN_COUNT - 1 - bins


def compute_binned_auc(
    positives: Floats, negatives: Floats, positive_squares: Floats, negative_squares: Floats
) -> BinnedAuc:
    """Return the AUC of weight sums whose last axis is the bin, with DeLong's variance.

    The squares are each class's sum of squared weights, over all bins.
    """
    positive_sum, negative_sum = positives.sum(axis=-1), negatives.sum(axis=-1)
    with np.errstate(all="ignore"):
        positives, negatives = (
            positives / positive_sum[..., None],
            negatives / negative_sum[..., None],
        )
        positive_placements = negatives.cumsum(axis=-1) - negatives / 2
        negative_placements = 1 - positives.cumsum(axis=-1) + positives / 2
        auc = (positives * positive_placements).sum(axis=-1)
        per_positive = positive_squares / positive_sum**2
        per_negative = negative_squares / negative_sum**2
        second_moment = (
            per_positive * (positives * positive_placements**2).sum(axis=-1)
            + per_negative * (negatives * negative_placements**2).sum(axis=-1)
        ) / (per_positive + per_negative)
    return BinnedAuc(auc, per_positive + per_negative, np.maximum(second_moment - auc**2, 0))
