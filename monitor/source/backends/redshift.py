"""Amazon Redshift, through psycopg, or through the SQLAlchemy driver that the URL names."""

from collections.abc import Iterator

import polars as pl
import sqlalchemy as sa

from monitor.config.model import SourceOptions
from monitor.source.backends.base import (
    NUMERAL_PATTERN,
    NUMERIC_KINDS,
    Backend,
    Capabilities,
    ColumnKind,
    Connection,
    Schema,
    SqlAlchemyConnection,
    SqlTemplates,
    read_cursor_frames,
)
from monitor.source.backends.dialects import create_corrected_dialect
from monitor.source.backends.postgresql import (
    classify_columns,
    connect_psycopg,
    get_statement_timeout_ms,
)

_DEFAULT_PORT = 5439
# The most that FETCH allows on a single-node cluster.
_FETCH_BATCH_SIZE = 1000
# VARCHAR without a length truncates to 256 bytes.
_TO_TEXT = "CAST({0} AS VARCHAR(65535))"


class RedshiftBackend(Backend):
    extra_name = "postgres"
    templates = SqlTemplates(
        to_text={
            ColumnKind.BOOLEAN: "CASE WHEN {0} THEN 'true' WHEN NOT {0} THEN 'false' END",
            ColumnKind.TEXT: f"COLLATE({_TO_TEXT}, 'case_sensitive')",
        },
        to_number=dict.fromkeys(NUMERIC_KINDS, "CAST({0} AS FLOAT8)")
        | {
            ColumnKind.BOOLEAN: "CAST(CAST({0} AS INTEGER) AS FLOAT8)",
            None: f"CASE WHEN {_TO_TEXT} ~ {NUMERAL_PATTERN} "
            f"THEN CAST(BTRIM({_TO_TEXT}, ' \t\r\n') AS FLOAT8) END",
        },
        hash_row="STRTOL(LEFT(MD5(JSON_SERIALIZE(ARRAY({0}))), 12), 16)",
    )
    capabilities = Capabilities(has_backslash_escapes=True)

    def connect(self, source: SourceOptions) -> Connection:
        if "+" in source.url.url.drivername:
            return RedshiftDialectConnection(source)
        return RedshiftConnection(source)

    def create_dialect(self, url: sa.URL) -> sa.Dialect:
        return create_corrected_dialect("postgresql", casts={sa.String: _TO_TEXT})


class RedshiftConnection(Connection):
    def __init__(self, source: SourceOptions) -> None:
        self._connection = connect_psycopg(source, _DEFAULT_PORT)
        for statement in _build_session_statements(source):
            self._connection.execute(statement)

    def describe_columns(self, relation_sql: str) -> dict[str, ColumnKind]:
        self._connection.execute("BEGIN READ ONLY")
        cursor = self._connection.execute(f"SELECT * FROM {relation_sql} LIMIT 0")
        self._connection.execute("ROLLBACK")
        return classify_columns(cursor)

    def stream_frames(self, sql: str, schema: Schema) -> Iterator[pl.DataFrame]:
        execute_sql = self._connection.execute
        execute_sql("BEGIN READ ONLY")
        execute_sql(f"DECLARE rocwatch CURSOR FOR {sql}")
        while (cursor := execute_sql(f"FETCH FORWARD {_FETCH_BATCH_SIZE} FROM rocwatch")).rowcount:
            yield from read_cursor_frames(cursor, schema)
        execute_sql("ROLLBACK")

    def cancel_query(self) -> None:
        self._connection.cancel_safe()

    def close(self) -> None:
        self._connection.close()


class RedshiftDialectConnection(SqlAlchemyConnection):
    """For the drivers of sqlalchemy-redshift, one of which supports IAM authentication."""

    batch_size = _FETCH_BATCH_SIZE

    def __init__(self, source: SourceOptions) -> None:
        super().__init__(source)
        for statement in _build_session_statements(source):
            self._connection.exec_driver_sql(statement)
        self._connection.commit()


def _build_session_statements(source: SourceOptions) -> list[str]:
    return [
        "SET timezone TO 'UTC'",
        "SET datestyle TO 'ISO'",
        # The highest value that Redshift allows. Doubles then have all 17 digits.
        "SET extra_float_digits TO 2",
        f"SET statement_timeout TO {get_statement_timeout_ms(source)}",
    ]
