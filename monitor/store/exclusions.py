"""Ranges of days that are left out of a model's baselines and alerts."""

from dataclasses import asdict, dataclass
from datetime import date, datetime

import sqlalchemy as sa

from monitor.config.calendar import list_days
from monitor.segments import split_model_key
from monitor.store.tables import exclusions


@dataclass(frozen=True)
class Exclusion:
    id: str
    model: str
    first_day: date
    last_day: date
    reason: str
    created_at: datetime


def add_exclusion(connection: sa.Connection, exclusion: Exclusion) -> None:
    connection.execute(exclusions.insert(), asdict(exclusion))


def list_exclusions(connection: sa.Connection, model: str | None = None) -> list[Exclusion]:
    """Return the exclusions of `model`, or of all models, earliest first."""
    query = sa.select(exclusions).order_by(exclusions.c.first_day, exclusions.c.id)
    rows = connection.execute(query.filter_by(model=model) if model else query)
    return [Exclusion(**row._asdict()) for row in rows]


def find_excluded_days(connection: sa.Connection, model: str) -> set[date]:
    """`model` may be a version's key. Exclusions apply to all versions."""
    ranges = list_exclusions(connection, split_model_key(model)[0])
    return {day for item in ranges for day in list_days(item.first_day, item.last_day)}


def remove_exclusion(connection: sa.Connection, exclusion_id: str) -> None:
    connection.execute(exclusions.delete().filter_by(id=exclusion_id))
