"""Reads and clears the results' estimate columns, and records what they were computed from."""

from collections.abc import Collection
from datetime import date

import polars as pl
import sqlalchemy as sa

from monitor.store.label_tables import label_histograms
from monitor.store.tables import ESTIMATE_COLUMNS, results

_columns = results.c
# In the histograms' `inputs`. Saving other histograms replaces those, and so removes it.
_DIGEST_KEY = "estimate_digest"


def find_estimated_days(
    connection: sa.Connection, model_key: str, overall_ids: Collection[int], days: Collection[date]
) -> list[date]:
    """Return those of `days` on which one of `overall_ids` has an estimate, oldest first."""
    query = sa.select(_columns.day).filter_by(model=model_key).distinct().order_by(_columns.day)
    has_estimate = _columns.series_id.in_(overall_ids) & _columns.estimated_auc.is_not(None)
    return list(connection.scalars(query.where(_columns.day.in_(days), has_estimate)))


def find_labelled_aucs(
    connection: sa.Connection, model_key: str, days: Collection[date]
) -> pl.DataFrame:
    """Return the stored AUCs of `days`, with the label counts that they were computed from."""
    query = sa.select(*_columns["day", "series_id", "n_pos", "n_neg", "auc"]).where(
        _columns.model == model_key, _columns.day.in_(days), _columns.auc.is_not(None)
    )
    schema = {"day": pl.Date, **dict.fromkeys(("series_id", "positives", "negatives"), pl.Int64)}
    rows = [tuple(row) for row in connection.execute(query)]
    return pl.DataFrame(rows, schema | {"auc": pl.Float64}, orient="row")


def clear_estimates(connection: sa.Connection, model_key: str, days: Collection[date]) -> None:
    update = results.update().where(
        _columns.model == model_key, _columns.day.in_(days), _columns.estimated_auc.is_not(None)
    )
    connection.execute(update.values(dict.fromkeys(ESTIMATE_COLUMNS)))


def get_estimate_digest(connection: sa.Connection, model_key: str) -> str | None:
    """Return the digest that was saved since the model's histograms last changed, if any."""
    inputs = connection.scalar(sa.select(label_histograms.c.inputs).filter_by(model=model_key))
    return str(inputs[_DIGEST_KEY]) if inputs and _DIGEST_KEY in inputs else None


def save_estimate_digest(connection: sa.Connection, model_key: str, digest: str) -> None:
    inputs = connection.scalar(sa.select(label_histograms.c.inputs).filter_by(model=model_key))
    update = label_histograms.update().filter_by(model=model_key)
    connection.execute(update.values(inputs={**inputs, _DIGEST_KEY: digest}))
