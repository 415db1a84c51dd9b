"""What the drift stage keeps between runs: references, daily summaries and checkpoints."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import sqlalchemy as sa

from monitor.config.settings import Retention
from monitor.detection.drift.detector import TrackedAlert
from monitor.detection.drift.forecast import HISTORY_DAYS
from monitor.detection.drift.metrics import PooledHistograms, pool_histograms
from monitor.detection.drift.reference import Reference
from monitor.detection.drift.summaries import Statistic, Summaries
from monitor.detection.types import DRIFT_KINDS, PERFORMANCE_KINDS, Alert, AlertKind
from monitor.segments import split_model_key
from monitor.store import drift_serializers as serializers
from monitor.store import tables
from monitor.store.alerts import select_alerts
from monitor.store.database import upsert
from monitor.store.drift_tables import (
    drift_checkpoints,
    drift_references,
    drift_results,
    drift_summaries,
)
from monitor.store.serializers import JsonObject

_HISTORY = timedelta(days=HISTORY_DAYS)
# Days this far back may still be read again, with late labels or a backfill.
_REREAD_MARGIN = timedelta(days=60)
_SELECT_LATEST_CHECKPOINT = (
    sa.select(drift_checkpoints)
    .filter_by(model=sa.bindparam("model"))
    .order_by(drift_checkpoints.c.day.desc())
    .limit(1)
)


@dataclass(frozen=True)
class StoredReference:
    identity: JsonObject
    reference: Reference
    last_old_day: date | None


def find_references(
    connection: sa.Connection, keys: Collection[str]
) -> dict[tuple[str, AlertKind], StoredReference]:
    """Return the references of the model keys `keys`, by key and kind."""
    query = sa.select(drift_references).where(drift_references.c.model.in_(keys))
    return {
        (row.model, AlertKind(row.kind)): StoredReference(
            row.identity,
            serializers.deserialize_reference(row.first_day, row.last_day, row.bins),
            row.last_old_day,
        )
        for row in connection.execute(query)
    }


def save_reference(
    connection: sa.Connection,
    key: str,
    kind: AlertKind,
    stored: StoredReference,
    bin_labels: Mapping[str, Sequence[str]],
) -> None:
    """Replace a stream's reference, and delete what was counted in the previous one's bins."""
    connection.execute(drift_summaries.delete().filter_by(model=key, kind=kind))
    update = drift_results.update().filter_by(model=key, kind=kind)
    update = update.where(drift_results.c.histogram.is_not(None))
    connection.execute(update.values(histogram=None, baseline_histogram=None))
    row = {
        "model": key,
        "kind": kind,
        "identity": stored.identity,
        "first_day": stored.reference.first_day,
        "last_day": stored.reference.last_day,
        "last_old_day": stored.last_old_day,
        "bins": serializers.serialize_bins(stored.reference),
        "bin_labels": bin_labels,
    }
    upsert(connection, drift_references, [row])


def update_reference_identity(
    connection: sa.Connection, key: str, kind: AlertKind, identity: JsonObject
) -> None:
    update = drift_references.update().filter_by(model=key, kind=kind)
    connection.execute(update.values(identity=identity))


def clear_predicted_shares(connection: sa.Connection, key: str) -> None:
    """Set the share predicted positive to NaN in all score summaries, after a new threshold."""
    kind, rows = AlertKind.SCORE_DRIFT, []
    for day, summaries in load_summaries(connection, key, kind, date.min, date.max).items():
        tables = tuple(table.copy() for table in summaries.tables)
        for table in tables:
            table[:, Statistic.PREDICTED_POSITIVE_SHARE] = math.nan
        data = serializers.serialize_summaries(replace(summaries, tables=tables))
        rows.append({"summary_day": day, "summaries": data})
    if rows:
        update = drift_summaries.update().filter_by(
            model=key, kind=kind, day=sa.bindparam("summary_day")
        )
        connection.execute(update, rows)


def get_summary_row_counts(
    connection: sa.Connection, key: str, kind: AlertKind, first: date = date.min
) -> dict[date, int]:
    """Return the row count of each day from `first` on that has summaries, in order."""
    columns = drift_summaries.c
    query = sa.select(columns.day, columns.row_count).filter_by(model=key, kind=kind)
    return dict(connection.execute(query.where(columns.day >= first).order_by(columns.day)).all())


def load_summaries(
    connection: sa.Connection, key: str, kind: AlertKind, first: date, last: date
) -> dict[date, Summaries]:
    columns = drift_summaries.c
    query = sa.select(columns.day, columns.summaries).filter_by(model=key, kind=kind)
    rows = connection.execute(query.where(columns.day.between(first, last)).order_by(columns.day))
    return {day: serializers.deserialize_summaries(day, data) for day, data in rows}


def load_reference_histograms(
    connection: sa.Connection,
    key: str,
    kind: AlertKind,
    reference: Reference,
    excluded_days: Collection[date],
) -> PooledHistograms | None:
    """Pool the days of `reference`, without `excluded_days` unless that leaves no rows."""
    by_day = load_summaries(connection, key, kind, reference.first_day, reference.last_day)
    usable = (part for day, part in by_day.items() if day not in excluded_days)
    return pool_histograms(usable) or pool_histograms(by_day.values())


def save_summaries(
    connection: sa.Connection, key: str, kind: AlertKind, by_day: Mapping[date, Summaries]
) -> list[date]:
    """Store the summaries of the sorted days, and return those that have changed.

    The days from the first such on count as untested.
    """
    if not by_day:
        return []
    stored = load_summaries(connection, key, kind, min(by_day), max(by_day))
    changed = [
        day for day, new in by_day.items() if day not in stored or not new.is_close(stored[day])
    ]
    rows = [
        {
            "model": key,
            "kind": kind,
            "day": day,
            "row_count": int(by_day[day].row_counts.max(initial=0)),
            "synced": False,
            "summaries": serializers.serialize_summaries(by_day[day]),
        }
        for day in changed
    ]
    upsert(connection, drift_summaries, rows)
    if changed:
        delete_checkpoints(connection, split_model_key(key)[0], changed[0])
    return changed


def set_synced(
    connection: sa.Connection, key: str, kind: AlertKind, days: tuple[date, date], synced: bool
) -> None:
    update = drift_summaries.update().filter_by(model=key, kind=kind, synced=not synced)
    connection.execute(update.where(drift_summaries.c.day.between(*days)).values(synced=synced))


def find_unsynced_days(connection: sa.Connection, key: str, kind: AlertKind) -> list[date]:
    query = sa.select(drift_summaries.c.day).filter_by(model=key, kind=kind, synced=False)
    return list(connection.scalars(query.order_by(drift_summaries.c.day)))


def get_latest_checkpoint(connection: sa.Connection, model: str) -> tuple[date, set[date]] | None:
    """Return the last tested day, and the days that were excluded when it was tested."""
    row = connection.execute(_SELECT_LATEST_CHECKPOINT, {"model": model}).first()
    return (row.day, serializers.deserialize_exclusions(row.checkpoint)) if row else None


def load_tracked_alerts(
    connection: sa.Connection, model: str, last_day: date
) -> list[TrackedAlert]:
    """Return the alerts that were open on `last_day` or in the history before it, as they were."""
    query = sa.select(drift_checkpoints.c.checkpoint).filter_by(model=model)
    query = query.where(drift_checkpoints.c.day.between(last_day - _HISTORY, last_day))
    by_id = {
        tracked.alert.id: tracked
        for data in connection.scalars(query.order_by(drift_checkpoints.c.day))
        for tracked in serializers.deserialize_tracked_alerts(data, model)
    }
    return list(by_id.values())


def save_checkpoints(
    connection: sa.Connection,
    model: str,
    by_day: Mapping[date, Sequence[TrackedAlert]],
    excluded_days: Collection[date],
) -> None:
    """Each day has its open alerts and those that it has closed."""
    rows = [
        {
            "model": model,
            "day": day,
            "checkpoint": serializers.serialize_checkpoint(alerts, excluded_days),
        }
        for day, alerts in by_day.items()
    ]
    upsert(connection, drift_checkpoints, rows)


def update_checkpoint_exclusions(
    connection: sa.Connection, model: str, excluded_days: Collection[date]
) -> None:
    """Record `excluded_days` in the latest checkpoint."""
    if row := connection.execute(_SELECT_LATEST_CHECKPOINT, {"model": model}).first():
        alerts = serializers.deserialize_tracked_alerts(row.checkpoint, model)
        save_checkpoints(connection, model, {row.day: alerts}, excluded_days)


def delete_checkpoints(connection: sa.Connection, model: str, first: date) -> None:
    delete = drift_checkpoints.delete().filter_by(model=model)
    connection.execute(delete.where(drift_checkpoints.c.day >= first))


def find_drift_alerts(connection: sa.Connection, model: str, since: date = date.min) -> list[Alert]:
    """Return the drift alerts that are open, or that closed on `since` or later."""
    columns = tables.alerts.c
    is_recent = columns.closed.is_(None) | (columns.closed >= since)
    return select_alerts(
        connection, columns.model == model, columns.kind.in_(DRIFT_KINDS), is_recent
    )


def find_linkable_drops(connection: sa.Connection, model: str, since: date | None) -> list[Alert]:
    """Return the performance alerts that are open, that closed in this run, or since `since`."""
    columns = tables.alerts.c
    is_linkable = columns.closed.is_(None) | columns.notification_pending
    if since:
        is_linkable |= columns.closed >= since
    return select_alerts(
        connection, columns.model == model, columns.kind.in_(PERFORMANCE_KINDS), is_linkable
    )


def apply_drift_retention(
    connection: sa.Connection, key: str, retention: Retention, today: date
) -> None:
    """Delete old drift results and summaries. The reference and the rule's history stay."""
    if not retention.results:
        return
    results, summaries, references = drift_results.c, drift_summaries.c, drift_references.c
    latest = connection.scalar(sa.select(sa.func.max(results.day)).filter_by(model=key)) or today
    cutoff = min(today - retention.results, latest)
    connection.execute(drift_results.delete().where(results.model == key, results.day < cutoff))
    is_pooled = sa.exists().where(
        references.model == key,
        references.kind == summaries.kind,
        summaries.day.between(references.first_day, references.last_day),
    )
    is_old = summaries.day < min(cutoff, latest - _REREAD_MARGIN) - _HISTORY
    connection.execute(drift_summaries.delete().where(summaries.model == key, is_old, ~is_pooled))
