"""Searches for the slice whose loss has risen most, relative to that of the other rows.

A slice's score needs only sums per class and bin. Pairs of conditions are found by a beam search
from the best single ones, and refined by coordinate ascent.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from monitor.stats.arrays import Floats, Mask, divide_or_zero
from monitor.stats.slices.bins import ColumnBins
from monitor.stats.slices.samples import Sample

# By column, the indices of the bins that a row must be in.
BinSelection = Mapping[str, tuple[int, ...]]

_BEAM_WIDTH = 4
_MIN_BEAM_SCORE = 8.0
# The share of the variance of the score's rank that a column may explain without a penalty.
_MAX_UNPENALIZED_ETA_SQUARED = 0.15
_MIN_COLUMN_FACTOR = 0.4
_MAX_ROW_SHARE = 0.65
_MIN_SLICE_ROWS = 20
_MAX_VALUES = 8
# A slice's mean loss is shrunk to the overall mean by this many rows.
_PRIOR_ROWS = 5
# A slice that is new, or has grown by more than this factor, is compared with average rows.
_MAX_GROWTH = 3
_MIN_LOSS_VARIANCE = 1e-4
# What a more complex slice must add to the score: a factor, and then a constant.
_PAIR_PENALTY = 1.15, 10.0
_VALUE_PENALTY = 1.02, 8.0
_BOUND_PENALTY = 1.01, 3.0


@dataclass(frozen=True)
class Candidate:
    selection: BinSelection
    # A chi-squared statistic, less the penalties for complexity.
    score: float


def match_rows(sample: Sample, selection: BinSelection) -> Mask:
    mask = np.ones(len(sample.labels), bool)
    for column, indices in selection.items():
        is_selected = np.zeros(256, bool)
        is_selected[list(indices)] = True
        mask &= is_selected[sample.bins[column]]
    return mask


def rank_candidates(
    window: Sample, baselines: Sequence[Sample], bins: Sequence[ColumnBins]
) -> list[tuple[Candidate, Sample]]:
    """Return the best slices first, each with the one of `baselines` that has its columns."""
    factors = {
        column: factor for sample in baselines for column, factor in _weigh_columns(sample).items()
    }
    scanner = _Scanner(window, {item.column: item for item in bins}, factors)
    singles = [
        (candidate, baseline)
        for baseline in baselines
        for candidate in scanner.scan_columns(baseline, {}, list(baseline.bins))
    ]
    singles.sort(key=lambda item: -item[0].score)
    pairs = {}
    for single, baseline in singles[:_BEAM_WIDTH]:
        if single.score >= _MIN_BEAM_SCORE and (pair := scanner.find_best_pair(baseline, single)):
            score = float(_apply_penalty(pair.score, _PAIR_PENALTY, 1))
            if score > single.score:
                pair = Candidate(pair.selection, score)
                pairs[frozenset(pair.selection.items())] = pair, baseline
    return sorted([*singles, *pairs.values()], key=lambda item: -item[0].score)


def _weigh_columns(baseline: Sample) -> dict[str, float]:
    """Return a factor for each column's scores, which is below 1 if it determines the score.

    Any drop raises the losses most where such a column has separated the classes.
    """
    weights, deviations = baseline.weights, baseline.compute_percentiles() - 0.5
    weighted = weights * deviations
    total, factors = max(weighted @ deviations, _MIN_LOSS_VARIANCE), {}
    for column, indices in baseline.bins.items():
        sums, totals = np.bincount(indices, weighted), np.bincount(indices, weights)
        explained_share = divide_or_zero(sums**2, totals).sum() / total
        factor = (1 - explained_share) / (1 - _MAX_UNPENALIZED_ETA_SQUARED)
        factors[column] = float(np.clip(factor, _MIN_COLUMN_FACTOR, 1))
    return factors


class _Scanner:
    """Sums have the axes statistic (weight, squared weight, weighted loss), class and bin."""

    def __init__(
        self, window: Sample, bins: Mapping[str, ColumnBins], column_factors: Mapping[str, float]
    ) -> None:
        self._window, self._bins, self._column_factors = window, bins, column_factors
        self._totals = _sum_classes(window)
        squares = np.bincount(window.labels, window.weights * window.losses**2, 2)[:, None]
        self._variances = np.maximum(divide_or_zero(squares, self._totals[0]), _MIN_LOSS_VARIANCE)

    def find_best_pair(self, baseline: Sample, single: Candidate) -> Candidate | None:
        (first,) = single.selection
        others = [column for column in baseline.bins if column != first]
        pairs = self.scan_columns(baseline, single.selection, others)
        if not pairs:
            return None
        best = max(pairs, key=lambda pair: pair.score)
        for _ in range(2):
            free, fixed = best.selection
            refined = self.scan_columns(baseline, {fixed: best.selection[fixed]}, [free])
            if not refined or refined[0].selection == best.selection:
                break
            best = refined[0]
        return best

    def scan_columns(
        self, baseline: Sample, fixed: BinSelection, columns: Sequence[str]
    ) -> list[Candidate]:
        """Return, for each of `columns` that has one, the best condition to add to `fixed`."""
        if not columns:
            return []
        samples, baseline_totals = [self._window, baseline], _sum_classes(baseline)
        if fixed:
            samples = [sample.select_rows(match_rows(sample, fixed)) for sample in samples]
        window_sums, baseline_sums = (self._sum_bins(sample, columns) for sample in samples)
        fixed_count = sum(
            len(indices) - 1 for name, indices in fixed.items() if not self._bins[name].is_numeric
        )
        candidates = []
        for column in columns:
            sums = window_sums[column], baseline_sums[column]
            if self._bins[column].is_numeric:
                members, penalty_counts = _list_ranges(self._bins[column].bin_count)
                penalty = _BOUND_PENALTY
            else:
                members = _list_value_sets(self._score_slices(*sums, baseline_totals))
                penalty_counts, penalty = members.sum(axis=0) - 1, _VALUE_PENALTY
            scores = self._score_slices(sums[0] @ members, sums[1] @ members, baseline_totals)
            scores = _apply_penalty(scores, penalty, penalty_counts)
            scores = _apply_penalty(scores, _VALUE_PENALTY, fixed_count)
            scores *= min(self._column_factors[name] for name in (*fixed, column))
            if scores[best := int(scores.argmax())] > 0:
                indices = tuple(np.flatnonzero(members[:, best]).tolist())
                candidates.append(Candidate({**fixed, column: indices}, float(scores[best])))
        return candidates

    def _sum_bins(self, sample: Sample, columns: Sequence[str]) -> dict[str, Floats]:
        statistics = sample.weights, sample.squared_weights, sample.weights * sample.losses
        is_unweighted = bool((sample.squared_weights == 1).all())
        offsets, sums = sample.labels * 256, {}
        for column in columns:
            keys = offsets + sample.bins[column]
            if is_unweighted:
                rows = [*[np.bincount(keys, None, 512)] * 2, np.bincount(keys, statistics[2], 512)]
            else:
                rows = [np.bincount(keys, values, 512) for values in statistics]
            sums[column] = np.array(rows, float).reshape(3, 2, 256)[
                ..., : self._bins[column].bin_count
            ]
        return sums

    def _score_slices(self, window: Floats, baseline: Floats, baseline_totals: Floats) -> Floats:
        """Return the chi-squared of each slice's difference in differences, or 0 for no rise."""
        window_contrast, window_variance = _contrast_with_others(window, self._totals)
        expected_counts = divide_or_zero(window[0], self._totals[0]) * _count_rows(baseline_totals)
        missing_counts = np.maximum(expected_counts / _MAX_GROWTH - _count_rows(baseline), 0)
        baseline_contrast, baseline_variance = _contrast_with_others(
            baseline, baseline_totals, missing_counts
        )
        rises = window_contrast - baseline_contrast
        variances = self._variances * (window_variance + baseline_variance)
        scores = (np.maximum(rises, 0) ** 2 / variances).sum(axis=0)
        contribution = (rises * divide_or_zero(window[0], self._totals[0])).sum(axis=0)
        weights, squared_weights, _ = window.sum(axis=1)
        is_eligible = (
            (contribution > 0)
            & (weights <= _MAX_ROW_SHARE * self._totals[0].sum())
            & (weights**2 >= _MIN_SLICE_ROWS * squared_weights)
        )
        return np.where(is_eligible, scores, 0.0)


def _sum_classes(sample: Sample) -> Floats:
    statistics = sample.weights, sample.squared_weights, sample.weights * sample.losses
    return np.array([np.bincount(sample.labels, values, 2) for values in statistics])[..., None]


def _count_rows(sums: Floats) -> Floats:
    """Return Kish's effective count."""
    return divide_or_zero(sums[0] ** 2, sums[1])


def _contrast_with_others(
    sums: Floats, totals: Floats, added_counts: Floats | float = 0
) -> tuple[Floats, Floats]:
    """Return the slices' mean loss minus the other rows', and its variance per unit of variance.

    Each slice gets `added_counts` more rows of the overall mean loss.
    """
    overall_mean = divide_or_zero(totals[2], totals[0])
    means, variance = [], np.zeros(sums.shape[1:])
    for group, prior_counts in ((sums, _PRIOR_ROWS + added_counts), (totals - sums, _PRIOR_ROWS)):
        counts, deviation = _count_rows(group), divide_or_zero(group[2], group[0]) - overall_mean
        means.append(deviation * counts / (counts + prior_counts))
        variance += 1 / (counts + prior_counts)
    return means[0] - means[1], variance


@cache
def _list_ranges(bin_count: int) -> tuple[Floats, Floats]:
    """Return a column of bin memberships for NULL and each range, and which have two bounds."""
    firsts, lasts = np.triu_indices(bin_count)
    is_null, is_everything = lasts == 0, (firsts == 1) & (lasts == bin_count - 1)
    is_valid = is_null | ((firsts > 0) & ~is_everything)
    firsts, lasts, indices = firsts[is_valid], lasts[is_valid], np.arange(bin_count)[:, None]
    members = (firsts <= indices) & (indices <= lasts)
    return members.astype(float), ((firsts > 1) & (lasts < bin_count - 1)).astype(float)


def _list_value_sets(bin_scores: Floats) -> Floats:
    """Return a column of bin memberships for the best value, the best two, and so on."""
    # The last bin, of other values, has no condition.
    order = np.argsort(-bin_scores[:-1], kind="stable")[:_MAX_VALUES]
    members = np.zeros((len(bin_scores), len(order)))
    members[order] = np.triu(np.ones((len(order), len(order))))
    return members


def _apply_penalty(
    scores: Floats | float, penalty: tuple[float, float], count: Floats | int
) -> Floats:
    factor, constant = penalty
    return np.asarray((scores - constant * count) / factor**count)
