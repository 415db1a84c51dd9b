"""A histogram and a few statistics per day, series and variable: all that drift keeps of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from enum import IntEnum
from typing import Self

import numpy as np
import polars as pl

from monitor.stats.arrays import Floats, Integers

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


class Statistic(IntEnum):
    """The first columns of a table. The weight in each bin follows them. The order is stored."""

    # Kish's effective sample size, which is the row count without weights.
    SAMPLE_SIZE = 0
    MEAN = 1
    WINSORIZED_MEAN = 2
    WINSORIZED_SD = 3
    RANGE = 4
    PREDICTED_POSITIVE_SHARE = 5
    DEPENDENCE = 6


STATISTIC_COUNT = len(Statistic)


@dataclass(frozen=True)
class Summaries:
    """Each array has a row per day and series that has rows, sorted by both."""

    # Ordinals.
    days: Integers
    # Under the model's plain name and without a class, whatever the version.
    series_ids: Integers
    row_counts: Integers
    # One per score or feature.
    tables: tuple[Floats, ...] = ()

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = zip(
            *((p.days, p.series_ids, p.row_counts, *p.tables) for p in parts), strict=True
        )
        days, series_ids, row_counts, *tables = map(np.concatenate, columns)
        return cls(days, series_ids, row_counts, tuple(tables))

    def select_rows(self, rows: slice | Integers) -> Self:
        tables = tuple(table[rows] for table in self.tables)
        return type(self)(self.days[rows], self.series_ids[rows], self.row_counts[rows], tables)

    def is_close(self, other: Self) -> bool:
        """Return whether both are equal, apart from what the order of summation changes."""
        return (
            np.array_equal(self.series_ids, other.series_ids)
            and np.array_equal(self.row_counts, other.row_counts)
            and all(
                np.allclose(first, second, rtol=1e-7, atol=1e-9, equal_nan=True)
                for first, second in zip(self.tables, other.tables, strict=True)
            )
        )

    def split_days(self, days: Sequence[date]) -> Iterator[tuple[date, Self]]:
        ordinals = [day.toordinal() for day in days]
        starts, stops = (self.days.searchsorted(ordinals, side) for side in ("left", "right"))
        for day, start, stop in zip(days, starts.tolist(), stops.tolist(), strict=True):
            yield day, self.select_rows(slice(start, stop))


def convert_to_dates(ordinals: Integers) -> pl.Series:
    return pl.Series(ordinals - _EPOCH_ORDINAL).cast(pl.Int32).cast(pl.Date)


def convert_to_ordinals(days: pl.Series) -> Integers:
    return np.asarray(days.to_physical().to_numpy(), np.int64) + _EPOCH_ORDINAL
