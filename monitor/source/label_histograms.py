"""Counts rows by day, segment, score bin, label and label time, in the database."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl
import polars.selectors as cs
import sqlalchemy as sa

from monitor.config.model import Model
from monitor.labels import fold_label, normalize_label
from monitor.segments import Dimension, compute_series_id
from monitor.source.expressions import build_double, is_number
from monitor.source.grouping import count_required_scores, decode_group_keys
from monitor.source.label_arrivals import (
    Columns,
    LabelDays,
    select_subquery,
    select_with_label_day,
)
from monitor.source.queries import QueryScope
from monitor.source.session import Session
from monitor.source.sql_builder import Expression, Statement, select_aliased
from monitor.stats.arrays import Floats
from monitor.stats.balanced_bins import BIN_COUNT
from monitor.stats.grouped_scores import INVALID, get_score_column, get_segment_column

_SCORE_SAMPLE_ROWS = 20_000
_SUM_COLUMNS = ("rows", "weight", "squared_weight")
_KEY_COLUMNS = ("day", "series_id", "is_overall", "bin", "is_positive", "label_day")


def sample_scores(session: Session, model: Model, scope: QueryScope) -> list[Floats]:
    """Return the first scores of `scope`, per class or for the champion."""
    statement = scope.select_columns(**_build_scores(model, scope)).limit(_SCORE_SAMPLE_ROWS)
    scale = _get_score_scale(model)
    return [column.drop_nulls().to_numpy() / scale for column in session.fetch_frame(statement)]


def read_label_groups(
    session: Session,
    model: Model,
    scope: QueryScope,
    dimensions: Sequence[Dimension],
    edges: Sequence[Sequence[float]],
    label_days: LabelDays | None,
) -> pl.DataFrame | None:
    """Return the input of `LabelHistograms.add_read` from one query, or None without rows."""
    statement = _select_label_groups(model, scope, dimensions, edges, label_days)
    decode_frame = partial(_decode_label_groups, model, scope, dimensions, label_days)

    def sum_frames(frames: Iterator[pl.DataFrame]) -> pl.DataFrame | None:
        parts = [decode_frame(frame) for frame in frames if len(frame)]
        return _sum_groups(pl.concat(parts), _KEY_COLUMNS) if parts else None

    return session.start_query(statement, sum_frames).wait_for_result()


def _get_score_scale(model: Model) -> float:
    """Return the factor from a score to the value that `_build_scores` gives for it."""
    return 10.0 ** (model.source.round_scores or 0)


def _build_scores(model: Model, scope: QueryScope) -> Columns:
    numbers = scope.build_number_columns(model.source.round_scores)
    names = map(get_score_column, range(count_required_scores(model)))
    return {name: numbers[name] for name in names}


def _select_label_groups(
    model: Model,
    scope: QueryScope,
    dimensions: Sequence[Dimension],
    edges: Sequence[Sequence[float]],
    label_days: LabelDays | None,
) -> Statement:
    used_columns = {column for dimension in dimensions for column in dimension}
    segments = zip(model.segment_columns, scope.build_segment_columns().items(), strict=True)
    columns = {"day": sa.literal(0)} | scope.build_day_column() | scope.build_label_column()
    columns |= dict(item for column, item in segments if column in used_columns)
    scores = _build_scores(model, scope)
    columns |= scores | scope.build_id_column()
    if scope.columns.weight:
        columns["weight"] = scope.build_number_columns()["weight"]
    rows, columns = select_subquery(select_with_label_day(model, scope, columns, label_days))
    checks = [is_number(columns[name]) for name in scores]
    if "weight" in columns:
        checks.append(columns["weight"].between(0, sys.float_info.max))
    if "id" in columns:
        number = _number_repeated_rows(model, columns)
        rows, columns = select_subquery(select_aliased(**columns, number=number).where(*checks))
        identifier = sa.func.coalesce(sa.func.trim(sa.cast(columns.pop("id"), sa.String)), "")
        checks = [(columns.pop("number") == 1) | (identifier == "")]

    scale = _get_score_scale(model)
    bins = [
        _build_bin_search(columns.pop(name), [edge * scale for edge in class_edges], 0, BIN_COUNT)
        for name, class_edges in zip(scores, edges, strict=True)
    ]
    from_clause: sa.FromClause = rows
    if model.columns.classes:
        # One copy of each row per class, since grouping by all classes' bins would merge few rows.
        indices = (select_aliased(class_index=sa.literal(index)) for index in range(len(bins)))
        classes = sa.union_all(*indices).subquery()
        from_clause, columns["class_index"] = rows.join(classes, sa.true()), classes.c[0]
        bins = [sa.case(dict(enumerate(bins)), value=classes.c[0])]
    binned = select_aliased(**columns, bin=bins[0]).select_from(from_clause).where(*checks)

    _, keys = select_subquery(binned)
    sums: Columns = {"rows": sa.func.count()}
    if (weight := keys.pop("weight", None)) is not None:
        sums["weight"] = sa.func.sum(weight, type_=sa.Double)
        sums["squared_weight"] = sa.func.sum(weight * weight, type_=sa.Double)
    return select_aliased(**keys, **sums).group_by(*keys.values())


def _number_repeated_rows(model: Model, columns: Columns) -> Expression:
    """Number the rows of one day and id in the order of `stats.duplicates`, or by label time."""
    label = sa.func.lower(sa.func.trim(sa.cast(columns["label"], sa.String)))
    outcome = sa.case(
        *(
            (label.in_(_list_spellings(name)), index)
            for index, name in enumerate(model.class_labels)
        ),
        else_=-1,
    )
    order = [outcome.desc(), columns[get_score_column(0)]]
    if (label_day := columns.get("label_day")) is not None:
        order += [sa.case((label_day.is_(None), 1), else_=0), label_day]
    order += [column for name, column in columns.items() if name.startswith(("weight", "segment"))]
    return sa.func.row_number().over(partition_by=[columns["day"], columns["id"]], order_by=order)


def _list_spellings(label: str) -> list[str]:
    key = normalize_label(label)
    return sorted({fold_label(label), key, f"{key}.0", {"1": "true", "0": "false"}.get(key, key)})


def _build_bin_search(score: Expression, edges: Sequence[float], low: int, high: int) -> Expression:
    """Return nested CASEs that give the number of `edges` up to `score`, from low to below high."""
    if high - low == 1:
        return sa.literal(low)
    middle = (low + high) // 2
    is_below = score < build_double(edges[middle - 1])
    return sa.case(
        (is_below, _build_bin_search(score, edges, low, middle)),
        else_=_build_bin_search(score, edges, middle, high),
    )


def _decode_label_groups(
    model: Model,
    scope: QueryScope,
    dimensions: Sequence[Dimension],
    label_days: LabelDays | None,
    frame: pl.DataFrame,
) -> pl.DataFrame:
    segment_names = {name: get_segment_column(i) for i, name in enumerate(model.segment_columns)}
    defaults = dict.fromkeys(segment_names.values(), pl.lit(None, pl.String))
    defaults |= dict.fromkeys(("weight", "squared_weight"), pl.col("rows").cast(pl.Float64))
    defaults |= {"class_index": pl.lit(1, pl.Int64), "valid": pl.lit(True)}
    frame = frame.with_columns(**{k: value for k, value in defaults.items() if k not in frame})
    outcome, bins = pl.col("outcome"), pl.col("bin")
    groups = decode_group_keys(model, scope, frame.drop_nulls("day")).filter(outcome != INVALID)
    groups = groups.with_columns(
        bin=bins if model.higher_is_positive else BIN_COUNT - 1 - bins,
        is_positive=pl.when(outcome >= 0).then(outcome == pl.col("class_index")),
        label_day=label_days.decode_indices() if label_days else pl.lit(None, pl.Date),
    )
    class_names = dict(enumerate(model.columns.classes))
    parts = []
    for dimension in dimensions:
        keys = ["class_index", *(segment_names[name] for name in dimension)]
        series = groups.select(keys).unique()
        series_ids = [
            compute_series_id(
                model.name, dict(zip(dimension, values, strict=True)), class_names.get(index)
            )
            for index, *values in series.iter_rows()
        ]
        series = series.with_columns(
            pl.Series("series_id", series_ids, pl.Int64), is_overall=not dimension
        )
        parts.append(_sum_groups(groups.join(series, keys, nulls_equal=True), _KEY_COLUMNS))
    return pl.concat(parts)


def _sum_groups(groups: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    return groups.group_by(keys).agg(cs.by_name(_SUM_COLUMNS).sum())
