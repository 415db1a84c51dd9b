"""Finds features that no longer predict the label, as after a join to the wrong rows.

Their distribution may be the same as before, so no measure of drift shows them.
"""

from dataclasses import dataclass, replace

import numpy as np

from monitor.stats.arrays import divide_or_zero
from monitor.stats.slices.bins import ColumnBins
from monitor.stats.slices.confirmation import compare_aucs
from monitor.stats.slices.samples import Sample

_MIN_BASELINE_AUC = 0.65
_MIN_LOST_GINI_SHARE, _MIN_Z_SCORE = 0.5, 5.0
# A bin's rate of positives is shrunk to the overall rate by this many rows.
_PRIOR_ROWS = 10


@dataclass(frozen=True)
class AssociationLoss:
    """The AUC of one feature alone, with its bins ordered by the baseline's rate of positives."""

    feature: str
    auc: float
    baseline_auc: float


def find_association_loss(
    window: Sample, baseline: Sample, bins: ColumnBins
) -> AssociationLoss | None:
    """Return the feature's AUCs if it has lost most of its power to separate the classes."""
    # The order is fitted on every other row and tested on the rest, so it is not overfitted.
    is_fitted = np.arange(len(baseline.labels)) % 2 == 0
    weights, indices = baseline.weights * is_fitted, baseline.bins[bins.column]
    if not weights.any():
        return None
    residuals = weights * (baseline.labels - np.average(baseline.labels, weights=weights))
    rates = divide_or_zero(
        np.bincount(indices, residuals, bins.bin_count),
        np.bincount(indices, weights, bins.bin_count) + _PRIOR_ROWS * baseline.weights.mean(),
    )
    ranks = np.unique(rates, return_inverse=True)[1]
    window, baseline = (
        replace(sample, ranks=ranks[sample.bins[bins.column]]) for sample in (window, baseline)
    )
    change = compare_aucs(window, baseline, [None, ~is_fitted])
    if not change or change.baseline.auc < _MIN_BASELINE_AUC:
        return None
    if change.drop < _MIN_LOST_GINI_SHARE * (change.baseline.auc - 0.5):
        return None
    # A feature that is the same all day, such as the weather, has only as many samples as days.
    design_effect = baseline.estimate_design_effect(np.ones_like(is_fitted))
    if change.z_score < _MIN_Z_SCORE * design_effect**0.5:
        return None
    return AssociationLoss(bins.column, change.current.auc, change.baseline.auc)
