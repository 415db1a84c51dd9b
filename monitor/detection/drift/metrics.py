"""The metrics that are tested for drift, and their limits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import inf, log

import numpy as np

from monitor.detection.drift.forecast import Array, MetricLimits
from monitor.detection.drift.reference import MIN_ROWS, Reference
from monitor.detection.drift.summaries import STATISTIC_COUNT, Statistic, Summaries
from monitor.stats.arrays import Floats, Integers
from monitor.stats.histograms import Bins, NumericBins, compute_js_distance, convert_to_shares

# Added to a row count before its logarithm, so that a few rows more or less are no change.
VOLUME_OFFSET = 10
# Added to a ratio of spreads before its logarithm, so that a constant has a finite value.
_MIN_SPREAD_RATIO = 0.02
# The range of fewer scores depends on whether they include one of the rare high ones.
_MIN_RANGE_ROWS = 200
# The exceptions to a dominant value, such as heavy rain, have tails that no baseline covers.
_MIN_UNSEEN_RISE_IF_DOMINANT = 0.5


class DriftMetric(StrEnum):
    """Where several of a variable's metrics drift, a message describes the first."""

    VOLUME = "volume"
    NULL_SHARE = "null_share"
    UNSEEN_SHARE = "unseen_share"
    LEVEL = "level"
    SPREAD = "spread"
    RANGE = "range"
    PREDICTED_POSITIVE_SHARE = "predicted_positive_share"
    SHAPE = "shape"
    DEPENDENCE = "dependence"


# The fields of MetricLimits.
_LIMITS = {
    DriftMetric.VOLUME: (log(1.5), log(1.35), 0.2, 1.0, 1.0),
    DriftMetric.NULL_SHARE: (0.15, inf, 0.4, 0.25, 1.0),
    DriftMetric.UNSEEN_SHARE: (0.15, inf, 0.4, 0.25, 1.0),
    DriftMetric.LEVEL: (0.25, 0.25, 2.0, 0.1, 1.0),
    DriftMetric.SPREAD: (log(1.25), log(1.25), 2.0, 0.1, 1.0),
    DriftMetric.RANGE: (inf, log(1.5), 0.4, 0.1, 1.0),
    DriftMetric.PREDICTED_POSITIVE_SHARE: (0.02, 0.02, 0.5, 0.25, 1.0),
    DriftMetric.SHAPE: (0.1, inf, 0.4, 0.01, 1.0),
    # It must also be near zero, which a weak correlation's own noise leaves little room for.
    DriftMetric.DEPENDENCE: (inf, 0.2, 0.4, 0.1, 0.55),
}
_DISTRIBUTION_METRICS = (
    DriftMetric.UNSEEN_SHARE,
    DriftMetric.LEVEL,
    DriftMetric.SPREAD,
    DriftMetric.SHAPE,
)
SCORE_METRICS = (*_DISTRIBUTION_METRICS, DriftMetric.RANGE, DriftMetric.PREDICTED_POSITIVE_SHARE)
FEATURE_METRICS = (DriftMetric.NULL_SHARE, *_DISTRIBUTION_METRICS, DriftMetric.DEPENDENCE)


def build_limits(metrics: Sequence[DriftMetric], variables: Sequence[Bins]) -> MetricLimits:
    """Return the limits of each metric of each of `variables`. Volume has no variables."""
    limits = np.tile([_LIMITS[metric] for metric in metrics], (len(variables) or 1, 1, 1))
    for index, bins in enumerate(variables):
        if isinstance(bins, NumericBins) and bins.has_dominant_value:
            limits[index, metrics.index(DriftMetric.UNSEEN_SHARE), 0] = _MIN_UNSEEN_RISE_IF_DOMINANT
            limits[index, metrics.index(DriftMetric.SHAPE), 2] = inf
    return MetricLimits(*limits.reshape(-1, limits.shape[-1]).T.astype(np.float32))


@dataclass(frozen=True)
class PooledHistograms:
    """The reference days of each series, pooled."""

    # Ascending, and not empty.
    series_ids: Integers
    # Per variable, as (series, bins).
    counts: tuple[Floats, ...]
    means: tuple[Floats, ...]
    predicted_positive_shares: tuple[Floats, ...]
    row_counts: Floats
    # The ordinals of the pooled days.
    days: Integers

    def select_series(self, values: Floats, series_ids: Integers) -> Floats:
        """Return the row of `values` for each of `series_ids`, or NaN if it has no reference."""
        rows = self.series_ids.searchsorted(series_ids).clip(max=len(self.series_ids) - 1)
        selected = values[rows]
        selected[self.series_ids[rows] != series_ids] = np.nan
        return selected


def pool_histograms(parts: Iterable[Summaries]) -> PooledHistograms | None:
    """Return None if `parts` have no rows."""
    parts = [part for part in parts if len(part.days)]
    if not parts:
        return None
    summaries = Summaries.concatenate(parts)
    series_ids, indices = np.unique(summaries.series_ids, return_inverse=True)

    def compute_means(statistic: Statistic) -> tuple[Floats, ...]:
        means = []
        for table in summaries.tables:
            weights = table[:, STATISTIC_COUNT:-1].sum(axis=1)
            sums = np.bincount(indices, np.where(weights > 0, table[:, statistic] * weights, 0))
            totals = np.bincount(indices, weights)
            means.append(sums / np.where(totals > 0, totals, np.nan))
        return tuple(means)

    return PooledHistograms(
        series_ids,
        tuple(
            np.column_stack([np.bincount(indices, column) for column in table.T[STATISTIC_COUNT:]])
            for table in summaries.tables
        ),
        compute_means(Statistic.MEAN),
        compute_means(Statistic.PREDICTED_POSITIVE_SHARE),
        np.bincount(indices, summaries.row_counts).astype(float),
        np.unique(summaries.days),
    )


def compute_metrics(
    summaries: Summaries,
    reference: Reference,
    pooled: PooledHistograms,
    metrics: Sequence[DriftMetric],
) -> tuple[Array, Array]:
    """Return the values and their sample sizes, each as (rows, variables * metrics)."""
    shape = len(summaries.days), len(reference.bins), len(metrics)
    values, sizes = np.full(shape, np.nan, np.float32), np.ones(shape, np.float32)
    is_pooled = np.isin(summaries.days, pooled.days)[:, None]
    for index, (bins, table) in enumerate(zip(reference.bins, summaries.tables, strict=True)):
        # A reference day is compared with the other reference days, as a later day would be.
        other_counts = pooled.select_series(pooled.counts[index], summaries.series_ids)
        if is_pooled.any():
            other_counts = np.maximum(other_counts - is_pooled * table[:, STATISTIC_COUNT:], 0)
        size = table[:, Statistic.SAMPLE_SIZE]
        null_share = compute_null_share(table[:, STATISTIC_COUNT:])
        value_size = size * (1 - null_share)
        by_metric = _compute_values(bins, table, other_counts, np.fmax(value_size, 1))
        by_metric[DriftMetric.NULL_SHARE] = _stabilize_share(null_share)
        for column, metric in enumerate(metrics):
            count = size if metric is DriftMetric.NULL_SHARE else value_size
            values[:, index, column] = np.where(
                count >= MIN_ROWS, by_metric.get(metric, np.nan), np.nan
            )
            sizes[:, index, column] = np.fmax(count, 1)
    flat_shape = shape[0], shape[1] * shape[2]
    return values.reshape(flat_shape), sizes.reshape(flat_shape)


def compute_null_share(counts: Floats) -> Floats:
    totals = counts @ np.ones(counts.shape[-1])
    return np.asarray(counts[..., -1] / np.where(totals > 0, totals, np.nan))


def _compute_values(
    bins: Bins, table: Floats, reference_counts: Floats, size: Floats
) -> dict[DriftMetric, Floats]:
    shares = convert_to_shares(table[:, STATISTIC_COUNT:-1]).astype(np.float32)
    reference_shares = convert_to_shares(reference_counts[:, :-1]).astype(np.float32)
    # What sampling alone adds to the distance.
    bias = np.sqrt(((reference_shares > 0).sum(axis=1) - 1).clip(0) / (8 * log(2) * size))
    values = {
        DriftMetric.UNSEEN_SHARE: _stabilize_share(shares[:, bins.unseen_indices].sum(axis=1)),
        DriftMetric.SHAPE: compute_js_distance(shares, reference_shares) - bias,
        DriftMetric.PREDICTED_POSITIVE_SHARE: _stabilize_share(
            table[:, Statistic.PREDICTED_POSITIVE_SHARE]
        ),
        DriftMetric.DEPENDENCE: table[:, Statistic.DEPENDENCE],
    }
    if isinstance(bins, NumericBins) and bins.has_dominant_value:
        del values[DriftMetric.DEPENDENCE]
    if not isinstance(bins, NumericBins):
        values[DriftMetric.SPREAD] = -np.log((shares**2).sum(axis=1))
    elif bins.sd > 0:
        value_range = table[:, Statistic.RANGE] / bins.sd
        values[DriftMetric.RANGE] = np.where(
            size >= _MIN_RANGE_ROWS, np.log(value_range + _MIN_SPREAD_RATIO), np.nan
        )
        if not bins.has_dominant_value:
            mean, sd = table[:, Statistic.WINSORIZED_MEAN], table[:, Statistic.WINSORIZED_SD]
            values[DriftMetric.LEVEL] = (mean - bins.winsor_bounds[0]) / bins.sd
            values[DriftMetric.SPREAD] = np.log(sd / bins.sd + _MIN_SPREAD_RATIO)
    return values


def _stabilize_share(share: Array) -> Floats:
    return np.asarray(np.arcsin(np.sqrt(share.clip(0, 1))))
