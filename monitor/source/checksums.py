"""Per-day checksums, which show whether a day's rows have changed since they were read."""

import json
import math
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from itertools import chain
from zlib import crc32

import numpy as np
import polars as pl
import polars.selectors as cs

from monitor.stats.arrays import Floats
from monitor.stats.grouped_scores import get_score_column

DayChecksum = dict[str, list[float]]
"""Per outcome: the row count, then sums in which each segment has a distinct factor.

The sums are of rows, softsign, scores and weight. Checksums are stored, so that order is fixed.
"""

# A score of a larger magnitude is summed as the substitute, which keeps the sums finite.
MAX_SUMMED_SCORE, INFINITY_SUBSTITUTE = 1e290, 1021.5
# Above the error of adding doubles in another order. A false "changed" costs only a second read.
_RELATIVE_TOLERANCE = 1e-11
# Bounds the temporary columns where most groups are single rows.
_SLICE_GROUPS = 300_000
_EPOCH = date(1970, 1, 1)
_KEY_PREFIXES = ("segment_", "predicted_")


def compute_checksums(groups: pl.DataFrame) -> dict[date, DayChecksum]:
    """Return the checksum of each day in a frame of score groups."""
    return combine_group_sums(map(sum_groups, groups.iter_slices(_SLICE_GROUPS)))


def sum_groups(groups: pl.DataFrame) -> pl.DataFrame:
    """Return the input of `combine_group_sums`. A duplicate counts as any other row."""

    def sum_lists(lists: pl.Expr) -> pl.Expr:
        repeated = lists * pl.col("count") if "count" in groups else lists
        return repeated.list.eval(pl.element().fill_nan(0)).list.sum()

    score = pl.element()
    is_infinite = score.is_not_nan() & (score.abs() > MAX_SUMMED_SCORE)
    summable = pl.when(is_infinite).then(score.sign() * INFINITY_SUBSTITUTE).otherwise(score)
    groups = groups.with_columns(cs.starts_with("score_").list.eval(summable))
    softsign = pl.col(get_score_column(0)).list.eval(score / (score.abs() + 1))
    return groups.select(
        cs.by_name("day", "rows") | cs.starts_with(*_KEY_PREFIXES),
        *(sum_lists(pl.col(name)).alias(name) for name in _list_number_columns(groups)),
        outcome="row_outcome" if "row_outcome" in groups else "outcome",
        softsign=sum_lists(softsign),
    )


def count_checksum_rows(checksum: DayChecksum) -> int:
    return int(sum(sums[0] for sums in checksum.values()))


def combine_group_sums(frames: Iterable[pl.DataFrame]) -> dict[date, DayChecksum]:
    """Return each day's checksum, from each group's day, segments, outcome, rows and sums.

    `softsign` is the sum of s / (|s| + 1) over the first score. Being nonlinear, it detects
    changes that cancel in the plain sum.
    """
    totals: dict[tuple[date, int], Floats] = {}
    for sums in filter(len, frames):
        for key, values in _sum_by_outcome(sums):
            totals[key] = totals.get(key, 0) + values
    checksums: dict[date, DayChecksum] = {}
    for (day, outcome), values in sorted(totals.items()):
        row_count, *scaled_sums = (v if math.isfinite(v) else 0 for v in values.tolist())
        checksums.setdefault(day, {})[str(outcome)] = [int(row_count), *scaled_sums]
    return checksums


def are_checksums_equal(left: DayChecksum, right: DayChecksum) -> bool:
    return left.keys() == right.keys() and all(
        len(left[outcome]) == len(right[outcome])
        and all(
            math.isclose(x, y, rel_tol=_RELATIVE_TOLERANCE)
            for x, y in zip(left[outcome], right[outcome], strict=True)
        )
        for outcome in left
    )


def _sum_by_outcome(sums: pl.DataFrame) -> Iterator[tuple[tuple[date, int], Floats]]:
    """Yield each day and outcome with its sums."""
    factors = np.ones(len(sums))
    keys = [name for prefix in _KEY_PREFIXES for name in sums.columns if name.startswith(prefix)]
    for index, name in enumerate(keys):
        factors *= _compute_factors(index, sums[name])
    days, outcomes = sums["day"].to_physical().to_numpy(), sums["outcome"].to_numpy()
    first_day, first_outcome = int(days.min()), int(outcomes.min())
    outcome_count = int(outcomes.max()) - first_outcome + 1
    cells = (days - first_day).astype(np.intp) * outcome_count + (outcomes - first_outcome)
    row_counts, names = sums["rows"].to_numpy(), ["softsign", *sorted(_list_number_columns(sums))]
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = (sums[name].fill_null(0).to_numpy() * factors for name in ("rows", *names))
        totals = np.column_stack(
            [np.bincount(cells, values) for values in chain([row_counts], scaled)]
        )
    for cell in np.flatnonzero(totals[:, 0]).tolist():
        day_index, outcome = cell // outcome_count, cell % outcome_count + first_outcome
        # The scores and weights of rows without a class enter no metric.
        if outcome < 0:
            totals[cell, 2:] = 0
        yield (_EPOCH + timedelta(first_day + day_index), outcome), totals[cell]


def _list_number_columns(frame: pl.DataFrame) -> list[str]:
    return [name for name in frame.columns if name.startswith(("score_", "weight"))]


def _compute_factors(key_index: int, values: pl.Series) -> Floats:
    """Return the factor of each Categorical or Boolean value."""
    codes = (values.to_physical().cast(pl.UInt32) + 1).fill_null(0)
    rows = codes.arg_unique()
    factors = np.empty(int(codes[rows].to_numpy().max()) + 1)
    factors[codes[rows]] = [
        _hash_to_factor(key_index, text) for text in values[rows].cast(pl.String)
    ]
    row_factors: Floats = factors.take(codes.to_numpy())
    return row_factors


def _hash_to_factor(segment_index: int, value: str | None) -> float:
    """Return a stable pseudorandom number from 1 to 2, which is 1 for NULL."""
    if value is None:
        return 1.0
    return 1 + crc32(json.dumps([segment_index, value]).encode()) / 2**32
