"""Score histograms of the days whose labels arrive late, and each day's metrics by label age.

A day's age is the number of days that have ended since it did. Its vintage at an age describes the
labels that it had at that age. Vintages hold no bins, so they outlive a change of the edges.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from math import ceil
from typing import Any, Self

import numpy as np
import polars as pl

from monitor.config.calendar import DAY
from monitor.config.options import ModelOptions
from monitor.detection.random_effects import EPSILON
from monitor.stats.arrays import Floats, Mask
from monitor.stats.balanced_bins import BIN_COUNT, BinnedAuc, compute_binned_auc
from monitor.stats.grouped_scores import UNLABELLED

MAX_LABEL_AGE = 180
# How many complete days are kept, and how many of the baseline's.
RETAINED_DAY_COUNT = 112

# The column names of these frames are stored.
DAY_SCHEMA = pl.Schema(
    {"day": pl.Date, "age": pl.Int32, "is_complete": pl.Boolean, "is_baseline": pl.Boolean}
)
COUNT_SCHEMA = pl.Schema(
    {"day": pl.Date, "series_id": pl.Int64, "bin": pl.Int32}
    | dict.fromkeys(("rows", "positives", "negatives"), pl.Int64)
    | dict.fromkeys(("row_weight", "positive_weight", "negative_weight"), pl.Float64)
)
ARRIVAL_SCHEMA = pl.Schema(
    {"day": pl.Date, "series_id": pl.Int64, "age": pl.Int32, "bin": pl.Int32}
    | dict.fromkeys(("positives", "negatives"), pl.Int64)
)
# The known positives are compared with all other rows, with the others that had a label when they
# were read, and with the negatives that were known at that age.
AGAINST_REST, AGAINST_LABELLED, AGAINST_NEGATIVES = "rest", "labelled", "negatives"
VINTAGE_SCHEMA = pl.Schema(
    {"day": pl.Date, "series_id": pl.Int64, "age": pl.Int32}
    | dict.fromkeys(("positives", "negatives"), pl.Float32)
    | {
        f"{comparison}_{name}": pl.Float32
        for comparison in (AGAINST_REST, AGAINST_LABELLED)
        for name in ("rows", "positive_share")
    }
    | {
        f"{comparison}_{name}": pl.Float32
        for comparison in (AGAINST_REST, AGAINST_LABELLED, AGAINST_NEGATIVES)
        for name in BinnedAuc._fields
    }
)

# Series times ages. It gives about 100 series where labels take 60 days.
_MAX_VINTAGES_PER_DAY = 7000
# A day that has lost more than this share of its rows is being purged or reloaded.
_MAX_LOST_SHARE = 0.5
_MIN_LATE_LABEL_SHARE = 0.05
_SUM_COLUMNS = ("rows", "weight", "squared_weight")

_Columns = dict[str, Any]


@dataclass(frozen=True)
class LabelHistograms:
    # By class index, or one list for a binary model: the ascending edges of the score bins.
    edges: list[list[float]] = field(default_factory=list)
    # The days that have been read, with their age at the latest read.
    days: pl.DataFrame = field(default_factory=DAY_SCHEMA.to_frame)
    # As of the latest read. The last bin is the most positive, and empty bins have no row.
    counts: pl.DataFrame = field(default_factory=COUNT_SCHEMA.to_frame)
    # The cumulative labels of the overall series, at each age that `vintages` has.
    arrivals: pl.DataFrame = field(default_factory=ARRIVAL_SCHEMA.to_frame)
    vintages: pl.DataFrame = field(default_factory=VINTAGE_SCHEMA.to_frame)
    # The settings and source schema under which they were read, as JSON.
    inputs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def negatives_can_flip(self) -> bool:
        """Whether the latest days are as fully labelled as complete ones: labels start as 0."""
        coverage = (pl.sum("positives") + pl.sum("negatives")) / pl.sum("rows")
        days = self.counts.group_by("day").agg(coverage=coverage).join(self.days, "day").sort("day")
        latest = days.filter(~pl.col("is_complete"))["coverage"].tail(3).to_numpy()
        complete = days.filter("is_complete")["coverage"].to_numpy()
        expected = np.median(complete) if len(complete) else 1.0
        return bool(len(latest) and latest.mean() > expected - _MIN_LATE_LABEL_SHARE)

    def select_days(self, days: Collection[date]) -> Self:
        is_kept = pl.col("day").is_in(list(days))
        return replace(
            self,
            days=self.days.filter(is_kept),
            counts=self.counts.filter(is_kept),
            arrivals=self.arrivals.filter(is_kept),
            vintages=self.vintages.filter(is_kept),
        )

    def add_read(
        self,
        options: ModelOptions,
        label_groups: pl.DataFrame,
        last_ended: date,
        first_label_day: date | None,
    ) -> Self:
        """Return these histograms with the days of `label_groups`, read after `last_ended`.

        `label_groups` has `day`, `series_id`, `is_overall`, `bin`, `is_positive` (null without a
        label), `label_day`, `rows`, `weight` and `squared_weight`. `first_label_day` is None
        without label times. Otherwise it stands for all earlier days in `label_day`.
        """
        counts = _count_labels(label_groups)
        row_sums = [frame.group_by("day").agg(pl.sum("rows")) for frame in (counts, self.counts)]
        is_purged = pl.col("rows") < (1 - _MAX_LOST_SHARE) * pl.col("rows_right")
        purged_days = row_sums[0].join(row_sums[1], "day").filter(is_purged)
        counts = counts.join(purged_days, "day", "anti")
        max_age = get_max_label_age(options)
        sizes = counts.group_by("series_id").agg(pl.sum("rows"))
        largest = sizes.top_k(_MAX_VINTAGES_PER_DAY // (max_age + 1), by=["rows", "series_id"])
        tested = label_groups.join(purged_days, "day", "anti").filter(
            pl.col("is_overall") | pl.col("series_id").is_in(largest["series_id"].implode())
        )
        parts = list(_summarize_days(tested, last_ended, first_label_day, max_age))
        vintages = _build_frame((part[0] for part in parts), VINTAGE_SCHEMA)
        arrivals = _build_frame((part[1] for part in parts), ARRIVAL_SCHEMA)
        new_ages = vintages.select("day", "age").unique()
        return replace(
            self,
            counts=_replace_rows(self.counts, counts, counts.select("day").unique()),
            arrivals=_replace_rows(self.arrivals, arrivals, new_ages),
            vintages=_replace_rows(self.vintages, vintages, new_ages),
        )


def get_max_label_age(options: ModelOptions) -> int:
    """Return the age after which a day gets no more labels, up to MAX_LABEL_AGE."""
    return min(ceil((options.labels.delay + options.labels.revisit) / DAY), MAX_LABEL_AGE)


def _replace_rows(stored: pl.DataFrame, new: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([stored.join(keys, keys.columns, "anti"), new])


def _count_labels(label_groups: pl.DataFrame) -> pl.DataFrame:
    rows, weight, is_positive = pl.col("rows"), pl.col("weight"), pl.col("is_positive")
    counts = label_groups.group_by("day", "series_id", "bin").agg(
        rows=rows.sum(),
        positives=(rows * is_positive).sum(),
        negatives=(rows * ~is_positive).sum(),
        row_weight=weight.sum(),
        positive_weight=(weight * is_positive).sum(),
        negative_weight=(weight * ~is_positive).sum(),
    )
    return counts.cast(COUNT_SCHEMA).sort("day", "series_id", "bin")


def _summarize_days(
    label_groups: pl.DataFrame, last_ended: date, first_label_day: date | None, max_age: int
) -> Iterator[tuple[_Columns, _Columns]]:
    """Yield the vintages and arrivals of each day, at the ages that this read shows."""
    groups = label_groups.select(
        "day",
        "series_id",
        "is_overall",
        "bin",
        *_SUM_COLUMNS,
        outcome=pl.col("is_positive").cast(pl.Int8).fill_null(UNLABELLED),
        age=(pl.col("label_day") - pl.col("day")).dt.total_days().cast(pl.Float64),
    )
    for (day,), frame in groups.partition_by("day", as_dict=True).items():
        columns = {column.name: column.to_numpy() for column in frame}
        current_age, is_positive = (last_ended - day).days, columns["outcome"] == 1
        positives = columns["rows"][is_positive]
        is_untimed = np.isnan(columns["age"][is_positive])
        if first_label_day and 2 * positives[is_untimed].sum() <= positives.sum():
            ages = range(max((first_label_day - day).days, 0), min(current_age, max_age) + 1)
        else:
            ages, columns["age"] = range(current_age, current_age + 1), np.zeros(len(frame))
        if ages:
            yield _summarize_day(day, columns, ages)


def _summarize_day(day: date, columns: _Columns, ages: Sequence[int]) -> tuple[_Columns, _Columns]:
    series_ids, series = np.unique(columns["series_id"], return_inverse=True)
    # A label without a time has the age NaN, and so is in no vintage.
    age_indices = np.maximum(columns["age"] - ages[0], 0)
    has_arrived = age_indices < len(ages)

    def sum_bins(mask: Mask, by_age: bool) -> list[Floats]:
        """Return each of _SUM_COLUMNS as a cumulative (age, series, bin) array."""
        mask = mask & has_arrived if by_age else mask
        indices = age_indices[mask].astype(np.int64) if by_age else 0
        shape = len(ages) if by_age else 1, len(series_ids), BIN_COUNT
        cells = np.ravel_multi_index((indices, series[mask], columns["bin"][mask]), shape)
        count_cells = partial(np.bincount, cells, minlength=np.prod(shape))
        sums = (count_cells(weights=columns[name][mask]) for name in _SUM_COLUMNS)
        return [values.reshape(shape).cumsum(axis=0, dtype=np.float64) for values in sums]

    outcomes = columns["outcome"]
    positives, negatives = (sum_bins(outcomes == outcome, by_age=True) for outcome in (1, 0))
    values = {
        "day": np.datetime64(day),
        "series_id": series_ids,
        "age": np.array(ages)[:, None],
        "positives": positives[0].sum(axis=-1),
        "negatives": negatives[0].sum(axis=-1),
    }
    comparisons = {}
    for comparison, min_outcome in ((AGAINST_REST, UNLABELLED), (AGAINST_LABELLED, 0)):
        rows, weights, squares = sum_bins(outcomes >= min_outcome, by_age=False)
        total_weight = np.maximum(weights.sum(axis=-1), EPSILON)
        values[f"{comparison}_rows"] = rows.sum(axis=-1)
        values[f"{comparison}_positive_share"] = positives[1].sum(axis=-1) / total_weight
        comparisons[comparison] = np.maximum(weights - positives[1], 0), squares - positives[2]
    comparisons[AGAINST_NEGATIVES] = negatives[1], negatives[2]
    for comparison, (other_weights, other_squares) in comparisons.items():
        auc = compute_binned_auc(
            positives[1], other_weights, positives[2].sum(axis=-1), other_squares.sum(axis=-1)
        )
        values |= {f"{comparison}_{name}": value for name, value in auc._asdict().items()}
    is_overall = np.isin(series_ids, columns["series_id"][columns["is_overall"]])
    cells = np.nonzero((positives[0] + negatives[0]) * is_overall[:, None])
    arrivals = {
        "day": np.datetime64(day),
        "series_id": series_ids[cells[1]],
        "age": np.array(ages)[cells[0]],
        "bin": cells[2],
        "positives": positives[0][cells],
        "negatives": negatives[0][cells],
    }
    return values, arrivals


def _build_frame(parts: Iterable[_Columns], schema: pl.Schema) -> pl.DataFrame:
    """Concatenate `parts`, each with the columns of `schema` in order, in shapes that broadcast."""
    arrays = [np.broadcast_arrays(*part.values()) for part in parts]
    columns = [np.concatenate(column, axis=None) for column in zip(*arrays, strict=True)]
    frame = pl.DataFrame(columns, schema.names()) if columns else schema.to_frame()
    return frame.cast(schema)
