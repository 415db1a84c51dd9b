"""Estimates the drops of alerting series, and tests whether one is much worse than reported."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from monitor.detection.baseline import Baseline
from monitor.detection.columns import AlertMetric, list_alert_metrics
from monitor.detection.rules.base import RuleContext
from monitor.detection.rules.floor import compute_max_auc_errors
from monitor.detection.types import Alert
from monitor.stats.arrays import Floats

WORSENING_WINDOWS = (1, 4, 14)
MIN_WORSENING_ERRORS = 4.0
# Much worse means twice the reported drop, with the further drop held within these bounds.
_AUC_WORSENING_BOUNDS, _OTHER_WORSENING_BOUNDS = (0.05, 0.1), (0.15, 0.25)
# Among the reported drops of a series without a baseline: 1 minus the day's AUC.
AUC_SHORTFALL = "auc_shortfall"


class DropEstimator:
    """Looks up each series' drop over the last days, and its share of the rows."""

    def __init__(self, baseline: Baseline, context: RuleContext) -> None:
        self.options, self.recent, self._day = baseline.options, context.recent, context.day
        self.flat_names = {
            metric: baseline.codec.get_flat_name("estimates", metric)
            for metric in list_alert_metrics(baseline.options)
        }
        self._baseline = baseline

    @cached_property
    def _indices(self) -> dict[int, int]:
        return {id_: index for index, id_ in enumerate(self._baseline.series_ids.tolist())}

    @cached_property
    def _row_shares(self) -> list[float]:
        counts = (self._baseline.pooled["n_pos"] + self._baseline.pooled["n_neg"]).to_numpy()
        shares: list[float] = (counts / counts.max(initial=1)).tolist()
        return shares

    def get_row_share(self, alert: Alert) -> float:
        index = self._indices.get(alert.series_id)
        return 0.0 if index is None else self._row_shares[index]

    def estimate_drop(self, alert: Alert, metric: AlertMetric, days: int) -> tuple[float, float]:
        """Return the drop of the alert's series and its standard error, or NaN if unknown."""
        index = self._indices.get(alert.series_id)
        if not self.recent or index is None:
            return np.nan, np.nan
        estimate = self.recent.estimate_change(metric, min(days, self.recent.day_count))
        drop = estimate.baseline_value[index] - estimate.value[index]
        return float(drop), float(estimate.standard_error[index])

    def count_days(self, alert: Alert) -> int:
        """Return the number of days that the alert's details describe."""
        return (self._day.day - alert.details.first_day).days + 1

    def find_worsening(
        self, alert: Alert, reported_drops: Mapping[str, float]
    ) -> tuple[AlertMetric, int] | None:
        """Return the first metric and window in which the series is much worse than reported."""
        for metric, name in self.flat_names.items():
            if (reported := reported_drops.get(name)) is None:
                continue
            margin = compute_worsening_margin(metric, reported)
            for days in WORSENING_WINDOWS:
                drop, error = self.estimate_drop(alert, metric, days)
                if drop - reported >= max(margin, MIN_WORSENING_ERRORS * error):
                    return metric, days
        return None

    def find_unreported_shortfall(self, alert: Alert, reported: float | None) -> float | None:
        """Return 1 minus the day's AUC, if `reported` is None or far below that."""
        row = self._day.find_row(alert.series_id)
        if row is None or np.isnan(error := self._max_auc_errors[row]):
            return None
        shortfall = 1 - float(self._day["auc"][row])
        margin = max(_AUC_WORSENING_BOUNDS[1], MIN_WORSENING_ERRORS * error)
        return shortfall if reported is None or shortfall - reported >= margin else None

    @cached_property
    def _max_auc_errors(self) -> Floats:
        errors = compute_max_auc_errors(self._day)
        return np.where(self._day.waiting_for_labels, np.nan, errors)


def compute_worsening_margin(metric: AlertMetric, reported_drop: float) -> float:
    low, high = _AUC_WORSENING_BOUNDS if metric is AlertMetric.AUC else _OTHER_WORSENING_BOUNDS
    return min(max(reported_drop, low), high)
