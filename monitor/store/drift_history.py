"""Reads drift results over many days, without their histograms, for the pages' time series."""

from collections.abc import Collection, Iterable
from datetime import date
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sa

from monitor.detection.types import AlertKind
from monitor.store.drift_tables import drift_results
from monitor.store.summaries import ResultSelection, iterate_selected_rows


class DriftPoint(NamedTuple):
    day: date
    # Empty for volume and scores.
    feature: str
    severity: str
    row_count: int
    expected_row_count: float | None
    psi: float | None


def find_drift_points(
    connection: sa.Connection,
    kind: AlertKind,
    selections: Iterable[ResultSelection],
    features: Collection[str] = ("",),
) -> list[DriftPoint]:
    """Return the selected results of `kind`, oldest first."""
    # Each column of the primary key is listed, so that no other series is scanned.
    query = sa.select(*drift_results.c[DriftPoint._fields]).filter_by(kind=kind)
    query = query.where(drift_results.c.feature.in_(features))
    rows = iterate_selected_rows(connection, query, drift_results, selections)
    return sorted(map(DriftPoint._make, rows), key=attrgetter("day"))
