"""Passes a baseline on to the next model version, and tests a new baseline against an old one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from monitor.detection.baseline import Baseline, BaselineMetrics
from monitor.detection.columns import AlertMetric
from monitor.detection.window_test import HISTORY_DAYS
from monitor.segments import Series, compute_series_id

# Flat columns that depend on the scale of the scores, which differs between versions.
_SCALE_DEPENDENT_PREFIXES = (
    "at_threshold", "threshold_at_fpr", "youden", "calibration", "reliability",
    f"estimates\x1f{AlertMetric.TPR}", f"estimates\x1f{AlertMetric.SPECIFICITY}",
)  # fmt: skip


@dataclass(frozen=True)
class Regression:
    """The series in which a new baseline is most clearly worse than the previous one."""

    series_id: int
    metric: AlertMetric
    previous_value: float
    value: float
    p_adjusted: float


def map_series(series: Iterable[Series], model_key: str) -> dict[int, Series]:
    """Return, by the id of each of `series`, the same segment and class under `model_key`."""
    return {
        member.id: Series(
            compute_series_id(model_key, member.segment, member.class_name),
            model_key,
            member.segment,
            member.class_name,
        )
        for member in series
    }


def replace_series_ids(frame: pl.DataFrame, mapping: Mapping[int, Series]) -> pl.DataFrame:
    new_ids = {series_id: member.id for series_id, member in mapping.items()}
    return frame.with_columns(pl.col("series_id").replace_strict(new_ids, return_dtype=pl.Int64))


def inherit_metrics(metrics: BaselineMetrics, mapping: Mapping[int, Series]) -> BaselineMetrics:
    """Return the metrics that depend only on the ranking of scores, under the successor's ids."""
    pooled, daily = (
        replace_series_ids(frame, mapping).drop(
            name for name in frame.columns if name.startswith(_SCALE_DEPENDENT_PREFIXES)
        )
        for frame in (metrics.pooled, metrics.daily)
    )
    return BaselineMetrics(pooled.sort("series_id"), daily.sort("day", "series_id"))


def find_regression(previous: Baseline, new: Baseline) -> Regression | None:
    """Apply the window test of `previous` to the days of `new`, on AUC and partial AUC."""
    metrics = AlertMetric.AUC, AlertMetric.PARTIAL_AUC
    indices = new.find_indices(previous.series_ids)
    histories = {}
    for metric in metrics:
        history = new.histories[metric][:, indices]
        history.value[:, indices < 0] = np.nan
        # The test needs a value on the last day, so each series' days with values go last.
        order = np.argsort(np.isfinite(history.value), axis=0, kind="stable")
        histories[metric] = history[order, np.arange(len(indices))][-HISTORY_DAYS:]
    regressions = []
    for metric, result in previous.window_test.test_last_day(histories).items():
        significant = result.p_adjusted < previous.limits.get_values("alpha", previous.series_ids)
        min_drops = previous.limits.get_values("min_drop", previous.series_ids)
        for index in np.flatnonzero(significant & (result.value < result.baseline_value)):
            mean = new.window_test.fits[metric].sums.mean[indices[index]]
            # A few bad days do not make a baseline worse: the fit leaves them out.
            if result.baseline_value[index] - mean >= min_drops[index]:
                regressions.append(
                    Regression(
                        int(previous.series_ids[index]),
                        metric,
                        float(result.baseline_value[index]),
                        float(mean),
                        float(result.p_adjusted[index]),
                    )
                )
    return min(
        regressions,
        key=lambda item: (item.series_id != previous.overall_id, item.metric, item.p_adjusted),
        default=None,
    )
