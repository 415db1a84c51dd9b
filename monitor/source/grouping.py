"""Decodes query results into score groups with `stats.grouping`, and enforces the size limits."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from monitor.config.model import Model
from monitor.detection.segment_limits import find_segment_violation, select_distinct_segments
from monitor.errors import SourceError
from monitor.source.backends.base import ColumnKind
from monitor.source.queries import QueryScope, is_packed, split_keys, unpack_groups
from monitor.stats.grouped_scores import MAX_SCORE, build_empty_groups, get_segment_column
from monitor.stats.grouping import (
    assign_outcomes,
    deduplicate_rows,
    encode_segment_values,
    group_rows,
    is_valid_weight,
    normalize_boolean_texts,
    normalize_fraction_texts,
)

_MAX_REPORTED_LABELS = 5
# The keys of a batch take about 20 bytes a value until they are grouped.
_BATCH_KEY_VALUES = 1_200_000
_SEGMENTS = cs.starts_with("segment_")
_SEGMENT_NORMALIZERS = {
    ColumnKind.BOOLEAN: normalize_boolean_texts,
    ColumnKind.FRACTION: normalize_fraction_texts,
}


class TooManyRowsError(SourceError):
    """A result exceeded its row limit."""


class GroupedResult(NamedTuple):
    groups: pl.DataFrame
    invalid_labels: list[str]
    untimed_row_count: int


def count_required_scores(model: Model) -> int:
    """Return how many scores a valid row needs. A challenger's may be missing."""
    return len(model.columns.classes) or 1


def build_empty_model_groups(model: Model) -> pl.DataFrame:
    """Return a frame of no score groups, with the columns that `model` has."""
    is_present = {
        "id": bool(model.columns.id),
        "weight": bool(model.columns.weight),
        "entity": bool(model.columns.entity),
        "count": model.source.round_scores is not None,
    }
    optional_columns = [name for name in is_present if is_present[name]]
    return build_empty_groups(
        len(model.segment_columns),
        len(model.columns.scores),
        optional_columns,
        count_required_scores(model) if model.columns.threshold else 0,
    )


def group_result_frames(
    model: Model, scope: QueryScope, row_limit: int, frames: Iterable[pl.DataFrame]
) -> GroupedResult:
    """Return the score groups of a result in any row encoding, and a few of its unknown labels.

    Raises TooManyRowsError beyond `row_limit` rows. An aggregated row counts as one.
    Raises SourceError beyond the segment limits.
    """
    empty_groups = build_empty_model_groups(model)
    parts, untimed_row_count, invalid_labels = [empty_groups], 0, set[str]()
    segments = empty_groups.select(_SEGMENTS)
    for groups in iterate_groups(model, scope, row_limit, frames):
        if segments.width:
            known_count = len(segments)
            segments = select_distinct_segments(
                model, pl.concat([segments, groups.select(segments.columns)])
            )
            if len(segments) > known_count:
                check_segments(model, segments)
        if scope.days and groups["day"].has_nulls():
            untimed_row_count += count_untimed_rows(groups)
            groups = groups.drop_nulls("day")
        unknown_labels = (
            groups["label"].filter(groups["has_unknown_label"]).cast(pl.String).unique()
        )
        invalid_labels.update(unknown_labels.sort().head(_MAX_REPORTED_LABELS))
        parts.append(groups.select(empty_groups.columns))
    return GroupedResult(
        pl.concat(parts, rechunk=False),
        sorted(invalid_labels)[:_MAX_REPORTED_LABELS],
        untimed_row_count,
    )


def iterate_groups(
    model: Model, scope: QueryScope, row_limit: float, frames: Iterable[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """Yield the decoded groups of each batch of a result. Enforces `row_limit`."""
    key_count, row_count = 1 + len(model.segment_columns), 0
    # The rows of one id may be anywhere in the result.
    batch_size = row_limit + 1 if scope.columns.id else _BATCH_KEY_VALUES // max(4, key_count)
    for frame in _merge_small_frames(frames, batch_size):
        groups = decode_group_keys(model, scope, _group_frame(model, frame))
        row_count += len(frame) if "count" in frame else int(groups["rows"].sum())
        if row_count > row_limit:
            raise TooManyRowsError
        yield groups


def count_untimed_rows(groups: pl.DataFrame) -> int:
    return int(groups["rows"].filter(groups["day"].is_null()).sum())


def decode_group_keys(model: Model, scope: QueryScope, groups: pl.DataFrame) -> pl.DataFrame:
    """Convert the database's day indexes, segment values and labels to dates, text and outcomes."""
    if "key" in groups:
        groups = split_keys(scope, groups)
    kinds = [
        ColumnKind.TEXT if index in scope.columns.segment_bins else column.kind
        for index, column in enumerate(scope.columns.segments)
    ]
    normalized_segments = (
        encode_segment_values(
            groups[get_segment_column(index)], partial(normalize_texts, kind=kind)
        )
        for index, kind in enumerate(kinds)
    )
    first_day = pl.lit(scope.days.first if scope.days else None, pl.Date)
    return assign_outcomes(groups, model.class_labels, model.labels.pending_values).with_columns(
        *normalized_segments,
        cs.starts_with("predicted_").cast(pl.Int8).cast(pl.Boolean),
        day=first_day + pl.duration(days="day") if "day" in groups else first_day,
    )


def normalize_texts(texts: pl.Series, kind: ColumnKind) -> pl.Series:
    """Return a column's text in the spelling that is the same on every database."""
    texts = texts.cast(pl.String)
    return _SEGMENT_NORMALIZERS[kind](texts) if kind in _SEGMENT_NORMALIZERS else texts


def check_segments(model: Model, segments: pl.DataFrame) -> None:
    """Raise if the rows of the segment columns exceed a limit."""
    if violation := find_segment_violation(model, segments):
        raise SourceError(violation)


def _merge_small_frames(
    frames: Iterable[pl.DataFrame], min_row_count: float
) -> Iterator[pl.DataFrame]:
    """Yield larger frames, so that a score group is not split into many short lists."""
    batch: list[pl.DataFrame] = []
    for frame in frames:
        batch.append(frame)
        if sum(map(len, batch)) >= min_row_count or is_packed(frame):
            yield pl.concat(batch)
            batch = []
    if batch:
        yield pl.concat(batch)


def _group_frame(model: Model, frame: pl.DataFrame) -> pl.DataFrame:
    required_score_count = count_required_scores(model)
    if is_packed(frame):
        return _validate_packed_groups(unpack_groups(frame), required_score_count)
    if model.source.round_scores is not None:
        frame = _rescale_rounded_scores(frame, model.source.round_scores)
    if "id" in frame:
        frame = deduplicate_rows(
            frame, model.class_labels, required_score_count, model.labels.pending_values
        )
    return group_rows(frame, required_score_count)


def _validate_packed_groups(groups: pl.DataFrame, required_score_count: int) -> pl.DataFrame:
    """Return what `group_rows` would, regrouping only the groups with a null or invalid value."""
    list_columns = groups.select(cs.list()).columns
    checks = {"entity": pl.element().is_not_null(), "weight": is_valid_weight(pl.element())}
    is_valid = pl.all_horizontal(
        pl.col(name)
        .list.eval(checks.get(name, pl.element().is_finite()).fill_null(False))
        .list.all()
        for name in list_columns
    )
    groups = groups.with_columns(valid=is_valid)
    suspect_rows = groups.filter(~pl.col("valid")).drop("rows", "valid").explode(list_columns)
    if "entity" in groups:
        groups = groups.with_columns(pl.col("entity").list.eval(pl.element().hash()))
    if suspect_rows.is_empty():
        return groups
    regrouped = group_rows(suspect_rows, required_score_count)
    return pl.concat([groups.filter("valid"), regrouped], how="diagonal_relaxed")


def _rescale_rounded_scores(rows: pl.DataFrame, decimals: int) -> pl.DataFrame:
    # numpy divides, where polars would multiply by the reciprocal and give 0.30000000000000004.
    scores = []
    for column in rows.select(cs.starts_with("score_")):
        units = column.cast(pl.Float64).to_numpy()
        scores.append(
            pl.Series(column.name, units / np.where(abs(units) < MAX_SCORE, 10**decimals, 1))
        )
    return rows.with_columns(*scores, pl.col("count").cast(pl.Float64))
