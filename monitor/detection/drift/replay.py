"""Detects drift in a log that is in memory, as the pipeline does with a source and a store."""

from collections.abc import Sequence
from datetime import date

import polars as pl

from monitor.config.calendar import list_days
from monitor.config.options import ModelOptions
from monitor.detection.drift.detector import DriftDetector
from monitor.detection.drift.metrics import pool_histograms
from monitor.detection.drift.monitors import Stream, StreamMonitor
from monitor.detection.drift.reference import (
    MAX_FEATURE_FIT_ROWS,
    MAX_SCORE_FIT_ROWS,
    TABLE_DAY,
    Reference,
    fit_feature_reference,
    fit_score_bins,
    select_fit_days,
)
from monitor.detection.drift.summaries import Summaries
from monitor.detection.drift.summarizer import Summarizer
from monitor.detection.types import Alert, AlertKind
from monitor.stats.grouped_scores import GroupedScores


def build_monitors(
    options: ModelOptions,
    groups: pl.DataFrame,
    feature_rows: pl.DataFrame,
    baseline_days: Sequence[date],
) -> list[StreamMonitor]:
    """`groups` and `feature_rows` include the baseline's, whose day is null if it is a table."""
    summarizer = Summarizer(options)
    first, last = (baseline_days[0], baseline_days[-1]) if baseline_days else (TABLE_DAY, TABLE_DAY)

    def select_fit_rows(frame: pl.DataFrame, counts: pl.Expr, max_rows: int) -> pl.DataFrame:
        day = pl.col("day").fill_null(TABLE_DAY)
        by_day = frame.filter(day.is_between(first, last)).group_by(day).agg(counts).sort("day")
        return frame.filter(day.is_in(select_fit_days(by_day.rows(), max_rows)))

    def create_monitor(
        kind: AlertKind, reference: Reference, summaries: Summaries
    ) -> StreamMonitor:
        parts = [part for _, part in summaries.split_days(list_days(first, last))]
        stream = Stream(kind, None, reference, pool_histograms(parts))
        return StreamMonitor(options, stream, summaries, summarizer.series)

    bins = fit_score_bins(options, select_fit_rows(groups, pl.sum("rows"), MAX_SCORE_FIT_ROWS))
    volume, scores = summarizer.summarize_groups(GroupedScores.from_frame(groups), bins)
    monitors = [
        create_monitor(AlertKind.VOLUME, Reference(first, last), volume),
        create_monitor(AlertKind.SCORE_DRIFT, Reference(first, last, bins), scores),
    ]
    if options.features:
        fit_rows = select_fit_rows(feature_rows, pl.len(), MAX_FEATURE_FIT_ROWS)
        reference = fit_feature_reference(options, fit_rows, first, last)
        features = summarizer.summarize_features(feature_rows, reference)
        monitors.append(create_monitor(AlertKind.FEATURE_DRIFT, reference, features))
    return monitors


def detect_drift_alerts(
    options: ModelOptions, monitors: Sequence[StreamMonitor], first_day: date, last_day: date
) -> list[Alert]:
    detector = DriftDetector(options)
    for day in list_days(first_day, last_day):
        detector.evaluate_day(day, monitors)
    return detector.list_alerts()
