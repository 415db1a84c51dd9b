"""Loads the metrics of the version that serves beside a new one."""

from datetime import date

import polars as pl

from monitor.detection.inheritance import map_series, replace_series_ids
from monitor.detection.types import AlertKind
from monitor.pipeline.context import RunContext
from monitor.store.alerts import find_alerts_of_kind
from monitor.store.days import find_labelled_snapshots
from monitor.store.series import list_model_series


def load_incumbent_metrics(context: RunContext, days: list[date]) -> pl.DataFrame | None:
    """Return the incumbents' flat metrics on `days`, under the new version's series ids.

    An incumbent that is itself critical is no reference, so such days are left out.
    """
    keys, frames = context.incumbent_keys, []
    for key in {keys[day] for day in days if day in keys}:
        with context.lease.store.read() as connection:
            critical_ranges = [
                (alert.critical_since, alert.closed or date.max)
                for alert in find_alerts_of_kind(connection, key, AlertKind.AUC)
                if alert.critical_since and not alert.segment
            ]
            shared_days = [
                day
                for day in days
                if keys.get(day) == key and not any(a <= day <= b for a, b in critical_ranges)
            ]
            snapshots = find_labelled_snapshots(connection, key, shared_days)
            mapping = map_series(list_model_series(connection, key), context.model.name)
        classes = {series_id: member.class_name for series_id, member in mapping.items()}
        class_name = pl.col("series_id").replace_strict(classes, return_dtype=pl.String)
        frames += [
            replace_series_ids(frame.with_columns(class_name.alias("class"), day=day), mapping)
            for day, frame in snapshots.items()
        ]
    return pl.concat(frames, how="diagonal_relaxed") if frames else None
