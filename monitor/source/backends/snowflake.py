"""Snowflake, through its connector's Arrow result batches."""

import math
import os
from collections.abc import Iterator
from typing import Any

import polars as pl

from monitor.config.model import SourceOptions
from monitor.source.backends.base import (
    HASH_RANGE,
    NUMERIC_KINDS,
    Backend,
    Capabilities,
    ColumnKind,
    Connection,
    Schema,
    SqlTemplates,
    convert_arrow_batches,
    create_url_dialect,
    get_connect_timeout_seconds,
    get_server_timeout_seconds,
)
from monitor.source.backends.dialects import build_iso_to_epoch

_MAX_STATEMENT_TIMEOUT_SECONDS = 604_800
# An account or a user may have other defaults for each of these.
_SESSION_PARAMETERS = {
    "TIMEZONE": "UTC",
    "DATE_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
    "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
    "TIMESTAMP_NTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF6",
    "TIMESTAMP_LTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF6TZH:TZM",
    "TIMESTAMP_TZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF6TZH:TZM",
    "ROWS_PER_RESULTSET": 0,
    "ABORT_DETACHED_QUERY": True,
    "QUERY_TAG": "rocwatch",
    "CLIENT_TELEMETRY_ENABLED": False,
    "CLIENT_OUT_OF_BAND_TELEMETRY_ENABLED": False,
}
_FIXED_TYPE_CODE = 0
_TYPE_CODE_KINDS = {
    _FIXED_TYPE_CODE: ColumnKind.FRACTION,
    1: ColumnKind.FRACTION,
    2: ColumnKind.TEXT,
    3: ColumnKind.DATE,
    4: ColumnKind.TIMESTAMP,
    6: ColumnKind.TIMESTAMPTZ,
    7: ColumnKind.TIMESTAMPTZ,
    8: ColumnKind.TIMESTAMP,
    11: ColumnKind.BYTES,
    13: ColumnKind.BOOLEAN,
}


class SnowflakeBackend(Backend):
    extra_name = "snowflake"
    templates = SqlTemplates(
        to_text={
            ColumnKind.BYTES: "LOWER(HEX_ENCODE({0}))",
            ColumnKind.TEXT: "COLLATE({0}, '')",
        },
        to_number=dict.fromkeys(NUMERIC_KINDS, "CAST({0} AS DOUBLE)")
        | {None: r"TRY_CAST(TRIM(CAST({0} AS VARCHAR), ' \t\r\n') AS DOUBLE)"},
        iso_to_epoch=build_iso_to_epoch(
            "REGEXP_LIKE", "DATE_PART(EPOCH_SECOND, TRY_CAST({} AS TIMESTAMP_TZ))"
        ).replace("{0}", "COLLATE({0}, '')"),
        hash_row=f"MOD(ABS(HASH({{0}})), {HASH_RANGE})",
    )
    capabilities = Capabilities(has_backslash_escapes=True, quotes_table_names=False)

    def connect(self, source: SourceOptions) -> Connection:
        return SnowflakeConnection(source)


class SnowflakeConnection(Connection):
    def __init__(self, source: SourceOptions) -> None:
        import pyarrow  # noqa: F401 (the driver would report its absence only at the first query)
        import snowflake.connector

        # Otherwise each login probes the metadata addresses of three clouds, for telemetry.
        os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
        self._connection: Any = snowflake.connector.connect(**_build_connect_options(source))
        self._connection.telemetry_enabled = False

    def describe_columns(self, relation_sql: str) -> dict[str, ColumnKind]:
        with self._connection.cursor() as cursor:
            columns = cursor.describe(f"SELECT * FROM {relation_sql}")
        return {column.name: _classify_column(column) for column in columns}

    def stream_frames(self, sql: str, schema: Schema) -> Iterator[pl.DataFrame]:
        with self._connection.cursor() as cursor:
            yield from convert_arrow_batches(cursor.execute(sql).fetch_arrow_batches(), schema)

    def cancel_query(self) -> None:
        with self._connection.cursor() as cursor:
            cursor.execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({self._connection.session_id})")

    def close(self) -> None:
        self._connection.close()


def _build_connect_options(source: SourceOptions) -> dict[str, Any]:
    url = source.url.url
    # The dialect takes the path of a key only as an argument, which a settings file cannot give.
    plain_url = url.difference_update_query(["private_key_file"])
    options = dict(create_url_dialect(url).create_connect_args(plain_url)[1])
    if key_file := url.query.get("private_key_file"):
        options["private_key_file"] = str(source.url.directory / str(key_file))
    timeout_seconds = min(
        math.ceil(get_server_timeout_seconds(source)), _MAX_STATEMENT_TIMEOUT_SECONDS
    )
    parameters = _SESSION_PARAMETERS | {"STATEMENT_TIMEOUT_IN_SECONDS": timeout_seconds}
    options.setdefault("login_timeout", get_connect_timeout_seconds(source))
    return options | {"autocommit": True, "timezone": "UTC", "session_parameters": parameters}


def _classify_column(column: Any) -> ColumnKind:
    if column.type_code == _FIXED_TYPE_CODE and not column.scale:
        return ColumnKind.INTEGER
    return _TYPE_CODE_KINDS.get(column.type_code, ColumnKind.OTHER)
