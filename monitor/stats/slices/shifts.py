"""Finds the features whose distribution differs from the baseline's, in a slice or in all rows."""

from dataclasses import dataclass

import numpy as np

from monitor.stats.arrays import Floats
from monitor.stats.histograms import compute_js_distance
from monitor.stats.slices.bins import ColumnBins, Condition
from monitor.stats.slices.samples import Sample

# In Jensen-Shannon distance, beyond sampling noise.
_MIN_DISTANCE = 0.1
# A shift must exceed by this factor what the baseline's days, or the rows outside a slice, show.
_MIN_DISTANCE_RATIO = 1.5
_MIN_ROWS = 30
_MIN_BLOCK_COUNT = 4
_TYPICAL_QUANTILE = 0.9


@dataclass(frozen=True)
class FeatureShift:
    distance: float
    # The values whose share of the rows has risen most. It is empty for "any other value".
    condition: Condition
    share: float
    baseline_share: float
    # Whether the shares are those of the slice, outside which the feature has moved far less.
    is_in_slice: bool


def find_shift(
    window: Sample, baseline: Sample, bins: ColumnBins, typical_distance: float, is_in_slice: bool
) -> FeatureShift | None:
    """Return the shift of a feature, if it clearly exceeds `typical_distance`."""
    distance = compute_net_distance(window, baseline, bins)
    if distance < max(_MIN_DISTANCE + typical_distance, _MIN_DISTANCE_RATIO * typical_distance):
        return None
    current, before = (_count_bins(rows, bins) / rows.weights.sum() for rows in (window, baseline))
    indices = _find_largest_rise(current - before, bins)
    is_other = not bins.is_numeric and indices == [bins.bin_count - 1]
    return FeatureShift(
        distance,
        Condition(bins.column) if is_other else bins.build_condition(indices),
        float(current[indices].sum()),
        float(before[indices].sum()),
        is_in_slice,
    )


def compute_net_distance(window: Sample, baseline: Sample, bins: ColumnBins) -> float:
    """Return the Jensen-Shannon distance beyond sampling noise, or 0 with too few rows."""
    counts = [_count_effective_rows(_count_bins(rows, bins), rows) for rows in (window, baseline)]
    return _compute_distance(*counts)


def estimate_typical_distance(baseline: Sample, bins: ColumnBins, day_count: int) -> float:
    """Return how far blocks of up to `day_count` baseline days usually are from the other days."""
    days, day_indices = np.unique(baseline.days, return_inverse=True)
    if len(days) < _MIN_BLOCK_COUNT:
        return 0.0
    blocks = day_indices // min(day_count, len(days) // _MIN_BLOCK_COUNT)
    keys, size = blocks * bins.bin_count + baseline.bins[bins.column], bins.bin_count
    sums = np.bincount(keys, baseline.weights, (blocks.max() + 1) * size).reshape(-1, size)
    counts = _count_effective_rows(sums, baseline)
    distances = [_compute_distance(block, counts.sum(axis=0) - block) for block in counts]
    return float(np.quantile(distances, _TYPICAL_QUANTILE))


def _count_bins(rows: Sample, bins: ColumnBins) -> Floats:
    return np.bincount(rows.bins[bins.column], rows.weights, bins.bin_count).astype(float)


def _count_effective_rows(weight_sums: Floats, rows: Sample) -> Floats:
    return (
        weight_sums * rows.weights.sum() / rows.squared_weights.sum()
        if weight_sums.any()
        else weight_sums
    )


def _compute_distance(counts: Floats, baseline_counts: Floats) -> float:
    totals = np.array([counts.sum(), np.maximum(baseline_counts, 0).sum()])
    if totals.min() < _MIN_ROWS:
        return 0.0
    bin_count = np.count_nonzero(counts + baseline_counts)
    noise = np.sqrt((bin_count - 1) * (1 / totals).sum() / (8 * np.log(2)))
    return max(0.0, float(compute_js_distance(counts, np.maximum(baseline_counts, 0)) - noise))


def _find_largest_rise(rises: Floats, bins: ColumnBins) -> list[int]:
    """Return the indices of the value, or of the range, whose share has risen most."""
    best = [int(rises.argmax())]
    if not bins.is_numeric:
        return best
    sums = np.append(0, rises[1:].cumsum())
    range_rises = np.triu(sums[None, :] - sums[:, None], 1)
    # All of the range together is "not NULL", which has no bound to name.
    range_rises[0, -1] = 0
    start, stop = np.unravel_index(range_rises.argmax(), range_rises.shape)
    is_better = range_rises[start, stop] > rises[best[0]]
    return list(range(int(start) + 1, int(stop) + 1)) if is_better else best
