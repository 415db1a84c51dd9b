"""Writes and reads each day's volume, score and feature drift, as users see them."""

import json
from collections.abc import Collection, Iterator
from datetime import date
from typing import Any

import polars as pl
import sqlalchemy as sa

from monitor.detection.types import AlertKind
from monitor.segments import split_model_key
from monitor.store.database import insert_frame
from monitor.store.drift_tables import RESULT_METRICS, drift_references, drift_results
from monitor.store.tables import series

DRIFT_FIELDS = (
    "model", "model_version", "day", "kind", "feature", "segment", "class", "series_id", "severity",
    "row_count", *RESULT_METRICS, "histogram",
)  # fmt: skip

_FETCH_BATCH_SIZE = 2000
_columns = drift_results.c


def replace_drift_results(
    connection: sa.Connection,
    key: str,
    kind: AlertKind,
    days: Collection[date],
    frame: pl.DataFrame,
) -> None:
    delete = drift_results.delete().filter_by(model=key, kind=kind)
    connection.execute(delete.where(_columns.day.in_(days)))
    insert_frame(
        connection, drift_results, frame.with_columns(model=pl.lit(key), kind=pl.lit(str(kind)))
    )


def get_latest_drift_day(connection: sa.Connection, key: str) -> date | None:
    """Return the latest day that had rows. The model's plain name gives that of any version."""
    query = sa.select(_columns.day).filter_by(model=key).order_by(_columns.day.desc()).limit(1)
    day: date | None = connection.scalar(query)
    return day


def find_drift_results(
    connection: sa.Connection,
    keys: Collection[str],
    first: date,
    last: date,
    series_ids: Collection[int] | None = None,
    kinds: Collection[str] | None = None,
) -> Iterator[dict[str, Any]]:
    """Yield the DRIFT_FIELDS of the model keys `keys` by day: volume, scores, then features.

    `histogram` lists each bin's name, `share` and `baseline_share`, or is None.
    """
    references = drift_references.c
    query = sa.select(references.model, references.kind, references.bin_labels)
    bin_labels = {
        row[:2]: row[2] for row in connection.execute(query.where(references.model.in_(keys)))
    }
    statement = (
        sa.select(drift_results, series.c.segment, series.c.class_name)
        .join(series, series.c.id == _columns.series_id)
        .where(_columns.model.in_(keys), _columns.day.between(first, last))
        .order_by(_columns.day, _columns.kind.desc(), _columns.model, _columns.feature)
        .order_by(series.c.segment != "{}", series.c.dimension, series.c.label, series.c.class_name)
    )
    if series_ids is not None:
        statement = statement.where(_columns.series_id.in_(series_ids))
    if kinds is not None:
        statement = statement.where(_columns.kind.in_(kinds))
    rows = connection.execute(statement, execution_options={"yield_per": _FETCH_BATCH_SIZE})
    field_names = list(rows.keys())
    for values in rows:
        # A dictionary is several times faster to read than a Row's attributes.
        row = dict(zip(field_names, values, strict=True))
        name, model_version = split_model_key(row["model"])
        variable = row["feature"] or row["class_name"] or ""
        labels = bin_labels.get((row["model"], row["kind"]), {}).get(variable)
        yield {
            "model": name,
            "model_version": model_version,
            "day": row["day"].isoformat(),
            "kind": row["kind"],
            "feature": row["feature"] or None,
            "segment": json.loads(row["segment"]),
            "class": row["class_name"],
            "series_id": str(row["series_id"]),
            **{field: row[field] for field in ("severity", "row_count", *RESULT_METRICS)},
            "histogram": _decode_histogram(row, labels) if labels and row["histogram"] else None,
        }


def _decode_histogram(row: dict[str, Any], labels: list[str]) -> list[dict[str, Any]]:
    shares = json.loads(row["histogram"])
    baseline_shares = json.loads(row["baseline_histogram"] or "null") or [None] * len(labels)
    return [
        {"bin": label, "share": share, "baseline_share": baseline_share}
        for label, share, baseline_share in zip(labels, shares, baseline_shares, strict=True)
    ]
