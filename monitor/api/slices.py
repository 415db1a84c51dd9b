"""`find_degraded_slices`: the slices of a table whose AUC is lower than in a baseline."""

from collections.abc import Sequence
from typing import Any, Unpack

import polars as pl
import polars.selectors as cs

from monitor.api.features import FEATURES, select_counted_rows, unify_feature_types
from monitor.api.options import LibraryOptions, Options, parse_options
from monitor.api.predictions import read_predictions
from monitor.api.tables import Table, inspect_table
from monitor.detection.causes.findings import serialize_slice
from monitor.detection.causes.slice_analysis import (
    SliceAnalysis,
    has_searchable_columns,
    list_searched_classes,
)
from monitor.detection.causes.slice_rows import SliceRows
from monitor.stats.grouping import (
    classify_labels,
    is_valid_row,
)

_CONDITION = pl.Struct(
    {"column": pl.String, "values": pl.List(pl.String), "min": pl.Float64, "max": pl.Float64}
)
_SCHEMA: dict[str, Any] = {
    "class": pl.String,
    "description": pl.String,
    "conditions": pl.List(_CONDITION),
    **dict.fromkeys(("row_share", "drop_share", "auc", "baseline_auc"), pl.Float64),
    **dict.fromkeys(("other_auc", "other_baseline_auc"), pl.Float64),
    "moved_features": pl.List(pl.String),
}


def find_degraded_slices(
    data: Table, baseline: Table, features: Sequence[str] = (), **options: Unpack[Options]
) -> pl.DataFrame:
    """Find the slices, of one or two conditions on columns, that rank worse than in `baseline`.

    Args:
        data: A row per prediction, with `score` and `label` columns and the features.
        baseline: The reference sample, with the same columns. Its scores may have another scale.
        features: The columns to search, besides those of `segments`.
        options: See `Options`. If the tables have a time column, the tests allow for the
            variation between days.

    Returns:
        Up to three slices, the most important first, for each class of a multi-class model. No
        rows if the drop is everywhere, or if there is none. A condition has `column`, and either
        `values` or the bounds min <= x < max.
    """
    model = parse_options({**options, "features": features})
    if not has_searchable_columns(model):
        raise ValueError("find_degraded_slices needs a column in features or in segments.")
    tables = {"data": data, "baseline": baseline}
    window_rows, baseline_rows = (
        _read_feature_rows(table, parameter, model, "time" in options)
        for parameter, table in tables.items()
    )
    window_rows, baseline_rows = (
        frame.with_columns((FEATURES & cs.float()).fill_nan(None))
        for frame in unify_feature_types([window_rows, baseline_rows])
    )
    rows, is_comparable = [], False
    for class_name in list_searched_classes(model):
        window, reference = (
            SliceRows.from_feature_rows(frame, model, class_name, {})
            for frame in (window_rows, baseline_rows)
        )
        analysis = SliceAnalysis.from_rows(window, reference, model)
        is_comparable |= analysis.overall is not None
        for index, item in enumerate(analysis.slices):
            shifts = [] if index else analysis.find_slice_shifts()
            moved_features = [shift.condition.column for shift in shifts]
            rows.append({"class": class_name, "moved_features": moved_features})
            rows[-1] |= serialize_slice(item)
    if not is_comparable:
        raise ValueError(
            f"data and baseline each need valid rows of two of the classes "
            f"{list(model.class_labels)} in label={model.columns.label!r}."
        )
    slices = pl.DataFrame(rows, _SCHEMA)
    if model.columns.classes:
        return slices.sort(pl.col("auc") - pl.col("baseline_auc"), nulls_last=True)
    return slices.drop("class")


def _read_feature_rows(
    table: Table, parameter: str, options: LibraryOptions, requires_time: bool
) -> pl.DataFrame:
    """Return the rows of `table` in the columns of `SourceReader.read_feature_rows`."""
    table, names = inspect_table(table, parameter)
    by_day = requires_time or options.columns.time in names
    rows = read_predictions(table, parameter, options, by_day=by_day, features=options.features)
    rows = select_counted_rows(rows, options)
    rows = rows.filter(is_valid_row(rows, len(options.columns.classes) or 1))
    outcomes = classify_labels(rows["label"], options.class_labels, options.labels.pending_values)
    return rows.with_columns(outcome=outcomes, sampling_rate=1.0)
