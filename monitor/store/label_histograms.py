"""Reads and writes each model key's label histograms."""

from datetime import date

import polars as pl
import sqlalchemy as sa

from monitor.detection.early.label_histograms import LabelHistograms
from monitor.segments import compute_digest
from monitor.store.database import upsert
from monitor.store.label_tables import label_histograms
from monitor.store.serializers import deserialize_metrics, serialize_metrics

_FRAME_NAMES = ("days", "counts", "arrivals", "vintages")
_SELECT_DAYS = sa.select(label_histograms.c.days).filter_by(model=sa.bindparam("model"))


def load_label_histograms(connection: sa.Connection, model_key: str) -> LabelHistograms | None:
    """Return None if no day of the model has ever had incomplete labels."""
    query = sa.select(label_histograms).filter_by(model=model_key)
    if not (row := connection.execute(query).mappings().first()):
        return None
    frames = {name: deserialize_metrics(row[name]) for name in _FRAME_NAMES}
    return LabelHistograms(edges=row["edges"], inputs=row["inputs"], **frames)


def get_histogram_digest(connection: sa.Connection, model_key: str) -> str | None:
    """Return a value that changes whenever the stored days or counts do."""
    query = sa.select(label_histograms.c.digest).filter_by(model=model_key)
    digest: str | None = connection.scalar(query)
    return digest


def find_incomplete_days(connection: sa.Connection, model_key: str) -> list[date]:
    """Return the days whose labels were incomplete at the latest read."""
    days = connection.scalar(_SELECT_DAYS, {"model": model_key})
    return deserialize_metrics(days).filter(~pl.col("is_complete"))["day"].to_list() if days else []


def compute_histogram_digest(histograms: LabelHistograms) -> str:
    # Sums of weights depend on the order in which the database adds them.
    counts = histograms.counts.with_columns(pl.col(pl.Float64).cast(pl.Float32))
    return compute_digest(
        histograms.inputs, *(frame.hash_rows().sum() for frame in (histograms.days, counts))
    )


def save_label_histograms(
    connection: sa.Connection, model_key: str, histograms: LabelHistograms
) -> None:
    row = {
        "model": model_key,
        "digest": compute_histogram_digest(histograms),
        "inputs": histograms.inputs,
        "edges": histograms.edges,
        **{name: serialize_metrics(getattr(histograms, name)) for name in _FRAME_NAMES},
    }
    upsert(connection, label_histograms, [row])
