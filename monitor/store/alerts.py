"""Reads and writes alerts."""

import json
from collections.abc import Collection, Iterable
from datetime import date
from itertools import batched

import sqlalchemy as sa

from monitor.detection.types import DRIFT_KINDS, Alert, CloseReason, Severity
from monitor.segments import split_model_key
from monitor.store import tables
from monitor.store.database import upsert
from monitor.store.serializers import (
    deserialize_comments,
    deserialize_details,
    serialize_comments,
    serialize_details,
)

_columns = tables.alerts.c
_INCIDENT_BATCH_SIZE = 10_000
SELECT_ALERTS = (
    sa.select(tables.alerts, tables.series.c.segment, tables.series.c.class_name)
    .join(tables.series, tables.series.c.id == _columns.series_id)
    .order_by(_columns.opened, _columns.id)
)


def select_alerts(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Alert]:
    """Return the alerts that meet `conditions`, oldest first. For use inside `store` only."""
    return fetch_alerts(connection, SELECT_ALERTS.where(*conditions))


def fetch_alerts(
    connection: sa.Connection, query: sa.Executable, **parameters: object
) -> list[Alert]:
    """Return the alerts of `query`, which is SELECT_ALERTS with conditions."""
    return [
        Alert(
            id=row.id,
            model=row.model,
            series_id=row.series_id,
            segment=json.loads(row.segment),
            class_name=row.class_name,
            baseline_version=row.baseline_version,
            kind=row.kind,
            severity=Severity(row.severity),
            opened=row.opened,
            details=deserialize_details(row.details),
            closed=row.closed,
            close_reason=row.close_reason and CloseReason(row.close_reason),
            notification_pending=row.notification_pending,
            incident=row.incident,
            critical_since=row.critical_since,
            worsened_on=row.worsened_on,
            worsening_count=row.worsening_count,
            acknowledged=row.acknowledged,
            comments=deserialize_comments(row.comments),
            model_version=row.model_version,
            feature=row.feature,
            finding=row.finding,
        )
        for row in connection.execute(query, parameters)
    ]


def get_alert(connection: sa.Connection, alert_id: str) -> Alert | None:
    return next(iter(select_alerts(connection, _columns.id == alert_id)), None)


def find_alerts_by_id(
    connection: sa.Connection, target_id: str, model: str | None = None
) -> list[Alert]:
    """Return the alert whose id is `target_id`, or all the alerts of that incident."""
    is_target = (_columns.id == target_id) | (_columns.incident == target_id)
    return select_alerts(connection, _filter_model(model), is_target)


def find_alerts(connection: sa.Connection, model: str | None = None) -> list[Alert]:
    """Return the open and closed alerts of `model`, or of all models, oldest first."""
    return select_alerts(connection, _filter_model(model))


def find_alerts_of_kind(connection: sa.Connection, model: str, kind: str) -> list[Alert]:
    return select_alerts(connection, _filter_model(model), _columns.kind == kind)


def find_open_alerts(connection: sa.Connection, model: str | None = None) -> list[Alert]:
    """Return the open alerts of `model`, or of all models, oldest first."""
    return select_alerts(connection, _filter_model(model), _columns.closed.is_(None))


def find_alerts_open_since(
    connection: sa.Connection, model_key: str, baseline_version: int | None, day: date
) -> list[Alert]:
    """Return one baseline's alerts that are open, or that closed on `day` or later."""
    model, model_version = split_model_key(model_key)
    return select_alerts(
        connection,
        _columns.model == model,
        _columns.model_version == model_version,
        _columns.baseline_version == baseline_version,
        _columns.closed.is_(None) | (_columns.closed >= day),
    )


def save_alerts(connection: sa.Connection, alerts: Iterable[Alert]) -> None:
    rows = [
        {
            "id": alert.id,
            "model": alert.model,
            "series_id": alert.series_id,
            "baseline_version": alert.baseline_version,
            "kind": alert.kind,
            "severity": alert.severity,
            "opened": alert.opened,
            "closed": alert.closed,
            "close_reason": alert.close_reason,
            "details": serialize_details(alert.details),
            "notification_pending": alert.notification_pending,
            "incident": alert.incident,
            "critical_since": alert.critical_since,
            "worsened_on": alert.worsened_on,
            "worsening_count": alert.worsening_count,
            "acknowledged": alert.acknowledged,
            "comments": serialize_comments(alert.comments),
            "model_version": alert.model_version,
            "feature": alert.feature,
            "finding": alert.finding,
        }
        for alert in alerts
    ]
    upsert(connection, tables.alerts, rows)


def _filter_model(model: str | None) -> sa.ColumnElement[bool]:
    """A model's name selects the alerts of all its versions, and a version's key its own."""
    if model is None:
        return sa.true()
    name, version = split_model_key(model)
    is_model = _columns.model == name
    return is_model if version is None else is_model & (_columns.model_version == version)


def find_closed_drift_alerts(connection: sa.Connection, incidents: Collection[str]) -> list[Alert]:
    is_closed_drift = _columns.kind.in_(DRIFT_KINDS) & _columns.closed.is_not(None)
    return [
        alert
        for batch in batched(incidents, _INCIDENT_BATCH_SIZE, strict=False)
        for alert in select_alerts(connection, is_closed_drift, _columns.incident.in_(batch))
    ]
