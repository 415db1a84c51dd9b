"""Binned rows with their ranking losses, and the AUC of any subset of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.stats.arrays import Floats, Integers, Mask, divide_or_zero
from monitor.stats.histograms import BinIndices
from monitor.stats.slices.bins import ColumnBins

_ARRAYS = ("labels", "ranks", "weights", "squared_weights", "days", "losses")
# Shrinks a day's mean loss, which would otherwise cancel the loss of the day's only positive.
_DAY_PRIOR_ROWS = 10
_MIN_CLUSTER_DAYS = 5


class AucEstimate(NamedTuple):
    auc: float
    variance: float
    # Kish's effective count of the smaller class.
    min_class_count: float


@dataclass(frozen=True)
class Sample:
    """Labelled rows in ascending order of score. A row may stand for several that are alike."""

    # 1 for a positive, 0 for a negative.
    labels: Integers
    # The dense rank of the score.
    ranks: Integers
    weights: Floats
    squared_weights: Floats
    # Days since 1970, or all 0 if the rows have no time.
    days: Integers
    # The share of the other class that is ranked on the wrong side, minus its mean on that day.
    losses: Floats
    bins: Mapping[str, BinIndices]
    # Stands in for `estimate_design_effect` where the rows have too few days.
    default_design_effect: float = 3.0

    @classmethod
    def from_rows(
        cls, rows: pl.DataFrame, columns: pl.DataFrame, bins: Sequence[ColumnBins]
    ) -> Self:
        """`rows` has `label`, `score`, `weight` and `day`, and `columns` the values to bin.

        Losses come from the sample's own ranks, so two samples may have different score scales.
        """
        order = rows["score"].arg_sort().to_numpy()
        labels, scores, weights, days = (
            rows[name].to_physical().fill_null(0).to_numpy()[order]
            for name in ("label", "score", "weight", "day")
        )
        labels, days = labels.astype(np.int64), days.astype(np.int64)
        ranks = np.cumsum(np.append(False, scores[1:] != scores[:-1]))[: len(scores)]
        losses = _compute_losses(labels, ranks, weights, days)
        indices = {item.column: item.find_bins(columns[item.column])[order] for item in bins}
        return cls(labels, ranks, weights, weights**2, days, losses, indices)

    def select_rows(self, mask: Mask) -> Self:
        indices = np.flatnonzero(mask)
        arrays = {name: values[indices] for name, values in vars(self).items() if name in _ARRAYS}
        bins = {column: values[indices] for column, values in self.bins.items()}
        return replace(self, **arrays, bins=bins)

    def remove_rows(self, mask: Mask) -> Self:
        """Return the rows outside `mask`, with their losses among themselves."""
        rest = self.select_rows(~mask)
        return replace(
            rest, losses=_compute_losses(rest.labels, rest.ranks, rest.weights, rest.days)
        )

    def compute_influences(self) -> Floats:
        """Return each row's influence on these rows' 1 - AUC. Their sum is 0."""
        losses = _compute_losses(self.labels, self.ranks, self.weights, np.zeros_like(self.days))
        class_weights = np.bincount(self.labels, self.weights)[self.labels]
        return divide_or_zero(self.weights * losses, class_weights)

    def estimate_design_effect(self, mask: Mask) -> float:
        """Return by what factor, at least 1, days vary more than independent rows would make them.

        It is that of the AUC in `mask` minus the AUC outside it, with each day as a cluster.
        """
        if len(np.unique(self.days)) < _MIN_CLUSTER_DAYS:
            return self.default_design_effect
        influences = np.zeros(len(mask))
        influences[mask] = self.select_rows(mask).compute_influences()
        influences[~mask] = -self.select_rows(~mask).compute_influences()
        day_sums = np.bincount(self.days - self.days.min(), influences)
        independent_variance = float(influences @ influences) or 1.0
        return max(1.0, float(day_sums @ day_sums) / independent_variance)

    def compute_share(self, mask: Mask) -> float:
        return float(self.weights @ mask / self.weights.sum())

    def compute_percentiles(self) -> Floats:
        """Return the share of the rows that score below each row. Ties count half."""
        shares = np.bincount(self.ranks, self.weights) / self.weights.sum()
        return np.asarray((shares.cumsum() - shares / 2)[self.ranks])

    def estimate_auc(self, mask: Mask | None = None) -> AucEstimate | None:
        """Return the AUC of the rows in `mask` with DeLong's variance, or None without a class."""
        selection = slice(None) if mask is None else np.flatnonzero(mask)
        labels, ranks = self.labels[selection], self.ranks[selection]
        histogram = build_histogram(labels, ranks, self.weights[selection])
        totals = histogram.sum(axis=1)
        if not totals.all():
            return None
        losses = _compute_rank_losses(histogram)
        mean_loss = float(histogram[1] @ losses[1] / totals[1])
        squares = build_histogram(labels, ranks, self.squared_weights[selection])
        variances = (squares * (losses - mean_loss) ** 2).sum(axis=1) / totals**2
        counts = totals**2 / squares.sum(axis=1)
        # A few rows that are ranked perfectly have a DeLong variance of 0.
        variance = float((variances + 1 / (counts + 1) ** 2).sum())
        return AucEstimate(1 - mean_loss, variance, float(counts.min()))


def build_histogram(labels: Integers, indices: NDArray[np.integer], weights: Floats) -> Floats:
    """Return the sum of `weights` by label and index."""
    size = int(indices.max(initial=0)) + 1
    sums = np.bincount(labels * size + indices, weights, 2 * size)
    return sums.astype(np.float64, copy=False).reshape(2, size)


def _compute_losses(labels: Integers, ranks: Integers, weights: Floats, days: Integers) -> Floats:
    losses = _compute_rank_losses(build_histogram(labels, ranks, weights))[labels, ranks]
    class_means = divide_or_zero(
        np.bincount(labels, weights * losses), np.bincount(labels, weights)
    )
    losses -= class_means[labels]
    if not days.any():
        return np.asarray(losses)
    groups = 2 * (days - days.min()) + labels
    counts = np.bincount(groups)
    day_means = divide_or_zero(np.bincount(groups, weights * losses), np.bincount(groups, weights))
    return np.asarray(losses - (day_means * counts / (counts + _DAY_PRIOR_ROWS))[groups])


def _compute_rank_losses(histogram: Floats) -> Floats:
    """Return the loss of a negative and of a positive at each rank. Ties count half."""
    shares = divide_or_zero(histogram, histogram.sum(axis=1, keepdims=True))
    below = shares.cumsum(axis=1) - shares / 2
    return np.array([below[1], 1 - below[0]])
