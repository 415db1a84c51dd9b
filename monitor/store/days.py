"""Evaluated days, with the snapshots and checkpoints that a replay needs, and their retention."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import date, timedelta
from typing import Any

import polars as pl
import sqlalchemy as sa

from monitor.config.settings import Retention
from monitor.detection.alert_state import DetectorState
from monitor.detection.types import Status
from monitor.detection.window_test import HISTORY_DAYS
from monitor.store import tables
from monitor.store.database import upsert
from monitor.store.serializers import (
    JsonObject,
    deserialize_checkpoint,
    deserialize_metrics,
    serialize_checkpoint,
    serialize_metrics,
)
from monitor.store.tables import days

_SNAPSHOT_BATCH_SIZE = 8
# What retention leaves in place of a checkpoint.
_EXPIRED_CHECKPOINT: JsonObject = {}
# The `input_digest` of a day that was read before its labels were due.
EARLY_DIGEST = "early"
IS_DUE_DAY = (days.c.input_digest != EARLY_DIGEST) | days.c.final


@dataclass(frozen=True)
class DayRecord:
    """A row of the days table, without its checkpoint and snapshot."""

    day: date
    baseline_version: int | None
    status: str
    row_count: int
    final: bool
    input_digest: str
    checksum: dict[str, Any]


_SELECT_DAYS = sa.select(days.c.day).filter_by(model=sa.bindparam("model"))
_SELECT_RECORDS = _SELECT_DAYS.with_only_columns(
    *days.c[tuple(field.name for field in fields(DayRecord))]
).where(days.c.day.between(sa.bindparam("first"), sa.bindparam("last")))
_SELECT_BASELINE_DAYS = _SELECT_DAYS.where(
    days.c.baseline_version.is_not_distinct_from(sa.bindparam("version")),
    days.c.final == sa.bindparam("final"),
).order_by(days.c.day)
_SELECT_WAITING_DAY = _SELECT_DAYS.where(days.c.status == Status.WAITING_FOR_LABELS).limit(1)
_SELECT_LATEST_DAY = _SELECT_DAYS.order_by(days.c.day.desc()).limit(1)
_SELECT_LATEST_DUE_DAY = _SELECT_LATEST_DAY.where(IS_DUE_DAY)


def get_day_records(
    connection: sa.Connection, model: str, first: date, last: date
) -> dict[date, DayRecord]:
    rows = connection.execute(_SELECT_RECORDS, {"model": model, "first": first, "last": last})
    return {row.day: DayRecord(*row) for row in rows}


def find_final_days(connection: sa.Connection, model: str, version: int | None) -> set[date]:
    parameters = {"model": model, "version": version, "final": True}
    return set(connection.scalars(_SELECT_BASELINE_DAYS, parameters))


def find_populated_days(connection: sa.Connection, model: str, version: int | None) -> list[date]:
    """Return the evaluated days that had rows, oldest first."""
    query = sa.select(days.c.day).filter_by(model=model, baseline_version=version)
    return list(connection.scalars(query.where(days.c.row_count > 0).order_by(days.c.day)))


def reopen_days(connection: sa.Connection, model: str, version: int) -> None:
    """Make the days that a replay reads due again, since their baseline has changed."""
    update = days.update().filter_by(model=model, baseline_version=version)
    connection.execute(update.where(days.c.metrics_snapshot.is_not(None)).values(final=False))


def get_latest_day(
    connection: sa.Connection, model: str, skip_waiting: bool = False, skip_early: bool = False
) -> date | None:
    """Return the latest evaluated day.

    `skip_early` skips days whose labels were not due, and `skip_waiting` also incomplete ones.
    """
    query = _SELECT_LATEST_DUE_DAY if skip_waiting or skip_early else _SELECT_LATEST_DAY
    if skip_waiting:
        query = query.where(days.c.status != Status.WAITING_FOR_LABELS)
    day: date | None = connection.scalar(query, {"model": model})
    return day


def find_open_days(connection: sa.Connection, model: str, version: int | None) -> list[date]:
    """Return the stored days of a baseline that are not final, oldest first."""
    parameters = {"model": model, "version": version, "final": False}
    return list(connection.scalars(_SELECT_BASELINE_DAYS, parameters))


def find_labelled_snapshots(
    connection: sa.Connection, model: str, selected_days: Sequence[date]
) -> dict[date, pl.DataFrame]:
    """Return the metrics of those of `selected_days` that have rows and do not wait for labels."""
    query = sa.select(days.c.day, days.c.metrics_snapshot).where(
        days.c.model == model,
        days.c.day.in_(selected_days),
        days.c.status != Status.WAITING_FOR_LABELS,
        days.c.metrics_snapshot.is_not(None),
    )
    return {day: deserialize_metrics(snapshot) for day, snapshot in connection.execute(query)}


def has_waiting_days(connection: sa.Connection, model: str) -> bool:
    return connection.scalar(_SELECT_WAITING_DAY, {"model": model}) is not None


def has_days_after(connection: sa.Connection, model: str, version: int | None, day: date) -> bool:
    query = sa.select(days.c.day).filter_by(model=model, baseline_version=version)
    return connection.scalar(query.where(days.c.day > day).limit(1)) is not None


def load_checkpoint_before(
    connection: sa.Connection, model: str, version: int | None, day: date
) -> tuple[date, DetectorState]:
    """Return the last replayable day before `day` and its state, or an empty state."""
    query = _select_replayable(model, version, days.c.day, days.c.checkpoint)
    query = query.where(days.c.day < day).order_by(days.c.day.desc()).limit(1)
    row = connection.execute(query).first()
    if not row or row.checkpoint == _EXPIRED_CHECKPOINT:
        return day - timedelta(days=1), DetectorState()
    return row.day, deserialize_checkpoint(row.checkpoint, model, version)


def find_first_replayable_day(connection: sa.Connection, model: str, version: int | None) -> date:
    """Return the first day whose HISTORY_DAYS preceding days retention has left intact."""
    query = sa.select(sa.func.max(days.c.day)).filter_by(model=model, baseline_version=version)
    is_expired = sa.cast(days.c.checkpoint, sa.Text) == "{}"
    last_expired: date | None = connection.scalar(query.where(is_expired))
    return last_expired + timedelta(days=HISTORY_DAYS + 1) if last_expired else date.min


def find_checkpoints(
    connection: sa.Connection, model: str, version: int | None, selected_days: Sequence[date]
) -> dict[date, JsonObject]:
    """Return the serialized checkpoints of those of `selected_days` that are stored."""
    query = sa.select(days.c.day, days.c.checkpoint)
    query = query.filter_by(model=model, baseline_version=version)
    return dict(connection.execute(query.where(days.c.day.in_(selected_days))).all())


def iterate_snapshots(
    connection: sa.Connection, model: str, version: int | None, first: date, last: date
) -> Iterator[tuple[date, bool, pl.DataFrame | None]]:
    """Yield each replayable day, whether it is final, and its metrics, or None without rows."""
    query = _select_replayable(model, version, days.c.day, days.c.final, days.c.metrics_snapshot)
    query = query.where(days.c.day <= last).order_by(days.c.day).limit(_SNAPSHOT_BATCH_SIZE)
    rows = connection.execute(query.where(days.c.day >= first)).all()
    while rows:
        for row in rows:
            snapshot = row.metrics_snapshot
            yield row.day, row.final, deserialize_metrics(snapshot) if snapshot else None
        rows = connection.execute(query.where(days.c.day > rows[-1].day)).all()


def save_days(
    connection: sa.Connection,
    model: str,
    evaluated_days: Sequence[tuple[DayRecord, JsonObject, pl.DataFrame]],
) -> None:
    """Save each day's record, serialized checkpoint and flat metrics."""
    rows = [
        {
            "model": model,
            **vars(record),
            "checkpoint": checkpoint,
            "metrics_snapshot": serialize_metrics(metrics) if record.row_count else None,
        }
        for record, checkpoint, metrics in evaluated_days
    ]
    upsert(connection, days, rows)


def save_checkpoint(
    connection: sa.Connection, model: str, day: date, status: str, checkpoint: JsonObject
) -> None:
    update = days.update().filter_by(model=model, day=day)
    connection.execute(update.values(status=status, checkpoint=checkpoint))


def carry_over_day(
    connection: sa.Connection, model: str, record: DayRecord, version: int | None, final: bool
) -> None:
    """Assign a day whose rows are gone to the baseline `version`, keeping its results."""
    values: dict[str, Any] = {"final": final, "baseline_version": version}
    if record.baseline_version != version:
        # Results from another baseline remain as history, and are not replayed.
        values |= {"metrics_snapshot": None, "checkpoint": serialize_checkpoint(DetectorState())}
    connection.execute(days.update().filter_by(model=model, day=record.day).values(**values))


def apply_retention(
    connection: sa.Connection, model: str, retention: Retention, today: date
) -> None:
    """Delete old curves, results and snapshots. Baselines and alerts are never deleted."""
    # Gauges report this day, so it stays however old it is.
    reported_day = get_latest_day(connection, model, skip_waiting=True) or today
    for table, max_age in (
        (tables.curves, retention.curves),
        (tables.curves, retention.results),
        (tables.results, retention.results),
    ):
        if max_age:
            is_old = table.c.day < min(today - max_age, reported_day)
            connection.execute(table.delete().where(table.c.model == model, is_old))
    if retention.results:
        # A day's own row stays, or the day would be due again. The window test keeps its history.
        first_open = sa.select(sa.func.min(days.c.day)).filter_by(model=model, final=False)
        first_needed = min(connection.scalar(first_open) or reported_day, reported_day)
        cutoff = min(today - retention.results, first_needed - timedelta(days=HISTORY_DAYS))
        update = days.update().where(
            days.c.model == model, days.c.day < cutoff, days.c.metrics_snapshot.is_not(None)
        )
        connection.execute(update.values(metrics_snapshot=None, checkpoint=_EXPIRED_CHECKPOINT))


def _select_replayable(model: str, version: int | None, *columns: sa.Column[Any]) -> sa.Select[Any]:
    return sa.select(*columns).where(
        days.c.model == model,
        days.c.baseline_version == version,
        days.c.metrics_snapshot.is_not(None) | (days.c.row_count == 0),
    )
