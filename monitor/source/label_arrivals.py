"""Reads `columns.label_time`, in any format that the time column may have."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date

import polars as pl
import sqlalchemy as sa

from monitor.config.calendar import DAY
from monitor.config.model import Model
from monitor.config.time_formats import is_time_pattern
from monitor.detection.early.label_histograms import MAX_LABEL_AGE
from monitor.errors import SourceError
from monitor.source.backends.base import Column, ColumnKind
from monitor.source.introspection import inspect_relation
from monitor.source.queries import QueryScope
from monitor.source.reader import SourceReader
from monitor.source.relation import Relation, parse_relation
from monitor.source.sql_builder import Expression, Statement, make_alias, select_aliased
from monitor.source.time_column import TYPED_FORMATS, InvalidTimeError, TimeColumn
from monitor.source.time_patterns import ISO_TIME_COLUMN, add_iso_time_column
from monitor.stats.grouping import classify_labels

# By result name, the columns of one subquery.
Columns = dict[str, Expression]


@dataclass(frozen=True)
class LabelTimeFormat:
    """What inspecting the column found. The field names are stored."""

    # The name of a ColumnKind.
    kind: str
    time_format: str
    # The strftime pattern that gives ISO text, if any.
    pattern: str | None


@dataclass(frozen=True)
class LabelDays:
    """The days that label times are assigned to. Times beyond either end get that end."""

    format: LabelTimeFormat
    first: date
    last: date

    def decode_indices(self) -> pl.Expr:
        return pl.lit(self.first) + pl.duration(days="label_day")


def detect_label_time_format(
    reader: SourceReader, model: Model, scope: QueryScope
) -> LabelTimeFormat | None:
    """Return None if the column is untyped and has no value around the days of `scope`.

    `source.time_format` describes the time column, so it applies only if it fits this one too.
    """
    assert scope.days
    source, (time_column, first, last) = model.source, scope.days
    relation = parse_relation(scope.sql, "source", source.table, source.query)
    bounded_sql = relation.render_sql(time_column.render_bounds(first, last))
    columns = model.columns.model_copy(update={"time": model.columns.label_time})
    errors = []
    for time_format in dict.fromkeys(("auto", source.time_format)):
        changes = {
            "columns": columns,
            "source": source.model_copy(update={"time_format": time_format}),
        }
        try:
            schema = inspect_relation(
                reader.session,
                model.model_copy(update=changes),
                replace(relation, tokens=(bounded_sql,)),
            )
        except InvalidTimeError as error:
            errors.append(error)
            continue
        pattern = time_format if is_time_pattern(time_format) else None
        return LabelTimeFormat(schema.time_kind, schema.time_format, pattern) if schema else None
    raise SourceError(f"Cannot read columns.label_time. {errors[0]}")


def select_subquery(statement: Statement) -> tuple[sa.Subquery, Columns]:
    """Return `statement` as a subquery, and its columns by result name."""
    subquery = statement.subquery()
    prefix = make_alias("")
    return subquery, {name.removeprefix(prefix): column for name, column in subquery.c.items()}


def select_with_label_day(
    model: Model, scope: QueryScope, columns: Mapping[str, Expression], label_days: LabelDays | None
) -> Statement:
    """Select `columns`, and with `label_days` the index `label_day`, NULL without a valid time."""
    if not label_days:
        return scope.select_columns(**columns)
    assert scope.columns.label_time
    sql, time_format = scope.sql, label_days.format
    inner = {**columns, "label_time": sql.reference_column(scope.columns.label_time)}
    # Quoted, because the references below are, and Snowflake folds other names to upper case.
    labels = (value.label(sa.quoted_name(make_alias(name), True)) for name, value in inner.items())
    inner_sql = sql.render_sql(scope.select_columns().add_columns(*labels))
    relation = Relation("", (f"({inner_sql}) label_rows",))
    passed = {name: Column(make_alias(name), ColumnKind.OTHER) for name in columns}
    time = Column(make_alias("label_time"), ColumnKind[time_format.kind])
    if time_format.pattern and time.kind not in TYPED_FORMATS:
        relation = add_iso_time_column(sql, relation, time, time_format.pattern, passed.values())
        time = ISO_TIME_COLUMN
    time_column = TimeColumn(model, sql, time, time_format.time_format)
    is_missing: Expression = sql.reference_column(time).is_(None)
    if (is_unparsable := time_column.match_unparsable()) is not None:
        is_missing |= is_unparsable
    index = time_column.build_day_index(label_days.first, label_days.last)
    indexed = select_aliased(
        **{
            name: sa.type_coerce(sql.reference_column(column), columns[name].type)
            for name, column in passed.items()
        },
        label_index=sa.type_coerce(sa.case((is_missing, None), else_=index), sa.Integer),
    ).select_from(relation.build_from_clause())
    _, selected = select_subquery(indexed)
    index, last_index = selected.pop("label_index"), (label_days.last - label_days.first).days
    # The index of ISO text is computed, so it can leave the range.
    if time_format.time_format == "iso_text":
        index = sa.case((index < 0, 0), (index > last_index, last_index), else_=index)
    return select_aliased(**selected, label_day=index)


def count_label_arrivals(
    reader: SourceReader, model: Model, first: date, last: date, max_age: int = MAX_LABEL_AGE
) -> pl.DataFrame:
    """Return `rows` per `day`, `outcome` and `age`, by label alone.

    `age` is the label's day minus the row's, from -1 to `max_age` + 1, or null without a time.
    """
    scope = reader.build_scope(first, last)
    if not scope or not (time_format := detect_label_time_format(reader, model, scope)):
        raise SourceError(
            f"The column {model.columns.label_time!r} (columns.label_time) holds no times."
        )
    label_days = LabelDays(time_format, first - DAY, last + DAY * (max_age + 1))
    keys = {"day": sa.literal(0)} | scope.build_day_column() | scope.build_label_column()
    _, keys = select_subquery(select_with_label_day(model, scope, keys, label_days))
    statement = select_aliased(**keys, rows=sa.func.count()).group_by(*keys.values())
    counts = reader.session.fetch_frame(statement).drop_nulls("day")
    day = first + pl.duration(days="day")
    counts = counts.select(
        "rows",
        day=day,
        outcome=classify_labels(counts["label"], model.class_labels, model.labels.pending_values),
        age=(label_days.decode_indices() - day).dt.total_days().clip(-1, max_age + 1),
    )
    return counts.group_by("day", "outcome", "age").agg(pl.sum("rows")).sort("day", "age")
