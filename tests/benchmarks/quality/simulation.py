"""Runs the product from score groups to a pager's messages, one day at a time and without I/O."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import polars as pl

from monitor.config.calendar import list_days
from monitor.config.options import ModelOptions
from monitor.detection.baseline import build_baseline, fit_baseline
from monitor.detection.calculator import MetricCalculator
from monitor.detection.causes.segments import add_root_causes
from monitor.detection.comparison import compare_to_baseline
from monitor.detection.day_metrics import split_by_day
from monitor.detection.engine import AlertEngine
from monitor.detection.reconciliation import reconcile_alerts
from monitor.detection.types import Alert, Severity
from monitor.stats.curves import RocCurve
from monitor.stats.grouped_scores import GroupedScores
from tests.benchmarks.quality.fleet import BASELINE_DAYS, LEVELS
from tests.benchmarks.quality.pager import Pager

# The first monitored day.
DAY_ZERO = date(2026, 1, 1)


def get_day_index(day):
    return day and (day - DAY_ZERO).days


def build_groups(positives, negatives, first_day=-BASELINE_DAYS):
    """Return the score groups of (day, segment, score level) counts. Segments are named 0, 1..."""
    counts = np.stack([negatives, positives])
    outcome, day, segment, level = np.nonzero(counts)
    items = pl.DataFrame(
        {
            "day": np.datetime64(DAY_ZERO) + (day + first_day).astype("timedelta64[D]"),
            "segment_0": segment,
            "outcome": outcome.astype(np.int16),
            "score_0": LEVELS[level],
            "count": counts[counts > 0].astype(float),
        }
    )
    groups = items.group_by("day", "segment_0", "outcome", maintain_order=True).agg(
        "score_0", "count", rows=pl.col("count").sum().cast(pl.Int64)
    )
    return groups.with_columns(pl.col("segment_0").cast(pl.String))


@dataclass(frozen=True)
class Outcome:
    # The last state of every alert, in order of opening.
    alerts: list[Alert]
    # The day index and incident id of each message that triggers the pager.
    pages: list[tuple[int, str]]

    @property
    def critical_alerts(self):
        return [alert for alert in self.alerts if alert.severity is Severity.CRITICAL]

    @property
    def critical_incidents(self):
        return {alert.incident for alert in self.critical_alerts}


class Simulation:
    """A model whose baseline is the days of `groups` before DAY_ZERO, or those as one table."""

    def __init__(self, groups, is_table=False, **options):
        self._calculator = calculator = MetricCalculator(ModelOptions(name="model", **options))
        if not options.get("segments"):
            groups = groups.drop("segment_0", strict=False)
        self._groups = groups
        before = groups.filter(pl.col("day") < DAY_ZERO)
        days = [] if is_table else list_days(before["day"].min(), DAY_ZERO - timedelta(days=1))
        if is_table:
            before = before.with_columns(day=pl.lit(None, pl.Date))
        self._baseline_metrics = fit_baseline(calculator, [GroupedScores.from_frame(before)], days)
        self.baseline = build_baseline(calculator, self._baseline_metrics, days, DAY_ZERO)
        self.series = calculator.series

    @cached_property
    def _metrics(self):
        monitored = self._groups.filter(pl.col("day") >= DAY_ZERO)
        return self._calculator.compute_metrics(GroupedScores.from_frame(monitored))

    @cached_property
    def days(self):
        days = list_days(DAY_ZERO, self._groups["day"].max())
        compared = compare_to_baseline(self._metrics, days, self.baseline)
        return list(split_by_day(compared, self.baseline.codec, date.max))

    def run_days(self, should_stop=lambda changed_alerts: False):
        """Do a run after each day, as the daemon does, with a dictionary as the store."""
        days, engine, pager = self.days, AlertEngine(self.baseline, self.series), Pager()
        alerts, open_alerts, pages = {}, [], []
        for index, day in enumerate(days):
            engine.load_checkpoint(engine.tracker.state, open_alerts)
            engine.evaluate_day(day)
            changed_alerts = reconcile_alerts(
                open_alerts, engine.collect_alerts(), day.day, engine.review_alert
            )
            current = {alert.id: alert for alert in [*open_alerts, *changed_alerts]}
            alerts |= current
            notifiable = [alerts[id_] for id_ in sorted(current.keys() | pager.logged_ids)]
            pages += [(index, incident) for incident in pager.notify(notifiable)]
            open_alerts = [alert for alert in current.values() if not alert.closed]
            if should_stop(changed_alerts):
                break
        return Outcome(list(alerts.values()), pages)

    def find_causes(self, alert):
        """Return the names of the segments that an overall `auc` alert names as its causes."""

        def load_curves(series_ids, first, last):
            is_selected = pl.col("series_id").is_in(list(series_ids))
            days = self._metrics.filter(is_selected, pl.col("day").is_between(first, last))
            curves = days.drop_nulls("curve").group_by("series_id").agg("curve")
            pooled = self._baseline_metrics.pooled.filter(is_selected).select("series_id", "curve")
            return (
                {id_: list(map(RocCurve.from_bytes, packed)) for id_, packed in curves.iter_rows()},
                {
                    id_: RocCurve.from_bytes(packed)
                    for id_, packed in pooled.drop_nulls().iter_rows()
                },
            )

        explained = add_root_causes(alert, self.baseline, self.series.values(), load_curves)
        return [self.series[series_id].name for series_id in explained.details.causes]
