"""Compares the scores and features of a table with those of a baseline."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Unpack

import numpy as np
import polars as pl

from monitor.api.features import read_groups_and_features, unify_feature_types
from monitor.api.options import LibraryOptions, Options, parse_options
from monitor.api.results import label_series
from monitor.api.tables import Table
from monitor.detection.drift.metrics import pool_histograms
from monitor.detection.drift.monitors import Stream
from monitor.detection.drift.reference import (
    MAX_FEATURE_FIT_ROWS,
    TABLE_DAY,
    Reference,
    fit_feature_bins,
    fit_score_bins,
)
from monitor.detection.drift.results import compute_reported_metrics
from monitor.detection.drift.summaries import STATISTIC_COUNT, Summaries
from monitor.detection.drift.summarizer import Summarizer
from monitor.detection.types import AlertKind
from monitor.stats.grouped_scores import GroupedScores, get_feature_column
from monitor.stats.histograms import Bins, compute_js_distance


def compute_drift(
    data: Table, baseline: Table, features: Sequence[str] = (), **options: Unpack[Options]
) -> pl.DataFrame:
    """Return how far the score and each of `features` have moved from `baseline`.

    It needs no labels or times, and so decides nothing: `detect_alerts` tests days against their
    history.

    Args:
        data: A row per prediction, with a `score` column and the features.
        baseline: A table with the same columns, which sets the bins.
        features: The columns to compare, besides the score.
        options: See `Options`.

    Returns:
        For overall, first, and for each segment: a row for the score, whose `feature` is null,
        and then one per feature. `score_psi` repeats the score's `psi` on the rows of its series.
    """
    model = parse_options({**options, "features": features})
    groups, rows = read_groups_and_features(data, "data", model, has_labels=False)
    baseline_groups, baseline_rows = read_groups_and_features(
        baseline, "baseline", model, has_labels=False
    )
    summarizer, bins = Summarizer(model), fit_score_bins(model, baseline_groups)
    scores = [
        summarizer.summarize_groups(GroupedScores.from_frame(part), bins)[1]
        for part in (groups, baseline_groups)
    ]
    streams = [(AlertKind.SCORE_DRIFT, Reference(TABLE_DAY, TABLE_DAY, bins), scores)]
    if model.features:
        frames = unify_feature_types([rows, baseline_rows])
        columns = [frames[1][get_feature_column(index)] for index in range(len(model.features))]
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            reference = Reference(TABLE_DAY, TABLE_DAY, tuple(pool.map(_fit_bins, columns)))
            summaries_by_table = [
                summarizer.summarize_features(f, reference, 1, pool.map) for f in frames
            ]
        streams.append((AlertKind.FEATURE_DRIFT, reference, summaries_by_table))
    parts = [
        frame
        for kind, reference, summaries in streams
        for frame in _compare_variables(model, Stream(kind, None, reference), *summaries)
    ]
    frame = label_series(pl.concat(parts).fill_nan(None), summarizer.series)
    is_score = pl.col("feature").is_null()
    largest_psi = pl.col("psi").filter(is_score).max().over("series_id")
    return frame.select(
        "dimension",
        "segment",
        pl.exclude("dimension", "segment", "is_segment", "series_id"),
        score_psi=pl.when(is_score).then("psi").otherwise(largest_psi),
    )


def _compare_variables(
    options: LibraryOptions, stream: Stream, summaries: Summaries, baseline_summaries: Summaries
) -> Iterator[pl.DataFrame]:
    """Yield a row per series for each score or feature of `stream`."""
    pooled, series_ids = pool_histograms([baseline_summaries]), summaries.series_ids
    assert pooled
    baseline_row_counts = np.nan_to_num(pooled.select_series(pooled.row_counts, series_ids))
    for index, topic in enumerate(stream.list_topics(options)):
        counts = summaries.tables[index][:, STATISTIC_COUNT:]
        baseline_counts = pooled.select_series(pooled.counts[index], series_ids)
        yield pl.DataFrame({"series_id": series_ids}).with_columns(
            pl.lit(topic.class_name, pl.String).alias("class"),
            kind=pl.lit(str(stream.kind)),
            feature=pl.lit(topic.feature, pl.String),
            row_count=summaries.row_counts,
            baseline_row_count=baseline_row_counts.astype(np.int64),
            js_distance=compute_js_distance(counts, baseline_counts),
            **compute_reported_metrics(summaries, index, stream.reference.bins[index], pooled),
        )


def _fit_bins(column: pl.Series) -> Bins:
    """Deciles come from a sample. Categories need every row, or rare ones would count as unseen."""
    is_sampled = column.dtype != pl.String and len(column) > 2 * MAX_FEATURE_FIT_ROWS
    return fit_feature_bins(
        column.sample(MAX_FEATURE_FIT_ROWS, with_replacement=True, seed=0) if is_sampled else column
    )
