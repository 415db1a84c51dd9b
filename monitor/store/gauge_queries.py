"""The queries with which the exporter selects its alerts, versions and series."""

from collections.abc import Collection
from datetime import date
from typing import NamedTuple

import sqlalchemy as sa

from monitor.detection.types import AlertKind, Status
from monitor.store.days import IS_DUE_DAY
from monitor.store.drift_tables import drift_results
from monitor.store.tables import alerts, days, results, series


class AlertLabels(NamedTuple):
    series_id: int
    kind: str
    severity: str
    model_version: str | None
    feature: str | None
    incident: str
    # The segment as JSON.
    segment: str
    dimension: str
    label: str
    class_name: str | None


class FeatureDrift(NamedTuple):
    series_id: int
    feature: str
    psi: float | None
    null_share: float | None


def list_open_alert_labels(connection: sa.Connection, model: str) -> list[AlertLabels]:
    """Return the gauge labels of each open alert, without loading its details."""
    query = (
        sa.select(
            *alerts.c["series_id", "kind", "severity", "model_version", "feature", "incident"],
            *series.c["segment", "dimension", "label", "class_name"],
        )
        .join(series, series.c.id == alerts.c.series_id)
        .where(alerts.c.model == model, alerts.c.closed.is_(None))
    )
    return list(map(AlertLabels._make, connection.execute(query).all()))


def get_latest_labelled_day(connection: sa.Connection, model_keys: Collection[str]) -> date | None:
    """Return the latest day on which any of `model_keys` has rows that do not wait for labels."""
    query = sa.select(sa.func.max(days.c.day)).where(
        days.c.model.in_(model_keys),
        days.c.row_count > 0,
        days.c.status != Status.WAITING_FOR_LABELS,
        IS_DUE_DAY,
    )
    day: date | None = connection.scalar(query)
    return day


def list_series_by_row_count(connection: sa.Connection, model_key: str, day: date) -> list[int]:
    """Return the ids of the series that have a result on `day`, the largest first."""
    row_count = results.c.n_pos + results.c.n_neg + results.c.n_unlabelled + results.c.n_invalid
    query = sa.select(results.c.series_id).filter_by(model=model_key, day=day)
    return list(connection.scalars(query.order_by(row_count.desc(), results.c.series_id)))


def list_feature_drift(connection: sa.Connection, model: str, day: date) -> list[FeatureDrift]:
    """Return the drift of each feature and series on `day`, the largest series first."""
    columns = drift_results.c
    query = sa.select(*columns[FeatureDrift._fields])
    query = query.filter_by(model=model, day=day, kind=AlertKind.FEATURE_DRIFT)
    query = query.order_by(columns.row_count.desc(), columns.series_id, columns.feature)
    return list(map(FeatureDrift._make, connection.execute(query).all()))
