"""Tests a new model version on all of its days so far, since its first day is known.

On a day that it shares with the incumbent, the day's random effect cancels in their difference.
Its days alone are compared with the predecessor's baseline. docs/methods.md has the method.
"""

from datetime import date
from itertools import product
from typing import ClassVar

import numpy as np
import polars as pl
import scipy

from monitor.config.calendar import DAY
from monitor.detection.baseline import Baseline
from monitor.detection.columns import (
    ESTIMATE_FIELDS,
    LABELLED_COUNT,
    AlertMetric,
    MetricColumnCodec,
)
from monitor.detection.day_metrics import INCUMBENT
from monitor.detection.descriptions import describe_release_gap
from monitor.detection.history import KIND_BY_METRIC
from monitor.detection.random_effects import EPSILON, MIN_DEGREES_OF_FREEDOM
from monitor.detection.rules.base import AlertRule, RuleContext
from monitor.detection.segment_mix import find_shifted_dimensions
from monitor.detection.types import CloseReason, Severity

_METRICS = AlertMetric.AUC, AlertMetric.PARTIAL_AUC
# The name of the condition. It stores the gap that was reported.
_CONDITION = "release"
_MIN_CLASS_COUNT = 5
# The test is repeated every day, and every release goes through it.
_ALPHA_SHARES = {AlertMetric.AUC: 0.2, AlertMetric.PARTIAL_AUC: 0.01}
# The part of the difference that does not shrink with more rows, such as a different audience.
_MIN_SD = {AlertMetric.AUC: 0.003, AlertMetric.PARTIAL_AUC: 0.01}
# The alert recovers once at most this share of the reported gap remains.
_MAX_REMAINING_SHARE = 1 / 3


def compare_to_incumbent(
    compared: pl.DataFrame, incumbent: pl.DataFrame, codec: MetricColumnCodec
) -> pl.DataFrame:
    """Add to each day's overall rows their difference from the incumbent, and the variance of that.

    `incumbent` has the flat metrics of the same days under the same series ids. On a day with
    another mix of segments, the difference is the weighted mean of those within the segments.
    """
    keys, counts = ["day", "series_id"], ["n_pos", "n_neg"]
    flat = codec.flatten_frame(compared.select(*keys, "dimension", "class", *counts, "estimates"))
    pairs = flat.join(incumbent, keys, "full", coalesce=True, suffix="_other")
    pairs = pairs.with_columns(
        pl.coalesce(name, f"{name}_other") for name in ("dimension", "class")
    )
    shifted = find_shifted_dimensions(
        pairs.filter(pl.col("class").is_null()).select(
            "day",
            "dimension",
            rows=LABELLED_COUNT.fill_null(0),
            other_rows=(pl.col("n_pos_other") + pl.col("n_neg_other")).fill_null(0),
        )
    )
    strata = pairs.join(shifted.rename({"dimension": "stratum"}), "day", "left").filter(
        pl.col("dimension") == pl.col("stratum").fill_null(""),
        pl.min_horizontal(*counts, "n_pos_other", "n_neg_other") >= _MIN_CLASS_COUNT,
    )
    aggregations = {}
    for metric in _METRICS:
        if codec.get_flat_name("estimates", metric, "value") not in incumbent:
            # The incumbent's days are from another `partial_auc_fpr`.
            continue
        difference, variance = _build_difference(codec, metric)
        weight = pl.when(difference.is_finite() & variance.is_finite() & (variance > 0)).then(
            1 / variance
        )
        aggregations[f"{INCUMBENT}{metric}_difference"] = (weight * difference).sum() / weight.sum()
        aggregations[f"{INCUMBENT}{metric}_variance"] = 1 / weight.sum()
    differences = strata.group_by("day", "class").agg(**aggregations).with_columns(overall=True)
    keys = ["day", "class", "overall"]
    return compared.join(differences, keys, "left", nulls_equal=True, maintain_order="left")


def _build_difference(codec: MetricColumnCodec, metric: AlertMetric) -> tuple[pl.Expr, pl.Expr]:
    def select(field: str) -> tuple[pl.Expr, pl.Expr]:
        name = codec.get_flat_name("estimates", metric, field)
        return pl.col(name), pl.col(f"{name}_other")

    (value, other_value), *fields = map(select, ESTIMATE_FIELDS)
    # A small sample underestimates its own placement variance, so the larger one counts for both.
    positive, negative = (
        pl.max_horizontal(*variances) * (1 / sizes[0] + 1 / sizes[1])
        for sizes, variances in zip(fields[:2], fields[2:], strict=True)
    )
    return value - other_value, positive + negative


class ReleaseRule(AlertRule):
    requires_baseline: ClassVar[bool] = False

    def __init__(self, baseline: Baseline) -> None:
        self._baseline, self._limits = baseline, baseline.limits
        # A version gets its own baseline only once it has passed this test, or is accepted.
        has_own_baseline = baseline.version and not baseline.is_inherited
        self._is_active = baseline.options.model_version is not None and not has_own_baseline

    def evaluate_day(self, context: RuleContext) -> None:
        if self._is_active:
            rows = np.flatnonzero(context.day["overall"] & ~context.day.waiting_for_labels)
            for row, metric in product(rows.tolist(), _METRICS):
                self._test_gap(context, row, metric)

    def _test_gap(self, context: RuleContext, row: int, metric: AlertMetric) -> None:
        tracker, day, series_id = context.tracker, context.day, int(context.day["series_id"][row])
        paired_weight, paired_sum, last_shared_day = _add_shared_day(context, row, metric)
        solo_weight, solo_sum = self._weigh_solo_days(context, row, metric, last_shared_day)
        if not (weight := paired_weight + solo_weight):
            return
        gap, variance = -(paired_sum + solo_sum) / weight, 1 / weight + _MIN_SD[metric] ** 2
        # Welch-Satterthwaite: of the two variances, only the between-day one is uncertain.
        solo_share = max(solo_weight / weight**2 / variance, EPSILON)
        degrees_of_freedom = MIN_DEGREES_OF_FREEDOM / solo_share**2
        p_value = float(scipy.special.stdtr(degrees_of_freedom, -gap / np.sqrt(variance)))
        p_adjusted, key = p_value / _ALPHA_SHARES[metric], (series_id, KIND_BY_METRIC[metric])
        is_significant = p_adjusted < self._limits.get_value("alpha", series_id)
        is_enabled = key[1] not in self._baseline.options.alerts.disable
        state = tracker.get_state(key)
        if is_significant and is_enabled and gap >= self._limits.get_value("min_drop", series_id):
            options, is_paired = self._baseline.options, not solo_weight
            details = describe_release_gap(options, day, row, metric, gap, is_paired, p_adjusted)
            tracker.fire_alert(key, Severity.CRITICAL, day.day, details)
            tracker.set_condition(key, _CONDITION, [gap])
            context.result.severity_ranks[row] = Severity.CRITICAL.rank
        elif state and gap <= _MAX_REMAINING_SHARE * state.conditions.get(_CONDITION, [-np.inf])[0]:
            tracker.clear_condition(key, _CONDITION, CloseReason.RECOVERED)

    def _weigh_solo_days(
        self, context: RuleContext, row: int, metric: AlertMetric, last_shared_day: date
    ) -> tuple[float, float]:
        """Return the weight and the weighted change of the days after `last_shared_day`."""
        recent = context.recent
        if not recent or last_shared_day == recent.day.day or (index := recent.indices[row]) < 0:
            return 0.0, 0.0
        estimate = recent.estimate_change(metric, recent.count_days_since(last_shared_day + DAY))
        min_class_count = self._limits.get_value(
            "min_class_count", int(recent.day["series_id"][row])
        )
        change, weight = estimate.change[index], estimate.standard_error[index] ** -2
        if np.isnan(change) or not estimate.sums.has_class_counts(min_class_count)[index]:
            return 0.0, 0.0
        return float(weight), float(weight * change)


def _add_shared_day(
    context: RuleContext, row: int, metric: AlertMetric
) -> tuple[float, float, date]:
    """Return the weight and the weighted difference of the shared days, and the last of them."""
    day, counters = context.day, context.tracker.state.counters
    difference, variance = (
        float(day.get_optional_column(f"{INCUMBENT}{metric}_{name}")[row])
        for name in ("difference", "variance")
    )
    names = [f"{INCUMBENT}{day['series_id'][row]}:{metric}:{n}" for n in ("weight", "sum", "day")]
    weight, weighted_sum, ordinal = (counters.get(name, 0.0) for name in names)
    if np.isfinite(difference + variance):
        weight, weighted_sum = weight + 1 / variance, weighted_sum + difference / variance
        ordinal = day.day.toordinal()
        counters.update(zip(names, (weight, weighted_sum, ordinal), strict=True))
    return weight, weighted_sum, date.fromordinal(int(ordinal) or 1)
