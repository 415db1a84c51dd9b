"""Replays days in a temporary store, to find what daily runs would have raised and sent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa
from pydantic import SecretStr

from monitor.config.calendar import (
    DAY,
    get_day_start,
    get_last_due_day,
    get_last_ended_day,
    list_days,
)
from monitor.config.model import Model
from monitor.config.settings import Channel, Settings
from monitor.config.urls import Database
from monitor.detection.types import PERFORMANCE_KINDS, Alert, AlertKind, CloseReason
from monitor.notify.enqueue import EnqueuedMessage, enqueue_notifications
from monitor.pipeline.context import ProgressCallback
from monitor.pipeline.early_replay import EarlyReplay, find_stop_day
from monitor.pipeline.run import ModelRunner
from monitor.pipeline.versions import has_stopped
from monitor.store.alerts import find_alerts, save_alerts
from monitor.store.baselines import copy_baselines
from monitor.store.database import Store
from monitor.store.migrate import is_initialized, migrate_store
from monitor.store.notification_log import clear_notification_pending, find_notifiable_alerts
from monitor.store.series import register_alert_series
from monitor.store.versions import ModelVersion, list_versions

# Nothing is delivered from the temporary store.
CHAT_CHANNEL = Channel(name="chat", apprise=SecretStr("json://localhost/"))
PAGER_CHANNEL = Channel(name="pager", apprise=SecretStr("pagerduty://unused@unused"))
_CHANNELS = (
    Channel(name="warning", webhook=SecretStr("http://localhost/"), min_severity="warning"),
    Channel(name="critical", webhook=SecretStr("http://localhost/"), min_severity="critical"),
    CHAT_CHANNEL,
    PAGER_CHANNEL,
)
# The first are raised the morning after a day, and the second once its labels are in.
_LABEL_FREE_KINDS = (AlertKind.NO_DATA, AlertKind.INVALID_ROWS)
_LABEL_KINDS = (*PERFORMANCE_KINDS, AlertKind.SLICE, AlertKind.STALE_BASELINE)


@dataclass(frozen=True)
class SimulatedRun:
    """The scheduled run that would have evaluated one day of one model."""

    model: str
    day: date
    # In the time zone of the schedule.
    started_at: datetime
    changed_alerts: list[Alert]


@dataclass(frozen=True)
class BacktestResult:
    alerts: list[Alert]
    runs: list[SimulatedRun]


@dataclass(frozen=True)
class _Change:
    """An alert as a run would have stored it, `delay` after the end of `day`."""

    day: date
    delay: timedelta
    alert: Alert


def run_backtest(
    settings: Settings,
    model: Model,
    first: date | None,
    last: date | None,
    report_progress: ProgressCallback,
) -> BacktestResult:
    """Evaluate `first` to `last`, by default every monitored day, without changing the store."""
    changes: list[_Change] = []
    latest_alerts: dict[str, Alert] = {}
    with _open_temporary_store() as temporary_store:
        # A stored baseline may have outlived its rows.
        with Store(settings.store) as store:
            if is_initialized(store):
                with store.read() as source, temporary_store.write() as target:
                    copy_baselines(source, target, model.name)

        def record_day(connection: sa.Connection, day: date, delay: timedelta) -> None:
            alerts = find_notifiable_alerts(connection, model.name, [])
            clear_notification_pending(connection, alerts)
            changes.extend(
                _Change(day, timedelta() if alert.kind in _LABEL_FREE_KINDS else delay, alert)
                for alert in alerts
                if latest_alerts.get(alert.id) != alert
            )
            latest_alerts.update((alert.id, alert) for alert in alerts)

        runner = ModelRunner(temporary_store, report_progress=report_progress)
        last = last or get_last_ended_day(model, runner.clock())
        runner.recompute_days(model, first, last, record_day)
        with temporary_store.read() as connection:
            alerts, versions = find_alerts(connection), list_versions(connection, model.name)
        if model.columns.label_time:
            changes, alerts = _replay_label_times(settings, runner, model, changes, alerts)
    for version in versions:
        if has_stopped(version, versions):
            stop_day = find_stop_day(version, versions)
            changes = _reschedule_retirement(settings, model, changes, version, stop_day)
    end_time = min(_get_run_time(settings, model, last, model.labels.delay), runner.clock())
    return BacktestResult(alerts, _build_runs(settings, model, changes, end_time))


def _replay_label_times(
    settings: Settings,
    runner: ModelRunner,
    model: Model,
    changes: Sequence[_Change],
    alerts: Sequence[Alert],
) -> tuple[list[_Change], list[Alert]]:
    """Return `changes` and `alerts` as they would have been with each label at its own time."""
    now = runner.clock()

    def count_runs(day: date, delay: timedelta) -> timedelta:
        run_times = (_get_run_time(settings, model, day, item) for item in (timedelta(), delay))
        first_run, run = (get_last_ended_day(model, run_time) for run_time in run_times)
        return run - first_run

    with runner.open_context(model) as context:
        replay = EarlyReplay(context, count_runs(now.date(), model.labels.delay))
    by_run: dict[date, list[Alert]] = defaultdict(list)
    last_due = get_last_due_day(model, now)
    for change in changes:
        run = change.day + count_runs(change.day, change.delay)
        if change.alert.kind in _LABEL_KINDS and change.day <= last_due:
            run = replay.get_completion_day(change.day)
        by_run[run].append(change.alert)
    merged = [
        _Change(day, timedelta(), alert)
        for day, changed_alerts in replay.merge_changes(by_run)
        for alert in changed_alerts
    ]
    return merged, replay.list_alerts(alerts)


def _reschedule_retirement(
    settings: Settings,
    model: Model,
    changes: Sequence[_Change],
    version: ModelVersion,
    stop_day: date,
) -> list[_Change]:
    """Return `changes` with the alerts of `version` retired by the run that loads `stop_day`.

    The engine retires them when it evaluates the version's last day, which is an earlier run with
    prompt labels and a later one with late labels.
    """
    stop_time = _get_run_time(settings, model, stop_day, model.load_delay)
    kept: list[_Change] = []
    latest: dict[str, Alert] = {}
    late_changes: list[_Change] = []
    for change in changes:
        alert = change.alert
        if alert.model_version != version.name or not alert.is_from_engine:
            kept.append(change)
        elif _get_run_time(settings, model, change.day, change.delay) >= stop_time:
            late_changes.append(change)
        else:
            is_premature = (alert.closed or date.min) >= version.last_day
            if is_premature and alert.close_reason is CloseReason.RETIRED:
                alert = replace(alert, closed=None, close_reason=None, notification_pending=False)
            latest[alert.id] = alert
            kept.append(replace(change, alert=alert))
    last_changes = {
        alert.id: _Change(stop_day, model.load_delay, alert)
        for alert in latest.values()
        if not alert.closed
    }
    for change in late_changes:
        if change.alert.id not in latest:
            last_changes.setdefault(change.alert.id, change)
    for change in last_changes.values():
        retired = change.alert.close(version.last_day, CloseReason.RETIRED)
        kept.append(change if change.alert.closed else replace(change, alert=retired))
    return kept


def _build_runs(
    settings: Settings, model: Model, changes: Sequence[_Change], end_time: datetime
) -> list[SimulatedRun]:
    """Return the runs with `changes`, and later ones up to `end_time` that may send a digest."""
    runs: dict[datetime, SimulatedRun] = {}

    def get_run(day: date, delay: timedelta) -> SimulatedRun:
        run_time = _get_run_time(settings, model, day, delay)
        return runs.setdefault(run_time, SimulatedRun(model.name, day, run_time, []))

    for change in changes:
        get_run(change.day, change.delay).changed_alerts.append(change.alert)
    for day, delay in dict.fromkeys((change.day, change.delay) for change in changes):
        for idle_day in list_days(day + DAY, day + CHAT_CHANNEL.digest + DAY):
            if _get_run_time(settings, model, idle_day, delay) <= end_time:
                get_run(idle_day, delay)
    return list(runs.values())


def replay_notifications(
    settings: Settings, runs: Sequence[SimulatedRun]
) -> Iterator[tuple[SimulatedRun, EnqueuedMessage]]:
    """Yield the messages of `runs` in order of time. The models share each channel's digests."""
    with _open_temporary_store() as store:
        for run in sorted(runs, key=lambda run: run.started_at):
            if alerts := list({alert.id: alert for alert in run.changed_alerts}.values()):
                with store.write() as connection:
                    register_alert_series(connection, alerts)
                    save_alerts(connection, alerts)
            # A run that changes no alert can only send a digest.
            channels = _CHANNELS if alerts else (CHAT_CHANNEL,)
            run_settings = settings.model_copy(update={"notify": channels})
            for message in enqueue_notifications(store, run_settings, run.model, run.started_at):
                yield run, message


def _get_run_time(settings: Settings, model: Model, day: date, delay: timedelta) -> datetime:
    """Return the time of the first scheduled run at least `delay` after the end of `day`."""
    due_time = (get_day_start(model, day + DAY) + delay).astimezone(settings.timezone)
    if settings.schedule.every:
        return due_time
    run_time = datetime.combine(due_time.date(), settings.schedule.at, settings.timezone)
    return run_time if run_time >= due_time else run_time + DAY


@contextmanager
def _open_temporary_store() -> Iterator[Store]:
    with (
        TemporaryDirectory(prefix="rocwatch-") as directory,
        Store(Database("sqlite:///store.db", Path(directory)), is_durable=False) as store,
    ):
        migrate_store(store)
        yield store
