"""Counts and rankings of alerts and incidents, for the exporter and the web pages."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from monitor.detection.alert_state import compute_incident_id
from monitor.detection.types import PERFORMANCE_KINDS, Alert, AlertKind, Severity
from monitor.segments import compute_series_id
from monitor.store.alerts import select_alerts
from monitor.store.tables import alerts, series


class IncidentSummary(NamedTuple):
    id: str
    # The highest among its open alerts, or among all of them once it has closed.
    severity: Severity
    opened: date
    critical_since: date | None
    worsened_on: date | None
    # The day on which its last alert closed. None while one is open.
    closed: date | None
    acknowledged: datetime | None
    alert_count: int
    open_alert_count: int


@dataclass(frozen=True)
class AlertFilter:
    """Selects a model's open alerts."""

    model: str
    # Selects the alerts that were open on this day, at that day's severity. None is the present.
    open_on: date | None = None
    # None selects every series.
    series_ids: Collection[int] | None = None
    # Also selects the alerts that span this day, counting their closing day.
    or_spanning: date | None = None
    # Selects these incidents' alerts, and includes those that have closed.
    incident_ids: Collection[str] | None = None


def count_alerts_by_severity(connection: sa.Connection, alert_filter: AlertFilter) -> Counter[str]:
    critical = sa.case((_build_is_critical(alert_filter.open_on), 1))
    query = sa.select(sa.func.count(critical), sa.func.count())
    critical_count, total = connection.execute(query.where(_build_condition(alert_filter))).one()
    return Counter({Severity.CRITICAL: critical_count, Severity.WARNING: total - critical_count})


def count_version_alerts(connection: sa.Connection, model: str) -> Counter[tuple[str, str]]:
    """Return the number of open alerts by model version and severity."""
    columns = alerts.c.model_version, alerts.c.severity
    query = sa.select(*columns, sa.func.count()).where(_build_condition(AlertFilter(model)))
    rows = connection.execute(query.group_by(*columns))
    return Counter({(version, severity): count for version, severity, count in rows})


def find_top_alerts(
    connection: sa.Connection, alert_filter: AlertFilter, limit: int, offset: int = 0
) -> list[Alert]:
    """Return `limit` alerts from `offset` on, by descending priority."""
    query = sa.select(alerts.c.id).where(_build_condition(alert_filter))
    query = query.order_by(*_build_priority_order(alert_filter))
    return _load_alerts_in_order(connection, query.limit(limit).offset(offset))


def find_top_alerts_per_incident(
    connection: sa.Connection, alert_filter: AlertFilter, limit: int
) -> list[Alert]:
    """Return `limit` alerts: each incident's first by priority, then each one's second, and so on.

    An incident with many alerts therefore does not displace the others. Within an incident and
    severity the kinds take turns, AUC first, so that its drift does not displace its AUC drops.
    """
    order, row_number = _build_priority_order(alert_filter), sa.func.row_number()
    ranked = (
        sa.select(
            *alerts.c["id", "incident", "kind"],
            _build_is_critical(alert_filter.open_on).label("is_critical"),
            row_number.over(order_by=order).label("priority"),
            row_number.over(partition_by=[*alerts.c["incident", "kind"]], order_by=order).label(
                "kind_rank"
            ),
        )
        .where(_build_condition(alert_filter))
        .subquery()
    )
    is_other_kind = ranked.c.kind != AlertKind.AUC
    incident_order = (
        ranked.c.is_critical.desc(),
        ranked.c.kind_rank,
        is_other_kind,
        ranked.c.priority,
    )
    rank = row_number.over(partition_by=ranked.c.incident, order_by=incident_order)
    top = sa.select(ranked).order_by(rank, ranked.c.priority).limit(limit).subquery()
    return _load_alerts_in_order(connection, sa.select(top.c.id).order_by(top.c.priority))


def find_series_alerts(
    connection: sa.Connection,
    model: str,
    series_ids: Collection[int],
    first: date,
    last: date,
    limit: int,
) -> list[Alert]:
    """Return up to `limit` alerts of `series_ids` that overlap the range, newest first."""
    query = _select_overlapping(model, first, last).where(alerts.c.series_id.in_(series_ids))
    return _load_alerts_in_order(connection, query.limit(limit))


def find_distribution_alerts(
    connection: sa.Connection, model: str, first: date, last: date, limit: int
) -> list[Alert]:
    """Return up to `limit` score and feature drift alerts that overlap the range, newest first."""
    kinds = AlertKind.SCORE_DRIFT, AlertKind.FEATURE_DRIFT
    query = _select_overlapping(model, first, last).where(alerts.c.kind.in_(kinds))
    return _load_alerts_in_order(connection, query.limit(limit))


def get_series_severities(
    connection: sa.Connection, alert_filter: AlertFilter
) -> dict[int, Severity]:
    """Return the highest severity among the selected alerts, by series id."""
    critical_count = sa.func.count(sa.case((_build_is_critical(alert_filter.open_on), 1)))
    query = sa.select(alerts.c.series_id, critical_count).where(_build_condition(alert_filter))
    rows = connection.execute(query.group_by(alerts.c.series_id))
    return {id_: Severity.CRITICAL if count else Severity.WARNING for id_, count in rows}


def summarize_incidents(
    connection: sa.Connection, alert_filter: AlertFilter
) -> list[IncidentSummary]:
    """Return a summary of each incident's selected alerts, as of `open_on`, by id.

    An incident is acknowledged once an alert at its severity is, until one worsens. An alert that
    only joins it pages nobody, and so does not clear the acknowledgement.
    """
    day, columns, func = alert_filter.open_on, alerts.c, sa.func
    is_open, is_critical = _build_is_open(day), _build_is_critical(day)
    has_worsened = columns.worsened_on <= (day or date.max)
    query = sa.select(
        columns.incident,
        func.min(columns.opened).label("opened"),
        func.min(sa.case((is_critical, columns.critical_since))).label("critical_since"),
        func.max(sa.case((has_worsened, columns.worsened_on))).label("worsened_on"),
        func.max(columns.closed).label("closed"),
        func.max(columns.acknowledged).label("acknowledged"),
        func.max(sa.case((is_open, columns.acknowledged))).label("open_acknowledged"),
        func.max(sa.case((is_open & is_critical, columns.acknowledged))).label("critical_ack"),
        func.count().label("alert_count"),
        func.count(sa.case((is_open, 1))).label("open_count"),
        func.count(sa.case((is_critical, 1))).label("critical_count"),
        func.count(sa.case((is_open & is_critical, 1))).label("open_critical_count"),
        func.count(sa.case((is_open & has_worsened & columns.acknowledged.is_(None), 1))).label(
            "unacknowledged_worsening_count"
        ),
    ).where(_build_condition(alert_filter))
    rows = connection.execute(query.group_by(columns.incident).order_by(columns.incident))
    return list(map(_build_incident_summary, rows))


def resolve_incident(connection: sa.Connection, identifier: str) -> tuple[str, str] | None:
    """Return the model and incident id for an incident's id, an alert's id, or a former id.

    A warning that turns critical can leave the incident that it started and join another. Links
    that were sent with the first id then lead to the second.
    """
    query = sa.select(alerts.c.model, alerts.c.incident)
    condition = (alerts.c.incident == identifier) | (alerts.c.id == identifier)
    if row := connection.execute(query.where(condition).limit(1)).first():
        return row.model, row.incident
    escalated = query.add_columns(alerts.c.id, alerts.c.opened).filter_by(
        severity=Severity.CRITICAL
    )
    for model, incident_id, alert_id, opened in connection.execute(escalated).all():
        if compute_incident_id(alert_id, opened) == identifier:
            return model, incident_id
    return None


def _select_overlapping(model: str, first: date, last: date) -> sa.Select[Any]:
    query = sa.select(alerts.c.id).filter_by(model=model)
    query = query.where(
        alerts.c.opened <= last, alerts.c.closed.is_(None) | (alerts.c.closed >= first)
    )
    return query.order_by(alerts.c.opened.desc(), alerts.c.id)


def _build_incident_summary(row: sa.Row[*tuple[Any, ...]]) -> IncidentSummary:
    is_critical = row.open_critical_count if row.open_count else row.critical_count
    acknowledged = row.acknowledged
    if row.open_count:
        acknowledged = row.critical_ack if is_critical else row.open_acknowledged
    return IncidentSummary(
        id=row.incident,
        severity=Severity.CRITICAL if is_critical else Severity.WARNING,
        opened=row.opened,
        critical_since=row.critical_since,
        worsened_on=row.worsened_on,
        closed=None if row.open_count else row.closed,
        acknowledged=None if row.unacknowledged_worsening_count else acknowledged,
        alert_count=row.alert_count,
        open_alert_count=row.open_count,
    )


def _build_priority_order(alert_filter: AlertFilter) -> list[sa.ColumnElement[Any]]:
    # Sorted in SQL, and not by `detection.priority.get_alert_priority`: a model can have thousands
    # of open alerts, and LIMIT avoids deserializing all of them to show a few. The order
    # is the same up to `p_adjusted`; ties are broken by id.
    is_segment = sa.select((series.c.segment != "{}") | series.c.class_name.is_not(None)).where(
        series.c.id == alerts.c.series_id
    )
    overall_id = compute_series_id(alert_filter.model, {})
    return [
        _build_is_open(alert_filter.open_on).desc(),
        _build_is_critical(alert_filter.open_on).desc(),
        # Data quality alerts come first, because bad data invalidates the performance metrics.
        alerts.c.kind.in_(PERFORMANCE_KINDS),
        sa.case(
            (alerts.c.model_version.is_(None), alerts.c.series_id != overall_id),
            else_=is_segment.scalar_subquery(),
        ),
        alerts.c.details["p_adjusted"].as_float().nulls_last(),
        alerts.c.id,
    ]


def _build_is_open(day: date | None) -> sa.ColumnElement[bool]:
    is_open = alerts.c.closed.is_(None)
    return (alerts.c.opened <= day) & (is_open | (alerts.c.closed > day)) if day else is_open


def _build_is_critical(day: date | None) -> sa.ColumnElement[bool]:
    is_critical = alerts.c.severity == Severity.CRITICAL
    since = sa.func.coalesce(alerts.c.critical_since, alerts.c.opened)
    return is_critical & (since <= day) if day else is_critical


def _build_condition(alert_filter: AlertFilter) -> sa.ColumnElement[bool]:
    condition = _build_is_open(alert_filter.open_on)
    if alert_filter.incident_ids is not None:
        has_opened = alerts.c.opened <= (alert_filter.open_on or date.max)
        condition = has_opened & alerts.c.incident.in_(alert_filter.incident_ids)
    if day := alert_filter.or_spanning:
        condition |= (alerts.c.opened <= day) & (alerts.c.closed >= day)
    if alert_filter.series_ids is not None:
        condition &= alerts.c.series_id.in_(alert_filter.series_ids)
    return (alerts.c.model == alert_filter.model) & condition


def _load_alerts_in_order(connection: sa.Connection, id_query: sa.Select[Any]) -> list[Alert]:
    if not (alert_ids := connection.scalars(id_query).all()):
        return []
    by_id = {alert.id: alert for alert in select_alerts(connection, alerts.c.id.in_(alert_ids))}
    return [by_id[alert_id] for alert_id in alert_ids]
