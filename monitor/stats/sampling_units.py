"""Sandwich variances and effective sample sizes, over rows or over entities."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from monitor.stats.arrays import Floats, Integers, reduce_groups, repeat_per_item
from monitor.stats.auc import Estimate
from monitor.stats.sorted_scores import SampleWeights

# A smaller deviation is the rounding error of equal values, and must not become a variance.
_DEVIATION_TOLERANCE = 1e-14


@dataclass(frozen=True)
class Steps:
    """Divides a sample's items, within each group, at the strictly ascending `bounds`."""

    sample: SampleWeights
    bounds: Integers

    @cached_property
    def offsets(self) -> Integers:
        return self.bounds.searchsorted(self.sample.offsets)

    @cached_property
    def lengths(self) -> Integers:
        return np.diff(self.bounds)

    @cached_property
    def item_weights(self) -> Floats:
        return self._sum_items(self.sample.item_weights)

    @cached_property
    def squared_weights(self) -> Floats:
        return self._sum_items(self.sample.squared_weights)

    def _sum_items(self, values: Floats | None) -> Floats:
        if values is None:
            return self.lengths.astype(np.float64)
        return np.add.reduceat(values, self.bounds[:-1])


class StepValues(NamedTuple):
    """A value for each step, or for each item of a sample."""

    steps: Steps | SampleWeights
    values: Floats

    def expand_to_items(self) -> Floats:
        steps = self.steps
        return np.repeat(self.values, steps.lengths) if isinstance(steps, Steps) else self.values


class SamplingUnits:
    """The independent units of each group: its entities, or else its rows."""

    def __init__(self, positives: SampleWeights, negatives: SampleWeights) -> None:
        self.samples = positives, negatives
        self.is_iid = positives.is_iid
        self.row_counts = [sample.row_count for sample in self.samples]
        self.class_unit_counts = self.row_counts
        self.unit_count = positives.row_count + negatives.row_count
        # Per class, each item's entity as the index of its first item. Positives come first.
        self._entity_indices: list[Integers] = []
        if positives.entity is not None:
            self._index_entities()

    def estimate_variance(self, class_values: Iterable[StepValues]) -> Floats:
        """Return the variance of the sum of the positives' and the negatives' mean values."""
        pairs = zip(self.samples, class_values, strict=True)
        errors = [_compute_errors(sample, values) for sample, values in pairs]
        if self._entity_indices:
            positive_sums, sums = (
                self._sum_by_entity(index, values.expand_to_items())
                for index, values in enumerate(errors)
            )
            sums[: len(positive_sums)] += positive_sums
            return self._sum_by_group(np.square(sums, out=sums)) * self._correction
        variance = np.zeros(len(self.unit_count))
        for sample, (steps, values) in zip(self.samples, errors, strict=True):
            squares = _multiply(values * values, steps.squared_weights)
            factor = sample.row_count / (sample.row_count - 1) if self.is_iid else self._correction
            variance += reduce_groups(squares, steps.offsets) * factor
        return variance

    def compute_effective_sizes(self, estimate: Estimate, variance: Floats) -> list[Floats]:
        """Return the numbers of independent, unweighted rows that would give `variance`."""
        m, n = self._kish_sizes
        iid_variance = (
            estimate.positive_placement_variance / m + estimate.negative_placement_variance / n
        )
        design_effect = _compute_design_effect(variance, iid_variance)
        return [m / design_effect, n / design_effect]

    def compute_effective_rate_size(self, class_index: int, predicted: Integers) -> Floats:
        """Return the effective sample size of the TPR (`class_index` 0) or the FPR (1).

        `predicted` has the ascending indices of the items that are predicted positive. With a
        unit's predicted weight a and its whole weight w, the variance is a sum of (a - rate * w)².
        """
        sample, size = self.samples[class_index], self._kish_sizes[class_index]
        subset = sample.select_items(predicted, predicted.searchsorted(sample.offsets))
        if self._entity_indices:
            entities = self._entity_indices[class_index][predicted]
            predicted_weights = np.bincount(entities, subset.item_weights)[entities]
            predicted_squares = subset.sum_weighted(np.asarray(predicted_weights, np.float64))
            products = subset.sum_weighted(self._entity_weights[class_index][entities])
        else:
            predicted_squares = products = subset.total_squared_weight
        rate, total_squares = (
            subset.total_weight / sample.total_weight,
            self._unit_squares[class_index],
        )
        squares = predicted_squares - 2 * rate * products + rate**2 * total_squares
        squares[rate > 1 - _DEVIATION_TOLERANCE] = 0
        variance = squares / sample.total_weight**2 * self._correction
        return size / _compute_design_effect(variance, np.abs(rate * (1 - rate)) / size)

    @property
    def _correction(self) -> Floats:
        return self.unit_count / (self.unit_count - 1)

    @cached_property
    def _kish_sizes(self) -> list[Floats]:
        return [
            sample.row_count
            if sample.weight is None
            else sample.total_weight**2 / sample.total_squared_weight
            for sample in self.samples
        ]

    @cached_property
    def _entity_weights(self) -> list[Floats]:
        return [self._sum_by_entity(index, None) for index in range(2)]

    @cached_property
    def _unit_squares(self) -> list[Floats]:
        """Per class, each group's sum of its units' squared weights."""
        if not self._entity_indices:
            return [sample.total_squared_weight for sample in self.samples]
        return [self._sum_by_group(weights * weights) for weights in self._entity_weights]

    def _index_entities(self) -> None:
        entities = [np.asarray(sample.entity) for sample in self.samples]
        first_items = np.empty(max(values.max(initial=0) for values in entities) + 1, np.int64)
        positive_count = len(entities[0])
        own = [np.arange(positive_count), np.arange(len(entities[1])) + positive_count]
        self._entity_indices = indices = [np.empty_like(items) for items in own]
        slices = (
            [slice(*bounds) for bounds in pairwise(sample.offsets.tolist())]
            for sample in self.samples
        )
        for group in zip(*slices, strict=True):
            # Of several assignments to one element, the last one stays.
            for index in (1, 0):
                first_items[entities[index][group[index]][::-1]] = own[index][group[index]][::-1]
            for index in (0, 1):
                indices[index][group[index]] = first_items.take(entities[index][group[index]])
        positive_units, other_units = (
            reduce_groups(first == items, sample.offsets)
            for first, items, sample in zip(indices, own, self.samples, strict=True)
        )
        is_shared = np.zeros(positive_count, bool)
        is_shared[indices[1][indices[1] < positive_count]] = True
        shared_units = reduce_groups(is_shared, self.samples[0].offsets)
        self.unit_count = positive_units + other_units
        self.class_unit_counts = [positive_units, other_units + shared_units]

    def _sum_by_entity(self, class_index: int, item_values: Floats | None) -> Floats:
        """Return the weighted sums of one class's values, at each entity's first item."""
        weights = self.samples[class_index].item_weights
        values = weights if item_values is None else _multiply(item_values, weights)
        length = sum(map(len, self._entity_indices[: class_index + 1]))
        return np.asarray(
            np.bincount(self._entity_indices[class_index], values, length), np.float64
        )

    def _sum_by_group(self, entity_values: Floats) -> Floats:
        positives, negatives = self.samples
        positive_values, other_values = np.split(entity_values, [positives.offsets[-1]])
        sums = reduce_groups(positive_values, positives.offsets)
        return sums + reduce_groups(other_values, negatives.offsets) if len(other_values) else sums


def _multiply(values: Floats, weights: Floats | None) -> Floats:
    return values if weights is None else values * weights


def _compute_design_effect(variance: Floats, iid_variance: Floats) -> Floats:
    # Few entities can underestimate the variance, so the design effect is at least 1.
    return np.asarray(np.maximum(np.nan_to_num(variance / iid_variance, nan=1, posinf=1), 1))


def _compute_errors(sample: SampleWeights, step_values: StepValues) -> StepValues:
    """Return what a unit of weight at each value adds to the error of its group's mean."""
    steps, values = step_values
    means = (
        reduce_groups(_multiply(values, steps.item_weights), steps.offsets) / sample.total_weight
    )
    deviations: Floats = values - repeat_per_item(means, steps.offsets)
    deviations[abs(deviations) < _DEVIATION_TOLERANCE] = 0
    deviations /= repeat_per_item(sample.total_weight, steps.offsets)
    return StepValues(steps, deviations)
