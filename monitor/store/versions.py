"""The days on which each version of a model has served, for models with `columns.version`."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date

import polars as pl
import sqlalchemy as sa

from monitor.config.options import ModelOptions
from monitor.segments import make_model_key
from monitor.store.database import upsert
from monitor.store.tables import version_days


@dataclass(frozen=True)
class ModelVersion:
    model: str
    name: str
    # By day, in order.
    row_counts: dict[date, int]

    @property
    def key(self) -> str:
        """The value in the `model` column of this version's days, results and baselines."""
        return make_model_key(self.model, self.name)

    @property
    def first_day(self) -> date:
        return next(iter(self.row_counts))

    @property
    def last_day(self) -> date:
        return next(reversed(self.row_counts))


def list_versions(connection: sa.Connection, model: str) -> list[ModelVersion]:
    """Return the versions in order of their first day, and the larger of two such first."""
    query = sa.select(version_days).filter_by(model=model).order_by(version_days.c.day)
    row_counts: dict[str, dict[date, int]] = defaultdict(dict)
    for row in connection.execute(query):
        row_counts[row.model_version][row.day] = row.row_count
    versions = [ModelVersion(model, name, counts) for name, counts in row_counts.items()]
    return sorted(
        versions, key=lambda item: (item.first_day, -item.row_counts[item.first_day], item.name)
    )


def save_version_days(connection: sa.Connection, model: str, counts: pl.DataFrame) -> None:
    """Store `rows` per `day` and `version`. Days that the source has purged stay."""
    rows = [
        {"model": model, "model_version": version, "day": day, "row_count": row_count}
        for day, version, row_count in counts.select("day", "version", "rows").iter_rows()
    ]
    upsert(connection, version_days, rows)


def delete_version_days(connection: sa.Connection, model: str) -> None:
    connection.execute(version_days.delete().filter_by(model=model))


def list_model_keys(connection: sa.Connection, model: str) -> list[str]:
    """Return the model's name, and then the key of each of its versions."""
    return [model, *(version.key for version in list_versions(connection, model))]


def list_current_keys(
    connection: sa.Connection, model: ModelOptions, version: str | None = None
) -> list[str]:
    """Return the keys that hold the model's results under its settings, or only `version`'s."""
    if version is not None:
        return [make_model_key(model.name, version)]
    versions = list_versions(connection, model.name) if model.columns.version else []
    return [item.key for item in versions] or [model.name]
