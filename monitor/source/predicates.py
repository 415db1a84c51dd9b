"""Writes conditions on a model's columns as a SQL predicate, for a person to run on the source."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import sqlalchemy as sa

from monitor.config.model import Model
from monitor.detection.causes.findings import format_number
from monitor.source.backends.base import NUMERIC_KINDS, Column, ColumnKind
from monitor.source.expressions import build_double, is_number, match_version
from monitor.source.queries import QueryScope
from monitor.source.session import Session
from monitor.source.sql_builder import Expression, SqlBuilder
from monitor.stats.slices.bins import Condition

# Their default collations ignore case or trailing spaces.
_CASE_INSENSITIVE_BACKENDS = ("mysql", "mariadb", "mssql")
_INTEGER = re.compile(r"-?[0-9]+")


def render_predicate(
    session: Session,
    model: Model,
    scope: QueryScope,
    conditions: Sequence[Condition],
    nullable_columns: Collection[str],
) -> str:
    """Return the predicate of `conditions` and of the model's version, in the source's dialect.

    The `nullable_columns` have missing values in `scope`. If they are numbers, a query checks
    whether any of those is stored as NaN or as text, which needs a longer predicate.
    """
    sql, resolved = session.sql, scope.columns
    columns = dict(zip(model.segment_columns, resolved.segments, strict=True))
    columns |= zip(model.features, resolved.features, strict=True)
    numeric_names = {
        name for name in model.features if columns[name].name in resolved.numeric_features
    }
    parts = []
    for condition in conditions:
        name, column = condition.column, columns[condition.column]
        is_text = any(value is not None for value in condition.values)
        is_range = not is_text and (name in numeric_names or name in model.segment_bins)
        # SQLite has a type per value, so only a query can tell that a column holds numbers.
        is_untyped = (
            column.kind is ColumnKind.OTHER and sql.build_is_text_condition(column) is not None
        )
        is_plain = column.kind in NUMERIC_KINDS or is_untyped
        if is_untyped or (is_plain and is_range and name in nullable_columns):
            is_plain = not _has_non_numbers(session, scope, column)
        if is_range:
            parts.append(_match_numbers(sql, column, condition, is_plain, is_double=is_untyped))
            continue
        if is_untyped and is_plain and all(_INTEGER.fullmatch(v or "0") for v in condition.values):
            column = replace(column, kind=ColumnKind.INTEGER)
        parts.append(_match_values(sql, model, column, condition.values))
    if resolved.version and (version := model.model_version) is not None:
        parts.append(
            _match_values(sql, model, resolved.version, [version] if version else ["", None])
        )
    return sql.render_sql(sa.and_(*parts))


def _match_values(
    sql: SqlBuilder, model: Model, column: Column, values: Sequence[str | None]
) -> Expression:
    stored, texts = sql.reference_column(column), [value for value in values if value is not None]
    if column.kind is ColumnKind.TEXT and texts:
        is_inexact = model.source.url.backend in _CASE_INSENSITIVE_BACKENDS
        text = sql.cast_to_text(column) if is_inexact else stored
        literals = [sql.build_text_literal(value) for value in texts]
        parts = [text == literals[0] if len(literals) == 1 else text.in_(literals)]
    else:
        # A version is a segment value of any type, in the same spelling.
        parts = [match_version(sql, column, value) for value in texts]
    if None in values:
        is_fraction = column.kind is ColumnKind.FRACTION
        parts.append(match_version(sql, column, "") if is_fraction else stored.is_(None))
    return sa.or_(*parts)


def _match_numbers(
    sql: SqlBuilder, column: Column, condition: Condition, is_plain: bool, is_double: bool
) -> Expression:
    """With `is_plain`, the column holds only numbers and NULL."""
    stored, number = sql.reference_column(column), sql.cast_to_number(column)
    if condition.values:
        return stored.is_(None) if is_plain else _flag_numbers(number) == 0

    def get_operands(bound: float) -> tuple[Expression, Expression]:
        # Databases differ in how they compare a single-precision column with an inexact bound.
        with np.errstate(over="ignore"):
            is_exact = column.kind is ColumnKind.INTEGER or float(np.float32(bound)) == bound
        if is_plain and (is_exact or is_double):
            return stored, sa.literal_column(format_number(bound))
        return number, build_double(bound)

    parts = []
    if condition.min is not None:
        value, bound = get_operands(condition.min)
        parts.append(value >= bound)
    if condition.max is not None:
        value, bound = get_operands(condition.max)
        parts.append(value < bound)
    elif not is_plain:
        parts.append(is_number(number))
    return sa.and_(*parts)


def _flag_numbers(number: Expression) -> Expression:
    return sa.case((is_number(number), 1), else_=0)


def _has_non_numbers(session: Session, scope: QueryScope, column: Column) -> bool:
    """Return whether a value in `scope` is stored as NaN or as text."""
    sql = session.sql
    is_invalid = sql.reference_column(column).is_not(None) & (
        _flag_numbers(sql.cast_to_number(column)) == 0
    )
    is_text = sql.build_is_text_condition(column)
    statement = scope.select_columns(marker=sa.literal(1))
    statement = statement.where(is_invalid if is_text is None else is_invalid | is_text)
    return bool(session.fetch_scalar(statement.limit(1)))
