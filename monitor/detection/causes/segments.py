"""Adds to an overall AUC alert the segments that account for its drop."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from statistics import NormalDist

import numpy as np

from monitor.detection.baseline import Baseline
from monitor.detection.columns import AlertMetric, get_floats
from monitor.detection.types import Alert, AlertKind
from monitor.segments import Series, escape_control_characters, make_dimension_key
from monitor.stats.attribution import Attribution, attribute_auc_drop
from monitor.stats.curves import RocCurve

# Given series ids and a first and last day: those days' curves, and the baseline's, by series id.
CurveLoader = Callable[
    [Collection[int], date, date],
    tuple[Mapping[int, Sequence[RocCurve]], Mapping[int, RocCurve]],
]

# In a larger dimension no three segments explain much, and loading its curves would be slow.
MAX_DIMENSION_SEGMENTS = 300
_MAX_DAYS = 7
_MAX_CAUSES = 3
_MIN_DROP = 0.002
_NO_DROP_VARIANCE = 1e-12
# Per dimension, the chance of naming a segment whose drop equals that of the others.
_CAUSE_ALPHA = 0.002
# Causes must account for this share of the drop, and exceed their share of rows by this much.
_MIN_EXPLAINED_SHARE, _MIN_EXCESS_SHARE = 0.5, 0.2


@dataclass(frozen=True)
class _DimensionAttribution:
    attribution: Attribution
    series: Mapping[int, Series]
    # The sampling and between-day variance of each series' own drop.
    variances: Mapping[int, float]

    @cached_property
    def excess_shares(self) -> dict[int, float]:
        """Each series' share of the drop minus its share of the rows."""
        attribution = self.attribution
        return {
            series_id: drop / attribution.drop - attribution.shares[series_id]
            for series_id, drop in attribution.within.items()
        }

    @cached_property
    def causes(self) -> list[int]:
        excess = self.excess_shares
        ranked = sorted(
            filter(self._differs_from_others, excess),
            key=lambda series_id: (-excess[series_id], series_id),
        )
        if not ranked:
            return []
        min_excess = max(0.1, excess[ranked[0]] / 4)
        causes = [
            series_id for series_id in ranked[:_MAX_CAUSES] if excess[series_id] >= min_excess
        ]
        explained = sum(map(self.attribution.within.__getitem__, causes)) / self.attribution.drop
        total_excess = sum(map(excess.__getitem__, causes))
        is_clear = explained >= _MIN_EXPLAINED_SHARE and total_excess >= _MIN_EXCESS_SHARE
        return causes if is_clear else []

    def _differs_from_others(self, series_id: int) -> bool:
        """Test the series' drop per row against that of the other series, with Bonferroni."""
        within, shares = self.attribution.within, self.attribution.shares
        share, other_share = shares[series_id], 1 - shares[series_id]
        if len(within) < 2 or not 0 < share < 1:
            return False
        own_drop = within[series_id] / share
        other_drop = (sum(within.values()) - within[series_id]) / other_share
        other_variance = sum(
            (shares[other] / other_share) ** 2 * variance
            for other, variance in self.variances.items()
            if other != series_id
        )
        z_score = (own_drop - other_drop) / math.sqrt(self.variances[series_id] + other_variance)
        return z_score > NormalDist().inv_cdf(1 - _CAUSE_ALPHA / len(within))

    @property
    def columns(self) -> list[str]:
        return list(next(iter(self.series.values())).segment)

    @property
    def score(self) -> float:
        """The share of the drop that this dimension explains beyond a random split of the rows."""
        excess = sum(map(self.excess_shares.__getitem__, self.causes))
        # A combination of columns always fits slightly better than its parent, which is simpler.
        return max(excess, self.attribution.mix / self.attribution.drop) - 0.1 * len(self.columns)

    def format_note(self) -> str:
        attribution = self.attribution
        sentences = [
            f"{self.series[series_id].name} accounts for "
            f"{min(attribution.within[series_id] / attribution.drop, 1):.0%} of the drop, "
            f"with {attribution.shares[series_id]:.0%} of the rows."
            for series_id in self.causes
        ]
        sentences.append(
            f"By {' and '.join(map(escape_control_characters, self.columns))}, AUC changed by "
            f"{attribution.mix - attribution.drop:+z.3f} within segments and by "
            f"{-attribution.mix:+z.3f} through a change in the mix of segments."
        )
        if not self.causes and attribution.mix <= attribution.drop / 2:
            sentences.append("No segment stands out.")
        return " ".join(sentences)


def is_overall_auc_alert(alert: Alert) -> bool:
    return alert.kind == AlertKind.AUC and not alert.segment


def add_root_causes(
    alert: Alert, baseline: Baseline, series: Iterable[Series], load_curves: CurveLoader
) -> Alert:
    """Return an overall AUC alert with the note and causes of the dimension that explains most."""
    details = alert.details
    last = date.fromisoformat(details.day)
    first = last - timedelta(days=min(details.window_days, _MAX_DAYS) - 1)
    by_dimension: dict[str, dict[int, Series]] = defaultdict(dict)
    for member in series:
        if member.class_name == alert.class_name:
            by_dimension[make_dimension_key(member.segment)][member.id] = member
    candidates = []
    for dimension in baseline.options.dimensions[1:]:
        # Within bins of the score, any drop appears as a change in the mix.
        if not set(dimension).isdisjoint(baseline.options.columns.scores):
            continue
        key = make_dimension_key(dimension)
        if not 0 < len(by_dimension[key]) <= MAX_DIMENSION_SEGMENTS:
            continue
        day_curves, baseline_curves = load_curves(by_dimension[key], first, last)
        if day_curves and baseline_curves:
            attribution = attribute_auc_drop(day_curves, baseline_curves)
            if attribution.drop > _MIN_DROP:
                variances = _estimate_drop_variances(baseline, day_curves)
                candidates.append(_DimensionAttribution(attribution, by_dimension[key], variances))
    if not candidates:
        return alert
    best = max(candidates, key=lambda candidate: candidate.score)
    notes = [best.format_note(), *details.notes]
    return replace(alert, details=replace(details, notes=notes, causes=best.causes))


def _estimate_drop_variances(
    baseline: Baseline, day_curves: Mapping[int, Sequence[RocCurve]]
) -> dict[int, float]:
    """Return the variance of each series' drop in AUC over the days of its curves."""
    fit = baseline.window_test.fits[AlertMetric.AUC]
    components = baseline.window_test.components[AlertMetric.AUC]
    baseline_variance = components.compute_total_variance(fit.sums)
    # Curves hold sums of weights, which these factors convert to effective counts.
    with np.errstate(invalid="ignore"):
        positive_factor, negative_factor = (
            get_floats(baseline.pooled, "estimates", "auc", f"effective_{name}_count")
            / get_floats(baseline.pooled, f"{name}_weight_sum")
            for name in ("positive", "negative")
        )
    indices = baseline.find_indices(np.array(list(day_curves)))
    variances = {}
    for (series_id, curves), index in zip(day_curves.items(), indices.tolist(), strict=True):
        if index < 0 or not fit.sums.day_count[index]:
            # It counts as a change in the mix, so it has no drop of its own.
            variances[series_id] = _NO_DROP_VARIANCE
            continue
        positives = sum(curve.tp[-1] for curve in curves) * positive_factor[index]
        negatives = sum(curve.fp[-1] for curve in curves) * negative_factor[index]
        auc = np.mean([np.trapezoid(curve.tpr, curve.fpr) for curve in curves])
        # A lower AUC has more variable placements, up to about a third of A * (1 - A).
        placement_variance = max(components.placement_variance[index], auc * (1 - auc) / 3)
        variances[series_id] = float(
            placement_variance * (1 / positives + 1 / negatives)
            + components.between_day_variance[index] / len(curves)
            + baseline_variance[index]
        )
    return variances
