"""Placement values, for the variances of weights, repeated entities and paired tests.

A placement changes only at a score of the other class, so it is held once per step of sorted items.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from monitor.stats.arrays import Floats, Integers, repeat_per_item
from monitor.stats.sampling_units import Steps, StepValues
from monitor.stats.sorted_scores import OperatingPoint, SortedScores


class Placements:
    """Ranks each class among the other one. `point` is where the partial AUC ends, at `fpr`."""

    def __init__(
        self, positives: SortedScores, negatives: SortedScores, point: OperatingPoint, fpr: float
    ) -> None:
        self._class_scores, self._point, self._fpr = (positives, negatives), point, fpr

    def compute_auc_placements(self) -> list[StepValues]:
        positives, negatives = self._class_scores
        (positive_steps, negative_steps), above = self._steps, self._weights_above
        m = repeat_per_item(positives.total_weight, negative_steps.offsets)
        n = repeat_per_item(negatives.total_weight, positive_steps.offsets)
        return [
            StepValues(positive_steps, 1 - above[0] / n),
            StepValues(negative_steps, above[1] / m),
        ]

    def compute_partial_auc_placements(self) -> Iterator[StepValues]:
        """The negatives' placements lack a constant term, which no variance depends on."""
        (positives, negatives), point, fpr = self._class_scores, self._point, self._fpr
        limits = fpr * negatives.total_weight, point.tpr * positives.total_weight
        tied_placements = point.tied_positive_placement, point.tied_negative_placement
        scales = fpr * negatives.total_weight, -fpr * positives.total_weight
        for index, steps in enumerate(self._steps):
            keys, above = self._step_keys[index], self._weights_above[index]
            point_key, limit, tied, scale = (
                repeat_per_item(values, steps.offsets)
                for values in (point.key, limits[index], tied_placements[index], scales[index])
            )
            outranked = np.where(keys < point_key, limit - above, tied * (keys == point_key))
            yield StepValues(steps, outranked / scale)

    @cached_property
    def _positive_steps(self) -> Steps:
        positives = self._class_scores[0]
        return Steps(positives.sample, np.append(0, positives.run_ends))

    @cached_property
    def _negative_runs(self) -> tuple[Integers, Integers]:
        """Where each of the positives' steps starts and ends among the negatives."""
        (positives, negatives), steps = self._class_scores, self._positive_steps
        starts, ties, tie_ends = negatives.find_ragged_runs(
            positives.keys[steps.bounds[:-1]], steps.offsets
        )
        ends = starts.copy()
        ends[ties] = tie_ends
        return starts, ends

    @cached_property
    def _steps(self) -> tuple[Steps, Steps]:
        negatives, point_keys = self._class_scores[1], self._point.key[:, None]
        point_bounds = [negatives.search_keys(point_keys, side) for side in ("left", "right")]
        is_bound = np.zeros(len(negatives.keys) + 1, bool)
        for indices in (negatives.offsets, *self._negative_runs, *point_bounds):
            is_bound[indices] = True
        return self._positive_steps, Steps(negatives.sample, np.flatnonzero(is_bound))

    @cached_property
    def _step_keys(self) -> list[Floats]:
        pairs = zip(self._class_scores, self._steps, strict=True)
        return [scores.keys[steps.bounds[:-1]] for scores, steps in pairs]

    @cached_property
    def _weights_above(self) -> list[Floats]:
        """Per class and step, the weight of the other class that outranks it. Ties count half."""
        pairs = zip(
            self._class_scores[::-1],
            self._steps,
            (self._negative_runs, self._find_positive_runs()),
            strict=True,
        )
        weights = []
        for other_class, steps, (starts, ends) in pairs:
            group_starts = repeat_per_item(other_class.offsets[:-1], steps.offsets)
            above = other_class.sum_weights_before(starts, group_starts)
            weights.append((above + other_class.sum_weights_before(ends, group_starts)) / 2)
        return weights

    def _find_positive_runs(self) -> tuple[Integers, Integers]:
        """Return where each of the negatives' steps starts and ends among the positives."""
        positive_steps, negative_steps = self._steps
        # A positive outranks the negatives from the end of its run on, and ties from its start on.
        step_starts = negative_steps.bounds[:-1]
        starts, ends = (
            positive_steps.bounds[indices.searchsorted(step_starts, "right")]
            for indices in self._negative_runs[::-1]
        )
        return starts, ends
