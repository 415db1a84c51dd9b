"""Connections and transactions on the store, with upserts and bulk inserts."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import polars as pl
import sqlalchemy as sa

from monitor.config.urls import Database
from monitor.errors import StoreError

_SQLITE_BUSY_TIMEOUT_SECONDS = 60
_POSTGRES_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "tcp_user_timeout": 60_000,
    "application_name": "rocwatch",
    # A pooler in transaction mode shares a server connection, and its prepared statements.
    "prepare_threshold": None,
}
_INSERT_BATCH_SIZE = 2000
_POSTGRES_TYPES: dict[Any, str] = {
    pl.String: "text",
    pl.Int64: "int8",
    pl.Int32: "int4",
    pl.Float64: "float8",
    pl.Date: "date",
    pl.Binary: "bytea",
}


class Store:
    """A SQLite or PostgreSQL store. Driver errors are raised as StoreError, without secrets."""

    def __init__(self, database: Database, is_durable: bool = True) -> None:
        """Without `is_durable`, SQLite does not wait for the disk, as suits a temporary store."""
        self.database = database
        # None on PostgreSQL.
        self.file = Path(database.url.database or "") if database.backend == "sqlite" else None
        options = {
            name: value
            for name, value in _POSTGRES_OPTIONS.items()
            if name not in database.url.query
        }
        try:
            self.engine = sa.create_engine(
                database.url,
                connect_args={"timeout": _SQLITE_BUSY_TIMEOUT_SECONDS} if self.file else options,
                hide_parameters=True,
                pool_pre_ping=not self.file,
                max_overflow=-1,
            )
        except ImportError, sa.exc.NoSuchModuleError:
            raise StoreError(
                "The store's driver is missing. Use a postgresql:// URL, and install it with: "
                "pip install 'rocwatch[postgres]'"
            ) from None
        if self.file:
            sa.event.listen(self.engine, "connect", partial(_configure_sqlite, is_durable))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def open_connection(self) -> Iterator[sa.Connection]:
        """Yield a connection whose transaction is rolled back when the block exits."""
        with self._translate_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Yield a connection whose statements all read the same snapshot."""
        with self.open_connection() as connection:
            connection.exec_driver_sql(
                "BEGIN" if self.file else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            )
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Yield a connection whose transaction commits unless the block raises."""
        with self._translate_errors(), self.engine.begin() as connection:
            if self.file:
                # A deferred transaction fails, instead of waiting, when upgraded to a write.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            message = str(getattr(error, "orig", error))
            cause = self.database.redact(message).strip().partition("\n")[0]
            raise StoreError(f"Cannot use the store {self.database}: {cause}") from None


def upsert(connection: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
    """Insert `rows`. Where the primary key exists, update the columns that `rows` contain."""
    if rows:
        connection.execute(_build_upsert(connection.dialect.name, table, tuple(rows[0])), rows)


def insert_missing(
    connection: sa.Connection, table: sa.Table, rows: Sequence[dict[str, Any]]
) -> None:
    """Insert those of `rows` whose primary key does not exist."""
    if rows:
        connection.execute(_build_upsert(connection.dialect.name, table, ()), rows)


def insert_frame(connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> None:
    """Insert `frame` with the driver's bulk API, which is several times faster than SQLAlchemy."""
    target = f"{table.name} ({', '.join(frame.columns)})"
    if connection.dialect.name == "sqlite":
        statement = f"INSERT INTO {target} VALUES ({', '.join('?' * frame.width)})"
        for batch in frame.cast({pl.Date: pl.String}).iter_slices(_INSERT_BATCH_SIZE):
            connection.exec_driver_sql(statement, batch.rows())
    elif len(frame):
        cursor: Any = connection.connection.cursor()
        with cursor, cursor.copy(f"COPY {target} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types([_POSTGRES_TYPES[dtype.base_type()] for dtype in frame.dtypes])
            for row in frame.iter_rows():
                copy.write_row(row)


def update_frame(connection: sa.Connection, table: sa.Table, frame: pl.DataFrame) -> None:
    """Set the other columns of `frame` in the rows that its primary key columns select."""
    keys = [column.name for column in table.primary_key]
    names = [name for name in frame.columns if name not in keys]
    marker = "%s"
    if connection.dialect.name == "sqlite":
        marker, frame = "?", frame.cast({pl.Date: pl.String})
    values, match = ([f"{name} = {marker}" for name in part] for part in (names, keys))
    statement = f"UPDATE {table.name} SET {', '.join(values)} WHERE {' AND '.join(match)}"
    for batch in frame.select(*names, *keys).iter_slices(_INSERT_BATCH_SIZE):
        connection.exec_driver_sql(statement, batch.rows())


@cache
def _build_upsert(dialect_name: str, table: sa.Table, names: tuple[str, ...]) -> sa.Executable:
    """Return an INSERT that updates the columns `names` on a conflict, or else does nothing."""
    insert = import_module(f"sqlalchemy.dialects.{dialect_name}").insert(table)
    keys = table.primary_key.c.keys()
    changes = {name: insert.excluded[name] for name in names if name not in keys}
    statement: sa.Executable = (
        insert.on_conflict_do_update(index_elements=keys, set_=changes)
        if changes
        else insert.on_conflict_do_nothing()
    )
    return statement


def _configure_sqlite(is_durable: bool, connection: sqlite3.Connection, _record: object) -> None:
    # The driver's own transaction handling would leave schema changes outside the transaction.
    connection.isolation_level = None
    # Curves are several kilobytes each; this takes effect on a new file only.
    connection.execute("PRAGMA page_size = 16384")
    # Lets commands read while the daemon writes.
    connection.execute("PRAGMA journal_mode = WAL")
    if not is_durable:
        connection.execute("PRAGMA synchronous = OFF")
