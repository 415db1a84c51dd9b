"""The `Backend` protocol, column types, and the backend for any database that SQLAlchemy knows."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, auto
from pathlib import Path
from typing import Any, Literal, Protocol

import polars as pl
import sqlalchemy as sa

from monitor.config.model import SourceOptions
from monitor.errors import SourceError

Schema = dict[str, type[pl.DataType]]
RowEncoding = Literal["plain", "packed", "keyed"]
BoundsType = Literal["timestamp", "text", "number"]
"""The SQL type of the values that replace :start and :end."""

# A file with CRLF line ends leaves a carriage return in the last column that it is loaded into.
_BLANKS = "[ \t\r\n]*"
# Both patterns are SQL literals for use in `SqlTemplates`, so braces are doubled.
# The exponent is limited, because an overflow would fail the whole query.
NUMERAL_PATTERN = (
    f"'^{_BLANKS}[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-2]?[0-9]?[0-9])?{_BLANKS}$'"
)
# Fields out of range do not match, because casting them would fail the whole query.
ISO_TIME_PATTERN = (
    "'^[0-9]{{4}}-((0[1-9]|1[0-2])-(0[1-9]|[12][0-9])|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
    "([T ]([01][0-9]|2[0-4]):[0-5][0-9](:([0-5][0-9]|60)([.][0-9]+)?)?"
    " ?(Z|UTC|[-+][0-9]{{2}}(:?[0-9]{{2}})?)?)?$'"
)

HASH_RANGE = 2**48

_CURSOR_BATCH_SIZE = 50_000
_TYPE_SAMPLE_ROWS = 1000


class ColumnKind(Enum):
    """A column's type, in as much detail as reading it requires."""

    TEXT = auto()
    INTEGER = auto()
    FRACTION = auto()
    BOOLEAN = auto()
    BYTES = auto()
    DATE = auto()
    TIMESTAMP = auto()
    TIMESTAMPTZ = auto()
    OTHER = auto()


NUMERIC_KINDS = (ColumnKind.INTEGER, ColumnKind.FRACTION)

_TYPE_NAME_PATTERNS = {
    ColumnKind.TIMESTAMPTZ: r"timestamptz|timestamp.* with time zone",
    ColumnKind.TIMESTAMP: r"timestamp.*|datetime.*",
    ColumnKind.DATE: r"date",
    ColumnKind.BOOLEAN: r"bool(ean)?",
    ColumnKind.INTEGER: r"u?(tiny|small|medium|big)?int(eger|\d)?",
    ColumnKind.FRACTION: r"(real|double|float|numeric|decimal)[^\[]*",
    ColumnKind.BYTES: r"bytea|blob|varbinary",
    ColumnKind.TEXT: r"(text|n?(var|bp)?char)[^\[]*",
}
_PYTHON_TYPE_KINDS = {
    str: ColumnKind.TEXT,
    bool: ColumnKind.BOOLEAN,
    int: ColumnKind.INTEGER,
    float: ColumnKind.FRACTION,
    Decimal: ColumnKind.FRACTION,
    bytes: ColumnKind.BYTES,
    date: ColumnKind.DATE,
}


@dataclass(frozen=True)
class Column:
    name: str
    kind: ColumnKind


@dataclass(frozen=True)
class SqlTemplates:
    """The SQL that SQLAlchemy cannot make portable, as format strings around an operand `{0}`.

    The mappings are keyed by the column's kind, with None for every other kind. Where they have
    no entry, a plain CAST is used.
    """

    to_text: Mapping[ColumnKind | None, str] = field(default_factory=dict)
    """Text that groups byte for byte, whatever the column's collation."""
    to_number: Mapping[ColumnKind | None, str] = field(default_factory=dict)
    """A double, or NULL where the value is not a number."""
    iso_to_epoch: str | None = None
    """Epoch seconds of ISO text, read as UTC where it has no zone. NULL for other text."""
    unlikely: str = "{0}"
    """A condition, with a hint to the query planner that few rows meet it."""
    is_text: str | None = None
    """Whether a value is stored as text. Only for databases with dynamic typing."""
    pack_doubles: str | None = None
    """Aggregate of the packed encoding: a list, or big-endian doubles with NULL as NaN."""
    hash_row: str | None = None
    """A uniform integer from 0 to below HASH_RANGE, from a list of values that may be NULL.

    Without it, a large day's rows are sampled as they arrive.
    """
    text_literal: str = "'{0}'"
    escaped_quote: str = "''"


@dataclass(frozen=True)
class Capabilities:
    row_encoding: RowEncoding = "plain"
    """The encoding in which rows are cheapest to fetch. `source.queries` describes them."""
    has_fast_group_by: bool = True
    """False where GROUP BY sorts every row, which takes longer than fetching them."""
    has_zoned_literals: bool = True
    """Whether text with an offset can be cast to TIMESTAMP WITH TIME ZONE."""
    bounds_types: tuple[BoundsType, ...] = ("timestamp", "text")
    """The types to try for :start and :end, in order, before numbers."""
    has_backslash_escapes: bool = False
    """Whether a backslash escapes a quote in an ordinary string literal."""
    has_hash_comments: bool = False
    quotes_table_names: bool = True
    """False where an unquoted name may be folded to another case, so quoting would change it."""


class RowConnection(Protocol):
    """A connection that streams query results.

    It is read-only where the database allows, its session's time zone is UTC, and the server
    aborts its queries after `get_server_timeout_seconds`. One thread uses it at a time, except
    that any thread may call `cancel_query`.
    """

    def stream_frames(self, sql: str, schema: Schema) -> Iterator[pl.DataFrame]:
        """Yield the result in batches. `schema` is for drivers that do not report types."""

    def cancel_query(self) -> None: ...

    def close(self) -> None: ...


class Connection(RowConnection, Protocol):
    """A connection that also reports column types and query plans."""

    def describe_columns(self, relation_sql: str) -> dict[str, ColumnKind]:
        """Return the kind of each column of a table or aliased subquery, by name."""

    def is_query_indexed(self, sql: str) -> bool:
        """Return True only if the query is known to run without a full table scan."""
        return False


class Backend(Protocol):
    """Everything that is specific to one database.

    Import its driver only when connecting, so that a missing one is reported with `extra_name`.
    """

    extra_name: str | None = None
    """The extra of the rocwatch distribution that installs the driver."""
    templates: SqlTemplates = SqlTemplates()
    capabilities: Capabilities = Capabilities()
    bulk_connector: Callable[[SourceOptions], RowConnection] | None = None
    """Opens the connection for large results, where that takes a second driver."""
    default_connect_timeout: timedelta | None = None
    """Replaces the default of `source.connect_timeout`, for a database that is slow to start."""

    def connect(self, source: SourceOptions) -> Connection: ...

    def apply_defaults(self, source: SourceOptions) -> SourceOptions:
        """Return `source` with this backend's defaults for the settings that it does not set."""
        if not self.default_connect_timeout or "connect_timeout" in source.model_fields_set:
            return source
        return source.model_copy(update={"connect_timeout": self.default_connect_timeout})

    def create_dialect(self, url: sa.URL) -> sa.Dialect:
        """Return the SQLAlchemy dialect that compiles statements. It is never used to connect."""
        return create_url_dialect(url)


class SqlAlchemyBackend(Backend):
    """The fallback for a database that has no backend of its own."""

    capabilities = Capabilities(quotes_table_names=False)

    def connect(self, source: SourceOptions) -> Connection:
        return SqlAlchemyConnection(source)


class SqlAlchemyConnection(Connection):
    """Fetches Python rows through a DBAPI driver. Subclasses set up the session."""

    batch_size = _CURSOR_BATCH_SIZE

    def __init__(self, source: SourceOptions, **connect_args: Any) -> None:
        url = source.url.url
        self._engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=connect_args)
        self._connection = self._engine.connect().execution_options(no_parameters=True)
        self._dialect = create_url_dialect(url)
        self._cursor: Any = None
        sa.event.listen(self._connection, "before_cursor_execute", self._record_cursor)

    def describe_columns(self, relation_sql: str) -> dict[str, ColumnKind]:
        relation = sa.table(sa.quoted_name(relation_sql, quote=False))
        sample = sa.select(sa.text("*")).select_from(relation).limit(_TYPE_SAMPLE_ROWS)
        result = self._connection.exec_driver_sql(render_sql(sample, self._dialect))
        descriptions, rows = result.cursor.description, result.all()
        kinds = {}
        for index, description in enumerate(descriptions):
            example = next((row[index] for row in rows if row[index] is not None), None)
            kinds[description[0]] = self._infer_column_kind(description, example)
        return kinds

    def stream_frames(self, sql: str, schema: Schema) -> Iterator[pl.DataFrame]:
        options = {"stream_results": True, "max_row_buffer": self.batch_size}
        result = self._connection.exec_driver_sql(sql, None, options)
        yield from read_cursor_frames(result, schema, self.batch_size)
        self._connection.rollback()

    def cancel_query(self) -> None:
        self._cursor.cancel()

    def close(self) -> None:
        # A cancelled cursor fails as it closes, and a plain close would then log a failed rollback.
        with suppress(Exception):
            self._cursor.close()
        self._connection.invalidate()

    def _record_cursor(self, _connection: Any, cursor: Any, *_: Any) -> None:
        self._cursor = cursor

    def _infer_column_kind(self, description: Sequence[Any], example: Any) -> ColumnKind:
        """`description` is the column's DBAPI description, and `example` a value or None."""
        if isinstance(example, datetime):
            return ColumnKind.TIMESTAMPTZ if example.tzinfo else ColumnKind.TIMESTAMP
        return _PYTHON_TYPE_KINDS.get(type(example), ColumnKind.OTHER)


def classify_type_name(type_name: str) -> ColumnKind:
    for kind, pattern in _TYPE_NAME_PATTERNS.items():
        if re.fullmatch(pattern, type_name, re.IGNORECASE):
            return kind
    return ColumnKind.OTHER


def create_url_dialect(url: sa.URL) -> sa.Dialect:
    """Raises NoSuchModuleError if the dialect, or a package that it imports, is missing."""
    try:
        dialect_class = url.get_dialect()
    except ImportError as error:
        raise sa.exc.NoSuchModuleError(str(error)) from None
    # With the named parameter style, SQLAlchemy does not double each %.
    return dialect_class(paramstyle="named")  # type: ignore[call-arg]


def render_sql(clause: sa.ClauseElement, dialect: sa.Dialect) -> str:
    """Return the SQL of `clause`, with its parameters inlined as literals."""
    return str(clause.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))


def read_cursor_frames(
    cursor: Any, schema: Schema, batch_size: int = _CURSOR_BATCH_SIZE
) -> Iterator[pl.DataFrame]:
    """Yield the rows of an executed DBAPI cursor in batches, cast to `schema`."""
    while rows := cursor.fetchmany(batch_size):
        columns = zip(schema.items(), zip(*rows, strict=True), strict=True)
        yield pl.DataFrame(
            pl.Series(name, values, strict=False).cast(dtype) for (name, dtype), values in columns
        )


def convert_arrow_batches(batches: Iterable[Any], schema: Schema) -> Iterator[pl.DataFrame]:
    """Yield Arrow tables or record batches as frames with the names and types of `schema`.

    A warehouse may change the case of a name, and choose each batch's integer width separately.
    """
    for batch in batches:
        columns = zip(schema.items(), pl.DataFrame(batch), strict=True)
        yield pl.DataFrame(values.cast(dtype).alias(name) for (name, dtype), values in columns)


def require_database_file(source: SourceOptions) -> str:
    """Return the path in `source.url`, or raise SourceError if there is no such file."""
    path = source.url.url.database or ""
    if not Path(path).is_file():
        raise SourceError(f"The source file {path} does not exist.")
    return path


def get_connect_timeout_seconds(source: SourceOptions) -> int:
    return math.ceil(source.connect_timeout.total_seconds())


def get_server_timeout_seconds(source: SourceOptions) -> float:
    """Return a timeout just above the client's. It ends a query whose client has died."""
    return source.query_timeout.total_seconds() + 1
