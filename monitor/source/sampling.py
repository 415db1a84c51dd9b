"""Samples a table or query that no model describes yet, so that its columns can be inferred."""

import re
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import polars as pl
import sqlalchemy as sa

from monitor.config.model import Model, SourceOptions
from monitor.errors import SourceError
from monitor.labels import MISSING_LABELS, normalize_label
from monitor.source.backends.base import Column, ColumnKind
from monitor.source.files.paths import FileCapabilities
from monitor.source.introspection import apply_schema, inspect_relation
from monitor.source.relation import parse_relation
from monitor.source.score_text import find_unreadable_score
from monitor.source.session import QueryRejectedError, Session
from monitor.source.sql_builder import Statement
from monitor.source.time_column import TYPED_FORMATS, detect_time_format
from monitor.source.time_patterns import ISO_TIME_COLUMN, add_iso_time_column

MAX_DISTINCT_VALUES = 2000

_MAX_SAMPLE_VALUES = 600_000
_MAX_SAMPLE_ROWS = 30_000
_TIME_SAMPLE_ROWS = 200
_MIN_TIME_SHARE = 0.8
_DATE_TEXT = r"^\s*(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})"
_PENDING_LABEL = re.compile(
    r"(pending|awaiting|waiting|unlabell?ed|unreviewed|unresolved|undecided|undetermined|unknown"
    r"|(in|under)[ _-]?(review|progress|investigation)|not[ _-]?(yet|labell?ed|reviewed))([ _-].*)?"
    r"|tb[acd]|open|\?+|-+"
)
_MIN_NUMERIC_SHARE = 0.9


def is_pending_label(label: str) -> bool:
    """Return whether `label` is a word that usually means "not labelled yet"."""
    return bool(_PENDING_LABEL.fullmatch(normalize_label(label)))


@dataclass(frozen=True)
class ColumnSample:
    """A column and its first values, as text."""

    name: str
    kind: ColumnKind
    values: pl.Series

    @cached_property
    def present_values(self) -> pl.Series:
        """The values that are not null, blank or NaN."""
        is_missing = self.values.str.strip_chars().str.to_lowercase().is_in(MISSING_LABELS)
        return self.values.filter(~is_missing)

    @cached_property
    def distinct_count(self) -> int:
        return self.present_values.n_unique()

    @cached_property
    def labels(self) -> pl.Series:
        """The values as normalized labels, with null for missing and pending ones."""
        labels = {
            value: normalize_label(value)
            for value in self.present_values.unique()
            if not is_pending_label(value)
        }
        return self.values.replace_strict(labels, default=None, return_dtype=pl.String)

    @cached_property
    def class_count(self) -> int:
        """The number of distinct labels. Beyond MAX_DISTINCT_VALUES, that of distinct values."""
        if self.distinct_count > MAX_DISTINCT_VALUES:
            return self.distinct_count
        return self.labels.drop_nulls().n_unique()

    @cached_property
    def unreadable_example(self) -> str | None:
        """A value such as `0,9`, `85%` or `[0.1, 0.9]`, if the column's numbers are like that."""
        return find_unreadable_score(self.present_values.head(_TIME_SAMPLE_ROWS))

    @cached_property
    def numbers(self) -> pl.Series:
        """The values as Float64, with null for those that are not numbers."""
        return self.values.str.strip_chars().cast(pl.Float64, strict=False).fill_nan(None)

    @property
    def is_numeric(self) -> bool:
        return self.numbers.count() > _MIN_NUMERIC_SHARE * len(self.present_values)

    @property
    def has_fractions(self) -> bool:
        return self.is_numeric and bool((self.numbers % 1 != 0).any())

    @property
    def is_probability(self) -> bool:
        return self.has_fractions and self.numbers.is_between(0, 1).all()

    @cached_property
    def is_time(self) -> bool:
        """Whether the type is a time, or most values are times in one detectable format."""
        values = self.present_values.head(_TIME_SAMPLE_ROWS)
        format_counts = Counter(filter(None, map(detect_time_format, values)))
        max_count = max(format_counts.values(), default=0)
        return self.kind in TYPED_FORMATS or max_count > _MIN_TIME_SHARE * len(values)

    @property
    def has_date_text(self) -> bool:
        """Whether most values look like dates in any order, such as `03/01/2026`."""
        values = self.present_values.head(_TIME_SAMPLE_ROWS)
        return bool(values.str.contains(_DATE_TEXT).sum() > _MIN_TIME_SHARE * len(values))

    @property
    def has_naive_times(self) -> bool:
        """Whether the column holds times of day without a time zone."""
        if self.kind in TYPED_FORMATS:
            return self.kind is ColumnKind.TIMESTAMP
        values = self.present_values.head(_TIME_SAMPLE_ROWS)
        return bool(values.str.contains(r"^.{6,12}[T ]\d+:[0-9:.]+( ?[AP]M)?$").any())


class TableSampler:
    """Connects on first use. The caller must close it."""

    def __init__(self, source: SourceOptions) -> None:
        self._session = Session(source, threading.Event())
        self.sql, self.backend_name = self._session.sql, source.url.backend
        self._relation = parse_relation(self.sql, "source", source.table, source.query)
        self._can_replace_columns = isinstance(self.sql.capabilities, FileCapabilities)

    def close(self) -> None:
        self._session.close()

    @cached_property
    def columns(self) -> list[ColumnSample]:
        """A sample of every column, from the same rows. Raises SourceError if there are none."""
        if self._relation.has_placeholders:
            raise SourceError("Remove :start and :end from the query, and add them after init.")
        kinds = self._session.describe_columns(self._relation.render_sql())
        rows = sa.select().select_from(self._relation.build_from_clause())
        samples = self._fetch_samples(rows, [Column(name, kind) for name, kind in kinds.items()])
        if samples[0].values.is_empty():
            raise SourceError(f"There are no rows in {self._relation.display_name} to learn from.")
        return samples

    def get_column(self, name: str, flag: str) -> ColumnSample:
        """Return the column called `name`, or raise a SourceError that names `flag`."""
        samples = {column.name: column for column in self.columns}
        kinds = {column.name: column.kind for column in self.columns}
        return samples[self._relation.resolve_column(kinds, name, flag).name]

    def read_distinct_values(self, column: ColumnSample) -> list[str]:
        """Return up to MAX_DISTINCT_VALUES non-null values of `column`, from the whole table."""
        text = self.sql.cast_to_text(Column(column.name, column.kind)).label("distinct_value")
        statement = sa.select(text).select_from(self._relation.build_from_clause()).distinct()
        rows = self._session.fetch_frame(statement.limit(MAX_DISTINCT_VALUES))
        return rows.to_series().drop_nulls().to_list()

    def quote_column(self, name: str) -> str:
        return self.sql.render_sql(self.sql.reference_column(Column(name, ColumnKind.OTHER)))

    def render_literal(self, text: str) -> str:
        return self.sql.render_sql(self.sql.build_text_literal(text))

    def get_converted_name(self, name: str) -> str:
        """Return the name that the column `name` has in a query that converts it."""
        return name if self._can_replace_columns else f"{name}_converted"

    def render_converting_query(
        self, expressions: Mapping[str, str], table: str | None = None, query: str | None = None
    ) -> str:
        """Return a query with an expression for each named column of `table`, `query` or self."""
        relation = self._relation
        if table or query:
            relation = parse_relation(self.sql, "source", table, query)
        aliases = {
            self.quote_column(self.get_converted_name(name)): expression
            for name, expression in expressions.items()
        }
        return relation.render_converting_query(aliases, self._can_replace_columns)

    def describe_conversion(self, name: str, expression: str) -> str:
        """Return the instruction to read the column `name` as `expression`."""
        alias = self.quote_column(self.get_converted_name(name))
        return self._relation.describe_conversion(alias, expression, self._can_replace_columns)

    def _fetch_samples(self, rows: Statement, columns: list[Column]) -> list[ColumnSample]:
        """Return `columns` in the first of `rows`, a statement that selects nothing yet."""
        texts = (
            self.sql.cast_to_text(column).label(f"sample_{index}")
            for index, column in enumerate(columns)
        )
        statement = rows.add_columns(*texts).limit(_get_row_limit(len(columns)))
        return [
            ColumnSample(column.name, column.kind, values)
            for column, values in zip(columns, self._session.fetch_frame(statement), strict=True)
        ]


class DaySampler(TableSampler):
    """Samples the last of some days of a model's source. `row_counts` has them in order."""

    def __init__(self, model: Model, row_counts: Mapping[date, int]) -> None:
        super().__init__(model.source)
        self._model, self._row_counts = model, row_counts

    @cached_property
    def columns(self) -> list[ColumnSample]:
        rows, columns = self._selection
        try:
            return self._fetch_samples(rows, columns)
        except QueryRejectedError:
            # The account may be denied a column that the model does not use.
            model_columns = self._model.columns
            names = model_columns.time, model_columns.label, *model_columns.scores
            roles = model_columns.version, model_columns.threshold, model_columns.label_time
            names += (*self._model.features, *filter(None, roles))
            used_names = set(map(str.casefold, (*names, *self._model.segment_columns)))
            return self._fetch_samples(
                rows, [c for c in columns if c.name.casefold() in used_names]
            )

    def sample_equal_scores(self, score: ColumnSample) -> list[ColumnSample]:
        """Return a sample that holds every copy of its rows, even if one day exceeds the limit."""
        if len(score.values) < _get_row_limit(len(self.columns)):
            return self.columns
        stored_score = self.sql.reference_column(Column(score.name, score.kind))
        if score.kind is ColumnKind.OTHER and not score.is_numeric:
            return self.columns
        rows = self._selection[0].where(stored_score.is_not(None)).order_by(stored_score.desc())
        return self._fetch_samples(rows, [Column(c.name, c.kind) for c in self.columns])

    @cached_property
    def _selection(self) -> tuple[Statement, list[Column]]:
        """The last days that fit the row limit, at least one, and the relation's columns."""
        schema = inspect_relation(self._session, self._model, self._relation)
        if not schema:
            raise SourceError(f"There are no rows in {self._relation.display_name} any more.")
        _, time_column = apply_schema(self.sql, self._model, self._relation, schema)
        days = list(self._row_counts)
        relation_sql = self._relation.render_sql(time_column.render_bounds(days[0], days[-1]))
        kinds = self._session.describe_columns(relation_sql)
        row_count = sum(self._row_counts.values())
        while len(days) > 1 and row_count >= _get_row_limit(len(kinds)):
            row_count -= self._row_counts[days.pop(0)]
        relation, columns = self._relation, [Column(name, kind) for name, kind in kinds.items()]
        if time_column.column.name == ISO_TIME_COLUMN.name:
            # The reader's own subquery has only the model's columns.
            time = relation.resolve_column(kinds, self._model.columns.time, "columns.time")
            pattern = self._model.source.time_format
            relation = add_iso_time_column(self.sql, relation, time, pattern, columns)
        from_clause = relation.build_from_clause(time_column.render_bounds(days[0], days[-1]))
        rows = sa.select().select_from(from_clause).where(time_column.match_days(days[0], days[-1]))
        return rows, columns


def _get_row_limit(column_count: int) -> int:
    return min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // column_count)
