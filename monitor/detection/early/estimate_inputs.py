"""Turns a model's stored label histograms into the inputs of its AUC estimates."""

from collections.abc import Mapping
from datetime import date

import numpy as np
import polars as pl

from monitor.detection.baseline import Baseline
from monitor.detection.early.estimates import (
    COUNT_COLUMNS,
    EstimateInputs,
    LabelledShares,
    compute_labelled_share,
)
from monitor.detection.early.label_histograms import LabelHistograms
from monitor.segments import Series
from monitor.stats.balanced_bins import BIN_COUNT, assign_score_bins
from monitor.stats.curves import RocCurve

_CLASS_COLUMNS = ("positives", "negatives")
# The latest complete days are fitted too, so that a drop in them carries over.
_LEADING_DAY_COUNT = 7
# With fewer complete days, the curves of a baseline that has no histograms are used as well.
_MIN_HISTORY_DAYS = 28


def needs_baseline_curves(
    histograms: LabelHistograms, baseline: Baseline, last_due_day: date
) -> bool:
    """Return whether `baseline` has no histograms, and few complete days replace it."""
    # Rows that never get a label keep a baseline provisional after its labels are due.
    is_due = all(day <= last_due_day for day in baseline.days)
    if not baseline.version or (baseline.provisional and not is_due):
        return False
    days = _select_history_days(histograms, baseline).join(histograms.counts, "day", "semi")
    return len(days) < _MIN_HISTORY_DAYS and not days["is_baseline"].any()


def build_estimate_inputs(
    histograms: LabelHistograms,
    baseline: Baseline,
    series: Mapping[int, Series],
    baseline_curves: Mapping[int, RocCurve],
    results: pl.DataFrame,
) -> EstimateInputs:
    """`results` has the stored `day`, `series_id`, `positives`, `negatives` and `auc`."""
    counts = histograms.counts.filter(pl.col("series_id").is_in(list(series)))
    counts = counts.cast(dict.fromkeys(COUNT_COLUMNS, pl.Float64))
    history_days = _select_history_days(histograms, baseline)
    history = counts.join(history_days, "day", "semi")
    incomplete_days = histograms.days.filter(~pl.col("is_complete"))
    leading_days = history_days.filter(~pl.col("is_baseline")).top_k(_LEADING_DAY_COUNT, by="day")
    current = counts.join(pl.concat([leading_days, incomplete_days]), "day", "semi")

    # A stored result may predate the latest labels.
    totals = current.group_by("day", "series_id").agg(pl.sum(*_CLASS_COLUMNS).cast(pl.Int64))
    shares = _compute_labelled_shares(histograms, history, incomplete_days)
    can_flip = histograms.negatives_can_flip and not baseline.options.columns.classes
    curve_counts = [
        _count_curve_labels(curve, series[series_id], histograms, baseline)
        for series_id, curve in baseline_curves.items()
        # Matching by rank would move each segment's scores against the others'.
        if not (baseline.is_inherited and series[series_id].segment)
    ]
    return EstimateInputs(
        series,
        pl.concat([history, *curve_counts], how="diagonal_relaxed"),
        current,
        results.join(totals, totals.columns, "semi"),
        set(incomplete_days["day"]) if can_flip else (),
        shares,
    )


def _select_history_days(histograms: LabelHistograms, baseline: Baseline) -> pl.DataFrame:
    return histograms.days.filter("is_complete", ~pl.col("day").is_in(list(baseline.excluded_days)))


def _compute_labelled_shares(
    histograms: LabelHistograms, history: pl.DataFrame, incomplete_days: pl.DataFrame
) -> LabelledShares:
    """Return the share of its labels that a complete day had at each incomplete day's age."""
    observed = (
        histograms.vintages.select("day", "age").unique().join(incomplete_days, "age", "semi")
    )
    final = history.join(histograms.arrivals, "series_id", "semi").join(observed, "day")
    keys = ["day", "series_id", "age", "bin"]
    sums = (
        final.join(histograms.arrivals, keys, "left", suffix="_arrived")
        .group_by("series_id", "age", "bin")
        .agg(pl.sum(*_CLASS_COLUMNS), pl.col("^.*_arrived$").sum())
    )
    days_by_age = incomplete_days.partition_by("age", as_dict=True)
    shares: LabelledShares = {}
    for (series_id, age), frame in sums.partition_by("series_id", "age", as_dict=True).items():
        arrived = frame.select("bin", positives="positives_arrived", negatives="negatives_arrived")
        share = compute_labelled_share(arrived, frame)
        shares |= {(series_id, day): share for day in days_by_age[age,]["day"]}
    return shares


def _count_curve_labels(
    curve: RocCurve, series: Series, histograms: LabelHistograms, baseline: Baseline
) -> pl.DataFrame:
    """Return the counts frame that a baseline's stored `curve` implies, without a day."""
    options = baseline.options
    class_index = [*options.columns.classes, None].index(series.class_name)
    edges, thresholds = np.array(histograms.edges[class_index]), curve.thresholds[1:]
    if baseline.is_inherited:
        # Another version's scores have another scale, so rows are matched by their rank.
        counts = histograms.counts.filter(series_id=series.id)
        ranks = np.bincount(counts["bin"], counts["row_weight"], BIN_COUNT)[::-1].cumsum()
        curve_ranks = (curve.tp + curve.fp) * ranks[-1] / (curve.tp[-1] + curve.fp[-1])
        weights = [
            np.diff(np.interp(ranks, curve_ranks, sums), prepend=0)[::-1]
            for sums in (curve.tp, curve.fp)
        ]
    elif len(thresholds) <= BIN_COUNT:
        bins = assign_score_bins(thresholds, edges, options.higher_is_positive)
        weights = [np.bincount(bins, np.diff(sums), BIN_COUNT) for sums in (curve.tp, curve.fp)]
    else:
        # The curve may be downsampled, so the rows between two of its points are spread evenly.
        sign = -1 if options.higher_is_positive else 1
        weights = [
            np.diff(
                np.interp(np.sort(sign * edges), sign * thresholds, sums[1:], left=0),
                prepend=0,
                append=sums[-1],
            )[::-1]
            for sums in (curve.tp, curve.fp)
        ]
    row_counts = baseline.pooled.filter(series_id=series.id).select("n_pos", "n_neg").row(0)
    positives, negatives = (
        sums * count / sums.sum() for sums, count in zip(weights, row_counts, strict=True)
    )
    values = (positives + negatives, positives, negatives, weights[0] + weights[1], *weights)
    columns = dict(zip(COUNT_COLUMNS, values, strict=True))
    return pl.DataFrame({"series_id": series.id, "bin": np.arange(BIN_COUNT), **columns})
