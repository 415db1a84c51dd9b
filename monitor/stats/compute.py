"""Entry point: grouped scores in, a frame of metrics per day, segment and class out."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from threading import Lock
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from monitor.stats.arrays import Integers, MetricArrays, compute_offsets, concatenate_metrics
from monitor.stats.batch import Batch
from monitor.stats.catalog import MetricOptions
from monitor.stats.curves import TRIPLE_TYPE
from monitor.stats.grouped_scores import (
    DUPLICATE,
    INVALID,
    UNLABELLED,
    GroupedScores,
    get_segment_column,
    select_dimension_groups,
)

COUNT_COLUMNS = ("n_pos", "n_neg", "n_unlabelled", "n_invalid")
# Duplicates are not among a day's rows.
ALL_COUNT_COLUMNS = (*COUNT_COLUMNS, "n_duplicates")

# Only a batch of a single group may have more items.
_MAX_BATCH_ITEMS = 1_000_000
_MAX_BATCH_GROUPS = 1000
# Smaller groups spend their time in the interpreter, where threads only contend for the GIL.
_MIN_THREADED_GROUP_ITEMS = 2000
# Each thread holds a copy of its batch, so larger batches run one at a time.
_MAX_CONCURRENT_BATCH_ITEMS = 8_000_000
_MAX_THREADS = 4


def compute_metrics(
    scores: GroupedScores,
    options: MetricOptions,
    check_cancelled: Callable[[], None] = lambda: None,
) -> pl.DataFrame:
    """Return metrics keyed by `day`, `dimension` (its index), the segment columns and `class`.

    A segment column outside the row's dimension is null, and so is an undefined metric.
    `check_cancelled` is called between batches, and may raise to stop the work.
    """
    scores = scores.partition(options.dimensions).index_entities()
    metrics = _compute_series(scores, options, check_cancelled)
    metrics = metrics.with_columns(cs.starts_with("segment_").cast(pl.String))
    if options.with_curve_and_calibration:
        metrics = _nullify_invalid_calibration(metrics).with_columns(
            # Exact unless the curve is downsampled, which one with few scores never is.
            distinct_scores=pl.col("curve").bin.size() // (3 * TRIPLE_TYPE.itemsize) - 1
        )
    return _append_class_averages(metrics) if options.classes else metrics


def _compute_series(
    scores: GroupedScores, options: MetricOptions, check_cancelled: Callable[[], None]
) -> pl.DataFrame:
    groups = _group_by_segment(scores, options)
    indices = groups["score_group"].explode(empty_as_null=False).to_numpy().astype(np.int64)
    offsets = compute_offsets(groups["score_group"].list.len().to_numpy())
    outcomes = scores.score_groups["outcome"].to_numpy()[indices]
    row_counts = scores.score_groups["rows"].to_numpy()[indices]
    item_counts = np.diff(compute_offsets(scores.item_counts[indices])[offsets])
    # Without groups, one empty group provides the columns and their types.
    batch_offsets = list(_split_into_batches(offsets, item_counts)) or [np.zeros(2, np.int64)]
    max_concurrent_items = _MAX_CONCURRENT_BATCH_ITEMS // len(scores.columns)
    large_batch_lock = Lock()

    def compute_batch(bounds: Integers, class_index: int | None) -> MetricArrays:
        span = slice(bounds[0], bounds[-1])
        batch = Batch(scores, options, indices[span], outcomes[span], bounds - bounds[0])
        is_large = scores.item_counts[indices[span]].sum() > max_concurrent_items
        with large_batch_lock if is_large else nullcontext():
            check_cancelled()
            return batch.compute_metrics(class_index)

    class_frames = []
    with ThreadPoolExecutor(_choose_thread_count(item_counts)) as executor:
        for class_index, name in enumerate(options.classes) if options.classes else [(None, None)]:
            is_positive = outcomes == (1 if class_index is None else class_index)
            is_negative = ~is_positive & (outcomes >= 0)
            masks = (
                is_positive,
                is_negative,
                *(outcomes == outcome for outcome in (UNLABELLED, INVALID, DUPLICATE)),
            )
            counts = {
                column: np.diff(compute_offsets(row_counts * mask)[offsets])
                for column, mask in zip(ALL_COUNT_COLUMNS, masks, strict=True)
            }
            batches = executor.map(compute_batch, batch_offsets, [class_index] * len(batch_offsets))
            class_frames.append(
                groups.drop("score_group")
                .with_columns(pl.Series("class", [name] * len(groups), pl.String))
                .hstack(_build_frame(counts | concatenate_metrics(list(batches)), len(groups)))
            )
    return pl.concat(class_frames)


def compute_label_coverage[T: (float, pl.Expr)](labelled_count: T, unlabelled_count: T) -> T:
    """Return the share of valid rows that have a label, as a number or a polars expression."""
    return labelled_count / (labelled_count + unlabelled_count)


def _group_by_segment(scores: GroupedScores, options: MetricOptions) -> pl.DataFrame:
    """Return a row per day and segment, with the indices of its score groups in `score_group`."""
    score_groups = scores.score_groups.with_row_index("score_group")
    key_columns = score_groups.select(
        "day",
        cs.starts_with("segment_"),
        pl.concat_list("score_group"),
        dimension=pl.lit(0, pl.Int32),
    ).clear()
    dimension_frames = [
        select_dimension_groups(score_groups, index)
        .group_by("day", *map(get_segment_column, dimension))
        .agg("score_group")
        .with_columns(dimension=pl.lit(index, pl.Int32))
        for index, dimension in enumerate(options.dimensions)
    ]
    return pl.concat([key_columns, *dimension_frames], how="diagonal", rechunk=True)


def _split_into_batches(offsets: Integers, item_counts: Integers) -> Iterator[Integers]:
    """Yield the part of the groups' `offsets` that delimits each batch."""
    item_offsets, start = compute_offsets(item_counts), 0
    while start < len(item_counts):
        limit = int(item_offsets.searchsorted(item_offsets[start] + _MAX_BATCH_ITEMS, "right")) - 1
        stop = min(max(limit, start + 1), start + _MAX_BATCH_GROUPS)
        yield offsets[start : stop + 1]
        start = stop


def _choose_thread_count(item_counts: Integers) -> int:
    if item_counts.sum() <= _MIN_THREADED_GROUP_ITEMS * len(item_counts):
        return 1
    return min(os.process_cpu_count() or 1, _MAX_THREADS)


def _build_frame(metrics: MetricArrays, row_count: int) -> pl.DataFrame:
    return pl.DataFrame([_build_column(*column, row_count) for column in metrics.items()])


def _build_column(name: str, values: Any, row_count: int) -> pl.Series:
    if isinstance(values, dict):
        if not values:
            return pl.Series(name, [None] * row_count)
        return _build_frame(values, row_count).to_struct(name)
    if values.dtype == object:
        return pl.Series(name, values[:row_count].tolist(), pl.Binary)
    return pl.Series(name, values[:row_count], nan_to_null=True)


def _nullify_invalid_calibration(metrics: pl.DataFrame) -> pl.DataFrame:
    """One score outside [0, 1] shows that none of that day's scores is a probability."""
    has_labels = pl.col("n_pos") + pl.col("n_neg") > 0
    is_valid = pl.col("in_unit_interval").all().over("day") & has_labels
    return metrics.with_columns(
        pl.when(is_valid).then(name).alias(name) for name in ("calibration", "reliability")
    ).drop("in_unit_interval")


def _append_class_averages(metrics: pl.DataFrame) -> pl.DataFrame:
    """Add a row per day and segment with a null class, and all labelled rows in `n_pos`."""
    auc, weight = pl.col("auc"), pl.col("positive_weight_sum")
    averages = metrics.group_by("day", "dimension", cs.starts_with("segment_")).agg(
        pl.sum("n_pos"),
        pl.first("n_unlabelled", "n_invalid", "n_duplicates"),
        *(
            pl.when(pl.col(name).null_count() == 0).then(pl.mean(name))
            for name in ("auc", "auc_one_vs_one")
        ),
        n_neg=pl.lit(0, pl.Int64),
        # An absent class has zero weight, so this average stays defined without it.
        auc_weighted=pl.when(auc.count() > 0).then((auc * weight).sum() / weight.sum()),
    )
    return pl.concat([metrics, averages], how="diagonal")
