"""Reads single rows with their features, and samples large days by a hash of each row.

The hash never covers the label, so a day's sample keeps its rows as labels arrive. Rows that are
equal in the hashed columns would enter or leave the sample together. A day with many of them is
read again, as distinct rows with their counts, and each copy is then drawn on its own.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

import polars as pl
import polars.selectors as cs
import sqlalchemy as sa

from monitor.config.calendar import find_contiguous_ranges
from monitor.config.model import Model
from monitor.source.backends.base import HASH_RANGE
from monitor.source.expressions import build_double
from monitor.source.grouping import (
    build_empty_model_groups,
    count_required_scores,
    decode_group_keys,
    normalize_texts,
)
from monitor.source.queries import QueryScope
from monitor.source.session import Session
from monitor.source.sql_builder import Expression, Statement, apply_aliases, make_alias
from monitor.stats.grouped_scores import (
    DUPLICATE,
    get_feature_column,
    get_score_column,
)
from monitor.stats.grouping import clip_infinite_scores, deduplicate_rows, is_valid_row

# With the time and the score, a few features tell nearly all rows apart.
_MAX_HASHED_FEATURES = 6
# The database keeps this many standard deviations more than the limit, and the surplus is cut.
_OVERSAMPLING_SIGMAS = 6
# The mean number of sampled rows that share a row's hash, which multiplies sampling variance.
_MAX_DESIGN_EFFECT = 1.25
_SAMPLING_COLUMNS = ("hash", "time", "count", "copy")
_RESULT_COLUMNS = [
    cs.starts_with(prefix)
    for prefix in (
        "day",
        "segment_",
        "outcome",
        "predicted_",
        "score_",
        "weight",
        "feature_",
        "sampling_rate",
    )
]

RowCounts = Mapping[date | None, int]
"""By day. A baseline table has the one day None."""


class FeatureRowReader:
    """`position` is uniform from 0 to 1, and a sample has a day's rows of the lowest positions."""

    def __init__(self, session: Session, model: Model, scope: QueryScope, max_rows: int) -> None:
        self._session, self._model, self._max_rows = session, model, max_rows
        self._scope = replace(
            scope, columns=replace(scope.columns, entity=None), truncates_segments=True
        )
        self._target_rows = max_rows + _OVERSAMPLING_SIGMAS * (math.sqrt(max_rows) + 1)

    def read_rows(self, row_counts: RowCounts) -> pl.DataFrame:
        """Return the rows of `SourceReader.read_feature_rows`."""
        large_counts = {day: count for day, count in row_counts.items() if count > self._max_rows}
        # Only a large cluster of equal rows takes a result to this size.
        row_limit = int(2 * sum(min(count, self._target_rows) for count in row_counts.values()))
        rows = self._fetch_sample(self._scope, large_counts, row_limit if large_counts else None)
        if large_counts and len(rows) >= row_limit:
            days = list(row_counts)
        else:
            days = self._find_clustered_days(rows, large_counts)
        if days:
            scope = self._scope
            if dates := sorted(filter(None, days)):
                scope = replace(scope, day_ranges=find_contiguous_ranges(dates))
            resampled = self._fetch_sample(scope, large_counts, is_grouped=True)
            is_kept = ~pl.col("day").is_in(days, nulls_equal=True)
            rows = pl.concat([rows.filter(is_kept), resampled])
        return self._finish_rows(rows, large_counts)

    def _fetch_sample(
        self,
        scope: QueryScope,
        large_counts: RowCounts,
        row_limit: int | None = None,
        is_grouped: bool = False,
    ) -> pl.DataFrame:
        first = scope.days.first if scope.days else None
        rates = {
            (day - first).days if day and first else 0: min(self._target_rows / count, 1)
            for day, count in large_counts.items()
        }
        statement, hashed_names = _select_sample(scope, rates, is_grouped)
        if scope.sql.can_hash_rows:
            statement = statement.limit(row_limit)

        def collect_rows(frames: Iterator[pl.DataFrame]) -> list[pl.DataFrame]:
            return [_draw_rows(frame, rates, hashed_names) for frame in frames]

        frames = self._session.start_query(statement, collect_rows, bulk=True).wait_for_result()
        empty = _draw_rows(self._session.build_empty_frame(statement), rates, hashed_names)
        return self._decode_rows(scope, pl.concat([empty, *frames], how="vertical_relaxed"))

    def _decode_rows(self, scope: QueryScope, rows: pl.DataFrame) -> pl.DataFrame:
        model, required_count = self._model, count_required_scores(self._model)
        rows = clip_infinite_scores(rows).with_columns(
            cs.starts_with("score_", "weight").fill_null(math.nan),
            *(
                rows[name].fill_nan(None)
                if column.name in scope.columns.numeric_features
                else normalize_texts(rows[name], column.kind)
                for index, column in enumerate(scope.columns.features)
                for name in [get_feature_column(index)]
            ),
        )
        if "id" in rows:
            pending_values = model.labels.pending_values
            rows = deduplicate_rows(rows, model.class_labels, required_count, pending_values)
        rows = rows.with_columns(valid=is_valid_row(rows, required_count), rows=pl.lit(1))
        return decode_group_keys(model, scope, rows).cast({pl.Categorical: pl.String})

    def _find_clustered_days(
        self, rows: pl.DataFrame, large_counts: RowCounts
    ) -> list[date | None]:
        if not large_counts:
            return []
        clusters = rows.group_by("day", "position").agg(
            pl.sum("rows"), size=(pl.col("outcome") != DUPLICATE).sum().cast(pl.Int64)
        )
        independent = (
            clusters.group_by("day")
            .agg(pl.sum("rows"), effect=(pl.col("size") ** 2).sum() / pl.sum("size"))
            .filter(pl.col("rows") >= self._max_rows, pl.col("effect") <= _MAX_DESIGN_EFFECT)
        )
        independent_days = set(independent["day"])
        return [day for day in large_counts if day not in independent_days]

    def _finish_rows(self, rows: pl.DataFrame, large_counts: RowCounts) -> pl.DataFrame:
        totals = pl.DataFrame(
            list(large_counts.items()), {"day": pl.Date, "total": pl.Int64}, orient="row"
        )
        rows = rows.drop_nulls("day") if self._scope.days else rows
        rows = rows.join(totals, "day", "left", nulls_equal=True)
        rank = pl.col("position").rank("max").over("day")
        rows = rows.filter(pl.col("total").is_null() | (rank <= self._max_rows)).with_columns(
            sampling_rate=(pl.len().over("day") / pl.col("total")).fill_null(1.0)
        )
        rows = rows.filter(pl.col("outcome") != DUPLICATE).select(_RESULT_COLUMNS)
        # Databases return rows in any order.
        return rows.sort("day", rows.drop("outcome").hash_rows(), "outcome")


def build_empty_feature_rows(model: Model) -> pl.DataFrame:
    """Return no rows, for a source that has none. Its features' types are unknown."""
    groups = build_empty_model_groups(model)
    rows = groups.explode(cs.list()).select(_RESULT_COLUMNS).cast({pl.Categorical: pl.String})
    features = map(get_feature_column, range(len(model.features)))
    return rows.hstack(pl.DataFrame(schema=dict.fromkeys([*features, "sampling_rate"], pl.Float64)))


def _select_sample(
    scope: QueryScope, rates: Mapping[int, float], is_grouped: bool
) -> tuple[Statement, list[str]]:
    """Return the statement, and the columns that it leaves to be hashed.

    `rates` has the sampling rate of each large day, by its index.
    """
    values = scope.build_row_columns() | scope.build_feature_columns()
    statement = scope.select_columns(**values)
    if not rates:
        return statement, []
    hashed_names = [name for name in values if name != "label"]
    if not is_grouped:
        hashed_names = ["id"] if scope.columns.id else _list_distinguishing_columns(scope)
    if "time" in hashed_names:
        assert scope.days
        time_column = scope.days.time_column.column
        time = scope.sql.reference_column(time_column)
        time = time if scope.sql.can_hash_rows else scope.sql.cast_to_text(time_column)
        statement = statement.add_columns(*apply_aliases(time=time))
    rows = statement.subquery()
    if is_grouped:
        counts = apply_aliases(count=sa.func.count())
        rows = sa.select(*rows.c, *counts).group_by(*rows.c).subquery()
    if not scope.sql.can_hash_rows:
        return sa.select(*rows.c), hashed_names
    row_hash = scope.sql.hash_row([make_alias(name) for name in hashed_names])
    bound = _build_hash_bound(rates, rows.c.get(make_alias("day")))
    if is_grouped:
        bound = bound * rows.c[make_alias("count")]
    columns = (column for column in rows.c if column.name != make_alias("time"))
    return sa.select(*columns, *apply_aliases(hash=row_hash)).where(row_hash < bound), []


def _list_distinguishing_columns(scope: QueryScope) -> list[str]:
    columns = scope.columns
    indices = sorted(
        range(len(columns.features)),
        key=lambda index: columns.features[index].name not in columns.numeric_features,
    )
    features = map(get_feature_column, indices[:_MAX_HASHED_FEATURES])
    return [*(["time"] if scope.days else []), get_score_column(0), *features]


def _build_hash_bound(rates: Mapping[int, float], day: Expression | None) -> Expression:
    bounds = {index: build_double(rate * HASH_RANGE) for index, rate in rates.items()}
    if day is None:
        return bounds[0]
    return sa.case(bounds, value=day, else_=build_double(HASH_RANGE))


def _draw_rows(
    frame: pl.DataFrame, rates: Mapping[int, float], hashed_names: Sequence[str]
) -> pl.DataFrame:
    """Return the sampled rows with their `position`. A row with a `count` may be drawn again."""
    if not rates or frame.is_empty():
        return frame.with_columns(position=0.0).drop(_SAMPLING_COLUMNS, strict=False)
    if hashed_names:
        frame = frame.with_columns(hash=frame.select(hashed_names).hash_rows() % HASH_RANGE)
    rate = pl.lit(rates.get(0, 1.0))
    if "day" in frame:
        rate = pl.col("day").replace_strict(rates, default=1.0, return_dtype=pl.Float64)
    frame = frame.with_columns(position=pl.col("hash") / HASH_RANGE)
    if "count" in frame:
        copy_count = (rate * pl.col("count") - pl.col("position")).ceil().cast(pl.Int64)
        frame = frame.with_columns(copy=pl.int_ranges(copy_count))
        frame = frame.explode("copy", empty_as_null=False, keep_nulls=False)
        frame = frame.with_columns((pl.col("position") + pl.col("copy")) / pl.col("count"))
    return frame.filter(pl.col("position") < rate).drop(_SAMPLING_COLUMNS, strict=False)
