"""Runs the alert engine from a stored checkpoint, over new days and over stored ones alike."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

import polars as pl
import sqlalchemy as sa

from monitor.config.calendar import DAY, get_last_due_day
from monitor.detection.alert_state import DetectorState
from monitor.detection.baseline import Baseline
from monitor.detection.comparison import compare_to_baseline
from monitor.detection.day_metrics import DayMetrics, split_by_day
from monitor.detection.engine import AlertEngine, build_result_frame
from monitor.detection.reconciliation import reconcile_alerts
from monitor.detection.rules.base import DetectionResult
from monitor.detection.types import Alert, CloseReason, Severity
from monitor.detection.window_test import HISTORY_DAYS
from monitor.pipeline.alerts import explain_alert, restore_triage, retire_after_edit
from monitor.pipeline.context import RunContext
from monitor.store.alerts import find_alerts_open_since, save_alerts
from monitor.store.days import (
    find_first_replayable_day,
    get_latest_day,
    iterate_snapshots,
    load_checkpoint_before,
    save_checkpoint,
)
from monitor.store.results import update_detection_results
from monitor.store.serializers import JsonObject, serialize_checkpoint
from monitor.store.series import list_model_series


@dataclass(frozen=True)
class ReplayedDay:
    result: DetectionResult
    # Of the overall series.
    status: str
    row_count: int
    checkpoint: JsonObject


class ReplaySession:
    """`is_rebuilt` says that exclusions have just changed `baseline`."""

    def __init__(self, context: RunContext, baseline: Baseline, is_rebuilt: bool = False) -> None:
        self._context, self._baseline, self._is_rebuilt = context, baseline, is_rebuilt
        self._engine = self._create_engine()
        self._stored_alerts: list[Alert] = []
        self._last_day: date | None = None
        self._has_reported = False
        self._last_due_day = get_last_due_day(context.model, context.now)

    def replay_days(
        self, connection: sa.Connection, first: date, days: Iterable[DayMetrics]
    ) -> Iterator[ReplayedDay]:
        """Evaluate `days`, which start on `first` or later, from the checkpoint before `first`."""
        self._resume_at(connection, first)
        for day in days:
            self._context.check_cancelled()
            result, self._last_day = self._engine.evaluate_day(day), day.day
            row = day.find_row(self._baseline.overall_id)
            checkpoint = serialize_checkpoint(self._engine.tracker.state)
            yield ReplayedDay(result, str(day.status[row]), int(day.row_counts[row]), checkpoint)

    def report_day(self, connection: sa.Connection, day: date) -> None:
        """Store and report the alerts as a daily run would have after `day`, the last evaluated."""
        model, on_day_stored = self._context.model, self._context.on_day_stored
        assert on_day_stored
        changed_alerts = self.save_alerts(connection)
        # The first day also reports what was stored before this session, such as retirements.
        if changed_alerts or not self._has_reported:
            label_delay = timedelta() if day > self._last_due_day else model.labels.delay
            on_day_stored(connection, day, max(label_delay, model.load_delay))
            self._has_reported = True
        alerts = {alert.id: alert for alert in (*self._stored_alerts, *changed_alerts)}
        self._stored_alerts = [alert for alert in alerts.values() if (alert.closed or day) >= day]
        self._engine.load_checkpoint(self._engine.tracker.state, self._stored_alerts)

    def save_alerts(self, connection: sa.Connection) -> list[Alert]:
        """Store and return the alerts that the replay, up to the latest stored day, has changed."""
        period = self._context.period
        if not self._last_day or period.is_adopted:
            return []
        detected_alerts = [
            explain_alert(connection, self._baseline, alert)
            for alert in self._engine.collect_alerts()
        ]
        if period.has_ended and self._last_day >= period.last_day:
            detected_alerts = [
                alert if alert.closed else alert.close(period.last_day, CloseReason.RETIRED)
                for alert in detected_alerts
            ]
        last_day = min(self._last_day, self._last_due_day)
        alerts = reconcile_alerts(
            self._stored_alerts, detected_alerts, last_day, self._review_alert
        )
        stored_by_id = {alert.id: alert for alert in self._stored_alerts}
        alerts = restore_triage(self._stored_alerts, retire_after_edit(self._context, alerts))
        changed_alerts = [
            alert if alert.id in stored_by_id else self._mute_if_known(connection, alert)
            for alert in alerts
            if alert != stored_by_id.get(alert.id)
        ]
        save_alerts(connection, changed_alerts)
        return changed_alerts

    def load_days(self, connection: sa.Connection, first: date, last: date) -> Iterator[DayMetrics]:
        """Yield the stored days from `first` to `last`, in the configured dimensions."""
        model, baseline = self._context.model, self._baseline
        is_configured = pl.col("dimension").is_in(model.dimension_keys)
        empty_day = None
        snapshots = iterate_snapshots(connection, model.name, baseline.version, first, last)
        for day, final, snapshot in snapshots:
            if snapshot is not None:
                yield DayMetrics.from_snapshot(day, final, snapshot.filter(is_configured))
                continue
            if not empty_day:
                empty = compare_to_baseline(self._context.calculator.empty_metrics, [day], baseline)
                empty_day = next(split_by_day(empty, baseline.codec, day))
            yield replace(empty_day, day=day, is_early=day > self._last_due_day)

    def _create_engine(self) -> AlertEngine:
        baseline = self._baseline
        return AlertEngine(baseline, self._context.calculator.series, baseline.excluded_days)

    def _mute_if_known(self, connection: sa.Connection, alert: Alert) -> Alert:
        """Send nothing about a version's alert that ended before `columns.version` was set."""
        if not alert.closed or alert.model_version is None:
            return alert
        last_known_day = get_latest_day(connection, alert.model, skip_early=True) or date.min
        return (
            replace(alert, notification_pending=False) if alert.closed <= last_known_day else alert
        )

    def _review_alert(self, alert: Alert) -> CloseReason | None:
        """Retire an alert that an exclusion has removed, which is no sign of a better model."""
        if alert.details.early_labels:
            # The early test that raised it also withdraws it.
            return None
        last = date.fromisoformat(alert.details.day)
        first = min(alert.opened, date.fromisoformat(alert.details.onset or alert.details.day))
        if any(first <= day <= last for day in self._baseline.excluded_days):
            return CloseReason.RETIRED
        reason = self._engine.review_alert(alert)
        if self._is_rebuilt and (reason or alert.severity is Severity.WARNING):
            return CloseReason.RETIRED
        return reason

    def _resume_at(self, connection: sa.Connection, first: date) -> None:
        name, baseline = self._context.model.name, self._baseline
        # An engine that has just evaluated the day before already holds the history.
        if self._last_day != first - DAY:
            self._engine = self._create_engine()
            start = max(first - HISTORY_DAYS * DAY, baseline.first_monitored_day)
            self._engine.restore_history(self.load_days(connection, start, first - DAY))
        checkpoint_day, state = load_checkpoint_before(connection, name, baseline.version, first)
        if (
            not baseline.version
            and self._context.served_days is None
            and checkpoint_day != first - DAY
        ):
            # That checkpoint is from the time when an earlier baseline was pending.
            checkpoint_day, state = first - DAY, DetectorState()
        alerts = find_alerts_open_since(connection, name, baseline.version, checkpoint_day)
        self._stored_alerts = [alert for alert in alerts if alert.is_from_engine]
        self._engine.load_checkpoint(state, self._stored_alerts)


def replay_alert_rules(context: RunContext, baseline: Baseline, is_rebuilt: bool = False) -> None:
    """Replay the stored days from the model's `replay_from` on, as far as retention allows."""
    name = context.model.name
    first, last = context.lease.state.replay_from, context.period.last_day
    if not first or first > last:
        return
    # The next period replays the rest.
    is_last = last == date.max or not any(day > last for day in context.served_days or [date.max])
    with context.lease.write(replay_from=None if is_last else last + DAY) as connection:
        first = max(first, find_first_replayable_day(connection, name, baseline.version))
        for series in list_model_series(connection, name):
            context.calculator.series.setdefault(series.id, series)
        session = ReplaySession(context, baseline, is_rebuilt)
        stored_days = session.load_days(connection, first, last)
        for replayed in session.replay_days(connection, first, stored_days):
            day = replayed.result.day.day
            save_checkpoint(connection, name, day, replayed.status, replayed.checkpoint)
            if replayed.row_count:
                results = build_result_frame([replayed.result])
                update_detection_results(connection, name, day, results)
        session.save_alerts(connection)
