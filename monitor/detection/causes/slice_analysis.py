"""Explains a change in AUC between a baseline and a window by slices and moved features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from monitor.config.options import ModelOptions
from monitor.detection.causes.slice_rows import SliceRows, fit_bins
from monitor.stats.slices.association import AssociationLoss, find_association_loss
from monitor.stats.slices.bins import ColumnBins
from monitor.stats.slices.confirmation import AucChange, Slice, compare_aucs, find_slices
from monitor.stats.slices.onset import estimate_onset
from monitor.stats.slices.samples import Sample
from monitor.stats.slices.search import match_rows, rank_candidates
from monitor.stats.slices.shifts import (
    FeatureShift,
    compute_net_distance,
    estimate_typical_distance,
    find_shift,
)
from monitor.stats.slices.sums import BaselineSums

_EPOCH = date(1970, 1, 1)
# Below these, a slice could carry the whole drop and go unnoticed.
_MIN_CONCLUSIVE_CLASS_COUNT, _MIN_CONCLUSIVE_Z_SCORE = 50, 3.0


class Outcome(StrEnum):
    SLICE = "slice"
    EVERYWHERE = "everywhere"
    NO_DROP = "no_drop"
    TOO_LITTLE_DATA = "too_little_data"
    # Neither the baseline's rows nor its sums can be compared with the window.
    NO_BASELINE = "no_baseline"
    # A timeout or an error.
    FAILED = "failed"
    # The model has no column to search.
    NOT_SEARCHED = "not_searched"


@dataclass(frozen=True)
class SliceAnalysis:
    """A window and a baseline on the same bins. Each result is computed on first use."""

    window: Sample
    # One sample with all columns, or one per column if only the baseline's sums are left.
    baselines: Sequence[Sample]
    bins: Sequence[ColumnBins]
    features: Sequence[str]
    # Of the baseline's sums, by column. None if the baseline's rows are there.
    typical_distances: Mapping[str, float] | None = None
    # If the samples are those of one segment: the window's and the baseline's other rows.
    outside: Sequence[SliceRows] = ()

    @classmethod
    def from_rows(
        cls, window: SliceRows, baseline: SliceRows | BaselineSums | None, options: ModelOptions
    ) -> Self:
        distances = None
        if isinstance(baseline, SliceRows):
            bins = fit_bins(baseline, options, window)
            baselines = [baseline.build_sample(bins)]
        elif not baseline:
            bins, baselines = [], []
        else:
            bins, baselines, dtypes = [], [], window.columns.schema
            for index, item in enumerate(baseline.bins):
                if dtypes.get(item.column) == (pl.Float64 if item.is_numeric else pl.String):
                    bins.append(item.add_categories(window.columns[item.column]))
                    baselines.append(baseline.build_sample(index, bins[-1]))
            distances = {
                item.column: distance
                for item, distance in zip(baseline.bins, baseline.typical_distances, strict=True)
            }
        if baselines and baselines[0].estimate_auc():
            window = window.impute_negatives(baselines[0])
        return cls(window.build_sample(bins), baselines, bins, options.features, distances)

    @property
    def has_baseline_rows(self) -> bool:
        return self.typical_distances is None

    @cached_property
    def overall(self) -> AucChange | None:
        """None unless both sides have both classes."""
        return compare_aucs(self.window, self.baselines[0]) if self.baselines else None

    @cached_property
    def slices(self) -> list[Slice]:
        if not self.overall:
            return []
        return find_slices(self.window, self.baselines, self.bins, self.overall)

    @property
    def outcome(self) -> Outcome:
        if self.slices:
            return Outcome.SLICE
        if not self.baselines:
            return Outcome.NO_BASELINE
        if not (overall := self.overall):
            return Outcome.TOO_LITTLE_DATA
        class_count = min(overall.current.min_class_count, overall.baseline.min_class_count)
        if class_count < _MIN_CONCLUSIVE_CLASS_COUNT:
            return Outcome.TOO_LITTLE_DATA
        if not overall.is_drop:
            return Outcome.NO_DROP
        is_clear = overall.z_score >= _MIN_CONCLUSIVE_Z_SCORE
        return Outcome.EVERYWHERE if is_clear else Outcome.TOO_LITTLE_DATA

    @cached_property
    def shifts(self) -> list[FeatureShift]:
        """The features that moved inside the first slice alone, and then those of all rows."""
        if not self.overall:
            return []
        shifts = self.find_slice_shifts()
        day_count, named = len(np.unique(self.window.days)), {m.condition.column for m in shifts}
        for bins in self.bins:
            if bins.column in self.features and bins.column not in named:
                baseline = self._get_baseline(bins.column)
                if self.typical_distances is None:
                    typical_distance = estimate_typical_distance(baseline, bins, day_count)
                else:
                    typical_distance = self.typical_distances[bins.column]
                if shift := find_shift(self.window, baseline, bins, typical_distance, False):
                    shifts.append(shift)
        return sorted(shifts, key=lambda shift: (not shift.is_in_slice, -shift.distance))

    @cached_property
    def association_losses(self) -> list[AssociationLoss]:
        """The unmoved features that no longer predict the label in the first slice, or anywhere."""
        if not self.has_baseline_rows or self.outcome not in (Outcome.SLICE, Outcome.EVERYWHERE):
            return []
        window, baseline = self._select_first_slice(is_inside=True)
        moved = {shift.condition.column for shift in self.shifts}
        losses = (
            find_association_loss(window, baseline, bins)
            for bins in self._list_free_features()
            if bins.column not in moved
        )
        return sorted(filter(None, losses), key=lambda loss: loss.auc - loss.baseline_auc)

    def compute_top_score(self) -> float:
        """Return the search's highest score, which is far cheaper than `slices` for sums."""
        ranked = rank_candidates(self.window, self.baselines, self.bins) if self.overall else []
        return ranked[0][0].score if ranked else 0.0

    def estimate_onset(self, history: SliceRows, item: Slice | None) -> date | None:
        """Return the first day of `history` on which `item`, or else all rows, ranked worse."""
        baseline_auc = self.overall.baseline.auc if self.overall else None
        if item:
            history = history.select_rows(history.match_conditions(item.conditions))
            baseline_auc = item.baseline_auc
            # Its own AUC says nothing about a slice whose scores have only shifted.
            if not item.has_own_drop:
                return None
        if baseline_auc is None:
            return None
        day = estimate_onset(history.build_sample(), baseline_auc)
        return None if day is None else _EPOCH + timedelta(days=day)

    def _get_baseline(self, column: str) -> Sample:
        return next(sample for sample in self.baselines if column in sample.bins)

    def _select_first_slice(self, is_inside: bool) -> list[Sample]:
        """Return the window's and the baseline's rows inside or outside it, or the segment."""
        samples = [self.window, self.baselines[0]]
        if not self.slices:
            return samples if is_inside else [rows.build_sample(self.bins) for rows in self.outside]
        selection = self.slices[0].selection
        return [rows.select_rows(match_rows(rows, selection) == is_inside) for rows in samples]

    def _list_free_features(self) -> list[ColumnBins]:
        """Return the bins of the features that do not define the first slice."""
        fixed = self.slices[0].selection if self.slices else {}
        return [b for b in self.bins if b.column in self.features and b.column not in fixed]

    def find_slice_shifts(self) -> list[FeatureShift]:
        """Compare the first slice, or else the segment, with the rows outside it."""
        if not self.has_baseline_rows or not (self.slices or self.outside):
            return []
        window, baseline = self._select_first_slice(is_inside=True)
        others, other_baseline = self._select_first_slice(is_inside=False)
        shifts = (
            find_shift(
                window, baseline, bins, compute_net_distance(others, other_baseline, bins), True
            )
            for bins in self._list_free_features()
        )
        return sorted(filter(None, shifts), key=lambda shift: -shift.distance)


def list_searched_classes(options: ModelOptions) -> list[str | None]:
    return list(options.columns.classes) or [None]


def has_searchable_columns(options: ModelOptions) -> bool:
    return bool(options.features or options.segment_columns)
