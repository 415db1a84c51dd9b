"""Reduces score groups and feature rows to summaries.

Each item is binned and summed once, in its group. The series then add up their groups.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from monitor.config.options import ModelOptions
from monitor.detection.calculator import build_metric_options
from monitor.detection.drift.reference import (
    MIN_ROWS,
    TABLE_DAY,
    Reference,
    find_feature_bins,
    flatten_lists,
)
from monitor.detection.drift.summaries import (
    STATISTIC_COUNT,
    Statistic,
    Summaries,
    convert_to_ordinals,
)
from monitor.segments import Dimension, Series, compute_series_id
from monitor.stats.arrays import (
    Floats,
    Integers,
    compute_offsets,
    reduce_groups,
)
from monitor.stats.dependence import compute_correlations, sum_dependence_terms
from monitor.stats.grouped_scores import (
    DUPLICATE,
    UNLABELLED,
    GroupedScores,
    get_decision_column,
    get_feature_column,
    get_score_column,
    get_segment_column,
    select_dimension_groups,
)
from monitor.stats.grouping import is_valid_weight
from monitor.stats.histograms import BinIndices, Bins, NumericBins, count_bins, sum_moments
from monitor.stats.partitions import needs_partitions, plan_partitions
from monitor.stats.sorted_scores import SampleWeights

# Like the built-in `map`, or that of a thread pool.
Mapper = Callable[[Callable[[int], Any], Iterable[int]], Iterable[Any]]


@dataclass(frozen=True)
class _Grouping:
    """Items in an order in which each group is contiguous, and the cells that the groups are in.

    A cell is a day of a series.
    """

    item_order: Integers | slice
    offsets: Integers
    # The groups of each cell, concatenated, and where each cell's start.
    members: Integers
    starts: Integers
    days: Integers
    series_ids: Integers

    def reduce_cells(self, values: Floats, operation: np.ufunc = np.add) -> Floats:
        members = values[self.members]
        return operation.reduceat(members, self.starts) if len(members) else members

    def count_rows(self, row_counts: NDArray[Any]) -> Integers:
        return self.reduce_cells(row_counts).astype(np.int64)

    def sort_items(self, values: Floats | None) -> Floats | None:
        return None if values is None else values[self.item_order]


class Summarizer:
    def __init__(self, options: ModelOptions) -> None:
        self._options, self._dimensions = options, build_metric_options(options).dimensions
        # By id, overall and every series of the summaries returned so far.
        self.series: dict[int, Series] = {}
        self._ids: dict[Dimension, dict[tuple[str | None, ...], int]] = {}
        self._overall_id = self._list_series_ids((), [()])[0]

    def summarize_groups(
        self, scores: GroupedScores, bins: Sequence[Bins] = ()
    ) -> tuple[Summaries, Summaries]:
        """Return the volume of `scores`, and the scores of their valid rows in `bins`."""
        scores = scores.partition(self._dimensions)
        scores = scores.filter_groups(scores.score_groups["outcome"] != DUPLICATE)
        groups, is_valid = scores.score_groups, scores.score_groups["outcome"] >= UNLABELLED
        valid, row_counts = scores.filter_groups(is_valid), groups["rows"].to_numpy()
        valid_counts = row_counts * is_valid.to_numpy()
        offsets = compute_offsets(scores.item_counts * is_valid.to_numpy())
        grouping = self._build_grouping(groups, offsets, range(len(self._dimensions)))
        sample = SampleWeights(offsets, valid.columns.get("weight"), valid.columns.get("count"))
        weights, squares = sample.item_weights, grouping.reduce_cells(sample.total_squared_weight)
        tables = []
        for index, score_bins in enumerate(bins):
            assert isinstance(score_bins, NumericBins)
            values = valid.columns[get_score_column(index)]
            indices = score_bins.find_bins(values)
            table = _build_table(grouping, score_bins, indices, values, weights, squares)
            if (decisions := self._find_decisions(valid, index)) is not None:
                counts = grouping.reduce_cells(count_bins(decisions, 3, weights, offsets))
                negatives, positives, _ = counts.T
                shares = _divide(positives, positives + negatives)
                table[:, Statistic.PREDICTED_POSITIVE_SHARE] = shares
            tables.append(table)
        keys = grouping.days, grouping.series_ids
        return (
            Summaries(*keys, grouping.count_rows(row_counts)),
            Summaries(*keys, grouping.count_rows(valid_counts), tuple(tables)),
        )

    def summarize_features(
        self,
        rows: pl.DataFrame,
        reference: Reference,
        min_rows: int = MIN_ROWS,
        mapper: Mapper = map,
    ) -> Summaries:
        """Return the features of overall, and of each segment with at least `min_rows` rows."""
        weights = None
        if "weight" in rows:
            weight = pl.when(is_valid_weight(pl.col("weight"))).then("weight").otherwise(0.0)
            weights = rows.select(weight).to_series().to_numpy()
        parts = [
            _summarize_features(rows, reference, grouping, weights, mapper)
            for grouping in self._group_rows(rows)
        ]
        summaries = _merge_parts(parts)
        is_kept = (summaries.row_counts >= min_rows) | (summaries.series_ids == self._overall_id)
        return summaries.select_rows(np.flatnonzero(is_kept))

    def _find_decisions(self, scores: GroupedScores, index: int) -> BinIndices | None:
        """Return 1 for each item that is predicted positive, 0 if negative, and 2 if undecided."""
        if (column := get_decision_column(index)) in scores.score_groups:
            decisions = scores.score_groups[column].cast(pl.UInt8).fill_null(2)
            return decisions.to_numpy().repeat(scores.item_counts)
        if (threshold := self._options.threshold) is None:
            return None
        values = scores.columns[get_score_column(index)]
        is_positive = (
            values >= threshold if self._options.higher_is_positive else values <= threshold
        )
        return np.asarray(is_positive).view(np.uint8)

    def _group_rows(self, rows: pl.DataFrame) -> Iterator[_Grouping]:
        """Yield groupings of single `rows` that together have each dimension once."""
        keys = rows.select("day", cs.starts_with("segment_"))
        groups = _group_indices(keys, keys.columns)
        parts = [(groups, list(range(len(self._dimensions))))]
        if needs_partitions(len(groups), len(self._dimensions), len(rows)):
            names = [list(map(get_segment_column, dimension)) for dimension in self._dimensions]
            parts = [
                (_group_indices(keys, ["day", *columns]), indices)
                for columns, indices in plan_partitions(keys, names, len(rows))
            ]
        for groups, indices in parts:
            offsets = compute_offsets(groups["index"].list.len().to_numpy())
            order = flatten_lists(groups["index"]).astype(np.int64) if len(groups) > 1 else None
            yield self._build_grouping(groups.drop("index"), offsets, indices, order)

    def _build_grouping(
        self,
        groups: pl.DataFrame,
        offsets: Integers,
        dimension_indices: Iterable[int],
        item_order: Integers | None = None,
    ) -> _Grouping:
        groups = groups.with_row_index()
        cells = [self._find_series_ids(groups, index) for index in dimension_indices]
        members, series_ids = map(np.concatenate, zip(*cells, strict=True))
        days = convert_to_ordinals(groups["day"].fill_null(TABLE_DAY))[members]
        by_cell = np.lexsort((series_ids, days))
        days, series_ids = days[by_cell], series_ids[by_cell]
        starts = np.flatnonzero(np.diff(days, prepend=-1) | np.diff(series_ids, prepend=-1))
        return _Grouping(
            slice(None) if item_order is None else item_order,
            offsets,
            members[by_cell],
            starts,
            days[starts],
            series_ids[starts],
        )

    def _find_series_ids(
        self, groups: pl.DataFrame, dimension_index: int
    ) -> tuple[Integers, Integers]:
        """Return the `index` of each group that counts in a dimension, and its series there."""
        groups = select_dimension_groups(groups, dimension_index)
        if not (columns := list(map(get_segment_column, self._dimensions[dimension_index]))):
            return groups["index"].to_numpy(), np.full(len(groups), self._overall_id)
        segments = groups.group_by(columns, maintain_order=True).agg("index")
        dimension = self._options.dimensions[dimension_index]
        series_ids = np.array(
            self._list_series_ids(dimension, segments.select(columns).rows()), np.int64
        )
        return flatten_lists(segments["index"]), series_ids.repeat(segments["index"].list.len())

    def _list_series_ids(
        self, dimension: Dimension, rows: Sequence[tuple[str | None, ...]]
    ) -> list[int]:
        """Return the id of each row of segment values, and add the new ones to `series`."""
        ids, name = self._ids.setdefault(dimension, {}), self._options.base_name
        for values in filterfalse(ids.__contains__, rows):
            segment = dict(zip(dimension, values, strict=True))
            series_id = ids[values] = compute_series_id(name, segment)
            self.series[series_id] = Series(series_id, name, segment, None)
        return list(map(ids.__getitem__, rows))


def _group_indices(frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    return (
        frame.select(columns).with_row_index().group_by(columns, maintain_order=True).agg("index")
    )


def _merge_parts(parts: Sequence[Summaries]) -> Summaries:
    if len(parts) == 1:
        return parts[0]
    summaries = Summaries.concatenate(parts)
    return summaries.select_rows(np.lexsort((summaries.series_ids, summaries.days)))


def _summarize_features(
    rows: pl.DataFrame,
    reference: Reference,
    grouping: _Grouping,
    weights: Floats | None,
    mapper: Mapper,
) -> Summaries:
    weights, offsets = grouping.sort_items(weights), grouping.offsets
    row_counts = grouping.reduce_cells(np.diff(offsets).astype(float))
    squares = (
        row_counts if weights is None else grouping.reduce_cells(reduce_groups(weights**2, offsets))
    )

    def summarize_feature(index: int) -> tuple[Floats, BinIndices]:
        bins = reference.bins[index]
        indices, values = find_feature_bins(bins, rows[get_feature_column(index)])
        return _build_table(grouping, bins, indices, values, weights, squares), indices

    tables, bin_indices = zip(*mapper(summarize_feature, range(len(reference.bins))), strict=True)
    if model := reference.dependence:
        count = model.coefficients.shape[1]
        sorted_indices = [indices[grouping.item_order] for indices in bin_indices[:count]]
        bin_counts = [bins.bin_count for bins in reference.bins[:count]]
        sums = sum_dependence_terms(model, sorted_indices, bin_counts, offsets)
        for table, terms in zip(tables, sums, strict=False):
            table[:, Statistic.DEPENDENCE] = compute_correlations(grouping.reduce_cells(terms))
    return Summaries(grouping.days, grouping.series_ids, row_counts.astype(np.int64), tables)


def _build_table(
    grouping: _Grouping,
    bins: Bins,
    bin_indices: BinIndices,
    values: Floats | None,
    sorted_weights: Floats | None,
    squared_weights: Floats,
) -> Floats:
    """`bin_indices` and `values` are in the input's order. `squared_weights` is per cell."""
    order, offsets = grouping.item_order, grouping.offsets
    counts = grouping.reduce_cells(
        count_bins(bin_indices[order], bins.bin_count, sorted_weights, offsets)
    )
    table = np.hstack([np.full((len(counts), STATISTIC_COUNT), np.nan), counts])
    weight = counts[:, :-1].sum(axis=1)
    size = _divide((weight + counts[:, -1]) ** 2, squared_weights)
    table[:, Statistic.SAMPLE_SIZE] = np.nan_to_num(size)
    if isinstance(bins, NumericBins) and values is not None:
        sums, extremes = sum_moments(values[order], bins, sorted_weights, offsets)
        mean, shifted_mean, mean_square = _divide(grouping.reduce_cells(sums), weight[:, None]).T
        table[:, Statistic.MEAN] = mean
        table[:, Statistic.WINSORIZED_MEAN] = shifted_mean + bins.winsor_bounds[0]
        table[:, Statistic.WINSORIZED_SD] = np.sqrt(np.maximum(mean_square - shifted_mean**2, 0))
        value_range = grouping.reduce_cells(extremes, np.maximum).sum(axis=1)
        table[:, Statistic.RANGE] = np.where(weight > 0, value_range, np.nan)
    return table


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > 0, denominator, np.nan)
