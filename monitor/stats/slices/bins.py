"""Conditions on a column, and the bins from which the search builds them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl

from monitor.stats.arrays import Floats
from monitor.stats.histograms import BinIndices

_QUANTILE_COUNT = 40
_MAX_FITTED_ROWS = 100_000
# A rarer value could identify a row, and is too rare to test.
_MIN_CATEGORY_ROWS = 20
# The source reader cuts text to this length, so no predicate would match it.
_TRUNCATED_LENGTH = 200
# Twice this, the NULL bin and the bin of other values fit in a byte.
_MAX_ADDED_CATEGORIES = 125


@dataclass(frozen=True)
class Condition:
    """`column` is among `values`, where None is NULL. Without values, min <= `column` < max."""

    column: str
    values: tuple[str | None, ...] = ()
    min: float | None = None
    max: float | None = None

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(data["column"], tuple(data.get("values", ())), data.get("min"), data.get("max"))

    def to_json(self) -> dict[str, Any]:
        if self.values:
            return {"column": self.column, "values": list(self.values)}
        return {"column": self.column, "min": self.min, "max": self.max}

    def match_values(self, values: pl.Series) -> pl.Series:
        if self.values:
            return values.cast(pl.String).is_in(self.values, nulls_equal=True)
        numbers = values.cast(pl.Float64, strict=False)
        is_above = numbers.is_not_null() if self.min is None else numbers >= self.min
        return (is_above if self.max is None else is_above & (numbers < self.max)).fill_null(False)


@dataclass(frozen=True)
class ColumnBins:
    """Bin 0 is NULL. Then come the ranges between `edges`, or `categories` and all other values."""

    column: str
    is_numeric: bool
    edges: tuple[float, ...] = ()
    categories: tuple[str, ...] = ()

    @classmethod
    def fit(cls, values: pl.Series) -> Self:
        """Return quantile bins for Float64 `values`, or the commonest categories of text."""
        if values.dtype == pl.String:
            return cls(values.name, is_numeric=False).add_categories(values)
        numbers = values.gather_every(1 + len(values) // _MAX_FITTED_ROWS).to_numpy()
        return cls(values.name, True, _choose_edges(np.sort(numbers[np.isfinite(numbers)])))

    @property
    def bin_count(self) -> int:
        return 2 + len(self.edges) + len(self.categories)

    def add_categories(self, values: pl.Series) -> Self:
        """Return these bins with the common `values` that they lack. Known ones keep their bin."""
        if self.is_numeric or values.is_in(self.categories).all():
            return self
        value = pl.col("value")
        counts = values.rename("value").value_counts()
        counts = counts.filter(
            pl.col("count") >= _MIN_CATEGORY_ROWS,
            value.str.len_chars() < _TRUNCATED_LENGTH,
            ~value.is_in(self.categories),
        )
        added = counts.sort("count", "value", descending=[True, False])["value"]
        return replace(self, categories=(*self.categories, *added.head(_MAX_ADDED_CATEGORIES)))

    def find_bins(self, values: pl.Series) -> BinIndices:
        """Return the bin of each value."""
        if self.is_numeric:
            numbers = values.to_numpy()
            indices = (~np.isnan(numbers)).astype(np.uint8)
            # For a few dozen edges, SIMD comparisons are faster than a binary search.
            for edge in self.edges:
                indices += (numbers >= edge).view(np.uint8)
            return indices
        if not self.categories:
            return values.is_not_null().cast(pl.UInt8).to_numpy()
        codes = values.cast(pl.Enum(self.categories), strict=False).to_physical().cast(pl.UInt8)
        return ((codes.fill_null(len(self.categories)) + 1) * values.is_not_null()).to_numpy()

    def build_condition(self, indices: Sequence[int]) -> Condition:
        """Return the condition that selects the bins at `indices`, which are adjacent if ranges."""
        if not self.is_numeric or not indices[0]:
            values = (None, *self.categories)
            return Condition(self.column, tuple(values[index] for index in indices))
        bounds = (None, *self.edges, None)
        return Condition(self.column, min=bounds[indices[0] - 1], max=bounds[indices[-1]])


def _choose_edges(ascending: Floats) -> tuple[float, ...]:
    """Return a round number near each quantile, and one on both sides of each common value."""
    count = len(ascending)
    if not count:
        return ()
    distinct = np.unique(ascending)
    tolerance = count // (3 * _QUANTILE_COUNT)
    intervals: list[tuple[float, float]] = []
    for index in np.arange(1, _QUANTILE_COUNT) * count // _QUANTILE_COUNT:
        low, high = ascending[index - tolerance], ascending[index + tolerance]
        if low < high:
            intervals.append((low, high))
        else:
            rank = int(distinct.searchsorted(low))
            neighbors = distinct[max(rank - 1, 0) : rank + 2].tolist()
            intervals += pairwise(neighbors)
    if len(distinct) <= _QUANTILE_COUNT:
        intervals = list(pairwise(distinct))
    edges = np.unique([_find_round_number(float(low), float(high)) for low, high in intervals])
    _, first_indices = np.unique(ascending.searchsorted(edges), return_index=True)
    return tuple(edges[first_indices].tolist())


def _find_round_number(low: float, high: float) -> float:
    """Return the number with the fewest significant digits above `low` and at most `high`."""
    if low < 0 <= high:
        return 0.0
    exponent = max(math.floor(math.log10(max(abs(low), abs(high)))), -300)
    for digits in range(-exponent, min(15 - exponent, 300)):
        for steps in (10.0**digits, 2 * 10.0**digits):
            number = round(math.floor(high * steps) / steps, digits + 1)
            if low < number <= high:
                return number
    return high
