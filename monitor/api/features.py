"""Reads the features of a table along with its predictions, in place of the source reader."""

from collections.abc import Sequence

import polars as pl
import polars.selectors as cs

from monitor.api.options import LibraryOptions
from monitor.api.predictions import group_prediction_rows, read_predictions
from monitor.api.tables import Table
from monitor.stats.grouping import deduplicate_rows, format_segment_values

FEATURES = cs.starts_with("feature_")


def read_groups_and_features(
    table: Table,
    parameter: str,
    options: LibraryOptions,
    *,
    by_day: bool = False,
    has_labels: bool = True,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the score groups of `table`, and its rows if `options` has features.

    The rows have `day`, `segment_<i>`, `feature_<i>` in its own type, and any `weight`.
    """
    rows = read_predictions(
        table, parameter, options, by_day=by_day, has_labels=has_labels, features=options.features
    )
    groups = group_prediction_rows(rows.drop(FEATURES), parameter, options)
    if not options.features:
        return groups, pl.DataFrame()
    rows = select_counted_rows(rows, options)
    return groups, rows.select("day", FEATURES | cs.starts_with("segment_", "weight"))


def select_counted_rows(rows: pl.DataFrame, options: LibraryOptions) -> pl.DataFrame:
    """Return the result of `read_predictions` without untimed rows and duplicates.

    Segments become text, and `day` is null if `rows` has no such column.
    """
    rows = rows.drop_nulls("day") if "day" in rows else rows.with_columns(day=pl.lit(None, pl.Date))
    rows = rows.with_columns(map(format_segment_values, rows.select(cs.starts_with("segment_"))))
    if "id" not in rows:
        return rows
    score_count, pending_values = len(options.columns.classes) or 1, options.labels.pending_values
    rows = deduplicate_rows(rows, options.class_labels, score_count, pending_values)
    return rows.filter(~pl.col("is_duplicate"))


def unify_feature_types(frames: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """Make each feature Float64 if all `frames` have numbers or nothing in it, and else String."""
    names = frames[0].select(FEATURES).columns
    numeric = {n for n in names if all(f[n].dtype.is_numeric() or not f[n].count() for f in frames)}
    return [
        frame.with_columns(
            frame[name].cast(pl.Float64, strict=False)
            if name in numeric
            else format_segment_values(frame[name])
            for name in names
        )
        for frame in frames
    ]
