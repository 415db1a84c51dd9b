"""Runs each query on its own thread, so that a timeout or a stop request always takes effect."""

import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

import polars as pl
import sqlalchemy as sa

from monitor.concurrency import run_in_background
from monitor.config.model import SourceOptions
from monitor.errors import RocwatchError, SourceError, StoppedError
from monitor.segments import escape_control_characters
from monitor.source.backends import load_backend
from monitor.source.backends.base import ColumnKind, RowConnection, Schema
from monitor.source.sql_builder import ALIAS_PREFIX, SqlBuilder, Statement

Connector = Callable[[SourceOptions], RowConnection]
type Operation[T] = Callable[[Any, threading.Event], T]
"""Takes the connection, and the event that is set on cancellation."""

_POLARS_TYPES: dict[type, type[pl.DataType]] = {
    int: pl.Int64,
    float: pl.Float64,
    str: pl.String,
    bytes: pl.Binary,
}
_POLL_INTERVAL_SECONDS = 0.05
_CANCEL_WAIT_SECONDS = 0.5
_MAX_CANCEL_ATTEMPTS = 10
_MAX_CAUSE_LENGTH = 400


class QueryRejectedError(SourceError):
    """The connection succeeded, and the statement failed."""


class Session:
    """A pool of connections to one source. Setting `stop` aborts its queries."""

    def __init__(self, source: SourceOptions, stop: threading.Event) -> None:
        self.backend = load_backend(source.url.backend)
        self.source, self._stop = self.backend.apply_defaults(source), stop
        self.idle_connections: defaultdict[Connector, list[RowConnection]] = defaultdict(list)
        try:
            self.sql = SqlBuilder(self.backend, source.url.url)
        except sa.exc.NoSuchModuleError as error:
            raise self.build_missing_driver_error(error) from None

    def describe_columns(self, relation_sql: str) -> dict[str, ColumnKind]:
        query: Query[dict[str, ColumnKind]] = Query(
            self, lambda connection, _: connection.describe_columns(relation_sql)
        )
        return query.wait_for_result()

    def is_query_indexed(self, statement: Statement) -> bool:
        """Return True only if `statement` is known to run without a full table scan."""
        sql = self.sql.render_sql(statement)
        query: Query[bool] = Query(self, lambda connection, _: connection.is_query_indexed(sql))
        return query.wait_for_result()

    def fetch_frame(self, statement: Statement) -> pl.DataFrame:
        """Return the whole result, which should be small."""
        empty_frame = self.build_empty_frame(statement)
        return self.start_query(
            statement, lambda frames: pl.concat([empty_frame, *frames], how="vertical_relaxed")
        ).wait_for_result()

    def build_empty_frame(self, statement: Statement) -> pl.DataFrame:
        """Return a result of `statement` without rows."""
        return _remove_alias_prefix(pl.DataFrame(schema=_get_result_schema(statement)))

    def fetch_scalar(self, statement: Statement) -> Any:
        """Return the first column of the first row, or None if there are no rows."""
        return self.fetch_frame(statement).to_series().first()

    def start_query[T](
        self,
        statement: Statement,
        consume_frames: Callable[[Iterator[pl.DataFrame]], T],
        bulk: bool = False,
        after: Query[Any] | None = None,
    ) -> Query[T]:
        """Run `statement`, and `consume_frames` on its result, in the background.

        With `bulk`, it uses the backend's bulk connector, if there is one. With `after`, it waits
        for that query to end, and its timeouts start only then.
        """
        sql, schema = self.sql.render_sql(statement), _get_result_schema(statement)

        def run_statement(connection: RowConnection, cancelled: threading.Event) -> T:
            frames = map(_remove_alias_prefix, connection.stream_frames(sql, schema))
            return consume_frames(_iterate_until_cancelled(frames, cancelled))

        return Query(self, run_statement, self.backend.bulk_connector if bulk else None, after)

    def close(self) -> None:
        for connections in self.idle_connections.values():
            while connections:
                with suppress(Exception):
                    connections.pop().close()

    def raise_if_stopped(self) -> None:
        if self._stop.is_set():
            raise StoppedError("Stopped while reading the source.")

    def build_missing_driver_error(self, cause: Exception) -> SourceError:
        database = self.source.url
        if extra := self.backend.extra_name:
            advice = (
                f"Run: pip install 'rocwatch[{extra}]' and start the URL with {database.backend}://"
            )
        else:
            advice = (
                f"Install the SQLAlchemy dialect and driver for {database.url.drivername}:// URLs."
            )
        return SourceError(f"The driver for {database} is missing ({cause}). {advice}")


class Query[T]:
    """An operation that runs in the background, on an idle or a new connection of `session`."""

    def __init__(
        self,
        session: Session,
        operation: Operation[T],
        connector: Connector | None = None,
        after: Query[Any] | None = None,
    ) -> None:
        session.raise_if_stopped()
        self._session = session
        self._connector = connector or session.backend.connect
        self._idle_connections = session.idle_connections[self._connector]
        self._connection: RowConnection | None = None
        # Keeps a cancellation away from a connection that is being closed or reused.
        self._release_lock = threading.Lock()
        self._is_released = False
        self._cancelled = threading.Event()
        self._finished: threading.Event = threading.Event()
        # Only the event, so that a chain of queries does not keep all their results in memory.
        self._predecessor_finished = after._finished if after else None
        self._start_time = math.inf
        self._future = run_in_background(lambda: self._run_operation(operation))

    def wait_for_result(self) -> T:
        """Return the operation's result. On a timeout or a stop request, cancel it and raise."""
        try:
            while not self._future.done():
                self._session.raise_if_stopped()
                self._raise_if_timed_out()
                wait([self._future], _POLL_INTERVAL_SECONDS)
        except BaseException:
            self.cancel()
            raise
        if error := self._future.exception():
            # The traceback would keep the rows read so far in memory, in a reference cycle.
            raise self._translate_error(error.with_traceback(None)) from None
        return self._future.result()

    def cancel(self) -> None:
        self._cancelled.set()
        run_in_background(self._interrupt_connection)
        self._finished.wait(_CANCEL_WAIT_SECONDS)

    def _run_operation(self, operation: Operation[T]) -> T:
        try:
            self._wait_for_predecessor()
            self._start_time = time.monotonic()
            with suppress(IndexError):
                self._connection = self._idle_connections.pop()
            self._connection = self._connection or self._connector(self._session.source)
            _raise_if_cancelled(self._cancelled)
            result = operation(self._connection, self._cancelled)
            with self._release_lock:
                _raise_if_cancelled(self._cancelled)
                self._is_released = True
                self._idle_connections.append(self._connection)
            return result
        # polars reports some failures of a stream as panics, which are not Exceptions.
        except BaseException:
            self._discard_connection()
            raise
        finally:
            self._finished.set()

    def _wait_for_predecessor(self) -> None:
        finished = self._predecessor_finished
        while finished and not finished.wait(_POLL_INTERVAL_SECONDS):
            _raise_if_cancelled(self._cancelled)
        _raise_if_cancelled(self._cancelled)

    def _discard_connection(self) -> None:
        self._is_released = True
        with self._release_lock:
            if self._connection:
                with suppress(Exception):
                    self._connection.cancel_query()
                with suppress(Exception):
                    self._connection.close()

    def _interrupt_connection(self) -> None:
        # Repeated, because a statement that has not quite started cannot be cancelled.
        for _ in range(_MAX_CANCEL_ATTEMPTS):
            with self._release_lock, suppress(Exception):
                if self._connection and not self._is_released:
                    self._connection.cancel_query()
            if self._finished.wait(_CANCEL_WAIT_SECONDS):
                return

    def _raise_if_timed_out(self) -> None:
        source, elapsed_seconds = self._session.source, time.monotonic() - self._start_time
        if not self._connection and elapsed_seconds > source.connect_timeout.total_seconds():
            raise SourceError(
                f"Cannot connect to {source.url}: no answer within "
                f"{source.connect_timeout.total_seconds():g}s (source.connect_timeout)."
            )
        if self._connection and elapsed_seconds > source.query_timeout.total_seconds():
            raise SourceError(
                f"A query on {source.url} took longer than "
                f"{source.query_timeout.total_seconds():g}s (source.query_timeout)."
            )

    def _translate_error(self, error: BaseException) -> RocwatchError:
        """Return a driver's error as a one-line SourceError without secrets."""
        if isinstance(error, RocwatchError):
            return error
        if isinstance(error, ImportError):
            return self._session.build_missing_driver_error(error)
        database = self._session.source.url
        message = database.redact(str(getattr(error, "orig", None) or error))
        # Drivers go on to quote the whole statement.
        cause = re.split(r"\n|Query was|query was", message.strip())[0] or type(error).__name__
        cause = escape_control_characters(cause[:_MAX_CAUSE_LENGTH])
        if self._connection:
            return QueryRejectedError(f"Cannot read from {database}: {cause}")
        return SourceError(f"Cannot connect to {database}: {cause}")


def _iterate_until_cancelled(
    frames: Iterator[pl.DataFrame], cancelled: threading.Event
) -> Iterator[pl.DataFrame]:
    for frame in frames:
        _raise_if_cancelled(cancelled)
        yield frame


def _remove_alias_prefix(frame: pl.DataFrame) -> pl.DataFrame:
    # Snowflake and Oracle return unquoted aliases in upper case.
    return frame.rename(lambda name: name.lower().removeprefix(ALIAS_PREFIX))


def _raise_if_cancelled(cancelled: threading.Event) -> None:
    if cancelled.is_set():
        raise StoppedError("The query was cancelled.")


def _get_result_schema(statement: Statement) -> Schema:
    columns = statement.selected_columns.items()
    return {name: _POLARS_TYPES[column.type.python_type] for name, column in columns}
