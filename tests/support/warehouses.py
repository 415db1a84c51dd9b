"""Tables of rows in each kind of database that predictions are read from."""

import os
import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from types import MappingProxyType

import polars as pl
import pytest
from sqlalchemy import make_url

# `make warehouses` runs the source tests once for each of these. MySQL takes MariaDB's fixture.
HEAVY_WAREHOUSE = os.environ.get("ROCWATCH_WAREHOUSE")
BACKENDS = (
    [HEAVY_WAREHOUSE.replace("mysql", "mariadb")]
    if HEAVY_WAREHOUSE
    else ["sqlite", "postgresql", "mariadb", "duckdb"]
)

_SQL_TYPES = {
    pl.String: "VARCHAR(200)",
    pl.Float64: "DOUBLE PRECISION",
    pl.Float32: "FLOAT4",
    pl.Boolean: "BOOLEAN",
    pl.Date: "DATE",
    pl.Null: "INTEGER",
}


def create_warehouse(backend, request, directory):
    """Return an empty database. pytest's `request` starts the server's fixture."""
    if backend in ("sqlite", "duckdb"):
        return Warehouse(f"{backend}:///{directory}/warehouse.{backend}")
    if backend not in ("postgresql", "mariadb"):
        module = pytest.importorskip(f"tests.support.engines.{backend}")
        return module.create_warehouse(request, directory)
    server = request.getfixturevalue({"postgresql": "postgres", "mariadb": "mariadb"}[backend])
    warehouse = Warehouse(server.create_database())
    if HEAVY_WAREHOUSE == "mysql":
        warehouse.type_names = {"UUID": "CHAR(36)"}
    return warehouse


class Warehouse:
    type_names = MappingProxyType({})
    """This database's names for the SQL types that tests use, where they differ."""

    def __init__(self, url):
        self.url = url
        self._parsed_url = make_url(url)
        self.backend = self._parsed_url.get_backend_name().replace("mysql", "mariadb")

    def _quote_name(self, name):
        quote = "`" if self.backend == "mariadb" else '"'
        return quote + name.replace(quote, quote * 2) + quote

    def execute(self, *statements):
        """Run and commit the statements, and return the rows of the last."""
        with self._open_cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def load(self, table, rows, types=None, index=None):
        """Create and fill a table from a polars frame or a dict of columns.

        `types` overrides the SQL type of some columns. `index` names a column to index.
        """
        frame = pl.DataFrame(rows, strict=False)
        default_types = {name: self._get_sql_type(dtype) for name, dtype in frame.schema.items()}
        types = default_types | (types or {})
        types = {name: self.type_names.get(sql_type, sql_type) for name, sql_type in types.items()}
        columns = ", ".join(f"{self._quote_name(name)} {types[name]}" for name in frame.columns)
        self.execute(f"CREATE TABLE {self._quote_name(table)} ({columns})")
        self.append(table, frame)
        if index:
            name = self._quote_name(f"{table}_{index}")
            self.execute(
                f"CREATE INDEX {name} ON {self._quote_name(table)} ({self._quote_name(index)})"
            )

    def append(self, table, rows):
        frame, table = pl.DataFrame(rows, strict=False), self._quote_name(table)
        with self._open_cursor() as cursor:
            if self.backend == "duckdb":
                stream = _ArrowStream(frame)  # noqa: F841
                cursor.execute(f"INSERT INTO {table} SELECT * FROM stream")
            elif self.backend == "postgresql":
                with cursor.copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
                    for part in frame.iter_slices(200_000):
                        copy.write(part.write_csv(include_header=False))
            else:
                placeholders = ", ".join(["?" if self.backend == "sqlite" else "%s"] * frame.width)
                values = ([self._to_parameter(value) for value in row] for row in frame.iter_rows())
                if len(frame):
                    cursor.executemany(f"INSERT INTO {table} VALUES ({placeholders})", list(values))

    def _get_sql_type(self, dtype):
        if dtype == pl.Datetime:
            if self.backend == "mariadb":
                return "TIMESTAMP(6) NULL" if dtype.time_zone else "DATETIME(6)"
            return "TIMESTAMPTZ" if dtype.time_zone else "TIMESTAMP"
        return "BIGINT" if dtype.is_integer() else _SQL_TYPES[dtype.base_type()]

    def _to_parameter(self, value):
        if isinstance(value, datetime) and value.tzinfo and self.backend == "mariadb":
            return value.astimezone(UTC).replace(tzinfo=None)
        return str(value) if isinstance(value, date) else value

    @contextmanager
    def _open_cursor(self):
        with closing(self._open_connection()) as connection:
            cursor = connection.cursor()
            if self.backend == "mariadb":
                # MySQL's default mode would refuse a date such as 2026-11-00.
                cursor.execute("SET time_zone = '+00:00', sql_mode = 'STRICT_TRANS_TABLES'")
            yield cursor
            connection.commit()

    def _open_connection(self):
        url = self._parsed_url
        if self.backend == "sqlite":
            return sqlite3.connect(url.database)
        if self.backend == "duckdb":
            import duckdb

            return duckdb.connect(url.database)
        if self.backend == "postgresql":
            import psycopg

            return psycopg.connect(self.url, autocommit=True)
        import pymysql

        return pymysql.connect(
            host=url.host, port=url.port, user=url.username, database=url.database
        )


class _ArrowStream:
    """Hides a polars frame from DuckDB, which would otherwise require pyarrow for it."""

    def __init__(self, frame):
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema=None):
        return self._frame.__arrow_c_stream__(requested_schema)
