"""The bins of scores and features, frozen on the first rows of a reference period."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.config.options import ModelOptions
from monitor.stats.arrays import Floats
from monitor.stats.dependence import MAX_DEPENDENT_FEATURES, DependenceModel, fit_dependence
from monitor.stats.grouped_scores import UNLABELLED, get_feature_column, get_score_column
from monitor.stats.histograms import (
    BinIndices,
    Bins,
    NumericBins,
    fit_category_bins,
    fit_numeric_bins,
)

# Stands for the day of a baseline table's rows. Unlike date.min, it has days before it.
TABLE_DAY = date(2, 1, 1)
# A series with fewer rows on a day has no test of its scores or features.
MIN_ROWS = 30
# With fewer rows, a version's scores may be constant on a day by chance.
MIN_CONSTANT_ROWS = 100
# Without a range of baseline days, the reference is this many first days.
FIRST_DAY_COUNT = 3
# Bins are fitted on about this many rows at most.
MAX_SCORE_FIT_ROWS, MAX_FEATURE_FIT_ROWS = 1_000_000, 100_000


@dataclass(frozen=True)
class Reference:
    """The days from `first_day` to `last_day` are pooled, and later days are tested."""

    first_day: date
    last_day: date
    # One per score column that has a class, or per feature. Volume has none.
    bins: tuple[Bins, ...] = ()
    dependence: DependenceModel | None = None

    @property
    def is_constant(self) -> bool:
        """Whether each variable has a single value in the rows that its bins were fitted on."""
        return bool(self.bins) and all(
            isinstance(bins, NumericBins) and np.nextafter(bins.edges[0], np.inf) == bins.edges[-1]
            for bins in self.bins
        )


def select_valid_groups(groups: pl.DataFrame) -> pl.DataFrame:
    is_valid = groups["outcome"] >= UNLABELLED
    return groups if is_valid.all() else groups.filter(is_valid)


def flatten_lists(column: pl.Series) -> NDArray[Any]:
    return column.explode(empty_as_null=False, keep_nulls=False).to_numpy()


def flatten_weights(groups: pl.DataFrame) -> Floats | None:
    """Return the total weight of the rows that each item stands for, or None if it is 1."""
    factors = [flatten_lists(groups[name]) for name in ("weight", "count") if name in groups]
    return np.prod(factors, axis=0) if factors else None


def fit_score_bins(options: ModelOptions, groups: pl.DataFrame) -> tuple[Bins, ...]:
    """Return the bins of the score, or of each class's score."""
    groups = select_valid_groups(groups)
    weights, bins = flatten_weights(groups), []
    for index in range(len(options.columns.classes) or 1):
        scores = flatten_lists(groups[get_score_column(index)])
        step = max(1, len(scores) // (2 * MAX_SCORE_FIT_ROWS))
        bins.append(fit_numeric_bins(scores[::step], None if weights is None else weights[::step]))
    return tuple(bins)


def fit_feature_reference(
    options: ModelOptions, rows: pl.DataFrame, first_day: date, last_day: date
) -> Reference:
    """`rows` has the columns `day` and `feature_<i>`, as Float64 or String."""
    columns = [rows[get_feature_column(index)] for index in range(len(options.features))]
    bins = tuple(map(fit_feature_bins, columns))
    step = max(1, len(rows) // MAX_FEATURE_FIT_ROWS)
    related = bins[:MAX_DEPENDENT_FEATURES]
    indices = [
        find_feature_bins(feature_bins, column.gather_every(step))[0]
        for feature_bins, column in zip(related, columns, strict=False)
    ]
    days = rows["day"].gather_every(step).fill_null(TABLE_DAY).to_physical()
    bin_counts = [feature_bins.bin_count for feature_bins in related]
    dependence = fit_dependence(indices, bin_counts, np.unique(days, return_inverse=True)[1])
    return Reference(first_day, last_day, bins, dependence)


def fit_feature_bins(column: pl.Series) -> Bins:
    if column.dtype == pl.String:
        return fit_category_bins(column)
    values = column.to_numpy()
    has_infinities = bool((values == -np.inf).any()), bool((values == np.inf).any())
    return replace(fit_numeric_bins(values), has_infinities=has_infinities)


def find_feature_bins(bins: Bins, column: pl.Series) -> tuple[BinIndices, Floats | None]:
    """Return each row's bin and number. A column whose type has changed is converted back."""
    if isinstance(bins, NumericBins):
        values = column.cast(pl.Float64, strict=False).to_numpy()
        # An infinity that the reference has too is not unseen, and counts as its winsor bound.
        for side in np.flatnonzero(bins.has_infinities).tolist():
            values = np.where(values == (-np.inf, np.inf)[side], bins.winsor_bounds[side], values)
        return bins.find_bins(values), values
    return bins.find_bins(column.cast(pl.String)), None


def select_first_days(
    row_counts: Sequence[tuple[date, int]], excluded_days: Collection[date]
) -> list[date] | None:
    """Return the first FIRST_DAY_COUNT days with rows, and more if they have too few, or None."""
    days, total = [], 0
    for day, count in row_counts:
        if count and day not in excluded_days:
            days.append(day)
            total += count
            if len(days) >= FIRST_DAY_COUNT and total >= FIRST_DAY_COUNT * MIN_ROWS:
                return days
    return None


def select_fit_days(row_counts: Iterable[tuple[date, int]], max_rows: int) -> list[date]:
    """Return the first days with rows, up to the one that reaches `max_rows` in total."""
    days, total = [], 0
    for day, count in row_counts:
        if count and total < max_rows:
            days.append(day)
            total += count
    return days
