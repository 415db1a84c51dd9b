"""Fits a baseline to grouped scores, and holds it in the form that days are compared with."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
import polars.selectors as cs

from monitor.config.options import ModelOptions
from monitor.detection.baseline_gaps import DEFECT_DENOMINATORS, mark_outlier_days
from monitor.detection.calculator import DAILY_COLUMNS, MetricCalculator
from monitor.detection.columns import (
    ESTIMATE_FIELDS,
    ROW_COUNT,
    AlertMetric,
    MetricColumnCodec,
    get_floats,
    list_alert_metrics,
    select_field,
)
from monitor.detection.daily_pooling import pool_daily_metrics
from monitor.detection.limits import AlertLimits
from monitor.detection.random_effects import MetricHistory
from monitor.detection.window_test import WindowTest
from monitor.segments import compute_series_id
from monitor.stats.arrays import Floats, Integers
from monitor.stats.grouped_scores import GroupedScores, GroupedScoresBuilder

_IS_OVERALL = pl.col("overall") & pl.col("class").is_null()
_DAILY_VALUES = {
    "auc": select_field("estimates", "auc", "value"),
    "partial_auc": select_field("estimates", "partial_auc", "value"),
    "fpr_at_high_tpr": select_field("fpr_at_high_tpr", "fpr"),
}
# These column names are stored. In `pooled`: the last day of a segment's own baseline, or null.
OWN_END = "own_baseline_end"
# In `daily`: whether the day is excluded, and whether the stored `pooled` leaves out its rows.
_EXCLUDED, _OMITTED = "excluded", "omitted"


@dataclass(frozen=True)
class BaselineMetrics:
    """A baseline's metrics with flat column names, as they are stored."""

    # A row per series, over all of the baseline's rows.
    pooled: pl.DataFrame
    # A row per series and day. Empty for a baseline table, which has no days.
    daily: pl.DataFrame

    def __post_init__(self) -> None:
        """Add the optional columns, which older baselines lack."""
        if OWN_END not in self.pooled:
            own_end = pl.lit(None, pl.Date).alias(OWN_END)
            object.__setattr__(self, "pooled", self.pooled.with_columns(own_end))
        flags = [pl.lit(False).alias(n) for n in (_EXCLUDED, _OMITTED) if n not in self.daily]
        object.__setattr__(self, "daily", self.daily.with_columns(flags))

    @property
    def is_testable(self) -> bool:
        """Whether the overall series has two rows of each class."""
        return bool(self.pooled.filter("overall")["auc_variance"].is_not_null().any())

    def count_rows(self, count: pl.Expr = ROW_COUNT) -> int:
        return int(self.pooled.filter(_IS_OVERALL).select(count.sum()).item())

    def select_overall_days(self) -> pl.DataFrame:
        """Return the overall series' rows of `daily`, excluded days included."""
        return self.daily.join(self.pooled.filter(_IS_OVERALL), "series_id", "semi")

    def count_rows_between(self, first: date = date.min, last: date = date.max) -> int:
        in_range = self.select_overall_days().filter(pl.col("day").is_between(first, last))
        return int(in_range.select(ROW_COUNT.sum()).item())

    def has_exclusions(self, days: Collection[date]) -> bool:
        """Return whether exactly those of its days that are in `days` are marked as excluded."""
        return self.daily[_EXCLUDED].equals(self.daily["day"].is_in(list(days)))

    def mark_exclusions(self, days: Collection[date]) -> Self:
        is_excluded = pl.col("day").is_in(list(days)).alias(_EXCLUDED)
        return replace(self, daily=self.daily.with_columns(is_excluded))

    def resolve_exclusions(self, options: ModelOptions) -> Self:
        """Return metrics without the excluded days.

        A series that was pooled under other exclusions is pooled again from its daily values.
        Its metrics that have no daily values, such as its curve, stay as they are.
        """
        daily = self.daily.filter(~pl.col(_EXCLUDED))
        outdated = self.daily.filter(pl.col(_EXCLUDED) != pl.col(_OMITTED))
        if outdated.is_empty():
            return replace(self, daily=daily)
        pooled = pool_daily_metrics(daily.join(outdated, "series_id", "semi"), options)
        emptied = outdated.join(daily, "series_id", "anti")
        remaining = self.pooled.filter(
            pl.col("overall") | ~pl.col("series_id").is_in(emptied["series_id"].implode())
        )
        pooled = pooled.select(name for name in pooled.columns if name in remaining)
        return type(self)(remaining.update(pooled, on="series_id").sort("series_id"), daily)

    def drop_segment_baselines(self) -> Self:
        """Return these metrics without the series that have a baseline from their own days."""
        return self.select_series(self.pooled.filter(pl.col(OWN_END).is_null()))

    def add_segment_baselines(self, other: Self) -> Self:
        """Return these metrics with `other`'s own baselines, for the series that lack one."""
        has_test = pl.col("auc_variance").is_not_null() | (
            pl.col("class").is_null() & pl.col("auc").is_not_null() & self._has_classes
        )
        days = self.daily.group_by("series_id").agg(pl.col(_EXCLUDED).all())
        emptied_ids = days.filter(_EXCLUDED)["series_id"].implode()
        is_usable = has_test & ~pl.col("series_id").is_in(emptied_ids)
        own = other.pooled.drop_nulls(OWN_END)
        added = other.select_series(own.join(self.pooled.filter(is_usable), "series_id", "anti"))
        kept = self.select_series(self.pooled.join(added.pooled, "series_id", "anti"))
        return type(self)(
            pl.concat([kept.pooled, added.pooled], how="diagonal_relaxed").sort("series_id"),
            pl.concat([kept.daily, added.daily], how="diagonal_relaxed").sort("day", "series_id"),
        )

    @property
    def _has_classes(self) -> bool:
        return bool(self.pooled["class"].is_not_null().any())

    def select_series(self, pooled: pl.DataFrame) -> Self:
        dropped = self.pooled.join(pooled, "series_id", "anti")
        return type(self)(pooled, self.daily.join(dropped, "series_id", "anti"))

    def fill_missing(self, other: Self) -> Self:
        """Return these metrics with the series and columns that only `other` has."""
        return type(self)(
            _coalesce_frames(self.pooled, other.pooled, ["series_id"]),
            _coalesce_frames(self.daily, other.daily, ["day", "series_id"]),
        )


@dataclass(frozen=True)
class Baseline:
    options: ModelOptions
    # None while the baseline is pending.
    version: int | None
    first_monitored_day: date
    # The days of its range. Empty for a baseline table.
    days: list[date]
    # Nested metrics: a row per series in order of id, and a row per series and day.
    pooled: pl.DataFrame
    daily: pl.DataFrame
    # Its own labels are still arriving.
    provisional: bool = False
    # Baseline days and monitored days alike.
    excluded_days: frozenset[date] = frozenset()
    # The model version whose baseline this is a copy of. Its scores have another scale.
    inherited_from: str | None = None

    @property
    def is_inherited(self) -> bool:
        return self.inherited_from is not None

    @cached_property
    def codec(self) -> MetricColumnCodec:
        return MetricColumnCodec(self.options)

    @cached_property
    def overall_id(self) -> int:
        return compute_series_id(self.options.name, {})

    @cached_property
    def series_ids(self) -> Integers:
        return self.pooled["series_id"].to_numpy()

    @cached_property
    def limits(self) -> AlertLimits:
        return AlertLimits.from_options(self.options)

    @cached_property
    def window_test(self) -> WindowTest:
        return WindowTest(
            self.histories,
            self.pooled["overall"].to_numpy(),
            self.options.alerts,
            lambda name: self.limits.get_values(name, self.series_ids),
            self.is_inherited,
        )

    @cached_property
    def histories(self) -> dict[AlertMetric, MetricHistory]:
        """Each metric's values on the baseline's own days."""
        rows, day_indices = self._index_days()
        day_count = max(len(self.days), int(day_indices.max(initial=0)) + 1)
        series_indices = self.find_indices(rows["series_id"].to_numpy())

        def build_matrix(*path: str) -> Floats:
            matrix = np.full((day_count, len(self.pooled)), np.nan)
            matrix[day_indices, series_indices] = get_floats(rows, *path)
            return matrix

        unit_counts = {
            "n_pos": build_matrix("positive_unit_count"),
            "n_neg": build_matrix("negative_unit_count"),
        }
        return {
            metric: MetricHistory(
                **{name: build_matrix("estimates", metric, name) for name in ESTIMATE_FIELDS},
                **unit_counts,
            )
            for metric in list_alert_metrics(self.options)
        }

    def find_indices(self, series_ids: Integers) -> Integers:
        """Return each series' row in `pooled`, or -1 if the baseline lacks it."""
        indices = np.minimum(self.series_ids.searchsorted(series_ids), len(self.series_ids) - 1)
        return np.where(self.series_ids[indices] == series_ids, indices, -1)

    def align_to(self, metrics: pl.DataFrame) -> pl.DataFrame:
        """Return the baseline row for each row of `metrics`, with `*_daily_variance` columns.

        Up to the end of a segment's own baseline, its rows are null.
        """
        pooled, series_id = self._pooled_with_variances, pl.col("series_id")
        keys = metrics.select(series_id)
        if pooled[OWN_END].is_not_null().any():
            ends = keys.join(
                pooled.select(series_id, OWN_END), "series_id", "left", maintain_order="left"
            )
            is_own_day = (metrics["day"] <= ends[OWN_END]).fill_null(False)
            keys = keys.select(pl.when(~is_own_day).then(series_id))
        return keys.join(pooled, on="series_id", how="left", maintain_order="left")

    def _index_days(self) -> tuple[pl.DataFrame, Integers]:
        """Return the daily rows that the window test is fitted to, and each one's day index."""
        is_own = pl.col(OWN_END).is_not_null()
        own_rows = self.daily.join(self.pooled.filter(is_own), "series_id", "semi")
        # Alternate indices keep these days out of the autocorrelation that all series share, so
        # that a new segment changes no other series' p-values.
        own_rows = own_rows.with_columns(
            index=2 * pl.col("day").rank("dense").over("series_id") - 2
        )
        if self.days:
            rows = self.daily.join(self.pooled.filter(~is_own), "series_id", "semi")
            rows = rows.with_columns(index=(pl.col("day") - self.days[0]).dt.total_days())
        else:
            # A baseline table counts as a single day.
            rows = self.pooled.filter(~is_own).with_columns(index=0)
        rows = pl.concat(
            [rows.select(own_rows.drop("day").columns), own_rows.drop("day")],
            how="vertical_relaxed",
        )
        return rows, rows["index"].cast(pl.Int64).to_numpy()

    @cached_property
    def _pooled_with_variances(self) -> pl.DataFrame:
        """`pooled` with the between-day variances, and the typical days' shares of defects."""
        daily = mark_outlier_days(self.daily.with_columns(rows=ROW_COUNT))
        aggregations = {
            f"{name}_daily_variance": value.fill_nan(None).var()
            for name, value in _DAILY_VALUES.items()
        }
        shares, is_overall = {}, pl.col("series_id") == self.overall_id
        for name, row_count in DEFECT_DENOMINATORS.items():
            # A small segment cannot show an outlier on its own, so the overall one counts for it.
            is_outlier = pl.col(f"{name}_outlier")
            daily = daily.with_columns(is_outlier | (is_outlier & is_overall).any().over("day"))
            defects, total = pl.col(f"n_{name}").filter(~is_outlier), row_count.filter(~is_outlier)
            aggregations[f"{name}_daily_variance"] = (defects / total).fill_nan(None).var()
            aggregations[f"{name}_share"] = (defects.sum() / total.sum()).fill_nan(None)
            pooled_share = (pl.col(f"n_{name}") / row_count).fill_nan(None)
            shares[f"{name}_share"] = pl.coalesce(f"{name}_share", pooled_share)
        variances = daily.group_by("series_id").agg(**aggregations)
        if self.provisional:
            # Its last days lack labels because they are recent, which is not normal variation.
            variances = variances.with_columns(unlabelled_daily_variance=0.0)
        joined = self.pooled.with_columns(rows=ROW_COUNT).join(variances, "series_id", "left")
        return joined.with_columns(cs.ends_with("_daily_variance").fill_null(0), **shares)


def fit_baseline(
    calculator: MetricCalculator,
    chunks: Iterable[GroupedScores],
    days: list[date],
    excluded_days: Collection[date] = (),
) -> BaselineMetrics:
    """Compute the metrics of `chunks`, which hold whole `days`, or one table if there are none.

    `excluded_days` get their daily metrics, but are not pooled.
    """
    daily = [calculator.empty_metrics.select(DAILY_COLUMNS)]
    if days:
        builder = GroupedScoresBuilder()
        for groups in chunks:
            if len(days) > 1:
                daily.append(calculator.compute_daily_estimates(groups))
            groups = calculator.partition_groups(groups)
            builder.add(
                groups.filter_groups(
                    ~groups.score_groups["day"].is_in(list(excluded_days)).fill_null(False)
                )
            )
            # Frees the chunk before the next one is read.
            del groups
        groups = builder.build()
    else:
        (groups,) = chunks
    pooled = calculator.compute_baseline_metrics(groups).sort("series_id")
    if len(days) == 1:
        daily.append(pooled.with_columns(day=days[0]).select(DAILY_COLUMNS))
    flatten, is_excluded = calculator.codec.flatten_frame, pl.col("day").is_in(list(excluded_days))
    daily_metrics = flatten(pl.concat(daily).sort("day", "series_id"))
    return BaselineMetrics(
        flatten(pooled.drop("day")),
        daily_metrics.with_columns(is_excluded.alias(name) for name in (_EXCLUDED, _OMITTED)),
    )


def build_baseline(
    calculator: MetricCalculator,
    metrics: BaselineMetrics,
    days: list[date],
    first_monitored_day: date,
    version: int | None = 1,
    provisional: bool = False,
    excluded_days: Collection[date] = (),
) -> Baseline:
    """Return the part of `metrics` that applies under the calculator's options."""
    options, codec, empty = calculator.options, calculator.codec, calculator.empty_metrics
    # Absent columns become null, which for these would disable the window test without an error.
    required = {codec.get_flat_name("estimates", "auc", name) for name in ESTIMATE_FIELDS}
    if missing := required - set(metrics.daily.columns):
        raise ValueError(f"The baseline's metrics lack the columns {sorted(missing)}.")
    pooled_schema = empty.drop("day", "curve", "reliability", "challenger_curves").schema
    pooled_schema[OWN_END] = pl.Date()
    metrics = metrics.resolve_exclusions(options)
    configured = metrics.pooled.filter(pl.col("dimension").is_in(options.dimension_keys))
    return Baseline(
        options,
        version,
        first_monitored_day,
        days,
        codec.nest_frame(configured, pooled_schema),
        codec.nest_frame(metrics.daily, empty.select(DAILY_COLUMNS).schema),
        provisional,
        frozenset(excluded_days),
    )


def build_pending_baseline(
    calculator: MetricCalculator, excluded_days: Collection[date] = ()
) -> Baseline:
    """Return a baseline that has no series and monitors no day."""
    empty, flatten = calculator.empty_metrics, calculator.codec.flatten_frame
    metrics = BaselineMetrics(flatten(empty), flatten(empty.select(DAILY_COLUMNS)))
    return build_baseline(
        calculator, metrics, [], date.max, version=None, excluded_days=excluded_days
    )


def _coalesce_frames(first: pl.DataFrame, second: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    joined = first.join(second, keys, "full", coalesce=True, suffix="\0")
    shared = [name for name in first.columns if name in second.columns and name not in keys]
    merged = joined.with_columns(pl.coalesce(name, f"{name}\0") for name in shared)
    return merged.drop(f"{name}\0" for name in shared).sort(keys)
