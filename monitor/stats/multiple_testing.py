"""Corrects p-values for the number of tests."""

import numpy as np

from monitor.stats.arrays import Floats


def apply_holm_correction(p_values: Floats) -> Floats:
    """Return Holm's step-down adjusted p-values. NaN stays NaN, and does not count as a test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full_like(p_values, np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)
