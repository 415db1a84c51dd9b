"""MySQL and MariaDB, through SQLAlchemy and PyMySQL."""

import math
from collections.abc import Sequence
from typing import Any

from monitor.config.model import SourceOptions
from monitor.source.backends.base import (
    ISO_TIME_PATTERN,
    NUMERAL_PATTERN,
    NUMERIC_KINDS,
    Backend,
    Capabilities,
    ColumnKind,
    Connection,
    SqlAlchemyConnection,
    SqlTemplates,
    get_connect_timeout_seconds,
    get_server_timeout_seconds,
)

# The wire protocol's type codes. TIMESTAMP (7) is an instant, and DATETIME (12) has no zone.
_TYPE_CODE_KINDS = {
    7: ColumnKind.TIMESTAMPTZ,
    10: ColumnKind.DATE,
    12: ColumnKind.TIMESTAMP,
    **dict.fromkeys((1, 2, 3, 8, 9), ColumnKind.INTEGER),
    **dict.fromkeys((0, 4, 5, 246), ColumnKind.FRACTION),
}
# BOOLEAN is TINYINT(1) or BIT(1).
_BOOLEAN_TYPE_CODES = (1, 16)
_OFFSET_DIGITS = "RPAD(REPLACE(REGEXP_SUBSTR(SUBSTR({0}, 12), '[-+].*'), ':', ''), 7, '0')"


class MysqlBackend(Backend):
    extra_name = "mysql"
    templates = SqlTemplates(
        to_text={
            ColumnKind.BYTES: "LOWER(HEX({0}))",
            ColumnKind.BOOLEAN: "CAST({0} + 0 AS CHAR)",
            None: "CAST(CAST({0} AS CHAR) AS BINARY)",
        },
        to_number=dict.fromkeys(NUMERIC_KINDS, "CAST({0} AS DOUBLE)")
        | {
            # MySQL's REGEXP rejects a binary string, which `to_text` returns.
            None: f"CASE WHEN CAST({{0}} AS CHAR) REGEXP {NUMERAL_PATTERN} "
            "THEN CAST({0} AS DOUBLE) END"
        },
        iso_to_epoch=f"CASE WHEN {{0}} REGEXP {ISO_TIME_PATTERN} "
        "THEN TIMESTAMPDIFF(SECOND, '1970-01-01', REGEXP_SUBSTR({0}, '^.{{10}}(.[0-9:]+)?')) - "
        f"COALESCE(TIME_TO_SEC(NULLIF({_OFFSET_DIGITS}, '0000000')), 0) END",
        hash_row="CAST(CONV(LEFT(MD5(CONCAT_WS('|', {0})), 12), 16, 10) AS SIGNED)",
    )
    capabilities = Capabilities(
        has_zoned_literals=False, has_backslash_escapes=True, has_hash_comments=True
    )

    def connect(self, source: SourceOptions) -> Connection:
        return MysqlConnection(source)


class MysqlConnection(SqlAlchemyConnection):
    def __init__(self, source: SourceOptions) -> None:
        # PyMySQL would send a password as Latin-1, where the server expects UTF-8.
        password = source.url.url.password or ""
        overrides = {} if password.isascii() else {"password": password.encode()}
        super().__init__(source, connect_timeout=get_connect_timeout_seconds(source), **overrides)
        execute_sql = self._connection.exec_driver_sql
        timeout_seconds = get_server_timeout_seconds(source)
        self._connection_id, version = execute_sql("SELECT CONNECTION_ID(), VERSION()").one()
        if "mariadb" in version.lower():
            execute_sql(f"SET max_statement_time = {timeout_seconds}")
        else:
            execute_sql(f"SET max_execution_time = {math.ceil(timeout_seconds * 1000)}")
        execute_sql("SET time_zone = '+00:00'")
        execute_sql("SET SESSION TRANSACTION READ ONLY")
        self._connection.rollback()

    def cancel_query(self) -> None:
        with self._engine.connect() as second_connection:
            second_connection.exec_driver_sql(f"KILL QUERY {self._connection_id}")

    def _infer_column_kind(self, description: Sequence[Any], example: Any) -> ColumnKind:
        type_code, width = description[1], description[3]
        if type_code in _BOOLEAN_TYPE_CODES and width == 1:
            return ColumnKind.BOOLEAN
        string_kind = ColumnKind.BYTES if isinstance(example, bytes) else ColumnKind.TEXT
        return _TYPE_CODE_KINDS.get(type_code, string_kind)
