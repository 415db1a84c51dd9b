"""Loads from the store all that one model's gauges need."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import takewhile
from typing import Any

import sqlalchemy as sa

from monitor.config.model import Model
from monitor.config.settings import Metrics
from monitor.detection.types import Status
from monitor.exporter.labelled_day import LabelledDay, load_labelled_day
from monitor.exporter.latest_day import load_feature_drift, load_overall_drift
from monitor.exporter.selection import rank_alerting_series, select_results, select_versions
from monitor.segments import Segment, compute_series_id
from monitor.store.alert_summaries import IncidentSummary
from monitor.store.baselines import BaselineRecord, get_baseline
from monitor.store.days import get_latest_day
from monitor.store.exclusions import Exclusion
from monitor.store.gauge_queries import AlertLabels, FeatureDrift, list_open_alert_labels
from monitor.store.models import ModelState, get_model_state
from monitor.store.results import Result, find_baseline_results, find_results
from monitor.store.silences import Silence
from monitor.store.summaries import find_model_waiting_days, get_latest_version_day
from monitor.store.versions import ModelVersion, list_versions


@dataclass(frozen=True)
class SnapshotKey:
    """A snapshot is valid while its key is unchanged. Each write increments `state.revision`."""

    model: Model
    limits: Metrics
    state: ModelState
    # Commands change these fields without a run, and so without a new revision.
    silences: Sequence[Silence]
    exclusions: Sequence[Exclusion]
    open_incidents: Sequence[IncidentSummary]

    def is_excluded(self, day: date) -> bool:
        return any(item.first_day <= day <= item.last_day for item in self.exclusions)


@dataclass(frozen=True)
class VersionSnapshot:
    """One version of a model, or the whole of a model without `columns.version`."""

    model_version: str | None
    baseline: BaselineRecord | None
    baseline_overall: Result | None
    # The overall result of each day that waits for labels, by its days before the latest day.
    waiting_results: dict[int, Result]
    labelled_day: LabelledDay | None
    # The results of the model's latest day. Empty if this version has no rows on it.
    latest_results: list[Result]


@dataclass(frozen=True)
class VersionTraffic:
    model_version: str
    # Its share of the rows of the model's newest day with rows.
    row_share: float
    # The first day since which it served without a break.
    start_day: date
    last_day: date


@dataclass(frozen=True)
class ModelSnapshot:
    key: SnapshotKey
    open_alerts: list[AlertLabels]
    silenced_alerts: list[AlertLabels]
    # The latest day that has ended and that a run has read.
    latest_day: date | None
    waiting_day_count: int
    versions: list[VersionSnapshot]
    traffic: list[VersionTraffic]
    overall_drift: list[dict[str, Any]]
    feature_drift: list[tuple[Segment, FeatureDrift]]


def load_model_snapshot(connection: sa.Connection, key: SnapshotKey) -> ModelSnapshot:
    model, name = key.model, key.model.name
    alerts = list_open_alert_labels(connection, name)
    all_versions = list_versions(connection, name) if model.columns.version else []
    if all_versions:
        selected = select_versions(connection, all_versions, alerts)
        models = [model.select_version(version.name) for version in selected]
        latest_day: date | None = get_latest_version_day(model, key.state, all_versions)
    else:
        selected, models, latest_day = [], [model], get_latest_day(connection, name)
    waiting_days = find_model_waiting_days(connection, key.state, all_versions)
    # The versions share the cap on segments.
    max_segments = max(key.limits.max_segments // len(models), 1)
    limits = key.limits.model_copy(update={"max_segments": max_segments})
    versions = [
        _load_version(connection, item, limits, alerts, latest_day, waiting_days) for item in models
    ]
    overall_drift, feature_drift = [], []
    if latest_day:
        keys = [item.name for item in models]
        overall_drift = load_overall_drift(connection, model, keys, latest_day)
        results = (result for version in versions for result in version.latest_results)
        feature_drift = load_feature_drift(connection, model, latest_day, results, alerts)
    return ModelSnapshot(
        key,
        alerts,
        silenced_alerts=[
            alert
            for alert in alerts
            if any(silence.covers(name, json.loads(alert.segment)) for silence in key.silences)
        ],
        latest_day=latest_day,
        waiting_day_count=len(waiting_days),
        versions=versions,
        traffic=[_summarize_traffic(version, all_versions) for version in selected],
        overall_drift=overall_drift,
        feature_drift=feature_drift,
    )


def _summarize_traffic(version: ModelVersion, versions: Sequence[ModelVersion]) -> VersionTraffic:
    days = sorted({day for item in versions for day in item.row_counts}, reverse=True)
    total = sum(item.row_counts.get(days[0], 0) for item in versions)
    served_days = takewhile(version.row_counts.__contains__, days[days.index(version.last_day) :])
    row_share = version.row_counts.get(days[0], 0) / total
    return VersionTraffic(version.name, row_share, min(served_days), version.last_day)


def _load_version(
    connection: sa.Connection,
    model: Model,
    limits: Metrics,
    alerts: Sequence[AlertLabels],
    latest_day: date | None,
    waiting_days: Sequence[date],
) -> VersionSnapshot:
    """`model.name` is the version's key. `latest_day` and `waiting_days` span versions."""
    key, overall_ids = model.name, [compute_series_id(model.name, {})]
    version = get_model_state(connection, key).baseline_version
    pooled = find_baseline_results(connection, key, version, overall_ids) if version else []
    alert_ranks = rank_alerting_series(key, alerts)
    day = get_latest_day(connection, key, skip_waiting=True)
    labelled_day = load_labelled_day(connection, model, day, limits, alert_ranks) if day else None
    latest_results, waiting_results = labelled_day.results if labelled_day else [], {}
    if latest_day and latest_day != day:
        latest_results = select_results(
            connection, model, latest_day, limits.max_segments, alert_ranks
        )
    if latest_day and waiting_days:
        results = find_results(connection, key, waiting_days[0], waiting_days[-1], overall_ids)
        waiting_results = {
            (latest_day - result_day).days: result
            for result in results
            if (result_day := date.fromisoformat(result["day"])) in waiting_days
            and result["status"] == Status.WAITING_FOR_LABELS
        }
    return VersionSnapshot(
        model.model_version,
        get_baseline(connection, key, version),
        pooled[0] if pooled else None,
        waiting_results,
        labelled_day,
        latest_results,
    )
