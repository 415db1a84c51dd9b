"""Databricks, through databricks-sql-connector's Arrow results."""

import math
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import polars as pl
import sqlalchemy as sa

from monitor.config.model import SourceOptions
from monitor.errors import SourceError
from monitor.source.backends.base import (
    HASH_RANGE,
    NUMERAL_PATTERN,
    NUMERIC_KINDS,
    Backend,
    Capabilities,
    ColumnKind,
    Connection,
    Schema,
    SqlTemplates,
    classify_type_name,
    convert_arrow_batches,
    get_connect_timeout_seconds,
    get_server_timeout_seconds,
)
from monitor.source.backends.dialects import build_iso_to_epoch, create_corrected_dialect

_FETCH_BATCH_SIZE = 500_000
_MAX_STATEMENT_TIMEOUT_SECONDS = 172_800
_TYPE_NAME_KINDS = {
    "timestamp": ColumnKind.TIMESTAMPTZ,
    "string": ColumnKind.TEXT,
    "binary": ColumnKind.BYTES,
}
# FLOOR returns BIGINT, which has no NaN or infinity. From 2^52, every double is whole already.
_FLOOR_OF_DOUBLE = "CASE WHEN abs({0}) < 4503599627370496 THEN double(floor({0})) ELSE {0} END"


class DatabricksBackend(Backend):
    extra_name = "databricks"
    # A classic SQL warehouse that is stopped takes several minutes to start.
    default_connect_timeout = timedelta(minutes=10)
    templates = SqlTemplates(
        to_text={
            ColumnKind.BYTES: "lower(hex({0}))",
            # Drops the collation, also on runtimes that have no COLLATE.
            ColumnKind.TEXT: "CAST(CAST({0} AS BINARY) AS STRING)",
            # Includes CHAR(n), whose padding is no part of its value.
            ColumnKind.OTHER: "CAST(CAST(rtrim(CAST({0} AS STRING)) AS BINARY) AS STRING)",
        },
        to_number=dict.fromkeys(NUMERIC_KINDS, "CAST({0} AS DOUBLE)")
        | {
            None: f"CASE WHEN regexp_like(CAST({{0}} AS STRING), {NUMERAL_PATTERN}) "
            "THEN try_cast(CAST({0} AS STRING) AS DOUBLE) END"
        },
        iso_to_epoch=build_iso_to_epoch(
            "regexp_like", "unix_seconds(try_cast({} AS TIMESTAMP))", group_prefix="$"
        ).replace("{0}", "rtrim({0})"),
        hash_row=f"xxhash64({{0}}) & {HASH_RANGE - 1}",
        escaped_quote=r"\'",
    )
    capabilities = Capabilities(has_backslash_escapes=True)

    def connect(self, source: SourceOptions) -> Connection:
        return DatabricksConnection(source)

    def create_dialect(self, url: sa.URL) -> sa.Dialect:
        return create_corrected_dialect("databricks", functions={"floor": _FLOOR_OF_DOUBLE})


class DatabricksConnection(Connection):
    def __init__(self, source: SourceOptions) -> None:
        from databricks import sql

        url = source.url.url
        # Without a token, the driver would open a browser and wait for a login.
        if not url.password or "http_path" not in url.query:
            raise SourceError(
                f"The URL of {source.url} needs an access token and http_path, as in "
                "databricks://token:TOKEN@host?http_path=/sql/1.0/warehouses/ID"
            )
        timeout_seconds = min(
            math.ceil(get_server_timeout_seconds(source)), _MAX_STATEMENT_TIMEOUT_SECONDS
        )
        self._connection: Any = sql.connect(
            server_hostname=url.host,
            http_path=url.query["http_path"],
            access_token=url.password,
            catalog=url.query.get("catalog"),
            schema=url.query.get("schema"),
            session_configuration={"STATEMENT_TIMEOUT": str(timeout_seconds)},
            enable_telemetry=False,
            user_agent_entry="rocwatch",
            _port=url.port or 443,
            _retry_stop_after_attempts_duration=get_connect_timeout_seconds(source),
        )
        self._cursor = self._connection.cursor()
        # The session parameter for this has different names on warehouses and on clusters.
        self._cursor.execute("SET TIME ZONE 'UTC'")

    def describe_columns(self, relation_sql: str) -> dict[str, ColumnKind]:
        rows = self._cursor.execute(f"DESCRIBE QUERY SELECT * FROM {relation_sql}").fetchall()
        kinds = {name: _classify_type(type_name) for name, type_name, *_ in rows}
        if relation_sql.startswith("("):
            return kinds
        # A query's result reports CHAR(n) as STRING. Only a table's description has the type.
        rows = self._cursor.execute(f"DESCRIBE TABLE {relation_sql}").fetchall()
        padded_names = {name for name, type_name, *_ in rows if type_name.startswith("char(")}
        return kinds | dict.fromkeys(padded_names & kinds.keys(), ColumnKind.OTHER)

    def stream_frames(self, sql: str, schema: Schema) -> Iterator[pl.DataFrame]:
        self._cursor.execute(sql)
        while len(table := self._cursor.fetchmany_arrow(_FETCH_BATCH_SIZE)):
            yield from convert_arrow_batches([table], schema)

    def cancel_query(self) -> None:
        self._cursor.cancel()

    def close(self) -> None:
        self._connection.close()


def _classify_type(type_name: str) -> ColumnKind:
    """`type_name` may end in a collation."""
    return _TYPE_NAME_KINDS.get(type_name.split()[0]) or classify_type_name(type_name)
