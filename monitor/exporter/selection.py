"""Selects the versions and series that a model exports, so that their number is bounded."""

import json
from collections.abc import Collection, Iterable, Sequence
from datetime import date

import sqlalchemy as sa

from monitor.config.model import Model
from monitor.detection.types import Severity
from monitor.segments import compute_series_id, split_model_key
from monitor.store.gauge_queries import (
    AlertLabels,
    get_latest_labelled_day,
    list_series_by_row_count,
)
from monitor.store.results import Result, find_results
from monitor.store.versions import ModelVersion

# Applies to the serving versions, and again to those of the latest labelled day.
MAX_VERSIONS = 10


def select_versions(
    connection: sa.Connection, versions: Sequence[ModelVersion], alerts: Iterable[AlertLabels]
) -> list[ModelVersion]:
    """Return the versions that serve or have an alert, and those of the latest labelled day."""
    alerting_names = {alert.model_version for alert in alerts}
    newest_day = max(version.last_day for version in versions)
    labelled_day = get_latest_labelled_day(connection, [version.key for version in versions])
    selected = _select_day_versions(versions, newest_day, alerting_names)
    if labelled_day and labelled_day != newest_day:
        selected += _select_day_versions(versions, labelled_day, ())
    return list({version.name: version for version in selected}.values())


def _select_day_versions(
    versions: Sequence[ModelVersion], day: date, alerting_names: Collection[str | None]
) -> list[ModelVersion]:
    """Return up to MAX_VERSIONS: the largest on `day`, the alerting ones, then by row count."""
    candidates = [
        item for item in versions if day in item.row_counts or item.name in alerting_names
    ]
    largest, *others = sorted(candidates, key=lambda item: -item.row_counts.get(day, 0))
    others.sort(key=lambda item: item.name not in alerting_names)
    return [largest, *others][:MAX_VERSIONS]


def rank_alerting_series(model_key: str, alerts: Iterable[AlertLabels]) -> dict[int, int]:
    """Return the highest severity rank among `alerts`, by series id of `model_key`.

    An alert without a version applies to its segment in every version.
    """
    model_version, ranks = split_model_key(model_key)[1], dict[int, int]()
    for alert in alerts:
        if alert.model_version == model_version:
            series_id = alert.series_id
        elif alert.model_version is None:
            series_id = compute_series_id(model_key, json.loads(alert.segment), alert.class_name)
        else:
            continue
        ranks[series_id] = max(ranks.get(series_id, 0), Severity(alert.severity).rank)
    return ranks


def select_results(
    connection: sa.Connection,
    model: Model,
    day: date,
    max_segments: int,
    alert_ranks: dict[int, int],
) -> list[Result]:
    """Return up to `max_segments` results: overall, critical, other alerting, then the largest."""
    class_names = None, *model.columns.classes
    overall_ids = {compute_series_id(model.name, {}, name) for name in class_names}
    series_ids = sorted(
        list_series_by_row_count(connection, model.name, day),
        key=lambda series_id: (series_id not in overall_ids, -alert_ranks.get(series_id, 0)),
    )
    series_ids = series_ids[: max(max_segments, len(overall_ids))]
    return list(find_results(connection, model.name, day, day, series_ids))
