"""The `worse_baseline` alert, so that moving the baseline cannot hide a regression."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monitor.config.calendar import DAY, get_last_due_day
from monitor.detection.alert_state import create_alert
from monitor.detection.columns import AlertMetric
from monitor.detection.inheritance import Regression, find_regression
from monitor.detection.reconciliation import assign_unused_id
from monitor.detection.types import Alert, AlertDetails, AlertKind, CloseReason, Severity
from monitor.pipeline.baselines import load_baseline
from monitor.pipeline.context import RunContext
from monitor.stats.auc import standardize_partial_auc
from monitor.store.alerts import find_alerts_of_kind, save_alerts
from monitor.store.baselines import BaselineRecord
from monitor.store.series import find_series

# It is critical if the overall AUC has lost this share of its margin over 0.5.
_CRITICAL_LOSS_SHARE = 0.5


def update_worse_baseline_alert(
    context: RunContext,
    earlier: Sequence[BaselineRecord],
    record: BaselineRecord,
    is_unchanged: bool,
    accept: bool,
) -> None:
    """Alert once if `record` is clearly worse than the last accepted of the `earlier` baselines.

    `is_unchanged` says that `record` has not changed since it was last tested.
    """
    if not earlier:
        return
    last_due = get_last_due_day(context.model, context.now)
    alerts = context.lease.read(find_alerts_of_kind, record.model, AlertKind.WORSE_BASELINE)
    # A retired one was neither accepted nor closed by hand.
    rejected = {a.baseline_version for a in alerts if a.close_reason is not CloseReason.CLOSED}
    previous = next((item for item in reversed(earlier) if item.version not in rejected), None)
    own_alerts = [
        alert
        for alert in alerts
        if alert.baseline_version == record.version
        and alert.close_reason is not CloseReason.RETIRED
    ]
    is_due = not record.end_day or record.end_day <= last_due
    is_enabled = AlertKind.WORSE_BASELINE not in context.model.alerts.disable
    if previous and is_due and is_enabled and not is_unchanged and not own_alerts:
        alert = _test_baseline(context, previous, record)
        if alert:
            own_alerts = [assign_unused_id(alert, {item.id for item in alerts})]
            with context.lease.write() as connection:
                save_alerts(connection, own_alerts)
    ended = [
        alert.close(last_due, CloseReason.CLOSED if accept else CloseReason.RETIRED)
        for alert in {alert.id: alert for alert in (*alerts, *own_alerts)}.values()
        if not alert.closed and (accept or (is_due and alert.baseline_version != record.version))
    ]
    if ended:
        known_ids = {alert.id for alert in alerts}
        with context.lease.write() as connection:
            save_alerts(
                connection, (replace(a, notification_pending=a.id in known_ids) for a in ended)
            )


def _test_baseline(
    context: RunContext, previous: BaselineRecord, record: BaselineRecord
) -> Alert | None:
    baseline = load_baseline(context, record)
    regression = find_regression(load_baseline(context, previous), baseline)
    if not regression:
        return None
    is_overall_auc = (regression.series_id, regression.metric) == (
        baseline.overall_id,
        AlertMetric.AUC,
    )
    loss = regression.previous_value - regression.value
    is_critical = is_overall_auc and loss >= _CRITICAL_LOSS_SHARE * (
        regression.previous_value - 0.5
    )
    day = record.first_monitored_day - DAY
    details = AlertDetails(
        str(day), _describe_regression(context, regression), p_adjusted=regression.p_adjusted
    )
    with context.lease.store.read() as connection:
        (series,) = find_series(connection, [regression.series_id])
    severity = Severity.CRITICAL if is_critical else Severity.WARNING
    return create_alert(series, record.version, AlertKind.WORSE_BASELINE, severity, day, details)


def _describe_regression(context: RunContext, regression: Regression) -> str:
    name, values = "AUC", np.array([regression.value, regression.previous_value])
    if regression.metric is AlertMetric.PARTIAL_AUC:
        name, values = "Partial AUC", standardize_partial_auc(values, context.model.partial_auc_fpr)
    return (
        f"{name} is {values[0]:.3f} in the new baseline, against {values[1]:.3f} in the previous "
        "one. Later days are compared with that lower level. Restore the previous baseline, or "
        "accept this one with: rocwatch baseline --accept"
    )
