"""SQL for the values that are derived from a row: scores, bins, decisions and its version."""

import re
from collections.abc import Sequence

import sqlalchemy as sa

from monitor.source.backends.base import Column, ColumnKind
from monitor.source.sql_builder import Expression, SqlBuilder
from monitor.stats.bins import list_bin_names
from monitor.stats.grouped_scores import MAX_SCORE

_UNBOUNDED_KINDS = (ColumnKind.TEXT, ColumnKind.BYTES, ColumnKind.OTHER)
_INFINITY_TEXTS = ("inf", "Inf", "INF", "infinity", "Infinity")
_BOOLEAN_DIGITS = {"true": "1", "false": "0"}
_INTEGER = re.compile(r"-?[0-9]+")
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def build_bounded_text(sql: SqlBuilder, column: Column, length: int) -> Expression:
    """Return `column` as text, cut to `length` characters if its type has no bound."""
    text = sql.cast_to_text(column)
    return sql.truncate_text(text, length) if column.kind in _UNBOUNDED_KINDS else text


def build_score(sql: SqlBuilder, column: Column, decimals: int | None = None) -> Expression:
    """Return `column` as a double. With `decimals`, in whole multiples of 10^-decimals."""
    score = _round_to_units(sql.cast_to_number(column), decimals)
    if column.kind not in (ColumnKind.TEXT, ColumnKind.OTHER):
        return score
    text = sql.cast_to_text(column)
    infinity = sa.case(
        (text.in_([sign + name for sign in ("", "+") for name in _INFINITY_TEXTS]), MAX_SCORE),
        (text.in_([f"-{name}" for name in _INFINITY_TEXTS]), -MAX_SCORE),
    )
    return sa.func.coalesce(score, infinity, type_=sa.Double)


def rescale_units(score: Expression, decimals: int | None) -> Expression:
    """Return the rounded score of a value of `build_score`."""
    return score if decimals is None else divide_doubles(score, 10**decimals)


def build_bin_name(sql: SqlBuilder, column: Column, edges: Sequence[float]) -> Expression:
    """Return what `stats.bins.assign_bins` does."""
    number = build_score(sql, column)
    *names, last_name = list_bin_names(edges)
    branches = [(number < build_double(e), name) for e, name in zip(edges, names, strict=True)]
    return sa.type_coerce(sa.case(*branches, (is_number(number), last_name)), sa.String)


def build_decision(
    score: Expression, threshold: Expression | None, default: float | None, higher_is_positive: bool
) -> Expression:
    """Return what `stats.grouping.decide_rows` does, as 1, 0 or NULL."""

    def compare_score(cutoff: Expression) -> Expression:
        return sa.case((score >= cutoff if higher_is_positive else score <= cutoff, 1), else_=0)

    fallback = None if default is None else compare_score(build_double(default))
    decision = fallback
    if threshold is not None:
        decision = sa.case((is_number(threshold), compare_score(threshold)), else_=fallback)
    return sa.type_coerce(decision, sa.Integer)


def match_version(sql: SqlBuilder, column: Column, version: str) -> Expression:
    """Match the values whose normalized text is `version`. The empty string matches NULL too."""
    stored, text = sql.reference_column(column), sql.cast_to_text(column)
    conditions: list[Expression] = [sa.false() if version else stored.is_(None)]
    if column.kind is ColumnKind.INTEGER:
        if _INTEGER.fullmatch(version):
            conditions.append(stored == sa.literal_column(version))
        return sa.or_(*conditions)
    spellings = [version]
    if column.kind is ColumnKind.BOOLEAN:
        text = sa.cast(text, sa.String)
        spellings.append(_BOOLEAN_DIGITS.get(version, version))
    elif column.kind is ColumnKind.FRACTION and _DECIMAL.fullmatch(version):
        # Through text, as the double of a single-precision 1.1 is not 1.1.
        conditions.append(sql.parse_number(text) == build_double(float(version)))
    elif column.kind is ColumnKind.FRACTION and not version:
        spellings = ["nan", "-nan", "NaN"]
    return sa.or_(*conditions, *(text == sql.build_text_literal(s) for s in spellings))


def build_double(value: float) -> Expression:
    # Without an exponent, the literal would be a decimal, whose conversion may be inexact.
    numeral = repr(float(value))
    return sa.literal_column(f"({numeral}{'' if 'e' in numeral else 'e0'})", sa.Double)


def is_number(number: Expression) -> Expression:
    # NaN fails: it is above every number on some databases, and compares false on the rest.
    return (number <= 0) | (-number <= 0)


def divide_doubles(number: Expression, divisor: Expression | int) -> Expression:
    # SQLAlchemy's own division casts to NUMERIC on some databases.
    return number.op("/", precedence=8)(divisor)


def _round_to_units(number: Expression, decimals: int | None) -> Expression:
    if decimals is None:
        return number
    # Not ROUND, whose ties and argument types differ between databases.
    units = sa.func.floor(number * 10**decimals + 0.5, type_=sa.Double)
    # Without the addition, MariaDB keeps a fixed number of digits in whatever follows.
    return units + sa.literal_column("0e0")
