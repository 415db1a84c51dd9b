"""Microsoft SQL Server 2017 or later, through the SQLAlchemy driver that the URL names."""

import math
from typing import Any

import sqlalchemy as sa

from monitor.config.model import SourceOptions
from monitor.source.backends.base import (
    NUMERIC_KINDS,
    Backend,
    Capabilities,
    ColumnKind,
    Connection,
    SqlAlchemyConnection,
    SqlTemplates,
    classify_type_name,
    get_server_timeout_seconds,
    render_sql,
)
from monitor.source.backends.dialects import create_corrected_dialect

# Style 126 is ISO 8601 for times. Other types are not affected by it, except floats.
_TO_TEXT = "CONVERT(NVARCHAR(MAX), {0}, 126)"
_TO_BINARY_COLLATED_TEXT = "CAST({0} AS NVARCHAR(MAX)) COLLATE Latin1_General_100_BIN2"
_TYPE_NAME_KINDS = {
    "bit": ColumnKind.BOOLEAN,
    "datetimeoffset": ColumnKind.TIMESTAMPTZ,
    "smalldatetime": ColumnKind.TIMESTAMP,
    "ntext": ColumnKind.TEXT,
    **dict.fromkeys(("money", "smallmoney"), ColumnKind.FRACTION),
    # `timestamp` is a synonym of rowversion, a counter.
    **dict.fromkeys(("binary", "timestamp", "rowversion"), ColumnKind.BYTES),
}


class MssqlBackend(Backend):
    templates = SqlTemplates(
        to_text={
            ColumnKind.TEXT: _TO_BINARY_COLLATED_TEXT,
            # Style 3 keeps every digit of a float, where the default keeps 6.
            ColumnKind.FRACTION: "CONVERT(NVARCHAR(50), {0}, 3)",
            ColumnKind.BYTES: "LOWER(CONVERT(NVARCHAR(MAX), CAST({0} AS VARBINARY(MAX)), 2))",
        },
        # Blank text would be cast to 0.
        to_number=dict.fromkeys(NUMERIC_KINDS, "CAST({0} AS FLOAT)")
        | {
            None: "TRY_CAST(NULLIF(TRIM(N' \t\r\n' FROM CAST({0} AS NVARCHAR(400))), N'') AS FLOAT)"
        },
        hash_row="CAST(SUBSTRING(HASHBYTES('MD5', CONCAT_WS('|', '', {0})), 1, 6) AS BIGINT)",
        text_literal="N'{0}'",
    )
    capabilities = Capabilities(quotes_table_names=False)

    def connect(self, source: SourceOptions) -> Connection:
        return MssqlConnection(source)

    def create_dialect(self, url: sa.URL) -> sa.Dialect:
        return create_corrected_dialect(
            url.drivername,
            # DATETIME reads 2026-03-01 as January 3 in some languages. These three never do.
            casts={
                sa.String: _TO_TEXT,
                sa.Date: "CAST({0} AS DATE)",
                sa.DateTime: "CAST({0} AS DATETIME2)",
                sa.TIMESTAMP: "CAST({0} AS DATETIMEOFFSET)",
            },
        )


class MssqlConnection(SqlAlchemyConnection):
    """SQL Server has no statement timeout. The driver's own timeout cancels the statement."""

    def __init__(self, source: SourceOptions) -> None:
        timeout_seconds = math.ceil(get_server_timeout_seconds(source))
        if source.url.url.get_driver_name() == "pymssql":
            super().__init__(source, timeout=timeout_seconds)
        else:
            super().__init__(source)
            driver_connection: Any = self._connection.connection.driver_connection
            driver_connection.timeout = timeout_seconds

    def describe_columns(self, relation_sql: str) -> dict[str, ColumnKind]:
        query = render_sql(sa.literal(f"SELECT * FROM {relation_sql}", sa.Unicode), self._dialect)
        result = self._connection.exec_driver_sql(
            f"EXEC sys.sp_describe_first_result_set @tsql = {query}"
        )
        return {column.name: _classify_type(column.system_type_name or "") for column in result}


def _classify_type(type_name: str) -> ColumnKind:
    base_name = type_name.partition("(")[0]
    return _TYPE_NAME_KINDS.get(base_name) or classify_type_name(base_name)
