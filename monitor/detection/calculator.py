"""Computes a model's metrics from grouped scores, and identifies each row by its series."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from monitor.config.options import BLEND_NAME, ModelOptions
from monitor.detection.columns import MetricColumnCodec
from monitor.segments import Series, compute_series_id
from monitor.stats.catalog import MetricOptions, format_fpr
from monitor.stats.compute import compute_metrics
from monitor.stats.grouped_scores import (
    MAX_SCORE,
    GroupedScores,
    build_empty_groups,
    get_score_column,
    get_segment_column,
)

# What a baseline stores of each of its days.
DAILY_COLUMNS = (
    "day", "series_id", "n_pos", "n_neg", "n_unlabelled", "n_invalid",
    "positive_unit_count", "negative_unit_count", "estimates", "fpr_at_high_tpr",
)  # fmt: skip


def build_metric_options(options: ModelOptions) -> MetricOptions:
    """Translate a model's settings into the options of `stats`, which numbers its columns."""
    columns = options.segment_columns
    return MetricOptions(
        dimensions=tuple(tuple(map(columns.index, dimension)) for dimension in options.dimensions),
        classes=tuple(options.columns.classes),
        challengers=options.columns.challengers + ((BLEND_NAME,) if options.blend_at_fpr else ()),
        higher_is_positive=options.higher_is_positive,
        fprs=options.reported_fprs,
        partial_auc_fpr=options.partial_auc_fpr,
        mean_tpr_range=options.tpr_change_range,
        threshold=options.threshold,
    )


class MetricCalculator:
    """Returns metrics frames keyed by `day` and `series_id`.

    `check_cancelled` is called between batches, and may raise to stop the work.
    """

    def __init__(
        self, options: ModelOptions, check_cancelled: Callable[[], None] = lambda: None
    ) -> None:
        self.options, self.codec = options, MetricColumnCodec(options)
        self._check_cancelled = check_cancelled
        self._metric_options = build_metric_options(options)
        self._dimensions = options.dimensions
        # By id, overall and every series of the frames returned so far.
        self.series: dict[int, Series] = {}
        self._register_series(0, (), None)

    @cached_property
    def empty_metrics(self) -> pl.DataFrame:
        """A frame without rows, in the schema that the options give."""
        options = self.options
        groups = build_empty_groups(
            len(options.segment_columns),
            len(options.columns.scores),
            decision_count=(len(options.columns.classes) or 1) if options.columns.threshold else 0,
        )
        return self.compute_metrics(GroupedScores.from_frame(groups))

    def partition_groups(self, groups: GroupedScores) -> GroupedScores:
        return groups.partition(self._metric_options.dimensions)

    def compute_metrics(
        self, groups: GroupedScores, baseline_metrics: pl.DataFrame | None = None
    ) -> pl.DataFrame:
        """Return all metrics. `baseline_metrics` sets the blend's weights, which default to 1."""
        if self.options.blend_at_fpr:
            groups = _add_blend(
                self.partition_groups(groups), self._get_blend_weights(baseline_metrics)
            )
        return self._identify_series(
            compute_metrics(groups, self._metric_options, self._check_cancelled)
        )

    def compute_baseline_metrics(self, groups: GroupedScores) -> pl.DataFrame:
        """Return all metrics. A blend takes a second pass, with weights from the first."""
        metrics = self.compute_metrics(groups)
        return self.compute_metrics(groups, metrics) if self.options.blend_at_fpr else metrics

    def compute_daily_estimates(self, groups: GroupedScores) -> pl.DataFrame:
        """Return only DAILY_COLUMNS, which skips curves, calibration, TPRs and challengers."""
        metric_options = replace(self._metric_options.drop_optional_metrics(), fprs=())
        metrics = compute_metrics(groups, metric_options, self._check_cancelled)
        return self._identify_series(metrics).select(DAILY_COLUMNS)

    def _get_blend_weights(self, baseline_metrics: pl.DataFrame | None) -> list[float]:
        """Return each score's overall baseline TPR at `blend_at_fpr`, or equal weights."""
        columns, fpr = self.options.columns, self.options.blend_at_fpr
        equal_weights = [1.0] * len(columns.scores)
        if not fpr or baseline_metrics is None or not baseline_metrics["overall"].any():
            return equal_weights
        champion = baseline_metrics.filter("overall").row(0, named=True)
        scorers = [champion, *(champion["challengers"][name] for name in columns.challengers)]
        weights = [scorer["tpr_at_fpr"][format_fpr(fpr)] for scorer in scorers]
        return weights if None not in weights and any(weights) else equal_weights

    def _identify_series(self, metrics: pl.DataFrame) -> pl.DataFrame:
        """Replace the numbered dimension and segment columns with series ids and dimension keys."""
        value_columns = list(map(get_segment_column, range(len(self.options.segment_columns))))
        keys = metrics.select("dimension", "class", *value_columns).unique()
        series_ids = [
            self._register_series(dimension, values, class_name)
            for dimension, class_name, *values in keys.iter_rows()
        ]
        identified = keys.with_columns(pl.Series("series_id", series_ids, pl.Int64))
        metrics = metrics.join(identified, keys.columns, nulls_equal=True)
        return metrics.drop(value_columns).with_columns(
            overall=pl.col("dimension") == 0,
            dimension=pl.Series(self.options.dimension_keys).gather(metrics["dimension"]),
        )

    def _register_series(
        self, dimension: int, values: Sequence[str | None], class_name: str | None
    ) -> int:
        names, indices = self._dimensions[dimension], self._metric_options.dimensions[dimension]
        segment = {name: values[index] for name, index in zip(names, indices, strict=True)}
        series_id = compute_series_id(self.options.name, segment, class_name)
        self.series[series_id] = Series(series_id, self.options.name, segment, class_name)
        return series_id


def _add_blend(groups: GroupedScores, weights: Sequence[float]) -> GroupedScores:
    """Return `groups` with the weighted mean of its score columns as one more score column."""
    first, *others = (
        groups.columns[get_score_column(index)] * (weight / sum(weights))
        for index, weight in enumerate(weights)
    )
    # Rounding can carry a mean of infinite scores beyond MAX_SCORE.
    with np.errstate(over="ignore"):
        blend = np.clip(sum(others, first), -MAX_SCORE, MAX_SCORE)
    return groups.with_column(get_score_column(len(weights)), blend)
