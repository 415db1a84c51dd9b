"""Tests the search's candidates on their exact AUCs, and returns the slices that can be named."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from monitor.stats.arrays import Mask
from monitor.stats.slices.bins import ColumnBins, Condition
from monitor.stats.slices.samples import AucEstimate, Sample
from monitor.stats.slices.search import BinSelection, Candidate, match_rows, rank_candidates

_MAX_SLICES = 3
_MAX_TESTED_CANDIDATES = 5
_MIN_SCORE = 20.0
_MIN_CLASS_COUNT = 8
# A slice's AUC must fall by this much, and by these multiples of the other and the overall drop.
_MIN_SLICE_DROP = 0.03
_MIN_OTHER_DROP_RATIO, _MIN_OVERALL_DROP_RATIO = 3.0, 1.4
# In standard errors: of a slice's excess drop, and of what remains without its worst day.
_MIN_Z_SCORE, _MIN_REMAINING_Z_SCORE = 5.0, 4.25
_MIN_DROP_SHARE = 0.5
_MIN_VARIANCE_RATIO = 0.25
_BETWEEN_WEEK_SD = 0.025
# Independent rows rarely give a larger design effect.
_MAX_CHANCE_EFFECT = 1.4
# Caps the design effect of a slice that carries most of a drop which is known to be there.
_MAX_EXPLAINING_EFFECT = 5.0
_MIN_PERSISTENT_DAYS = 3
# An overall drop below these is reported as none.
_MIN_OVERALL_DROP, _MIN_OVERALL_Z_SCORE = 0.002, 2.0
# For a slice whose own AUC has not fallen, but whose scores are misplaced among the others.
_MIN_SHIFT_SCORE, _MIN_SHIFT_Z_SCORE, _MAX_SHIFT_OTHER_DROP_RATIO = 50.0, 3.0, 0.25
# The other rows' baseline Gini coefficient, relative to the overall one.
_MIN_GINI_RATIO, _MIN_SHIFT_GINI_RATIO = 0.6, 0.85


@dataclass(frozen=True)
class AucChange:
    current: AucEstimate
    baseline: AucEstimate

    @property
    def drop(self) -> float:
        return self.baseline.auc - self.current.auc

    @property
    def variance(self) -> float:
        return self.baseline.variance + self.current.variance

    @property
    def test_variance(self) -> float:
        """The variance of a drop, halfway to what it would be at the baseline's AUC.

        An AUC varies more the lower it is, so its own variance would hide a small slice's drop.
        """
        current, before = (item.auc * (1 - item.auc) for item in (self.current, self.baseline))
        ratio = np.clip(before / max(current, 1e-9), _MIN_VARIANCE_RATIO, 1)
        return self.baseline.variance + self.current.variance * math.sqrt(ratio)

    @property
    def z_score(self) -> float:
        return self.drop / math.sqrt(self.variance)

    @property
    def is_drop(self) -> bool:
        return self.drop >= _MIN_OVERALL_DROP and self.z_score >= _MIN_OVERALL_Z_SCORE


@dataclass(frozen=True)
class Slice:
    conditions: tuple[Condition, ...]
    row_share: float
    # None if the overall AUC has not dropped.
    drop_share: float | None
    # None without both classes.
    auc: float | None
    baseline_auc: float | None
    # Of the rows outside this slice and the ones listed before it.
    other_auc: float
    other_baseline_auc: float
    # Its own AUC has fallen clearly, also without its worst day.
    is_persistent: bool
    selection: BinSelection

    @property
    def has_own_drop(self) -> bool:
        """False if its rows rank well among themselves, and only wrongly among the other rows."""
        return self.auc is not None and (self.baseline_auc or 0) - self.auc >= _MIN_SLICE_DROP


def compare_aucs(
    window: Sample, baseline: Sample, masks: Sequence[Mask | None] = (None, None)
) -> AucChange | None:
    """Return the change in the AUC of the rows in `masks`, or None if a class is missing."""
    current, before = window.estimate_auc(masks[0]), baseline.estimate_auc(masks[1])
    return AucChange(current, before) if current and before else None


def find_slices(
    window: Sample, baselines: Sequence[Sample], bins: Sequence[ColumnBins], overall: AucChange
) -> list[Slice]:
    """Return up to three slices that got worse. Each is searched without the rows of the earlier.

    `baselines` is one sample with all columns, or a sample per column, which gives one slice.
    """
    by_column, slices = {item.column: item for item in bins}, list[Slice]()
    whole_window, whole_baseline = window, baselines[0]
    remaining, remaining_share = overall, 1.0
    while len(slices) < _MAX_SLICES:
        tests = (
            _SliceTest(candidate, window, baseline, remaining)
            for candidate, baseline in rank_candidates(window, baselines, bins)[
                :_MAX_TESTED_CANDIDATES
            ]
            if candidate.score >= _MIN_SCORE
        )
        test = next((test for test in tests if test.is_confirmed(is_first=not slices)), None)
        if not test or not test.others:
            break
        selection = _remove_reported_bins(test.candidate.selection, slices, by_column)
        mask = match_rows(whole_window, selection)
        baseline = whole_baseline if slices else test.baseline
        auc = whole_window.estimate_auc(mask)
        baseline_auc = baseline.estimate_auc(match_rows(baseline, selection))
        drop = remaining_share * test.attributed_drop
        slices.append(
            Slice(
                tuple(by_column[name].build_condition(item) for name, item in selection.items()),
                row_share=whole_window.compute_share(mask),
                drop_share=min(max(drop / overall.drop, 0.0), 1.0) if overall.is_drop else None,
                auc=auc.auc if auc else None,
                baseline_auc=baseline_auc.auc if baseline_auc else None,
                other_auc=test.others.current.auc,
                other_baseline_auc=test.others.baseline.auc,
                is_persistent=test.is_persistent,
                selection=selection,
            )
        )
        if len(baselines) > 1:
            break
        remaining, remaining_share = test.others, remaining_share * (1 - test.row_share)
        window = window.remove_rows(test.masks[0])
        baselines = [test.baseline.remove_rows(test.masks[1])]
    return _normalize_drop_shares(slices)


@dataclass(frozen=True)
class _SliceTest:
    candidate: Candidate
    window: Sample
    baseline: Sample
    overall: AucChange

    @cached_property
    def masks(self) -> list[Mask]:
        return [match_rows(rows, self.candidate.selection) for rows in (self.window, self.baseline)]

    @cached_property
    def own(self) -> AucChange | None:
        return compare_aucs(self.window, self.baseline, self.masks)

    @cached_property
    def others(self) -> AucChange | None:
        return compare_aucs(self.window, self.baseline, [~mask for mask in self.masks])

    @cached_property
    def row_share(self) -> float:
        return self.window.compute_share(self.masks[0])

    @property
    def attributed_drop(self) -> float:
        """The overall drop, minus the other rows' own drop times their share of the rows."""
        assert self.others
        return self.overall.drop - (1 - self.row_share) * self.others.drop

    @cached_property
    def design_effect(self) -> float:
        return self.baseline.estimate_design_effect(self.masks[1])

    def _are_others_representative(self, min_gini_ratio: float) -> bool:
        """Without the rows that the model separates best, the others have little AUC to lose."""
        assert self.others
        gini = self.overall.baseline.auc - 0.5
        return self.others.baseline.auc - 0.5 >= min_gini_ratio * gini

    def is_confirmed(self, is_first: bool) -> bool:
        if not self.others:
            return False
        if not is_first or not self.overall.is_drop:
            return self.is_persistent
        drop_share = self.attributed_drop / self.overall.drop
        if drop_share >= _MIN_DROP_SHARE and self._is_concentrated(
            self.own, _MIN_Z_SCORE, _MAX_EXPLAINING_EFFECT
        ):
            return True
        is_shifted = (
            self.others.drop <= _MAX_SHIFT_OTHER_DROP_RATIO * self.overall.drop
            and self.overall.z_score >= _MIN_SHIFT_Z_SCORE
            and self._are_others_representative(_MIN_SHIFT_GINI_RATIO)
            and self.candidate.score >= _MIN_SHIFT_SCORE * self.design_effect
        )
        return is_shifted or self.is_persistent

    @cached_property
    def is_persistent(self) -> bool:
        if not self._is_concentrated(self.own, _MIN_Z_SCORE):
            return False
        assert self.own
        window, mask = self.window, self.masks[0]
        if not window.days.any():
            return True
        days, day_indices = np.unique(window.days[mask], return_inverse=True)
        if len(days) < _MIN_PERSISTENT_DAYS:
            return False
        rows = window.select_rows(mask)
        worst_day = days[np.bincount(day_indices, rows.compute_influences()).argmax()]
        current = rows.estimate_auc(rows.days != worst_day)
        change = replace(self.own, current=current) if current else None
        return self._is_concentrated(change, _MIN_REMAINING_Z_SCORE)

    def _is_concentrated(
        self, own: AucChange | None, min_z_score: float, max_design_effect: float = math.inf
    ) -> bool:
        """Return whether the drop `own` clearly exceeds that of the other rows."""
        if not own or not self.others:
            return False
        other_drop = max(self.others.drop, 0)
        min_drop = max(
            _MIN_SLICE_DROP,
            _MIN_OTHER_DROP_RATIO * other_drop,
            _MIN_OVERALL_DROP_RATIO * self.overall.drop,
        )
        if not self._are_others_representative(_MIN_GINI_RATIO):
            min_drop = max(min_drop, _MIN_OTHER_DROP_RATIO * self.overall.drop)
        class_count = min(own.current.min_class_count, own.baseline.min_class_count)
        if own.drop < min_drop or class_count < _MIN_CLASS_COUNT:
            return False
        variance = (own.test_variance + self.others.variance) * min(
            self.design_effect, max_design_effect
        )
        # Where days differ, whole weeks do too, by an amount that more rows do not reduce.
        variance += _BETWEEN_WEEK_SD**2 * np.clip(self.design_effect - _MAX_CHANCE_EFFECT, 0, 1)
        return own.drop - other_drop >= min_z_score * math.sqrt(variance)


def _remove_reported_bins(
    selection: BinSelection, slices: Sequence[Slice], bins: Mapping[str, ColumnBins]
) -> BinSelection:
    """Return `selection` without the bins of those `slices` that have a single condition.

    The search no longer has their rows, so a range may extend over them at no cost.
    """
    trimmed = dict(selection)
    for item in slices:
        (column, reported), *other_conditions = item.selection.items()
        if column in trimmed and not other_conditions:
            indices = tuple(index for index in trimmed[column] if index not in reported)
            if not bins[column].is_numeric or indices[-1] - indices[0] < len(indices):
                trimmed[column] = indices
    return trimmed


def _normalize_drop_shares(slices: list[Slice]) -> list[Slice]:
    """Scale the shares to a sum of at most 1, which they exceed if the other rows have improved."""
    total = sum(item.drop_share or 0 for item in slices)
    if total <= 1:
        return slices
    return [replace(item, drop_share=(item.drop_share or 0) / total) for item in slices]
