"""Pools the downsampled ROC curves of several days, with bounds on the error of doing so.

The rows between two points of a curve are a bin, whose scores lie between the two thresholds. The
estimate puts them at the midpoint. The bounds put the positives at one end and the negatives at
the other, so they hold for any scores.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.stats.arrays import Floats
from monitor.stats.catalog import MetricOptions
from monitor.stats.compute import compute_metrics
from monitor.stats.curves import MAX_SCORES, SAMPLED_FPRS, SAMPLED_TPRS, RocCurve
from monitor.stats.grouped_scores import (
    MAX_SCORE,
    GroupedScores,
    get_score_column,
    get_segment_column,
)

_POOL_COLUMN = get_segment_column(0)


@dataclass(frozen=True)
class _Bins:
    """The bins of one curve: the most and the least positive score of each, and its weights."""

    best_scores: Floats
    worst_scores: Floats
    positive_weights: Floats
    negative_weights: Floats

    @property
    def midpoints(self) -> Floats:
        is_exact = self.best_scores == self.worst_scores
        is_unbounded = abs(self.best_scores) == MAX_SCORE
        midpoints = self.best_scores / 2 + self.worst_scores / 2
        return np.where(is_exact | is_unbounded, self.worst_scores, midpoints)


def pool_curves(curves: pl.DataFrame, options: MetricOptions) -> pl.DataFrame:
    """Return binary metrics per `series_id` of `curves`, which has `curve`, `n_pos` and `n_neg`.

    The true values lie within `auc_min` to `auc_max`, and `ks_min` to `ks_max`. `rounding_below`
    and `rounding_above` widen the first range if the scores were rounded. Variances take each unit
    of weight for an independent row.
    """
    row_counts = curves["n_pos"] + curves["n_neg"]
    bins = [
        _split_into_bins(RocCurve.from_bytes(data), row_count, options.sign)
        for data, row_count in zip(curves["curve"], row_counts, strict=True)
    ]
    best = [item.best_scores for item in bins]
    worst = [item.worst_scores for item in bins]
    midpoints = [item.midpoints for item in bins]
    options = MetricOptions(
        dimensions=((0,),),
        higher_is_positive=options.higher_is_positive,
        fprs=options.fprs,
        partial_auc_fpr=options.partial_auc_fpr,
    )

    def compute_scenario(scores: list[Floats], options: MetricOptions) -> pl.DataFrame:
        metrics = compute_metrics(_build_groups(curves["series_id"], bins, scores), options)
        return metrics.with_columns(series_id=pl.col(_POOL_COLUMN).cast(pl.Int64)).sort("series_id")

    estimate = compute_scenario(midpoints + midpoints, options)
    options = replace(options, with_curve_and_calibration=False)
    lowest = compute_scenario(worst + best, options)
    highest = compute_scenario(best + worst, options)
    min_above_diagonal = lowest["youden"].struct["tpr"] - lowest["youden"].struct["fpr"]
    return estimate.with_columns(
        auc_min=lowest["auc"],
        auc_max=highest["auc"],
        ks_min=pl.max_horizontal(min_above_diagonal, highest["below_diagonal"]),
        ks_max=pl.max_horizontal(lowest["ks"], highest["ks"]),
        rounding_below=lowest["tied_share"] / 2,
        rounding_above=highest["tied_share"] / 2,
    )


def _split_into_bins(curve: RocCurve, row_count: int, sign: float) -> _Bins:
    worst_scores = curve.thresholds[1:]
    # A bin ends just short of the previous point's threshold, which at first is infinite.
    best_scores = np.nextafter(curve.thresholds[:-1], sign * np.inf)
    if row_count <= MAX_SCORES:
        best_scores = worst_scores
    else:
        best_scores = np.where(_find_single_score_bins(curve), worst_scores, best_scores)
    return _Bins(best_scores, worst_scores, np.diff(curve.tp), np.diff(curve.fp))


def _find_single_score_bins(curve: RocCurve) -> NDArray[np.bool_]:
    """Return the bins that are certain to hold one score, by the rules of downsampling."""

    def find_bins(cumulative_weights: Floats, shares: Floats) -> NDArray[np.intp]:
        return np.asarray(
            cumulative_weights[1:].searchsorted(cumulative_weights[-1] * shares, "right")
        )

    # The observed score before each sampled TPR's is retained too.
    is_single = np.zeros(len(curve.tp) - 1, bool)
    is_single[find_bins(curve.tp, SAMPLED_TPRS)] = True
    is_sampled = is_single | np.append(is_single[1:], False)
    is_sampled[find_bins(curve.fp, SAMPLED_FPRS)] = True
    # Each class's last score. Rows of zero weight may put it after the class's last weight.
    is_sampled[min(weights[1:].searchsorted(weights[-1]) for weights in (curve.tp, curve.fp)) :] = 1
    # A point that downsampling would not have chosen shows that the curve has every score.
    return is_single | ~is_sampled.all()


def _build_groups(series_ids: pl.Series, bins: list[_Bins], scores: list[Floats]) -> GroupedScores:
    """`scores` has an array for each curve's positives, and then one for each curve's negatives."""
    weights = [item.positive_weights for item in bins] + [item.negative_weights for item in bins]
    score_groups = pl.DataFrame(
        {
            _POOL_COLUMN: pl.concat([series_ids, series_ids]).cast(pl.String),
            "outcome": np.repeat(np.array([1, 0], np.int16), len(bins)),
            "item_count": [np.count_nonzero(values) for values in weights],
        }
    ).with_columns(day=pl.lit(None, pl.Date), rows="item_count")
    counts = np.concatenate(weights)
    columns = {get_score_column(0): np.concatenate(scores), "count": counts}
    return GroupedScores(score_groups, {name: data[counts != 0] for name, data in columns.items()})
