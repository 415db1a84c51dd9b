"""Estimates the AUC of predictions whose labels are missing or incomplete."""

from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Unpack

import polars as pl

from monitor.api.label_counts import count_labels, estimate_labelled_shares, read_label_days
from monitor.api.options import LibraryOptions, Options, check_now, parse_options
from monitor.api.predictions import group_predictions
from monitor.api.results import build_estimate_frame
from monitor.api.tables import Table, inspect_table
from monitor.config.calendar import get_last_due_day, get_last_ended_day
from monitor.detection.calculator import MetricCalculator, build_metric_options
from monitor.detection.columns import select_field
from monitor.detection.early.estimates import (
    FINAL_POSITIVE_SHARE,
    EstimateInputs,
    LabelledShares,
    estimate_series,
)
from monitor.detection.early.label_histograms import RETAINED_DAY_COUNT
from monitor.stats.arrays import Floats
from monitor.stats.balanced_bins import compute_balanced_edges
from monitor.stats.compute import compute_metrics
from monitor.stats.curves import RocCurve
from monitor.stats.grouped_scores import UNLABELLED, GroupedScores

# If the latest day's share of null labels exceeds the baseline's by more, labels start as null.
_MAX_UNLABELLED_EXCESS = 0.05


def estimate_auc(
    data: Table,
    baseline: Table,
    *,
    by_day: bool = True,
    label_time: str | None = None,
    now: datetime | None = None,
    **options: Unpack[Options],
) -> pl.DataFrame:
    """Estimate the AUC that `data` will have once all of its labels are in.

    Args:
        data: A row per prediction. A label is null until it is known, and the column may be absent.
        baseline: Earlier predictions with complete labels. With a `time` column, the interval
            reflects how much its days differ.
        by_day: Whether to estimate each day separately, if `data` has a `time` column.
        label_time: The column of `baseline` with the time at which each label became known.
            It corrects for labels that arrive in an order that depends on the score.
        now: The time at which the labels were read, with a time zone. The default is the current
            time. Until `labels["delay"]` has passed, a day's negative labels may turn positive.
        options: See `Options`.

    Returns:
        A row per day and segment, overall first, with `estimated_auc`, its 95% interval and the
        row counts. `day` is null if `data` is estimated as a whole.
    """
    model = parse_options(options)
    check_now(now)
    data, data_columns = inspect_table(data, "data")
    baseline, baseline_columns = inspect_table(baseline, "baseline")
    time = model.columns.time
    # A `time` that neither table has is a misspelling, which `group_predictions` reports.
    is_time_required = "time" in options and time not in data_columns
    baseline_groups = group_predictions(
        baseline, "baseline", model, by_day=time in baseline_columns or is_time_required
    )
    by_day, has_labels = by_day and time in data_columns, model.columns.label in data_columns
    groups = group_predictions(data, "data", model, by_day=by_day, has_labels=has_labels)

    calculator = MetricCalculator(model)
    edges = _compute_edges(baseline_groups, model)
    metrics = calculator.compute_daily_estimates(GroupedScores.from_frame(groups))
    metrics = metrics.with_columns(auc=select_field("estimates", "auc", "value"))
    counts, history = (count_labels(part, edges, model) for part in (groups, baseline_groups))
    shares: LabelledShares = {}
    if label_time:
        ages = _compute_ages(
            groups, data if label_time in data_columns else None, label_time, model, now
        )
        shares = estimate_labelled_shares(baseline, label_time, ages, edges, model)
    provisional_days = []
    if _can_negatives_flip(groups, baseline_groups, model):
        provisional_days = _find_provisional_days(groups, shares, model, now)
    complete_days = _find_complete_days(groups, baseline_groups, provisional_days)
    inputs = EstimateInputs(
        calculator.series,
        pl.concat([history, counts.filter(pl.col("day").is_in(complete_days))]),
        counts,
        metrics.select("day", "series_id", "auc"),
        provisional_days,
        shares,
    )
    results = metrics.join(estimate_series(inputs), ["day", "series_id"], "left", nulls_equal=True)
    return build_estimate_frame(results, calculator.series)


def _compute_edges(baseline_groups: pl.DataFrame, options: LibraryOptions) -> list[Floats]:
    """Return each class's bin edges. Raises ValueError without two rows of each class."""
    curve_options = replace(build_metric_options(options), dimensions=((),), challengers=())
    groups = GroupedScores.from_frame(baseline_groups.with_columns(day=pl.lit(None, pl.Date)))
    metrics = compute_metrics(groups, curve_options)
    edges = []
    for class_name in options.columns.classes or [None]:
        row = metrics.filter(pl.col("class").eq_missing(class_name)).row(0, named=True)
        if row["auc_variance"] is None:
            members = "positive" if class_name is None else f"of the class {class_name!r}"
            raise ValueError(
                f"baseline needs two rows of each class, and has {row['n_pos'] + row['n_neg']:,} "
                f"labelled rows, of which {row['n_pos']:,} are {members}."
            )
        edges.append(compute_balanced_edges(RocCurve.from_bytes(row["curve"])))
    return edges


def _compute_ages(
    groups: pl.DataFrame,
    data: Table | None,
    label_time: str,
    options: LibraryOptions,
    now: datetime | None,
) -> dict[date, int]:
    """Return each day's age at `now`, or else on the latest day or label time in `data`."""
    if groups["day"].has_nulls():
        time = options.columns.time
        raise ValueError(f"label_time={label_time!r} needs by_day=True, and {time=} in data.")
    days = groups["day"].unique().to_list()
    last_day = get_last_ended_day(options, now) if now else max(days)
    if data is not None and not now:
        label_days = read_label_days(data, "data", label_time, options).drop_nulls()
        last_day = max([last_day, *label_days.top_k(1)])
    return {day: (last_day - day).days for day in days}


def _can_negatives_flip(
    groups: pl.DataFrame, baseline_groups: pl.DataFrame, options: LibraryOptions
) -> bool:
    """Return whether the latest day is as fully labelled as the baseline: labels start as 0."""
    day, rows = pl.col("day"), pl.col("rows")
    latest_share, baseline_share = (
        part.select(rows.filter(pl.col("outcome") == UNLABELLED).sum() / rows.sum()).item()
        for part in (groups.filter(day.eq_missing(day.max())), baseline_groups)
    )
    return not options.columns.classes and latest_share <= baseline_share + _MAX_UNLABELLED_EXCESS


def _find_provisional_days(
    groups: pl.DataFrame, shares: LabelledShares, options: LibraryOptions, now: datetime | None
) -> list[date | None]:
    """Return the days inside `labels.delay`, or without one, those with positives still due."""
    if not options.labels.delay:
        return [
            day for (_, day), share in shares.items() if share[0].mean() <= FINAL_POSITIVE_SHARE
        ]
    last_due_day = get_last_due_day(options, now or datetime.now(UTC))
    return [day for day in groups["day"].unique() if day is None or day > last_due_day]


def _find_complete_days(
    groups: pl.DataFrame, baseline_groups: pl.DataFrame, provisional_days: list[date | None]
) -> list[date]:
    """Return the latest days of `groups` that have all of their labels, without the baseline's."""
    days = groups.group_by("day").agg(has_unlabelled=(pl.col("outcome") == UNLABELLED).any())
    complete_days = set(days.filter(~pl.col("has_unlabelled"))["day"].drop_nulls())
    complete_days -= {*provisional_days, *baseline_groups["day"].unique()}
    return sorted(complete_days)[-RETAINED_DAY_COUNT:]
