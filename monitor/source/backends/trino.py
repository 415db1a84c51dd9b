"""Trino, through its SQLAlchemy dialect."""

import math
from collections.abc import Sequence
from typing import Any

from monitor.config.model import SourceOptions
from monitor.source.backends.base import (
    HASH_RANGE,
    ISO_TIME_PATTERN,
    Backend,
    ColumnKind,
    Connection,
    SqlAlchemyConnection,
    SqlTemplates,
    classify_type_name,
    get_connect_timeout_seconds,
    get_server_timeout_seconds,
)

_HTTP_READ_TIMEOUT_SECONDS = 60


class TrinoBackend(Backend):
    extra_name = "trino"
    templates = SqlTemplates(
        to_text={ColumnKind.BYTES: "lower(to_hex({0}))"},
        to_number={None: "TRY_CAST({0} AS DOUBLE)"},
        iso_to_epoch=f"CASE WHEN regexp_like({{0}}, {ISO_TIME_PATTERN}) "
        "THEN TRY(to_unixtime(from_iso8601_timestamp("
        "regexp_replace(replace({0}, 'UTC', 'Z'), '^(.{{10}}).([0-9:]+)[.0-9]* ?', '$1T$2')))) END",
        hash_row="bitwise_and(from_big_endian_64(xxhash64(to_utf8(json_format("
        f"CAST(ROW({{0}}) AS JSON))))), {HASH_RANGE - 1})",
    )

    def connect(self, source: SourceOptions) -> Connection:
        return TrinoConnection(source)


class TrinoConnection(SqlAlchemyConnection):
    def __init__(self, source: SourceOptions) -> None:
        request_timeout = get_connect_timeout_seconds(source), _HTTP_READ_TIMEOUT_SECONDS
        super().__init__(source, timezone="UTC", request_timeout=request_timeout)
        timeout_seconds = math.ceil(get_server_timeout_seconds(source))
        self._connection.exec_driver_sql(f"SET SESSION query_max_run_time = '{timeout_seconds}s'")

    def _infer_column_kind(self, description: Sequence[Any], example: Any) -> ColumnKind:
        return classify_type_name(description[1])
