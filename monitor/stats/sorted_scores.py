"""One class's scores in many groups, sorted, with rank and quantile searches.

An item is a row, or identical rows that the database aggregated. A sort key is a score with the
sign that puts the most positive score first; "above" means earlier in that order.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from monitor.stats.arrays import (
    Floats,
    Integers,
    SearchSide,
    argsort_groups,
    concatenate_ranges,
    reduce_groups,
    repeat_per_item,
    search_sorted,
)

# 0.29 of 100 rows is 29 rows, though not in floating point.
_ROUNDING_FACTOR = 1 + 1e-13


@dataclass(frozen=True)
class SampleWeights:
    """The sampling weight, row count and entity index of each item of one class, if any."""

    offsets: Integers
    weight: Floats | None = None
    count: Floats | None = None
    entity: Integers | None = None

    @cached_property
    def item_weights(self) -> Floats | None:
        """`weight` times `count`, or None if both are absent."""
        if self.weight is None or self.count is None:
            return self.count if self.weight is None else self.weight
        return self.weight * self.count

    @cached_property
    def squared_weights(self) -> Floats | None:
        """The sum of each item's rows' squared weights."""
        if self.weight is None:
            return self.count
        return np.asarray(self.weight * np.asarray(self.item_weights))

    @cached_property
    def total_squared_weight(self) -> Floats:
        return self._sum_by_group(self.squared_weights)

    @cached_property
    def row_count(self) -> Floats:
        return self._sum_by_group(self.count)

    @cached_property
    def total_weight(self) -> Floats:
        return self._sum_by_group(self.item_weights)

    @property
    def is_iid(self) -> bool:
        """Whether rows are independent and unweighted, as DeLong's variance assumes."""
        return self.weight is None and self.entity is None

    def sum_weighted(self, values: Floats) -> Floats:
        weighted = values if self.item_weights is None else values * self.item_weights
        return reduce_groups(weighted, self.offsets)

    def filter_items(self, mask: NDArray[np.bool_]) -> Self:
        indices = np.flatnonzero(mask)
        return self.select_items(indices, indices.searchsorted(self.offsets))

    def select_items(self, indices: Integers, offsets: Integers) -> Self:
        return type(self)(
            offsets,
            None if self.weight is None else self.weight.take(indices),
            None if self.count is None else self.count.take(indices),
            None if self.entity is None else self.entity.take(indices),
        )

    def _sum_by_group(self, values: Floats | None) -> Floats:
        if values is None:
            return np.diff(self.offsets).astype(np.float64)
        return reduce_groups(values, self.offsets)


class SortedScores:
    """Each group's sort keys in ascending order. A run is a sequence of equal keys in a group.

    Indices count from the start of the first group. A matrix has a row per group.
    """

    def __init__(self, sample: SampleWeights, keys: Floats, record_order: bool = False) -> None:
        """Sort `keys` in place. `record_order` sets `order` even if `sample` does not need it."""
        self.offsets = sample.offsets
        # In the order of the sorted keys.
        self.sample = sample
        self.starts, self.stops = self.offsets[:-1, None], self.offsets[1:, None]
        self.keys = keys
        self._group_slices = [slice(*bounds) for bounds in pairwise(self.offsets.tolist())]
        self._group_keys = [keys[group] for group in self._group_slices]
        self.item_weights: Floats | None = None
        self._cumulative_weights: Floats | None = None
        if record_order or sample.item_weights is not None or sample.entity is not None:
            self._argsort_items(sample)
        else:
            for group_keys in self._group_keys:
                group_keys.sort()
        self.total_weight = self.sum_weights_before(self.stops, self.starts)[:, 0]

    def _argsort_items(self, sample: SampleWeights) -> None:
        # The index in `sample` of each sorted item.
        self.order = argsort_groups(self.keys, self.offsets)
        self.sample = sample.select_items(self.order, self.offsets)
        if (weights := self.sample.item_weights) is not None:
            self.item_weights = weights
            # Summed per group, so that no group's rounding depends on its neighbours.
            self._cumulative_weights = np.zeros(len(weights) + 1)
            for group in self._group_slices:
                weights[group].cumsum(out=self._cumulative_weights[1:][group])

    @cached_property
    def run_ends(self) -> Integers:
        """The index after each run."""
        is_end = np.ones(len(self.keys) + 1, bool)
        np.not_equal(self.keys[1:], self.keys[:-1], out=is_end[1:-1])
        is_end[self.offsets] = True
        is_end[0] = False
        return np.flatnonzero(is_end)

    def list_items_up_to(self, keys: Floats) -> Integers:
        """Return the indices of the items at or above each group's key. NaN selects none."""
        starts, stops = self.starts[:, 0], self.search_keys(keys[:, None], "right")[:, 0]
        return concatenate_ranges(starts, np.where(np.isnan(keys), 0, stops - starts))

    def count_runs_before(self, indices: Integers) -> Integers:
        return self.run_ends.searchsorted(indices, "right")

    def sum_weights_before(self, indices: Integers, group_starts: Integers) -> Floats:
        """Return the weight from the start of each index's group up to that index."""
        if self._cumulative_weights is None:
            return np.asarray(np.subtract(indices, group_starts, dtype=np.float64))
        return np.where(indices > group_starts, self._cumulative_weights[indices], 0.0)

    def get_keys(self, indices: Integers) -> Floats:
        """Return the keys at a matrix of indices, with NaN for an index outside its group."""
        if not len(self.keys):
            return np.full(indices.shape, np.nan)
        in_group = (indices >= self.starts) & (indices < self.stops)
        return np.where(in_group, self.keys.take(indices, mode="clip"), np.nan)

    def find_quantile_keys(self, weights: Floats) -> Floats:
        """Return the first key whose cumulative weight exceeds each weight, or else the last."""
        if self._cumulative_weights is None:
            ranks = weights.astype(np.int64)
        else:
            cumulative = self._cumulative_weights[1:]
            rows = zip(self._group_slices, weights, strict=True)
            ranks = np.array([cumulative[group].searchsorted(row, "right") for group, row in rows])
        return self.get_keys(np.minimum(self.starts + ranks, self.stops - 1))

    def search_keys(self, keys: Floats, side: SearchSide) -> Integers:
        """Return the insertion indices of a matrix of keys."""
        rows = zip(self._group_keys, keys, strict=True)
        ranks: Integers = np.array([group_keys.searchsorted(row, side) for group_keys, row in rows])
        return self.starts + ranks

    def search_ragged_keys(self, keys: Floats, offsets: Integers, side: SearchSide) -> Integers:
        """Return the insertion indices of `keys`, which `offsets` assigns to the groups."""
        indices = np.empty(len(keys), np.int64)
        bounds = offsets.tolist()
        for group_index in np.flatnonzero(np.diff(offsets)).tolist():
            group = slice(bounds[group_index], bounds[group_index + 1])
            indices[group] = search_sorted(self._group_keys[group_index], keys[group], side)
        indices += repeat_per_item(self.offsets[:-1], offsets)
        return indices

    def find_runs(self, keys: Floats) -> tuple[Integers, Floats, Floats]:
        """Return, for a matrix of keys, each run's start, the weight above it, and its weight."""
        bounds = self.search_keys(np.hstack([keys, np.nextafter(keys, np.inf)]), "left")
        run_starts, run_ends = bounds[:, : keys.shape[1]], bounds[:, keys.shape[1] :]
        above = self.sum_weights_before(run_starts, self.starts)
        return run_starts, above, self.sum_weights_before(run_ends, self.starts) - above

    def find_ragged_runs(
        self, keys: Floats, offsets: Integers
    ) -> tuple[Integers, Integers, Integers]:
        """Return each ragged key's run start, the indices of tied keys, and their run ends."""
        run_starts = self.search_ragged_keys(keys, offsets, "left")
        if not len(self.keys):
            return run_starts, run_starts[:0], run_starts[:0]
        # Most keys have no tie, and need no second search.
        ties = np.flatnonzero(self.keys.take(run_starts, mode="clip") == keys)
        return (
            run_starts,
            ties,
            self.search_ragged_keys(keys[ties], ties.searchsorted(offsets), "right"),
        )

    def sum_weights_above_and_tied(self, keys: Floats, offsets: Integers) -> tuple[Floats, Floats]:
        """Return the weight that outranks, and the weight that equals, each of the ragged keys."""
        group_starts = repeat_per_item(self.offsets[:-1], offsets)
        run_starts, ties, run_ends = self.find_ragged_runs(keys, offsets)
        above, tied = self.sum_weights_before(run_starts, group_starts), np.zeros(len(keys))
        tied[ties] = self.sum_weights_before(run_ends, group_starts[ties]) - above[ties]
        return above, tied


@dataclass(frozen=True)
class OperatingPoint:
    """The run of tied scores in which the curve passes an FPR, as (group, FPR) matrices."""

    key: Floats
    # The observed key just above `key`, or NaN.
    previous_key: Floats
    negatives_above: Floats
    negatives_tied: Floats
    positives_above: Floats
    positives_tied: Floats
    positive_run_start: Integers
    # The fraction of the run that lies within the FPR.
    tied_fraction: Floats
    # Interpolated, and the top of a vertical step.
    tpr: Floats

    @classmethod
    def from_fprs(cls, positives: SortedScores, negatives: SortedScores, fprs: ArrayLike) -> Self:
        """With the classes swapped, `tpr` is the FPR at each given TPR."""
        max_fp = negatives.total_weight[:, None] * np.asarray(fprs)
        key = negatives.find_quantile_keys(np.nan_to_num(max_fp) * _ROUNDING_FACTOR)
        negative_run_start, negatives_above, negatives_tied = negatives.find_runs(key)
        positive_run_start, positives_above, positives_tied = positives.find_runs(key)
        tied_fraction = np.clip((max_fp - negatives_above) / negatives_tied, 0, 1)
        previous_key = np.fmax(
            positives.get_keys(positive_run_start - 1), negatives.get_keys(negative_run_start - 1)
        )
        return cls(
            key,
            previous_key,
            negatives_above,
            negatives_tied,
            positives_above,
            positives_tied,
            positive_run_start,
            tied_fraction,
            (positives_above + tied_fraction * positives_tied) / positives.total_weight[:, None],
        )

    def select_fpr(self, index: int) -> Self:
        """Return the point of the FPR at `index`, with one value per group."""
        return type(self)(*(matrix[:, index] for matrix in vars(self).values()))

    @property
    def tied_positive_placement(self) -> Floats:
        """For a positive in the run, the negatives within the FPR that it outranks."""
        return self.tied_fraction**2 * self.negatives_tied / 2

    @property
    def tied_negative_placement(self) -> Floats:
        """For a negative in the run, the positives within the FPR that it outranks."""
        return self.tied_fraction**2 * self.positives_tied / 2
