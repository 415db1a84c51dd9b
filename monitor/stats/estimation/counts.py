"""The estimator's input: label counts by score bin."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from monitor.stats.arrays import Floats, Integers, Mask


@dataclass(frozen=True)
class LabelCounts:
    """Histograms of one class against the rest, each of one day and series.

    Every array has an item or a row per histogram. Bins ascend towards the positive class, and
    every day has a histogram of the overall series. Without weights, weight sums equal counts.
    """

    # The date's ordinal. A table without days has a single value.
    day: Integers
    series_id: Integers
    is_overall: Mask
    rows: Floats
    positives: Floats
    negatives: Floats
    row_weights: Floats
    positive_weights: Floats
    negative_weights: Floats
    # The exact AUC of the labelled rows, or NaN if it is unknown or undefined.
    labelled_auc: Floats

    def __len__(self) -> int:
        return len(self.day)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @property
    def labelled(self) -> Floats:
        return self.positives + self.negatives

    @property
    def unlabelled(self) -> Floats:
        return np.maximum(self.rows - self.labelled, 0)

    @property
    def unlabelled_weights(self) -> Floats:
        return np.maximum(self.row_weights - self.positive_weights - self.negative_weights, 0)


@dataclass(frozen=True)
class LabelArrival:
    """What is known of how labels arrive, with an item or a row per incomplete day, ascending."""

    # Whether the day's negative labels may still turn positive.
    has_provisional_negatives: Mask
    # By class (positive first) and bin, the share of their final labels that complete days had at
    # this day's age, or NaN.
    labelled_share: Floats


def sum_by_index(values: Floats, index: Integers, length: int) -> Floats:
    """Return `length` rows, each the sum of those rows of `values` that have its `index`."""
    return np.stack([np.bincount(index, column, length) for column in values.T], axis=1)
