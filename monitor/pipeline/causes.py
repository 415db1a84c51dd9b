"""The stage that explains AUC incidents and warns of drops in slices.

It runs before notifications are enqueued, so it has a deadline, and none of its errors fails a run.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from copy import deepcopy
from dataclasses import replace
from datetime import date
from functools import cached_property, partial
from itertools import groupby

import structlog

from monitor.concurrency import run_in_background
from monitor.config.calendar import DAY
from monitor.detection.baseline import Baseline
from monitor.detection.causes.findings import Fields, deserialize_conditions
from monitor.detection.types import Alert, AlertKind, CloseReason, Severity
from monitor.errors import ModelBusyError, RocwatchError, StoppedError
from monitor.pipeline.context import RunContext
from monitor.pipeline.incident_findings import AucIncident, list_auc_incidents
from monitor.pipeline.incident_merging import find_explaining_incident
from monitor.pipeline.slice_alerts import evaluate_slice_alerts
from monitor.pipeline.slice_search import HISTORY_DAYS, DayRows, SliceSearch, StoredInputs
from monitor.segments import compute_digest
from monitor.source.reader import SourceReader
from monitor.store.alerts import (
    find_alerts_by_id,
    find_alerts_open_since,
    find_open_alerts,
    save_alerts,
)
from monitor.store.baselines import BaselineRecord, get_baseline
from monitor.store.days import find_populated_days, get_day_records, get_latest_day
from monitor.store.notification_log import has_paged
from monitor.store.series import list_model_series
from monitor.store.slice_sums import (
    RunDigests,
    get_run_digests,
    save_baseline_sums,
    save_run_digests,
)

log = structlog.get_logger()

MAX_SAMPLE_ROWS = 200_000
# For the whole stage: while a critical alert is open, and otherwise.
PAGE_TIMEOUT_SECONDS, TIMEOUT_SECONDS = 10.0, 120.0
_POLL_INTERVAL_SECONDS, _CLOSE_TIMEOUT_SECONDS = 0.05, 0.5
_BACKTEST_BATCH_DAYS = 56


def find_causes(context: RunContext, baseline: Baseline) -> None:
    """`baseline` is the one in force on the latest day. Its version is None if pending."""
    try:
        _run_stage(context, baseline)
    except StoppedError, ModelBusyError:
        raise
    except Exception as error:
        _log_failure(context, error)


def _run_stage(context: RunContext, baseline: Baseline) -> None:
    model = context.model
    with context.lease.store.read() as connection:
        all_alerts = find_open_alerts(connection, model.base_name)
        record = get_baseline(connection, model.name, baseline.version)
    alerts = [alert for alert in all_alerts if alert.model_key == model.name]
    _retire_slice_alerts(context, baseline, alerts)
    incidents = [] if context.is_backtest else list_auc_incidents(model, alerts)
    if not record or not (incidents or model.features):
        return
    is_paging = any(alert.severity is Severity.CRITICAL for alert in all_alerts)
    stage = _Stage(context, record, PAGE_TIMEOUT_SECONDS if is_paging else TIMEOUT_SECONDS)
    try:
        for incident in incidents:
            stage.explain_incident(incident)
        if model.features:
            stage.test_slices(baseline)
    finally:
        stage.close()


class _Stage:
    """Reads and searches on other threads, through a reader of its own that a timeout stops."""

    def __init__(self, context: RunContext, record: BaselineRecord, timeout_seconds: float) -> None:
        self._context, self._model, self._record = context, context.model, record
        self._timeout_seconds, self._deadline = timeout_seconds, time.monotonic() + timeout_seconds
        self._stop = threading.Event()
        # By incident id, of those that have been explained so far.
        self._critical_findings: dict[str, Fields] = {}
        self._reader = SourceReader(self._model, self._stop, deepcopy(context.reader.state))

    def close(self) -> None:
        self._stop.set()
        # Closing a connection that hangs must not block the run either.
        wait([run_in_background(self._reader.__exit__)], _CLOSE_TIMEOUT_SECONDS)

    def explain_incident(self, incident: AucIncident) -> None:
        finding = incident.primary.finding
        if incident.needs_finding(self._model):
            if self._merge_incident(incident):
                return
            with self._context.lease.store.read() as connection:
                has_causes = incident.overall and incident.overall.details.causes
                series = list_model_series(connection, self._model.name) if has_causes else []
            segments = {member.id: member.segment for member in series}
            finding = self._run(partial(incident.search_finding, self._search, segments))
            finding = finding or incident.build_failed_finding(self._model, self._search.stored)
        if finding and (alerts := incident.attach_finding(finding)):
            with self._context.lease.write() as connection:
                save_alerts(connection, alerts)
        if finding and incident.primary.severity is Severity.CRITICAL:
            self._critical_findings[incident.primary.incident] = finding

    def test_slices(self, baseline: Baseline) -> None:
        """Store the baseline's sums and test the latest window, unless a run has done both."""
        context, model, record = self._context, self._model, self._record
        with context.lease.store.read() as connection:
            stored = get_run_digests(connection, model.name)
            day = get_latest_day(connection, model.name, skip_waiting=True) or date.min
            day_record = get_day_records(connection, model.name, day, day).get(day)
            days = find_populated_days(connection, model.name, record.version)
        columns = model.features, model.segment_columns, model.segment_bins
        baseline_digest = compute_digest(record.version, record.built_at, columns)
        window_digest = compute_digest(
            baseline_digest, day, day_record and day_record.checksum, model.alerts.disable
        )
        if stored.window_digest == window_digest:
            return
        # After a failure, the next attempt is on the next day.
        digests = RunDigests(stored.baseline_digest, window_digest)
        if stored.baseline_digest != baseline_digest and self._store_sums():
            digests = RunDigests(baseline_digest, window_digest)
        if AlertKind.SLICE not in model.alerts.disable and not context.has_stopped:
            if context.is_backtest:
                self._backtest_days(baseline, [item for item in days if item <= day])
            elif day >= record.first_monitored_day:
                self._test_day(baseline, day)
        with context.lease.write() as connection:
            save_run_digests(connection, model.name, digests)

    @cached_property
    def _search(self) -> SliceSearch:
        with self._context.lease.store.read() as connection:
            stored = StoredInputs.load(connection, self._model, self._record)
        return SliceSearch(self._model, self._reader, stored, MAX_SAMPLE_ROWS)

    def _merge_incident(self, incident: AucIncident) -> bool:
        """Move an incident that has not paged into a more urgent one that explains it."""
        findings = self._critical_findings
        if not findings or not self._model.features:
            return False
        with self._context.lease.store.read() as connection:
            if has_paged(connection, incident.primary.incident):
                return False
        target = self._run(partial(find_explaining_incident, self._search, incident, findings))
        if not target:
            return False
        with self._context.lease.write() as connection:
            alerts = find_alerts_by_id(connection, incident.primary.incident, self._model.name)
            moved = {alert.id: alert for alert in alerts if not alert.closed}
            moved |= {alert.id: alert for alert in incident.attach_finding(findings[target])}
            save_alerts(connection, [replace(alert, incident=target) for alert in moved.values()])
        return True

    def _store_sums(self) -> bool:
        sums = self._run(self._search.compute_sums)
        if sums:
            with self._context.lease.write() as connection:
                for class_name, item in sums.items():
                    save_baseline_sums(
                        connection, self._model.name, self._record.version, class_name, item
                    )
            self._search.stored = replace(self._search.stored, sums=sums)
        return sums is not None

    def _backtest_days(self, baseline: Baseline, days: Sequence[date]) -> None:
        """Test each of the sorted `days`. A batch is fetched while the previous one is tested."""
        self._deadline, search = float("inf"), self._search
        stored, state = search.stored, deepcopy(self._reader.state)
        groups = groupby(days, lambda day: (day - days[0]).days // _BACKTEST_BATCH_DAYS)
        batches = [list(group) for _, group in groups]

        def fetch_batch(batch: Sequence[date]) -> DayRows:
            first = batch[0] - DAY * (HISTORY_DAYS - 1)
            # A reader is not thread-safe.
            with SourceReader(self._model, self._stop, state) as reader:
                batch_search = SliceSearch(self._model, reader, stored, MAX_SAMPLE_ROWS)
                return batch_search.fetch_days(first, batch[-1], HISTORY_DAYS)

        fetches = (run_in_background(partial(fetch_batch, batch)) for batch in batches)
        fetch = next(fetches, None)
        for batch in batches:
            assert fetch
            search.cached_days = self._run(fetch.result)
            fetch = next(fetches, None)
            for day in batch:
                self._test_day(baseline, day)

    def _test_day(self, baseline: Baseline, day: date) -> None:
        context, search, version = self._context, self._search, self._record.version
        if day in baseline.excluded_days:
            return
        first = max(day - DAY * (HISTORY_DAYS - 1), self._record.first_monitored_day)
        alerts = [
            alert
            for baseline_version in (None, version)
            for alert in context.lease.read(
                find_alerts_open_since, self._model.name, baseline_version, date.min
            )
            if (alert.closed or first) >= first
            and (alert.opened <= day or alert.kind == AlertKind.SLICE)
        ]

        def evaluate_alerts() -> list[Alert]:
            search.load_history(first, day)
            return evaluate_slice_alerts(search, first, day, version, alerts)

        if changed := self._run(evaluate_alerts):
            with context.lease.write() as connection:
                save_alerts(connection, changed)
                if context.on_day_stored:
                    context.on_day_stored(connection, day, self._model.labels.delay)

    def _run[T](self, work: Callable[[], T]) -> T | None:
        """Return the result of `work`, or None after an error or at the deadline."""
        if self._stop.is_set():
            return None
        future = run_in_background(work)
        while not wait([future], _POLL_INTERVAL_SECONDS).done:
            self._context.check_cancelled()
            if time.monotonic() >= self._deadline:
                self._stop.set()
                reason = f"it took longer than {self._timeout_seconds:g}s"
                log.warning("slice_search_failed", **self._model.log_fields, reason=reason)
                return None
        if error := future.exception():
            _log_failure(self._context, error)
            return None
        return future.result()


def _retire_slice_alerts(context: RunContext, baseline: Baseline, alerts: Sequence[Alert]) -> None:
    """Retire the open `slice` alerts whose baseline, columns or setting are gone."""
    model = context.model
    is_enabled = model.features and AlertKind.SLICE not in model.alerts.disable
    columns = {*model.features, *model.segment_columns}

    def is_current(alert: Alert) -> bool:
        assert alert.finding
        conditions = deserialize_conditions(alert.finding["slices"][0])
        return (
            alert.finding["baseline_version"] == baseline.version
            and alert.opened not in baseline.excluded_days
            and columns.issuperset(condition.column for condition in conditions)
        )

    obsolete = [
        alert
        for alert in alerts
        if alert.kind == AlertKind.SLICE
        and not (is_enabled and not context.has_stopped and is_current(alert))
    ]
    if obsolete:
        with context.lease.write() as connection:
            day = get_latest_day(connection, model.name) or date.min
            save_alerts(connection, [alert.close(day, CloseReason.RETIRED) for alert in obsolete])


def _log_failure(context: RunContext, error: BaseException) -> None:
    reason = str(error) if isinstance(error, RocwatchError) else f"{type(error).__name__}: {error}"
    reason = context.model.source.url.redact(reason)
    log.warning("slice_search_failed", **context.model.log_fields, reason=reason)
