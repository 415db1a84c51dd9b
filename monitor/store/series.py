"""The segments and classes that each model has had."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable

import polars as pl
import sqlalchemy as sa

from monitor.detection.types import Alert
from monitor.segments import Segment, Series, format_dimension_label, format_segment_label
from monitor.store import tables
from monitor.store.database import insert_frame

_columns = tables.series.c
_SCHEMA = {column.name: pl.Int64 if column.primary_key else pl.String for column in _columns}
_SELECT_IDS = sa.select(_columns.id).filter_by(model=sa.bindparam("model"))


def register_series(connection: sa.Connection, model: str, series: Iterable[Series]) -> None:
    """Insert the series that are new. A stored one keeps the column order of its segment."""
    stored_ids = set(connection.scalars(_SELECT_IDS, {"model": model}))
    rows = [
        (
            member.id,
            model,
            json.dumps(member.segment),
            member.class_name,
            format_dimension_label(member.segment),
            format_segment_label(member.segment),
        )
        for member in series
        if member.id not in stored_ids
    ]
    if rows:
        insert_frame(connection, tables.series, pl.DataFrame(rows, _SCHEMA, orient="row"))


def register_alert_series(connection: sa.Connection, alerts: Iterable[Alert]) -> None:
    series_by_key: dict[str, dict[int, Series]] = defaultdict(dict)
    for alert in alerts:
        member = Series(alert.series_id, alert.model_key, alert.segment, alert.class_name)
        series_by_key[alert.model_key][member.id] = member
    for key, series in series_by_key.items():
        register_series(connection, key, series.values())


def find_series(connection: sa.Connection, series_ids: Collection[int]) -> list[Series]:
    return _select_series(connection, _columns.id.in_(series_ids))


def list_model_series(connection: sa.Connection, model: str) -> list[Series]:
    return _select_series(connection, _columns.model == model)


def list_class_series(connection: sa.Connection, model: str, segment: Segment) -> list[Series]:
    """Return the per-class series of one segment of a multi-class model."""
    same_segment = (_columns.model == model) & (_columns.label == format_segment_label(segment))
    return _select_series(connection, same_segment & _columns.class_name.is_not(None))


def list_small_dimension_series(
    connection: sa.Connection, model: str, class_name: str | None, max_segment_count: int
) -> list[Series]:
    """Return one class's series in the dimensions with at most `max_segment_count` segments."""
    same_class = (_columns.model == model) & (_columns.class_name == class_name)
    dimensions = (
        sa.select(_columns.dimension)
        .where(same_class)
        .group_by(_columns.dimension)
        .having(sa.func.count() <= max_segment_count)
    )
    return _select_series(connection, same_class & _columns.dimension.in_(dimensions))


def _select_series(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> list[Series]:
    return [
        Series(row.id, row.model, json.loads(row.segment), row.class_name)
        for row in connection.execute(sa.select(tables.series).where(condition))
    ]
