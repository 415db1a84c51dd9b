"""Loads the drift of the latest day that has ended, whether or not it waits for labels."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

import sqlalchemy as sa

from monitor.config.model import Model
from monitor.detection.types import AlertKind
from monitor.segments import Segment, compute_series_id
from monitor.store.drift_results import find_drift_results
from monitor.store.gauge_queries import AlertLabels, FeatureDrift, list_feature_drift
from monitor.store.results import Result

# Pairs of feature and segment, per model.
MAX_FEATURE_SERIES = 1000


def load_feature_drift(
    connection: sa.Connection,
    model: Model,
    day: date,
    results: Iterable[Result],
    alerts: Iterable[AlertLabels],
) -> list[tuple[Segment, FeatureDrift]]:
    """Return up to MAX_FEATURE_SERIES in the segments of `results`: overall, alerting, largest."""
    if not model.features:
        return []
    segments = {compute_series_id(model.name, row["segment"]): row["segment"] for row in results}
    alerting_pairs = {(alert.series_id, alert.feature) for alert in alerts}
    rows = [
        row
        for row in list_feature_drift(connection, model.name, day)
        if row.series_id in segments and row.feature in model.features
    ]
    rows.sort(key=lambda row: (row.series_id, row.feature) not in alerting_pairs)
    rows.sort(key=lambda row: bool(segments[row.series_id]))
    return [(segments[row.series_id], row) for row in rows[:MAX_FEATURE_SERIES]]


def load_overall_drift(
    connection: sa.Connection, model: Model, model_keys: Sequence[str], day: date
) -> list[dict[str, Any]]:
    """Return the model's overall volume, and the overall scores of each of `model_keys`."""
    keys, kinds = {model.name, *model_keys}, (AlertKind.VOLUME, AlertKind.SCORE_DRIFT)
    class_names = None, *model.columns.classes
    series_ids = [compute_series_id(key, {}, name) for key in keys for name in class_names]
    return [
        row
        for row in find_drift_results(connection, keys, day, day, series_ids, kinds)
        # The plain name keeps the scores of the days before `columns.version` was set.
        if row["kind"] == AlertKind.VOLUME
        or model.name in model_keys
        or row["model_version"] is not None
    ]
