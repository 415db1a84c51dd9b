"""Reads stored results with their curves, for pooling them over a period."""

import json
from datetime import date

import polars as pl
import sqlalchemy as sa

from monitor.detection.periods.metrics import DAILY_SCHEMA
from monitor.segments import compute_series_id
from monitor.stats.compute import COUNT_COLUMNS
from monitor.store.curves import CHAMPION_SCORER
from monitor.store.tables import curves, results


def find_result_baselines(connection: sa.Connection, model: str) -> dict[date, int | None]:
    """Return, for each day that still has results, the baseline version they were computed with."""
    query = sa.select(results.c.day, results.c.baseline_version)
    query = query.filter_by(model=model, series_id=compute_series_id(model, {}))
    return dict(connection.execute(query).all())


def load_day_results(connection: sa.Connection, model: str, day: date) -> pl.DataFrame:
    """Return one day's results and the champion's curves, in DAILY_SCHEMA."""
    query = (
        sa.select(
            *results.c["series_id", *COUNT_COLUMNS, "auc", "auc_variance", "details"],
            *curves.c["points", "reliability"],
        )
        .outerjoin(
            curves,
            (curves.c.model == results.c.model)
            & (curves.c.day == results.c.day)
            & (curves.c.series_id == results.c.series_id)
            & (curves.c.scorer == CHAMPION_SCORER),
        )
        .where(results.c.model == model, results.c.day == day)
    )
    rows = [
        (*values, (json.loads(details).get("calibration") or {}).get("brier"), points, reliability)
        for *values, details, points, reliability in connection.execute(query)
    ]
    return pl.DataFrame(rows, DAILY_SCHEMA, orient="row")
