"""One run of one model, from taking its lease to enqueueing its notifications."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from pathlib import Path
from traceback import extract_tb

import structlog

from monitor.config.calendar import DAY, get_last_ended_day, get_last_loaded_day
from monitor.config.model import Model
from monitor.config.settings import Retention, Settings
from monitor.detection.types import AlertKind, CloseReason
from monitor.errors import BaselineError, RocwatchError, SourceError, UsageError
from monitor.notify.enqueue import enqueue_notifications
from monitor.pipeline.alerts import close_alerts
from monitor.pipeline.context import DayCallback, ProgressCallback, RunContext
from monitor.pipeline.fingerprints import compute_run_digest
from monitor.pipeline.source_alerts import (
    fire_source_alert,
    resolve_source_alert,
    update_untimed_alert,
)
from monitor.pipeline.stages import DayRange, accept_baselines, run_stages
from monitor.pipeline.unmatched_floors import log_unmatched_floors
from monitor.source.reader import SourceReader
from monitor.source.session import QueryRejectedError
from monitor.source.state import SourceState
from monitor.source.time_column import InvalidTimeError
from monitor.store.alerts import find_open_alerts
from monitor.store.database import Store
from monitor.store.days import apply_retention
from monitor.store.drift_state import apply_drift_retention
from monitor.store.models import ModelLease, ModelState, acquire_lease, get_model_states
from monitor.store.versions import list_model_keys

log = structlog.get_logger()

_FAILURES_BEFORE_ALERT = 3


def get_utc_now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class ModelRunner:
    store: Store
    clock: Callable[[], datetime] = get_utc_now
    stop_event: threading.Event = field(default_factory=threading.Event)
    report_progress: ProgressCallback = lambda *_: None
    report_row_count: Callable[[int], None] = lambda _: None

    def evaluate_due_days(
        self, model: Model, retention: Retention, settings_path: str | None = None
    ) -> None:
        """Evaluate every day that is due. A source that keeps failing opens an alert."""
        with acquire_lease(self.store, model.name) as lease:
            now = self.clock()
            today = get_last_ended_day(model, now) + DAY
            if lease.state.settings_path != settings_path:
                lease.update_state(settings_path=settings_path)
            stored_state = lease.state.source_state or {}
            state = SourceState.from_json(model, stored_state)
            state.start_run(today)
            digest = compute_run_digest(model, now)
            # Any other writer of the model has taken a lease, and so has incremented the fence.
            is_repeated = (state.run_digest, state.run_fence) == (digest, lease.fence - 1)
            try:
                self._read_due_days(model, lease, now, state, is_repeated)
            except SourceError as error:
                _record_failure(lease, error, now, today)
                raise
            state.run_digest, state.run_fence = digest, lease.fence
            with lease.write(
                failures=0,
                last_error=None,
                last_attempt_at=now,
                last_success_at=self.clock(),
                source_state=state.to_json(),
            ) as connection:
                if not is_repeated:
                    resolve_source_alert(connection, model.name, today)
                update_untimed_alert(connection, model, today, state, stored_state)
                has_retention = retention.curves or retention.results
                for key in list_model_keys(connection, model.name) if has_retention else ():
                    apply_retention(connection, key, retention, today)
                    apply_drift_retention(connection, key, retention, today)
        if count := state.untimed_row_count:
            log.warning("untimed_rows", model=model.name, rows=count, column=model.columns.time)

    def recompute_days(
        self,
        model: Model,
        first: date | None,
        last: date,
        on_day_stored: DayCallback | None = None,
    ) -> None:
        """Evaluate the days from `first`, by default the first monitored day, to `last`."""
        check_day_ended(model, last, self.clock())
        with self.open_context(model) as context:
            days = DayRange(first or date.min, last, True, self.report_row_count)
            run_stages(replace(context, on_day_stored=on_day_stored), days)

    def accept_baseline(self, model: Model) -> None:
        """Build the configured baseline, even if it is smaller or worse than the previous one."""
        with self.open_context(model) as context:
            accept_baselines(context, get_last_loaded_day(model, context.now))

    def retire_model(self, name: str) -> None:
        """Deactivate a model that has left the settings and retire its alerts. Results stay."""
        with acquire_lease(self.store, name) as lease, lease.write(active=False) as connection:
            alerts, yesterday = find_open_alerts(connection, name), self.clock().date() - DAY
            close_alerts(connection, alerts, yesterday, CloseReason.RETIRED)

    def _read_due_days(
        self, model: Model, lease: ModelLease, now: datetime, state: SourceState, is_repeated: bool
    ) -> None:
        last_day = get_last_loaded_day(model, now)
        with SourceReader(model, self.stop_event, state) as reader:
            context = RunContext(
                model, lease, reader, now, self.stop_event, self.report_progress, is_repeated
            )
            try:
                run_stages(context, DayRange(date.min, last_day, False, self.report_row_count))
                # Without a query, a source that is down would look healthy.
                reader.check_connection(last_day)
                return
            except QueryRejectedError, InvalidTimeError:
                if not reader.has_stored_schema:
                    raise
        # The columns may have changed. Inspecting them again fixes the run, or names the cause.
        state.schema = None
        self._read_due_days(model, lease, now, state, is_repeated=False)

    @contextmanager
    def open_context(self, model: Model) -> Iterator[RunContext]:
        with (
            acquire_lease(self.store, model.name) as lease,
            SourceReader(model, self.stop_event) as reader,
        ):
            yield RunContext(
                model, lease, reader, self.clock(), self.stop_event, self.report_progress
            )


def run_model(runner: ModelRunner, settings: Settings, model: Model) -> None:
    """Evaluate the due days of `model`, and write its alert changes to the outbox."""
    try:
        runner.evaluate_due_days(model, settings.retention, settings.path)
    except SourceError:
        with runner.store.read() as connection:
            kinds = {alert.kind for alert in find_open_alerts(connection, model.name)}
        # After a transient failure, the retry reports the state in which the catch-up ends.
        if AlertKind.SOURCE in kinds:
            enqueue_notifications(runner.store, settings, model.name, runner.clock())
        raise
    enqueue_notifications(runner.store, settings, model.name, runner.clock())
    log_unmatched_floors(runner.store, model)


def retire_absent_models(runner: ModelRunner, settings: Settings) -> None:
    """Retire the stored models that this settings file once listed, and no longer does."""
    with runner.store.read() as connection:
        states = get_model_states(connection)
    for name in sorted(states.keys() - {model.name for model in settings.models}):
        if _belongs_to_another_file(states[name], settings):
            continue
        if states[name].active:
            runner.retire_model(name)
            log.info("model_retired", model=name)
        enqueue_notifications(runner.store, settings, name, runner.clock())


def check_day_ended(model: Model, day: date, now: datetime) -> None:
    """Raise UsageError unless `day` has ended in the model's time zone."""
    if day > (last_ended := get_last_ended_day(model, now)):
        raise UsageError(
            f"The day {day} has not ended in {model.timezone.key}. "
            f"The last that has is {last_ended}."
        )


def describe_error(error: Exception, settings: Settings) -> str:
    """Return a message for any error, with the secrets of database URLs redacted."""
    if isinstance(error, RocwatchError):
        return str(error)
    frame, text = extract_tb(error.__traceback__)[-1], str(error)
    for database in (settings.store, *(model.source.url for model in settings.models)):
        text = database.redact(text)
    location = f"{Path(frame.filename).name}:{frame.lineno}"
    return f"Unexpected {type(error).__name__} at {location}: {text}"


def _belongs_to_another_file(state: ModelState, settings: Settings) -> bool:
    if not state.settings_path or state.settings_path == settings.path:
        return False
    # The users of a SQLite store share a disk, so a file that is gone was renamed to this one.
    return not settings.store.file or Path(state.settings_path).exists()


def _record_failure(lease: ModelLease, error: SourceError, now: datetime, today: date) -> None:
    name, state = lease.model, lease.state
    failures = state.failures + 1
    with lease.write(
        active=True,
        failures=failures,
        last_error=str(error),
        last_attempt_at=now,
        # The next run inspects the source again.
        source_state=state.source_state and state.source_state | {"schema": None},
    ) as connection:
        if isinstance(error, BaselineError):
            fire_source_alert(connection, name, today, str(error))
        elif failures >= _FAILURES_BEFORE_ALERT:
            reason = f"{failures} attempts in a row have failed. {error}"
            fire_source_alert(connection, name, today, reason)
