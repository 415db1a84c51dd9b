"""Counts the rows of each day and value of `columns.version`."""

from datetime import date

import polars as pl

from monitor.errors import SourceError
from monitor.source.expressions import build_bounded_text
from monitor.source.grouping import normalize_texts
from monitor.source.queries import QueryScope, select_counts
from monitor.source.session import Session

MAX_VERSIONS_PER_DAY = 20
MAX_VERSION_LENGTH = 200
VERSION_COUNT_SCHEMA = pl.Schema({"day": pl.Date, "version": pl.String, "rows": pl.Int64})


def fetch_version_counts(
    session: Session, scope: QueryScope, row_limit: int | None = None
) -> pl.DataFrame:
    """Return `rows` per `day` and `version`, among up to `row_limit` rows. Enforces the limits."""
    column = scope.columns.version
    assert column and scope.days, "count_versions needs columns.version"
    text = build_bounded_text(scope.sql, column, MAX_VERSION_LENGTH + 1)
    # A value may have several spellings, and the rows without a time form one more day.
    result_limit = 4 * MAX_VERSIONS_PER_DAY * ((scope.days.last - scope.days.first).days + 2)
    statement = select_counts(scope, {"version": text}, row_limit)
    counts = session.fetch_frame(statement.limit(result_limit))
    counts = counts.select(
        day=scope.days.first + pl.duration(days="day"),
        version=normalize_texts(counts["version"], column.kind).fill_null(""),
        rows="rows",
    )
    counts = counts.group_by("day", "version").agg(pl.sum("rows")).sort("day", "version")
    _check_limits(column.name, counts)
    return counts.drop_nulls("day")


def _check_limits(column_name: str, counts: pl.DataFrame) -> None:
    crowded = counts.filter(pl.len().over("day") > MAX_VERSIONS_PER_DAY)
    if len(crowded):
        day: date | None = crowded["day"][0]
        raise SourceError(
            f"The column {column_name!r} (columns.version) has more than {MAX_VERSIONS_PER_DAY} "
            f"values on {day or 'rows without a time'}, which is the limit for one day. It must "
            "name the model that scored the row. An id belongs in columns.id."
        )
    versions = counts["version"]
    is_invalid = (versions.str.len_chars() > MAX_VERSION_LENGTH) | versions.str.contains("\0")
    if is_invalid.any():
        raise SourceError(
            f"The column {column_name!r} (columns.version) holds "
            f"{versions.filter(is_invalid)[0][:40]!r}. A version has at most "
            f"{MAX_VERSION_LENGTH} characters, and no NUL. Convert the column in source.query."
        )
