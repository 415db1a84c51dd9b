"""BigQuery, through google-cloud-bigquery and the Storage Read API."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl

from monitor.config.model import SourceOptions
from monitor.source.backends.base import (
    NUMERIC_KINDS,
    Backend,
    Capabilities,
    ColumnKind,
    Connection,
    Schema,
    SqlTemplates,
    convert_arrow_batches,
    create_url_dialect,
    get_server_timeout_seconds,
)
from monitor.source.backends.dialects import build_iso_to_epoch

# Each stream buffers a batch in memory.
_MAX_READ_STREAMS = 4
_FIELD_TYPE_KINDS = {
    "STRING": ColumnKind.TEXT,
    "BYTES": ColumnKind.BYTES,
    "DATE": ColumnKind.DATE,
    "DATETIME": ColumnKind.TIMESTAMP,
    "TIMESTAMP": ColumnKind.TIMESTAMPTZ,
    **dict.fromkeys(("BOOL", "BOOLEAN"), ColumnKind.BOOLEAN),
    **dict.fromkeys(("INT64", "INTEGER"), ColumnKind.INTEGER),
    **dict.fromkeys(("FLOAT", "FLOAT64", "NUMERIC", "BIGNUMERIC"), ColumnKind.FRACTION),
}
# Arrays, structs and JSON have no cast to STRING.
_ANY_TO_TEXT = "IF({0} IS NULL, NULL, FORMAT('%t', {0}))"


class BigqueryBackend(Backend):
    extra_name = "bigquery"
    templates = SqlTemplates(
        to_text={
            ColumnKind.BYTES: "TO_HEX({0})",
            ColumnKind.TEXT: "COLLATE({0}, '')",
            ColumnKind.OTHER: _ANY_TO_TEXT,
        },
        to_number=dict.fromkeys(NUMERIC_KINDS, "CAST({0} AS FLOAT64)")
        | {
            ColumnKind.OTHER: f"SAFE_CAST({_ANY_TO_TEXT} AS FLOAT64)",
            None: "SAFE_CAST(TRIM(CAST({0} AS STRING)) AS FLOAT64)",
        },
        iso_to_epoch=build_iso_to_epoch(
            "REGEXP_CONTAINS", "UNIX_SECONDS(SAFE_CAST({} AS TIMESTAMP))"
        ),
        hash_row="CAST(CONCAT('0x', LEFT(TO_HEX(MD5(TO_JSON_STRING(STRUCT({0})))), 12)) AS INT64)",
        escaped_quote=r"\'",
    )
    # A string literal compares with DATE, DATETIME and TIMESTAMP alike. A DATETIME does not.
    capabilities = Capabilities(
        bounds_types=("text", "timestamp"), has_backslash_escapes=True, has_hash_comments=True
    )

    def connect(self, source: SourceOptions) -> Connection:
        return BigqueryConnection(source)


class BigqueryConnection(Connection):
    def __init__(self, source: SourceOptions) -> None:
        import pyarrow  # noqa: F401 (the driver would report its absence only at the first query)
        from google.cloud import bigquery

        url = source.url.url
        if key_file := url.query.get("credentials_path"):
            key_path = source.url.directory / str(key_file)
            url = url.update_query_dict({"credentials_path": str(key_path)})
        self._client = create_url_dialect(url).create_connect_args(url)[1]["client"]
        config = self._client.default_query_job_config or bigquery.QueryJobConfig()
        config.job_timeout_ms = math.ceil(get_server_timeout_seconds(source) * 1000)
        # A project may have another default time zone.
        time_zone = bigquery.ConnectionProperty("time_zone", "UTC")
        config.connection_properties = [*config.connection_properties, time_zone]
        self._client.default_query_job_config = config
        self._dry_run_config = bigquery.QueryJobConfig(dry_run=True)
        # The only factory that reuses the client's credentials. The DBAPI module calls it too.
        self._storage_client = self._client._ensure_bqstorage_client()
        self._job: Any = None

    def describe_columns(self, relation_sql: str) -> dict[str, ColumnKind]:
        """A dry run is not billed."""
        sql = f"SELECT * FROM {relation_sql} WHERE FALSE LIMIT 0"
        fields = self._client.query(sql, self._dry_run_config).schema
        return {field.name: _classify_field(field) for field in fields}

    def stream_frames(self, sql: str, schema: Schema) -> Iterator[pl.DataFrame]:
        # A retry would start a job that `cancel_query` does not know.
        self._job = self._client.query(sql, job_retry=None)
        yield from convert_arrow_batches(self._download_batches(), schema)

    def cancel_query(self) -> None:
        self._job.cancel()

    def close(self) -> None:
        self._client.close()
        if self._storage_client:
            self._storage_client.transport.close()

    def _download_batches(self) -> Iterator[Any]:
        """Fall back to the slower REST API if the credentials may not create read sessions."""
        from google.api_core.exceptions import PermissionDenied

        batches = self._job.result(job_retry=None).to_arrow_iterable(
            self._storage_client, max_stream_count=_MAX_READ_STREAMS
        )
        try:
            yield from islice(batches, 1)
        except PermissionDenied:
            batches = self._job.result(job_retry=None).to_arrow_iterable()
        yield from batches


def _classify_field(field: Any) -> ColumnKind:
    if field.mode == "REPEATED":
        return ColumnKind.OTHER
    return _FIELD_TYPE_KINDS.get(field.field_type, ColumnKind.OTHER)
