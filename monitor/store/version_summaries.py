"""Reads the overall metrics of a model version's latest labelled days, for the pages."""

from collections.abc import Collection
from datetime import date

import polars as pl
import sqlalchemy as sa

from monitor.detection.types import Status
from monitor.segments import compute_series_id
from monitor.store.days import find_labelled_snapshots
from monitor.store.tables import days


def load_latest_overall_metrics(
    connection: sa.Connection, model_key: str, excluded_days: Collection[date], max_day_count: int
) -> pl.DataFrame | None:
    """Return a row of flat metrics per day, or None if no day with an AUC has its labels."""
    query = sa.select(days.c.day).where(
        days.c.model == model_key,
        days.c.status != Status.WAITING_FOR_LABELS,
        days.c.row_count > 0,
        days.c.day.not_in(excluded_days),
    )
    selected_days = connection.scalars(query.order_by(days.c.day.desc()).limit(max_day_count)).all()
    overall_id = compute_series_id(model_key, {})
    frames = [
        frame.slice(index, 1).insert_column(0, pl.Series("day", [day]))
        for day, frame in find_labelled_snapshots(connection, model_key, selected_days).items()
        if (index := frame["series_id"].index_of(overall_id)) is not None
        and frame["auc"][index] is not None
    ]
    return pl.concat(frames, how="diagonal_relaxed") if frames else None
