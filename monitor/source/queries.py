"""The statements that read predictions, and the decoders of their row encodings.

A driver's time goes into each value that it returns, so two encodings return fewer values:

    plain   one result row per source row
    keyed   one result row per source row, with day, segments and label joined into one `key`
    packed  one result row per score group, with each column's doubles in one binary value or list
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, reduce
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import polars.selectors as cs
import sqlalchemy as sa

from monitor.detection.segment_limits import MAX_SEGMENT_VALUE_BYTES
from monitor.errors import SourceError
from monitor.source.checksums import INFINITY_SUBSTITUTE, MAX_SUMMED_SCORE
from monitor.source.expressions import (
    build_bin_name,
    build_bounded_text,
    build_decision,
    build_score,
    divide_doubles,
    is_number,
    match_version,
    rescale_units,
)
from monitor.source.introspection import ResolvedColumns
from monitor.source.sql_builder import (
    Expression,
    SqlBuilder,
    Statement,
    apply_aliases,
    make_alias,
    select_aliased,
)
from monitor.source.time_column import TimeColumn
from monitor.stats.grouped_scores import (
    get_decision_column,
    get_feature_column,
    get_score_column,
    get_segment_column,
)

TimePredicate = Callable[[TimeColumn, date, date], Expression]

MAX_FEATURE_VALUE_LENGTH = 200

_PACKED_DTYPE = np.dtype(">f8")
# Each part of a key starts with one of these, so a value that holds one yields an extra part.
_VALUE_MARKER, _NULL_MARKER = "\x1f", "\x1e"


class AmbiguousKeyError(SourceError):
    """A value contains one of the characters that delimit the parts of a key."""


class DayRange(NamedTuple):
    time_column: TimeColumn
    first: date
    last: date


@dataclass(frozen=True)
class QueryScope:
    """The rows that a statement covers: some `days` of the source, or a whole baseline table."""

    sql: SqlBuilder
    columns: ResolvedColumns
    days: DayRange | None = None
    time_predicate: TimePredicate = TimeColumn.match_days
    day_ranges: Sequence[tuple[date, date]] = ()
    """If any, only these parts of `days`."""
    includes_untimed: bool = False
    """Whether to add the rows of `TimeColumn.match_untimed`."""
    truncates_segments: bool = False
    """Whether the database cuts segment values just above their limit, which bounds memory."""
    version: str | None = None
    """If set, only the rows with this value of `columns.version`, and those without a time."""

    def replace_predicate(self, time_predicate: TimePredicate) -> Self:
        return replace(self, time_predicate=time_predicate)

    def select_columns(self, **expressions: Expression) -> Statement:
        statement = select_aliased(**expressions)
        relation = self.columns.relation
        if self.days is None:
            return statement.select_from(relation.build_from_clause()).where(*self._match_version())
        time_column, first, last = self.days
        from_clause = relation.build_from_clause(time_column.render_bounds(first, last))
        conditions = [self.time_predicate(time_column, *days) for days in self.list_day_ranges()]
        if version_conditions := self._match_version():
            conditions = [sa.and_(sa.or_(*conditions), *version_conditions)]
        if self.includes_untimed:
            conditions.append(self._is_untimed)
        return statement.select_from(from_clause).where(sa.or_(*conditions))

    def list_day_ranges(self) -> Sequence[tuple[date, date]]:
        assert self.days
        return self.day_ranges or [(self.days.first, self.days.last)]

    def build_day_column(self) -> dict[str, Expression]:
        """Return `day`, the number of days since the first, unless it is 0 for every row.

        It is NULL for a row without a time.
        """
        if self.days is None:
            return {}
        time_column, first, last = self.days
        index = time_column.build_day_index(first, last)
        if self.includes_untimed:
            index = sa.case((self._is_untimed, None), else_=index)
            return {"day": sa.type_coerce(index, sa.Integer)}
        may_be_null = (
            time_column.may_match_unparsable and self.time_predicate is TimeColumn.match_days
        )
        return {} if first == last and not may_be_null else {"day": index}

    def build_segment_columns(self) -> dict[str, Expression]:
        texts = {}
        for index, column in enumerate(self.columns.segments):
            if edges := self.columns.segment_bins.get(index):
                text = build_bin_name(self.sql, column, edges)
            elif self.truncates_segments:
                text = build_bounded_text(self.sql, column, MAX_SEGMENT_VALUE_BYTES + 1)
            else:
                text = self.sql.cast_to_text(column)
            texts[get_segment_column(index)] = text
        return texts

    def build_label_column(self) -> dict[str, Expression]:
        return {"label": self.sql.cast_to_text(self.columns.label)}

    def build_key_columns(self) -> dict[str, Expression]:
        """Return the columns that the rows of a score group share."""
        return dict(self._key_columns)

    @cached_property
    def _is_untimed(self) -> Expression:
        assert self.days
        return self.days.time_column.match_untimed(self.days.first, self.days.last)

    @cached_property
    def _key_columns(self) -> dict[str, Expression]:
        return (
            self.build_day_column()
            | self.build_segment_columns()
            | self.build_label_column()
            | self._build_decision_columns()
        )

    def build_number_columns(self, decimals: int | None = None) -> dict[str, Expression]:
        """Return scores and weight. With `decimals`, scores are whole multiples of 10^-decimals."""
        numbers = {
            get_score_column(index): build_score(self.sql, column, decimals)
            for index, column in enumerate(self.columns.scores)
        }
        if self.columns.weight:
            numbers["weight"] = self.sql.cast_to_number(self.columns.weight)
        return numbers

    def build_entity_column(self) -> dict[str, Expression]:
        return {"entity": self.sql.cast_to_text(self.columns.entity)} if self.columns.entity else {}

    def build_id_column(self) -> dict[str, Expression]:
        return {"id": self.sql.cast_to_text(self.columns.id)} if self.columns.id else {}

    def build_row_columns(self, decimals: int | None = None) -> dict[str, Expression]:
        """Return the columns of the plain encoding."""
        return (
            self.build_key_columns()
            | self.build_number_columns(decimals)
            | self.build_entity_column()
            | self.build_id_column()
        )

    def build_feature_columns(self) -> dict[str, Expression]:
        return {
            get_feature_column(index): self.sql.cast_to_number(column)
            if column.name in self.columns.numeric_features
            else build_bounded_text(self.sql, column, MAX_FEATURE_VALUE_LENGTH)
            for index, column in enumerate(self.columns.features)
        }

    def _build_decision_columns(self) -> dict[str, Expression]:
        if not (rule := self.columns.decision_rule):
            return {}
        threshold = build_score(self.sql, rule.column) if rule.column else None
        return {
            get_decision_column(index): build_decision(
                rescale_units(build_score(self.sql, column, rule.decimals), rule.decimals),
                threshold,
                rule.default_threshold,
                rule.higher_is_positive,
            )
            for index, column in enumerate(self.columns.scores[: rule.score_count])
        }

    def _match_version(self) -> list[Expression]:
        if self.version is None or not self.columns.version:
            return []
        condition = match_version(self.sql, self.columns.version, self.version)
        # The rows without a time are counted for the whole source.
        if self.days and (time_column := self.days.time_column).may_match_unparsable:
            condition |= time_column.match_unparsable()
        return [condition]


def select_plain_rows(scope: QueryScope, decimals: int | None = None) -> Statement:
    return scope.select_columns(**scope.build_row_columns(decimals))


def select_keyed_rows(scope: QueryScope) -> Statement:
    parts: list[Expression] = [
        sa.func.coalesce(sa.literal(_VALUE_MARKER).concat(part), _NULL_MARKER, type_=sa.String)
        for part in scope.build_key_columns().values()
    ]
    key = reduce(lambda left, right: left.concat(right), parts)
    return scope.select_columns(
        key=key, **scope.build_number_columns(), **scope.build_entity_column()
    )


def split_keys(scope: QueryScope, groups: pl.DataFrame) -> pl.DataFrame:
    """Replace the `key` of keyed rows with one column for each of its parts."""
    names = list(scope.build_key_columns())
    keys = groups["key"].str.replace_all(_NULL_MARKER, _VALUE_MARKER + _NULL_MARKER, literal=True)
    parts = keys.str.split(_VALUE_MARKER)
    if (parts.list.len() != 1 + len(names)).any():
        raise AmbiguousKeyError
    return groups.drop("key").with_columns(
        pl.lit(parts)
        .list.get(index)
        .replace(_NULL_MARKER, None)
        .cast(pl.Int64 if name == "day" else pl.String)
        .alias(name)
        for index, name in enumerate(names, start=1)
    )


def select_packed_rows(scope: QueryScope, row_limit: int) -> Statement:
    """`row_limit` bounds the server's memory."""
    rows = select_plain_rows(scope).limit(row_limit).subquery()
    keys = [rows.c[make_alias(name)] for name in scope.build_key_columns()]
    numbers = {
        name: scope.sql.pack_doubles(make_alias(name)) for name in scope.build_number_columns()
    }
    entities = {
        name: sa.func.array_agg(rows.c[make_alias(name)], type_=sa.String)
        for name in scope.build_entity_column()
    }
    return sa.select(*keys, *apply_aliases(**numbers, **entities)).group_by(*keys)


def is_packed(frame: pl.DataFrame) -> bool:
    return frame[get_score_column(0)].dtype in (pl.Binary, pl.List)


def unpack_groups(groups: pl.DataFrame) -> pl.DataFrame:
    """Replace each binary value of packed rows with a list of doubles, and add `rows`."""
    if (scores := groups[get_score_column(0)]).dtype == pl.List:
        return groups.with_columns(rows=scores.list.len())
    row_counts = (scores.bin.size() // _PACKED_DTYPE.itemsize).alias("rows")
    group_indexes = pl.Series("group", np.arange(len(groups), dtype=np.uint32).repeat(row_counts))
    numbers = pl.DataFrame(map(_decode_doubles, groups.select(cs.binary())))
    lists = numbers.group_by(group_indexes.set_sorted(), maintain_order=True).agg(numbers.columns)
    return groups.with_columns(*lists.drop("group"), row_counts)


def select_aggregated_rows(scope: QueryScope, decimals: int) -> Statement:
    """Select the distinct rows after rounding their scores, each with its `count`."""
    rows = select_plain_rows(scope, decimals).subquery()
    return sa.select(*rows.c, *apply_aliases(count=sa.func.count())).group_by(*rows.c)


def select_group_sums(
    scope: QueryScope, decimals: int | None, required_score_count: int
) -> Statement:
    """Select each score group's `rows`, `valid` and the sums that its day's checksum needs."""
    keys, numbers = scope.build_key_columns(), scope.build_number_columns(decimals)
    checks: list[Expression] = []
    for index in range(len(scope.columns.scores)):
        score = rescale_units(numbers[get_score_column(index)], decimals)
        if index < required_score_count:
            checks.append(is_number(score))
        numbers[get_score_column(index)] = sa.case(
            (score.between(-MAX_SUMMED_SCORE, MAX_SUMMED_SCORE), score),
            (score < 0, -INFINITY_SUBSTITUTE),
            (-score < 0, INFINITY_SUBSTITUTE),
        )
    if "weight" in numbers:
        checks.append(numbers["weight"].between(0, sys.float_info.max))
    keys["valid"] = sa.case((sa.and_(*checks), 1), else_=0)
    first_score = numbers[get_score_column(0)]
    numbers["softsign"] = divide_doubles(first_score, sa.func.abs(first_score) + 1)
    rows = scope.select_columns(**keys, **numbers).subquery()
    group_keys = [rows.c[make_alias(name)] for name in keys]
    sums = {name: sa.func.sum(rows.c[make_alias(name)], type_=sa.Double) for name in numbers}
    return sa.select(*group_keys, *apply_aliases(rows=sa.func.count(), **sums)).group_by(
        *group_keys
    )


def select_label_counts(scope: QueryScope, row_limit: int | None = None) -> Statement:
    """Select `rows` per `day` and `label`, among the first `row_limit` rows."""
    return select_counts(scope, scope.build_label_column(), row_limit)


def select_counts(
    scope: QueryScope, keys: dict[str, Expression], row_limit: int | None = None
) -> Statement:
    """Select `rows` per `day` and value of `keys`, among the first `row_limit` rows."""
    keys = {"day": sa.literal(0)} | scope.build_day_column() | keys
    rows = scope.select_columns(**keys).limit(row_limit).subquery()
    return sa.select(*rows.c, *apply_aliases(rows=sa.func.count())).group_by(*rows.c)


def select_row_count(scope: QueryScope, row_limit: int) -> Statement:
    """Select the number of rows, and stop counting at `row_limit`."""
    rows = scope.select_columns(marker=sa.literal(1)).limit(row_limit).subquery()
    return select_aliased(rows=sa.func.count()).select_from(rows)


def select_misleading_time(scope: QueryScope) -> Statement:
    """Select 1 if ISO text has the prefix of one of the scope's days, but is on another day."""
    assert scope.days
    time_column, first, last = scope.days
    rows = scope.replace_predicate(TimeColumn.match_prefix).select_columns()
    times = rows.add_columns(scope.sql.reference_column(time_column.column)).distinct()
    # A LIMIT keeps the outer condition out of the subquery, so each distinct time is parsed once.
    statement = select_aliased(marker=sa.literal(1)).select_from(times.limit(2**62).subquery())
    return statement.where(time_column.match_misleading_prefix(first, last)).limit(1)


def _decode_doubles(packed: pl.Series) -> pl.Series:
    octets = packed.cast(pl.List(pl.UInt8)).explode(empty_as_null=False).to_numpy()
    return pl.Series(packed.name, octets.view(_PACKED_DTYPE).astype(np.float64))
