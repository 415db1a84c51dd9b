"""Decides from a sample whether columns of a type other than a number hold numbers."""

from collections.abc import Collection, Iterable

import polars as pl
import sqlalchemy as sa

from monitor.errors import SourceError
from monitor.labels import MISSING_LABELS
from monitor.source.backends.base import NUMERIC_KINDS, Column, ColumnKind
from monitor.source.expressions import build_bounded_text
from monitor.source.session import Session
from monitor.source.sql_builder import select_aliased

_SAMPLE_ROWS = 1000
_MAX_NUMERAL_LENGTH = 60
_MIN_NUMERIC_SHARE = 0.9
_SAMPLED_KINDS = (ColumnKind.TEXT, ColumnKind.OTHER)


class ValueSample:
    """The first values of those of `columns` whose type does not say whether they are numbers."""

    def __init__(
        self, session: Session, from_clause: sa.TableClause, columns: Iterable[Column]
    ) -> None:
        self._session, self._from_clause = session, from_clause
        sampled = [column for column in dict.fromkeys(columns) if column.kind in _SAMPLED_KINDS]
        self._values = self._fetch_values(sampled) if sampled else {}
        for column in sampled:
            if self._values[column].is_empty():
                is_present = session.sql.reference_column(column).is_not(None)
                self._values |= self._fetch_values([column], is_present)

    def is_numeric(self, column: Column, is_text_table: bool) -> bool:
        """Whether a feature is a number. `is_text_table` says that even the scores are text.

        Whole numbers in a text column of a typed table are codes, as are zero-padded ones.
        """
        if column.kind not in _SAMPLED_KINDS:
            return column.kind in NUMERIC_KINDS
        values = self._values[column]
        numbers = values.cast(pl.Float64, strict=False)
        if numbers.count() < _MIN_NUMERIC_SHARE * len(values) or values.str.contains(r"^0\d").any():
            return False
        is_untyped = is_text_table or column.kind is ColumnKind.OTHER
        return is_untyped or bool(values.str.contains(".", literal=True).any())

    def require_numbers(self, column: Column, setting: str) -> None:
        """Raise a SourceError that names `setting` if `column` has values, and none is a number."""
        content = f"has the type {column.kind.name.lower()}"
        if column.kind in _SAMPLED_KINDS:
            values = self._values[column]
            if values.is_empty() or values.cast(pl.Float64, strict=False).count():
                return
            content = f"holds {values[0]!r}"
        if column.kind not in NUMERIC_KINDS:
            raise SourceError(
                f"The column {column.name!r} ({setting}) must hold numbers, but {content}. "
                "Convert it in source.query."
            )

    def _fetch_values(
        self, columns: Collection[Column], *conditions: sa.ColumnElement[bool]
    ) -> dict[Column, pl.Series]:
        texts = {
            f"value_{index}": build_bounded_text(self._session.sql, column, _MAX_NUMERAL_LENGTH)
            for index, column in enumerate(columns)
        }
        statement = select_aliased(**texts).select_from(self._from_clause).where(*conditions)
        sample = self._session.fetch_frame(statement.limit(_SAMPLE_ROWS))
        return {
            column: values.filter(~values.str.to_lowercase().is_in(MISSING_LABELS))
            for column, values in zip(
                columns, sample.select(pl.all().str.strip_chars()), strict=True
            )
        }
