"""Applies a backend's SQL templates to columns, and renders statements in its dialect."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from monitor.source.backends.base import Backend, Column, ColumnKind, SqlAlchemyBackend, render_sql

Expression = sa.ColumnElement[Any]
Statement = sa.Select[*tuple[Any, ...]]

# ClickHouse resolves a name to an alias before a column, and Oracle reserves names such as `rows`.
ALIAS_PREFIX = "rocwatch__"

_BACKSLASH_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", "\r": r"\r"})


def make_alias(name: str) -> str:
    """Return the SQL alias of the result column `name`. `Session` removes the prefix again."""
    return ALIAS_PREFIX + name


def apply_aliases(**expressions: Expression) -> list[Expression]:
    return [expression.label(make_alias(name)) for name, expression in expressions.items()]


def select_aliased(**expressions: Expression) -> Statement:
    return sa.select(*apply_aliases(**expressions))


class SqlBuilder:
    def __init__(self, backend: Backend, url: sa.URL) -> None:
        self.capabilities = backend.capabilities
        self._templates = backend.templates
        self._dialect = backend.create_dialect(url)
        # Every backend but the fallback sets the zone, or spells it out in its literals.
        self.has_known_session_zone = type(backend) is not SqlAlchemyBackend
        # Whether a date column may hold a value such as 2026-11-00.
        self.has_invalid_dates = self._dialect.name in ("mysql", "mariadb")

    @property
    def can_parse_iso_text(self) -> bool:
        return self._templates.iso_to_epoch is not None

    @property
    def can_hash_rows(self) -> bool:
        return self._templates.hash_row is not None

    def render_sql(self, clause: sa.ClauseElement) -> str:
        return render_sql(clause, self._dialect)

    def quote_table_name(self, name: str) -> str:
        # SQLAlchemy's conditional quoting misses some reserved words, so it is the last resort.
        preparer = self._dialect.identifier_preparer
        if self.capabilities.quotes_table_names:
            return preparer.quote_identifier(name)
        return preparer.quote(name)

    def reference_column(self, column: Column) -> Expression:
        """Return the column without a conversion, as an index needs it."""
        return sa.literal_column(self._quote_column(column))

    def cast_to_text(self, column: Column) -> Expression:
        return self._convert_column(column, self._templates.to_text, sa.String())

    def cast_to_number(self, column: Column) -> Expression:
        return self._convert_column(column, self._templates.to_number, sa.Double())

    def parse_number(self, text: Expression) -> Expression:
        if template := self._templates.to_number.get(None):
            return sa.literal_column(f"({template.format(self.render_sql(text))})", sa.Double)
        return sa.cast(text, sa.Double)

    def build_text_literal(self, text: str) -> Expression:
        """Quote a value from the source's rows. Some dialects escape too little for that."""
        if self.capabilities.has_backslash_escapes:
            text = text.translate(_BACKSLASH_ESCAPES)
        escaped = text.replace("'", self._templates.escaped_quote)
        return sa.literal_column(self._templates.text_literal.format(escaped), sa.String)

    def hash_row(self, column_names: Sequence[str]) -> Expression:
        assert self._templates.hash_row, "hash_row needs templates.hash_row"
        hash_sql = self._templates.hash_row.format(", ".join(column_names))
        return sa.literal_column(f"({hash_sql})", sa.BigInteger)

    def truncate_text(self, text: Expression, length: int) -> Expression:
        function = sa.func.substring if self._dialect.name == "mssql" else sa.func.substr
        return function(text, 1, length, type_=sa.String)

    def parse_epoch_seconds(self, column: Column) -> Expression:
        """Return the epoch seconds of ISO text, or NULL for other text."""
        template = self._templates.iso_to_epoch or "NULL"
        return self._convert_column(column, {None: template}, sa.Double())

    def build_is_text_condition(self, column: Column) -> Expression | None:
        """Match text values in a column not declared as text. None if there can be none."""
        if not self._templates.is_text or column.kind is ColumnKind.TEXT:
            return None
        return sa.literal_column(f"({self._templates.is_text.format(self._quote_column(column))})")

    def mark_unlikely(self, condition: Expression) -> Expression:
        return sa.literal_column(self._templates.unlikely.format(self.render_sql(condition)))

    def pack_doubles(self, column_name: str) -> Expression:
        """Return the aggregate that concatenates a column's doubles into one binary value."""
        assert self._templates.pack_doubles, "row_encoding 'packed' needs templates.pack_doubles"
        return sa.literal_column(self._templates.pack_doubles.format(column_name), sa.LargeBinary)

    def _convert_column(
        self, column: Column, templates: Mapping[ColumnKind | None, str], sql_type: TypeEngine[Any]
    ) -> Expression:
        template = templates.get(column.kind) or templates.get(None)
        if template is None:
            return sa.cast(self.reference_column(column), sql_type)
        return sa.literal_column(f"({template.format(self._quote_column(column))})", sql_type)

    def _quote_column(self, column: Column) -> str:
        if self._dialect.name == "sqlite":
            # In double quotes, the name of a column that has been dropped would read as a string.
            return "`" + column.name.replace("`", "``") + "`"
        return self._dialect.identifier_preparer.quote_identifier(column.name)
