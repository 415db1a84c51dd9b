"""The stage of a run that needs no labels: volume, score and feature drift."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from itertools import batched

import numpy as np
import sqlalchemy as sa

from monitor.config.calendar import DAY, find_contiguous_ranges, list_days
from monitor.config.model import Model
from monitor.detection.drift.detector import (
    DayOutcome,
    DriftDetector,
    TrackedAlert,
    get_alert_topic,
)
from monitor.detection.drift.forecast import HISTORY_DAYS
from monitor.detection.drift.incidents import link_incidents, reconcile_drift_alerts
from monitor.detection.drift.monitors import Stream, StreamMonitor
from monitor.detection.drift.reference import TABLE_DAY, Reference
from monitor.detection.drift.results import build_result_frame, build_score_columns
from monitor.detection.drift.summaries import Summaries
from monitor.detection.engine import is_segment_configured
from monitor.detection.types import Alert, AlertKind, CloseReason, Severity
from monitor.pipeline.alerts import close_alerts, restore_triage, retire_after_edit
from monitor.pipeline.context import RunContext
from monitor.pipeline.drift_features import FeatureCollector
from monitor.pipeline.drift_references import DriftReferences
from monitor.pipeline.drift_scores import ScoreCollector
from monitor.segments import Series, make_model_key, split_model_key
from monitor.source.reader import Chunk
from monitor.store import drift_state
from monitor.store.alerts import save_alerts
from monitor.store.drift_results import replace_drift_results
from monitor.store.results import update_result_columns
from monitor.store.series import find_series, register_alert_series

_HISTORY = HISTORY_DAYS * DAY
# Bounds the memory of a catch-up: the days of a batch times the series.
_BATCH_SIZE, _MIN_BATCH_DAYS = 50_000, 28
_SERIES_BATCH_SIZE = 10_000


class DriftStage:
    def __init__(self, context: RunContext) -> None:
        self._context, self._name = context, context.model.name
        self._references = DriftReferences(context)
        self._scores = ScoreCollector(self._references)
        self._streams: dict[tuple[str, AlertKind], Stream | None] = {}
        # Read first, since storing changed summaries deletes the checkpoints of their days.
        checkpoint = context.lease.read(drift_state.get_latest_checkpoint, self._name)
        self._previous_day = checkpoint[0] if checkpoint else date.min

    def add_chunk(self, model: Model, chunk: Chunk) -> None:
        """Take in days that the run has read for `model`, which may be one version."""
        self._scores.add_chunk(model, chunk)

    def finish(self, last_day: date) -> None:
        """Test the days up to `last_day`, and store their drift and alerts."""
        self._scores.complete_summaries(last_day)
        if self._context.model.features:
            FeatureCollector(self._references).complete_summaries(self._scores.run_days, last_day)
        self.replay_days(last_day)

    def replay_days(self, last_day: date = date.min) -> None:
        """Test the days whose summaries or exclusions have changed. It makes no source query."""
        tested_day = self._apply_exclusions()
        first = tested_day + DAY if tested_day else date.min
        with self._context.lease.store.read() as connection:
            days = {
                day
                for key in self._references.row_keys
                for day in drift_state.get_summary_row_counts(
                    connection, key, AlertKind.VOLUME, first
                )
            }
            open_alerts = drift_state.find_drift_alerts(connection, self._name, date.max)
        last = max([last_day, self._previous_day, *days])
        if obsolete := list(filter(self._is_obsolete, open_alerts)):
            with self._context.lease.write() as connection:
                close_alerts(connection, obsolete, last, CloseReason.RETIRED)
        if first <= last and (tested_day or days):
            self._test_days(list_days(first if tested_day else min(days), last), days)
        if not self._context.is_backtest:
            for key in self._references.row_keys:
                self._publish_scores(key)

    def _apply_exclusions(self) -> date | None:
        """Mark the days as untested that a change of exclusions affects. Return the last tested."""
        checkpoint = self._context.lease.read(drift_state.get_latest_checkpoint, self._name)
        if not checkpoint or not (changed := checkpoint[1] ^ self._references.excluded_days):
            return checkpoint[0] if checkpoint else None
        with self._context.lease.write() as connection:
            drift_state.delete_checkpoints(connection, self._name, min(changed))
            for key in self._references.row_keys:
                reference = self._references.get_reference(key, AlertKind.SCORE_DRIFT)
                if reference and any(
                    reference.first_day <= day <= reference.last_day for day in changed
                ):
                    drift_state.set_synced(
                        connection, key, AlertKind.SCORE_DRIFT, (date.min, date.max), False
                    )
            # The checkpoints that remain are the same under both sets of exclusions.
            drift_state.update_checkpoint_exclusions(
                connection, self._name, self._references.excluded_days
            )
            checkpoint = drift_state.get_latest_checkpoint(connection, self._name)
        return checkpoint[0] if checkpoint else None

    def _test_days(self, days: list[date], read_days: set[date]) -> None:
        context, excluded_days = self._context, self._references.excluded_days
        with context.lease.store.read() as connection:
            tracked = drift_state.load_tracked_alerts(connection, self._name, days[0] - DAY)
            stored = drift_state.find_drift_alerts(connection, self._name, days[0] - _HISTORY)
        manually_closed = [alert for alert in stored if alert.close_reason is CloseReason.CLOSED]
        start, end = context.model.baseline.start, context.model.baseline.end
        baseline_days = set(list_days(start, end) if start and end else ())
        detector = DriftDetector(
            context.model, tracked, excluded_days, manually_closed, baseline_days
        )
        closed_ids = {item.alert.id for item in tracked if item.alert.closed}
        detector.retire_alerts(days[0] - DAY, self._is_obsolete)
        checkpoints: dict[date, list[TrackedAlert]] = {}
        series_count = len(self._references.summarizer.series) * (1 + len(context.model.features))
        for batch in batched(days, max(_MIN_BATCH_DAYS, _BATCH_SIZE // series_count), strict=False):
            context.check_cancelled()
            monitors = (
                [] if read_days.isdisjoint(batch) else self._load_monitors(batch[0], batch[-1])
            )
            outcomes: dict[date, DayOutcome] = {}
            for day in batch:
                if day not in read_days and day != days[-1] and not detector.list_open():
                    continue
                outcomes[day] = detector.evaluate_day(day, monitors)
                current = [item for id_, item in detector.tracked.items() if id_ not in closed_ids]
                closed_ids.update(item.alert.id for item in current if item.alert.closed)
                checkpoints[day] = current
                if context.on_day_stored and current:
                    with context.lease.write() as connection:
                        self._save_alerts(connection, [current], day, day)
                        context.on_day_stored(connection, day, timedelta())
            if not context.is_backtest:
                self._save_results(monitors, outcomes)
        if not context.is_backtest:
            with context.lease.write() as connection:
                drift_state.save_checkpoints(connection, self._name, checkpoints, excluded_days)
                self._save_alerts(connection, checkpoints.values(), days[0], days[-1])

    def _save_alerts(
        self,
        connection: sa.Connection,
        checkpoints: Iterable[Sequence[TrackedAlert]],
        first: date,
        last: date,
    ) -> None:
        """Merge the alerts of the days from `first` to `last` into the stored ones."""
        context = self._context
        by_id = {
            item.alert.id: item.alert
            for items in checkpoints
            for item in items
            if not item.is_secondary
        }
        stored = drift_state.find_drift_alerts(
            connection, self._name, min([first, *(a.closed or first for a in by_id.values())])
        )
        stored_ids = {alert.id for alert in stored}
        alerts = [
            alert
            for alert in reconcile_drift_alerts(stored, by_id.values(), last, self._review_alert)
            if alert.id in stored_ids or not self._predates_check(alert)
        ]
        if context.is_backtest:
            alerts += _link_alerts(connection, context, alerts)
        register_alert_series(connection, alerts)
        alerts = restore_triage(stored, retire_after_edit(context, alerts))
        save_alerts(connection, {alert.id: alert for alert in alerts}.values())

    def _predates_check(self, alert: Alert) -> bool:
        """Return whether `alert` is about days before its check started, and not worth a message.

        Features are often added to find out what is wrong, so their open warnings are.
        """
        last_old_day = self._references.get_last_old_day(AlertKind(alert.kind), alert.model_key)
        is_minor = alert.severity is Severity.WARNING and alert.feature is None
        return (alert.opened if is_minor else alert.closed or date.max) <= last_old_day

    def _is_obsolete(self, alert: Alert) -> bool:
        """Return whether the settings no longer test `alert`, or a new baseline has accepted it."""
        model, kind = self._context.model, AlertKind(alert.kind)
        if not (reference := self._get_reference(alert.model_key, kind)):
            return True
        stream = Stream(kind, alert.model_version, reference)
        return (
            kind in model.alerts.disable
            or not is_segment_configured(alert.segment, model)
            or get_alert_topic(alert) not in stream.list_topics(model)
            or alert.opened <= stream.last_untested_day
        )

    def _review_alert(self, alert: Alert) -> CloseReason:
        """Return why a stored alert closes when testing its days again does not raise it."""
        days = list_days(alert.opened, date.fromisoformat(alert.details.day))
        is_edited = (
            alert.kind in self._references.new_kinds
            or self._references.excluded_days.intersection(days)
        )
        return CloseReason.RETIRED if is_edited else CloseReason.RECOVERED

    def _get_reference(self, key: str, kind: AlertKind) -> Reference | None:
        references, model = self._references, self._context.model
        if kind is AlertKind.FEATURE_DRIFT:
            return references.get_reference(key, kind) if model.features else None
        if kind is AlertKind.VOLUME and model.columns.version:
            return Reference(TABLE_DAY, model.baseline.end or TABLE_DAY)
        reference = (
            references.get_reference(key, AlertKind.SCORE_DRIFT)
            if key in references.row_keys
            else None
        )
        return replace(reference, bins=()) if reference and kind is AlertKind.VOLUME else reference

    def _get_stream(self, connection: sa.Connection, key: str, kind: AlertKind) -> Stream | None:
        if (key, kind) not in self._streams:
            stream = None
            if reference := self._get_reference(key, kind):
                stream = Stream(kind, split_model_key(key)[1], reference)
            if reference and stream and kind is not AlertKind.VOLUME:
                pooled = drift_state.load_reference_histograms(
                    connection, key, kind, reference, self._references.excluded_days
                )
                stream = replace(stream, pooled=pooled) if pooled else None
            self._streams[key, kind] = stream
        return self._streams[key, kind]

    def _load_monitors(self, first: date, last: date) -> list[StreamMonitor]:
        references, monitors = self._references, []
        versions = references.versions
        keys = [
            key
            for key in references.row_keys
            if key not in versions or versions[key].first_day <= last
        ]
        streams = [
            (
                self._name,
                AlertKind.VOLUME,
                [key for key in keys if references.get_reference(key, AlertKind.VOLUME)],
            ),
            *(
                (key, AlertKind.SCORE_DRIFT, [key])
                for key in keys
                if key not in versions or versions[key].last_day >= first
            ),
            (self._name, AlertKind.FEATURE_DRIFT, [self._name]),
        ]
        with self._context.lease.store.read() as connection:
            for name, kind, sources in streams:
                if stream := self._get_stream(connection, name, kind):
                    loaded = (
                        drift_state.load_summaries(connection, key, kind, first - _HISTORY, last)
                        for key in sources
                    )
                    parts = [
                        part for by_day in loaded for part in by_day.values() if len(part.days)
                    ]
                    if parts:
                        summaries = Summaries.concatenate(parts)
                        series = self._load_series(connection, summaries)
                        summaries = self._drop_unconfigured_series(summaries, series)
                        monitors.append(
                            StreamMonitor(self._context.model, stream, summaries, series)
                        )
        return monitors

    def _drop_unconfigured_series(
        self, summaries: Summaries, series: Mapping[int, Series]
    ) -> Summaries:
        """A reference that outlives its rows keeps the segments of earlier settings."""
        ids = np.unique(summaries.series_ids).tolist()
        model = self._context.model
        removed_ids = [id_ for id_ in ids if not is_segment_configured(series[id_].segment, model)]
        if not removed_ids:
            return summaries
        return summaries.select_rows(np.flatnonzero(~np.isin(summaries.series_ids, removed_ids)))

    def _load_series(self, connection: sa.Connection, summaries: Summaries) -> dict[int, Series]:
        series = self._references.summarizer.series
        unknown_ids = set(np.unique(summaries.series_ids).tolist()) - series.keys()
        for ids in batched(unknown_ids, _SERIES_BATCH_SIZE, strict=False):
            series.update((member.id, member) for member in find_series(connection, ids))
        return series

    def _save_results(
        self, monitors: Sequence[StreamMonitor], outcomes: dict[date, DayOutcome]
    ) -> None:
        for monitor in monitors:
            if days := list(filter(monitor.has_rows, outcomes)):
                key = make_model_key(self._name, monitor.stream.model_version)
                frame = build_result_frame(monitor, outcomes)
                with self._context.lease.write() as connection:
                    replace_drift_results(connection, key, monitor.stream.kind, days, frame)

    def _publish_scores(self, key: str) -> None:
        """Set `score_psi` and `predicted_positive_share` in the results that lack them."""
        kind, context = AlertKind.SCORE_DRIFT, self._context
        with context.lease.store.read() as connection:
            days = drift_state.find_unsynced_days(connection, key, kind)
            stream = self._get_stream(connection, key, kind) if days else None
        size = max(1, _BATCH_SIZE // len(self._references.summarizer.series))
        for batch in batched(days if stream else (), size, strict=False):
            with context.lease.write() as connection:
                ranges = find_contiguous_ranges(batch)
                parts = (
                    drift_state.load_summaries(connection, key, kind, *bounds) for bounds in ranges
                )
                summaries = Summaries.concatenate(
                    [part for by_day in parts for part in by_day.values()]
                )
                assert stream
                columns = build_score_columns(
                    context.model, stream, summaries, self._load_series(connection, summaries)
                )
                update_result_columns(connection, key, columns)
                drift_state.set_synced(connection, key, kind, (batch[0], batch[-1]), True)


def link_drift_incidents(context: RunContext) -> None:
    """Put drift alerts and the AUC drop that they go with in one incident."""
    with context.lease.store.read() as connection:
        moved = _link_alerts(connection, context, [])
    if moved:
        with context.lease.write() as connection:
            save_alerts(connection, moved)


def _link_alerts(
    connection: sa.Connection, context: RunContext, changed: Sequence[Alert]
) -> list[Alert]:
    """Return the alerts that move to another incident, given the `changed` drift alerts."""
    model, is_backtest = context.model, context.is_backtest
    drift = {
        alert.id: alert
        for alert in (*drift_state.find_drift_alerts(connection, model.name), *changed)
    }
    if not drift:
        return []
    # A backtest has stored every drop before the first drift, so drift joins the drop at once.
    drops = drift_state.find_linkable_drops(
        connection, model.name, date.min if is_backtest else None
    )
    return link_incidents([*drift.values(), *drops], model.labels.delay, is_backtest)
