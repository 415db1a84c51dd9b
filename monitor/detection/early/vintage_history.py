"""The stored vintages as dense arrays, with one column per series of the baseline."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from datetime import date
from typing import Self

import numpy as np
import polars as pl

from monitor.detection.baseline import Baseline
from monitor.detection.early.label_histograms import (
    AGAINST_LABELLED,
    AGAINST_NEGATIVES,
    AGAINST_REST,
    VINTAGE_SCHEMA,
    get_max_label_age,
)
from monitor.detection.random_effects import EPSILON
from monitor.stats.arrays import Floats, Integers, Mask
from monitor.stats.balanced_bins import BinnedAuc

# The minimum number of earlier days that must have been read at an age, for a test at that age.
MIN_REFERENCE_DAYS = 3

# Negatives arrive late if new days have less than this share of them.
_MAX_INITIAL_NEGATIVE_SHARE, _RECENT_DAYS = 0.8, 7
# With rarer positives, all other rows are as good as the known negatives, and far more.
_MIN_COMMON_POSITIVE_SHARE = 0.05
_MIN_NEGATIVES_EFFICIENCY = 0.5
_DAY_FIELDS = ("days", "is_baseline")
_SERIES_FIELDS = ("baseline_indices", "negatives_arrive_late", "starts_as_zero", "is_against_rest")


@dataclass(frozen=True)
class VintageHistory:
    """The arrays from `rows` on have the axes (day, age, series), and are 0 where unknown."""

    # Ordinals, ascending.
    days: Integers
    is_baseline: Mask
    # Per series: its row in `Baseline.pooled`, and how its vintages are read.
    baseline_indices: Integers
    negatives_arrive_late: Mask
    # Unlabelled rows are then those that never get a label, such as declines, and are left out.
    starts_as_zero: Mask
    is_against_rest: Mask
    # (day, series): the rows have a shifted mix of segments. Never true on a baseline day.
    is_confounded: Mask
    rows: Floats
    positives: Floats
    negatives: Floats
    # The labels whose arrival shows: positives, and negatives too if they arrive late.
    labels: Floats
    # The known positives' share of the weight, and their mean rank among all rows, from 0 to 1.
    positive_share: Floats
    mean_rank: Floats
    auc: Floats
    inverse_effective_size: Floats
    placement_variance: Floats

    @property
    def max_age(self) -> int:
        return int(self.rows.shape[1]) - 1

    def get_ages(self, last_ended: date) -> Integers:
        """Return each day's age, up to `max_age`. It is negative for a later day."""
        return np.minimum(last_ended.toordinal() - self.days, self.max_age)

    def match_days(self, days: Collection[date]) -> Mask:
        return np.isin(self.days, [day.toordinal() for day in days])

    def select_range(self, first: date, last: date) -> Self:
        """Return the baseline's days, and those from `first` to `last`."""
        mask = self.is_baseline | (self.days >= first.toordinal()) & (self.days <= last.toordinal())
        names = [field.name for field in fields(self) if field.name not in _SERIES_FIELDS]
        return replace(self, **{name: getattr(self, name)[mask] for name in names})

    def select_series(self, index: int) -> Self:
        names = [field.name for field in fields(self) if field.name not in _DAY_FIELDS]
        return replace(self, **{name: getattr(self, name)[..., [index]] for name in names})


def build_vintage_history(
    vintages: pl.DataFrame,
    baseline: Baseline,
    complete_days: Collection[date],
    confounded_cells: pl.DataFrame | None = None,
) -> VintageHistory:
    """Return the series that `baseline` has. A complete day keeps its last vintage from then on."""
    max_age = get_max_label_age(baseline.options)
    vintages = vintages.filter(pl.col("series_id").is_in(baseline.series_ids.tolist()))
    vintages = vintages.sort("age").with_columns(pl.col("age").clip(upper_bound=max_age))
    vintages = vintages.unique(["day", "age", "series_id"], keep="first")
    day_values = vintages["day"].unique().sort()
    series_ids, series = np.unique(vintages["series_id"].to_numpy(), return_inverse=True)
    cells = day_values.search_sorted(vintages["day"]).to_numpy(), vintages["age"].to_numpy(), series
    arrays: dict[str, Floats] = {}
    for name in list(VINTAGE_SCHEMA)[3:]:
        arrays[name] = np.zeros((len(day_values), max_age + 1, len(series_ids)), np.float32)
        arrays[name][cells] = vintages[name].to_numpy()

    rows, positives, negatives = (arrays[name] for name in ("rest_rows", "positives", "negatives"))
    negative_shares = _average_by_age(negatives, rows)
    initial_shares = np.where(rows[:, 0].any(axis=0), negative_shares[0], np.inf)
    arrive_late = initial_shares < _MAX_INITIAL_NEGATIVE_SHARE * negative_shares.max(axis=0)
    coverage = (arrays["labelled_rows"] / np.maximum(rows, 1)).max(axis=1)
    recent, highest = (part.max(axis=0, initial=0) for part in (coverage[-_RECENT_DAYS:], coverage))
    starts_as_zero = ~arrive_late & (recent >= _MAX_INITIAL_NEGATIVE_SHARE * highest)
    for name in ("rows", "positive_share", *BinnedAuc._fields):
        labelled, rest = (arrays[f"{prefix}_{name}"] for prefix in (AGAINST_LABELLED, AGAINST_REST))
        np.copyto(rest, labelled, where=starts_as_zero)
    is_common = _average_by_age(positives, rows).max(axis=0) >= _MIN_COMMON_POSITIVE_SHARE
    rest_size, negatives_size = (
        _sum_effective_sizes(arrays[f"{comparison}_inverse_effective_size"][:, : max_age // 2 + 1])
        for comparison in (AGAINST_REST, AGAINST_NEGATIVES)
    )
    has_negatives = negatives_size >= _MIN_NEGATIVES_EFFICIENCY * rest_size
    is_against_rest = ~(arrive_late & is_common & has_negatives)

    against_rest, against_negatives = (
        [arrays[f"{comparison}_{name}"] for name in BinnedAuc._fields]
        for comparison in (AGAINST_REST, AGAINST_NEGATIVES)
    )
    estimates = np.where(is_against_rest, against_rest, against_negatives)
    estimates[:, ~np.isfinite(estimates).all(axis=0)] = 0
    share = arrays["rest_positive_share"]
    mean_rank = np.nan_to_num(0.5 + (arrays[f"{AGAINST_REST}_value"] - 0.5) * (1 - share))
    values = rows, positives, negatives, positives + negatives * arrive_late, share, mean_rank
    ages = _carry_forward_ages(rows > 0, day_values.is_in(list(complete_days)).to_numpy())
    is_baseline = day_values.is_in(baseline.days) & (day_values < baseline.first_monitored_day)
    is_confounded = np.zeros((len(day_values), len(series_ids)), bool)
    if confounded_cells is not None:
        known_cells = confounded_cells.join(vintages, ["day", "series_id"], "semi")
        day_indices = day_values.search_sorted(known_cells["day"]).to_numpy()
        series_indices = series_ids.searchsorted(known_cells["series_id"].to_numpy())
        is_confounded[day_indices, series_indices] = True
    return VintageHistory(
        np.array([day.toordinal() for day in day_values], np.int64),
        is_baseline.to_numpy(),
        baseline.find_indices(series_ids),
        arrive_late,
        starts_as_zero,
        is_against_rest,
        is_confounded & ~is_baseline.to_numpy()[:, None],
        *(np.take_along_axis(array, ages, axis=1) for array in (*values, *estimates)),
    )


def _average_by_age(counts: Floats, rows: Floats) -> Floats:
    return np.asarray(counts.sum(axis=0) / np.maximum(rows.sum(axis=0), EPSILON))


def _sum_effective_sizes(inverse_sizes: Floats) -> Floats:
    sizes = np.divide(1, inverse_sizes, out=np.zeros_like(inverse_sizes), where=inverse_sizes > 0)
    return np.asarray(sizes.sum(axis=(0, 1)))


def _carry_forward_ages(is_known: Mask, is_complete: Mask) -> Integers:
    """Return the age to read each cell from: its own, or a complete day's last known one."""
    ages = np.arange(is_known.shape[1])[:, None]
    last_ages = (ages * is_known).max(axis=1, keepdims=True)
    return np.where(is_complete[:, None, None], np.minimum(ages, last_ages), ages)
