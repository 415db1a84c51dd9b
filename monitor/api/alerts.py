"""Runs the daemon's alert rules over a prediction log in memory."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, date, datetime, time
from itertools import batched
from typing import Unpack

import polars as pl

from monitor.api.baselines import fit_testable_baseline
from monitor.api.features import read_groups_and_features, unify_feature_types
from monitor.api.options import FeatureOptions, check_now, format_argument, parse_options
from monitor.api.results import build_alert_frame
from monitor.api.tables import Table
from monitor.config.calendar import (
    DAY,
    get_last_due_day,
    get_last_ended_day,
    get_last_final_day,
    list_days,
)
from monitor.config.types import parse_day
from monitor.detection import engine
from monitor.detection.baseline import build_baseline
from monitor.detection.calculator import MetricCalculator
from monitor.detection.causes.segments import add_root_causes, is_overall_auc_alert
from monitor.detection.comparison import compare_to_baseline
from monitor.detection.day_metrics import IS_EARLY, DayMetrics, split_by_day
from monitor.detection.drift.incidents import link_incidents
from monitor.detection.drift.replay import build_monitors, detect_drift_alerts
from monitor.detection.reconciliation import reconcile_alerts
from monitor.detection.segment_baselines import SegmentBaselineCollector
from monitor.detection.types import Alert
from monitor.stats.curves import RocCurve
from monitor.stats.grouped_scores import GroupedScores

# Bounds the memory that results and their curves take at one time.
_RESULT_BATCH_SIZE = 30_000


def detect_alerts(
    data: Table,
    baseline: tuple[date | str, date | str] | Table,
    *,
    now: datetime | None = None,
    **options: Unpack[FeatureOptions],
) -> pl.DataFrame:
    """Return the alerts that the daemon would have raised on `data`, oldest first.

    Args:
        data: The prediction log, with a `time` column.
        baseline: Its first and last baseline day, both included, or a table such as a holdout set.
        now: The time of the daemon's run, with a time zone. Every day that has ended by then
            is evaluated. The default is the current time, but no day after the end of `data`.
        options: See `FeatureOptions`.

    Returns:
        A row per alert, with the fields of `rocwatch alerts --all`. `closed` is null if it is open.
    """
    model = parse_options(options)
    check_now(now)
    baseline_days = _parse_baseline_days(baseline) if isinstance(baseline, tuple | list) else []
    groups, feature_rows = read_groups_and_features(data, "data", model, by_day=True)
    first, last = groups.select(first=pl.min("day"), last=pl.max("day")).row(0)
    coverage = f"data covers {first} to {last}"
    if isinstance(baseline, tuple | list):
        baseline_groups = _filter_days(groups, baseline_days[0], baseline_days[-1])
        if baseline_groups.is_empty():
            raise ValueError(f"{format_argument('baseline', baseline)} has no rows: {coverage}.")
        first = baseline_days[-1] + DAY
    else:
        baseline_groups, baseline_rows = read_groups_and_features(baseline, "baseline", model)
        feature_rows = pl.concat(unify_feature_types([baseline_rows, feature_rows]))
    run_time = now or datetime.now(UTC)
    last_ended = get_last_ended_day(model, run_time)
    last = last_ended if now else min(last, last_ended)
    if last < first:
        raise ValueError(
            f"No day follows the baseline: monitoring starts on {first}, {coverage}, "
            f"and days have ended up to {last_ended}. Check baseline and now."
        )
    replay = _LogReplay(MetricCalculator(model), groups, baseline_groups, baseline_days, first)
    alerts = replay.detect_alerts(last, run_time)
    if baseline_days:
        groups = _filter_days(groups, baseline_days[0], last)
    else:
        groups = pl.concat([baseline_groups, groups])
    monitors = build_monitors(model, groups, unify_feature_types([feature_rows])[0], baseline_days)
    alerts += detect_drift_alerts(model, monitors, first, last)
    moved = link_incidents(alerts, model.labels.delay)
    return build_alert_frame({alert.id: alert for alert in (*alerts, *moved)}.values())


class _LogReplay:
    """Does in memory what the pipeline does with a source and a store."""

    def __init__(
        self,
        calculator: MetricCalculator,
        groups: pl.DataFrame,
        baseline_groups: pl.DataFrame,
        baseline_days: list[date],
        first_monitored_day: date,
    ) -> None:
        self._calculator, self._groups = calculator, groups
        self._baseline, self._baseline_metrics = fit_testable_baseline(
            calculator, baseline_groups, baseline_days, first_monitored_day
        )

    def detect_alerts(self, last_day: date, now: datetime) -> list[Alert]:
        # Iterating adds the baselines of new segments, which the engine needs from the start.
        days = list(self._iterate_day_metrics(last_day, now))
        alerts = engine.detect_alerts(days, self._baseline, self._calculator.series)
        alerts = [
            self._explain_alert(alert) if is_overall_auc_alert(alert) else alert for alert in alerts
        ]
        return reconcile_alerts([], alerts, last_day, review_alert=lambda _: None)

    def _iterate_day_metrics(self, last_day: date, now: datetime) -> Iterator[DayMetrics]:
        baseline, options = self._baseline, self._calculator.options
        last_final_day = get_last_final_day(options, now)
        is_early = (pl.col("day") > get_last_due_day(options, now)).alias(IS_EARLY)
        collector = SegmentBaselineCollector(self._calculator.series)
        days = list_days(baseline.first_monitored_day, last_day)
        batch_size = max(1, _RESULT_BATCH_SIZE // len(baseline.pooled))
        for batch in batched(days, batch_size, strict=False):
            metrics = self._compute_metrics(batch[0], batch[-1])
            compared = compare_to_baseline(metrics, list(batch), baseline).with_columns(is_early)
            if added := collector.collect_baselines(baseline, compared, last_final_day):
                self._baseline_metrics = self._baseline_metrics.add_segment_baselines(added)
                self._baseline = baseline = build_baseline(
                    self._calculator, self._baseline_metrics, baseline.days, days[0]
                )
                compared = compare_to_baseline(metrics, list(batch), baseline)
                compared = compared.with_columns(is_early)
            yield from split_by_day(compared, baseline.codec, last_final_day)

    def _compute_metrics(self, first: date, last: date) -> pl.DataFrame:
        groups = GroupedScores.from_frame(_filter_days(self._groups, first, last))
        return self._calculator.compute_metrics(groups, self._baseline.pooled)

    def _explain_alert(self, alert: Alert) -> Alert:
        # Recomputing the alert's few days takes less memory than keeping every day's curves.
        metrics_by_range: dict[tuple[date, date], pl.DataFrame] = {}

        def load_curves(
            series_ids: Collection[int], first: date, last: date
        ) -> tuple[dict[int, list[RocCurve]], dict[int, RocCurve]]:
            if (first, last) not in metrics_by_range:
                start = max(first, self._baseline.first_monitored_day)
                metrics_by_range[first, last] = self._compute_metrics(start, last).sort("day")
            baseline_curves = _unpack_curves(self._baseline_metrics.pooled, series_ids)
            return (
                _unpack_curves(metrics_by_range[first, last], series_ids),
                {series_id: curve for series_id, (curve,) in baseline_curves.items()},
            )

        series = list(self._calculator.series.values())
        return add_root_causes(alert, self._baseline, series, load_curves)


def _parse_baseline_days(baseline: Collection[object]) -> list[date]:
    """Return every day from the first of two days to the second."""
    argument = format_argument("baseline", baseline)
    if len(baseline) != 2:
        raise ValueError(f"Invalid {argument}: must be (start, end).")
    try:
        # A Timestamp at midnight is how pandas holds a day.
        start, end = (
            parse_day(day.date() if isinstance(day, datetime) and day.time() == time() else day)
            for day in baseline
        )
    except ValueError as error:
        raise ValueError(f"Invalid {argument}: each of start and end {error}.") from None
    if end < start:
        raise ValueError(f"Invalid {argument}: end is before start.")
    return list_days(start, end)


def _filter_days(groups: pl.DataFrame, first: date, last: date) -> pl.DataFrame:
    return groups.filter(pl.col("day").is_between(first, last))


def _unpack_curves(metrics: pl.DataFrame, series_ids: Collection[int]) -> dict[int, list[RocCurve]]:
    rows = metrics.select("series_id", "curve").filter(pl.col("series_id").is_in(list(series_ids)))
    curves = defaultdict(list)
    for series_id, packed in rows.drop_nulls().sort("series_id", maintain_order=True).iter_rows():
        curves[series_id].append(RocCurve.from_bytes(packed))
    return dict(curves)
