"""PostgreSQL, through psycopg for metadata and small results, and ADBC for prediction rows."""

import math
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

import polars as pl

from monitor.config.model import SourceOptions
from monitor.errors import SourceError
from monitor.source.backends import build_unsupported_error
from monitor.source.backends.arrow_stream import AdbcConnection
from monitor.source.backends.base import (
    HASH_RANGE,
    ISO_TIME_PATTERN,
    NUMERAL_PATTERN,
    NUMERIC_KINDS,
    Backend,
    Capabilities,
    ColumnKind,
    Connection,
    Schema,
    SqlTemplates,
    classify_type_name,
    get_connect_timeout_seconds,
    get_server_timeout_seconds,
    read_cursor_frames,
)

_MAX_STATEMENT_TIMEOUT_MS = 2**31 - 1
# Redshift reports the version of PostgreSQL that it was forked from, 8.0.2.
_REDSHIFT_SERVER_VERSION = 80002


class PsycopgConnection(Connection):
    def __init__(self, source: SourceOptions) -> None:
        self._begin_sql = _build_begin_sql(source)
        self._connection = connect_psycopg(source)
        if error := _detect_other_database(source, self._connection.info):
            self._connection.close()
            raise error

    def describe_columns(self, relation_sql: str) -> dict[str, ColumnKind]:
        return classify_columns(self._execute_query(f"SELECT * FROM {relation_sql} LIMIT 0"))

    def is_query_indexed(self, sql: str) -> bool:
        return not any("Seq Scan" in line for (line,) in self._execute_query(f"EXPLAIN {sql}"))

    def stream_frames(self, sql: str, schema: Schema) -> Iterator[pl.DataFrame]:
        return read_cursor_frames(self._execute_query(sql), schema)

    def cancel_query(self) -> None:
        self._connection.cancel_safe()

    def close(self) -> None:
        self._connection.close()

    def _execute_query(self, sql: str) -> Any:
        """Run `sql` in its own read-only transaction, and return the cursor."""
        self._connection.execute(self._begin_sql)
        # Binary results need the extended protocol, which takes no second statement.
        cursor = self._connection.execute(sql, binary=True)
        self._connection.execute("ROLLBACK")
        return cursor


class PostgresArrowConnection(AdbcConnection):
    def __init__(self, source: SourceOptions) -> None:
        import adbc_driver_postgresql  # type: ignore[import-untyped]

        uri = f"{build_libpq_uri(source)}&client_encoding=utf8"
        super().__init__(adbc_driver_postgresql.connect(uri))
        self._begin_sql = _build_begin_sql(source)

    def stream_frames(self, sql: str, schema: Schema) -> Iterator[pl.DataFrame]:
        for statement in self._begin_sql.split(";"):
            self._execute_statement(statement)
        yield from self._stream_query(sql)
        self._execute_statement("ROLLBACK")


class PostgresBackend(Backend):
    extra_name = "postgres"
    templates = SqlTemplates(
        to_text={
            # polars converts these to text, once per group instead of once per row.
            ColumnKind.INTEGER: "{0}",
            ColumnKind.BOOLEAN: "{0}",
            ColumnKind.BYTES: "encode({0}, 'hex')",
            None: 'CAST({0} AS text) COLLATE "C"',
        },
        to_number=dict.fromkeys(NUMERIC_KINDS, "CAST({0} AS float8)")
        | {None: f"CASE WHEN CAST({{0}} AS text) ~ {NUMERAL_PATTERN} THEN {{0}}::text::float8 END"},
        # The cast to text drops the padding of char(n), and costs other types nothing.
        iso_to_epoch=f"CASE WHEN CAST({{0}} AS text) ~ {ISO_TIME_PATTERN} "
        "THEN date_part('epoch', CAST({0} AS timestamptz)) END",
        pack_doubles="string_agg(float8send(coalesce({0}, 'NaN')), NULL)",
        hash_row=f"hashint8extended(hash_record_extended(ROW({{0}}), 0), 0) & {HASH_RANGE - 1}",
    )
    capabilities = Capabilities(row_encoding="packed")
    bulk_connector = PostgresArrowConnection

    def connect(self, source: SourceOptions) -> Connection:
        return PsycopgConnection(source)


def connect_psycopg(source: SourceOptions, default_port: int | None = None) -> Any:
    import psycopg

    uri = build_libpq_uri(source, default_port)
    return psycopg.connect(uri, autocommit=True, prepare_threshold=None, client_encoding="utf8")


def classify_columns(cursor: Any) -> dict[str, ColumnKind]:
    """Return the kind of each result column of a psycopg cursor."""
    return {
        column.name: classify_type_name(column.type_display.split("(")[0])
        for column in cursor.description
    }


def get_statement_timeout_ms(source: SourceOptions) -> int:
    return min(math.ceil(get_server_timeout_seconds(source) * 1000), _MAX_STATEMENT_TIMEOUT_MS)


def build_libpq_uri(source: SourceOptions, default_port: int | None = None) -> str:
    url = source.url.url.set(port=source.url.url.port or default_port)
    defaults = {
        "connect_timeout": get_connect_timeout_seconds(source),
        "application_name": "rocwatch",
    }
    address = url.set(drivername="postgresql", query={}).render_as_string(hide_password=False)
    options = urlencode(defaults | dict(url.query), doseq=True, quote_via=quote)
    return f"{address.replace(' ', '%20')}?{options}"


def _detect_other_database(source: SourceOptions, server: Any) -> SourceError | None:
    """Return the error for a server that has PostgreSQL's protocol, but not its SQL."""
    if server.parameter_status("crdb_version"):
        return build_unsupported_error("cockroachdb")
    if server.server_version == _REDSHIFT_SERVER_VERSION:
        return SourceError(f"{source.url} is Amazon Redshift. Start its URL with redshift://")
    return None


def _build_begin_sql(source: SourceOptions) -> str:
    """Every setting is local to the transaction, so that none leaks through a connection pooler."""
    return (
        "BEGIN READ ONLY; SET LOCAL timezone = 'UTC'; SET LOCAL datestyle = 'ISO'; "
        "SET LOCAL jit = off; SET LOCAL extra_float_digits = 3; "
        "SET LOCAL standard_conforming_strings = on; "
        # Without these two, grouping sorts the rows or spills them to disk.
        "SET LOCAL work_mem = '128MB'; SET LOCAL enable_sort = off; "
        f"SET LOCAL statement_timeout = {get_statement_timeout_ms(source)}"
    )
