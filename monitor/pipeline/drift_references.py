"""Which drift references of a model still match its settings, and the days that make new ones."""

from collections.abc import Mapping
from datetime import date
from functools import cached_property
from typing import Any

from monitor.config.calendar import DAY, get_last_ended_day
from monitor.detection.drift.monitors import Stream
from monitor.detection.drift.reference import FIRST_DAY_COUNT, TABLE_DAY, Reference
from monitor.detection.drift.results import list_stream_bin_labels
from monitor.detection.drift.summarizer import Summarizer
from monitor.detection.types import AlertKind
from monitor.pipeline.context import RunContext
from monitor.pipeline.fingerprints import build_baseline_identity, list_identity_changes
from monitor.segments import split_model_key
from monitor.store import drift_state
from monitor.store.baselines import list_baselines
from monitor.store.drift_state import StoredReference
from monitor.store.exclusions import find_excluded_days
from monitor.store.versions import ModelVersion, list_versions

DayRange = tuple[date, date]

_SOURCE_KEYS = {"table", "query"}
_PERIOD_KEYS = {"start", "end", "first", "baseline_table", "baseline_query"}
# The keys of an identity that a kind's summaries do not depend on.
_IGNORED_KEYS = {
    AlertKind.VOLUME: {*_PERIOD_KEYS, "threshold", "features", "entity", "round_scores"},
    AlertKind.SCORE_DRIFT: {"features", "entity"},
    AlertKind.FEATURE_DRIFT: {"threshold", "entity", "round_scores"},
}
# After an edit of these alone, a reference whose rows are purged stays in use.
_ADDITIVE_KEYS = {"dimensions", "segment_bins", "threshold"}
# The first days that stand in for a baseline whose rows are gone.
_MIN_FALLBACK_DAYS = {AlertKind.SCORE_DRIFT: FIRST_DAY_COUNT, AlertKind.FEATURE_DRIFT: 7}
_MAX_FALLBACK_DAYS = 14


class DriftReferences:
    """The references of one model. They load on first use, once its versions are counted."""

    def __init__(self, context: RunContext) -> None:
        self.context, self.model = context, context.model
        self.summarizer = Summarizer(context.model)
        self.last_ended_day = get_last_ended_day(context.model, context.now)
        # The kinds for which this run has created a reference.
        self.new_kinds: set[AlertKind] = set()
        # The model keys and kinds whose stored reference an edit of the settings has outdated.
        self.outdated: set[tuple[str, AlertKind]] = set()
        success = context.lease.state.last_success_at
        self._last_old_day = success and get_last_ended_day(self.model, success)

    @cached_property
    def versions(self) -> dict[str, ModelVersion]:
        """By model key."""
        if not self.model.columns.version:
            return {}
        with self.context.lease.store.read() as connection:
            return {item.key: item for item in list_versions(connection, self.model.name)}

    @property
    def row_keys(self) -> list[str]:
        """The model keys that have volume and scores."""
        return list(self.versions) if self.model.columns.version else [self.model.name]

    @cached_property
    def excluded_days(self) -> set[date]:
        return self.context.lease.read(find_excluded_days, self.model.name)

    def get_reference(self, key: str, kind: AlertKind) -> Reference | None:
        stored = self._references.get((key, kind))
        return stored.reference if stored else None

    def get_last_old_day(self, kind: AlertKind, key: str) -> date:
        """Return the last day that had been evaluated before the check of `kind` started."""
        keys = self.row_keys if kind is AlertKind.VOLUME else [key]
        stored = filter(None, (self._references.get((name, kind)) for name in keys))
        return min((item.last_old_day or date.min for item in stored), default=date.min)

    def save_reference(self, key: str, kind: AlertKind, reference: Reference) -> None:
        labels = list_stream_bin_labels(
            self.model, Stream(kind, split_model_key(key)[1], reference)
        )
        with self.context.lease.write() as connection:
            stored = StoredReference(self._identity, reference, self._last_old_day)
            drift_state.save_reference(connection, key, kind, stored, labels)
        self._references[key, kind] = stored
        self.new_kinds.add(kind)

    def discard_reference(self, key: str, kind: AlertKind) -> None:
        """Ignore the stored reference for the rest of this run, so that a new one replaces it."""
        del self._references[key, kind]
        self.outdated.add((key, kind))

    def find_baseline_range(self) -> DayRange | None:
        """Return the baseline days of the whole model, which are TABLE_DAY for a table.

        Returns None for `baseline.first` while the first day is unknown.
        """
        baseline = self.model.baseline
        if baseline.start and baseline.end:
            return baseline.start, baseline.end
        if not baseline.first:
            return TABLE_DAY, TABLE_DAY
        if self.model.columns.version:
            start = min((item.first_day for item in self.versions.values()), default=None)
            return (start, start + baseline.first - DAY) if start else None
        records = self.context.lease.read(list_baselines, self.model.name)
        ranges = [(r.start_day, r.end_day) for r in records if r.start_day and r.end_day]
        return next((r for r in reversed(ranges) if r[1] + DAY - r[0] == baseline.first), None)

    def find_fallback_range(
        self, first: date | None, last_day: date, kind: AlertKind
    ) -> DayRange | None:
        """Return the days from `first`, the first with rows, once enough of them have ended."""
        if not first or first + _MIN_FALLBACK_DAYS[kind] * DAY > last_day + DAY:
            return None
        # The latest days are left to be tested, as far as possible.
        day_count = min(
            _MAX_FALLBACK_DAYS, max(_MIN_FALLBACK_DAYS[kind], ((last_day - first).days + 1) // 2)
        )
        return first, first + (day_count - 1) * DAY

    @cached_property
    def _identity(self) -> dict[str, Any]:
        model = self.model
        return build_baseline_identity(model) | {
            "first": model.baseline.first and model.baseline.first.days,
            "version": model.columns.version,
            "dimensions": sorted(model.dimension_keys),
            "segment_bins": {name: list(edges) for name, edges in model.segment_bins.items()},
            "threshold": [model.threshold, model.columns.threshold],
            "features": list(model.features),
        }

    @cached_property
    def _has_kept_baseline(self) -> bool:
        """Whether an earlier run's baseline has the current source, as after a harmless edit."""
        with self.context.lease.store.read() as connection:
            records = [list_baselines(connection, key)[-1:] for key in self.row_keys]
        return any(
            record.built_at < self.context.now
            and not list_identity_changes(record.identity, self._identity) & _SOURCE_KEYS
            for (record,) in filter(None, records)
        )

    @cached_property
    def _references(self) -> dict[tuple[str, AlertKind], StoredReference]:
        with self.context.lease.store.read() as connection:
            stored = drift_state.find_references(connection, {self.model.name, *self.row_keys})
        for (key, kind), item in stored.items():
            changes = self._find_changes(key, kind, item.identity)
            if changes and changes <= _ADDITIVE_KEYS and self._is_purged(stored, key, kind):
                self._keep_reference(key, kind, item.identity, changes)
            elif changes:
                self.outdated.add((key, kind))
        return {name: item for name, item in stored.items() if name not in self.outdated}

    def _find_changes(self, key: str, kind: AlertKind, identity: dict[str, Any]) -> set[str]:
        """Return the keys of a stored `identity` whose edit affects the reference."""
        changes = list_identity_changes(identity, self._identity) - _IGNORED_KEYS[kind]
        if changes & _SOURCE_KEYS and self._has_kept_baseline:
            changes -= _SOURCE_KEYS
        version, start, end = (
            self.versions.get(key),
            self.model.baseline.start,
            self.model.baseline.end,
        )
        has_own_period = version and not (
            start and end and version.first_day <= end and start <= version.last_day
        )
        # A reference serves until the baseline that replaces it has ended.
        is_pending = end is not None and end > self.last_ended_day
        return changes - _PERIOD_KEYS if has_own_period or is_pending else changes

    def _is_purged(
        self, stored: Mapping[tuple[str, AlertKind], StoredReference], key: str, kind: AlertKind
    ) -> bool:
        """Return whether the source has no rows left up to the last day of the reference."""
        # Volume has no days of its own.
        item = stored.get((key, AlertKind.SCORE_DRIFT if kind is AlertKind.VOLUME else kind))
        if not item or item.reference.first_day == TABLE_DAY:
            return False
        earliest_day = self.context.reader.find_earliest_day(item.reference.first_day)
        return (earliest_day or date.max) > item.reference.last_day

    def _keep_reference(
        self, key: str, kind: AlertKind, identity: dict[str, Any], changes: set[str]
    ) -> None:
        identity = identity | {name: self._identity[name] for name in changes}
        with self.context.lease.write() as connection:
            drift_state.update_reference_identity(connection, key, kind, identity)
            if "threshold" in changes:
                drift_state.clear_predicted_shares(connection, key)
