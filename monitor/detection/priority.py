"""The order of alerts in messages and pages: the most urgent first."""

from typing import NamedTuple

from monitor.detection.types import PERFORMANCE_KINDS, Alert


class AlertPriority(NamedTuple):
    """A sort key. In each field, the smaller value is the more urgent."""

    negated_severity_rank: int
    # Data quality alerts come first, because bad data casts doubt on every metric.
    is_performance_alert: bool
    # 0 for overall and 1 for a segment.
    series_rank: int
    # A missing p-value counts as 1.
    p_adjusted: float
    p_value: float
    auc_change: float
    cause_rank: int


def get_alert_priority(alert: Alert) -> AlertPriority:
    """Return the key that sorts the most urgent alert first."""
    details = alert.details
    return AlertPriority(
        negated_severity_rank=-alert.severity.rank,
        is_performance_alert=alert.kind in PERFORMANCE_KINDS,
        series_rank=0 if not alert.segment and alert.class_name is None else 1,
        p_adjusted=1 if details.p_adjusted is None else details.p_adjusted,
        p_value=1 if details.p_value is None else details.p_value,
        auc_change=(details.auc or 0) - (details.baseline_auc or 0),
        cause_rank=alert.cause_rank,
    )
