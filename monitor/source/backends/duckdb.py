"""DuckDB, for its own database files and for Parquet and CSV files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import sqlalchemy as sa

from monitor.config.model import SourceOptions
from monitor.errors import SourceError
from monitor.source.backends.arrow_stream import read_arrow_frames
from monitor.source.backends.base import (
    HASH_RANGE,
    ISO_TIME_PATTERN,
    Backend,
    ColumnKind,
    Connection,
    Schema,
    SqlTemplates,
    classify_type_name,
    create_url_dialect,
    require_database_file,
)
from monitor.source.files.columns import FileColumnKinds
from monitor.source.files.csv_errors import translate_csv_error
from monitor.source.files.paths import FileCapabilities
from monitor.source.files.scanner import FileScanner


class DuckdbBackend(Backend):
    extra_name = "duckdb"
    capabilities = FileCapabilities(row_encoding="packed")
    templates = SqlTemplates(
        to_text={
            # polars converts these to text, once per group instead of once per row.
            ColumnKind.INTEGER: "{0}",
            ColumnKind.BYTES: "lower(hex({0}))",
            None: 'CAST({0} AS VARCHAR) COLLATE "binary"',
        },
        to_number={None: "TRY_CAST({0} AS DOUBLE)"},
        iso_to_epoch=f"CASE WHEN regexp_matches({{0}}, {ISO_TIME_PATTERN}) "
        "THEN epoch(TRY_CAST(regexp_replace({0}, "
        r"'^(.{{16}})(:[0-9.]+)? ?(Z|UTC|([-+].*))?$', '\1:00\4') AS TIMESTAMPTZ)) END",
        pack_doubles="list({0})",
        hash_row=f"CAST(hash(hash({{0}})) & {HASH_RANGE - 1} AS BIGINT)",
    )

    def connect(self, source: SourceOptions) -> Connection:
        return DuckdbConnection(source)

    def create_dialect(self, url: sa.URL) -> sa.Dialect:
        # DuckDB accepts PostgreSQL's syntax, which saves a dependency on a dialect package.
        return create_url_dialect(sa.make_url("postgresql://"))


class DuckdbConnection(Connection):
    def __init__(self, source: SourceOptions) -> None:
        import duckdb

        database = source.url.url.database or ":memory:"
        is_in_memory = database.startswith(":memory:")
        is_file = not is_in_memory and not database.startswith("md:")
        # By default, DuckDB downloads and runs any extension that a query or a file calls for.
        options = {"autoinstall_known_extensions": "false", **source.url.url.query}
        self._connection = duckdb.connect(
            require_database_file(source) if is_file else database,
            read_only=not is_in_memory,
            config={name: str(value) for name, value in options.items()},
        )
        self._search_directory = source.url.directory
        self._connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        # Each query reads the footers of all of a glob's files.
        self._connection.execute("SET parquet_metadata_cache = true")
        # polars takes text in this layout without a copy.
        self._connection.execute(
            "SET arrow_output_version = '1.4'; SET produce_arrow_string_view = true"
        )
        self._connection.execute("SET file_search_path = ?", [str(self._search_directory)])
        self._scanner = FileScanner(self._connection)

    def describe_columns(self, relation_sql: str) -> dict[str, ColumnKind]:
        self._reject_shadowed_paths(relation_sql)
        with _translate_file_errors():
            statement = f"DESCRIBE SELECT * FROM {self._scanner.expand_readers(relation_sql)}"
            columns = self._connection.execute(statement).fetchall()
            kinds = {name: classify_type_name(type_name) for name, type_name, *_ in columns}
            return FileColumnKinds(kinds, relation_sql, self._scanner.list_schemas(relation_sql))

    def stream_frames(self, sql: str, schema: Schema) -> Iterator[pl.DataFrame]:
        with _translate_file_errors():
            yield from read_arrow_frames(self._connection.sql(self._scanner.expand_readers(sql)))

    def cancel_query(self) -> None:
        self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()

    def _reject_shadowed_paths(self, relation_sql: str) -> None:
        """DuckDB looks for a path without a wildcard in the working directory first."""
        for path in re.findall("'([^']*)'", relation_sql):
            intended_path = self._search_directory / path
            # Not Path.is_file, which raises for text that is too long to be a file name.
            if all(map(os.path.isfile, (path, intended_path))) and not intended_path.samefile(path):
                raise SourceError(
                    f"DuckDB would read {path!r} from the working directory, not {intended_path}. "
                    "Give its absolute path, or run rocwatch from another directory."
                )


@contextmanager
def _translate_file_errors() -> Iterator[None]:
    import duckdb

    try:
        yield
    except (duckdb.Error, OSError) as error:
        if csv_error := translate_csv_error(str(error)):
            raise csv_error from None
        raise
