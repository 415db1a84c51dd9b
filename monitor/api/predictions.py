"""Validates a table of predictions and groups its scores, in place of the source reader."""

import reprlib
import warnings
from collections.abc import Sequence
from pathlib import Path

import polars as pl
import polars.selectors as cs

from monitor.api.options import LibraryOptions
from monitor.api.tables import Table, read_columns
from monitor.api.times import convert_to_days
from monitor.detection.segment_limits import find_segment_violation
from monitor.stats.bins import assign_bins
from monitor.stats.grouped_scores import (
    INVALID,
    get_decision_column,
    get_feature_column,
    get_score_column,
    get_segment_column,
)
from monitor.stats.grouping import classify_labels, decide_rows, group_scores, is_valid_weight

_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)


def group_predictions(
    table: Table,
    parameter: str,
    options: LibraryOptions,
    *,
    by_day: bool = False,
    has_labels: bool = True,
) -> pl.DataFrame:
    """Return the score groups of `table`, which was passed as `parameter`.

    With `by_day`, rows without a time are left out, with a warning. Otherwise `day` is null.
    """
    rows = read_predictions(table, parameter, options, by_day=by_day, has_labels=has_labels)
    return group_prediction_rows(rows, parameter, options)


def group_prediction_rows(
    rows: pl.DataFrame, parameter: str, options: LibraryOptions
) -> pl.DataFrame:
    """Return the score groups of `rows`, a frame from `read_predictions`."""
    score_count = len(options.columns.classes) or 1
    groups = group_scores(rows, options.class_labels, score_count, options.labels.pending_values)
    if violation := find_segment_violation(options, groups.select(cs.starts_with("segment_"))):
        raise ValueError(f"Invalid segments in {parameter}. {violation}")
    return groups.drop_nulls("day") if "day" in rows else groups


def read_predictions(
    table: Table,
    parameter: str,
    options: LibraryOptions,
    *,
    by_day: bool = False,
    has_labels: bool = True,
    features: Sequence[str] = (),
) -> pl.DataFrame:
    """Return the validated rows of `table` in their order, as the input of `group_scores`.

    Without `has_labels`, every label is null. Each of `features` adds a column `feature_<i>`.
    """
    columns = options.columns
    names_by_keyword: dict[str, Sequence[str | None]] = {
        "features": features,
        "segments": options.segment_columns,
        "id": [columns.id],
        "entity": [columns.entity],
        "weight": [columns.weight],
        "threshold_column": [columns.threshold],
        "classes" if columns.classes else "score": columns.scores,
        "challengers": columns.challengers,
        "label": [columns.label] if has_labels else [],
        "time": [columns.time] if by_day else [],
    }
    keywords = {name: key for key, names in names_by_keyword.items() for name in names if name}
    frame = read_columns(table, parameter, keywords)
    if frame.is_empty():
        raise ValueError(f"{parameter} has no rows.")
    labels = frame[columns.label] if has_labels else pl.Series(dtype=pl.Int8).clear(len(frame))
    _check_labels(labels, parameter, options)
    rows = {"label": labels} | {get_feature_column(i): frame[n] for i, n in enumerate(features)}
    for index, name in enumerate(options.segment_columns):
        values = frame[name]
        if edges := options.segment_bins.get(name):
            values = assign_bins(_convert_to_floats(values, "segments", parameter), edges)
        rows[get_segment_column(index)] = values
    for index, name in enumerate(columns.scores):
        rows[get_score_column(index)] = _convert_to_floats(frame[name], keywords[name], parameter)
    if columns.threshold:
        thresholds = _convert_to_floats(frame[columns.threshold], "threshold_column", parameter)
        for index in range(len(columns.classes) or 1):
            rows[get_decision_column(index)] = decide_rows(
                rows[get_score_column(index)],
                thresholds,
                options.threshold,
                options.higher_is_positive,
            )
    if columns.weight:
        rows["weight"] = _convert_to_floats(frame[columns.weight], "weight", parameter)
    if columns.entity:
        rows["entity"] = frame[columns.entity]
    if columns.id:
        rows["id"] = frame[columns.id]
    if by_day:
        rows["day"] = convert_to_days(frame[columns.time], options)
        if rows["day"].is_null().all():
            raise ValueError(f"time={columns.time!r} is missing in every row of {parameter}.")
        if untimed_count := rows["day"].null_count():
            _warn(
                f"time={columns.time!r} has no time in {untimed_count:,} rows of {parameter}. "
                "Those rows are left out."
            )
    return pl.DataFrame(rows)


def _convert_to_floats(column: pl.Series, keyword: str, parameter: str) -> pl.Series:
    """Return a column as Float64, with null for text that is not a number."""
    values, argument = column, f"{keyword}={column.name!r}"
    if column.dtype in _TEXT_TYPES:
        values = column.cast(pl.String).str.strip_chars()
    elif not column.dtype.is_numeric() and column.dtype not in (pl.Boolean, pl.Null):
        raise TypeError(f"{argument} must hold numbers, but in {parameter} is {column.dtype}.")
    values = values.cast(pl.Float64, strict=False)
    is_valid = is_valid_weight(pl.first()) if keyword == "weight" else pl.first().is_not_nan()
    # A challenger may have scored none of the rows, as before its deployment.
    may_be_empty = keyword == "challengers" or (
        keyword in ("segments", "threshold_column")
        and (column.dtype.is_float() or column.is_null().all())
    )
    if not may_be_empty and not values.to_frame().select(is_valid.any()).item():
        raise ValueError(
            f"{argument} has no valid number in {parameter}. "
            f"Its first value is {reprlib.repr(column[0])}."
        )
    return values


def _check_labels(labels: pl.Series, parameter: str, options: LibraryOptions) -> None:
    """Warn of unknown labels, or raise ValueError if there are not two known classes besides."""
    if labels.dtype == pl.Binary:
        raise TypeError(f"label={labels.name!r} has the unsupported type Binary in {parameter}.")
    distinct = labels.unique()
    outcomes = classify_labels(distinct, options.class_labels, options.labels.pending_values)
    unknown = distinct.filter(outcomes == INVALID).cast(pl.String).sort()
    if unknown.is_empty():
        return
    classes = f"classes={list(options.class_labels)}"
    if not options.columns.classes:
        positive_label, negative_label = options.positive_label, options.negative_label
        classes = f"{positive_label=} and {negative_label=}"
    message = (
        f"label={labels.name!r} holds {reprlib.repr(unknown.head(7).to_list())} in {parameter}, "
        f"but the classes are given as {classes}."
    )
    if outcomes.filter(outcomes >= 0).n_unique() < 2:
        raise ValueError(f"{message} Fewer than two of those classes occur.")
    _warn(f"{message} Those rows are left out, and counted in n_invalid.")


def _warn(message: str) -> None:
    warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent),))
