"""Runs the early tests on synthetic logs in memory, without a database or the alert engine."""

from datetime import date

import numpy as np
import polars as pl

from monitor.config.calendar import DAY
from monitor.config.options import ModelOptions
from monitor.detection.baseline import build_baseline, fit_baseline
from monitor.detection.calculator import MetricCalculator
from monitor.detection.early.alerts import update_early_alerts
from monitor.detection.early.label_histograms import RETAINED_DAY_COUNT, LabelHistograms
from monitor.detection.early.run import EarlyRun
from monitor.detection.early.vintage_history import build_vintage_history
from monitor.segments import compute_series_id
from monitor.stats.balanced_bins import assign_score_bins, estimate_balanced_edges
from monitor.stats.grouped_scores import GroupedScores
from monitor.stats.grouping import group_scores
from tests.support.late_labels import generate_rows

# The day that follows the baseline.
DAY_ZERO = date(2025, 1, 1)


def get_day(index):
    return DAY_ZERO + index * DAY


class EarlySimulation:
    """`logs` has a LateLabelLog, or a list of them, for each day from the baseline's first on.

    With `first_run`, there are no label times, and daily runs start after that day.
    """

    def __init__(
        self, logs, random, starts_as_zero=True, baseline_days=28, first_run=None, **settings
    ):
        defaults = {"name": "fraud", "labels": {"delay": "60d"}}
        options = ModelOptions.model_validate(defaults | settings)
        rows = generate_rows(logs, get_day(-baseline_days), random)
        rows = rows.with_columns(day=pl.col("ts").dt.date())
        self._calculator = MetricCalculator(options)
        self._baseline = _fit_baseline(self._calculator, rows, baseline_days)
        groups = _group_labels(options, rows, starts_as_zero)
        days = rows["day"].unique()
        histograms = LabelHistograms().add_read(options, groups, date(2100, 1, 1), days.min())
        vintages = histograms.vintages
        if first_run is not None:
            is_read = pl.col("day") + pl.duration(days="age") >= get_day(first_run)
            vintages = vintages.filter(is_read | (pl.col("age") == pl.col("age").max()))
        self._history = build_vintage_history(vintages, self._baseline, set(days))
        self._delay_days = options.labels.delay.days
        self._alerts = {}

    @property
    def alerts(self):
        return list(self._alerts.values())

    def run_after_day(self, index):
        """Apply the early tests, and return the open alerts."""
        day, first_incomplete = get_day(index), index - self._delay_days + 1
        incomplete_days = [get_day(other) for other in range(first_incomplete, index + 1)]
        history = self._history.select_range(get_day(first_incomplete - RETAINED_DAY_COUNT), day)
        run = EarlyRun(
            history, self._baseline, self._calculator.series, day, incomplete_days, self.alerts
        )
        self._alerts.update((alert.id, alert) for alert in update_early_alerts(run))
        return [alert for alert in self.alerts if not alert.closed]

    def find_first_alert(self, days, kind="auc"):
        """Run after each of `days` until an alert of `kind` is open, and return that day."""
        for index in days:
            if any(alert.kind == kind for alert in self.run_after_day(index)):
                return index
        return None


def _fit_baseline(calculator, rows, day_count):
    days = [get_day(index) for index in range(-day_count, 0)]
    segments = {"segment_0": "country"} if calculator.options.segments else {}
    rows = rows.filter(pl.col("day") < DAY_ZERO).select("day", "label", score_0="score", **segments)
    groups = GroupedScores.from_frame(group_scores(rows, ("0", "1")))
    return build_baseline(calculator, fit_baseline(calculator, [groups], days), days, DAY_ZERO)


def _group_labels(options, rows, starts_as_zero):
    """Return what `read_label_groups` gives once all labels are in."""
    scores, is_positive = rows["score"].to_numpy(), pl.col("label") == 1
    edges = estimate_balanced_edges(scores[:50_000], higher_is_positive=True)
    rows = rows.with_columns(
        bin=assign_score_bins(scores, edges, higher_is_positive=True),
        is_positive=is_positive,
        label_day=pl.when(is_positive | (not starts_as_zero)).then(pl.col("label_time").dt.date()),
    )
    segments = [{}, *({"country": name} for name in rows["country"].unique() if options.segments)]
    groups = pl.concat(
        (rows.filter(**segment) if segment else rows)
        .group_by("day", "bin", "is_positive", "label_day")
        .agg(rows=pl.len().cast(pl.Int64))
        .with_columns(
            series_id=np.int64(compute_series_id(options.name, segment)), is_overall=not segment
        )
        for segment in segments
    )
    return groups.with_columns(weight=pl.col("rows") * 1.0, squared_weight=pl.col("rows") * 1.0)
