"""The queries of the search for slices: baseline sums and run digests."""

from typing import NamedTuple

import sqlalchemy as sa

from monitor.stats.slices.bins import ColumnBins
from monitor.stats.slices.sums import BaselineSums
from monitor.store.database import upsert
from monitor.store.serializers import (
    FORMAT_VERSION,
    check_format_version,
    deserialize_metrics,
    serialize_metrics,
)
from monitor.store.slice_tables import slice_runs, slice_sums


class RunDigests(NamedTuple):
    baseline_digest: str = ""
    window_digest: str = ""


def get_run_digests(connection: sa.Connection, model: str) -> RunDigests:
    query = sa.select(*slice_runs.c[RunDigests._fields]).filter_by(model=model)
    return RunDigests(*connection.execute(query).first() or ())


def save_run_digests(connection: sa.Connection, model: str, digests: RunDigests) -> None:
    upsert(connection, slice_runs, [{"model": model, **digests._asdict()}])


def load_baseline_sums(
    connection: sa.Connection, model: str, version: int, class_name: str | None
) -> BaselineSums | None:
    query = sa.select(slice_sums).filter_by(
        model=model, baseline_version=version, class_name=class_name or ""
    )
    if not (row := connection.execute(query).first()):
        return None
    check_format_version(row.details["version"], "baseline sums")
    columns = row.details["columns"]
    return BaselineSums(
        [
            ColumnBins(item["name"], item["numeric"], tuple(item["edges"]), tuple(item["values"]))
            for item in columns
        ],
        deserialize_metrics(row.cells),
        row.details["design_effect"],
        [item["typical_distance"] for item in columns],
    )


def save_baseline_sums(
    connection: sa.Connection, model: str, version: int, class_name: str | None, sums: BaselineSums
) -> None:
    columns = [
        {
            "name": bins.column,
            "numeric": bins.is_numeric,
            "edges": bins.edges,
            "values": bins.categories,
            "typical_distance": distance,
        }
        for bins, distance in zip(sums.bins, sums.typical_distances, strict=True)
    ]
    details = {"version": FORMAT_VERSION, "columns": columns, "design_effect": sums.design_effect}
    key = {"model": model, "baseline_version": version, "class_name": class_name or ""}
    upsert(
        connection, slice_sums, [key | {"details": details, "cells": serialize_metrics(sums.cells)}]
    )
