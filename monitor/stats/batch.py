"""Gathers the scores of a batch of groups, and analyzes the champion and each challenger."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from monitor.stats.arrays import Floats, Integers, MetricArrays, compute_offsets, reduce_groups
from monitor.stats.binary_metrics import Decisions, RocAnalysis, compare_paired_aucs
from monitor.stats.catalog import MetricOptions
from monitor.stats.grouped_scores import GroupedScores, get_decision_column, get_score_column
from monitor.stats.sampling_units import SamplingUnits
from monitor.stats.sorted_scores import SampleWeights, SortedScores


@dataclass(frozen=True)
class _ClassSample:
    """The positives or the negatives of a batch."""

    score_group_indices: Integers
    weights: SampleWeights


@dataclass(frozen=True)
class Batch:
    """Groups that are computed together. Each consists of score groups, delimited by `offsets`."""

    scores: GroupedScores
    options: MetricOptions
    score_group_indices: Integers
    outcomes: NDArray[np.int16]
    offsets: Integers

    def compute_metrics(self, class_index: int | None) -> MetricArrays:
        """Return the metrics of one class against the rest, or of a binary model for None."""
        positive_outcome, score_index = (1, 0) if class_index is None else (class_index,) * 2
        samples = (
            self._select_sample(self.outcomes == positive_outcome),
            self._select_sample((self.outcomes != positive_outcome) & (self.outcomes >= 0)),
        )
        # A group that lacks a class divides by zero, and its NaN becomes null.
        with np.errstate(all="ignore"):
            keys = [self._gather_sort_keys(sample, score_index) for sample in samples]
            champion = self._analyze_scores((sample.weights for sample in samples), keys)
            metrics = champion.compute_metrics(self._gather_decisions(samples, score_index))
            if class_index is not None:
                positives = champion.class_scores[0]
                metrics["auc_one_vs_one"] = self._compute_one_vs_one_auc(positives, class_index)
            comparisons, curves = {}, {}
            for index, name in enumerate(self.options.challengers, start=1):
                comparisons[name], curves[name] = self._compare_challenger(champion, samples, index)
        return metrics | {"challengers": comparisons, "challenger_curves": curves}

    def _select_sample(self, score_group_mask: NDArray[np.bool_]) -> _ClassSample:
        indices = self.score_group_indices[score_group_mask]
        item_counts = self.scores.item_counts[self.score_group_indices] * score_group_mask
        optional_columns = {
            name: self.scores.gather_items(name, indices)
            for name in ("weight", "count", "entity")
            if name in self.scores.columns
        }
        offsets = compute_offsets(item_counts)[self.offsets]
        return _ClassSample(indices, SampleWeights(offsets, **optional_columns))

    def _gather_sort_keys(self, sample: _ClassSample, score_index: int) -> Floats:
        column = get_score_column(score_index)
        keys: Floats = self.scores.gather_items(column, sample.score_group_indices)
        keys *= self.options.sign
        return keys

    def _gather_decisions(
        self, samples: tuple[_ClassSample, _ClassSample], score_index: int
    ) -> Decisions | None:
        """Return the decisions by each row's own cut-off, if the score groups have them."""
        column = self.scores.score_groups.get_column(get_decision_column(score_index), default=None)
        if column is None:
            return None
        predictions = [
            np.repeat(
                column.gather(indices).cast(float).to_numpy(), self.scores.item_counts[indices]
            )
            for indices in (sample.score_group_indices for sample in samples)
        ]
        masks = [~np.isnan(values) for values in predictions]
        weights = [sample.weights for sample in samples]
        if not all(mask.all() for mask in masks):
            weights = [
                sample.filter_items(mask) for sample, mask in zip(weights, masks, strict=True)
            ]
            predictions = [values[mask] for values, mask in zip(predictions, masks, strict=True)]
        return Decisions(SamplingUnits(*weights), predictions)

    def _analyze_scores(
        self, samples: Iterable[SampleWeights], class_keys: Iterable[Floats]
    ) -> RocAnalysis:
        positives, negatives = (
            SortedScores(sample, keys, record_order=bool(self.options.challengers))
            for sample, keys in zip(samples, class_keys, strict=True)
        )
        return RocAnalysis(positives, negatives, self.options)

    def _compare_challenger(
        self, champion: RocAnalysis, samples: tuple[_ClassSample, _ClassSample], score_index: int
    ) -> tuple[MetricArrays, NDArray[np.object_]]:
        """Return the paired comparison and the challenger's curves."""
        class_keys = [self._gather_sort_keys(sample, score_index) for sample in samples]
        masks = [np.isfinite(keys) for keys in class_keys]
        if not all(mask.all() for mask in masks):
            # A paired test needs both scores, so both models use the rows that have them.
            pairs = list(zip(samples, masks, strict=True))
            champion = self._analyze_scores(
                (sample.weights.filter_items(mask) for sample, mask in pairs),
                (self._gather_sort_keys(sample, 0)[mask] for sample, mask in pairs),
            )
            class_keys = [keys[mask] for keys, mask in zip(class_keys, masks, strict=True)]
        challenger = self._analyze_scores(
            (scores.sample for scores in champion.class_scores),
            (
                keys.take(scores.order)
                for keys, scores in zip(class_keys, champion.class_scores, strict=True)
            ),
        )
        return compare_paired_aucs(champion, challenger), challenger.curves

    def _compute_one_vs_one_auc(self, positives: SortedScores, class_index: int) -> Floats:
        """Return the class's mean AUC against each other class alone."""
        aucs = []
        for other_index in range(len(self.options.classes)):
            if other_index == class_index:
                continue
            sample = self._select_sample(self.outcomes == other_index)
            negatives = SortedScores(sample.weights, self._gather_sort_keys(sample, class_index))
            above, tied = negatives.sum_weights_above_and_tied(positives.keys, positives.offsets)
            discordant = above + tied / 2
            if positives.item_weights is not None:
                discordant *= positives.item_weights
            pairs = positives.total_weight * negatives.total_weight
            aucs.append(1 - reduce_groups(discordant, positives.offsets) / pairs)
        return np.asarray(np.mean(aucs, axis=0))
