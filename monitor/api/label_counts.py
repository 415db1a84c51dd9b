"""Counts the labels of score groups by day, series and score bin, and by their age."""

from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np
import polars as pl

from monitor.api.options import LibraryOptions
from monitor.api.predictions import read_predictions
from monitor.api.tables import Table, read_columns
from monitor.api.times import convert_to_days
from monitor.config.options import ModelOptions
from monitor.detection.early.estimates import COUNT_COLUMNS, LabelledShares, compute_labelled_share
from monitor.segments import compute_series_id
from monitor.stats.arrays import Floats, Integers
from monitor.stats.balanced_bins import BIN_COUNT, assign_score_bins
from monitor.stats.grouped_scores import (
    UNLABELLED,
    GroupedScores,
    get_score_column,
    get_segment_column,
)
from monitor.stats.grouping import group_scores


def count_labels(
    groups: pl.DataFrame, edges_by_class: Sequence[Floats], options: ModelOptions
) -> pl.DataFrame:
    """Return the counts frame of the valid rows in `groups`, a frame of score groups."""
    scores = GroupedScores.from_frame(groups.filter(pl.col("outcome") >= UNLABELLED))
    keys = scores.score_groups
    group_index = np.repeat(np.arange(len(keys)), scores.item_counts)
    outcomes = keys["outcome"].to_numpy()
    frames = []
    for index, class_name in enumerate(options.columns.classes or [None]):
        is_positive = outcomes == (1 if class_name is None else index)
        labels = np.select([outcomes == UNLABELLED, is_positive], [0, 1], 2)[group_index]
        values = scores.columns[get_score_column(index)]
        bins = assign_score_bins(values, edges_by_class[index], options.higher_is_positive)
        for dimension in options.dimensions:
            series_ids = _identify_series(keys, dimension, class_name, options)
            group_keys = keys.select("day", series_id=series_ids)
            frames.append(
                _sum_bins(group_keys, group_index, bins, labels, scores.columns.get("weight"))
            )
    return pl.concat(frames)


def _sum_bins(
    group_keys: pl.DataFrame,
    group_index: Integers,
    bins: Integers,
    labels: Integers,
    weights: Floats | None,
) -> pl.DataFrame:
    """The arrays have an item per row. A label is 0 if unknown, 1 if positive and 2 if negative."""
    keys = group_keys.unique().with_row_index()
    key_index = group_keys.join(
        keys, group_keys.columns, "left", nulls_equal=True, maintain_order="left"
    )["index"]
    cells = key_index.cast(pl.Int64).to_numpy()[group_index] * BIN_COUNT + bins
    is_used = np.zeros(len(keys) * BIN_COUNT, bool)
    is_used[cells] = True
    used_cells, indices = np.flatnonzero(is_used), (is_used.cumsum() - 1)[cells] * 3 + labels
    columns = []
    for values in (None, weights):
        sums = np.bincount(indices, values, 3 * len(used_cells)).reshape(-1, 3).astype(np.float64)
        columns += [sums.sum(1), sums[:, 1], sums[:, 2]]
    return keys[used_cells // BIN_COUNT].select(
        *group_keys.columns,
        pl.Series("bin", used_cells % BIN_COUNT),
        *(pl.Series(*column) for column in zip(COUNT_COLUMNS, columns, strict=True)),
    )


def read_label_days(
    table: Table, parameter: str, label_time: str, options: LibraryOptions
) -> pl.Series:
    times = read_columns(table, parameter, {label_time: "label_time"})[label_time]
    columns = options.columns.model_copy(update={"time": label_time})
    return convert_to_days(times, options.model_copy(update={"columns": columns}))


def estimate_labelled_shares(
    baseline: Table,
    label_time: str,
    ages: Mapping[date, int],
    edges_by_class: Sequence[Floats],
    options: LibraryOptions,
) -> LabelledShares:
    """Return the share of its labels that `baseline` had at each of `ages`."""
    options = options.model_copy(update={"segments": ()})
    label_days = read_label_days(baseline, "baseline", label_time, options)
    rows = read_predictions(baseline, "baseline", options, by_day=True).drop("id", strict=False)
    # The label's age takes the place of the day, so that rows are grouped and counted by it.
    rows = rows.with_columns(day=(label_days - rows["day"]).dt.total_days().cast(pl.Date))
    groups = group_scores(
        rows, options.class_labels, len(edges_by_class), options.labels.pending_values
    )
    counts = count_labels(groups, edges_by_class, options).with_columns(
        age=pl.col("day").cast(pl.Int32)
    )
    if not counts["age"].count():
        raise ValueError(f"label_time={label_time!r} is missing in every row of baseline.")
    return {
        (series_id, day): compute_labelled_share(final.filter(pl.col("age") <= age), final)
        for (series_id,), final in counts.partition_by("series_id", as_dict=True).items()
        for day, age in ages.items()
    }


def _identify_series(
    groups: pl.DataFrame, dimension: Sequence[str], class_name: str | None, options: ModelOptions
) -> pl.Series:
    """Return the id of the series in `dimension` that each of `groups` belongs to."""
    columns = [get_segment_column(options.segment_columns.index(name)) for name in dimension]
    if not columns:
        overall_id = compute_series_id(options.name, {}, class_name)
        return pl.repeat(overall_id, len(groups), dtype=pl.Int64, eager=True)
    groups = groups.select(columns).cast(pl.String)
    segments = groups.unique()
    series_ids = [
        compute_series_id(options.name, dict(zip(dimension, values, strict=True)), class_name)
        for values in segments.iter_rows()
    ]
    segments = segments.with_columns(pl.Series("series_id", series_ids, pl.Int64))
    joined = groups.join(segments, columns, "left", nulls_equal=True, maintain_order="left")
    return joined["series_id"]
