"""Converts the source reader's feature rows to the input of the slice search."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from monitor.config.options import ModelOptions
from monitor.segments import Segment
from monitor.stats.arrays import Mask, divide_or_zero
from monitor.stats.bins import list_bin_names
from monitor.stats.grouped_scores import (
    UNLABELLED,
    get_feature_column,
    get_score_column,
    get_segment_column,
)
from monitor.stats.slices.bins import ColumnBins, Condition
from monitor.stats.slices.samples import Sample

# Labelled rows whose share of positives exceeds the baseline's by this factor in odds are
# positives that were reported ahead of the negatives.
_MAX_ODDS_RATIO = 5
_PERCENTILE_BIN_COUNT = 50


@dataclass(frozen=True)
class SliceRows:
    """The valid rows of one segment, with one class as the positive one."""

    # `label` (1, 0 or null), `score` (higher is positive), `weight` and `day`.
    predictions: pl.DataFrame
    # The features and segment columns under their own names, as Float64 or String.
    columns: pl.DataFrame

    @classmethod
    def from_feature_rows(
        cls, rows: pl.DataFrame, options: ModelOptions, class_name: str | None, segment: Segment
    ) -> Self:
        """`rows` has the columns of `SourceReader.read_feature_rows`."""
        outcome, weight = pl.col("outcome"), pl.col("weight") if "weight" in rows else pl.lit(1.0)
        segment_names = {n: get_segment_column(i) for i, n in enumerate(options.segment_columns)}
        rows = rows.filter(
            outcome >= UNLABELLED,
            weight > 0,
            *(pl.col(segment_names[name]).eq_missing(value) for name, value in segment.items()),
        )
        class_index = options.class_labels.index(class_name) if class_name else 1
        score = pl.col(get_score_column(class_index if class_name else 0))
        predictions = rows.select(
            "day",
            label=pl.when(outcome != UNLABELLED).then((outcome == class_index).cast(pl.Int8)),
            score=score if options.higher_is_positive else -score,
            weight=weight / pl.col("sampling_rate"),
        )
        columns = {
            name: _convert_segment_values(rows[alias], options.segment_bins.get(name))
            for name, alias in segment_names.items()
        }
        columns |= {name: rows[get_feature_column(i)] for i, name in enumerate(options.features)}
        return cls(predictions, pl.DataFrame(columns))

    def select_rows(self, mask: pl.Series | Mask) -> Self:
        columns = self.columns.filter(mask) if self.columns.width else self.columns
        return type(self)(self.predictions.filter(mask), columns)

    def match_conditions(self, conditions: Iterable[Condition]) -> Mask:
        mask = np.ones(len(self.predictions), bool)
        for condition in conditions:
            mask &= condition.match_values(self.columns[condition.column]).to_numpy()
        return mask

    def build_sample(self, bins: Sequence[ColumnBins] = ()) -> Sample:
        """Return the labelled rows."""
        labels = self.predictions["label"]
        rows = self.select_rows(labels.is_not_null()) if labels.has_nulls() else self
        return Sample.from_rows(rows.predictions, rows.columns, bins)

    def impute_negatives(self, baseline: Sample) -> Self:
        """Return these rows, with the unlabelled ones as negatives if only positives are reported.

        Each is weighted by its chance of being negative, at the baseline's rate of positives for
        the percentile of its score.
        """
        labels, weights = self.predictions["label"], self.predictions["weight"].to_numpy()
        positive_weight, negative_weight = (
            weights @ (labels == label).fill_null(False).to_numpy() for label in (1, 0)
        )
        negative_share, positive_share = np.bincount(baseline.labels, baseline.weights, 2)
        max_odds = _MAX_ODDS_RATIO * positive_share / negative_share
        if not labels.has_nulls() or positive_weight <= max_odds * negative_weight:
            return self
        prevalence = positive_share / (positive_share + negative_share)
        reported_share = min(positive_weight / weights.sum() / prevalence, 1)
        # A baseline of sums has few distinct percentiles, so the rates are interpolated.
        percentiles = baseline.compute_percentiles()
        indices = (percentiles * _PERCENTILE_BIN_COUNT).astype(int)
        totals = np.bincount(indices, baseline.weights)
        centers, rates = (
            divide_or_zero(np.bincount(indices, baseline.weights * values), totals)[totals > 0]
            for values in (percentiles, baseline.labels)
        )
        ranks = self.predictions["score"].rank().to_numpy()
        rate = np.minimum(np.interp((ranks - 0.5) / len(ranks), centers, rates), 0.999)
        factors = np.where(labels.is_null(), (1 - rate) / (1 - rate * reported_share), 1)
        predictions = self.predictions.with_columns(labels.fill_null(0), weight=weights * factors)
        return replace(self, predictions=predictions)


def fit_bins(rows: SliceRows, options: ModelOptions, window: SliceRows | None) -> list[ColumnBins]:
    """Return the bins of each column of the baseline's `rows`. `window` adds its own values."""
    bins = []
    for values in rows.columns:
        name = values.name
        if name not in options.features and (edges := options.segment_bins.get(name)):
            bins.append(ColumnBins(name, is_numeric=True, edges=edges))
        elif not window:
            bins.append(ColumnBins.fit(values))
        elif values.dtype == window.columns[name].dtype:
            bins.append(ColumnBins.fit(pl.concat([values, window.columns[name]])))
    return bins


def convert_segment_to_conditions(options: ModelOptions, segment: Segment) -> list[Condition]:
    conditions = []
    for column, value in segment.items():
        edges = options.segment_bins.get(column, ())
        if edges and value in (names := list_bin_names(edges)):
            bins = ColumnBins(column, is_numeric=True, edges=edges)
            conditions.append(bins.build_condition([names.index(value) + 1]))
        else:
            conditions.append(Condition(column, (value,)))
    return conditions


def _convert_segment_values(values: pl.Series, edges: Sequence[float] | None) -> pl.Series:
    """Return the lower edge of each value's bin, if the column has bins."""
    if not edges:
        return values.cast(pl.String)
    lower_edges = [-np.inf, *edges]
    return values.replace_strict(list_bin_names(edges), lower_edges, return_dtype=pl.Float64)
