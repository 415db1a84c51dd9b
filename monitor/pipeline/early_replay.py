"""Replays a backtest's labels in the order of `columns.label_time`.

The alert engine has already seen every day once, with its final labels. Its changes move to the
run at which those labels were in, and the early tests run on each morning in between.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import accumulate

import numpy as np
import polars as pl
import structlog

from monitor.config.calendar import DAY, get_last_ended_day, list_days
from monitor.detection.baseline import Baseline
from monitor.detection.early.alerts import map_to_early_incidents, update_early_alerts
from monitor.detection.early.label_histograms import RETAINED_DAY_COUNT, LabelHistograms
from monitor.detection.early.run import EarlyRun
from monitor.detection.early.vintage_history import VintageHistory
from monitor.detection.reconciliation import reconcile_alerts
from monitor.detection.types import Alert, CloseReason, Severity
from monitor.pipeline.baselines import load_baseline
from monitor.pipeline.context import RunContext
from monitor.pipeline.early_labels import load_series, load_vintage_history
from monitor.pipeline.label_histograms import find_days_with_rows, read_label_histograms
from monitor.pipeline.periods import load_sequence
from monitor.pipeline.versions import has_stopped, iterate_version_contexts
from monitor.segments import Series
from monitor.store.label_histograms import save_label_histograms
from monitor.store.versions import ModelVersion, list_versions

log = structlog.get_logger()

# The share of its labels at which a due day is complete. NULL labels keep a day waiting up to the
# first. Labels that start as 0 cannot, so the second only applies if `labels.delay` is too short.
_MIN_LABEL_SHARE, _MIN_POSITIVE_SHARE = 0.95, 0.75


@dataclass(frozen=True)
class _Period:
    """One baseline of one model key, and the days after which a run would have used it."""

    baseline: Baseline
    history: VintageHistory
    series: Mapping[int, Series]
    first_day: date
    # Its open alerts are retired on this day.
    end_day: date


class EarlyReplay:
    """Merges the alerts of the early tests with those of the other stages, one run at a time.

    A run is named by the last day that has ended before it.
    """

    def __init__(self, context: RunContext, delay: timedelta) -> None:
        """`delay` is `labels.delay` in whole runs."""
        self._context, self._today = context, get_last_ended_day(context.model, context.now)
        self._delay = delay
        self._periods: list[_Period] = []
        # By day, the first run at which it was complete.
        self._completion_days: dict[date, date] = {}
        self._alerts: dict[str, Alert] = {}
        self._early_ids = set[str]()
        # The engine's alerts that continue early ones, and the incident that each of theirs joins.
        self._continued_ids = set[str]()
        self._incident_ids: dict[str, str] = {}
        if not context.model.columns.version:
            self._add_periods(context, date.max)
        versions = context.lease.read(list_versions, context.model.name)
        for version, version_context in iterate_version_contexts(context, versions, versions):
            self._add_periods(version_context, find_stop_day(version, versions))
        # The engine has seen the days in order, so none is complete before an earlier one.
        days = sorted(self._completion_days)
        runs = accumulate(map(self._completion_days.__getitem__, days), max)
        self._completion_days = dict(zip(days, runs, strict=True))

    def get_completion_day(self, day: date) -> date:
        """Return the first run at which `day` and all earlier days were complete."""
        earlier = (run for other, run in self._completion_days.items() if other <= day)
        return max(day + self._delay, *earlier, date.min)

    def merge_changes(
        self, changes: Mapping[date, Sequence[Alert]]
    ) -> Iterator[tuple[date, list[Alert]]]:
        """Yield each run and its changed alerts, given the `changes` of the other stages by run."""
        runs = [*changes, *(min(run, self._today) for run in self._completion_days.values())]
        runs += self._completion_days
        days = list_days(min(runs), max(runs)) if runs else []
        for index, day in enumerate(days):
            self._context.report_progress("labels", index, len(days))
            before = dict(self._alerts)
            # An incident is mapped by the alert that continues an early one, so that goes first.
            for alert in sorted(changes.get(day, ()), key=lambda a: not self._find_early_alert(a)):
                self._apply_change(alert, day)
            self._join_early_incidents({id_ for id_, old in before.items() if old.critical_since})
            for period in self._periods:
                if period.first_day <= day <= min(period.end_day, self._today):
                    self._run_early_tests(period, day)
            yield day, [alert for alert in self._alerts.values() if before.get(alert.id) != alert]

    def list_alerts(self, stored_alerts: Sequence[Alert]) -> list[Alert]:
        """Return every alert, given the final ones of the other stages."""
        alerts = {
            alert.id: self._map_incident(alert)
            for alert in stored_alerts
            if alert.id in self._alerts and alert.id not in self._early_ids
        }
        known_ids = self._alerts.keys() | self._continued_ids
        unseen = (a for a in stored_alerts if a.id not in known_ids)
        merged = [*(self._alerts | alerts).values(), *unseen]
        return sorted(merged, key=lambda alert: (alert.opened, alert.id))

    def _add_periods(self, context: RunContext, stop_day: date) -> None:
        baselines = [load_baseline(context, record) for record in load_sequence(context)]
        if not baselines:
            return
        days = find_days_with_rows(context, date.min, self._today)
        incomplete_days = {
            day for day in (*days, *baselines[-1].days) if day + self._delay > self._today
        }
        histograms = read_label_histograms(
            context, baselines[-1], LabelHistograms(), days, incomplete_days
        )
        # A successor inherits the vintages.
        with context.lease.write() as connection:
            save_label_histograms(connection, context.model.name, histograms)
        _log_late_positives(context, histograms)
        # A version's own baseline replaces the inherited one once it is due.
        first_days = [baselines[0].first_monitored_day]
        first_days += [item.first_monitored_day - DAY + self._delay for item in baselines[1:]]
        end_days, series = [*first_days[1:], date.max], load_series(context)
        for baseline, first_day, end_day in zip(baselines, first_days, end_days, strict=True):
            history, _ = load_vintage_history(context, baseline, histograms)
            self._periods.append(
                _Period(baseline, history, series, first_day, min(end_day, stop_day))
            )
            for day, age in _find_completion_ages(history, baseline).items():
                run = day + max(age * DAY, self._delay)
                self._completion_days[day] = max(run, self._completion_days.get(day, run))

    def _run_early_tests(self, period: _Period, day: date) -> None:
        baseline = period.baseline
        alerts = [
            alert
            for alert in self._alerts.values()
            if (alert.model_key, alert.baseline_version)
            == (baseline.options.name, baseline.version)
        ]
        if day == period.end_day:
            early_alerts = (a for a in alerts if a.details.early_labels and not a.closed)
            changed = [alert.close(day, CloseReason.RETIRED) for alert in early_alerts]
        else:
            incomplete = [
                other for other, run in self._completion_days.items() if other <= day < run
            ]
            first = min(incomplete, default=day) - RETAINED_DAY_COUNT * DAY
            history = period.history.select_range(first, day)
            run = EarlyRun(history, baseline, period.series, day, incomplete, alerts)
            changed = update_early_alerts(run)
        self._alerts.update((alert.id, alert) for alert in changed)
        self._early_ids.update(alert.id for alert in changed)

    def _find_early_alert(self, alert: Alert) -> Alert | None:
        """Return the open or retired alert of an early test that `alert` continues."""
        for candidate in map(self._alerts.__getitem__, sorted(self._early_ids)):
            is_same = (candidate.key, candidate.baseline_version) == (
                alert.key,
                alert.baseline_version,
            )
            if is_same and candidate.close_reason in (None, CloseReason.RETIRED):
                return candidate
        return None

    def _apply_change(self, alert: Alert, day: date) -> None:
        if not (early := self._find_early_alert(alert)):
            # An early test may have escalated and withdrawn this very alert.
            if not (alert.id in self._early_ids and alert.severity is Severity.WARNING):
                self._alerts[alert.id] = self._map_incident(alert)
            return
        self._continued_ids.add(alert.id)
        if early.closed:
            return
        if alert.severity is Severity.CRITICAL:
            self._incident_ids.setdefault(alert.incident, early.incident)
        for merged in reconcile_alerts([early], [alert], day, lambda _: None):
            self._alerts[merged.id] = replace(merged, finding=alert.finding or merged.finding)

    def _join_early_incidents(self, sent_ids: Collection[str]) -> None:
        for model_key in {period.baseline.options.name for period in self._periods}:
            alerts = [alert for alert in self._alerts.values() if alert.model_key == model_key]
            incident_ids = map_to_early_incidents(alerts, sent_ids)
            self._incident_ids |= incident_ids
            self._alerts.update(
                (alert.id, replace(alert, incident=incident_ids[alert.incident]))
                for alert in alerts
                if alert.incident in incident_ids and not alert.closed
            )

    def _map_incident(self, alert: Alert) -> Alert:
        """Return `alert` in its early incident, unless it was sent as critical in its own."""
        known = self._alerts.get(alert.id)
        if known and known.critical_since and known.incident == alert.incident:
            return alert
        return replace(alert, incident=self._incident_ids.get(alert.incident, alert.incident))


def find_stop_day(version: ModelVersion, versions: Sequence[ModelVersion]) -> date:
    """Return the first day on which the rows so far show that `version` has stopped serving."""
    last_days: dict[date, list[ModelVersion]] = defaultdict(list)
    for other in versions:
        for day, row_count in other.row_counts.items():
            last_days[day].append(replace(other, row_counts={day: row_count}))
    return min(
        (day for day, seen in last_days.items() if has_stopped(version, seen)), default=date.max
    )


def _find_completion_ages(history: VintageHistory, baseline: Baseline) -> dict[date, int]:
    """Return the age at which each day had nearly all the labels that it gets."""
    is_overall = baseline.pooled["overall"].to_numpy()[history.baseline_indices]
    labels = history.labels[..., is_overall].sum(axis=-1)
    has_null_labels = history.negatives_arrive_late[is_overall].any()
    share = _MIN_LABEL_SHARE if has_null_labels else _MIN_POSITIVE_SHARE
    ages = np.argmax(labels >= share * labels.max(axis=1, keepdims=True), axis=1)
    return dict(zip(map(date.fromordinal, history.days.tolist()), ages.tolist(), strict=True))


def _log_late_positives(context: RunContext, histograms: LabelHistograms) -> None:
    """Warn if many positives came too late for the daemon, since the replay still uses them."""
    keys = ["day", "series_id"]
    in_time = histograms.vintages.group_by(keys).agg(in_time=pl.max("positives"))
    counts = histograms.counts.group_by(keys).agg(pl.sum("positives")).join(in_time, keys)
    if counts["in_time"].sum() < _MIN_POSITIVE_SHARE * float(counts["positives"].sum()):
        log.warning(
            "labels_after_revisit",
            **context.model.log_fields,
            reason="many positives arrived after labels.delay and labels.revisit had passed, so "
            "daily runs would not have seen them. Raise labels.delay",
        )
