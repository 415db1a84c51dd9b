"""Writes metrics frames as results and curves, and reads results as users see them.

The metric catalog decides which metrics are stored, where, and under which fields they are read.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import Any

import polars as pl
import sqlalchemy as sa

from monitor.detection.diagnostics import decode_diagnostics
from monitor.detection.types import Status
from monitor.segments import split_model_key
from monitor.stats import catalog
from monitor.stats.catalog import MetricDefinition
from monitor.store.database import insert_frame, update_frame
from monitor.store.tables import (
    LABEL_FREE_COLUMNS,
    baseline_curves,
    baseline_results,
    curves,
    results,
    series,
)

# The fields that identify a series, and a field for each metric of the catalog.
Result = dict[str, Any]

# The fields of a result that follow those of the catalog.
LATER_FIELDS = ("model_version", *LABEL_FREE_COLUMNS)

_FETCH_BATCH_SIZE = 2000
# The frame's column, and the key in `details`, of the baseline's setting-dependent metrics.
_BASELINE_KEY = "baseline"


def find_results(
    connection: sa.Connection,
    model: str,
    first: date,
    last: date,
    series_ids: Collection[int] | None = None,
) -> Iterator[Result]:
    """Yield the results from `first` to `last` by day, overall first, with baseline fields."""
    baseline_metrics = [metric for metric in catalog.METRICS if metric.has_baseline_field]
    baseline_columns = [metric for metric in baseline_metrics if metric.storage == "column"]
    baseline = baseline_results.c
    query = (
        sa.select(
            results,
            series.c.segment,
            series.c.class_name,
            baseline.details.label("baseline_details"),
            *(baseline[metric.name].label(metric.baseline_field) for metric in baseline_columns),
        )
        .join(series, series.c.id == results.c.series_id)
        .outerjoin(
            baseline_results,
            (baseline.model == results.c.model)
            & (baseline.version == results.c.baseline_version)
            & (baseline.series_id == results.c.series_id),
        )
        .where(
            results.c.model == model,
            results.c.day.between(first, last),
            _filter_series(results, series_ids),
        )
        .order_by(results.c.day, *_build_series_order(connection))
    )
    name, model_version = split_model_key(model)
    decoder = _MetricDecoder(catalog.METRICS)
    baseline_fields = {metric.baseline_field: metric.name for metric in baseline_metrics}
    rows = connection.execute(query, execution_options={"yield_per": _FETCH_BATCH_SIZE})
    for row in rows.mappings():
        metrics = decoder.decode_row(row)
        # Rows stored before schema 0003 have no copy of the setting-dependent baseline values.
        baseline_values = (
            json.loads(row["baseline_details"] or "{}")
            | {metric.name: row[metric.baseline_field] for metric in baseline_columns}
            | metrics.pop(_BASELINE_KEY, {})
        )
        if row["status"] == Status.WAITING_FOR_LABELS:
            # The earliest labels are a biased sample, and can give the curve any shape.
            metrics["readings"] = []
        yield {
            "model": name,
            "day": row["day"].isoformat(),
            **_decode_series_fields(row),
            "status": row["status"],
            "severity": row["severity"],
            **metrics,
            "baseline_version": row["baseline_version"],
            **{field: baseline_values.get(name) for field, name in baseline_fields.items()},
            "model_version": model_version,
            **{field: row[field] for field in LABEL_FREE_COLUMNS},
        }


def find_baseline_results(
    connection: sa.Connection, model: str, version: int, series_ids: Collection[int] | None = None
) -> list[Result]:
    """Return the pooled results of a baseline version, overall first."""
    query = (
        sa.select(baseline_results, series.c.segment, series.c.class_name)
        .join(series, series.c.id == baseline_results.c.series_id)
        .where(
            baseline_results.c.model == model,
            baseline_results.c.version == version,
            _filter_series(baseline_results, series_ids),
        )
        .order_by(*_build_series_order(connection))
    )
    decoder = _MetricDecoder([metric for metric in catalog.METRICS if not metric.from_comparison])
    return [
        _decode_series_fields(row) | decoder.decode_row(row)
        for row in connection.execute(query).mappings()
    ]


def replace_results(
    connection: sa.Connection,
    model: str,
    version: int | None,
    days: Collection[date],
    frame: pl.DataFrame,
) -> None:
    """Replace the results of `days` with `frame`, compared with baseline `version`."""
    connection.execute(results.delete().where(results.c.model == model, results.c.day.in_(days)))
    distinct_flags = frame["diagnostic_flags"].unique().sort()
    diagnostics = pl.Series(
        [[*map(str, decode_diagnostics(flags))] for flags in distinct_flags],
        dtype=pl.List(pl.String),
    )
    frame = frame.with_columns(
        model=pl.lit(model),
        baseline_version=pl.lit(version, pl.Int32),
        readings=diagnostics.gather(distinct_flags.search_sorted(frame["diagnostic_flags"])),
    )
    _insert_metrics(connection, results, frame)


def replace_curves(
    connection: sa.Connection, model: str, days: Collection[date], frame: pl.DataFrame
) -> None:
    connection.execute(curves.delete().where(curves.c.model == model, curves.c.day.in_(days)))
    _insert_curves(connection, curves, frame.with_columns(model=pl.lit(model)))


def replace_baseline_results(
    connection: sa.Connection, model: str, version: int, frame: pl.DataFrame
) -> None:
    for table in (baseline_results, baseline_curves):
        connection.execute(table.delete().filter_by(model=model, version=version))
    frame = frame.with_columns(model=pl.lit(model), version=pl.lit(version, pl.Int32))
    _insert_metrics(connection, baseline_results, frame)
    _insert_curves(connection, baseline_curves, frame)


def update_detection_results(
    connection: sa.Connection, model: str, day: date, frame: pl.DataFrame
) -> None:
    """Write those rows of `series_id, status, severity, p_adjusted` that differ from the store."""
    query = sa.select(*results.c[tuple(frame.columns)]).filter_by(model=model, day=day)
    stored_rows = {row[0]: tuple(row) for row in connection.execute(query)}
    changes = [
        {"id": row[0], "status": row[1], "severity": row[2], "p_adjusted": row[3]}
        for row in frame.iter_rows()
        if stored_rows.get(row[0], row) != row
    ]
    if changes:
        update = results.update().filter_by(model=model, day=day, series_id=sa.bindparam("id"))
        connection.execute(update, changes)


def update_result_columns(connection: sa.Connection, model: str, frame: pl.DataFrame) -> None:
    """Set the LABEL_FREE_COLUMNS that `frame` has, in the results of its `day` and `series_id`."""
    if frame.is_empty():
        return
    frame = frame.fill_nan(None).with_columns(model=pl.lit(model))
    update_frame(connection, results, frame)


class _MetricDecoder:
    """Reads the given metrics from the columns and the `details` JSON of stored rows."""

    def __init__(self, metrics: Sequence[MetricDefinition]) -> None:
        self._columns = [metric.name for metric in metrics if metric.storage == "column"]
        self._detail_keys = [metric.name for metric in metrics if metric.storage == "details"]
        self._object_keys = [metric.name for metric in metrics if metric.empty_if_null]
        self._count_keys = [metric.name for metric in metrics if metric.zero_if_null]

    def decode_row(self, row: sa.RowMapping) -> Result:
        values: Result = {name: row[name] for name in self._columns} | json.loads(row["details"])
        # A binary model has no multi-class metrics, and an old row none that were added since.
        for name in self._detail_keys:
            values.setdefault(name, None)
        for name in self._object_keys:
            values[name] = values[name] or {}
        for name in self._count_keys:
            values[name] = values[name] or 0
        return values


def _decode_series_fields(row: sa.RowMapping) -> Result:
    return {
        "segment": json.loads(row["segment"]),
        "class": row["class_name"],
        # A string, since a JavaScript number cannot hold 64 bits.
        "series_id": str(row["series_id"]),
    }


def _filter_series(table: sa.Table, series_ids: Collection[int] | None) -> sa.ColumnElement[bool]:
    if series_ids is None:
        return sa.true()
    # The ids are rendered as literals, since drivers limit the number of parameters.
    return table.c.series_id.in_(
        sa.bindparam(None, list(series_ids), expanding=True, literal_execute=True)
    )


def _build_series_order(connection: sa.Connection) -> list[sa.ColumnElement[Any]]:
    """Return ORDER BY terms: overall first, then bytewise, whatever the server's collation."""
    collation = "BINARY" if connection.dialect.name == "sqlite" else "C"
    columns = series.c.dimension, series.c.label, sa.func.coalesce(series.c.class_name, "")
    return [series.c.segment != "{}", *(column.collate(collation) for column in columns)]


def _insert_metrics(connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> None:
    keys = [metric.name for metric in catalog.METRICS if metric.storage == "details"]
    counts = [metric.name for metric in catalog.METRICS if metric.zero_if_null]
    frame = frame.drop(name for name in counts if name in frame and not frame[name].sum())
    details = pl.struct(key for key in (*keys, _BASELINE_KEY) if key in frame).struct.json_encode()
    columns = (name for name in table.c.keys() if name not in LABEL_FREE_COLUMNS)  # noqa: SIM118
    insert_frame(connection, table, frame.with_columns(details=details).select(columns))


def _insert_curves(connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> None:
    champion = frame.with_columns(scorer=pl.lit(""), points="curve")
    challenger_curves = frame["challenger_curves"]
    has_challengers = challenger_curves.dtype == pl.Struct
    challengers = [
        champion.with_columns(
            scorer=pl.lit(points.name), points=points, reliability=pl.lit(None, pl.Binary)
        )
        for points in (challenger_curves.struct.unnest() if has_challengers else [])
    ]
    for scorer in (champion, *challengers):
        insert_frame(connection, table, scorer.select(table.c.keys()).drop_nulls("points"))
