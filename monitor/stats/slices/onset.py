"""Estimates the first day on which a slice, or all rows, ranked worse."""

import numpy as np

from monitor.stats.slices.samples import Sample


def estimate_onset(rows: Sample, baseline_auc: float) -> int | None:
    """Return the day, counted from 1970, from which the AUC's shortfall has the highest z-score.

    Returns None if `rows` have no days, or no day with both classes.
    """
    days, shortfalls, weights = [], [], []
    for day in np.unique(rows.days[rows.days != 0]):
        if estimate := rows.estimate_auc(rows.days == day):
            days.append(int(day))
            shortfalls.append(baseline_auc - estimate.auc)
            weights.append(estimate.min_class_count)
    if not days:
        return None
    later_shortfalls = np.cumsum(np.multiply(shortfalls, weights)[::-1])[::-1]
    return days[int(np.argmax(later_shortfalls / np.sqrt(np.cumsum(weights[::-1])[::-1])))]
