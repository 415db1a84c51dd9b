"""Estimates the final AUC of every series of a model, from frames of label counts.

A counts frame has COUNT_COLUMNS for each `day`, `series_id` and `bin` that holds rows.
`day` is null for a table without days.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import polars as pl

from monitor.segments import Series, compute_series_id
from monitor.stats.arrays import Floats
from monitor.stats.balanced_bins import BIN_COUNT
from monitor.stats.estimation.counts import LabelArrival, LabelCounts
from monitor.stats.estimation.estimator import estimate_final_auc
from monitor.stats.estimation.prior import fit_prior, smooth_shares

# By overall series and day: the shares of `LabelArrival`, where they are known.
LabelledShares = dict[tuple[int, date | None], Floats]

COUNT_COLUMNS = (
    "rows", "positives", "negatives", "row_weight", "positive_weight", "negative_weight",
)  # fmt: skip
ESTIMATE_COLUMNS = ("estimated_auc", "estimated_auc_ci_low", "estimated_auc_ci_high")

_KEYS = ("day", "series_id")
_SCHEMA = {"day": pl.Date, "series_id": pl.Int64, **dict.fromkeys(ESTIMATE_COLUMNS, pl.Float64)}
# Bounds the memory of the dense arrays, at 3 kB per histogram.
_MAX_BATCH_HISTOGRAMS = 30_000
# Once this share of the positives is due, negative labels are final.
FINAL_POSITIVE_SHARE = 0.995
# The assumed correlation between the errors of two classes, in their macro average.
_CLASS_CORRELATION = 0.5


@dataclass(frozen=True)
class EstimateInputs:
    series: Mapping[int, Series]
    # The counts of complete days, and of the days to estimate.
    history: pl.DataFrame
    current: pl.DataFrame
    # `day`, `series_id` and `auc`, where the AUC of the labelled rows of `current` is known.
    labelled_aucs: pl.DataFrame
    # The days on which negative labels may still turn positive.
    provisional_days: Collection[date | None] = ()
    labelled_shares: LabelledShares = field(default_factory=dict)


def estimate_series(
    inputs: EstimateInputs, check_cancelled: Callable[[], None] = lambda: None
) -> pl.DataFrame:
    """Return `day`, `series_id` and ESTIMATE_COLUMNS for the histograms of `inputs.current`.

    A class without two positives and two negatives in the history has no rows.
    """
    members: dict[str | None, list[Series]] = {}
    for series_id in inputs.current["series_id"].unique().sort():
        series = inputs.series[series_id]
        members.setdefault(series.class_name, []).append(series)
    frames = [
        frame
        for class_series in members.values()
        for frame in _estimate_class(inputs, class_series, check_cancelled)
    ]
    estimates = pl.concat([pl.DataFrame(schema=_SCHEMA), *frames]).unique(_KEYS, keep="first")
    if members.keys() - {None}:
        estimates = pl.concat([estimates, _average_classes(estimates, inputs, len(members))])
    return estimates.sort(_KEYS)


def compute_labelled_share(arrived: pl.DataFrame, final: pl.DataFrame) -> Floats:
    """Return a value of `LabelledShares`. Both frames have `bin`, `positives` and `negatives`."""
    arrived_counts, final_counts = (
        np.array([np.bincount(frame["bin"], frame[name], BIN_COUNT) for name in COUNT_COLUMNS[1:3]])
        for frame in (arrived, final)
    )
    return smooth_shares(arrived_counts, final_counts)


def _estimate_class(
    inputs: EstimateInputs, class_series: list[Series], check_cancelled: Callable[[], None]
) -> Iterator[pl.DataFrame]:
    """Yield the estimates of batches of segments, each with those of overall."""
    (overall_id,) = (series.id for series in class_series if not series.segment)
    totals = inputs.history.filter(series_id=overall_id).select("positives", "negatives").sum()
    if min(totals.row(0)) < 2:
        return
    days = inputs.current["day"].unique().sort()
    unknown_share = np.full((2, BIN_COUNT), np.nan)
    shares = np.array(
        [inputs.labelled_shares.get((overall_id, day), unknown_share) for day in days]
    )
    is_final = shares[:, 0].mean(1) > FINAL_POSITIVE_SHARE
    is_provisional = np.array([day in inputs.provisional_days for day in days]) & ~is_final
    arrival = LabelArrival(is_provisional, shares)
    segment_ids = [series.id for series in class_series if series.segment]
    batch_size = max(1, _MAX_BATCH_HISTOGRAMS // (len(days) + inputs.history["day"].n_unique()))
    for start in range(0, max(1, len(segment_ids)), batch_size):
        in_batch = pl.col("series_id").is_in([overall_id, *segment_ids[start : start + batch_size]])
        (_, history), (keys, current) = (
            _build_histograms(counts.filter(in_batch), overall_id, inputs.labelled_aucs)
            for counts in (inputs.history, inputs.current)
        )
        values = estimate_final_auc(fit_prior(history), current, arrival, check_cancelled)
        estimates = pl.from_numpy(values, list(ESTIMATE_COLUMNS), orient="row")
        yield keys.hstack(estimates.fill_nan(None))


def _build_histograms(
    counts: pl.DataFrame, overall_id: int, labelled_aucs: pl.DataFrame
) -> tuple[pl.DataFrame, LabelCounts]:
    """Return the days and series of `counts`, and a dense histogram for each."""
    keys = counts.select(_KEYS).unique().sort(_KEYS)
    counts = counts.join(keys.with_row_index(), _KEYS, nulls_equal=True)
    indices = counts["index"].cast(pl.Int64).to_numpy() * BIN_COUNT + counts["bin"].to_numpy()
    rows, positives, negatives, row_weights, positive_weights, negative_weights = (
        np.bincount(indices, counts[name].to_numpy(), len(keys) * BIN_COUNT).reshape(-1, BIN_COUNT)
        for name in COUNT_COLUMNS
    )
    aucs = keys.join(labelled_aucs, _KEYS, "left", nulls_equal=True, maintain_order="left")["auc"]
    series_ids = keys["series_id"].to_numpy()
    return keys, LabelCounts(
        keys["day"].cast(pl.Int64).fill_null(np.iinfo(np.int32).min).to_numpy(),
        series_ids,
        series_ids == overall_id,
        rows,
        positives,
        negatives,
        row_weights,
        positive_weights,
        negative_weights,
        aucs.cast(pl.Float64).to_numpy(),
    )


def _average_classes(
    estimates: pl.DataFrame, inputs: EstimateInputs, class_count: int
) -> pl.DataFrame:
    """Return the macro average of each day and segment that has an estimate for every class."""
    average_ids = {
        series.id: compute_series_id(series.model, series.segment)
        for series in inputs.series.values()
    }
    estimate, low, high = map(pl.col, ESTIMATE_COLUMNS)
    # The two scores of a binary model are mirror images.
    correlation = 1.0 if class_count == 2 else _CLASS_CORRELATION

    def combine_margins(margin: pl.Expr) -> pl.Expr:
        squares = correlation * margin.sum() ** 2 + (1 - correlation) * (margin**2).sum()
        return squares.sqrt() / class_count

    average = pl.when(estimate.count() == class_count).then(estimate.mean())
    return estimates.group_by(
        "day", pl.col("series_id").replace_strict(average_ids, return_dtype=pl.Int64)
    ).agg(
        estimated_auc=average,
        estimated_auc_ci_low=average - combine_margins(estimate - low),
        estimated_auc_ci_high=average + combine_margins(high - estimate),
    )
