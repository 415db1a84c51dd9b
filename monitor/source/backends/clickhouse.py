"""ClickHouse, through clickhouse-connect's Arrow stream."""

import math
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any

import polars as pl
import sqlalchemy as sa

from monitor.config.model import SourceOptions
from monitor.source.backends.base import (
    HASH_RANGE,
    NUMERAL_PATTERN,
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

_SETTINGS = {
    "session_timezone": "UTC",
    "cast_keep_nullable": 1,
    # Otherwise a LEFT JOIN gives a prediction without an outcome the label 0.
    "join_use_nulls": 1,
    "precise_float_parsing": 1,
    # With "break", a query that reaches a limit returns part of its result without an error.
    "timeout_overflow_mode": "throw",
    "read_overflow_mode": "throw",
    "result_overflow_mode": "throw",
    "cancel_http_readonly_queries_on_client_close": 1,
    # Forbids writes, and allows the other settings.
    "readonly": 2,
}
_TYPE_NAME_KINDS = {
    # Every DateTime is an instant. Its zone only affects its text.
    r"DateTime(64)?": ColumnKind.TIMESTAMPTZ,
    r"Date(32)?": ColumnKind.DATE,
    r"U?Int\d+": ColumnKind.INTEGER,
    r"String": ColumnKind.TEXT,
}


class ClickhouseBackend(Backend):
    """Its SQL depends on no setting, because a user with `readonly = 1` can change none."""

    extra_name = "clickhouse"
    templates = SqlTemplates(
        to_text={None: "toValidUTF8(toString({0}))"},
        to_number=dict.fromkeys((ColumnKind.INTEGER, ColumnKind.FRACTION), "toFloat64({0})")
        | {
            None: f"CASE WHEN match(toString({{0}}), {NUMERAL_PATTERN}) "
            "THEN toFloat64OrNull(extract(toString({0}), '[^ \t\r\n]+')) END"
        },
        iso_to_epoch=build_iso_to_epoch(
            "match", "toFloat64(parseDateTime64BestEffortOrNull({}, 0, 'UTC'))"
        ),
        hash_row=f"toInt64(bitAnd(cityHash64(toString(tuple({{0}}))), {HASH_RANGE - 1}))",
    )
    capabilities = Capabilities(has_zoned_literals=False, has_backslash_escapes=True)

    def connect(self, source: SourceOptions) -> Connection:
        return ClickhouseConnection(source)

    def create_dialect(self, url: sa.URL) -> sa.Dialect:
        return create_corrected_dialect(
            "clickhousedb",
            # CAST fails on NULL, and Date and DateTime wrap around outside 1970 to 2106.
            casts={
                sa.String: "toString({0})",
                sa.Integer: "toInt64({0})",
                sa.Double: "toFloat64({0})",
                sa.Date: "toDate32({0})",
                sa.DateTime: "toDateTime64({0}, 6, 'UTC')",
            },
            # Over no rows, min and max return the type's default value.
            functions={"min": "minOrNull({0})", "max": "maxOrNull({0})"},
        )


class ClickhouseConnection(Connection):
    def __init__(self, source: SourceOptions) -> None:
        import pyarrow  # noqa: F401 (the driver would report its absence only at the first query)

        self._source = source
        self._client = _create_client(source)
        self._query_id = ""
        self._open_stream = ExitStack()
        timeout_seconds = math.ceil(get_server_timeout_seconds(source))
        for name, value in ({"max_execution_time": timeout_seconds} | _SETTINGS).items():
            setting = self._client.server_settings.get(name)
            if setting and not setting.readonly and name not in source.url.url.query:
                self._client.set_client_setting(name, value)

    def describe_columns(self, relation_sql: str) -> dict[str, ColumnKind]:
        rows = self._client.query(f"DESCRIBE (SELECT * FROM {relation_sql})").result_rows
        return {name: _classify_type(type_name) for name, type_name, *_ in rows}

    def stream_frames(self, sql: str, schema: Schema) -> Iterator[pl.DataFrame]:
        self._query_id = f"rocwatch-{uuid.uuid4()}"
        stream = self._client.query_arrow_stream(sql, settings={"query_id": self._query_id})
        with self._open_stream:
            yield from convert_arrow_batches(self._open_stream.enter_context(stream), schema)

    def cancel_query(self) -> None:
        with closing(_create_client(self._source)) as second_client:
            second_client.command(f"KILL QUERY WHERE query_id = '{self._query_id}' ASYNC")

    def close(self) -> None:
        # Closing the response of a partly read stream tells the server to stop sending it.
        self._open_stream.close()
        self._client.close()


def _create_client(source: SourceOptions) -> Any:
    from clickhouse_connect.dbapi.connection import Connection as DbapiConnection

    url = source.url.url
    options: dict[str, Any] = url.translate_connect_args() | dict(url.query)
    # The URLs of the clickhouse-sqlalchemy package select TLS in this way.
    if protocol := options.pop("protocol", None):
        options["interface"] = protocol
    if options.get("interface") != "chdb":
        options.setdefault("connect_timeout", get_connect_timeout_seconds(source))
        options.setdefault("send_receive_timeout", math.ceil(get_server_timeout_seconds(source)))
    return DbapiConnection(**options).client


def _classify_type(type_name: str) -> ColumnKind:
    base_name = re.sub(r"^(LowCardinality\(|Nullable\()*", "", type_name)
    base_name = re.split(r"[()]", base_name)[0]
    for pattern, kind in _TYPE_NAME_KINDS.items():
        if re.fullmatch(pattern, base_name):
            return kind
    return classify_type_name(base_name)
