"""Curve diagnostics: what the shape of a ROC curve suggests, and what to check first.

Each criterion allows for sampling error and for the baseline's between-day variance.
"""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from itertools import combinations

import numpy as np
import polars as pl
import scipy

from monitor.detection.columns import get_floats
from monitor.stats.arrays import Floats, Integers, Mask
from monitor.stats.binary_metrics import GRID_FPRS
from monitor.stats.catalog import format_fpr
from monitor.stats.delong import Z95

# Returns the column of a metrics frame at a path, such as ("estimates", "auc", "value").
_ColumnGetter = Callable[..., Floats]

MAX_ROUNDING_ERROR = 0.005
# One healthy day in 2,000, and the normal quantile for that rate.
_FALSE_POSITIVE_RATE, _Z = 5e-4, 3.3
_MIN_CLASS_COUNT = 10
_MAX_COLLAPSED_SCORE_COUNT = 10
_MIN_LOSS, _MIN_CONCAVITY = 0.02, 0.03
_FPRS = np.array([0, *GRID_FPRS, 1])
_LEFT, _MIDDLE, _RIGHT = np.array(list(combinations(range(len(_FPRS)), 3))).T


class CurveDiagnostic(StrEnum):
    """In order of priority. Results list them under `readings`."""

    INVERTED = "inverted"
    COLLAPSED = "collapsed"
    CHANCE = "no_better_than_chance"
    PERFECT = "suspiciously_perfect"
    BELOW_DIAGONAL = "below_diagonal"
    BELOW_HULL = "below_convex_hull"
    LOW_FPR_LOSS = "loss_at_low_fpr"
    HIGH_TPR_LOSS = "loss_at_high_tpr"
    SEGMENTS_DIFFER = "segments_differ"
    COARSE_ROUNDING = "coarse_rounding"

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]


# Each diagnostic's bit in the stored `diagnostic_flags` column. A bit is never reassigned.
_STORED_BITS = {
    CurveDiagnostic.INVERTED: 0,
    CurveDiagnostic.COLLAPSED: 1,
    CurveDiagnostic.CHANCE: 2,
    CurveDiagnostic.PERFECT: 3,
    CurveDiagnostic.BELOW_DIAGONAL: 4,
    CurveDiagnostic.BELOW_HULL: 5,
    CurveDiagnostic.LOW_FPR_LOSS: 6,
    CurveDiagnostic.HIGH_TPR_LOSS: 7,
    CurveDiagnostic.SEGMENTS_DIFFER: 8,
    CurveDiagnostic.COARSE_ROUNDING: 9,
}

_DESCRIPTIONS = {
    CurveDiagnostic.INVERTED: (
        "The curve is inverted: negatives score above positives. Check whether the label's "
        "coding or the score's direction has flipped."
    ),
    CurveDiagnostic.COLLAPSED: (
        "The scores have collapsed to a few distinct values. Check for a fallback score, "
        "rounding in the log, or features that arrive empty."
    ),
    CurveDiagnostic.CHANCE: (
        "That day's scores cannot be distinguished from chance. Check that predictions are "
        "joined to the right labels, and that features are arriving."
    ),
    CurveDiagnostic.PERFECT: (
        "The separation is suspiciously perfect. Check whether the label leaks into a feature, "
        "or is derived from the score."
    ),
    CurveDiagnostic.BELOW_DIAGONAL: (
        "Part of the curve lies below the diagonal. Check for a group of rows whose scores are "
        "reversed or stuck at one end."
    ),
    CurveDiagnostic.BELOW_HULL: (
        "Part of the curve lies below its convex hull, so some lower scores hold more positives "
        "than higher ones. Check for a default score, or two score scales in one log."
    ),
    CurveDiagnostic.LOW_FPR_LOSS: (
        "The loss shows at low FPR: fewer positives reach the top scores. Check the "
        "highest-scoring negatives for a new pattern or wrong labels."
    ),
    CurveDiagnostic.HIGH_TPR_LOSS: (
        "The loss shows at high TPR: more positives sit among the low scores. Check the "
        "lowest-scoring positives for a new kind of case or missing features."
    ),
    CurveDiagnostic.SEGMENTS_DIFFER: (
        "The segments have moved apart by much more than sampling explains. Check the worst "
        "segments for a change of their own."
    ),
    CurveDiagnostic.COARSE_ROUNDING: (
        "Rounding makes so many ties that the AUC may be off by more than 0.005. Raise "
        "source.round_scores."
    ),
}


def decode_diagnostics(flags: int) -> list[CurveDiagnostic]:
    """Return the diagnostics that are set in `flags`, in order of priority."""
    return [diagnostic for diagnostic in CurveDiagnostic if flags >> _STORED_BITS[diagnostic] & 1]


def compute_diagnostic_flags(days: pl.DataFrame, baselines: pl.DataFrame) -> Integers:
    """Return a bit set of diagnostics per row of `days`. `baselines` has the matching rows."""
    day, baseline = partial(get_floats, days), partial(get_floats, baselines)
    m = day("estimates", "auc", "effective_positive_count")
    n = day("estimates", "auc", "effective_negative_count")
    minority_count = np.minimum(m, n)
    has_enough_rows = minority_count >= _MIN_CLASS_COUNT
    with np.errstate(all="ignore"):
        null_variance = (m + n + 1) / (12 * m * n)
        inverted = day("auc") + _Z * np.sqrt(null_variance) < 0.5
        whole_curve = {
            CurveDiagnostic.INVERTED: inverted,
            CurveDiagnostic.COLLAPSED: _detect_collapsed_scores(day, baseline, minority_count),
            CurveDiagnostic.CHANCE: _detect_chance_level(day, baseline, null_variance) & ~inverted,
            CurveDiagnostic.PERFECT: _detect_perfect_separation(day, baseline, minority_count),
        }
        # The critical value of the one-sided Kolmogorov-Smirnov test.
        ks_limit = np.sqrt(-np.log(_FALSE_POSITIVE_RATE) * (m + n) / (2 * m * n))
        below_diagonal = day("below_diagonal") > np.maximum(ks_limit, _MIN_CONCAVITY)
        below_hull = _detect_concavity(day, m, n, has_enough_rows) & ~below_diagonal
        local = {
            CurveDiagnostic.BELOW_DIAGONAL: below_diagonal,
            CurveDiagnostic.BELOW_HULL: below_hull,
            CurveDiagnostic.LOW_FPR_LOSS: _detect_low_fpr_loss(day, baseline),
            CurveDiagnostic.HIGH_TPR_LOSS: _detect_high_tpr_loss(day, baseline),
        }
        explained = np.any(list(whole_curve.values()), axis=0)
        masks = {
            **whole_curve,
            **{diagnostic: mask & ~explained for diagnostic, mask in local.items()},
            CurveDiagnostic.SEGMENTS_DIFFER: _detect_segment_heterogeneity(
                days, day, baseline, has_enough_rows
            ),
            CurveDiagnostic.COARSE_ROUNDING: day("auc_error_bound") > MAX_ROUNDING_ERROR,
        }
    bits = [
        (masks[diagnostic] & has_enough_rows) << bit for diagnostic, bit in _STORED_BITS.items()
    ]
    return np.asarray(np.sum(bits, axis=0, dtype=np.int64))


def _detect_collapsed_scores(
    day: _ColumnGetter, baseline: _ColumnGetter, minority_count: Floats
) -> Mask:
    ties, baseline_ties = day("tied_share"), np.nan_to_num(baseline("tied_share"))
    few_scores = (
        (day("distinct_scores") <= _MAX_COLLAPSED_SCORE_COUNT)
        & (ties > 3 * baseline_ties)
        & (day("unit_count") >= 50)
    )
    error = np.sqrt(baseline_ties * (1 - baseline_ties) / minority_count)
    return np.asarray(few_scores | (ties - baseline_ties > 0.2 + _Z * error))


def _detect_chance_level(
    day: _ColumnGetter, baseline: _ColumnGetter, null_variance: Floats
) -> Mask:
    auc, error = day("auc"), np.sqrt(null_variance)
    variance = np.maximum(null_variance, baseline("auc_daily_variance")) + baseline("auc_variance")
    clearly_low = (auc + _Z * error < 0.6) | (baseline("auc") - auc > _Z * np.sqrt(variance))
    return np.asarray(clearly_low & (auc - 0.5 < np.maximum(_Z * error, _MIN_LOSS)) & (auc < 0.6))


def _detect_perfect_separation(
    day: _ColumnGetter, baseline: _ColumnGetter, minority_count: Floats
) -> Mask:
    # The probability that every positive scores above the baseline's 10% FPR threshold.
    probability = baseline("tpr_grid", format_fpr(0.1)) ** minority_count
    unlikely = (day("auc") >= 0.999) & (probability < _FALSE_POSITIVE_RATE)
    return np.asarray(unlikely | ((day("auc") >= 0.9999) & (minority_count >= 200)))


def _detect_concavity(day: _ColumnGetter, m: Floats, n: Floats, selected: Mask) -> Mask:
    """Return where a grid point lies significantly below the chord between two others."""
    inner = [day("tpr_grid", format_fpr(fpr))[selected] for fpr in GRID_FPRS]
    tpr = np.column_stack([np.zeros(selected.sum()), *inner, np.ones(selected.sum())])
    m, n = m[selected, None], n[selected, None]
    width = _FPRS[_RIGHT] - _FPRS[_LEFT]
    fraction, rise = (_FPRS[_MIDDLE] - _FPRS[_LEFT]) / width, tpr[:, _RIGHT] - tpr[:, _LEFT]
    gap = tpr[:, _LEFT] + fraction * rise - tpr[:, _MIDDLE]
    variance = fraction * (1 - fraction) * rise * (1 / m + rise / (width * n))
    # Four standard errors, because there are 165 chords.
    clear = (gap > _MIN_CONCAVITY) & (gap**2 > 4**2 * variance) & (rise * m >= _MIN_CLASS_COUNT)
    concave = np.zeros_like(selected)
    concave[selected] = clear.any(axis=1)
    return concave


def _compute_change_variance(day: _ColumnGetter, baseline: _ColumnGetter, metric: str) -> Floats:
    """Return the variance of the day's difference from the baseline in `metric`."""

    def compute_sampling_variance(variances: _ColumnGetter, counts: _ColumnGetter) -> Floats:
        positive, negative = (
            variances("estimates", metric, f"{name}_placement_variance")
            / counts("estimates", metric, f"effective_{name}_count")
            for name in ("positive", "negative")
        )
        return positive + negative

    # A small day can underestimate its own variance.
    candidates = [
        compute_sampling_variance(day, day),
        compute_sampling_variance(baseline, day),
        baseline(f"{metric}_daily_variance"),
    ]
    return np.asarray(np.max(candidates, axis=0) + compute_sampling_variance(baseline, baseline))


def _detect_low_fpr_loss(day: _ColumnGetter, baseline: _ColumnGetter) -> Mask:
    loss = baseline("estimates", "partial_auc", "value") - day("estimates", "partial_auc", "value")
    error = np.sqrt(_compute_change_variance(day, baseline, "partial_auc"))
    return loss > np.maximum(_Z * error, _MIN_LOSS)


def _detect_high_tpr_loss(day: _ColumnGetter, baseline: _ColumnGetter) -> Mask:
    name = "fpr_at_high_tpr"
    fpr, baseline_fpr = day(name, "fpr"), baseline(name, "fpr")
    variance = (
        np.maximum(((fpr - day(name, "low")) / Z95) ** 2, baseline(f"{name}_daily_variance"))
        + ((baseline(name, "high") - baseline_fpr) / Z95) ** 2
    )
    # Four standard errors, because the FPR's distribution is skewed to the right.
    return np.asarray(fpr - baseline_fpr > np.maximum(4 * np.sqrt(variance), _MIN_LOSS))


def _detect_segment_heterogeneity(
    days: pl.DataFrame, day: _ColumnGetter, baseline: _ColumnGetter, selected: Mask
) -> Mask:
    """Apply Cochran's Q to each dimension's AUC changes, and flag the overall row."""
    change = day("auc") - baseline("auc")
    weight = 1 / _compute_change_variance(day, baseline, "auc")
    frame = days.select("day", "class", "dimension", "overall").with_columns(
        change=change, weight=weight, selected=selected & np.isfinite(change * weight)
    )
    mean = (pl.col("change") * pl.col("weight")).sum() / pl.sum("weight")
    tests = (
        frame.filter("selected")
        .group_by("day", "class", "dimension")
        .agg(
            q=(pl.col("weight") * (pl.col("change") - mean) ** 2).sum(),
            degrees_of_freedom=pl.len().cast(pl.Float64) - 1,
            change_range=pl.max("change") - pl.min("change"),
        )
    )
    q, degrees_of_freedom = get_floats(tests, "q"), get_floats(tests, "degrees_of_freedom")
    significant = (
        (q > 4 * degrees_of_freedom)
        & (scipy.special.chdtrc(degrees_of_freedom, q) < _FALSE_POSITIVE_RATE)
        & (get_floats(tests, "change_range") > _MIN_LOSS)
    )
    flagged = tests.filter(significant).select("day", "class", differ=pl.lit(True)).unique()
    joined = frame.join(flagged, ["day", "class"], "left", nulls_equal=True, maintain_order="left")
    return (joined["differ"].fill_null(False) & joined["overall"]).to_numpy()
